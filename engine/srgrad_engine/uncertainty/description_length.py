"""The minimum description length of models, without that of their residuals."""

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged, Tape
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.compiler.graph import bits_of, mix
from srgrad_engine.compiler.pipeline import VALUE_ONLY
from srgrad_engine.native.jit import FLOATS, INTS, MATRIX, inlined, kernel
from srgrad_engine.operators.terms import CONST
from srgrad_engine.problem import Problem

_EMPTY = -1


@inlined
def _is_a_new_symbol(tapes: Tape, first: int, node: int, table: Ints) -> bool:
    """Whether a node's symbol is new in the tree from `first` on. The hash `table` has earlier trees."""
    code, payload = tapes[node, 0], tapes[node, 1] + 0.0
    slot = mix(mix(0, int(code)), bits_of(payload)) & len(table) - 1
    while table[slot] >= first:
        if tapes[table[slot], 0] == code and tapes[table[slot], 1] == payload:
            return False
        slot = slot + 1 & len(table) - 1
    table[slot] = node
    return True


@kernel(MATRIX, INTS, INTS, FLOATS, short_loops=True)
def _add_the_trees(tapes: Tape, offsets: Ints, table: Ints, lengths: Floats) -> None:
    """Add to `lengths` the nats of each tree's structure and of its integer constants."""
    for item in range(len(lengths)):
        symbols = 0
        for node in range(offsets[item], offsets[item + 1]):
            symbols += _is_a_new_symbol(tapes, offsets[item], node, table)
            payload = tapes[node, 1]
            if tapes[node, 0] == CONST and payload == np.floor(payload) and payload != 0:
                lengths[item] += np.log(2 * abs(payload))
        lengths[item] += (offsets[item + 1] - offsets[item]) * np.log(symbols)


@np.errstate(all="ignore")
def description_lengths(
    problem: Problem,
    fitted: Flags,
    fisher: Floats,
    sums: Floats,
) -> Floats:
    """Compute the nats that describe each tree, its integers, and the `fitted` parameters that cannot be 0.

    `fisher` is the diagonal of the information, and `sums` are those of the loss's terms.
    """
    thetas, (tapes, offsets) = problem.thetas, problem.population.tapes()
    lengths = np.zeros(problem.count)
    table = np.full(4 << int(np.diff(offsets).max(initial=0)).bit_length(), _EMPTY)
    _add_the_trees(tapes, offsets, table, lengths)
    sizes = np.abs(thetas.values)
    resolved = fitted & (sizes**2 * fisher >= 12)
    of_each = np.where(resolved, 0.5 * np.log(fisher / 3) + np.log(sizes), 0)
    # The curvature says nothing of a threshold's precision. It is charged for a place among the rows.
    needed = _needed(problem, fitted & ~resolved & (sizes > 0), sums)
    rows = problem.observations[thetas.owners]
    of_each[needed] = np.log(2 * (rows + sizes))[needed]
    return lengths + np.bincount(thetas.owners, of_each, len(lengths))


def _needed(problem: Problem, unresolved: Flags, sums: Floats) -> Flags:
    """Flag the `unresolved` entries of items that lose more by zeroing them than the curvature allows."""
    thetas, loss = problem.thetas, problem.loss
    counts = np.bincount(thetas.owners, unresolved, problem.count)
    items = np.flatnonzero(counts)
    if not len(items) or not (loss.formula.likelihood or loss.residual):
        return unresolved
    zeroed = problem.take(items, Ragged(np.where(unresolved, 0, thetas.values), thetas.offsets).take(items))
    without = zeroed.reduce(Query(loss.head, VALUE_ONLY, SUM)).values
    rise = without - sums[items]
    if not loss.formula.likelihood:
        rise = zeroed.observations / 2 * np.log(without / sums[items])
    harmless = np.zeros(problem.count, np.bool_)
    # On a parabola, one unresolved entry raises the negative log-likelihood by less than 6.
    harmless[items] = rise <= 6 * counts[items] ** 2
    return unresolved & ~harmless[thetas.owners]
