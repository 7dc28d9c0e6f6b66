"""Starts that put the parts of a model on the signals that scans have found.

A part with a shift is drawn by a walk that is told the place and the width. An angle is fitted, by itself, to
the phases that a wave has on a few rows, so it does not matter how its frequency is written.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import GRAM, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.evaluation.columns import table_of
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.limits import Limits
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.operators.terms import PARAM, Term, leaf
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD, LINEAR
from srgrad_engine.population import Population, Repeated
from srgrad_engine.problem import Problem
from srgrad_engine.search.sample import Sample
from srgrad_engine.search.scanning import SIDES, Scanner, Signals
from srgrad_engine.search.starts import Goal, Points, Walk
from srgrad_engine.shape import BY_NAME, Shape, tree_of
from srgrad_engine.signals.parts import Part, sides
from srgrad_engine.weights import weigh

_STEPS_OF_AN_ANGLE = 20
# More parts than this are mostly of one form, and gain nothing by changing places.
_MOST_EXCHANGED = 6
# Frequencies to try for a peak at ω, as a·ω + b·Ω where Ω is the data's highest peak, and the chance of each.
# A squared sine or a pulse shows at a multiple of its frequency, and a product at sums and differences.
_MIXTURES = np.array([[1, 0], [1 / 2, 0], [1 / 3, 0], [1, -1], [1 / 2, 1 / 2], [1 / 2, -1 / 2]])
_CHANCES = np.array([0.45, 0.2, 0.05, 0.1, 0.1, 0.1])


class _AimedWalk(Walk):
    """A walk that makes each shift 0 on the anchor row, and each argument about 1 on the row after it."""

    shifts: dict[Term, bool]

    def _visit_roots(self, roots: Sequence[Term]) -> None:
        self._centred = set(self.shifts)
        for node in self._shape.parameters:
            if self._centred.intersection(node.operands):
                self._centred.add(node)
        for shift in self.shifts:
            if len(shift.operands) == 2 and not self._open(sides(self._shape, shift)[0]):
                self._visit(shift, None)
        super()._visit_roots(roots)

    def _typical(self, values: Floats, goal: Goal | None = None) -> Floats:
        if values.shape[1] == 1:
            return values
        anchor, apart = values[:, :1], values[:, 1:2] - values[:, :1]
        on_the_anchor = bool(goal and goal.anchored) & (abs(anchor) > 0.01 * abs(apart))
        return np.where(on_the_anchor | (apart == 0), anchor, apart)

    def _rule(self, node: Term) -> Callable[[Term, Goal | None], Floats]:
        return self._zeroed if node in self.shifts else super()._rule(node)

    def _zeroed(self, node: Term, goal: Goal | None) -> Floats:
        """Draw a shift. A comparison may be 0 a width to either side, so that two of them can make a box."""
        if len(node.operands) == 1:
            self._visit(node.operands[0], Goal(np.ones(self._each), anchored=True))
            return self._computed(node)
        first, second = sides(self._shape, node)
        if not self._open(second):
            first, second = second, first
        known = self._visit(first, goal and goal._replace(anchored=False))
        rows = self._rng.integers(known.shape[1] if BY_NAME[node.head].compares else 1, size=self._each)
        value = np.take_along_axis(known, rows, axis=1)
        self._visit(second, Goal(-value if node.head == "add" else value, anchored=True))
        return self._computed(node)

    def _sum(self, node: Term, goal: Goal | None) -> Floats:
        """Match the terms of a sum around a shift, such as 1 + u², so that they are equal a width away."""
        if node not in self._centred:
            return super()._sum(node, goal)
        first, second = sorted(node.operands, key=lambda term: (self._open(term), term not in self._centred))
        size = self._typical(self._visit(first, goal), Goal(self._points.target, anchored=True))
        if goal and not self._shape.features[second] and np.any(goal.level):
            size = goal.level * np.ones(self._each)
        sign = -1 if node.head == "sub" else 1
        self._visit(second, Goal(sign * np.where(size == 0, 1, size), anchored=second not in self._centred))
        return self._computed(node)

    def _power(self, node: Term, goal: Goal | None) -> Floats:
        base, exponent = node.operands
        if base not in self._centred:
            return super()._power(node, goal)
        powers = self._visit(exponent, None)
        goal = goal if goal and not self._shape.parameters[exponent] else Goal(np.ones(self._each))
        return self._visit(base, goal._replace(size=abs(goal.size) ** (1 / powers), level=0.0)) ** powers

    def _argument(self) -> Goal:
        return Goal(-self._around_one(0.3, -0.3))

    def _function(self, node: Term, goal: Goal | None) -> Floats:
        operator = BY_NAME[node.head]
        if node not in self._centred or operator.power or node in self._shape.angles:
            return super()._function(node, goal)
        inner = self._argument()
        if node.head != "exp":
            inner = Goal(inner.size * self._signs(0.3))
        elif goal:
            inner = Goal(inner.size, np.log(abs(goal.size)))
        for operand in node.operands:
            self._visit(operand, inner)
        return self._computed(node)

    def _angle(self) -> Goal:
        return Goal(self._around_one(0.3, 0.3))


class Aimer:
    """Draws starts for one item's `parts`. `first` are the signals of the data, before any fit."""

    def __init__(
        self, whole: Sample, shape: Shape, parts: list[Part], plan: Plan, rng: np.random.Generator
    ) -> None:
        self._whole, self._shape, self.parts, self._rng = whole, shape, parts, rng
        self._plan = plan._replace(method=protocol.LM).with_steps(_STEPS_OF_AN_ANGLE)
        self.scanner = Scanner(whole, shape, parts, rng)
        self.first = self.scanner.scan(whole.residuals_of_a_level())

    def all_parts(self, thetas: Floats, points: Points, share: float) -> Floats:
        """Redraw every part of each theta, on the data's own signals.

        In this `share` of the draws, the parts that ask for one scan get its best signals. In the rest some
        stray.
        """
        rng, count = self._rng, len(thetas)
        kinds = [(*self.scanner.spot_scans[part], self.scanner.wave_scans[part]) for part in self.parts]
        ranks = {kind: rng.random((alike, count)).argsort(axis=0) for kind, alike in Counter(kinds).items()}
        orderly, style, taken = rng.random(count) < share, rng.random((2, count)), Counter[object]()
        for part, kind in zip(self.parts, kinds, strict=True):
            rank = ranks[kind][taken[kind]]
            taken[kind] += 1
            stray = ~orderly & (rng.random(count) < max(2 / len(self.parts), 0.2))
            rank = np.where(stray, rng.integers(2 * len(ranks[kind]) + 3, size=count), rank)
            thetas = self._aim(
                part, thetas, self.first, points, rank, style, orderly, np.ones(count, np.bool_)
            )
        return thetas

    @np.errstate(all="ignore")
    def by_usefulness(self, one: FitProblem) -> Ints:
        """Order the parts from the one that a fit needs least, by how well it determines their amplitudes.

        A part that fits noise, or shares a signal with another, has a small t statistic.
        """
        theta, residual = one.thetas.values, one.loss.residual
        if len(self.parts) < 3 or residual is None:
            return self._rng.permutation(len(self.parts))
        products = one.reduce(Query(residual, BY_THETA, GRAM)).values.reshape(len(theta) + 1, -1)[:-1, :-1]
        norms = np.sqrt(np.diag(products))
        correlations = np.nan_to_num(products / np.outer(norms, norms), posinf=0, neginf=0)
        np.fill_diagonal(correlations, 1 + 1e-8)
        t = np.nan_to_num(
            abs(theta) * norms / np.sqrt(abs(np.diag(np.linalg.pinv(correlations, hermitian=True))))
        )
        judges = [
            [at for at in part.own if one.roles[at] == LINEAR] or list(part.own - part.keys)
            for part in self.parts
        ]
        return np.argsort([float(np.linalg.norm(t[entries])) if entries else np.inf for entries in judges])

    def one_part(self, thetas: Floats, order: Ints, signals: Signals, points: Points) -> Floats:
        """Redraw one part of each theta, mostly one that comes early in the `order`, on a strong signal."""
        rng, thetas, count = self._rng, thetas.copy(), len(thetas)
        early = np.where(
            rng.random(count) < 0.6, rng.geometric(0.5, count) - 1, rng.integers(len(order), size=count)
        )
        chosen = order[early % len(order)]
        for number in np.unique(chosen).tolist():
            some = np.flatnonzero(chosen == number)
            ranks, plain = rng.geometric(0.5, len(some)) - 1, rng.random(len(some)) < 0.3
            ranks[0], plain[0] = 0, True
            given = points.take(some), ranks, rng.random((2, len(some))), plain, rng.random(len(some)) < 0.2
            thetas[some] = self._aim(self.parts[number], thetas[some], signals, *given)
        return thetas

    def exchanged(self, theta: Floats, most: int) -> Floats:
        """Copies of a theta in which two parts that may differ in form have changed places."""
        free = self._whole.problem.roles != HELD
        keys = [sorted(part.keys) for part in self.parts]
        pairs = [
            (keys[a], keys[b])
            for a, b in combinations(range(len(keys) * (len(keys) <= _MOST_EXCHANGED)), 2)
            if len(keys[a]) == len(keys[b]) and free[keys[a] + keys[b]].all()
        ]
        thetas = np.tile(theta, (min(len(pairs), most), 1))
        for row, pair in zip(thetas, self._rng.permutation(len(pairs)).tolist(), strict=False):
            first, second = pairs[pair]
            row[first + second] = theta[second + first]
        return thetas

    def _aim(
        self,
        part: Part,
        thetas: Floats,
        signals: Signals,
        points: Points,
        ranks: Ints,
        style: Floats,
        plain: Flags,
        sharing: Flags,
    ) -> Floats:
        """Put one part on the signals of these `ranks` or, past the last spot, on its points' anchor.

        `style` has two random rows, which choose the kind of spot and of amplitude. A `plain` draw takes a
        frequency as it was found, and one that is `sharing` redraws what the part shares with others.
        """
        one, count = self._whole.problem, len(thetas)
        kept = np.ones(thetas.shape, np.bool_)
        kept[:, sorted(part.own)] = False
        kept[:, sorted(part.shared)] = ~sharing[:, None]
        kept |= one.roles == HELD
        heights, walk = np.full(count, signals.size), Walk
        if scans := self.scanner.spot_scans[part]:
            spots = [signals.spots[scan] for scan in scans]
            counts = np.array([len(found.heights) for found in spots])
            kinds = (style[0] * len(scans)).astype(np.int64)
            places = (counts.cumsum() - counts)[kinds] + ranks % counts[kinds]
            heights, walk = np.concatenate([found.heights for found in spots])[places], _AimedWalk
            narrowing, features = self._rng.lognormal(-1.2, 0.8, (count, 1)), {}
            for at, x in points.features.items():
                anywhere = x[:, :1] + narrowing * abs(x[:, 1:2] - x[:, :1]) * SIDES
                on_a_spot = np.vstack([found.features[at] for found in spots])[places]
                features[at] = np.where((ranks < counts[kinds])[:, None], on_a_spot, anywhere)
            points = points._replace(features=features)
        # An amplitude that is not solved for may be in the target's units, or a share of something.
        heights = np.where(style[1] < 0.5, heights, np.copysign(0.3, heights)) * np.where(
            style[1] % 0.5 < 0.3, 1, -1
        )
        walking = walk(
            self._shape, points._replace(target=heights[:, None]), thetas, kept, one.limits[:2], self._rng
        )
        if isinstance(walking, _AimedWalk):
            walking.shifts = part.shifts
        thetas = walking.draw(part.terms)
        for keys, angles in part.angles.items() if self.scanner.wave_scans[part] else ():
            # A part with a shift may have no wave to match, as sin(u)/u has none.
            some = np.flatnonzero((self._rng.random(count) < 0.75) | (not scans))
            for angle, draws in zip(
                angles, np.array_split(self._rng.permutation(some), len(angles)), strict=True
            ):
                free = [index for index in sorted(keys & part.own) if one.roles[index] != HELD]
                if free and len(draws):
                    phases = self._phases(part, angle, signals, ranks[draws], plain[draws], len(keys) > 1)
                    thetas[draws[:, None], free] = self._matched(angle, thetas[draws], free, phases)
        return thetas

    def _phases(
        self, part: Part, angle: Term, signals: Signals, ranks: Ints, plain: Flags, drifts: bool
    ) -> Floats:
        """Choose a wave for each draw of an angle, and give its phases on the probes."""
        scanner, rng, features = self.scanner, self._rng, self._shape.features[angle]
        scan = scanner.wave_scans[part]
        found, highest = signals.frequencies[scan], self.first.frequencies[scan][0]
        mixtures = _MIXTURES[np.where(plain, 0, rng.choice(len(_CHANCES), len(ranks), p=_CHANCES))]
        frequencies = mixtures[:, :1] * found[ranks % len(found)] + mixtures[:, 1:] * highest
        # A wave is the same with all its frequencies reversed.
        frequencies *= np.where(frequencies[:, -1:] < 0, -1, 1)
        coordinates = np.array(
            [
                values[scanner.probes] * (read <= features)
                for read, values in map(scanner.coordinates.__getitem__, scan)
            ]
        )
        phases: Floats = frequencies @ (coordinates - coordinates[:, :1])
        if drifts and len(features) == 1 and min(features) in signals.phases:
            phases[rng.random(len(ranks)) < 0.5] = signals.phases[min(features)]
        return phases

    def _matched(self, angle: Term, thetas: Floats, free: list[int], phases: Floats) -> Floats:
        """Fit the `free` entries of each theta so that an angle has its row of phases, but for a constant."""
        one, (count, size), probes = self._whole.problem, thetas.shape, self.scanner.probes
        schema = Schema(one.backend.schema.names, "\0phase")
        columns = {at: np.tile(self._whole.features[at][probes], count) for at in self._shape.features[angle]}
        backend = one.backend.on_table(table_of(schema, columns | {len(schema.features): phases.ravel()}))
        tree = tree_of(angle + leaf(PARAM, size), one.population.trees[0])._replace(parameters=size + 1)
        starts = np.column_stack([thetas, np.zeros(count)])
        low, high = starts.copy(), starts.copy()
        low[:, free], high[:, free] = one.limits.low[free], one.limits.high[free]
        low[:, -1], high[:, -1] = -np.inf, np.inf
        rows = RowSets.ranges(np.arange(count) * len(probes), np.full(count, len(probes)))
        population = Population(Repeated([tree], count), Ragged.of_rows(starts), rows, np.arange(count))
        limits = Limits.open(starts.size)._replace(low=low.ravel(), high=high.ravel())
        problem = Problem(
            backend, population, named_loss(schema, "sse"), weigh(backend, rows, None)[0], limits
        )
        ends = fit(FitProblem.of(problem, protocol.LM, alike=True), self._plan)
        return ends.thetas.values.reshape(count, -1)[:, free]
