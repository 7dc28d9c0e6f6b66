"""What a search gives, and how its best formula is chosen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from srgrad import Dataset, Fit, InvalidRequest, Pruned, Report
from srgrad.search._evolution import layers

# A node must raise the log-likelihood by so much.
_NATS_A_NODE = 1.0


@dataclass(frozen=True, kw_only=True)
class Formula(Pruned):
    """A pruned formula, measured on all the rows. A system of several series has their starts as `theta`."""

    r2: float
    theta: tuple[float, ...]


@dataclass(frozen=True)
class Front:
    """The `formulas` that are better than every smaller one, from the smallest up, and the `best` of them.

    That is the smallest that is exact, or else the largest whose further nodes each add 1 to the
    log-likelihood.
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


def chosen(reports: Sequence[Report], rows: int) -> int:
    """The place of the best of some models: each is weighed against the best that is smaller."""
    best, *others = sorted(
        range(len(reports)), key=lambda at: (reports[at].loss == math.inf, reports[at].nodes)
    )
    for at in others:
        small, large, share = reports[best], reports[at], 1.0
        if small.loss_name in ("mse", "sse", "rmse") and small.metrics["mse"] > 0:
            # Where a few rows hold most of the loss, as with rounded data, it is easily lowered by chance.
            share = min(2 * (small.metrics["mae"] / small.metrics["rmse"]) ** 2, 1) ** 3
        if share * (_nats(small, rows) - _nats(large, rows)) > _NATS_A_NODE * (large.nodes - small.nodes):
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
        raise next(errors, InvalidRequest("no formula has a finite loss", "invalid_request"))
    if exact := next(filter(is_exact, formulas), None):
        return Front(formulas[: formulas.index(exact) + 1], exact)
    return Front(formulas, formulas[chosen([reports[formula] for formula in formulas], data.rows)])
