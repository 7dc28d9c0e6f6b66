"""A fit of each item of a request."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap

import numpy as np

from srgrad_engine.api.fit_pipeline import TOO_LATE, FitOptions, FitResults, FitTask, finish_fits, fit_all
from srgrad_engine.api.racing import race
from srgrad_engine.api.work import Work, each_wave, places_of, work_of
from srgrad_engine.arrays import Flags
from srgrad_engine.backends.base import Backend
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest, detached
from srgrad_engine.fitting.plan import method_for
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers.protocol import DROPPED
from srgrad_engine.search.rounds import SECONDS_A_ROUND
from srgrad_engine.validation import Batch, Items
from srgrad_engine.waves import Wave


def fits(items: Items, loss: Loss, options: FitOptions, keep: int | None = None) -> Work[FitResults]:
    """Check and price the fits. Each ends as it would alone, unless the back end's deadline stops it.

    If there are more than to `keep`, they race, and only so many are finished.
    """
    method_for(loss, options.method, False)
    batch = options.validated(items, loss)
    try:
        method_for(loss, options.method, batch.has_priors)
    except InvalidRequest as refusal:
        refused = {batch.places[at] for at, box in batch.boxes.items() if any(entry[3] for entry in box)}
        trees = [detached(refusal) if place in refused else tree for place, tree in enumerate(items.trees)]
        return fits(items._replace(trees=trees), loss, options, keep)
    stop, local_fits = Deadline(), dict[int, Fitted]()

    def task_of(backend: Backend, wave: Wave) -> FitTask:
        problem = wave.problem(backend, batch, loss)
        return FitTask(problem, guessed_entries(batch, wave), wave.held_out, places_of(batch, wave), False)

    def answer(backend: Backend, wave: Wave) -> tuple[Wave, FitResults]:
        task, local = task_of(backend, wave), local_fits.pop(wave.positions[0], None)
        measured, results = finish_fits(
            task, fit_all(task, options, stop, local), options, stop, batch.refusals
        )
        return wave if len(measured) == len(wave.positions) else wave.take(measured), results

    work = work_of(batch, loss, *options.size(batch), answer, True, options.uncertainty)

    def raced(backend: Backend, keep: int) -> Iterator[tuple[Sequence[int], FitResults]]:
        def tasks() -> Iterator[FitTask]:
            return starmap(task_of, each_wave(backend, batch, loss, True))

        # The a and b of a dropped item stay those that it reached.
        brief = options._replace(uncertainty=None, prune=False, scale=False)
        for task, fitted in zip(tasks(), race(tasks, options, keep, stop), strict=True):
            dropped = fitted.stops == DROPPED
            for some, asked in ((np.flatnonzero(~dropped), options), (np.flatnonzero(dropped), brief)):
                if len(some):
                    results = finish_fits(task.take(some), fitted.take(some), asked, stop, batch.refusals)[1]
                    yield results.places, results

    def in_waves(backend: Backend) -> Iterator[tuple[Sequence[int], FitResults]]:
        # If searches could use up the time, every item gets a local fit before any of them.
        if len(batch.trees) > 1 and options.usual_rounds(batch) and math.isfinite(stop.remaining):
            for holder, wave in each_wave(backend, batch, loss, True):
                local_fits[wave.positions[0]] = fit_all(task_of(holder, wave), options, stop, searching=False)
                if stop.remaining < 0:
                    break
        yield from work.run(backend)

    def run(backend: Backend) -> Iterator[tuple[Sequence[int], FitResults]]:
        nonlocal stop
        stop, backend = options.timed(backend, batch, work.seconds, work.numbers)
        answered: list[int] = []
        try:
            for places, results in (
                raced(backend, keep) if keep and keep < len(batch.trees) else in_waves(backend)
            ):
                answered += places
                yield places, results
        except DeadlineExceeded:
            if not answered:
                raise
            unreached = set(batch.places).difference(answered, batch.refusals)
            batch.refusals |= dict.fromkeys(unreached, DeadlineExceeded(TOO_LATE))

    seconds = work.seconds + SECONDS_A_ROUND * options.usual_rounds(batch)
    return replace(work, seconds=seconds, memory=work.memory + options.scanning_bytes(batch), run=run)


def guessed_entries(batch: Batch, wave: Wave) -> Flags:
    """For each entry of the wave's starts, whether nobody gave it."""
    thetas = wave.population.thetas
    guessed = np.zeros(len(thetas.values), np.bool_)
    for first, position in zip(
        thetas.offsets.tolist(), wave.positions if batch.guessed else (), strict=False
    ):
        if position in batch.guessed:
            guessed[first:][batch.guessed[position]] = True
    return guessed
