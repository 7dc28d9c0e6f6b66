"""Products and powers in normal form. All of a product's exponentials are one factor."""

import numpy as np

from srgrad_engine.algebra.forms import (
    ABS,
    EITHER_SIGN,
    EXP,
    ONE,
    PRODUCT,
    Forms,
    Scaled,
    collect,
    function_of,
    node_from,
    operand_of,
    part_count,
    part_of,
    push,
    put,
    scaled,
    scaled_of,
    settled,
    times,
)
from srgrad_engine.algebra.sums import add, as_node, as_scaled
from srgrad_engine.native.jit import inner_on_views


@inner_on_views
def is_moderate(scale: float) -> bool:
    """Whether a scale may be taken out of a power or an exponential, and leave the rest within range."""
    return 1e-40 < abs(scale) < 1e40


@inner_on_views
def is_even(exponent: float) -> bool:
    return bool(exponent == 2 * np.rint(exponent / 2))


@inner_on_views
def is_never_negative(forms: Forms, node: int) -> bool:
    sure = True
    for at in range(part_count(forms, node, PRODUCT)):
        factor = part_of(forms, node, PRODUCT, at)
        sure &= forms.nodes[factor.node].op in (EXP, ABS) or not (factor.free or is_even(factor.value - 1))
    return sure


@inner_on_views
def with_sign_of(forms: Forms, scale: Scaled, node: int) -> int:
    """What remains under a root or a logarithm, once the size of a scale has been taken out of it."""
    if scale.free and not forms.now.known and not is_never_negative(forms, node):
        return function_of(forms, ABS, node, EITHER_SIGN)
    return as_node(forms, scaled(-1.0 if scale.value < 0 else 1.0, False, node))


@inner_on_views
def product_from(forms: Forms, base: int, scale: Scaled) -> Scaled:
    """Take the factors from `base` on off the stack, and give their product with the number of `scale`."""
    stack, top = forms.stack, forms.now.top
    exponent = scaled(0.0, False, ONE)
    for at in range(base, top):
        factor, node = scaled_of(stack[at]), forms.nodes[stack[at].node]
        if node.op == EXP and not node.constant:
            inside = as_scaled(forms, operand_of(forms, factor.node))
            exponent = add(forms, exponent, times(forms, factor, inside, inside.node))
        elif scale.free and node.constant and is_moderate(node.value**factor.value):
            scale = times(forms, scale, scaled(node.value**factor.value, False, ONE), ONE)
        else:
            continue
        put(stack[at], scaled(0.0, False, ONE))
    if exponent.node != ONE:
        push(forms, scaled(1.0, False, function_of(forms, EXP, as_node(forms, exponent), 0.0)))
    elif exponent.free or exponent.value:
        scale = times(forms, scale, scaled(np.exp(exponent.value), exponent.free, ONE), ONE)
    if collect(forms, base) == 1 and not stack[base].free and stack[base].value == 1:
        forms.now.top, product = base, stack[base].node
    else:
        product = node_from(forms, base, PRODUCT, 0.0, False)
    return times(forms, scale, scaled(1.0, False, ONE), product)


@inner_on_views
def multiply(forms: Forms, a: Scaled, b: Scaled) -> Scaled:
    base = forms.now.top
    if a.node == ONE or b.node == ONE:
        node = max(a.node, b.node)
        if node == ONE or not (forms.nodes[node].constant or forms.nodes[node].has_constants):
            return times(forms, a, b, node)
    for node in (a.node, b.node):
        for at in range(part_count(forms, node, PRODUCT)):
            push(forms, part_of(forms, node, PRODUCT, at))
    return product_from(forms, base, times(forms, a, b, ONE))


@inner_on_views
def power(forms: Forms, a: Scaled, exponent: Scaled) -> Scaled:
    """Raise an expression to a number. Only a whole one goes into a product, whose signs are unknown."""
    base, one = forms.now.top, scaled(1.0, False, ONE)
    whole = not exponent.free and exponent.value == np.rint(exponent.value)
    if (whole and exponent.value == 0) or (a.node == ONE and not a.free and a.value == 1):
        return one
    signed = a.value if whole or a.node == ONE else abs(a.value)
    size = 1 / signed if exponent.value == -1 else signed**exponent.value
    forms.now.failed |= a.value == 0 and exponent.value < 0
    if a.node == ONE and (is_moderate(size) or (a.value == 0 and size == 0)):
        free = a.free or (exponent.free and a.value != 0)
        return scaled(settled(forms, size, free), free, ONE)
    splits = a.free or abs(a.value) == 1 or (not exponent.free and (whole or forms.now.expanding))
    if a.node == ONE or not (splits and is_moderate(size)):
        push(forms, scaled(exponent.value, exponent.free, as_node(forms, a)))
        return product_from(forms, base, one)
    node = a.node if whole else with_sign_of(forms, a, a.node)
    count = part_count(forms, node, PRODUCT)
    inner = part_of(forms, node, PRODUCT, 0).value if count == 1 else 0.0
    # The root of x² is not x, and that of 1/x has a value at −∞.
    if whole or (not is_even(inner) and (inner > 0 or forms.now.expanding)):
        for at in range(count):
            factor = part_of(forms, node, PRODUCT, at)
            push(forms, times(forms, factor, exponent, factor.node))
    else:
        push(forms, scaled(exponent.value, exponent.free, node))
    return product_from(forms, base, scaled(size, a.free, ONE))
