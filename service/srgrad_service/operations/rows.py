"""Which rows a request chooses."""

import numpy as np

from srgrad.wire.requests import RowChoice
from srgrad_engine.arrays import Ints
from srgrad_engine.errors import InvalidRequest
from srgrad_service.operations.call import Call

_SECONDS_A_PICK = 1e-7


def chosen_rows(call: Call, choice: RowChoice | None, field: str = "rows") -> range | Ints | None:
    """None stands for all of them."""
    if choice is None:
        return None
    rows = call.dataset.rows
    if choice.sample is not None:
        if choice.sample > rows:
            raise InvalidRequest(f"{field}: cannot sample {choice.sample:,} of {rows:,} rows")
        call.allowance.spend(choice.sample * _SECONDS_A_PICK)
        return np.sort(
            np.random.default_rng(choice.seed or 0).choice(rows, choice.sample, replace=False, shuffle=False)
        )
    if choice.indices is not None:
        call.allowance.spend(len(choice.indices) * _SECONDS_A_PICK)
        chosen: range | Ints = np.array(choice.indices, np.int64)
        last = max(choice.indices, default=0)
    else:
        chosen = range(choice.start or 0, rows if choice.stop is None else choice.stop)
        last = chosen.stop - 1
    if last >= rows:
        raise InvalidRequest(f"{field}: there is no row {last:,}; the rows are 0 to {rows - 1:,}")
    if not len(chosen):
        raise InvalidRequest(f"{field}: no row is chosen")
    return chosen


def other_rows(call: Call, chosen: range | Ints) -> range | Ints:
    rows = call.dataset.rows
    if isinstance(chosen, range) and (chosen.start == 0 or chosen.stop == rows):
        rest: range | Ints = range(chosen.stop, rows) if chosen.start == 0 else range(chosen.start)
    else:
        call.allowance.spend(rows * _SECONDS_A_PICK / 4)
        rest = np.delete(
            np.arange(rows), slice(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen
        )
    if not len(rest):
        raise InvalidRequest("validation_rows holds every row; leave some to fit, or choose them with `rows`")
    return rest
