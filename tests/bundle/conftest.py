import pytest
from click.testing import CliRunner

from bumpless.cli import main
from tests.support.plants import OVEN, write_plant


@pytest.fixture
def import_model(tmp_path):
    """Imports a file, or the bytes of an ONNX model, as `tmp_path / version`."""

    def run(model, *options, version="imported", plant=OVEN):
        if isinstance(model, bytes):
            (tmp_path / "model.onnx").write_bytes(model)
            model = tmp_path / "model.onnx"
        if plant:
            options = "--plant", write_plant(tmp_path, plant) / "plant.yaml", *options
        arguments = ["import", model, "--version", version, "--out", tmp_path, *options]
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    return run
