"""The model to be imported, a way to run it untouched, and the questions that its file leaves open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

from bumpless.arrays import Floats
from bumpless.bundle.actor import open_session, time_limit
from bumpless.bundle.graph import MAX_BYTES, decode_graph, fed_inputs
from bumpless.errors import BumplessError, TooLargeError
from bumpless.plant.draft import Range

RUN_LIMIT_S = 5.0
MOST_NUMBERS = 1 << 20  # in one input

Meaning = TypeVar("Meaning")


class Checkpoint(NamedTuple):
    """What a training library's file knows, and an ONNX file does not."""

    signals: Sequence[Range]
    signal_names: Sequence[str] | None
    actions: Sequence[Range]
    predict: Callable[[Floats], Floats]  # the library's own action, for states as the network saw them


@dataclass(frozen=True)
class Original:
    path: Path
    model: onnx.ModelProto
    checkpoint: Checkpoint | None = None


class TensorSpec(NamedTuple):
    """An input or an output, as it is for one device."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return prod(self.shape)

    def filled(self, values: Any) -> NDArray[Any]:
        return np.broadcast_to(np.ravel(values), self.size).reshape(self.shape).astype(self.dtype)


def read_onnx(path: Path) -> Original:
    with path.open("rb") as file:
        return Original(path, decode_graph(file.read(MAX_BYTES + 1), path.parent))


class OriginalRunner:
    """Runs the untouched model for one device at a time."""

    def __init__(self, model: onnx.ModelProto, signals: int | None) -> None:
        self._session = open_session(model.SerializeToString())
        self._names = [each.name for each in model.graph.output]
        self.inputs = {each.name: _for_one_device(each, signals) for each in fed_inputs(model.graph)}
        with time_limit(RUN_LIMIT_S) as options:
            results = self.run({}, options)
        self.outputs = {
            name: TensorSpec(each.shape, each.dtype) for name, each in results.items() if isinstance(each, np.ndarray)
        }

    def run(self, values: Mapping[str, Any], options: object) -> dict[str, Any]:
        """An input that `values` leaves out is zeros."""
        feed = {name: end.filled(values.get(name, 0)) for name, end in self.inputs.items()}
        return dict(zip(self._names, self._session.run(None, feed, options), strict=True))


def _for_one_device(end: onnx.ValueInfoProto, signals: int | None) -> TensorSpec:
    tensor = end.type.tensor_type
    if tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        raise BumplessError(f"the model's input `{end.name}` is not a tensor of numbers")
    sizes = [max(each.dim_value, 0) for each in tensor.shape.dim] if tensor.HasField("shape") else [0, 0]
    if len(sizes) > 1 and not sizes[-1]:
        if signals is None:
            raise BumplessError(f"the model leaves the width of its input `{end.name}` open, so it needs --plant")
        sizes[-1] = signals
    found = TensorSpec(tuple(size or 1 for size in sizes), onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    if found.size > MOST_NUMBERS:
        raise TooLargeError(f"the model's input `{end.name}` has more than {MOST_NUMBERS:,} numbers")
    return found


class Interview:
    """Takes each answer from the command's options, or else asks for it.

    An option is named as it is typed, up to its value: `--statistics=` or `--input=noise=`.
    """

    def __init__(
        self, given: Mapping[str, str], prompt: Callable[[str], str] | None, tell: Callable[[str], None]
    ) -> None:
        """`prompt` is None where there is nobody to ask."""
        self.answers, self._prompt, self.tell = dict(given), prompt, tell

    def has(self, option: str) -> bool:
        return option in self.answers

    def given(self, option: str, read: Callable[[str], Meaning]) -> Meaning:
        try:
            return read(self.answers[option])
        except BumplessError as error:
            raise BumplessError(f"{option}{self.answers[option]}: {error}") from None

    def ask(self, option: str, question: str, choices: Mapping[str, str], read: Callable[[str], Meaning]) -> Meaning:
        """`choices` gives each answer's meaning. `read` raises for an answer that will not do."""
        if option in self.answers:
            return self.given(option, read)
        if self._prompt is None:
            raise BumplessError(f"{question} Say which:\n{_menu(option, choices)}")
        self.tell(f"{question}\n{_menu('', choices)}")
        while True:
            self.answers[option] = self._prompt(option).strip()
            try:
                return read(self.answers[option])
            except BumplessError as error:
                self.tell(str(error))


def _menu(option: str, choices: Mapping[str, str]) -> str:
    width = max(map(len, choices))
    return "\n".join(f"  {option}{choice.ljust(width)}  {meaning}".rstrip() for choice, meaning in choices.items())
