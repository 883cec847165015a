"""The deciding process's handle on a worker process.

A pool would need a process for each call under way. Here calls share one, a thread each, and so share its imports,
its connections and what they keep between calls.
"""

import asyncio
import itertools
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar, TypeVarTuple

from bumpless.errors import UnavailableError

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

# Each call has a thread of its own, and glibc would keep what each has freed for that thread alone.
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}


class WorkerEndedError(UnavailableError):
    """The process died, or was given up on for taking too long."""


class WorkerModule:
    """Stands in for a module that only workers import, as any that uses SQLAlchemy. Type checkers see the real one:

    if TYPE_CHECKING:
        from bumpless.app.decisions import queries
    else:
        queries = WorkerModule("bumpless.app.decisions.queries")
    """

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, function: str) -> "_WorkerFunction":
        if function.startswith("_"):
            raise AttributeError(function)
        return _WorkerFunction(self.__name__, function)


class _WorkerFunction:
    def __init__(self, module: str, name: str) -> None:
        self.__module__, self.__name__ = module, name


class Worker:
    """Starts its process when there is work.

    Ending a process is the one sure way to get free of a hung database or a runaway model. So after a call overruns,
    new calls go to a new process, and the old one ends as soon as its other calls have.
    """

    def __init__(self, name: str, *, idle_s: float | None = None, memory_limit: int = 0) -> None:
        self._name, self._idle_s, self._memory_limit = name, idle_s, memory_limit
        self._processes: list[_Process] = []
        self._idle_timer: asyncio.TimerHandle | None = None

    def within(self, timeout_s: float, *, idle_s: float | None = None) -> "Calls":
        """`idle_s` is how long the process waits for more work after these calls, if not the worker's usual time."""
        return Calls(self, timeout_s, self._idle_s if idle_s is None else idle_s)

    async def call(self, target: str, args: tuple[Any, ...], timeout_s: float, idle_s: float | None = None) -> Any:
        process, loop = self._process(), asyncio.get_running_loop()
        answer = process.submit(target, args)
        # A timer of its own, so that the limit holds even if the caller stops waiting.
        deadline = loop.call_later(timeout_s, process.give_up, answer, timeout_s)
        try:
            return await asyncio.wrap_future(answer)
        finally:
            if answer.done():
                deadline.cancel()
            if self._idle_timer:
                self._idle_timer.cancel()
            if idle_s is not None:
                self._idle_timer = loop.call_later(idle_s, process.end_if_idle)

    def renew(self) -> None:
        """Gives back the memory of all that has been imported and kept, unless a call is under way."""
        for process in self._processes:
            process.end_if_idle()

    def close(self) -> None:
        for process in self._processes:
            process.end()

    def _process(self) -> "_Process":
        if not self._processes or self._processes[-1].retired:
            self._processes = [each for each in self._processes if each.alive]
            self._processes.append(_Process(self._name, self._memory_limit))
        return self._processes[-1]


@dataclass(frozen=True)
class Calls:
    worker: Worker
    timeout_s: float
    idle_s: float | None

    async def run(self, function: Callable[[*Arguments], Result], *args: *Arguments) -> Result:
        """Runs a module-level function in the worker."""
        target = f"{function.__module__}:{function.__name__}"
        result: Result = await self.worker.call(target, args, self.timeout_s, self.idle_s)
        return result


class _Process:
    def __init__(self, name: str, memory_limit: int) -> None:
        self._name = name
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._lock = threading.RLock()
        self.retired = False  # it takes no new calls
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = map(str, (theirs.fileno(), memory_limit))
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "bumpless.app.workers.child", name, *arguments],  # the name is for `ps`
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | ENVIRONMENT,
                process_group=0,  # Ctrl-C must leave it alive for the last shipment
            )
        self._connection = Connection(ours.detach())
        self._sender = ThreadPoolExecutor(1)
        threading.Thread(target=self._receive, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._child.returncode is None

    def submit(self, target: str, args: tuple[Any, ...]) -> Future[Any]:
        number, answer = next(self._numbers), Future[Any]()
        answer.set_running_or_notify_cancel()
        with self._lock:
            if self.retired:
                raise self._ended_error()
            self._waiting[number] = answer
            self._sender.submit(self._send, number, target, args)
        return answer

    def give_up(self, answer: Future[Any], after_s: float) -> None:
        overdue = WorkerEndedError(f"the {self._name} process gave no answer within {after_s:g} s")
        with self._lock:
            for number in [number for number, waiting in self._waiting.items() if waiting is answer]:
                self.retired = True
                self._settle(number, None, overdue)

    def end_if_idle(self) -> None:
        with self._lock:
            if not self._waiting:
                self.end()

    def end(self) -> None:
        self.retired = True
        self._child.kill()
        self._child.wait()

    def _settle(self, number: int, result: Any, error: Exception | None) -> None:
        with self._lock:
            answer = self._waiting.pop(number, None)
            if self.retired and not self._waiting:
                self.end()
        if answer:
            answer.set_exception(error) if error else answer.set_result(result)

    def _send(self, number: int, target: str, args: tuple[Any, ...]) -> None:
        try:
            self._connection.send((number, target, args))
        except OSError:
            pass  # the process has ended, which the receiver reports
        except Exception as error:
            self._settle(number, None, error)

    def _receive(self) -> None:
        try:
            while True:
                self._settle(*self._connection.recv())
        except (EOFError, OSError):
            pass
        finally:
            with self._lock:
                self.end()
            self._sender.shutdown()
            self._connection.close()
            for number in list(self._waiting):
                self._settle(number, None, self._ended_error())

    def _ended_error(self) -> WorkerEndedError:
        return WorkerEndedError(f"the {self._name} process ended before it answered; try again")
