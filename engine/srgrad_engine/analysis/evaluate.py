"""Loss, gradient and predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.kernels.batch import finish_tasks
from srgrad_engine.losses.loss import MODEL, Loss
from srgrad_engine.runtime.routine import GRADIENT, ROW_VALUES, VALUE, Routine
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.table import Rows


class Point(NamedTuple):
    """A model at a theta. Kernels check no bounds: theta must be as long as the tree and the loss need."""

    tree: CompiledTree
    theta: Sequence[float]


class Evaluation(NamedTuple):
    loss: float
    gradient: list[float]
    finite: bool


def check_rows(rows: Rows, loss: Loss) -> None:
    for column, domain in loss.domains:
        rows.require(loss.name, column, domain)
    if not rows.weight > 0:
        raise InvalidRequest("every chosen row has weight 0")


def loss_routines(run: Run, loss: Loss, points: Sequence[Point], gradient: bool) -> list[Routine]:
    routine, goal = run.engine.routine, GRADIENT if gradient else VALUE
    return [routine(tree, loss.head(len(theta)), goal) for tree, theta in points]


def evaluate(run: Run, loss: Loss, points: Sequence[Point], gradient: bool = True) -> list[Evaluation]:
    return evaluate_routines(run, loss, loss_routines(run, loss, points, gradient), points)


def evaluate_routines(
    run: Run, loss: Loss, routines: Sequence[Routine], points: Sequence[Point]
) -> list[Evaluation]:
    check_rows(run.rows, loss)
    out, starts = run.sums(routines, [point.theta for point in points])
    finite = finish_tasks(loss.formula.reduction, run.rows.weight, starts, out).tolist()
    numbers, evaluations, start = out.tolist(), [], 0
    for point, is_finite in zip(points, finite, strict=True):
        end = start + len(point.theta)
        evaluations.append(Evaluation(numbers[end], numbers[start:end], is_finite))
        start = end + 1
    return evaluations


def predict(run: Run, point: Point) -> Floats:
    routine = run.engine.routine(point.tree, MODEL, ROW_VALUES)
    predictions: Floats = run.store(routine, np.array(point.theta, np.float64), 1, slice(0, run.rows.count))[
        0
    ]
    return predictions
