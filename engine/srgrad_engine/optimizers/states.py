"""The state of many fits, as a record for each and one array for all their vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records, offsets_of, runs
from srgrad_engine.limits import Limits
from srgrad_engine.linalg.bordered import BORDERED, Sparsity, order_border, room_length
from srgrad_engine.losses.formula import Formula
from srgrad_engine.native.jit import FLOATS, INT, INTS, kernel, records, structure
from srgrad_engine.native.views import ints_in
from srgrad_engine.optimizers.adam import ADAM_STATE, adam_workspace, sampled_place
from srgrad_engine.optimizers.lbfgs import LBFGS_STATE, lbfgs_workspace
from srgrad_engine.optimizers.levenberg_marquardt import lm_workspace
from srgrad_engine.optimizers.linear_model import Scratch
from srgrad_engine.optimizers.protocol import (
    ADAM,
    LM,
    RIDGE,
    VALUE,
    Vectors,
    clipped,
    longest_answer,
    vectors_of,
)
from srgrad_engine.optimizers.restarts import RESTARTS
from srgrad_engine.optimizers.roles import HELD, LINEAR
from srgrad_engine.optimizers.trust_region import TRUST_REGION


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
    has_bounds=np.bool_,
    # Whether `lbfgs` may ask for REWEIGHTED products.
    reweighted=np.bool_,
    size=np.int64,
    rows=np.int64,
    weight=np.float64,
    restarts=np.int64,
    # The relative error of a model that is integrated.
    inexactness=np.float64,
    # The moment at which its search stops.
    stop_at=np.float64,
    # The shape of its matrices, and the ridge that JᵀJ gets.
    system=BORDERED,
    ridge=np.float64,
    # Where its `Vectors`, its `Scratch` and its method's own arrays begin in the memory.
    first=np.int64,
    scratch=np.int64,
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
    # Whether the model is a QR factor, and whether the system holds what `factorise_all` made of it.
    exact=np.bool_,
    factored=np.bool_,
    # Which of its two models `lm` has at theta.
    swapped=np.bool_,
    region=TRUST_REGION,
    lbfgs=LBFGS_STATE,
    adam=ADAM_STATE,
    # The result, beside the vector `best`.
    loss=np.float64,
    iterations=np.int64,
    evaluations=np.int64,
    stop=np.int64,
)
_BEFORE_THE_ANSWER, _IN_THE_SCRATCH = len(Vectors._fields) - 1, len(Scratch._fields)


@kernel(records(FIT), INT, short_loops=True)
def _allot(states: Records, at: int) -> int:
    """Give each fit its parts of the memory from a place on, and return where they end."""
    for fit in states:
        system = fit.system
        if not system.blocks:
            system.cells, system.width, system.border, system.can_be_exact = 1, fit.size, fit.size, True
        # A direction that is redundant may pass through the whole border, and collect the ridge of each.
        fit.ridge = RIDGE / min(max(system.border, 1), 1000) if system.blocks else RIDGE
        fit.first, fit.workspace = at, at + _BEFORE_THE_ANSWER * fit.size + longest_answer(fit)
        if fit.method == ADAM:
            at = fit.workspace + adam_workspace(fit)
            continue
        fit.scratch = fit.workspace + (lm_workspace(fit) if fit.method == LM else lbfgs_workspace(fit))
        system.room = fit.scratch + _IN_THE_SCRATCH * fit.size
        at = system.room + room_length(system)
    return at


@kernel(records(FIT), FLOATS, FLOATS, FLOATS, FLOATS, FLOATS, FLOATS, FLOATS, short_loops=True)
def _start(
    states: Records,
    memory: Floats,
    thetas: Floats,
    roles: Floats,
    low: Floats,
    high: Floats,
    means: Floats,
    precisions: Floats,
) -> None:
    """Fill in each fit's vectors, from those of all the fits end to end."""
    entry = 0
    for fit in states:
        vectors = vectors_of(fit, memory)
        for index in range(fit.size):
            vectors.low[index], vectors.high[index], vectors.roles[index] = (
                low[entry],
                high[entry],
                roles[entry],
            )
            vectors.means[index], vectors.precisions[index] = means[entry], precisions[entry]
            start = clipped(vectors, index, thetas[entry])
            vectors.start[index] = vectors.best[index] = vectors.point[index] = start
            fit.has_priors |= precisions[entry] > 0
            fit.has_bounds |= roles[entry] != HELD and (low[entry] > -np.inf or high[entry] < np.inf)
            entry += 1
        for read in ints_in(memory, fit.system.entries, fit.system.cells * fit.system.width):
            vectors.portions[read] += 1 / fit.system.cells
        if fit.method != ADAM:
            order_border(fit.system, memory, vectors.roles, LINEAR)


@kernel(records(FIT), INTS, INT[:, ::1])
def _draw_places(states: Records, items: Ints, places: Ints) -> None:
    for at in range(len(items)):
        for draw in range(places.shape[1]):
            places[at, draw] = sampled_place(states[items[at]], draw)


class FitStates:
    """The optimizers' state for a population. Each begins by asking for the loss at its start.

    The memory begins with the numbers 0, 1, 2, ..., and then has the tables of each of the `sparsities`.
    Those come with the items that have them; the other items are dense.
    """

    def __init__(
        self,
        method: int,
        settings: Settings,
        loss: Formula,
        thetas: Ragged,
        limits: Limits,
        roles: Floats,
        sparsities: Sequence[tuple[Sparsity, Ints]],
    ) -> None:
        self.method, self.settings, sizes = method, settings, thetas.lengths
        first = np.zeros(1, FIT)
        first[["settings", "method", "question", "closing"]] = tuple(settings), method, VALUE, True
        first[["reduction", "kinks", "likelihood"]] = loss.reduction, loss.kinks, loss.likelihood
        self.states = first.view(np.uint8)[None].repeat(len(sizes), axis=0).reshape(-1).view(FIT)
        systems, tables = self.states["system"], [np.arange(sizes.max())]
        self.states["size"] = systems["size"] = sizes
        for sparsity, items in sparsities:
            systems[items] = sparsity.record(sum(map(len, tables)))
            tables += sparsity.tables
        numbers = np.concatenate(tables)
        self.memory = np.zeros(_allot(self.states, len(numbers)))
        self.memory[: len(numbers)] = numbers.view(np.float64)
        _start(self.states, self.memory, thetas.values, roles, *limits)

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
