"""Choosing between dense and bordered matrices for each item's local fit."""

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.wide import wide_fit
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD

# The longest flat theta that each method takes as it takes any other, with dense matrices.
_LONGEST = {protocol.LM: 48, protocol.LBFGS: 100, protocol.ADAM: np.inf}


def solve(problem: FitProblem, plan: Plan) -> Fitted:
    """Fit each item from its start, with or without parameters for each label."""
    if not problem.population.labelled:
        return fit(problem, plan)
    labelled = np.array([tree.spread is not None for tree in problem.population.trees])
    wide = labelled & (problem.thetas.lengths > _LONGEST[plan.method])
    parts = [np.flatnonzero(~labelled), np.flatnonzero(labelled & ~wide), *np.flatnonzero(wide)[:, None]]
    ends = [
        (_wide_with_restarts if wide[items[0]] else fit)(problem.take(items), plan)
        for items in parts
        if len(items)
    ]
    return Fitted.joined(ends).take(np.argsort(np.concatenate(parts)))


def _wide_with_restarts(one: FitProblem, plan: Plan) -> Fitted:
    """A restart moves a parameter's labels alike, by between a third of its size and ten times it."""
    best = wide_fit(one, plan)
    rng = np.random.default_rng(plan.settings.seed)
    for _ in range(0 if one.is_linear else one.restarts[0]):
        if best.timed_out[0]:
            break
        start, owners = one.thetas.values, one.population.as_written()[1]
        steps = 10 ** rng.uniform(-0.5, 1) * rng.standard_normal(owners[-1] + 1)[owners] * (one.roles != HELD)
        drawn = Ragged.of_rows([start + steps * np.where(start == 0, 1, abs(start))])
        best = Fitted.joined([best, wide_fit(one.at(drawn), plan)]).best()
    return best
