"""/report and /report/batch."""

from typing import Any

import numpy as np

from srgrad_engine import api
from srgrad_engine.population import Population
from srgrad_engine.uncertainty.covariance import NO_RANK
from srgrad_engine.uncertainty.report import Reports, Uncertainty
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.evaluate import FEWER_ITEMS, STATUSES
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import names_by_item
from srgrad_service.operations.parts import by_names
from srgrad_service.operations.warnings import lack_of_fit, warnings_by_item
from srgrad_service.wire.requests import Batch, ReportOptions


@by_names
def report(context: Context, request: ReportOptions) -> Prepared:
    loss, batched = context.loss(request), isinstance(request, Batch)
    asked = Uncertainty(
        request.confidence,
        request.errors == "sandwich",
        request.interval_method,
        request.resamples,
        request.seed,
    )
    work = api.reports(items_of(context, request, loss), loss, asked)

    def written(found: api.Reported) -> list[dict[str, Any]]:
        names = names_by_item(
            context, request, found.population.trees, found.population.thetas.lengths, found.places
        )
        return report_replies(found.population, found.reports, names)

    return context.prepared(work, written, batched, FEWER_ITEMS if batched else "use fewer parameters")


def report_replies(population: Population, found: Reports, names: list[list[str]]) -> list[dict[str, Any]]:
    listed = (population.thetas.lengths * (found.covariance.lengths > 0)).tolist()
    intervals, thetas = found.intervals.values.reshape(-1, 2), population.thetas
    numbers = np.column_stack(
        [
            found.loss,
            found.log_likelihood,
            found.aic,
            found.bic,
            found.mdl,
            *found.metrics,
            found.goodness.dof,
        ]
    )
    counts = np.column_stack(
        [found.finite, population.nodes, found.rank, thetas.offsets[:-1], thetas.offsets[1:]]
    )
    errors = found.standard_errors.values.tolist()
    matrices = found.covariance.squares(listed), found.correlation.squares(listed)
    replies: list[dict[str, Any]] = []
    for figures, whole, own, covariance, correlation in zip(
        numbers.tolist(), counts.tolist(), names, *matrices, strict=True
    ):
        loss, log_likelihood, aic, bic, mdl, mse, rmse, mae, r2, dof = figures
        finite, nodes, rank, begin, end = whole
        replies.append(
            {
                "status": STATUSES[finite],
                "metrics": {"mse": mse, "rmse": rmse, "mae": mae, "r2": r2},
                "loss": loss,
                "loss_name": found.loss_name,
                "log_likelihood": log_likelihood,
                "aic": aic,
                "bic": bic,
                "mdl": mdl,
                "nodes": nodes,
                "rank": None if rank == NO_RANK else rank,
                "dof": dof,
                "names": own,
                "standard_errors": errors[begin:end],
                "covariance": covariance,
                "correlation": correlation,
                "intervals": intervals[begin:end],
            }
        )
    for item, warnings in warnings_by_item(found.warnings, names).items():
        replies[item]["warnings"] = warnings
    _, chi_squares, p_values = found.goodness
    if chi_squares is not None and p_values is not None:
        for reply, chi_square, p_value in zip(replies, chi_squares.tolist(), p_values.tolist(), strict=True):
            reply["chi_square"], reply["p_value"] = chi_square, p_value
    for item, warning in lack_of_fit(found.goodness).items():
        replies[item]["warnings"] = [*replies[item].get("warnings", ()), warning]
    return replies
