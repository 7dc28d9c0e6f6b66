"""Rival models, against statsmodels' own tests."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from scipy import stats

from srgrad import InvalidRequest
from srgrad._tails import chi_square_tail, f_tail
from srgrad_service.cli.main import main

X = np.linspace(0, 2, 60)
MODELS = ["t0 + t1*x0 + t2*x0^2 + t3*x0^3", "t0", "t0 + t1*x0"]
DESIGNS = [np.vander(X, size) for size in (4, 1, 2)]


@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares_get_the_f_test(local, weighted):
    rng = np.random.default_rng(0)
    y, weights = X + 0.2 * X**2 + rng.normal(0, 0.3, 60), rng.uniform(1, 9, 60) ** weighted
    data = local.register(X, y, weights=weights if weighted else None)
    table = data.compare([data.fit(model) for model in MODELS])
    cubic, level, line = expected = [sm.WLS(y, design, weights).fit() for design in DESIGNS]
    assert table.aic == pytest.approx([one.aic for one in expected])
    assert (table.against, table.test, table.weight.sum()) == (
        [MODELS[2], None, "t0"],
        ["F", None, "F"],
        pytest.approx(1),
    )
    for at, (larger, smaller) in {0: (cubic, line), 2: (line, level)}.items():
        assert (table.statistic[at], table.p_value[at]) == pytest.approx(
            larger.compare_f_test(smaller)[:2], rel=1e-8, abs=0
        )
    assert table.weight[0] / table.weight[2] == pytest.approx(np.exp((line.aic - cubic.aic) / 2))
    assert (list(table.to_pandas()["parameters"]), len(str(table).splitlines())) == ([4, 1, 2], 4)


def test_likelihoods_get_the_likelihood_ratio(local):
    y = np.random.default_rng(0).negative_binomial(9, 9 / (9 + np.exp(1 + X)))
    data = local.register(X, y)
    fits = {"level": data.fit("t0", loss="poisson"), "line": data.fit(MODELS[2], loss="poisson")}
    table = data.compare(fits | {"dispersed": data.fit(MODELS[2], loss="negative_binomial")})
    line, dispersed = (kind(y, DESIGNS[2]).fit(disp=False) for kind in (sm.Poisson, sm.NegativeBinomial))
    at_the_edge = stats.chi2.sf(2 * (dispersed.llf - line.llf), 1) / 2
    assert table.p_value[1:] == pytest.approx([line.llr_pvalue, at_the_edge], rel=1e-4, abs=0)
    assert table.model[table.best] == "dispersed"
    for other, message in [
        ({}, "counts and measurements"),
        ({"loss": "mae"}, "no AIC"),
        ({"rows": range(9)}, "rows"),
    ]:
        with pytest.raises(InvalidRequest, match=message):
            data.compare([fits["line"], data.fit("t0", **other)])


def test_the_tails_are_scipys():
    rng = np.random.default_rng(0)
    for x, few, many in zip(
        10 ** rng.uniform(-4, 2.5, 300), rng.integers(1, 60, 300), 10 ** rng.uniform(0, 6, 300), strict=True
    ):
        assert chi_square_tail(x, few) == pytest.approx(stats.chi2.sf(x, few), rel=1e-9, abs=1e-290)
        assert f_tail(x, few, many) == pytest.approx(stats.f.sf(x, few, many), rel=1e-7, abs=1e-250)


def test_on_the_command_line(server):
    def run(*arguments):
        return CliRunner().invoke(main, [*arguments, "--url", server.url]).stdout

    rivals = "compare", "examples/decay.csv", "a*exp(-k*x0)", "a*exp(-k*x0) + c", "a", "--parameters", "a,k,c"
    rows = json.loads(run(*rivals, "--json"))
    assert [(row["parameters"], row["test"]) for row in rows] == [(2, "F"), (3, "F"), (1, None)]
    assert "against 3" in run(*rivals)
    fit = "fit", "examples/decay.csv", "t0*exp(-t1*x0)", "--derived", "half = log(2)/t1", "--derived", "t0/t1"
    reply = json.loads(run(*fit, "--json"))
    assert reply["derived"]["half"]["value"] == pytest.approx(np.log(2) / reply["theta"][1])
    assert "\nt0/t1 " in run(*fit)
