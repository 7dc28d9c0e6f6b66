"""The global search for a system's best fit.

Where the data show every state, the first starts come from a plain fit of the rates to their slopes. Further
ones are drawn. Each start is fitted to the beginning of the data and then to ever more of it, since a
trajectory that has lost step with the data says little about how to regain it.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ragged
from srgrad_engine.backends.dynamics import integrating
from srgrad_engine.data.rows import RowSets
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.rough import ROUGH_ACCURACY, ROUGH_TOLERANCE
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.search.balance import Balance
from srgrad_engine.search.observed import Observed, from_first_values
from srgrad_engine.search.rounds import SAMPLED_ROWS, Pool
from srgrad_engine.search.single import search
from srgrad_engine.signals.patterns import NO_PATTERN, patterns, unexplained

# The search gives up on a start after this share of the usual steps.
_EFFORT = 0.6
# The shares of a series over which its slopes are taken, and the rounds of the search for each such fit.
_SMOOTHINGS, _MATCHING_ROUNDS = (0.0, 0.12), 4
# The shares of the time that a start is fitted to in turn, with so many steps on each and then on all.
_HORIZONS, _STEPS_ON_A_PART, _STEPS_ON_ALL = (0.1, 0.22, 0.5), 6, 25
_DRAWS, _FITTED, _FINALISTS = 96, 6, 2
# The rounds without a gain that end the search, if the residuals look like noise and if they do not.
_PATIENCE, _LONG_PATIENCE, _MOST_ROUNDS = 1, 6, 15
# On fewer rows than this, residuals cannot be told from noise.
_FEW_ROWS = 30
_SAME = 1e-3
_SEARCHED_GROUPS = 3


class _Search:
    """The search for one system. Its `pool` has the best thetas so far, by their loss on a sample of rows."""

    def __init__(self, one: FitProblem, guessed: Flags, plan: Plan) -> None:
        self._observed, self._guessed, self._plan = Observed.of(one), guessed, plan
        self._rng = np.random.default_rng(plan.settings.seed)
        self._short = plan._replace(
            method=protocol.LM, settings=plan.settings._replace(tolerance=ROUGH_TOLERANCE)
        )
        rough = integrating(one.backend, accuracy=ROUGH_ACCURACY, effort=_EFFORT)
        squares = replace(one, backend=rough).under(one.loss.stand_in).with_restarts(0)
        squares = (
            squares if one.loss.formula.likelihood else squares.with_precisions(0 * one.limits.precisions)
        )
        observed, fewest = self._observed, 3 * int(np.sum(one.roles != HELD))
        distinct = np.unique(observed.elapsed)
        early = [
            observed.rows[observed.elapsed <= distinct[int(share * len(distinct))]] for share in _HORIZONS
        ]
        parts = [rows for rows in early if len(rows) >= max(fewest, 4 * len(observed.system.outputs))]
        self._stages = [
            squares.on_each(RowSets.of([rows]).thinned(SAMPLED_ROWS)) for rows in (*parts, observed.rows)
        ]
        self.pool = Pool(np.empty((0, len(guessed))), np.empty(0))

    def _descend(self, stage: FitProblem, thetas: Floats, steps: int) -> Floats:
        return fit(stage.copies(thetas), self._short.with_steps(steps)).thetas.values.reshape(thetas.shape)

    def _most_promising(self, stage: FitProblem, thetas: Floats) -> Floats:
        losses = evaluate(stage.copies(thetas).clipped()).losses
        return thetas[np.argsort(losses)[: min(_FITTED, np.isfinite(losses).sum())]]

    def _fit_starts(self, growing: Floats, direct: Floats) -> bool:
        """Fit some starts to a growing horizon, and others to all at once. Say whether that gains."""
        for stage in self._stages[:-1] if len(growing) else ():
            growing = self._descend(stage, growing, _STEPS_ON_A_PART)
        if not len(
            starts := np.vstack([growing, direct] if self._stages[1:] or not len(direct) else [direct])
        ):
            return False
        whole = self._stages[-1].under(self._stages[-1].loss.as_a_sum)
        ends = fit(whole.copies(starts), self._short.with_steps(_STEPS_ON_ALL))
        self._plan.stop.check()
        before, thetas = self.pool.losses.min(initial=np.inf), ends.thetas.values.reshape(starts.shape)
        self.pool = self.pool.joined(thetas, ends.losses, _FINALISTS, _SAME)
        losses = self.pool.losses
        return bool(len(losses) and not before - losses[0] <= _SAME * abs(losses[0]))

    def _matched(self) -> Floats:
        """The start that was given, and those at which the rates match the data's slopes."""
        starts, plan = [self._observed.one.thetas.values], self._short._replace(rounds=_MATCHING_ROUNDS)
        for share in _SMOOTHINGS[: 1 if self._observed.system.discrete else None]:
            if matching := self._observed.matching(share):
                starts.append(search(matching, self._guessed, plan.with_steps(100)).thetas.values)
        return np.array(starts)

    def _drawn(self, balance: Balance) -> Floats:
        """Draw thetas, with the initial values that were observed."""
        one, thetas = self._observed.one, balance.draw(_DRAWS, self._rng)
        for entry, value in self._observed.first_values(self._guessed).items():
            thetas[:, entry] = value
        return np.where(one.roles == HELD, one.thetas.values, thetas)

    def _looks_like_noise(self) -> bool:
        if not len(self.pool.thetas) or len(self._observed.rows) < _FEW_ROWS:
            return False
        return bool(_leaves_noise(self._stages[-1].copies(self.pool.thetas[:1]))[0])

    def run(self) -> None:
        starts = self._matched()
        self._fit_starts(starts, starts)
        balance, stale = Balance(self._observed, self._guessed), int(len(starts) > 1)
        for _ in range(min(self._plan.rounds, _MOST_ROUNDS)):
            if stale >= _LONG_PATIENCE or (stale >= _PATIENCE and self._looks_like_noise()):
                return
            drawn, varied = self._drawn(balance), np.empty((0, len(self._guessed)))
            if len(self.pool.thetas):
                again = self._rng.random(drawn[:_FITTED].shape) < max(0.25, 1.5 / drawn.shape[1])
                varied = np.where(again, drawn[:: _DRAWS // _FITTED], self.pool.thetas[0])
            growing = np.vstack([self._most_promising(self._stages[0], drawn), varied[::2]])
            gained = self._fit_starts(
                growing, np.vstack([self._most_promising(self._stages[-1], drawn), varied[1::2]])
            )
            stale = 0 if gained else stale + 1


def _leaves_noise(problem: FitProblem) -> Flags:
    """For each item, whether its residuals have no pattern."""
    return np.asarray(patterns(problem, 0.01) == NO_PATTERN)


@np.errstate(all="ignore")
def search_system(one: FitProblem, guessed: Flags, plan: Plan) -> Fitted:
    """Search for the best fit of one system, without parameters for each label."""
    if not (plan.settings.max_iterations and one.observations[0]):
        return fit(one, plan)
    halfway, found, cut_short = plan.stop.within(plan.stop.remaining / 2), None, True
    with suppress(DeadlineExceeded):
        found = _Search(one.until(halfway), guessed, plan._replace(stop=halfway))
        found.run()
        cut_short = False
    ends = (
        [fit(one, plan)]
        if one.restarts.any() or not (guessed.any() and found and len(found.pool.thetas))
        else []
    )
    if found and len(found.pool.thetas):
        rivals = found.pool.thetas[
            found.pool.losses <= found.pool.losses[0] + 0.1 * abs(found.pool.losses[0])
        ]
        ends.append(fit(one.with_restarts(0).copies(rivals), plan))
    best = Fitted.joined(ends).best()
    return best._replace(stops=np.array([protocol.DEADLINE])) if cut_short else best


@np.errstate(all="ignore")
def search_each_system(groups: FitProblem, guessed: Flags, plan: Plan, every: bool) -> Fitted:
    """Search for one system's fit to a few groups, start the rest from there, and search if that fails."""
    fitted, unknown = Fitted.unmeasured(groups.thetas), np.tile(guessed, groups.count)

    def searched(item: int) -> Fitted:
        return search_system(groups.take(np.array([item])), guessed, plan)

    first = np.unique(np.linspace(0, groups.count - 1, _SEARCHED_GROUPS).astype(np.int64))
    fitted.put(first, Fitted.joined(list(map(searched, first.tolist()))))
    if len(first) == groups.count:
        return fitted
    for lender in first[:, None]:
        lent = np.where(
            unknown, np.tile(fitted.thetas.take(lender).values, groups.count), groups.thetas.values
        )
        ends = solve(from_first_values(groups.at(Ragged(lent, groups.thetas.offsets)), unknown), plan)
        better = np.flatnonzero(
            ~(fitted.losses <= ends.losses + 1e-6 * abs(ends.losses)) & (ends.stops != protocol.UNMEASURED)
        )
        fitted.put(better, ends.take(better))
    doubted = np.ones(groups.count, np.bool_)
    with suppress(DeadlineExceeded):
        ended = groups.at(fitted.thetas)
        left = unexplained(ended)
        doubted = every | ~(fitted.sound & _leaves_noise(ended) & (left <= 5 * np.median(left[first]) + 1e-8))
    doubted[first] = False
    for item in np.flatnonzero(doubted)[:, None]:
        if plan.stop.remaining < 0:
            break
        fitted.put(item, Fitted.joined([fitted.take(item), searched(item[0])]).best())
        doubted[item] = False
    fitted.cut_short(np.flatnonzero(doubted))
    return fitted
