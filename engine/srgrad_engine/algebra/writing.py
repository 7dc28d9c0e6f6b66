"""From a normal form back to a tape, written as people write formulas."""

import math
from typing import NamedTuple

import numpy as np

from srgrad_engine.algebra.forms import (
    ABS,
    EXP,
    ONE,
    PRODUCT,
    STATE,
    SUM,
    Forms,
    Scaled,
    part_count,
    part_of,
    scaled,
    spend,
)
from srgrad_engine.algebra.simple_numbers import form_of
from srgrad_engine.arrays import Flags, Floats, Ints, Record, Records, Tape
from srgrad_engine.compiler.graph import ADD, DIV, MUL, NEG, POW, RECIP, SQUARE, SUB
from srgrad_engine.native.jit import inner_on_views, structure
from srgrad_engine.operators.table import CODES, REFERENCE
from srgrad_engine.operators.templates import ARITY
from srgrad_engine.operators.terms import CONST, LEAVES, PARAM

_NONE = -1
_CUBE, _SQRT, _LOG, _SQRTABS, _LOGABS, _POWABS = (
    CODES[name] for name in ("cube", "sqrt", "log", "sqrtabs", "logabs", "powabs")
)
# A node of the new tree. A parameter has a `value`, and a `payload` once it has its number. `visited` counts
# the operands that are on the tape, and `position` is where the node itself is.
WRITTEN = structure(
    op=np.int64,
    payload=np.float64,
    value=np.float64,
    operands=(np.int64, 3),
    visited=np.int64,
    position=np.int64,
)


# The room for nodes, and how many there are. The new tree has `square`, `logabs` and their like only if they
# are among the `operators` of the old one, by code. A `textbook` writes simple numbers as fractions.
# The term at hand may have a `minus` still to place, or a node whose difference is to be `reversed`.
WRITING = structure(
    most=np.int64,
    count=np.int64,
    operators=(np.uint8, len(ARITY)),
    textbook=np.bool_,
    minus=np.bool_,
    reversed=np.int64,
)


class Writer(NamedTuple):
    """The nodes of the new tree. `now` is a WRITING."""

    nodes: Records
    now: Record


@inner_on_views
def _node(out: Writer, op: int, a: int, b: int, number: float) -> int:
    """Add a node. Once the writer is full, its last one is overwritten."""
    at = min(out.now.count, out.now.most - 1)
    new, out.now.count = out.nodes[at], at + 1
    new.op, new.operands[0], new.operands[1], new.position = op, a, b, _NONE
    new.payload, new.value = _NONE if op == PARAM else number, number
    return int(at)


@inner_on_views
def _number(out: Writer, value: float, free: bool) -> int:
    return _node(out, PARAM if free else CONST, _NONE, _NONE, value)


@inner_on_views
def _joined(out: Writer, op: int, a: int, b: int) -> int:
    """Join two nodes by an operator, unless one is missing."""
    return a if b == _NONE else b if a == _NONE else _node(out, op, a, b, 0.0)


@inner_on_views
def _applied(out: Writer, op: int, a: int, b: int, payload: float) -> int:
    of_the_size = _SQRTABS if op == _SQRT else _LOGABS if op == _LOG else _POWABS if op == POW else 0
    if of_the_size and out.now.operators[of_the_size] and out.nodes[a].op == ABS and not out.nodes[a].payload:
        op, a = of_the_size, out.nodes[a].operands[0]
    return _node(out, op, a, b, payload)


@inner_on_views
def _raised(out: Writer, base: int, exponent: float) -> int:
    """A node, which may be missing, to a fixed and positive power."""
    op = _SQRT if exponent == 0.5 else SQUARE if exponent == 2 else _CUBE if exponent == 3 else POW
    if exponent == 1 or base == _NONE:
        return base
    if op == _SQRT or (op != POW and out.now.operators[op]):
        return _applied(out, op, base, _NONE, 0.0)
    above, below, pis, root = form_of(exponent) if out.now.textbook else (exponent, 1.0, 0.0, 1.0)
    if below > 1 and not pis and root == 1:
        written = _joined(out, DIV, _number(out, above, False), _number(out, below, False))
    else:
        written = _number(out, exponent, False)
    return _applied(out, POW, base, written, 0.0)


@inner_on_views
def _coefficient(out: Writer, term: Scaled) -> tuple[int, int, float]:
    """A coefficient as a numerator and a denominator, and a power of both. A fixed one loses its sign."""
    if term.free:
        return _number(out, term.value, True), _NONE, 1.0
    above, below, pis, exponent = abs(term.value), 1.0, 0.0, 1.0
    if out.now.textbook:
        above, below, pis, exponent = form_of(above)
    elif term.node != ONE and 1e-9 < above < 1 and 1 / np.rint(1 / above) == above:
        above, below = 1.0, np.rint(1 / above)
    top = _NONE if above == 1 else _number(out, above, False)
    bottom = _NONE if below == 1 else _number(out, below, False)
    if pis:
        pi = _raised(out, _number(out, math.pi, False), abs(pis))
        top, bottom = (
            (_joined(out, MUL, top, pi), bottom) if pis > 0 else (top, _joined(out, MUL, bottom, pi))
        )
    return top, bottom, exponent


@inner_on_views
def _shared_exponent(out: Writer, factor: Scaled) -> float:
    """The power under which a factor is written together with others, as in sqrt(a*b/c); or else 1."""
    size = abs(factor.value)
    return 1.0 if factor.free or (out.now.textbook and size % 1 == 0) else size


@inner_on_views
def _on_top(out: Writer, top: int, factor: int) -> int:
    """Multiply a numerator by a factor. The first takes the term's minus sign."""
    if out.now.minus and factor != _NONE:
        own, out.now.minus = out.nodes[factor], False
        factor = _number(out, -own.payload, False) if own.op == CONST else _node(out, NEG, factor, _NONE, 0.0)
    return _joined(out, MUL, top, factor)


@inner_on_views
def _quotient(forms: Forms, out: Writer, node: int, shared: float, top: int, bottom: int) -> tuple[int, int]:
    """Multiply a numerator and a denominator by the factors under one `shared` power: the leaves first."""
    for leaves in (True, False):
        for at in range(part_count(forms, node, PRODUCT)):
            factor = part_of(forms, node, PRODUCT, at)
            own = forms.nodes[factor.node]
            if _shared_exponent(out, factor) != shared or (own.op < LEAVES or own.op == STATE) != leaves:
                continue
            written, is_above = own.written, factor.free or factor.value >= 0
            if factor.node == out.now.reversed:
                written = _node(out, SUB, out.nodes[written].operands[1], out.nodes[written].operands[0], 0.0)
            elif factor.free or factor.value == 0:
                written = _applied(out, POW, written, _number(out, factor.value, factor.free), 0.0)
            elif shared == 1:
                written = _raised(out, written, abs(factor.value))
            inside = out.nodes[out.nodes[written].operands[0] if own.op == EXP else written]
            if (
                own.op == EXP
                and written == own.written
                and inside.op == NEG
                and top != _NONE
                and not out.now.textbook
            ):
                written, is_above = _node(out, EXP, inside.operands[0], _NONE, 0.0), not is_above
            if is_above:
                top = _on_top(out, top, written) if shared == 1 else _joined(out, MUL, top, written)
            else:
                bottom = _joined(out, MUL, bottom, written)
    return top, bottom


@inner_on_views
def _term(forms: Forms, out: Writer, term: Scaled, negative: bool) -> int:
    """A coefficient times a node. A fixed one counts by its size, and the term may be made `negative`.

    That sign turns a difference round if there is one, and otherwise goes on the first factor.
    """
    (above, below, root), out.now.reversed = _coefficient(out, term), _NONE
    for at in range(part_count(forms, term.node, PRODUCT) if negative else 0):
        factor = part_of(forms, term.node, PRODUCT, at)
        if (
            not factor.free
            and abs(factor.value) == 1
            and out.nodes[forms.nodes[factor.node].written].op == SUB
        ):
            out.now.reversed = factor.node
    out.now.minus = negative and out.now.reversed == _NONE
    top, bottom = (_on_top(out, _NONE, above), below) if root == 1 else (_NONE, _NONE)
    top, bottom = _quotient(forms, out, term.node, 1.0, top, bottom)
    done = 0.0
    while spend(forms, part_count(forms, term.node, PRODUCT)):
        shared = root if root != 1 and root > done else np.inf
        for at in range(part_count(forms, term.node, PRODUCT)):
            size = _shared_exponent(out, part_of(forms, term.node, PRODUCT, at))
            shared = size if done < size < shared and size != 1 else shared
        if shared == np.inf:
            break
        up, down = (above, below) if shared == root else (_NONE, _NONE)
        up, down = _quotient(forms, out, term.node, shared, up, down)
        if up == _NONE:
            bottom = _joined(out, MUL, bottom, _raised(out, down, shared))
        else:
            top = _on_top(out, top, _raised(out, _joined(out, DIV, up, down), shared))
        done = shared
    if top == _NONE and bottom != _NONE and out.now.operators[RECIP]:
        return _on_top(out, top, _node(out, RECIP, bottom, _NONE, 0.0))
    return _joined(out, DIV, _on_top(out, top, _number(out, 1.0, False)) if top == _NONE else top, bottom)


@inner_on_views
def _sum(forms: Forms, out: Writer, node: int) -> int:
    """The terms in order, but led by a fixed 1, or else by the first that is not subtracted."""
    count, lead = forms.nodes[node].count, _NONE
    if not count:
        return _number(out, 0.0, False)
    for at in range(count):
        term = part_of(forms, node, SUM, at)
        is_one = term.node == ONE and term.value == 1 and not term.free
        if is_one or (lead == _NONE and (term.free or term.value >= 0)):
            lead = at
    total = _NONE
    for turn in range(-1, count):
        if turn != max(lead, 0):
            term = part_of(forms, node, SUM, max(lead, 0) if turn < 0 else turn)
            negative = term.value < 0 and not term.free
            written = _term(forms, out, term, negative and total == _NONE)
            total = _joined(out, SUB if negative else ADD, total, written)
    return total


@inner_on_views
def written_tree(forms: Forms, out: Writer, root: int, pinned: Flags) -> int:
    """Write the nodes that a root reaches, and give the root's. A `pinned` parameter keeps its number."""
    out.now.count, nodes = 0, forms.nodes
    for node in range(root + 1):
        nodes[node].written = node == root
    for node in range(root, -1, -1):
        for at in range(nodes[node].count if nodes[node].written else 0):
            nodes[forms.entries[nodes[node].first + at].node].written = 1
    for node in range(root + 1):
        own = nodes[node]
        if not own.written:
            continue
        if own.op < LEAVES:
            own.written = _node(out, own.op, _NONE, _NONE, own.value if own.op == PARAM else own.payload)
            if own.op == PARAM and pinned[int(own.payload)]:
                out.nodes[own.written].payload = own.payload
        elif own.op == SUM:
            own.written = _sum(forms, out, node)
        elif own.op == PRODUCT:
            own.written = _term(forms, out, scaled(1.0, False, node), False)
        else:
            a = nodes[forms.entries[own.first].node].written
            b = nodes[forms.entries[own.first + min(1, own.count - 1)].node].written
            own.written = _applied(out, own.op, a, b, own.payload)
            out.nodes[own.written].operands[2] = nodes[forms.entries[own.first + own.count - 1].node].written
    forms.now.failed |= out.now.count == out.now.most
    return int(nodes[root].written)


@inner_on_views
def write_tape(
    out: Writer, root: int, pinned: Flags, stack: Ints, tape: Tape, theta: Floats
) -> tuple[int, int]:
    """Write a tree in postfix order, and give its nodes and parameters; no nodes if it has too many.

    Parameters get, in turn, the numbers that are not `pinned`. Values are shared if the old tree's were.
    """
    length = top = number = parameters = 0
    stack[0], out.nodes[root].visited = root, 0
    while top >= 0:
        own = out.nodes[stack[top]]
        is_shared = own.position != _NONE and (out.now.operators[REFERENCE] == 1 or own.op == STATE)
        if own.visited < ARITY[own.op] and not is_shared:
            own.visited, top = own.visited + 1, top + 1
            stack[top] = own.operands[own.visited - 1]
            out.nodes[stack[top]].visited = 0
            continue
        if own.op == PARAM and own.payload == _NONE:
            while number < len(pinned) and pinned[number]:
                number += 1
            if number == len(pinned):
                return 0, 0
            own.payload, theta[number], number, parameters = number, own.value, number + 1, parameters + 1
        if length == len(tape):
            return 0, 0
        if is_shared and own.op >= LEAVES:
            tape[length, 0], tape[length, 1] = REFERENCE, length - own.position
        else:
            tape[length, 0], tape[length, 1], own.position = own.op, own.payload, length
        length, top = length + 1, top - 1
    return length, parameters
