"""Loss and gradient."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Tape
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.kernels.batch import finish_tasks
from srgrad_engine.losses.loss import Loss
from srgrad_engine.operators.terms import PARAM
from srgrad_engine.runtime.routine import GRADIENT, VALUE
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan, checked_weight, require_weight


class Point(NamedTuple):
    """A model at a theta. Kernels check no bounds: theta must be as long as the tree and the loss need."""

    tree: CompiledTree
    theta: Sequence[float]


class Evaluation(NamedTuple):
    loss: float
    gradient: list[float]
    finite: bool


def evaluate(scan: Scan, loss: Loss, points: Sequence[Point], gradient: bool = True) -> list[Evaluation]:
    parts = iter(scan.each(partial(_sums, loss=loss, points=points, gradient=gradient)))
    weight, out, starts = next(parts)
    for more_weight, more, _ in parts:
        with np.errstate(all="ignore"):
            weight, out = weight + more_weight, out + more
    require_weight(weight)
    finite = finish_tasks(loss.formula.reduction, weight, starts, out).tolist()
    numbers, evaluations, start = out.tolist(), [], 0
    for point, is_finite in zip(points, finite, strict=True):
        end = start + len(point.theta)
        evaluations.append(Evaluation(numbers[end], numbers[start:end], is_finite))
        start = end + 1
    return evaluations


def _sums(run: Run, loss: Loss, points: Sequence[Point], gradient: bool) -> tuple[float, Floats, Ints]:
    weight, goal = checked_weight(run.rows, loss), GRADIENT if gradient else VALUE
    routines = [run.routine(tree, loss.head(len(theta)), goal) for tree, theta in points]
    return weight, *run.sums(routines, [point.theta for point in points])


def used_parameters(loss: Loss, point: Point) -> Ints:
    """The entries of theta that the model or the loss reads, in order."""
    return parameters_in(np.concatenate([point.tree.tape, loss.head(len(point.theta)).tape]))


def parameters_in(tape: Tape) -> Ints:
    return np.unique(tape[tape[:, 0] == PARAM, 1]).astype(np.int64)
