"""Fits on samples that come near those on all the rows, even where a few rows hold much of the loss."""

from dataclasses import replace

import numpy as np

from srgrad_engine.api.fit_pipeline import FitOptions, FitTask, fit_all
from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.data.rows import RowSets
from srgrad_engine.deadline import Deadline
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS, columns_read, table_of
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.evaluation.predict import predict
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.weights import weigh

_SAMPLED_ROWS = 1500
# Rows are heavy if so many of them hold this share of a loss. Those of the few leading fits are tried for
# all.
_HEAVY_ROWS, _HEAVY_SHARE, _LEADERS = 300, 0.25, 3
_MOST_MENDED = 30
_NO_ROWS = np.empty(0, np.int64)


def least(losses: Floats, count: int) -> Ints:
    """The places of so many of the least losses. Those that are not finite come last."""
    return np.argsort(np.where(np.isfinite(losses), losses, np.inf), kind="stable")[:count]


def _heat(task: FitTask, sample: Population, options: FitOptions, stop: Deadline) -> Fitted:
    """Fit the items on the rows that they have in a `sample`."""
    whole = task.problem
    problem = replace(whole, population=sample, weights=weigh(whole.backend, sample.rows, whole.loss)[0])
    # Priors weigh as much against the sample as against all the rows.
    shares = (sample.row_counts / whole.population.row_counts)[whole.thetas.owners]
    return fit_all(
        task._replace(problem=problem.with_precisions(shares * whole.limits.precisions)), options, stop
    )


def _heavy_rows(fits: Problem) -> Ints:
    """The few rows that hold much of the loss of fits that share their rows, or leave it undefined."""
    some = fits.population.thinned(MOST_SCANNED_ROWS)
    terms = predict(fits.backend, some, fits.loss.head).values.reshape(fits.count, -1)
    finite = np.where(np.isfinite(terms), terms, 0)
    finite -= np.minimum(finite.min(axis=1, keepdims=True), 0)
    shares = np.where(np.isfinite(terms), finite / (finite.sum(axis=1, keepdims=True) + 1e-300), 1).mean(
        axis=0
    )
    heavy = np.argpartition(shares, -_HEAVY_ROWS)[-_HEAVY_ROWS:]
    return (
        some.rows.at(np.zeros(1, np.int64), heavy[None]).numbers
        if shares[heavy].sum() > _HEAVY_SHARE
        else _NO_ROWS
    )


def _weighted_heat(task: FitTask, usual: Ints, heavy: Ints, options: FitOptions, stop: Deadline) -> Fitted:
    """Fit on a small table, in which each heavy row counts once and the `usual` ones stand for the rest."""
    whole, usual = task.problem, np.setdiff1d(usual, heavy)
    rows, first = np.append(heavy, usual), np.zeros(whole.count, np.int64)
    listed = Population(whole.population.trees, whole.thetas, RowSets.of([rows]), first)
    columns, schema = columns_read(whole.backend, listed, whole.loss), whole.backend.schema.with_weights
    weights = np.repeat(
        [1, (whole.population.row_counts[0] - len(heavy)) / max(len(usual), 1)], [len(heavy), len(usual)]
    )
    columns[schema.columns[str(schema.weights)]] = weights * columns.get(
        schema.columns[str(schema.weights)], 1
    )
    backend, sets, loss = (
        whole.backend.on_table(table_of(schema, columns)),
        RowSets.of([range(len(rows))]),
        whole.loss.on(schema),
    )
    problem = Problem(backend, replace(listed, rows=sets), loss, weigh(backend, sets, loss)[0], whole.limits)
    return fit_all(task._replace(problem=problem), options, stop)


def _refined(
    task: FitTask, first: Fitted, usual: Ints, hopeful: int, options: FitOptions, stop: Deadline
) -> Fitted:
    """Fit again with the leaders' heavy rows, and then so many `hopeful` items with their own too."""
    whole = task.problem
    heavy = _heavy_rows(whole.at(first.thetas).take(least(first.losses, _LEADERS)))
    fitted = _weighted_heat(task, usual, heavy, options, stop) if len(heavy) else first
    promising = least(fitted.losses, hopeful)
    fitted.losses[:] = evaluate(whole.at(fitted.thetas)).losses
    # A fit that does well on the sample alone may have a pole, or leave its domain, on rows that it never
    # saw.
    items = np.setdiff1d(promising, least(fitted.losses, hopeful))[:_MOST_MENDED]
    own = [_heavy_rows(whole.at(fitted.thetas).take(item)) for item in items[:, None]]
    if len(items := items[np.flatnonzero(list(map(len, own)))]):
        some = task.take(items)
        again = _weighted_heat(some, usual, np.unique(np.concatenate([heavy, *own])), options, stop)
        again.losses[:] = evaluate(some.problem.at(again.thetas)).losses
        better = np.flatnonzero(np.isfinite(again.losses) & ~(fitted.losses[items] <= again.losses))
        fitted.go_on(items[better], again.take(better))
    return fitted


@np.errstate(all="ignore")
def heats(task: FitTask, hopeful: int, options: FitOptions, stop: Deadline) -> Fitted:
    """Fit each item on samples, and give its loss on all its rows. Without one it goes back to its start."""
    whole, sample = task.problem, task.problem.population.thinned(_SAMPLED_ROWS)
    fitted = _heat(task, sample, options, stop)
    is_plain = not (sample.labelled or sample.systems.any() or whole.backend.schema.outputs > 1)
    if is_plain and len(sample.rows) == 1 and whole.population.row_counts[0] > 2 * _SAMPLED_ROWS:
        fitted = _refined(task, fitted, np.asarray(sample.rows[0]), hopeful, options, stop)
    else:
        fitted.losses[:] = evaluate(whole.at(fitted.thetas)).losses
    if len(lost := np.flatnonzero(~np.isfinite(fitted.losses))):
        starts = whole.take(lost).clipped()
        fitted.thetas.values[whole.thetas.places(lost)] = starts.thetas.values
        fitted.losses[lost] = evaluate(starts).losses
    return fitted
