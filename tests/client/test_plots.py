"""What the pictures of `srgrad fit --plot` hold, read from the figures that are saved."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

RNG = np.random.default_rng


@pytest.fixture
def drawn(srgrad, monkeypatch):
    """The axes of the picture of a fit to these columns."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *a, **k: (figures.append(figure), save(figure, *a, **k))
    )

    def draw(columns, *arguments):
        pd.DataFrame(columns).to_csv("data.csv", index=False)
        assert srgrad("fit", "data.csv", *arguments, "--plot").exit_code == 0
        return figures[-1].axes

    return draw


def curve(axes):
    return next(line for line in axes.lines if line.get_linestyle() == "-").get_xydata().T


@pytest.mark.parametrize("by", [["--by", "well"], ["--categories", "well"]])
def test_counts_are_drawn_with_their_mean(drawn, by):
    x = np.tile(np.arange(20.0), 2)
    columns = {"well": np.repeat(["a", "b"], 20), "x": x, "n": RNG(0).poisson(np.exp(6 - 0.1 * x))}
    grid, values = curve(drawn(columns, "t0 + t1*x", "--loss", "poisson", *by)[0])
    assert values == pytest.approx(np.exp(6 - 0.1 * grid), rel=0.1)


def test_each_row_has_the_band_of_its_weight(drawn):
    x, weights = np.linspace(0, 1, 400), 10 ** RNG(0).uniform(-3, 1, 400)
    y = 2 * x + RNG(1).normal(0, weights**-0.5)
    axes = drawn({"x": x, "w": weights, "y": y}, "t0*x", "--weights", "w")[0]
    [bars] = [each for each in axes.collections if isinstance(each, LineCollection)]
    low, high = np.array(bars.get_segments())[:, :, 1].T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(
    ("doses", "scale"),
    [
        (np.logspace(-3, 2, 11), "log"),
        ([0, *np.logspace(-3, 2, 11)], "symlog"),
        (np.linspace(1e-3, 100, 50), "linear"),
    ],
)
def test_doses_over_decades_get_a_logarithmic_axis(drawn, doses, scale):
    doses = np.array(doses)
    columns = {
        "dose": doses,
        "note": RNG(0).random(len(doses)),
        "y": doses / (0.3 + doses) + RNG(0).normal(0, 0.03, len(doses)),
    }
    fit, below = drawn(columns, "t0*dose/(t1 + dose)")
    assert (fit.get_xscale(), below.get_xlabel()) == (scale, "dose")


def test_a_pole_between_the_rows_does_not_hide_them(drawn):
    x = np.array([0.0, 1, 2, 3, 5, 6, 7, 8])
    y = 1 / (x - 4) + RNG(0).normal(0, 0.01, 8)
    assert np.ptp(drawn({"x": x, "y": y}, "t0/(x - t1)", "--theta", "1,4.1")[0].get_ylim()) < 2.1 * np.ptp(y)


def test_a_narrow_peak_is_drawn_to_its_top(drawn):
    x = np.concatenate([np.linspace(0, 1000, 40), np.linspace(500.2, 500.4, 21)])
    y = 5 * np.exp(-(((x - 500.3) / 0.04) ** 2)) + RNG(0).normal(0, 0.01, 61)
    axes = drawn({"x": x, "y": y}, "t0*exp(-((x - 500.3)/0.04)^2)")[0]
    assert curve(axes)[1].max() == pytest.approx(5, rel=0.01)


def test_a_decay_into_noise_gets_a_logarithmic_axis(drawn):
    x = np.linspace(0, 12, 100)
    assert (
        drawn({"x": x, "y": 1e4 * np.exp(-x) + RNG(0).normal(0, 1, 100)}, "t0*exp(-x)")[0].get_yscale()
        == "symlog"
    )


def test_a_fit_that_was_cut_short_is_drawn_without_bands(drawn):
    x = np.linspace(0, 4, 30)
    axes = drawn({"x": x, "y": np.exp(-x)}, "exp(-t0*x)", "--theta", "3", "--max-iterations", "0")[0]
    assert (len(axes.collections), curve(axes)[1][-1]) == (0, pytest.approx(np.exp(-12)))


def test_each_target_of_a_system_has_a_panel(drawn, tmp_path):
    time = np.linspace(0, 5, 30)
    noise = RNG(0).normal(0, 0.01, (2, 30))
    columns = {
        "time": time,
        "u": np.exp(-time) + noise[0],
        "v": np.where(time < 1, np.nan, 1 - np.exp(-time) + noise[1]),
    }
    (tmp_path / "system.txt").write_text("du/dt = -k*u\ndv/dt = k*u\nu(0) = 1\nv(0) = 0\n")
    first, _, second, _ = drawn(columns, "system.txt", "--target", "u,v", "--parameters", "k")
    assert curve(first)[1] == pytest.approx(np.exp(-curve(first)[0]), abs=0.01)
    assert curve(second)[1] == pytest.approx(1 - np.exp(-curve(second)[0]), abs=0.01)


@pytest.mark.parametrize("by", [[], ["--by", "well"]])
def test_a_recurrence_is_drawn_at_its_steps(drawn, by):
    steps = np.tile(np.arange(10.0), 2)
    columns = {"well": np.repeat([1, 2], 10), "n": steps, "p": 3 * 0.8**steps + RNG(0).normal(0, 0.01, 20)}
    grid, values = curve(drawn(columns, "next(p) = t0*p", "--features", "n", *by)[0])
    assert values == pytest.approx(3 * 0.8**grid, abs=0.03)
