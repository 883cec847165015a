"""Waiting for things, and the ports and programs of the servers that tests start."""

import shutil
import socket
import threading
import time
from contextlib import contextmanager


def eventually(check, timeout_s=30):
    """The first true value of `check()`."""
    deadline = time.monotonic() + timeout_s
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout_s} s"
        time.sleep(0.03)
    return result


@contextmanager
def repeating(call):
    """Calls it again and again on another thread. Gives the list of its results so far."""
    done, results = threading.Event(), []

    def repeat():
        while not done.is_set():
            results.append(call())

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield results
    finally:
        done.set()
        thread.join()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(*names):
    found = next(filter(None, (shutil.which(name) or shutil.which(name, path="/usr/sbin") for name in names)), None)
    assert found, f"{names[-1]} is not installed: on Debian, `apt-get install {names[-1]}`"
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
