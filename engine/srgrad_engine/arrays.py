"""Names for the array types that cross into kernels. All are C-contiguous."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

# An expression in postfix order, one (code, payload) row a node. The payload of a leaf is
# its value or its index; that of an operator is 0.
Tape: TypeAlias = Floats


def address_of(array: NDArray[np.generic]) -> int:
    return array.ctypes.data
