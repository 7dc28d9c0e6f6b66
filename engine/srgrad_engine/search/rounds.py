"""The global search: rounds of many short fits from drawn starts, on a sample of the rows.

Each round takes a few least-squares steps from every start, and takes the best of them further under the
true loss. Later rounds mostly keep a good theta and draw one of its subtrees again, near the rows that it
misses. The search ends when rounds stop gaining, and sooner if what is left of the data looks like noise.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.evaluation.predict import predict
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan, method_for
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD, NONLINEAR
from srgrad_engine.search.sample import Sample, sample_of
from srgrad_engine.search.starts import Points, Shape, draw_starts

SAMPLED_ROWS = 1000
_DRAWS_A_PARAMETER, _MOST_DRAWS = 32, 192
# What the matrices of one round's fits may take, in floats.
_WORDS = 1 << 22
_FIRST_STEPS, _FURTHER_STEPS = 5, 40
_TAKEN_FURTHER, _PARENTS, _FINALISTS = 10, 4, 3
# The rounds without a gain that end the search, if the residuals look like noise and if they do not.
_PATIENCE, _LONG_PATIENCE = 2, 10
MOST_ROUNDS = 30
# Losses within this share of each other count as the same optimum.
_SAME = 1e-5
# Few searches take more rounds than this. Each takes about so many passes, and seconds of Python's own work.
USUAL_ROUNDS, PASSES_A_ROUND, SECONDS_A_ROUND = 8, 2000, 0.002


class _Pool(NamedTuple):
    """The best distinct thetas so far, as rows, from the least loss up."""

    thetas: Floats
    losses: Floats

    def joined(self, thetas: Floats, losses: Floats, most: int) -> "_Pool":
        """The pool with these thetas added, cut to the `most` best that have distinct losses."""
        thetas = np.vstack([self.thetas, thetas])
        losses = np.append(self.losses, losses)
        order = np.argsort(losses, kind="stable")[: np.isfinite(losses).sum()]
        distinct = np.diff(losses[order], prepend=-np.inf) > _SAME * abs(losses[order])
        return _Pool(thetas[order[distinct][:most]], losses[order[distinct][:most]])


def search(one: FitProblem, guessed: Flags, plan: Plan) -> Fitted:
    """Fit one item from its start and from a search's best. Nobody gave the `guessed` entries."""
    rows, settings = int(one.population.row_counts[0]), plan.settings
    if one.is_linear or settings.max_iterations == 0:
        return fit(one, plan)
    # On large data a start that nobody gave is followed on the sample alone.
    unfollowed = rows > SAMPLED_ROWS and guessed.any() and not one.restarts.any()
    from_the_start = fit(one, plan.with_steps(0) if unfollowed else plan)
    if from_the_start.timed_out[0]:
        return from_the_start
    one = one.with_restarts(0)
    # The other half of the time is left for the finalists.
    halfway = plan.stop.within(plan.stop.remaining / 2)
    rounds, cut_short = None, True
    with suppress(DeadlineExceeded):
        rng = np.random.default_rng(settings.seed)
        if sample := sample_of(one.until(halfway), SAMPLED_ROWS, rng):
            rounds = _Rounds(sample, plan._replace(stop=halfway), rng)
            rounds.run(guessed)
            rounds.unwind(guessed)
        cut_short = False
    finalists = rounds.finalists() if rounds else np.empty((0, len(guessed)))
    if unfollowed and not len(finalists):
        finalists = one.thetas.values[None]
    found = from_the_start
    if len(finalists):
        ranks = np.full(len(finalists), rounds.rank if rounds else 0)
        ends = fit(replace(one.copies(finalists), ranks=ranks), plan)
        found = Fitted.joined([ends, found] if guessed.any() else [found, ends]).best()
    sampled_passes = rounds.passes * rounds.rows // rows if rounds else 0
    stops = np.array([protocol.DEADLINE]) if cut_short else found.stops
    return found._replace(evaluations=found.evaluations + sampled_passes, stops=stops)


class _Rounds:
    """The search on one item's sample. `passes` counts its work, and `rank` is the highest seen."""

    def __init__(self, sample: Sample, plan: Plan, rng: np.random.Generator) -> None:
        self._sample, self._problem, self._rng = sample, sample.problem, rng
        one = sample.problem
        self._shape = Shape(one.population.trees[0].tape)
        method = method_for(one.loss, "auto", one.has_priors)
        self._stands_in = method != protocol.LM or one.loss.stand_in is not one.loss
        # The first steps from each draw are taken under least squares.
        self._squares = FitProblem.of(one.under(one.loss.stand_in), protocol.LM)
        if self._stands_in:
            self._squares = self._squares.with_precisions(0 * one.limits.precisions)
        self._first_plan = plan._replace(method=protocol.LM).with_steps(_FIRST_STEPS)
        self._further_plan = plan._replace(method=method).with_steps(_FURTHER_STEPS)
        self._start = one.clipped().thetas.values
        self._pool = _Pool(np.empty((0, len(self._start))), np.empty(0))
        self.rows, self.passes, self.rank = int(one.population.row_counts[0]), 0, 0
        nonlinear = set(np.flatnonzero(one.roles == NONLINEAR).tolist())
        count = min(_DRAWS_A_PARAMETER * (1 + len(nonlinear)), _MOST_DRAWS) * (1 + self._shape.periodic)
        self._count = max(min(count, _WORDS // (6 * len(self._start) ** 2)), 2)
        subtrees = {tuple(sorted(under & nonlinear)) for under in self._shape.parameters.values()} - {()}
        self._subtrees = sorted(subtrees | {(index,) for index in nonlinear})

    def finalists(self) -> Floats:
        """The few best thetas, to be fitted on all rows. One that is far behind is left out, as only slow."""
        thetas, losses = self._pool
        return thetas[losses <= losses[:1] + abs(losses[:1]) * (1 if self.rows < SAMPLED_ROWS else 0.2)][
            :_FINALISTS
        ]

    @np.errstate(all="ignore")
    def run(self, guessed: Flags) -> None:
        """Run rounds of draws and descents until they stop gaining."""
        target = self._sample.target
        residuals, idle = target - np.median(target), 0
        for number in range(self._first_plan.rounds):
            before = self._pool.losses[:1]
            self._descend(self._draw(residuals, guessed, number == 0))
            least = self._pool.losses[:1]
            if len(least) and not (len(before) and least[0] >= before[0] - 100 * _SAME * abs(before[0])):
                residuals, idle = self._residuals(), 0
            else:
                idle += 1
            if idle >= (_PATIENCE if len(least) and self._like_noise(residuals) else _LONG_PATIENCE):
                return

    def unwind(self, guessed: Flags) -> None:
        """Wrap each guessed phase into −π to π. It is a phase if whole turns of it change no loss."""
        if not self._shape.periodic:
            return
        (thetas, losses), limits, sample = self._pool, self._problem.limits, self._sample
        near = (thetas + np.pi) % (2 * np.pi) - np.pi
        free = guessed & (self._problem.roles == NONLINEAR) & (limits.precisions == 0)
        places = np.argwhere(free & (abs(thetas) > np.pi) & (limits.low <= near) & (near <= limits.high))
        if not len(places):
            return
        owners, entries = places.T
        trials = thetas[owners]
        trials[np.arange(len(places)), entries] = near[owners, entries]
        rounding = 1e-20 * (sample.target @ sample.target)
        same = np.isclose(self._losses(trials), losses[owners], rtol=1e-9, atol=rounding)
        thetas[owners[same], entries[same]] = near[owners[same], entries[same]]

    def _losses(self, thetas: Floats) -> Floats:
        return evaluate(self._problem.copies(thetas)).losses

    def _residuals(self) -> Floats:
        best = self._squares.at(Ragged.of_rows(self._pool.thetas[:1]))
        assert best.loss.residual is not None
        return np.nan_to_num(
            predict(best.backend, best.population, best.loss.residual).values, posinf=0, neginf=0
        )

    def _like_noise(self, residuals: Floats) -> bool:
        """Whether the residuals are rounding, or small and unlike their neighbours along every feature."""
        squares, target = residuals @ residuals, self._sample.target
        if squares <= 1e-24 * (target @ target):
            return True
        neighbours = (residuals[np.argsort(column)] for column in self._sample.features.values())
        alike = max((abs(row[1:] @ row[:-1]) for row in neighbours), default=0)
        explained = not self._shape.periodic or squares < 0.1 * len(target) * target.var()
        return bool(explained and alike < 2 * squares / np.sqrt(len(residuals)))

    def _draw(self, residuals: Floats, guessed: Flags, first_round: bool) -> Floats:
        """Draw a round's starts: from the item's own at first, and later mostly from the pool's thetas."""
        rng, count, pool = self._rng, self._count, self._pool
        thetas = np.tile(self._start, (count, 1))
        kept = np.zeros((count, len(self._start)), np.bool_)
        if first_round:
            kept[: count // 2] = ~guessed & (guessed.any() or rng.random((count // 2, len(guessed))) < 0.5)
            kept[0] = True
        elif len(pool.losses) and len(self._subtrees) > 1:
            children = 2 * count // 3
            parents = np.minimum(rng.geometric(0.5, children) - 1, len(pool.losses) - 1)
            thetas[:children], kept[:children] = pool.thetas[parents], True
            for child, subtree in enumerate(rng.integers(len(self._subtrees), size=children).tolist()):
                kept[child, self._subtrees[subtree]] = False
        kept |= self._problem.roles == HELD
        box = self._problem.limits.low, self._problem.limits.high
        return draw_starts(self._shape, self._points(residuals), thetas, kept, box, rng)

    def _points(self, residuals: Floats) -> Points:
        """Choose the rows that each draw is anchored on, half of them by the squares of the residuals."""
        features = self._sample.features
        squares = (residuals / abs(residuals).max()) ** 2
        chances = 1 / self.rows + np.nan_to_num(squares / squares.sum())
        anchors = self._rng.choice(self.rows, self._count, p=chances / chances.sum())
        ends = [place for x in list(features.values())[:8] for place in (x.argmin(), x.argmax())]
        others = self._rng.integers(self.rows, size=self._count)
        places: Ints = np.column_stack([anchors, others, np.tile(np.array(ends, np.int64), (self._count, 1))])
        columns = {index: column[places] for index, column in features.items()}
        return Points(columns, self._sample.target[places], self.rows)

    def _fit(self, thetas: Floats, one: FitProblem, plan: Plan) -> tuple[Floats, Floats]:
        ends = fit(one.copies(thetas), plan)
        self.passes = self.passes + int(ends.evaluations.sum())
        self.rank = max(self.rank, int(ends.ranks.max()))
        plan.stop.check()
        return ends.thetas.values.reshape(thetas.shape), ends.losses

    def _descend(self, drawn: Floats) -> None:
        """Take a few steps from each draw, and add the best to the pool after further steps."""
        thetas, losses = self._fit(drawn, self._squares, self._first_plan)
        if self._stands_in:
            # Least squares may lead astray a loss that it does not stand for, so the draws compete too.
            thetas = np.vstack([thetas, drawn])
            losses = self._losses(thetas)
        # Those that are already back at a known optimum would crowd out the rest.
        known = np.isclose(losses[:, None], self._pool.losses, 10 * _SAME, 0).any(axis=1)
        best = _Pool(thetas[:0], losses[:0]).joined(thetas[~known], losses[~known], _TAKEN_FURTHER)
        if len(best.losses):
            self._pool = self._pool.joined(
                *self._fit(best.thetas, self._problem, self._further_plan), _PARENTS
            )
