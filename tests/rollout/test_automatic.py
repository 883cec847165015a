"""Rollouts that go by their evidence."""

import signal

import numpy as np
import pytest

from bumpless.app.rollout.evidence import Evidence
from tests.support.fleet import SHORT_BLOCKS, Fleet, counted, measure
from tests.support.plants import EXPECT, failing_at, linear_model, write_plant
from tests.support.postgres import Postgres
from tests.support.waiting import eventually

BY_DEVICE = f"rollout: {{{SHORT_BLOCKS}}}"
STAGE = 17  # periods: a wash-out and four blocks


def test_a_better_candidate_climbs_on_each_stage_s_own_evidence(fleet):
    plant = fleet("climb", BY_DEVICE).with_versions("new").with_devices(160)
    assert plant.promote("new", auto=True)["stage"] == "shadow"
    for stage in ("5%", "25%", "50%", "live"):
        assert counted(plant.lacks("no decision")) == 0
        plant.run(STAGE, plant.earning(new=3))
        plant.reaches("new", stage)
    steps = plant.steps()[-4:]
    assert {(step["action"], step["who"]) for step in steps} == {("promote", "auto")}
    assert all(Evidence(**step["state"]["evidence"]).verdict == "advance" for step in steps)
    assert "within the margins of `climb-old`" in steps[-1]["why"]
    assert measure(steps[-1]["state"]["evidence"], "reward")["difference"] == pytest.approx(3, abs=0.2)
    assert plant.status()["rollout"]["evidence"] is None


def test_lasting_differences_and_a_shared_upset_hide_no_harm(fleet):
    plant = fleet("harm", BY_DEVICE).with_versions("new").with_devices(60)
    noisy, lasting = plant.earning(new=-2), dict(zip(plant.devices, plant.rng.normal(0, 50, 60), strict=True))

    def earn(device, answer):
        return noisy(device, answer) + lasting[device] + 100 * np.sin(plant.clock / 70)

    plant.run(12, earn)
    plant.promote("new", percent=25, auto=True)
    plant.run(STAGE, earn)
    plant.reaches("new", "rolled_back")
    step = plant.steps()[-1]
    assert (step["action"], step["who"]) == ("rollback", "auto")
    assert step["why"].startswith("worse than `harm-old`")
    assert len(plant.on("old")) == 60


def test_one_device_is_judged_in_time_blocks_after_their_wash_out(fleet):
    plant = fleet("alone", f"rollout: {{by: time, {SHORT_BLOCKS}}}").with_versions("new", "next").with_devices(1)

    def earn(device, answer):
        """In the first period of a block, the truth is reversed tenfold."""
        gain = {plant["new"]: -1, plant["next"]: 1}.get(answer["version"], 0)
        return plant.rng.normal(0, 0.1) + (gain if plant.clock % 40 else -10 * gain)

    for version, stage in [("new", "rolled_back"), ("next", "live")]:
        plant.promote(version, percent=50, auto=True)
        plant.run(130, earn)
        plant.reaches(version, stage)
        assert plant.steps()[-1]["state"]["evidence"]["unit"] == "block"


@pytest.mark.parametrize(
    ("name", "live", "model", "cause"),
    [
        ("faulty", "old", failing_at(45), "fallback rate +1"),
        ("faulty-first", None, failing_at(45), "fallback rate +1"),
        ("wild", "old", linear_model([0, 0], 150), "intervention rate +1"),
    ],
    ids=["fallbacks", "fallbacks with no live version", "interventions"],
)
def test_rates_roll_a_candidate_back_with_no_reward_at_all(fleet, name, live, model, cause):
    plant = fleet(name, BY_DEVICE).with_versions(live=live).with_devices(30)
    plant.upload("new", model)
    plant.promote("new", percent=50, auto=True)
    plant.run(4)
    plant.reaches("new", "rolled_back")
    assert cause in plant.steps()[-1]["why"]


def test_a_handover_s_rate_limit_is_no_harm(fleet):
    plant = fleet("handover", "rollout: {block_s: 80}").with_versions().with_devices(30)
    plant.upload("new", linear_model([0, 0], 100))
    plant.ask()
    plant.promote("new", percent=50, auto=True)
    assert any("rate_limit:power" in answer["reasons"] for answer in plant.run(3))
    assert measure(plant.evidence(lambda evidence: counted(evidence) == 30), "intervention_rate")["candidate"] == 0


def test_late_rewards_count_and_a_later_one_replaces_an_earlier(fleet):
    """With more decisions than the judge reads at a time."""
    plant = fleet("late", BY_DEVICE).with_versions("new", live=None).with_devices(650)
    plant.promote("new", percent=50)
    answers = plant.run(STAGE)
    assert "no reward has arrived" in plant.evidence(lambda found: counted(found) == 650 * (STAGE - 1))["summary"]

    def report(earn, verdict):
        for half in (answers[::2], answers[1::2]):
            plant.server.post("/outcomes", [{"id": each["id"], "reward": earn("", each)} for each in half])
        return plant.evidence(lambda evidence: evidence["verdict"] == verdict)

    report(plant.earning(new=-1e300), "roll_back")
    assert plant.stage("new") == "50%"  # it is not automatic
    evidence = report(plant.earning(new=2), "advance")
    assert evidence["candidate"]["rewarded"] == evidence["candidate"]["decisions"]
    assert measure(evidence, "reward")["difference"] == pytest.approx(2, abs=0.3)
    assert plant.promote("new", auto=True)["stage"] == "50%"
    plant.reaches("new", "live")
    assert "the fallback" in plant.steps()[-1]["why"]


def test_actions_that_were_not_applied_are_reported_and_not_credited(fleet):
    plant = fleet("stuck", BY_DEVICE).with_versions("new").with_devices(30)
    plant.promote("new", percent=50, auto=True)
    stuck = set(sorted(plant.on("new"))[:6])
    noisy = plant.earning(new=2)
    plant.run(
        STAGE,
        lambda device, answer: noisy(device, answer) + 1000 * (device in stuck),
        lambda device: {"applied": {"power": 45}} if device in stuck else {},
    )
    evidence = plant.evidence(lambda evidence: counted(evidence) == 30 * STAGE)
    assert (evidence["candidate"]["not_applied"], evidence["control"]["not_applied"]) == (6 * (STAGE - 1), 0)
    assert measure(evidence, "reward")["candidate"] == pytest.approx(2, abs=0.3)
    assert "of the candidate's decisions were applied and rewarded" in evidence["summary"]


def test_groups_count_once_and_named_devices_not_at_all(fleet):
    plant = fleet("lines", BY_DEVICE).with_versions("new").with_devices(41)
    plant.promote("new", percent=50, devices=["d40"], auto=True)
    plant.run(STAGE, plant.earning(new=5), lambda device: {"group": f"line-{int(device[1:]) // 10}"})
    evidence = plant.evidence(lambda evidence: evidence["left_out"] == STAGE)
    assert evidence["candidate"]["units"] + evidence["control"]["units"] == 4
    assert "rollout: {by: time}" in evidence["summary"]


def test_a_fleet_too_small_for_the_first_stage_stays_in_shadow(fleet):
    plant = fleet("few", BY_DEVICE).with_versions("new").with_devices(3)
    plant.promote("new", auto=True)
    plant.run(STAGE, plant.earning())
    plant.evidence(lambda evidence: evidence["shadow"]["decisions"] == 3 * STAGE)
    assert len(plant.lacks("of 3 devices or groups", "by: time")["lacking"]) == 1


def test_an_automatic_step_passes_the_same_gates_and_waits_for_auto_mode(fleet):
    rules = f"rollout: {{{SHORT_BLOCKS}, require_sign_off: true}}\n"
    plant = fleet("gated", BY_DEVICE).with_versions("new").with_devices(30)
    plant.promote("new", percent=50, auto=True)
    plant.run(4, plant.earning(new=3))
    plant.evidence(counted)

    plant.rewrite(rules + EXPECT)
    plant.lacks("no decision")  # what was seen under other limits says nothing now
    plant.run(STAGE, plant.earning(new=3))
    plant.lacks("needs a sign-off")
    plant.post("new", "sign-off", note="seen")
    plant.lacks("fails an expectation")

    plant.rewrite(rules)
    plant.run(STAGE, plant.earning(new=3))
    plant.server.set_mode("gated", "manual")
    plant.run(2, plant.earning(new=-1000))
    plant.post("new", "sign-off", note="seen again")
    plant.evidence(lambda evidence: evidence["left_out"] == 60 and evidence["summary"] == "the plant is in manual mode")
    assert plant.promote("new", auto=False)["notes"] == ["the rollout is no longer automatic"]
    plant.server.set_mode("gated", "auto")
    plant.evidence(lambda evidence: evidence["verdict"] == "advance")
    assert plant.stage("new") == "50%"
    plant.promote("new", auto=True)
    plant.reaches("new", "live")


def test_a_rollout_outlives_a_kill_and_an_outage_of_postgres(serve, tmp_path, request):
    postgres = Postgres()
    request.addfinalizer(postgres.remove)
    write_plant(tmp_path / "policies/oven")
    server = serve(tmp_path / "policies", "--caller-clock", database_url=postgres.new_database())
    plant = Fleet(server, "durable", BY_DEVICE).with_versions("new").with_devices(30)
    plant.post("new", "sign-off", note="seen")
    plant.promote("new", shadow=True)
    plant.ask()
    assert len(plant.evidence(lambda evidence: evidence["shadow"]["decisions"] == 30)["shadow"]["largest"]) == 10
    plant.promote("new", percent=50, auto=True)
    reached = plant.on("new")
    plant.run(6, plant.earning(new=3))
    before = plant.evidence(lambda evidence: counted(evidence) == 180)

    server.restart(signal.SIGKILL)
    after = plant.evidence(lambda evidence: counted(evidence) == 180)
    assert after["candidate"] == before["candidate"]
    assert measure(after, "reward") == pytest.approx(measure(before, "reward"))
    assert plant.version("new")["signed_off"]

    postgres.stop()
    plant.run(STAGE, plant.earning(new=3))
    plant.lacks("database is not available")
    assert plant.on("new") == reached
    postgres.start()
    plant.reaches("new", "live")


def test_time_blocks_that_end_early_on_the_candidate_hold_it_back(fleet):
    plant = fleet("quiet", f"rollout: {{by: time, {SHORT_BLOCKS}}}").with_versions("new").with_devices(12)
    everyone = plant.devices
    plant.promote("new", percent=50)
    plant.clock += 30  # the next decision begins a block
    for _ in range(8):
        plant.devices = everyone
        reached = plant.on("new")
        plant.run(2, plant.earning(new=3))
        plant.devices = [device for device in everyone if device not in reached]
        plant.run(1, plant.earning(new=3))
    assert plant.lacks("fall silent")["verdict"] == "hold"


def test_idle_and_local_steps_are_no_evidence(fleet):
    rules = f"active_when: {{target: {{above: 30}}}}\nrollout: {{{SHORT_BLOCKS}}}"
    plant = fleet("idle", rules).with_versions("new").with_devices(20)
    plant.promote("new", percent=50, auto=True)
    plant.run(5, plant.earning(new=-100), lambda device: {"state": [45, 20]})
    plant.run(5, plant.earning(new=-100), lambda device: {"local": True, "applied": 10})
    assert counted(plant.evidence(lambda evidence: evidence["left_out"] == 200)) == 0


def test_by_time_each_stage_adds_its_own_pairs_to_one_test(fleet):
    plant = fleet("whole", f"rollout: {{by: time, {SHORT_BLOCKS}}}").with_versions("new").with_devices(1)
    earn, pairs = plant.earning(new=5), 0
    for percent, needed, periods in [(5, 2, 250), (25, 2, 64), (50, 8, 80)]:
        plant.promote("new", percent=percent)
        if pairs:
            assert plant.lacks(f"0 of the {needed} pairs")["candidate"]["units"] >= pairs
        plant.run(periods, earn)
        evidence = plant.evidence(lambda found: found["verdict"] == "advance")
        assert evidence["summary"].startswith("within the margins" if percent == 50 else "no sign of harm")
        assert evidence["candidate"]["units"] >= pairs + needed
        pairs = evidence["candidate"]["units"]
    plant.promote("new", shadow=True)
    plant.promote("new", percent=50)
    assert counted(plant.lacks("no decision")) == 0


@pytest.mark.parametrize(("role", "verdict"), [("target", "advance"), ("measurement", "hold")])
def test_by_time_only_what_no_version_can_move_is_allowed_for(fleet, role, verdict):
    plant = fleet(f"as-{role}")
    before, path = plant.status()["plant_hash"], plant.folder / "plant.yaml"
    rules = f"rollout: {{by: time, {SHORT_BLOCKS}, margin: {{reward: 1}}}}\n"
    path.write_text(path.read_text().replace("max: 70}", f"max: 70, role: {role}}}") + rules)
    eventually(lambda: plant.status()["plant_hash"] != before)
    plant.with_versions("new").with_devices(4).promote("new", percent=50)
    targets, noisy = plant.rng.uniform(20, 70, 1000), plant.earning(new=2)

    def target(device):
        return targets[(plant.clock // 40 * 4 + int(device[1:])) % 1000]

    plant.run(88, lambda device, answer: noisy(device, answer) - target(device), lambda d: {"state": [45, target(d)]})
    evidence = plant.evidence(lambda found: found["candidate"]["units"] == 36)
    assert evidence["verdict"] == verdict
    assert measure(evidence, "reward")["low"] < 2 < measure(evidence, "reward")["high"]
