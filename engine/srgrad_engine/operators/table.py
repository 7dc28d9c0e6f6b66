"""Every operator, one entry each.

An operator's code is its place in the table, and tree ids are hashes of codes: add entries at the end.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from srgrad_engine.operators import special as rules
from srgrad_engine.operators.terms import LEAVES, Term, Value, op
from srgrad_engine.vector import exponential, faddeeva, libm, logarithmic, piecewise, special, trigonometric
from srgrad_engine.vector.lanes import Lanes
from srgrad_engine.vector.libm import from_scipy

Rule: TypeAlias = Callable[..., "tuple[Value | None, ...]"]


@dataclass(frozen=True, kw_only=True)
class Operator:
    """What may be known of an operator of any kind.

    `linear` has the places of the operands in which it is linear, each taken alone. A `kinked` one has a
    slope that jumps, and a `boolean` one gives true or false. If it takes one of two branches, `condition` is
    the place of the operand that chooses. A request may name it if it is `public`.
    """

    linear: tuple[int, ...] = ()
    kinked: bool = False
    boolean: bool = False
    condition: int | None = None
    public: bool = True


@dataclass(frozen=True)
class Primitive(Operator):
    """An instruction of the kernels.

    `partials` takes the operands and the result f, and gives the derivative by each operand (None
    for a step function's). `taken` says when an operand reaches the result at all: where it does not,
    it contributes nothing, even if it is undefined there. `cost` is in cycles for eight rows.
    `in_c` is its value for a GPU, of a, b and c, unless that is C's function of the same name. If it is None,
    only the CPU has the operator. A `twin` of the same operands costs nothing more, and follows it here.
    `second_partials`, by each operand, are a short cut to the Hessian's diagonal for the commonest operators.

    The rest is for fits. `in_numpy` names its function in NumPy or SciPy, if that differs. It may be a
    `power` of its operand's size, `logarithmic`, or one that `compares` its operands. Its `parity` is 1 if it
    is even, and -1 if it is odd. Three rules take the operands: it repeats with each turn of its `angle`, is
    undefined where its `margin` is negative, and steps where its `jump` changes sign.
    """

    name: str
    value: Callable[..., Lanes]
    partials: Rule | None = None
    cost: int = 1
    taken: Rule | None = None
    second_partials: Rule | None = None
    in_c: str | None = ""
    twin: bool = False
    in_numpy: str = ""
    power: float | None = None
    logarithmic: bool = False
    compares: bool = False
    parity: int = 0
    angle: Callable[..., Term] | None = None
    margin: Callable[..., Term] | None = None
    jump: Callable[..., Term] | None = None


@dataclass(frozen=True)
class Composite(Operator):
    """An operator written in terms of others, whose derivative follows from theirs."""

    name: str
    value: Callable[..., Value]


@dataclass(frozen=True)
class Special(Operator):
    """A node that the compiler itself resolves, since no template can stand for it."""

    name: str
    arity: int


def _itself(a: Term) -> Term:
    return a


def _unit_circle(a: Term) -> Term:
    """1 − a², without cancellation near ±1."""
    return (1 - a) * (1 + a)


def _power_partials(a: Term, b: Term, f: Term) -> tuple[Term, Term]:
    # By the base: b·a^(b−1) and not b·f/a, which is 0/0 at a = 0. For b = 0 it is 0·∞ there, hence 0.
    # By the exponent: at a = 0 with b > 0 it is 0·∞, hence 0. At a < 0 the logarithm makes it undefined.
    return b * op.pow(a, b - 1), f * op.log(a)


def _atan2_partials(y: Term, x: Term, f: Term) -> tuple[Term, Term]:
    # Scaled so that x² + y² neither overflows nor underflows.
    scale = op.max(abs(x), abs(y))
    inverse = op.recip(scale * (op.square(x / scale) + op.square(y / scale)))
    return x / scale * inverse, -(y / scale * inverse)


def _hypot(a: Term, b: Term) -> Term:
    # The smaller over the larger, so that no square overflows.
    larger = op.max(abs(a), abs(b))
    scaled = op.where(abs(a) >= abs(b), abs(a) * op.hypot1(b / a), abs(b) * op.hypot1(a / b))
    return op.where((larger > 0) * (larger < math.inf), scaled, larger)


def _logaddexp(a: Term, b: Term) -> Term:
    finite = op.where(a > b, a + op.softplus(b - a), b + op.softplus(a - b))
    return op.where(abs(op.max(a, b)) < math.inf, finite, op.max(a, b))


def _sin_over(a: Term) -> Term:
    """Near 0 by its series, since the derivatives of the quotient cancel there."""
    series = rules.polynomial(op.square(a), ((-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1)))
    return op.where(abs(a) < 0.5, series, op.sin(a) / a)


def _scipys(name: str, partials: Rule, cost: int, **facts: Any) -> Primitive:
    """A primitive whose value is that of SciPy's function of this name."""
    return Primitive(name, from_scipy(name), partials, cost, in_c=None, **facts)


# fmt: off
OPERATORS: tuple[Primitive | Composite | Special, ...] = (
    Primitive("add", lambda a, b: a + b, lambda a, b, f: (1, 1), in_c="a + b", linear=(0, 1),
              second_partials=lambda a, b, f: (0, 0)),
    Primitive("sub", lambda a, b: a - b, lambda a, b, f: (1, -1), in_c="a - b", linear=(0, 1),
              second_partials=lambda a, b, f: (0, 0), in_numpy="subtract"),
    Primitive("mul", lambda a, b: a * b, lambda a, b, f: (b, a), in_c="a * b", linear=(0, 1),
              second_partials=lambda a, b, f: (0, 0), in_numpy="multiply"),
    Primitive("div", lambda a, b: a / b, lambda a, b, f: (op.recip(b), -(op.recip(b) * f)), 9, in_c="a / b",
              linear=(0,), second_partials=lambda a, b, f: (0, 2 * (op.recip(b) * (op.recip(b) * f))),
              in_numpy="divide"),
    Primitive("pow", logarithmic.power, _power_partials, 90, margin=lambda a, b: a),
    Primitive("neg", lambda a: -a, lambda a, f: (-1,), in_c="-a", linear=(0,),
              second_partials=lambda a, f: (0,), in_numpy="negative", power=1),
    Primitive("abs", lambda a: abs(a), lambda a, f: (op.sign(a),), in_c="fabs(a)", kinked=True,
              second_partials=lambda a, f: (0,), power=1),
    Primitive("square", lambda a: a * a, lambda a, f: (2 * a,), in_c="a * a",
              second_partials=lambda a, f: (2,), power=2),
    Primitive("recip", lambda a: 1 / a, lambda a, f: (-(f * f),), 9, in_c="1 / a",
              second_partials=lambda a, f: (2 * (f * (f * f)),), in_numpy="reciprocal", power=-1),
    Primitive("sqrt", Lanes.sqrt, lambda a, f: (0.5 * op.recip(f),), 17,
              second_partials=lambda a, f: (-0.25 * (op.recip(f) * op.square(op.recip(f))),), power=0.5,
              margin=_itself),
    Primitive("cbrt", logarithmic.cbrt, lambda a, f: (1 / 3 * op.recip(op.square(f)),), 70, power=1 / 3),
    Primitive("exp", exponential.exp, lambda a, f: (f,), 20, second_partials=lambda a, f: (f,)),
    Primitive("expm1", exponential.expm1, lambda a, f: (op.exp(a),), 25),
    Primitive("log", logarithmic.log, lambda a, f: (op.recip(a),), 22,
              second_partials=lambda a, f: (-op.square(op.recip(a)),), logarithmic=True, margin=_itself),
    Primitive("log2", logarithmic.log2, lambda a, f: (1 / math.log(2) * op.recip(a),), 50, logarithmic=True,
              margin=_itself),
    Primitive("log10", logarithmic.log10, lambda a, f: (1 / math.log(10) * op.recip(a),), 50,
              logarithmic=True, margin=_itself),
    Primitive("log1p", logarithmic.log1p, lambda a, f: (op.recip(1 + a),), 32, logarithmic=True,
              margin=lambda a: 1 + a),
    Primitive("sin", trigonometric.sin, lambda a, f: (op.cos(a),), 24, second_partials=lambda a, f: (-f,),
              angle=_itself, parity=-1, twin=True),
    Primitive("cos", trigonometric.cos, lambda a, f: (-op.sin(a),), 24, second_partials=lambda a, f: (-f,),
              angle=_itself, parity=1),
    Primitive("tan", trigonometric.tan, lambda a, f: (1 + op.square(f),), 28, angle=_itself, parity=-1),
    Primitive("asin", trigonometric.asin, lambda a, f: (op.recip(op.sqrt(_unit_circle(a))),), 50,
              margin=_unit_circle, parity=-1),
    Primitive("acos", trigonometric.acos, lambda a, f: (-op.recip(op.sqrt(_unit_circle(a))),), 50,
              margin=_unit_circle),
    Primitive("atan", trigonometric.atan, lambda a, f: (op.recip(1 + op.square(a)),), 35, parity=-1),
    Primitive("atan2", trigonometric.atan2, _atan2_partials, 35),
    Primitive("sinh", exponential.sinh, lambda a, f: (op.cosh(a),), 35, parity=-1),
    Primitive("cosh", exponential.cosh, lambda a, f: (op.sinh(a),), 25, parity=1),
    # 1 − tanh² would cancel to 0 from |a| = 19.
    Primitive("tanh", exponential.tanh, lambda a, f: (op.square(op.recip(op.cosh(a))),), 30, parity=-1),
    Primitive("asinh", logarithmic.asinh, lambda a, f: (op.recip(op.hypot1(a)),), 60, parity=-1),
    Primitive("acosh", logarithmic.acosh, lambda a, f: (op.recip(op.sqrt(a - 1) * op.sqrt(a + 1)),), 50,
              margin=lambda a: a - 1),
    Primitive("atanh", logarithmic.atanh, lambda a, f: (op.recip(_unit_circle(a)),), 45, margin=_unit_circle),
    Primitive("erf", special.erf, lambda a, f: (rules.bell(a),), 80, parity=-1),
    Primitive("erfc", special.erfc, lambda a, f: (-rules.bell(a),), 80),
    Primitive("sigmoid", exponential.sigmoid, lambda a, f: (f * op.sigmoid(-a),), 25,
              in_c="exp(a < 0 ? a : 0) / (1 + exp(-fabs(a)))", in_numpy="expit"),
    Primitive("softplus", logarithmic.softplus, lambda a, f: (op.sigmoid(a),), 55,
              in_c="(a > 0 ? a : 0) + log1p(exp(-fabs(a)))"),
    Primitive("gamma", lambda a: libm.each("tgamma", a), lambda a, f: (f * rules.digamma(a),), 1500,
              in_c="tgamma(a)"),
    Primitive("lgamma", lambda a: libm.each("lgamma", a), lambda a, f: (rules.digamma(a),), 600,
              in_numpy="gammaln"),
    Primitive("mod", piecewise.mod, lambda a, b, f: (1, -op.round((a - f) / b)), 300,
              in_c="copysign(fmod(a, b) + (fmod(a, b) != 0 && (a < 0) != (b < 0) ? b : 0), b)",
              angle=lambda a, b: 2 * math.pi * (a / b)),
    Primitive("sign", piecewise.sign, in_c="a > 0 ? 1 : a < 0 ? -1 : fabs(a)", jump=_itself),
    Primitive("floor", lambda a: a.intrinsic("floor")),
    Primitive("ceil", lambda a: a.intrinsic("ceil")),
    Primitive("round", lambda a: a.intrinsic("rint"), in_c="rint(a)"),
    Primitive("lt", lambda a, b: (a < b).pick(1, 0), in_c="a < b", boolean=True,
              in_numpy="less", compares=True, jump=op.sub),
    Primitive("le", lambda a, b: (a <= b).pick(1, 0), in_c="a <= b", boolean=True,
              in_numpy="less_equal", compares=True, jump=op.sub),
    Primitive("gt", lambda a, b: (a > b).pick(1, 0), in_c="a > b", boolean=True,
              in_numpy="greater", compares=True, jump=op.sub),
    Primitive("ge", lambda a, b: (a >= b).pick(1, 0), in_c="a >= b", boolean=True,
              in_numpy="greater_equal", compares=True, jump=op.sub),
    Primitive("eq", lambda a, b: a.equals(b).pick(1, 0), in_c="a == b", boolean=True, in_numpy="equal"),
    Primitive("ne", lambda a, b: a.equals(b).pick(0, 1), in_c="a != b", boolean=True, in_numpy="not_equal"),
    Primitive("min", piecewise.minimum, lambda a, b, f: (1, 1), taken=lambda a, b, f: (a <= b, a > b),
              in_c="a <= b || isnan(a) ? a : b", kinked=True, second_partials=lambda a, b, f: (0, 0),
              in_numpy="minimum", compares=True),
    Primitive("max", piecewise.maximum, lambda a, b, f: (1, 1), taken=lambda a, b, f: (a >= b, a < b),
              in_c="a >= b || isnan(a) ? a : b", kinked=True, second_partials=lambda a, b, f: (0, 0),
              in_numpy="maximum", compares=True),
    Primitive("where", piecewise.where, lambda c, a, b, f: (None, 1, 1),
              taken=lambda c, a, b, f: (None, op.ne(c, 0), op.eq(c, 0)),
              in_c="a == 0 ? c : isnan(a) ? a : b", linear=(1, 2), kinked=True, condition=0,
              second_partials=lambda c, a, b, f: (None, 0, 0)),
    Primitive("hypot1", logarithmic.hypot1, lambda a, f: (op.recip(f) * a,), 18, public=False,
              in_c="hypot((real)1, a)"),
    Primitive("chain", piecewise.chain, lambda a, b, f: (b, a), 2, public=False,
              in_c="isnan(a * b) && !isnan(a) && !isnan(b) ? 0 : a * b"),

    Composite("id", lambda a: a, linear=(0,)),
    Composite("cube", lambda a: op.pow(a, 3)),
    Composite("sqrtabs", lambda a: op.sqrt(abs(a))),
    Composite("logabs", lambda a: op.log(abs(a))),
    Composite("powabs", lambda a, b: op.pow(abs(a), b)),
    Composite("aq", lambda a, b: a / op.hypot1(b), linear=(0,)),
    # A tie takes the first operand, so the slope at 0 is 0.
    Composite("relu", lambda a: op.max(0, a), kinked=True),
    Composite("exp2", lambda a: op.pow(2, a)),
    Composite("cot", lambda a: op.recip(op.tan(a))),
    Composite("sec", lambda a: op.recip(op.cos(a))),
    Composite("csc", lambda a: op.recip(op.sin(a))),
    Composite("rem", lambda a, b: op.where(a < 0, -op.mod(-a, abs(b)), op.mod(a, abs(b)))),
    Composite("heaviside", lambda a: (op.sign(a) + 1) * 0.5),
    Composite("and", lambda a, b: op.ne(a, 0) * op.ne(b, 0), boolean=True),
    Composite("or", lambda a, b: op.max(op.ne(a, 0), op.ne(b, 0)), boolean=True),
    Composite("not", lambda a: op.eq(a, 0), boolean=True),
    # One (value, condition) pair of SymPy's Piecewise, and the pairs after it.
    Composite("piece", lambda a, c, rest: op.where(c, a, rest), linear=(0, 2), condition=1),

    # Other tools' own meanings, which their dialects select.
    Composite("gplearn_div", lambda a, b: op.where(abs(b) > 0.001, a / b, 1)),
    Composite("gplearn_inv", lambda a: op.where(abs(a) > 0.001, op.recip(a), 0)),
    Composite("gplearn_log", lambda a: op.where(abs(a) > 0.001, op.logabs(a), 0)),
    Composite("protected_div", lambda a, b: op.where(op.eq(b, 0), 1, a / b)),
    Composite("safe_log", lambda a: op.where(a > 0, op.log(a), math.nan)),
    Composite("safe_log2", lambda a: op.where(a > 0, op.log2(a), math.nan)),
    Composite("safe_log10", lambda a: op.where(a > 0, op.log10(a), math.nan)),
    Composite("safe_log1p", lambda a: op.where(a > -1, op.log1p(a), math.nan)),
    Composite("safe_pow", lambda a, b: op.where(op.eq(a, 0) * (b < 0), math.nan, op.pow(a, b))),
    Composite("safe_gamma", lambda a: op.where(abs(op.gamma(a)) < math.inf, op.gamma(a), math.nan)),
    Composite("atanh_clip", lambda a: op.atanh(op.mod(a + 1, 2) - 1)),
    Composite("cond", lambda a, b: op.where(a > 0, b, 0), linear=(1,)),
    Composite("positive_and", lambda a, b: (a > 0) * (b > 0)),
    Composite("positive_or", lambda a, b: op.max(a > 0, b > 0)),

    # A value that is used again: the node so many places back as its payload says, which is no leaf.
    Special("reference", 0, public=False),
    # The derivative of an expression by a feature.
    Special("diff", 2, linear=(0,), public=False),
    Composite("fmin", lambda a, b: op.where(op.eq(b, b), op.where(a <= b, a, b), a), kinked=True),
    Composite("fmax", lambda a, b: op.where(op.eq(b, b), op.where(a >= b, a, b), a), kinked=True),
    Composite("hypot", _hypot),
    Composite("logaddexp", _logaddexp),
    Composite("sin_over", _sin_over),
    Composite("trunc", lambda a: op.where(a < 0, op.ceil(a), op.floor(a))),
    Composite("floordiv", lambda a, b: op.round(op.where(op.eq(b, 0), a, a - op.mod(a, b)) / b)),
    Composite("xor", lambda a, b: op.ne(op.ne(a, 0), op.ne(b, 0)), boolean=True),
    Primitive("erfcx", special.erfcx, rules.erfcx_partials, 90,
              in_c="a < 9 ? exp(a * a) * erfc(a) : 0.5641895835477563 / (a + 0.5 / (a + 1 / (a + 1.5 / (a + 2"
                   " / (a + 2.5 / (a + 3 / (a + 3.5 / (a + 4 / (a + 4.5 / a)))))))))"),

    # The parts of a system, which `compiler/systems.py` describes.
    Special("state", 1, public=False),
    Special("equation", 3, public=False),
    Special("ode", 3, public=False),
    Special("recurrence", 2, public=False),

    # An expression, with another value in the place of a feature.
    Special("at", 3, public=False),
    Composite("coth", lambda a: op.recip(op.tanh(a))),
    Composite("sech", lambda a: op.recip(op.cosh(a))),
    Composite("csch", lambda a: op.recip(op.sinh(a))),
    Composite("digamma", rules.digamma),
    Composite("log_ndtr", rules.log_ndtr),
    Composite("voigt_profile", rules.voigt_profile),
    Primitive("faddeeva_real", lambda x, y: faddeeva.remainder(x, y).real,
              lambda x, y, f: (rules.faddeeva_slope(x, y)[0], -rules.faddeeva_slope(x, y)[1]), 400,
              public=False, in_c=None, margin=lambda x, y: y, twin=True),
    Primitive("faddeeva_imaginary", lambda x, y: faddeeva.remainder(x, y).imaginary,
              lambda x, y, f: rules.faddeeva_slope(x, y)[::-1], public=False, in_c=None),
    Composite("lambertw", lambda a: op.lambert_branch(a, 0)),
    Composite("lambertw_lower", lambda a: op.lambert_branch(a, -1)),
    Primitive("lambert_branch", special.lambert_w,
              lambda a, k, f: (op.where(abs(a) < 1, op.exp(-f), f / a) / (1 + f), None), 400,
              public=False, in_c=None, margin=lambda a, k: a + 1 / math.e),
    _scipys("wrightomega", lambda a, f: (f / (1 + f),), 1500),
    _scipys("dawsn", rules.dawsn_partials, 400, parity=-1),
    _scipys("expi", lambda a, f: (op.exp(a) / a,), 3000),
    _scipys("exp1", lambda a, f: (-(op.exp(-a) / a),), 3000, margin=_itself),
    _scipys("j0", lambda a, f: (-op.j1(a),), 800, parity=1, angle=_itself),
    _scipys("j1", lambda a, f: (op.j0(a) - rules.order_one_over(a, f, -1),), 800, parity=-1, angle=_itself),
    _scipys("y0", lambda a, f: (-op.y1(a),), 800, margin=_itself, angle=_itself),
    _scipys("y1", lambda a, f: (op.y0(a) - f / a,), 800, margin=_itself, angle=_itself),
    _scipys("i0", lambda a, f: (op.i1(a),), 1200, parity=1),
    _scipys("i1", lambda a, f: (op.i0(a) - rules.order_one_over(a, f, 1),), 1200, parity=-1),
    _scipys("i0e", lambda a, f: (op.i1e(a) - op.sign(a) * f,), 1000, parity=1),
    _scipys("i1e", lambda a, f: (op.i0e(a) - rules.order_one_over(a, f, 1, True) - abs(f),), 1000, parity=-1),
    _scipys("k0", lambda a, f: (-op.k1(a),), 1500, margin=_itself),
    _scipys("k1", lambda a, f: (-op.k0(a) - f / a,), 1500, margin=_itself),
    _scipys("k0e", lambda a, f: (f - op.k1e(a),), 1500, margin=_itself),
    _scipys("k1e", lambda a, f: (f - op.k0e(a) - f / a,), 1500, margin=_itself),
    _scipys("gammainc", rules.gammainc_partials, 4000, margin=lambda a, x: a * x),
    _scipys("gammaincc", rules.gammaincc_partials, 4000, margin=lambda a, x: a * x),
    Primitive("gamma_tail", special.gamma_tail, rules.gamma_tail_partials, 5000, public=False, in_c=None),
)
# fmt: on

BY_CODE = dict(enumerate(OPERATORS, LEAVES))
CODES = {operator.name: code for code, operator in BY_CODE.items()}
ARITIES = [0] * LEAVES + [
    operator.arity if isinstance(operator, Special) else len(inspect.signature(operator.value).parameters)
    for operator in OPERATORS
]
REFERENCE, DIFF, AT = CODES["reference"], CODES["diff"], CODES["at"]
CONDITIONS = frozenset(operator.name for operator in OPERATORS if operator.boolean)
PRIMITIVES = {code: operator for code, operator in BY_CODE.items() if isinstance(operator, Primitive)}
ON_THE_GPU = {code: operator for code, operator in PRIMITIVES.items() if operator.in_c is not None}
