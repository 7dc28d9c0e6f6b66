"""From whatever stands for a model to a request's fields. No tool is imported to recognise its objects."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from srgrad._errors import error_for
from srgrad._functions import source_of
from srgrad._operators import Operators
from srgrad._options import Theta
from srgrad._results import Tree, floats

_TERMINAL = re.compile(r"(?<![\w.])\w+(?![\w.(])")


def item(expression: object, theta: Theta | None, operators: Operators) -> dict[str, Any]:
    """The fields of one model. Any functions of its own are added to `operators`."""
    if type(expression) is str:
        fields: dict[str, Any] = {"expression": expression}
    elif isinstance(expression, Tree):
        fields = {"tree": expression.id}
        if expression.theta and not isinstance(theta, Mapping):
            given = [] if theta is None else floats(theta).tolist()
            lacking = expression.parameters - len(given)
            theta = [*given, *expression.theta[-lacking:]] if 0 < lacking <= len(expression.theta) else theta
    else:
        fields = _foreign(expression, operators)
    if theta is not None:
        # JSON would write a narrower float as its shortest decimal, which is another number.
        narrow = type(theta) is np.ndarray and theta.dtype.char in "ef"
        fields["theta"] = floats(theta) if narrow else theta
    return fields


def items(expressions: Iterable[object], thetas: Iterable[Theta | None] | None) -> list[tuple[object, Any]]:
    if isinstance(expressions, str):
        raise error_for("invalid_request", "a batch takes a list of expressions, not one text")
    listed = list(expressions)
    paired = [None] * len(listed) if thetas is None else list(thetas)
    if len(paired) != len(listed):
        raise error_for("invalid_theta", f"there are {len(listed)} expressions and {len(paired)} thetas")
    return list(zip(listed, paired, strict=True))


def _foreign(expression: Any, operators: Operators) -> dict[str, Any]:
    packages = {kind.__module__.partition(".")[0] for kind in type(expression).__mro__}
    if "deap" in packages:
        return {"expression": _deap(expression, operators), "dialect": "deap"}
    if "gplearn" in packages and hasattr(program := getattr(expression, "_program", expression), "program"):
        return {
            "expression": _gplearn(program.program, operators),
            "dialect": "gplearn",
            "variables": "positions",
        }
    if "sympy" in packages:
        return {"expression": _sympy_printer()().doprint(expression)}
    if isinstance(expression, str | list | dict):
        return {"expression": expression}
    if isinstance(function := getattr(expression, "py_func", expression), FunctionType):
        return {"expression": source_of(function)}
    raise error_for(
        "invalid_expression",
        f"cannot read a {type(expression).__name__}: give text, a nested tree, a postfix list, a Tree, a Fit,"
        " a Python function, a SymPy expression, or a DEAP or fitted gplearn individual",
    )


def _deap(individual: Any, operators: Operators) -> str:
    if not operators.given:
        raise error_for(
            "invalid_expression",
            "a DEAP individual holds only the names of its primitives; give its primitive set as `functions`",
        )
    text, terminals = str(individual), operators.terminals
    return _TERMINAL.sub(lambda name: terminals.get(name[0], name[0]), text) if terminals else text


def _gplearn(prefix: list[Any], operators: Operators) -> str:
    """gplearn's own text rounds constants to three decimals."""
    stack: list[str] = []
    for node in reversed(prefix):
        if hasattr(node, "arity"):
            stack.append(f"{operators.name_for(node)}({', '.join([stack.pop() for _ in range(node.arity)])})")
        else:
            stack.append(repr(float(node)) if isinstance(node, float) else f"X{node}")
    return stack[0]


@cache
def _sympy_printer() -> Any:
    """SymPy's own text rounds floats to 15 digits, and writes its constants as a column might be named."""
    from sympy.printing.str import StrPrinter

    def symbol(_: object, node: Any) -> str:
        name: str = node.name
        return name if name.isidentifier() else "`" + name.replace("`", "``") + "`"

    methods = {
        "_print_Float": lambda _, node: repr(float(node)),
        "_print_Pi": lambda *_: "np.pi",
        "_print_Exp1": lambda *_: "np.e",
        "_print_Symbol": symbol,
        "_print_sinc": lambda printer, node: f"sin_over({printer.doprint(node.args[0])})",
    }
    return type("ExactPrinter", (StrPrinter,), methods)
