"""A tree as terms in primitive operators, for what fits must know of its structure."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from srgrad_engine.compiler.systems import is_system
from srgrad_engine.compiler.tree import NOTHING, Tree
from srgrad_engine.operators.table import BY_CODE, PRIMITIVES, Composite, Primitive
from srgrad_engine.operators.terms import CONST, PARAM, VAR, Term, as_term, leaf, op
from srgrad_engine.parsing.sharing import terms_of, written

BY_NAME: dict[str | int, Primitive] = {operator.name: operator for operator in PRIMITIVES.values()}
_COMPOSITES: dict[str | int, Composite] = {
    operator.name: operator for operator in BY_CODE.values() if isinstance(operator, Composite)
}
# Plain formulas of about the same size and form as operators whose own hide it.
_SKETCHES: dict[str | int, Callable[..., Term]] = {
    "voigt_profile": lambda x, sigma, gamma: (
        sigma
        * gamma
        * (sigma + gamma)
        / ((op.square(x) + op.square(sigma)) * (op.square(x) + op.square(gamma)))
    )
}
# Walks over a shape are recursive, so a deeper tree is taken for a constant.
_DEEPEST = 150


class Shape:
    """The `parameters` and `features` under each node, operands first, and the `angles` of periodic ones."""

    def __init__(self, terms: Iterable[Term], exact: bool = True) -> None:
        """The `terms` are those at each position of a tape. Unless `exact`, some are only sketched."""
        self.parameters: dict[Term, frozenset[int]] = {}
        self.features: dict[Term, frozenset[int]] = {}
        self.angles: dict[Term, Term] = {}
        self._sketches = {} if exact else _SKETCHES
        self._depths: dict[Term, int] = {}
        primitives: dict[Term, Term] = {}
        for node in terms:
            # A derivative has the size of a quotient, and sizes are all that is asked of it. An expression
            # at another value of a feature has its own.
            head = {"diff": "div", "at": "id"}.get(str(node.head), node.head)
            if node not in primitives:
                operands = tuple(primitives[operand] for operand in node.operands[: 1 if head == "id" else 3])
                primitives[node] = self.include(Term(head, operands, node.payload))
            self.root = primitives[node]
            if self._depths[self.root] > _DEEPEST:
                self.root = self.include(leaf(CONST, 1))
                break

    def include(self, node: Term) -> Term:
        """Add a term that is built on this shape's own, and give it in primitives."""
        if node in self._depths:
            return node
        if operator := _COMPOSITES.get(node.head):
            return self.include(as_term(self._sketches.get(node.head, operator.value)(*node.operands)))
        node = Term(node.head, tuple(map(self.include, node.operands)), node.payload)
        for under, code in ((self.parameters, PARAM), (self.features, VAR)):
            own = frozenset([int(node.payload)] if node.head == code else [])
            for operand in node.operands:
                # Most nodes can share an operand's set, which matters in a long program.
                own = under[operand] if own <= under[operand] else own | under[operand]
            under[node] = own
        self._depths[node] = 1 + max((self._depths[operand] for operand in node.operands), default=0)
        if self.moves(node) and (angle := BY_NAME[node.head].angle):
            self.angles[node] = self.include(angle(*node.operands))
        return node

    def replaced(self, changes: dict[Term, Term]) -> Term:
        """The root, with other terms in place of some nodes."""
        new: dict[Term, Term] = {}
        for node in self.parameters:
            new[node] = changes.get(node) or Term(
                node.head, tuple(map(new.__getitem__, node.operands)), node.payload
            )
        return new[self.root]

    def moves(self, node: Term) -> bool:
        """Whether a node depends both on the row and on theta."""
        return bool(self.parameters[node] and self.features[node])


@lru_cache(2)
def shape_of(postfix: bytes, exact: bool = False) -> Shape:
    """The shape of a tree. It is shared, so nothing may be included in it. A system's is a constant's."""
    tree = Tree(postfix, 0, 0)
    return Shape(terms_of((NOTHING if is_system(tree) else tree).tape), exact)


def tree_of(term: Term, model: Tree) -> Tree:
    """Make a term that is built from a model's nodes into a tree that takes the model's theta."""
    return Tree.of(written(term).tape)._replace(parameters=model.parameters, spread=model.spread)
