"""The state of a program that is being read: its budget of steps, its inputs, and what it has assumed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count as counting
from itertools import islice

import numpy as np

from srgrad_engine.errors import InvalidExpression, TooLarge
from srgrad_engine.operators.terms import CONST, HOLE, PARAM, VAR, Term, leaf, op
from srgrad_engine.parsing.programs import shapes
from srgrad_engine.parsing.programs.values import (
    SEQUENCES,
    Array,
    Finiteness,
    Kind,
    Number,
    Stream,
    Theta,
    Value,
    as_number,
    count,
    described,
)
from srgrad_engine.parsing.statistics import Statistics
from srgrad_engine.parsing.vocabulary import Vocabulary

_STEPS_A_NODE = 10
_STEPS_BETWEEN_DEADLINES = 1000
THROUGH_THE_ROWS = "a program cannot go through the rows; write it for whole arrays"


class Raised(Exception):
    """A user's function raises the exception of this `name`, on the path that is being read."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass
class Path:
    """One way through a function's branches: the first `conditions` are as `forced`, and the rest false.

    It has `numpys` once a function of NumPy's has been called, whose numbers raise no exceptions.
    """

    forced: Sequence[bool]
    conditions: list[Term] = field(default_factory=list)
    numpys: bool = False

    def decide(self, condition: Number) -> bool:
        """Say whether a condition holds on this path, and record it unless constants decide it."""
        if condition.value is not None:
            return bool(condition.value)
        if condition.mask:
            raise InvalidExpression("a condition on only some of the rows cannot decide an `if`")
        self.conditions.append(condition.term if condition.kind == Kind.BOOL else op.ne(condition.term, 0))
        return len(self.conditions) <= len(self.forced) and self.forced[len(self.conditions) - 1]


class Trace:
    """What all the parts of one program's reading share.

    There is a `path` while one of a request's `functions` is read, whose operands may be single numbers.
    Conditions are NumPy's booleans where the program is `typed`, and otherwise 0 and 1, as in a formula.
    `handled` has the exceptions that each open `try` catches, and `guards` the tests that are `assume`d.
    """

    def __init__(self, vocabulary: Vocabulary, statistics: Statistics) -> None:
        self.vocabulary, self.statistics, self.context = vocabulary, statistics, statistics.context
        # The length of an array of rows. An array made with this very value has an entry for each row.
        self.rows = count(self.context.rows)
        self.theta = Theta()
        self.path: Path | None = None
        self.typed = False
        self.handled: list[Callable[[str], bool]] = []
        self.guards: list[tuple[Term, Finiteness]] = []
        self._named: dict[str, Number] = {}
        self._entries: set[int] = set()
        self._running: set[int] = set()
        self._steps = self._next_look = 0

    def spend(self, steps: int) -> None:
        """Count steps against the program's budget, and check the deadline now and then."""
        self._steps += steps
        most = _STEPS_A_NODE * self.vocabulary.limits.nodes
        if self._steps > most:
            raise TooLarge(f"with its loops and calls written out, a program may take {most:,} steps")
        if self._steps >= self._next_look:
            self._next_look = self._steps + _STEPS_BETWEEN_DEADLINES
            self.context.deadline.check()

    def named(self, spelling: str, hints: bool = True) -> Number:
        """The number that a spelling stands for: a feature, a parameter or a constant."""
        if spelling not in self._named:
            code, payload = self.vocabulary.resolve(spelling, hints)
            value = float(payload) if code == CONST else None
            self._named[spelling] = Number(leaf(code, payload), value, by_row=code in (VAR, HOLE))
        return self._named[spelling]

    def feature(self, position: int) -> Number:
        return Number(leaf(VAR, position), by_row=True)

    def require_one_name(self) -> None:
        self.vocabulary.require_one_name([*self._named, *(f"params[{index}]" for index in self._entries)])

    def cell(self, theta: Theta, index: int) -> Number:
        """The place that holds an entry of theta."""
        index += theta.start
        if index not in theta.cells:
            self._entries.add(index)
            theta.cells[index] = Number(leaf(PARAM, self.vocabulary.parameter(index)[1]))
        return theta.cells[index]

    def _length(self) -> int | None:
        self.context.used_length = True
        return self.vocabulary.declared or (None if self.context.lift else self.context.theta_length)

    @property
    def knows_length(self) -> bool:
        return self._length() is not None

    def theta_length(self, theta: Theta) -> int:
        if (length := self._length()) is None:
            ways = "`parameters`" if self.context.lift else "`theta` (a fit takes nulls) or `parameters`"
            raise InvalidExpression(f"this depends on theta's length; give {ways}")
        return max(length - theta.start, 0)

    def assume(self, test: Term, finiteness: Finiteness) -> Number:
        """Assume that a test has its outcome for finite values. Where it has not, the model is not finite."""
        self.guards.append((test, finiteness))
        return count(finiteness.outcome)

    def catches(self, exception: str) -> bool:
        return any(handles(exception) for handles in self.handled)

    def each(self, value: Value, endless: bool = False) -> Iterator[Value]:
        """Iterate lazily over a value, as the program's loop would. An `endless` theta needs no length."""
        items: Iterator[Value]
        if isinstance(value, Theta):
            places = counting() if endless else range(self.theta_length(value))
            items = (self.cell(value, place).copy() for place in places)
        elif isinstance(value, Array) and value.rows_axis != 0:
            items = (shapes.as_value(shapes.taken(value, 0, place)) for place in range(len(value.cells)))
        elif isinstance(value, list | tuple | Stream):
            items = value.items if isinstance(value, Stream) else iter(value)
        elif isinstance(value, Array) or (isinstance(value, Number) and value.by_row):
            raise InvalidExpression(THROUGH_THE_ROWS)
        else:
            raise InvalidExpression(f"several values are expected here, and this is {described(value)}")
        return self._counted(items)

    def _counted(self, items: Iterator[Value]) -> Iterator[Value]:
        """Yield the items, spending a step on each, and refuse a generator that reads itself."""
        while id(items) not in self._running:
            self._running.add(id(items))
            try:
                item = next(items)
            except StopIteration:
                return
            finally:
                self._running.remove(id(items))
            self.spend(1)
            yield item
        raise InvalidExpression("a generator cannot go through itself")

    def items(self, value: Value, at_least: int | None = None) -> list[Value]:
        """List a sequence's items. Theta's length need not be known to take its first `at_least`."""
        if isinstance(value, Theta) and at_least is not None:
            return list(islice(self.each(value, endless=True), at_least))
        return list(self.each(value))

    def array(self, value: Value) -> Array:
        """Convert a value as `np.asarray` does: to a view of an array, and a new array of anything else."""
        if isinstance(value, Array):
            self.spend(value.cells.size)
            return value
        if isinstance(value, Theta):
            length = self.theta_length(value)
            self.spend(length)
            return Array(shapes.cells_of((self.cell(value, at) for at in range(length)), [length]))
        if not isinstance(value, SEQUENCES):
            number = as_number(value)
            return Array(shapes.cells_of([number], [1] * number.by_row), 0 if number.by_row else None)
        parts = list(map(self.array, self.each(value)))
        # A number among arrays of rows stands for a column of itself.
        full = max(parts, key=lambda part: part.cells.ndim, default=Array(shapes.cells_of([], [0])))
        if any(
            part.cells.ndim and (part.cells.shape, part.rows_axis) != (full.cells.shape, full.rows_axis)
            for part in parts
        ):
            raise shapes.mismatch(parts)
        self.spend(len(parts) * full.cells.size)
        cells = (cell for part in parts for cell in np.broadcast_to(part.cells, full.cells.shape).flat)
        shape = (len(parts), *full.cells.shape) if parts else (0,)
        joined: Array = shapes.as_value(
            shapes.new_array(cells, shape, None if full.rows_axis is None else full.rows_axis + 1)
        )
        return joined

    def element_wise(self, function: Callable[..., Number], *values: Value) -> Value:
        """Apply a function of numbers to each entry of these values, with NumPy's broadcasting."""
        self.spend(1)
        if not any(isinstance(value, SEQUENCES) for value in values):
            return function(*map(as_number, values))
        arrays = list(map(self.array, values))
        shape, rows_axis = shapes.broadcast_shape(arrays)
        self.spend(math.prod(shape))
        operands = (np.broadcast_to(array.cells, shape).flat for array in arrays)
        return shapes.as_value(shapes.new_array(map(function, *operands), shape, rows_axis))
