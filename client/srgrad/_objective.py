"""One model's loss as the functions that optimizers call."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from srgrad._options import Floats
from srgrad._results import Tree, floats


class _Point(NamedTuple):
    """A theta, with its loss and gradient."""

    theta: Floats
    loss: float
    gradient: Floats


class Objective:
    """A model's loss as a function for optimizers, from `Dataset.objective`. It gives (loss, gradient).

    Where either is not finite, it gives a wall: a finite value above all the losses so far, which slopes down
    to the best point. Before any finite point it gives infinity, with a gradient of NaN. `fun`, `jac`, `hess`
    and `hessp` are the arguments of `scipy.optimize.minimize`.
    """

    def __init__(
        self, ask: Callable[..., Any], tree: Tree, model: object, options: Mapping[str, Any]
    ) -> None:
        self._ask_dataset, self.tree, self._model, self._options = ask, tree, model, options
        # The last theta's bytes, with its point if that is finite.
        self._last: tuple[bytes, _Point | None] | None = None
        self._best: _Point | None = None
        self._highest = -math.inf

    def _ask(self, route: str, theta: Floats, more: Mapping[str, Any]) -> Any:
        return self._ask_dataset(route, self._model, theta, {**self._options, **more})

    def _at(self, theta: Floats) -> _Point | None:
        """None where it is not finite. `fun` and `jac` are called in turn, which takes one request."""
        last = self._last
        if last is not None and last[0] == theta.tobytes():
            return last[1]
        reply = self._ask("evaluate", theta, {}) if np.isfinite(theta).all() else {"status": "non_finite"}
        point = (
            _Point(theta, float(reply["loss"]), floats(reply["gradient"]))
            if reply["status"] == "ok"
            else None
        )
        if point:
            self._highest = max(self._highest, point.loss)
            self._best = point if self._best is None or point.loss < self._best.loss else self._best
        self._last = theta.tobytes(), point
        return point

    @np.errstate(all="ignore")
    def _wall(self, theta: Floats) -> tuple[float, Floats]:
        """A line search cannot interpolate towards infinity: L-BFGS-B would stop as if converged."""
        if (best := self._best) is not None and best.theta.shape == theta.shape:
            step = theta - best.theta
            # It rises even from an optimum, so that a method without gradients finds the way down.
            far = math.sqrt(step @ step / (step @ step + best.theta @ best.theta))
            height = self._highest + far * abs(self._highest) + abs(float(best.gradient @ step))
            # The slope of the parabola that rises to this height from the best point.
            gradient = 2 * (height - best.loss) / (step @ step) * step
            if math.isfinite(height) and np.isfinite(gradient).all():
                return height, gradient
        return math.inf, np.full(len(theta), np.nan)

    def __call__(self, theta: ArrayLike) -> tuple[float, Floats]:
        point = self._at(theta := floats(theta))
        return (point.loss, point.gradient.copy()) if point else self._wall(theta)

    def _derivative(self, theta: ArrayLike, key: str, value: object = True) -> Floats:
        return floats(self._ask("derivatives", floats(theta), {key: value})[key])

    def fun(self, theta: ArrayLike) -> float:
        """Compute the loss at theta."""
        return self(theta)[0]

    def jac(self, theta: ArrayLike) -> Floats:
        """Compute the gradient at theta. After `fun` at the same theta, it takes no request."""
        return self(theta)[1]

    def hess(self, theta: ArrayLike) -> Floats:
        """Compute the Hessian at theta. It is 0 on the wall, where some methods ask before they turn back."""
        matrix = self._derivative(theta, "hessian")
        return matrix if np.isfinite(matrix).all() or self._at(floats(theta)) else np.zeros_like(matrix)

    def hessp(self, theta: ArrayLike, direction: ArrayLike) -> Floats:
        """Compute the product of the Hessian at theta with a direction, without forming the Hessian."""
        return self._derivative(theta, "hvp", floats(direction))

    def residuals(self, theta: ArrayLike) -> Floats:
        """Compute target minus prediction, scaled as the loss scales it, for SciPy's `least_squares`."""
        values = self._derivative(theta, "residuals")
        return np.where(np.isnan(values), math.inf, values)

    def jacobian(self, theta: ArrayLike) -> Floats:
        """Compute the Jacobian of `residuals`, with a row for each residual."""
        return self._derivative(theta, "residual_jacobian")

    def nlopt(self, theta: Floats, gradient: Floats) -> float:
        """Give the loss and write the gradient in place, as NLopt's `set_min_objective` expects."""
        loss, found = self(theta)
        if gradient.size:
            gradient[:] = found
        return loss
