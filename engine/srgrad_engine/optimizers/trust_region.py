"""The policy of Levenberg-Marquardt: which points to accept, how far to trust a step, and when to stop.

It sees the linear algebra only through the few numbers that it is given. So it rules dense, bordered and
side-by-side fits alike.

It uses variable projection. Every point is judged by the sum of squares that is left once its linear
parameters get a `correction` to their best values, and the region restrains only the nonlinear ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats, Record
from srgrad_engine.native.jit import inlined, structure
from srgrad_engine.native.vectors import Numbers, where
from srgrad_engine.optimizers.protocol import CONVERGED, MAX_ITERATIONS, NEW, NO_PROGRESS, RUNNING, rounding
from srgrad_engine.optimizers.roles import NONLINEAR

TRUST_REGION = structure(
    radius=np.float64,
    # The corrected sum of squares at theta, and its rounding error.
    squares=np.float64,
    noise=np.float64,
    # Whether any step has been refused, and the counts that the limits below are for.
    refused=np.bool_,
    crawl=np.int64,
    tries=np.int64,
    corrections=np.int64,
    # Of the step on trial: whether it is the whole Gauss-Newton one, and the last; its length; and the
    # reduction that it predicts, with and without what theta's correction gains.
    whole=np.bool_,
    final=np.bool_,
    step_length=np.float64,
    predicted_reduction=np.float64,
    corrected_reduction=np.float64,
    last_predicted=np.float64,
)
# The phases: the point is where a descent begins, or the end of a step.
AT_THE_ORIGIN, AT_A_TRIAL = range(NEW + 1, NEW + 3)
# A verdict on a step, beside RUNNING and the reasons to stop: find one again, for a new radius.
RESIZED = RUNNING - 1
# So many steps in a row that each gain less than the tolerance are a crawl towards a limit at infinity.
_CRAWL = 12
# So many radii in a row that give no step end the search, whatever the arithmetic has made of the model.
_MOST_TRIES = 200
# The share of its size by which a first step may move a parameter. All of it would lead to exactly 0, where
# many models are singular.
_FIRST_REACH = 1 - 1e-7
_MOST_CORRECTIONS, MOST_DAMPINGS = 8, 21
# A fit that can take no step has still converged if the whole step predicts less than this share.
_NOTHING_TO_GAIN = 1e-8


class Step(NamedTuple):
    """What a linear solver says of its step.

    It is `whole` if it is undamped, and its `length` is in the region's units. `by_ridge` is how much more
    than the `predicted_reduction` it might gain without the ridge.
    """

    whole: bool
    length: float
    predicted_reduction: float
    by_ridge: float


@inlined
def scaled_length(vector: Numbers, scale: Numbers) -> Any:
    """The length of a vector times a scale, leaving out the entries whose scale is not finite."""
    total = 0.0
    for index in range(len(vector)):
        scaled = where(scale[index] - scale[index], 0.0, vector[index] * scale[index])
        total += scaled * scaled
    return math.sqrt(total)


@inlined
def needs_correcting(
    fit: Record, roles: Floats, point: Floats, correction: Floats, norms: Floats, squares: float
) -> bool:
    """Whether a point must be measured again after its correction, which leaves this sum of `squares`.

    It must if the correction is so large that J's other columns are out of date, or the sum is rounding.
    """
    region, before, large, nonlinear = fit.region, norms[-1] ** 2, False, False
    for index in range(len(correction)):
        change = abs(correction[index])
        large |= bool(change > abs(point[index])) & bool((change * norms[index]) ** 2 > 1e-6 * squares)
        nonlinear |= bool(roles[index] == NONLINEAR)
    wanted = (large and nonlinear and region.corrections < 2) or before > 1e6 * squares
    promising = fit.phase == AT_THE_ORIGIN or squares - 1e-9 * before < region.squares
    needed = bool(wanted and promising and region.corrections < _MOST_CORRECTIONS)
    region.corrections += needed
    return needed


@inlined
def judge_trial(fit: Record, squares: float) -> tuple[bool, int]:
    """Say whether to move to the point, which has this corrected sum of `squares`, and whether to stop.

    The region is resized by the ratio of the actual to the predicted reduction.
    """
    region = fit.region
    if fit.phase == AT_THE_ORIGIN:
        region.squares, region.last_predicted = squares, np.inf
        region.radius = _FIRST_REACH * math.sqrt(squares) or 1.0
        region.refused, region.crawl, region.tries = False, 0, 0
        return squares < np.inf, RUNNING if squares < np.inf else NO_PROGRESS
    actual_reduction, expected, noise = region.squares - squares, region.corrected_reduction, region.noise
    # Where the loss cannot tell, the step is judged by whether the next one is shorter.
    ratio = (
        1.0 if expected <= noise and actual_reduction >= -noise else actual_reduction / max(expected, noise)
    )
    accepted = ratio > 1e-4
    if accepted:
        crawling = not region.whole and actual_reduction <= fit.settings.tolerance * region.squares
        region.crawl = region.crawl + 1 if crawling else 0
        region.last_predicted = region.predicted_reduction if region.whole else np.inf
        region.squares, region.tries, fit.steps = squares, 0, fit.steps + 1
    if region.final:
        return accepted, CONVERGED
    if is_crawling(fit) or (region.step_length == 0 and not accepted):
        return accepted, NO_PROGRESS
    if not ratio >= 0.25:
        region.radius, region.refused = 0.25 * (min(region.step_length, region.radius) or region.radius), True
    elif ratio > 0.75:
        # A model that was linear along the step has no use for a trust region.
        region.radius = max(region.radius, (1000 if abs(ratio - 1) < 1e-6 else 2) * region.step_length)
    return accepted, MAX_ITERATIONS if fit.steps == fit.settings.max_iterations else RUNNING


@inlined
def is_crawling(fit: Record) -> bool:
    return bool(fit.region.crawl == _CRAWL)


@inlined
def next_scale(scale: Any, size: Any, norm: Any, share: Any, squares: Any, classic: bool) -> Any:
    """Compute the scale in which a nonlinear parameter's steps are measured from a new theta on.

    It is the effect that linear parameters cannot make up for, so no user's choice of units changes it. A
    parameter with little effect is measured against the largest `size` that it has had, so that it does not
    run away. A `classic` descent measures by the largest effect so far (Moré, 1978).
    """
    by_size = where(size, math.sqrt(squares) / size, 0.0)
    return max(max(math.sqrt(share), 1e-8) * norm, scale if classic else max(by_size, scale * 0.5))


@inlined
def next_damping(radius: float, damping: float, length: float, stiffness: float, most: float) -> float:
    """A damping that brings the step's `length` nearer to the radius, or the same if it is near enough.

    This is Newton's method on 1/length (Moré, 1978). `stiffness` is how fast damping cuts length²/2, and
    `most` is the reduction that the whole step predicts, which bounds the damping that can be needed.
    """
    enough = most / (4 * radius**2)
    if length <= 1.1 * radius or damping == enough:
        return damping
    damping += length**2 / stiffness * (length / radius - 1)
    return damping if 0 < damping < enough else enough


@inlined
def judge_step(fit: Record, step: Step, short: bool, uncorrected: float, effect: float) -> int:
    """Say whether to try a step (RUNNING), to find another (RESIZED) or to stop.

    A `short` step changes no parameter by the tolerance's share. `uncorrected` is theta's own sum of squares.
    Residuals are rounded at the size of the predictions, for which `effect`, the length of J·theta, stands.
    """
    region, tolerance, predicted = fit.region, fit.settings.tolerance, step.predicted_reduction
    region.noise = noise = 16 * rounding(fit) * (uncorrected + math.sqrt(uncorrected) * effect)
    region.tries += 1
    corrected = predicted - (uncorrected - region.squares)
    lacks_digits = step.whole and step.by_ridge > 1e-3 * max(predicted, 1e-19 * uncorrected)
    lacks_digits &= fit.system.can_be_exact
    if not -noise <= predicted < np.inf or lacks_digits or region.tries > _MOST_TRIES:
        return NO_PROGRESS
    if step.whole and (predicted <= 0 or 0.9 * region.last_predicted < predicted <= noise):
        return CONVERGED
    if not step.whole and not corrected > noise:
        if region.refused or not region.radius < np.inf:
            return NO_PROGRESS
        region.radius *= 100
        return RESIZED
    slight = short and predicted <= max(noise, tolerance * uncorrected)
    region.final = step.whole and (slight or predicted <= tolerance**2 * uncorrected)
    region.whole, region.step_length = step.whole, step.length
    region.predicted_reduction, region.corrected_reduction = predicted, corrected
    fit.phase, region.corrections = AT_A_TRIAL, 0
    return RUNNING


@inlined
def has_nothing_to_gain(fit: Record, whole_step: Step, uncorrected: float) -> bool:
    """Whether a fit whose steps all fail is at an optimum."""
    least = max(_NOTHING_TO_GAIN * fit.region.squares, fit.region.noise)
    return bool(abs(whole_step.predicted_reduction - (uncorrected - fit.region.squares)) <= least)


@inlined
def is_worth_correcting(fit: Record, uncorrected: float) -> bool:
    """Whether a last correction gains anything. One that does not may be rounding, and do harm."""
    return bool(uncorrected - fit.region.squares > fit.region.noise)
