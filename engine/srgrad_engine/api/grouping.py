"""A fit of one model to the rows of each label."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.api.fitting import TOO_LATE, FitOptions, FitResults, guessed_entries, with_extras
from srgrad_engine.api.work import Work
from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cells import cells_of
from srgrad_engine.backends.labelled import LabelledBackend
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.choices import RowChoice, rows_of
from srgrad_engine.data.rows import RowSets
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest, InvalidTheta, Refusal
from srgrad_engine.fitting.local import fit_each
from srgrad_engine.fitting.plan import Plan, method_for
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.scale import best_scaled
from srgrad_engine.fitting.solve import solve
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.population import Population, Repeated
from srgrad_engine.problem import Problem
from srgrad_engine.search.groups import search_each
from srgrad_engine.search.labelled import search_labelled
from srgrad_engine.uncertainty.covariance import covariances, uses_sandwich
from srgrad_engine.uncertainty.goodness import Goodness, goodness_of_fit
from srgrad_engine.validation import Batch, Items, validate
from srgrad_engine.waves import NO_SET, Wave
from srgrad_engine.weights import weigh

_ROWS_AT_ONCE = 1 << 22
# What the matrices of one wave of groups may hold, in floats.
_WORDS = 1 << 22


class Grouping(NamedTuple):
    """A category, which of its labels to fit, and perhaps a start for each, in which None is left open."""

    category: int
    labels: range
    thetas: Sequence[Sequence[float | None]] | None
    standard_errors: bool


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


def _own_starts(grouping: Grouping, items: Items) -> tuple[Items, Floats | None]:
    """The one item, with a start that is open wherever any group's is; and the groups' starts."""
    if grouping.thetas is None:
        return items, None
    if items.thetas[0] is not None:
        raise InvalidRequest("give `theta` for all the groups or `thetas` for each, and not both")
    if len(grouping.thetas) != len(grouping.labels):
        raise InvalidTheta(
            f"thetas has {len(grouping.thetas):,} starts, and there are {len(grouping.labels):,} groups"
        )
    if len(set(map(len, grouping.thetas))) > 1:
        raise InvalidTheta("the starts in thetas differ in length")
    starts = np.array(grouping.thetas, np.float64)
    is_open = np.isnan(starts).sum(axis=0) > 0
    usual = [None if unknown else value for value, unknown in zip(starts[0].tolist(), is_open, strict=True)]
    return items._replace(thetas=[usual]), starts


def group_fits(items: Items, loss: Loss, options: FitOptions, grouping: Grouping) -> Work[GroupFits]:
    """`items` holds one. The back end's deadline is when the search stops."""
    items, own = _own_starts(grouping, items)
    batch = validate(items, loss, guess=True, scale=options.scale, matrices=True)
    if batch.refusals:
        raise batch.refusals.pop(0)
    method = method_for(loss, options.method, batch.has_priors)
    count = len(grouping.labels)
    tree = batch.trees[0]
    if own is not None and tree.spread and own.shape[1] <= tree.spread.extra:
        raise InvalidTheta("with parameters for each label, a start in thetas has an entry for each of those")

    def run(backend: Backend) -> Iterator[tuple[Sequence[int], GroupFits]]:
        backend = LabelledBackend(backend) if tree.spread else backend
        plan = Plan(method, options.settings, backend.deadline, options.rounds_for(bool(batch.guessed)))
        yield [0], _GroupFitter(batch, loss, options, grouping, own).fit(backend, plan)

    (passes, numbers), rows = options.size(batch), len(batch.split.rows)
    numbers = count * (numbers + 4 + (grouping.standard_errors - 1) * len(batch.thetas[0]))
    seconds = cost.running_seconds([tree], rows, loss.head, passes) + cost.cell_seconds(count, rows, passes)
    memory = cost.peak_bytes(0, rows, numbers, 0)
    return Work(seconds + cost.handling_seconds(0, numbers), memory, numbers, rows, {}, run)


class _GroupFitter:
    """The fits of a batch's one item to each group."""

    def __init__(
        self, batch: Batch, loss: Loss, options: FitOptions, grouping: Grouping, own: Floats | None
    ) -> None:
        self._batch = batch
        self._loss = loss
        self._options = options
        self._grouping = grouping
        self._own = own

    def _sets(self, backend: Backend, choice: RowChoice) -> RowSets:
        """One for each label that was asked for, which may be empty."""
        category, labels = self._grouping[:2]
        cells = cells_of(backend, rows_of(choice), [category])
        first, last = np.searchsorted(cells.codes[category], [labels.start, labels.stop])
        spans = np.zeros(len(labels), cells.rows.spans.dtype)
        spans["listed"] = cells.rows.spans["listed"][0]
        spans[cells.codes[category][first:last] - labels.start] = cells.rows.spans[first:last]
        return RowSets(spans, cells.rows.numbers)

    def fit(self, backend: Backend, plan: Plan) -> GroupFits:
        backend, later = self._options.backends(backend, plan.stop)
        batch, count = self._batch, len(self._grouping.labels)
        rows, held_out = batch.split
        sets = self._sets(backend, rows)
        if held_out is not None:
            sets = sets.followed_by(self._sets(backend, held_out))
        weights, faults = weigh(backend, sets, self._loss)
        refusals = {at % count: fault for at, fault in faults.items() if weights.observations[at]}
        model = Population(batch.trees, batch.thetas, sets, np.zeros(1, np.int64))
        one = FitProblem.of(Wave([0], model, weights).problem(backend, batch, self._loss), plan.method)
        size = len(one.roles)
        needing = (one.roles != HELD) & (one.limits.precisions == 0)
        enough = weights.observations[:count] >= max(len(np.unique(model.as_written()[1][needing])), 1)
        enough[list(refusals)] = False
        groups = np.flatnonzero(enough)
        step = max(_WORDS // (size + 1) ** 2, 1)
        waves = []
        for places in np.split(groups, range(step, len(groups), step)) if len(groups) else ():
            problem = self._on_groups(one, places)
            if self._options.scale:
                problem = problem.at(best_scaled(replace(problem, backend=later)))
            fitted = self._fitted(problem, plan)
            if len(late := places[fitted.stops == protocol.UNMEASURED]):
                refusals |= dict.fromkeys(late.tolist(), DeadlineExceeded(TOO_LATE))
                kept = np.flatnonzero(fitted.stops != protocol.UNMEASURED)
                problem, fitted, places = problem.take(kept), fitted.take(kept), places[kept]
            if len(places):
                validated = None
                if held_out is not None:
                    validated = np.where(weights.observations[places + count] > 0, places + count, NO_SET)
                problem = replace(problem, backend=later)
                found = with_extras(problem, validated, self._options, fitted, places.tolist())
                waves.append((found, self._errors(problem.at(found.population.thetas))))
        return GroupFits(batch.trees[0], size, weights.observations[:count], waves, refusals)

    def _on_groups(self, one: FitProblem, places: Ints) -> FitProblem:
        """The item on each of these groups' rows, at their starts."""
        theta, count = one.thetas.values, len(places)
        thetas = np.tile(theta, (count, 1))
        if self._own is not None:
            given = self._own[places]
            np.copyto(thetas[:, : given.shape[1]], given, where=~np.isnan(given))
        groups = Population(
            Repeated(self._batch.trees, count), Ragged.of_rows(thetas), one.population.rows, places
        )
        problem = one.rearranged(groups, one.weights, np.tile(np.arange(len(theta)), (count, 1)))
        if self._own is not None:
            # A fixed entry keeps each group's own start.
            problem = problem.holding((one.limits.low == one.limits.high) & (one.limits.low == theta))
        return problem.with_restarts(self._options.restarts_for(bool(self._batch.guessed)))

    def _fitted(self, problem: FitProblem, plan: Plan) -> Fitted:
        labelled, guessed = problem.population.labelled, guessed_entries(self._batch, 0)
        if not plan.rounds:
            return solve(problem, plan) if labelled else fit_each(problem, plan)
        if labelled:
            return Fitted.joined([search_labelled(group, guessed, plan) for group in problem.each()])
        return search_each(problem, guessed, plan, self._options.search == "global")

    def _errors(self, problem: Problem) -> Errors | None:
        if not self._grouping.standard_errors:
            return None
        found = covariances(problem, uses_sandwich(self._loss, False))
        return Errors(np.sqrt(found.variances), goodness_of_fit(problem, found.ranks))
