"""Simulated automatic rollouts, by the service's own assignment and judge and by three simpler rules."""

import math
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import stdtrit

from bumpless.app.rollout import metrics as columns
from bumpless.app.rollout.judge import judge
from bumpless.app.rollout.metrics import BlockSums, means
from bumpless.app.rollout.stages import STAGES, Rollout, Stage
from bumpless.plant.schema import BLOCK_PERIODS, WASHOUT_SHARE, RolloutRules

LOOK_PERIODS = round(BLOCK_PERIODS * WASHOUT_SHARE)  # between two looks, and in a wash-out
LOOKS_PER_BLOCK = BLOCK_PERIODS // LOOK_PERIODS
GROWTH = 1.05  # of a long stage between two looks, since the statistics hardly move on less
OWN_MEMORY, SHARED_MEMORY = 0.9, 0.98  # correlation from one period to the next
SHARED_SD = 0.5  # of a disturbance that hits every device, where a device's own noise has 1
CARRY_OVER = 0.2  # of a version's effect, into the six periods after it
EFFECTS = {"identical": 0, "worse": -1, "better": 1}  # in standard deviations of a unit's mean reward


class Fleet(NamedTuple):
    devices: int
    by: str
    horizon: int  # blocks
    lasting_sd: float = 0.75  # of the differences between devices that never average out
    history: int = 20  # blocks in the log before the first stage
    heavy_tails: bool = False
    measured_sd: float = 0.0  # of a disturbance that the plant file declares, and that changes from block to block


FLEETS = {
    "1": Fleet(1, "time", 3000),
    "10": Fleet(10, "time", 300),
    "200": Fleet(200, "device", 40),
    "200-unlike-cold": Fleet(200, "device", 40, lasting_sd=3, history=3),
    "200-heavy-tails": Fleet(200, "device", 40, heavy_tails=True),
    "10-heavy-tails": Fleet(10, "time", 300, heavy_tails=True),
    "1-measured": Fleet(1, "time", 3000, measured_sd=2),
}


def wandering(shocks, memory):
    """An AR(1) series along the first axis, with the variance of its shocks."""
    shocks[1:] *= math.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], shocks, axis=0)


class World:
    """What each device would earn between two looks if the two versions were the same."""

    def __init__(self, fleet, seed):
        rng = np.random.default_rng(seed)
        looks, devices = (fleet.history + fleet.horizon) * LOOKS_PER_BLOCK, fleet.devices
        shape = looks * LOOK_PERIODS, devices
        shocks = rng.standard_t(3, shape) / math.sqrt(3) if fleet.heavy_tails else rng.standard_normal(shape)
        rewards = wandering(shocks, OWN_MEMORY) + rng.normal(0, fleet.lasting_sd, devices)
        rewards += SHARED_SD * wandering(rng.standard_normal((shape[0], 1)), SHARED_MEMORY)
        rewards = rewards.reshape(looks, LOOK_PERIODS, devices)
        self.disturbance = None
        if fleet.measured_sd:
            self.disturbance = rng.standard_normal((fleet.history + fleet.horizon, devices))
            rewards += fleet.measured_sd * self.disturbance.repeat(LOOKS_PER_BLOCK, axis=0)[:, None]
        self.squares = (rewards**2).sum(axis=1)
        self.sums = sums = np.zeros((looks, devices, columns.COLUMNS))
        sums[..., [columns.DECISIONS, columns.REWARDED]] = LOOK_PERIODS
        sums[..., columns.REWARD] = rewards.sum(axis=1)
        # Faults come in bursts, and some devices are prone to them.
        for column, rate in ((columns.STOOD_ASIDE, 0.01), (columns.INTERVENED, 0.05)):
            bursts = rng.random((looks, devices)) < rate * rng.exponential(1, devices).clip(max=4)
            sums[..., column] = LOOK_PERIODS * bursts
        sums[..., columns.ACTED] = LOOK_PERIODS - sums[..., columns.STOOD_ASIDE]
        self.before = means(sums[: fleet.history * LOOKS_PER_BLOCK].sum(axis=0))


@cache
def unit_sd(fleet):
    """Of the mean reward over one block: between devices, or by time between one device's blocks."""

    def variance_of_mean(memory, count):
        return (memory ** np.abs(np.subtract.outer(range(count), range(count)))).mean()

    if fleet.by == "device":
        return math.sqrt(variance_of_mean(OWN_MEMORY, BLOCK_PERIODS) + fleet.lasting_sd**2)
    count = BLOCK_PERIODS - LOOK_PERIODS
    return math.sqrt(variance_of_mean(OWN_MEMORY, count) + SHARED_SD**2 * variance_of_mean(SHARED_MEMORY, count))


class Seen(NamedTuple):
    """What a rule has to go by."""

    stage: Stage
    cells: BlockSums
    earlier: list[BlockSums]  # of each stage before
    squares: np.ndarray  # of each cell's rewards
    before: np.ndarray
    margin: float  # the simpler rules are told half the true standard deviation


def bumpless(seen):
    cells = seen.cells
    if seen.stage.by_time and seen.earlier:
        stages, devices = [*seen.earlier, cells], len(seen.before)
        stages = [
            each._replace(unit=each.unit + number * devices, fresh=np.full(len(each.unit), each is cells))
            for number, each in enumerate(stages)
        ]
        cells = BlockSums(*(None if part[0] is None else np.concatenate(part) for part in zip(*stages, strict=True)))
    return judge(seen.stage, cells, seen.before).verdict


def by_decision(seen):
    """Count, mean and variance of the rewards on the candidate, and of those beside it."""
    arms = []
    for rows in (seen.cells.on_candidate, ~seen.cells.on_candidate):
        count, total = seen.cells.sums[rows][:, [columns.REWARDED, columns.REWARD]].sum(axis=0)
        if count < 100:
            return None
        arms.append((count, total / count, seen.squares[rows].sum() / count - (total / count) ** 2))
    return np.array(arms).T


def fixed_threshold(seen):
    """Once each arm has 100 rewards: back if the candidate's mean is lower by the margin, else on."""
    if (arms := by_decision(seen)) is None:
        return "hold"
    return "roll_back" if arms[1, 0] - arms[1, 1] < -seen.margin else "advance"


def t_verdict(difference, error, freedom, margin):
    """One-sided at 5%, afresh at every look."""
    radius = stdtrit(freedom, 0.95) * error
    return "advance" if difference - radius > -margin else "roll_back" if difference + radius < 0 else "hold"


def t_test_on_decisions(seen):
    if (arms := by_decision(seen)) is None:
        return "hold"
    counts, averages, variances = arms
    return t_verdict(averages[0] - averages[1], math.sqrt((variances / counts).sum()), counts.sum() - 2, seen.margin)


def t_test_on_units(seen):
    if seen.stage.by_time:
        whole = seen.cells.whole_blocks()
        candidate, control = (means(whole.sums[rows])[:, 0] for rows in whole.pairs())
        if (count := len(candidate)) < 3:
            return "hold"
        gaps = candidate - control
        return t_verdict(gaps.mean(), gaps.std(ddof=1) / math.sqrt(count), count - 1, seen.margin)
    sums, arm = seen.cells.by_unit()
    candidate, control = means(sums)[arm, 0], means(sums)[~arm, 0]
    if len(candidate) < 3:
        return "hold"
    pooled = (len(candidate) * candidate.var() + len(control) * control.var()) / (len(arm) - 2)
    error = math.sqrt(pooled * (1 / len(candidate) + 1 / len(control)))
    return t_verdict(candidate.mean() - control.mean(), error, len(arm) - 2, seen.margin)


RULES = {
    "Bumpless": bumpless,
    "fixed threshold": fixed_threshold,
    "t-test on decisions": t_test_on_decisions,
    "t-test on units": t_test_on_units,
}


class Ending(NamedTuple):
    verdict: str  # live, rolled_back or held
    blocks: int
    exposure: int  # decisions made by the candidate


@lru_cache(maxsize=len(STAGES))
def schedule(fleet, version, percent):
    """For each block and device, whether the candidate acts."""
    rollout, names = Rollout(candidate=version, percent=percent), [f"device-{n}" for n in range(fleet.devices)]
    turns = range(fleet.history + fleet.horizon) if fleet.by == "time" else [None]
    acting = [[rollout.assign(name, None, turn)[0] == version for name in names] for turn in turns]
    return np.broadcast_to(acting, (fleet.history + fleet.horizon, fleet.devices))


def run_stage(fleet, world, rollout, start, effect, rule, earlier):
    """From the block `start` to a verdict: that, the looks that it took, the candidate's decisions, and the sums."""
    stage, devices = Stage("plant", "", rollout, RolloutRules(by=fleet.by), 1.0), fleet.devices
    arm = schedule(fleet, rollout.candidate, rollout.percent)[start:]
    acting, first = arm.repeat(LOOKS_PER_BLOCK, axis=0), start * LOOKS_PER_BLOCK
    shift = effect * unit_sd(fleet) * lfilter([1 - CARRY_OVER, CARRY_OVER], 1, acting.astype(float), axis=0)
    sums = world.sums[first:].copy()
    squares = world.squares[first:] + shift * (2 * sums[..., columns.REWARD] + LOOK_PERIODS * shift)
    sums[..., columns.REWARD] += LOOK_PERIODS * shift
    washed_out = slice(None, None, LOOKS_PER_BLOCK) if stage.by_time else 0
    sums[washed_out] = squares[washed_out] = 0
    sums[1::LOOKS_PER_BLOCK, :, columns.BLOCKS] = 1
    # From here on, a look holds the sums of its block so far.
    sums = sums.reshape(len(arm), LOOKS_PER_BLOCK, devices, -1).cumsum(axis=1)
    squares = squares.reshape(len(arm), LOOKS_PER_BLOCK, devices).cumsum(axis=1)
    unit, block = np.tile(np.arange(devices), len(arm)), np.arange(start, start + len(arm)).repeat(devices)

    verdict, looks, looked, cells = "hold", len(acting), 0, None
    for look in moments(stage, arm, start):
        if look < looked * GROWTH:
            continue
        looked, (now, part) = look, divmod(look, LOOKS_PER_BLOCK)
        rows = (now + 1) * devices
        so_far = [np.concatenate([each[:now, -1], each[now, None, part]]) for each in (sums, squares)]
        cells = BlockSums(unit[:rows], block[:rows], arm[: now + 1].ravel(), so_far[0].reshape(rows, -1))
        if world.disturbance is not None:
            cells = cells._replace(conditions=world.disturbance[start : start + now + 1].reshape(rows, 1))
        if (
            verdict := rule(Seen(stage, cells, earlier, so_far[1].ravel(), world.before, unit_sd(fleet) / 2))
        ) != "hold":
            looks = look + 1
            break
    return verdict, looks, LOOK_PERIODS * int(acting[:looks].sum()), cells


def moments(stage, arm, start):
    """The looks with something new. By time, those at which a pair that holds the candidate has become whole."""
    if not stage.by_time:
        return range(1, len(arm) * LOOKS_PER_BLOCK)
    pair_ends = np.unique((np.flatnonzero(arm.any(axis=1)) + start) // 2) * 2 + 2 - start
    return (pair_ends[pair_ends < len(arm)] * LOOKS_PER_BLOCK + 1).tolist()


def roll_out(fleet, world, version, effect, rule):
    blocks, exposure, earlier = 0, 0, []
    for percent in STAGES[:-1]:
        if blocks >= fleet.horizon:
            return Ending("held", fleet.horizon, exposure)
        rollout = Rollout(live="live", candidate=version, percent=percent)
        verdict, looks, decisions, cells = run_stage(
            fleet, world, rollout, fleet.history + blocks, effect, rule, earlier
        )
        earlier.append(cells)
        blocks, exposure = blocks + math.ceil(looks / LOOKS_PER_BLOCK), exposure + decisions
        if verdict != "advance":
            return Ending("held" if verdict == "hold" else "rolled_back", blocks, exposure)
    return Ending("live", blocks, exposure)


def simulate(name, runs, rules, first_seed=0):
    """One row for each candidate and rule."""
    fleet, endings = FLEETS[name], {(candidate, rule): [] for candidate in EFFECTS for rule in rules}
    for seed in range(first_seed, first_seed + runs):
        world = World(fleet, seed)
        for (candidate, rule), found in endings.items():
            found.append(roll_out(fleet, world, f"v{seed}", EFFECTS[candidate], RULES[rule]))
    for (candidate, rule), found in endings.items():
        counts = Counter(ending.verdict for ending in found)
        yield {
            "fleet": name,
            "candidate": candidate,
            "rule": rule,
            **{verdict: counts[verdict] / runs for verdict in ("rolled_back", "live", "held")},
            "blocks": np.quantile([ending.blocks for ending in found], [0.5, 0.9]).tolist(),
            "exposure": np.quantile([ending.exposure for ending in found], [0.5, 0.9]).tolist(),
        }
