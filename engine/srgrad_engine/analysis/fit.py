"""Fitting a population: which query answers each question of the method."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from srgrad_engine.analysis.weights import Weights
from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.backends.base import GRAM, QR, SUM, Backend, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest
from srgrad_engine.fitting import state
from srgrad_engine.fitting.fits import Fits, Settings, Starts
from srgrad_engine.fitting.roles import HELD, LINEAR, NONLINEAR, find_roles
from srgrad_engine.losses.loss import Loss
from srgrad_engine.population import Population


class Fitted(NamedTuple):
    """Where each fit ended, and why. `stops` and each entry's `doubts` are those of `fitting.state`."""

    thetas: Ragged
    doubts: Ragged
    losses: Floats
    iterations: Ints
    evaluations: Ints
    stops: Ints
    ranks: Ints

    @classmethod
    def unmeasured(cls, thetas: Ragged) -> "Fitted":
        """Fits from these thetas that have not begun."""
        iterations, evaluations, ranks = np.zeros((3, len(thetas)), np.int64)
        losses, stops = np.full(len(thetas), np.nan), np.full(len(thetas), state.UNMEASURED)
        starts = Ragged(thetas.values.copy(), thetas.offsets)
        return cls(starts, Ragged.zeros(thetas.lengths), losses, iterations, evaluations, stops, ranks)

    def take(self, items: Ints) -> "Fitted":
        return Fitted._make(column.take(items) for column in self)

    def put(self, items: Ints, found: "Fitted") -> None:
        """In place of these items' results."""
        entries = self.thetas.places(items)
        self.thetas.values[entries] = found.thetas.values
        self.doubts.values[entries] = found.doubts.values
        for column, values in zip(self[2:], found[2:], strict=True):
            column[items] = values

    @classmethod
    def joined(cls, parts: Sequence["Fitted"]) -> "Fitted":
        thetas, doubts, *columns = zip(*parts, strict=True)
        return cls(Ragged.joined(thetas), Ragged.joined(doubts), *map(np.concatenate, columns))


class Plan(NamedTuple):
    """How to fit, when to `stop` searching, and the most `rounds` that a global search may take."""

    loss: Loss
    method: int
    settings: Settings
    stop: Deadline
    rounds: int = 0

    def with_steps(self, most: int) -> "Plan":
        steps = min(most, self.settings.max_iterations)
        return self._replace(settings=self.settings._replace(max_iterations=steps))


def method_for(loss: Loss, name: str, priors: bool) -> int:
    """Beside priors, a likelihood whose variance is estimated is no sum of squares."""
    squares = loss.residual is not None and (loss.formula.likelihood or not priors)
    if name == "auto":
        return state.LM if squares else state.LBFGS
    if name == "lm" and not squares:
        which = f"{loss.name} with priors and no sigma" if loss.residual else loss.name
        raise InvalidRequest(f'lm needs a least-squares loss, which {which} is not; use "lbfgs" or "auto"')
    return {"lm": state.LM, "lbfgs": state.LBFGS, "adam": state.ADAM}[name]


def roles_of(population: Population, loss: Loss, low: Floats, high: Floats, method: int) -> Floats:
    """Of each entry of the thetas. To `lm`, a parameter is linear only if it is so in the residual too."""
    if population.labelled:
        written, owners = population.as_written()
        movable = np.bincount(owners, low < high).astype(np.float64)
        return np.where(low < high, roles_of(written, loss, 0 * movable, movable, method)[owners], HELD)
    tapes, offsets = population.tapes()
    roles = find_roles(tapes, offsets, population.thetas.offsets, low, high)
    if loss.formula.curved and method == state.LM:
        roles[roles == LINEAR] = NONLINEAR
    if loss.reads_theta:
        roles[population.read_by(loss.head) & (low < high)] = NONLINEAR
    return roles


def _queries(method: int, loss: Loss, sampled: bool) -> dict[int, Query]:
    queries = {state.VALUE: Query(loss.head, VALUE_ONLY, SUM)}
    residual = loss.residual or loss.stand_in.residual
    assert residual is not None
    if method == state.LM:
        queries[state.PRODUCTS] = Query(residual, BY_THETA, GRAM)
    else:
        queries[state.GRADIENT] = Query(loss.head, BY_THETA, SUM)
    if method != state.ADAM:
        queries[state.TRIANGLE] = Query(residual, BY_THETA, QR)
    elif sampled:
        queries[state.SAMPLE_GRADIENT] = queries[state.GRADIENT]
    return queries


def fit(backend: Backend, population: Population, weights: Weights, starts: Starts, plan: Plan) -> Fitted:
    """A start whose loss is unknown at the back end's deadline is UNMEASURED."""
    (loss, method, settings, stop, _), rows = plan, population.row_counts
    fits = Fits(
        method, settings, loss.formula, population.thetas, starts, rows, weights.total[population.row_set]
    )
    with suppress(DeadlineExceeded):
        backend.fit(population, _queries(method, loss, settings.batch_size < rows.max()), fits, stop)
    states = fits.states
    thetas = fits.vectors("best")
    doubts = fits.vectors("best_doubts")
    cut_short = np.where(states["evaluations"] > 0, state.DEADLINE, state.UNMEASURED)
    stops = np.where(states["question"] == state.FINISHED, states["stop"], cut_short)
    on_a_bound = (thetas.values == starts.low) | (thetas.values == starts.high)
    doubts.values[on_a_bound & (starts.roles != HELD)] = state.AT_BOUND
    counts = states["iterations"], states["evaluations"]
    return Fitted(thetas, doubts, states["loss"], *counts, stops, states["rank"])
