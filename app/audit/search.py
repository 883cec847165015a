"""Looks for a point that breaks a claim, by trying the real model. The same search every time."""

import numpy as np

from bumpless.app.audit.claims import Claim
from bumpless.app.audit.ranges import example_values
from bumpless.app.audit.region import Region
from bumpless.arrays import Floats

FEWEST_STATES, MOST_STATES = 2048, 32_768
ROUNDS = 8  # half the states are scattered, and the rest are spent in these
LEADS = 8  # the worst points so far, around which each round looks more closely


def search(claim: Claim, work: float) -> tuple[Floats | None, int]:
    """The worst point found, if it breaks the claim, and how many states were tried. `work` is about nanoseconds."""
    region, random = claim.region, np.random.default_rng(0)
    work_per_state = 50 * len(region.low) + len(region.bundle.actor.model) / 200
    count = int(np.clip(work / work_per_state, FEWEST_STATES, MOST_STATES)) // claim.states_per_point
    points = _scatter(region, count // 2, random)
    excess, tried = claim.excess(points), len(points)
    for round_number in range(ROUNDS):
        leads = np.argsort(-excess, kind="stable")[:LEADS]
        centres = points[np.resize(leads, count // 2 // ROUNDS)]
        reach = (region.high - region.low) / 2 ** (round_number + 2)
        nearby = region.nearest(centres + reach * random.standard_normal(centres.shape))
        points, excess = np.concatenate([points[leads], nearby]), np.concatenate([excess[leads], claim.excess(nearby)])
        tried += len(nearby)
    return confirmed(claim, points, excess), tried * claim.states_per_point


def confirmed(claim: Claim, points: Floats, excess: Floats) -> Floats | None:
    """The worst point, in the roundest numbers that break the claim when tried alone, as a reader would try them."""
    if excess.max() <= 0:
        return None
    worst = points[excess.argmax()]
    for point in (*(_rounded(claim.region, worst, digits) for digits in (3, 6)), worst):
        if claim.excess(point[None])[0] > 0:
            return np.asarray(point)
    return None


def _scatter(region: Region, count: int, random: np.random.Generator) -> Floats:
    """The bundle's examples, and points in the box. Many lie on its faces, where networks go furthest."""
    shares = random.random((count, len(region.low)))
    pushed_out = random.random(shares.shape) < np.linspace(-1, 1, count)[:, None]
    points = region.low + np.where(pushed_out, shares.round(), shares) * (region.high - region.low)
    for column, name in enumerate(region.plant.signals):
        seen = example_values(region.bundle.manifest, name)[: count // 4]
        points[: len(seen), column] = seen
    return region.nearest(points)


def _rounded(region: Region, point: Floats, digits: int) -> Floats:
    """To so many digits of each range, stepping back in from an end that a `when` excludes."""
    width = region.high - region.low
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.where(width > 1e-30, width, 1.0))))
    steps = np.round(point * scale)
    steps += (steps / scale < region.low).astype(int) - (steps / scale > region.high)
    return region.nearest(steps / scale)
