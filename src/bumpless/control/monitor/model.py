"""A Mahalanobis distance from the normal states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.errors import BumplessError

FEWEST_ROWS = 50


class Verdict(NamedTuple):
    score: Floats
    suspects: Flags
    memory: Floats32


class _Stored(msgspec.Struct):
    signals: tuple[str, ...]
    mean: list[float]
    whitener: list[list[float]]


@dataclass(frozen=True, eq=False)
class Monitor:
    signals: tuple[str, ...]
    mean: Floats
    whitener: Floats

    @classmethod
    def fit(cls, episodes: Sequence[Floats], signals: Sequence[str]) -> "Monitor":
        rows = np.concatenate([np.empty((0, len(signals))), *episodes])
        rows = rows[np.isfinite(rows).all(axis=1)]
        if len(rows) < FEWEST_ROWS:
            raise BumplessError(f"A monitor needs {FEWEST_ROWS} complete rows of normal operation; got {len(rows)}.")
        mean, scale = rows.mean(axis=0), rows.std(axis=0) + 1e-6
        standard = (rows - mean) / scale
        spread, axes = np.linalg.eigh(standard.T @ standard / len(rows))
        whitener = axes / np.sqrt(np.abs(spread) + 0.01) / scale[:, None]
        farthest = max(1.0, np.linalg.norm((rows - mean) @ whitener, axis=1).max())
        return cls(tuple(signals), mean, whitener / (1.1 * farthest))

    @property
    def memory_size(self) -> int:
        return len(self.signals)

    def fill(self, values: Floats, memory: Floats32) -> Floats:
        return np.where(np.isnan(values), self.mean + memory, values)

    def score(self, values: Floats, memory: Floats32, imputed: Flags | None = None) -> Verdict:
        offset = np.clip(values - self.mean, -1e30, 1e30)
        score = np.linalg.norm(offset @ self.whitener, axis=1)
        blame = np.abs(offset) * np.linalg.norm(self.whitener, axis=1)
        suspects = (blame == blame.max(axis=1, keepdims=True)) & (score > 1)[:, None]
        return Verdict(score, suspects, offset.astype(np.float32))

    def to_json(self) -> bytes:
        return msgspec.json.encode(_Stored(self.signals, self.mean.tolist(), self.whitener.tolist()))

    @classmethod
    def from_json(cls, data: bytes) -> "Monitor":
        try:
            stored = msgspec.json.decode(data, type=_Stored)
            count = len(stored.signals)
            return cls(stored.signals, np.reshape(stored.mean, count), np.reshape(stored.whitener, (count, count)))
        except (msgspec.DecodeError, ValueError) as error:
            raise BumplessError(f"The monitor is not valid: {error}") from error
