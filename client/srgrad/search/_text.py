"""Formulas as text, which is how the search holds them. Their decimals are the parameters."""

import ast
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

# A column's name in backticks; a parameter; any other name; a decimal; the sign of a power.
_TOKEN = re.compile(
    r"`[^`]*`|t(?P<index>\d+(?![\w.])|\[\d+\])|[^\W\d][\w.]*(?P<call>\()?"
    r"|(?P<decimal>\d+(?:\.\d*(?:e[-+]?\d+)?|e[-+]?\d+))|\d+|\^"
)
_CALL = re.compile(r"`[^`]*`|(\w+\(|;)")
# In a text whose names are masked: two to five names; and a call or an exponent that is a parameter.
_BLOCK, _CURVED = re.compile(r"[^_]*+(_++[^_]*+){2,5}"), re.compile(r"_\(|\*\*\(?-?\d+[.e]")


def number(value: float) -> str:
    return f"({value!r})" if value < 0 else repr(value)


@lru_cache(1024)
def with_values(expression: str, theta: tuple[float, ...]) -> str:
    """Put the values of theta in the places of t0, t1 and so on."""

    def filled(token: re.Match[str]) -> str:
        return (
            number(theta[int(token["index"].strip("[]"))])
            if token["index"]
            else "**"
            if token[0] == "^"
            else token[0]
        )

    return _TOKEN.sub(filled, expression)


def with_parameters(formula: str, first: int = 0) -> tuple[str, list[float]]:
    """The reverse of `with_values`. The parameters are numbered from `first` on."""
    theta: list[float] = []

    def lifted(token: re.Match[str]) -> str:
        if not token["decimal"]:
            return token[0]
        theta.append(float(token[0]))
        return f"t[{first + len(theta) - 1}]"

    return _TOKEN.sub(lifted, formula), theta


def renamed(formula: str, names: Mapping[str, str]) -> str:
    return _TOKEN.sub(lambda token: names.get(token[0], token[0]), formula)


def calls_only(expression: str, functions: frozenset[str]) -> bool:
    """Whether a text is one formula, and calls none but these functions."""
    return all(not call or call[:-1] in functions for call in _CALL.findall(expression))


class Parts(NamedTuple):
    """Where a formula has its `subexpressions`, the root first, and the numbers that are its `exponents`.

    `blocks` are its small combinations of features, and `lead` is the product of the features that multiply
    it.
    """

    subexpressions: list[slice]
    exponents: list[slice]
    blocks: list[str]
    lead: str


def _masked(token: re.Match[str]) -> str:
    return token[0] if token[0][0].isdigit() else "_" * (len(token[0]) - 1) + (token["call"] or "_")


def _place(node: ast.expr) -> slice:
    return slice(node.col_offset, node.end_col_offset)


@lru_cache(1024)
def parts(formula: str) -> Parts:
    # Python only parses the text. Names need not be Python's, so it is shown underscores in their place.
    masked = _TOKEN.sub(_masked, formula)
    nodes, exponents = [ast.parse(masked, mode="eval").body], []
    for node in nodes:
        match node:
            case ast.BinOp(left, ast.Pow(), ast.Constant() | ast.UnaryOp(operand=ast.Constant()) as right):
                nodes.append(left)
                exponents.append(_place(right))
            case ast.BinOp(left, _, right):
                nodes += left, right
            case ast.UnaryOp(_, operand) if not isinstance(operand, ast.Constant):
                nodes.append(operand)
            case ast.Call(_, operands):
                nodes += operands
    places = list(map(_place, nodes))
    blocks = [formula[at] for at in places if _BLOCK.fullmatch(masked[at]) and not _CURVED.search(masked[at])]
    return Parts(places, exponents, blocks, "1.0" + "".join(_leading(nodes[0], "*", formula)))


def _leading(node: ast.expr, sign: str, formula: str) -> Iterator[str]:
    match node:
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            yield from _leading(left, sign, formula)
            yield from _leading(
                right, "/" if (sign == "/") != isinstance(operator, ast.Div) else "*", formula
            )
        case ast.BinOp(left, ast.Add(), ast.Constant() | ast.UnaryOp(operand=ast.Constant())) if (
            not node.col_offset
        ):
            yield from _leading(left, sign, formula)
        case ast.Name() | ast.BinOp(ast.Name(), ast.Pow(), ast.Constant(int())):
            yield sign + formula[_place(node)]


def replaced(formula: str, part: slice, new: str) -> str:
    return f"{formula[: part.start]}({new}){formula[part.stop :]}"
