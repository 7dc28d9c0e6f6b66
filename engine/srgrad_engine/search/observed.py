"""What the rows of one fit show of a system's states, and the starts that follow from that."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.dynamics import dynamics_in
from srgrad_engine.backends.held import HeldRows
from srgrad_engine.compiler.outputs import joined
from srgrad_engine.compiler.systems import System, make_states_leaves, state_in
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.dynamics.machine import program_of
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.operators.terms import PARAM, VAR
from srgrad_engine.optimizers import protocol
from srgrad_engine.parsing.sharing import written
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.weights import weigh

_FEWEST_KNOTS, _MOST_KNOTS, _MOST_SERIES = 5, 5000, 100


@dataclass
class Observed:
    """One item's observed rows in the order of their knots, with each one's output and target."""

    one: FitProblem
    held: HeldRows
    system: System
    rows: Ints
    knots: Ints
    which: Ints
    values: Floats

    @classmethod
    def of(cls, one: FitProblem) -> "Observed":
        held, schema, population = dynamics_in(one.backend).held, one.backend.schema, one.population
        system = program_of(population.trees[0], len(schema.features)).system
        chosen, knots = population.rows[population.row_set[0]], held.timeline(system).knots
        rows = np.arange(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
        rows = rows[held.column(schema.columns[schema.weights])[rows] > 0] if schema.weights else rows
        rows = rows[np.argsort(knots[rows], kind="stable")]
        which, values = held.which(system), held.column(schema.columns[schema.target])
        return cls(one, held, system, rows, knots[rows], which[rows], values[rows])

    @cached_property
    def elapsed(self) -> Floats:
        """For each row, the time since its series began."""
        timeline = self.held.timeline(self.system)
        starts = self.held.starts(self.system)
        return timeline.times[self.knots] - starts[timeline.series[self.knots]]

    @cached_property
    def shown(self) -> dict[int, Flags]:
        """For each state that is itself a target, which of the rows show it."""
        states = {state_in(output): self.which == number for number, output in enumerate(self.system.outputs)}
        return {state: rows for state, rows in states.items() if state is not None and rows.any()}

    def first_values(self, guessed: Flags) -> dict[int, float]:
        """For each `guessed` entry of theta that is a shown state's initial value, its first observation."""
        initials = {state: self.system.initials[state] for state in self.shown}
        return {
            int(initial.payload): self.values[self.shown[state].argmax()]
            for state, initial in initials.items()
            if initial.head == PARAM and guessed[int(initial.payload)]
        }

    def matching(self, share: float) -> FitProblem | None:
        """The plain fit of the rates to the slopes of the data, if those show every state.

        The data are smoothed over this `share` of each series. A recurrence is fitted to the next values.
        """
        system, states = self.system, len(self.system.rates)
        if len(self.shown) < states:
            return None
        timeline = self.held.timeline(system)
        parts = [
            self._smoothed(series, share) for series in np.unique(timeline.series[self.knots])[:_MOST_SERIES]
        ]
        if not (found := [part for part in parts if part]):
            return None
        knots, values, slopes = (np.concatenate(each, axis=-1) for each in zip(*found, strict=True))
        features = self.held.features[:, timeline.last_rows[knots]]
        sizes = np.mean(slopes**2, axis=1)
        by_state = [np.arange(states), 1 / np.where(sizes > 0, sizes, 1)]
        which, weights = np.repeat(by_state, len(knots), axis=1)
        columns = [*np.tile(features, states), which, *np.tile(values, states), slopes.ravel(), weights]
        *names, target, weighing = map(str, range(len(columns)))
        schema = Schema(tuple(names), target, weighing)
        tape = written(joined(self.one.backend.schema, system.rates)).tape
        make_states_leaves(tape, VAR, len(features) + 1)
        backend, loss = (
            dynamics_in(self.one.backend).inner.on_table(Table.of(schema, columns)),
            named_loss(schema, "mse"),
        )
        rows, one = (
            RowSets.of([range(backend.rows)]),
            self.one.with_precisions(0 * self.one.limits.precisions),
        )
        population = Population([Tree.of(tape)], one.thetas, rows, np.zeros(1, np.int64))
        return FitProblem.of(
            Problem(backend, population, loss, weigh(backend, rows, loss)[0], one.limits), protocol.LM
        )

    def _smoothed(self, series: int, share: float) -> tuple[Ints, Floats, Floats] | None:
        """One series' knots, and a row of values and one of slopes for each state."""
        self.one.backend.deadline.check_overdue()
        timeline = self.held.timeline(self.system)
        own = slice(*np.searchsorted(self.knots, timeline.firsts[series : series + 2]))
        knots, places = np.unique(self.knots[own], return_inverse=True)
        times, values = timeline.times[knots], []
        for state in range(len(self.shown)):
            shown = self.shown[state][own]
            counts, sums = (np.bincount(places, of, len(knots)) for of in (shown, shown * self.values[own]))
            if np.count_nonzero(counts) < _FEWEST_KNOTS:
                return None
            values.append(np.interp(times, times[counts > 0], sums[counts > 0] / counts[counts > 0]))
        if self.system.discrete:
            followed = np.flatnonzero(np.diff(knots) == 1)
            steps = knots[followed], np.array(values)[:, followed], np.array(values)[:, followed + 1]
            return steps if len(followed) else None
        stride = 1 + len(knots) // _MOST_KNOTS
        knots, rows = knots[::stride], np.array([times, *values])[:, ::stride]
        smooth, slopes = _local_cubics(rows, max(int(share * len(knots) / 2), 2))
        # Slopes are by a knot's number, so that uneven times need no more than the chain rule.
        sound = np.flatnonzero(slopes[0] > 0)
        return knots[sound], smooth[1:, sound], slopes[1:, sound] / slopes[0, sound]


def _local_cubics(rows: Floats, reach: int) -> tuple[Floats, Floats]:
    """Savitzky and Golay's values and slopes of each row, from so many neighbours on each side."""
    reach = min(reach, 100)
    powers = np.arange(-reach, reach + 1.0)[:, None] ** np.arange(4)
    cubics = np.lib.stride_tricks.sliding_window_view(rows, len(powers), axis=1) @ np.linalg.pinv(powers).T
    places = np.arange(rows.shape[1])
    nearest = np.clip(places - reach, 0, cubics.shape[1] - 1)
    cubics, powers = cubics[:, nearest], powers[places - nearest]
    return (cubics * powers).sum(axis=2), (cubics[..., 1:] * np.arange(1, 4) * powers[:, :3]).sum(axis=2)


def from_first_values(problem: FitProblem, guessed: Flags) -> FitProblem:
    """Start each system's `guessed` initial values at what was first observed of their states."""
    population = problem.population
    if not len(systems := np.flatnonzero(population.systems)):
        return problem
    thetas = Ragged(problem.thetas.values.copy(), problem.thetas.offsets)
    for item in systems[:, None]:
        if problem.out_of_time:
            break
        if (unknown := guessed[thetas.places(item)]).any() and not population.trees[item[0]].spread:
            for entry, value in Observed.of(problem.take(item)).first_values(unknown).items():
                thetas[item[0]][entry] = value
    return replace(problem, population=population.at(thetas))
