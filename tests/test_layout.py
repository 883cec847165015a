"""Tests and benchmarks share `tests/support`, and nothing else."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (f"{prefix}{each.name}".split(".") for each in node.names)


def is_allowed(importer, imported):
    """A test may also use the helpers in its own folder, and a benchmark other benchmarks."""
    if imported[0] == "benchmarks":
        return importer[0] == "benchmarks"
    if imported[0] != "tests" or imported[1] == "support":
        return True
    return list(importer[:2]) == imported[:2] and not imported[2].startswith("test_")


def test_they_do_not_import_each_other():
    files = [path for folder in ("tests", "benchmarks") for path in (ROOT / folder).rglob("*.py")]
    imports = [(path.relative_to(ROOT), imported) for path in files for imported in imported_by(path)]
    assert any(imported[:2] == ["tests", "support"] for _, imported in imports)
    assert [f"{path}: {'.'.join(imported)}" for path, imported in imports if not is_allowed(path.parts, imported)] == []
