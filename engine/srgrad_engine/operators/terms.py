"""Symbolic terms, in which derivative rules, composite operators and losses are written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

# The codes of a tape's leaves. A hole is filled when a template is spliced into a graph.
CONST, PARAM, VAR, HOLE = range(4)
LEAVES = 4

Value: TypeAlias = "Term | float"


@dataclass(frozen=True, eq=False)
class Term:
    """An operator's name with its operands, or a leaf's code with its payload."""

    head: str | int
    operands: tuple["Term", ...] = ()
    payload: float = 0.0

    def __add__(self, other: Value) -> "Term":
        return op.add(self, other)

    def __sub__(self, other: Value) -> "Term":
        return op.sub(self, other)

    def __rsub__(self, other: float) -> "Term":
        return op.sub(other, self)

    def __mul__(self, other: Value) -> "Term":
        return op.mul(self, other)

    def __truediv__(self, other: Value) -> "Term":
        return op.div(self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return op.div(other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Term":
        return op.neg(self)

    def __abs__(self) -> "Term":
        return op.abs(self)

    def __lt__(self, other: Value) -> "Term":
        return op.lt(self, other)

    def __le__(self, other: Value) -> "Term":
        return op.le(self, other)

    def __gt__(self, other: Value) -> "Term":
        return op.gt(self, other)

    def __ge__(self, other: Value) -> "Term":
        return op.ge(self, other)


def leaf(code: int, payload: float) -> Term:
    return Term(code, payload=payload)


def as_term(value: Value) -> Term:
    return value if isinstance(value, Term) else leaf(CONST, value)


class _Operators:
    """`op.sin(a)` is the term that applies the table's `sin` to a."""

    def __getattr__(self, name: str) -> Callable[..., Term]:
        return lambda *operands: Term(name, tuple(map(as_term, operands)))


op = _Operators()
