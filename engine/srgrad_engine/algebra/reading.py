"""From a tape to its normal form, an operator at a time."""

import math

import numpy as np

from srgrad_engine.algebra.forms import (
    ABS,
    EXP,
    ONE,
    PRODUCT,
    SUM,
    Forms,
    Scaled,
    node_from,
    put,
    scaled,
    scaled_of,
    settled,
    times,
)
from srgrad_engine.algebra.functions import (
    IS_LINEAR,
    LOG,
    absolute,
    applied,
    exponential,
    folded,
    logarithm,
    symmetric,
)
from srgrad_engine.algebra.products import multiply, power
from srgrad_engine.algebra.rearranging import factored, multiplied_out, with_first_pivots, with_powers_out
from srgrad_engine.algebra.sums import add, as_node
from srgrad_engine.arrays import Flags, Floats, Ints, Records, Tape
from srgrad_engine.compiler.graph import ADD, DIV, MUL, NEG, POW, SUB, WHERE
from srgrad_engine.native.jit import inner_on_views, structure
from srgrad_engine.operators.scalars import value_of
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, REFERENCE, Special
from srgrad_engine.operators.templates import ARITY, written_in
from srgrad_engine.operators.terms import CONST, LEAVES, PARAM

# Of each position of a tape: its expression, its operands' positions, and how often its value is used. It is
# `guarded` beneath an operator that can turn an undefined value into a number, as a comparison does.
POSITION = structure(
    value=np.float64, node=np.int64, operands=(np.int64, 3), uses=np.int64, free=np.bool_, guarded=np.bool_
)
_ID = CODES["id"]


def _by_code(**values: float) -> Floats:
    table = np.zeros(len(ARITIES))
    table[[CODES[name] for name in values]] = list(values.values())
    return table


_EXPONENT = _by_code(square=2, cube=3, recip=-1, sqrt=0.5, sqrtabs=0.5)
_LOG_UNIT = _by_code(log=1, logabs=1, log2=1 / math.log(2), log10=1 / math.log(10))
# The operators that take the size of their first operand, and what each then does with it.
_AFTER_ABS = _by_code(sqrtabs=CODES["sqrt"], logabs=CODES["log"], powabs=POW).astype(np.int64)
_GUARDS = written_in(lambda primitive: primitive.boolean)
_ALWAYS_DEFINED = ~written_in(
    lambda primitive: primitive.margin or primitive.name in ("div", "recip", "mod", "gamma")
)
_HAS_A_VALUE = np.array(
    [code in BY_CODE and not isinstance(BY_CODE[code], Special) for code in range(len(ARITIES))]
)


@inner_on_views
def survey(tape: Tape, positions: Records, uses: Ints) -> bool:
    """Fill in the `positions`, and count the `uses` of each parameter. Gives whether any has several."""
    for at in range(len(tape)):
        own, operand = positions[at], at - 1
        own.uses, own.guarded = 0, False
        for place in range(ARITY[int(tape[at, 0])] - 1, -1, -1):
            own.operands[place], operand = operand, positions[operand].node - 1
        # For now, where its subtree begins.
        own.node = operand + 1
    for index in range(len(uses)):
        uses[index] = 0
    positions[len(tape) - 1].uses, shared = 1, False
    for at in range(len(tape) - 1, -1, -1):
        own, op = positions[at], int(tape[at, 0])
        if op == PARAM:
            uses[int(tape[at, 1])] += own.uses
            shared |= uses[int(tape[at, 1])] > 1
        for place in range(1 if op == REFERENCE else ARITY[op]):
            below = positions[at - int(tape[at, 1]) if op == REFERENCE else own.operands[place]]
            below.uses = min(below.uses + own.uses, 2)
            below.guarded |= own.guarded or _GUARDS[op] or (op == WHERE and place == 0)
    return shared


@inner_on_views
def _prepared(forms: Forms, a: Scaled, op: int, place: int) -> Scaled:
    """Rearrange an operand of this operator."""
    expanding = forms.now.expanding
    if op == NEG or forms.nodes[a.node].op not in (SUM, PRODUCT) or a.node == ONE:
        return a
    if op in (MUL, DIV):
        return with_powers_out(forms, a) if expanding else factored(forms, a)
    if _EXPONENT[op] or (op == POW and place == 0):
        return a if expanding else factored(forms, a)
    a = with_first_pivots(forms, a)
    return multiplied_out(forms, a) if expanding else a if op in (ADD, SUB) else factored(forms, a)


@inner_on_views
def _general_power(forms: Forms, a: Scaled, b: Scaled) -> Scaled:
    """A power whose exponent varies. With a positive number as its base, it is an exponential."""
    if a.node == ONE and a.value > 0 and (a.free or b.free or forms.now.expanding):
        return exponential(forms, multiply(forms, logarithm(forms, LOG, 1.0, a), b))
    return scaled(0.0, False, -1)


@inner_on_views
def _arithmetic(forms: Forms, op: int, a: Scaled, b: Scaled) -> Scaled:
    if op in (ADD, SUB):
        return add(forms, a, b if op == ADD else scaled(-b.value, b.free, b.node))
    return multiply(forms, a, b if op == MUL else power(forms, b, scaled(-1.0, False, ONE)))


@inner_on_views
def _by_rule(forms: Forms, op: int, a: Scaled, b: Scaled) -> Scaled:
    """Apply an operator for which the algebra has a rule. For any other, the result's node is -1."""
    if op == DIV:
        return _arithmetic(forms, op, a, b)
    if op in (NEG, _ID):
        return scaled(a.value if op == _ID else -a.value, a.free, a.node)
    if op == ABS or _AFTER_ABS[op]:
        a = absolute(forms, a)
        if op == ABS:
            return a
        op = _AFTER_ABS[op]
    if _EXPONENT[op] or (op == POW and b.node == ONE):
        return power(forms, a, b if op == POW else scaled(_EXPONENT[op], False, ONE))
    if op == POW:
        return _general_power(forms, a, b)
    if op == EXP:
        return exponential(forms, a)
    if _LOG_UNIT[op] and a.node != ONE:
        return logarithm(forms, op, _LOG_UNIT[op], a)
    return scaled(0.0, False, -1)


@inner_on_views
def _apply(forms: Forms, op: int, a: Scaled, b: Scaled, c: Scaled, guarded: bool, scratch: Floats) -> Scaled:
    operands, constant = (a, b, c), _HAS_A_VALUE[op]
    for at in range(3):
        constant &= forms.nodes[operands[at].node].constant
        scratch[at] = operands[at].value * forms.nodes[operands[at].node].value
    has_a_rule = op in (DIV, POW, NEG, _ID) or _EXPONENT[op] != 0
    value = value_of(op, scratch) if constant and op != NEG else np.nan
    if constant and not forms.now.known and not np.isfinite(value) and (a.free or b.free or c.free):
        value = 1.0
    by_a_number = b.node == ONE and (
        (op == DIV and b.value != 0) or (op == POW and not b.free and b.value in (2, 3))
    )
    fragile = guarded and not (_ALWAYS_DEFINED[op] or by_a_number or np.isfinite(value))
    # An infinity would have the sign of a zero, which is not kept.
    forms.now.failed |= op == DIV and b.value == 0
    if not has_a_rule:
        number = folded(forms, op, operands, value)
        if number.node == ONE:
            return scaled(settled(forms, number.value, number.free), number.free, ONE)
    if not fragile and (has_a_rule or not constant):
        result = _by_rule(forms, op, a, b)
        if result.node >= 0:
            return result
    outside = scaled(1.0, False, ONE)
    if IS_LINEAR[op] and not (constant or guarded):
        outside, a = a, scaled(1.0, False, a.node)
    elif not constant:
        op, a, sign = symmetric(forms, op, a)
        outside = scaled(sign, False, ONE)
    return times(forms, outside, scaled(1.0, False, ONE), applied(forms, op, (a, b, c), value, fragile))


@inner_on_views
def read(
    forms: Forms,
    tape: Tape,
    theta: Floats,
    pinned: Flags,
    uses: Ints,
    numbers: Floats,
    positions: Records,
    scratch: Floats,
) -> int:
    """Give the node of a tape that has had its `survey`. Any `numbers` that are not NaN replace positions."""
    one = scaled(1.0, False, ONE)
    for at in range(len(tape)):
        own, op, payload = positions[at], int(tape[at, 0]), tape[at, 1]
        if len(numbers) and not np.isnan(numbers[at]):
            op, payload = CONST, numbers[at]
        if op == CONST and (payload == 0 or 1e-290 < abs(payload) < 1e290):
            result = scaled(payload, False, ONE)
        elif op == PARAM and uses[int(payload)] == 1 and not pinned[int(payload)]:
            result = scaled(settled(forms, theta[int(payload)], True), True, ONE)
        elif op < LEAVES:
            leaf = node_from(forms, forms.now.top, op, payload, op == CONST)
            # One with a value for each label has a fraction in its payload.
            if op == PARAM and leaf != ONE:
                forms.nodes[leaf].constant, forms.nodes[leaf].value = payload % 1 == 0, theta[int(payload)]
            result = scaled(1.0, False, leaf)
        elif op == REFERENCE:
            result = scaled_of(positions[at - int(payload)])
        else:
            for place in range(ARITY[op]):
                operand = positions[own.operands[place]]
                put(operand, _prepared(forms, scaled_of(operand), op, place))
            a = scaled_of(positions[own.operands[0]])
            b = scaled_of(positions[own.operands[1]]) if ARITY[op] > 1 else one
            c = scaled_of(positions[own.operands[2]]) if ARITY[op] > 2 else one
            if op in (ADD, SUB, MUL) or (op == DIV and not own.guarded):
                result = _arithmetic(forms, op, a, b)
            else:
                result = _apply(forms, op, a, b, c, own.guarded, scratch)
        put(own, result)
        if forms.now.failed:
            return ONE
    return as_node(forms, _prepared(forms, scaled_of(positions[len(tape) - 1]), _ID, 0))
