"""A small plant and linear policies for it, whose actions can be worked out by hand."""

import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bumpless.bundle import archive, write_bundle
from bumpless.plant import load_plant

OVEN = """\
plant: oven
period_s: 10
state:
  temperature: {unit: degC, min: 0, max: 100, max_age_s: 30}
  target: {unit: degC, min: 20, max: 70}
action:
  power: {unit: "%", min: 0, max: 100, max_step: 20, safe: 0}
interlocks:
  - name: overheat
    when: {temperature: {above: 75}}
    then: {power: {max: 0}}
fallback:
  power: {pid: {measure: temperature, target: target, kp: 2, ki: 0.01}}
"""
EXPECT = """\
expect:
  - name: off-when-hot
    when: {temperature: {above: 90}}
    then: {power: {max: 5}}
"""


def onnx_model(nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` give each name its shape."""

    def described(shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]

    weights = [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "policy", described(inputs), described(outputs), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def linear_model(weights, bias, state="state", action="action", batch="batch"):
    """One action: `weights . state + bias`."""
    node = helper.make_node("Gemm", [state, "weights", "bias"], [action])
    shapes = {state: [batch, len(weights)]}, {action: [batch, 1]}
    return onnx_model([node], *shapes, weights=np.array(weights)[:, None], bias=[bias])


def write_plant(folder, text=OVEN):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plant.yaml").write_text(text)
    return folder


def write_version(plant_folder, version, model, monitor=None, into=None):
    plant = load_plant(plant_folder / "plant.yaml")
    low, high = np.array([(signal.min or 0, signal.max or 1) for signal in plant.state.values()]).T
    folder = (into or plant_folder) / version
    write_bundle(folder, plant, model, monitor, np.linspace(low, high, 4), {})
    return folder


def oven(folder, text=OVEN):
    """`oven-v1` proposes 40 + 3 x error, and `oven-v2` a steady 70."""
    write_plant(folder, text)
    write_version(folder, "oven-v1", linear_model([-3, 3], 40))
    write_version(folder, "oven-v2", linear_model([0, 0], 70))
    return folder


def zipped(bundle_folder):
    return archive.zip_files(archive.read_files(bundle_folder))


def rehashed(files, name, content):
    """A bundle's files with one of them replaced, and the manifest's hash of it put right."""
    manifest = json.loads(files[archive.MANIFEST])
    manifest["files"][name] = archive.sha256(content)
    return {**files, archive.MANIFEST: json.dumps(manifest).encode(), name: content}


TANK = {
    "plant": "tank",
    "period_s": 10,
    "state": {"level": {"unit": "m", "min": 0, "max": 1000}},
    "action": {"valve": {"min": 0, "max": 100, "safe": 0}},
    "fallback": {"valve": "hold"},
}


def failing_at(temperature):
    """Proposes 50, and NaN at one temperature."""
    nodes = [
        helper.make_node("Gemm", ["state", "weights", "bias"], ["offset"]),
        helper.make_node("Div", ["offset", "offset"], ["one"]),
        helper.make_node("Mul", ["one", "power"], ["action"]),
    ]
    shapes = {"state": ["batch", 2]}, {"action": ["batch", 1]}
    return onnx_model(nodes, *shapes, weights=[[1], [0]], bias=[-temperature], power=[50])
