"""Expressions that arrive as JSON: nested trees and flat postfix lists."""

import math
import sys
from typing import Any

from srgrad_engine.compiler.systems import PARTS
from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.operators.table import ARITIES, CODES, DIFF, REFERENCE
from srgrad_engine.operators.terms import LEAVES, PARAM, VAR
from srgrad_engine.parsing.dialects import VARIADIC
from srgrad_engine.parsing.inlining import Calls
from srgrad_engine.parsing.postfix import APPLY, Postfix, check_operands
from srgrad_engine.parsing.vocabulary import Leaf

_SHAPES = (
    'a node is {"op", "args"}, {"param": index}, {"var": position or name}, {"const": number}'
    ' or {"decimal": number}'
)


class _Pending(int):
    """An operator whose operands have been read."""


class _PendingCall(int):
    """The template of one of the request's `functions`, whose operands have been read."""


def read_nested(root: object, out: Postfix, calls: Calls) -> None:
    waiting = [root]
    while waiting:
        out.vocabulary.check_size(max(len(out.flat) // 2, len(waiting)))
        node = waiting.pop()
        if isinstance(node, _Pending):
            out.operator(int(node))
        elif isinstance(node, _PendingCall):
            out.flat += APPLY, int(node)
        elif isinstance(node, dict) and node.keys() == {"op", "args"}:
            name, operands = node["op"], node["args"]
            if not isinstance(name, str) or not isinstance(operands, list):
                raise InvalidExpression('"op" takes an operator\'s name, and "args" a list of nodes')
            if out.vocabulary.defines(name):
                out.vocabulary.check_size(len(operands))
                waiting += [_PendingCall(calls.number(name, len(operands))), *reversed(operands)]
                continue
            code = DIFF if name == "diff" else _operator(name, out) or out.vocabulary.function(name)
            check_operands(code, len(operands))
            out.vocabulary.check_size(len(operands))
            for place in reversed(range(len(operands))):
                if place == len(operands) - 1 or (place and code in VARIADIC):
                    waiting.append(_Pending(code))
                waiting.append(operands[place])
        else:
            _leaf(node, out)


def read_postfix(tokens: list[Any], out: Postfix, calls: Calls) -> None:
    out.vocabulary.check_size(len(tokens))
    depth, functions = 0, out.vocabulary.functions
    for index, token in enumerate(tokens):
        try:
            if (
                functions
                and isinstance(token, str)
                and token in functions
                and not out.vocabulary.knows(token)
            ):
                if (arity := functions.arity(token)) > depth:
                    raise InvalidExpression(f"{quoted(token)} takes {arity} operands, not {depth}")
                out.flat += APPLY, calls.number(token, arity)
                depth -= arity - 1
                continue
            code = _operator(token, out) if isinstance(token, str) else None
            if code is None:
                _leaf(token, out)
                depth += 1
                continue
            if token in out.vocabulary.schema.features or out.vocabulary.declares(token):
                raise InvalidExpression(
                    f'{quoted(token)} is both a name and an operator; write {{"var": "{token}"}} for a'
                    f' column, "t0" and so on for a parameter, or "np.{token}" for the operator'
                )
            check_operands(code, min(depth, ARITIES[code]))
            out.operator(code)
            depth -= ARITIES[code] - 1
        except InvalidExpression as error:
            raise error.at(index, "token") from None
    if depth != 1:
        raise InvalidExpression(f"a postfix list must leave one value; this leaves {depth}", len(tokens))


def _operator(name: str, out: Postfix) -> int | None:
    if out.vocabulary.stored and name in PARTS:
        return CODES[name]
    """The operator that a token names. A column's name, such as `gamma`, stands for the column."""
    vocabulary = out.vocabulary
    if name in vocabulary.dialect.infix:
        return vocabulary.dialect.infix[name].code
    if name in vocabulary.schema.columns or vocabulary.declares(name):
        return None
    return DIFF if name == "diff" else vocabulary.dialect.function(name)


def _leaf(node: object, out: Postfix) -> None:
    vocabulary = out.vocabulary
    kind, value = next(iter(node.items())) if isinstance(node, dict) and len(node) == 1 else (None, node)
    if isinstance(node, dict) and node.keys() == {"param", "by"}:
        _leaf({"param": node["param"]}, out)
        out.flat[-2:] = vocabulary.by_label(int(out.flat[-1]), _category(node["by"], out))
    elif isinstance(value, str) and kind is None:
        out.flat += vocabulary.resolve(value)
        out.names.add(value)
    elif isinstance(value, str) and kind == "var":
        is_column = value in vocabulary.schema.columns
        out.flat += vocabulary.column(value) if is_column else _named(value, VAR, out)
    elif isinstance(value, str) and kind == "param":
        out.flat += _named(value, PARAM, out)
    elif type(value) is int and kind == "var":
        out.flat += vocabulary.position(value, f"var {quoted(value)}")
    elif type(value) is int and kind == "param" and value >= 0:
        out.flat += vocabulary.parameter(value)
    elif (
        isinstance(value, int | float) and not isinstance(value, bool) and kind in (None, "const", "decimal")
    ):
        number = float(value) if abs(value) <= sys.float_info.max else math.inf
        out.number(number, isinstance(value, float) or kind == "decimal")
    elif type(value) is int and kind == "reference" and vocabulary.stored and _is_operator(value, out):
        out.flat += REFERENCE, value
    else:
        raise InvalidExpression(f"cannot read {quoted(value)}: {_SHAPES}")


def _is_operator(back: int, out: Postfix) -> bool:
    """Whether the node so many places back is an operator."""
    return 0 < back <= len(out.flat) // 2 and LEAVES <= out.flat[-2 * back] != REFERENCE


def _category(by: object, out: Postfix) -> int:
    if type(by) is int and 0 <= by < len(out.vocabulary.schema.categories):
        return by
    return out.vocabulary.category(by if isinstance(by, str) else quoted(by))


def _named(name: str, code: int, out: Postfix) -> Leaf:
    leaf = out.vocabulary.resolve(name)
    if leaf[0] != code:
        raise InvalidExpression(f"{quoted(name)} is not a {'feature' if code == VAR else 'parameter'}")
    return leaf
