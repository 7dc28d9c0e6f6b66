"""Fits, and what is found at their ends."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.analysis.evaluate import evaluate, with_priors
from srgrad_engine.analysis.fit import Fitted, Plan, method_for, roles_of
from srgrad_engine.analysis.report import Reports, Uncertainty, report
from srgrad_engine.analysis.scale import best_scaled
from srgrad_engine.analysis.search import (
    MOST_ROUNDS,
    PASSES_A_ROUND,
    SAMPLED_ROWS,
    SECONDS_A_ROUND,
    USUAL_ROUNDS,
    best_of,
)
from srgrad_engine.analysis.solve import solve, solve_globally
from srgrad_engine.api.describing import report_size
from srgrad_engine.api.evaluating import Evaluated, evaluated
from srgrad_engine.api.work import Work, each_wave, places_of, work_of
from srgrad_engine.arrays import Flags, Ints
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest, detached
from srgrad_engine.fitting import state
from srgrad_engine.fitting.fits import Limits, Settings, Starts
from srgrad_engine.fitting.roles import NONLINEAR
from srgrad_engine.losses.loss import Loss
from srgrad_engine.population import Population
from srgrad_engine.validation import Batch, Items, validate
from srgrad_engine.waves import NO_SET, Wave

# After the search has stopped, a fit has so many seconds to measure what it has reached.
_GRACE = 1.0
_RESTARTS_OF_A_GUESS = 4
# One round of the search costs many times a short fit, so `auto` takes one for each ten steps beyond thirty.
_STEPS_WITHOUT_A_ROUND, _STEPS_A_ROUND = 30, 10
TOO_LATE = "the timeout passed before this item's start could be evaluated"


class FitOptions(NamedTuple):
    """How to fit, and what to find at each fitted theta, which may take `extra_seconds` after the deadline.

    `search` is "local", "global" or "auto". There is a report if there is a `confidence` for its intervals.
    """

    method: str
    search: str
    settings: Settings
    restarts: int | None
    scale: bool
    gradient: bool
    explained: bool
    confidence: float | None
    extra_seconds: float

    def rounds_for(self, guessed: bool) -> int:
        """The most rounds of the global search, for an item whose start was `guessed` or was given."""
        if self.search != "auto" or not guessed or self.restarts is not None:
            return MOST_ROUNDS if self.search == "global" else 0
        rounds = math.ceil((self.settings.max_iterations - _STEPS_WITHOUT_A_ROUND) / _STEPS_A_ROUND)
        return min(max(rounds, 0), MOST_ROUNDS)

    def restarts_for(self, guessed: bool) -> int:
        """A guessed start that gets no global search gets restarts in its place."""
        if self.restarts is not None:
            return self.restarts
        return _RESTARTS_OF_A_GUESS if guessed and not self.rounds_for(guessed) else 0

    def backends(self, backend: Backend, stop: Deadline) -> tuple[Backend, Backend]:
        """For fits that `stop` searching then, and for what follows them, which has time of its own."""
        grace = stop.extended(_GRACE)
        return backend.until(grace), backend.until(grace.extended(self.extra_seconds))

    def usual_rounds(self, batch: Batch) -> int:
        """About how many rounds the searches of a batch take in all."""
        counts = {True: len(batch.guessed), False: len(batch.trees) - len(batch.guessed)}
        return sum(count * min(self.rounds_for(guessed), USUAL_ROUNDS) for guessed, count in counts.items())

    def size(self, batch: Batch) -> tuple[float, int]:
        """The passes and the numbers of a batch of such fits. An entry's name counts as a number."""
        passes, numbers = report_size(batch, Uncertainty(self.confidence)) if self.confidence else (0, 0)
        passes += cost.fit_passes(self.settings.max_iterations, 1 + self.restarts_for(bool(batch.guessed)))
        sampled = SAMPLED_ROWS / max(len(batch.split.rows), SAMPLED_ROWS)
        searching = PASSES_A_ROUND * sampled * self.usual_rounds(batch) / max(len(batch.trees), 1)
        return passes + searching, numbers + (2 + self.gradient) * len(batch.thetas.values)


class Fits(NamedTuple):
    """Fits, the population at their thetas, and what else was asked for. `validation_losses` is by item.

    `places` are the items' in the request.
    """

    places: list[int]
    fitted: Fitted
    population: Population
    evaluated: Evaluated | None
    validation_losses: dict[int, float]
    reports: Reports | None


def fits(items: Items, loss: Loss, options: FitOptions) -> Work[Fits]:
    """The back end's deadline is when the search stops."""
    method_for(loss, options.method, False)
    batch = validate(items, loss, guess=True, scale=options.scale, matrices=True)
    try:
        method_for(loss, options.method, batch.has_priors)
    except InvalidRequest as refusal:
        refused = {batch.places[at] for at, box in batch.boxes.items() if any(entry[3] for entry in box)}
        trees = [detached(refusal) if place in refused else tree for place, tree in enumerate(items.trees)]
        return fits(items._replace(trees=trees), loss, options)
    fitter = _Fitter(batch, loss, options)
    work = work_of(batch, loss, *options.size(batch), fitter.finish, True)

    def run(backend: Backend) -> Iterator[tuple[Sequence[int], Fits]]:
        fitter.begin(backend)
        return work.run(options.backends(backend, backend.deadline)[1])

    return replace(work, seconds=work.seconds + SECONDS_A_ROUND * options.usual_rounds(batch), run=run)


class _Fitter:
    """Fits a batch, so that each item ends as it would alone unless the deadline passes."""

    def __init__(self, batch: Batch, loss: Loss, options: FitOptions) -> None:
        self._batch, self._loss, self._options = batch, loss, options
        self._stop = Deadline()
        # By the first position of a wave.
        self._local_fits: dict[int, Fitted] = {}

    def begin(self, backend: Backend) -> None:
        """If searches could use up the time, every item gets a local fit before any of them."""
        batch, options, self._stop = self._batch, self._options, backend.deadline
        if len(batch.trees) > 1 and options.usual_rounds(batch) and math.isfinite(self._stop.remaining):
            for holder, wave in each_wave(options.backends(backend, self._stop)[1], batch, self._loss, True):
                self._local_fits[wave.positions[0]] = self._fit(holder, wave, searching=False)

    def finish(self, backend: Backend, wave: Wave) -> tuple[Wave, Fits]:
        """The wave's fits, with what else was asked for. An item that the time did not reach is refused."""
        batch = self._batch
        fitted = self._fit(backend, wave, searching=True)
        if len(late := np.flatnonzero(fitted.stops == state.UNMEASURED)):
            for item in late.tolist():
                batch.refusals[batch.places[wave.positions[item]]] = DeadlineExceeded(TOO_LATE)
            measured = np.flatnonzero(fitted.stops != state.UNMEASURED)
            wave, fitted = wave.take(measured), fitted.take(measured)
        places = places_of(batch, wave)
        return wave, with_extras(backend, wave, wave.limits(batch), self._loss, self._options, fitted, places)

    def _fit(self, later: Backend, wave: Wave, searching: bool) -> Fitted:
        """Priors may change the method, so the items that have them are fitted apart."""
        batch, options, loss = self._batch, self._options, self._loss
        population, limits = wave.population, wave.limits(batch)
        population.kept = {}
        if options.scale:
            population = best_scaled(later, population, loss, wave.weights)
        backend = options.backends(later, self._stop)[0]
        earlier = self._local_fits.pop(wave.positions[0], None)
        kinds: list[tuple[bool, Ints]] = [(False, np.arange(len(population)))]
        if batch.has_priors:
            has_priors = np.bincount(population.thetas.owners, limits.precisions, len(population)) > 0
            kinds = [(kind, np.flatnonzero(has_priors == kind)) for kind in np.unique(has_priors).tolist()]
        ends = []
        for priors, items in kinds:
            some = population if len(kinds) == 1 else population.take(items)
            own = limits if len(kinds) == 1 else limits.take(population.thetas.places(items))
            plan = Plan(loss, method_for(loss, options.method, priors), options.settings, self._stop)
            starts = Starts.of(own, roles_of(some, loss, own.low, own.high, plan.method), len(some))
            part = Wave([wave.positions[item] for item in items.tolist()], some, wave.weights)
            ends.append(
                self._fit_alike(backend, part, starts, plan, earlier and earlier.take(items), searching)
            )
        order = np.argsort(np.concatenate([items for _, items in kinds]))
        return ends[0] if len(ends) == 1 else Fitted.joined(ends).take(order)

    def _fit_alike(
        self, backend: Backend, wave: Wave, starts: Starts, plan: Plan, local: Fitted | None, searching: bool
    ) -> Fitted:
        """Items that take one method. `local` has their local fits, if those were made beforehand."""
        options, population = self._options, wave.population
        guessed: Flags = np.fromiter(map(self._batch.guessed.__contains__, wave.positions), np.bool_)
        starts.restarts[:] = np.where(guessed, options.restarts_for(True), options.restarts_for(False))
        rounds = np.where(guessed, options.rounds_for(True), options.rounds_for(False))
        if rounds.any():
            rounds *= np.bincount(population.thetas.owners, starts.roles == NONLINEAR, len(population)) > 0
        if not searching and options.restarts is None:
            starts.restarts[guessed & (rounds > 0)] = _RESTARTS_OF_A_GUESS
        if not searching or not rounds.any():
            return local or solve(backend, population, wave.weights, starts, plan)
        fitted = local or Fitted.unmeasured(population.thetas)
        if not local and len(plain := np.flatnonzero(rounds == 0)):
            own = starts.take(population.thetas, plain)
            fitted.put(plain, solve(backend, population.take(plain), wave.weights, own, plan))
        for item in np.flatnonzero(rounds)[:, None]:
            if local and plan.stop.remaining < 0:
                fitted.stops[item[fitted.stops[item] != state.UNMEASURED]] = state.DEADLINE
                continue
            found = solve_globally(
                backend,
                population.take(item),
                wave.weights,
                starts.take(population.thetas, item),
                [self._batch.guessed.get(wave.positions[item[0]], [])],
                plan._replace(rounds=int(rounds[item[0]])),
            )
            cut_short = found.stops[0] in (state.DEADLINE, state.UNMEASURED)
            fitted.put(item, best_of(Fitted.joined([found, fitted.take(item)])) if cut_short else found)
        return fitted


def with_extras(
    backend: Backend,
    wave: Wave,
    limits: Limits,
    loss: Loss,
    options: FitOptions,
    fitted: Fitted,
    places: list[int],
) -> Fits:
    population, weights = wave.population.at(fitted.thetas), wave.weights
    at_the_end, validation_losses, reported = None, {}, None
    if options.scale:
        # As an evaluation finds them, so that the two agree to the bit.
        population = best_scaled(backend, population, loss, weights)
        found = with_priors(evaluate(backend, population, loss, weights, False), population.thetas, limits)
        fitted = fitted._replace(thetas=population.thetas, losses=found.losses)
    if options.gradient or options.explained:
        at_the_end = evaluated(
            backend, population, loss, weights, limits, options.gradient, options.explained
        )
    if wave.held_out is not None:
        items = np.flatnonzero(wave.held_out != NO_SET)
        held_out = population.take(items)
        held_out.row_set = wave.held_out[items]
        losses = evaluate(backend, held_out, loss, weights, False).losses
        validation_losses = dict(zip(items.tolist(), losses.tolist(), strict=True))
    if options.confidence and len(population):
        reported = report(backend, population, loss, weights, limits, Uncertainty(options.confidence))
    return Fits(places, fitted, population, at_the_end, validation_losses, reported)
