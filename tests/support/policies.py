"""Small plants and hand-made policies whose right answers are known."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bumpless.bundle import write_bundle
from bumpless.control.monitor import Monitor
from bumpless.plant import Plant

HEATER = {
    "plant": "heater",
    "period_s": 10,
    "state": {"temperature": {"unit": "degC", "min": 0, "max": 100}, "target": {"min": 20, "max": 70}},
    "action": {"power": {"unit": "%", "min": 0, "max": 100, "max_step": 20, "safe": 0}},
    "interlocks": [{"name": "overheat", "when": {"temperature": {"above": 75}}, "then": {"power": {"max": 0}}}],
    "fallback": {"power": {"constant": 30}},
}


def heater(*expect, **changes):
    rules = [{"name": f"rule-{index}", **rule} for index, rule in enumerate(expect)]
    return Plant.model_validate({**HEATER, "expect": rules, **changes})


class Graph:
    """`graph.Relu(x)` adds a node and returns the name of its output. Anything but a name becomes a constant."""

    def __init__(self, opset=17, **inputs):
        self._opset, self._inputs, self._nodes, self._constants = opset, inputs, [], []

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            names = [f"n{len(self._nodes)}_{index}" for index in range(outputs)]
            self._nodes.append(helper.make_node(operator, [self._name(each) for each in inputs], names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = value if getattr(value, "dtype", None) == np.int64 else np.asarray(value, np.float32)
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def model(self, **outputs):
        nodes = self._nodes + [helper.make_node("Identity", [source], [name]) for name, source in outputs.items()]
        takes = [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", w]) for n, w in self._inputs.items()]
        gives = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(nodes, "policy", takes, gives, self._constants)
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def proportional(gain=10, clipped=True):
    """power = gain * (target - temperature)"""
    graph = Graph(state=2)
    power = graph.MatMul("state", [[-gain], [gain]])
    return graph.model(action=graph.Clip(power, 0, 100) if clipped else power)


def bundle_of(folder, plant, model, *, normal=None, examples=None, trained=False):
    if examples is None:
        examples = np.linspace(*np.array([(each.min, each.max) for each in plant.state.values()], float).T, 5)
    monitor = None if normal is None else Monitor.fit([normal], plant.signals)
    return write_bundle(
        folder, plant, model, monitor, np.asarray(examples, float), {"training": {"run": "r"}} if trained else {}
    )
