"""The workload: seeded random trees of 15 to 40 nodes over 5 features, finite on the data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

FEATURES = 5
SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
UNARY = {"mixed": ("exp", "log", "sin", "cos", "square", "sqrt"), "arithmetic": ()}
_PARAMETER_SHARE = 0.45
# Trees whose values pass this would overflow the float32 of a peer.
_LARGEST = 1e6


@dataclass(frozen=True)
class Tree:
    """`postfix` holds operator names, t0, t1, ... (each once) and x0 to x4."""

    postfix: tuple[str, ...]
    theta: tuple[float, ...]

    def fold(self, leaf: Callable[[str, int], Any], apply: Callable[..., Any]) -> Any:
        stack: list[Any] = []
        for token in self.postfix:
            if token[1:].isdigit():
                stack.append(leaf(token[0], int(token[1:])))
            else:
                arity = 2 if token in SIGNS else 1
                stack[-arity:] = [apply(token, *stack[-arity:])]
        return stack[0]

    @property
    def text(self) -> str:
        def spell(name: str, a: str, b: str = "") -> str:
            return f"({a} {SIGNS[name]} {b})" if b else f"{name}({a})"

        return str(self.fold(lambda kind, index: f"{kind}{index}", spell))

    def value(self, library: Any, theta: Any, columns: Sequence[Any]) -> Any:
        """With the functions of NumPy, or of a library that has its names."""
        names: Mapping[str, str] = {"sub": "subtract", "mul": "multiply", "div": "divide"}
        return self.fold(
            lambda kind, index: (theta if kind == "t" else columns)[index],
            lambda name, *operands: getattr(library, names.get(name, name))(*operands),
        )

    def mse(self, theta: Sequence[float], data: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return float(np.mean((self.value(np, np.array(theta), data.T) - data[:, -1]) ** 2))


def dataset(rows: int) -> np.ndarray:
    """The features, then the target."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 2.5, (FEATURES, rows))
    y = x[0] * np.sin(x[1]) + x[2] / x[3] - 0.3 * x[4] ** 2 + rng.normal(0, 0.1, rows)
    return np.vstack([x, y]).T


def _grow(rng: np.random.Generator, nodes: int, unary: Sequence[str]) -> list[str]:
    if nodes == 1:
        return ["t" if rng.random() < _PARAMETER_SHARE else f"x{rng.integers(FEATURES)}"]
    if unary and (nodes == 2 or rng.random() < 0.25):
        return [*_grow(rng, nodes - 1, unary), unary[rng.integers(len(unary))]]
    left = int(rng.integers(1, nodes - 1)) if unary else 2 * int(rng.integers((nodes - 1) // 2)) + 1
    sign = list(SIGNS)[rng.integers(len(SIGNS))]
    return [*_grow(rng, left, unary), *_grow(rng, nodes - 1 - left, unary), sign]


def random_trees(kind: str, seed: int, nodes: tuple[int, int] = (15, 40)) -> Iterator[Tree]:
    rng = np.random.default_rng(seed)
    while True:
        size = int(rng.integers(nodes[0], nodes[1] + 1))
        tokens = _grow(rng, size if UNARY[kind] else size - 1 | 1, UNARY[kind])
        numbers = iter(range(len(tokens)))
        postfix = tuple(f"t{next(numbers)}" if token == "t" else token for token in tokens)
        if count := tokens.count("t"):
            yield Tree(postfix, tuple(rng.uniform(0.5, 1.5, count).tolist()))


def finite_trees(kind: str, count: int, data: np.ndarray, seed: int = 1) -> list[Tree]:
    def finite(tree: Tree) -> bool:
        return all(tree.mse(tree.theta, rows) < _LARGEST**2 for rows in (data[:100], data))

    return list(islice(filter(finite, random_trees(kind, seed)), count))
