"""Integral action around a policy that tracks, so that a plant unlike its simulator leaves no lasting offset.

The graph keeps the integral of each error in its `memory`, and shows the policy the target plus that integral.
"""

import numpy as np
import onnx

from bumpless.arrays import Floats
from bumpless.bundle import Actor
from bumpless.bundle.builder import Graph
from bumpless.plant import Plant
from bumpless.trainer.config import Simulator
from bumpless.trainer.encoding import TrackingErrors
from bumpless.trainer.evaluation.simulate import SELECTION_SEED, Command, Guarded, InMemoryVersion, simulate

RATES = 0.0, 0.01, 0.03, 0.1  # the share of the error that joins the integral on each step
GAINS = 0.75, 0.75, 0.75, 1.25, 1.25, 1.25  # of the actuators, one for each episode that a rate is tried on
BAND = 2  # times `TrackingErrors.close`: the largest integral, and the largest error that counts as an offset
SATURATED = 0.95  # on the -1..1 scale


def with_best_integrator(
    actor: Actor, plant: Plant, tracking: TrackingErrors, simulator: Simulator
) -> tuple[Actor, float]:
    """The actor with the rate that earns most on plants whose actuators are too weak or too strong, and that rate."""
    actors = {
        rate: Actor(with_integrator(actor, plant, tracking, rate), len(plant.actions)) if rate else actor
        for rate in RATES
    }
    seeds = range(SELECTION_SEED, SELECTION_SEED + len(GAINS))
    safe, (low, high) = np.array(plant.safe), np.array(plant.bounds)

    def earns(rate: float) -> float:
        guarded = Guarded(plant, InMemoryVersion.of(plant, actors[rate]), len(seeds))

        def miscalibrated(readings: Floats, baseline: Floats | None = None) -> Command:
            action, source, _ = guarded(readings, baseline)
            return Command((safe + np.array(GAINS)[:, None] * (action - safe)).clip(low, high), source)

        return float(simulate(simulator, seeds, miscalibrated).returns.mean())

    best = max(RATES, key=earns)
    return actors[best], best


def with_integrator(actor: Actor, plant: Plant, tracking: TrackingErrors, rate: float) -> bytes:
    """The shifted target stays inside its range, so the policy sees no state that an audit leaves out."""
    graph, own, band = Graph(), actor.memory_size, BAND * tracking.close
    taken = onnx.ModelProto.FromString(actor.model).graph.input
    inputs = {each.name: each.type.tensor_type.shape.dim[1].dim_value for each in taken}
    target = graph.columns("target", "state", tracking.targets)
    graph.add("moved", "Add", target, graph.columns("trim", "memory", range(own, own + len(tracking))))
    graph.add("shown", "Min", graph.add("raised", "Max", "moved", tracking.low), tracking.high)
    graph.add("shift", "Sub", "shown", target)
    graph.add("shifts", "MatMul", "shift", np.eye(len(plant.signals))[list(tracking.targets)])
    given = {"state": graph.add("trimmed_state", "Add", "state", "shifts")}
    if own:
        given["memory"] = graph.columns("own_memory", "memory", range(own))
    action, *own_next = graph.include("policy", actor.model, *(given.get(name, name) for name in inputs))
    graph.add("action", "Identity", action)

    # Against wind-up, an error counts only when it is small and some action has room to move.
    low, high = np.array(plant.bounds)
    graph.add("error", "Sub", target, graph.columns("read", "state", tracking.measures))
    graph.add("near", "Less", graph.add("distance", "Abs", "error"), band)
    graph.add("outward", "Abs", graph.add("off_middle", "Sub", action, (low + high) / 2))
    graph.add("rooms", "Sub", SATURATED * (high - low) / 2, "outward")
    graph.add("free", "Greater", graph.add("room", "ReduceMax", "rooms", axes=[1]), 0.0)
    graph.add("offset", "Where", graph.add("counts", "And", "near", "free"), "error", 0.0)
    graph.add("sum", "Add", "shift", graph.add("step", "Mul", "offset", rate))
    graph.add("next_trim", "Min", graph.add("floored", "Max", "sum", -band), band)
    graph.add("next_memory", "Concat", *own_next, "next_trim", axis=1)
    memory = own + len(tracking)
    model = onnx.ModelProto.FromString(
        graph.model({**inputs, "memory": memory}, {"action": len(plant.actions), "next_memory": memory})
    )
    onnx.helper.set_model_props(model, {"integrators": str(len(tracking))})  # held while the policy is not acting
    return bytes(model.SerializeToString())
