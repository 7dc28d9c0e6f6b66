"""The normal form of an expression: sums of terms and products of powers, each in one order.

A parameter that a tree uses once is no node here, but a `free` coefficient or exponent. Whatever it is
added to or multiplied by, it stays one free number, which is how parameters absorb one another. Any other
parameter is a leaf, as a feature is. Nodes without free numbers are interned, so like terms are one node.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Record, Records
from srgrad_engine.compiler.graph import ADD, MUL, bits_of, mix
from srgrad_engine.native.jit import inlined, inner_on_views, structure
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.terms import CONST, LEAVES, PARAM, VAR

SUM, PRODUCT = ADD, MUL
ABS, EXP, STATE = CODES["abs"], CODES["exp"], CODES["state"]
# The empty product.
ONE = 0
# The payload of an `abs` that stands for a sign which is not known. It does not count towards a key.
EITHER_SIGN = 1.0
_FIRST_STATE, _LAST_RANK, _LARGEST_SIZE = 1 << 36, 1 << 40, 1 << 30
_STEPS_AN_ENTRY = 10

# A node with its number: a term's coefficient, a factor's exponent, or 1 for a function's operand.
ENTRY = structure(value=np.float64, node=np.int64, free=np.bool_)
# A node has `count` entries from `first` on. Entries are sorted by `rank`, the first feature under a node,
# and then by `shape`, a hash that is blind to the values of free numbers and the names of parameters.
NODE = structure(
    op=np.int64,
    payload=np.float64,
    first=np.int64,
    count=np.int64,
    rank=np.int64,
    shape=np.int64,
    size=np.int64,
    # The nodes are their own hash table.
    first_in_bucket=np.int64,
    next_in_bucket=np.int64,
    written=np.int64,
    # Its value, if it is `constant`: the same on every row.
    value=np.float64,
    constant=np.bool_,
    # It is a product with a constant factor.
    has_constants=np.bool_,
    # It holds no free number.
    rigid=np.bool_,
    # It may be undefined beneath an operator that gives that a meaning, so it must never cancel.
    fragile=np.bool_,
)
# The room in each array, and how much is in use. Unless theta is `known`, every free number is 1. A pass that
# is `expanding` multiplies sums out and picks one spelling for each function; any other keeps the tree short.
# One that is `clearing` may put a sum over one denominator, which can lose a value where that is 0.
PASS = structure(
    most_nodes=np.int64,
    most_entries=np.int64,
    buckets=np.int64,
    nodes=np.int64,
    entries=np.int64,
    top=np.int64,
    steps=np.int64,
    known=np.bool_,
    expanding=np.bool_,
    clearing=np.bool_,
    failed=np.bool_,
)


class Forms(NamedTuple):
    """The nodes of one tree. New ones are gathered on the `stack`. `now` is a PASS."""

    nodes: Records
    entries: Records
    stack: Records
    now: Record


class Scaled(NamedTuple):
    """A node times a number, which is how every subexpression is held."""

    value: float
    free: bool
    node: int


@inlined
def scaled(value: float, free: bool, node: int) -> Scaled:
    return Scaled(value, free, node)


@inlined
def scaled_of(entry: Record) -> Scaled:
    return Scaled(entry.value, entry.free, entry.node)


@inner_on_views
def clear(forms: Forms, known: bool, expanding: bool) -> None:
    """Begin a pass, with no node but ONE."""
    now = forms.now
    now.nodes = now.entries = now.top = now.steps = 0
    now.known, now.expanding, now.failed = known, expanding, False
    for bucket in range(now.buckets):
        forms.nodes[bucket].first_in_bucket = -1
    node_from(forms, 0, PRODUCT, 0.0, False)


@inlined
def settled(forms: Forms, value: float, free: bool) -> float:
    """A computed number as it is kept. One that has left the range of floats fails the pass."""
    if free and not forms.now.known:
        return 1.0
    forms.now.failed |= not (value == 0 or 1e-290 < abs(value) < 1e290)
    # So 49 times 1/49 is 1.
    return float(np.rint(value)) if not free and abs(value - np.rint(value)) < 4e-16 * abs(value) else value


@inlined
def times(forms: Forms, a: Scaled, b: Scaled, node: int) -> Scaled:
    """This node, times the numbers of a and b. A fixed 0 makes a free number fixed."""
    free = (a.free or b.free) and (a.free or a.value != 0) and (b.free or b.value != 0)
    value = settled(forms, a.value * b.value, free)
    forms.now.failed |= value == 0 and a.value != 0 and b.value != 0
    return scaled(value, free, node if free or value != 0 or forms.nodes[node].fragile else ONE)


@inner_on_views
def spend(forms: Forms, steps: int) -> bool:
    """Count work that grows faster than a tree does, and say whether the pass may go on."""
    forms.now.steps += steps
    forms.now.failed |= forms.now.steps > _STEPS_AN_ENTRY * forms.now.most_entries
    return not forms.now.failed


@inlined
def push(forms: Forms, part: Scaled) -> None:
    now = forms.now
    if now.top == now.most_nodes:
        now.failed = True
        return
    entry = forms.stack[now.top]
    entry.value, entry.free, entry.node = settled(forms, part.value, part.free), part.free, part.node
    now.top += 1


@inlined
def put(entry: Record, part: Scaled) -> None:
    entry.value, entry.free, entry.node = part.value, part.free, part.node


@inlined
def _precedes(forms: Forms, a: int, b: int) -> bool:
    left, right = forms.nodes[a], forms.nodes[b]
    if left.rank != right.rank:
        return bool(left.rank < right.rank)
    if left.size != right.size:
        return bool(left.size < right.size)
    return bool(left.shape < right.shape if left.shape != right.shape else a < b)


@inner_on_views
def collect(forms: Forms, base: int) -> int:
    """Sort the stack's entries from `base` on, add up those of one node, drop zeros, and count the rest."""
    stack, top = forms.stack, forms.now.top
    for at in range(base + 1, top):
        moving, place = scaled_of(stack[at]), at
        while place > base and _precedes(forms, moving.node, stack[place - 1].node):
            put(stack[place], scaled_of(stack[place - 1]))
            place -= 1
        put(stack[place], moving)
        if not spend(forms, 1 + at - place):
            break
    kept, at = base, base
    while at < top:
        value, free, node = scaled_of(stack[at])
        at += 1
        while at < top and stack[at].node == node:
            value, free = value + stack[at].value, free or stack[at].free
            at += 1
        if free or value != 0 or forms.nodes[node].fragile:
            put(stack[kept], scaled(settled(forms, value, free), free, node))
            kept += 1
    forms.now.top = kept
    return kept - base


@inlined
def _holds(forms: Forms, node: Record, base: int) -> bool:
    """Whether a node has just the entries that are on the stack from `base` on."""
    same = node.count == forms.now.top - base
    for at in range(node.count if same else 0):
        old, new = forms.entries[node.first + at], forms.stack[base + at]
        same &= old.node == new.node and old.value == new.value
    return bool(same)


@inner_on_views
def node_from(forms: Forms, base: int, op: int, payload: float, fragile: bool) -> int:
    """Take the entries from `base` on off the stack, and find or make the node that has them."""
    now, nodes = forms.now, forms.nodes
    count = now.top - base
    if now.nodes == now.most_nodes or now.entries + count > now.most_entries:
        now.top, now.failed = base, True
        return ONE
    new = nodes[now.nodes]
    new.op, new.payload, new.first, new.count = op, payload, now.entries, count
    new.rank = int(payload) if op == VAR else _LAST_RANK + (count == 0 and op == PRODUCT)
    new.shape, new.size = mix(op, bits_of(payload) if op in (VAR, CONST) else 0), 1 if op < LEAVES else 0
    new.constant, new.rigid, new.fragile = op in (SUM, PRODUCT), True, fragile
    new.value, new.has_constants = 1.0 if op == PRODUCT else 0.0, False
    for at in range(count):
        part = scaled_of(forms.stack[base + at])
        child = nodes[part.node]
        put(forms.entries[now.entries + at], part)
        new.rank = min(new.rank, child.rank)
        new.shape = mix(mix(new.shape, child.shape), 1 if part.free else bits_of(part.value) + 128 >> 8)
        new.size = min(new.size + child.size + (3 if part.free or abs(part.value) != 1 else 1), _LARGEST_SIZE)
        new.constant &= child.constant
        new.has_constants |= child.constant and op == PRODUCT
        new.rigid &= child.rigid and not part.free
        new.fragile |= child.fragile
        if new.constant:
            new.value = (
                new.value + part.value * child.value if op == SUM else new.value * child.value**part.value
            )
    new.constant &= bool(np.isfinite(new.value))
    if op == STATE:
        new.rank = _FIRST_STATE + int(nodes[forms.stack[base].node].value)
    elif op == ABS and payload == EITHER_SIGN:
        new.shape, new.size = nodes[forms.stack[base].node].shape, new.size - 1
    if new.rigid:
        digest = mix(new.shape, bits_of(payload) if op == PARAM else 0)
        bucket = (digest & 0xFFFFFF) * now.buckets >> 24
        found = nodes[bucket].first_in_bucket
        while found >= 0:
            old = nodes[found]
            if old.op == op and old.payload == payload and _holds(forms, old, base):
                old.fragile |= fragile
                now.top = base
                return int(found)
            found = old.next_in_bucket
        new.next_in_bucket, nodes[bucket].first_in_bucket = nodes[bucket].first_in_bucket, now.nodes
    now.top, now.entries, now.nodes = base, now.entries + count, now.nodes + 1
    return int(now.nodes - 1)


@inlined
def part_count(forms: Forms, node: int, op: int) -> int:
    """How many terms a node has as a SUM, or factors as a PRODUCT."""
    return int(forms.nodes[node].count) if forms.nodes[node].op == op else 1


@inlined
def part_of(forms: Forms, node: int, op: int, at: int) -> Scaled:
    """One of those terms or factors. A node of another kind is its own only one."""
    if forms.nodes[node].op != op:
        return scaled(1.0, False, node)
    return scaled_of(forms.entries[forms.nodes[node].first + at])


@inner_on_views
def operand_of(forms: Forms, node: int) -> int:
    """A function's first operand."""
    return int(forms.entries[forms.nodes[node].first].node)


@inner_on_views
def function_of(forms: Forms, op: int, operand: int, payload: float) -> int:
    """The node of a function of one operand."""
    base = forms.now.top
    push(forms, scaled(1.0, False, operand))
    return node_from(forms, base, op, payload, False)
