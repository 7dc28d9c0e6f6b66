"""Arithmetic on a program's values, which builds terms in place of numbers and keeps NumPy's kinds."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from srgrad_engine.errors import InvalidExpression
from srgrad_engine.operators.table import CONDITIONS
from srgrad_engine.operators.terms import CONST, Term, leaf, op
from srgrad_engine.parsing.macros import is_finite
from srgrad_engine.parsing.programs.shapes import shared_mask
from srgrad_engine.parsing.programs.trace import Raised, Trace
from srgrad_engine.parsing.programs.values import Finiteness, Kind, Number, Value, count

# What is computed on constants, for an `if`, an index or a loop to use.
# fmt: off
_ON_CONSTANTS: dict[str, Callable[..., float]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "mod", "floordiv")},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "div": operator.truediv, "pow": math.pow, "min": min, "max": max, "not": operator.not_,
    "and": lambda a, b: bool(a and b), "or": lambda a, b: bool(a or b),
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round, "sqrt": math.sqrt,
}
# The first give their operands' kind, and the second integers for integers and booleans. Others give floats.
_KEEP_KINDS = frozenset((
    "where", "min", "max", "fmin", "fmax", "abs", "id", "floor", "ceil", "trunc", "clip", "clamp",
))
_KEEP_INTEGERS = frozenset((
    "add", "sub", "mul", "neg", "mod", "rem", "floordiv", "pow", "square", "sign", "round",
))
# fmt: on
_TESTS = CONDITIONS | {"isfinite", "isnan", "isinf", "isclose"}
_DIVISIONS = "div", "floordiv", "mod"
_OF_MATH = "ValueError", "OverflowError"
_OVERFLOWING = "exp", "exp2", "expm1", "sinh", "cosh", "pow", "gamma"
COMPLEX = "Python's power of a negative number may be complex, which has no place in a model; test its base"


def derived(name: str, term: Term, operands: Sequence[Number]) -> Number:
    """Wrap the term that the function `name` made from these operands in a Number of the right kind."""
    kind = max(operand.kind for operand in operands[name == "where" :])
    if name not in _KEEP_KINDS:
        kind = Kind.BOOL if name in _TESTS else max(kind, Kind.INT) if name in _KEEP_INTEGERS else Kind.FLOAT
    if name == "pow" and (operands[1].value or 0) < 0:
        kind = Kind.FLOAT
    by_row, mask = any(operand.by_row for operand in operands), shared_mask(operands)
    return Number(
        term, by_row=by_row, kind=kind, mask=mask, finiteness=None if mask else _finiteness(name, operands)
    )


def _finiteness(name: str, operands: Sequence[Number]) -> Finiteness | None:
    """What a test such as `isnan`, or logic on such tests, gives where all is finite."""
    if name in ("isfinite", "isnan", "isinf"):
        return Finiteness(name == "isfinite", (operands[0].term,))
    tests = [operand.finiteness for operand in operands if operand.finiteness]
    if name not in ("and", "or", "not") or len(tests) < len(operands):
        return None
    subjects = tuple(dict.fromkeys(subject for test in tests for subject in test.subjects))
    return Finiteness(bool(_ON_CONSTANTS[name](*(test.outcome for test in tests))), subjects)


def applied(name: str, *operands: Number) -> Number:
    """Apply an operator of the table as a formula means it, and work out its value if that is constant."""
    result = derived(name, Term(name, tuple(operand.term for operand in operands)), operands)
    values = [operand.value for operand in operands]
    if name in _ON_CONSTANTS and None not in values:
        with suppress(ArithmeticError, ValueError):
            result.value = float(_ON_CONSTANTS[name](*values))
        if result.value is not None and math.isfinite(result.value) and any(a.counted for a in operands):
            return Number(leaf(CONST, result.value), result.value, counted=True, kind=result.kind)
    return result


def operate(trace: Trace, name: str, *values: Value) -> Value:
    """Apply an operator of the table to each entry of these values, with broadcasting."""
    return trace.element_wise(partial(applied, name), *values)


def as_numpy(trace: Trace, name: str, *operands: Number) -> Number:
    """Apply an operator of the table as NumPy means it, which differs for booleans, integers and NaN."""
    if not trace.typed:
        return applied(name, *operands)
    kind, last = max(operand.kind for operand in operands), operands[-1]
    if name in ("add", "mul") and kind == Kind.BOOL:
        return applied("or" if name == "add" else "and", *operands)
    squared = name == "pow" and operands[0].kind == Kind.BOOL and last.value == 2
    if squared or (name in ("floordiv", "mod", "rem", "pow") and kind == Kind.BOOL):
        raise InvalidExpression("NumPy does this to conditions in 8 bits; convert them with astype(float)")
    if name in ("floordiv", "mod", "rem") and kind < Kind.FLOAT and not last.value and not trace.path:
        return applied("where", applied("eq", last, count(0)), count(0), applied(name, *operands))
    if name == "where" and operands[0].kind == Kind.FLOAT:
        return applied(name, applied("ne", operands[0], count(0)), *operands[1:])
    return applied(name, *operands)


def as_python(trace: Trace, name: str, *operands: Number, in_an_array: bool = False) -> Number:
    """Apply one of Python's signs: as Python does on plain constants, and perhaps raising in a function."""
    single = not (in_an_array or any(operand.by_row for operand in operands))
    constant = single and all(operand.value is not None for operand in operands)
    kinds = [operand.kind for operand in operands]
    if name in ("and", "or", "not") and (max(kinds) == Kind.INT or (name == "not" and constant)):
        raise InvalidExpression("&, | and ~ work on the bits of integers; compare them first, as in (a != 0)")
    if name == "add" and max(kinds) == Kind.BOOL and trace.typed and (single or trace.path):
        raise InvalidExpression(
            "Python adds two conditions, and NumPy takes their `or`; write 1*(a > b) or |"
        )
    if (
        name in (*_DIVISIONS, "pow")
        and trace.path
        and trace.path.numpys
        and trace.catches("ZeroDivisionError")
    ):
        raise InvalidExpression("Python's numbers would raise here, and NumPy's would not; write np.where")
    if name in _DIVISIONS and (trace.path or constant):
        _may_raise(trace, "ZeroDivisionError", lambda: applied("eq", operands[1], count(0)))
    result = applied(name, *operands) if constant else as_numpy(trace, name, *operands)
    if name == "pow" and trace.path:
        real = operands[1].kind < Kind.FLOAT or operands[0].term.head == "abs" or (operands[0].value or 0) > 0
        tested = any(operands[0].term is term for test in trace.path.conditions for term in test.operands)
        if trace.catches("TypeError") and not (real or tested):
            raise InvalidExpression(COMPLEX)
        at_zero = applied("eq", operands[0], count(0))
        _may_raise(
            trace, "ZeroDivisionError", lambda: applied("and", at_zero, applied("lt", operands[1], count(0)))
        )
        _may_raise(trace, "OverflowError", lambda: _first_to_be("infinite", result, operands))
    return result


def as_math(trace: Trace, name: str, result: Number, operands: Sequence[Number]) -> Number:
    """Adapt a result to the function of `math`, which raises where NumPy's would give NaN or infinity."""
    if result.kind != Kind.BOOL and name in ("floor", "ceil", "trunc"):
        result.kind = Kind.INT
        to_an_integer(trace, operands[0])
    elif result.kind != Kind.FLOAT or result.value is not None or not any(map(trace.catches, _OF_MATH)):
        pass
    elif not (trace.path or result.by_row):
        trace.assume(is_finite(result.term), Finiteness(True, (result.term,)))
    elif name == "log" and operands[1:]:
        raise InvalidExpression("under a handler, write math.log(a)/math.log(b)")
    else:
        pole = applied("eq", operands[0], count(0))
        overflow = _first_to_be("infinite", result, operands)
        if name in _OVERFLOWING:
            _may_raise(trace, "OverflowError", lambda: applied("and", overflow, applied("not", pole)))
            overflow = applied("and", overflow, pole)
        _may_raise(
            trace, "ValueError", lambda: applied("or", overflow, _first_to_be("nan", result, operands))
        )
    return result


def to_an_integer(trace: Trace, number: Number) -> None:
    """Trace the exception that Python raises in a user's function on making an integer of NaN or infinity."""
    if trace.path and number.kind == Kind.FLOAT:
        _may_raise(trace, "ValueError", lambda: _first_to_be("nan", number, ()))
        _may_raise(trace, "OverflowError", lambda: _first_to_be("infinite", number, ()))


def _first_to_be(fault: str, result: Number, operands: Sequence[Number]) -> Number:
    """The condition that a result is "nan" or "infinite", and that no operand has made it so."""
    term = (
        op.ne(result.term, result.term)
        if fault == "nan"
        else op.eq(result.term, result.term) > is_finite(result.term)
    )
    for operand in operands:
        term *= op.eq(operand.term, operand.term) if fault == "nan" else is_finite(operand.term)
    return derived("and", term, [result])


def _may_raise(trace: Trace, exception: str, condition: Callable[[], Number]) -> None:
    """Raise into the program's handler where the condition holds. With none, the result is not finite."""
    if not trace.catches(exception):
        return
    raising = condition()
    if trace.path is None and raising.value is None:
        raise InvalidExpression(
            "`math` may raise here, and the handler would take all the rows; use NumPy's function"
        )
    if trace.path.decide(raising) if trace.path else raising.value:
        raise Raised(exception)


def cast(number: Number, kind: Kind) -> Number:
    """Convert a number to a new one of this kind, as `astype` does."""
    if kind < number.kind:
        number = applied("ne", number, count(0)) if kind == Kind.BOOL else applied("trunc", number)
    number = number.copy()
    number.kind = kind
    return number
