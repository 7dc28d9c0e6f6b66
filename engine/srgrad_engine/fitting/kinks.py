"""Finishing fits whose model has kinks or steps, at which its slopes mislead or say nothing."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.evaluation.predict import by_row, predict
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.losses.loss import MODEL
from srgrad_engine.operators.templates import written_in
from srgrad_engine.operators.terms import Term
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.shape import BY_NAME, shape_of, tree_of

KINKED = written_in(lambda operator: operator.kinked or operator.jump)
STEPPED = written_in(lambda operator: operator.jump)
# A step is moved at most so many times, and each time so many new places get a short fit.
_MOST_MOVES, _FITTED_PLACES, _STEPS_A_PLACE = 20, 6, 100
# The rows nearest to a step that say which ways it can move, and the most steps of one model that are moved.
_NEAR_ROWS, _MOST_STEPS = 32, 32
_RANDOM_DIRECTIONS = 8


def across_kinks(problem: FitProblem, fitted: Fitted, plan: Plan) -> None:
    """Go on by L-BFGS with the fits that Levenberg-Marquardt has left on a kink, where its model fails."""
    stuck = (fitted.stops == protocol.NO_PROGRESS) & np.isfinite(fitted.losses)
    if plan.method == protocol.LM and plan.automatic and stuck.any():
        # Integration smooths the kinks of a system's rates.
        stuck &= ~problem.population.systems
        items = np.flatnonzero(stuck & problem.population.has(KINKED) & ~fitted.warn_of(protocol.DIVERGING))
        if len(items):
            kinked = problem.take(items, fitted.thetas.take(items)).under(problem.loss.with_kinks)
            fitted.go_on(items, solve(kinked.with_restarts(0), plan._replace(method=protocol.LBFGS)))


@np.errstate(all="ignore")
def with_steps_placed(one: FitProblem, fitted: Fitted, plan: Plan) -> Fitted:
    """Move one fit's steps from row to row, and fit the rest again, for as long as that gains."""
    one, placed = one.with_restarts(0), np.zeros(len(one.roles), np.bool_)
    short, first = plan.with_steps(_STEPS_A_PLACE), np.zeros(1, np.int64)
    for _ in range(_MOST_MOVES):
        theta, places, placed[:] = fitted.thetas.values, [], False
        for distances, slopes, changes, entries in _steps(one.at(fitted.thetas)):
            placed[entries] = distances.min() < 0 < distances.max() and changes.any()
            for move in _moves(distances, slopes, changes):
                places.append(theta.copy())
                places[-1][entries] += move
        if not places:
            break
        trials = one.copies(np.array(places)).clipped()
        losses, firsts = np.unique(evaluate(trials).losses, return_index=True)
        trials = trials.take(firsts[: max(min(np.isfinite(losses).sum(), _FITTED_PLACES), 1)])
        ends = fit(trials, short)
        across_kinks(trials, ends, short)
        best = ends.best()
        if not best.losses[0] < fitted.losses[0] - 1e-9 * abs(fitted.losses[0]):
            fitted.evaluations[0] += len(places) + best.evaluations[0]
            break
        fitted.go_on(first, best)
        if best.stops[0] == protocol.MAX_ITERATIONS:
            # What still gains after so many steps is no matter of places.
            fitted.go_on(first, fit(one.at(fitted.thetas), plan))
            break
    # A step's place has no slope, yet the rows on both sides of it hold it.
    fitted.warnings.values[placed & (fitted.warnings.values == protocol.PLATEAU)] = 0
    return fitted


def _steps(one: FitProblem) -> Iterator[tuple[Floats, Floats, Floats, list[int]]]:
    """Describe each step that free entries of theta can move.

    Each row has a signed distance from it, that distance's slopes by the entries, and the change of loss if
    the row were on the other side.
    """
    model, population = one.population.trees[0], one.population.thinned(MOST_SCANNED_ROWS)
    shape, steps = shape_of(model.postfix, exact=True), list[tuple[Floats, Floats, list[int], list[Term]]]()
    for node in [node for node in shape.parameters if shape.moves(node) and BY_NAME[node.head].jump][
        :_MOST_STEPS
    ]:
        entries = [index for index in sorted(shape.parameters[node]) if one.roles[index] != HELD]
        if entries and (jump := BY_NAME[node.head].jump):
            distance = replace(population, trees=[tree_of(jump(*node.operands), model)])
            outputs = np.nan_to_num(
                by_row(one.backend, distance, MODEL, BY_THETA)[[*entries, -1]], posinf=0, neginf=0
            )
            # Comparisons such as x < k and x ≥ k are one step.
            same = next((step for step in steps if np.array_equal(abs(step[0]), abs(outputs[-1]))), None)
            if same:
                same[3].append(node)
            else:
                steps.append((outputs[-1], outputs[:-1], entries, [node]))
    for distances, slopes, entries, nodes in steps:
        other = shape.replaced({node: 1 - node if BY_NAME[node.head].boolean else -node for node in nodes})
        before, after = (
            predict(one.backend, replace(population, trees=[tree]), one.loss.head).values
            for tree in (model, tree_of(other, model))
        )
        yield distances, slopes, np.where(np.isnan(after - before), np.inf, after - before), entries


def _moves(distances: Floats, slopes: Floats, changes: Floats) -> Iterator[Floats]:
    """Propose moves of a step: along each of some directions, past the next rows and to its best place.

    The directions are each entry's own, those that move one side of a step such as |x − c| < h alone, and
    some that turn a step which runs across several features.
    """
    near = slopes[:, np.argsort(abs(distances))[:_NEAR_ROWS]]
    units = 1 / np.maximum(np.linalg.norm(near, axis=1), 1e-150)
    _, side = np.unique(np.sign(near), axis=1, return_inverse=True)
    together = [near[:, side == number].mean(axis=1) * units**2 for number in range(side.max() + 1)]
    pushes = np.random.default_rng(0).normal(size=(_RANDOM_DIRECTIONS, near.shape[1]))
    together += list(pushes @ np.linalg.pinv(near * units[:, None]) * units)
    for direction in [*np.diag(units), *together * (len(units) > 1)]:
        for way in (direction, -direction):
            lengths = -distances / (way @ slopes)
            met = np.flatnonzero((lengths >= 0) & (lengths < np.inf))
            met = met[np.argsort(lengths[met])]
            # A move ends halfway between two rows.
            ends = np.flatnonzero(np.diff(lengths[met]) > 1e-9 * lengths[met[1:]])
            if len(ends):
                for end in sorted({*ends[:2], ends[np.cumsum(changes[met])[ends].argmin()]}):
                    yield way * (lengths[met[end]] + lengths[met[end + 1]]) / 2
