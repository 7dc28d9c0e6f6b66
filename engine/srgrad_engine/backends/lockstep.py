"""Fitting on any back end that can reduce: the whole population advances by one pass at a time."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from srgrad_engine.arrays import Ints, Ragged
from srgrad_engine.backends.base import Backend, Query
from srgrad_engine.backends.stepping import tell
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.optimizers.protocol import FINISHED, SAMPLE_GRADIENT, TRIANGLE, VALUE
from srgrad_engine.optimizers.states import FitStates
from srgrad_engine.population import Population

# The most rows that one round of Adam's minibatches lists.
_SAMPLED_ROWS = 1 << 22
# Answers a query for some of a population's items, which are given again as a population at new thetas.
Reduce: TypeAlias = Callable[[Ints, Population, Query, Deadline], Ragged]
_ONE_THREAD = ThreadPool(1)


def fit_in_lockstep(
    backend: Backend,
    population: Population,
    queries: Mapping[int, Query],
    fits: FitStates,
    stop: Deadline,
    reduce: Reduce | None = None,
    threads: ThreadPool = _ONE_THREAD,
) -> None:
    """Run `Backend.fit` in rounds. Each answers the commonest question, so that few rounds serve few fits.

    A back end that keeps something for the length of a fit gives its own `reduce`.
    """
    questions, closing, in_float32 = (fits.states[name] for name in ("question", "closing", "in_float32"))
    while len(waiting := np.flatnonzero(questions != FINISHED)):
        asked = questions[waiting]
        float32 = in_float32[waiting] & (asked != VALUE) & (asked < TRIANGLE)
        kinds = 4 * asked + 2 * float32 + closing[waiting]
        chosen = np.flatnonzero(kinds == np.bincount(kinds).argmax())
        items, question = waiting[chosen], int(asked[chosen[0]])
        if question == SAMPLE_GRADIENT:
            items = items[: _SAMPLED_ROWS // fits.settings.batch_size]
        asking = population.take(items, fits.vectors("point", items))
        if question == SAMPLE_GRADIENT:
            asking.rows = asking.rows.at(asking.row_set, fits.sampled_places(items))
            asking.row_set = np.arange(len(items))
        query = queries[question]._replace(float32=bool(float32[chosen[0]]))
        deadline = backend.deadline if closing[items[0]] else stop
        try:
            answers = (
                reduce(items, asking, query, deadline)
                if reduce
                else backend.until(deadline).reduce(asking, query)
            )
        except DeadlineExceeded:
            answers = None
        tell(fits, items, answers, threads)
