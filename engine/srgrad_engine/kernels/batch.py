"""Many tasks in one native call.

`starts` has a row for each task and one more: where its record begins in `records`, and where its
theta begins in `thetas`. Each theta is followed by a spare entry, so results have the same layout.
"""

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints
from srgrad_engine.kernels.reduction import finish
from srgrad_engine.kernels.task import CHUNK, DONE, SUM
from srgrad_engine.native.jit import kernel
from srgrad_engine.native.memory import address_in, all_finite, call, take_ticket

# So many trees take turns on a chunk of rows while it is in the cache.
_GROUP = 64


@kernel("i8(i8, i8[::1], i8[:, ::1], f8[::1], i8, i8, f8[::1])")
def sum_tasks(
    measure: int, records: Ints, starts: Ints, thetas: Floats, first: int, last: int, out: Floats
) -> int:
    count = len(starts) - 1
    for group in range(0, count, _GROUP):
        for row in range(first, last, CHUNK):
            for item in range(group, min(group + _GROUP, count)):
                task, offset = address_in(records) + 8 * starts[item, 0], 8 * starts[item, 1]
                theta, result = address_in(thetas) + offset, address_in(out) + offset
                outcome: int = call(measure, (task, SUM, theta, row, min(row + CHUNK, last), result))
                if outcome != DONE:
                    return outcome
    return DONE


@kernel("b1[::1](i8, f8, i8[:, ::1], f8[::1])")
def finish_tasks(reduction: int, weight: float, starts: Ints, out: Floats) -> Flags:
    """Turn sums into losses and gradients in place; says which results are finite."""
    finite = np.empty(len(starts) - 1, np.bool_)
    for item in range(len(finite)):
        result = out[starts[item, 1] : starts[item + 1, 1]]
        finish(reduction, weight, result)
        finite[item] = all_finite(result)
    return finite


@kernel("i8(i8, i8[::1], i8, f8[::1], i8, i8, f8[::1])")
def measure_task(
    measure: int, record: Ints, mode: int, theta: Floats, first: int, last: int, out: Floats
) -> int:
    outcome: int = call(measure, (address_in(record), mode, address_in(theta), first, last, address_in(out)))
    return outcome


@kernel("i8(i8, i8[::1], i8, f8[::1], i8, i8, f8[:, ::1], i8[::1])")
def take_chunks(
    measure: int, record: Ints, mode: int, theta: Floats, first: int, last: int, out: Floats, ticket: Ints
) -> int:
    """Fill rows of `out`, one for each chunk from row `first` on. Threads share them by `ticket`."""
    chunk = take_ticket(address_in(ticket))
    while chunk < len(out):
        row, result = first + chunk * CHUNK, address_in(out[chunk])
        outcome: int = call(
            measure, (address_in(record), mode, address_in(theta), row, min(row + CHUNK, last), result)
        )
        if outcome != DONE:
            return outcome
        chunk = take_ticket(address_in(ticket))
    return DONE


@kernel("void(f8[:, ::1], f8[::1])")
def add_in_order(partials: Floats, out: Floats) -> None:
    for chunk in range(len(partials)):
        for place in range(len(out)):
            out[place] += partials[chunk, place]
