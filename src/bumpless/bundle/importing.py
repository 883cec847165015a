"""Wraps a plain ONNX model, with one state input and one action output in engineering units, as a bundle."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from bumpless.arrays import Floats
from bumpless.bundle.archive import sha256
from bumpless.bundle.bundle import EXAMPLES, Bundle, check_destination, write_bundle
from bumpless.bundle.graph import MAX_BYTES, parse_graph
from bumpless.control.monitor import Monitor
from bumpless.errors import BumplessError, listed
from bumpless.plant import Plant


def import_model(model_file: Path, plant: Plant, folder: Path, normal: Floats | None) -> Bundle:
    """`normal` holds states of normal operation in time order, for the monitor."""
    check_destination(folder)
    with model_file.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    model = _as_actor(parse_graph(content), plant)
    monitor = None if normal is None else Monitor.fit([normal], plant.signals)
    about = {"training": {"imported_from": model_file.name, "sha256": sha256(content)}}
    return write_bundle(folder, plant, model, monitor, _example_states(plant, normal), about)


def _as_actor(original: onnx.ModelProto, plant: Plant) -> bytes:
    """The same computation, between a `state` and an `action` that have a dynamic batch axis."""
    weights = {each.name for each in original.graph.initializer}  # old exporters list these as inputs too
    inputs = [each for each in original.graph.input if each.name not in weights]
    for kind, ends, names in (("input", inputs, plant.signals), ("output", original.graph.output, plant.actions)):
        if len(ends) != 1:
            raise BumplessError(f"the model must have one {kind}, and has: {listed(each.name for each in ends)}")
        _check_width(kind, ends[0], names)

    model = compose.add_prefix(original, "model/")  # frees the names `state` and `action`
    graph = model.graph
    (inner_state,) = [each for each in graph.input if each.name == f"model/{inputs[0].name}"]
    graph.node.insert(
        0, helper.make_node("Cast", ["state"], [inner_state.name], to=inner_state.type.tensor_type.elem_type)
    )
    graph.node.append(helper.make_node("Cast", [graph.output[0].name], ["cast_action"], to=TensorProto.FLOAT))
    graph.node.append(helper.make_node("Flatten", ["cast_action"], ["action"], axis=1))
    graph.input.remove(inner_state)
    del graph.output[:], graph.value_info[:]  # shapes worked out for a fixed batch
    graph.input.insert(0, helper.make_tensor_value_info("state", TensorProto.FLOAT, ["batch", len(plant.signals)]))
    graph.output.append(helper.make_tensor_value_info("action", TensorProto.FLOAT, ["batch", len(plant.actions)]))
    content: bytes = model.SerializeToString()
    return content


def _check_width(kind: str, end: onnx.ValueInfoProto, names: tuple[str, ...]) -> None:
    shape = [each.dim_value or each.dim_param for each in end.type.tensor_type.shape.dim]
    lacks_batch = kind == "input" and len(shape) not in (0, 2)
    if lacks_batch or (len(shape) == 2 and isinstance(shape[1], int) and shape[1] != len(names)):
        raise BumplessError(
            f"the model's {kind} has the shape {shape}, and the plant needs [batch, {len(names)}]: {listed(names)}"
        )


def _example_states(plant: Plant, normal: Floats | None) -> Floats:
    if normal is not None and (whole := np.isfinite(normal).all(axis=1)).any():
        return normal[whole]
    ranges = [(signal.min, signal.max) for signal in plant.state.values()]
    low = np.array([low if low is not None else -1.0 if high is None else high - 1 for low, high in ranges])
    high = np.array([low[column] + 2 if high is None else high for column, (_, high) in enumerate(ranges)])
    return np.random.default_rng(0).uniform(low, high, (EXAMPLES, len(ranges)))
