"""Between tapes and terms. A term that is used twice is written once, and then referred to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Tape
from srgrad_engine.errors import TooLarge
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, REFERENCE
from srgrad_engine.operators.terms import CONST, HOLE, LEAVES, Term, leaf

# The code of a literal that is written as a decimal, until it has become a constant or a parameter.
DECIMAL = -1


@dataclass(frozen=True, eq=False)
class Decimal(Term):
    """A literal that may be lifted to a parameter. `order` is its place in the text."""

    order: int = 0


class Written(NamedTuple):
    """A tape, and the term at each of its positions."""

    tape: Tape
    terms: list[Term]


def terms_of(tape: Tape, holes: Sequence[Term] = ()) -> list[Term]:
    """Turn a tape into the term at each position, the root last. Any `holes` replace the tape's own."""
    terms: list[Term] = []
    stack: list[Term] = []
    for code, payload in zip(tape[:, 0].astype(int).tolist(), tape[:, 1].tolist(), strict=True):
        first = len(stack) - ARITIES[code]
        if code == REFERENCE:
            terms.append(terms[-int(payload)])
        elif code == HOLE and holes:
            terms.append(holes[int(payload)])
        else:
            terms.append(
                leaf(code, payload) if code < LEAVES else Term(BY_CODE[code].name, (*stack[first:],))
            )
        stack[first:] = terms[-1:]
    return terms


def merged(tape: Tape) -> Term:
    """Turn a tape into one root term, in which equal subtrees are shared."""
    known: dict[object, Term] = {}
    first_equal: dict[Term, Term] = {}
    for term in terms_of(tape):
        operands = tuple(map(first_equal.__getitem__, term.operands))
        first_equal[term] = known.setdefault(
            (term.head, operands, term.payload.hex()), Term(term.head, operands, term.payload)
        )
    return first_equal[term]


def written(root: Term, most: float = math.inf, lifting: bool = False) -> Written:
    """Write a term as a tape of at `most` so many nodes. Decimals become constants, unless `lifting`."""
    nodes: list[tuple[int, float]] = []
    terms: list[Term] = []
    positions: dict[Term, int] = {}
    waiting, visits = [(root, False)], 0
    while waiting:
        term, operands_written = waiting.pop()
        if isinstance(term.head, int):
            nodes.append((CONST if term.head == DECIMAL and not lifting else term.head, term.payload))
        elif term in positions:
            nodes.append((REFERENCE, len(nodes) - positions[term]))
        elif not operands_written:
            waiting += [(term, True), *((operand, False) for operand in reversed(term.operands))]
            continue
        elif term.head == "neg" and nodes[-1][0] == CONST:
            # A sign belongs to its literal, as it does in text.
            nodes[-1] = CONST, -nodes[-1][1]
            terms.pop()
        else:
            positions[term] = len(nodes)
            nodes.append((CODES[term.head], 0))
        terms.append(term)
        visits += 1
        if len(nodes) > most or visits > 2 * most:
            raise TooLarge(f"an expression may have {most:,} nodes; this has more")
    return Written(np.array(nodes, np.float64), terms)
