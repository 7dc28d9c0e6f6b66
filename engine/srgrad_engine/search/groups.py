"""One model fitted to each of many sets of rows, with a search that shares its finds among them."""

from contextlib import suppress

import numpy as np

from srgrad_engine.arrays import Flags, Ints, Ragged
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.search.convention import conventional
from srgrad_engine.search.single import search
from srgrad_engine.shape import shape_of
from srgrad_engine.signals.parts import parts_of
from srgrad_engine.signals.patterns import NO_PATTERN, patterns, unexplained

# So many groups are searched in each round, and lend their optima to the others for so many steps.
_LENDERS, _BORROWED_STEPS = (8, 16), 25
_SAME = 1e-6
# Noise gives a group a search of its own with at most this chance.
_CHANCE_OF_A_HINT = 0.05


@np.errstate(all="ignore")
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
        groups.agree()
        conventional(problem, guessed, groups.best, plan)
    groups.best.cut_short(np.flatnonzero(groups.pending))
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

    def lend(self, lenders: Ints, settle: bool) -> None:
        """Fit the pending groups from each lender's optimum.

        A sound fit can `settle` a group if it leaves no hint of a pattern, and either explains nearly all of
        the group and as much as the lenders' do, or most starts lead to it.
        """
        items, best, losses = np.flatnonzero(self.pending), self.best, []
        for lender in lenders.tolist():
            found = self._borrow(items, lender)
            losses.append(found.losses)
            self._keep(items, found, 1e-12)
        if not settle:
            return
        problem = self._problem.at(best.thetas)
        usual, left = unexplained(problem.take(lenders)), unexplained(problem.take(items))
        plausible = left <= min(3 * np.median(usual) + 1e-20, 0.1)
        if not parts_of(shape_of(problem.population.trees[0].postfix)):
            # Starts that all miss a peak or a wave agree too.
            agreed = np.isclose(losses, best.losses[items], _SAME, 0).mean(axis=0) >= 0.75
            plausible |= agreed & (left <= 10 * usual.max())
        if len(items := items[best.sound[items] & plausible]):
            # Where the searched groups have patterns too, the model leaves them at its best.
            misfit = (patterns(problem.take(lenders), _CHANCE_OF_A_HINT) != NO_PATTERN).all()
            self.pending[items[misfit | (patterns(problem.take(items), _CHANCE_OF_A_HINT) == NO_PATTERN)]] = (
                False
            )

    def agree(self) -> None:
        """Of equal optima, give each group the one that a typical group's theta leads to."""
        if len(sound := np.flatnonzero(self.best.sound)) > 2:
            ranks = (
                self.best.thetas.take(sound).values.reshape(len(sound), -1).argsort(axis=0).argsort(axis=0)
            )
            found = self._borrow(sound, int(sound[abs(ranks - (len(sound) - 1) / 2).sum(axis=1).argmin()]))
            found.losses[~found.sound] = np.nan
            self._keep(sound, found, -1e-10)

    def _borrow(self, items: Ints, lender: int) -> Fitted:
        """Fit these groups from another's theta."""
        self._plan.stop.check()
        borrowers = self._problem.take(items).with_restarts(0)
        thetas = np.where(
            borrowers.roles == HELD, borrowers.thetas.values, np.tile(self.best.thetas[lender], len(items))
        )
        return solve(borrowers.at(Ragged(thetas, borrowers.thetas.offsets)), self._short)
