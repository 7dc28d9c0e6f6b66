"""How well a model describes the rows at a theta, and how well the rows determine that theta."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from srgrad_engine.analysis import uncertainty
from srgrad_engine.analysis.curvature import hessian
from srgrad_engine.analysis.evaluate import Point, evaluate, parameters_in, used_parameters
from srgrad_engine.arrays import Floats, Tape
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.kernels.reduction import PROFILE
from srgrad_engine.kernels.task import QR
from srgrad_engine.losses.loss import Loss, named_loss, on_the_mean
from srgrad_engine.operators.terms import CONST, PARAM
from srgrad_engine.runtime.routine import ROW_GRADIENTS, Question
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan, extent, total

_LEVEL = CompiledTree(np.array([[PARAM, 0]], np.float64), 1)


class Report(NamedTuple):
    """NaN stands for what is not defined. There is no `rank` without a finite Jacobian."""

    finite: bool
    loss: float
    metrics: dict[str, float]
    log_likelihood: float
    aic: float
    bic: float
    mdl: float
    rank: int | None
    standard_errors: Floats
    covariance: Floats
    intervals: Floats


@np.errstate(all="ignore")
def report(scan: Scan, loss: Loss, point: Point, confidence: float) -> Report:
    theta, (weight, rows) = np.array(point.theta, np.float64), extent(scan, loss)
    value, likelihood = _value(scan, loss, point), _likelihood(loss)
    nll, curvature = math.nan, np.full((len(theta), len(theta)), np.nan)
    if likelihood:
        nll, curvature = _value(scan, likelihood, point), hessian(scan, likelihood, point)
        if likelihood.formula.reduction == PROFILE and scan.schema.weights is not None:
            # The loss counts a weight as so many rows. Here, as in the covariance, it is a relative
            # precision, so that its scale cannot change which model ranks first.
            nll = rows / weight * nll + (rows * math.log(weight / rows) - sum(scan.each(_log_weights))) / 2
            curvature = rows / weight * curvature
    rank, covariance = _covariance(scan, loss, point, curvature, rows)
    errors = np.sqrt(np.diag(covariance))
    reach = errors * stdtrit(rows - (rank or 0), (1 + confidence) / 2)
    count = len(used_parameters(loss, point))
    return Report(
        finite=math.isfinite(value) and rank is not None,
        loss=value,
        metrics=_metrics(scan, loss, point),
        log_likelihood=-nll,
        aic=2 * nll + 2 * count,
        bic=2 * nll + count * math.log(rows),
        mdl=nll + _description_length(point.tree.tape, theta, np.diag(curvature)),
        rank=rank,
        standard_errors=errors,
        covariance=covariance,
        intervals=np.column_stack([theta - reach, theta + reach]),
    )


def _value(scan: Scan, loss: Loss, point: Point) -> float:
    return evaluate(scan, loss, [point], gradient=False)[0].loss


def _log_weights(run: Run) -> float:
    assert run.schema.weights is not None
    weights = run.rows.named(run.schema.weights)
    return float(sum(np.log(part[part > 0]).sum() for part in (weights[at] for at in run.rows.stretches())))


def _likelihood(loss: Loss) -> Loss | None:
    if loss.formula.likelihood:
        return loss
    if loss.name == "log10":
        return Loss(loss.name, loss.schema, replace(loss.formula, reduction=PROFILE))
    return named_loss(loss.schema, "gaussian") if loss.residual else None


def _metrics(scan: Scan, loss: Loss, point: Point) -> dict[str, float]:
    mse, mae = (_value(scan, on_the_mean(loss, name), point) for name in ("mse", "mae"))
    # The squared error of a level has slope 2·(level − mean). A second step mends the first's rounding.
    squares, level = named_loss(loss.schema, "mse"), 0.0
    for _ in range(2):
        level -= evaluate(scan, squares, [Point(_LEVEL, [level])])[0].gradient[0] / 2
    variance = _value(scan, squares, Point(_LEVEL, [level]))
    return {
        "mse": mse,
        "rmse": math.sqrt(mse),
        "mae": mae,
        "r2": 1 - mse / variance if variance else math.nan,
    }


def _covariance(
    scan: Scan, loss: Loss, point: Point, curvature: Floats, rows: int
) -> tuple[int | None, Floats]:
    theta, unknown = np.array(point.theta, np.float64), np.full(curvature.shape, np.nan)
    residual = loss.residual or named_loss(loss.schema, "sse").residual
    assert residual is not None
    factor = total(scan, Question(point.tree, residual, ROW_GRADIENTS), QR, theta, len(theta) + 1)
    if not np.isfinite((factor**2).sum(axis=0)).all():
        return None, unknown
    if not len(theta):
        return 0, unknown
    if loss.formula.likelihood:
        if not np.isfinite(curvature).all():
            return None, unknown
        of_the_loss = np.isin(np.arange(len(theta)), parameters_in(loss.head(len(theta)).tape))
        return uncertainty.from_hessian(curvature, factor[:-1, :-1], of_the_loss)
    rank, inverse = uncertainty.from_jacobian(factor[:-1, :-1])
    if not loss.residual or rows <= rank:
        return rank, unknown
    return rank, inverse * (factor[:, -1] ** 2).sum() / (rows - rank)


def _description_length(tape: Tape, theta: Floats, fisher: Floats) -> float:
    """In nats: the tree, its integer constants, and the parameters that can be told from 0."""
    constants = np.abs(tape[tape[:, 0] == CONST, 1])
    integers = constants[(constants == np.floor(constants)) & (constants != 0)]
    told = np.abs(theta) * np.sqrt(fisher / 12) >= 1
    return float(
        len(tape) * math.log(len(np.unique(tape, axis=0)))
        + np.log(2 * integers).sum()
        + (0.5 * np.log(fisher[told] / 3) + np.log(np.abs(theta[told]))).sum()
    )
