"""The monitor's score of a state by itself, as a graph.

That is the check which a policy can steer clear of. The others, such as for a frozen reading, are about the sensors.
"""

import numpy as np

from bumpless.control.monitor import Monitor
from bumpless.control.monitor.parts import decode
from bumpless.plant import Plant
from bumpless.trainer.graph import Graph
from bumpless.trainer.onehot import OneHot

HIGHEST = 3.0  # beyond this a state is simply unknown, and the policy would never be asked about it


def add_score(graph: Graph, monitor: Monitor, plant: Plant) -> str:
    parts, wide = decode(monitor.to_json()), "state"
    if categories := OneHot.of(plant):
        # The monitor has a column for each value, in the place of its signal.
        categories.add_to(graph, "anomaly.categories")
        signal_of = np.array([*range(len(plant.signals)), *categories.columns])
        order = [each for each in signal_of.argsort(kind="stable") if each not in categories.columns]
        graph.add("anomaly.both", "Concat", "state", "anomaly.categories", axis=1)
        wide = graph.columns("anomaly.wide", "anomaly.both", order)

    centres = parts.states.centres
    whiteners = np.linalg.inv(np.linalg.cholesky(parts.states.covariances)).mT
    graph.add("anomaly.centred", "Sub", wide, parts.mean)
    graph.add("anomaly.standard", "Div", "anomaly.centred", parts.scale)
    offsets = -np.vecmat(centres, whiteners).ravel()
    graph.add("anomaly.white", "Gemm", "anomaly.standard", np.hstack(list(whiteners)), offsets)
    graph.add("anomaly.by_region", "Reshape", "anomaly.white", [0, *centres.shape])
    graph.add("anomaly.distances", "ReduceL2", "anomaly.by_region", axes=[2], keepdims=0)
    graph.add("anomaly.nearest", "ReduceMin", "anomaly.distances", axes=[1])
    return graph.add("anomaly.score", "Min", "anomaly.nearest", HIGHEST)
