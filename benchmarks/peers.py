"""JAX and Operon, each used in process as its own documentation advises."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyoperon

from benchmarks.workload import Tree

jax.config.update("jax_enable_x64", True)


def jax_objective(tree: Tree, data: np.ndarray) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """Compiled, with its columns already on the device."""
    columns = [jnp.asarray(column) for column in data.T]

    def mse(theta: Any, columns: Sequence[Any]) -> Any:
        return jnp.mean((tree.value(jnp, theta, columns) - columns[-1]) ** 2)

    compiled = jax.jit(jax.value_and_grad(mse))

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compiled(theta, columns)
        return float(loss), np.asarray(gradient)

    objective(np.array(tree.theta))
    return objective


class Operon:
    def __init__(self, data: np.ndarray, iterations: int) -> None:
        # Each of these objects only views the one before, so all are kept.
        self._values = np.asfortranarray(data, np.float32)
        self._dataset = pyoperon.Dataset(self._values)
        *self._features, target = sorted(self._dataset.Variables, key=lambda variable: variable.Index)
        self._problem = pyoperon.Problem(self._dataset)
        self._problem.TrainingRange = self._problem.TestRange = pyoperon.Range(0, len(data))
        self._problem.Target = target
        self._problem.InputHashes = [feature.Hash for feature in self._features]
        self._table = pyoperon.DispatchTable()
        self._method = pyoperon.LMOptimizer(self._table, self._problem, iterations, len(data))
        self._optimizer = pyoperon.CoefficientOptimizer(self._method)
        self._random = pyoperon.RandomGenerator(np.uint64(0))

    def build(self, tree: Tree) -> Any:
        """Only the tree's parameters are fitted, not the weights that Operon gives its variables."""

        def leaf(kind: str, index: int) -> list[Any]:
            node = pyoperon.Node.Constant(tree.theta[index]) if kind == "t" else pyoperon.Node.Variable(1.0)
            if kind == "x":
                node.HashValue = node.CalculatedHashValue = self._features[index].Hash
            node.Optimize = kind == "t"
            return [node]

        def apply(name: str, *operands: list[Any]) -> list[Any]:
            last_first = [node for operand in reversed(operands) for node in operand]
            return [*last_first, getattr(pyoperon.Node, name.capitalize())()]

        return pyoperon.Tree(tree.fold(leaf, apply)).UpdateNodes()

    def predict(self, built: Any) -> np.ndarray:
        return np.asarray(pyoperon.Evaluate(self._table, built, self._dataset, self._problem.TrainingRange))

    def fit(self, built: Any) -> list[float]:
        """The fitted theta. Operon lists the last operand first, so its coefficients are in reverse."""
        fitted, _ = self._optimizer(self._random, built)
        return list(fitted.GetCoefficients())[::-1]
