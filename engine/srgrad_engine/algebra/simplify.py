"""The shortest form of many trees, each with its theta and a key for its model."""

from collections.abc import Sequence
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from srgrad_engine.algebra.forms import ABS, EITHER_SIGN, ENTRY, NODE, PASS, STATE, Forms, clear
from srgrad_engine.algebra.reading import POSITION, read, survey
from srgrad_engine.algebra.writing import WRITING, WRITTEN, Writer, write_tape, written_tree
from srgrad_engine.arrays import Flags, Floats, Ints, Ragged, Records, Tape, offsets_of
from srgrad_engine.compiler.graph import bits_of, mix
from srgrad_engine.compiler.tree import NODE_BYTES, POSTFIX, SPREAD, Tree, cost_of, flat_tapes
from srgrad_engine.data.spread import SHARED
from srgrad_engine.native.jit import (
    FLAG,
    FLAGS,
    FLOATS,
    INTS,
    MATRIX,
    inner_on_views,
    kernel,
    records,
    structure,
)
from srgrad_engine.native.pointers import pointer_into
from srgrad_engine.native.views import copy_into, keep_alive
from srgrad_engine.operators.scalars import SCRATCH
from srgrad_engine.operators.table import ARITIES, DIFF, REFERENCE
from srgrad_engine.operators.templates import NODE_COST
from srgrad_engine.operators.terms import CONST, PARAM

_CODES = len(ARITIES)
# For each node of a tree, the most entries and nodes of its normal form, and nodes of a version on the way.
# A tree counts as so many `_SPARE` nodes longer than it is.
_ENTRIES_A_NODE, _NODES_A_NODE, _GROWTH, _SPARE = 200, 20, 5, 8
# A parameter that was used several times may be used once in the result, and is then free in the next pass.
_MOST_PASSES = 3
# Of each result: its nodes, the entries of theta that it reads, its cost, and its key.
_RESULT = structure(nodes=np.int64, parameters=np.int64, cost=np.int64, key=(np.int64, 2))
# The versions of a tree that are held at once.
_ORIGINAL, _EXPANDED, _SHORT, _SHORT_OF_EXPANDED, _VERSIONS = range(5)


class _Room(NamedTuple):
    """Working memory for one tree at a time. Each version has a tape, a theta, and counts of both."""

    forms: Forms
    out: Writer
    positions: Records
    uses: Ints
    stack: Ints
    scratch: Floats
    tapes: Floats
    thetas: Floats
    nodes: Ints
    parameters: Ints


@inner_on_views
def _rewrite(room: _Room, source: int, target: int, pinned: Flags, numbers: Floats, known: bool) -> None:
    """Make one version of a tree from another. It has no nodes if that fails."""
    forms, out, size, most = room.forms, room.out, len(pinned), _GROWTH * (room.nodes[_ORIGINAL] + _SPARE)
    for _ in range(_MOST_PASSES):
        tape, theta = room.tapes[source][: room.nodes[source]], room.thetas[source]
        shared = survey(tape, room.positions, room.uses[:size])
        clear(forms, known, target == _EXPANDED)
        root = read(forms, tape, theta, pinned, room.uses, numbers, room.positions, room.scratch)
        written = 0 if forms.now.failed else written_tree(forms, out, root, pinned)
        if forms.now.failed:
            room.nodes[target] *= source == target
            return
        copy_into(room.thetas[target][:size], theta)
        counts = write_tape(out, written, pinned, room.stack, room.tapes[target][:most], room.thetas[target])
        room.nodes[target], room.parameters[target] = counts
        if not (shared and room.nodes[target]):
            return
        source, numbers = target, numbers[:0]


@inner_on_views
def _note_operators(tape: Tape, operators: Flags, plain: bool) -> None:
    """Flag the operators of a tape or, for a `plain` spelling, none. Only programs have references."""
    for code in range(_CODES):
        operators[code] = False
    for at in range(len(tape)):
        code = int(tape[at, 0])
        operators[code] |= tape[at - int(tape[at, 1]), 0] != STATE if code == REFERENCE else not plain


@inner_on_views
def _hash(tape: Tape, key: Ints) -> None:
    """Constants count without their last bits, which depend on the order in which they were folded."""
    key[0], key[1] = 0, 1
    for at in range(len(tape)):
        code, bits = int(tape[at, 0]), bits_of(tape[at, 1])
        if code != ABS or tape[at, 1] != EITHER_SIGN:
            bits = bits + 128 >> 8 if code == CONST else bits
            key[0] = mix(mix(key[0], code), bits)
            key[1] = mix(mix(key[1] + key[0], bits), code)


@inner_on_views
def _is_better(room: _Room, version: int, best: int) -> bool:
    """Whether a version has fewer parameters than another, or as many and fewer nodes."""
    if room.parameters[version] != room.parameters[best]:
        return bool(room.parameters[version] < room.parameters[best])
    return bool(room.nodes[version] < room.nodes[best])


@inner_on_views
def _simplest(room: _Room, pinned: Flags, numbers: Floats, known: bool, key: Ints) -> int:
    """Make the versions of the original, hash the expanded one, and choose among the others."""
    nodes, textbook = room.nodes, room.out.now.textbook
    original = room.tapes[_ORIGINAL][: nodes[_ORIGINAL]]
    nodes[_SHORT_OF_EXPANDED] = 0
    for version in (_EXPANDED, _SHORT, _SHORT_OF_EXPANDED):
        _note_operators(original, room.out.now.operators, textbook or version == _EXPANDED)
        if version != _SHORT_OF_EXPANDED:
            _rewrite(room, _ORIGINAL, version, pinned, numbers, known)
        elif nodes[_EXPANDED] and _is_better(room, _EXPANDED, _SHORT):
            _rewrite(room, _EXPANDED, version, pinned, numbers[:0], known)
    hashed = _EXPANDED if nodes[_EXPANDED] else _ORIGINAL
    _hash(room.tapes[hashed][: nodes[hashed]], key)
    best = _ORIGINAL
    for version in (_SHORT, _SHORT_OF_EXPANDED):
        is_wanted = textbook and best == _ORIGINAL
        is_short = textbook or nodes[version] <= nodes[_ORIGINAL]
        if nodes[version] and is_short and (is_wanted or _is_better(room, version, best)):
            best = version
    return best


@kernel(MATRIX, INTS, FLOATS, INTS, FLAGS, FLAGS, FLOATS, FLAG, MATRIX, records(_RESULT), short_loops=True)
def _simplify(
    tapes: Tape,
    offsets: Ints,
    thetas: Floats,
    theta_offsets: Ints,
    pinned: Flags,
    known: Flags,
    numbers: Floats,
    textbook: bool,
    simplified: Tape,
    results: Records,
) -> None:
    """Write the new tapes end to end, and the new thetas over the old."""
    longest = widest = length = 0
    for item in range(len(results)):
        longest = max(longest, offsets[item + 1] - offsets[item] + _SPARE)
        widest = max(widest, theta_offsets[item + 1] - theta_offsets[item])
    most = _NODES_A_NODE * longest
    nodes, entries, stack = (
        np.empty(most, NODE),
        np.empty(_ENTRIES_A_NODE * longest, ENTRY),
        np.empty(most, ENTRY),
    )
    now, positions = np.empty(1, PASS), np.empty(_GROWTH * longest, POSITION)
    written, writing = np.empty(most, WRITTEN), np.empty(1, WRITING)
    forms = Forms(pointer_into(nodes), pointer_into(entries), pointer_into(stack), now[0])
    out = Writer(pointer_into(written), writing[0])
    uses, path, scratch = np.empty(widest, np.int64), np.empty(most, np.int64), np.empty(SCRATCH)
    versions = np.empty((_VERSIONS, _GROWTH * longest, 2)), np.empty((_VERSIONS, widest))
    counts = np.empty(_VERSIONS, np.int64), np.empty(_VERSIONS, np.int64)
    room = _Room(forms, out, pointer_into(positions), uses, path, scratch, *versions, *counts)
    out.now.textbook = forms.now.clearing = textbook
    for item in range(len(results)):
        tape, result = tapes[offsets[item] : offsets[item + 1]], results[item]
        theta = thetas[theta_offsets[item] : theta_offsets[item + 1]]
        held, size = pinned[theta_offsets[item] : theta_offsets[item + 1]], len(tape) + _SPARE
        # Each tree has room by its own size, so that its result does not depend on the others.
        forms.now.most_nodes = out.now.most = _NODES_A_NODE * size
        forms.now.most_entries, forms.now.buckets = _ENTRIES_A_NODE * size, size
        room.nodes[_ORIGINAL], room.parameters[_ORIGINAL] = len(tape), len(theta)
        for at in range(len(tape)):
            room.tapes[_ORIGINAL, at, 0], room.tapes[_ORIGINAL, at, 1] = tape[at, 0], tape[at, 1]
        for at in range(len(theta)):
            room.thetas[_ORIGINAL, at] = theta[at]
            room.parameters[_ORIGINAL] -= held[at]
        best = _simplest(room, held, numbers[offsets[item] : offsets[item + 1]], known[item], result.key)
        copy_into(theta, room.thetas[best])
        result.nodes = room.nodes[best]
        for at in range(result.nodes):
            code, payload = int(room.tapes[best, at, 0]), room.tapes[best, at, 1]
            simplified[length, 0], simplified[length, 1] = code, 0.0 if code == ABS else payload
            result.parameters = max(result.parameters, int(payload) + 1 if code == PARAM else 0)
            result.cost += NODE_COST[code]
            length += 1
    keep_alive((nodes, entries, stack, now, positions, written, writing))


class Simplified(NamedTuple):
    """New trees, and for each a row of two integers as its key.

    `thetas` have the old layout, of which each tree reads the first entries and any that were pinned.
    """

    trees: list[Tree]
    thetas: Ragged
    keys: Ints


def simplify(
    trees: Sequence[Tree],
    thetas: Ragged,
    pinned: Flags | None = None,
    known: Flags | None = None,
    numbers: Floats | None = None,
    textbook: bool = False,
) -> Simplified:
    """Simplify trees at their thetas, or at any thetas for those that are not `known`.

    An entry that is `pinned`, or is for a label, keeps its place and its value. `numbers` has an entry for
    each node, and any that is not NaN stands for that node. A tree for a `textbook` is always rewritten, and
    may grow.
    """
    (tapes, offsets), values = flat_tapes(list(map(POSTFIX, trees))), thetas.values.copy()
    firsts, labelled = _as_written(trees, thetas)
    written, results = values[firsts], np.zeros(len(trees), _RESULT)
    new = np.empty((_GROWTH * (len(tapes) + _SPARE * len(trees)) if textbook else len(tapes), 2))
    _simplify(
        tapes,
        offsets,
        written,
        firsts.searchsorted(thetas.offsets),
        labelled if pinned is None else labelled | pinned[firsts],
        np.ones(len(trees), np.bool_) if known is None else known,
        np.empty(0) if numbers is None else numbers,
        textbook,
        new,
        results,
    )
    values[firsts], ends = written, NODE_BYTES * offsets_of(results["nodes"])
    postfix = new[: ends[-1] // NODE_BYTES].tobytes()
    facts = pairwise(ends.tolist()), results["parameters"].tolist(), results["cost"].tolist(), trees
    fields = (
        (postfix[begin:end], parameters, cost, (), old.spread)
        for (begin, end), parameters, cost, old in zip(*facts, strict=True)
    )
    made = list(map(tuple.__new__, repeat(Tree), fields))
    for item in np.unique(offsets.searchsorted(np.flatnonzero(tapes[:, 0] == DIFF), "right") - 1).tolist():
        made[item] = made[item]._replace(cost=cost_of(made[item].tape))
    return Simplified(made, Ragged(values, thetas.offsets), np.ascontiguousarray(results["key"]))


def _as_written(trees: Sequence[Tree], thetas: Ragged) -> tuple[Ints, Flags]:
    """For each parameter as it is written: its first flat entry, and whether it has one for each label."""
    is_first, labelled = np.ones(len(thetas.values), np.bool_), np.zeros(len(thetas.values), np.bool_)
    for item, spread in enumerate(map(SPREAD, trees)):
        if spread:
            ends = thetas.offsets[item] + offsets_of(np.array(spread.counts))
            is_first[ends[0] : ends[-1]] = False
            is_first[ends[:-1]], labelled[ends[:-1]] = True, np.array(spread.categories) != SHARED
    return np.flatnonzero(is_first), labelled[is_first]
