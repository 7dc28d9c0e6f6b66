"""/report and /report/batch."""

from collections.abc import Sequence

import numpy as np

from srgrad_engine import api
from srgrad_engine.population import Population
from srgrad_engine.uncertainty.covariance import NO_RANK
from srgrad_engine.uncertainty.report import Reports
from srgrad_service.operations.context import Context, Prepared
from srgrad_service.operations.derived import derived_by_item, uncertainty_of
from srgrad_service.operations.evaluate import FEWER_ITEMS, STATUSES
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import layouts_of, names_of
from srgrad_service.operations.parts import by_loss
from srgrad_service.operations.warnings import lack_of_fit, warnings_by_item
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.requests import Batch, ReportOptions
from srgrad_service.wire.results import Coded, Columns, Matrices, Sparse


@by_loss
def report(context: Context, request: ReportOptions, items: ItemColumns) -> Prepared:
    loss, batched = context.loss(request), isinstance(request, Batch)
    asked = uncertainty_of(context, request)
    work = api.reports(items_of(context, request, items, loss), loss, asked)

    def fields(places: Sequence[int], found: api.Reported) -> Columns:
        layouts = layouts_of(request, loss, items, places, found.population.trees, found.population.thetas)
        return report_columns(context, found.population, found.reports, names_of(context, layouts))

    return context.prepared(work, fields, batched, FEWER_ITEMS if batched else "use fewer parameters")


def report_columns(context: Context, population: Population, found: Reports, names: Coded) -> Columns:
    sizes, (dof, chi_square, p_value) = population.thetas.lengths, found.goodness
    listed, warnings = sizes * (found.covariance.lengths > 0), warnings_by_item(found.warnings, names)
    derived, further = derived_by_item(context, found) if found.derived else ([], {})
    for item, warning in lack_of_fit(found.goodness).items():
        further.setdefault(item, []).append(warning)
    warnings |= {item: [*warnings.get(item, ()), *listed] for item, listed in further.items()}
    columns: Columns = {
        "status": Coded(found.finite, STATUSES),
        "metrics": found.metrics._asdict(),
        "loss": found.loss,
        "loss_name": Coded(np.zeros_like(sizes), [found.loss_name]),
        "log_likelihood": found.log_likelihood,
        "aic": found.aic,
        "bic": found.bic,
        "mdl": found.mdl,
        "nodes": population.nodes,
        "rank": [None if rank == NO_RANK else rank for rank in found.rank.tolist()],
        "dof": dof,
        "names": names,
        "standard_errors": found.standard_errors,
        "covariance": Matrices(found.covariance.values, listed, listed),
        "correlation": Matrices(found.correlation.values, listed, listed),
        "intervals": Matrices(found.intervals.values, sizes, np.full_like(sizes, 2)),
        "warnings": Sparse(warnings),
    }
    if chi_square is not None and p_value is not None:
        columns |= {"chi_square": chi_square, "p_value": p_value}
    return columns | ({"derived": derived} if derived else {})
