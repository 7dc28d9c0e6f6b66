"""What the term of a custom loss shows: whether it is a square, and how much rounding may change it."""

from collections import Counter

from srgrad_engine.arrays import Tape
from srgrad_engine.operators.terms import CONST, HOLE, Term, Value, as_term, op
from srgrad_engine.parsing.sharing import merged, terms_of, written
from srgrad_engine.shape import BY_NAME, Shape

_ROUNDING = 2.0**-51


def _factors(term: Term, power: int, powers: Counter[Term], depth: int = 8) -> None:
    """Add up the power of each factor of a product or quotient, down to some depth."""
    if term.head in ("mul", "div") and depth:
        _factors(term.operands[0], power, powers, depth - 1)
        _factors(term.operands[1], -power if term.head == "div" else power, powers, depth - 1)
    elif term.head == "square" or (
        term.head == "pow" and (term.operands[1].head, term.operands[1].payload) == (CONST, 2)
    ):
        base = term.operands[0]
        powers[base.operands[0] if base.head == "abs" else base] += 2 * power
    else:
        powers[term] += power


def _root(term: Term) -> Term | None:
    """A term whose square this one is, if it is a product or quotient of squares and positive constants."""
    root, powers = as_term(1), Counter[Term]()
    _factors(term, 1, powers)
    for factor, power in powers.items():
        if factor.head == CONST and factor.payload > 0:
            root *= op.pow(factor, power / 2)
        elif abs(power) == 2:
            root = root * factor if power > 0 else root / factor
        else:
            return None
    return root


def square_root_of(tape: Tape) -> tuple[Tape, bool] | None:
    """The residual whose square a term is, if it is written as one, and whether it is curved in the model."""
    if not (root := _root(merged(tape))):
        return None
    residual, degrees = written(root).tape, dict[Term, int]()
    for node in terms_of(residual):
        below = [degrees[operand] for operand in node.operands]
        linear = BY_NAME[node.head].linear if node.head in BY_NAME else ()
        below = [degree if place in linear else 2 * degree for place, degree in enumerate(below)]
        degrees[node] = min(sum(below) if node.head == "mul" else max(below, default=node.head == HOLE), 2)
    return residual, degrees[node] > 1


def rounding_bound(tape: Tape) -> Tape:
    """A bound on a term's rounding error, to first order: each node's own, carried up by the partials."""
    shape, errors = Shape(terms_of(tape)), dict[Term, Value]()
    for node in shape.parameters:
        operator = BY_NAME.get(node.head)
        error: Value = abs(node) if operator and operator.partials else 0.0
        if operator and operator.partials:
            masks = operator.taken(*node.operands, node) if operator.taken else [None] * len(node.operands)
            for operand, partial, mask in zip(
                node.operands, operator.partials(*node.operands, node), masks, strict=True
            ):
                if partial is not None and isinstance(errors[operand], Term):
                    carried = op.chain(abs(as_term(partial)), errors[operand])
                    error += op.where(mask, carried, 0) if mask else carried
        errors[node] = error
    return written(_ROUNDING * as_term(errors[shape.root])).tape
