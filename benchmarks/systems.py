"""Systems to fit: ODEBench's, six real problems, and generated ones with hidden states in random units."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import odeint

REAL = "boarding_school", "cops_gasoil", "cops_marine", "cops_methanol", "cops_pinene", "lynx_hare"
FUNCTIONS = {name: getattr(np, name) for name in ("exp", "log", "sin", "cos", "tanh", "sqrt", "abs")}
FUNCTIONS |= {"cot": lambda x: 1 / np.tan(x), "Abs": np.abs}


class System(NamedTuple):
    """Rates and initial values by state, outputs by target, and a `theta` by name. All texts are Python."""

    name: str
    rates: dict[str, str]
    initials: dict[str, Any]
    outputs: dict[str, str]
    theta: dict[str, float]
    times: np.ndarray
    observed: np.ndarray | None = None

    @property
    def text(self) -> str:
        lines = [f"d{state}/dt = {rate}" for state, rate in self.rates.items()]
        lines += [f"{state}(0) = {value}" for state, value in self.initials.items()]
        return "\n".join(lines + [f"{name} = {text}" for name, text in self.outputs.items() if name != text])

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {"time": self.times, **dict(zip(self.outputs, self.observed.T, strict=True))}

    def solved(self, theta: Any = None, tolerance: float = 1e-11) -> np.ndarray:
        """The outputs by SciPy's LSODA, as a column each."""
        names = FUNCTIONS | (self.theta if theta is None else dict(zip(self.theta, theta, strict=True)))
        rates = eval(f"lambda {', '.join(self.rates)}, t: [{', '.join(self.rates.values())}]", names)
        first = np.array([eval(str(value), names) for value in self.initials.values()], float)
        least = 1e-6 * tolerance * abs(first[first != 0]).min(initial=1)
        path = odeint(
            lambda y, t: rates(*y, t), first, [0, *self.times], rtol=tolerance, atol=least, mxstep=10**5
        )
        states = dict(zip(self.rates, path[1:].T, strict=True))
        return np.column_stack([eval(text, names, states) for text in self.outputs.values()])

    def with_noise(self, share: float, rng: np.random.Generator) -> "System":
        """Observe it, with noise of this share of each target's root mean square."""
        exact = self.solved()
        return self._replace(
            observed=exact + share * np.sqrt((exact**2).mean(axis=0)) * rng.normal(size=exact.shape)
        )


def odebench(shared: Path) -> Iterator[System]:
    """Those that have parameters, from their first initial values."""
    for case in json.loads((shared / "reference/ode/odebench.json").read_text())["systems"]:
        states, rates = (
            case["states"],
            [rate.replace("^", "**").replace("Abs", "abs") for rate in case["rhs"]],
        )
        if case["parameters"]:
            yield System(
                f"{case['id']}",
                dict(zip(states, rates, strict=True)),
                dict(zip(states, case["initial"][0], strict=True)),
                {state: state for state in states},
                case["parameters"],
                np.linspace(0, 10, 150),
            )


def real(shared: Path, name: str) -> tuple[System, dict[str, Any]]:
    """A problem at its best theta, and all that its file says."""
    case = json.loads((shared / f"reference/ode/{name}.json").read_text())
    states, theta = case["states"], case.get("truth") or case["recomputed"]["theta"]
    rates, initials = (dict(zip(states, case[field], strict=True)) for field in ("rhs", "initial"))
    data = np.array(case["times"], float), np.array(case["observations"], float)
    return System(name, rates, initials, {state: state for state in case["observed"]}, theta, *data), case


def _family(equations: str, outputs: str, span: float, **parameters: tuple[float, str]) -> tuple[Any, ...]:
    """`equations` are "state: rate: initial". A parameter has a usual value, and a unit in T, X and Y."""
    parts = [line.split(": ") for line in equations.split("; ")]
    shown = dict(output.split(": ") for output in outputs.split("; "))
    return {s: rate for s, rate, _ in parts}, {s: first for s, _, first in parts}, shown, span, parameters


HIDDEN = {
    "epidemic": _family(
        "S: -b*S*I: n; I: b*S*I - g*I: i",
        "I: I",
        30,
        b=(0.8, "1/T/X"),
        g=(0.2, "1/T"),
        n=(1, "X"),
        i=(0.005, "X"),
    ),
    "oral dose": _family(
        "G: -a*G: d; C: a*G - k*C: 0", "C: C", 24, a=(1.2, "1/T"), k=(0.15, "1/T"), d=(10, "X")
    ),
    "two compartments": _family(
        "C: -(k + p)*C + q*P: d; P: p*C - q*P: 0",
        "C: C",
        24,
        k=(0.3, "1/T"),
        p=(0.8, "1/T"),
        q=(0.3, "1/T"),
        d=(5, "X"),
    ),
    "spring": _family("y: v: a; v: -k*y - c*v: 0", "y: y", 20, a=(1, "X"), k=(4, "1/T/T"), c=(0.2, "1/T")),
    "prey alone": _family(
        "H: a*H - L*H: h; L: d*H*L - c*L: l",
        "H: H",
        25,
        a=(0.6, "1/T"),
        c=(0.8, "1/T"),
        d=(0.03, "1/T/X"),
        h=(30, "X"),
        l=(0.15, "1/T"),
    ),
    "enzyme": _family(
        "S: -v*S/(m + S): s; P: v*S/(m + S) - k*P: 0",
        "P: P",
        30,
        v=(1, "X/T"),
        m=(3, "X"),
        k=(0.1, "1/T"),
        s=(10, "X"),
    ),
}
OTHER_HIDDEN = {
    "latent epidemic": _family(
        "S: -b*S*I: 1; E: b*S*I - s*E: 0; I: s*E - g*I: 0.001",
        "cases: r*I",
        100,
        b=(0.6, "1/T"),
        s=(0.3, "1/T"),
        g=(0.15, "1/T"),
        r=(1, "X"),
    ),
    "chemostat": _family(
        "B: m*B*S/(k + S): b; S: -m*B*S/(k + S): s",
        "B: B",
        20,
        m=(0.6, "1/T"),
        k=(2, "X"),
        b=(0.1, "X"),
        s=(8, "X"),
    ),
    "pendulum": _family(
        "u: w: a; w: -g*sin(u) - c*w: 0",
        "x: l*sin(u)",
        12,
        a=(1, "1"),
        g=(6, "1/T/T"),
        c=(0.25, "1/T"),
        l=(1, "X"),
    ),
    "van der Pol": _family(
        "y: v: a; v: (m - n*y*y)*v - k*y: 0",
        "y: y",
        25,
        a=(0.5, "X"),
        m=(1, "1/T"),
        n=(1, "1/T/X/X"),
        k=(1, "1/T/T"),
    ),
    "virus": _family(
        "U: -b*U*V: 1; F: b*U*V - d*F: 0; V: p*F - c*V: v",
        "V: V; dye: r*F",
        12,
        b=(0.05, "1/T/X"),
        d=(0.8, "1/T"),
        p=(200, "X/T"),
        c=(3, "1/T"),
        v=(0.1, "X"),
        r=(1, "Y"),
    ),
    "gene": _family(
        "M: 1/(1 + (P/k)**2) - d*M: 0; P: s*M - e*P: 0",
        "P: P",
        40,
        k=(1, "X"),
        d=(0.3, "1/T"),
        s=(1, "X/T/T"),
        e=(0.15, "1/T"),
    ),
}


def hidden(families: dict[str, tuple[Any, ...]], each: int, rng: np.random.Generator) -> Iterator[System]:
    """Each family in random units, with its parameters off their usual values, on 80 rows with 2% noise."""
    for name, (rates, initials, outputs, span, parameters) in families.items():
        for _ in range(each):
            units = dict(zip("TXY", 10 ** rng.uniform(-4, 4, 3), strict=True))
            theta = {
                parameter: value * rng.lognormal(0, 0.25) * eval(unit, {}, units)
                for parameter, (value, unit) in parameters.items()
            }
            times = np.linspace(0, span * units["T"], 81)[1:]
            yield System(name, rates, initials, outputs, theta, times).with_noise(0.02, rng)


def candidates(count: int, like: System, rng: np.random.Generator) -> Iterator[System]:
    """Random systems for another's data, as a search would try them: sums of small products."""
    states = list(like.rates)
    factors = [*states, *states, *(f"{name}({state})" for name in ("sin", "tanh") for state in states)]
    for _ in range(count):
        numbers = iter(range(100))
        rates = {
            state: " + ".join(
                "*".join([f"c{next(numbers)}", *rng.choice(factors, rng.integers(1, 3))])
                for _ in range(rng.integers(1, 4))
            )
            for state in states
        }
        names = re.findall(r"c\d+", " ".join(rates.values()))
        yield like._replace(rates=rates, theta=dict(zip(names, rng.normal(0, 0.3, len(names)), strict=True)))
