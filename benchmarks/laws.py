"""How many laws the search finds, beside pyoperon's, for equal time on one core.

python -m benchmarks.laws [--noise 0.01] [--search srgrad|operon] feynman.json
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.measuring import CORES, serving, show
from benchmarks.operon import SETTINGS, operon_formulas
from srgrad import Client, Dataset
from srgrad.search import find_formulas

ROWS, SHORT = 500, 12
# Laws of other fields, on which the search was not tuned, with the range of each of x0, x1 and so on.
OTHER_LAWS = [
    ("x0*x1/(x2 + x1)", (1, 5), (0.1, 10), (0.5, 3)),  # Michaelis and Menten
    ("x0*exp(-x1/(8.314*x2))", (1, 10), (2000, 9000), (280, 400)),  # Arrhenius
    ("8.314*x0/(x1 - 0.04) - 3.6/x1**2", (0.5, 3), (0.3, 2)),  # van der Waals
    ("2*pi*sqrt(x0/x1)", (0.2, 3), (1, 25)),  # a pendulum
    ("x0**2*sin(2*x1)/x2", (1, 20), (0.1, 1.4), (1, 25)),  # a projectile's range
    ("x0*log(x1/x2)", (1, 5), (5, 20), (1, 4)),  # the rocket equation
    ("x0/(1 + exp(-x1*(x2 - 2)))", (1, 5), (0.5, 2), (0.1, 5)),  # logistic growth
    ("x0**3/(x1**3 + x0**3)", (0.2, 5), (0.5, 3)),  # Hill
    ("1.7*x0**0.3*x1**0.7", (1, 100), (1, 100)),  # Cobb and Douglas
    ("pi*x0*x1**4/(8*x2*x3)", (1, 5), (0.5, 2), (1, 3), (1, 9)),  # Poiseuille
    ("4*x0*((x1/x2)**12 - (x1/x2)**6)", (1, 3), (0.9, 1.1), (1.1, 2)),  # Lennard-Jones
    ("x0 + x1*x2**2/2 + 9.81*x1*x3", (1, 50), (0.5, 2), (1, 9), (0.1, 3)),  # Bernoulli
    ("sqrt(x0**2 + (x1*x2)**2)", (1, 5), (1, 3), (0.5, 3)),  # an impedance
    ("x0*(1 - exp(-x1/(x2*x3)))", (1, 9), (0.1, 5), (1, 3), (0.5, 2)),  # a charging capacitor
    ("x0*x1/(x0 + x1)", (1, 9), (1, 9)),  # a reduced mass
    ("x0*log(1 + x1/x2)", (1, 9), (1, 20), (0.5, 3)),  # a channel's capacity
    ("5.67*x0*(x1**4 - x2**4)", (0.2, 1), (2, 4), (1, 3)),  # Stefan and Boltzmann
    ("x0*exp(-0.3*x1)*cos(2*x1)", (1, 5), (0, 6)),  # a damped oscillation
    ("x0*x1*(1 - x1/x2)", (0.2, 2), (0.5, 9), (5, 12)),  # Verhulst
    ("x0 - x1**2/x2", (-3, 3), (-2, 2), (1, 4)),  # with features of either sign
]
_FUNCTIONS = {
    name: getattr(np, name) for name in ("exp", "log", "sqrt", "pi", "sin", "cos", "tanh", "arcsin", "arccos")
}


class Law(NamedTuple):
    """A formula in NumPy's syntax, and the range of each of its variables by name."""

    formula: str
    ranges: dict[str, tuple[float, float]]

    def rows(self, rng: np.random.Generator, wider: bool) -> np.ndarray:
        """The variables and then the law. A `wider` range is up to twice as wide, and keeps its signs."""
        columns = {}
        for name, (low, high) in self.ranges.items():
            more = wider * (high - low) / 2
            columns[name] = rng.uniform(
                max(low - more, low / 2) if low >= 0 else low - more, high + more, ROWS
            )
        with np.errstate(all="ignore"):
            rows = np.column_stack(
                [*columns.values(), eval(self.formula, _FUNCTIONS | {"ln": np.log}, columns)]
            )
        return rows[np.isfinite(rows[:, -1])]


def collections(feynman: Path) -> Iterator[tuple[str, list[Law]]]:
    laws = [
        Law(law["formula"], {each["name"]: (each["low"], each["high"]) for each in law["variables"]})
        for law in json.loads(feynman.read_text())
    ]
    yield "Feynman, used in tuning", laws[::2]
    yield "Feynman, the others", laws[1::2]
    yield (
        "Other laws",
        [Law(text, {f"x{at}": ends for at, ends in enumerate(ranges)}) for text, *ranges in OTHER_LAWS],
    )


def is_found(
    clean: Dataset, outside: np.ndarray, formula: str, nodes: int, refit: bool, **notation: Any
) -> bool:
    """Whether a formula is about as short as the law and, perhaps after a `refit`, right `outside`."""
    [simple] = clean.simplify([formula], literals="parameters", **notation)
    if simple.error or simple.nodes > 1.25 * nodes + 4:
        return False
    theta = clean.fit(simple.expression, simple.theta).theta if refit else simple.theta
    errors = abs(clean.predict(simple.expression, theta, outside[:, :-1]) / outside[:, -1] - 1)
    return bool(np.mean(errors < 1e-4) > 0.9)


def trial(client: Client, law: Law, seed: int, arguments: argparse.Namespace) -> tuple[int, bool, bool]:
    """The law's size, and whether it is the search's first choice, and whether it is on its front."""
    rng = np.random.default_rng(seed)
    rows, outside = law.rows(rng, False), law.rows(rng, True)
    clean, noisy = client.register(rows), rows.copy()
    noisy[:, -1] += arguments.noise * np.sqrt(np.mean(rows[:, -1] ** 2)) * rng.normal(size=len(rows))
    named = dict(zip([*law.ranges, "law"], rows.T, strict=True))
    [truth] = client.register(named, target="law", features=list(law.ranges)).simplify([law.formula])
    if arguments.search == "srgrad":
        front = find_formulas(client.register(noisy), seconds=arguments.seconds, seed=seed)
        formulas, notation = [one.formula for one in (front.best, *front.formulas)], {}
    else:
        formulas = operon_formulas(noisy, arguments.seconds, seed, **[*SETTINGS.values()][-1])
        notation = {"dialect": "operon"}
    found = [
        is_found(clean, outside, text, truth.nodes, arguments.noise > 0, **notation) for text in formulas
    ]
    return truth.nodes, found[0], any(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("feynman", type=Path)
    parser.add_argument("--search", choices=("srgrad", "operon"), default="srgrad")
    parser.add_argument("--noise", type=float, default=0, help="as a share of the target's root mean square")
    parser.add_argument("--seconds", type=int, default=5)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, CORES[:1])
    table = []
    with serving() as (_, client):
        for name, laws in collections(arguments.feynman):
            results = [trial(client, law, seed, arguments) for seed, law in enumerate(laws)]
            nodes, first, on_front = np.array(results).T
            short = nodes <= SHORT
            counts = first.sum(), on_front.sum(), short.sum(), first[short].sum(), on_front[short].sum()
            table.append((name, len(laws), *counts, " ".join(map(str, np.flatnonzero(1 - first)))))
    show(["Laws", "All", "Chosen", "On the front", "Short", "Chosen", "On the front", "Not chosen"], table)
