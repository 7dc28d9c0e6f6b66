"""The covariance of a fit that estimates a variance for each of several targets.

Each target pays for the parameters that it determines: its degrees of freedom are its observations less
their leverage. Those of a sum of the targets' shares are Satterthwaite's. So a target that shares no
parameter has the errors and intervals of its own fit.
"""

from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats
from srgrad_engine.backends.base import QR, Query
from srgrad_engine.backends.variances import sums_by_target
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.problem import Problem
from srgrad_engine.uncertainty.dense import DenseMatrices

# With fewer degrees of freedom than this, a target's residuals say nothing of its noise.
_LEAST_FREEDOM = 0.01


class ByTarget(NamedTuple):
    """For each item and target, the degrees of freedom, and a root of its share of the covariance.

    The roots are a row for each entry of the thetas, padded to the longest, and the last are the priors'.
    """

    freedoms: Floats
    roots: Floats

    @property
    def known(self) -> Flags:
        """For each item, whether all its targets show their noise."""
        return np.asarray((self.freedoms >= _LEAST_FREEDOM).all(axis=1))


def satterthwaite(shares: Floats, freedoms: Floats) -> Floats:
    """The degrees of freedom of sums of estimated variances, which lie along the last axis."""
    shares = shares / shares.sum(axis=-1, keepdims=True)
    found: Floats = np.nan_to_num(1 / (shares**2 / freedoms).sum(axis=-1), nan=np.inf, posinf=np.inf)
    return found


def weigh_targets(
    problem: Problem, matrices: DenseMatrices, taken: Flags, diagonal: Floats, noise: Floats
) -> ByTarget:
    """Turn the roots of the inverses of JᵀJ into those of the covariances.

    `diagonal` is what priors have added to JᵀJ, beside residuals of this pooled `noise`.
    """
    loss, count = problem.loss, problem.loss.schema.outputs
    observations = sums_by_target(problem.backend, problem.population, loss.observation)
    freedoms = np.full((problem.count, count + 1), np.inf)
    shares = np.zeros((len(taken), count + 1, problem.thetas.lengths.max() + 1))
    for items, some, entries, places in matrices.by_size():
        roots, size = np.nan_to_num(matrices.roots.values[places]), entries.shape[1]
        for number, head in enumerate(loss.residuals_by_target):
            triangles = some.reduce(Query(head, BY_THETA, QR)).values.reshape(len(items), size + 1, size + 1)
            rows = np.where(taken[entries][:, None], triangles[..., :-1], 0) @ roots
            seen = observations[items, number]
            left = np.where(seen > 0, seen - (rows**2).sum(axis=(1, 2)), np.inf)
            deviation = np.sqrt((triangles[..., -1] ** 2).sum(axis=1) / left)
            shares[entries, number, : size + 1] = roots @ rows.mT * deviation[:, None, None]
            freedoms[items, number] = left
        priors = np.sqrt(diagonal[entries] * noise[items, None])
        shares[entries, count, :size] = roots @ (priors[..., None] * roots).mT
        whole = np.nan_to_num(
            shares[entries].reshape(len(items), size, (count + 1) * shares.shape[2]), posinf=0, neginf=0
        )
        matrices.roots.values[places] = np.linalg.qr(whole.mT).R.mT
    return ByTarget(freedoms, shares)
