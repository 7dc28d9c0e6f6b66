"""Fits, and what is found at their ends."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.analysis.evaluate import evaluate, with_priors
from srgrad_engine.analysis.fit import Fitted, Plan, method_for, roles_of
from srgrad_engine.analysis.report import Reports, Uncertainty, report
from srgrad_engine.analysis.scale import best_scaled
from srgrad_engine.analysis.search import SAMPLED_ROWS, USUAL_PASSES
from srgrad_engine.analysis.solve import solve, solve_globally
from srgrad_engine.api.describing import report_size
from srgrad_engine.api.evaluating import Evaluated, evaluated
from srgrad_engine.api.work import Work, work_of
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.fitting import state
from srgrad_engine.fitting.fits import Limits, Settings, Starts
from srgrad_engine.losses.loss import Loss
from srgrad_engine.population import Population
from srgrad_engine.validation import Batch, Items, validate
from srgrad_engine.waves import NO_SET, Wave

# After the search has stopped, a fit has so many seconds to measure what it has reached.
_GRACE = 1.0
_RESTARTS_OF_A_GUESS = 4
TOO_LATE = "the timeout passed before this item's start could be evaluated"


class FitOptions(NamedTuple):
    """How to fit, and what to find at each fitted theta, which may take `extra_seconds` after the deadline.

    `search` is "local" or "global", or "auto" for a global search where a start is not given and there are no
    `restarts`. There is a report if there is a `confidence` for its intervals.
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

    def is_global(self, guessed: bool) -> bool:
        return self.search == "global" or (self.search == "auto" and guessed and self.restarts is None)

    def restarts_for(self, guessed: bool) -> int:
        if self.restarts is not None:
            return self.restarts
        return _RESTARTS_OF_A_GUESS if guessed and not self.is_global(guessed) else 0

    def backends(self, backend: Backend) -> tuple[Backend, Backend]:
        """For the fits, and for what follows them, which costs little beside them and has time of its own."""
        grace = backend.deadline.extended(_GRACE)
        return backend.until(grace), backend.until(grace.extended(self.extra_seconds))

    def size(self, batch: Batch) -> tuple[int, int]:
        """The passes and the numbers of a batch of such fits. An entry's name counts as a number."""
        passes, numbers = report_size(batch, Uncertainty(self.confidence)) if self.confidence else (0, 0)
        passes += cost.fit_passes(self.settings.max_iterations, 1 + self.restarts_for(bool(batch.guessed)))
        if self.is_global(bool(batch.guessed)):
            passes += USUAL_PASSES * SAMPLED_ROWS // max(len(batch.split.rows), SAMPLED_ROWS)
        return passes, numbers + (2 + self.gradient) * len(batch.thetas.values)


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
    batch = validate(items, loss, guess=True, scale=options.scale, matrices=True)
    method = method_for(loss, options.method, batch.has_priors)

    def answer(backend: Backend, wave: Wave) -> tuple[Wave, Fits]:
        plan = Plan(loss, method, options.settings, backend.deadline)
        backend, later = options.backends(backend)
        population, limits = wave.population, wave.limits(batch)
        population.kept = {}
        if options.scale:
            population = best_scaled(later, population, loss, wave.weights)
        starts = Starts.of(
            limits, roles_of(population, loss, limits.low, limits.high, method), len(population)
        )
        guessed_any = np.fromiter(map(batch.guessed.__contains__, wave.positions), np.bool_)
        starts.restarts[:] = np.where(guessed_any, options.restarts_for(True), options.restarts_for(False))
        if options.is_global(bool(batch.guessed)):
            guessed = [batch.guessed.get(position, []) for position in wave.positions]
            fitted = solve_globally(backend, population, wave.weights, starts, guessed, plan)
        else:
            fitted = solve(backend, population, wave.weights, starts, plan)
        if len(late := np.flatnonzero(fitted.stops == state.UNMEASURED)):
            for item in late.tolist():
                batch.refusals[batch.places[wave.positions[item]]] = DeadlineExceeded(TOO_LATE)
            measured = np.flatnonzero(fitted.stops != state.UNMEASURED)
            wave, fitted = wave.take(measured), fitted.take(measured)
            limits = wave.limits(batch)
        places = [batch.places[position] for position in wave.positions]
        return wave, with_extras(later, wave, limits, loss, options, fitted, places)

    return work_of(batch, loss, *options.size(batch), answer, True)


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
