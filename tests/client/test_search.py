"""The search, from the command line, from Python and as a scikit-learn regressor."""

import json
import pickle
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib.image import imread
from scipy.integrate import solve_ivp
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from srgrad import InvalidRequest
from srgrad.search import SymbolicRegressor, find_formulas, find_system

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (200, 3))
A, N, B = X.T
NOISE = RNG.normal(size=200)


def is_the_same(formula, law):
    return sympy.simplify(formula.sympy() - sympy.sympify(law)) == 0


def test_a_csv_of_a_law_prints_that_law(srgrad, server):
    pd.DataFrame({"m": A, "v": N, "colour": B, "energy": A * N**2 / 2}).to_csv("law.csv", index=False)
    result = srgrad("search", "law.csv", "--generations=10", "--plot", "--url", server.url)
    assert result.stdout.split("\n\n")[1] == "energy = m*v^2/2"
    assert imread("search.png").std() > 0


def test_odd_names_and_rounded_digits(srgrad):
    columns = {"q 1": A, "lambda": N, "t0": B, "$F$": A * N / (4 * np.pi * B**2)}
    pd.DataFrame(columns).to_csv("law.csv", index=False, float_format="%.6g")
    [front] = json.loads(srgrad("search", "law.csv", "--generations=12", "--json", "--plot").stdout)
    assert (front["target"], front["best"]["formula"]) == ("$F$", "`q 1`*lambda/(4*pi*`t0`^2)")
    nodes, losses = np.array([(one["nodes"], one["loss"]) for one in front["formulas"]]).T
    assert (np.diff(nodes) > 0).all()
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize("law", ["1/(1/a + n/b)", "a*n*sin(b)", "sqrt(a*b/n)", "a*(n - b)"])
def test_laws_are_found(local, law):
    y = sympy.lambdify("a,n,b", law)(A, N, B)
    front = find_formulas(local.register({"a": A, "n": N, "b": B, "y": y}), generations=60, seed=0)
    assert is_the_same(front.best, law)
    assert front.best.nodes <= 9


@pytest.mark.parametrize("loss", [None, "gaussian", "mae", {"name": "huber", "delta": 0.1}], ids=str)
def test_noise_is_not_fitted(local, loss):
    data = local.register({"a": A, "n": N, "b": B, "y": 2.37 * A / B + 0.02 * NOISE})
    best = find_formulas(data, generations=6, seed=0, loss=loss).best
    assert float(best.sympy().subs({"a": 10, "b": 1})) == pytest.approx(23.7, rel=0.01)
    assert best.nodes == 5


def test_counts_and_known_errors(local):
    counts = local.register({"a": A, "y": np.random.default_rng(0).poisson(10 * A**2)})
    best = find_formulas(counts, generations=12, seed=0, loss="poisson").best
    assert best.loss < counts.evaluate("log(10*a^2)", loss="poisson").loss + 5
    measured = local.register({"a": A, "y": A**3 * (1 + 0.01 * NOISE), "yerr": 0.01 * A**3})
    assert find_formulas(measured, generations=6, seed=0).best.formula == "a^3"


def soft(a, b):
    return np.where(a > b, a, b) + np.tanh(a - b)


@pytest.mark.parametrize("as_text", [False, True])
def test_only_the_chosen_operators_are_used(local, as_text):
    data = local.register({"a": A, "b": B, "y": 3 * soft(A, B)})
    text = "def soft(a, b):\n    return np.where(a > b, a, b) + np.tanh(a - b)"
    own = {"operators": ["+", "soft"], "functions": text} if as_text else {"operators": ["+", soft]}
    assert find_formulas(data, generations=20, seed=0, **own).best.loss < 1e-20
    front = find_formulas(data, generations=4, seed=0, operators="add, mul", max_nodes=15)
    assert all(one.sympy().is_polynomial() and one.nodes <= 15 for one in front.formulas)


def test_the_time_is_kept_on_many_rows(client):
    rows = np.random.default_rng(0).uniform(1, 3, (50_000, 3))
    data, started = (
        client.register(rows[:, :2], np.sin(rows[:, 0] * rows[:, 1]) + rows[:, 2]),
        time.monotonic(),
    )
    best = find_formulas(data, seconds=2).best
    assert time.monotonic() - started < 20
    assert best.loss == data.evaluate(best.formula).loss


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"operators": ["add", "sine"]}, "sine"),
        ({"operators": ["a)+("]}, "no name"),
        ({"seconds": 0}, "seconds"),
        ({"loss": "poisson"}, "count"),
        ({"target": "z"}, "no target"),
    ],
)
def test_mistakes_are_named(local, options, words):
    with pytest.raises(InvalidRequest, match=words):
        find_formulas(local.register(X), **options)


@pytest.mark.parametrize(
    "y", [np.full(200, 2.5), np.zeros(200), 1e200 * A, 1e-200 * A], ids=["level", "zero", "huge", "tiny"]
)
def test_extreme_targets_give_a_formula_or_a_refusal(local, y):
    data = local.register({"a": A, "y": y})
    if y[0] > 1e100:
        best = find_formulas(data, generations=3, loss="mae", seed=0).best
    else:
        best = find_formulas(data, generations=3, seed=0).best
    assert data.predict(best.formula) == pytest.approx(y)


def predators(start, times):
    def rates(_, state):
        return state[0] * (1.5 - state[1]), state[1] * (state[0] / 2 - 1)

    return solve_ivp(rates, (0, times[-1]), start, t_eval=times, rtol=1e-11, atol=1e-11).y.T


def test_a_system_is_found_from_several_series(srgrad, client, server):
    times = np.linspace(0, 10, 80)
    runs = [
        pd.DataFrame(predators(start, times), columns=["hare", "lynx"]).assign(t=times, run=run)
        for run, start in (("A", [4, 1]), ("B", [1, 3]))
    ]
    pd.concat(runs).to_csv("counts.csv", index=False)
    before = {data.id for data in client.datasets()}
    arguments = (
        "counts.csv",
        "--target=hare,lynx",
        "--system",
        "--series=run",
        "--generations=12",
        "--plot",
        "--json",
    )
    [front] = json.loads(srgrad("search", *arguments, "--url", server.url).stdout)
    [data] = [data for data in client.datasets() if data.id not in before]
    starts = [5, 1, 2, 3]
    predicted = data.predict(front["best"]["formula"], starts, series="run")[:80]
    assert predicted == pytest.approx(predators([5, 2], times), rel=1e-5)


def test_a_chaotic_system_is_found_from_its_slopes(local):
    def rates(_, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    times = np.linspace(0, 20, 4001)
    x, y, z = solve_ivp(rates, (0, 20), [-8, 7, 27], t_eval=times, rtol=1e-10, atol=1e-10).y
    data = local.register({"t": times, "x": x, "y": y, "z": z}, target=["x", "y", "z"])
    best = find_system(local, data, generations=8, seed=0, operators="+,-,*").best
    assert data.predict(best.formula, rows=range(200)) == pytest.approx(
        np.column_stack([x, y, z])[:200], abs=0.05
    )


def test_too_few_rows_for_a_system(local):
    with pytest.raises(InvalidRequest, match="6 rows"):
        find_system(local, local.register(X[:4, :2]))


def test_the_regressor_passes_scikit_learns_checks():
    results = check_estimator(SymbolicRegressor(generations=1, max_nodes=15, random_state=0), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_regressor_is_repeatable_pickles_and_leaves_nothing(client, server):
    frame, y = pd.DataFrame({"y": A, "x1": N, "x0": B}), A * np.exp(-N) + 0.01 * NOISE
    theirs, before = client.register(frame.assign(y_=y)), len(client.datasets())
    here, there = (
        SymbolicRegressor(generations=8, random_state=3, url=url).fit(frame, y) for url in (None, server.url)
    )
    assert here.front_ == there.front_
    assert there.predict(frame) == pytest.approx(sympy.lambdify(list(frame), here.sympy())(A, N, B))
    assert (len(client.datasets()), theirs.evaluate("0").status) == (before, "ok")
    program = "import pickle, sys; model, X = pickle.load(sys.stdin.buffer); print(model.predict(X).sum())"
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps((here, frame)))
    assert float(printed) == here.predict(frame).sum()
    assert here.plot(frame, y).axes


def test_the_regressor_in_a_pipeline_under_cross_validation():
    model = make_pipeline(StandardScaler(), SymbolicRegressor(generations=5, random_state=0))
    assert cross_val_score(model, X, A * N + B, cv=3).min() > 0.99


def test_the_regressor_takes_several_targets_and_systems():
    model = SymbolicRegressor(generations=10, random_state=0).fit(X, np.column_stack([A * N, B / A]))
    assert (model.formula_, model.predict(X).shape) == (["x0*x1", "x2/x0"], (200, 2))
    times = np.linspace(0, 6, 40)[:, None]
    model = SymbolicRegressor(generations=8, random_state=0, system=True).fit(
        times, 3 * np.exp(-times[:, 0] / 2)
    )
    assert model.formula_ == "dy/dx0 = -y/2; y(0) = 3"
    assert model.predict([[8.0]]) == pytest.approx([3 * np.exp(-4)])
