"""Whatever the plant, the readings, the policy and the operator do, the first three promises hold."""

import math
from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bumpless.app.decisions.memory import pack, unpack
from bumpless.control.controller import Controller
from bumpless.control.types import MODES, SOURCES, Inputs
from bumpless.plant import Plant

SIGNALS, ACTIONS, PERIOD_S = ["x", "y"], ["u", "v"], 10
any_float = st.floats() | st.floats(-120, 120) | st.floats(-120, 120)
thresholds = st.floats(-50, 50)
conditions = st.builds(dict, above=thresholds) | st.builds(dict, below=thresholds)
whens = st.fixed_dictionaries({}, optional=dict.fromkeys(SIGNALS, conditions))


@st.composite
def plants(draw):
    actions, fallbacks, interlocks, active_when = {}, {}, [], draw(st.just({}) | whens)
    for name in ACTIONS:
        low, high = draw(st.floats(-90, 0)), draw(st.floats(1, 90))
        inside = st.floats(low, high)
        resolution = draw(st.sampled_from([None, None, 0.1, 0.7, 1]))
        actions[name] = {
            "min": low,
            "max": high,
            "safe": 0 if resolution else draw(inside),
            "resolution": resolution,
            "max_step": draw(st.none() | st.floats(1, 30)),
        }
        gain = st.sampled_from([0, 0.3, 1e30])
        fallbacks[name] = draw(
            st.sampled_from(["hold", "external", {"external": {"tracks": True}}])
            | st.builds(dict, constant=inside)
            | st.builds(
                lambda when, a, b: {"rules": [{"when": when, "set": a}, {"set": b}]}, whens.filter(bool), inside, inside
            )
            | st.builds(
                lambda ki, kd: {"pid": {"measure": "x", "target": "y", "kp": 2, "ki": ki, "kd": kd}}, gain, gain
            )
        )
        actions[name] |= {
            "deadband": draw(st.sampled_from([None, 0.5])),
            "idle": draw(st.sampled_from([None, 0])) if active_when else None,
            "max_correction": None if fallbacks[name] == "hold" else draw(st.sampled_from([None, 0.5, 20])),
        }
        for _ in range(draw(st.integers(0, 2))):
            span = {draw(st.sampled_from(["min", "max"])): draw(inside | st.just({"signal": "y"}))}
            interlocks.append({"name": f"i{len(interlocks)}", "when": draw(whens), "then": {name: span}})
    state = {name: {"min": -100, "max": 100, "max_age_s": 30, "impute": draw(st.booleans())} for name in SIGNALS}
    sections = {"state": state, "action": actions, "interlocks": interlocks, "fallback": fallbacks}
    return Plant(plant="p", period_s=PERIOD_S, active_when=active_when, **sections)


pairs = st.lists(any_float, min_size=2, max_size=2)
steps = st.builds(
    SimpleNamespace,
    state=pairs,
    age_s=st.lists(st.sampled_from([0, 0, 0, 30, 31]), min_size=2, max_size=2),
    elapsed_s=st.sampled_from([-5, 0, 1e-9, 3.3, 10, 10, 1e9]),
    applied=st.just([math.nan] * 2) | pairs,
    proposal=pairs,
    baseline=pairs,
    manual=pairs,
    mode=st.sampled_from(["auto", "auto", "auto", *MODES]),
    has_version=st.sampled_from([True, True, False]),
    is_correction=st.booleans(),
    local=st.sampled_from([False, False, False, True]),
)


def version_proposing(proposal, is_correction):
    actor = SimpleNamespace(memory_size=0, act=lambda *given: (np.array([proposal]), given[3]))
    actor.max_correction = [30, 30] if is_correction else None
    return SimpleNamespace(
        version="v", plant="p", signals=SIGNALS, actions=ACTIONS, categories={}, actor=actor, monitor=None
    )


def interlock_limits(plant, name, good):
    """Each limit that may apply, with whether it certainly does: worked out here without the product's code."""
    for interlock in plant.interlocks:
        seen = [
            condition.range[0] < good[s] < condition.range[1] for s, condition in interlock.when.items() if s in good
        ]
        if name in interlock.then and all(seen):
            span = interlock.then[name]
            low, high = (good.get(end.signal) if hasattr(end, "signal") else end for end in (span.min, span.max))
            is_known = (low, high) != (None, None)
            yield (
                -math.inf if low is None else low,
                math.inf if high is None else high,
                is_known,
                len(seen) == len(interlock.when),
            )


def possible_starts(action, applied, last):
    """The last action, if the actuator is near it. Else the actuator, or the step of the resolution that it is at."""
    position = min(max(applied, action.min), action.max)
    if not abs(position - applied) <= 0.05 * (action.max - action.min):
        return [] if last is None else [last]
    starts = [position]
    if step := action.resolution:
        starts += [round((math.floor(position / step) + up) * step, 9) for up in (0, 1)]
    is_near = last is not None and abs(last - position) <= (action.max_step or 0) + 3 * action.follows_within
    return [*starts, last] if is_near else starts


def check(plant, name, sent, starts, step, good):
    action = plant.action[name]
    assert math.isfinite(sent)
    assert action.min <= sent <= action.max

    limits = list(interlock_limits(plant, name, good))
    low, high = action.min, action.max
    for floor, ceiling, _, certain in limits:
        if certain:  # an earlier one, or a bound, wins a conflict
            low, high = min(max(low, floor), high), max(min(high, ceiling), low)
    assert low <= sent <= high

    if all(is_known and certain for *_, is_known, certain in limits):
        if step.mode == "stop":
            assert abs(sent - min(max(action.safe, low), high)) <= (action.resolution or 0)
        elif starts and action.max_step:
            move = action.max_step * min(max(step.elapsed_s / PERIOD_S, 0), 1)
            move = max(move, action.resolution or 0)  # quick calls may save up for one step
            ends = [min(max(end, low), high) for end in (min(starts) - move, max(starts) + move)]
            assert ends[0] <= sent <= ends[1]
            assert any(abs(sent - start) <= action.max_step or sent == min(max(start, low), high) for start in starts)
    elif sent != min(max(action.safe, low), high) and not action.resolution:
        for floor, ceiling, _, certain in limits:
            assert certain or min(floor, action.max) <= sent <= max(ceiling, action.min)


def check_corrections(plant, decisions):
    """Only the rate limit, an interlock or a bound takes the policy's action further from its base."""
    for column, action in enumerate(plant.action.values()):
        if action.max_correction and not decisions.reasons.any_of("rate_limit", "interlock")[0]:
            sent, base = decisions.action[0, column], np.clip(decisions.base[0, column], action.min, action.max)
            # Beside a bound or a limit, the nearest multiple of the resolution may be out of reach.
            assert abs(sent - base) <= action.max_correction + (action.resolution or 1e-9)


@settings(max_examples=400)
@given(plants(), st.lists(steps, min_size=1, max_size=6))
def test_every_action_is_finite_inside_the_envelope_and_within_the_rate_limit(plant, steps):
    memory, last = Controller(plant).fresh_memory(), [None, None]
    for step in steps:
        version = version_proposing(step.proposal, step.is_correction and "hold" not in plant.fallback.values())
        controller = Controller(plant, version if step.has_version else None)
        memory = unpack(controller, *pack(memory))
        rows = {
            name: np.array([getattr(step, name)], float) for name in ("state", "age_s", "applied", "baseline", "manual")
        }
        mode = np.array([MODES.index(step.mode)], np.int8)
        decisions, memory = controller.decide(
            Inputs(**rows, elapsed_s=np.array([step.elapsed_s], float), mode=mode, local=np.array([step.local])), memory
        )

        good = {s: v for s, v, age in zip(SIGNALS, step.state, step.age_s, strict=True) if abs(v) <= 100 and age <= 30}
        for column, name in enumerate(ACTIONS):
            starts = possible_starts(plant.action[name], step.applied[column], last[column])
            last[column] = float(decisions.action[0, column])
            check(plant, name, last[column], starts, step, good)
        if SOURCES[decisions.source[0]] == "policy":
            assert (step.mode, step.has_version, step.local) == ("auto", True, False)
            check_corrections(plant, decisions)
            assert all(map(math.isfinite, step.proposal))
            assert all(name in good or signal.impute for name, signal in plant.state.items())


@settings(max_examples=60)
@given(plants(), st.booleans())
def test_no_extreme_value_anywhere_gives_a_warning_or_an_action_out_of_bounds(plant, is_correction):
    rng, count = np.random.default_rng(0), 300

    def extremes():
        return rng.choice([math.nan, math.inf, -math.inf, 1e308, -1e308, 1e-320, *[0, 0.3, -7, 50] * 3], (count, 2))

    version = version_proposing([0, 0], is_correction and "hold" not in plant.fallback.values())
    version.actor.act = lambda *given: (extremes()[: len(given[0])], given[3])
    controller = Controller(plant, version)
    memory, (low, high) = controller.fresh_memory(count), np.array([(a.min, a.max) for a in plant.action.values()]).T
    for _ in range(8):
        inputs = Inputs(np.where(rng.random((count, 2)) < 0.9, 10.0, extremes()), local=rng.random(count) < 0.1)
        inputs.applied, inputs.baseline, inputs.manual = extremes(), extremes(), extremes()
        inputs.mode = rng.choice([0, 0, 0, 1, 2, 3], count).astype(np.int8)
        decisions, memory = controller.decide(inputs, memory)
        assert ((decisions.action >= low) & (decisions.action <= high)).all()


@settings(max_examples=60)
@given(plants(), st.lists(st.lists(pairs, min_size=4, max_size=4), min_size=1, max_size=4))
def test_a_device_is_decided_alike_alone_and_in_company(plant, rounds):
    controller = Controller(plant)
    together, alone = controller.fresh_memory(4), controller.fresh_memory(1)
    for states in rounds:
        all_four, together = controller.decide(Inputs(np.array(states)), together)
        one, alone = controller.decide(Inputs(np.array(states[2:3])), alone)
        assert one.action[0].tolist() == all_four.action[2].tolist()
        assert one.reasons.lists()[0] == all_four.reasons.lists()[2]
