"""Every operator and loss again, in mpmath, written from their definitions."""

import operator
from functools import partial

import mpmath as mp


def _real(function):
    def guarded(*operands):
        try:
            value = function(*operands)
        except (ZeroDivisionError, ValueError):
            return mp.nan
        return mp.nan if mp.im(value) else mp.mpf(mp.re(value))

    return guarded


def _truth(relation):
    return lambda *operands: int(bool(relation(*operands)))


def _voigt(x, sigma, gamma):
    z = (gamma - 1j * x) / (mp.sqrt(2) * sigma)
    return mp.re(mp.exp(z * z) * mp.erfc(z)) / (sigma * mp.sqrt(2 * mp.pi)) if mp.re(z) >= 0 else mp.nan


_SAME_NAME = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sqrt exp expm1 log log10 log1p erf erfc sign floor ceil atan2 gamma cot sec csc coth sech csch"  # noqa: E501
_DEFINITIONS = {
    **{name: getattr(mp, name) for name in _SAME_NAME.split()},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "mod")},
    **{name: _truth(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "div": operator.truediv,
    "pow": mp.power,
    "id": lambda a: a,
    "square": lambda a: a * a,
    "cube": lambda a: a**3,
    "recip": lambda a: 1 / a,
    "cbrt": lambda a: mp.sign(a) * mp.cbrt(abs(a)),
    "log2": lambda a: mp.log(a, 2),
    "exp2": lambda a: 2**a,
    # mpmath's erfc overflows an integer on the largest floats, where two terms of the series are exact.
    "erfcx": lambda a: mp.exp(a * a) * mp.erfc(a) if a < 1e10 else (1 - 0.5 / a**2) / (a * mp.sqrt(mp.pi)),
    "sigmoid": lambda a: 1 / (1 + mp.exp(-a)),
    "softplus": lambda a: mp.log1p(mp.exp(a)),
    "lgamma": lambda a: mp.re(mp.loggamma(a)),
    "round": mp.nint,
    "min": min,
    "max": max,
    "relu": lambda a: max(a, 0),
    "where": lambda c, a, b: a if c else b,
    "piece": lambda a, c, b: a if c else b,
    "sqrtabs": lambda a: mp.sqrt(abs(a)),
    "logabs": lambda a: mp.log(abs(a)),
    "powabs": lambda a, b: abs(a) ** b,
    "aq": lambda a, b: a / mp.sqrt(1 + b * b),
    "rem": lambda a, b: mp.sign(a) * (abs(a) % abs(b)),
    "heaviside": lambda a: 1 if a > 0 else 0 if a < 0 else 0.5,
    "and": _truth(lambda a, b: a and b),
    "or": _truth(lambda a, b: a or b),
    "not": _truth(lambda a: not a),
    "gplearn_div": lambda a, b: a / b if abs(b) > 0.001 else 1,
    "gplearn_inv": lambda a: 1 / a if abs(a) > 0.001 else 0,
    "gplearn_log": lambda a: mp.log(abs(a)) if abs(a) > 0.001 else 0,
    "protected_div": lambda a, b: a / b if b else 1,
    "safe_log": lambda a: mp.log(a) if a > 0 else mp.nan,
    "safe_log2": lambda a: mp.log(a, 2) if a > 0 else mp.nan,
    "safe_log10": lambda a: mp.log10(a) if a > 0 else mp.nan,
    "safe_log1p": lambda a: mp.log1p(a) if a > -1 else mp.nan,
    "safe_pow": mp.power,
    "safe_gamma": mp.gamma,
    "atanh_clip": lambda a: mp.atanh((a + 1) % 2 - 1),
    "cond": lambda a, b: b if a > 0 else 0,
    "positive_and": _truth(lambda a, b: a > 0 and b > 0),
    "positive_or": _truth(lambda a, b: a > 0 or b > 0),
    "fmin": min,
    "fmax": max,
    "hypot": mp.hypot,
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "sin_over": mp.sinc,
    "trunc": int,
    "floordiv": lambda a, b: mp.floor(a / b),
    "digamma": mp.digamma,
    "log_ndtr": lambda a: mp.log(mp.ncdf(a)) if a < 0 else mp.log1p(-mp.ncdf(-a)),
    "voigt_profile": _voigt,
    "lambertw": mp.lambertw,
    "lambertw_lower": lambda a: mp.lambertw(a, -1),
    "wrightomega": lambda a: mp.lambertw(mp.exp(a)),
    "dawsn": lambda a: mp.sqrt(mp.pi) / 2 * mp.exp(-a * a) * mp.erfi(a),
    "expi": mp.ei,
    "exp1": mp.e1,
    "gammainc": lambda a, x: mp.gammainc(a, 0, x, regularized=True) if min(a, x) > 0 else mp.nan,
    "gammaincc": lambda a, x: mp.gammainc(a, x, mp.inf, regularized=True) if min(a, x) > 0 else mp.nan,
    **{f"{kind}{n}": partial(getattr(mp, f"bessel{kind}"), n) for kind in "jyik" for n in (0, 1)},
    **{f"i{n}e": lambda a, n=n: mp.exp(-abs(a)) * mp.besseli(n, a) for n in (0, 1)},
    **{f"k{n}e": lambda a, n=n: mp.exp(a) * mp.besselk(n, a) for n in (0, 1)},
    "xor": _truth(lambda a, b: bool(a) != bool(b)),
}
OPERATORS = {name: _real(definition) for name, definition in _DEFINITIONS.items()}


def _soft(z):
    return z + mp.sqrt(z * z + mp.mpf("1e-10"))


def _mean(term):
    return lambda rows: mp.fsum(w * term(y, f) for y, f, w, _ in rows) / mp.fsum(w for _, _, w, _ in rows)


def _sum(term):
    return lambda rows: mp.fsum(w * term(y, f, sigma) for y, f, w, sigma in rows)


_mse = _mean(lambda y, f: (y - f) ** 2)


def _gaussian(rows):
    if rows[0][3] is None:
        return mp.fsum(w for _, _, w, _ in rows) / 2 * (mp.log(2 * mp.pi * _mse(rows)) + 1)
    return _sum(lambda y, f, sigma: ((y - f) ** 2 / sigma**2 + mp.log(2 * mp.pi * sigma**2)) / 2)(rows)


def _binomial(y, p, q):
    return -y * mp.log(p) - (1 - y) * mp.log(q)


# Each takes rows of (target, prediction, weight, sigma). huber has delta 0.5, and pinball tau 0.3.
LOSSES = {
    "mse": _mse,
    "sse": _sum(lambda y, f, _: (y - f) ** 2),
    "rmse": lambda rows: mp.sqrt(_mse(rows)),
    "mae": _mean(lambda y, f: abs(y - f)),
    "mape": _mean(lambda y, f: abs(y - f) / (abs(y) + mp.mpf("1e-8"))),
    "huber": _mean(lambda y, f: (y - f) ** 2 / 2 if abs(y - f) <= 0.5 else 0.5 * (abs(y - f) - 0.25)),
    "cauchy": _mean(lambda y, f: mp.log(1 + 4 * (y - f) ** 2) / 8),
    "soft_l1": _mean(lambda y, f: (mp.sqrt(1 + 4 * (y - f) ** 2) - 1) / 4),
    "pinball": _mean(lambda y, f: max(0.3 * (y - f), (mp.mpf(0.3) - 1) * (y - f))),
    "log10": _mean(lambda y, f: mp.log10(_soft(y) / _soft(f)) ** 2),
    "gaussian": _gaussian,
    "bernoulli": _sum(lambda y, f, _: mp.log1p(mp.exp(f)) - y * f),
    "poisson": _sum(lambda y, f, _: mp.exp(f) - y * f + mp.loggamma(y + 1)),
}
# These are not for just any model and target. Each is the term of a target, a model's value and α.
LIKELIHOODS = {
    "logit": lambda y, f, _: _binomial(y, 1 / (1 + mp.exp(-f)), 1 / (1 + mp.exp(f))),
    "probit": lambda y, f, _: _binomial(y, mp.ncdf(f), mp.ncdf(-f)),
    "cloglog": lambda y, f, _: _binomial(y, -mp.expm1(-mp.exp(f)), mp.exp(-mp.exp(f))),
    "identity": lambda y, f, _: _binomial(y, f, 1 - f),
    "negative_binomial": lambda y, f, alpha: (
        mp.loggamma(1 / alpha)
        + mp.loggamma(y + 1)
        - mp.loggamma(y + 1 / alpha)
        + (y + 1 / alpha) * mp.log1p(alpha * mp.exp(f))
        - y * (f + mp.log(alpha))
    ),
    "density": lambda y, f, _: -mp.log(f),
}


def derivative(function, point, index):
    """A central difference, at a precision that leaves 20 digits."""
    step = mp.mpf(10) ** -(mp.mp.dps // 3)
    moved = [
        [value + sign * step * (place == index) for place, value in enumerate(point)] for sign in (1, -1)
    ]
    return (function(moved[0]) - function(moved[1])) / (2 * step)


def value_and_gradient(function, point, digits=60):
    with mp.workdps(digits):
        point = [mp.mpf(value) for value in point]
        return float(function(point)), [float(derivative(function, point, at)) for at in range(len(point))]


def hessian(function, point):
    with mp.workdps(90):
        point, places = [mp.mpf(value) for value in point], range(len(point))
        return [
            [float(derivative(lambda p, j=j: derivative(function, p, j), point, i)) for j in places]
            for i in places
        ]


def value_of(postfix, arities, theta, row):
    """NaN if any part of the tree is undefined, or is too large or small for float64 to follow."""
    stack = []
    for token in postfix:
        if token in OPERATORS:
            stack[-arities[token] :] = [OPERATORS[token](*stack[-arities[token] :])]
        else:
            stack.append(
                mp.mpf(
                    token if isinstance(token, float) else (theta if token[0] == "t" else row)[int(token[1:])]
                )
            )
        if not abs(stack[-1]) < 1e4:
            return mp.nan
    return stack[0]
