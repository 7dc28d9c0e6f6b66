"""Python's functions of sequences: `len`, `range`, `zip` and their like."""

from collections.abc import Callable, Iterator

from srgrad_engine.errors import InvalidExpression, TooLarge
from srgrad_engine.parsing.programs.shapes import as_value, shared_mask, taken
from srgrad_engine.parsing.programs.trace import THROUGH_THE_ROWS, Trace
from srgrad_engine.parsing.programs.values import (
    Array,
    Number,
    Stream,
    Theta,
    Value,
    as_integer,
    count,
    is_array,
)


def length_of(trace: Trace, value: Value) -> Number:
    if isinstance(value, Theta):
        return count(trace.theta_length(value))
    if isinstance(value, list | tuple):
        return count(len(value))
    if not is_array(value):
        raise InvalidExpression("only a list or an array has a length; of a generator, make a list first")
    array = trace.array(value)
    if array.rows_axis != 0:
        return count(len(array.cells))
    if shared_mask(array.cells.flat):
        raise InvalidExpression("the number of rows that a condition picks is not known beforehand")
    return trace.rows


def range_of(trace: Trace, first: Value, second: Value = None, step: Value = None) -> list[Number]:
    numbers = [as_integer(first), *(as_integer(value) for value in (second, step) if value is not None)]
    if second is None:
        numbers.insert(0, 0)
    if numbers[2:] == [0]:
        raise InvalidExpression("the step of a range cannot be 0")
    if any(value is trace.rows for value in (first, second)):
        raise InvalidExpression(THROUGH_THE_ROWS)
    turns, most = range(*numbers), trace.vocabulary.limits.nodes
    if len(turns) > most:
        raise TooLarge(f"a loop may have {most:,} turns; this has {len(turns):,}")
    trace.spend(len(turns))
    return list(map(count, turns))


def _zip(trace: Trace, *sequences: Value, strict: Value = None) -> Stream:
    """Trace Python's `zip`. Theta is taken to be as long as the other sequences need."""
    endless = not all(isinstance(sequence, Theta) for sequence in sequences)
    return Stream(zip(*(trace.each(sequence, endless) for sequence in sequences), strict=False))


def _enumerate(trace: Trace, values: Value, start: Value = None) -> Stream:
    numbered = enumerate(trace.each(values), 0 if start is None else as_integer(start))
    return Stream((count(place), item) for place, item in numbered)


def _reversed(trace: Trace, values: Value) -> Stream:
    sequence = values if isinstance(values, list | tuple) else trace.array(values)
    if isinstance(values, Stream | Number) or (isinstance(sequence, Array) and sequence.rows_axis == 0):
        raise InvalidExpression("only a list, or an array of a few values, can be reversed")
    items: Iterator[Value] = (
        (as_value(taken(sequence, 0, place)) for place in reversed(range(len(sequence.cells))))
        if isinstance(sequence, Array)
        else reversed(sequence)
    )
    return Stream(items)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "len": length_of,
    "range": range_of,
    "zip": _zip,
    "enumerate": _enumerate,
    "reversed": _reversed,
    "list": lambda trace, values=(): trace.items(values),
    "tuple": lambda trace, values=(): tuple(trace.each(values)),
}
