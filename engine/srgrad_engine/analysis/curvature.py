"""Exact second derivatives of the loss."""

from functools import partial

import numpy as np

from srgrad_engine.analysis.evaluate import Point
from srgrad_engine.arrays import Floats
from srgrad_engine.kernels.reduction import slopes
from srgrad_engine.kernels.task import SUM
from srgrad_engine.losses.loss import Loss
from srgrad_engine.runtime.routine import GRADIENT, HESSIAN_PRODUCT, Question
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan, extent, total


def hessian(scan: Scan, loss: Loss, point: Point) -> Floats:
    matrix = hessian_times(scan, loss, point, np.eye(len(point.theta)))
    # A direction of 0 does not hide an undefined term, so either half may hold an entry that the other lost.
    with np.errstate(all="ignore"):
        return np.where(
            np.isnan(matrix), matrix.T, np.where(np.isnan(matrix.T), matrix, (matrix + matrix.T) / 2)
        )


def hessian_times(scan: Scan, loss: Loss, point: Point, directions: Floats) -> Floats:
    """One product for each row of `directions`."""
    theta = np.array(point.theta, np.float64)
    head, weight = loss.head(len(theta)), extent(scan, loss).weight
    sums = total(scan, Question(point.tree, head, GRADIENT), SUM, theta, len(theta) + 1)
    if not np.isfinite(sums[-1]):
        return np.full(directions.shape, np.nan)
    question = Question(point.tree, head, HESSIAN_PRODUCT, len(theta))
    first, second = slopes(loss.formula.reduction, weight, sums[-1])
    with np.errstate(all="ignore"):
        parts = scan.each(partial(_products, question=question, theta=theta, directions=directions))
        products = first * sum(parts, np.zeros(directions.shape))
        # The loss is a function of the sum S, so the chain rule adds its curvature along S's gradient.
        return products + second * np.outer(directions @ sums[:-1], sums[:-1]) if second else products


def _products(run: Run, question: Question, theta: Floats, directions: Floats) -> Floats:
    out = np.empty(directions.shape)
    for product, direction in zip(out, directions, strict=True):
        product[:] = run.reduce(question, SUM, np.concatenate([theta, direction]), len(theta) + 1)[:-1]
    return out
