"""Whether fits have left a pattern in their residuals, which noise would not have made.

Along each feature, sums over windows of every width are held against the scatter between neighbours, and so
are the products of neighbours. Both allow noise that has heavy tails, or changes its size along the feature.
Along the features in a model's angles, they get a periodogram too.
"""

import math

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged, in_parts
from srgrad_engine.backends.base import GRAM, QR, Query
from srgrad_engine.backends.dynamics import dynamics_in
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.compiler.tree import LEVEL
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS
from srgrad_engine.evaluation.predict import column_values, predict
from srgrad_engine.native.jit import FLOATS, INTS, inner_on_views, kernel
from srgrad_engine.operators.templates import written_in
from srgrad_engine.operators.terms import VAR
from srgrad_engine.population import Population, Repeated
from srgrad_engine.problem import Problem
from srgrad_engine.shape import shape_of
from srgrad_engine.signals.orders import rising
from srgrad_engine.signals.parts import parts_of
from srgrad_engine.signals.waves import Periodogram

NO_PATTERN = -1
# So many rows are looked at, unless the model can make something narrow or fast.
_ROWS = 1 << 14
_FEWEST_ROWS, _FEWEST_EVENTS, _MOST_FEATURES = 8, 2, 8
# The scatter around a window is measured on so many rows each side.
_MARGIN = 32
# Neighbours that are less alike than this make no plain pattern, on however many rows.
_LEAST_CORRELATION = 0.2
# On fewer evenly spaced rows, the products of neighbours show any wave that a periodogram would.
_ROWS_FOR_FAINT_WAVES = 256
_PERIODIC = written_in(lambda operator: operator.angle)


@inner_on_views
def _scatter(differences: Floats, first: int, end: int) -> float:
    first, last = max(first, 0), min(end, len(differences)) - 1
    return float((differences[last] - differences[first]) / (last - first))


@inner_on_views
def _has_a_window(sums: Floats, differences: Floats, parameters: int, nats: float) -> bool:
    """Whether the sum over some window is too large, by Student's t for the largest scatter near it."""
    count, width = len(differences), 3
    overall = _scatter(differences, 0, count)
    while 3 * width <= 2 * count:
        # Differences of neighbours overlap, so they have two thirds of their number as degrees of freedom.
        freedom = 2 / 3 * max(min(count - parameters, width + 2 * _MARGIN), 1)
        # Few windows have a z that is worth the exact limit.
        limit, exact = 2 * nats * width, False
        for first in range(0, count - width + 1, max(width // 4, 1)):
            end = first + width
            square = (sums[end] - sums[first]) ** 2
            if square > limit * overall:
                if not exact:
                    tries = 2 * count / width * np.log(count)
                    limit, exact = width * freedom * np.expm1(2 * (nats + np.log(tries)) / freedom), True
                near = _scatter(differences, first - 1, end + 1)
                around = _scatter(differences, first - _MARGIN, end + _MARGIN)
                if square > limit * max(overall, near, around):
                    return True
        width += width // 2
    return False


@inner_on_views
def _has_like_neighbours(residuals: Floats, x: Floats, parameters: int, nats: float) -> bool:
    """Whether residuals one or two places apart are correlated. No wave leaves both uncorrelated."""
    for lag in (1, 2):
        total = squares = energy = 0.0
        for at in range(lag, len(residuals)):
            product = residuals[at] * residuals[at - lag] * (x[at] != x[at - lag])
            total, squares, energy = total + product, squares + product**2, energy + residuals[at] ** 2
        # A fit makes its own residuals a little unlike their neighbours.
        total = max(total, -total - parameters / len(residuals) * energy)
        if total > _LEAST_CORRELATION * energy and total**2 > 2 * (nats + 1) * squares:
            return True
    return False


@inner_on_views
def _is_smooth(residuals: Floats, x: Floats, nats: float) -> bool:
    """Whether neighbours differ too little, by von Neumann's ratio. This test needs the fewest rows."""
    differences = squares = fourths = pairs = 0.0
    for at in range(1, len(residuals)):
        if x[at] != x[at - 1]:
            before, after = residuals[at - 1], residuals[at]
            differences, pairs = differences + (after - before) ** 2, pairs + 1
            squares, fourths = squares + before**2 + after**2, fourths + before**4 + after**4
    correlation = 1 - differences / squares
    # Where a few residuals are much the largest, only they count.
    rows = min(pairs + 1, 1.5 * squares**2 / fourths) * (pairs + 1 >= _FEWEST_ROWS)
    return bool(correlation > _LEAST_CORRELATION and -rows / 2 * np.log1p(-(correlation**2)) > nats)


@kernel(FLOATS, INTS, FLOATS, INTS, INTS, INTS, FLOATS, short_loops=True)
def _find_patterns(
    residuals: Floats, offsets: Ints, x: Floats, order: Ints, firsts: Ints, parameters: Ints, nats: Floats
) -> Flags:
    """Test each item whose `nats` are finite. Its rows' x and their order begin at its place in `firsts`."""
    found = np.zeros(len(nats), np.bool_)
    most = 1
    for item in range(len(nats)):
        most = max(most, offsets[item + 1] - offsets[item] + 1)
    values, places, sums, differences = np.zeros(most), np.zeros(most), np.zeros(most), np.zeros(most)
    for item in range(len(nats)):
        count, total = 0, 0.0
        for at in range(offsets[item + 1] - offsets[item] if nats[item] < np.inf else 0):
            row = order[firsts[item] + at]
            values[count], places[count] = residuals[offsets[item] + row - firsts[item]], x[row]
            # A row of weight 0 has a residual of 0.
            count, total = count + (values[count] != 0), total + values[count]
        if count < _FEWEST_ROWS:
            continue
        for at in range(count):
            values[at] -= total / count
            sums[at + 1] = sums[at] + values[at]
            differences[at] = differences[at - 1] + (values[at] - values[at - 1]) ** 2 / 2 if at else 0.0
        found[item] = (
            _is_smooth(values[:count], places[:count], nats[item])
            or _has_like_neighbours(values[:count], places[:count], parameters[item], nats[item])
            or _has_a_window(sums, differences[:count], parameters[item], nats[item])
        )
    return found


@np.errstate(all="ignore")
def unexplained(problem: Problem) -> Floats:
    """Each item's sum of squares as a share of what a constant leaves, or 0 if it is only rounding."""
    population, residual = problem.population, problem.loss.stand_in.residual
    assert residual is not None
    sets, of_item = np.unique(population.row_set, return_inverse=True)
    levels = Population(Repeated([LEVEL], len(sets)), Ragged.zeros(np.ones_like(sets)), population.rows, sets)
    triangles = problem.backend.reduce(levels, Query(residual, BY_THETA, QR)).values.reshape(-1, 4)[of_item]
    squares = problem.reduce(Query(residual, VALUE_ONLY, GRAM)).values
    return np.where(squares > 1e-24 * triangles[:, 1] ** 2, squares / triangles[:, 3] ** 2, 0)


def _is_exact(problem: Problem) -> Flags:
    """For each item, whether it leaves only rounding errors or, of counts, less than a few events."""
    loss = problem.loss
    if loss.residual or not loss.formula.likelihood or loss.influence is None:
        systems = problem.population.systems
        error = systems * 100 * dynamics_in(problem.backend).integration.accuracy if systems.any() else 0
        return unexplained(problem) < 1e-12 + error**2
    return problem.reduce(Query(loss.influence, VALUE_ONLY, GRAM)).values < _FEWEST_EVENTS


def patterns(problem: Problem, chance: float) -> Ints:
    """For each item, a feature along which its residuals have a pattern, or NO_PATTERN.

    Noise gives one with at most about this `chance`.
    """
    found, counts = np.full(problem.count, NO_PATTERN), problem.population.row_counts
    if problem.loss.influence is None:
        return found
    whole, trees = counts > _ROWS, problem.population.trees
    whole[whole] = [bool(parts_of(shape_of(trees[item].postfix))) for item in np.flatnonzero(whole).tolist()]
    for chosen, most in ((~whole & (counts >= _FEWEST_ROWS), _ROWS), (whole, MOST_SCANNED_ROWS)):
        for some in in_parts(np.flatnonzero(chosen), MOST_SCANNED_ROWS // min(counts.max(initial=1), most)):
            found[some] = _patterns_on(
                problem if len(some) == len(found) else problem.take(some), most, chance
            )
    if len(items := np.flatnonzero(found != NO_PATTERN)):
        # The rounding errors of an exact fit have patterns too.
        found[items[_is_exact(problem.take(items))]] = NO_PATTERN
    return found


def _patterns_on(problem: Problem, most: int, chance: float) -> Ints:
    """Look for patterns on at most so many of each item's rows."""
    backend, population, head = problem.backend, problem.population.thinned(most), problem.loss.influence
    assert head is not None
    residuals, found = predict(backend, population, head), np.full(problem.count, NO_PATTERN)
    distinct, copies = population.without_copies()
    tapes, offsets = distinct.tapes()
    leaves = np.flatnonzero(tapes[:, 0] == VAR)
    features, places = np.unique(tapes[leaves, 1].astype(np.int64), return_inverse=True)
    reads = np.zeros((len(distinct), len(features)), np.bool_)
    reads[np.searchsorted(offsets, leaves, "right") - 1, places] = True
    reads = np.repeat(reads & (reads.cumsum(axis=1) <= _MOST_FEATURES), copies, axis=0)
    nats = np.log(np.maximum(reads.sum(axis=1), 1) / chance)
    periodic, each_set = population.has(_PERIODIC), population.on_each(0, population.rows)
    columns: dict[int, Ragged] = {}
    for feature, readers in zip(features.tolist(), reads.T, strict=True):
        if (asked := readers & (found == NO_PATTERN)).any():
            x = column_values(backend, each_set, feature)
            given = x.values, rising(x), x.offsets[population.row_set], population.thetas.lengths
            found[
                _find_patterns(residuals.values, residuals.offsets, *given, np.where(asked, nats, np.inf))
            ] = feature
            columns |= {feature: x} if periodic.any() else {}
    for item in np.flatnonzero(periodic & (found == NO_PATTERN)).tolist():
        backend.deadline.check()
        shape = shape_of(population.trees[item].postfix)
        waving = frozenset[int]().union(*map(shape.features.__getitem__, shape.angles))
        own = {
            at: columns[at][population.row_set[item]] for at in features[reads[item]].tolist() if at in waving
        }
        found[item] = _wave_along(own, residuals[item], nats[item])
    return found


def _wave_along(columns: dict[int, Floats], residuals: Floats, nats: float) -> int:
    """The feature along which one item's residuals hold a wave, or the first of two that it runs across."""
    used = residuals != 0
    columns = {feature: x[used] for feature, x in columns.items()}
    varying = [feature for feature, x in columns.items() if len(x) >= _FEWEST_ROWS and 0 < np.ptp(x) < np.inf]
    for features in [[feature] for feature in varying] + [varying] * (len(varying) == 2):
        gaps = np.diff(columns[features[0]])
        if len(features) == 1 and len(gaps) < _ROWS_FOR_FAINT_WAVES and np.ptp(gaps) < 0.5 * abs(gaps[0]):
            continue
        waves = Periodogram([columns[feature] for feature in features]).strongest(residuals[used], 1)
        if waves.surprises[0] > nats + math.log(2):
            return features[0]
    return NO_PATTERN
