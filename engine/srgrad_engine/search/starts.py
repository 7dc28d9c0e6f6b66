"""Random starts that suit a tree and its data, whatever their units.

The tree is walked from its root, and each operator says what size it wants of its operands: an exponential
or a sine an argument of order one, a sum a term that cancels or matches the other on some row. A parameter
takes the value that meets the goal which reaches it. Nothing here knows any particular model.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from srgrad_engine.arrays import Flags, Floats, Ints
from srgrad_engine.operators.terms import CONST, PARAM, VAR, Term
from srgrad_engine.shape import BY_NAME, Shape
from srgrad_engine.signals.parts import offsets_in, sides


class Goal(NamedTuple):
    """What a node should be, for each draw: its size or spread, and its value on the anchor row.

    The size is that of an angle over all the rows if it is `periodic`, and that on the anchor row if
    `anchored`.
    """

    size: Floats
    level: Floats | float = 0.0
    periodic: bool = False
    anchored: bool = False


class Points(NamedTuple):
    """A few of `rows` rows for each draw, a draw to a row. The first is its anchor, the last the extremes."""

    features: dict[int, Floats]
    target: Floats
    rows: int

    def take(self, draws: Ints | slice) -> "Points":
        return Points({at: x[draws] for at, x in self.features.items()}, self.target[draws], self.rows)


class Walk:
    """A pass down a tree for many draws at once. Values are draws × rows, or draws × 1."""

    def __init__(
        self,
        shape: Shape,
        points: Points,
        thetas: Floats,
        kept: Flags,
        box: tuple[Floats, Floats],
        rng: np.random.Generator,
    ) -> None:
        self._shape = shape
        self._points = points
        self._box = box
        self._rng = rng
        self._thetas, self._each = thetas.copy(), (len(thetas), 1)
        self._begin(kept)

    def _begin(self, kept: Flags) -> None:
        self._kept = kept
        self._values: dict[Term, Floats] = {}
        self._drawn: set[int] = set(np.flatnonzero(kept.all(axis=0)).tolist())
        # A parameter that no goal has reached is drawn again by the first that does.
        self._sized, self._sized_late = set(self._drawn), set[int]()

    @np.errstate(all="ignore")
    def draw(self, roots: Sequence[Term]) -> Floats:
        """Draw a start for each of the thetas, whose kept entries stay as they are."""
        self._visit_roots(roots)
        if late := sorted(self._sized_late):
            # What was drawn before these got their sizes was matched to the wrong ones.
            self._begin(self._kept | np.isin(np.arange(self._kept.shape[1]), late))
            self._visit_roots(roots)
        for index in sorted(set(range(self._kept.shape[1])) - self._drawn):
            self._assign(index, self._around_one(2) * self._signs(0.8))
        return self._thetas

    def _visit_roots(self, roots: Sequence[Term]) -> None:
        for root in roots:
            self._visit(root, Goal(self._points.target[:, :1], self._points.target[:, :1], anchored=True))

    def _around_one(self, spread: float, log_centre: float = 0.0) -> Floats:
        return self._rng.lognormal(log_centre, spread, self._each)

    def _signs(self, positive: float) -> Floats:
        return np.where(self._chance(positive), 1.0, -1.0)

    def _chance(self, share: float) -> Flags:
        return self._rng.random(self._each) < share

    def _assign(self, index: int, values: Floats) -> None:
        low, high = self._box[0][index], self._box[1][index]
        values = np.where(np.isfinite(values) & (values != 0), values, 1.0)
        if np.isfinite(high - low):
            inside = (low < values) & (values < high) & self._chance(0.7)
            values = np.where(inside, values, self._rng.uniform(low, high, self._each))
        elif np.isfinite(low) or np.isfinite(high):
            values = np.where(
                values <= low, low + abs(values), np.where(values >= high, high - abs(values), values)
            )
        self._thetas[:, index] = np.where(self._kept[:, index], self._thetas[:, index], values[:, 0])
        self._drawn.add(index)

    def _open(self, node: Term) -> bool:
        return not self._shape.parameters[node] <= self._sized

    def _turn(self, node: Term) -> int:
        """Operands are visited from the most determined, so that the next can be matched to it."""
        return 0 if not self._open(node) else 1 if self._shape.features[node] else 2

    def _typical(self, values: Floats, goal: Goal | None = None) -> Floats:
        """The value on the anchor row or its distance from another's, which ignores an offset."""
        if values.shape[1] == 1:
            return values
        if goal and goal.periodic:
            return np.asarray(np.ptp(values, axis=1, keepdims=True))
        apart = abs(values[:, :1] - values[:, 1:2])
        typical = np.where(self._chance(0.5) & (apart > 0), apart, values[:, :1])
        return np.where(typical != 0, typical, abs(values).max(axis=1, keepdims=True))

    def _visit(self, node: Term, goal: Goal | None) -> Floats:
        if node not in self._values:
            self._values[node] = np.asarray(self._rule(node)(node, goal), np.float64)
        return self._values[node]

    def _rule(self, node: Term) -> Callable[[Term, Goal | None], Floats]:
        if not node.operands:
            return self._leaf
        if node.head in ("add", "sub") or BY_NAME[node.head].compares:
            return self._sum
        return {"mul": self._product, "div": self._product, "pow": self._power}.get(
            str(node.head), self._function
        )

    def _leaf(self, node: Term, goal: Goal | None) -> Floats:
        index = int(node.payload) if node.head != CONST else 0
        if node.head != PARAM:
            return self._points.features[index] if node.head == VAR else np.full(self._each, node.payload)
        if goal and index not in self._sized:
            self._sized_late |= {index} & self._drawn
            self._sized.add(index)
            self._assign(index, goal.size)
        elif index not in self._drawn:
            self._assign(index, self._around_one(1))
        return self._thetas[:, index : index + 1].copy()

    def _product(self, node: Term, goal: Goal | None) -> Floats:
        left, right = node.operands
        first, second = (left, right) if self._turn(left) < self._turn(right) else (right, left)
        known = self._visit(first, None)
        if goal and self._open(second):
            typical, anchor = self._typical(known, goal), known[:, :1]
            if node.head == "mul":
                goal = goal._replace(size=goal.size / typical, level=goal.level / anchor)
            elif second is left:
                goal = goal._replace(size=goal.size * typical, level=goal.level * anchor)
            else:
                goal = Goal(
                    typical / goal.size,
                    np.nan_to_num(anchor / goal.level, posinf=0, neginf=0),
                    anchored=goal.anchored,
                )
        self._visit(second, goal)
        return self._computed(node)

    def _sum(self, node: Term, goal: Goal | None) -> Floats:
        left, right = node.operands
        first, second = (left, right) if self._turn(left) <= self._turn(right) else (right, left)
        # The sum is taken as first + second, with each operand's sign applied to what is asked of it.
        signs = {left: 1.0, right: 1.0 if node.head == "add" else -1.0}
        follows_goal = goal is not None and self._open(first)
        known = signs[first] * self._visit(first, goal and goal._replace(size=signs[first] * goal.size))
        if not self._open(second):
            self._visit(second, None)
            return self._computed(node)
        if self._shape.features[first] and not self._shape.features[second]:
            size = self._shift(known, goal, follows_goal, BY_NAME[node.head].compares)
        elif goal and (follows_goal or goal.periodic):
            size = goal.size * self._around_one(0.7) * self._signs(0.7)
        else:
            size = self._typical(known) * self._around_one(2.2, 0.5) * self._signs(0.65)
            size = (
                np.where(size == 0, self._around_one(2), size)
                if not goal
                else np.where(size == 0, goal.size, size)
            )
        self._visit(second, Goal(signs[second] * size, 0.0, bool(goal and goal.periodic)))
        return self._computed(node)

    def _shift(self, known: Floats, goal: Goal | None, follows_goal: bool, crossing: bool) -> Floats:
        """What to add to values: to cancel them on the anchor row, to match them, or to clear either end."""
        anchor = known[:, :1]
        gap = np.ptp(known, axis=1, keepdims=True) * self._around_one(1.5, -2)
        cancelling = (goal.level if goal and not crossing else 0) - anchor
        if crossing or (goal and goal.periodic):
            return np.asarray(cancelling + (0 if crossing else self._rng.uniform(-np.pi, np.pi, self._each)))
        kind = self._rng.random(self._each) * (0.7 if follows_goal else 1)
        others = [gap - known.min(axis=1, keepdims=True), -gap - known.max(axis=1, keepdims=True)]
        matching = self._typical(known) * self._around_one(1.5, -0.5)
        shifts: Floats = np.select(
            [kind < 0.5, kind < 0.76, kind < 0.92], [cancelling, matching, others[0]], others[1]
        )
        return shifts

    def _power(self, node: Term, goal: Goal | None) -> Floats:
        base, exponent = node.operands
        if self._shape.features[exponent]:
            bases = self._visit(base, Goal(self._around_one(0.5)))
            powers = self._visit(exponent, Goal(self._argument().size / self._typical(np.log(abs(bases)))))
        else:
            powers = self._visit(exponent, Goal(self._around_one(0.8) * self._signs(0.75)))
            if self._shape.parameters[exponent] and self._shape.features[base]:
                goal = Goal(self._around_one(1))
            bases = self._visit(base, goal and Goal(abs(goal.size) ** (1 / powers)))
        return bases**powers

    def _argument(self) -> Goal:
        return Goal(self._around_one(1.6, 0.8) * self._signs(0.5), self._rng.normal(0, 1, self._each))

    def _centre_offsets(self, angle: Term) -> None:
        """Make what is added to a feature, inside an angle, cancel it on the anchor row."""
        for node, offset in offsets_in(self._shape, angle):
            if not self._shape.parameters[feature := sides(self._shape, node)[0]]:
                anchor = self._visit(feature, None)[:, :1]
                self._visit(offset, Goal(-anchor if node.head == "add" else anchor))

    def _angle(self) -> Goal:
        """From a fraction of a turn over the data, up to the most that its rows can resolve."""
        turns = np.exp(self._rng.uniform(0, np.log(np.pi * self._points.rows), self._each))
        return Goal(turns * self._signs(0.9), periodic=True)

    def _function(self, node: Term, goal: Goal | None) -> Floats:
        name, operator, inner = node.head, BY_NAME[node.head], goal
        if not self._open(node):
            inner = None
        elif operator.power:
            inner = goal and goal._replace(
                size=-goal.size if name == "neg" else abs(goal.size) ** (1 / operator.power)
            )
        elif angle := self._shape.angles.get(node):
            self._centre_offsets(angle)
            self._visit(angle, self._angle())
        elif operator.logarithmic:
            inner = Goal(self._around_one(2))
        elif operator.condition is None:
            inner = self._argument()
            if name == "exp" and goal:
                level = np.where(self._chance(0.5), np.log(abs(goal.size)), inner.level)
                inner = Goal(inner.size if self._shape.features[node] else level, level)
        for operand in node.operands:
            self._visit(operand, inner)
        return self._computed(node)

    def _computed(self, node: Term) -> Floats:
        """Compute a node from its operands. Only sizes matter, so what NumPy and SciPy lack is 1."""
        name = BY_NAME[node.head].in_numpy or str(node.head)
        function = getattr(np, name, None) or getattr(special, name, None)
        return function(*map(self._values.get, node.operands)) if function else np.ones(self._each)
