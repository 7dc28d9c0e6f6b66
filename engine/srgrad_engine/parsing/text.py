"""Infix text, read by the shunting-yard method: no recursion, and nothing is executed."""

import re
from dataclasses import dataclass
from itertools import islice

from srgrad_engine.errors import InvalidExpression, TooLarge, quoted
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.terms import CONST
from srgrad_engine.parsing.dialects import COMPARISON, SIGN, VARIADIC, without_module
from srgrad_engine.parsing.postfix import NEG, Postfix, check_operands

# A name takes the bracket of a call or a whole index with it. Julia writes a float32 as 1.5f0.
_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_TOKEN = re.compile(
    rf"""[-+/(),^]|\*\*?|{_NAME}(?:\s*\(|\s*\[[^][]*\])?
    |(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEf][-+]?[0-9]+)?|`(?:[^`]|``)*+`|[<>=!]=|\S""",
    re.VERBOSE,
)
IDENTIFIER = re.compile(_NAME)
_CHARACTERS_A_NODE = 100

_NOT, _PIECE = CODES["not"], CODES["piece"]
# What a bracket opens, if not a call of an operator.
_GROUP, _PIECEWISE, _PAIR = -1, -2, -3
_BRACKET = (0, 0)
_HINTS = {
    "=": "; give only the right-hand side",
    "`": "; a backtick is not closed",
    "[": "; group with ( and )",
    "if": "; write where(condition, a, b)",
    "and": "; write (a) & (b)",
    "or": "; write (a) | (b)",
}


@dataclass(slots=True)
class _Bracket:
    opens: int
    token: int
    operands: int = 1
    pairs: int = 0


def read_text(text: str, out: Postfix) -> None:
    longest = _CHARACTERS_A_NODE * out.vocabulary.limits.nodes
    if len(text) > longest:
        raise TooLarge(f"an expression may have {longest:,} characters; this has {len(text):,}")
    tokens = _TOKEN.findall(text)
    # Redundant brackets may triple the tokens of a tree, but no printer writes more than this.
    out.check_size(len(tokens) // 8)
    try:
        _read(tokens, out)
    except InvalidExpression as found:
        # Whatever is wrong with an equation's left side, the way out is to leave it off.
        error = InvalidExpression(f"this is an equation{_HINTS['=']}", 1) if tokens[1:2] == ["="] else found
        match = next(islice(_TOKEN.finditer(text), error.position, None), None)
        raise error.at(match.start() if match else len(text)) from None


def _read(tokens: list[str], out: Postfix) -> None:
    """Errors carry the number of the token at fault."""
    flat, known, dialect = out.flat, out.vocabulary.known, out.vocabulary.dialect
    infix, functions = dialect.infix, dialect.functions
    waiting: list[tuple[int, int]] = [_BRACKET]
    brackets: list[_Bracket] = []
    wants_operand = True
    index = 0
    try:
        for index, token in enumerate(tokens):
            if wants_operand:
                if leaf := known.get(token):
                    flat += leaf
                    wants_operand = False
                elif token[-1] == "(":
                    opens = _GROUP if token == "(" else functions.get(token[:-1]) or _function(token, out)
                    if brackets and brackets[-1].opens == _PIECEWISE and opens == _GROUP:
                        opens = _PAIR
                        brackets[-1].pairs += 1
                    brackets.append(_Bracket(opens, index))
                    waiting.append(_BRACKET)
                elif token == "-":
                    binds = dialect.negative_literals and _is_number(tokens[min(index + 1, len(tokens) - 1)])
                    waiting.append((SIGN + 2 * binds, NEG))
                elif token == "~":
                    waiting.append((SIGN, _NOT))
                elif token != "+":
                    _operand(token, out)
                    wants_operand = False
                continue

            operator = infix.get(token)
            if operator is None and token != ")" and token != ",":
                product = "; to multiply, write *" if token[0].isalnum() or token == "(" else ""
                hint = _HINTS.get(token.rstrip("( "), product)
                raise InvalidExpression(f"expected an operator before {quoted(token)}{hint}")
            least = operator[0] if operator else COMPARISON
            while waiting[-1][0] >= least:
                precedence, code = waiting.pop()
                if code == NEG:
                    out.operator(code)
                elif precedence == COMPARISON and operator:
                    raise InvalidExpression("comparisons do not chain; write (a < b) & (b < c)")
                else:
                    flat += (code, 0)
            if operator:
                waiting.append(operator[1:])
                wants_operand = True
            elif not brackets or (token == "," and brackets[-1].opens == _GROUP):
                hint = (
                    "outside a function call; write decimals with a point"
                    if token == ","
                    else "without its '('"
                )
                raise InvalidExpression(f"{quoted(token)} {hint}")
            elif token == ",":
                if brackets[-1].opens in VARIADIC and brackets[-1].operands > 1:
                    out.operator(brackets[-1].opens)
                brackets[-1].operands += 1
                wants_operand = True
            else:
                waiting.pop()
                bracket = brackets.pop()
                if bracket.opens != _GROUP:
                    _close(bracket, tokens, index, out)
    except InvalidExpression as error:
        error.position = index if error.position is None else error.position
        raise

    if wants_operand:
        raise InvalidExpression("the text ends where an operand is expected", len(tokens))
    if brackets:
        raise InvalidExpression("this bracket is never closed", brackets[-1].token)
    for _, code in reversed(waiting[1:]):
        out.operator(code)


def _is_number(token: str) -> bool:
    return token[0] in "0123456789." and token != "."


def _operand(token: str, out: Postfix) -> None:
    if _is_number(token):
        out.number(float(token.replace("f", "e")), not token.isdigit())
    elif IDENTIFIER.match(token) or (token[0] == "`" and len(token) > 1):
        out.flat += out.vocabulary.resolve(token)
    else:
        raise InvalidExpression(f"expected an operand, found {quoted(token)}{_HINTS.get(token, '')}")


def _function(token: str, out: Postfix) -> int:
    name = token[:-1].rstrip()
    return _PIECEWISE if without_module(name) == "Piecewise" else out.function(name)


def _close(bracket: _Bracket, tokens: list[str], index: int, out: Postfix) -> None:
    if bracket.opens == _PAIR:
        alone = tokens[bracket.token - 1][-1] in "(," and tokens[index + 1 : index + 2] in ([","], [")"])
        if bracket.operands != 2 or not alone:
            raise InvalidExpression("Piecewise takes (value, condition) pairs", bracket.token)
    elif bracket.opens == _PIECEWISE:
        ends_true = tokens[index - 3 : index] == [",", "True", ")"] and out.flat[-2] == CONST
        if bracket.pairs != bracket.operands or not ends_true:
            raise InvalidExpression(
                "Piecewise takes (value, condition) pairs, the last with True", bracket.token
            )
        out.flat[-2:] = (_PIECE, 0) * (bracket.operands - 1)
    else:
        try:
            check_operands(bracket.opens, bracket.operands)
        except InvalidExpression as error:
            raise InvalidExpression(str(error), bracket.token) from None
        out.operator(bracket.opens)
