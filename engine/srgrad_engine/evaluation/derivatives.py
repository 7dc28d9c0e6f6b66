"""The derivatives that can be asked of one item, one entry each."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.backends.cost import GRADIENT_PASSES, HESSIAN_PRODUCT_PASSES, VALUE_PASSES
from srgrad_engine.backends.variances import sums_by_target
from srgrad_engine.compiler.pipeline import BY_INPUTS, BY_THETA
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.evaluation.curvature import hessian_times, hessians
from srgrad_engine.evaluation.predict import by_row, jacobian_times, predict, times_jacobian
from srgrad_engine.losses.loss import MODEL, Head
from srgrad_engine.problem import Problem

PARAMETERS, ROWS, FEATURES = "parameters", "rows", "features"


def _residual(one: Problem) -> Head:
    if one.loss.residual is None:
        raise InvalidRequest(f"residuals belong to a least-squares loss, which {one.loss.name} is not")
    return one.loss.residual


def _jacobian(one: Problem, head: Head, derivatives: int) -> Floats:
    return by_row(one.backend, one.population, head, derivatives)[:-1].T


def _hessian(one: Problem, direction: Floats | None) -> Floats:
    """The Hessian, or its product with a direction."""
    found: Floats = np.sum(
        [
            hessians(*of)[0] if direction is None else hessian_times(*of, direction[None])[0, 0]
            for of in _parts(one)
        ],
        axis=0,
    )
    return found


def _parts(one: Problem) -> list[tuple[Problem, Head, int]]:
    """The reduced sums that the loss adds up: one for each target that has its own variance, else one."""
    loss = one.loss
    if not loss.formula.variances:
        return [(one, loss.head, loss.formula.reduction)]
    totals = sums_by_target(one.backend, one.population, loss.weight)[0]
    weights = (one.weights._replace(total=np.full_like(one.weights.total, total)) for total in totals)
    return [
        (replace(one, weights=own), head, loss.formula.reduction)
        for own, head in zip(weights, loss.squares_by_target, strict=True)
        if own.total[0] > 0
    ]


class Derivative(NamedTuple):
    """A kind of derivative: how to find it, its answer's axes, its cost, and any input vector's axis."""

    find: Callable[[Problem, Floats], Floats]
    shape: tuple[str, ...]
    passes: int
    passes_a_parameter: int = 0
    takes: str | None = None


DERIVATIVES = {
    "hessian": Derivative(
        lambda one, _: _hessian(one, None), (PARAMETERS, PARAMETERS), 0, HESSIAN_PRODUCT_PASSES
    ),
    "hvp": Derivative(_hessian, (PARAMETERS,), HESSIAN_PRODUCT_PASSES, takes=PARAMETERS),
    "jacobian": Derivative(
        lambda one, _: _jacobian(one, MODEL, BY_THETA), (ROWS, PARAMETERS), GRADIENT_PASSES
    ),
    "jvp": Derivative(
        lambda one, v: jacobian_times(one.backend, one.population, v), (ROWS,), 8, 1, PARAMETERS
    ),
    "vjp": Derivative(
        lambda one, u: times_jacobian(one.backend, one.population, u), (PARAMETERS,), 8, 1, ROWS
    ),
    "inputs": Derivative(lambda one, _: _jacobian(one, MODEL, BY_INPUTS), (ROWS, FEATURES), GRADIENT_PASSES),
    "residuals": Derivative(
        lambda one, _: predict(one.backend, one.population, _residual(one))[0], (ROWS,), VALUE_PASSES
    ),
    "residual_jacobian": Derivative(
        lambda one, _: _jacobian(one, _residual(one), BY_THETA), (ROWS, PARAMETERS), GRADIENT_PASSES
    ),
}
