"""/report and /report/batch."""

from typing import Any

import numpy as np

from srgrad_engine import api
from srgrad_engine.analysis.covariance import NO_RANK
from srgrad_engine.analysis.report import Reports, Uncertainty
from srgrad_engine.population import Population
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.evaluate import FEWER_ITEMS, STATUSES
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import names_by_item
from srgrad_service.operations.warnings import warnings_by_item
from srgrad_service.wire.requests import Batch, ReportOptions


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
        names = names_by_item(context, request, found.population, found.places)
        return report_replies(found.population, found.reports, names)

    return context.prepared(work, written, batched, FEWER_ITEMS if batched else "use fewer parameters")


def report_replies(population: Population, found: Reports, names: list[list[str]]) -> list[dict[str, Any]]:
    listed = (population.thetas.lengths * (found.covariance.lengths > 0)).tolist()
    intervals, thetas = found.intervals.values.reshape(-1, 2), population.thetas
    numbers = np.column_stack(
        [found.loss, found.log_likelihood, found.aic, found.bic, found.mdl, *found.metrics]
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
        loss, log_likelihood, aic, bic, mdl, mse, rmse, mae, r2 = figures
        finite, nodes, rank, begin, end = whole
        replies.append(
            {
                "status": STATUSES[finite],
                "metrics": {"mse": mse, "rmse": rmse, "mae": mae, "r2": r2},
                "loss": loss,
                "log_likelihood": log_likelihood,
                "aic": aic,
                "bic": bic,
                "mdl": mdl,
                "nodes": nodes,
                "rank": None if rank == NO_RANK else rank,
                "names": own,
                "standard_errors": errors[begin:end],
                "covariance": covariance,
                "correlation": correlation,
                "intervals": intervals[begin:end],
            }
        )
    for item, warnings in warnings_by_item(found.doubts, names).items():
        replies[item]["warnings"] = warnings
    return replies
