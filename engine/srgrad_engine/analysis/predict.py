"""The model's value on each row, and its derivatives there."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from srgrad_engine.analysis.evaluate import Point
from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.losses.loss import MODEL, Head
from srgrad_engine.operators.terms import VAR
from srgrad_engine.runtime.routine import ROW_GRADIENTS, ROW_SLOPES, ROW_VALUES, Question
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan

_NUMBERS_AT_ONCE = 1 << 18


def predict(scan: Scan, point: Point, head: Head = MODEL) -> Floats:
    return _by_row(scan, Question(point.tree, head, ROW_VALUES), point.theta, 0)[:, 0]


def targets(scan: Scan) -> Floats:
    column = np.array([[VAR, scan.schema.columns[scan.schema.target]]], np.float64)
    return predict(scan, Point(CompiledTree(column, 0), ()))


def jacobian(scan: Scan, point: Point, head: Head = MODEL) -> Floats:
    return _by_row(scan, Question(point.tree, head, ROW_GRADIENTS), point.theta, len(point.theta))[:, :-1]


def input_slopes(scan: Scan, point: Point) -> Floats:
    question = Question(point.tree, MODEL, ROW_SLOPES)
    return _by_row(scan, question, point.theta, len(scan.schema.features))[:, :-1]


def jacobian_times(scan: Scan, point: Point, direction: Floats) -> Floats:
    question = Question(point.tree, MODEL, ROW_GRADIENTS)
    return _by_row(scan, question, point.theta, len(point.theta), direction)[:, 0]


def times_jacobian(scan: Scan, point: Point, weights: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return sum(scan.each(partial(_weighted, point=point, weights=weights)), np.zeros(len(point.theta)))


def stretches(
    run: Run, question: Question, theta: Floats, derivatives: int
) -> Iterator[tuple[slice, Floats]]:
    """A few rows at a time, each with its derivatives and then its value. No value means no derivatives."""
    for stretch in run.rows.stretches(max(_NUMBERS_AT_ONCE // (derivatives + 1), 16)):
        outputs = run.store(question, theta, derivatives + 1, stretch)
        outputs[:-1, np.isnan(outputs[-1])] = np.nan
        yield stretch, outputs


def _by_row(
    scan: Scan, question: Question, theta: Sequence[float], derivatives: int, direction: Floats | None = None
) -> Floats:
    out = np.empty((scan.count, derivatives + 1 if direction is None else 1))
    for places, part in scan.each(
        partial(_part_by_row, question, np.array(theta, np.float64), derivatives, direction)
    ):
        out[places] = part
    return out


def _part_by_row(
    question: Question, theta: Floats, derivatives: int, direction: Floats | None, run: Run
) -> tuple[slice | Ints, Floats]:
    out = np.empty((run.count, derivatives + 1 if direction is None else 1))
    for stretch, outputs in stretches(run, question, theta, derivatives):
        out[stretch] = outputs.T if direction is None else _combined(outputs[:-1].T, direction)[:, None]
    return run.rows.places, out


def _weighted(run: Run, point: Point, weights: Floats) -> Floats:
    question, theta = Question(point.tree, MODEL, ROW_GRADIENTS), np.array(point.theta, np.float64)
    own, total = weights[run.rows.places], np.zeros(len(theta))
    for stretch, outputs in stretches(run, question, theta, len(theta)):
        total += _combined(outputs[:-1], own[stretch])
    return total


def _combined(matrix: Floats, amounts: Floats) -> Floats:
    """matrix @ amounts, where an amount of 0 ignores its column even if that is undefined."""
    used = amounts != 0
    with np.errstate(all="ignore"):
        product: Floats = (matrix[:, used] * amounts[used]).sum(axis=1)
    return product
