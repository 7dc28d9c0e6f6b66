"""The state of many fits, as a record for each and one array for all their vectors."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records, offsets_of, runs
from srgrad_engine.fitting.adam import ADAM_STATE, adam_workspace, sampled_place
from srgrad_engine.fitting.lbfgs import LBFGS_STATE, lbfgs_workspace
from srgrad_engine.fitting.levenberg_marquardt import LM_STATE, lm_workspace
from srgrad_engine.fitting.restarts import RESTARTS
from srgrad_engine.fitting.state import ADAM, LBFGS, LM, VALUE, Vectors
from srgrad_engine.losses.table import Formula
from srgrad_engine.native.jit import INT, INTS, kernel, records, structure


class Settings(NamedTuple):
    """The options of a request that the methods read."""

    max_iterations: int
    tolerance: float
    seed: int
    batch_size: int
    learning_rate: float
    float32: bool = False


FIT = structure(
    # The problem. `size` is the length of theta, and `weight` that of all the rows.
    settings=structure(**Settings.__annotations__),
    method=np.int64,
    reduction=np.int64,
    kinks=np.bool_,
    likelihood=np.bool_,
    has_priors=np.bool_,
    size=np.int64,
    rows=np.int64,
    weight=np.float64,
    restarts=np.int64,
    # Where its `Vectors` and its method's own arrays begin in the memory.
    first=np.int64,
    workspace=np.int64,
    # The open question, and whether the last one was answered in time.
    question=np.int64,
    closing=np.bool_,
    ceiling=np.float64,
    answered=np.bool_,
    # The machines. `phase` and `steps` are those of the running method.
    outer=RESTARTS,
    phase=np.int64,
    steps=np.int64,
    # The most parameters that a Jacobian has told apart, and whether the method ended without some slope.
    rank=np.int64,
    on_a_wall=np.bool_,
    # Whether this is the second descent of `lm`, in which no parameter counts as linear.
    classic=np.bool_,
    # Whether gradients and products are asked for in float32.
    rough=np.bool_,
    lm=LM_STATE,
    lbfgs=LBFGS_STATE,
    adam=ADAM_STATE,
    # The result, beside the vector `best`.
    loss=np.float64,
    iterations=np.int64,
    evaluations=np.int64,
    stop=np.int64,
)
_WORKSPACES = {LM: lm_workspace, LBFGS: lbfgs_workspace, ADAM: adam_workspace}


class Limits(NamedTuple):
    """What is known of each entry of the thetas beforehand: its bounds, and its prior's mean and 1/sd²."""

    low: Floats
    high: Floats
    means: Floats
    precisions: Floats

    def take(self, entries: Ints) -> "Limits":
        return Limits._make(vector[entries] for vector in self)


class Starts(NamedTuple):
    """What each fit is given: limits and roles, laid out as the thetas are, and its restarts.

    `ranks` are the most parameters that earlier fits of the same items have told apart.
    """

    low: Floats
    high: Floats
    means: Floats
    precisions: Floats
    roles: Floats
    restarts: Ints
    ranks: Ints

    @classmethod
    def of(cls, limits: Limits, roles: Floats, count: int) -> "Starts":
        """For so many fits, without restarts."""
        return cls(*limits, roles, np.zeros(count, np.int64), np.zeros(count, np.int64))

    @property
    def limits(self) -> Limits:
        return Limits(*self[:4])

    def take(self, thetas: Ragged, items: Ints) -> "Starts":
        entries = thetas.places(items)
        return Starts(
            *self.limits.take(entries), self.roles[entries], self.restarts[items], self.ranks[items]
        )

    def take_entries(self, entries: Ints) -> "Starts":
        """For a new fit of each row of these entries."""
        return Starts.of(self.limits.take(entries.ravel()), self.roles[entries.ravel()], len(entries))


def _shared_lengths(method: int, sizes: Ints) -> Ints:
    """Of each fit's `Vectors`. All are as long as theta but the last, the answer."""
    return (len(Vectors._fields) - 1) * sizes + (sizes + 1) ** (1 if method == ADAM else 2)


def memory_lengths(method: int, sizes: Ints) -> Ints:
    return _shared_lengths(method, sizes) + _WORKSPACES[method](sizes)


@kernel(records(FIT), INTS, INT[:, ::1])
def _draw_places(states: Records, items: Ints, places: Ints) -> None:
    for at in range(len(items)):
        for draw in range(places.shape[1]):
            places[at, draw] = sampled_place(states[items[at]], draw)


class Fits:
    """The fits of a population. Each begins by asking for the loss at its start."""

    def __init__(
        self,
        method: int,
        settings: Settings,
        loss: Formula,
        thetas: Ragged,
        starts: Starts,
        rows: Ints,
        weights: Floats,
    ) -> None:
        sizes = thetas.lengths
        offsets = offsets_of(memory_lengths(method, sizes))
        self.settings = settings
        self.states = np.zeros(len(sizes), FIT)
        self.memory = np.zeros(offsets[-1])
        has_priors = bool(starts.precisions.any())
        columns = {
            "settings": tuple(settings),
            "method": method,
            "reduction": loss.reduction,
            "kinks": loss.kinks,
            "likelihood": loss.likelihood,
            "has_priors": has_priors and np.bincount(thetas.owners, starts.precisions, len(sizes)) > 0,
            "size": sizes,
            "rows": rows,
            "weight": weights,
            "restarts": starts.restarts,
            "rank": starts.ranks,
            "first": offsets[:-1],
            "workspace": offsets[:-1] + _shared_lengths(method, sizes),
            "question": VALUE,
            "closing": True,
        }
        for name, values in columns.items():
            self.states[name] = values
        start = np.clip(thetas.values, starts.low, starts.high)
        places, strides = runs(offsets[:-1], sizes), np.repeat(sizes, sizes)
        for name, entries in {
            "low": starts.low,
            "high": starts.high,
            "roles": starts.roles,
            "start": start,
            "best": start,
            "point": start,
            **({"means": starts.means, "precisions": starts.precisions} if has_priors else {}),
        }.items():
            self.memory[places + Vectors._fields.index(name) * strides] = entries

    def vectors(self, name: str, items: Ints | slice = slice(None)) -> Ragged:
        """A copy of one of the `Vectors` of these fits."""
        sizes = self.states["size"][items]
        places = runs(self.states["first"][items] + Vectors._fields.index(name) * sizes, sizes)
        return Ragged(self.memory[places], offsets_of(sizes))

    def sampled_places(self, items: Ints) -> Ints:
        """A row of places for the next minibatch of each of these fits."""
        places = np.empty((len(items), self.settings.batch_size), np.int64)
        _draw_places(self.states, items, places)
        return places
