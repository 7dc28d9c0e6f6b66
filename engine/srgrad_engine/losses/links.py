"""The links between a model's value f and the mean of a count, or the probability of an outcome."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from srgrad_engine.arrays import Floats
from srgrad_engine.operators.terms import Term, op


class Link(NamedTuple):
    """The mean from f, as a term and `in_numpy`, and its logarithm, which keeps its digits in the tails.

    `left_side` says what f is, with a place for the target's name. A probability p also has `log_rest`, which
    is ln(1 − p), and about the f at which it is 0.1 and 0.9.
    """

    mean: Callable[[Term], Term]
    in_numpy: Callable[[Floats], Floats]
    log_mean: Callable[[Term], Term]
    left_side: str
    log_rest: Callable[[Term], Term] | None = None
    ends: tuple[float, float] = (0, 1)


def _log_cloglog(f: Term) -> Term:
    rate = op.exp(f)
    moderate = op.where(f < 0, op.log(-op.expm1(-rate)), op.log1p(-op.exp(-rate)))
    return op.where(f < -18, f - 0.5 * rate, moderate)


# fmt: off
OF_A_PROBABILITY = {
    "logit": Link(
        op.sigmoid, special.expit, lambda f: -op.softplus(-f), "log(odds that {} is 1)",
        lambda f: -op.softplus(f), (-2, 2),
    ),
    "probit": Link(
        lambda f: 0.5 * op.erfc(-1 / math.sqrt(2) * f), special.ndtr, op.log_ndtr,
        "probit(chance that {} is 1)", lambda f: op.log_ndtr(-f), (-1.25, 1.25),
    ),
    "cloglog": Link(
        lambda f: -op.expm1(-op.exp(f)), lambda f: -np.expm1(-np.exp(f)), _log_cloglog,
        "log(-log(chance that {} is 0))", lambda f: -op.exp(f), (-2, 0.8),
    ),
    "identity": Link(
        op.id, lambda f: np.clip(f, 0, 1), op.log, "chance that {} is 1", lambda f: op.log1p(-f), (0.1, 0.9)
    ),
}
OF_A_COUNT = {
    "log": Link(op.exp, np.exp, op.id, "log(mean of {})"),
    "identity": Link(op.id, lambda f: np.maximum(f, 0), op.log, "mean of {}"),
}
# fmt: on
# By loss. The first of each is its default.
LINKS = {
    "bernoulli": OF_A_PROBABILITY,
    "poisson": OF_A_COUNT,
    "negative_binomial": {"log": OF_A_COUNT["log"]},
}
