"""Refuses a graph whose work depends on the numbers it is given.

A model runs in the deciding process, and is timed at load on a few states. That speaks for every state only if no state
can make it loop, branch or build a tensor of another size. Sizes may still follow the size of the batch.
"""

from collections.abc import Iterator

import onnx

from bumpless.bundle.flow import Flow, all_graphs, all_nodes, bodies, fed_inputs
from bumpless.errors import BumplessError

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


def check_steady(model: onnx.ModelProto) -> None:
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
