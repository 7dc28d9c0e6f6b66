"""The operator table as arrays, so that the native compiler needs to know no operator.

A template is a stretch of TEMPLATES that holds primitives only. Its holes 0 to 2 are the operands and
hole 3 is the result. An empty stretch means that there is no rule.
"""

from collections.abc import Callable

import numpy as np

from srgrad_engine.arrays import Flags, Ints, Tape
from srgrad_engine.operators.table import (
    ARITIES,
    BY_CODE,
    CODES,
    PRIMITIVES,
    Composite,
    Primitive,
)
from srgrad_engine.operators.terms import HOLE, Term, Value, as_term, leaf

RESULT = 3


def _postfix(term: Term) -> list[tuple[int, float]]:
    if isinstance(term.head, int):
        return [(term.head, term.payload)]
    code = CODES[term.head]
    operator = BY_CODE[code]
    if isinstance(operator, Composite):
        return _postfix(as_term(operator.value(*term.operands)))
    return [*(node for operand in term.operands for node in _postfix(operand)), (code, 0)]


def tape_of(term: Term) -> Tape:
    return np.array(_postfix(term), np.float64)


def _trace() -> tuple[Tape, Ints, Ints, Ints, Ints]:
    """Trace all the operators' rules to one tape, with the spans of bodies, partials, seconds and masks."""
    nodes: list[tuple[int, float]] = []
    bodies = np.zeros((len(ARITIES), 2), np.int64)
    partials, seconds, taken = np.zeros((3, len(ARITIES), 3, 2), np.int64)

    def record(value: "Value | None") -> tuple[int, int]:
        start = len(nodes)
        if value is not None:
            nodes.extend(_postfix(as_term(value)))
        return start, len(nodes)

    for code, operator in BY_CODE.items():
        holes = tuple(leaf(HOLE, index) for index in range(ARITIES[code]))
        bodies[code] = record(Term(operator.name, holes))
        if isinstance(operator, Primitive):
            rules = operator.partials, operator.second_partials, operator.taken
            for spans, rule in zip((partials, seconds, taken), rules, strict=True):
                if rule:
                    spans[code, : len(holes)] = [record(value) for value in rule(*holes, leaf(HOLE, RESULT))]
    return np.array(nodes, np.float64), bodies, partials, seconds, taken


TEMPLATES, BODY, PARTIAL, SECOND_PARTIAL, TAKEN = _trace()
ARITY = np.array(ARITIES, np.int64)
# The most values that any template has on its stack at once.
DEEPEST = max(
    int(np.cumsum(1 - ARITY[TEMPLATES[a:b, 0].astype(np.int64)]).max(initial=0))
    for spans in (BODY, PARTIAL, SECOND_PARTIAL, TAKEN)
    for a, b in spans.reshape(-1, 2).tolist()
    if a < b
)
COST = np.array([PRIMITIVES[code].cost if code in PRIMITIVES else 0 for code in range(len(ARITIES))])
# For each of two twins, the code of the first. It is 0 for any other operator.
FIRST_TWIN = np.zeros(len(ARITIES), np.int64)
for _code, _operator in PRIMITIVES.items():
    FIRST_TWIN[_code : _code + 2 * _operator.twin] = _code
# What a node of a tape costs: each primitive that it is written in, and a cycle to pass each result on.
NODE_COST = np.array([sum(COST[int(code)] + (code != HOLE) for code in TEMPLATES[a:b, 0]) for a, b in BODY])


def written_in(wanted: Callable[[Primitive], object]) -> Flags:
    """For each code, whether its operator is, or is written in, a primitive that is `wanted`."""
    codes = [code for code, operator in PRIMITIVES.items() if wanted(operator)]
    return np.array([np.isin(TEMPLATES[a:b, 0], codes).any() for a, b in BODY])
