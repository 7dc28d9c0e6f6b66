"""From a tape back to text or a postfix list, each of which reads back as the same tape."""

import keyword
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from srgrad_engine.arrays import Tape
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.spread import SHARED, category_in
from srgrad_engine.operators.table import ARITIES, BY_CODE, CODES, CONDITIONS, REFERENCE
from srgrad_engine.operators.terms import CONST, LEAVES, PARAM, VAR
from srgrad_engine.parsing.dialects import ATOM, COMPARISON, INFIX, POWER, PRODUCT, SIGN
from srgrad_engine.parsing.postfix import NEG
from srgrad_engine.parsing.tokens import IDENTIFIER
from srgrad_engine.parsing.vocabulary import PARAMETER, backticked

# Only these: dialects differ on %, and readers on how & and | bind.
_SIGNS = {
    CODES[name]: (precedence, sign if precedence >= PRODUCT else f" {sign} ")
    for sign, (precedence, name) in INFIX.items()
    if sign not in ("%", "&", "|", "**")
}
_OPPOSITES = {" + ": " - ", " - ": " + "}
_POW = CODES["pow"]
# Python's parser limits how deeply a program nests, so a part that is deeper than this gets a name.
_DEEPEST_IN_A_PROGRAM = 40


class _Piece(NamedTuple):
    """A subtree's text as a nest of strings, which is joined once. If `negative`, a minus goes before it."""

    precedence: int
    nest: Any
    negative: bool = False
    condition: bool = False
    depth: int = 0


_WHICH = _Piece(ATOM, "")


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
    several targets.
    """
    nodes, which = list(_nodes(tape)), (VAR, len(schema.features))
    several = len(schema.sigmas) > 1 and which in nodes
    shared = {at - int(payload) for at, (code, payload) in enumerate(nodes) if code == REFERENCE}
    prefix = "v"
    while (shared or several) and any(
        name.startswith(prefix) and name[len(prefix) :].isdigit() for name in schema.names
    ):
        prefix += "_"
    stack: list[_Piece] = []
    named: dict[int, _Piece] = {}
    statements: list[Any] = []
    outputs: list[_Piece] = []
    in_a_program = bool(shared) or several
    for position, (code, payload) in enumerate(nodes):
        if several and (code, payload) == which:
            stack.append(_WHICH)
        elif several and code >= LEAVES and ARITIES[code] and stack[-ARITIES[code]] is _WHICH:
            # A comparison of the target's number, or the choice that it makes, from the last to the first.
            if ARITIES[code] == 3:
                outputs[:0] = stack[-2:-1] if outputs else stack[-2:]
            stack[-ARITIES[code] :] = [_WHICH]
        elif code == REFERENCE:
            stack.append(named[position - int(payload)])
        elif code < LEAVES:
            text = _leaf(code, payload, schema, theta, in_a_program)
            stack.append(_Piece(SIGN, text[1:], True) if text[0] == "-" else _Piece(ATOM, text))
        else:
            operands = stack[-ARITIES[code] :]
            piece = _applied(code, operands, theta is not None, in_a_program)._replace(
                condition=BY_CODE[code].name in CONDITIONS, depth=1 + max(each.depth for each in operands)
            )
            if position in shared or (in_a_program and piece.depth > _DEEPEST_IN_A_PROGRAM):
                name = f"{prefix}{len(named)}"
                statements += [name, " = ", _bracketed(piece, 0), "; "]
                piece = named[position] = _Piece(ATOM, name, condition=piece.condition)
            stack[-ARITIES[code] :] = [piece]
    for name, piece in zip(schema.sigmas, outputs, strict=False):
        statements += [name if _is_pythons(name) else backticked(name), " = ", _bracketed(piece, 0), "; "]
    return "".join(_flattened(statements[:-1] if outputs else [statements, _bracketed(stack[0], 0)]))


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
