"""Sums, extremes and products of a program's arrays: over a few values, or as statistics over the rows."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from srgrad_engine.errors import InvalidExpression
from srgrad_engine.operators.table import ARITIES, CODES
from srgrad_engine.operators.terms import CONST, HOLE, PARAM, leaf, op
from srgrad_engine.parsing.programs import shapes
from srgrad_engine.parsing.programs.arithmetic import applied, cast, operate
from srgrad_engine.parsing.programs.arrays import copy_of, kind_named
from srgrad_engine.parsing.programs.indexing import ALL, part
from srgrad_engine.parsing.programs.trace import Trace
from srgrad_engine.parsing.programs.values import (
    Array,
    Kind,
    Number,
    Theta,
    Value,
    as_integer,
    as_number,
    count,
)

_COMBINING = {
    "sum": "add",
    "prod": "mul",
    "min": "min",
    "max": "max",
    "mean": "add",
    "all": "and",
    "any": "or",
}
_OF_NOTHING = {"add": 0, "mul": 1, "and": True, "or": False}


def combined(trace: Trace, operator: str, items: Sequence[Value]) -> Value:
    """The items, joined by an operator from left to right."""
    if ARITIES[CODES[operator]] != 2:
        raise InvalidExpression(f"{operator} does not combine two values")
    if len(items) > 1:
        return reduce(partial(operate, trace, operator), items)
    if not items and operator not in _OF_NOTHING:
        raise InvalidExpression("the sequence is empty")
    if not items:
        return count(_OF_NOTHING[operator])
    return trace.element_wise(lambda only: cast(only, applied(operator, only, only).kind), items[0])


def _along(array: Array, axis: int) -> list[Value]:
    return [shapes.as_value(shapes.taken(array, axis, place)) for place in range(array.cells.shape[axis])]


def ufunc_reduce(operator: str, trace: Trace, array: Value, axis: Value = False) -> Value:
    """Reduce an array by an operator along an axis other than the rows', as `np.maximum.reduce` does."""
    array = trace.array(array)
    chosen = shapes.axis_in(array, 0 if axis is False else as_integer(axis))
    if chosen == array.rows_axis:
        raise InvalidExpression("this axis runs over the rows; give another")
    return combined(trace, operator, _along(array, chosen))


def _over_the_rows(trace: Trace, name: str, ddof: int, cell: Number) -> Number:
    """Reduce a column over the rows to a constant, or a finiteness test to its outcome if all is finite."""
    if cell.mask:
        raise InvalidExpression("a statistic is taken over all the rows, and not over some")
    if name == "prod":
        raise InvalidExpression("a product over the rows has no place in a model")
    if name in ("all", "any"):
        if {PARAM, HOLE}.isdisjoint(trace.statistics.tree_of(cell.term).tape[:, 0]):
            term = trace.statistics.of("min" if name == "all" else "max", op.ne(cell.term, 0))
            return count(bool(term.payload)) if term.head == CONST else Number(term, kind=Kind.BOOL)
        # One row must be enough to change the outcome, since each row is computed alone.
        if trace.path or not cell.finiteness or cell.finiteness.outcome != (name == "all"):
            takes = "features alone, or a test that all is finite" if not trace.path else "no operand"
            raise InvalidExpression(
                f"np.{name} over the rows takes {takes}; write np.where for each row's choice"
            )
        return trace.assume(cell.term, cell.finiteness)
    term = trace.statistics.of(name, cell.term, ddof)
    kind = (
        cell.kind
        if name in ("min", "max")
        else max(cell.kind, Kind.INT)
        if name in ("sum", "ptp")
        else Kind.FLOAT
    )
    if term.head == CONST and kind < Kind.FLOAT:
        term = leaf(CONST, float(round(term.payload)))
    return Number(term, term.payload if term.head == CONST else None, kind=kind)


def statistic(
    name: str,
    trace: Trace,
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    *,
    ddof: Value = None,
    keepdims: Value = None,
) -> Value:
    """Apply one of NumPy's reductions, such as `sum` or `std`, along one axis or all."""
    if dtype is not None and (name in ("min", "max") or kind_named(dtype) != Kind.FLOAT):
        raise InvalidExpression(f"np.{name} takes no such type here")
    if name in ("all", "any") and isinstance(a, Number) and not a.by_row:
        return cast(a, Kind.BOOL)
    array = trace.array(a if dtype is None else copy_of(trace, a, dtype))
    axes = list(range(array.cells.ndim)) if axis is None else [_axis(name, array, axis)]
    if array.rows_axis in axes and array.cells.size > 1 and axis is None and name not in ("all", "any"):
        raise InvalidExpression(
            f"without axis={int(not array.rows_axis)}, NumPy would combine the rows as well"
        )
    if name not in _COMBINING and array.rows_axis not in axes:
        raise InvalidExpression(f"{name} takes an expression of features, and not several values")
    for each in reversed(axes):
        if each == array.rows_axis:
            over = partial(_over_the_rows, trace, name, 0 if ddof is None else as_integer(ddof))
            array = shapes.taken(
                shapes.new_array(map(over, array.cells.flat), array.cells.shape, None), each, 0
            )
        elif name in _COMBINING:
            total = combined(trace, _COMBINING[name], _along(array, each))
            array = trace.array(
                operate(trace, "div", total, count(array.cells.shape[each])) if name == "mean" else total
            )
        else:
            array = shapes.taken(array, each, 0)
    for each in axes if keepdims is not None and as_integer(keepdims) else ():
        array = shapes.with_new_axis(array, each)
    return shapes.as_value(array)


def _axis(name: str, array: Array, axis: Value) -> int:
    number = axis if isinstance(axis, Number) and axis.kind == Kind.INT else None
    if name in ("min", "max") and (
        not number or number.value not in range(-array.cells.ndim, array.cells.ndim)
    ):
        raise InvalidExpression(
            f"the second argument of np.{name} is the axis; for each row's, write np.{name}imum"
        )
    return shapes.axis_in(array, as_integer(axis))


def _python_sum(trace: Trace, values: Value, start: Value = None) -> Value:
    if isinstance(values, Number) and start is None:
        return statistic("sum", trace, values)
    return combined(trace, "add", [start] * (start is not None) + trace.items(values))


def _python_reduction(name: str, trace: Trace, values: Value) -> Value:
    """Apply Python's `all`, `any`, `math.prod`, `min` or `max` to one sequence."""
    if isinstance(values, Number):
        return statistic(name, trace, values)
    return combined(trace, _COMBINING[name], trace.items(values))


def _python_extreme(name: str, trace: Trace, first: Value, *more: Value) -> Value:
    """Apply Python's `min` or `max`: the earlier number stays unless beaten, and NaN beats none."""
    if isinstance(first, Number) and not more:
        return statistic(name, trace, first)
    items = [first, *more] if more else trace.items(first)
    if not (trace.path and items):
        return combined(trace, name, items)
    beats = "gt" if name == "max" else "lt"
    return reduce(lambda a, b: applied("where", applied(beats, b, a), b, a), map(as_number, items)).copy()


def _dot(trace: Trace, a: Value, b: Value) -> Value:
    """Trace `np.dot` or `@`. Theta is taken to be as long as the other side needs."""
    if isinstance(b, Theta) and not isinstance(a, Theta) and (a := trace.array(a)).cells.ndim:
        b = trace.items(b, a.cells.shape[-1])
    elif isinstance(a, Theta) and not isinstance(b, Theta) and (b := trace.array(b)).cells.ndim:
        a = trace.items(a, len(b.cells))
    left, right = trace.array(a), trace.array(b)
    last = left.cells.ndim - 1
    with_rows = [side.rows_axis is not None for side in (left, right)]
    if (
        not {left.cells.ndim, right.cells.ndim} <= {1, 2}
        or all(with_rows)
        or left.rows_axis == last
        or right.rows_axis == 0
    ):
        raise InvalidExpression("a dot product runs over a few values, and may have rows on only one side")
    if left.cells.shape[last] != len(right.cells):
        raise shapes.mismatch([left, right])
    columns = _along(left, last)
    if left.cells.ndim == right.cells.ndim == 2:
        columns = [part(trace, column, (ALL, None)) for column in columns]
    truths = shapes.kind_of(left) == shapes.kind_of(right) == Kind.BOOL
    terms = [operate(trace, "mul", *pair) for pair in zip(columns, _along(right, 0), strict=True)]
    return combined(trace, "or" if truths else "add", terms)


def _polyval(trace: Trace, falling: Sequence[Value], x: Value) -> Value:
    if shapes.kind_of(trace.array(falling)) == Kind.BOOL:
        raise InvalidExpression("the coefficients are conditions; convert them with astype(float)")
    total = falling[0] if len(falling) > 1 else operate(trace, "mul", count(0), x)
    for coefficient in falling[len(falling) > 1 :]:
        total = operate(trace, "add", operate(trace, "mul", total, x), coefficient)
    return total


def _select(trace: Trace, condlist: Value, choicelist: Value, default: Value = None) -> Value:
    conditions = trace.items(condlist)
    choices, chosen = trace.items(choicelist, len(conditions)), count(0) if default is None else default
    if len(conditions) != len(choices) or not choices:
        raise InvalidExpression("np.select takes a choice for each condition")
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = operate(trace, "where", condition, choice, chosen)
    return chosen


def _norm(trace: Trace, x: Value, *, axis: Value = None) -> Value:
    return operate(trace, "sqrt", statistic("sum", trace, operate(trace, "square", x), axis))


# fmt: off
# By their whole names, and then NumPy's by their last.
BY_FULL_NAME: dict[str, Callable[..., Value]] = {
    "sum": _python_sum, "math.fsum": _python_sum, "math.prod": partial(_python_reduction, "prod"),
    "all": partial(_python_reduction, "all"), "any": partial(_python_reduction, "any"),
    "min": partial(_python_extreme, "min"), "max": partial(_python_extreme, "max"),
    "numpy.polynomial.polynomial.polyval": lambda trace, x, c: _polyval(trace, trace.items(c)[::-1], x),
    "numpy.polyval": lambda trace, p, x: _polyval(trace, trace.items(p), x), "numpy.linalg.norm": _norm,
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: partial(statistic, name) for name in (*_COMBINING, "std", "var", "ptp")},
    "amin": partial(statistic, "min"), "amax": partial(statistic, "max"),
    "average": lambda trace, a, axis=None: statistic("mean", trace, a, axis),
    "dot": _dot, "matmul": _dot, "select": _select,
}
# fmt: on
