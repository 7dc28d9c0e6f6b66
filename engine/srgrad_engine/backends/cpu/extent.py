"""The weight of sets of rows, and the first row of each that a loss cannot take."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Records
from srgrad_engine.backends.base import DOMAIN, EXTENT
from srgrad_engine.backends.cpu.task import CHUNK
from srgrad_engine.data.rows import SPAN
from srgrad_engine.native.jit import INT, INTS, READ_ONLY_MATRIX, kernel, records

NO_COLUMN = -1


@kernel(READ_ONLY_MATRIX, INT, INT, records(SPAN), INTS, records(DOMAIN), records(EXTENT))
def find_extents(
    matrix: Floats,
    weights: int,
    target: int,
    spans: Records,
    numbers: Ints,
    domains: Records,
    extents: Records,
) -> None:
    """Fill in each row set's weight and first bad row. `weights` and `target` are columns."""
    for index in range(len(spans)):
        span, extent = spans[index], extents[index]
        extent.row = -1
        for first in range(span.first, span.first + span.count, CHUNK):
            total = 0.0
            for place in range(first, min(first + CHUNK, span.first + span.count)):
                row = numbers[place] if span.listed else place
                weight = 1.0 if weights == NO_COLUMN else matrix[weights, row]
                if target != NO_COLUMN and np.isnan(matrix[target, row]):
                    weight = 0.0
                total += weight
                extent.observations += weight > 0
                for at in range(len(domains) if weight > 0 and extent.row < 0 else 0):
                    domain, value = domains[at], matrix[domains[at].column, row]
                    if not domain.least <= value <= domain.most or (
                        domain.whole and value != np.floor(value)
                    ):
                        extent.row, extent.value, extent.domain = row, value, at
                        break
            extent.weight += total
