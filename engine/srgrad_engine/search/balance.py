"""Random starts for a system, of sizes that suit the data in any units.

The logarithms of the sizes of parameters and states are unknowns. Each term of a rate should change its state
within the time observed, the terms of a sum should be alike, and an output should be as large as its target.
Those are linear equations, which are solved with random errors.
"""

import math
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats
from srgrad_engine.compiler.systems import state_in
from srgrad_engine.operators.terms import CONST, PARAM, VAR, Term
from srgrad_engine.parsing.sharing import written
from srgrad_engine.search.observed import Observed

_POWERS: dict[str | int, float] = {
    "neg": 1,
    "abs": 1,
    "id": 1,
    "relu": 1,
    "square": 2,
    "cube": 3,
    "sqrt": 0.5,
    "recip": -1,
}
_ALIKE = "add", "sub", "min", "max", "hypot", "lt", "le", "gt", "ge"
# The usual size of an exponent.
_EXPONENT = 1.5
# The standard deviations, in natural logarithms, of what is known and of what no equation settles.
_KNOWN, _OPEN = 0.1, 2.5
_NEGATIVE = 0.25


class _Equation(NamedTuple):
    """A linear `form`, with its constant last, that is 0 within a `deviation`. A rate's may be larger."""

    form: Floats
    deviation: float
    of_a_rate: bool = False


class Balance:
    """The equations of one item's system. Entries that are not `guessed` have their own sizes."""

    def __init__(self, observed: Observed, guessed: Flags) -> None:
        system, self._observed, self._guessed = observed.system, observed, guessed
        self._unit = np.eye(len(guessed) + len(system.rates) + 1)
        self._equations: list[_Equation] = []
        self._sizes: dict[Term, Floats | None] = {}
        sizes = self._sizes
        for part in (*system.rates, *system.initials, *system.outputs):
            for term in written(part).terms:
                if term not in sizes:
                    sizes[term] = self._size(term)
        times = np.unique(np.append(observed.elapsed, 0))
        span = times[-1] - times[0] or 1.0
        # How much faster than the whole span a term may act, and still be seen.
        self._fastest = math.log(span / np.diff(times).min(initial=span))
        for state, (rate, initial) in enumerate(zip(system.rates, system.initials, strict=True)):
            own = self._unit[len(guessed) + state]
            self._equate(sizes[initial], own - 0.7 * self._unit[-1], 1.0 if initial.head == PARAM else 2.5)
            for term in _terms(rate):
                if system.discrete:
                    self._equate(sizes[term], own, 1.0)
                else:
                    self._equate(sizes[term], own + self._constant(1 / span), 1.0, True)
        for number, output in enumerate(system.outputs):
            linked = output.head == "log" and observed.one.loss.name == "poisson"
            self._equate(
                sizes[output.operands[0] if linked else output],
                self._of(observed.values[observed.which == number]),
                0.3,
            )
        for entry in np.flatnonzero(~guessed):
            self._equate(self._unit[entry], self._of(observed.one.thetas.values[entry : entry + 1]), _KNOWN)

    def _constant(self, size: float) -> Floats:
        found: Floats = math.log(size) * self._unit[-1]
        return found

    def _of(self, values: Floats) -> Floats | None:
        """The usual size of some numbers, unless they are all 0."""
        return self._constant(abs(values).mean()) if values.any() and np.isfinite(values).all() else None

    def _equate(
        self, one: Floats | None, other: Floats | None, deviation: float, of_a_rate: bool = False
    ) -> None:
        if one is not None and other is not None:
            self._equations.append(_Equation(one - other, deviation, of_a_rate))

    def _size(self, term: Term) -> Floats | None:
        """The logarithm of a term's size as a linear form, from its operands'. None if the term is 0."""
        state, one = state_in(term), self._constant(1)
        if state is not None or term.head == PARAM:
            found: Floats = self._unit[int(term.payload) if state is None else len(self._guessed) + state]
            return found
        if term.head in (CONST, VAR):
            rows, features = self._observed.rows, self._observed.held.features
            return self._of(
                features[int(term.payload), rows] if term.head == VAR else np.array([term.payload])
            )
        sizes = [self._sizes.get(operand) for operand in term.operands][term.head == "where" :]
        if term.head in (*_ALIKE, "where"):
            self._equate(sizes[0], sizes[1], 1.5)
            return one if term.head in _ALIKE[-4:] else sizes[0] if sizes[0] is not None else sizes[1]
        if sizes[0] is None or sizes[-1] is None:
            return None if term.head in ("mul", "div", *_POWERS) else one
        if term.head in ("mul", "div"):
            return sizes[0] + sizes[-1] if term.head == "mul" else sizes[0] - sizes[-1]
        if term.head == "pow":
            self._equate(sizes[-1], self._constant(_EXPONENT), 0.5)
            return sizes[0] * (term.operands[1].payload if term.operands[1].head == CONST else _EXPONENT)
        if term.head in _POWERS:
            return sizes[0] * _POWERS[term.head]
        self._equate(sizes[0], one, 1.2)
        return one

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw thetas, as rows. Half of them are positive throughout."""
        one, unknowns = self._observed.one, len(self._unit) - 1
        forms, deviations, of_rates = map(np.array, zip(*self._equations, strict=True))
        speeds = (
            self._fastest * rng.random((count, 1)) ** 1.5 + rng.normal(0, 0.2, (count, 1)) * self._fastest
        )
        scatter = 1 + of_rates * self._fastest / 8
        sides = (of_rates * speeds - forms[:, -1]) / deviations + scatter * rng.normal(
            size=(count, len(forms))
        )
        matrix = forms[:, :-1] / deviations[:, None]
        inverse = np.linalg.pinv(matrix, 1e-9)
        open_part = rng.normal(0, _OPEN, (count, unknowns)) @ (np.eye(unknowns) - inverse @ matrix)
        thetas = np.exp((sides @ inverse.T + open_part)[:, : len(self._guessed)].clip(-600, 600))
        thetas[count // 2 :] *= np.where(rng.random(thetas[count // 2 :].shape) < _NEGATIVE, -1, 1)
        thetas = np.where(one.limits.low >= 0, abs(thetas), thetas)
        return np.asarray(np.where(one.limits.high <= 0, -abs(thetas), thetas), np.float64)


def _terms(term: Term) -> list[Term]:
    """The terms of a sum."""
    found, waiting, seen = [], [term], set[Term]()
    while waiting:
        if (node := waiting.pop()) in seen:
            continue
        seen.add(node)
        if node.head in ("add", "sub", "neg"):
            waiting += node.operands
        else:
            found.append(node)
    return found
