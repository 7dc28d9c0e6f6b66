"""Which parameters a tree reads, and which of them enter it linearly, so that they can be solved exactly."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Tape
from srgrad_engine.native.jit import FLOATS, INTS, MATRIX, inner, kernel
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, REFERENCE
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import PARAM

# A HELD parameter is fixed, or nothing reads it.
HELD, LINEAR, NONLINEAR = range(3)

_MUL = CODES["mul"]
# By code and operand. A product is linear in either, but not in both together.
_IS_LINEAR = np.zeros((len(ARITIES), 3), np.bool_)
for _code, _operator in BY_CODE.items():
    _IS_LINEAR[_code, list(_operator.linear)] = True


@inner
def _demote(tape: Tape, roles: Floats, by_products: bool) -> None:
    """Mark NONLINEAR the parameters under a nonlinear operator or, `by_products`, in a lesser factor."""
    # For each node: where its subtree begins, and how many linear parameters it could give.
    first, count = np.empty(len(tape), np.int64), np.zeros(len(tape), np.int64)
    for node in range(len(tape)):
        code = int(tape[node, 0])
        first[node] = node
        count[node] = code == PARAM and roles[int(tape[node, 1])] == LINEAR
        if code == REFERENCE:
            count[node] = min(count[node - int(tape[node, 1])], len(roles))
        for _ in range(ARITY[code]):
            operand = first[node] - 1
            count[node] = max(count[node], count[operand]) if code == _MUL else count[node] + count[operand]
            first[node] = first[operand]
    linear = np.ones(len(tape), np.bool_)
    for node in range(len(tape) - 1, -1, -1):
        code, operand = int(tape[node, 0]), node - 1
        if code == PARAM and not linear[node] and roles[int(tape[node, 1])] == LINEAR:
            roles[int(tape[node, 1])] = NONLINEAR
        if code == REFERENCE:
            linear[node - int(tape[node, 1])] &= linear[node]
        for place in range(ARITY[code] - 1, -1, -1):
            linear[operand] &= linear[node] and _IS_LINEAR[code, place]
            operand = first[operand] - 1
        if code == _MUL and by_products:
            right, left = node - 1, first[node - 1] - 1
            # Of two that give as many, the shorter is kept: it is more often a plain amplitude.
            keep_left = (count[left], first[left] - left) >= (count[right], first[right] - right)
            linear[right if keep_left else left] = False


@kernel(MATRIX, INTS, INTS, FLOATS, FLOATS, short_loops=True)
def find_roles(tapes: Tape, tape_offsets: Ints, offsets: Ints, low: Floats, high: Floats) -> Floats:
    """A role for each entry of the thetas. A tree is linear in all its LINEAR parameters together."""
    roles = np.zeros(offsets[-1])
    for item in range(len(offsets) - 1):
        tape = tapes[tape_offsets[item] : tape_offsets[item + 1]]
        for node in range(len(tape)):
            if tape[node, 0] == PARAM:
                entry = offsets[item] + int(tape[node, 1])
                roles[entry] = LINEAR if low[entry] < high[entry] else HELD
        for by_products in (False, True):
            _demote(tape, roles[offsets[item] : offsets[item + 1]], by_products)
    return roles
