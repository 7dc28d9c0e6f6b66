"""The bootstrap: refits to rows that are drawn with replacement, and their percentiles."""

from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cells import cells_of
from srgrad_engine.backends.cost import fit_words
from srgrad_engine.backends.labelled import LabelledBackend
from srgrad_engine.backends.variances import VariancesBackend
from srgrad_engine.data.rows import RowSets
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.evaluation.columns import columns_read, table_of
from srgrad_engine.fitting.refits import WAVE_WORDS, refit
from srgrad_engine.losses.loss import Loss
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem

# A bootstrap in which more than this share of the refits fail says nothing.
_MOST_FAILED = 0.05


class _ListedRows:
    """Resamples as lists of the dataset's rows. Each stratum keeps its size."""

    def __init__(self, backend: Backend, strata: RowSets) -> None:
        self._backend, self._numbers = backend, strata.numbers
        repeats = strata.counts if len(strata) > 1 else 1
        self._firsts, self._counts = (np.repeat(strata.spans[field], repeats) for field in ("first", "count"))
        self.words = int(strata.counts.sum())

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Backend, RowSets]:
        drawn = self._firsts + (rng.random((count, self.words)) * self._counts).astype(np.int64)
        rows = self._numbers[drawn] if len(self._numbers) else drawn
        return self._backend, RowSets.lists(rows.ravel(), np.full(count, self.words))


class _CountedRows:
    """Resamples of rows whose weights count them: copies of the rows, with multinomial counts as weights."""

    def __init__(self, backend: Backend, one: Population, loss: Loss, strata: RowSets) -> None:
        schema, spread = backend.schema, one.trees[0].spread
        assert schema.weights is not None
        self._backend, self._loss, self._weights_column = backend, loss, schema.columns[schema.weights]
        rows = np.concatenate([strata[at] for at in range(len(strata))])
        self._columns = columns_read(backend, one.on_each(0, RowSets.of([rows])), loss)
        for category in spread.label_counts if spread else ():
            codes = backend.label_codes(rows, category).astype(np.float64)
            self._columns[schema.columns[schema.categories[category]]] = codes
        self._strata = np.split(self._columns[self._weights_column], np.cumsum(strata.counts)[:-1])
        self._rows, self.words = len(rows), len(rows) * len(schema.names)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Backend, RowSets]:
        columns = {column: np.tile(values, count) for column, values in self._columns.items()}
        columns[self._weights_column] = np.hstack(
            [self._counts(stratum, count, rng) for stratum in self._strata]
        ).ravel()
        return self._on(columns, count)

    def _on(self, columns: dict[int, Floats], count: int) -> tuple[Backend, RowSets]:
        local = self._backend.on_table(table_of(self._backend.schema, columns))
        return _with_labels(local), RowSets.ranges(self._rows * np.arange(count), np.full(count, self._rows))

    def _counts(self, weights: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Draw a stratum's weights, a row for each resample. They keep its total, which need not be whole."""
        self._backend.deadline.check()
        total = weights.sum()
        draws = int(np.clip(np.rint(total), 1, 2**53))
        counts = np.zeros((count, len(weights)))
        if total > 0:
            counts[:, weights > 0] = rng.multinomial(draws, weights[weights > 0] / total, count) * (
                total / draws
            )
        return counts


class _RedrawnEvents(_CountedRows):
    """Resamples of proportions or rates: each row keeps its total, and its events are drawn anew."""

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Backend, RowSets]:
        schema = self._backend.schema
        columns = {column: np.tile(values, count) for column, values in self._columns.items()}
        target, totals = schema.columns[schema.target], columns[self._weights_column]
        observed = np.where(totals > 0, columns[target], 0)
        if self._loss.formula.dispersion is None:
            trials = np.clip(np.rint(totals), 1, 2**53).astype(np.int64)
            columns[target] = rng.binomial(trials, observed) / trials
        else:
            columns[target] = rng.poisson(np.minimum(totals * observed, 2**53)) / np.where(
                totals > 0, totals, 1
            )
        return self._on(columns, count)


def percentiles(values: Floats, resamples: int, confidence: float) -> Floats:
    """An interval for each column of the resamples' `values`, unless too many are missing or not finite."""
    finite = np.isfinite(values)
    intervals, known = (
        np.full((values.shape[1], 2), np.nan),
        finite.sum(axis=0) >= (1 - _MOST_FAILED) * resamples,
    )
    if known.any():
        quantile = np.quantile if finite.all() else np.nanquantile
        levels = [(1 - confidence) / 2, (1 + confidence) / 2]
        intervals[known] = quantile(np.where(finite, values, np.nan)[:, known], levels, axis=0).T
    return intervals


@np.errstate(all="ignore")
def resampled_thetas(problem: Problem, resamples: int, seed: int) -> Floats:
    """Refit one item to resamples, and give a row for each that ends finite.

    Rows are drawn within each label and each target.
    """
    backend, one, loss = problem.backend, problem.population, problem.loss
    rows, spread, theta = one.rows[one.row_set[0]], one.trees[0].spread, one.thetas.values
    strata = cells_of(backend, rows, list(spread.label_counts)[:1]).rows if spread else RowSets.of([rows])
    strata = _by_target(backend, strata) if backend.schema.outputs > 1 else strata
    # Weights that average less than 1 are no counts, and a resample of their sum would be too small.
    weighted = loss.repeats_rows and "weights" in backend.schema.as_given
    counted = loss.formula.totals or (weighted and problem.total_weights >= problem.observations)
    if counted and one.systems[0]:
        raise InvalidRequest('a system has no bootstrap under weights that count rows; use "profile"')
    kind = _RedrawnEvents if loss.formula.totals else _CountedRows
    resampler = kind(backend, one, loss, strata) if counted else _ListedRows(backend, strata)
    rng, ends = np.random.default_rng(seed), []
    step = max(WAVE_WORDS // (resampler.words + (fit_words(len(theta)) if spread else 20 * len(theta))), 1)
    for done in range(0, resamples, step):
        backend.deadline.check()
        count = min(step, resamples - done)
        holder, sets = resampler.draw(count, rng)
        found = refit(problem.on_each(sets, holder), alike=True)
        ends.append(found.thetas.values.reshape(count, -1)[np.isfinite(found.losses)])
    return np.concatenate(ends)


def _by_target(backend: Backend, strata: RowSets) -> RowSets:
    """Split each stratum of a joint view into its rows of each target."""
    rows, count = np.concatenate([strata[at] for at in range(len(strata))]), backend.schema.outputs
    parts = count * np.repeat(np.arange(len(strata)), strata.counts) + rows // (backend.rows // count)
    return RowSets.lists(rows[np.argsort(parts, kind="stable")], np.unique(parts, return_counts=True)[1])


def _with_labels(backend: Backend) -> Backend:
    """Let a back end run parameters for each label. A target's variance is over all its labels."""
    if isinstance(backend, VariancesBackend):
        return replace(backend, inner=LabelledBackend(backend.inner))
    return LabelledBackend(backend)
