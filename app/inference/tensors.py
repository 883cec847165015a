"""Tensors on the wire: in the JSON, or as little-endian bytes after it."""

import struct
from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from bumpless.app.inference.messages import Datatype, Tensor
from bumpless.errors import BumplessError

LENGTH = struct.Struct("<I")  # before each element of a BYTES tensor
NUMPY_TYPES = {
    "BOOL": "?",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}


def read_tensor(tensor: Tensor, raw: bytes | None, width: int | None) -> list[Any]:
    """A list of `width` plain values for each row, or with no `width` one value for each."""
    count = prod(tensor.shape)
    if raw is None:
        cells = _from_json(tensor, count)
    elif tensor.datatype == "BYTES":
        cells = _texts(raw, count)
    else:
        kind = np.dtype(NUMPY_TYPES[tensor.datatype])
        if len(raw) != count * kind.itemsize:
            raise BumplessError(f"its shape and datatype need {count * kind.itemsize} bytes, and it has {len(raw)}")
        numbers = np.frombuffer(raw, kind)
        return list((numbers if width is None else numbers.reshape(-1, width)).tolist())
    return cells if width is None else [cells[start : start + width] for start in range(0, count, width)]


def to_bytes(datatype: Datatype, cells: Sequence[Any]) -> bytes:
    if datatype != "BYTES":
        return np.fromiter(cells, NUMPY_TYPES[datatype], len(cells)).tobytes()
    framed = {text: LENGTH.pack(len(content := text.encode())) + content for text in set(cells)}
    return b"".join(map(framed.__getitem__, cells))


def _from_json(tensor: Tensor, count: int) -> list[Any]:
    cells = tensor.data
    if cells is None:
        raise BumplessError("it has neither `data` nor a `binary_data_size`")
    if cells and type(cells[0]) is list:
        if not all(type(row) is list and len(row) == tensor.shape[-1] for row in cells):
            raise BumplessError(f"each row of its `data` needs {tensor.shape[-1]} values")
        cells = list(chain.from_iterable(cells))
    if len(cells) != count:
        raise BumplessError(f"its shape needs {count} values, and it has {len(cells)}")
    return cells


def _texts(raw: bytes, count: int) -> list[str]:
    texts, end, length_at = [], 0, LENGTH.unpack_from
    try:
        for _ in range(count):
            start = end + LENGTH.size
            end = start + length_at(raw, end)[0]
            texts.append(raw[start:end].decode())
    except struct.error:
        end = -1
    except UnicodeDecodeError:
        raise BumplessError(f"element {len(texts)} is not UTF-8") from None
    if end != len(raw):
        raise BumplessError(f"its bytes are not {count} elements, each after its length in four bytes")
    return texts
