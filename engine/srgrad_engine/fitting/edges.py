"""Finishing a fit that has met the edge of the domain, beyond which its model or its loss is undefined.

A line search stops at the edge, though the loss may fall along it. So the fit goes on with a barrier that
keeps it inside, and that is weakened in stages (Fiacco and McCormick, 1968).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ragged
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.evaluation.predict import by_row, predict
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.losses.loss import Head
from srgrad_engine.operators.templates import written_in
from srgrad_engine.operators.terms import CONST, Term, op
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.parsing.sharing import terms_of, written
from srgrad_engine.shape import BY_NAME, Shape

EDGED = written_in(lambda operator: operator.margin)
# The barrier's weight at each stage, against a row's mean term.
_WEIGHTS = 1e-2, 1e-4, 1e-6, 1e-8, 1e-10
# A margin is met where it is below the first share of its usual size. The barrier starts at the second.
_MET, _CLEAR = 1e-5, 1e-3
_STEPS_A_STAGE = 200
_MOST_MARGINS, _NEAR_ROWS = 16, 64


def _factors(shape: Shape, term: Term) -> Iterator[Term]:
    """Split a margin into those of its factors that depend on theta and can reach 0."""
    if not shape.parameters[term] or term.head == "exp":
        return
    if term.head in ("mul", "div", "pow") or (term.operands and BY_NAME[term.head].power):
        for operand in term.operands[: 1 if term.head == "pow" else 2]:
            yield from _factors(shape, operand)
    else:
        yield term


def _margins(one: FitProblem) -> Iterator[Term]:
    """The terms of one item's model and loss that must not change sign."""
    model = terms_of(one.population.trees[0].tape)
    shape = Shape([*model, *terms_of(one.loss.head.tape, model[-1:])])
    for node in list(shape.parameters):
        whole_power = (
            node.head == "pow" and node.operands[1].head == CONST and node.operands[1].payload % 1 == 0
        )
        if node.operands and not whole_power and (margin := BY_NAME[node.head].margin):
            yield from _factors(shape, shape.include(margin(*node.operands)))


class _Edges:
    """One item's margins, each with its usual size where the fit is stuck or at its start."""

    def __init__(self, start: FitProblem, stuck: FitProblem) -> None:
        self._margins: list[tuple[Term, Head, float]] = []
        for _, margin in zip(range(_MOST_MARGINS), _margins(start), strict=False):
            head = Head(written(margin).tape)
            sizes = [abs(self._values(one, head)) for one in (stuck, start)]
            here, there = (float(np.sum(size, where=size < np.inf) / len(size)) for size in sizes)
            # The start says what is usual only for a margin that is the same on every row.
            if 0 < (size := here if np.ptp(sizes[0]) != 0 else max(here, there)) < np.inf:
                self._margins.append((margin, head, size))

    @staticmethod
    def _values(one: FitProblem, head: Head) -> Floats:
        return predict(one.backend, one.population.thinned(MOST_SCANNED_ROWS), head).values

    def _met(self, one: FitProblem) -> tuple[Floats, Floats]:
        """The slopes by theta of the margins that are met, as rows, and the changes that would clear them."""
        population = one.population.thinned(MOST_SCANNED_ROWS)
        slopes, changes = [np.empty((0, len(one.roles)))], [np.empty(0)]
        for _, head, size in self._margins:
            values = self._values(one, head)
            if len(met := np.flatnonzero(abs(values) <= _MET * size)[:_NEAR_ROWS]):
                there = replace(population, rows=population.rows.at(population.row_set, met[None]))
                slopes.append(by_row(one.backend, there, head, BY_THETA)[:-1].T * (one.roles != HELD))
                changes.append(np.full(len(met), np.copysign(_CLEAR * size, np.nansum(values))))
        return np.nan_to_num(np.vstack(slopes), posinf=0, neginf=0), np.concatenate(changes)

    def held(self, one: FitProblem) -> Flags:
        """For each entry of theta, whether it moves a margin that is met."""
        return np.asarray(self._met(one)[0].any(axis=0))

    def cleared(self, one: FitProblem) -> Ragged:
        """A theta a little inside the edges that are met, or the same if that one is undefined."""
        slopes, changes = self._met(one)
        units = 1 / np.maximum(abs(slopes).max(axis=0), 1e-300) * slopes.any(axis=0)
        inside = one.copies(
            (one.thetas.values + units * np.linalg.lstsq(slopes * units, changes)[0])[None]
        ).clipped()
        return inside.thetas if np.isfinite(evaluate(inside).losses[0]) else one.thetas

    def barrier(self) -> Term:
        """A term that is positive, fades far from the edges, and is large but finite on them."""
        return reduce(
            op.add, (op.log1p(size / (abs(margin) + 1e-13 * size)) for margin, _, size in self._margins)
        )


@np.errstate(all="ignore")
def along_the_edge(one: FitProblem, fitted: Fitted, plan: Plan) -> Fitted:
    """Finish one fit that has made no progress, if an edge is the cause."""
    one, first = one.with_restarts(0), np.zeros(1, np.int64)
    edges, stuck = _Edges(one, one.at(fitted.thetas)), one.at(fitted.thetas)
    if not edges.held(stuck).any():
        return fitted
    usual_term = abs(predict(one.backend, stuck.population.thinned(1000), one.loss.head).values).mean() or 1.0
    inside, barrier = (
        fitted.take(first)._replace(thetas=Ragged.of_rows([edges.cleared(stuck).values])),
        edges.barrier(),
    )
    for weight in _WEIGHTS:
        barred = one.at(inside.thetas).under(one.loss.plus(written(weight * usual_term * barrier).tape))
        inside.go_on(first, solve(barred, plan._replace(method=protocol.LBFGS).with_steps(_STEPS_A_STAGE)))
        if weight == _WEIGHTS[0] or inside.stops[0] == protocol.CONVERGED:
            settled = inside.take(first)
        if inside.stops[0] == protocol.MAX_ITERATIONS:
            break
    inside.go_on(first, solve(one.at(inside.thetas), plan))
    if not inside.losses[0] <= fitted.losses[0]:
        # The edge's best point was the one that the fit had met.
        inside = fitted._replace(evaluations=inside.evaluations)
    held = edges.held(one.at(inside.thetas))
    if held.any() and inside.stops[0] in (protocol.CONVERGED, protocol.NO_PROGRESS):
        inside.stops[0] = settled.stops[0]
        inside.warnings.values[:] = np.where(held, protocol.AT_EDGE, settled.warnings.values)
    return inside
