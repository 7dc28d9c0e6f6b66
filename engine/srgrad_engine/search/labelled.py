"""The global search for a model with parameters for each label."""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ragged
from srgrad_engine.backends.cells import Blocks, cells_of
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.search.convention import conventional
from srgrad_engine.search.groups import search_each
from srgrad_engine.search.observed import from_first_values
from srgrad_engine.search.single import search
from srgrad_engine.search.systems import search_each_system, search_system

_SEARCHED_LABELS, _MOST_EXCHANGED = 6, 8


def search_labelled(one: FitProblem, guessed: Flags, plan: Plan) -> Fitted:
    """Search globally for one item's best fit, whether or not it has parameters for each label."""
    if not one.population.labelled and one.population.systems[0]:
        return search_system(from_first_values(one, guessed), guessed, plan)
    if not one.population.labelled:
        return conventional(one, guessed, search(one, guessed, plan), plan)
    if one.is_linear or plan.settings.max_iterations == 0:
        return solve(one, plan)
    candidates: list[Floats] = []
    halfway, cut_short = plan.stop.within(plan.stop.remaining / 2), True
    with suppress(DeadlineExceeded):
        _find_starts(one.until(halfway), guessed, plan._replace(stop=halfway), candidates)
        cut_short = halfway.remaining < 0
    ends = [solve(one.with_restarts(0).at(Ragged.of_rows([theta])), plan) for theta in candidates[::-1]]
    # A start that nobody gave seldom leads anywhere, and may take long to.
    aimless = bool(candidates) and guessed.any() and not one.restarts.any()
    from_the_start = solve(one, plan.with_steps(20) if aimless else plan)
    best = Fitted.joined([*ends, from_the_start] if aimless else [from_the_start, *ends]).best()
    if aimless and best.stops[0] == protocol.MAX_ITERATIONS and best.losses[0] == from_the_start.losses[0]:
        best = Fitted.joined([solve(replace(one.at(best.thetas), ranks=best.ranks), plan), best]).best()
    return best._replace(stops=np.array([protocol.DEADLINE])) if cut_short else best


def search_groups(groups: FitProblem, guessed: Flags, plan: Plan, every: bool) -> Fitted:
    """Search for one model's best fit to many sets of rows: for `every` one, or where that is needed."""
    return (search_each_system if groups.population.systems[0] else search_each)(groups, guessed, plan, every)


def _find_starts(one: FitProblem, guessed: Flags, plan: Plan, found: list[Floats]) -> None:
    """Append two starts to `found`: the best theta with all labels alike, and one that differs by label.

    In the latter, each label of the largest category is at its best, and the shared values are those that
    suit a few labels best: the former's, or one label's own.
    """
    population, start, held = one.population, one.thetas.values, one.roles == HELD
    written, owners = population.as_written()
    blocks = Blocks.of(one.backend, population)
    # Each parameter goes by a label at which it is free, if there is one.
    usual = np.lexsort((held, owners))[np.flatnonzero(np.diff(owners, prepend=-1))]
    pooling = one.rearranged(written.at(Ragged.of_rows([start[usual]])), one.weights, usual[None])
    pooling = pooling.with_precisions(np.zeros(len(usual)))
    pooled = search_labelled(pooling, guessed[usual], plan).thetas.values
    found.append(np.where(held, start, pooled[owners]))
    cells = cells_of(one.backend, population.rows[population.row_set[0]], list(blocks.cells.codes)[:1])
    [codes] = cells.codes.values()
    labels = pooling.on_each(cells.rows)
    few = labels.take(np.argsort(-labels.observations, kind="stable")[:_SEARCHED_LABELS])
    alone = np.array([search_labelled(label, guessed[usual], plan).thetas.values for label in few.each()])
    choices = []
    for shared in [pooled, *_mirror_images(pooling, pooled, blocks.in_block), *alone]:
        # A label's own optimum may be the mirror image of the one that these shared values are from.
        starts = np.where(blocks.in_block, alone, shared), np.tile(shared, (few.count, 1))
        own, lent = (
            solve(few.at(Ragged.of_rows(thetas)).holding(~blocks.in_block), plan.with_steps(40))
            for thetas in starts
        )
        total = np.nan_to_num(np.fmin(own.losses, lent.losses).sum(), nan=np.inf)
        choices.append((total, (lent if lent.losses[0] < own.losses[0] else own).thetas[0]))
    chosen = min(choices, key=lambda choice: choice[0])[1]
    labels = labels.at(Ragged.of_rows(np.tile(chosen, (labels.count, 1)))).holding(~blocks.in_block)
    ends = search_groups(labels, blocks.in_block, plan, False)
    theta = chosen[owners]
    theta[blocks.members[codes]] = ends.thetas.values.reshape(labels.count, -1)[:, blocks.in_block]
    found.append(np.where(held, start, theta))


def _mirror_images(pooling: FitProblem, theta: Floats, in_block: Flags) -> Floats:
    """Find the thetas in which a shared entry and a label's have changed places at no cost, as two rates may.

    They are one optimum while all labels are alike, and no longer once the labels differ.
    """
    pairs = list(
        product(np.flatnonzero(~in_block)[:_MOST_EXCHANGED], np.flatnonzero(in_block)[:_MOST_EXCHANGED])
    )
    thetas = np.tile(theta, (len(pairs) + 1, 1))
    for row, (shared, own) in zip(thetas[1:], pairs, strict=True):
        row[[shared, own]] = theta[[own, shared]]
    losses = evaluate(pooling.copies(thetas).clipped()).losses
    return thetas[1 + np.flatnonzero(np.isclose(losses[1:], losses[0], 1e-9, 0))]
