"""What has to be shown for one end of a `then`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bumpless.app.audit.proof.linear import Linear
from bumpless.app.audit.proof.operators import Layer


class Goal(NamedTuple):
    """That one value is nowhere above `most`."""

    value: Linear
    most: float


def peeled(goal: Goal, layers: Sequence[Layer]) -> Goal:
    """Moves the goal back through the final tanh or clip and its scaling, which then need no enclosing lines.

    If the new goal holds, so does the old.
    """
    value = goal.value
    reads = [(source, int(column)) for source, sizes in value.sizes.items() for column in np.flatnonzero(sizes)]
    if len(reads) != 1 or reads[0][0] == 0 or np.isinf(goal.most):
        return goal
    [(source, column)] = reads
    weight, rounding = value.weights[source][column, 0], value.relative_error * value.sizes[source][column, 0]
    if abs(weight) <= 2 * rounding:
        return goal
    room = goal.most - value.bias[0] - value.relative_error * value.bias_size[0]
    most_given = room / (abs(weight) + np.sign(room) * rounding)

    linear, activation = layers[source - 1]
    taken = linear.columns([column])
    most_taken = activation.most_taken(most_given - activation.error, column, mirrored=weight < 0)
    return peeled(Goal(taken.negated() if weight < 0 else taken, most_taken), layers)
