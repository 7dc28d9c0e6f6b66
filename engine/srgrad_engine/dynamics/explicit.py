"""The explicit Runge-Kutta pair of orders 5 and 4 by Dormand and Prince, with Shampine's dense output.

Its `stages` are a matrix: seven rates, the sixth stage's point, and the step's end.
"""

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.dynamics.machine import Machine, evaluate
from srgrad_engine.native.jit import inlined, inner_on_views

SIXTH, END, STAGE_ROWS = 7, 8, 9
_NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_DENSE = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)


@inlined
def _combined(weights: Floats, stages: Floats, at: int) -> float:
    """Weigh one entry's seven rates. The second has no weight in any result."""
    early = weights[0] * stages[0, at] + weights[2] * stages[2, at] + weights[3] * stages[3, at]
    return float(
        early + (weights[4] * stages[4, at] + weights[5] * stages[5, at] + weights[6] * stages[6, at])
    )


@inner_on_views
def explicit_step(
    machine: Machine, time: float, step: float, point: Floats, stages: Floats, errors: Floats
) -> None:
    """Take a step from a point whose rate is the first stage, and estimate each entry's error."""
    size = len(point)
    for stage in range(1, 7):
        here = stages[END if stage == 6 else SIXTH]
        for at in range(size):
            here[at] = point[at]
        for earlier in range(stage):
            weight = step * _TABLEAU[stage, earlier]
            for at in range(size):
                here[at] += weight * stages[earlier, at]
        evaluate(machine, 0, machine.states, time + _NODES[stage] * step, here, stages[stage])
    for at in range(size):
        errors[at] = step * _combined(_ERROR, stages, at)


@inner_on_views
def interpolate(share: float, step: float, point: Floats, stages: Floats, out: Floats) -> None:
    """Find the point at this share of a step."""
    for at in range(len(point)):
        change, correction = stages[END, at] - point[at], _combined(_DENSE, stages, at)
        bend = step * stages[0, at] - change
        twist = change - step * stages[6, at] - bend + (1 - share) * step * correction
        out[at] = point[at] + share * (change + (1 - share) * (bend + share * twist))


@inner_on_views
def stiffness(step: float, stages: Floats, scales: Floats, width: int) -> float:
    """Estimate the step times the largest eigenvalue. The method is stable up to 3.3."""
    rates = points = 0.0
    for state in range(len(scales)):
        if scales[state] > 0:
            at = state * width
            rates += ((stages[6, at] - stages[5, at]) / scales[state]) ** 2
            points += ((stages[END, at] - stages[SIXTH, at]) / scales[state]) ** 2
    return float(step * np.sqrt(rates / points)) if points > 0 else 0.0
