"""A tree for each optimizer, with its loss and gradient worked out in NumPy."""

from collections.abc import Callable

import numpy as np

from srgrad_engine.arrays import Floats

_FEATURES, _TERMS = 5, 3
# The text of g(u), then g and its derivative.
_SHAPES: tuple[tuple[str, Callable[[Floats], tuple[Floats, Floats]]], ...] = (
    ("sin({})", lambda u: (np.sin(u), np.cos(u))),
    ("exp(-({})^2)", lambda u: (np.exp(-u * u), -2 * u * np.exp(-u * u))),
    ("log(1 + ({})^2)", lambda u: (np.log1p(u * u), 2 * u / (1 + u * u))),
    ("atan({})", lambda u: (np.arctan(u), 1 / (1 + u * u))),
)


def dataset_columns(rows: int) -> dict[str, Floats]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (_FEATURES, rows))
    y = np.sin(x[0]) + np.exp(-(x[1] ** 2)) - np.arctan(x[2]) + 0.2 * x[3] + rng.normal(0, 0.1, rows)
    return {f"x{place}": column for place, column in enumerate(x)} | {"y": y}


class Problem:
    """A sum of terms a·g(b·x + c), with a and b in theta."""

    def __init__(self, columns: dict[str, Floats], rng: np.random.Generator) -> None:
        self._columns = columns
        self._terms = [
            (_SHAPES[rng.integers(len(_SHAPES))], f"x{rng.integers(_FEATURES)}", rng.random())
            for _ in range(_TERMS)
        ]
        self.parameters = 2 * _TERMS
        self.expression = " + ".join(
            f"t{2 * at}*" + text.format(f"t{2 * at + 1}*{x} + {shift!r}")
            for at, ((text, _), x, shift) in enumerate(self._terms)
        )

    def agrees(self, theta: Floats, loss: float, gradient: Floats) -> bool:
        residual = -self._columns["y"]
        slopes: list[Floats] = []
        for (a, b), ((_, shape), name, shift) in zip(theta.reshape(-1, 2), self._terms, strict=True):
            value, slope = shape(b * self._columns[name] + shift)
            residual = residual + a * value
            slopes += value, a * slope * self._columns[name]
        jacobian, rows = np.array(slopes), len(residual)
        # Rounding follows the size of the terms, and not of their sum, which is 0 at an optimum.
        size = (1 + np.abs(theta).max()) ** 2
        errors = np.append(gradient - 2 * jacobian @ residual / rows, loss - residual @ residual / rows)
        return bool((np.abs(errors) <= 1e-10 * size * (1 + loss)).all())
