"""Scans of one item's residuals on all its rows, for signals that the parts of its model could take up."""

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import ndimage

from srgrad_engine.arrays import Floats, Ints
from srgrad_engine.evaluation.predict import predict
from srgrad_engine.operators.terms import VAR, Term, leaf
from srgrad_engine.search.sample import Sample, stratified
from srgrad_engine.shape import Shape, tree_of
from srgrad_engine.signals.orders import along
from srgrad_engine.signals.parts import Part
from srgrad_engine.signals.waves import Periodogram, running_phase
from srgrad_engine.signals.windows import least_z, strongest_windows

# What to look for along some features: bumps or edges of the residuals, or bumps of their size.
SpotScan: TypeAlias = tuple[Literal["bumps", "edges", "bursts"], tuple[int, ...]]
# A scan finds a signal for each part that asks for it, and so many more.
_SPARE_SPOTS, _SPARE_WAVES = 3, 4
# A sample gets enough of a signal's rows to show it at this z, and at least so many of a spot's.
_CLEAR_Z, _ROWS_OF_A_SPOT = 20, 40
# Only the strongest spot of a scan may bring more rows than this. A weaker one has its turn later.
_MOST_ROWS_OF_A_SPOT = 200
# A spot is given by its place, and by those a width above and below.
SIDES = np.array([0, 1, -1])
_MOST_COORDINATES, _PROBES = 3, 24
# A wave stands out if noise gives one as high with a chance below e to the minus this.
_LEAST_SURPRISE = 3


class Spots(NamedTuple):
    """Places in the data, the strongest first, and the target's height at each.

    A feature has a row for each: its values at the SIDES.
    """

    features: dict[int, Floats]
    heights: Floats


class Signals(NamedTuple):
    """What the scans of some residuals have found.

    By the coordinates of waves, `frequencies` has a row for each peak. By feature, `phases` has the running
    phase at the probes. `rows` show the signals that stand out from the noise, if any do.
    """

    spots: dict[SpotScan, Spots]
    frequencies: dict[tuple[bytes, ...], Floats]
    phases: dict[int, Floats]
    size: float
    rows: Ints


class Scanner:
    """The scans that a model's parts ask for: `spot_scans` and `wave_scans`, by part.

    A wave runs along `coordinates`, which are terms of the features alone. Angles are matched to a wave on a
    few rows, the `probes`.
    """

    def __init__(self, whole: Sample, shape: Shape, parts: list[Part], rng: np.random.Generator) -> None:
        self._whole, self._shape, self._rng, self._rows = whole, shape, rng, len(whole.target)
        self.coordinates: dict[bytes, tuple[frozenset[int], Floats]] = {}
        self.spot_scans = {part: self._spot_scans(part) for part in parts}
        self.wave_scans = {part: self._wave_scan(part) for part in parts}
        self.probes = np.linspace(0, self._rows - 1, _PROBES).astype(np.int64)
        scans = [scan for listed in self.spot_scans.values() for scan in listed]
        self._orders = {key: along([whole.features[at] for at in key]) for key in {key for _, key in scans}}
        self._spots_wanted = {scan: scans.count(scan) + _SPARE_SPOTS for scan in scans}
        waves = [scan for part, scan in self.wave_scans.items() for _ in part.angles if scan]
        self._periodograms = {
            scan: (Periodogram([self.coordinates[key][1] for key in scan]), waves.count(scan) + _SPARE_WAVES)
            for scan in dict.fromkeys(waves)
        }
        # An angle with several keys and one feature may speed up along it.
        angles = [listed[0] for part in parts for keys, listed in part.angles.items() if len(keys) > 1]
        drifting = {min(shape.features[angle]) for angle in angles if len(shape.features[angle]) == 1}
        self._drifting = sorted(at for at in drifting if 0 < np.ptp(whole.features[at]) < np.inf)

    def _spot_scans(self, part: Part) -> list[SpotScan]:
        features = tuple(sorted({at for shift in part.shifts for at in self._shape.features[shift]}))
        if not features:
            return []
        if part.angles:
            return [("bumps", features), ("bursts", features)]
        if all(part.shifts.values()):
            return [("bumps", features)]
        return [("bumps", features), *(("edges", (at,)) for at in features[:_MOST_COORDINATES])]

    def _wave_scan(self, part: Part) -> tuple[bytes, ...]:
        """Note the largest terms in a part's angles that have no parameters, and give their keys."""
        shape, model = self._shape, self._whole.problem.population
        waiting, terms = [angle for listed in part.angles.values() for angle in listed], dict[Term, None]()
        features = frozenset[int]().union(*(shape.features[angle] for angle in waiting))
        seen: set[Term] = set()
        while waiting:
            node = waiting.pop()
            if shape.moves(node):
                waiting += [operand for operand in node.operands if operand not in seen]
                seen.update(node.operands)
            elif shape.features[node]:
                terms[_unscaled(shape, node)] = None
        found = {tree_of(term, model.trees[0]): shape.features[term] for term in terms}
        if len(found) > len(features):
            found = {tree_of(leaf(VAR, at), model.trees[0]): frozenset([at]) for at in sorted(features)}
        for tree, read in found.items() if len(found) <= _MOST_COORDINATES else ():
            if tree.postfix not in self.coordinates:
                values = predict(self._whole.problem.backend, replace(model, trees=[tree], kept=None)).values
                self.coordinates[tree.postfix] = read, np.nan_to_num(values, posinf=0, neginf=0)
        keys = {tree.postfix for tree in found} & self.coordinates.keys()
        return tuple(sorted(key for key in keys if 0 < np.ptp(self.coordinates[key][1]) < np.inf))

    def scan(self, residuals: Floats) -> Signals:
        """Find the strongest signals of each kind that is asked for."""
        size = float(abs(residuals).max()) or 1.0
        residuals, rows, spots, frequencies = residuals / size, [np.empty(0, np.int64)], {}, {}
        for scan, count in self._spots_wanted.items():
            self._whole.problem.backend.deadline.check()
            spots[scan] = self._spots(scan, residuals, count, rows)
        for keys, (periodogram, count) in self._periodograms.items():
            self._whole.problem.backend.deadline.check()
            frequencies[keys], surprises = periodogram.strongest(residuals, count)
            if len(
                clear := surprises[: count - _SPARE_WAVES][
                    surprises[: count - _SPARE_WAVES] > _LEAST_SURPRISE
                ]
            ):
                z = np.sqrt(2 * clear.min() + least_z(self._rows) ** 2)
                rows.append(self._enough(np.arange(self._rows), z, 1))
        features = self._whole.features
        phases = {
            at: running_phase(features[at], residuals, features[at][self.probes]) for at in self._drifting
        }
        return Signals(spots, frequencies, phases, size * float(residuals.std()), np.concatenate(rows))

    def _enough(self, rows: Ints, z: float, fewest: int) -> Ints:
        """Draw from a signal's rows as many as show it clearly."""
        return rows[stratified(len(rows), max(int(len(rows) * (_CLEAR_Z / z) ** 2), fewest), self._rng)]

    def _spots(self, scan: SpotScan, residuals: Floats, count: int, rows: list[Ints]) -> Spots:
        """Find the spots of one scan, and add to `rows` those of each that stands out."""
        (kind, features), target = scan, self._whole.target
        order = self._orders[features]
        values = abs(residuals[order]) if kind == "bursts" else residuals[order]
        loss = self._whole.problem.loss
        if not (loss.residual or loss.formula.likelihood):
            values = _without_spikes(values)
        windows = strongest_windows(values, count, kind == "edges")
        # The noise is less well known on few rows.
        clear = windows["z"] > least_z(self._rows) * (1 + 10 / self._rows) + 3 * (kind == "bursts")
        # What is very wide is more likely the background.
        ranks = np.lexsort((windows["width"] > max(self._rows / 10, 100), ~clear))
        windows, clear = windows[ranks], clear[ranks]
        reach = (windows["width"] / (1 if kind == "edges" else 2) + 1)[:, None] * np.linspace(-1, 1, 9)
        inside = order[
            np.clip(np.rint(windows["centre"][:, None] + reach), 0, self._rows - 1).astype(np.int64)
        ]
        places = {}
        for feature, column in self._whole.features.items():
            ranked = np.sort(column[inside], axis=1)
            width = np.maximum(0.6 * (ranked[:, 6] - ranked[:, 2]), 0.15 * np.ptp(ranked[:, 1:-1], axis=1))
            places[feature] = ranked[:, 4:5] + width[:, None] * SIDES
        for number, (centre, width, _, z) in enumerate(windows.tolist()):
            if clear[number]:
                near = order[max(centre - 3 * width - 2, 0) : centre + 3 * width + 3]
                if len(features) > 1:
                    # Neighbours on the curve are not all the neighbours there are.
                    spans = ((self._whole.features[at], *places[at][number, :2]) for at in features)
                    near = np.flatnonzero(
                        np.all([abs(x - at) <= 4 * (beside - at) for x, at, beside in spans], axis=0)
                    )
                near = self._enough(near, z, _ROWS_OF_A_SPOT * len(features) ** 2)
                most = len(near) if z == windows["z"].max() else _MOST_ROWS_OF_A_SPOT * len(features)
                rows.append(near[stratified(len(near), most, self._rng)])
        heights = abs(target[inside[:, 3:6]].mean(axis=1) - self._whole.level)
        return Spots(places, np.copysign(heights, windows["height"]))


def _without_spikes(values: Floats) -> Floats:
    """Pull in the values that are far from their neighbours, which a robust loss would ignore."""
    smooth = ndimage.median_filter(values, 5)
    limit = 3 * np.median(abs(np.diff(values)))
    return np.asarray(smooth + np.clip(values - smooth, -limit, limit))


def _unscaled(shape: Shape, term: Term) -> Term:
    """A term of the features without its constant factors and offsets, which change no periodogram."""
    while term.head in ("add", "sub", "mul", "neg") or (
        term.head == "div" and shape.features[term.operands[0]]
    ):
        first, *others = (operand for operand in term.operands if shape.features[operand])
        if others:
            break
        term = first
    return term
