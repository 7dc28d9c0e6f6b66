"""From a Python function to a program's text, with what it takes from the scopes around it."""

import ast
import copy
import dis
import inspect
import math
import sys
from collections.abc import Iterator
from functools import lru_cache
from numbers import Integral, Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from srgrad._errors import error_for

# Their functions are the service's own, by name.
_LIBRARIES = "numpy", "math", "scipy", "jax", "torch", "operator", "builtins"
# Their wrappers leave a function's value as it is, and keep the function in one of these attributes.
_WRAPPING = "numpy", "numba", "jax", "jaxlib", "torch", "functools", "joblib"
_INNER = "py_func", "pyfunc", "_obj", "__wrapped__"
_LONGEST_CONSTANT = 1000


def source_of(function: FunctionType) -> str:
    """Write the text of a program whose main function is this one."""
    function = _unwrapped(function)
    if hasattr(function, "__wrapped__"):
        raise error_for("invalid_expression", "a decorator changes this function; send one that calls it")
    return definitions_of("model" if function.__name__ == "<lambda>" else function.__name__, function)


def definitions_of(name: str, value: object) -> str:
    """Write statements that bind a function or a constant to this name, after those for all it uses."""
    definitions: dict[str, tuple[object, str]] = {}
    text = _binding(name, value, definitions)
    return "\n".join([*(line for _, line in definitions.values() if line), text])


def _unwrapped(value: Any) -> Any:
    """Strip the wrappers that libraries add to compile, cache, vectorise or pickle a function."""
    while True:
        code = getattr(value, "__code__", None) if isinstance(value, FunctionType) else None
        module = value.__globals__.get("__name__", "") if code else type(value).__module__
        inner = next((vars(value)[name] for name in _INNER if name in getattr(value, "__dict__", ())), None)
        if inner is None or module.partition(".")[0] not in _WRAPPING:
            return value
        value = inner


def _definition(name: str, function: FunctionType, definitions: dict[str, tuple[object, str]]) -> str:
    """Write a function's definition under this name, and add what it uses to `definitions`, by name."""
    definitions[name] = function, ""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    around = function.__globals__ | {free: cell.cell_contents for free, cell in cells}
    for used in dict.fromkeys([*function.__code__.co_freevars, *_globals_in(function.__code__)]):
        value = _unwrapped(around.get(used))
        if used in definitions and definitions[used][0] is not value:
            raise error_for("invalid_expression", f"the name {used} stands for two things in this function")
        if used in around and used not in definitions:
            line = _binding(used, value, definitions)
            definitions.pop(used, None)
            definitions[used] = value, line
    node, keywords = copy.deepcopy(_syntax(function)), function.__kwdefaults__ or {}
    node.args.defaults = [_constant(name, value) for value in function.__defaults__ or ()]
    node.args.kw_defaults = [
        _constant(name, keywords[argument.arg]) if argument.arg in keywords else None
        for argument in node.args.kwonlyargs
    ]
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = name, []
    return ast.unparse(node) if isinstance(node, ast.FunctionDef) else f"{name} = {ast.unparse(node)}"


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_in(inner)


def _binding(name: str, value: Any, definitions: dict[str, tuple[object, str]]) -> str:
    """Write the statement that binds a name to a module, a function or a constant."""
    if isinstance(value, ModuleType):
        return f"import {value.__name__} as {name}"
    value = _unwrapped(value)
    module = (getattr(value, "__module__", None) or "").removeprefix("_")
    if isinstance(value, np.ufunc) or (hasattr(value, "__name__") and module.partition(".")[0] in _LIBRARIES):
        return f"from {module or 'scipy.special'} import {value.__name__} as {name}"
    if isinstance(value, FunctionType):
        return _definition(name, value, definitions)
    if callable(value):
        raise error_for(
            "invalid_expression", f"a {type(value).__name__} has no source; write a `def` that calls it"
        )
    return f"{name} = {ast.unparse(_constant(name, value))}"


def _constant(name: str, value: Any) -> ast.expr:
    if isinstance(value, Real):
        number = int(value) if isinstance(value, Integral) else float(value)
        text = (
            repr(number)
            if math.isfinite(number)
            else repr(number).replace("inf", "np.inf").replace("nan", "np.nan")
        )
        return ast.parse(text, mode="eval").body
    if value is None or isinstance(value, str):
        return ast.Constant(value)
    if isinstance(value, list | tuple | np.ndarray) and len(value) <= _LONGEST_CONSTANT:
        listed = ast.List([_constant(name, item) for item in value], ast.Load())
        return ast.Call(ast.Name("np.array"), [listed], []) if isinstance(value, np.ndarray) else listed
    raise error_for(
        "invalid_expression",
        f"the function uses {name}, which is no number, short list or function; register data as a feature",
    )


def _holds(node: Any, start: tuple[Any, Any], end: tuple[Any, Any]) -> bool:
    body = node.body
    return bool((body.lineno, body.col_offset) <= start and end <= (body.end_lineno, body.end_col_offset))


def _syntax(function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    """Find a function's syntax tree, by its original if it lost its file in joblib's workers."""
    original = getattr(sys.modules.get(function.__module__), function.__name__, None)
    code = original.__code__ if isinstance(original, FunctionType) else function.__code__
    code = code if code == function.__code__ else function.__code__
    # Code objects of different files may be equal, so the file is a part of the key.
    return _syntax_in(code.co_filename, code)


@lru_cache(256)
def _syntax_in(file: str, code: CodeType) -> ast.FunctionDef | ast.Lambda:
    try:
        lines, _ = inspect.findsource(code)
    except OSError:
        raise error_for(
            "invalid_expression", "Python has not kept this function's source, so it must be sent as text"
        ) from None
    found = [
        node
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
    ]
    if len(found) > 1:
        # Of the lambdas on one line, it is the innermost whose body holds all its instructions.
        spans = [
            ((line, column), (end_line, end)) for line, end_line, column, end in code.co_positions() if end
        ]
        found = [node for node in found if spans and all(_holds(node, *span) for span in spans)][-1:]
    if len(found) != 1:
        raise error_for("invalid_expression", "cannot tell which lambda this is; write each on its own line")
    return found[0]
