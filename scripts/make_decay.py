"""Writes examples/decay.csv: 2.5·exp(−0.7·x0), with normal noise of 0.02."""

from pathlib import Path

import numpy as np

x = np.linspace(0, 5, 51)
y = 2.5 * np.exp(-0.7 * x) + np.random.default_rng(7).normal(0, 0.02, len(x))
(Path(__file__).parents[1] / "examples/decay.csv").write_text(
    "x0,y\n" + "".join(map("{:.1f},{:.4f}\n".format, x, y))
)
