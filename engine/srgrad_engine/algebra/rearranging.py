"""Multiplying sums out, which shows like terms, and taking common factors out, which shortens a tree."""

import numpy as np

from srgrad_engine.algebra.forms import (
    ONE,
    PRODUCT,
    SUM,
    Forms,
    Scaled,
    part_count,
    part_of,
    push,
    put,
    scaled,
    scaled_of,
    spend,
    times,
)
from srgrad_engine.algebra.products import is_moderate, multiply, power, product_from
from srgrad_engine.algebra.sums import add, fixed_terms, push_terms, sum_from
from srgrad_engine.native.jit import inner_on_views

# The search for common factors takes the cube of a sum's terms, and the square of its size.
_MOST_FACTORED_TERMS, _LARGEST_FACTORED = 24, 500


@inner_on_views
def _may_be_factored(forms: Forms, node: int) -> bool:
    size = forms.nodes[node].size
    is_small = 1 < part_count(forms, node, SUM) <= _MOST_FACTORED_TERMS and size <= _LARGEST_FACTORED
    return bool(is_small and spend(forms, size * size // 16))


@inner_on_views
def with_first_pivots(forms: Forms, a: Scaled) -> Scaled:
    """Under a free scale any term of a sum may be its only fixed one, so make that the first."""
    if not a.free or forms.nodes[a.node].op != PRODUCT or forms.nodes[a.node].rigid:
        return a
    base, scale = forms.now.top, a
    for at in range(forms.nodes[a.node].count):
        factor = part_of(forms, a.node, PRODUCT, at)
        is_whole = not factor.free and factor.value == int(factor.value)
        if is_whole and forms.nodes[factor.node].op == SUM and fixed_terms(forms, factor.node) == 1:
            terms = forms.now.top
            push_terms(forms, scaled(1.0, True, factor.node))
            again = sum_from(forms, terms)
            if is_moderate(again.value**factor.value):
                scale = times(forms, scale, scaled(again.value**factor.value, True, ONE), ONE)
                factor = scaled(factor.value, False, again.node)
        push(forms, factor)
    return product_from(forms, base, scale)


@inner_on_views
def multiplied_out(forms: Forms, a: Scaled) -> Scaled:
    """Take a product's other factors into its one sum, unless that would repeat a free number."""
    rigid = forms.nodes[a.node].rigid
    count, chosen, rivals = part_count(forms, a.node, PRODUCT), -1, 0
    for at in range(count):
        factor = part_of(forms, a.node, PRODUCT, at)
        is_a_sum = not factor.free and factor.value == 1 and forms.nodes[factor.node].op == SUM
        if is_a_sum if rigid else factor.free or not forms.nodes[factor.node].rigid:
            chosen, rivals = at if is_a_sum else -1, rivals + 1
    if count < 2 or rivals != 1 or chosen < 0:
        return a
    base, inside = forms.now.top, part_of(forms, a.node, PRODUCT, chosen).node
    for at in range(count):
        if at != chosen:
            push(forms, part_of(forms, a.node, PRODUCT, at))
    others = product_from(forms, base, scaled(1.0, False, ONE))
    for at in range(forms.nodes[inside].count):
        push_terms(forms, multiply(forms, others, part_of(forms, inside, SUM, at)))
    total = sum_from(forms, base)
    return times(forms, a, total, total.node)


@inner_on_views
def _exponent_in(forms: Forms, product: int, node: int) -> float:
    """The fixed exponent that a product has for a node, or else 0."""
    for at in range(part_count(forms, product, PRODUCT)):
        own = part_of(forms, product, PRODUCT, at)
        if own.node == node and not own.free:
            return own.value
    return 0.0


@inner_on_views
def with_powers_out(forms: Forms, a: Scaled) -> Scaled:
    """Take out of a sum the whole powers that all its terms have and, if `clearing`, its divisors."""
    count, common = part_count(forms, a.node, SUM), scaled(1.0, False, ONE)
    for place in range(count if _may_be_factored(forms, a.node) else 0):
        term = part_of(forms, a.node, SUM, place).node
        for at in range(part_count(forms, term, PRODUCT)):
            node, least = part_of(forms, term, PRODUCT, at).node, np.inf
            if (
                not forms.nodes[node].rigid
                or forms.nodes[node].fragile
                or _exponent_in(forms, common.node, node)
            ):
                continue
            for other in range(count):
                least = min(least, _exponent_in(forms, part_of(forms, a.node, SUM, other).node, node))
            if least == np.rint(least) and (least > 0 or (least < 0 and forms.now.clearing)):
                common = multiply(
                    forms, common, power(forms, scaled(1.0, False, node), scaled(least, False, ONE))
                )
    if common.node == ONE:
        return a
    base, inverse = forms.now.top, power(forms, common, scaled(-1.0, False, ONE))
    for place in range(count):
        push_terms(forms, multiply(forms, part_of(forms, a.node, SUM, place), inverse))
    rest = sum_from(forms, base)
    return multiply(forms, times(forms, a, rest, rest.node), common)


@inner_on_views
def _has_factor(forms: Forms, node: int, factor: Scaled) -> bool:
    return not factor.free and factor.value != 0 and _exponent_in(forms, node, factor.node) == factor.value


@inner_on_views
def _shared_size(a: Scaled, b: Scaled) -> float:
    """The size of the coefficients of two terms, if it is fixed and the same, and otherwise 1."""
    return abs(a.value) if not (a.free or b.free) and abs(a.value) == abs(b.value) and a.value else 1.0


@inner_on_views
def _saving(forms: Forms, a: Scaled, b: Scaled) -> int:
    """About how many nodes two terms lose when what they share is taken out of them."""
    size, shared = _shared_size(a, b), 0
    saving = 0 if size == 1 else 2
    for at in range(part_count(forms, a.node, PRODUCT)):
        factor = part_of(forms, a.node, PRODUCT, at)
        if _has_factor(forms, b.node, factor):
            saving, shared = (
                saving + forms.nodes[factor.node].size + 1 + 2 * (abs(factor.value) != 1),
                shared + 1,
            )
    for term in (a, b):
        # A term of which nothing is left must be written as 1.
        saving -= 2 * (
            part_count(forms, term.node, PRODUCT) == shared and abs(term.value) == size and not term.free
        )
    return saving


@inner_on_views
def _factors(forms: Forms, a: Scaled, other: int, shared: bool) -> Scaled:
    """A term with only the factors that another has too, or with only the rest."""
    base = forms.now.top
    for at in range(part_count(forms, a.node, PRODUCT)):
        factor = part_of(forms, a.node, PRODUCT, at)
        if _has_factor(forms, other, factor) == shared:
            push(forms, factor)
    return product_from(forms, base, a)


@inner_on_views
def factored(forms: Forms, a: Scaled) -> Scaled:
    """Merge the two terms of a sum that share the most, again and again."""
    base, stack, count = forms.now.top, forms.stack, part_count(forms, a.node, SUM)
    if not _may_be_factored(forms, a.node):
        return a
    for at in range(count):
        push(forms, part_of(forms, a.node, SUM, at))
    while not forms.now.failed:
        top, most, first, second = forms.now.top, 0, 0, 0
        for left in range(base, top):
            for right in range(left + 1, top):
                saving = _saving(forms, scaled_of(stack[left]), scaled_of(stack[right]))
                if saving > most:
                    most, first, second = saving, left, right
        if not most:
            break
        u, v = scaled_of(stack[first]), scaled_of(stack[second])
        size = _shared_size(u, v)
        rests = add(
            forms,
            _factors(forms, scaled(u.value / size, u.free, u.node), v.node, False),
            _factors(forms, scaled(v.value / size, v.free, v.node), u.node, False),
        )
        put(stack[first], multiply(forms, _factors(forms, scaled(size, False, u.node), v.node, True), rests))
        put(stack[second], scaled_of(stack[top - 1]))
        forms.now.top = top - 1
    if forms.now.top == base + count:
        forms.now.top = base
        return a
    total = sum_from(forms, base)
    return times(forms, a, total, total.node)
