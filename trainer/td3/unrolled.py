"""A batch of identified loops under a correction, in PyTorch, so that a gradient can run back through time.

The PIDs are the service's own, read off as a matrix, and its envelope is here without interlocks. This only
points the way. Every policy is judged through the decision code itself.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bumpless.arrays import Floats
from bumpless.control.controller import Controller
from bumpless.control.envelope import Actuator, actuator_of, in_deadband, within_reach
from bumpless.control.fallback import Pids, winds_up
from bumpless.plant import Plant
from bumpless.plant.schema import Pid
from bumpless.trainer.checkpoint import State
from bumpless.trainer.encoding import OneHot
from bumpless.trainer.envs.fleet import SEEDS
from bumpless.trainer.envs.identified import IdentifiedPlant, Replay
from bumpless.trainer.policy.correction import shaped
from bumpless.trainer.policy.networks import Policy


class LoopState(NamedTuple):
    """A row for each loop."""

    previous: Tensor  # action
    integral: Tensor
    measured: Tensor  # by each PID, a step ago
    averages: Tensor  # of the policy's `Deviations`
    stem: Tensor  # and the rest, for each link
    line: Tensor  # of dead time, newest first
    inner: Tensor
    output: Tensor


Decided = tuple[LoopState, Tensor, Tensor]  # with the actor's sums and the action that was wanted


class UnrolledSteps(NamedTuple):
    """Indexed by step, then loop. There is one more of each than there are steps."""

    states: Tensor
    actions: Tensor  # starting with the one before. As in the simulator, an episode's first is no move
    sums: Tensor  # the actor's output before its tanh; none extra
    held_back: Tensor  # by the rate limit, likewise

    @property
    def travel(self) -> Tensor:
        """Each action's mean move. Its gradient is that of the moves asked for, as a move at the limit has none."""
        moves = self.actions.diff(dim=0)
        return _as_if((moves + self.held_back).abs(), moves.abs()).mean(dim=(0, 1))


def _tensor(values: object) -> Tensor:
    return torch.as_tensor(np.asarray(values, np.float32))


def _as_if(smooth: Tensor, jumpy: Tensor) -> Tensor:
    """The value of the second with the gradient of the first, since a jump has none."""
    return smooth + (jumpy - smooth).detach()


def _as_affine(plant: Plant) -> tuple[Tensor, Tensor]:
    """The offsets and weights from [state, integral, last measured] to the PIDs' [output, increment, measured]."""
    signals, actions = len(plant.signals), len(plant.actions)
    units = np.eye(signals + 2 * actions + 1)[:, 1:]  # after a row of zeros
    state, integral, measured = np.split(units, [signals, signals + actions], axis=1)
    memory = replace(Controller(plant).fresh_memory(len(units)), integral=integral, measured=measured)
    terms = Pids(plant).terms(state, integral, memory, np.full(len(units), plant.period_s), None, None)
    answers = np.hstack([terms.output, terms.increment, terms.measured])
    return _tensor(answers[0]), _tensor(answers[1:] - answers[0])


class UnrolledLoops:
    """Each window goes on from the last. A loop whose episode has too few steps left begins another."""

    def __init__(self, env: IdentifiedPlant, plant: Plant, loops: int, rng: np.random.Generator) -> None:
        self._env, self._plant, self._rng = env, plant, rng
        self._pids = [each.pid for name in plant.actions if isinstance(each := plant.fallback[name], Pid)]
        self._measures = [plant.signals.index(each.measure) for each in self._pids]
        self._pid_map = _as_affine(plant)
        self._numbers = [at for at, name in enumerate(plant.signals) if name not in plant.categories]
        self._longest_delay = math.ceil(max(link.draws[:, 2].max() for link in env.model.links))
        self._seeds = rng.integers(*SEEDS, loops)
        self._replays = [env.draw(np.random.default_rng(seed)) for seed in self._seeds]
        self._steps = np.zeros(loops, np.int64)
        self._skips = rng.random(loops)  # of the first episodes, so that they do not all end together
        self._state = LoopState._make(map(_tensor, zip(*map(self._start, self._replays), strict=True)))

    def unroll(self, policy: Policy, steps: int) -> UnrolledSteps:
        self._renew(steps)
        parts = [each.window(start, steps) for each, start in zip(self._replays, self._steps.tolist(), strict=True)]
        logged, expected, offsets = (_tensor(np.stack(each, axis=1)) for each in zip(*parts, strict=True))
        one_hot = _tensor(OneHot.of(self._plant)(logged.numpy()))
        decide, respond = self._controller(policy), self._process()
        readings = _tensor(np.eye(logged.shape[2])[[link.reading for link in self._env.model.links]])

        now = self._state
        states, actions, asked = [torch.addmm(logged[0], now.output, readings)], [now.previous], []
        for step in range(steps):
            now, *request = decide(now, states[-1], one_hot[step])
            now = respond(now, expected[step], offsets[step])
            states.append(torch.addmm(logged[step + 1], now.output, readings))
            actions.append(now.previous)
            asked.append(request)
        actions[0] = torch.where(torch.as_tensor(self._steps == 0)[:, None], actions[1], actions[0])
        self._state, self._steps = LoopState._make(each.detach().clone() for each in now), self._steps + steps
        (sums, wanted), sent = map(torch.stack, zip(*asked, strict=True)), torch.stack(actions)
        return UnrolledSteps(torch.stack(states), sent, sums, wanted.clamp(*_tensor(self._plant.bounds)) - sent[1:])

    def state(self) -> State:
        return {"episodes": (self._seeds, self._steps, self._skips), "loops": self._state}

    def restore(self, state: State) -> None:
        (self._seeds, self._steps, self._skips), self._state = (
            state["episodes"],
            LoopState(*map(_tensor, state["loops"])),
        )
        self._replays = [self._env.draw(np.random.default_rng(seed)) for seed in self._seeds]

    def _renew(self, steps: int) -> None:
        ends = (1 - self._skips) * [len(each.expected) for each in self._replays]
        for loop in np.flatnonzero((self._steps + steps > ends) & (self._steps > 0)).tolist():
            self._seeds[loop], self._steps[loop], self._skips[loop] = self._rng.integers(*SEEDS), 0, 0
            self._replays[loop] = self._env.draw(np.random.default_rng(self._seeds[loop]))
            for part, values in zip(self._state, self._start(self._replays[loop]), strict=True):
                part[loop] = _tensor(values)

    def _start(self, replay: Replay) -> list[Floats]:
        state, actions = replay.states[0], self._plant.action.values()
        previous = integral = replay.position
        if previous is None or integral is None:
            previous = np.array([each.safe if each.idle is None else each.idle for each in actions])
            integral = np.array(
                [a.safe if p.bias is None else p.bias for a, p in zip(actions, self._pids, strict=True)]
            )
        felt = np.array([each.curved(stem) for each, stem in zip(replay.channels, replay.stems, strict=True)])
        averages, line = np.tile([*state[self._numbers], *previous], 3), np.tile(felt, (self._longest_delay + 1, 1)).T
        return [previous, integral, state[self._measures], averages, replay.stems, line, 0 * felt, 0 * felt]

    def _controller(self, policy: Policy) -> Callable[[LoopState, Tensor, Tensor], Decided]:
        plant, deviations, normalize = self._plant, policy.layout.deviations, policy.normalize
        assert deviations
        assert policy.correction
        (offsets, weights), sizes = self._pid_map, _tensor(policy.correction.sizes)
        scale, shift = _tensor(normalize.scale), _tensor(-normalize.mean * normalize.scale)
        limits = Actuator(*_tensor([actuator_of(each) for each in plant.action.values()]).T)
        is_limited, has_deadband = (bool(each.isfinite().any()) for each in (limits.max_step, limits.deadband))
        bases, derive = (limits.low - sizes, limits.high + sizes), deviations.in_torch()

        def decide(now: LoopState, state: Tensor, one_hot: Tensor) -> Decided:
            given, previous = torch.cat([state, now.integral, now.measured], dim=1), now.previous
            output, increment, measured = torch.addmm(offsets, given, weights).chunk(3, dim=1)
            base = output.clamp(*bases)
            derived, averages = derive(state, previous, base, now.averages)
            seen = torch.addcmul(shift, scale, torch.cat([state, previous, base, one_hot, derived], dim=1))
            sums = policy.actor.network(seen.clamp(-normalize.limit, normalize.limit)).squeeze(0)
            wanted = torch.addcmul(base, sizes, shaped(sums.tanh()))
            if has_deadband:
                wanted = _as_if(wanted, previous.where(in_deadband(torch, limits, wanted, previous, 0), wanted))
            ends = limits.low, limits.high
            action = wanted.clamp(*(within_reach(torch, *ends, previous, limits.max_step) if is_limited else ends))
            with torch.no_grad():
                integrates = ~winds_up(wanted - action + output - base, increment)
            integral = torch.addcmul(now.integral, increment, integrates)
            return LoopState(action, integral, measured, averages, *now[4:]), sums, wanted

        return decide

    def _process(self) -> Callable[[LoopState, Tensor, Tensor], LoopState]:
        """As `Running` has it."""
        links, (low, high) = self._env.model.links, np.array(self._plant.bounds)
        drawn = _tensor([[(each.push, each.rate, each.delay) for each in replay.channels] for replay in self._replays])
        push, rate, delay = drawn.unbind(2)
        kept, ages = 1 - rate, (1 - (torch.arange(self._longest_delay + 1) - delay[..., None]).abs()).relu()
        pole, curve, lead, band, slip, centre = (
            _tensor([getattr(link.channel, name) for link in links])
            for name in ("second_pole", "curve", "lead", "band", "slip", "centre")
        )
        sticks, curves, leads = (bool(each.any()) for each in (band, curve, lead))
        curve = torch.where(curve.abs() < 1e-3, 1e-3, curve)
        shares = np.diag(1 / (high - low))[:, [link.action for link in links]]
        to_share, zero = _tensor(shares), _tensor(-low @ shares)

        def respond(now: LoopState, expected: Tensor, offset: Tensor) -> LoopState:
            stem = torch.addmm(zero, now.previous, to_share)
            if sticks:  # a jump has no gradient, so this one is that of a valve which does as it is told
                with torch.no_grad():
                    gap = stem - now.stem
                    behind = torch.where(gap.abs() > band, gap.sign() * band * (1 - slip), gap)
                    behind *= (stem > 0) & (stem < 1)
                stem = stem - behind
            felt = (curve * (stem - centre)).expm1() / curve if curves else stem - centre
            line = torch.cat([felt[..., None], now.line[..., :-1]], dim=2)
            drive = (line * ages).sum(dim=2) - expected
            inner = drive.lerp(now.inner, pole)
            output = torch.addcmul((now.output + offset) * kept, push, inner.lerp(drive, lead) if leads else inner)
            return LoopState(*now[:4], stem, line, inner, output)

        return respond
