"""Fitting a Voigt peak with no start, through the client, against lmfit with its own guess, on one core.

python -m benchmarks.voigt
"""

import os
from typing import Any

import numpy as np
from lmfit.models import ConstantModel, VoigtModel
from scipy.special import voigt_profile

from benchmarks.curves import Floats
from benchmarks.measuring import CORES, in_turns, serving, show

TURNS = 11


def peak(rows: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    x = np.linspace(0, 100, rows)
    clean = voigt_profile(x - rng.uniform(30, 70), *rng.uniform(0.7, 3, 2))
    return x, 500 * (clean + clean.max() * rng.normal(0.1, 0.01, rows))


def by_lmfit(case: tuple[Floats, Floats, Any]) -> float:
    (x, y, _), line, level = case, VoigtModel(), ConstantModel()
    start = line.guess(y, x=x) + level.make_params(c=y.min())
    start["gamma"].set(value=start["sigma"].value, vary=True, expr="", min=0)
    return float((line + level).fit(y, start, x=x).chisqr)


def by_srgrad(case: tuple[Floats, Floats, Any]) -> float:
    return float(case[2].fit("t0*voigt_profile(x0 - t1, t2, t3) + t4", loss="sse", report=True).loss)


def main() -> None:
    os.sched_setaffinity(0, CORES[:1])
    rng, rows = np.random.default_rng(1), []
    with serving() as (_, client):
        for size in (100, 1000, 10_000, 100_000):
            cases = [(x, y, client.register(x, y)) for x, y in (peak(size, rng) for _ in range(TURNS))]
            as_good = sum(by_srgrad(case) <= by_lmfit(case) * (1 + 1e-6) for case in cases)
            peer, own = in_turns([by_lmfit, by_srgrad], cases)
            times = f"{1e3 * peer:.1f}", f"{1e3 * own:.1f}", f"{peer / own:.2f}"
            rows.append([f"{size:,}", *times, f"{as_good} of {TURNS}"])
    show(["Rows", "lmfit, ms", "srgrad, ms", "Times as fast", "Loss as good"], rows)


if __name__ == "__main__":
    main()
