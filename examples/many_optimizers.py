"""Many optimizers on one dataset at once: SciPy on threads, and gradient descent on asyncio.

python examples/many_optimizers.py http://127.0.0.1:8000
"""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.optimize import minimize

from srgrad import AsyncClient, AsyncDataset, Client

X = np.linspace(0, 3, 1000)
Y = 2 * np.sin(4 * X)
WAVE = "t0*sin(t1*x0)"
# The loss has many minima in the frequency, so most starts end in the wrong one.
STARTS = [np.array([1.0, frequency]) for frequency in np.linspace(0.5, 10, 100)]


def with_threads(url: str) -> np.ndarray:
    """One client serves all the threads."""
    with Client(url) as client, ThreadPoolExecutor(16) as threads:
        objective = client.register(X, Y).objective(WAVE)
        results = threads.map(lambda start: minimize(objective, start, jac=True), STARTS)
        return min(results, key=lambda result: result.fun).x


async def descend(data: AsyncDataset, theta: np.ndarray) -> tuple[float, np.ndarray]:
    for _ in range(300):
        result = await data.evaluate(WAVE, theta)
        theta = theta - 0.1 * result.gradient
    return result.loss, theta


async def with_asyncio(url: str) -> np.ndarray:
    """The hundred calls of each step travel as one batch."""
    async with AsyncClient(url) as client:
        data = await client.register(X, Y)
        results = await asyncio.gather(*(descend(data, start) for start in STARTS))
        return min(results, key=lambda result: result[0])[1]


if __name__ == "__main__":
    server = sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000"
    print("threads:", with_threads(server).round(4))
    print("asyncio:", asyncio.run(with_asyncio(server)).round(4))
