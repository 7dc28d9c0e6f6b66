"""The covariance of fitted parameters, and which of them the data cannot determine."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from srgrad_engine.arrays import Flags, Floats
from srgrad_engine.fitting.trust_region import RANK_TOLERANCE

# A Hessian's eigenvalues are squares of singular values, so rounding leaves them half the range.
_CURVATURE_TOLERANCE = 1e-14
# A parameter with this share in a flat direction is undetermined; rounding gives the others far less.
_SHARE = 1e-7


class Spread(NamedTuple):
    """`inverse` is NaN in the rows and columns of undetermined parameters."""

    rank: int
    inverse: Floats


def _scale(squares: Floats) -> Floats:
    return np.where(squares > 0, np.sqrt(np.abs(squares)), 1.0)


def _spread(directions: Floats, curvatures: Floats, kept: Flags, scale: Floats) -> Spread:
    """`directions` has orthonormal columns, in parameters multiplied by `scale`."""
    basis = directions[:, kept]
    inverse = (basis / curvatures[kept]) @ basis.T / scale / scale[:, None]
    flat = null_space(basis.T) if kept.any() else np.eye(len(scale))
    undetermined = np.linalg.norm(flat, axis=1) > _SHARE
    inverse[undetermined] = inverse[:, undetermined] = np.nan
    return Spread(int(kept.sum()), (inverse + inverse.T) / 2)


def _singular(triangle: Floats) -> tuple[Floats, Floats, Flags, Floats]:
    scale = _scale((triangle**2).sum(axis=0))
    _, values, directions = np.linalg.svd(triangle / scale)
    return directions.T, values**2, values > RANK_TOLERANCE * values.max(initial=0), scale


def from_jacobian(triangle: Floats) -> Spread:
    """(JᵀJ)⁻¹ from the R of J's QR factorisation."""
    return _spread(*_singular(triangle))


def from_hessian(hessian: Floats, triangle: Floats, of_the_loss: Flags) -> Spread:
    """The inverse Hessian, in the directions that change a prediction or a parameter `of_the_loss`.

    The Hessian cannot find the others: a little way from the optimum it has curvature even along them.
    """
    directions, _, kept, own_scale = _singular(triangle)
    scale = _scale(np.diag(hessian))
    flat = directions[:, ~kept]
    if flat.size and of_the_loss.any():
        moved = np.linalg.svd(flat[of_the_loss])
        flat = flat @ moved.Vh[(moved.S > _SHARE).sum() :].T
    flat = np.linalg.qr(flat * (scale / own_scale)[:, None]).Q
    basis = null_space(flat.T) if flat.size else np.eye(len(scale))
    curvatures, rotation = np.linalg.eigh(basis.T @ (hessian / scale / scale[:, None]) @ basis)
    kept = curvatures > _CURVATURE_TOLERANCE * curvatures.max(initial=0)
    return _spread(basis @ rotation, curvatures, kept, scale)
