import itertools
import os
import signal
from importlib.resources import files
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests run side by side, a process to a core

import pytest
from hypothesis import settings

from tests.support.postgres import Postgres
from tests.support.server import Server

# A run that a shell put in the background ignores Ctrl-C, and would hand that on to the commands that it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shipped_policies():
    return Path(str(files("bumpless") / "policies")).resolve()


@pytest.fixture(scope="session")
def postgres():
    """Shared: take a database from it with `new_database()`, and leave it running."""
    server = Postgres(fsync="off")
    yield server
    server.remove()


def _serving(folder):
    servers, numbers = [], itertools.count()

    def serve(policies, *options, **settings):
        servers.append(Server(policies, folder / f"data-{next(numbers)}", *options, **settings))
        return servers[-1].start()

    yield serve
    for server in servers:
        server.kill()
    for server in servers:
        assert "Traceback" not in server.log, server.log


@pytest.fixture
def serve(tmp_path):
    """`serve(policies, *options, database_url=None)` starts a `Server` that lasts for the test."""
    yield from _serving(tmp_path)


@pytest.fixture(scope="module")
def serve_for_module(tmp_path_factory):
    yield from _serving(tmp_path_factory.mktemp("served"))
