"""Waves in values that may be unevenly spaced, along one coordinate or several."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from srgrad_engine.arrays import Floats

# The grid has so many cells for the shortest period, and is so many times as long as the data.
_CELLS_A_TURN, _PADDING = 4, 3
# Uneven rows show waves far beyond their mean rate: up to so many turns a row, and so many turns in all.
_TURNS_A_ROW, _TURNS_OF_FEW_ROWS = 50, 5000
_MOST_CELLS = 1 << 23


class Waves(NamedTuple):
    """Peaks of a periodogram, the highest first, with a row of angular `frequencies` for each.

    `surprises` are −ln of the chance that noise gives so high a peak anywhere.
    """

    frequencies: Floats
    surprises: Floats


def _most_turns(coordinate: Floats, dimensions: int) -> float:
    """The most turns over its span that are looked for along a coordinate: on a lattice, Nyquist's limit."""
    gaps = np.diff(np.unique(coordinate))
    rows = len(coordinate) ** (1 / dimensions)
    wanted = max(rows, min(_TURNS_A_ROW * rows, _TURNS_OF_FEW_ROWS)) if dimensions == 1 else rows / 2
    room = _MOST_CELLS ** (1 / dimensions) / (_CELLS_A_TURN * _PADDING)
    return float(min(gaps.sum() / (2 * gaps.min()), max(wanted, 4), room))


class Periodogram:
    """The share of some values' variance that a wave of each frequency explains (Lomb, 1976; Scargle, 1982).

    Each row is moved to the nearest cell of a fine grid, so that one FFT serves all the frequencies. Every
    coordinate must be finite, and not constant.
    """

    def __init__(self, coordinates: Sequence[Floats]) -> None:
        self._shape: list[int] = []
        self._cells, bins, self._units, self._tries = np.zeros(len(coordinates[0]), np.int64), [], [], 1.0
        for axis, coordinate in enumerate(coordinates, 1):
            turns, span = _most_turns(coordinate, len(coordinates)), np.ptp(coordinate)
            cells = max(round(_CELLS_A_TURN * turns), 2)
            length = fft.next_fast_len(_PADDING * cells, True)
            places = np.rint((coordinate - coordinate.min()) / span * cells).astype(np.int64)
            highest = length // _CELLS_A_TURN
            bins.append(np.arange(0 if axis == len(coordinates) else -highest, highest + 1))
            self._cells, self._tries = self._cells * length + places, self._tries * 2 * len(bins[-1])
            self._shape.append(length)
            self._units.append(2 * np.pi * cells / (length * span))
        self._bins, rows = bins, len(self._cells)
        # The mean of e^(2iωx) says how far the sine and the cosine are from equal and orthogonal on these
        # rows.
        self._overlap = self._transform(np.full(rows, 1 / rows), 2).conj()
        self._scale = 2 / rows / np.maximum(1 - abs(self._overlap) ** 2, 0.01)

    def _transform(self, values: Floats, multiple: int) -> NDArray[Any]:
        grid = np.zeros(math.prod(self._shape), np.float32)
        np.add.at(grid, self._cells, values.astype(np.float32))
        spectrum: NDArray[Any] = fft.rfftn(grid.reshape(self._shape))
        return spectrum[np.ix_(*(multiple * bins for bins in self._bins))]

    def strongest(self, values: Floats, count: int) -> Waves:
        """Find so many peaks that are apart."""
        values = values - values.mean()
        sums = self._transform(values / (np.linalg.norm(values) or 1), 1)
        shares = self._scale * (abs(sums) ** 2 - (self._overlap * sums**2).real)
        frequencies, heights, left = np.empty((count, shares.ndim)), np.empty(count), shares.copy()
        for number in range(count):
            peak: Any = np.unravel_index(left.argmax(), left.shape)
            heights[number] = left[*peak]
            left[*(slice(max(at - 2 * _PADDING, 0), at + 2 * _PADDING + 1) for at in peak)] = 0
            for axis, at in enumerate(peak):
                near = shares[*peak[:axis], max(at - 1, 0) : at + 2, *peak[axis + 1 :]].tolist()
                frequencies[number, axis] = (self._bins[axis][at] + _vertex(near)) * self._units[axis]
        surprises = -(len(values) - 3) / 2 * np.log1p(-np.clip(heights, 0, 1 - 1e-6)) - math.log(self._tries)
        return Waves(frequencies, surprises)


def _vertex(heights: list[float]) -> float:
    """How far a parabola through three heights peaks from the middle one, if that is the highest."""
    if len(heights) < 3 or not heights[0] < heights[1] > heights[2]:
        return 0.0
    return (heights[0] - heights[2]) / (heights[0] - 2 * heights[1] + heights[2]) / 2


def running_phase(x: Floats, values: Floats, at: Floats) -> Floats:
    """Follow the phase of one well-sampled wave whose frequency drifts, and give it at some places.

    It is the angle of the analytic signal, within the band that stands above the noise.
    """
    order, grid = np.argsort(x), np.linspace(x.min(), x.max(), len(x))
    spectrum = fft.rfft(
        np.interp(grid, x[order], values[order] - values.mean()), 2 * fft.next_fast_len(len(x))
    )
    power = ndimage.uniform_filter1d(abs(spectrum) ** 2, 9)
    band = np.flatnonzero(power >= min(max(4 * np.median(power), 0.02 * power.max()), power.max()))
    spectrum[: band[0]] = spectrum[band[-1] + 1 :] = 0
    analytic = fft.ifft(spectrum, 2 * (len(spectrum) - 1))[: len(x)]
    return np.asarray(np.interp(at, grid, np.unwrap(np.angle(analytic))))
