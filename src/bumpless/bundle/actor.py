"""Runs a bundle's graph: `state` to `action` in engineering units, in float32, with a dynamic batch axis.

The graph may also take `previous` (the last action), `missing` (1 for each imputed signal), `memory`, and
`fallback` (the base, which makes it a correction). It returns the updated memory as `next_memory`. The model's
metadata may give `integrators`: how many cells at the end of `memory` stand still while the policy is not acting.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnxruntime

from bumpless.arrays import Flags, Floats, Floats32
from bumpless.errors import BumplessError, TooLargeError, listed

MAX_MEMORY_SIZE = 16_384


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures are raised, and need no second telling
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise BumplessError(f"ONNX Runtime cannot load the model: {error}") from None


@contextmanager
def time_limit(seconds: float) -> Iterator[onnxruntime.RunOptions]:
    """Options that end a run which takes too long."""
    options = onnxruntime.RunOptions()
    timer = threading.Timer(seconds, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield options
    except Exception as error:
        cause = f"took longer than {seconds:g} s" if options.terminate else f"fails when run: {error}"
        raise BumplessError(f"the model {cause}") from None
    finally:
        timer.cancel()


class Actor:
    def __init__(self, model: bytes, actions: int, max_correction: Sequence[float] | None = None) -> None:
        """`max_correction` is what the manifest says of a graph that takes `fallback`."""
        self.model = model
        self._session = open_session(model)
        inputs = {each.name: each for each in self._session.get_inputs()}
        outputs = {each.name for each in self._session.get_outputs()}
        self.inputs = frozenset(inputs)
        self._outputs = ["action", "next_memory"] if "memory" in inputs else ["action"]
        if "state" not in inputs or not self.inputs <= {"state", "previous", "missing", "memory", "fallback"}:
            allowed = "it must take `state`, and may take `previous`, `missing`, `memory` and `fallback`"
            raise BumplessError(f"the model takes {listed(inputs)}; {allowed}")
        if lacking := [name for name in self._outputs if name not in outputs]:
            raise BumplessError(f"the model lacks the output {listed(lacking)}")
        shape = inputs["memory"].shape if "memory" in inputs else [None, 0]
        if len(shape) != 2 or not isinstance(shape[1], int):
            raise BumplessError("the model's `memory` must have the shape [batch, a fixed size]")
        self.memory_size: int = shape[1]
        if self.memory_size > MAX_MEMORY_SIZE:
            raise TooLargeError(f"the model's `memory` is larger than {MAX_MEMORY_SIZE:,} numbers")
        self._actions = actions
        if max_correction is not None and "fallback" not in inputs:
            raise BumplessError("the manifest calls the model a correction, but it does not take `fallback`")
        self.max_correction = list(max_correction or [math.inf] * actions) if "fallback" in inputs else None
        self.integrators = self._count_integrators() if self.memory_size else 0

    def _count_integrators(self) -> int:
        count = self._session.get_modelmeta().custom_metadata_map.get("integrators", "0")
        if count == "0" and b"next_trim" in self.model:  # in bundles of format 1, only the graph's own names tell
            import onnx

            constants = onnx.ModelProto.FromString(self.model).graph.initializer
            count = str(sum(math.prod(each.dims) for each in constants if each.name == "trim.1"))
        if count not in map(str, range(self.memory_size + 1)):
            raise BumplessError(f"the model's `integrators` must be a whole number from 0 to {self.memory_size}")
        return int(count)

    def act(
        self, state: Floats, previous: Floats, missing: Flags | None, memory: Floats32, fallback: Floats | None = None
    ) -> tuple[Floats, Floats32]:
        """Never raises: a row that the model fails on is NaN, and its memory starts afresh."""
        try:
            return self.run(state, previous, missing, memory, fallback=fallback)
        except Exception:
            if len(state) == 1:
                return np.full((1, self._actions), np.nan), np.zeros_like(memory)
        # One device's state must not cost the others their answers.
        base = previous if fallback is None else fallback
        halves = [
            self.act(state[half], previous[half], None if missing is None else missing[half], memory[half], base[half])
            for half in (slice(len(state) // 2), slice(len(state) // 2, None))
        ]
        return np.concatenate([half[0] for half in halves]), np.concatenate([half[1] for half in halves])

    def run(
        self,
        state: Floats,
        previous: Floats,
        missing: Flags | None = None,
        memory: Floats32 | None = None,
        options: onnxruntime.RunOptions | None = None,
        fallback: Floats | None = None,
    ) -> tuple[Floats, Floats32]:
        """With no `fallback`, the previous action serves as the base."""
        count = len(state)
        if memory is None:
            memory = np.zeros((count, self.memory_size), np.float32)
        feed = {"state": state.astype(np.float32)}
        if "previous" in self.inputs:
            feed["previous"] = previous.astype(np.float32)
        if "fallback" in self.inputs:
            feed["fallback"] = (previous if fallback is None else fallback).astype(np.float32)
        if "missing" in self.inputs:
            feed["missing"] = np.zeros(state.shape, np.float32) if missing is None else missing.astype(np.float32)
        if "memory" in self.inputs:
            feed["memory"] = np.ascontiguousarray(memory)
        action, *updated = self._session.run(self._outputs, feed, options)
        if action.shape != (count, self._actions):
            raise ValueError(f"`action` has the shape {list(action.shape)}, not {[count, self._actions]}")
        action = action.astype(np.float64)
        if updated:
            memory = updated[0].astype(np.float32, copy=False).reshape(memory.shape)
            broken = ~np.isfinite(memory).all(axis=1)
            action[broken], memory[broken] = np.nan, 0
        return action, memory
