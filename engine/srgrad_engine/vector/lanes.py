"""Vectors of LANES values that emit LLVM IR as they are combined.

Every operation is plain IEEE arithmetic on single lanes, and fused multiply-adds are explicit. So a
row's result depends neither on its neighbours nor on the instruction set: LLVM splits the vectors
into AVX-512, AVX2 or NEON registers without changing a bit.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

from llvmlite import ir

# Two AVX-512 registers: independent chains hide the latency of a polynomial.
LANES = 16

DOUBLE = ir.DoubleType()
INT32 = ir.IntType(32)
INT64 = ir.IntType(64)
FLOAT_LANES = ir.VectorType(DOUBLE, LANES)
INT_LANES = ir.VectorType(INT64, LANES)

Operand: TypeAlias = "Lanes | float"
Shared = TypeVar("Shared")


class _Value:
    """An LLVM value, and the builder that emits operations on it."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value


class Mask(_Value):
    """One truth value a lane."""

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(self.builder, self.builder.or_(self.value, other.value))

    def __invert__(self) -> "Mask":
        return Mask(self.builder, self.builder.not_(self.value))

    def pick(self, if_true: Operand, if_false: Operand) -> "Lanes":
        return Lanes(self.builder, self.builder.select(self.value, _floats(if_true), _floats(if_false)))

    def any(self) -> Any:
        packed = self.builder.bitcast(self.value, ir.IntType(LANES))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))


class Bits(_Value):
    """One unsigned 64-bit integer a lane."""

    def _combine(self, instruction: str, other: "Bits | int") -> "Bits":
        operand = other.value if isinstance(other, Bits) else INT_LANES([other] * LANES)
        return Bits(self.builder, getattr(self.builder, instruction)(self.value, operand))

    def __add__(self, other: "Bits | int") -> "Bits":
        return self._combine("add", other)

    def __sub__(self, other: "Bits | int") -> "Bits":
        return self._combine("sub", other)

    def __and__(self, other: "Bits | int") -> "Bits":
        return self._combine("and_", other)

    def __or__(self, other: "Bits | int") -> "Bits":
        return self._combine("or_", other)

    def __xor__(self, other: "Bits | int") -> "Bits":
        return self._combine("xor", other)

    def __lshift__(self, count: int) -> "Bits":
        return self._combine("shl", count)

    def __rshift__(self, count: int) -> "Bits":
        return self._combine("lshr", count)

    def nonzero(self) -> Mask:
        return Mask(self.builder, self.builder.icmp_unsigned("!=", self.value, INT_LANES(None)))

    def as_float(self) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, FLOAT_LANES))


class Lanes(_Value):
    """One float64 a lane. Comparisons are false for NaN."""

    def __init__(self, builder: Any, value: Any) -> None:
        super().__init__(builder, value)
        self.emitted: dict[object, object] = {}

    def _emit(self, instruction: str, left: Operand, right: Operand) -> "Lanes":
        return Lanes(self.builder, getattr(self.builder, instruction)(_floats(left), _floats(right)))

    def _compare(self, relation: str, other: Operand) -> Mask:
        return Mask(self.builder, self.builder.fcmp_ordered(relation, self.value, _floats(other)))

    def intrinsic(self, name: str, *others: Operand) -> "Lanes":
        operands = [self.value, *map(_floats, others)]
        function = declare(self.builder.module, f"llvm.{name}.v{LANES}f64", FLOAT_LANES, len(operands))
        return Lanes(self.builder, self.builder.call(function, operands))

    def __add__(self, other: Operand) -> "Lanes":
        return self._emit("fadd", self, other)

    def __sub__(self, other: Operand) -> "Lanes":
        return self._emit("fsub", self, other)

    def __rsub__(self, other: float) -> "Lanes":
        return self._emit("fsub", other, self)

    def __mul__(self, other: Operand) -> "Lanes":
        return self._emit("fmul", self, other)

    def __truediv__(self, other: Operand) -> "Lanes":
        return self._emit("fdiv", self, other)

    def __rtruediv__(self, other: float) -> "Lanes":
        return self._emit("fdiv", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def __lt__(self, other: Operand) -> Mask:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Mask:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Mask:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Mask:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Mask:
        return self._compare("==", other)

    def is_nan(self) -> Mask:
        return self._compare("uno", self)

    def fma(self, factor: Operand, addend: Operand) -> "Lanes":
        """self·factor + addend, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def sqrt(self) -> "Lanes":
        return self.intrinsic("sqrt")

    def with_sign_of(self, other: "Lanes") -> "Lanes":
        return self.intrinsic("copysign", other)

    def at_most(self, limit: float) -> "Lanes":
        """Cap each lane at a limit from above. NaN stays NaN."""
        return (self > limit).pick(limit, self)

    def at_least(self, limit: float) -> "Lanes":
        """Raise each lane to at least a limit. NaN stays NaN."""
        return (self < limit).pick(limit, self)

    def bits(self) -> Bits:
        return Bits(self.builder, self.builder.bitcast(self.value, INT_LANES))

    def constant(self, number: float) -> "Lanes":
        return Lanes(self.builder, _floats(number))

    def polynomial(self, coefficients: Sequence[float]) -> "Lanes":
        """Evaluate a polynomial here by Horner's rule. Its coefficients have the highest power first."""
        total = self.constant(coefficients[0])
        for coefficient in coefficients[1:]:
            total = total.fma(self, coefficient)
        return total


def copies(builder: Any, number: Any) -> Lanes:
    """A float in every lane."""
    first = builder.insert_element(FLOAT_LANES(None), number, INT32(0))
    return Lanes(builder, builder.shuffle_vector(first, first, ir.VectorType(INT32, LANES)([0] * LANES)))


def _floats(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Lanes) else FLOAT_LANES([float(operand)] * LANES)


def declare(module: Any, name: str, kind: Any, arity: int) -> Any:
    """The module's function of this name, whose arguments and result are all of one kind."""
    return module.globals.get(name) or ir.Function(module, ir.FunctionType(kind, [kind] * arity), name)


def summed(terms: Sequence[Sequence[float]], term: Callable[..., Lanes], beside: Lanes) -> Lanes:
    """Add up `term` of each row of constants, in a loop. That keeps the code of a long sum short."""
    builder, kind = beside.builder, ir.ArrayType(ir.ArrayType(DOUBLE, len(terms[0])), len(terms))
    table = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("terms"))
    table.initializer, table.global_constant, table.linkage = kind(list(map(list, terms))), True, "internal"
    before, loop, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    row, so_far = builder.phi(INT32), builder.phi(FLOAT_LANES)
    places = (builder.gep(table, [INT32(0), row, INT32(at)]) for at in range(len(terms[0])))
    total = Lanes(builder, so_far) + term(*(copies(builder, builder.load(place)) for place in places))
    following = builder.add(row, INT32(1))
    for phi, first, later in ((row, INT32(0), following), (so_far, FLOAT_LANES(None), total.value)):
        phi.add_incoming(first, before)
        phi.add_incoming(later, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, INT32(len(terms))), loop, after)
    builder.position_at_end(after)
    return total


def shared(routine: Callable[..., Shared]) -> Callable[..., Shared]:
    """Emit a routine once for the same arguments, so that sin and cos of one value share their work."""

    @wraps(routine)
    def once(x: Lanes, *others: Lanes) -> Shared:
        if (key := (routine, *others)) not in x.emitted:
            x.emitted[key] = routine(x, *others)
        return cast(Shared, x.emitted[key])

    return once
