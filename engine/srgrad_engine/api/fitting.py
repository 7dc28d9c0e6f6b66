"""Fits, and what is found at their ends."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.api.describing import report_size
from srgrad_engine.api.evaluating import Evaluated, evaluated
from srgrad_engine.api.work import Work, each_wave, places_of, work_of
from srgrad_engine.arrays import Flags, Ints
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest, detached
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.plan import Plan, method_for
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.scale import best_scaled
from srgrad_engine.fitting.solve import solve
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import NONLINEAR
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.search.labelled import search_labelled
from srgrad_engine.search.rounds import (
    MOST_ROUNDS,
    PASSES_A_ROUND,
    SAMPLED_ROWS,
    SECONDS_A_ROUND,
    USUAL_ROUNDS,
)
from srgrad_engine.uncertainty.report import Reports, Uncertainty, report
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


class FitResults(NamedTuple):
    """Fits, the population at their thetas, and what else was asked for. `validation_losses` is by item.

    `places` are the items' in the request.
    """

    places: list[int]
    fitted: Fitted
    population: Population
    evaluated: Evaluated | None
    validation_losses: dict[int, float]
    reports: Reports | None


def fits(items: Items, loss: Loss, options: FitOptions) -> Work[FitResults]:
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

    def run(backend: Backend) -> Iterator[tuple[Sequence[int], FitResults]]:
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
                problem = wave.problem(holder, batch, self._loss)
                self._local_fits[wave.positions[0]] = self._fit(problem, wave, searching=False)

    def finish(self, backend: Backend, wave: Wave) -> tuple[Wave, FitResults]:
        """Fit a wave, and find what else was asked for. An item that the time did not reach is refused."""
        batch = self._batch
        problem = wave.problem(backend, batch, self._loss)
        fitted = self._fit(problem, wave, searching=True)
        if len(late := np.flatnonzero(fitted.stops == protocol.UNMEASURED)):
            for item in late.tolist():
                batch.refusals[batch.places[wave.positions[item]]] = DeadlineExceeded(TOO_LATE)
            measured = np.flatnonzero(fitted.stops != protocol.UNMEASURED)
            wave, problem, fitted = wave.take(measured), problem.take(measured), fitted.take(measured)
        return wave, with_extras(problem, wave.held_out, self._options, fitted, places_of(batch, wave))

    def _fit(self, problem: Problem, wave: Wave, searching: bool) -> Fitted:
        """Priors may change the method, so the items that have them are fitted apart."""
        options = self._options
        wave.population.kept = {}
        if options.scale:
            problem = problem.at(best_scaled(problem))
        problem = replace(problem, backend=options.backends(problem.backend, self._stop)[0])
        local = self._local_fits.pop(wave.positions[0], None)
        if not self._batch.has_priors:
            return self._fit_alike(problem, wave.positions, local, searching)
        has_priors = np.bincount(problem.thetas.owners, problem.limits.precisions, problem.count) > 0
        parts = [np.flatnonzero(has_priors == kind) for kind in np.unique(has_priors)]
        ends = [
            self._fit_alike(
                problem.take(items), wave.take(items).positions, local and local.take(items), searching
            )
            for items in parts
        ]
        return Fitted.joined(ends).take(np.argsort(np.concatenate(parts)))

    def _fit_alike(
        self, items: Problem, positions: Sequence[int], local: Fitted | None, searching: bool
    ) -> Fitted:
        """Fit items that take one method. `local` has their local fits, if those were made beforehand."""
        options = self._options
        plan = Plan(method_for(self._loss, options.method, items.has_priors), options.settings, self._stop)
        problem = FitProblem.of(items, plan.method)
        guessed: Flags = np.fromiter(map(self._batch.guessed.__contains__, positions), np.bool_)
        problem.restarts[:] = np.where(guessed, options.restarts_for(True), options.restarts_for(False))
        rounds = np.where(guessed, options.rounds_for(True), options.rounds_for(False))
        if rounds.any():
            rounds *= np.bincount(problem.thetas.owners, problem.roles == NONLINEAR, problem.count) > 0
        if not searching and options.restarts is None:
            problem.restarts[guessed & (rounds > 0)] = _RESTARTS_OF_A_GUESS
        if not searching or not rounds.any():
            return local or solve(problem, plan)
        fitted = local or Fitted.unmeasured(problem.thetas)
        if not local and len(plain := np.flatnonzero(rounds == 0)):
            fitted.put(plain, solve(problem.take(plain), plan))
        for item in np.flatnonzero(rounds)[:, None]:
            if local and plan.stop.remaining < 0:
                fitted.stops[item[fitted.stops[item] != protocol.UNMEASURED]] = protocol.DEADLINE
                continue
            unknown = guessed_entries(self._batch, positions[item[0]])
            found = search_labelled(problem.take(item), unknown, plan._replace(rounds=int(rounds[item[0]])))
            fitted.put(
                item, Fitted.joined([found, fitted.take(item)]).best() if found.timed_out[0] else found
            )
        return fitted


def guessed_entries(batch: Batch, position: int) -> Flags:
    """For each entry of an item's start, whether nobody gave it."""
    return np.isin(np.arange(len(batch.thetas[position])), batch.guessed.get(position, []))


def with_extras(
    problem: Problem, held_out: Ints | None, options: FitOptions, fitted: Fitted, places: list[int]
) -> FitResults:
    """Add to these fits what the options ask for at their thetas. `held_out` is as a `Wave` has it."""
    problem = problem.at(fitted.thetas)
    at_the_end, validation_losses, reported = None, {}, None
    if options.scale:
        # As an evaluation finds them, so that the two agree to the bit.
        problem = problem.at(best_scaled(problem))
        fitted = fitted._replace(thetas=problem.thetas, losses=evaluate(problem).losses)
    if options.gradient or options.explained:
        at_the_end = evaluated(problem, options.gradient, options.explained)
    if held_out is not None:
        items = np.flatnonzero(held_out != NO_SET)
        validating = replace(problem.population.take(items), row_set=held_out[items])
        losses = evaluate(
            Problem.unlimited(problem.backend, validating, problem.loss, problem.weights)
        ).losses
        validation_losses = dict(zip(items.tolist(), losses.tolist(), strict=True))
    if options.confidence and problem.count:
        reported = report(problem, Uncertainty(options.confidence))
    return FitResults(places, fitted, problem.population, at_the_end, validation_losses, reported)
