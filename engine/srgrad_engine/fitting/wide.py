"""Fitting a model with many parameters for each label: damped Newton steps on a bordered matrix.

Under least squares this is Levenberg-Marquardt. Any other loss takes its Hessian, damped by the matrix of
reweighted least squares, which is all that a loss with kinks has. Between descents, each label's own
parameters get the full method, so that one hard label does not hold back the rest.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ragged
from srgrad_engine.backends.base import GRAM, SUM, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.curvature import hessians_of_the_sum
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.bordered import Bordered, Layout
from srgrad_engine.fitting.local import fit_each
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.losses.reduction import PROFILE
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.convergence import has_nothing_to_gain, is_within_tolerance, rounding_noise
from srgrad_engine.optimizers.diagnosis import CLEAR, is_on_a_plateau
from srgrad_engine.optimizers.roles import HELD, LINEAR, NONLINEAR
from srgrad_engine.weights import weigh

_STEPS_A_DESCENT = 30
_UNDAMPED, _FIRST_DAMPING, _MOST_DAMPING = 1e-9, 1e-3, 1e12
_ROUNDS_OF_BOUNDS = 4


class _Model(NamedTuple):
    """The sum at theta + s is about total + 2·gradient·s + s·curvature·s. Matrices are by cell."""

    total: float
    gradient: Floats
    curvature: Floats
    damper: Floats | None = None


@np.errstate(all="ignore")
def wide_fit(one: FitProblem, plan: Plan) -> Fitted:
    """As `fit`, for one item, from its own start alone."""
    one = one.clipped()
    start = _without_a_step(one)
    if start.stops[0] != protocol.MAX_ITERATIONS or plan.settings.max_iterations == 0:
        return start
    descent = _Descent(one.until(plan.stop), plan)
    stop = protocol.DEADLINE
    with suppress(DeadlineExceeded):
        stop = descent.run()
    end = _without_a_step(one.at(Ragged.of_rows(descent.theta[None])).clipped())
    best = end if end.losses[0] <= start.losses[0] or not np.isfinite(start.losses[0]) else start
    warnings = np.where(best.warnings.values == 0, descent.warnings, best.warnings.values)
    counts = (np.array([count]) for count in (descent.steps, descent.passes + 2, stop))
    return Fitted._make(
        [best.thetas, Ragged(warnings, best.thetas.offsets), best.losses, *counts, best.ranks]
    )


def _without_a_step(one: FitProblem) -> Fitted:
    """The result of a fit that was allowed no step."""
    losses, stop = np.array([np.nan]), protocol.UNMEASURED
    with suppress(DeadlineExceeded):
        losses, stop = evaluate(one).losses, protocol.MAX_ITERATIONS
    on_a_bound = ~one.inside & (one.roles != HELD)
    warnings = Ragged(protocol.AT_BOUND * on_a_bound.astype(np.float64), one.thetas.offsets)
    zero = np.zeros(1, np.int64)
    return Fitted(one.thetas, warnings, losses, zero, zero + 1, zero + stop, zero)


class _Descent:
    """Where one such fit stands, and what it has taken."""

    def __init__(self, one: FitProblem, plan: Plan) -> None:
        self._problem = one
        self._plan = plan
        self._squares = one.loss.residual is not None
        self._variance = 1.0
        self._labels_converged = True
        self.theta = one.thetas.values
        self.warnings = np.zeros(len(self.theta))
        self.steps = 0
        self.passes = 0

    def run(self) -> int:
        self._layout = layout = Layout(self._problem.backend, self._problem.population)
        self._weights = weigh(self._problem.backend, layout.cells.rows, self._problem.loss)[0]
        roles, settings = self._problem.roles, self._plan.settings
        one_category = len(layout.cells.codes) == 1
        polishing = one_category and (not self._squares or (roles[layout.blocks] == NONLINEAR).any())
        if polishing and not np.isfinite(self._total(self.theta)):
            self._polish()
        model = self._measure(self.theta)
        while True:
            before, variance = model.total, self._variance
            model, exact = self._descend(model)
            total = self._polish() if polishing and self.steps < settings.max_iterations else model.total
            if self._problem.loss.formula.reduction == PROFILE and self._problem.has_priors:
                # Beside priors, the sum of squares counts by the variance that it leaves.
                self._variance = (total - self._penalty(self.theta)) / self._weights.total.sum()
            reference = model.total if exact else before
            if (
                not reference - total > settings.tolerance * abs(total)
                and not abs(self._variance / variance - 1) > 1e-8
            ):
                break
            if self.steps >= settings.max_iterations:
                return protocol.MAX_ITERATIONS
            model = self._measure(self.theta)
        if not np.isfinite(total + model.gradient[roles != HELD].sum()):
            return protocol.NO_PROGRESS
        settled = self._labels_converged and (exact or not self._squares or self._has_nothing_to_gain(model))
        self._diagnose(model, settled)
        return protocol.CONVERGED if settled else protocol.NO_PROGRESS

    @property
    def _precisions(self) -> Floats:
        return self._problem.limits.precisions * (self._variance if self._squares else 0.5)

    def _penalty(self, theta: Floats) -> float:
        return float(self._precisions @ (theta - self._problem.limits.means) ** 2)

    def _total(self, theta: Floats) -> float:
        loss = self._problem.loss
        self.passes += 1
        query = Query(loss.residual, VALUE_ONLY, GRAM) if loss.residual else Query(loss.head, VALUE_ONLY, SUM)
        return float(self._layout.answers(theta, query).sum()) + self._penalty(theta)

    def _products(self, theta: Floats, query: Query) -> Floats:
        width = self._layout.entries.shape[1] + 1
        self.passes += 1
        return self._layout.answers(theta, query).reshape(-1, width, width)

    def _measure(self, theta: Floats) -> _Model:
        layout = self._layout
        loss = self._problem.loss
        pull = self._precisions * (theta - self._problem.limits.means)
        if loss.residual:
            products = self._products(theta, Query(loss.residual, BY_THETA, GRAM))
            total = products[:, -1, -1].sum() + self._penalty(theta)
            return _Model(total, layout.added(products[:, :-1, -1]) + pull, products[:, :-1, :-1])
        sums = layout.answers(theta, Query(loss.head, BY_THETA, SUM))
        usual = np.nan_to_num(abs(sums[:, -1]).sum() / self._weights.observations.sum(), nan=1, posinf=1)
        damper = 2 * self._products(theta, Query(loss.root(usual), BY_THETA, GRAM))[:, :-1, :-1]
        curvature = np.zeros_like(damper)
        if not loss.formula.kinks:
            self.passes += curvature.shape[1]
            halves = np.nan_to_num(
                hessians_of_the_sum(self._problem.backend, layout.on_cells(theta), loss.head) / 2,
                posinf=0,
                neginf=0,
            )
            curvature = _convex(halves)
        return _Model(
            sums[:, -1].sum() + self._penalty(theta), layout.added(sums[:, :-1]) / 2 + pull, curvature, damper
        )

    def _step(self, theta: Floats, model: _Model, damping: float, movable: Flags) -> tuple[Floats, float]:
        """The next point, and its predicted reduction. An entry that meets a bound stays on it."""
        layout = self._layout
        low, high = self._problem.limits[:2]
        precisions = self._precisions
        matrices = model.curvature if model.damper is None else model.curvature + damping * model.damper
        sizes = layout.diagonal(matrices)
        restraint = damping if model.damper is None else 1e-6 * min(damping, 1) + 1e-3 * max(damping - 1, 0)
        diagonal = precisions + restraint * np.where(self._problem.roles == NONLINEAR, sizes, 0)
        free = movable & np.isfinite(sizes + model.gradient)
        free &= ~((theta <= low) & (model.gradient > 0)) & ~((theta >= high) & (model.gradient < 0))
        matrices = np.where(np.isfinite(matrices), matrices, 0)
        gradient = np.where(free, model.gradient, 0)
        held = np.zeros(len(theta))
        for _ in range(_ROUNDS_OF_BOUNDS):
            slope = gradient + layout.times(matrices, held) if held.any() else gradient
            wanted = theta + held - Bordered(layout, matrices, diagonal, free).solve(slope)
            reached = np.clip(wanted, low, high)
            if not (stopped := free & (reached != wanted)).any():
                break
            held[stopped], free = (reached - theta)[stopped], free & ~stopped
        step = reached - theta
        return reached, float(-step @ (2 * gradient + layout.times(matrices, step) + precisions * step))

    def _project(self, theta: Floats, model: _Model) -> tuple[Floats, _Model]:
        """With the linear parameters at their best."""
        if not self._squares or not (linear := self._problem.roles == LINEAR).any():
            return theta, model
        solved, predicted = self._step(theta, model, 0, linear)
        better = self._measure(solved) if predicted > 1e-6 * model.total else model
        return (solved, better) if better.total < model.total else (theta, model)

    def _descend(self, model: _Model) -> tuple[_Model, bool]:
        """Take some damped steps, and give the last model, and whether a whole step has nothing to gain."""
        self.theta, model = self._project(self.theta, model)
        damping = _FIRST_DAMPING if self._squares else 1.0
        kinks, tolerance = self._problem.loss.formula.kinks, self._plan.settings.tolerance
        most = min(self.steps + _STEPS_A_DESCENT, self._plan.settings.max_iterations)
        while self.steps < most and damping < _MOST_DAMPING and np.isfinite(model.total):
            point, predicted = self._step(self.theta, model, damping, self._problem.roles != HELD)
            noise, whole = self._noise(model), damping <= _UNDAMPED
            short = bool((abs(point - self.theta) <= tolerance * abs(self.theta)).all())
            if abs(predicted) <= noise or (
                whole and is_within_tolerance(abs(predicted), abs(model.total), noise, tolerance, short)
            ):
                if whole or kinks or damping > _FIRST_DAMPING:
                    return model, whole
                damping = _UNDAMPED / 10
                continue
            trial = self._measure(point) if self._squares or self._total(point) < model.total else model
            if not trial.total < model.total:
                point, trial = self._project(point, trial)
            if trial.total < model.total:
                damping *= 0.5 if kinks else _damping_factor((model.total - trial.total) / predicted)
                self.theta, model, self.steps = point, trial, self.steps + 1
            elif predicted <= 300 * noise:
                return model, whole
            else:
                damping = max(4 * damping, 1e-6)
        return model, False

    def _noise(self, model: _Model) -> float:
        """The rounding error of the model's total."""
        effect = (
            np.sqrt(np.nansum(self._layout.diagonal(model.curvature) * self.theta**2)) if self._squares else 0
        )
        return rounding_noise(protocol.EPSILON, abs(model.total), effect)

    def _has_nothing_to_gain(self, model: _Model) -> bool:
        predicted = self._step(self.theta, model, 0, self._problem.roles != HELD)[1]
        return has_nothing_to_gain(predicted, model.total, self._noise(model))

    def _polish(self) -> float:
        """Fit each label's own parameters, with the others held; gives the total."""
        layout = self._layout
        plan = self._plan
        labels = self._problem.rearranged(layout.on_cells(self.theta), self._weights, layout.entries)
        labels = labels.holding(~layout.own)
        if labels.loss.formula.reduction == PROFILE:
            labels = labels.under(labels.loss.as_a_sum).with_precisions(
                labels.limits.precisions * (2 * self._variance)
            )
            plan = plan._replace(method=protocol.LM)
        found = fit_each(labels, plan.with_steps(100))
        entries, self.theta = layout.entries[:, layout.own], self.theta.copy()
        self.theta[entries] = found.thetas.values.reshape(layout.entries.shape)[:, layout.own]
        self.warnings[entries] = found.warnings.values.reshape(layout.entries.shape)[:, layout.own]
        self._labels_converged = not (found.stops == protocol.NO_PROGRESS).any()
        self.passes += int(found.evaluations.mean())
        return self._total(self.theta)

    def _squares_at(self, theta: Floats) -> tuple[Floats, float]:
        """Each cell's JᵀJ, and the sum of squares, of the least-squares loss that stands in for any."""
        residual = self._problem.loss.stand_in.residual
        assert residual is not None
        products = np.nan_to_num(self._products(theta, Query(residual, BY_THETA, GRAM)), posinf=0, neginf=0)
        return products[:, :-1, :-1], products[:, -1, -1].sum()

    def _diagnose(self, model: _Model, settled: bool) -> None:
        """Set the warnings as `optimizers.diagnosis` does, by the Jacobian at the end and at the start."""
        layout, roles, precisions = self._layout, self._problem.roles, self._precisions
        products, squares = (model.curvature, model.total) if self._squares else self._squares_at(self.theta)
        products = np.nan_to_num(products, posinf=0, neginf=0)
        slopes = np.sqrt(layout.diagonal(products) + precisions)
        inside = self._problem.at(Ragged.of_rows([self.theta])).inside
        flat = inside & is_on_a_plateau(self.theta, roles, slopes, np.sqrt(squares), not settled)
        self.warnings[flat & (self.warnings == 0)] = protocol.PLATEAU
        free = (roles != HELD) & inside & (self.warnings != protocol.PLATEAU)
        matrix = Bordered(layout, products, precisions, free)
        rank = matrix.rank() if settled else matrix.rank(CLEAR**2)
        if rank == free.sum():
            return
        at_the_start = self._squares_at(self._problem.thetas.values)[0]
        earlier = Bordered(layout, at_the_start, precisions, free).rank(CLEAR**2)
        if rank < earlier and (roles[free] == NONLINEAR).any():
            self.warnings[free & matrix.inverse(least=CLEAR**2).undetermined] = protocol.DIVERGING
        else:
            self.warnings[free & matrix.inverse().undetermined & (self.warnings == 0)] = protocol.UNDETERMINED


def _damping_factor(ratio: float) -> float:
    """What to multiply the damping by, from a step's ratio of actual to predicted reduction."""
    return next((factor for least, factor in ((0.9, 0.01), (0.5, 0.2), (0.25, 1)) if ratio > least), 4)


def _convex(matrices: Floats) -> Floats:
    """Each with its negative eigenvalues turned over, in units that make its diagonal ones."""
    sizes = np.sqrt(abs(np.diagonal(matrices, axis1=1, axis2=2)))
    both = np.where(sizes > 0, sizes, 1)[:, None] * np.where(sizes > 0, sizes, 1)[..., None]
    values, vectors = np.linalg.eigh(matrices / both)
    convex: Floats = (vectors * abs(values)[:, None]) @ vectors.mT * both
    return convex
