"""Checks on an ONNX file that come before running it, and which of its values are computed from which."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from bumpless.errors import BumplessError, TooLargeError

MAX_BYTES = 64 << 20
MAX_NODES = 20_000
KNOWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
# A seeded generator repeats itself from one load to the next, so replaying examples would not catch these.
RANDOM_OPERATORS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)

ALL, FIRST, SECOND, ALL_BUT_FIRST = slice(None), slice(1), slice(1, 2), slice(1, None)
# The inputs whose values, and not just their shapes, set how much an operator does.
STEERING = {
    "If": FIRST,
    "Loop": slice(2),
    **dict.fromkeys(("Range", "ConstantOfShape", "NonZero", "Unique", "NonMaxSuppression", "MelWeightMatrix"), ALL),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "ImageDecoder"), ALL),
    **dict.fromkeys(("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"), ALL),
    **dict.fromkeys(("Expand", "Tile", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Split", "TopK"), ALL_BUT_FIRST),
    **dict.fromkeys(("Pad", "Resize", "Upsample", "CenterCropPad", "Col2Im", "AffineGrid", "Compress"), ALL_BUT_FIRST),
    **dict.fromkeys(("DFT", "STFT", "RoiAlign", "MaxRoiPool", "SplitToSequence", "SequenceAt"), ALL_BUT_FIRST),
    **dict.fromkeys(("OneHot", "SequenceErase"), SECOND),
    **dict.fromkeys(("MaxUnpool", "SequenceInsert"), slice(2, None)),
}
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


def parse_graph(content: bytes) -> onnx.ModelProto:
    """A model that is fit to serve."""
    model = decode_graph(content)
    if model.functions:
        raise BumplessError("the model defines operators of its own; `bumpless import` writes them out")
    for part in _parts(model):
        if isinstance(part, onnx.NodeProto):
            _check_operator(part)
    check_steady(model)
    return model


def decode_graph(content: bytes, folder: Path | None = None) -> onnx.ModelProto:
    """A model that is whole, and of a size to work with. Weights that it keeps apart are read from `folder`."""
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"the model is larger than {MAX_BYTES >> 20} MB")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise BumplessError("the model is not an ONNX file") from None
    if not model.graph.output:
        raise BumplessError("the model is not an ONNX file: it has no outputs")
    nodes, room = 0, MAX_BYTES - len(content)
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            if folder is None:
                raise BumplessError("the model keeps weights in another file; `bumpless import` makes one file of it")
            room -= _read_weights(part, folder, room)
        if isinstance(part, onnx.NodeProto) and (nodes := nodes + 1) > MAX_NODES:
            raise TooLargeError(f"the model has more than {MAX_NODES:,} nodes")
    return model


def _read_weights(tensor: onnx.TensorProto, folder: Path, room: int) -> int:
    """Puts them into the tensor, and returns their size. A model must not get just any file copied into a bundle."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    name, offset, length = place.get("location", ""), place.get("offset", "0"), place.get("length")
    path = folder / name
    if Path(name).parent != Path() or not path.is_file() or path.resolve().parent != folder.resolve():
        raise BumplessError(f"the model keeps weights in `{name}`, and there is no such file beside it")
    if not (offset + (length or "")).isdecimal() or not offset:
        raise BumplessError(f"the model does not say where in `{name}` its weights are")
    rest = path.stat().st_size - int(offset)
    size = int(length) if length else rest
    if not 0 <= size <= rest:
        raise BumplessError(f"`{name}` is shorter than the model says: it is cut off, or from another export")
    if size > room:
        raise TooLargeError(f"with its weights, the model is larger than {MAX_BYTES >> 20} MB")
    with path.open("rb") as file:
        file.seek(int(offset))
        tensor.raw_data = file.read(size)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
    return size


def _check_operator(node: onnx.NodeProto) -> None:
    if node.domain not in KNOWN_DOMAINS:
        raise BumplessError(f"the model uses the operator `{node.op_type}` of the unknown domain `{node.domain}`")
    if node.op_type in RANDOM_OPERATORS:
        raise BumplessError(f"the model samples at random (`{node.op_type}`); export its deterministic action")


def _parts(message: Message) -> Iterator[Message]:
    """Every message inside, however deep: tensors and nodes also hide in attributes, subgraphs and functions."""
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING and any(isinstance(text, bytes) for text in _each(value)):
            raise BumplessError("the model is not an ONNX file: a name in it is not UTF-8")  # protobuf lets that pass
        if field.message_type:
            for child in _each(value):
                yield from _parts(child)


def _each(value: Any) -> Iterable[Any]:
    return [value] if isinstance(value, Message | str | bytes) else value


def check_steady(model: onnx.ModelProto) -> None:
    """Refuses a graph whose work depends on the numbers it is given.

    A model runs in the deciding process, and is timed at load on a few states. That speaks for every state only if no
    state can make it loop, branch or build a tensor of another size. Sizes may still follow the size of the batch.
    """
    flow, nodes = Flow(model.graph, ending_at=("Shape", "Size")), all_nodes(model.graph)
    inputs = {each.name for each in fed_inputs(model.graph)}

    def varies(names: list[str]) -> bool:
        return not inputs.isdisjoint(flow.behind(names))

    for operator in sorted({node.op_type for node in nodes}):
        if varies([name for node in nodes if node.op_type == operator for name in _steering(node)]):
            raise BumplessError(
                f"the state steers the model's `{operator}`, so some state could hold up every decision; "
                "export it with loops and sizes fixed, and `Where` in place of a branch"
            )
    # The processor traps where such a quotient overflows, and ONNX Runtime lets that end the process.
    if varies(divisors := [name for node in nodes if node.op_type == "Div" for name in node.input[1:]]):
        floats = _known_floats(model)
        if varies([name for name in divisors if name not in floats]):
            raise BumplessError("the model divides by an integer that depends on the state; divide as floats")


def _steering(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input[ALL_BUT_FIRST if node.op_type.startswith("Reduce") else STEERING.get(node.op_type, slice(0))]
    if node.op_type == "Loop":
        yield from (end.name for body in bodies(node) for end in body.output[:1])  # whether to go on


def _known_floats(model: onnx.ModelProto) -> set[str]:
    try:
        typed = onnx.shape_inference.infer_shapes(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise BumplessError(f"the model is not valid ONNX: {error}") from None
    described = [each for graph in all_graphs(typed.graph) for each in (*graph.input, *graph.value_info, *graph.output)]
    others = {each.name for each in described if each.type.tensor_type.elem_type not in FLOATS}
    return {each.name for each in described} - others


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {each.name for each in graph.initializer}  # old exporters list these as inputs too
    return [each for each in graph.input if each.name not in weights]


def bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from all_graphs(body)


def all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for each in all_graphs(graph) for node in each.node]


class Flow:
    """Follows values into loops and branches, and through no operator of `ending_at`. The nodes' order is no matter."""

    def __init__(self, graph: onnx.GraphProto, ending_at: Collection[str] = ()) -> None:
        self._sources: defaultdict[str, set[str]] = defaultdict(set)
        for node in all_nodes(graph):
            if node.op_type in ending_at:
                continue
            results = [end.name for body in bodies(node) for end in body.output]
            whole = f"\0{len(self._sources)}"  # stands for the node, so that the links are as many as its ends
            self._sources[whole] = {*node.input, *results}
            for name in node.output:
                self._sources[name].add(whole)
            for body in bodies(node):
                self._enter(node, body, whole)
        self._sources.pop("", None)  # the name of an end that is left out

    def behind(self, names: Iterable[str]) -> set[str]:
        """These values, and all that they are computed from."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._sources.get(name, ())
        return found

    def _enter(self, node: onnx.NodeProto, body: onnx.GraphProto, whole: str) -> None:
        if node.op_type != "Loop":
            for end in body.input:
                self._sources[end.name].add(whole)
            return
        # Each carried value starts as an input and comes round as an output. The round's number comes from nowhere.
        for position, end in enumerate(body.input[1:]):
            self._sources[end.name].update(node.input[position + 1 : position + 2])
            self._sources[end.name].update(each.name for each in body.output[position : position + 1])
