"""A worker process: runs each call that its parent sends on a thread, and ends when the parent does."""

import gc
import os
import pickle
import pkgutil
import resource
import sqlite3
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from bumpless.errors import BumplessError, TooLargeError, UnavailableError

NICENESS, BACKGROUND_NICENESS = 5, 10
_INHERITED_NICENESS = os.nice(0)

# Two threads that enter a library's circular imports at different points can each be given half a module.
_importing = threading.Lock()


def serve(parent: Connection) -> None:
    sending = threading.Lock()

    def answer(number: int, target: str, args: tuple[Any, ...]) -> None:
        outcome = call(target, args)
        with sending, suppress(OSError):  # the parent has ended, and this process is about to
            parent.send((number, *outcome))

    while True:
        try:
            pickled = parent.recv_bytes()
        except (EOFError, OSError):
            os._exit(0)  # whatever is under way is in a transaction, or is of use to nobody now
        with _importing:
            message = pickle.loads(pickled)
        threading.Thread(target=answer, args=message).start()


def call(target: str, args: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        with _importing:
            function = pkgutil.resolve_name(target)
        _give_way()  # after the imports, which on a busy machine would hold up a start
        return function(*args), None
    except BumplessError as error:
        return None, error
    except (OSError, sqlite3.OperationalError) as error:
        return None, UnavailableError(f"the data folder is failing: {error}")
    except MemoryError:
        return None, TooLargeError("this needs more memory than a worker process may use")
    except Exception:
        return None, RuntimeError(f"{target} failed:\n{traceback.format_exc()}")


def run_in_background() -> None:
    """For long work: this thread, and those it starts, preempt nobody and get a tenth of a core that others want.

    SCHED_IDLE would give them a three-hundredth, and they would starve while holding the interpreter's lock.
    """
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        _give_way(BACKGROUND_NICENESS)


def _give_way(niceness: int = NICENESS) -> None:
    """On Linux this holds for the calling thread, and elsewhere for the process, so it must not add up."""
    with suppress(PermissionError):  # it was nicer still
        os.setpriority(os.PRIO_PROCESS, 0, _INHERITED_NICENESS + niceness)


if __name__ == "__main__":
    descriptor, memory_limit = map(int, sys.argv[2:])
    gc.set_threshold(100_000)  # a shipment's many small objects all go when it ends
    if memory_limit and resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        with suppress(ValueError, OSError):  # macOS refuses
            resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    serve(Connection(descriptor))
