"""R's own functions: its distributions and self-starting models, and calls whose arguments have names."""

import inspect
import math
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce

from srgrad_engine.errors import InvalidExpression, quoted
from srgrad_engine.operators.terms import CONST, Term, Value, as_term, op
from srgrad_engine.parsing.macros import (
    Macro,
    OverRows,
    at_digits,
    bessel,
    literal,
    logarithm,
    require_signature,
    statistic,
)

# A call with names is rewritten so that they follow the function's own, each after this letter.
NAMED = "ǂ"
_NAME = r"[^\W\d][\w.]*+"
_MARKS = re.compile(
    rf"`[^`]*+`?|(?P<call>(?<![\w.]){_NAME})?\s*+\(|[),]|(?P<name>(?<![\w.]){_NAME})\s*+=(?!=)"
)


def _flag(value: Value, name: str) -> bool:
    if as_term(value).head != CONST:
        raise InvalidExpression(f"{name} must be written as TRUE or FALSE")
    return bool(literal(value))


def _round(x: Term, digits: Term | None = None) -> Term:
    """Round as R does: to the nearer of the decimals below and above, as floats; at a tie the even one."""
    if digits is None:
        return op.round(x)
    below, above = (at_digits(rounding)(x, digits) for rounding in (op.floor, op.ceil))
    odd = op.mod(op.floor(x * 10.0 ** int(literal(digits) or 0)), 2)
    return op.where(op.where(op.eq(x - below, above - x), odd, x - below > above - x), above, below)


def _over_all(name: str) -> OverRows:
    """`max` and `min`, which take the rows of all their operands together."""
    return OverRows(
        lambda rows, x, *more, na_rm=0: reduce(getattr(op, name), [rows.of(name, a) for a in (x, *more)])
    )


def _of_a_column(name: str, lost: int) -> OverRows:
    return OverRows(lambda rows, x, *, na_rm=0: statistic(name, lost).function(rows, x))


def _parallel(name: str) -> Callable[..., Term]:
    return lambda x, *more, na_rm=0: reduce(getattr(op, "f" * _flag(na_rm, "na.rm") + name), more, x)


def _density(logs: Term, log: Value, inside: Term | None = None) -> Term:
    """A density from its logarithm, which holds only `inside` its support."""
    value, outside = (logs, op.div(-1, 0)) if _flag(log, "log") else (op.exp(logs), as_term(0))
    return value if inside is None else op.where(inside, value, outside)


def _probability(below: Term, above: Term, lower_tail: Value, log_p: Value) -> Term:
    tail = below if _flag(lower_tail, "lower.tail") else above
    return op.log(tail) if _flag(log_p, "log.p") else tail


def _dnorm(x: Term, mean: Value = 0, sd: Value = 1, log: Value = 0) -> Term:
    exponent, width = -0.5 * op.square((x - mean) / sd), math.sqrt(2 * math.pi) * sd
    return exponent - op.log(width) if _flag(log, "log") else op.exp(exponent) / width


def _pnorm(q: Term, mean: Value = 0, sd: Value = 1, lower_tail: Value = 1, log_p: Value = 0) -> Term:
    miss = mean - q if _flag(lower_tail, "lower.tail") else q - mean
    return op.log_ndtr(-miss / sd) if _flag(log_p, "log.p") else 0.5 * op.erfc(miss / (math.sqrt(2) * sd))


def _plogis(q: Term, location: Value = 0, scale: Value = 1, lower_tail: Value = 1, log_p: Value = 0) -> Term:
    z = (q - location if _flag(lower_tail, "lower.tail") else location - q) / scale
    return -op.softplus(-z) if _flag(log_p, "log.p") else op.sigmoid(z)


def _dlogis(x: Term, location: Value = 0, scale: Value = 1, log: Value = 0) -> Term:
    z = (x - location) / scale
    return _density(-op.softplus(z) - op.softplus(-z) - op.log(scale), log)


def _qlogis(p: Term, location: "Value | None" = None, scale: "Value | None" = None) -> Term:
    odds = op.log(p) - op.log1p(-p)
    odds = odds if scale is None else scale * odds
    return odds if location is None else location + odds


def _dlnorm(x: Term, meanlog: Value = 0, sdlog: Value = 1, log: Value = 0) -> Term:
    return _density(_dnorm(op.log(x), meanlog, sdlog, 1) - op.log(x), log, x > 0)


def _plnorm(q: Term, meanlog: Value = 0, sdlog: Value = 1, lower_tail: Value = 1, log_p: Value = 0) -> Term:
    below = op.where(q > 0, _pnorm(op.log(q), meanlog, sdlog), 0)
    return _probability(below, op.where(q > 0, _pnorm(op.log(q), meanlog, sdlog, 0), 1), lower_tail, log_p)


def _by_hazard(hazard: Term, lower_tail: Value, log_p: Value) -> Term:
    return _probability(-op.expm1(-hazard), op.exp(-hazard), lower_tail, log_p)


def _dweibull(x: Term, shape: Term, scale: Value = 1, log: Value = 0) -> Term:
    logs = op.log(shape / scale) + op.chain(shape - 1, op.log(x / scale))
    return _density(logs - op.pow(x / scale, shape), log, x >= 0)


def _pweibull(q: Term, shape: Term, scale: Value = 1, lower_tail: Value = 1, log_p: Value = 0) -> Term:
    return _by_hazard(op.where(q > 0, op.pow(q / scale, shape), 0), lower_tail, log_p)


def _rate(rate: "Value | None", scale: "Value | None") -> Value:
    if rate is not None and scale is not None:
        raise InvalidExpression("give rate or scale, and not both")
    return op.recip(scale) if scale is not None else 1 if rate is None else rate


def _dgamma(
    x: Term, shape: Term, rate: Term | None = None, scale: Term | None = None, log: Value = 0
) -> Term:
    per = _rate(rate, scale)
    return _density(
        op.chain(shape - 1, op.log(per * x)) - per * x - op.lgamma(shape + 1) + op.log(shape) + op.log(per),
        log,
        x >= 0,
    )


def _pgamma(
    q: Term,
    shape: Term,
    rate: Term | None = None,
    scale: Term | None = None,
    lower_tail: Value = 1,
    log_p: Value = 0,
) -> Term:
    x = op.max(q, 0) * _rate(rate, scale)
    return _probability(op.gammainc(shape, x), op.gammaincc(shape, x), lower_tail, log_p)


def _dcauchy(x: Term, location: Value = 0, scale: Value = 1, log: Value = 0) -> Term:
    value = 1 / (math.pi * scale * (1 + op.square((x - location) / scale)))
    return op.log(value) if _flag(log, "log") else value


def _pcauchy(q: Term, location: Value = 0, scale: Value = 1, lower_tail: Value = 1, log_p: Value = 0) -> Term:
    below, above = (op.atan2(scale, miss) / math.pi for miss in (location - q, q - location))
    return _probability(below, above, lower_tail, log_p)


def _scaled_bessel(kind: str, x: Term, nu: Term, expon_scaled: Value = 0) -> Term:
    return bessel(kind, nu, x, _flag(expon_scaled, "expon.scaled"))


def _decay(log_rate: Term, time: Term) -> Term:
    return op.exp(-op.exp(log_rate) * time)


# By their names in lower case. Their arguments have R's own names, with _ for a point.
# fmt: off
FUNCTIONS: dict[str, Macro] = {
    "min": _over_all("min"), "max": _over_all("max"), "pmin": _parallel("min"), "pmax": _parallel("max"),
    "mean": _of_a_column("mean", 0), "sum": _of_a_column("sum", 0),
    "sd": _of_a_column("std", 1), "var": _of_a_column("var", 1),
    "round": _round, "log": lambda x, base=None: op.log(x) if base is None else logarithm(x, base),
    "ifelse": lambda test, yes, no: op.where(test, yes, no), "atan2": lambda y, x: op.atan2(y, x),
    "dnorm": _dnorm, "pnorm": _pnorm, "dlnorm": _dlnorm, "plnorm": _plnorm,
    "dlogis": _dlogis, "plogis": _plogis, "qlogis": _qlogis,
    "dexp": lambda x, rate=1, log=0: _density(op.log(rate) - rate * x, log, x >= 0),
    "pexp": lambda q, rate=1, lower_tail=1, log_p=0: _by_hazard(rate * op.max(q, 0), lower_tail, log_p),
    "dweibull": _dweibull, "pweibull": _pweibull, "dgamma": _dgamma, "pgamma": _pgamma,
    "dcauchy": _dcauchy, "pcauchy": _pcauchy,
    "besselj": lambda x, nu: bessel("j", nu, x), "bessely": lambda x, nu: bessel("y", nu, x),
    "besseli": partial(_scaled_bessel, "i"), "besselk": partial(_scaled_bessel, "k"),
    "ssasymp": lambda input, Asym, R0, lrc: Asym + (R0 - Asym) * _decay(lrc, input),
    "ssasympoff": lambda input, Asym, lrc, c0: Asym * (1 - _decay(lrc, input - c0)),
    "ssasymporig": lambda input, Asym, lrc: Asym * (1 - _decay(lrc, input)),
    "ssbiexp": lambda input, A1, lrc1, A2, lrc2: A1 * _decay(lrc1, input) + A2 * _decay(lrc2, input),
    "ssfol": lambda Dose, input, lKe, lKa, lCl: (
        Dose * op.exp(lKe + lKa - lCl) * (_decay(lKe, input) - _decay(lKa, input))
        / (op.exp(lKa) - op.exp(lKe))
    ),
    "ssfpl": lambda input, A, B, xmid, scal: A + (B - A) * op.sigmoid((input - xmid) / scal),
    "ssgompertz": lambda x, Asym, b2, b3: Asym * op.exp(-b2 * op.pow(b3, x)),
    "sslogis": lambda input, Asym, xmid, scal: Asym * op.sigmoid((input - xmid) / scal),
    "ssmicmen": lambda input, Vm, K: Vm * input / (K + input),
    "ssweibull": lambda x, Asym, Drop, lrc, pwr: Asym - Drop * _decay(lrc, op.pow(x, pwr)),
}
# fmt: on


def names_in_calls(text: str) -> dict[int, tuple[int, str]]:
    """The edits, as `Source` takes them, that move the names of arguments into those of their functions."""
    edits: dict[int, tuple[int, str]] = {}
    calls: list[tuple[re.Match[str], list[str]]] = []
    after = -1
    for mark in _MARKS.finditer(text):
        if mark[0][-1] == "(" and mark[0][0] != "`":
            calls.append((mark, [""]))
        elif calls and mark[0] == ",":
            calls[-1][1].append("")
        elif calls and mark[0] == ")":
            call, names = calls.pop()
            if any(names):
                edits[call.start()] = call.end(), NAMED.join([call["call"], *names]) + "("
        elif calls and mark["name"] and calls[-1][0]["call"] and not text[after : mark.start()].strip():
            calls[-1][1][-1], edits[mark.start()] = mark["name"].replace(".", "_"), (mark.end(), "")
        after = mark.end() if mark[0][-1] in "(," else len(text)
    return edits


def with_names(name: str, macro: Macro, names: Sequence[str]) -> Macro:
    """A macro whose operands have these names, or "" for none. They are matched as R matches them."""
    function = macro.function if isinstance(macro, OverRows) else macro

    def matched(*operands: object) -> Value:
        given = list(zip([""] * isinstance(macro, OverRows) + list(names), operands, strict=True))
        parameters = inspect.signature(function).parameters
        keywords = {}
        for keyword, operand in (pair for pair in given if pair[0]):
            known = (
                [keyword] if keyword in parameters else [own for own in parameters if own.startswith(keyword)]
            )
            if len(known) != 1 or known[0] in keywords:
                how = "twice" if len(known) == 1 else "for several" if known else "for none"
                raise InvalidExpression(
                    f"{quoted(keyword.replace('_', '.'))} stands {how} of the arguments of {name}"
                )
            keywords[known[0]] = operand
        rest, ordered = [operand for keyword, operand in given if not keyword], list[object]()
        for own, parameter in parameters.items():
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD and rest:
                ordered.append(keywords.pop(own) if own in keywords else rest.pop(0))
        require_signature(name, function, [*ordered, *rest], keywords)
        return function(*ordered, *rest, **keywords)

    return OverRows(matched) if isinstance(macro, OverRows) else matched
