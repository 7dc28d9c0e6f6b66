"""Random starts that suit a tree and its data, whatever their units.

The tree is walked from its root, and each operator says what size it wants of its operands: an exponential
or a sine an argument of order one, a sum a term that cancels or matches the other on some row. A parameter
takes the value that meets the goal which reaches it. Nothing here knows any particular model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from srgrad_engine.arrays import Flags, Floats, Tape
from srgrad_engine.operators.table import BY_CODE, PRIMITIVES, Composite, Primitive
from srgrad_engine.operators.terms import CONST, PARAM, VAR, Term, as_term, leaf
from srgrad_engine.parsing.sharing import terms_of

_PRIMITIVES: dict[str | int, Primitive] = {operator.name: operator for operator in PRIMITIVES.values()}
# The walk is recursive. The parameters of a deeper tree are drawn around 1.
_DEEPEST = 150


class _Goal(NamedTuple):
    """What a node should be, for each draw: its size or spread, and its value on the anchor row."""

    size: Floats
    level: Floats | float = 0.0
    periodic: bool = False


class Shape:
    """A tree in primitive operators, with the parameters and features under each node."""

    def __init__(self, tape: Tape) -> None:
        self.parameters: dict[Term, frozenset[int]] = {}
        self.features: dict[Term, frozenset[int]] = {}
        self._depths: dict[Term, int] = {}
        primitives: dict[Term, Term] = {}
        for node in terms_of(tape):
            # Only sizes matter here, and a derivative has that of a quotient.
            head = "div" if node.head == "diff" else node.head
            if node not in primitives:
                operands = tuple(primitives[operand] for operand in node.operands)
                primitives[node] = self._primitive(Term(head, operands, node.payload))
            self.root = primitives[node]
            if self._depths[self.root] > _DEEPEST:
                self.root = self._primitive(leaf(CONST, 1))
                break
        self.periodic = any(
            found and node.operands and _PRIMITIVES[node.head].periodic
            for node, found in self.parameters.items()
        )

    def _primitive(self, node: Term) -> Term:
        if node in self._depths:
            return node
        if operator := _COMPOSITES.get(node.head):
            return self._primitive(as_term(operator.value(*node.operands)))
        node = Term(node.head, tuple(map(self._primitive, node.operands)), node.payload)
        for under, code in ((self.parameters, PARAM), (self.features, VAR)):
            own = frozenset([int(node.payload)] if node.head == code else [])
            under[node] = own.union(*(under[operand] for operand in node.operands))
        self._depths[node] = 1 + max((self._depths[operand] for operand in node.operands), default=0)
        return node


_COMPOSITES: dict[str | int, Composite] = {
    operator.name: operator for operator in BY_CODE.values() if isinstance(operator, Composite)
}


class Points(NamedTuple):
    """A few of `rows` rows for each draw, a draw to a row. The first is its anchor, the last the extremes."""

    features: dict[int, Floats]
    target: Floats
    rows: int


@np.errstate(all="ignore")
def draw_starts(
    shape: Shape,
    points: Points,
    thetas: Floats,
    kept: Flags,
    box: tuple[Floats, Floats],
    rng: np.random.Generator,
) -> Floats:
    """A start for each row of `thetas`, whose `kept` entries stay as they are."""
    goal = _Goal(points.target[:, :1], points.target[:, :1])
    walk = _Walk(shape, points, thetas, kept, box, rng)
    walk.visit(shape.root, goal)
    if late := sorted(walk.sized_late):
        # What was drawn before these got their sizes was matched to the wrong ones.
        kept = kept | np.isin(np.arange(kept.shape[1]), late)
        walk = _Walk(shape, points, walk.thetas, kept, box, rng)
        walk.visit(shape.root, goal)
    for index in sorted(set(range(kept.shape[1])) - walk.drawn):
        walk.assign(index, walk.around_one(2) * walk.signs(0.8))
    return walk.thetas


class _Walk:
    """One pass down a tree for many draws at once. Values are draws × rows, or draws × 1."""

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
        self._kept = kept
        self._box = box
        self._rng = rng
        self.thetas, self._each = thetas.copy(), (len(thetas), 1)
        self._values: dict[Term, Floats] = {}
        self.drawn: set[int] = set(np.flatnonzero(kept.all(axis=0)).tolist())
        # A parameter that no goal has reached is drawn again by the first that does.
        self._sized, self.sized_late = set(self.drawn), set[int]()

    def around_one(self, spread: float, log_centre: float = 0.0) -> Floats:
        return self._rng.lognormal(log_centre, spread, self._each)

    def signs(self, positive: float) -> Floats:
        return np.where(self._chance(positive), 1.0, -1.0)

    def _chance(self, share: float) -> Flags:
        return self._rng.random(self._each) < share

    def assign(self, index: int, values: Floats) -> None:
        low, high = self._box[0][index], self._box[1][index]
        values = np.where(np.isfinite(values) & (values != 0), values, 1.0)
        if np.isfinite(high - low):
            inside = (low < values) & (values < high) & self._chance(0.7)
            values = np.where(inside, values, self._rng.uniform(low, high, self._each))
        elif np.isfinite(low) or np.isfinite(high):
            values = np.where(
                values <= low, low + abs(values), np.where(values >= high, high - abs(values), values)
            )
        self.thetas[:, index] = np.where(self._kept[:, index], self.thetas[:, index], values[:, 0])
        self.drawn.add(index)

    def _open(self, node: Term) -> bool:
        return not self._shape.parameters[node] <= self._sized

    def _turn(self, node: Term) -> int:
        """Operands are visited from the most determined, so that the next can be matched to it."""
        return 0 if not self._open(node) else 1 if self._shape.features[node] else 2

    def _typical(self, values: Floats, periodic: bool = False) -> Floats:
        """The value on the anchor row or its distance from another's, which ignores an offset."""
        if values.shape[1] == 1:
            return values
        if periodic:
            return np.asarray(np.ptp(values, axis=1, keepdims=True))
        apart = abs(values[:, :1] - values[:, 1:2])
        typical = np.where(self._chance(0.5) & (apart > 0), apart, values[:, :1])
        return np.where(typical != 0, typical, abs(values).max(axis=1, keepdims=True))

    def visit(self, node: Term, goal: _Goal | None) -> Floats:
        if node not in self._values:
            self._values[node] = np.asarray(self._rule(node)(node, goal), np.float64)
        return self._values[node]

    def _rule(self, node: Term) -> Callable[[Term, _Goal | None], Floats]:
        if not node.operands:
            return self._leaf
        if node.head in ("add", "sub") or _PRIMITIVES[node.head].compares:
            return self._sum
        return {"mul": self._product, "div": self._product, "pow": self._power}.get(
            str(node.head), self._function
        )

    def _leaf(self, node: Term, goal: _Goal | None) -> Floats:
        index = int(node.payload) if node.head != CONST else 0
        if node.head != PARAM:
            return self._points.features[index] if node.head == VAR else np.full(self._each, node.payload)
        if goal and index not in self._sized:
            self.sized_late |= {index} & self.drawn
            self._sized.add(index)
            self.assign(index, goal.size)
        elif index not in self.drawn:
            self.assign(index, self.around_one(1))
        return self.thetas[:, index : index + 1].copy()

    def _product(self, node: Term, goal: _Goal | None) -> Floats:
        left, right = node.operands
        first, second = (left, right) if self._turn(left) < self._turn(right) else (right, left)
        known = self.visit(first, None)
        if goal and self._open(second):
            typical, anchor = self._typical(known, goal.periodic), known[:, :1]
            if node.head == "mul":
                goal = _Goal(goal.size / typical, goal.level / anchor, goal.periodic)
            elif second is left:
                goal = _Goal(goal.size * typical, goal.level * anchor, goal.periodic)
            else:
                goal = _Goal(typical / goal.size, np.nan_to_num(anchor / goal.level, posinf=0, neginf=0))
        self.visit(second, goal)
        return self._computed(node)

    def _sum(self, node: Term, goal: _Goal | None) -> Floats:
        left, right = node.operands
        first, second = (left, right) if self._turn(left) <= self._turn(right) else (right, left)
        # The sum is taken as first + second, with each operand's sign applied to what is asked of it.
        signs = {left: 1.0, right: 1.0 if node.head == "add" else -1.0}
        follows_goal = goal is not None and self._open(first)
        known = signs[first] * self.visit(first, goal and goal._replace(size=signs[first] * goal.size))
        if not self._open(second):
            self.visit(second, None)
            return self._computed(node)
        if self._shape.features[first] and not self._shape.features[second]:
            size = self._shift(known, goal, follows_goal, _PRIMITIVES[node.head].compares)
        elif goal and (follows_goal or goal.periodic):
            size = goal.size * self.around_one(0.7) * self.signs(0.7)
        else:
            size = self._typical(known) * self.around_one(2.2, 0.5) * self.signs(0.65)
            size = (
                np.where(size == 0, self.around_one(2), size)
                if not goal
                else np.where(size == 0, goal.size, size)
            )
        self.visit(second, _Goal(signs[second] * size, 0.0, bool(goal and goal.periodic)))
        return self._computed(node)

    def _shift(self, known: Floats, goal: _Goal | None, follows_goal: bool, crossing: bool) -> Floats:
        """What to add to values: to cancel them on the anchor row, to match them, or to clear either end."""
        anchor = known[:, :1]
        gap = np.ptp(known, axis=1, keepdims=True) * self.around_one(1.5, -2)
        cancelling = (goal.level if goal and not crossing else 0) - anchor
        if crossing or (goal and goal.periodic):
            return np.asarray(cancelling + (0 if crossing else self._rng.uniform(-np.pi, np.pi, self._each)))
        kind = self._rng.random(self._each) * (0.7 if follows_goal else 1)
        others = [gap - known.min(axis=1, keepdims=True), -gap - known.max(axis=1, keepdims=True)]
        matching = self._typical(known) * self.around_one(1.5, -0.5)
        shifts: Floats = np.select(
            [kind < 0.5, kind < 0.76, kind < 0.92], [cancelling, matching, others[0]], others[1]
        )
        return shifts

    def _power(self, node: Term, goal: _Goal | None) -> Floats:
        base, exponent = node.operands
        if self._shape.features[exponent]:
            bases = self.visit(base, _Goal(self.around_one(0.5)))
            powers = self.visit(exponent, _Goal(self._argument().size / self._typical(np.log(abs(bases)))))
        else:
            powers = self.visit(exponent, _Goal(self.around_one(0.8) * self.signs(0.75)))
            if self._shape.parameters[exponent] and self._shape.features[base]:
                goal = _Goal(self.around_one(1))
            bases = self.visit(base, goal and _Goal(abs(goal.size) ** (1 / powers)))
        return bases**powers

    def _argument(self) -> _Goal:
        return _Goal(self.around_one(1.6, 0.8) * self.signs(0.5), self._rng.normal(0, 1, self._each))

    def _function(self, node: Term, goal: _Goal | None) -> Floats:
        name, operator, inner = node.head, _PRIMITIVES[node.head], goal
        if not self._open(node):
            inner = None
        elif operator.power:
            inner = goal and goal._replace(
                size=-goal.size if name == "neg" else abs(goal.size) ** (1 / operator.power)
            )
        elif operator.periodic and self._shape.features[node]:
            # From a fraction of a turn over the data, up to the most that its rows can resolve.
            phase = np.exp(self._rng.uniform(0, np.log(np.pi * self._points.rows), self._each))
            inner = _Goal(phase * self.signs(0.9), 0.0, True)
        elif operator.logarithmic:
            inner = _Goal(self.around_one(2))
        elif operator.condition is None:
            inner = self._argument()
            if name == "exp" and goal:
                level = np.where(self._chance(0.5), np.log(abs(goal.size)), inner.level)
                inner = _Goal(inner.size if self._shape.features[node] else level, level)
        for operand in node.operands:
            self.visit(operand, inner)
        return self._computed(node)

    def _computed(self, node: Term) -> Floats:
        """Compute a node from its operands. Only sizes matter, so what NumPy and SciPy lack is 1."""
        name = _PRIMITIVES[node.head].in_numpy or str(node.head)
        function = getattr(np, name, None) or getattr(special, name, None)
        return function(*map(self._values.get, node.operands)) if function else np.ones(self._each)
