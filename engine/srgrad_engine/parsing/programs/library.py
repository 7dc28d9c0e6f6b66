"""Calls of Python's and NumPy's functions on a program's values.

Element-wise ones are the operators and macros that formulas have. The others have modules of their own.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.operators.table import ARITIES, BY_CODE
from srgrad_engine.operators.terms import CONST
from srgrad_engine.parsing import macros
from srgrad_engine.parsing.dialects import module_of, without_module
from srgrad_engine.parsing.inlining import inlined_term
from srgrad_engine.parsing.postfix import NO_THIRD_OPERAND, check_operands
from srgrad_engine.parsing.programs import arrays, reductions, sequences
from srgrad_engine.parsing.programs.arithmetic import (
    applied,
    as_math,
    as_numpy,
    as_python,
    derived,
    operate,
    to_an_integer,
)
from srgrad_engine.parsing.programs.indexing import store
from srgrad_engine.parsing.programs.names import external
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import External, Kind, Number, Value, as_integer, is_array

_KEYWORDS = {"min": "a_min", "max": "a_max", "ndigits": "decimals"}


def _float(trace: Trace, x: Value) -> Value:
    if not isinstance(x, str):
        return arrays.copy_of(trace, x, "float")
    if (word := x.lower().lstrip("+-")) not in ("inf", "nan"):
        raise InvalidExpression("write a number as itself, and not as text")
    return applied("neg", external(f"math.{word}")) if x[0] == "-" else external(f"math.{word}")


def _int(trace: Trace, x: Value) -> Value:
    if isinstance(x, Number):
        to_an_integer(trace, x)
    return arrays.copy_of(trace, x, "int")


def _finfo(trace: Trace, dtype: Value) -> External:
    single = isinstance(dtype, External) and dtype.name.endswith("32")
    return External(f"finfo.float{32 if single else 64}")


# fmt: off
_BY_FULL_NAME: dict[str, Callable[..., Value]] = {
    **sequences.FUNCTIONS, **reductions.BY_FULL_NAME, "float": _float, "numpy.finfo": _finfo,
    "int": _int,
    "bool": lambda trace, x: arrays.copy_of(trace, x, "bool"),
}
_BY_LAST_NAME = arrays.FUNCTIONS | reductions.FUNCTIONS
_METHODS = frozenset((
    "sum", "prod", "mean", "std", "var", "min", "max", "all", "any", "copy", "ravel", "flatten", "squeeze",
    "astype", "reshape", "transpose", "dot", "clip", "round",
))
# fmt: on


def is_built_in(name: str) -> bool:
    return name in _BY_FULL_NAME


def _array_function(trace: Trace, name: str) -> Callable[..., Value] | None:
    module, bare = module_of(name), without_module(name)
    if module and bare == "reduce":
        operator = BY_CODE[trace.vocabulary.function(name.removesuffix(".reduce"))].name
        return partial(reductions.ufunc_reduce, operator)
    return _BY_FULL_NAME.get(bare if module == "builtins" else name) or _BY_LAST_NAME.get(bare)


def require_known(trace: Trace, name: str) -> None:
    vocabulary = trace.vocabulary
    if not (vocabulary.defines(name) or _array_function(trace, name) or vocabulary.dialect.macro(name)):
        vocabulary.function(name)


def call(trace: Trace, name: str, operands: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if trace.vocabulary.defines(name):
        return _users_function(trace, name, operands, keywords)
    if function := _array_function(trace, name):
        macros.require_signature(name, function, [trace, *operands], keywords)
        return function(trace, *operands, **keywords)
    keywords = dict(keywords)
    out, where, dtype = (keywords.pop(keyword, None) for keyword in ("out", "where", "dtype"))
    if without_module(name) == "nan_to_num":
        copy = operands[1] if operands[1:] else keywords.get("copy")
        out = operands[0] if operands and is_array(operands[0]) and copy and not as_integer(copy) else out
    if dtype is not None:
        if arrays.kind_named(dtype) != Kind.FLOAT:
            raise InvalidExpression("compute in floats, and convert the result with astype")
        operands = [arrays.copy_of(trace, operand, dtype) for operand in operands]
    result = _element_wise(trace, name, operands, keywords)
    if out is None and where is None:
        return result
    [out] = out if isinstance(out, tuple) and len(out) == 1 else [out]
    if not is_array(out):
        raise InvalidExpression("`out` must be an array, which `where` needs for the rows that it leaves")
    store(trace, out, result if where is None else operate(trace, "where", where, result, out))
    return out


def call_method(
    trace: Trace, owner: Value, name: str, operands: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    if isinstance(owner, list) and name in ("append", "extend") and len(operands) == 1:
        owner += operands if name == "append" else trace.items(operands[0])
        return None
    if isinstance(owner, list) and name == "copy":
        return trace.items(owner)
    if name not in _METHODS:
        raise InvalidExpression(macros.why_not(name) or f"unknown method {quoted(name)}")
    return call(trace, f"numpy.{name}", [owner, *operands], keywords)


def _users_function(
    trace: Trace, name: str, operands: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Write out a call of one of the request's `functions`, on each entry of its operands."""
    if keywords or not trace.vocabulary.functions:
        raise InvalidExpression(f"{quoted(name)} is one of `functions`, whose operands are given in order")
    template = trace.vocabulary.functions.template(name, len(operands), trace.context.deadline)

    def inlined(*numbers: Number) -> Number:
        trace.spend(len(template))
        term = inlined_term(template, [number.term for number in numbers])
        return derived("", term, numbers) if numbers else Number(term)

    return trace.element_wise(inlined, *operands)


def _element_wise(trace: Trace, name: str, operands: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    dialect, module, bare = trace.vocabulary.dialect, module_of(name), without_module(name).lower()
    code, macro = dialect.function(name), dialect.macro(name)
    if code is not None and not keywords and len(operands) == ARITIES[code]:
        return trace.element_wise(partial(_operator, trace, name, BY_CODE[code].name), *operands)
    if code is not None and dialect.is_variadic(name) and not keywords and len(operands) > 2:
        return reduce(partial(operate, trace, BY_CODE[code].name), operands)
    if macro is None or (module == "numpy" and bare == "log" and any(map(is_array, operands[1:]))):
        check_operands(trace.vocabulary.function(name), len(operands))
        raise InvalidExpression(
            f"{quoted(name)} takes no keyword {quoted(next(iter(keywords)))} here"
            if keywords
            else NO_THIRD_OPERAND
        )
    # An end of `clip` that is None is left out.
    if bare in ("clip", "clamp"):
        keywords = dict(zip(("a_min", "a_max"), operands[1:], strict=False)) | dict(keywords)
        operands = [*operands[:1], *operands[3:]]
    given = {_KEYWORDS.get(key, key): value for key, value in keywords.items() if value is not None}

    def expanded(*numbers: Number) -> Number:
        terms, plain = [number.term for number in numbers], len(operands)
        named = dict(zip(given, terms[plain:], strict=True))
        term = macros.expand(name, macro, terms[:plain], named, trace.statistics)
        result = derived(bare, term, numbers)
        if bare in ("nan_to_num", "round", "around"):
            result.kind = numbers[0].kind
        elif bare.lstrip("u").startswith("int"):
            result.kind = Kind.INT if term.head == CONST else arrays.kind_named(bare)
        return _as_its_module(trace, name, bare, result, numbers)

    if not operands:
        raise InvalidExpression(f"{quoted(name)} takes its first operand without a keyword")
    return trace.element_wise(expanded, *operands, *given.values())


def _operator(trace: Trace, spelling: str, name: str, *numbers: Number) -> Number:
    signed = module_of(spelling) == "operator" and without_module(spelling) != "not_"
    meaning = as_python if signed or (trace.path and spelling in ("pow", "builtins.pow")) else as_numpy
    return _as_its_module(trace, spelling, name, meaning(trace, name, *numbers), numbers)


def _as_its_module(
    trace: Trace, spelling: str, name: str, result: Number, operands: Sequence[Number]
) -> Number:
    """Adapt the result of the function `name` to what it means in the module of its `spelling`."""
    module, kind = module_of(spelling), max(operand.kind for operand in operands)
    if module == "math":
        return as_math(trace, name, result, operands)
    if module in (None, "builtins") and name == "round" and len(operands) == 1:
        result.kind = Kind.INT
        to_an_integer(trace, operands[0])
    if trace.path and module == "numpy" and result.kind != Kind.BOOL:
        trace.path.numpys = True
    if spelling.endswith(("float_power", "fabs")):
        result.kind = Kind.FLOAT
    # NumPy computes these in 8 or 16 bits for booleans.
    in_floats = (result.kind == Kind.FLOAT and name not in ("div", "float32")) or name in (
        "round",
        "around",
        "square",
    )
    halved = kind == Kind.BOOL and in_floats
    if module == "numpy" and (halved or (name == "recip" and kind < Kind.FLOAT)):
        raise InvalidExpression(
            "NumPy would round this for booleans or integers; convert them with astype(float)"
        )
    return result
