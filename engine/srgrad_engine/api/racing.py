"""A race among fits: all run on a sample of their rows, and only the best go on with all of them."""

from collections.abc import Callable, Iterator

import numpy as np

from srgrad_engine.api.fit_pipeline import FitOptions, FitTask, fit_all
from srgrad_engine.api.heats import heats, least
from srgrad_engine.deadline import Deadline
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.optimizers import protocol

# Between the heats and the final, so many times as many as are kept take a step on all their rows.
_CONTENDERS = 3


def race(
    tasks: Callable[[], Iterator[FitTask]], options: FitOptions, keep: int, stop: Deadline
) -> list[Fitted]:
    """Give the results of each of the `tasks`, in which all but `keep` items in all are DROPPED."""
    results = [heats(task, _CONTENDERS * keep, options, stop) for task in tasks()]
    if not results:
        return results
    ends = np.cumsum([len(fitted.losses) for fitted in results])[:-1]
    running = np.concatenate([fitted.stops for fitted in results]) != protocol.UNMEASURED
    final = options._replace(search="local", restarts=0)
    one_step = final._replace(
        settings=final.settings._replace(max_iterations=min(1, final.settings.max_iterations))
    )
    for count, how in ((_CONTENDERS * keep, one_step), (keep, final)):
        before, losses = running, np.concatenate([fitted.losses for fitted in results])
        running = np.isin(np.arange(len(losses)), np.flatnonzero(before)[least(losses[before], count)])
        flags = zip(np.split(running, ends), np.split(before & ~running, ends), strict=True)
        for task, fitted, (going_on, dropped) in zip(tasks(), results, flags, strict=True):
            fitted.stops[dropped], fitted.warnings.values[dropped[fitted.thetas.owners]] = protocol.DROPPED, 0
            if len(items := np.flatnonzero(going_on)):
                problem = task.problem.take(items, fitted.thetas.take(items))
                given = np.zeros(len(problem.thetas.values), np.bool_)
                # This stands if the time does not reach them.
                fitted.stops[items] = protocol.DEADLINE
                fitted.go_on(items, fit_all(task._replace(problem=problem, guessed=given), how, stop))
    return results
