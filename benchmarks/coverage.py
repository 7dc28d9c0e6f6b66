"""How often 95% intervals and bands hold the truth, under default settings, in seeded simulations.

python -m benchmarks.coverage
"""

from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.measuring import show
from srgrad import Client

TRIALS = 2000
NOISES = "sigma", "weights", "counts", "0/1, counted", "0/1"


def simulated(
    noise: str, x: np.ndarray, rng: np.random.Generator
) -> tuple[str, list[float], dict[str, Any], str | None]:
    """A model, its true theta, the keywords that register data from it, and the loss."""
    if noise in ("sigma", "weights"):
        sigma = 0.05 * (1 + 2 * rng.random(len(x)))
        y = rng.normal(5 * np.exp(-0.6 * x), sigma)
        return (
            "t0*exp(-t1*x0)",
            [5, 0.6],
            {"data": x, "y": y, noise: sigma if noise == "sigma" else sigma**-2},
            None,
        )
    if noise == "counts":
        return "t0 + t1*x0", [3, -0.4], {"data": x, "y": rng.poisson(np.exp(3 - 0.4 * x))}, "poisson"
    chance = 1 / (1 + np.exp(1.5 - 0.6 * x))
    if noise == "0/1":
        return "t0 + t1*x0", [-1.5, 0.6], {"data": x, "y": rng.random(len(x)) < chance}, "bernoulli"
    # Each pair of rows holds the ones and the zeros of 30 trials.
    ones = rng.binomial(30, chance[::2])
    counted = {"data": np.repeat(x[::2], 2), "y": np.tile([1, 0], len(ones))}
    return (
        "t0 + t1*x0",
        [-1.5, 0.6],
        counted | {"weights": np.column_stack([ones, 30 - ones]).ravel()},
        "bernoulli",
    )


def coverage(client: Client, noise: str, rows: int, trials: int = TRIALS) -> list[float]:
    """Of each parameter's interval, the confidence band and the prediction band, where they exist."""
    rng = np.random.default_rng(rows)
    model, truth, columns, loss = simulated(noise, np.tile(np.linspace(0, 5, rows), trials), rng)
    data = client.register(**columns)
    own = [{"rows": range(at, at + rows)} for at in range(0, data.rows, rows)]
    fits = data.fit_batch([model] * trials, [truth] * trials, per_item=own, loss=loss, report=True)
    new = {noise: [0.1 if noise == "sigma" else 100]} if loss is None else {}
    bands = data.predict_batch(fits, X=[[2.0]], bands=True, **new)
    [value] = data.predict(model, truth, [[2.0]])
    mean = {"poisson": np.exp, "bernoulli": expit}.get(loss, float)(value)
    data.delete()

    def share(ends: list[Any], value: Any) -> float:
        low, high = np.array([[np.nan] * 2 if each is None else np.ravel(each) for each in ends]).T
        return (
            np.sum((low < value) & (value < high)) / np.sum(~np.isnan(low))
            if np.isfinite(low).any()
            else np.nan
        )

    return [
        *(share([fit.report.intervals[at] for fit in fits], truth[at]) for at in range(2)),
        share([each.confidence_band for each in bands], mean),
        np.nan if loss else share([each.prediction_band for each in bands], rng.normal(mean, 0.1, trials)),
    ]


def main() -> None:
    with Client.local() as client:
        table = [
            [
                noise,
                str(rows),
                *("" if np.isnan(share) else f"{share:.1%}" for share in coverage(client, noise, rows)),
            ]
            for noise in NOISES
            for rows in (6, 200)
        ]
    show(["Noise", "Rows", "t0", "t1", "Confidence band", "Prediction band"], table)


if __name__ == "__main__":
    main()
