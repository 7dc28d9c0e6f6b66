"""The local fit of any items: side by side where they are alike, and by labels where they have those."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, in_parts
from srgrad_engine.backends.base import GRAM, Descents, Query
from srgrad_engine.backends.cells import Blocks, alike_items
from srgrad_engine.backends.cost import fit_words
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.losses.reduction import PROFILE
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD, NONLINEAR
from srgrad_engine.optimizers.side_by_side import GIVEN_UP
from srgrad_engine.problem import Problem
from srgrad_engine.weights import weigh

# What the optimizers may hold at once, in floats, beside what a wave has room for.
_WORDS, _WORDS_AN_ENTRY = 1 << 22, 850
# A fit of many labels takes so many steps as a whole before each label gets steps of its own.
_STEPS_TOGETHER = 30
# The tolerance of a last fit that is only for its warnings.
_LOOSE = 1e-3
# Across kinks, turns between the labels and the whole could go on gaining a little for ever.
_LEAST_GAIN_ACROSS_KINKS = 1e-7


def solve(problem: FitProblem, plan: Plan) -> Fitted:
    """Fit each item from its start."""
    if problem.population.labelled:
        return _solve_labelled(problem, plan)
    if not problem.alike:
        return fit(problem, plan)
    fitted = _side_by_side(problem.clipped(), plan)
    _fit_into(
        fitted, problem, np.flatnonzero(fitted.stops == GIVEN_UP), fit_words(len(problem.thetas[0])), plan
    )
    return fitted


def _fit_into(fitted: Fitted, problem: FitProblem, items: Ints, words: int, plan: Plan) -> None:
    """Fit these items, each of which may hold so many floats, a few at a time."""
    for some in in_parts(items, _WORDS // words):
        if problem.out_of_time:
            fitted.stops[some] = protocol.UNMEASURED
        else:
            fitted.put(some, fit(problem.take(some), plan))


def _side_by_side(problem: FitProblem, plan: Plan) -> Fitted:
    """Offer the back end least-squares fits that differ only in rows and starts. It may give up any."""
    population, residual, count = problem.population, problem.loss.residual, problem.count
    roles, low, high = (column.reshape(count, -1) for column in (problem.roles, *problem.limits[:2]))
    free, found = roles[0] != HELD, Descents.none(population)
    is_plain = plan.settings.max_iterations and not (problem.restarts.any() or problem.has_priors)
    same = (roles == roles[0]).all() and not (((low != low[0]) | (high != high[0])) & free).any()
    if plan.method == protocol.LM and residual and is_plain and same:
        query, box = Query(residual, BY_THETA, GRAM), np.array([low[0], high[0]])
        with suppress(DeadlineExceeded):
            found = problem.backend.until(plan.stop).descend(population, query, box, roles[0], plan.settings)
    thetas, losses = Ragged.of_rows(found.thetas), np.full(count, np.nan)
    if len(ended := np.flatnonzero(found.stops != GIVEN_UP)):
        ends = population.at(thetas) if len(ended) == count else population.at(thetas).take(ended)
        losses[ended] = evaluate(
            Problem.unlimited(problem.backend, ends, problem.loss, problem.weights)
        ).losses
    counts = found.steps, found.evaluations + 1, found.stops, np.full(count, free.sum())
    return Fitted(thetas, Ragged.zeros(thetas.lengths), losses, *counts)


def _solve_labelled(problem: FitProblem, plan: Plan) -> Fitted:
    """Fit each item as a whole, and then by turns with its labels alone if it has not converged cleanly.

    That needs a loss that is a sum over the labels of one category. Labels that share nothing are only ever
    fitted alone.
    """
    # A loss with an estimated variance is no such sum beside priors, nor is one with several.
    formula = problem.loss.formula
    is_a_sum = not (formula.variances or (problem.has_priors and formula.reduction == PROFILE))
    fitted = Fitted.unmeasured(problem.thetas)
    for items in alike_items(problem.population):
        if problem.out_of_time:
            break
        size, first = len(problem.thetas[items[0]]), plan
        if not problem.population.trees[items[0]].spread:
            _fit_into(fitted, problem, items, fit_words(size), plan)
            continue
        blocks = Blocks.of(problem.backend, problem.population, items[0])
        separable = len(blocks.cells.codes) == 1 and is_a_sum and plan.method != protocol.ADAM
        many = protocol.has_many_labels(size, len(blocks.members))
        if separable and (many or blocks.share_nothing):
            first = plan.with_steps(0 if blocks.share_nothing else _STEPS_TOGETHER)
        words = _WORDS_AN_ENTRY * size + 4 * blocks.entries.size * (len(blocks.in_block) + 3)
        _fit_into(fitted, problem, items, words, first)
        ends, some = fitted.take(items), problem.take(items)
        # An entry that has not left its start may stand on a wall of the domain.
        stuck = (ends.thetas.values == some.thetas.values) & (some.roles == NONLINEAR)
        troubled = (
            ~ends.sound | (many and problem.loss.formula.kinks) | stuck.reshape(len(items), -1).any(axis=1)
        )
        troubled &= separable & ~ends.timed_out & (ends.iterations < plan.settings.max_iterations)
        for item in items[troubled, None]:
            if problem.out_of_time:
                fitted.stops[item] = protocol.DEADLINE
                continue
            fitted.put(item, _with_inner_iterations(problem.take(item), blocks, fitted.take(item), plan))
    return fitted


def _with_inner_iterations(one: FitProblem, blocks: Blocks, fitted: Fitted, plan: Plan) -> Fitted:
    """Continue a fit by turns: each label's block alone, then all together, for as long as the latter gains.

    So one hard label does not hold back the rest, as it would in the one trust region or line search of all.
    """
    entries, most, alone = blocks.entries[:, blocks.in_block], plan.settings.max_iterations, None
    least_gain = max(plan.settings.tolerance, _LEAST_GAIN_ACROSS_KINKS * one.loss.formula.kinks)
    while True:
        theta = fitted.thetas.values.copy()
        alone = _fit_blocks(one, blocks, theta, alone, plan)
        theta[entries], warnings = (
            ends.values.reshape(len(entries), -1)[:, blocks.in_block] for ends in alone[:2]
        )
        whole = replace(one.at(Ragged.of_rows([theta])), ranks=fitted.ranks).with_restarts(0)
        found = before = fit(whole, plan.with_steps(0))
        if blocks.share_nothing:
            found.iterations[0] = alone.iterations.max()
        else:
            found = fit(whole, plan.with_steps(min(_STEPS_TOGETHER, most - fitted.iterations[0])))
            found.iterations[0] = fitted.iterations[0] + max(found.iterations[0], 1)
        if found.stops[0] == protocol.UNMEASURED:
            return fitted._replace(stops=np.array([protocol.DEADLINE]))
        ended = not before.losses[0] - found.losses[0] > least_gain * abs(before.losses[0])
        if ended and found.stops[0] == protocol.MAX_ITERATIONS and not blocks.share_nothing:
            # Steps that run out leave no warnings.
            loose = plan._replace(settings=plan.settings._replace(tolerance=_LOOSE))
            found = found._replace(warnings=fit(whole, loose.with_steps(_STEPS_TOGETHER)).warnings)
        # A shared parameter keeps its warning if it has not moved, or has gone on towards infinity.
        now, earlier, warned = found.thetas.values, fitted.thetas.values, fitted.warnings.values
        kept = np.where(
            warned == protocol.DIVERGING, abs(now) >= abs(earlier), (now == earlier) & (warned != 0)
        )
        # A label's own has been judged alone, and keeps one only if it has since run much further.
        kept[entries] &= abs(now[entries]) > 2 * abs(earlier[entries])
        found.warnings.values[kept] = warned[kept]
        found.warnings.values[entries] = np.where(warnings != 0, warnings, found.warnings.values[entries])
        found.evaluations[0] += fitted.evaluations[0] + int(alone.evaluations.mean())
        fitted = found
        if ended:
            # The steps together had nothing to add, so the fit ends as the worst of its labels does.
            together = protocol.CONVERGED if found.stops[0] == protocol.MAX_ITERATIONS else found.stops[0]
            found.stops[0] = min(max(together, alone.stops.max()), protocol.DEADLINE)
            return found
        if found.timed_out[0] or found.iterations[0] >= most:
            return found


def _fit_blocks(one: FitProblem, blocks: Blocks, theta: Floats, last: Fitted | None, plan: Plan) -> Fitted:
    """Fit each label's block, with the border held at theta.

    The first time, a block is fitted from its start, as it would be alone. Its fit from theta counts instead
    if that is better, unless both are on their way to infinity, where rounding would decide.
    """
    trees, weights = one.population.trees, weigh(one.backend, blocks.cells.rows, one.loss)[0]

    def fit_from(starts: Floats, earlier: Fitted | None) -> Fitted:
        labels = one.rearranged(blocks.cells.population(trees, starts), weights, blocks.entries)
        labels = labels.under(one.loss.as_a_sum).holding(~blocks.in_block)
        return solve(
            replace(labels, ranks=earlier.ranks) if earlier else labels.with_restarts(one.restarts), plan
        )

    if last:
        return fit_from(theta[blocks.entries], last)
    first = fit_from(
        np.where(blocks.in_block, one.thetas.values[blocks.entries], theta[blocks.entries]), None
    )
    if not blocks.share_nothing:
        again = fit_from(theta[blocks.entries], first)
        better = again.losses < first.losses - 1e-9 * abs(first.losses)
        better &= ~(first.warn_of(protocol.DIVERGING) & again.warn_of(protocol.DIVERGING))
        items = np.flatnonzero(better | np.isnan(first.losses) | first.timed_out)
        first.put(items, again.take(items))
    return first
