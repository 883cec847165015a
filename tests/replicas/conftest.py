"""Three replicas behind round-robin nginx, which all the tests here share and leave in order."""

import itertools
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.postgres import Postgres
from tests.support.ramp import Ramp, is_sharing, write_ramp
from tests.support.relay import Relay
from tests.support.replicas import Nginx, Valkey
from tests.support.server import ADMIN_KEY, Caller, Server
from tests.support.waiting import eventually

_numbers = itertools.count()


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """They start together, on an empty database. The first reaches Valkey through `relay`."""
    folder = tmp_path_factory.mktemp("replicas")
    policies = write_ramp(folder / "policies/ramp").parent
    with ExitStack() as stack:
        postgres, valkey = stack.enter_context(Postgres(fsync="off")), stack.enter_context(Valkey(folder))
        relay, database = stack.enter_context(Relay(valkey.port)), postgres.new_database()
        replicas = [
            Server(
                policies, folder / f"data-{number}", "--caller-clock", database_url=database, BUMPLESS_MEMORY_URL=url
            )
            for number, url in enumerate([f"valkey://127.0.0.1:{relay.port}", valkey.url, valkey.url])
        ]
        for replica in replicas:
            replica.launch()
            stack.callback(replica.kill)
        nginx = stack.enter_context(Nginx(folder, [replica.ready().port for replica in replicas]))
        front = Caller().connect(nginx.url, ADMIN_KEY)
        stack.callback(front.http.close)
        front.policies = policies
        front.promote("ramp-v1")
        yield SimpleNamespace(
            front=front, replicas=replicas, valkey=valkey, relay=relay, postgres=postgres, database=database
        )
        for replica in replicas:
            assert "Traceback" not in replica.log, replica.log


@pytest.fixture
def ramp(three):
    """Makes a new device, once all are sharing."""
    eventually(lambda: all(map(is_sharing, three.replicas)))
    return lambda: Ramp(f"device-{next(_numbers)}", three.front)
