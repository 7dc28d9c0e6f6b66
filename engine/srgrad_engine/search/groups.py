"""One model fitted to each of many sets of rows, with a search that shares its finds among them."""

from contextlib import suppress

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.backends.base import GRAM, QR, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.compiler.tree import LEVEL
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.population import Population, Repeated
from srgrad_engine.search.rounds import search

# So many groups are searched in each round, and lend their optima to the others for so many steps.
_LENDERS, _BORROWED_STEPS = (8, 16), 25
_SAME = 1e-6


def search_each(problem: FitProblem, guessed: Flags, plan: Plan, every: bool) -> Fitted:
    """Fit each group. Search `every` one, or else only those that the optima of a few others do not suit."""
    if problem.is_linear or plan.settings.max_iterations == 0:
        return solve(problem, plan)
    groups = _Lending(problem, plan)
    with suppress(DeadlineExceeded):
        for count in _LENDERS:
            pending = np.flatnonzero(groups.pending)
            lenders = pending[
                np.unique(np.linspace(0, len(pending) - 1, min(count, len(pending))).astype(np.int64))
            ]
            for item in lenders.tolist():
                groups.search(item, guessed)
            if groups.pending.any():
                groups.lend(lenders, settle=not every)
        for item in np.flatnonzero(groups.pending).tolist():
            groups.search(item, guessed)
    groups.best.stops[groups.pending & (groups.best.stops != protocol.UNMEASURED)] = protocol.DEADLINE
    return groups.best


class _Lending:
    """The `best` fit so far of each group, and which are still `pending` a search."""

    def __init__(self, problem: FitProblem, plan: Plan) -> None:
        self._problem = problem
        self._plan = plan
        self._short = plan.with_steps(_BORROWED_STEPS)
        self.best = solve(problem.with_restarts(0), self._short)
        self.pending = np.ones(problem.count, np.bool_)

    def _keep(self, items: Ints, found: Fitted, margin: float) -> None:
        """Keep the fits whose loss is below their group's best by this share of it."""
        before = self.best.losses[items]
        evaluations = self.best.evaluations[items] + found.evaluations
        better = (found.losses < before - margin * abs(before)) | (
            np.isfinite(found.losses) & ~np.isfinite(before)
        )
        taken = np.flatnonzero(better & (found.stops != protocol.UNMEASURED))
        self.best.put(items[taken], found.take(taken))
        self.best.evaluations[items] = evaluations

    def search(self, item: int, guessed: Flags) -> None:
        self._plan.stop.check()
        one = np.array([item])
        self._keep(one, search(self._problem.take(one), guessed, self._plan), -1e-12)
        self._plan.stop.check()
        self.pending[item] = False

    @np.errstate(all="ignore")
    def lend(self, lenders: Ints, settle: bool) -> None:
        """Fit the pending groups from each lender's optimum.

        A sound fit can `settle` a group, if it explains as much as the lenders' do or most starts lead to it.
        """
        items, best = np.flatnonzero(self.pending), self.best
        borrowers, losses = self._problem.take(items).with_restarts(0), []
        for lender in lenders.tolist():
            self._plan.stop.check()
            borrowed = np.tile(best.thetas[lender], len(items))
            thetas = np.where(borrowers.roles == HELD, borrowers.thetas.values, borrowed)
            found = solve(borrowers.at(Ragged(thetas, borrowers.thetas.offsets)), self._short)
            losses.append(found.losses)
            self._keep(items, found, 1e-12)
        if not settle:
            return
        usual, left = self._unexplained(lenders), self._unexplained(items)
        agreed = np.isclose(losses, best.losses[items], _SAME, 0).mean(axis=0) >= 0.75
        plausible = (left <= min(3 * np.median(usual) + 1e-20, 0.1)) | (agreed & (left <= 10 * usual.max()))
        self.pending[items[best.sound[items] & plausible]] = False

    def _unexplained(self, items: Ints) -> Floats:
        """Each of these groups' sum of squares, as a share of what a constant leaves."""
        fitted = self._problem.population.take(items, self.best.thetas.take(items))
        residual = self._problem.loss.stand_in.residual
        assert residual is not None
        levels = Population(
            Repeated([LEVEL], len(items)), Ragged.zeros(np.ones_like(items)), fitted.rows, fitted.row_set
        )
        around_a_level = self._problem.backend.reduce(levels, Query(residual, BY_THETA, QR)).values[3::4] ** 2
        return self._problem.backend.reduce(fitted, Query(residual, VALUE_ONLY, GRAM)).values / around_a_level
