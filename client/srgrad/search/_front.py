"""What a search gives, and how its best formula is chosen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from srgrad import Dataset, Fit, Pruned, Report
from srgrad.search._evolution import layers
from srgrad.search._options import refused

# A node must raise the log-likelihood by so much, beyond what the luckiest of many formulas gains by chance.
_NATS_A_NODE, _LUCK = 1.0, 8
# However uneven the residuals, they count as at least so many rows.
_FEWEST_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class Formula(Pruned):
    """A pruned formula, measured on all the rows. A system of several series has their starts as `theta`."""

    r2: float
    theta: tuple[float, ...]


@dataclass(frozen=True)
class Front:
    """The `formulas` that are better than every smaller one, from the smallest up, and the `best` of them.

    That is the smallest that is exact, or else the largest whose further nodes clearly raise the likelihood.
    """

    formulas: list[Formula]
    best: Formula


def _nats(report: Report, rows: int) -> float:
    """A negative log-likelihood. A loss that has none is taken for a mean square."""
    return (
        -report.log_likelihood
        if math.isfinite(report.log_likelihood)
        else rows / 2 * math.log(abs(report.loss) + 1e-300)
    )


def _evenness(report: Report) -> float:
    """Measure how evenly the rows share the squared error: 1, or less if a few hold most of it."""
    if report.loss_name not in ("mse", "sse", "rmse") or not 0 < report.metrics["mse"] < math.inf:
        return 1
    return min(2 * (report.metrics["mae"] / report.metrics["rmse"]) ** 2, 1)


def chosen(reports: Sequence[Report], rows: int) -> int:
    """The place of the best of some models: each is weighed against the best that is smaller."""
    best, *others = sorted(
        range(len(reports)), key=lambda at: (reports[at].loss == math.inf, reports[at].nodes)
    )
    for at in others:
        small, large = reports[best], reports[at]
        share = min(max(_evenness(small) ** 2 * _evenness(large), _FEWEST_ROWS / rows), 1)
        gain = share * (_nats(small, rows) - _nats(large, rows))
        if gain > _NATS_A_NODE * (large.nodes - small.nodes) + min(_LUCK, rows / 5):
            best = at
    return best


def front_of(
    data: Dataset,
    fits: Sequence[Fit],
    is_exact: Callable[[Formula], bool],
    starts: Sequence[float] = (),
    **options: Any,
) -> Front:
    """Measure pruned fits on all the rows, and choose among them."""
    pruned = [fit.pruned for fit in fits if fit.pruned]
    again = data.fit_batch(
        [one.formula for one in pruned], [starts] * len(pruned), max_iterations=20, report=True, **options
    )
    reports: dict[Formula, Report] = {}
    for one, fit in zip(pruned, again, strict=True):
        if fit.report and fit.loss < math.inf:
            r2, theta = fit.report.metrics["r2"], tuple(fit.theta.tolist())
            reports[Formula(formula=one.formula, loss=fit.loss, nodes=one.nodes, r2=r2, theta=theta)] = (
                fit.report
            )
    if not (formulas := layers(reports)):
        errors = (fit.error for fit in [*fits, *again] if fit.error)
        raise next(errors, refused("no formula has a finite loss"))
    if exact := next(filter(is_exact, formulas), None):
        return Front(formulas[: formulas.index(exact) + 1], exact)
    return Front(formulas, formulas[chosen([reports[formula] for formula in formulas], data.rows)])
