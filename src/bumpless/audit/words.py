"""Rules and counterexamples in words, and which of many signals and actions a reader should see first."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from bumpless.audit.result import Counterexample, Proposal
from bumpless.plant import Condition, Expectation, Plant
from bumpless.plant.limits import FromSignal, Interlock, Limit, Span
from bumpless.plant.schema import Pid, Rules

DIFFERS = 0.001  # of an action's range
FEWEST_SIGNALS = 4
FLOAT32_DIGITS = 7
FED_DIGITS = 9  # enough for the same float32, of a value that only the model reads

Values = Mapping[str, float | str | None] | str  # by name, or a phrase


def exactly(value: float | str | None) -> str:
    """With every digit that it takes to get the same number back."""
    return "not finite" if value is None else value if isinstance(value, str) else repr(value).removesuffix(".0")


def rule_in_words(rule: Expectation) -> str:
    where = ", ".join(f"{name} is {_condition(condition)}" for name, condition in rule.when.items())
    if trend := rule.falls or rule.rises:
        claim = f"{trend.action} {'falls' if rule.falls else 'rises'} with {trend.signal}"
    else:
        claim = ", ".join(f"{name} is {_span(span)}" for name, span in rule.then.items())
    return f"{claim} when {where}" if where else claim


def _condition(condition: Condition) -> str:
    ends = {"above": condition.above, "below": condition.below}
    return " or ".join(condition.among or ()) or _both(ends)


def _span(span: Span) -> str:
    return _both({"at least": span.min, "at most": span.max})


def _both(ends: Mapping[str, Limit | None]) -> str:
    said = {word: end.signal if isinstance(end, FromSignal) else end for word, end in ends.items() if end is not None}
    return " and ".join(f"{word} {exactly(end)}" for word, end in said.items())


class Line(NamedTuple):
    label: str
    values: Values


def lines_of(found: Counterexample) -> list[Line]:
    """Every input of the policy, and what it proposes. Of a trend's second point, the inputs that differ."""
    lower = found.get("versus")
    if lower is None:
        return _lines(found)
    first, second = _lines(lower), _lines(found)
    changed = [
        Line(label, {name: value for name, value in after.items() if value != before[name]})
        for (_, before), (label, after) in zip(first[:-1], second[:-1], strict=True)
        if before != after and not isinstance(before, str) and not isinstance(after, str)
    ]
    return [*first, *(Line(f"{label}, changed", values) for label, values in changed), second[-1]]


def _rounded(values: Mapping[str, float | None], digits: int) -> dict[str, float | None]:
    return {name: value and float(f"{value:.{digits}g}") for name, value in values.items()}


def _lines(found: Proposal) -> list[Line]:
    cells = len(found.get("memory", ()))
    given = {
        "State": found["state"],
        "Previous action": found.get("previous"),
        "Fallback's output": _rounded(found.get("fallback", {}), FED_DIGITS),
        "Filled in": (", ".join(found["missing"]) or "no reading") if "missing" in found else None,
        "Memory": f"{cells:,} cell{'s' * (cells > 1)} at 0, as for a new device" if cells else None,
    }
    proposed = _rounded(found["proposed"], FLOAT32_DIGITS)
    return [*(Line(label, values) for label, values in given.items() if values), Line("It proposes", proposed)]


def as_text(values: Values, leading: Sequence[str]) -> str:
    if isinstance(values, str):
        return values
    return ", ".join(f"{name} = {exactly(values[name])}" for name in leading_first(values, leading))


def leading_first(names: Collection[str], leading: Sequence[str]) -> list[str]:
    return _once([*(name for name in leading if name in names), *names])


def named_by(rule: Expectation | Interlock) -> list[str]:
    """Its signals and actions."""
    trend = isinstance(rule, Expectation) and (rule.falls or rule.rises)
    ends = (end for span in rule.then.values() for end in (span.min, span.max))
    limits = [end.signal for end in ends if isinstance(end, FromSignal)]
    return _once([*((trend.action, trend.signal) if trend else ()), *rule.then, *rule.when, *limits])


def bearing_on(plant: Plant, gaps: Mapping[str, float], reasons: Sequence[str], varying: Collection[str]) -> list[str]:
    """The signals and actions to show first of one decision, in that order of interest.

    They are the actions whose `gaps`, as shares of their range, are widest; what the reasons name; and of the signals
    that are `varying`, those that the plant file ties to the first of these actions.
    """
    actions = sorted((name for name, gap in gaps.items() if gap > DIFFERS), key=lambda name: -gaps[name])
    named = [reason.partition(":")[2] for reason in reasons if not reason.startswith("interlock:")]
    named += [name for rule in plant.interlocks if f"interlock:{rule.name}" in reasons for name in named_by(rule)]
    tied = [name for action in actions[:1] for name in _tied_to(plant, action) if name in varying]
    signals = _once(name for name in (*named, *tied) if name in plant.state)
    signals = _once([*signals, *varying])[: max(len(signals), FEWEST_SIGNALS)]
    return _once([*actions, *(name for name in named if name in plant.action), *signals])


def _tied_to(plant: Plant, action: str) -> Iterator[str]:
    match plant.fallback[action]:
        case Pid(pid=gains):
            yield from (each for each in (gains.measure, gains.target) if isinstance(each, str))
        case Rules(rules=rules):
            yield from (name for rule in rules for name in rule.when)
    for names in (*map(named_by, plant.expect), *map(named_by, plant.interlocks)):
        yield from names if action in names else ()


def _once(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
