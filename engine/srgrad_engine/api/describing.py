"""What can be said of a model at a theta beside its loss: predictions, bands, reports and derivatives."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.api.work import Work, backend_for, total_rows, work_of, written_sizes
from srgrad_engine.arrays import Flags, Floats, Ragged
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.labelled import LabelledBackend
from srgrad_engine.compiler.tree import SPREAD
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.table import Table
from srgrad_engine.derived import instance_count
from srgrad_engine.errors import InvalidRequest, InvalidTheta, detached
from srgrad_engine.evaluation import predict
from srgrad_engine.evaluation.derivatives import DERIVATIVES, FEATURES, PARAMETERS, ROWS
from srgrad_engine.evaluation.explain import Cause, explain
from srgrad_engine.losses.loss import MODEL, Loss
from srgrad_engine.population import Population
from srgrad_engine.uncertainty.bands import Bands, bands
from srgrad_engine.uncertainty.bordered import LISTED_ENTRIES
from srgrad_engine.uncertainty.intervals import Uncertainty
from srgrad_engine.uncertainty.report import Reports, report
from srgrad_engine.validation import Batch, Items, validate
from srgrad_engine.waves import Wave

# The steps that a refit from nearby takes, and the refits that one end of a profile does.
_USUAL_STEPS, _USUAL_REFITS = 8, 6


class Predicted(NamedTuple):
    """Each item's value on each of its rows, and what else was asked for.

    `observed` has the rows' targets, and any weights and sigma, by those names.
    """

    predictions: Ragged
    finite: Flags
    observed: dict[str, Ragged]
    causes: dict[int, Cause]


def _predicted(backend: Backend, population: Population, targets: bool, explained: bool) -> Predicted:
    values, schema = predict.predict(backend, population), backend.schema
    finite = np.ones(len(population), np.bool_)
    finite[np.searchsorted(values.offsets, np.flatnonzero(~np.isfinite(values.values)), "right") - 1] = False
    faulty = np.flatnonzero(~finite).tolist()
    roles = schema.as_given if targets else {}
    return Predicted(
        values,
        finite,
        {
            role: predict.column_values(backend, population, schema.columns[name])
            for role, name in roles.items()
        },
        {item: explain(backend, population, item, MODEL, False) for item in (faulty if explained else ())},
    )


def predictions(items: Items, targets: bool, explained: bool, new: Table | None = None) -> Work[Predicted]:
    """Predict on the back end's rows, or on a `new` table, whose rows the items then count."""

    def answer(backend: Backend, wave: Wave) -> tuple[Wave, Predicted]:
        return wave, _predicted(backend, wave.population, targets, explained)

    batch = validate(items, None)
    passes = cost.EXPLAINING_PASSES if explained else cost.VALUE_PASSES
    work = work_of(batch, None, passes, total_rows(batch) * (1 + 3 * targets), answer)
    if new is None:
        return work
    return replace(work, run=lambda backend: work.run(backend_for(backend, batch, None).on_table(new)))


class Banded(NamedTuple):
    """Predictions, and each item's bands around them."""

    predicted: Predicted
    bands: list[Bands]


def banded_predictions(
    items: Items, loss: Loss, confidence: float, new: Table | None, targets: bool, explained: bool
) -> Work[Banded]:
    """The items' rows are those that they were fitted to, and are predicted unless there is a `new` table."""

    def answer(backend: Backend, wave: Wave) -> tuple[Wave, Banded]:
        elsewhere = LabelledBackend(backend.on_table(new)) if new else None
        found: dict[int, Bands] = {}
        for item, one in enumerate(wave.problem(backend, batch, loss).each()):
            try:
                found[item] = bands(one, confidence, elsewhere)
            except InvalidTheta as refusal:
                batch.refusals[batch.places[wave.positions[item]]] = detached(refusal)
        wave = wave.take(np.fromiter(found, np.int64))
        shown = wave.population
        if new:
            shown = Population(shown.trees, shown.thetas, RowSets.of([range(new.rows)]), 0 * shown.row_set)
        return wave, Banded(_predicted(elsewhere or backend, shown, targets, explained), list(found.values()))

    batch = validate(items, loss, dense_for="bands")
    rows = new.rows * len(batch.trees) if new else total_rows(batch)
    passes = report_size(batch, Uncertainty(confidence))[0] + cost.fit_passes(_USUAL_STEPS, 1)
    return work_of(batch, loss, passes, rows * (6 + 3 * targets), answer, True)


def report_size(batch: Batch, asked: Uncertainty) -> tuple[int, int]:
    """The passes and the numbers of its reports."""
    sizes = batch.thetas.lengths.tolist()
    passes = 10 + cost.HESSIAN_PRODUCT_PASSES * max(written_sizes(batch), default=0)
    spreads = Counter(map(SPREAD, batch.trees) if asked.derived else ())
    derived = {spread: instance_count(asked.derived, spread) for spread in spreads}
    profiled = max(sizes, default=0) + max(derived.values(), default=0)
    refits = {"profile": 2 * _USUAL_REFITS * profiled, "bootstrap": asked.resamples}
    passes += cost.fit_passes(_USUAL_STEPS, refits.get(asked.method, 0))
    listed = (
        size
        for tree, size in zip(batch.trees, sizes, strict=True)
        if not tree.spread or size <= LISTED_ENTRIES
    )
    numbers = sum([2 * size**2 for size in listed]) + 4 * sum(sizes) + 16 * len(sizes)
    return passes, numbers + 8 * sum(derived[spread] * count for spread, count in spreads.items())


class Reported(NamedTuple):
    """Reports, and the population that they describe."""

    population: Population
    reports: Reports


def reports(items: Items, loss: Loss, asked: Uncertainty) -> Work[Reported]:
    def answer(backend: Backend, wave: Wave) -> tuple[Wave, Reported]:
        found = report(wave.problem(backend, batch, loss), asked)
        return wave, Reported(wave.population, found)

    asked.require_possible(loss)
    batch = validate(items._replace(derived=asked.derived), loss, matrices=True)
    return work_of(batch, loss, *report_size(batch, asked), answer, True, asked)


def derivatives(items: Items, loss: Loss, asked: Mapping[str, Any]) -> Work[dict[str, Floats]]:
    """Of one item. `asked` has some keys of DERIVATIVES, each with its vector if it is a product."""

    def answer(backend: Backend, wave: Wave) -> tuple[Wave, dict[str, Floats]]:
        vectors = {key: np.array(value, np.float64) for key, value in asked.items()}
        one = wave.problem(backend, batch, loss)
        return wave, {key: DERIVATIVES[key].find(one, vector) for key, vector in vectors.items()}

    batch = validate(items, loss)
    if batch.refusals:
        raise batch.refusals.pop(0)
    if not asked:
        raise InvalidRequest(f"ask for at least one of {', '.join(DERIVATIVES)}")
    if batch.systems and (beyond := sorted(asked.keys() & {"hessian", "hvp", "inputs"})):
        raise InvalidRequest(f"{beyond[0]}: a system has only first derivatives, and only by theta")
    lengths = {
        PARAMETERS: len(batch.thetas[0]),
        ROWS: len(batch.split.rows),
        FEATURES: len(loss.schema.features),
    }
    kinds = [DERIVATIVES[key] for key in asked]
    for (key, vector), kind in zip(asked.items(), kinds, strict=True):
        if kind.takes and len(vector) != lengths[kind.takes]:
            raise InvalidRequest(
                f"{key} has {len(vector):,} values, and needs one for each of the"
                f" {lengths[kind.takes]:,} {kind.takes}"
            )
    numbers = sum(math.prod(lengths[axis] for axis in kind.shape) for kind in kinds)
    passes = sum(kind.passes + kind.passes_a_parameter * lengths[PARAMETERS] for kind in kinds)
    # Only the loss's own derivatives need the rows to suit it.
    of_the_loss = loss.formula.variances or asked.keys() & {"hessian", "hvp"}
    return work_of(batch, loss if of_the_loss else None, passes, numbers, answer)
