"""The state of many fits, as a record for each and one array for all their vectors."""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records, offsets_of, runs
from srgrad_engine.limits import Limits
from srgrad_engine.losses.table import Formula
from srgrad_engine.native.jit import INT, INTS, kernel, records, structure
from srgrad_engine.optimizers.adam import ADAM_STATE, adam_workspace, sampled_place
from srgrad_engine.optimizers.lbfgs import LBFGS_STATE, lbfgs_workspace
from srgrad_engine.optimizers.levenberg_marquardt import LM_STATE, lm_workspace
from srgrad_engine.optimizers.protocol import ADAM, LBFGS, LM, VALUE, Vectors
from srgrad_engine.optimizers.restarts import RESTARTS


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
    in_float32=np.bool_,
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


class FitStates:
    """The optimizers' state for a population. Each begins by asking for the loss at its start."""

    def __init__(
        self,
        method: int,
        settings: Settings,
        loss: Formula,
        thetas: Ragged,
        limits: Limits,
        roles: Floats,
        rows: Ints,
        weights: Floats,
    ) -> None:
        sizes = thetas.lengths
        offsets = offsets_of(memory_lengths(method, sizes))
        self.settings = settings
        self.states = np.zeros(len(sizes), FIT)
        self.memory = np.zeros(offsets[-1])
        has_priors = bool(limits.precisions.any())
        columns = {
            "settings": tuple(settings),
            "method": method,
            "reduction": loss.reduction,
            "kinks": loss.kinks,
            "likelihood": loss.likelihood,
            "has_priors": has_priors and np.bincount(thetas.owners, limits.precisions, len(sizes)) > 0,
            "size": sizes,
            "rows": rows,
            "weight": weights,
            "first": offsets[:-1],
            "workspace": offsets[:-1] + _shared_lengths(method, sizes),
            "question": VALUE,
            "closing": True,
        }
        for name, values in columns.items():
            self.states[name] = values
        start = np.clip(thetas.values, limits.low, limits.high)
        places, strides = runs(offsets[:-1], sizes), np.repeat(sizes, sizes)
        for name, entries in {
            "low": limits.low,
            "high": limits.high,
            "roles": roles,
            "start": start,
            "best": start,
            "point": start,
            **({"means": limits.means, "precisions": limits.precisions} if has_priors else {}),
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
