"""Rewrites that keep a value and its derivatives in range, where an exponential inside it is not.

Products, quotients and sums of `exp` and `erfc` are followed as mantissa·exp(exponent). The logarithm of one
is then log(mantissa) + exponent, its Lambert W is Wright's ω of that, and exp(u)·erfc(v) is
erfcx(v)·exp(u − v²).
"""

import numpy as np

from srgrad_engine.arrays import Ints, Records, Tape
from srgrad_engine.compiler.graph import (
    ADD,
    DIV,
    MAX,
    MUL,
    NEG,
    NONE,
    ONE,
    OP,
    OPERAND,
    RECIP,
    SQUARE,
    SUB,
    WHERE,
    ZERO,
    apply,
    constant,
)
from srgrad_engine.native.jit import inner, inner_on_views, structure
from srgrad_engine.operators.table import CODES

# A node's form. Its exponent is NONE if it has no exponential factor.
FORM = structure(mantissa=np.int64, exponent=np.int64, has_erfc=np.bool_)
_EXP, _LOG, _ERFC, _ERFCX, _FLOOR, _MIN, _GT = (
    CODES[name] for name in ("exp", "log", "erfc", "erfcx", "floor", "min", "gt")
)
_LAMBERTW, _LAMBERT_BRANCH, _OMEGA = CODES["lambertw"], CODES["lambert_branch"], CODES["wrightomega"]
# Infinite exponents are held to this, so that they do not cancel.
_LARGEST = 1e30


@inner
def new_forms(graph: Ints, model: Tape, head: Tape) -> Records:
    """Make room for the form of each node, or for none if these tapes have nothing to rewrite."""
    wanted = False
    for tape in (model, head):
        for node in range(len(tape)):
            wanted |= bool(int(tape[node, 0]) in (_LOG, _ERFC, _LAMBERTW))
    return np.zeros(len(graph) * wanted, FORM)


@inner_on_views
def _of(graph: Ints, op: int, a: int) -> int:
    return apply(graph, op, a, NONE, NONE)


@inner_on_views
def _of_two(graph: Ints, op: int, a: int, b: int) -> int:
    return apply(graph, op, a, b, NONE)


@inner_on_views
def _times_exp(graph: Ints, mantissa: int, exponent: int) -> int:
    return _of_two(graph, MUL, mantissa, _of(graph, _EXP, exponent))


@inner_on_views
def keep_in_range(graph: Ints, forms: Records, node: int) -> int:
    """Note a new node's form, from those of its operands, and give the node that should stand for it."""
    op, a, b = graph[node, OP], graph[node, OPERAND], graph[node, OPERAND + 1]
    if op == _LAMBERT_BRANCH and b == ZERO and forms[a].exponent != NONE:
        logarithm = _of_two(graph, ADD, _of(graph, _LOG, forms[a].mantissa), forms[a].exponent)
        return apply(graph, WHERE, _of_two(graph, _GT, a, ONE), _of(graph, _OMEGA, logarithm), node)
    if op not in (_EXP, _ERFC, _LOG, NEG, RECIP, SQUARE, MUL, DIV, ADD, SUB):
        return node
    left, right = forms[a], forms[b]
    mantissa, exponent = left.mantissa or a, left.exponent
    has_erfc, both = left.has_erfc or right.has_erfc, left.exponent != NONE and right.exponent != NONE
    if op == _EXP:
        mantissa, exponent, has_erfc = ONE, a, False
    elif op == _ERFC:
        in_the_tail = _of_two(graph, _GT, a, ZERO)
        mantissa, has_erfc = apply(graph, WHERE, in_the_tail, _of(graph, _ERFCX, a), node), True
        exponent = apply(graph, WHERE, in_the_tail, _of(graph, NEG, _of(graph, SQUARE, a)), ZERO)
    elif left.exponent == right.exponent == NONE or (op in (ADD, SUB) and not both):
        return node
    elif op == _LOG:
        return int(exponent if mantissa == ONE else _of_two(graph, ADD, _of(graph, _LOG, mantissa), exponent))
    elif op in (ADD, SUB):
        # The floor has no derivative, so none passes through the shared exponent.
        exponent = _of(graph, _FLOOR, _of_two(graph, MAX, exponent, right.exponent))
        exponent = _of_two(graph, MAX, exponent, constant(graph, -_LARGEST))
        exponent = _of_two(graph, _MIN, exponent, constant(graph, _LARGEST))
        first = _times_exp(graph, mantissa, _of_two(graph, SUB, left.exponent, exponent))
        second = _times_exp(graph, right.mantissa, _of_two(graph, SUB, right.exponent, exponent))
        mantissa = _of_two(graph, op, first, second)
    elif op in (MUL, DIV):
        mantissa = _of_two(graph, op, mantissa, right.mantissa or b)
        if right.exponent != NONE:
            exponent = _of_two(graph, ADD if op == MUL else SUB, exponent or ZERO, right.exponent)
        if both and has_erfc:
            node = _times_exp(graph, mantissa, exponent)
    else:
        mantissa = _of(graph, op, mantissa)
        if op != NEG:
            exponent = _of_two(graph, MUL, constant(graph, 2.0 if op == SQUARE else -1.0), exponent)
    form = forms[node]
    form.mantissa, form.exponent, form.has_erfc = mantissa, exponent, has_erfc
    return node
