"""From a tape back to text or a postfix list, each of which reads back as the same tape."""

import keyword
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from srgrad_engine.arrays import Tape
from srgrad_engine.compiler.outputs import parted
from srgrad_engine.compiler.systems import System, is_system, state_in
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.spread import SHARED, category_in
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, CONDITIONS, REFERENCE
from srgrad_engine.operators.terms import CONST, LEAVES, PARAM, VAR, Term
from srgrad_engine.parsing.dialects import ATOM, COMPARISON, INFIX, POWER, PRODUCT, SIGN
from srgrad_engine.parsing.postfix import NEG
from srgrad_engine.parsing.sharing import terms_of, written
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_engine.parsing.vocabulary import PARAMETER, backticked

# Only these: dialects differ on %, and readers on how & and | bind.
_SIGNS = {
    CODES[name]: (precedence, sign if precedence >= PRODUCT else f" {sign} ")
    for sign, (precedence, name) in INFIX.items()
    if sign not in ("%", "&", "|", "**")
}
_OPPOSITES = {" + ": " - ", " - ": " + "}
_POW, _STATE = CODES["pow"], CODES["state"]
# Python's parser limits how deeply a program nests, so a part that is deeper than this gets a name.
_DEEPEST_IN_A_PROGRAM = 40


class _Piece(NamedTuple):
    """A subtree's text as a nest of strings, which is joined once. If `negative`, a minus goes before it."""

    precedence: int
    nest: Any
    negative: bool = False
    condition: bool = False
    depth: int = 0


def to_postfix(tape: Tape) -> list[object]:
    """Write a tape as a JSON postfix list, with positions for names, so it means the same on any dataset."""
    return [_node(code, payload) for code, payload in _nodes(tape)]


def _node(code: int, payload: float) -> str | dict[str, float]:
    if code >= LEAVES:
        return {"reference": int(payload)} if code == REFERENCE else BY_CODE[code].name
    if code == PARAM and category_in(payload) != SHARED:
        return {"param": int(payload), "by": category_in(payload)}
    return {"const": payload} if code == CONST else {"param" if code == PARAM else "var": int(payload)}


def to_text(tape: Tape, schema: Schema, theta: Sequence[float] | None = None) -> str:
    """Write a tape as text. The values of a `theta` as written replace shared parameters, at full precision.

    A tape that uses a value twice becomes a program, in which that value has a name. So does one that gives
    several targets, and a system.
    """
    if is_system(Tree(tape[-1:].tobytes(), 0, 0)):
        return _system_text(System.of(terms_of(tape)[-1], len(schema.features)), schema, theta)
    if len(schema.sigmas) > 1 and len(outputs := parted(terms_of(tape)[-1], len(schema.features))) > 1:
        return _assignments(list(map(_name, schema.sigmas)), outputs, schema, theta, [])
    statements, [piece] = _pieces(tape, schema, theta, None)
    return "".join(_flattened([statements, _bracketed(piece, 0)]))


def _name(name: str) -> str:
    return name if _is_pythons(name) else backticked(name)


def _free_prefix(prefix: str, schema: Schema) -> str:
    """Lengthen a prefix until no column is named by it and a number."""
    while any(name.startswith(prefix) and name[len(prefix) :].isdigit() for name in schema.names):
        prefix += "_"
    return prefix


def _system_text(system: System, schema: Schema, theta: Sequence[float] | None) -> str:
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
    theta: Sequence[float] | None,
    states: Sequence[str],
) -> str:
    # Each term stays on the stack once the sums that join them are left out.
    tape = written(reduce(lambda rest, term: term + rest, terms[::-1])).tape[: 1 - len(terms) or None]
    statements, pieces = _pieces(tape, schema, theta, states)
    for left, piece in zip(lefts, pieces, strict=True):
        statements += [left, " = ", _bracketed(piece, 0), "; "]
    return "".join(_flattened(statements[:-1]))


def _pieces(
    tape: Tape, schema: Schema, theta: Sequence[float] | None, states: Sequence[str] | None
) -> tuple[list[Any], list[_Piece]]:
    """The statements that name a tape's shared values, and its roots. With `states`, it is in a program."""
    nodes = list(_nodes(tape))
    shared = {at - int(payload) for at, (code, payload) in enumerate(nodes) if code == REFERENCE}
    in_a_program = bool(shared) or states is not None
    prefix = _free_prefix("v", schema) if in_a_program else ""
    stack: list[_Piece] = []
    named: dict[int, _Piece] = {}
    statements: list[Any] = []
    for position, (code, payload) in enumerate(nodes):
        if code == REFERENCE:
            stack.append(named[position - int(payload)])
        elif code < LEAVES:
            text = _leaf(code, payload, schema, theta, in_a_program)
            stack.append(_Piece(SIGN, text[1:], True) if text[0] == "-" else _Piece(ATOM, text))
        elif states and code == _STATE:
            stack[-1] = named[position] = _Piece(ATOM, states[int(nodes[position - 1][1])])
        else:
            operands = stack[-ARITIES[code] :]
            piece = _applied(code, operands, theta is not None, in_a_program)._replace(
                condition=BY_CODE[code].name in CONDITIONS, depth=1 + max(each.depth for each in operands)
            )
            if position in shared or (in_a_program and piece.depth > _DEEPEST_IN_A_PROGRAM):
                name = f"{prefix}{len(statements) // 4}"
                statements += [name, " = ", _bracketed(piece, 0), "; "]
                piece = named[position] = _Piece(ATOM, name, condition=piece.condition)
            stack[-ARITIES[code] :] = [piece]
    return statements, stack


def _applied(code: int, operands: Sequence[_Piece], merging: bool, in_a_program: bool) -> _Piece:
    reads_as_xor = code == _POW and operands[0].condition and operands[1].condition
    if code in _SIGNS and not reads_as_xor:
        return _infix(*_SIGNS[code], operands[0], operands[1], merging)
    if code == NEG and merging and operands[0].precedence == SIGN:
        return _Piece(ATOM, operands[0].nest)
    if code == NEG:
        return _Piece(SIGN, _bracketed(operands[0], ATOM), True)
    name = BY_CODE[code].name
    listed = [part for operand in operands for part in (", ", _bracketed(operand, 0))][1:]
    return _Piece(ATOM, ["logical_" * (in_a_program and keyword.iskeyword(name)), name, "(", listed, ")"])


def _infix(precedence: int, sign: str, left: _Piece, right: _Piece, merging: bool) -> _Piece:
    """Print two operands around a sign. `merging` two signs into one keeps the value's bits, not the tape."""
    # Powers of powers and of signs are bracketed, because tools disagree on how they group.
    least = precedence + (precedence in (POWER, COMPARISON))
    least_right = precedence + 1
    if right.negative and merging and sign in _OPPOSITES:
        sign, right = _OPPOSITES[sign], right._replace(negative=False)
    elif right.negative and sign == " - ":
        least_right = ATOM
    negative = precedence == PRODUCT and left.negative and left.precedence >= least
    return _Piece(
        precedence,
        [left.nest if negative else _bracketed(left, least), sign, _bracketed(right, least_right)],
        negative,
    )


def _nodes(tape: Tape) -> Iterator[tuple[int, float]]:
    return ((int(code), payload) for code, payload in tape.tolist())


def _is_pythons(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _leaf(
    code: int, payload: float, schema: Schema, theta: Sequence[float] | None, in_a_program: bool
) -> str:
    index = int(payload) if code != CONST else 0
    if code == VAR:
        name = schema.features[index]
        plain = IDENTIFIER.fullmatch(name) and not PARAMETER.fullmatch(name) and name not in ("pi", "E")
        return name if plain and (not in_a_program or _is_pythons(name)) else backticked(name)
    if code == PARAM and category_in(payload) != SHARED:
        name = schema.categories[category_in(payload)]
        return f"t{index}[{name if not in_a_program or _is_pythons(name) else backticked(name)}]"
    if code == PARAM:
        if theta is not None:
            return repr(float(theta[index]))
        return f"t[{index}]" if f"t{index}" in schema.columns else f"t{index}"
    for name, value in (("pi", math.pi), ("E", math.e)):
        if abs(payload) == value and name not in schema.columns:
            return "-" * (payload < 0) + name
    return repr(payload).removesuffix(".0")


def _bracketed(piece: _Piece, least: int) -> Any:
    signed = ["-", piece.nest] if piece.negative else piece.nest
    return signed if piece.precedence >= least else ["(", signed, ")"]


def _flattened(nest: Any) -> Iterator[str]:
    waiting = [nest]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            yield part
        else:
            waiting.extend(reversed(part))
