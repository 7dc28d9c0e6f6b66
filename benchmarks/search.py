"""The DEAP example on a file, with srgrad fitting and with NumPy and SciPy fitting, on one core.

python -m benchmarks.search FILE ...
"""

import math
import os
import statistics
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from benchmarks.measuring import CORES, serving, show, timed
from examples.deap_search import ITERATIONS, constants, fit_on_srgrad, primitives, search


def fit_with_scipy(data: np.ndarray, individuals: Sequence[Any]) -> list[tuple[float, Sequence[float]]]:
    functions = primitives(data.shape[1] - 1).context
    *features, target = np.ascontiguousarray(data.T)

    def residuals(theta: np.ndarray, individual: Any) -> np.ndarray:
        stack, values = [], list(theta)
        for node in reversed(individual):
            if node.arity:
                stack.append(functions[node.name](*[stack.pop() for _ in range(node.arity)]))
            else:
                stack.append(values.pop() if isinstance(node.value, float) else features[int(node.value[3:])])
        return stack[0] - target

    def fit(individual: Any) -> tuple[float, Sequence[float]]:
        theta = np.array([individual[at].value for at in constants(individual)])
        if len(theta) and np.isfinite(residuals(theta, individual)).all():
            found = least_squares(residuals, theta, method="lm", max_nfev=ITERATIONS, args=[individual]).x
            theta = found if np.isfinite(found).all() else theta
        loss = float(np.mean(residuals(theta, individual) ** 2))
        return loss if math.isfinite(loss) else math.inf, theta.tolist()

    with np.errstate(all="ignore"):
        return list(map(fit, individuals))


if __name__ == "__main__":
    os.sched_setaffinity(0, CORES[:1])
    table = []
    with serving() as (_, client):
        for path in map(Path, sys.argv[1:]):
            data = np.loadtxt(path, delimiter=",", skiprows=1)
            fitters = {
                "srgrad": partial(fit_on_srgrad, client.register(path)),
                "NumPy and SciPy": partial(fit_with_scipy, data),
            }
            for name, fitter in fitters.items():
                runs = [timed(partial(search, fitter, data.shape[1] - 1, seed=seed)) for seed in range(3)]
                losses = ", ".join(f"{best.loss:.2g}" for _, best in runs)
                table.append(
                    (path.name, name, f"{statistics.mean(seconds for seconds, _ in runs):.1f}", losses)
                )
    show(["Data", "Fitting", "Seconds a search", "Best MSE, seeds 0 to 2"], table)
