"""The deciding process's handle on a worker process."""

import asyncio
import itertools
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from bumpless.errors import UnavailableError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class WorkerEndedError(UnavailableError):
    """The process died, or was ended for taking too long."""


class Worker:
    """Starts its process when there is work. A call that overruns ends the process, which is the one sure way to
    get free of a hung database or a runaway model; the next call starts another."""

    def __init__(self, name: str, *, idle_s: float | None = None, memory_limit: int = 0) -> None:
        self._name, self._idle_s, self._memory_limit = name, idle_s, memory_limit
        self._process: _Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    def within(self, timeout_s: float) -> "Calls":
        return Calls(self, timeout_s)

    async def call(self, target: str, args: tuple[Any, ...], timeout_s: float) -> Any:
        if self._process is None or self._process.ended:
            self._process = _Process(self._name, self._memory_limit)
        process = self._process
        try:
            return await asyncio.wait_for(asyncio.wrap_future(process.submit(target, args)), timeout_s)
        except TimeoutError:
            process.end()
            raise WorkerEndedError(f"the {self._name} process gave no answer within {timeout_s:g} s") from None
        finally:
            if self._idle_timer:
                self._idle_timer.cancel()
            if self._idle_s is not None:
                self._idle_timer = asyncio.get_running_loop().call_later(self._idle_s, process.end_if_idle)

    def close(self) -> None:
        if self._process:
            self._process.end()


class Calls:
    def __init__(self, worker: Worker, timeout_s: float) -> None:
        self._worker, self._timeout_s = worker, timeout_s

    async def run(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Runs a module-level function in the worker. Arguments go by position."""
        result: Result = await self.run_named(f"{function.__module__}:{function.__name__}", *args, **kwargs)
        return result

    async def run_named(self, target: str, *args: Any) -> Any:
        """Runs `module:function`, for modules that the deciding process is better off not importing."""
        return await self._worker.call(target, args, self._timeout_s)


class _Process:
    def __init__(self, name: str, memory_limit: int) -> None:
        self._name = name
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self.ended = False
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = map(str, (theirs.fileno(), memory_limit))
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "bumpless.app.workers.child", *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C must leave it alive for the last shipment
            )
        self._connection = Connection(ours.detach())
        self._sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._receive, daemon=True).start()

    def submit(self, target: str, args: tuple[Any, ...]) -> Future[Any]:
        number, future = next(self._numbers), Future[Any]()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self.ended:
                raise self._ended_error()
            self._waiting[number] = future
            self._sender.submit(self._send, number, target, args)
        return future

    def end(self) -> None:
        self.ended = True
        self._child.kill()
        self._child.wait()

    def end_if_idle(self) -> None:
        if not self._waiting:
            self.end()

    def _send(self, number: int, target: str, args: tuple[Any, ...]) -> None:
        try:
            self._connection.send((number, target, args))
        except OSError:
            pass  # the process has ended, which the receiver reports
        except Exception as error:
            self._waiting.pop(number).set_exception(error)

    def _receive(self) -> None:
        try:
            while True:
                number, result, error = self._connection.recv()
                future = self._waiting.pop(number)
                future.set_exception(error) if error else future.set_result(result)
        except (EOFError, OSError):
            pass
        finally:
            with self._lock:
                self.end()
            self._sender.shutdown()
            self._connection.close()
            for future in self._waiting.values():
                future.set_exception(self._ended_error())

    def _ended_error(self) -> WorkerEndedError:
        return WorkerEndedError(f"the {self._name} process ended before it answered; try again")
