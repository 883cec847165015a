"""Reads an ONNX graph as layers, each a linear map and an activation. Whatever it does not know, it refuses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from bumpless.arrays import Floats
from bumpless.audit.proof.network import (
    HUGE,
    RELU,
    Activation,
    Clamp,
    Layer,
    Linear,
    Tanh,
    UnprovableError,
    check_weights,
)
from bumpless.bundle.actor import open_session, time_limit
from bumpless.errors import BumplessError

CONSTANTS_LIMIT_S = 5.0
MOST_LAYERS = 64

FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Network:
    layers: list[Layer]  # each reads the input and earlier layers
    output: Linear

    @cached_property
    def size(self) -> int:
        maps = [layer.linear for layer in self.layers] + [self.output]
        return sum(weights.size for linear in maps for weights in linear.weights.values())


def trace(model_bytes: bytes, inputs: Mapping[str, Linear], before: Sequence[Layer] = ()) -> Network:
    """`inputs` gives each of the graph's inputs in terms of source 0 and the layers `before`."""
    model = onnx.ModelProto.FromString(model_bytes)
    if model.functions:
        raise UnprovableError("the graph defines operators of its own")
    varying, fixed = _nodes_behind_action(model.graph, set(inputs))
    for node in varying:
        if node.op_type not in OPERATORS or node.domain not in ("", "ai.onnx"):
            raise UnprovableError(f"the graph uses `{node.op_type}`")
    computed = set(inputs).union(*(node.output for node in varying))
    needed = {name for node in varying for name in node.input if name} - computed
    values: dict[str, Any] = {**_constants(model, fixed, sorted(needed)), **inputs}

    layers = list(before)
    for node in varying:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        call = NodeCall(node.op_type, [values.get(name) for name in node.input], attributes, len(node.output), layers)
        result = OPERATORS[node.op_type](call)
        values.update(zip(node.output, [result] if isinstance(result, Linear) else result, strict=True))
        if len(layers) > MOST_LAYERS:
            raise UnprovableError(f"the graph has more than {MOST_LAYERS} layers")
    if "action" not in values:
        raise UnprovableError("the action does not depend on the state")
    return Network(layers, values["action"])


def _nodes_behind_action(graph: onnx.GraphProto, inputs: set[str]) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """Those that depend on the inputs, and those that do not."""
    wanted, behind = {"action"}, []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(name for name in node.input if name)
            behind.append(node)
    depends, varying, fixed = set(inputs), [], []
    for node in reversed(behind):
        if depends.intersection(node.input):
            depends.update(name for name in node.output if name)
            varying.append(node)
        else:
            fixed.append(node)
    return varying, fixed


def _constants(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> dict[str, Any]:
    """Worked out by the runtime itself, so that they are the very numbers that it serves with."""
    if not names:
        return {}
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    graph = onnx.helper.make_graph(nodes, "constants", [], outputs, model.graph.initializer)
    alone = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))
    try:
        session = open_session(alone.SerializeToString())
        with time_limit(CONSTANTS_LIMIT_S) as options:
            return dict(zip(names, map(np.asarray, session.run(names, {}, options)), strict=True))
    except BumplessError:
        raise UnprovableError("the graph has branches, loops or nodes out of order") from None


@dataclass
class NodeCall:
    """One node. An argument is a `Linear` if it varies with the input, else an array, or None if left out."""

    operator: str
    arguments: list[Any]
    attributes: dict[str, Any]
    outputs: int
    layers: list[Layer]

    def require(self, condition: object) -> None:
        if not condition:
            raise UnprovableError(f"the graph uses `{self.operator}` in a way that the prover does not know")

    def table(self, position: int = 0) -> Linear:
        value: Linear = self.arguments[position]
        self.require(isinstance(value, Linear))
        return value

    def setting(self, position: int, name: str = "", default: Any = None) -> Any:
        """A constant argument. Older operator sets give it as the attribute `name`."""
        value = self.arguments[position] if position < len(self.arguments) else None
        self.require(not isinstance(value, Linear))
        return self.attributes.get(name, default) if value is None else value

    def row(self, value: Any, width: int) -> Floats:
        """A constant that is the same for every row of the batch."""
        row = np.asarray(value, np.float64)
        self.require(row.ndim <= 2 and row.shape[:-1] in ((), (1,)) and row.size in (1, width))
        self.require(not np.isnan(row).any())
        return np.resize(row, width)

    def operands(self) -> list[Any]:
        """The arguments, broadcast to one width."""
        widths = [each.width if isinstance(each, Linear) else each.size for each in self.arguments]
        return [
            each.columns(np.arange(max(widths)) % each.width)
            if isinstance(each, Linear)
            else self.row(each, max(widths))
            for each in self.arguments
        ]

    def along_columns(self, axes: Any) -> None:
        self.require(np.ravel(axes).tolist() in ([1], [-1]))

    def activate(self, linear: Linear, activation: Activation) -> Linear:
        check_weights(linear.width, linear.width)
        self.layers.append(Layer(linear, activation))
        return Linear.of(len(self.layers), np.eye(linear.width))


def _add(call: NodeCall) -> Linear:
    first, second = (each if isinstance(each, Linear) else Linear.constant(each) for each in call.operands())
    return first.plus(second.negated() if call.operator == "Sub" else second)


def _multiply(call: NodeCall) -> Linear:
    table, factors = sorted(call.operands(), key=lambda each: not isinstance(each, Linear))
    call.require(not isinstance(factors, Linear) and np.isfinite(factors).all())
    return Linear.scaled(table, factors)


def _divide(call: NodeCall) -> Linear:
    table, divisors = call.operands()
    call.require(not isinstance(divisors, Linear) and ((np.abs(divisors) > 1 / HUGE) & (np.abs(divisors) < HUGE)).all())
    return Linear.scaled(table, 1 / divisors)


def _product(call: NodeCall) -> Linear:
    """MatMul, and Gemm with its scales and bias."""
    matrix, bias = np.asarray(call.setting(1), np.float64), call.setting(2)
    call.require(matrix.ndim == 2 and np.isfinite(matrix).all() and not call.attributes.get("transA"))
    result = call.table().times(matrix.T if call.attributes.get("transB") else matrix)
    result = result.scaled(call.attributes.get("alpha", 1.0))
    if bias is None:
        return result
    return result.plus(Linear.constant(call.row(bias, result.width)).scaled(call.attributes.get("beta", 1.0)))


def _clip(call: NodeCall) -> Linear:
    table = call.table()
    floor, ceiling = call.setting(1, "min", -FLOAT32_MAX), call.setting(2, "max", FLOAT32_MAX)
    call.require(floor <= ceiling)
    return call.activate(table, Clamp(call.row(floor, table.width), call.row(ceiling, table.width)))


def _extreme(call: NodeCall) -> Linear:
    """Min or Max with a constant."""
    table, *ends = sorted(call.operands(), key=lambda each: not isinstance(each, Linear))
    call.require(len(ends) == 1 and not isinstance(ends[0], Linear))
    return call.activate(table, Clamp(floor=ends[0]) if call.operator == "Max" else Clamp(ceiling=ends[0]))


def _leaky_relu(call: NodeCall) -> Linear:
    leak, table = call.attributes.get("alpha", 0.01), call.table()
    return call.activate(table, RELU).scaled(1 - leak).plus(table.scaled(leak))


def _sigmoid(call: NodeCall) -> Linear:
    half = call.activate(call.table().scaled(0.5), Tanh()).scaled(0.5)
    return half.plus(Linear.constant(np.full(half.width, 0.5)))


def _cast(call: NodeCall) -> Linear:
    call.require(call.attributes["to"] in (TensorProto.FLOAT, TensorProto.DOUBLE))
    table = call.table()
    return table.scaled(1.0) if table.roundings else replace(table, roundings=1)


def _concat(call: NodeCall) -> Linear:
    call.along_columns(call.attributes["axis"])
    return reduce(Linear.beside, map(call.table, range(len(call.arguments))))


def _slice(call: NodeCall) -> Linear:
    call.along_columns(call.setting(3, "axes", 0))
    call.require(np.ravel(call.setting(4, default=1)).min() > 0)
    parts = call.setting(1, "starts"), call.setting(2, "ends"), call.setting(4, default=1)
    return call.table().columns(slice(*(np.ravel(part).item() for part in parts)))


def _gather(call: NodeCall) -> Linear:
    call.along_columns(call.attributes.get("axis", 0))
    call.require(call.setting(1).ndim == 1)
    return call.table().columns(call.setting(1))


def _split(call: NodeCall) -> list[Linear]:
    call.along_columns(call.attributes.get("axis", 0))
    table = call.table()
    widths = call.setting(1, "split", [-(-table.width // call.outputs)] * call.outputs)
    return [table.columns(part) for part in np.split(np.arange(table.width), np.cumsum(widths)[:-1])]


def _flatten(call: NodeCall) -> Linear:
    call.along_columns(call.attributes.get("axis", 1))
    return call.table()


def _reshape(call: NodeCall) -> Linear:
    table = call.table()
    call.require(call.setting(1).tolist() in ([-1, table.width], [0, table.width], [0, -1]))
    return table


OPERATORS: dict[str, Callable[[NodeCall], Linear | list[Linear]]] = {
    "Add": _add,
    "Sub": _add,
    "Mul": _multiply,
    "Div": _divide,
    "Neg": lambda call: call.table().negated(),
    "Gemm": _product,
    "MatMul": _product,
    "Relu": lambda call: call.activate(call.table(), RELU),
    "LeakyRelu": _leaky_relu,
    "Tanh": lambda call: call.activate(call.table(), Tanh()),
    "Sigmoid": _sigmoid,
    "Clip": _clip,
    "Min": _extreme,
    "Max": _extreme,
    "Identity": NodeCall.table,
    "Cast": _cast,
    "Concat": _concat,
    "Slice": _slice,
    "Gather": _gather,
    "Split": _split,
    "Flatten": _flatten,
    "Reshape": _reshape,
}
