"""Checks on an ONNX file that come before running it."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from bumpless.bundle.steadiness import check_steady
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


def decode_graph(content: bytes) -> onnx.ModelProto:
    """A model that is whole, and of a size to work with."""
    if len(content) > MAX_BYTES:
        raise TooLargeError(f"the model is larger than {MAX_BYTES >> 20} MB")
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise BumplessError("the model is not an ONNX file") from None
    if not model.graph.output:
        raise BumplessError("the model is not an ONNX file: it has no outputs")
    nodes = 0
    for part in _parts(model):
        if isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            raise BumplessError("the model keeps weights in another file; export it as one file")
        if isinstance(part, onnx.NodeProto) and (nodes := nodes + 1) > MAX_NODES:
            raise TooLargeError(f"the model has more than {MAX_NODES:,} nodes")
    return model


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
