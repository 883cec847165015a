import json

import numpy as np
import pytest
from click.testing import CliRunner

from bumpless.audit.expectations import judge_expectations
from bumpless.cli import main
from bumpless.control.controller import Controller
from bumpless.control.screen import is_idle
from bumpless.control.types import Inputs, Mode, Source
from bumpless.trainer.config import load_config
from bumpless.trainer.evaluation.scores import compare
from bumpless.trainer.evaluation.simulate import Guarded, Operated, simulate
from bumpless.trainer.evaluation.target import load_target

SEEDS = range(70, 90)


@pytest.fixture(params=["heater", "setpoint", "coil"])
def folder(request, shipped_policies):
    return shipped_policies / request.param


def subject_in(folder, *env_args):
    return load_target(folder / f"{folder.name}-v1", None, None, env_args)


def test_the_bundle_beats_its_fallback_on_fifty_fresh_seeds(folder):
    result = CliRunner().invoke(main, ["evaluate", str(folder / f"{folder.name}-v1"), "--json", "--no-search"])
    scores = json.loads(result.stdout)
    assert len(scores["seeds"]) == 50
    assert not set(scores["seeds"]) & set(subject_in(folder).bundle.manifest.scores["seeds"])
    assert scores["gain_interval"][0] > {"heater": 0, "setpoint": 3, "coil": 40}[folder.name]
    assert scores["fallback_share"] < 0.01


def test_the_bundle_came_from_the_config_beside_it(folder):
    config = load_config(folder / "train.yaml").model_dump(mode="json", exclude_unset=True, exclude={"plant"})
    assert config.items() <= subject_in(folder).bundle.manifest.training["config"].items()


def test_the_bundle_meets_its_expectations(folder):
    target = subject_in(folder)
    verdicts = {"heater": ["proved", "sampled", "sampled"], "setpoint": ["proved", "sampled"], "coil": ["sampled"]}[
        folder.name
    ]
    assert [finding.verdict for finding in judge_expectations(target.plant, target.bundle)] == verdicts


def test_the_coils_correction_has_less_error_than_its_pi_for_no_more_than_twice_the_travel(shipped_policies):
    target = subject_in(shipped_policies / "coil")
    scores = compare(target.simulator, target.plant, target.bundle, SEEDS)
    ours, theirs = scores.policy.performance, scores.fallback.performance
    assert ours.tracking["supply"].mean_error < 0.85 * theirs.tracking["supply"].mean_error
    assert ours.tracking["supply"].start_up_error < theirs.tracking["supply"].start_up_error
    assert ours.actuators["valve"].travel_per_h < 2 * theirs.actuators["valve"].travel_per_h


def test_the_policy_takes_over_wherever_an_operator_or_the_fallback_left_off(folder):
    target = subject_in(folder)
    driver, handed_over = Operated(target.plant, target.bundle, len(SEEDS), 200, seed=1), []

    def watched(readings):
        answer = driver(readings)
        handed_over.extend(answer.source[(driver.mode == Mode.AUTO) & ~is_idle(target.plant, readings)])
        return answer

    assert Source.MANUAL in simulate(target.simulator, SEEDS, watched).source
    assert np.mean(np.equal(handed_over, Source.POLICY)) > 0.99


def test_a_heater_may_sit_at_one_target_for_six_hours(shipped_policies):
    target = subject_in(shipped_policies / "heater", "hold_s=1000000000")
    simulator = target.simulator.model_copy(update={"episode_steps": 2160})
    trace = simulate(simulator, SEEDS, Guarded(target.plant, target.bundle, len(SEEDS)))
    assert len(trace.source) == 2160
    assert trace.fallback_share < 0.001


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("heater", [2, 40]),  # far colder than the room
        ("heater", [99, 40]),  # hotter than the heater can make it
        ("setpoint", [145, 0.3, 4, 2, 0, 0]),  # peak demand at two at night
        ("setpoint", [40, 0.3, 4, 1, 0, 20]),  # more breaches today than hours
    ],
)
def test_a_state_unlike_any_in_training_falls_back_with_every_reading_in_range(name, state, shipped_policies):
    target = subject_in(shipped_policies / name)
    controller = Controller(target.plant, target.bundle)
    decisions, _ = controller.decide(Inputs(np.array([state], float)), controller.fresh_memory())
    assert decisions.source == [Source.FALLBACK]
    assert decisions.reasons.any_of("anomaly").all()
