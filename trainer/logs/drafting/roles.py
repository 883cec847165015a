"""Which fields look like actions, and which like the target of a reading."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bumpless.arrays import Floats, Indices
from bumpless.trainer.logs.drafting.fields import Field
from bumpless.trainer.logs.drafting.glance import Glance
from bumpless.trainer.logs.drafting.rounding import rounded

ACTION_NAME = re.compile(
    r"\b(action|cmd|command|x?mv|op|u|output|valve|damper|heater|duty|throttle|torque|dose|price|discount)\b"
)
TARGET_NAME = re.compile(r"\b(target|set ?point|sp|ref|reference|desired)\b")
CONVINCING = 1.0
STRIDES = (1, 4)  # rows over which an effect is looked for; that of a slow process shows only over several
MOST_FIELDS = 300  # whose influence on one another is measured


class Evidence(NamedTuple):
    score: float
    reasons: list[str]


def weigh_as_actions(glance: Glance, fields: Sequence[Field]) -> dict[Field, Evidence]:
    """An action moves other signals and is not moved by them, and it shows the marks of being set."""
    numbers = [each for each in fields if not each.values]
    leads = dict(zip(numbers, _leads(glance, numbers[:MOST_FIELDS]).tolist(), strict=False))
    found = {}
    for each in numbers:
        signs = {
            "other signals follow it": leads.get(each, 0.0),
            "it holds and jumps": 0.5 * holds_and_jumps(glance, each),
            "it rests at round limits": 0.25 * _round_limits_reached(glance, each),
            "its name": 1.0 * bool(ACTION_NAME.search(_words(each.name))),
        }
        found[each] = Evidence(sum(signs.values()), [reason for reason, weight in signs.items() if weight > 0.3])
    return found


def choose_actions(evidence: dict[Field, Evidence], targets: Sequence[Field]) -> list[Field]:
    """At least one. A setpoint is the action only if nothing else is."""
    others = {each: found for each, found in evidence.items() if each not in targets}
    if any(found.score >= CONVINCING for found in others.values()):
        evidence = others
    best = max(evidence, key=lambda each: evidence[each].score)
    enough = max(CONVINCING, 0.6 * evidence[best].score)
    return [each for each, found in evidence.items() if found.score >= enough][: len(evidence) - 1] or [best]


def find_targets(glance: Glance, fields: Sequence[Field]) -> dict[Field, Field]:
    """Each logged target, with the reading that stays near it."""
    numbers, found = [each for each in fields if not each.values], {}
    for target in numbers:
        is_named = bool(TARGET_NAME.search(_words(target.name)))
        if not is_named and not holds_and_jumps(glance, target):
            continue
        spread = glance.known(target).std()
        misses = {
            each: np.nanmean(np.abs(glance[each] - glance[target]))
            for each in numbers
            if each is not target and not holds_and_jumps(glance, each) and not TARGET_NAME.search(_words(each.name))
        }
        nearest = min(misses, key=misses.__getitem__, default=None)
        if nearest and misses[nearest] < (1.5 if is_named else 0.5) * spread:
            found[target] = nearest
    return found


def _words(name: str) -> str:
    return re.sub(r"[^a-z]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def holds_and_jumps(glance: Glance, field: Field) -> bool:
    """Unlike a coarse sensor, whose steps are small, or a slow analyser, which holds for a few rows."""
    moves, (low, high) = np.abs(glance.changes(field)), field.range
    in_jumps = moves[moves > (high - low) / 10].sum()
    return bool(moves.any() and np.mean(moves == 0) > 0.85 and in_jumps > moves.sum() / 2)


def _round_limits_reached(glance: Glance, field: Field) -> int:
    """At how many ends of its range it rests, if both are round numbers."""
    if any(end != rounded(end, 2) for end in field.range):
        return 0
    return sum(bool(np.mean(glance.known(field) == end) > 0.003) for end in field.range)


def _leads(glance: Glance, fields: Sequence[Field]) -> Floats:
    """From -1 to 1: how much more each field's past says of others' next values than their past says of its own."""
    table = np.column_stack([glance[each] for each in fields])
    shares = np.array([_influence(table, glance.stretch, stride) for stride in STRIDES])
    moves, is_moved = shares.max(axis=2), shares.max(axis=1)
    by_chance = 0.003 + 10 * np.log(len(fields) + 1) / len(table)
    return np.asarray(((moves - is_moved) / (moves + is_moved + by_chance)).max(axis=0))


def _influence(table: Floats, stretch: Indices, stride: int) -> Floats:
    """(cause, effect): the share of the effect's next value that only the cause's last two explain.

    An action answers the readings of its own row, so the others' next values are taken as known.
    """
    count = table.shape[1]
    now = stride + np.flatnonzero(stretch[2 * stride :] == stretch[: -2 * stride])
    joint = np.hstack([table[now], table[now - stride], table[now + stride]])
    joint = joint[~np.isnan(joint).any(axis=1)]
    if len(joint) < stride * (6 * count + 10):
        return np.zeros((count, count))
    joint = (joint - joint.mean(axis=0)) / np.maximum(joint.std(axis=0), 1e-300)
    precision = np.linalg.inv(joint.T @ joint / len(joint) + 1e-7 * np.eye(3 * count))
    scale = np.sqrt(precision.diagonal())
    partial = np.square(precision / np.outer(scale, scale))[: 2 * count, 2 * count :]
    return np.asarray(np.maximum(partial[:count], partial[count:]) * (1 - np.eye(count)))
