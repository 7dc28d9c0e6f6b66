"""When Levenberg-Marquardt has converged, whichever linear solver finds its steps.

Each test is of the whole Gauss-Newton step, and of the reduction of the sum of `squares` that it predicts.
"""

import numpy as np

from srgrad_engine.native.jit import inlined

# A fit that can take no step has still converged if the whole step predicts less than this share.
_NOTHING_TO_GAIN = 1e-8


@inlined
def rounding_noise(spacing: float, squares: float, effect: float) -> float:
    """The rounding error of a sum of squares, computed in numbers of this relative `spacing`.

    Residuals are rounded at the size of the predictions, for which `effect`, the length of J·theta, stands.
    """
    return float(16 * spacing * (squares + np.sqrt(squares) * effect))


@inlined
def has_stalled(predicted: float, last_predicted: float, noise: float) -> bool:
    """Whether the predicted reduction is only rounding, and has stopped shrinking from step to step."""
    return predicted <= 0 or 0.9 * last_predicted < predicted <= noise


@inlined
def is_within_tolerance(
    predicted: float, squares: float, noise: float, tolerance: float, short: bool
) -> bool:
    """Whether a step is too small to matter. A `short` one changes no parameter by the tolerance's share."""
    return predicted <= tolerance**2 * squares or (short and predicted <= max(noise, tolerance * squares))


@inlined
def has_nothing_to_gain(predicted: float, squares: float, noise: float) -> bool:
    """Whether a fit whose steps all fail is at an optimum."""
    return predicted <= max(_NOTHING_TO_GAIN * squares, noise)
