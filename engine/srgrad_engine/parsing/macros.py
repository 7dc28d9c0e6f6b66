"""Functions that are no operators of the table, and are written out in those as a text is read.

A macro takes terms, and its signature is the one that users call. Where an operator has the same name, the
macro serves the calls with another number of operands.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import TypeAlias

import numpy as np

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.operators.terms import CONST, Term, Value, as_term, op
from srgrad_engine.parsing.statistics import Statistics


@dataclass(frozen=True)
class OverRows:
    """A macro that also takes the dataset's `Statistics`, before its operands."""

    function: Callable[..., Value]


Macro: TypeAlias = Callable[..., Value] | OverRows

# A tape holds only finite constants.
INFINITY, NAN = op.div(1, 0), op.div(0, 0)
_LARGEST = float(np.finfo(np.float64).max)
_signature = cache(inspect.signature)


def is_finite(x: Term) -> Term:
    return abs(x) <= _LARGEST


def expand(
    name: str, macro: Macro, operands: Sequence[Term], keywords: Mapping[str, Term], statistics: Statistics
) -> Term:
    """Write out a call of a macro as a term, after checking that it takes these operands."""
    function, first = (macro.function, [statistics]) if isinstance(macro, OverRows) else (macro, [])
    require_signature(name, function, [*first, *operands], keywords)
    return as_term(function(*first, *operands, **keywords))


def require_signature(
    name: str, function: Callable[..., object], operands: Sequence[object], keywords: Mapping[str, object]
) -> None:
    try:
        _signature(function).bind(*operands, **keywords)
    except TypeError as fault:
        raise InvalidExpression(f"{quoted(name)} cannot take these operands: {str(fault)[:100]}") from None


def literal(term: Value) -> float | None:
    term = as_term(term)
    return term.payload if isinstance(term.head, int) and term.head <= CONST else None


def logarithm(x: Term, base: Value) -> Term:
    exact = {2.0: op.log2, 10.0: op.log10}.get(literal(base) or 0) if as_term(base).head == CONST else None
    return exact(x) if exact else op.log(x) / op.log(base)


def at_digits(rounding: Callable[[Term], Term]) -> Callable[..., Term]:
    def rounded(x: Term, decimals: Term | None = None) -> Term:
        if decimals is None:
            return rounding(x)
        places = literal(decimals)
        if places is None or abs(places) > 300:
            raise InvalidExpression("the number of decimals must be written as a number, of at most 300")
        scale = 10.0 ** abs(int(places))
        return rounding(x * scale) / scale if places >= 0 else rounding(x / scale) * scale

    return rounded


def _as_shown(x: Term) -> Term:
    """Snap x to a whole number or a half that it equals to 15 digits, which is all a spreadsheet keeps."""
    near = op.round(2 * x) / 2
    return op.where(abs(x - near) <= 5e-16 * abs(x), near, x)


def _half_away(x: Term) -> Term:
    whole = op.trunc(x)
    return whole + op.trunc(2 * (x - whole))


def _diff(expression: Term, feature: Term, order: Value = 1) -> Term:
    if (times := literal(order)) not in range(1, 9):
        raise InvalidExpression("the order of a derivative must be written as a number from 1 to 8")
    return reduce(op.diff, [feature] * int(times or 0), expression)


def _clip(a: Term, a_min: Term | None = None, a_max: Term | None = None) -> Term:
    a = a if a_min is None else op.max(a, a_min)
    return a if a_max is None else op.min(a, a_max)


def _nan_to_num(
    x: Term, copy: Value = 1, nan: Value = 0, posinf: Value = _LARGEST, neginf: Value = -_LARGEST
) -> Term:
    return op.where(is_finite(x), x, op.where(x > 0, posinf, op.where(x < 0, neginf, nan)))


def _cast(kind: Callable[[float], object], general: Callable[[Term], Term]) -> Callable[[Term], Term]:
    """Make the macro of a numeric type, as in DEAP's constants: `kind` for a literal, else `general`."""

    def cast(x: Term) -> Term:
        if (value := literal(x)) is None or abs(value) > 1e38:
            return general(x)
        return replace(x, payload=float(kind(value)))  # type: ignore[arg-type]

    return cast


def normal_density(x: Term, mean: Value = 0, sd: Value = 1) -> Term:
    return op.exp(-0.5 * op.square((x - mean) / sd)) / (math.sqrt(2 * math.pi) * sd)


def normal_cdf(x: Term, mean: Value = 0, sd: Value = 1) -> Term:
    return 0.5 * op.erfc((mean - x) / (math.sqrt(2) * sd))


def _sinc(x: Term) -> Term:
    return op.sin_over(math.pi * x)


def _across(name: str, combine: Callable[..., Term], mean: bool = False) -> OverRows:
    """Make a macro that gives one operand's statistic over the rows, or combines several on each row."""

    def macro(rows: Statistics, first: Term, *more: Term) -> Term:
        if not more:
            return rows.of(name, first)
        return reduce(combine, more, first) / (1 + len(more)) if mean else reduce(combine, more, first)

    return OverRows(macro)


def statistic(name: str, lost: int = 0) -> OverRows:
    """Make the macro of a statistic over the rows. `lost` is the default of a variance's `ddof`."""

    def macro(rows: Statistics, a: Term, *, ddof: Value = lost) -> Term:
        if (degrees := literal(ddof)) is None:
            raise InvalidExpression("ddof must be written as a number")
        return rows.of(name, a, degrees)

    return OverRows(macro)


def _along_an_axis(name: str) -> OverRows:
    """Make the macro of NumPy's statistic, whose second argument is the axis. A column has only the one."""

    def macro(rows: Statistics, a: Term, axis: Value = 0, *, ddof: Value = 0) -> Term:
        if literal(axis) not in (0, -1) or as_term(axis).head != CONST:
            instead = f"; for each row's, write np.{name}imum" * (name in ("min", "max"))
            raise InvalidExpression(f"the second argument of np.{name} is the axis, which must be 0{instead}")
        return as_term(statistic(name).function(rows, a, ddof=ddof))

    return OverRows(macro)


def bessel(kind: str, order: Value, x: Term, scaled: bool = False) -> Term:
    """The Bessel function J, Y, I or K of an order that is written as 0 or 1."""
    if as_term(order).head != CONST or literal(order) not in (0, 1):
        raise InvalidExpression("the order of a Bessel function must be written as 0 or 1")
    return Term(f"{kind}{int(literal(order) or 0)}{'e' * scaled}", (x,))


def _lambertw(z: Term, k: Value = 0) -> Term:
    if as_term(k).head != CONST or literal(k) not in (0, -1):
        raise InvalidExpression("the real branches of lambertw are 0 and -1")
    return op.lambertw_lower(z) if literal(k) else op.lambertw(z)


_DEGREE = math.pi / 180
# fmt: off
COMMON: dict[str, Macro | None] = {
    "diff": _diff, "derivative": _diff, "numpy.diff": None, "numpy.hypot": None,
    "log": logarithm, "clip": _clip, "clamp": _clip, "nan_to_num": _nan_to_num,
    **dict.fromkeys(("round", "around"), at_digits(op.round)),
    "heaviside": lambda x1, x2: op.where(op.eq(x1, 0), x2, op.heaviside(x1)),
    "hypot": lambda x, *more: reduce(op.hypot, more, abs(x)),
    "numpy.sinc": _sinc, "scipy.sinc": _sinc, "sympy.sinc": lambda x: op.sin_over(x),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * _DEGREE),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (1 / _DEGREE)),
    "ones_like": lambda a: 1, "zeros_like": lambda a: 0, "empty_like": lambda a: 0,
    "full_like": lambda a, fill_value: fill_value,
    "isnan": lambda x: op.ne(x, x), "isinf": lambda x: abs(x) > _LARGEST,
    "isfinite": is_finite,
    "isclose": lambda a, b, rtol=1e-5, atol=1e-8: abs(a - b) <= atol + rtol * abs(b), "math.isclose": None,
    "copysign": lambda x, y: op.where(op.atan2(y, -1) < 0, -abs(x), abs(x)),
    "ldexp": lambda x, i: x * op.exp2(i),
    "logaddexp2": lambda a, b: op.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "logit": lambda p: op.log(p) - op.log1p(-p), "ndtr": lambda x: normal_cdf(x),
    "xlogy": lambda x, y: op.where(op.eq(x, 0), 0, x * op.log(y)),
    "lambertw": _lambertw,
    **{f"bessel{kind}": partial(bessel, kind) for kind in "jyik"},
    **{name: partial(bessel, name[0]) for name in ("jv", "jn", "yv", "yn", "iv", "kv", "kn")},
    **{f"{kind}ve": partial(bessel, kind, scaled=True) for kind in "ik"},
    "factorial": lambda n: op.gamma(n + 1),
    "float32": _cast(np.float32, lambda x: x),
    **dict.fromkeys(("float", "double", "real"), lambda x: x),
    **dict.fromkeys(("int", "int8", "int16", "int32", "int64", "uint8"), _cast(math.trunc, op.trunc)),
    **{name: statistic(name) for name in ("mean", "std", "var", "min", "max", "sum", "ptp")},
    "amin": statistic("min"), "amax": statistic("max"), "average": statistic("mean"),
    **{f"numpy.{name}": _along_an_axis(name) for name in ("mean", "std", "var", "min", "max", "sum", "ptp")},
    "numpy.amin": _along_an_axis("min"), "numpy.amax": _along_an_axis("max"),
}
_OF_A_SAMPLE = {"std": statistic("std", 1), "var": statistic("var", 1)}
_IN_DEGREES = {
    f"{name}d": lambda x, name=name: getattr(op, name)(x * _DEGREE) for name in ("sin", "cos", "tan")
}
JULIA: dict[str, Macro] = {
    **_OF_A_SAMPLE, **_IN_DEGREES, "sinc": _sinc, "log": lambda base, x: logarithm(x, base),
    "atan": lambda y, x: op.atan2(y, x), "minimum": statistic("min"), "maximum": statistic("max"),
    "log2_abs": lambda x: op.log2(abs(x)), "log10_abs": lambda x: op.log10(abs(x)),
    "log1p_abs": lambda x: op.log(abs(1 + x)), "acosh_abs": lambda x: op.acosh(abs(x) + 1),
}
MATLAB: dict[str, Macro] = {
    **_OF_A_SAMPLE, **_IN_DEGREES, "sinc": _sinc, "round": at_digits(_half_away),
    "mod": lambda a, m: op.where(op.eq(m, 0), a, op.mod(a, m)),
    "gammainc": lambda x, a: op.gammainc(a, x), "lambertw": lambda k, x: _lambertw(x, k),
    "normpdf": normal_density, "normcdf": normal_cdf,
    "nthroot": lambda x, n: op.where(op.mod(n - 1, 2), op.pow(x, 1 / n), op.sign(x) * op.powabs(x, 1 / n)),
}
EXCEL: dict[str, Macro] = {
    "log": lambda x, base=10: logarithm(x, base), "atan2": lambda x, y: op.atan2(y, x),
    "if": lambda test, then: op.where(test, then, 0),
    "iferror": lambda x, instead: op.where(is_finite(x), x, instead),
    "round": at_digits(lambda x: _half_away(_as_shown(x))),
    **dict.fromkeys(("trunc", "rounddown"), at_digits(lambda x: op.trunc(_as_shown(x)))),
    "floor": lambda x, step: op.floor(_as_shown(x / step)) * step,
    "ceiling": lambda x, step: op.ceil(_as_shown(x / step)) * step,
    "sum": _across("sum", op.add), "average": _across("mean", op.add, mean=True),
    "product": lambda a, b, *more: reduce(op.mul, more, a * b), "fact": lambda n: op.gamma(op.trunc(n) + 1),
    "stdev": _OF_A_SAMPLE["std"], "stdev.s": _OF_A_SAMPLE["std"], "stdev.p": statistic("std"),
    "var": _OF_A_SAMPLE["var"], "std": _OF_A_SAMPLE["std"],
    **{f"bessel{kind}": lambda x, n, kind=kind: bessel(kind, n, x) for kind in "jyik"},
    "norm.dist": lambda x, mean, sd, cumulative: op.where(
        cumulative, normal_cdf(x, mean, sd), normal_density(x, mean, sd)
    ),
}
_OTHER_ROWS = frozenset((
    "diff", "gradient", "cumsum", "cumprod", "convolve", "roll", "sort", "argsort", "argmax", "argmin",
    "median", "percentile", "quantile", "trapz", "trapezoid", "unique", "fft",
))
# fmt: on


def why_not(spelling: str) -> str | None:
    """The reason that a well-known function is refused, or None if it is no such function."""
    path = spelling.lower().split(".")
    if "random" in path or path[-1] in ("rand", "randn", "rnorm", "runif"):
        return "a model gives the same value every time, so it draws no random numbers"
    if path[-1] in _OTHER_ROWS:
        return "a row's value may depend on other rows only through mean, std, var, sum, min and max"
    if path == ["sinc"]:
        return "tools differ on it; write np.sinc for sin(πx)/(πx), or sin_over for sin(x)/x"
    return None
