"""The order of a dataset's rows in time, series by series. Rows of one series and time share a knot."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, offsets_of, runs
from srgrad_engine.data.rows import RowSets


class Timeline(NamedTuple):
    """Each row's knot; each knot's time, series and last row; and each series' first knot, and the end."""

    knots: Ints
    times: Floats
    series: Ints
    last_rows: Ints
    firsts: Ints

    @classmethod
    def of(cls, times: Floats, series: Ints) -> "Timeline":
        order = np.lexsort([times, series])
        ends = np.ones(len(order), np.bool_)
        ends[:-1] = (np.diff(times[order]) != 0) | (np.diff(series[order]) != 0)
        knots, last_rows = np.empty_like(order), order[ends]
        knots[order] = np.cumsum(ends) - ends
        of_knots = series[last_rows]
        return cls(knots, times[last_rows], of_knots, last_rows, offsets_of(np.bincount(of_knots)))

    @property
    def first_times(self) -> Floats:
        """The first time of each series. It means nothing for one without rows."""
        return self.times[self.firsts[:-1]]


class Visits(NamedTuple):
    """Sets of `rows` end to end. `order` lists each set's places by their knots."""

    offsets: Ints
    rows: Ints
    order: Ints

    @classmethod
    def of(cls, sets: RowSets, timeline: Timeline) -> "Visits":
        rows, listed = runs(sets.spans["first"], sets.counts), np.repeat(sets.spans["listed"], sets.counts)
        rows[listed] = sets.numbers[rows[listed]]
        owners = np.repeat(np.arange(len(sets)), sets.counts)
        order = np.argsort(owners * len(timeline.times) + timeline.knots[rows], kind="stable")
        return cls(offsets_of(sets.counts), rows, order)
