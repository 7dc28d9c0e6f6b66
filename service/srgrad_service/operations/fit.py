"""/fit and /fit/batch."""

import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from srgrad_engine import api
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.parsing.printing import to_texts
from srgrad_engine.population import Population
from srgrad_engine.theta import scale_entries, without_scale
from srgrad_service.operations.context import A_WAIT, Context, Prepared
from srgrad_service.operations.derived import uncertainty_of
from srgrad_service.operations.evaluate import FEWER_ITEMS, STATUSES, device_column, evaluation_columns
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import layouts_of, names_of
from srgrad_service.operations.parts import by_loss
from srgrad_service.operations.report import report_columns
from srgrad_service.operations.warnings import residual_pattern, warnings_by_item
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.replies import Stop
from srgrad_service.wire.requests import Batch, FitOptions, Race
from srgrad_service.wire.results import Coded, Columns, Sparse

STOPS = get_args(Stop)
_FORMULAS_AT_ONCE = 1000


def fit_options(context: Context, request: FitOptions) -> api.FitOptions:
    context.choose_device(request)
    return api.FitOptions(
        request.method,
        request.search,
        Settings(
            request.max_iterations,
            request.tolerance,
            request.seed,
            request.batch_size,
            request.learning_rate,
            request.precision == "float32",
        ),
        request.restarts,
        request.scale,
        request.gradient,
        request.explain,
        uncertainty_of(context, request) if request.report or request.derived else None,
        request.prune,
    )


@by_loss
def fit(context: Context, request: FitOptions, items: ItemColumns) -> Prepared:
    def fields(places: Sequence[int], found: api.FitResults) -> Columns:
        trees, thetas = found.population.trees, found.population.thetas
        columns = fit_columns(
            context, request, found, layouts_of(request, loss, items, places, trees, thetas)
        )
        return columns | device_column(context, trees)

    loss = context.loss(request)
    keep = request.keep if isinstance(request, Race) else None
    work = api.fits(items_of(context, request, items, loss), loss, fit_options(context, request), keep)
    prepared = context.prepared(work, fields, isinstance(request, Batch), FEWER_ITEMS)
    # A fit's length is not known beforehand, so none runs on the event loop.
    return prepared._replace(seconds=max(prepared.seconds, A_WAIT))


def _formulas(context: Context, population: Population) -> list[str]:
    thetas = (population.as_written()[0] if population.labelled else population).thetas
    texts: list[str] = []
    for first in range(0, len(population), _FORMULAS_AT_ONCE):
        context.deadline.check(api.OVERTIME if first else math.inf)
        some = range(first, min(first + _FORMULAS_AT_ONCE, len(population)))
        texts += to_texts([population.trees[item] for item in some], context.schema, thetas.part(some))
    return texts


def fit_columns(context: Context, request: FitOptions, found: api.FitResults, layouts: Coded) -> Columns:
    """The fields of some fits. Their passes over the rows are counted in the context."""
    fitted, population, names = found.fitted, found.population, names_of(context, layouts)
    context.rows_evaluated += int(population.row_counts @ (fitted.evaluations - 1))
    warnings = warnings_by_item(fitted.warnings, names)
    along = *context.schema.features, "the targets"
    patterns = {at: residual_pattern(along[at]) for at in set(found.patterns.values())}
    warnings |= {item: [*warnings.get(item, ()), patterns[at]] for item, at in found.patterns.items()}
    columns: Columns = {
        "status": Coded(np.isfinite(fitted.losses), STATUSES),
        "theta": without_scale(fitted.thetas) if request.scale else fitted.thetas,
        "names": names_of(context, layouts, with_scale=False) if request.scale else names,
        "loss": fitted.losses,
        "iterations": fitted.iterations,
        "evaluations": fitted.evaluations,
        "stop": Coded(fitted.stops, STOPS),
        "validation_loss": Sparse(found.validation_losses),
        "warnings": Sparse(warnings),
    }
    if request.scale:
        columns["scale"] = fitted.thetas.values[scale_entries(fitted.thetas)]
    if found.evaluated:
        columns |= evaluation_columns(context, request, found.evaluated)
    try:
        if request.formula:
            columns["formula"] = _formulas(context, population)
        if found.pruned:
            pruned, losses = found.pruned
            columns["pruned"] = {"formula": _formulas(context, pruned), "loss": losses, "nodes": pruned.nodes}
    except DeadlineExceeded:
        fitted.cut_short(np.arange(len(population)))
    if found.reports:
        report = report_columns(context, population, found.reports, names)
        columns |= {"report": report} if request.report else {}
        columns |= {"derived": report["derived"]} if request.derived else {}
    return columns
