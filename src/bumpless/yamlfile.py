"""Reads a YAML file into a pydantic model, and names the place of whatever is wrong with it."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError

from bumpless.errors import BumplessError, TooLargeError

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000  # counted with aliases expanded

Place = Sequence[str | int]


class Section(BaseModel):
    """Part of a file that users write: frozen, with no unknown keys and no NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ContradictionError(ValueError):
    """Raised by a validator to point below the section that it checks."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


Model = TypeVar("Model", bound=BaseModel)


def load_yaml(model: type[Model], path: Path) -> Model:
    return validate(model, parse_yaml(read_bounded(path), str(path)), str(path))


def read_bounded(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"{path}: larger than {MAX_BYTES >> 20} MB")
    return content


def parse_yaml(content: bytes | str, name: str) -> Any:
    """The document, with its line numbers. YAML 1.2: `3e-4` is a number and `off` is text."""
    raw = content.encode() if isinstance(content, str) else content
    if sum(map(raw.count, (b",", b"\n", b"\r"))) > MAX_VALUES:  # parsing that many would take a minute
        raise TooLargeError(f"{name}: more than {MAX_VALUES:,} values or lines")
    yaml = YAML()
    yaml.max_depth = MAX_DEPTH
    try:
        document = yaml.load(content)
    except MaxDepthExceededError:
        raise TooLargeError(f"{name}: nested deeper than {MAX_DEPTH} levels") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        odd = [number for number, each in enumerate(raw.splitlines(), 1) if "\N{NO-BREAK SPACE}".encode() in each]
        hint = f". Line {odd[0]} has a no-break space, which YAML takes for a letter." if odd else ""
        raise BumplessError(f"{name}{line}: {getattr(error, 'problem', None) or error}{hint}") from None
    except (ValueError, TypeError, LookupError) as error:  # a date that does not exist, a tag on the wrong value
        raise BumplessError(f"{name}: a value cannot be read: {error}") from None
    _check_size(document, name)
    return document


def validate(model: type[Model], document: Any, name: str) -> Model:
    if not isinstance(document, dict):
        raise BumplessError(f"{name}: expected `key: value` lines")
    try:
        return model.model_validate(document)
    except ValidationError as error:
        problems = error.errors()
        raise BumplessError("\n".join(_describe(each, problems, document, name) for each in problems[:20])) from None


def _check_size(document: Any, name: str) -> None:
    level, count = [document], 0
    for _ in range(MAX_DEPTH):
        parents, level = level, []
        for parent in parents:
            if isinstance(parent, dict | list):
                level.extend(parent.values() if isinstance(parent, dict) else parent)
            if count + len(level) > MAX_VALUES:
                raise TooLargeError(f"{name}: more than {MAX_VALUES:,} values")
        count += len(level)
    if level:
        raise TooLargeError(f"{name}: nested deeper than {MAX_DEPTH} levels")


def _describe(problem: ErrorDetails, problems: list[ErrorDetails], document: Any, name: str) -> str:
    cause = problem.get("ctx", {}).get("error")
    place = [*problem["loc"], *getattr(cause, "place", ())]
    message = str(cause or problem["msg"])
    if problem["type"] == "missing":
        message = "is required"
    elif problem["type"] == "extra_forbidden":
        missing = [str(each["loc"][-1]) for each in problems if each["type"] == "missing"]
        meant = difflib.get_close_matches(str(place[-1]).lower(), missing, n=1)
        message = f"unknown key; did you mean `{meant[0]}`?" if meant else "unknown key"
    # pydantic adds a step in brackets for each member of a union that it tries.
    path = ".".join(str(step) for step in place if not str(step).endswith("]"))
    return f"{name}, line {_line(document, place)}: {path + ': ' if path else ''}{message}"


def _line(node: Any, place: Place) -> int:
    line = 0
    for step in place:
        if isinstance(node, CommentedMap | CommentedSeq) and step in (node.lc.data or {}):
            line, node = node.lc.data[step][0], node[step]
    return line + 1
