"""What a loss is written in, and what may be said of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from srgrad_engine.losses.links import Link
from srgrad_engine.operators.terms import HOLE, PARAM, Term, leaf, op
from srgrad_engine.parsing.context import Summary

PREDICTION = leaf(HOLE, 0)
# The last entry of theta.
LAST = leaf(PARAM, -1)


@dataclass(frozen=True)
class Row:
    """What a loss may read: the prediction f, the target y and the residual r = y − f.

    Of several targets, `scale` brings the residuals of each to a common variance. `censoring` is −1 where the
    true value lies below y, 1 where it lies above, and otherwise 0. `summarise` reads the whole dataset.
    """

    y: Term
    sigma: Term | None
    f: Term = PREDICTION
    scale: Term | None = None
    weight: Term | None = None
    censoring: Term | None = None
    summarise: Callable[[Term], Summary] | None = None

    @property
    def r(self) -> Term:
        return self.y - self.f

    def summary(self, term: Term) -> Summary:
        assert self.summarise is not None
        return self.summarise(term)

    def totals(self) -> Term | None:
        """The weights, if they are the totals of proportions or rates: some target is no whole number."""
        if self.weight is None:
            return None
        fraction = op.where(self.weight > 0, abs(self.y - op.round(self.y)), 0)
        return self.weight if self.summary(fraction).most > 0 else None


@dataclass(frozen=True)
class Domain:
    """The values that a loss takes in a column."""

    description: str
    least: float
    most: float
    whole: bool = False


class Nuisance(NamedTuple):
    """A parameter of the noise, which is the last entry of theta. It is never negative."""

    name: str
    start: float


@dataclass(frozen=True)
class Formula:
    """A loss as mathematics: the term of one row, and how the terms are reduced.

    It has a `residual` if it grows with the sum of its squares, and `kinks` where it has no slope.
    Under a `link`, the model is a function of the target's mean. A `curved` residual is not linear in the
    prediction, and `log_jacobian` is the logarithm of its slope by the target. `stand_in` is a residual whose
    least squares lie near the loss's optimum, if y − f is not one.

    A row that is `certain` adds nothing to the loss or its derivatives, though the model's own may be
    infinite there. Where the noise is known, `deviance` is a row's share of χ². Its expected value is
    `mean_deviance`, if that is not 1.

    Without a residual, `influence` is how a row pulls on the prediction, which is noise if the model is
    right. With `variances`, the residual reads the scale of its target, as `backends/variances.py` explains.

    With `totals`, a weight is the number of trials or the exposure of one observation, and does not repeat
    it. A count's variance is μ + `dispersion`·μ². An `unbinned` loss reads no target. A fit with no start
    begins at the optimum of any `pilot`, where this loss has false optima of its own.
    """

    term: Term
    reduction: int
    residual: Term | None = None
    domain: Domain | None = None
    likelihood: bool = False
    kinks: bool = False
    link: Link | None = None
    curved: bool = False
    stand_in: Term | None = None
    log_jacobian: Term | None = None
    certain: Term | None = None
    deviance: Term | None = None
    mean_deviance: Term | None = None
    influence: Term | None = None
    variances: bool = False
    totals: bool = False
    dispersion: Term | None = None
    nuisance: Nuisance | None = None
    unbinned: bool = False
    pilot: "Formula | None" = None

    @property
    def mean(self) -> Term:
        """What the model expects the target to be."""
        return self.link.mean(PREDICTION) if self.link else PREDICTION


POSITIVE = Domain("positive", math.ulp(0), math.inf)


def squares(residual: Term, reduction: int) -> Formula:
    return Formula(op.square(residual), reduction, residual)
