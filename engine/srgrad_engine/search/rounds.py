"""The global search: rounds of many short fits from drawn starts, on a sample of the rows.

Each round takes a few least-squares steps from every start, and takes the best of them further under the
true loss. Later rounds mostly keep a good theta and draw one of its subtrees again, near the rows that it
misses. The search ends when rounds stop gaining, and sooner if what is left of the data looks like noise.

A model with shifts or frequencies has its residuals on all the rows scanned too. Some starts are then aimed
at the signals there, and the sample gains the rows that show them.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints
from srgrad_engine.backends import cost
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.evaluation.predict import predict
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan, method_for
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD, NONLINEAR
from srgrad_engine.search.aiming import Aimer
from srgrad_engine.search.sample import Sample, stratified
from srgrad_engine.search.starts import Points, Walk
from srgrad_engine.shape import BY_NAME, Shape
from srgrad_engine.signals.parts import Part

SAMPLED_ROWS = 1000
_DRAWS_A_PARAMETER, _MOST_DRAWS = 32, 192
# What the matrices of one round's fits may take, in floats.
_WORDS = 1 << 22
_FIRST_STEPS, _FURTHER_STEPS = 5, 40
_TAKEN_FURTHER, _PARENTS, _FINALISTS = 10, 4, 3
# The rounds without a gain that end the search, if the residuals look like noise and if they do not.
_PATIENCE, _LONG_PATIENCE = 2, 10
# A round counts as one of those for each such share of its fresh draws that went straight to the best
# optimum, or for three such shares if the residuals do not look like noise.
_AGREEING = 0.15
MOST_ROUNDS = 30
# About what the first steps of a round may take on one core. A dear model gets fewer draws, down to so many.
_SECONDS_OF_DRAWS, _FEWEST_DRAWS = 0.03, 24
_STEPS_ON_ALL_ROWS, _MOST_WIDENINGS = 10, 4
# A lone peak has so many nonlinear parameters at most. It gets so many draws, of which the best few must
# agree within so many steps, and leave less than this share of the variance.
_MOST_OF_A_PEAK, _DRAWS_ON_A_PEAK, _AGREEING_ON_A_PEAK, _STEPS_ON_A_PEAK, _UNEXPLAINED = 3, 8, 2, 15, 0.1
# Fewer rows than this are not scanned.
_FEWEST_SCANNED = 8
# Losses within this share of each other count as the same optimum.
_SAME = 1e-5
# Few searches take more rounds than this. Each takes about so many passes, and seconds of Python's own work.
USUAL_ROUNDS, PASSES_A_ROUND, SECONDS_A_ROUND = 8, 2000, 0.002


class Pool(NamedTuple):
    """The best distinct thetas so far, as rows, from the least loss up."""

    thetas: Floats
    losses: Floats

    def joined(self, thetas: Floats, losses: Floats, most: int, same: float = _SAME) -> "Pool":
        """Add these thetas, and keep the `most` best whose losses differ by the share `same`."""
        thetas = np.vstack([self.thetas, thetas])
        losses = np.append(self.losses, losses)
        order = np.argsort(losses, kind="stable")[: np.isfinite(losses).sum()]
        distinct = np.diff(losses[order], prepend=-np.inf) > same * abs(losses[order])
        return Pool(thetas[order[distinct][:most]], losses[order[distinct][:most]])


class Rounds:
    """The search on one item's rows in this process, the `whole`. Most of it works on a sample of those.

    `rows_passed` counts its work, and `rank` is the highest seen.
    """

    def __init__(
        self, whole: Sample, shape: Shape, parts: list[Part], plan: Plan, rng: np.random.Generator
    ) -> None:
        self._whole, self._shape, self._rng, one = whole, shape, rng, whole.problem
        method = method_for(one.loss, "auto", one.has_priors)
        self._stands_in = method != protocol.LM or one.loss.stand_in is not one.loss
        self._first_plan = plan._replace(method=protocol.LM).with_steps(_FIRST_STEPS)
        self._further_plan = plan._replace(method=method).with_steps(_FURTHER_STEPS)
        self._start = one.clipped().thetas.values
        # The best thetas on the sample, and on the whole where that is larger.
        self._pool = self._on_the_whole = Pool(np.empty((0, len(self._start))), np.empty(0))
        self.rows_passed, self.rank = 0, 0
        nonlinear = set(np.flatnonzero(one.roles == NONLINEAR).tolist())
        count = min(_DRAWS_A_PARAMETER * (1 + len(nonlinear)), _MOST_DRAWS)
        self._most_draws = max(min(count, _WORDS // (6 * len(self._start) ** 2)), 2)
        subtrees = {tuple(sorted(under & nonlinear)) for under in shape.parameters.values()} - {()}
        self._subtrees = sorted(subtrees | {(index,) for index in nonlinear})
        self._places = stratified(len(whole.target), SAMPLED_ROWS, rng)
        scanned = parts and len(whole.target) >= _FEWEST_SCANNED
        self._aimer = Aimer(whole, shape, parts, plan, rng) if scanned else None
        self._signals = self._aimer and self._aimer.first
        # A model that is undefined anywhere is most often so at an end of a feature.
        ends = [place for x in whole.features.values() for place in (x.argmin(), x.argmax())]
        self._widen_sample(np.array([*ends, *(self._signals.rows if self._signals else ())], np.int64))

    def _widen_sample(self, places: Ints) -> None:
        """Add some rows of the whole to the sample, and fit the pool on it."""
        self._places = np.union1d(self._places, places)
        # The loss on this sample of the last theta that counted as a gain.
        self._judged = np.empty(0)
        whole, rows = self._whole, len(self._places)
        self._sample = whole if rows == len(whole.target) else whole.take(self._places)
        self._problem = one = self._sample.problem
        # The first steps from each draw are taken under least squares.
        self._squares = FitProblem.of(one.under(one.loss.stand_in), protocol.LM)
        if self._stands_in:
            self._squares = self._squares.with_precisions(0 * one.limits.precisions)
        size, passes = len(self._start), cost.fit_passes(_FIRST_STEPS, 1)
        seconds = cost.running_seconds(one.population.trees, rows, one.loss.stand_in.head, passes)
        seconds += passes * cost.matrix_seconds(size**2, size, rows) / 2
        affordable = max(int(_SECONDS_OF_DRAWS / seconds), _FEWEST_DRAWS) if self._aimer else _MOST_DRAWS
        self._count = min(self._most_draws, affordable)
        if len(
            thetas := np.vstack(
                [
                    self._on_the_whole.thetas[:1],
                    self._pool.thetas[1:3] if len(self._on_the_whole.losses) else self._pool.thetas,
                ]
            )
        ):
            self._pool = Pool(thetas[:0], np.empty(0)).joined(
                *self._fit(thetas, one, self._further_plan), _PARENTS
            )

    def finalists(self) -> Floats:
        """The few best thetas, to be fitted on all rows. One that is far behind is left out, as only slow."""
        on_a_sample = len(self._whole.target) >= SAMPLED_ROWS
        thetas, losses = self._on_the_whole if len(self._on_the_whole.losses) else self._pool
        behind = 0.01 if len(self._on_the_whole.losses) else 0.2 if on_a_sample else 1
        return thetas[losses <= losses[:1] + behind * abs(losses[:1])][:_FINALISTS]

    @np.errstate(all="ignore")
    def run(self, guessed: Flags) -> None:
        """Run rounds of draws and descents until they stop gaining."""
        residuals, idle = self._sample.target - self._sample.level, 0.0
        if self._settles_a_lone_peak(residuals, guessed):
            return
        for number in range(self._first_plan.rounds):
            agreeing = self._descend(*self._draw(residuals, guessed, number == 0, idle), number == 0)
            # A round on a much widened sample takes as long as several.
            idle += max(len(self._places) / (3 * SAMPLED_ROWS), 1)
            if _gains(self._pool, self._judged, _SAME * (1 if self._is_faint() else 100)):
                self._judged = self._pool.losses[:1]
                self._keep_defined()
                idle = 0 if len(self._pool.losses) and self._scan() else idle
                if len(self._pool.losses):
                    residuals = self._sample.residuals(self._pool.thetas[0])
                else:
                    residuals = self._sample.target - self._sample.level
            quiet = len(self._pool.losses) and self._like_noise(residuals)
            idle += agreeing / _AGREEING * (1 if quiet else 0.3)
            if idle >= (_PATIENCE if quiet else _LONG_PATIENCE):
                return

    def _settles_a_lone_peak(self, residuals: Floats, guessed: Flags) -> bool:
        """Try a few draws on the strongest signal, if the model is one smooth peak on what is linear.

        They settle it if several end at one optimum, which explains most of the data and leaves only noise.
        """
        aimer, one = self._aimer, self._problem
        if not aimer or len(aimer.parts) > 1 or self._stands_in or not guessed[one.roles == NONLINEAR].all():
            return False
        [part], nonlinear = aimer.parts, set(np.flatnonzero(one.roles == NONLINEAR).tolist())
        smooth = not any(BY_NAME[node.head].kinked for node in self._shape.parameters if node.operands)
        peak = all(part.shifts.values()) and not part.angles and nonlinear <= part.own
        if not (smooth and peak and len(nonlinear) <= _MOST_OF_A_PEAK):
            return False
        points = self._points(residuals).take(slice(_DRAWS_ON_A_PEAK))
        drawn = aimer.all_parts(np.tile(self._start, (len(points.target), 1)), points, 1)
        drawn = drawn[
            np.argsort(self._fit(drawn, one, self._first_plan.with_steps(1))[1])[:_AGREEING_ON_A_PEAK]
        ]
        thetas, losses = self._fit(drawn, one, self._further_plan.with_steps(_STEPS_ON_A_PEAK))
        if not np.ptp(losses) <= _SAME * abs(losses.min()):
            return False
        left = self._sample.residuals(thetas[0])
        if not left @ left < _UNEXPLAINED * np.square(self._sample.residuals_of_a_level()).sum():
            return False
        self._signals = aimer.scanner.scan(self._whole.residuals(thetas[0]))
        if settled := self._like_noise(left):
            self._pool = self._pool.joined(thetas, losses, 1)
        self._signals = aimer.first
        return settled

    def _is_faint(self) -> bool:
        """Whether the sample has so many rows that a signal may be a small share of the loss."""
        return len(self._places) > 2 * SAMPLED_ROWS

    def _scan(self) -> bool:
        """Scan what the best theta leaves of the whole, and say whether that theta is a gain there too."""
        if not self._aimer:
            return True
        best, sampled = self._pool.thetas[:1], len(self._whole.target) > SAMPLED_ROWS
        if sampled:
            before, plan = self._on_the_whole.losses[:1], self._further_plan.with_steps(_STEPS_ON_ALL_ROWS)
            self._on_the_whole = self._on_the_whole.joined(
                *self._fit(best, self._whole.problem, plan), _FINALISTS
            )
            if not _gains(self._on_the_whole, before, _SAME):
                return False
            best = self._on_the_whole.thetas[:1]
        self._signals = self._aimer.scanner.scan(self._whole.residuals(best[0]))
        if sampled and len(self._signals.rows):
            self._widen_sample(self._signals.rows)
        return True

    def _keep_defined(self) -> None:
        """Add to the sample the rows of the whole on which the best theta's loss is undefined."""
        for _ in range(_MOST_WIDENINGS * (self._sample is not self._whole)):
            best = self._whole.problem.copies(self._pool.thetas[:1])
            if not best.count or np.isfinite(evaluate(best).losses[0]):
                return
            undefined = np.flatnonzero(
                ~np.isfinite(predict(best.backend, best.population, best.loss.head).values)
            )
            self._widen_sample(undefined[stratified(len(undefined), SAMPLED_ROWS // 4, self._rng)])

    def _losses(self, thetas: Floats) -> Floats:
        return evaluate(self._problem.copies(thetas)).losses

    def _like_noise(self, residuals: Floats) -> bool:
        """Whether the residuals are rounding, or hold no signal and are unlike their neighbours."""
        squares, target = residuals @ residuals, self._sample.target
        if squares <= 1e-24 * (target @ target):
            return True
        neighbours = (residuals[np.argsort(column)] for column in self._sample.features.values())
        alike = max((row[1:] @ row[:-1] for row in neighbours), default=0)
        limit = 2.5 * squares / np.sqrt(len(residuals))
        return bool(alike < limit and not (self._signals and len(self._signals.rows)))

    def _draw(
        self, residuals: Floats, guessed: Flags, first_round: bool, idle: float
    ) -> tuple[Floats, Floats]:
        """Draw a round's starts: children, which keep most of one of the pool's thetas, and fresh ones."""
        rng, count, pool, children = self._rng, self._count, self._pool, 0
        thetas = np.tile(self._start, (count, 1))
        kept = np.zeros((count, len(self._start)), np.bool_)
        aimer, signals = self._aimer, self._signals
        aiming = (
            aimer
            and signals
            and (first_round or len(signals.rows) or len(self._whole.target) < SAMPLED_ROWS / 10)
        )
        if first_round:
            given = count // (4 if aiming else 2)
            kept[:given] = ~guessed & (guessed.any() or rng.random((given, len(guessed))) < 0.5)
            kept[0] = True
        elif len(pool.losses) and len(self._subtrees) > 1:
            # When children have long gained nothing, a better optimum is more likely far away.
            children = count // 3 if idle > _PATIENCE else 2 * count // 3
            parents = np.minimum(rng.geometric(0.5, children) - 1, len(pool.losses) - 1)
            thetas[:children], kept[:children] = pool.thetas[parents], True
            for child, subtree in enumerate(rng.integers(len(self._subtrees), size=children).tolist()):
                kept[child, self._subtrees[subtree]] = False
        kept |= self._problem.roles == HELD
        kept[:, -1] |= bool(self._problem.loss.nuisance_name)
        points = self._points(residuals)
        drawn = Walk(self._shape, points, thetas, kept, self._problem.limits[:2], rng).draw(
            [self._shape.root]
        )
        if aimer and signals and aiming:
            share = max(1 - 1.5 / len(aimer.parts), 0.5)
            moved, fresh = slice(int(share * children)), slice(count - int(share * (count - children)), count)
            if children:
                # Most move one part of the best theta. The rest move two, of any in the pool.
                twice = slice(2 * moved.stop // 3, moved.stop if len(aimer.parts) > 2 else 0)
                drawn[moved], drawn[twice] = pool.thetas[0], thetas[twice]
                spare = aimer.by_usefulness(self._squares.copies(pool.thetas[:1]))
                for some in (moved, twice):
                    drawn[some] = aimer.one_part(drawn[some], spare, signals, points.take(some))
            if len(drawn[fresh]):
                drawn[fresh] = aimer.all_parts(drawn[fresh], points.take(fresh), 0.6 if first_round else 0.15)
        exchanged = aimer.exchanged(pool.thetas[0], count // 8) if aimer and children else drawn[:0]
        return np.vstack([drawn[:children], exchanged]), drawn[children:]

    def _points(self, residuals: Floats) -> Points:
        """Choose the rows that each draw is anchored on, half of them by the squares of the residuals."""
        features, rows = self._sample.features, len(residuals)
        squares = (residuals / abs(residuals).max()) ** 2
        chances = 1 / rows + np.nan_to_num(squares / squares.sum())
        anchors = self._rng.choice(rows, self._count, p=chances / chances.sum())
        ends = [place for x in list(features.values())[:8] for place in (x.argmin(), x.argmax())]
        others = self._rng.integers(rows, size=self._count)
        places: Ints = np.column_stack([anchors, others, np.tile(np.array(ends, np.int64), (self._count, 1))])
        columns = {index: column[places] for index, column in features.items()}
        return Points(columns, self._sample.target[places], rows)

    def _fit(self, thetas: Floats, one: FitProblem, plan: Plan) -> tuple[Floats, Floats]:
        ends = fit(one.copies(thetas), plan)
        self.rows_passed += int(ends.evaluations.sum()) * one.backend.rows
        self.rank = max(self.rank, int(ends.ranks.max()))
        plan.stop.check()
        thetas = ends.thetas.values.reshape(thetas.shape)
        if one.loss.formula.unbinned:
            return thetas, np.where(self._sample.has_a_spike(thetas), np.nan, ends.losses)
        return thetas, ends.losses

    def _descend(self, children: Floats, fresh: Floats, first_round: bool) -> float:
        """Take a few steps from each draw, and add the best to the pool after further steps.

        Returns the share of the fresh draws that the few steps took to the best optimum.
        """
        drawn = np.vstack([children, fresh])
        thetas, losses = self._fit(drawn, self._squares, self._first_plan)
        if self._stands_in:
            # Least squares may lead astray a loss that it does not stand for, so the draws compete too.
            losses, undescended = self._losses(np.vstack([thetas, drawn])).reshape(2, -1)
            astray = ~(losses <= undescended) & np.isfinite(undescended)
            thetas[astray], losses[astray] = drawn[astray], undescended[astray]
        # Those that are already back at a known optimum would crowd out the rest, and so would the children.
        new = np.flatnonzero(
            ~(abs(losses[:, None] - self._pool.losses) <= 10 * _SAME * abs(self._pool.losses)).any(axis=1)
        )
        further = _TAKEN_FURTHER if self._count == self._most_draws else min(self._count // 8, _TAKEN_FURTHER)
        kinds = np.split(new, [np.searchsorted(new, len(children))]) if len(children) else [new]
        none, most = Pool(thetas[:0], losses[:0]), -(-further // len(kinds))
        best = [none.joined(thetas[some], losses[some], most).thetas for some in kinds]
        starts = np.vstack([*best, *[self._start] * (self._stands_in and first_round)])
        if len(starts):
            self._pool = self._pool.joined(*self._fit(starts, self._problem, self._further_plan), _PARENTS)
        least = self._pool.losses[0] if len(self._pool.losses) else np.nan
        return float(np.mean(losses[len(children) :] <= least + 0.01 * abs(least)))


def _gains(pool: Pool, before: Floats, share: float) -> bool:
    """Whether a pool's least loss is below the one `before`, if there was one, by this share of it."""
    return bool(
        len(pool.losses) and not (len(before) and pool.losses[0] >= before[0] - share * abs(before[0]))
    )
