"""What a name in a program can hold. Lists, tuples, text and None are Python's own."""

import ast
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from srgrad_engine.errors import InvalidExpression
from srgrad_engine.operators.terms import CONST, Term, leaf

Value: TypeAlias = Any
Scope: TypeAlias = ChainMap[str, Value]
# A NumPy array whose entries are `Number`s.
Cells: TypeAlias = NDArray[Any]


class Kind(IntEnum):
    """NumPy's kinds of number, in the order in which they are promoted."""

    BOOL, INT, FLOAT = range(3)


class Finiteness(NamedTuple):
    """What a test such as `np.isnan(r)` gives where all its `subjects` are finite."""

    outcome: bool
    subjects: tuple[Term, ...]


@dataclass(slots=True, eq=False)
class Number:
    """A scalar or, if it is `by_row`, an array with an entry for each row.

    One object stands for one place in memory, so the names and views that share it see it change. `value` is
    known where constants alone decide it. A `counted` one comes from a loop or a length, and arithmetic on it
    is done at once. `mask` identifies the condition that has picked some of the rows, as in `x[x > 0]`. A
    `strided` one is a column of a matrix.
    """

    term: Term
    value: float | None = None
    by_row: bool = False
    counted: bool = False
    kind: Kind = Kind.FLOAT
    mask: bytes | None = None
    strided: bool = False
    finiteness: Finiteness | None = None

    def copy(self) -> "Number":
        return Number(
            self.term, self.value, self.by_row, self.counted, self.kind, self.mask, False, self.finiteness
        )

    def become(self, other: "Number") -> None:
        """Take the other's value, in place."""
        self.term, self.finiteness = other.term, other.finiteness
        if not self.by_row:
            self.value, self.counted = other.value, other.counted


@dataclass(slots=True, eq=False)
class Array:
    """A NumPy array. If one of its axes runs over the rows, `cells` has length 1 along that `rows_axis`."""

    cells: Cells
    rows_axis: int | None = None


@dataclass(slots=True, eq=False)
class Theta:
    """Theta from `start` to its end, which may not be known. `cells` has the entries met so far, by index."""

    start: int = 0
    cells: dict[int, Number] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Stream:
    """A generator, or the result of `zip` and its like. It finds each item when asked, and only once."""

    items: Iterator[Value]


@dataclass(frozen=True, eq=False)
class Function:
    """A `def` or a `lambda`, with the scope that it was defined in and its arguments' defaults."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Value]

    @property
    def positional(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args]


@dataclass(frozen=True)
class External:
    """A module, or a function of Python's or of a module, by its dotted name."""

    name: str


SEQUENCES = list, tuple, Array, Theta, Stream


def count(value: int) -> Number:
    """Make the Number of an integer or a truth value that is known as the program is read."""
    kind = Kind.BOOL if isinstance(value, bool) else Kind.INT
    return Number(leaf(CONST, float(value)), float(value), counted=True, kind=kind)


def is_array(value: Value) -> bool:
    """Whether NumPy would hold it in an array, which can be changed in place."""
    return isinstance(value, Array | Theta) or (isinstance(value, Number) and value.by_row)


def as_number(value: Value) -> Number:
    if isinstance(value, Array) and value.cells.size == 1:
        return as_number(value.cells.item())
    if not isinstance(value, Number):
        raise InvalidExpression(f"a number is expected here, and this is {described(value)}")
    return value


def as_integer(value: Value) -> int:
    known = as_number(value).value
    if known is None or not known.is_integer() or abs(known) > 2**53:
        raise InvalidExpression("this must be a whole number that constants or theta's length decide")
    return int(known)


def described(value: Value) -> str:
    if isinstance(value, SEQUENCES):
        return "several values"
    if isinstance(value, External | Function):
        return "a function or a module"
    return "None" if value is None else "a number" if isinstance(value, Number) else "text"
