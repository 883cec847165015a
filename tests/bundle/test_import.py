import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

from bumpless.bundle import load_bundle
from bumpless.cli import main
from tests.support.plants import linear_model, onnx_model, write_plant


@pytest.fixture
def import_model(tmp_path):
    def run(model, *options, version="imported"):
        (tmp_path / "model.onnx").write_bytes(model)
        plant = write_plant(tmp_path) / "plant.yaml"
        arguments = ["import", tmp_path / "model.onnx", "--plant", plant, "--version", version, "--out", tmp_path]
        return CliRunner().invoke(main, list(map(str, [*arguments, *options])), catch_exceptions=False)

    return run


def in_float64():
    model = onnx.ModelProto.FromString(linear_model([-3, 3], 40))
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.elem_type = TensorProto.DOUBLE
    for weights in model.graph.initializer:
        weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights).astype(float), weights.name))
    return model.SerializeToString()


def with_flat_output():
    nodes = [helper.make_node("MatMul", ["x", "w"], ["state"]), helper.make_node("Add", ["state", "b"], ["y"])]
    return onnx_model(nodes, {"x": ["n", 2]}, {"y": ["n"]}, w=[-3, 3], b=[40])


@pytest.mark.parametrize(
    "model",
    [linear_model([-3, 3], 40), linear_model([-3, 3], 40, "obs", "u", batch=1), in_float64(), with_flat_output()],
    ids=["as it should be", "other names and a batch of one", "float64", "flat output"],
)
def test_an_imported_model_gives_its_own_actions(import_model, tmp_path, model):
    assert "It has no monitor" in import_model(model).output
    bundle = load_bundle(tmp_path / "imported")
    assert bundle.monitor is None
    assert bundle.actor.run(np.array([[40.0, 50], [50, 50]]), np.zeros((2, 1)))[0].tolist() == [[70], [40]]


def test_a_table_of_normal_operation_gives_a_monitor(import_model, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{target:.2f};{target + rng.normal():.2f}".replace(".", ",") for target in rng.uniform(30, 60, 1000)]
    (tmp_path / "normal.csv").write_text("\n".join(["Oven 3", "", "Target;Temperature", *rows]))
    assert import_model(linear_model([-3, 3], 40), "--normal", tmp_path / "normal.csv").exit_code == 0
    monitor = load_bundle(tmp_path / "imported").monitor
    usual, strange = monitor.score(
        np.array([[45.0, 45], [30, 60]]), np.zeros((2, monitor.memory_size), np.float32)
    ).score
    assert usual < 1 < strange


@pytest.mark.parametrize(
    ("model", "version", "message"),
    [
        (b"\x80\x04pickled", "v", "not an ONNX file"),
        (linear_model([1, 2, 3], 0), "v", "the plant needs [batch, 2]: temperature, target"),
        (linear_model([3e38, 3e38], 0), "v", "not finite"),
        (
            onnx_model([helper.make_node("Add", ["a", "b"], ["y"])], {"a": [1, 2], "b": [1, 2]}, {"y": [1, 2]}),
            "v",
            "one input, and has: a, b",
        ),
        (linear_model([1, 2], 0), "a/b", "cannot name a version"),
    ],
    ids=["no model", "width", "overflow", "two inputs", "name"],
)
def test_what_cannot_be_imported_is_refused_and_leaves_nothing_behind(import_model, tmp_path, model, version, message):
    result = import_model(model, version=version)
    assert result.exit_code == 1
    assert message in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "plant.yaml"]
