"""The short form of the fault run, and proof that its checks can fail."""

import pytest

from tests.support.faults import checks, scripts
from tests.support.faults.checks import Order, is_unlogged, power_of
from tests.support.faults.fleet import HALTED
from tests.support.faults.stage import staged


@pytest.fixture(scope="module")
def run():
    with staged(seed=0, batch=10) as stage:
        assert list(scripts.kills(stage, 4)) == [1, 2, 3, 4]
        return stage, stage.finish()


@pytest.fixture
def evidence(run):
    return run[1]


def found_in(evidence):
    return {name: cases for name, cases in checks.violations(evidence).items() if cases}


def answering(evidence, exchange, **otherwise):
    changed = exchange._replace(answer=exchange.answer | otherwise)
    return evidence._replace(exchanges=[changed if each is exchange else each for each in evidence.exchanges])


def test_nothing_is_lost_doubled_or_out_of_limits(run):
    stage, evidence = run
    assert (found_in(evidence), stage.errors, stage.fleet.errors) == ({}, [], [])


def test_the_run_met_every_fault_and_every_limit(run):
    stage, evidence = run
    assert len(stage.done) == 10, stage.done
    assert stage.fleet.retries
    reasons = {reason for each in evidence.exchanges for reason in each.answer["reasons"]}
    assert reasons >= {"unlogged", "rate_limit:power", "interlock:overheat", "mode"}


def test_the_checks_notice_a_row_that_is_lost_doubled_or_decided_twice(evidence):
    logged = next(each.answer["id"] for each in evidence.exchanges if not is_unlogged(each))
    others = [row for row in evidence.stored if row.id != logged]
    (row,) = set(evidence.stored) - set(others)
    assert "Lost" in found_in(evidence._replace(stored=others))
    for twin in (row._replace(request_id="another"), row._replace(id="another")):
        assert "Doubled" in found_in(evidence._replace(stored=[*evidence.stored, twin]))
    assert "Stored otherwise than answered" in found_in(evidence._replace(stored=[*others, row._replace(power=-1)]))


def test_the_checks_notice_an_answer_past_each_limit(evidence):
    hot = next(each for each in evidence.exchanges if "interlock:overheat" in each.answer["reasons"])
    wrong = [(hot, 0.001), (evidence.exchanges[0], 100.001), (evidence.exchanges[0], float("nan"))]
    for device in ("single-1", "single-2"):  # with `applied`, and without
        own = [each for each in evidence.exchanges if each.device == device and not is_unlogged(each)]
        wrong.append((own[1], power_of(own[0]) + (20.001 if power_of(own[0]) < 50 else -20.001)))
    for exchange, power in wrong:
        found = found_in(answering(evidence, exchange, action={"power": power}))["Out of limits"]
        assert exchange.answer["id"] in [each.answer["id"] for each in found]


def test_the_checks_excuse_a_jump_only_where_the_fallback_announces_a_true_loss(evidence):
    before, now = [each for each in evidence.exchanges if each.device == "single-2"][:2]
    jump = {"action": {"power": (power_of(before) + 50) % 100}, "reasons": ["no_history"]}
    assert now in [each._replace(answer=now.answer) for each in checks.jumps(answering(evidence, now, **jump))]
    assert "Forgotten without cause" in found_in(answering(evidence, now, **jump, source="fallback"))


def test_the_checks_notice_a_policy_that_acts_unlogged_or_against_orders(evidence):
    unlogged = next(filter(is_unlogged, evidence.exchanges))
    assert found_in(answering(evidence, unlogged, source="policy")).keys() == {"By the policy, yet unlogged"}
    for version, whose in (("oven-v1", "single-3"), (None, HALTED)):
        defiant = found_in(evidence._replace(orders=[Order(version, since=0)]))["Against a stop or a rollback"]
        assert whose in {each.device for each in defiant}
