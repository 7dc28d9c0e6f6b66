"""The minimum description length of models, without that of their residuals."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Tape
from srgrad_engine.compiler.graph import bits_of, mix
from srgrad_engine.native.jit import FLOATS, INTS, MATRIX, inlined, kernel
from srgrad_engine.operators.terms import CONST
from srgrad_engine.population import Population

_EMPTY = -1


@inlined
def _is_a_new_symbol(tapes: Tape, first: int, node: int, table: Ints) -> bool:
    """Whether no node from `first` on was the same. `table` is a hash table, with earlier trees too."""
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
    for item in range(len(lengths)):
        symbols = 0
        for node in range(offsets[item], offsets[item + 1]):
            symbols += _is_a_new_symbol(tapes, offsets[item], node, table)
            payload = tapes[node, 1]
            if tapes[node, 0] == CONST and payload == np.floor(payload) and payload != 0:
                lengths[item] += np.log(2 * abs(payload))
        lengths[item] += (offsets[item + 1] - offsets[item]) * np.log(symbols)


def description_lengths(population: Population, fisher: Floats) -> Floats:
    """In nats: the tree, its integer constants, and the parameters that can be told from 0."""
    tapes, offsets = population.tapes()
    lengths = np.zeros(len(population))
    table = np.full(4 << int(np.diff(offsets).max(initial=0)).bit_length(), _EMPTY)
    _add_the_trees(tapes, offsets, table, lengths)
    sizes = np.abs(population.thetas.values)
    told = sizes * np.sqrt(fisher / 12) >= 1
    of_each = 0.5 * np.log(fisher[told] / 3) + np.log(sizes[told])
    return lengths + np.bincount(population.thetas.owners[told], of_each, len(lengths))
