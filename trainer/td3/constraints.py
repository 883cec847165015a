"""Teaches the actor its plant's `expect` rules, at the worst points that the audit's own search finds.

The rules gate promotion over the whole declared range, while exploration visits a small part of it. Reward alone would
leave the rest to chance.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bumpless.arrays import Floats
from bumpless.audit.claims import Claim, PolicyInputs, Proposer, TrendClaim, claim_of, search, worst_points
from bumpless.plant import Expectation, Plant
from bumpless.trainer.encoding import RunningMoments
from bumpless.trainer.policy.correction import shaped
from bumpless.trainer.policy.networks import Policy

SEARCH_EVERY = 8  # steps of the actor
SEARCH_STATES = 1_024
WORST, OTHERS = 16, 32  # points that the actor learns from: those nearest to breaking a rule, and some at random
CHECK_STATES = 32_768  # in each evaluation
MARGIN = 0.06  # inside a `then` limit, on the -1..1 scale: the rule must be provable between the samples too
USUAL_RANGE = 2.0  # standard deviations. The search follows a signal with no declared end three times as far
NEARLY_ONE = 0.999  # tanh never reaches a bound


class RuleBatch(NamedTuple):
    """Inputs to try the actor on, and how far past a rule its outputs for them lie."""

    inputs: Floats
    breach: Callable[[Tensor], Tensor]


class ConstraintPenalty:
    """One rule. For a trend, `points` are those whose action should be the lesser, followed by their partners."""

    def __init__(self, rule: Expectation, plant: Plant, moments: RunningMoments, rng: np.random.Generator) -> None:
        self.name = rule.name
        self._rule, self._plant, self._moments, self._rng = rule, plant, moments, rng
        self._batch: RuleBatch | None = None
        self.points: Floats | None = None

    def batch(self, policy: Policy, actor_steps: int) -> RuleBatch:
        due = actor_steps % SEARCH_EVERY == 0
        if due or self._batch is None:
            claim = self._claim(policy)
            if due or self.points is None:  # a resumed run has its points already
                self.points = self._search(claim)
            self._batch = _rule_batch(claim, self.points, policy)
        return self._batch

    def holds(self, policy: Policy) -> bool:
        """As far as a search can tell. The audit has the last word."""
        claim = self._claim(policy)
        if self.points is not None and claim.excess(claim.region.nearest(self.points[:WORST])).max() > 0:
            return False
        return search(claim, CHECK_STATES)[0] is None

    def _search(self, claim: Claim) -> Floats:
        worst = None if self.points is None else self.points[:WORST]
        count = max(SEARCH_STATES // claim.states_per_point, OTHERS)
        points, _ = worst_points(claim, count, self._rng, worst, rounds=1)
        others = self._rng.permutation(points[WORST:])[:OTHERS]
        chosen = np.concatenate([points[:WORST], others])
        return np.concatenate(claim.pairs(chosen)) if isinstance(claim, TrendClaim) else chosen

    def _claim(self, policy: Policy) -> Claim:
        mean, reach = self._moments.mean, USUAL_RANGE * self._moments.spread
        usual = dict(zip(self._plant.signals, np.column_stack([mean - reach, mean + reach]).tolist(), strict=False))
        sizes = policy.correction.sizes if policy.correction else None
        proposer = Proposer(lambda given: policy.propose(_joined(policy, given)), policy.layout.widths, usual, sizes)
        return claim_of(self._rule, self._plant, proposer)


def constraint_loss(constraints: Sequence[ConstraintPenalty], policy: Policy, actor_steps: int) -> Tensor:
    """The rules' mean breaches, measured before the actor's tanh, where a saturated action still has a gradient."""
    batches, network = [each.batch(policy, actor_steps) for each in constraints], policy.actor.network
    seen, _ = policy.perceive(np.concatenate([batch.inputs for batch in batches]))
    outputs = torch.split(network(network.as_tensor(seen)).squeeze(0), [len(batch.inputs) for batch in batches])
    breaches = torch.cat([batch.breach(part).flatten() for batch, part in zip(batches, outputs, strict=True)])
    return breaches.relu().sum() / (WORST + OTHERS)


def _rule_batch(claim: Claim, points: Floats, policy: Policy) -> RuleBatch:
    inputs = _joined(policy, claim.region.inputs(points))
    if isinstance(claim, TrendClaim) and (correction := policy.correction):  # its base does most of the work
        base = policy.actor.network.as_tensor(inputs[:, policy.layout.base_columns] / correction.sizes)
        return RuleBatch(inputs, lambda outputs: torch.sub(*(base + shaped(outputs.tanh()))[:, claim.column].chunk(2)))
    if isinstance(claim, TrendClaim):
        return RuleBatch(inputs, lambda outputs: torch.sub(*outputs[:, claim.column].chunk(2)))
    low, high = (policy.to_unit(limit, inputs) for limit in claim.limits(points))
    margin = np.minimum(MARGIN, (high - low) / 4)
    least, most = (policy.actor.network.as_tensor(_unsquashed(end)) for end in (low + margin, high - margin))
    return RuleBatch(inputs, lambda outputs: torch.maximum(least - outputs, outputs - most))


def _joined(policy: Policy, given: PolicyInputs) -> Floats:
    return policy.layout.join(given.state, given.previous, given.missing, given.fallback)


def _unsquashed(unit: Floats) -> Floats:
    """Open ends stay open."""
    return np.where(np.isinf(unit), unit, np.arctanh(unit.clip(-NEARLY_ONE, NEARLY_ONE)))
