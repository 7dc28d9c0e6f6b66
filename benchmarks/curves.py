"""Seeded curve-fitting problems in arbitrary units, each with the optimum that SciPy finds for it."""

import json
import re
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

Floats = NDArray[np.float64]
Model = Callable[[Floats, Floats], Floats]
Drawn = tuple[Floats, list[float]]

# Each takes complex arguments too, which is how `_optimum` differentiates.
_NAMES = {name: getattr(np, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "where", "pi")}
_NAMES |= {"atan": np.arctan, "max": np.maximum, "min": np.minimum, "erf": special.erf, "erfc": special.erfc}
# A complex step through an infinite cosh would give NaN.
_NAMES["cosh"] = lambda z: np.cosh(np.where(abs(z.real) < 300, z, 300))


class Curve(NamedTuple):
    """A problem. `x` is rows × features, `theta` and `sse` are the optimum's, and `truth` made the data."""

    family: str
    expression: str
    x: Floats
    y: Floats
    theta: Floats
    sse: float
    truth: Floats | None = None


class Draw:
    """The random choices of one problem. `dx` is the size of x's span, and `dy` the size of y.

    `noise` is the range of the noise's size, as a share of the curve's height.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.noise = rng, (0.005, 0.03)
        self.rows = round(self.log(20, 200))
        self.dx, self.dy = self.unit(), self.unit()

    def __call__(self, low: float, high: float) -> float:
        return self.rng.uniform(low, high)

    def log(self, low: float, high: float) -> float:
        return float(np.exp(self(np.log(low), np.log(high))))

    def signed(self, low: float, high: float) -> float:
        return self(low, high) * self.rng.choice([-1, 1])

    def unit(self) -> float:
        return self.log(1e-6, 1e6)

    def baseline(self) -> float:
        return self.signed(0.1, 1) * self.dy

    def origin(self) -> float:
        """Where x begins: at 0, or far from it in years, nanometres or Unix seconds, which sets `dx`."""
        choices = [
            (0, self.dx),
            (0, self.dx),
            (self(1900, 1980), self(20, 60)),
            (self(400, 900), self.log(5, 100)),
            (self(1.5e9, 1.8e9), self.log(1e4, 1e7)),
        ]
        origin, self.dx = choices[self.rng.integers(len(choices))]
        return origin

    def x(self, low: float = 0, high: float = 1, rows: int = 0) -> Floats:
        """Even or irregular points, at least `rows` of them. The ends are in units of `dx`."""
        self.rows = max(self.rows, rows)
        if self(0, 1) < 0.7:
            return self.dx * np.linspace(low, high, self.rows)
        return self.dx * np.sort(self.rng.uniform(low, high, self.rows))

    def log_x(self, low: float, high: float, rows: int = 0) -> Floats:
        self.rows = max(self.rows, rows)
        return self.dx * np.geomspace(low, high, self.rows)

    def beside(self, x: Floats, low: float, high: float) -> Floats:
        """`x` and a second feature, which takes five levels."""
        return np.column_stack([x, self.rng.choice(np.linspace(low, high, 5), len(x))])


class Family(NamedTuple):
    """A model, and how to draw its x and its generating values."""

    name: str
    expression: str
    draw: Callable[[Draw], Drawn]


def family(families: list[Family], expression: str) -> Callable[[Callable[[Draw], Drawn]], Family]:
    """A decorator that adds a family to the list, named after the function that draws it."""

    def add(draw: Callable[[Draw], Drawn]) -> Family:
        families.append(Family(draw.__name__.replace("_", " "), expression, draw))
        return families[-1]

    return add


FAMILIES: list[Family] = []


@family(FAMILIES, "t0*x0*exp(-t1*x0)")
def ricker_recruitment(d: Draw) -> Drawn:
    return d.x(), [d.dy / d.dx, d(2, 7) / d.dx]


@family(FAMILIES, "t0/(x0^5*(exp(t1/x0) - 1))")
def planck_spectrum(d: Draw) -> Drawn:
    return d.x(0.08, 1), [d.dy * d.dx**5, d(0.8, 2.5) * d.dx]


@family(FAMILIES, "t0*exp(-(x0/t1)^t2)")
def stretched_exponential(d: Draw) -> Drawn:
    return d.log_x(1e-4, 1), [d.dy, d.log(0.01, 0.2) * d.dx, d(0.35, 0.9)]


@family(FAMILIES, "t0*x0/(t1 + x0 + x0^2/t2)")
def substrate_inhibition(d: Draw) -> Drawn:
    return d.log_x(1e-3, 1), [d.dy, d.log(0.01, 0.05) * d.dx, d.log(0.1, 0.5) * d.dx]


@family(FAMILIES, "t0*t1/(t1 - t2)*(exp(-t2*x0) - exp(-t1*x0))")
def oral_dose(d: Draw) -> Drawn:
    return d.x(), [d.dy, d(10, 30) / d.dx, d(1.5, 4) / d.dx]


@family(FAMILIES, "t0*x0^(-t1)*exp(-x0/t2)")
def power_law_with_cut_off(d: Draw) -> Drawn:
    index = d(0.2, 0.8)
    return d.log_x(0.01, 1), [d.dy * d.dx**index, index, d(0.1, 0.4) * d.dx]


@family(FAMILIES, "t0*(t1 - x0)^t2")
def critical_law(d: Draw) -> Drawn:
    exponent = d(0.2, 0.6)
    return d.x(d(0.3, 0.9), 0.995), [d.dy / d.dx**exponent, d.dx, exponent]


@family(FAMILIES, "t0/sqrt((t1^2 - x0^2)^2 + (t2*x0)^2)")
def driven_resonance(d: Draw) -> Drawn:
    return d.x(0.1, 1, 60), [d.dy * d.dx**2, d(0.3, 0.8) * d.dx, d.log(0.02, 0.12) * d.dx]


@family(FAMILIES, "t0*x0/(t1*(1 + x1/t2) + x0)")
def competitive_inhibition(d: Draw) -> Drawn:
    dose = d.unit()
    return d.beside(d.log_x(0.01, 1), 0, dose), [d.dy, d.log(0.03, 0.2) * d.dx, d(0.1, 0.6) * dose]


@family(FAMILIES, "t0 + t1*erf((x0 - t2)/t3)")
def knife_edge(d: Draw) -> Drawn:
    origin = d.origin()
    step = [d.signed(0.5, 1) * d.dy, origin + d(0.25, 0.75) * d.dx, d(0.05, 0.2) * d.dx]
    return origin + d.x(), [d.baseline(), *step]


@family(FAMILIES, "t0 + t1*(x0 - t2) + t3*max(x0 - t2, 0)")
def broken_stick(d: Draw) -> Drawn:
    origin, slope = d.origin(), d.dy / d.dx
    knot = origin + d(0.25, 0.75) * d.dx
    return origin + d.x(), [d.baseline(), d.signed(0.2, 1) * slope, knot, d.signed(1, 3) * slope]


@family(FAMILIES, "t0*x0^t1*exp(-t2/x1) + t3")
def creep_rate(d: Draw) -> Drawn:
    exponent, barrier = d(1.5, 4), d(3000, 9000)
    amplitude = d.dy * np.exp(barrier / 900) / d.dx**exponent
    return d.beside(d.x(0.3, 1, 30), 700, 900), [amplitude, exponent, barrier, d(0.05, 0.2) * d.dy]


@family(FAMILIES, "(t0 + t1*x0 + t2*x0^2)/(1 + t3*x0 + t4*x0^2)")
def rational_function(d: Draw) -> Drawn:
    square = d(4, 12)
    above = [d(0.3, 1) * d.dy, -d(3, 8) * d.dy / d.dx, d(3, 12) * d.dy / d.dx**2]
    return d.x(rows=30), [*above, -d(0.8, 1.6) * np.sqrt(square) / d.dx, square / d.dx**2]


@family(FAMILIES, "t0*(t1 + (x0 - t2)/t3)^2/(1 + ((x0 - t2)/t3)^2) + t4")
def fano_line(d: Draw) -> Drawn:
    origin = d.origin()
    line = [d.dy, d.signed(0.5, 3), origin + d(0.3, 0.7) * d.dx, d(0.03, 0.1) * d.dx]
    return origin + d.x(rows=50), [*line, d(0.5, 3) * d.dy]


@family(FAMILIES, "t0 + t1*x0 + t2*sin(2*pi*x0/t3 + t4)")
def cycle_on_a_trend(d: Draw) -> Drawn:
    trend = [d.baseline(), d.signed(1, 4) * d.dy / d.dx]
    return d.x(rows=60), [*trend, d(0.3, 1) * d.dy, d.dx / d(3, 12), d.signed(0.5, 3)]


@family(FAMILIES, "t0*(t1/(1 + ((x0 - t2)/t3)^2) + (1 - t1)*exp(-log(2)*((x0 - t2)/t3)^2)) + t4 + t5*x0")
def pseudo_voigt_on_a_slope(d: Draw) -> Drawn:
    origin, slope = d.origin(), d.signed(0.1, 0.4) * d.dy / d.dx
    peak = [d.dy, d(0.3, 0.8), origin + d(0.3, 0.7) * d.dx, d(0.03, 0.08) * d.dx]
    return origin + d.x(rows=60), [*peak, d.baseline() - slope * origin, slope]


@family(FAMILIES, "t0 + t1*(1/(1 + exp(-(x0 - t2)/t3)) - 1/(1 + exp(-(x0 - t4)/t5)))")
def growing_season(d: Draw) -> Drawn:
    origin = d.origin()
    rise = [origin + d(0.2, 0.4) * d.dx, d(0.02, 0.05) * d.dx]
    fall = [origin + d(0.6, 0.8) * d.dx, d(0.02, 0.06) * d.dx]
    return origin + d.x(rows=40), [d.baseline(), d.dy, *rise, *fall]


@family(FAMILIES, "t0*sin(t1*x0 + t2) + t3*sin(t4*x0 + t5) + t6")
def two_tones(d: Draw) -> Drawn:
    slow = d(10, 35) / d.dx
    fast = [d(0.3, 1) * d.dy, d(1.4, 2.8) * slow, d.signed(0.5, 3)]
    return d.x(rows=100), [d.dy, slow, d.signed(0.5, 3), *fast, d.baseline()]


@family(FAMILIES, "t0*exp(-x0/t1) + t2*exp(-x0/t3)*cos(t4*x0 + t5) + t6 + t7*x0")
def ringing_on_a_transient(d: Draw) -> Drawn:
    ringing = [d(0.3, 0.8) * d.dy, d(0.2, 0.6) * d.dx, d(30, 80) / d.dx, d.signed(0.5, 3)]
    drift = [d.baseline(), d.signed(0.2, 0.6) * d.dy / d.dx]
    return d.x(rows=100), [d.dy, d(0.06, 0.2) * d.dx, *ringing, *drift]


@family(FAMILIES, "t0*exp(-((x0 - t1)/t2)^2/2) + t3*exp(-((x0 - t4)/t5)^2/2) + t6*exp(-((x0 - t7)/t8)^2/2)")
def three_gaussians(d: Draw) -> Drawn:
    origin, theta = d.origin(), []
    for place in (0.25, 0.5, 0.75):
        theta += [d(0.3, 1) * d.dy, origin + (place + d(-0.06, 0.06)) * d.dx, d(0.025, 0.07) * d.dx]
    return origin + d.x(rows=80), theta


@cache
def model(expression: str) -> Model:
    """The expression as a NumPy function of theta and x. The text is run as Python, so it must be trusted."""
    source = re.sub(r"\bt(\d+)\b", r"t[\1]", expression.replace("^", "**"))
    source = re.sub(r"\bx(\d+)\b", r"x[:, \1]", source)
    return eval(f"lambda t, x: {source}", {"__builtins__": {}} | _NAMES)


@np.errstate(all="ignore")
def sse_at(curve: Curve, theta: Floats) -> float:
    """The sum of squared residuals by NumPy, or infinity where the model is undefined."""
    sse = float(np.sum((model(curve.expression)(np.asarray(theta, float), curve.x) - curve.y) ** 2))
    return sse if np.isfinite(sse) else np.inf


@np.errstate(all="ignore")
def _optimum(function: Model, x: Floats, y: Floats, truth: Floats) -> Floats | None:
    """The optimum next to the generating values, or None if the fit runs off or does not converge.

    The unknowns are multiples of those values. The Jacobian is by complex steps, since a finite difference
    in a timestamp is no small part of a peak's width.
    """
    size, steps = np.ptp(y), 1e-30j * np.eye(len(truth))

    def residuals(multiples: Floats) -> Floats:
        return (function(truth * multiples, x) - y) / size

    def jacobian(multiples: Floats) -> Floats:
        return np.column_stack([residuals(multiples + step).imag * 1e30 for step in steps])

    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "x_scale": "jac", "max_nfev": 300}
    fit = optimize.least_squares(residuals, np.ones(len(truth)), jacobian, method="lm", **tight)
    if not (fit.success and np.isfinite(fit.jac).all() and np.abs(np.log(fit.x)).max() < np.log(5)):
        return None
    # This much of the sum of squares is what a Gauss-Newton step would still take off.
    left = np.sum((np.linalg.qr(fit.jac).Q.T @ fit.fun) ** 2)
    return truth * fit.x if left < 1e-10 * np.sum(fit.fun**2) else None


def _curve(family: Family, rng: np.random.Generator) -> Curve:
    function = model(family.expression)
    for _ in range(100):
        x, values = family.draw(draw := Draw(rng))
        x, truth = x.reshape(len(x), -1), np.array(values, float)
        exact = function(truth, x)
        y = exact + rng.uniform(*draw.noise) * np.ptp(exact) * rng.standard_normal(len(x))
        if (theta := _optimum(function, x, y, truth)) is not None:
            sse = float(np.sum((function(theta, x) - y) ** 2))
            return Curve(family.name, family.expression, x, y, theta, sse, truth)
    raise RuntimeError(f"No draw of {family.name} has an optimum near its generating values")


def curves(families: Sequence[Family], each: int, seed: int) -> list[Curve]:
    """`each` problems of every family. A problem depends only on its family, its number and the seed."""
    return [
        _curve(family, np.random.default_rng([seed, zlib.crc32(family.name.encode()), number]))
        for family in families
        for number in range(each)
    ]


def shared_curves(folder: str | Path) -> list[Curve]:
    """The problems of `cases/curves.jsonl` under the folder."""
    found = []
    for case in map(json.loads, Path(folder, "cases/curves.jsonl").read_text().splitlines()):
        x, y, theta = (np.array(case[key], float) for key in ("x", "y", "theta"))
        found.append(Curve(case["name"], case["expression"], x.reshape(len(y), -1), y, theta, case["sse"]))
    return found


def _with_entry(theta: Floats, index: int, value: float) -> Floats:
    changed = theta.copy()
    changed[index] = value
    return changed


@np.errstate(all="ignore")
def amplitudes(curve: Curve) -> list[int]:
    """The entries of theta in each of which the model is linear."""
    function, found = model(curve.expression), []
    for index, value in enumerate(curve.theta):
        low, middle, high = (
            function(_with_entry(curve.theta, index, factor * value), curve.x) for factor in (-1.5, 1, 3.5)
        )
        if np.abs(low - 2 * middle + high).max() < 1e-9 * np.abs(high - low).max():
            found.append(index)
    return found


def rough_starts(curve: Curve, rng: np.random.Generator) -> dict[str, Floats]:
    """The optimum spoiled in four ways, by name, or in three if the model has no amplitude.

    The model may be undefined at a start, as it may at a user's.
    """
    theta, count = curve.theta, len(curve.theta)
    starts = {
        "one entry 0": _with_entry(theta, rng.integers(count), 0),
        "one entry 1": _with_entry(theta, rng.integers(count), 1),
    }
    if linear := amplitudes(curve):
        index = rng.choice(linear)
        factor = 10 ** (rng.uniform(2, 3) * rng.choice([-1, 1]))
        starts["an amplitude far off"] = _with_entry(theta, index, factor * theta[index])
    return starts | {"all off by up to 30%": theta * rng.uniform(0.7, 1.3, count)}
