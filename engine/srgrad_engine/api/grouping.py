"""A fit of one model to the rows of each label."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.api.fit_pipeline import TOO_LATE, FitOptions, FitResults, FitTask, finish_fits, fit_all
from srgrad_engine.api.fitting import guessed_entries
from srgrad_engine.api.work import Work, backend_for
from srgrad_engine.arrays import Floats, Ints, in_parts
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cells import cells_of
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.choices import RowChoice, rows_of
from srgrad_engine.data.rows import RowSets
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest, InvalidTheta, Refusal
from srgrad_engine.fitting.plan import method_for
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers.protocol import DEADLINE
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.covariance import covariances, uses_sandwich
from srgrad_engine.uncertainty.goodness import Goodness, goodness_of_fit
from srgrad_engine.validation import Batch, Items
from srgrad_engine.waves import NO_SET, Wave
from srgrad_engine.weights import weigh

_ROWS_AT_ONCE = 1 << 22
# What the matrices of one wave of groups may hold, in floats, and so may the copies of their tree.
_WORDS = 1 << 22


class Grouping(NamedTuple):
    """A category, which of its labels to fit, and perhaps a start for each, in which None is left open."""

    category: int
    labels: range
    thetas: Sequence[Sequence[float | None]] | Floats | None
    standard_errors: bool
    sandwich: bool = False


class Errors(NamedTuple):
    """A wave's standard errors, laid out as its thetas are, and how well each of its groups is fitted."""

    standard_errors: Floats
    goodness: Goodness


class GroupFits(NamedTuple):
    """The `waves` of fits, each with its standard errors. A group's place is among the labels asked for.

    A group in no wave has one of the `refusals`, or fewer `rows` than parameters. `size` is theta's.
    """

    tree: Tree
    size: int
    rows: Ints
    waves: list[tuple[FitResults, Errors | None]]
    refusals: dict[int, Refusal]


def label_rows(backend: Backend, category: int, count: int) -> Ints:
    """How many rows each of a category's labels has."""
    rows = np.zeros(count, np.int64)
    for first in range(0, backend.rows, _ROWS_AT_ONCE):
        some = range(first, min(first + _ROWS_AT_ONCE, backend.rows))
        rows += np.bincount(backend.label_codes(some, category), minlength=count)
    return rows


def _with_starts(grouping: Grouping, items: Items) -> tuple[Items, Floats | None]:
    """The one item, with a start that is open wherever any group's is; and the groups' starts."""
    if grouping.thetas is None:
        return items, None
    if items.thetas[0] is not None:
        raise InvalidRequest("give `theta` for all the groups or `thetas` for each, and not both")
    if len(grouping.thetas) != len(grouping.labels):
        raise InvalidTheta(
            f"thetas has {len(grouping.thetas):,} starts, and there are {len(grouping.labels):,} groups"
        )
    if isinstance(grouping.thetas, Sequence) and len(set(map(len, grouping.thetas))) > 1:
        raise InvalidTheta("the starts in thetas differ in length")
    starts = np.array(grouping.thetas, np.float64)
    is_open = np.isnan(starts).sum(axis=0) > 0
    usual = [None if unknown else value for value, unknown in zip(starts[0].tolist(), is_open, strict=True)]
    return items._replace(thetas=[usual]), starts


def group_fits(items: Items, loss: Loss, options: FitOptions, grouping: Grouping) -> Work[GroupFits]:
    """Check and price the fits of the one item to each group. The back end's deadline stops their search."""
    items, starts = _with_starts(grouping, items)
    batch = options.validated(items, loss)
    if batch.refusals:
        raise batch.refusals.pop(0)
    method_for(loss, options.method, batch.has_priors)
    count = len(grouping.labels)
    tree = batch.trees[0]
    if starts is not None and tree.spread and starts.shape[1] <= tree.spread.extra:
        raise InvalidTheta("with parameters for each label, a start in thetas has an entry for each of those")

    def run(backend: Backend) -> Iterator[tuple[Sequence[int], GroupFits]]:
        stop, backend = options.timed(backend_for(backend, batch, loss), batch, seconds, numbers)
        yield [0], _fit_groups(backend, batch, loss, options, stop, grouping, starts)

    (passes, numbers), rows = options.size(batch), len(batch.split.rows)
    numbers = count * (numbers + 4 + (grouping.standard_errors - 1) * len(batch.thetas[0]))
    seconds = cost.running_seconds([tree], rows, loss.head, passes) + cost.cell_seconds(count, rows, passes)
    seconds += cost.integrating_seconds(count, rows, passes) if batch.systems else 0
    memory = cost.peak_bytes(0, rows, numbers, 0) + options.scanning_bytes(batch)
    return Work(seconds + cost.handling_seconds(0, numbers), memory, numbers, rows, {}, run)


def _sets_of_groups(backend: Backend, grouping: Grouping, choice: RowChoice) -> RowSets:
    """Cut some rows into a set, which may be empty, for each label that was asked for."""
    category, labels = grouping[:2]
    cells = cells_of(backend, rows_of(choice, backend.deadline), [category])
    first, last = np.searchsorted(cells.codes[category], [labels.start, labels.stop])
    spans = np.zeros(len(labels), cells.rows.spans.dtype)
    spans["listed"] = cells.rows.spans["listed"][0]
    spans[cells.codes[category][first:last] - labels.start] = cells.rows.spans[first:last]
    return RowSets(spans, cells.rows.numbers)


def _fit_groups(
    backend: Backend,
    batch: Batch,
    loss: Loss,
    options: FitOptions,
    stop: Deadline,
    grouping: Grouping,
    starts: Floats | None,
) -> GroupFits:
    """Fit the batch's one item to each group that has enough rows, a wave of groups at a time."""
    count = len(grouping.labels)
    sets, validated = _sets_of_groups(backend, grouping, batch.split.rows), batch.split.held_out
    if validated is not None:
        sets = sets.followed_by(_sets_of_groups(backend, grouping, validated))
    weights, faults = weigh(backend, sets, loss)
    refusals = {at % count: fault for at, fault in faults.items() if weights.observations[at]}
    model = Wave([0], Population(batch.trees, batch.thetas, sets, np.zeros(1, np.int64)), weights)
    one, guessed = model.problem(backend, batch, loss), guessed_entries(batch, model)
    needing = one.free & (one.limits.precisions == 0)
    enough = weights.observations[:count] >= max(len(np.unique(one.population.as_written()[1][needing])), 1)
    enough[list(refusals)] = False
    waves = []
    for places in in_parts(
        np.flatnonzero(enough), _WORDS // max((len(guessed) + 1) ** 2, 2 * batch.trees[0].nodes)
    ):
        if one.out_of_time:
            refusals |= dict.fromkeys(places.tolist(), DeadlineExceeded(TOO_LATE))
            continue
        held_out = None
        if validated is not None:
            held_out = np.where(weights.observations[places + count] > 0, places + count, NO_SET)
        groups = _on_groups(one, places, None if starts is None else starts[places])
        task = FitTask(groups, np.tile(guessed, len(places)), held_out, places.tolist(), True)
        measured, found = finish_fits(task, fit_all(task, options, stop), options, stop, refusals)
        if len(measured):
            waves.append(
                (found, _errors(groups, measured, found, grouping) if grouping.standard_errors else None)
            )
    return GroupFits(batch.trees[0], len(guessed), weights.observations[:count], waves, refusals)


def _on_groups(one: Problem, places: Ints, starts: Floats | None) -> Problem:
    """The item on each of these groups' rows, at the entries of their `starts` that are not NaN."""
    theta = one.thetas.values
    thetas = np.tile(theta, (len(places), 1))
    if starts is not None:
        np.copyto(thetas[:, : starts.shape[1]], starts, where=~np.isnan(starts))
    groups = one.copies(thetas)
    groups.population.row_set = places
    # A fixed entry keeps each group's own start.
    fixed = (one.limits.low == one.limits.high) & (one.limits.low == theta)
    for bounds in groups.limits[:2]:
        bounds.reshape(thetas.shape)[:, fixed] = thetas[:, fixed]
    return groups


def _errors(groups: Problem, measured: Ints, fits: FitResults, grouping: Grouping) -> Errors | None:
    """Those of the `measured` groups, or None if the time does not allow them."""
    problem = groups.take(measured, fits.fitted.thetas)
    try:
        found = covariances(problem, uses_sandwich(problem.loss, grouping.sandwich))
        return Errors(np.sqrt(found.entries.variances), goodness_of_fit(problem, found.ranks))
    except DeadlineExceeded:
        fits.fitted.stops[:] = DEADLINE
        return None
