"""How often a fit has the warning `residual_pattern`: when its model is right, and when it leaves a signal.

python -m benchmarks.patterns
"""

import numpy as np

from benchmarks.measuring import serving, show
from srgrad import Client

RNG = np.random.default_rng(0)
# The rows of a fit, and how many are made of each kind.
SIZES = {12: 1000, 30: 1000, 100: 1000, 1000: 300, 20_000: 20}
MODELS = {
    "t0*exp(-t1*x) + t2": ([10, 0.5, 1], lambda x: 10 * np.exp(-0.5 * x) + 1),
    "t0*exp(-(x - t1)^2/(2*t2^2)) + t3": ([30, 5, 0.6, 1], lambda x: 30 * np.exp(-((x - 5) ** 2) / 0.72) + 1),
    "t0*sin(t1*x + t2) + t3": ([3, 2, 1, 4], lambda x: 3 * np.sin(2 * x + 1) + 4),
}
NOISES = {
    "normal": lambda f: f + RNG.normal(0, 0.3, f.shape),
    "Student's t with 3 degrees": lambda f: f + 0.2 * RNG.standard_t(3, f.shape),
    "5% of the value": lambda f: f * RNG.normal(1, 0.05, f.shape),
    "counts": RNG.poisson,
}
SIGNALS = {
    "a parabola": lambda x, _: (x - 5) ** 2 / 25,
    "a line 3 rows wide": lambda x, rows: np.exp(-(((x - 6) * rows / 30) ** 2) / 2),
    "a wave 8 rows long": lambda x, rows: np.sin(2 * np.pi * x * rows / 80),
}


def share_warned(client: Client, model: str, theta: list[float], x: np.ndarray, y: np.ndarray) -> float:
    """Of the fits to each row of x and y."""
    groups = np.repeat(np.arange(len(x)), x.shape[1])
    data = client.register({"group": groups, "x": x.ravel(), "y": y.ravel()}, categories="group")
    warnings = data.fit_groups(model, theta, by="group").warnings
    data.delete()
    return sum(warning["code"] == "residual_pattern" for warning in warnings) / len(x)


def main() -> None:
    with serving() as (_, client):
        table = {name: [] for name in NOISES | SIGNALS}
        for rows, count in SIZES.items():
            even, uneven = np.tile(np.linspace(0, 10, rows), (count, 1)), RNG.uniform(0, 10, (count, rows))
            for name, noisy in NOISES.items():
                fits = [
                    (model, theta, x, noisy(f(x)))
                    for model, (theta, f) in MODELS.items()
                    for x in (even, uneven)
                ]
                table[name].append(f"{np.mean([share_warned(client, *fit) for fit in fits]):.2%}")
            for name, signal in SIGNALS.items():
                y = 10 * signal(even, rows) + RNG.normal(size=even.shape)
                table[name].append(f"{share_warned(client, 't0 + t1*x', [1, 1], even, y):.0%}")
        show(["Rows", *(f"{rows:,}" for rows in SIZES)], [[name, *shares] for name, shares in table.items()])


if __name__ == "__main__":
    main()
