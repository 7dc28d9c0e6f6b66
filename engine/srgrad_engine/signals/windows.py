"""Bumps and edges in a row of values, found by comparing windows of every width with their neighbours."""

import numpy as np

from srgrad_engine.arrays import Floats, Records
from srgrad_engine.native.jit import FLAG, FLOATS, inlined, inner_on_views, kernel, records, structure

# A bump is `width` values around `centre`, and an edge has as many on each side of it. `height` is its size,
# and `z` that in units of its own noise.
WINDOW = structure(centre=np.int64, width=np.int64, height=np.float64, z=np.float64)
# Windows that stand out are ranked by z over this power of their width, so that a group of peaks counts for
# less than one of them. At 0.5 that would be their height.
_NARROWNESS = 0.35


@inlined
def least_z(count: int) -> float:
    """The z that the highest of so many values of pure noise seldom reaches."""
    return float(np.sqrt(2 * np.log(count)) + 1.1)


@inlined
def _mean(sums: Floats, first: int, end: int) -> float:
    first, end = max(first, 0), min(end, len(sums) - 1)
    return float((sums[end] - sums[first]) / (end - first))


@inlined
def _contrast(sums: Floats, centre: int, width: int, edges: bool) -> tuple[float, float]:
    """The height of a window over its neighbours, and its variance for noise of variance 1."""
    count = len(sums) - 1
    first = centre if edges else max(centre - width // 2, 0)
    end = min(first + width, count)
    before, after = max(first - width, 0), end if edges else min(end + width, count)
    inside, outside = sums[end] - sums[first], sums[after] - sums[before] - (sums[end] - sums[first])
    inner, outer = 1 / (end - first), 1 / (after - before - (end - first))
    return inside * inner - outside * outer, inner + outer


@inner_on_views
def _strongest(sums: Floats, noise: float, edges: bool) -> tuple[int, int]:
    """The centre and width of the window that ranks highest."""
    count, width, found, best = len(sums) - 1, 1, (1, 1), -np.inf
    while 2 * width <= count:
        highest, at = 0.0, 1
        for centre in range(1, count, max(width // 3, 1)):
            first = centre if edges else centre - width // 2
            if width <= first <= count - 2 * width:
                # As `_contrast` finds it, without its divisions.
                inside = sums[first + width] - sums[first]
                outside = sums[first + (1 if edges else 2) * width] - sums[first - width] - inside
                square = (inside - outside) ** 2 / 2 if edges else (2 * inside - outside) ** 2 / 6
            else:
                height, variance = _contrast(sums, centre, width, edges)
                square = width * height**2 / variance
            if square > highest:
                highest, at = square, centre
        excess = np.sqrt(highest / width) / noise - least_z(count)
        rank = excess / width**_NARROWNESS if excess > 0 else excess
        if rank > best:
            best, found = rank, (at, width)
        width += max(width // 2, 1)
    return found


@inner_on_views
def _widened(sums: Floats, centre: int, width: int) -> int:
    """The width at which a bump stops gaining."""
    height, variance = _contrast(sums, centre, width, False)
    while 3 * width + 3 < len(sums):
        wider = width + max(width // 3, 1)
        wider_height, wider_variance = _contrast(sums, centre, wider, False)
        if not wider_height**2 / wider_variance > height**2 / variance:
            break
        width, height, variance = wider, wider_height, wider_variance
    return width


@kernel(FLOATS, FLAG, records(WINDOW), short_loops=True)
def _find(values: Floats, edges: bool, windows: Records) -> None:
    count, sums, squares = len(values), np.zeros(len(values) + 1), 1e-300
    for at in range(1, count):
        squares += (values[at] - values[at - 1]) ** 2
    noise = np.sqrt(squares / (2 * count))
    for window in windows:
        for at in range(count):
            sums[at + 1] = sums[at] + values[at]
        centre, width = _strongest(sums, noise, edges)
        width = width if edges else _widened(sums, centre, width)
        height, variance = _contrast(sums, centre, width, edges)
        window.centre, window.width, window.height = centre, width, height
        window.z = abs(height) / noise / np.sqrt(variance)
        # It is smoothed and taken away, so that the next is another one, and what is much narrower stays.
        first, end, reach = max(centre - width, 1), min(centre + width + 1, count - 1), width // 12
        left, right = _mean(sums, first - width // 2 - 1, first), _mean(sums, end, end + width // 2 + 1)
        for at in range(first, end):
            under = left if edges else left + (right - left) * (at - first + 0.5) / (end - first)
            values[at] += under - _mean(sums, at - reach, at + reach + 1)
        for at in range(end, count if edges else 0):
            values[at] -= right - left


def strongest_windows(values: Floats, count: int, edges: bool) -> Records:
    """Find so many bumps or `edges` among at least three values, each in what those before it leave."""
    windows = np.zeros(count, WINDOW)
    _find(values - values.mean(), edges, windows)
    return windows
