"""Fits for each label, and with a parameter for each label, beside SciPy on the same core."""

import os

import numpy as np
from scipy import optimize, sparse
from threadpoolctl import threadpool_limits

from benchmarks.measuring import CORES, in_turns, serving, show
from srgrad import Client

GAUSSIAN = "t0*exp(-((x - t1)^2 + (y - t2)^2)/(2*t3^2)) + t4"
DECAY = "t0[well]*exp(-t1*time)"
X, Y = (axis.ravel().astype(float) for axis in np.mgrid[:5, :5])
TIME = np.linspace(0, 4, 20)
TURNS = 3


def spot(theta: np.ndarray) -> np.ndarray:
    height, x, y, width, floor = theta
    return height * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * width**2)) + floor


def row(work: str, seconds: list[float], same_loss: float) -> list[str]:
    ours, theirs = seconds
    return [work, f"{theirs:.3f}", f"{ours:.3f}", f"{theirs / ours:.1f}×", f"{same_loss:.2%}"]


def gaussians(client: Client, count: int) -> list[str]:
    rng = np.random.default_rng(0)
    truth = np.array([500, 2, 2, 1, 10]) * rng.uniform(0.9, 1.1, (count, 5))
    counts = spot(truth.T[:, :, None]) + rng.normal(0, 3, (count, 25))
    starts = truth * rng.uniform(0.8, 1.2, truth.shape)
    columns = {"spot": np.repeat(np.arange(count), 25), "x": np.tile(X, count), "y": np.tile(Y, count)}
    data = client.register(columns | {"counts": counts.ravel()}, target="counts", categories=["spot"])
    losses = {}

    def ours(_: object) -> None:
        losses["ours"] = data.fit_groups(GAUSSIAN, by="spot", thetas=starts, loss="sse").loss

    def theirs(_: object) -> None:
        losses["theirs"] = [
            optimize.leastsq(lambda theta, seen: spot(theta) - seen, start, (seen,))[0]
            for start, seen in zip(starts, counts, strict=True)
        ]

    ours(None)
    seconds = in_turns([ours, theirs], range(TURNS))
    reached = ((spot(np.array(losses["theirs"]).T[:, :, None]) - counts) ** 2).sum(axis=1)
    same = np.mean(losses["ours"] <= reached * (1 + 1e-8))
    return row(f"{count:,} Gaussians, each alone", seconds, same)


def decays(client: Client, count: int) -> list[str]:
    rng = np.random.default_rng(0)
    well, time = np.repeat(np.arange(count), len(TIME)), np.tile(TIME, count)
    signal = rng.uniform(1, 5, count)[well] * np.exp(-0.7 * time) + rng.normal(0, 0.05, len(time))
    data = client.register({"well": well, "time": time, "signal": signal}, categories=["well"])
    start = np.ones(count + 1)
    places = np.column_stack([well, np.full(len(well), count)]).ravel(), np.arange(0, 2 * len(well) + 1, 2)
    losses = {}

    def residuals(theta: np.ndarray) -> np.ndarray:
        return theta[well] * np.exp(-theta[-1] * time) - signal

    def jacobian(theta: np.ndarray) -> sparse.csr_array:
        decay = np.exp(-theta[-1] * time)
        return sparse.csr_array((np.column_stack([decay, -time * theta[well] * decay]).ravel(), *places))

    def ours(_: object) -> None:
        losses["ours"] = data.fit(DECAY, start, loss="sse").loss

    def theirs(_: object) -> None:
        losses["theirs"] = 2 * optimize.least_squares(residuals, start, jacobian).cost

    ours(None)
    seconds = in_turns([ours, theirs], range(3 * TURNS))
    return row(f"{count:,} decays, one rate", seconds, losses["ours"] <= losses["theirs"] * (1 + 1e-8))


def main() -> None:
    os.sched_setaffinity(0, CORES[:1])
    with serving() as (_, client), threadpool_limits(1):
        rows = [gaussians(client, 20_000), gaussians(client, 200_000)]
        rows += [decays(client, 2_000), decays(client, 20_000)]
    show(["Work", "SciPy, s", "srgrad, s", "Ratio", "Loss as good"], rows)


if __name__ == "__main__":
    main()
