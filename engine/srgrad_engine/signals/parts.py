"""The parts of a model that can be put somewhere: terms with a shift along a feature, or with a frequency.

Nothing here knows any particular model. A shift is a sum that can be made 0 on a row, below an operator
that responds to that, as a square, a sigmoid or a comparison does.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from srgrad_engine.operators.terms import CONST, Term
from srgrad_engine.shape import BY_NAME, Shape

# What the nearest nonlinear operator above a node is: one that is least at 0, one that turns near 0 as a
# sigmoid does, a periodic one, or any other.
_EVEN, _TURNING, _PERIODIC, _OTHER = range(4)
_SUMS = "add", "sub"


@dataclass(eq=False)
class Part:
    """Some `terms` of a model that move together.

    Each of its `shifts` says whether it lies under an even operator, as that of a peak does. Its `angles` are
    listed by the parameters that set their frequency, and those and its shifts' are its `keys`. Its `own`
    parameters are in no other part, and its `shared` ones are.
    """

    terms: list[Term] = field(default_factory=list)
    shifts: dict[Term, bool] = field(default_factory=dict)
    angles: dict[frozenset[int], list[Term]] = field(default_factory=dict)
    keys: frozenset[int] = frozenset()
    own: frozenset[int] = frozenset()
    shared: frozenset[int] = frozenset()


def sides(shape: Shape, node: Term) -> tuple[Term, Term]:
    """The two operands of a node, with one that depends on the row first."""
    left, right = node.operands
    return (left, right) if shape.features[left] else (right, left)


def offsets_in(shape: Shape, node: Term) -> Iterator[tuple[Term, Term]]:
    """Find the sums on the way up to an angle that add the same to every row, each with what it adds."""
    if node.head in _SUMS and not shape.features[offset := sides(shape, node)[1]]:
        yield node, offset
    for operand in node.operands if node.head in (*_SUMS, "mul", "div", "neg") else ():
        if shape.features[operand]:
            yield from offsets_in(shape, operand)


class _Finder:
    """One walk down a shape, which notes for each term the shifts and angles that belong to it."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._seen: dict[tuple[Term, int], tuple[dict[Term, int], bool, bool]] = {}
        self.terms: dict[Term, dict[Term, int]] = {}
        self._close(shape.root, self._visit(shape.root, _OTHER)[0])

    def _close(self, term: Term, found: dict[Term, int]) -> None:
        if found:
            self.terms[term] = found

    def _kind_below(self, node: Term, place: int, above: int) -> int:
        """What the nearest nonlinear operator above one of a node's operands is."""
        operator, others = BY_NAME[node.head], node.operands[:place] + node.operands[place + 1 :]
        if (
            node.head == "mul"
            and self._shape.parameters[others[0]] == self._shape.parameters[node.operands[place]]
        ):
            return _EVEN
        if place in operator.linear:
            return above
        if node.head == "pow":
            exponent = node.operands[1]
            return (
                _TURNING
                if place
                else _EVEN
                if exponent.head == CONST and exponent.payload % 2 == 0
                else _OTHER
            )
        if node.head in ("square", "abs"):
            return _EVEN
        plain = (
            operator.power
            or operator.logarithmic
            or (node.head == "div" and others[0] not in self._shape.angles)
        )
        return _PERIODIC if operator.angle else _OTHER if plain else _TURNING

    def _visit(self, node: Term, above: int) -> tuple[dict[Term, int], bool, bool]:
        """Find a node's shifts and angles that no term has claimed, each with the kind of operator above it.

        It also says whether a nonlinear operator has bent one of them, and whether one has levelled it off.
        """
        if not self._shape.moves(node):
            return {}, False, False
        if (node, above) not in self._seen:
            self._seen[node, above] = self._judge(node, above)
        return self._seen[node, above]

    def _judge(self, node: Term, above: int) -> tuple[dict[Term, int], bool, bool]:
        shape, operator = self._shape, BY_NAME[node.head]
        below = [self._visit(one, self._kind_below(node, at, above)) for at, one in enumerate(node.operands)]
        bent, level = (any(result[at] for result in below) for at in (1, 2))
        if level and (node.head in _SUMS or operator.condition is not None):
            for operand, (found, *_) in zip(node.operands, below, strict=True):
                self._close(operand, found)
            return {}, True, True
        found = {locator: kind for result in below for locator, kind in result[0].items()}
        if node in shape.angles:
            found[node] = _PERIODIC
        elif not bent and (node.head in _SUMS or operator.compares or operator.logarithmic):
            offset = sides(shape, node)[1] if len(node.operands) == 2 else node
            adjustable = shape.parameters[offset] and not shape.features[offset]
            if above == _EVEN or (adjustable and (above == _TURNING or operator.compares)):
                found[node] = above
        for place in range(len(below)):
            if (below[place][0] or node in found) and place not in operator.linear and node.head not in _SUMS:
                bent = True
                level |= not (operator.logarithmic or (operator.power or 0) > 0 or self._rises(node))
        return found, bent, level

    @staticmethod
    def _rises(node: Term) -> bool:
        return node.head == "pow" and node.operands[1].head == CONST and node.operands[1].payload > 0


def _part_of(shape: Shape, term: Term, locators: dict[Term, int]) -> Part:
    part = Part([term])
    for node, kind in locators.items():
        if angle := shape.angles.get(node):
            offsets = [shape.parameters[offset] for _, offset in offsets_in(shape, angle)]
            if keys := shape.parameters[angle].difference(*offsets):
                part.angles.setdefault(keys, []).append(angle)
        else:
            offset = sides(shape, node)[1] if len(node.operands) == 2 else node
            part.shifts[node], keys = kind == _EVEN, shape.parameters[offset] or shape.parameters[node]
        part.keys |= keys
    return part


@lru_cache(2)
def parts_of(shape: Shape) -> list[Part]:
    """Find a model's parts. Terms with the same keys make one, as the sine and cosine of one frequency do."""
    by_keys: dict[frozenset[int], Part] = {}
    for term, locators in _Finder(shape).terms.items():
        part = _part_of(shape, term, locators)
        if (first := by_keys.setdefault(part.keys, part)) is not part:
            first.terms.append(term)
            first.shifts |= part.shifts
            for keys, angles in part.angles.items():
                first.angles.setdefault(keys, []).extend(angles)
    parts = sorted((part for part in by_keys.values() if part.keys), key=lambda part: len(part.keys))
    reach = {part: frozenset[int]().union(*map(shape.parameters.__getitem__, part.terms)) for part in parts}
    owners = Counter(index for indices in reach.values() for index in indices)
    # A parameter that places two parts, as the first centre of a doublet does, belongs to the simpler.
    placing = {index: part for part in reversed(parts) for index in part.keys}
    for part, indices in reach.items():
        part.own = frozenset(at for at in indices if placing.get(at) is part or owners[at] == 1)
        part.shared = frozenset(at for at in indices - part.own if at not in placing)
    return parts
