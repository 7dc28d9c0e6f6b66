"""Orders of rows in which neighbours lie close together."""

from collections.abc import Sequence

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged
from srgrad_engine.native.jit import FLOATS, INTS, kernel
from srgrad_engine.optimizers.protocol import uniform

_KEY_BITS = 30


@kernel(FLOATS, INTS, INTS)
def _shuffle_ties(values: Floats, offsets: Ints, order: Ints) -> None:
    """Put each run of equal values in a random order that depends on nothing outside its own vector."""
    for vector in range(len(offsets) - 1):
        first = offsets[vector]
        for end in range(first + 1, offsets[vector + 1] + 1):
            if end == offsets[vector + 1] or values[order[end]] != values[order[first]]:
                for at in range(first + 1, end):
                    other = first + int(uniform(0, at - offsets[vector], 0) * (at - first + 1))
                    order[at], order[other] = order[other], order[at]
                first = end


def rising(vectors: Ragged) -> Ints:
    """The places that sort each vector. Ties are shuffled, since a file may sort them by the target."""
    values, offsets = vectors.values, vectors.offsets
    rises = values[1:] > values[:-1]
    rises[offsets[1:-1] - 1] = True
    if rises.all():
        return np.arange(len(values))
    order = np.argsort(values) if len(vectors) == 1 else np.lexsort((values, vectors.owners))
    if len(vectors) == 1 and not (np.diff(values[order]) > 0).all():
        order = np.argsort(values, kind="stable")
    _shuffle_ties(values, offsets, order)
    return order


def along(columns: Sequence[Floats]) -> Ints:
    """Sort rows along one column or, for several, along Morton's curve through their ranks."""
    keys = columns[0]
    if len(columns) > 1:
        bits, keys = max(_KEY_BITS // len(columns), 1), np.zeros(len(keys))
        cells = np.arange(1 << bits)
        spaced = sum((cells >> bit & 1) * 2.0 ** (bit * len(columns)) for bit in range(bits))
        for axis, column in enumerate(columns):
            distinct, ranks = np.unique(column, return_inverse=True)
            keys += 2.0**axis * np.take(spaced, (ranks << bits) // len(distinct))
    return rising(Ragged(keys, np.array([0, len(keys)])))
