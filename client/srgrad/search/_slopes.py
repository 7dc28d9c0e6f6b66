"""The slopes of trajectories, from polynomials through neighbouring rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from srgrad import Dataset
from srgrad.search._options import feature_values, refused

# A slope is that of a polynomial with so many terms, through one of these numbers of rows.
_TERMS, _WIDTHS, _MOST_SLOPES = 5, (6, 9, 14, 22, 35, 60), 2000


class Slopes(NamedTuple):
    """Columns of smoothed `states`, their `slopes` and the `inputs`, and the `starts` of each series."""

    states: Any
    slopes: Any
    inputs: list[Any]
    starts: list[float]
    first_time: float


def _smoothed(times: Any, values: Any, at: Any) -> Any:
    """The value and slope at these rows, by the width of window that best predicts a row that is left out."""
    best, least = None, math.inf
    for width in (width for width in _WIDTHS if width <= len(times)):
        rows = np.clip(at - width // 2, 0, len(times) - width)[:, None] + np.arange(width)
        spans = np.ptp(times[rows], axis=1) + 1e-300
        weights = np.linalg.pinv(
            ((times[rows] - times[at, None]) / spans[:, None])[..., None] ** np.arange(_TERMS)
        )
        level, slope = np.einsum("itw,iw->ti", weights[:, :2], values[rows])
        error = np.median(abs(values[at] - level) / np.maximum(1 - weights[:, 0][rows == at[:, None]], 1e-9))
        if error < least:
            best, least = (level, slope / spans), error
    return best


def slopes_of(data: Dataset, series: str | None) -> Slopes:
    """The targets are the states, and the first feature is the time."""
    if not data.features or (series and series not in data.categories):
        raise refused("a system needs a feature for the time, and its `series` must be a category")
    times, *inputs = feature_values(data)
    states, count = data.targets().reshape(data.rows, -1), data.categories[series] if series else 1
    codes = data.predict(f"t0[`{series}`]", np.arange(count), target=data.target) if series else 0
    parts, used = [], []
    for code in range(count):
        rows = np.flatnonzero((codes == code) & np.isfinite(states).all(axis=1))
        if len(rows) < _WIDTHS[0]:
            raise refused(f"each series needs {_WIDTHS[0]} rows that show all the states")
        rows = rows[np.argsort(times[rows], kind="stable")]
        at = np.arange(0, len(rows), 1 + data.rows // _MOST_SLOPES)
        parts.append(np.array([_smoothed(times[rows], state[rows], at) for state in states.T]))
        used.append(rows[at])
    levels, slopes = np.concatenate(parts, axis=2).swapaxes(0, 1)
    starts = np.array([part[:, 0, 0] for part in parts]).T.ravel().tolist()
    return Slopes(
        levels, slopes, [column[np.concatenate(used)] for column in inputs], starts, float(times.min())
    )
