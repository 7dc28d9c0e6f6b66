"""Sums in normal form. A sum's scale is kept outside it, so that it can meet the others of a product."""

from srgrad_engine.algebra.forms import (
    ONE,
    SUM,
    Forms,
    Scaled,
    collect,
    node_from,
    part_count,
    part_of,
    push,
    put,
    scaled,
    scaled_of,
    settled,
    spend,
    times,
)
from srgrad_engine.native.jit import inner_on_views


@inner_on_views
def fixed_terms(forms: Forms, node: int) -> int:
    """How many of a sum's coefficients are not free."""
    count = 0
    for at in range(part_count(forms, node, SUM)):
        count += not part_of(forms, node, SUM, at).free
    return count


@inner_on_views
def sum_from(forms: Forms, base: int) -> Scaled:
    """Take the terms from `base` on off the stack, and give their sum with its scale taken out.

    If all the coefficients are free, that scale is the first that is not 0. Otherwise it is the sign of the
    fixed ones, and their size if they share it.
    """
    count, stack = collect(forms, base), forms.stack
    if count < 2:
        forms.now.top = base
        return scaled_of(stack[base]) if count else scaled(0.0, False, ONE)
    pivot, fixed, alike = -1, 0, True
    for at in range(base, base + count):
        if not stack[at].free:
            alike &= pivot < 0 or abs(stack[at].value) == abs(stack[pivot].value)
            pivot, fixed = at if pivot < 0 or stack[at].node == ONE else pivot, fixed + 1
    if fixed:
        whole = alike and stack[pivot].value != 0 and (fixed > 1 or stack[pivot].node != ONE)
        scale = stack[pivot].value if whole else -1.0 if stack[pivot].value < 0 else 1.0
    else:
        pivot = base
        for at in range(base + count - 1, base - 1, -1):
            pivot = at if stack[at].value != 0 else pivot
        scale = stack[pivot].value
    for at in range(base, base + count):
        stack[at].value = settled(forms, stack[at].value / (scale if scale else 1.0), stack[at].free)
    if not fixed:
        stack[pivot].value, stack[pivot].free = 1.0, False
    return scaled(scale, fixed == 0, node_from(forms, base, SUM, 0.0, False))


@inner_on_views
def push_terms(forms: Forms, a: Scaled) -> None:
    """Put an expression's terms on the stack. Under a free scale, the fixed ones stay together as one."""
    count, grouped = part_count(forms, a.node, SUM), a.free and fixed_terms(forms, a.node) > 1
    for at in range(count):
        term = part_of(forms, a.node, SUM, at)
        if term.free or not grouped:
            push(forms, times(forms, a, term, term.node))
    if grouped:
        base = forms.now.top
        for at in range(count):
            if not part_of(forms, a.node, SUM, at).free:
                push(forms, part_of(forms, a.node, SUM, at))
        group = sum_from(forms, base)
        push(forms, times(forms, a, group, group.node))


@inner_on_views
def _absorbed(forms: Forms, base: int, top: int, node: int, value: float) -> bool:
    """Add a multiple of a node to the stack's free term of that node, if it has one."""
    if forms.nodes[node].constant:
        node, value = ONE, value * forms.nodes[node].value
    for at in range(base, top if spend(forms, top - base) else base):
        if forms.stack[at].free and forms.stack[at].node == node:
            forms.stack[at].value += value
            return True
    return False


@inner_on_views
def add(forms: Forms, a: Scaled, b: Scaled) -> Scaled:
    """A free term also absorbs its like from within a group: t0*(x + y) + t1*x is t0*y + t1*x."""
    base, stack = forms.now.top, forms.stack
    push_terms(forms, a)
    push_terms(forms, b)
    top = base + collect(forms, base)
    for at in range(base, top):
        term = scaled_of(stack[at])
        if term.node != ONE and forms.nodes[term.node].constant:
            if _absorbed(forms, base, top, term.node, term.value):
                put(stack[at], scaled(0.0, False, ONE))
        elif term.free and forms.nodes[term.node].op == SUM:
            for place in range(forms.nodes[term.node].count):
                inner = part_of(forms, term.node, SUM, place)
                if inner.free or not _absorbed(forms, base, top, inner.node, term.value * inner.value):
                    push(forms, inner)
            rest = sum_from(forms, top)
            put(stack[at], times(forms, scaled_of(stack[at]), rest, rest.node))
    return sum_from(forms, base)


@inner_on_views
def as_node(forms: Forms, a: Scaled) -> int:
    """One node for an expression with its scale, as a function's operand or a power's base needs."""
    if not a.free and a.value == 1:
        return a.node
    base, units = forms.now.top, 0
    for at in range(0 if a.free or a.value == -1 or forms.now.expanding else part_count(forms, a.node, SUM)):
        term = part_of(forms, a.node, SUM, at)
        units += not term.free and abs(term.value) == 1 and term.node != ONE
    if units > 1:
        # 2*(x + y) is shorter than 2*x + 2*y.
        push(forms, a)
    else:
        push_terms(forms, a)
    if collect(forms, base) == 1 and not forms.stack[base].free and forms.stack[base].value == 1:
        forms.now.top = base
        return int(forms.stack[base].node)
    return node_from(forms, base, SUM, 0.0, False)


@inner_on_views
def as_scaled(forms: Forms, node: int) -> Scaled:
    """The reverse of `as_node`."""
    base = forms.now.top
    push_terms(forms, scaled(1.0, False, node))
    return sum_from(forms, base)
