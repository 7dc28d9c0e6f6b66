"""Choosing among equal optima: positive widths and amplitudes, phases near the data, like terms in order.

The tree suggests changes of theta that may leave the model as it is. One is made only where it keeps the
loss.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import SUM, Query
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS
from srgrad_engine.evaluation.evaluate import evaluate, rounding_losses
from srgrad_engine.evaluation.predict import column_values
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.losses.loss import MODEL
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.terms import PARAM, VAR, Term
from srgrad_engine.optimizers.roles import HELD, LINEAR, NONLINEAR
from srgrad_engine.population import Population, Repeated
from srgrad_engine.shape import Shape, shape_of, tree_of
from srgrad_engine.signals.parts import offsets_in, parts_of, sides

# How much a negative value counts against each kind of parameter. That of a shift or a phase does not.
_AMPLITUDE, _WIDTH, _FREQUENCY = 1, 2, 5
# A sign is changed together with those of any of so many parameters that are nearest to it in the tree.
_MOST_PARTNERS = 5
_STEPS = 20


def conventional(problem: FitProblem, guessed: Flags, fitted: Fitted, plan: Plan) -> Fitted:
    """Move the fits of one model to the conventional optimum, in the entries that nobody gave."""
    size = len(guessed)
    free = guessed & (problem.roles[:size] != HELD) & (problem.limits.precisions[:size] == 0)
    if not free.any() or not len(items := np.flatnonzero(np.isfinite(fitted.losses) & ~fitted.timed_out)):
        return fitted
    ends = fitted.take(items)
    optima = _Optima(problem.take(items, ends.thetas).with_restarts(0), free, plan)
    optima.prefer_positive()
    optima.unwind()
    warnings = optima.sort_like_terms(ends.warnings.values.reshape(-1, size))
    if optima.changed:
        thetas = Ragged.of_rows(optima.thetas)
        losses = evaluate(problem.take(items, thetas)).losses
        fitted.put(items, ends._replace(thetas=thetas, warnings=Ragged.of_rows(warnings), losses=losses))
    return fitted


class _Optima:
    """The `thetas` of one model's fits, as rows, and whether any has been `changed`."""

    def __init__(self, problem: FitProblem, free: Flags, plan: Plan) -> None:
        self._problem, self._free, self._plan = problem.under(problem.loss.as_a_sum), free, plan
        self.thetas, self.changed = problem.thetas.values.reshape(problem.count, -1).copy(), False
        self._highest: Floats | None = None
        self._roles = problem.roles[: len(free)]
        self._shape = shape = shape_of(problem.population.trees[0].postfix)
        self._parts = parts_of(shape)
        self._dislikes = np.where(self._roles == LINEAR, _AMPLITUDE, _WIDTH)
        for part in self._parts:
            for shift in part.shifts:
                self._dislikes[
                    sorted(shape.parameters[sides(shape, shift)[1] if shift.operands[1:] else shift])
                ] = 0
            for keys, angles in part.angles.items():
                self._dislikes[sorted(shape.parameters[angles[0]] - keys)] = 0
                self._dislikes[sorted(keys)] = _FREQUENCY
        # A shift that is squared, as a resonance's is, has no sign.
        for node in shape.parameters:
            if node.head in ("square", "pow") and node.operands[0].head == PARAM:
                self._dislikes[int(node.operands[0].payload)] = _WIDTH

    @np.errstate(all="ignore")
    def _take_equal(self, items: Ints, thetas: Floats) -> Flags:
        """Give each item the first theta offered for it that is within its bounds and keeps its loss."""
        problem, taken = self._problem, np.zeros(len(items), np.bool_)
        if not len(items):
            return taken
        if self._highest is None:
            losses = evaluate(problem).losses
            self._highest = losses + 1e-9 * abs(losses) + rounding_losses(problem)
        trials = problem.take(items, Ragged.of_rows(thetas))
        inside = (trials.clipped().thetas.values.reshape(thetas.shape) == thetas).all(axis=1)
        equal = np.flatnonzero(inside & (evaluate(trials).losses <= self._highest[items]))
        taken[equal[np.unique(items[equal], return_index=True)[1]]] = True
        self.thetas[items[taken]] = thetas[taken]
        self.changed |= bool(taken.any())
        return taken

    def _partners(self, index: int) -> list[int]:
        """The free entries that share the smallest subtrees with one."""
        found = {index: None}
        for under in sorted((under for under in self._shape.parameters.values() if index in under), key=len):
            found |= dict.fromkeys(at for at in sorted(under) if self._free[at])
            if len(found) > _MOST_PARTNERS:
                break
        return list(found)[1 : _MOST_PARTNERS + 1]

    def prefer_positive(self) -> None:
        """Change the sign of each negative width or frequency: alone, with partners, or by a new fit."""
        negative = self._free & (self._dislikes >= _WIDTH) & (self.thetas < 0).any(axis=0)
        for index in sorted(np.flatnonzero(negative).tolist(), key=lambda index: -self._dislikes[index]):
            partners = self._partners(index)
            for choices in (
                [()],
                [some for size in range(len(partners)) for some in combinations(partners, size + 1)],
            ):
                signs = np.ones((len(choices), len(self._free)))
                for row, others in zip(signs, choices, strict=True):
                    row[[index, *others]] = -1
                gains = ((self.thetas < 0) - 0.5) * self._dislikes @ (signs < 0).T
                items, rows = np.nonzero((gains > 0) & (self.thetas[:, [index]] < 0))
                self._take_equal(items, self.thetas[items] * signs[rows])
            # A sigmoid that is turned round has other amplitudes.
            self._refit_from_positive([index])
        if len(left := np.flatnonzero(negative & (self.thetas < 0).any(axis=0))) > 1:
            self._refit_from_positive(left.tolist())

    def _refit_from_positive(self, entries: list[int]) -> None:
        """Fit again with some negative entries made positive, and take an end that has less against it."""
        items = np.flatnonzero((self.thetas[:, entries] < 0).any(axis=1))
        if len(items) and (self._roles != HELD).sum() > 2:
            thetas = self.thetas[items]
            thetas[:, entries] = abs(thetas[:, entries])
            turned = self._problem.take(items, Ragged.of_rows(thetas)).holding(~self._free)
            ends = solve(turned, self._plan.with_steps(_STEPS))
            thetas = ends.thetas.values.reshape(thetas.shape)
            better = ends.sound & ((thetas < 0) @ self._dislikes < (self.thetas[items] < 0) @ self._dislikes)
            self._take_equal(items[better], thetas[better])

    @np.errstate(all="ignore")
    def unwind(self) -> None:
        """Turn each phase by half a turn if that makes an amplitude positive, and then by whole turns.

        A phase ends nearest to 0, and one that is subtracted from a feature at its first turn in the data.
        """
        for angle in (angle for part in self._parts for angles in part.angles.values() for angle in angles):
            for node, offset in offsets_in(self._shape, angle):
                if (
                    len(indices := [at for at in self._shape.parameters[offset] if self._dislikes[at] == 0])
                    != 1
                ):
                    continue
                if not self._free[index := indices[0]]:
                    continue
                turn, first, last = self._turn(angle, index), *self._extent(node, offset)
                for partner in self._partners(index):
                    items = np.flatnonzero(
                        (self.thetas[:, partner] < 0) & (0 < self._dislikes[partner] < _FREQUENCY)
                    )
                    thetas = self.thetas[items]
                    thetas[:, partner] *= -1
                    thetas[:, index] += turn[items] / 2
                    self._take_equal(items, thetas)
                # The square of a sine repeats after half a turn.
                for period in (turn, turn / 2):
                    start = first - np.maximum(period - (last - first), 0) / 2
                    turns = np.floor((self.thetas[:, index] - start) / period)
                    thetas = self.thetas[items := np.flatnonzero(abs(turns) > 0)]
                    thetas[:, index] -= (turns * period)[items]
                    self._take_equal(items, thetas)

    def _turn(self, angle: Term, index: int) -> Floats:
        """How much of one entry makes a whole turn of an angle, for each item."""
        population, count = self._problem.population, self._problem.count
        trees = Repeated([tree_of(angle, population.trees[0])], count)
        rows = population.rows.at(population.row_set, np.zeros((count, 1), np.int64))
        angles = Population(trees, Ragged.of_rows(self.thetas), rows, np.arange(count))
        slopes = self._problem.backend.reduce(angles, Query(MODEL, BY_THETA, SUM)).values.reshape(count, -1)
        return np.asarray(2 * np.pi / abs(slopes[:, index]))

    def _extent(self, node: Term, offset: Term) -> tuple[Floats | float, Floats | float]:
        """Each item's least and greatest value of the feature that an offset is subtracted from, or 0."""
        feature = sides(self._shape, node)[0]
        if (node.head, feature.head, offset.head) != ("sub", VAR, PARAM):
            return 0.0, 0.0
        population = self._problem.population.thinned(MOST_SCANNED_ROWS)
        x = column_values(self._problem.backend, population, int(feature.payload))
        return np.fmin.reduceat(x.values, x.offsets[:-1]), np.fmax.reduceat(x.values, x.offsets[:-1])

    def sort_like_terms(self, warnings: Floats) -> Floats:
        """Put like terms in rising order of their shift, frequency or rate, and their warnings with them."""
        keys = frozenset[int]().union(*(part.keys for part in self._parts))
        for entries in _like_terms(self._shape):
            ranked = [
                (index not in keys, index, at)
                for at, index in enumerate(entries[0])
                if self._roles[index] == NONLINEAR
            ]
            if not ranked or not self._free[entries].all():
                continue
            order = np.argsort(self.thetas[:, entries[:, min(ranked)[-1]]], axis=1, kind="stable")
            items = np.flatnonzero((order != np.arange(len(entries))).any(axis=1))
            sources = np.tile(np.arange(len(self._free)), (len(items), 1))
            sources[:, entries] = entries[order[items]]
            taken = self._take_equal(items, np.take_along_axis(self.thetas[items], sources, axis=1))
            warnings[items[taken]] = np.take_along_axis(warnings[items[taken]], sources[taken], axis=1)
        return warnings


def _like_terms(shape: Shape) -> Iterator[Ints]:
    """Find terms of a sum or product that differ only in their own parameters, and list those in rows."""
    operands: dict[Term, list[tuple[Term, bool]]] = {}
    for node in shape.parameters:
        if shape.moves(node) and node.head in ("add", "sub", "mul"):
            operands[node] = []
            for place, operand in enumerate(node.operands):
                joins = (operand.head == "mul") == (node.head == "mul") and operand in operands
                inner = operands.pop(operand) if joins else [(operand, False)]
                operands[node] += [
                    (term, minus != (node.head == "sub" and place == 1)) for term, minus in inner
                ]
    for listed in operands.values():
        terms = [(term, minus) for term, minus in listed if shape.moves(term)]
        uses = Counter(index for term, _ in listed for index in shape.parameters[term])
        alike = defaultdict[tuple[int, bool], list[list[int]]](list)
        for term, minus in terms if len(terms) > 1 else ():
            form, own = _form(term, {index for index in shape.parameters[term] if uses[index] == 1}, {})
            alike[form, minus].append(list(dict.fromkeys(own)))
        for rows in alike.values():
            if len(rows) > 1 and rows[0] and len(set(map(len, rows))) == 1:
                yield np.array(sorted(rows, key=min))


def _form(term: Term, own: set[int], known: dict[Term, tuple[int, list[int]]]) -> tuple[int, list[int]]:
    """A hash of a term that ignores which of its `own` parameters is which, and those in a fixed order."""
    if term.head == PARAM and int(term.payload) in own:
        return 0, [int(term.payload)]
    if term not in known:
        below = [_form(operand, own, known) for operand in term.operands]
        below = sorted(below, key=lambda found: found[0]) if term.head in ("add", "mul") else below
        indices = dict.fromkeys(index for _, found in below for index in found)
        code = CODES.get(str(term.head), term.head)
        known[term] = hash((code, term.payload, *(form for form, _ in below))), list(indices)
    return known[term]
