"""From a tape back to text or a postfix list, each of which reads back as the same tape."""

import keyword
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from srgrad_engine.arrays import Ints, Ragged, Tape
from srgrad_engine.compiler.outputs import parted
from srgrad_engine.compiler.systems import System, is_system, state_in
from srgrad_engine.compiler.tree import POSTFIX, Tree, flat_tapes
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.spread import SHARED, category_in
from srgrad_engine.operators.table import BY_CODE, CODES, REFERENCE
from srgrad_engine.operators.terms import CONST, LEAVES, PARAM, VAR, Term
from srgrad_engine.parsing.sharing import terms_of, written
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_engine.parsing.typesetting import NO_WORD, typeset
from srgrad_engine.parsing.vocabulary import PARAMETER, backticked

_STATE = CODES["state"]


def to_postfix(tape: Tape) -> list[object]:
    """Write a tape as a JSON postfix list, with positions for names, so it means the same on any dataset."""
    return [_node(int(code), payload) for code, payload in tape.tolist()]


def _node(code: int, payload: float) -> str | dict[str, float]:
    if code >= LEAVES:
        return {"reference": int(payload)} if code == REFERENCE else BY_CODE[code].name
    if code == PARAM and category_in(payload) != SHARED:
        return {"param": int(payload), "by": category_in(payload)}
    return {"const": payload} if code == CONST else {"param" if code == PARAM else "var": int(payload)}


def to_texts(trees: Sequence[Tree], schema: Schema, thetas: Ragged | None = None) -> list[str]:
    """Write trees as text. The values of `thetas` as written replace shared parameters, at full precision.

    A tree that uses a value twice becomes a program, in which that value has a name. So does one that gives
    several targets, and a system.
    """
    if len(schema.sigmas) == 1 and not any(map(is_system, trees)):
        return _texts(*flat_tapes(list(map(POSTFIX, trees))), schema, thetas, (), ())
    return [
        _statements(tree, schema, thetas and thetas.part(range(item, item + 1)))
        for item, tree in enumerate(trees)
    ]


def to_text(tape: Tape, schema: Schema) -> str:
    return to_texts([Tree(tape.tobytes(), 0, 0)], schema)[0]


def _statements(tree: Tree, schema: Schema, theta: Ragged | None) -> str:
    """The text of one tree, which may be a system or give several targets."""
    root = terms_of(tree.tape)[-1]
    if is_system(tree):
        return _system_text(System.of(root, len(schema.features)), schema, theta)
    if len(schema.sigmas) > 1 and len(outputs := parted(root, len(schema.features))) > 1:
        return _assignments(list(map(_name, schema.sigmas)), outputs, schema, theta, [])
    return _texts(*flat_tapes([tree.postfix]), schema, theta, (), ())[0]


def _name(name: str) -> str:
    return name if _is_pythons(name) else backticked(name)


def _free_prefix(prefix: str, schema: Schema) -> str:
    """Lengthen a prefix until no column is named by it and a number."""
    while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in schema.names):
        prefix += "_"
    return prefix


def _system_text(system: System, schema: Schema, theta: Ragged | None) -> str:
    """A state that is a target has that name, and the others are numbered."""
    prefix, targets = _free_prefix("s", schema), schema.sigmas if system.outputs[1:] else [schema.target]
    outputs = dict(zip(map(_name, targets), system.outputs, strict=True))
    shown = {state_in(output): name for name, output in outputs.items()}
    states = [shown.get(number, f"{prefix}{number}") for number in range(len(system.rates))]
    time = _name(schema.features[system.time])
    start = (
        "0"
        if system.discrete
        else "first"
        if math.isnan(system.start)
        else repr(system.start).removesuffix(".0")
    )
    lefts = [f"next({state})" if system.discrete else f"d{state}/d{time}" for state in states]
    lefts += [f"{state}({start})" for state in states]
    others = {name: output for name, output in outputs.items() if name not in states}
    terms = [*system.rates, *system.initials, *others.values()]
    return _assignments([*lefts, *others], terms, schema, theta, states)


def _assignments(
    lefts: Sequence[str],
    terms: Sequence[Term],
    schema: Schema,
    theta: Ragged | None,
    states: Sequence[str],
) -> str:
    # Each term stays on the stack once the sums that join them are left out.
    tape = written(reduce(lambda rest, term: term + rest, terms[::-1])).tape[: 1 - len(terms) or None]
    return _texts(tape, np.array([0, len(tape)]), schema, theta, lefts, states)[0]


def _texts(
    tapes: Tape,
    offsets: Ints,
    schema: Schema,
    thetas: Ragged | None,
    lefts: Sequence[str],
    states: Sequence[str],
) -> list[str]:
    """Spell each distinct leaf once, and have the tapes typeset. With `lefts`, there is one tape."""
    codes, payloads = tapes.T
    owners = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    programs = np.bincount(owners[codes == REFERENCE], minlength=len(offsets)) + len(lefts) > 0
    words = [_free_prefix("v", schema) if programs.any() else "", *lefts, *states]
    of_nodes, leaves = np.full(len(tapes), NO_WORD), codes < LEAVES
    if thetas:
        valued = np.flatnonzero((codes == PARAM) & (payloads % 1 == 0))
        values = thetas.values[thetas.offsets[owners[valued]] + payloads[valued].astype(np.int64)]
        of_nodes[valued], leaves[valued] = (
            2 * (len(words) + np.arange(len(valued))) + np.signbit(values),
            False,
        )
        words += map(repr, np.abs(values).tolist())
    kinds = np.where(leaves, 2 * codes + programs[owners], -1).astype(np.int64)
    for kind in np.flatnonzero(np.bincount(kinds + 1)[1:]).tolist():
        nodes = np.flatnonzero(kinds == kind)
        sizes, which = np.unique(np.abs(payloads[nodes]), return_inverse=True)
        of_nodes[nodes] = 2 * (len(words) + which) + (
            np.signbit(payloads[nodes]) & ~np.isnan(payloads[nodes])
        )
        words += (_leaf(kind // 2, size, schema, bool(kind % 2)) for size in sizes.tolist())
    if states:
        nodes = np.flatnonzero(codes == _STATE)
        of_nodes[nodes] = 2 * (1 + len(lefts) + payloads[nodes - 1])
    return typeset(tapes, offsets, words, of_nodes, thetas is not None, range(1, 1 + len(lefts)))


def _is_pythons(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _leaf(code: int, payload: float, schema: Schema, in_a_program: bool) -> str:
    """Spell a feature, a parameter, or a constant that is not negative."""
    index = int(payload) if code != CONST else 0
    if code == VAR:
        name = schema.features[index]
        plain = IDENTIFIER.fullmatch(name) and not PARAMETER.fullmatch(name) and name not in ("pi", "E")
        return name if plain and (not in_a_program or _is_pythons(name)) else backticked(name)
    if code == PARAM and category_in(payload) != SHARED:
        name = schema.categories[category_in(payload)]
        return f"t{index}[{name if not in_a_program or _is_pythons(name) else backticked(name)}]"
    if code == PARAM:
        return f"t[{index}]" if f"t{index}" in schema.columns else f"t{index}"
    for name, value in (("pi", math.pi), ("E", math.e)):
        if payload == value and name not in schema.columns:
            return name
    return repr(payload).removesuffix(".0")
