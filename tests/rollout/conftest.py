import pytest

from tests.support.fleet import Fleet
from tests.support.plants import write_plant
from tests.support.server import Server


@pytest.fixture(scope="session")
def rollout_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollouts")
    write_plant(folder / "policies/oven")
    server = Server(folder / "policies", folder / "data", "--caller-clock").start()
    yield server
    server.kill()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def fleet(rollout_server):
    """`fleet(name, more of the plant file)`. The name decides which devices each percent reaches."""
    made = []

    def make(name, extra=""):
        made.append(Fleet(rollout_server, name, extra))
        return made[-1]

    yield make
    for each in made:
        if candidate := each.status()["rollout"]["candidate"]:
            rollout_server.post(f"/policies/{candidate}/rollback")
