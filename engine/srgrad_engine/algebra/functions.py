"""Exponentials, logarithms and every other function of expressions in normal form."""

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
    function_of,
    node_from,
    operand_of,
    part_count,
    part_of,
    push,
    scaled,
    settled,
    times,
)
from srgrad_engine.algebra.products import (
    is_even,
    is_moderate,
    is_never_negative,
    multiply,
    power,
    product_from,
    with_sign_of,
)
from srgrad_engine.algebra.sums import add, as_node, as_scaled, sum_from
from srgrad_engine.compiler.graph import COS, SIN
from srgrad_engine.native.jit import inner_on_views
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, PRIMITIVES
from srgrad_engine.operators.templates import ARITY, BODY, PARTIAL, TEMPLATES
from srgrad_engine.operators.terms import HOLE

LOG = CODES["log"]


def _has_a_slope(code: int) -> bool:
    """Whether an operator moves smoothly with any of its operands, as a step or a comparison does not."""
    stack: list[bool] = []
    for op in TEMPLATES[BODY[code, 0] : BODY[code, 1], 0].astype(int).tolist():
        first = len(stack) - ARITIES[op]
        passed_on = (start < stop for start, stop in PARTIAL[op].tolist())
        stack[first:] = [op == HOLE or any(map(min, stack[first:], passed_on))]
    return any(stack)


_CODES = range(len(ARITIES))
_SMOOTH = np.array(list(map(_has_a_slope, _CODES)))
_PARITY = np.array([PRIMITIVES[code].parity if code in PRIMITIVES else 0 for code in _CODES])
# Whether an operator is linear in its first operand alone.
IS_LINEAR = np.array([code in BY_CODE and BY_CODE[code].linear == (0,) for code in _CODES])


@inner_on_views
def exponential(forms: Forms, a: Scaled) -> Scaled:
    """A constant term comes out as a scale, and a multiple of a logarithm as a power."""
    inside, base = as_node(forms, a), forms.now.top
    outside = scaled(1.0, False, ONE)
    for at in range(part_count(forms, inside, SUM)):
        term = part_of(forms, inside, SUM, at)
        if term.node == ONE and (term.free or forms.now.expanding) and is_moderate(np.exp(term.value)):
            outside = multiply(forms, outside, scaled(np.exp(term.value), term.free, ONE))
        elif forms.nodes[term.node].op == LOG and not forms.nodes[term.node].fragile:
            raised = power(forms, as_scaled(forms, operand_of(forms, term.node)), term)
            outside = multiply(forms, outside, raised)
        else:
            push(forms, term)
    rest = function_of(forms, EXP, as_node(forms, sum_from(forms, base)), 0.0)
    return multiply(forms, outside, scaled(1.0, False, rest))


@inner_on_views
def logarithm(forms: Forms, op: int, unit: float, a: Scaled) -> Scaled:
    """A scale, an exponential and an exponent come out. The operator is `unit` times the natural one."""
    expanding, total = forms.now.expanding, scaled(0.0, False, ONE)
    if (a.free or expanding) and a.value != 0:
        total = scaled(settled(forms, np.log(abs(a.value)), a.free), a.free, ONE)
        a = scaled(1.0, False, with_sign_of(forms, a, a.node))
    base = forms.now.top
    for at in range(part_count(forms, a.node, PRODUCT)):
        factor = part_of(forms, a.node, PRODUCT, at)
        if forms.nodes[factor.node].op == EXP and not forms.nodes[factor.node].constant:
            total = add(forms, total, as_scaled(forms, operand_of(forms, factor.node)))
        else:
            push(forms, factor)
    node, multiple = as_node(forms, product_from(forms, base, a)), scaled(1.0, False, ONE)
    if part_count(forms, node, PRODUCT) == 1 and not is_even(part_of(forms, node, PRODUCT, 0).value):
        multiple = part_of(forms, node, PRODUCT, 0)
        node = multiple.node
    total = times(forms, total, scaled(unit, False, ONE), total.node)
    if node == ONE:
        return total
    rest = function_of(forms, LOG if expanding else op, node, 0.0)
    return add(forms, total, times(forms, multiple, scaled(unit if expanding else 1.0, False, ONE), rest))


@inner_on_views
def absolute(forms: Forms, a: Scaled) -> Scaled:
    node = a.node if is_never_negative(forms, a.node) else function_of(forms, ABS, a.node, 0.0)
    return scaled(abs(a.value), a.free, node)


@inner_on_views
def symmetric(forms: Forms, op: int, a: Scaled) -> tuple[int, Scaled, float]:
    """Use a function's parity, and a sine's quarter turns. Gives an operator, its operand and a sign."""
    sign, expanding = 1.0, forms.now.expanding
    count = part_count(forms, a.node, SUM)
    last = part_of(forms, a.node, SUM, count - 1)
    if op in (SIN, COS) and count > 1 and last.node == ONE:
        quarters = a.value * last.value / (math.pi / 2)
        if a.free or last.free:
            turns = -1.0 if expanding and op == COS else 0.0
        else:
            turns = np.rint(quarters) if abs(quarters - np.rint(quarters)) < 1e-14 else 0.0
        if turns:
            shift = math.pi / 2 if a.free or last.free else -a.value * last.value
            a, quadrant = add(forms, a, scaled(shift, False, ONE)), (turns + (op == COS)) % 4
            op, sign = COS if quadrant % 2 else SIN, -1.0 if quadrant > 1 else 1.0
    if a.value < 0 and not a.free and _PARITY[op] and (expanding or _PARITY[op] > 0 or count == 1):
        return op, scaled(-a.value, False, a.node), sign * _PARITY[op]
    return op, a, sign


@inner_on_views
def folded(forms: Forms, op: int, operands: tuple[Scaled, Scaled, Scaled], value: float) -> Scaled:
    """An operator's finite `value` as a number, if its operands are numbers. Otherwise its node is -1."""
    numbers, free = True, False
    for at in range(ARITY[op]):
        numbers &= operands[at].node == ONE and not operands[at].free
        free |= operands[at].node == ONE and operands[at].free and _SMOOTH[op]
    return scaled(value, free, ONE if np.isfinite(value) and (numbers or free) else -1)


@inner_on_views
def applied(
    forms: Forms, op: int, operands: tuple[Scaled, Scaled, Scaled], value: float, fragile: bool
) -> int:
    """The node for an operator of which no rule is used. It has a finite `value` only if it is constant."""
    base = forms.now.top
    for at in range(ARITY[op]):
        push(forms, scaled(1.0, False, as_node(forms, operands[at])))
    node = node_from(forms, base, op, 0.0, fragile)
    if node != ONE:
        forms.nodes[node].constant, forms.nodes[node].value = np.isfinite(value), value
    return node
