import math

import numpy as np
import pytest
from scipy import optimize, stats

from srgrad import InvalidRequest, TooLarge


@pytest.fixture(scope="module")
def line(client):
    return client.register([-3, -1, 1, 3], [-5, -3, 1, 7])


def test_a_line_worked_by_hand(line):
    fit = line.fit("t0 + t1*x0")
    assert fit.theta == pytest.approx([0, 2], abs=1e-12)
    report, nll = line.report("t0 + t1*x0", [0, 2]), 2 * (math.log(2 * math.pi) + 1)
    assert report.metrics == pytest.approx({"mse": 1, "rmse": 1, "mae": 1, "r2": 20 / 21})
    assert report.covariance == pytest.approx(np.diag([0.5, 0.1]))
    assert report.intervals[1] == pytest.approx(stats.t.interval(0.95, 2, 2, math.sqrt(0.1)))
    assert (report.rank, report.log_likelihood, report.aic, report.bic) == pytest.approx(
        (2, -nll, 2 * nll + 4, 2 * nll + 2 * math.log(4))
    )
    # Five nodes, all distinct. Only t1 can be told from 0, and the curvature along it is 20.
    assert report.mdl == pytest.approx(
        nll + 5 * math.log(5) - math.log(3) / 2 + math.log(20) / 2 + math.log(2)
    )
    assert line.report("3*x0 - x0").mdl == pytest.approx(nll + 5 * math.log(4) + math.log(6))


def test_undetermined_parameters_get_no_finite_error(line):
    assert line.report("t0*t1*x0", line.fit("t0*t1*x0").theta).rank == 1
    report = line.report("t0*t1*x0 + t2", [4, 0.5, 0, 9])
    np.testing.assert_allclose(report.standard_errors, [np.nan, np.nan, math.sqrt(0.5), np.nan])
    assert np.isnan(report.covariance).sum() == 15
    assert np.isnan(report.intervals).all(axis=1).tolist() == [True, True, False, True]


def test_redundancy_under_a_likelihood_is_seen_away_from_the_optimum(client):
    data = client.register([0, 1, 2, 3, 4], [1, 0, 4, 6, 17])
    level, slope = data.fit("t0 + t1*x0", loss="poisson").theta
    plain = data.report("t0 + t1*x0", [level, slope], loss="poisson")
    report = data.report("t0 + t1*t2*x0", [level, slope / 2, 2 - 1e-7], loss="poisson")
    assert report.rank == 2
    np.testing.assert_allclose(report.standard_errors, [plain.standard_errors[0], np.nan, np.nan], 1e-5)
    assert plain.metrics["mse"] == pytest.approx(
        np.mean((np.exp(level + slope * np.arange(5)) - [1, 0, 4, 6, 17]) ** 2)
    )


def test_weights_and_sigma_match_curve_fit(client):
    rng = np.random.default_rng(0)
    x, sigma = rng.uniform(0.5, 2, (2, 30))
    y = 2 * x + 1 + rng.normal(0, sigma)
    for options, loss in (({"sigma": sigma}, "gaussian"), ({"weights": sigma**-2}, "mse")):
        theta, covariance = optimize.curve_fit(
            lambda x, a, b: a * x + b, x, y, sigma=sigma, absolute_sigma=loss == "gaussian"
        )
        data = client.register(x, y, **options)
        fit = data.fit("t0*x0 + t1", loss=loss)
        assert fit.theta == pytest.approx(theta, rel=1e-6)
        assert data.report("t0*x0 + t1", fit.theta, loss=loss).covariance == pytest.approx(
            covariance, rel=1e-6
        )


@pytest.mark.parametrize("loss", ["mse", "gaussian"])
def test_least_squares_weights_are_relative_precisions(client, loss):
    rng = np.random.default_rng(0)
    x, weights = rng.uniform(0.5, 2, (2, 30))
    y, weights[0] = 2 * x + rng.normal(size=30), 0
    used, r = weights[1:], (y - 2 * x)[1:]
    likelihood = stats.norm.logpdf(r, scale=np.sqrt(np.mean(used * r**2) / used)).sum()
    curvature = (
        -np.diff([-29 / 2 * np.log(used @ (r - step * x[1:]) ** 2) for step in (-1e-4, 0, 1e-4)], 2)[0] / 1e-8
    )
    mdl = -likelihood + 3 * math.log(3) + math.log(curvature / 3) / 2 + math.log(2)
    for scale in (1, 1e-3, 100):
        report = client.register(x, y, weights=scale * weights).report("t0*x0", [2], loss=loss)
        assert (report.log_likelihood, report.bic, report.mdl) == pytest.approx(
            (likelihood, math.log(29) - 2 * likelihood, mdl)
        )


def test_what_is_not_defined_is_null(line):
    robust, undefined = line.report("t0*x0", [2], loss="mae"), line.report("log(t0*x0)", [1])
    assert (robust.status, robust.rank, robust.metrics["mae"]) == ("ok", 1, 1)
    assert (undefined.status, undefined.rank) == ("non_finite", None)
    assert np.isnan([robust.aic, *robust.standard_errors, undefined.metrics["mse"], undefined.mdl]).all()
    assert np.isnan(line.report("t0 + t1*x0", [0, 2], rows=[0, 1]).standard_errors).all()


def test_derivatives_of_the_predictions(client):
    rng = np.random.default_rng(0)
    x0, x1, u = rng.uniform(0.5, 2, (3, 700))
    data, rows = client.register({"x0": x0, "x1": x1, "y": u}), np.arange(699, 0, -2)
    found = data.derivatives(
        "t0*exp(t2*x0)/x1", [2, 9, 0.5], jacobian=True, jvp=[1, 2, 3], vjp=u[rows], inputs=True, rows=rows
    )
    x0, x1, f = x0[rows], x1[rows], (2 * np.exp(0.5 * x0) / x1)[rows]
    jacobian = np.column_stack([f / 2, 0 * f, f * x0])
    expected = {
        "jacobian": jacobian,
        "jvp": jacobian @ [1, 2, 3],
        "vjp": u[rows] @ jacobian,
        "inputs": np.column_stack([f / 2, -f / x1]),
    }
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, 1e-13)


def test_derivative_refusals(client, line):
    with pytest.raises(InvalidRequest, match="at least one"):
        line.derivatives("t0*x0", [1])
    with pytest.raises(InvalidRequest, match="each of the 4 rows"):
        line.derivatives("t0*x0", [1], vjp=[1])
    with pytest.raises(TooLarge, match="20,000,000 numbers"):
        client.register(np.ones((20_000, 2))).derivatives("t0*x0", np.ones(1000), jacobian=True)


@pytest.mark.parametrize(("size", "rank"), [(3, 3), (4, 2), (9, 6), (60, 60), (60, 41)])
def test_linear_models_of_any_rank_and_units_match_the_pseudo_inverse(client, size, rank):
    """The first half of the independent columns enter no other, so only their parameters are determined."""
    rng = np.random.default_rng(size + rank)
    free = rng.integers(-99, 99, (200, rank))
    mixed = free[:, rank // 2 :] @ rng.integers(1, 5, (rank - rank // 2, size - rank))
    order, units = rng.permutation(size), 2.0 ** rng.integers(-40, 40, size)
    plain, y = np.column_stack([free, mixed])[:, order].astype(float), rng.normal(size=200)
    inverse = np.linalg.pinv(plain, 1e-10)
    variance = ((y - plain @ inverse @ y) ** 2).sum() / (200 - rank)
    expected = variance * inverse @ inverse.T / np.outer(units, units)
    lost = (order >= rank // 2) & (rank < size)
    expected[lost] = expected[:, lost] = np.nan
    model = " + ".join(f"t{at}*x{at}" for at in range(size))
    report = client.register(plain * units, y).report(model, inverse @ y / units)
    assert report.rank == rank
    np.testing.assert_allclose(report.covariance, expected, 1e-7)
