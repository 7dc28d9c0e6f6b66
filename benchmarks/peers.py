"""heyoka, JAX and Operon, each used in process as its own documentation advises."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import heyoka
import jax
import jax.numpy as jnp
import numpy as np
import pyoperon

from benchmarks.workload import Tree

jax.config.update("jax_enable_x64", True)


def jax_objective(tree: Tree, data: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The loss and then the gradient: compiled, with its columns already on the device."""
    columns = [jnp.asarray(column) for column in data.T]

    def mse(theta: Any, columns: Sequence[Any]) -> Any:
        return jnp.mean((tree.value(jnp, theta, columns) - columns[-1]) ** 2)

    compiled = jax.jit(lambda *given: jnp.append(*jax.value_and_grad(mse)(*given)))

    def objective(theta: np.ndarray) -> np.ndarray:
        return np.asarray(compiled(theta, columns))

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


def heyoka_objective(tree: Tree, data: np.ndarray, block: int) -> Callable[[np.ndarray], np.ndarray]:
    """The loss and then the gradient: compiled, in SIMD batches, with theta as run-time parameters.

    It takes a `block` of rows at a time, and adds their terms up with BLAS.
    """
    columns = heyoka.make_vars(*(f"x{at}" for at in range(data.shape[1])))
    theta = [heyoka.par[at] for at in range(len(tree.theta))]
    functions = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
    model = tree.fold(
        lambda kind, index: (theta if kind == "t" else columns)[index],
        lambda name, *operands: (
            operands[0] ** 2
            if name == "square"
            else (functions.get(name) or getattr(heyoka, name))(*operands)
        ),
    )
    term = (model - columns[-1]) ** 2
    compiled = heyoka.cfunc([term, *heyoka.diff_tensors([term], theta, 1).gradient], columns)
    blocks = [np.ascontiguousarray(part.T) for part in np.split(data, len(data) // block)]
    parameters, terms = np.empty((compiled.nparams, block)), np.empty((1 + len(theta), block))
    shares = np.full(block, 1 / len(data))

    def objective(at: np.ndarray) -> np.ndarray:
        parameters[:] = at[: compiled.nparams, None]
        total = compiled(blocks[0], outputs=terms, pars=parameters) @ shares
        for part in blocks[1:]:
            total += compiled(part, outputs=terms, pars=parameters) @ shares
        return total

    return objective
