"""Symbolic regression with DEAP, each generation fitted in one request.

python examples/deap_search.py                  # recovers a known law from generated data
python examples/deap_search.py data.csv --url http://127.0.0.1:8000
"""

import argparse
import operator
import random
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from deap import algorithms, base, creator, gp, tools

from srgrad import Client, Dataset

# Fits each individual's constants; gives its loss and their values, left to right.
Fitter = Callable[[Sequence[Any]], list[tuple[float, Sequence[float]]]]

ITERATIONS = 20
LARGEST = 30
# A node must pay for itself with 2% of the loss.
PARSIMONY = 1.02

creator.create("Loss", base.Fitness, weights=(-1.0,))
creator.create("Individual", gp.PrimitiveTree, fitness=creator.Loss)


def known_law() -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).uniform(0, 3, (500, 2))
    return x, 2.5 * x[:, 0] * np.exp(-0.7 * x[:, 1]) + 1.2


def fit_on_srgrad(data: Dataset, individuals: Sequence[Any]) -> list[tuple[float, Sequence[float]]]:
    fits = data.fit_batch(
        individuals,
        functions=primitives(len(data.features)),
        literals="parameters",
        max_iterations=ITERATIONS,
    )
    return [(fit.loss, fit.theta.tolist()) for fit in fits]


def constants(individual: Any) -> list[int]:
    return [at for at, node in enumerate(individual) if isinstance(getattr(node, "value", None), float)]


@cache
def primitives(features: int) -> Any:
    known = gp.PrimitiveSet("model", features)
    for function in (operator.add, operator.sub, operator.mul, operator.truediv):
        known.addPrimitive(function, 2)
    for function in (np.exp, np.log, np.sin):
        known.addPrimitive(function, 1)
    for copy in range(max(1, features // 2)):
        known.addEphemeralConstant(f"constant{copy}", partial(random.uniform, -2, 2))
    return known


def search(fit: Fitter, features: int, size: int = 300, generations: int = 25, seed: int = 0) -> Any:
    """The best individual, with its `loss`."""
    random.seed(seed)
    known, toolbox = primitives(features), base.Toolbox()
    # Nodes are never changed in place, so a copy of the list is enough.
    toolbox.register("clone", lambda individual: creator.Individual(individual))
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("mutate", gp.mutUniform, expr=partial(gp.genGrow, min_=0, max_=2), pset=known)
    population = [creator.Individual(gp.genHalfAndHalf(known, 1, 4)) for _ in range(size)]
    best: list[Any] = []
    for _ in range(generations):
        population = [individual for individual in population if len(individual) <= LARGEST]
        for individual, (loss, theta) in zip(population, fit(population), strict=True):
            for at, value in zip(constants(individual), theta, strict=True):
                individual[at] = gp.Terminal(value, False, object)
            individual.loss = loss
            individual.fitness.values = ((loss + 1e-20) * PARSIMONY ** len(individual),)
        best = tools.selBest(population + best, 1)
        population = algorithms.varAnd(tools.selTournament(population + best, size, 3), toolbox, 0.7, 0.4)
    return best[0]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", nargs="?", help="its last column is the target")
    parser.add_argument("--url", help="a server; without one the work is done in this process")
    arguments = parser.parse_args()
    with Client(arguments.url) if arguments.url else Client.local() as client:
        data = client.register(arguments.file) if arguments.file else client.register(*known_law())
        found = search(partial(fit_on_srgrad, data), len(data.features))
        best = data.fit(found, functions=primitives(len(data.features)), literals="parameters", formula=True)
        print(f"{data.target} = {best.formula}\nmse = {best.loss:.3g}")


if __name__ == "__main__":
    main()
