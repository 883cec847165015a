"""The judge goes on seeing the log, whatever the wall clock does."""

import sys

import pytest

from tests.support.fleet import SHORT_BLOCKS, Fleet
from tests.support.plants import write_plant
from tests.support.waiting import eventually

HOUR_S, YEAR_S = 3600, 365 * 86_400
WITH_CLOCK_OFF = """
import os, time
real = time.time
time.time = lambda: real() + float(os.readlink(os.environ["CLOCK_OFFSET"]))
import bumpless.cli
bumpless.cli.main()
"""


@pytest.fixture(scope="module")
def step_clock(tmp_path_factory):
    link = tmp_path_factory.mktemp("clock") / "offset"

    def step(offset_s):
        link.with_name("new").symlink_to(str(offset_s))
        return link.with_name("new").replace(link)

    return step


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory, step_clock):
    policies = write_plant(tmp_path_factory.mktemp("policies") / "oven").parent
    command = [sys.executable, "-c", WITH_CLOCK_OFF]
    return serve_for_module(policies, "--caller-clock", command=command, CLOCK_OFFSET=step_clock(0))


def on_trial(server, name):
    plant = Fleet(server, name, f"rollout: {{{SHORT_BLOCKS}}}").with_versions("new", "next").with_devices(40)
    plant.promote("new", percent=50, auto=True)
    return plant


def is_rolled_back_once_bad(plant, version):
    def run():
        plant.run(5, plant.earning(**{version: -100}))
        return plant.stage(version) == "rolled_back"

    return eventually(run)


@pytest.mark.parametrize("offset_s", [HOUR_S, -HOUR_S, YEAR_S])
def test_a_bad_candidate_is_rolled_back_after_the_clock_was_wrong(server, step_clock, offset_s):
    plant = on_trial(server, f"off{offset_s}")
    step_clock(offset_s)
    plant.evidence(lambda evidence: plant.ask() and evidence["control"]["decisions"])
    step_clock(0)
    assert is_rolled_back_once_bad(plant, "new")
    if offset_s == HOUR_S:
        server.restart()
    plant.promote("next", percent=50, auto=True)
    assert plant.evidence()["control"]["decisions"] == 0  # nothing from before the stage
    assert is_rolled_back_once_bad(plant, "next")
