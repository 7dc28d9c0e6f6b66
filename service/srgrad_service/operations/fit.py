"""/fit and /fit/batch."""

import math
from typing import Any, get_args

from srgrad_engine import api
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.parsing.printing import to_text
from srgrad_service.operations.context import A_WAIT, Context, Prepared
from srgrad_service.operations.evaluate import FEWER_ITEMS, STATUSES, evaluation_replies, with_devices
from srgrad_service.operations.items import items_of
from srgrad_service.operations.names import names_by_item
from srgrad_service.operations.parts import by_names
from srgrad_service.operations.report import report_replies
from srgrad_service.operations.warnings import warnings_by_item
from srgrad_service.wire.replies import Stop
from srgrad_service.wire.requests import CONFIDENCE, Batch, FitOptions

STOPS = get_args(Stop)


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
        CONFIDENCE if request.report else None,
        context.settings.timeout,
    )


@by_names
def fit(context: Context, request: FitOptions) -> Prepared:
    def written(found: api.FitResults) -> list[dict[str, Any]]:
        context.rows_evaluated += int(found.population.row_counts @ (found.fitted.evaluations - 1))
        names = names_by_item(
            context, request, found.population.trees, found.population.thetas.lengths, found.places
        )
        return with_devices(context, fit_replies(context, request, found, names), found.population.trees)

    loss = context.loss(request)
    work = api.fits(items_of(context, request, loss), loss, fit_options(context, request))
    prepared = context.prepared(work, written, isinstance(request, Batch), FEWER_ITEMS)
    # A fit's length is not known beforehand, so none runs on the event loop.
    return prepared._replace(seconds=max(prepared.seconds, A_WAIT))


def fit_replies(
    context: Context, request: FitOptions, found: api.FitResults, names: list[list[str]]
) -> list[dict[str, Any]]:
    fitted = found.fitted
    population = found.population
    schema = context.dataset.columns
    columns = fitted.losses, fitted.iterations, fitted.evaluations, fitted.stops
    replies: list[dict[str, Any]] = [
        {
            "status": STATUSES[math.isfinite(loss)],
            "theta": theta,
            "names": own,
            "loss": loss,
            "iterations": iterations,
            "evaluations": evaluations,
            "stop": STOPS[stop],
        }
        for theta, own, loss, iterations, evaluations, stop in zip(
            fitted.thetas.lists(), names, *(column.tolist() for column in columns), strict=True
        )
    ]
    if found.evaluated:
        for reply, more in zip(replies, evaluation_replies(found.evaluated, request, schema), strict=True):
            reply.update(more)
    for item, loss in found.validation_losses.items():
        replies[item]["validation_loss"] = loss
    if request.formula:
        written = population.as_written()[0].thetas if population.labelled else fitted.thetas
        for reply, tree, theta in zip(replies, population.trees, written.lists(), strict=True):
            reply["formula"] = to_text(tree.tape, schema, theta)
    if request.scale:
        for reply in replies:
            reply["scale"] = reply["theta"][-2:]
            del reply["theta"][-2:]
            reply["names"] = reply["names"][:-2]
    for item, warnings in warnings_by_item(fitted.warnings, names).items():
        replies[item]["warnings"] = warnings
    if found.reports:
        for reply, report in zip(replies, report_replies(population, found.reports, names), strict=True):
            reply["report"] = report
    return replies
