import asyncio
import inspect
import math
import operator
import pickle
import subprocess
import sys
import time
import typing
from concurrent.futures import ThreadPoolExecutor

import nlopt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sympy
from deap import gp
from gplearn.genetic import SymbolicRegressor
from scipy import optimize

import srgrad
from srgrad import AsyncClient, Client, _options
from srgrad_service.wire import requests
from tests.processes import Server, eventually, free_port

X = np.linspace(0.1, 4, 40)
Y = 2 * np.exp(-0.5 * X)
DECAY = "t0*exp(-t1*x0)"


@pytest.fixture(params=["client", "local"])
def either(request):
    return request.getfixturevalue(request.param)


def test_every_public_method_has_its_help():
    kinds = (getattr(srgrad, name) for name in srgrad.__all__)
    methods = (
        method
        for kind in kinds
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_")
    )
    assert [method.__qualname__ for method in methods if not method.__doc__] == []


def choices_of(annotation):
    """The words that a `Literal` allows, also inside a union."""
    if typing.get_origin(annotation) is typing.Literal:
        return set(typing.get_args(annotation))
    return set().union(*map(choices_of, typing.get_args(annotation)))


@pytest.mark.parametrize(
    ("keywords", "fields", "arguments"),
    [
        (_options.Notation, requests.Notation, set()),
        (_options.EvaluateOptions, requests.EvaluateOptions, set()),
        (_options.FitOptions, requests.FitOptions, set()),
        (_options.ReportOptions, requests.ReportOptions, set()),
        (_options.PredictOptions, requests.PredictOptions, {"X", "bands", "targets", "explain"}),
        (_options.DerivativeOptions, requests.DerivativesRequest, {"expression", "tree", "theta"}),
    ],
)
def test_the_clients_keywords_are_the_services_fields(keywords, fields, arguments):
    assert keywords.__annotations__.keys() == fields.model_fields.keys() - arguments
    for name, annotation in keywords.__annotations__.items():
        if choices := choices_of(annotation):
            assert choices == choices_of(fields.model_fields[name].annotation), name


def test_the_public_surface():
    def methods(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert " ".join(srgrad.__all__) == (
        "AsyncClient AsyncDataset AsyncJob Client Comparison Dataset DeadlineExceeded Derived"
        " Evaluation Fit GroupFits"
        " InvalidDataset InvalidExpression InvalidRequest InvalidTheta Job NotFound Objective"
        " Population Prediction Progress Pruned Report Simplified SrgradError TooLarge Tree"
        " Unauthorized Unavailable"
    )
    assert methods(AsyncClient) == methods(Client)
    assert methods(srgrad.AsyncDataset) == methods(srgrad.Dataset) - {"objective", "population"}
    assert methods(srgrad.AsyncJob) == methods(srgrad.Job)
    assert inspect.signature(AsyncClient) == inspect.signature(Client)


def test_a_remote_client_imports_no_numba(server):
    script = "import sys, srgrad; srgrad.Client(sys.argv[1]).register([1, 2], [3, 4]).fit('t0')"
    script += "; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, server.url], text=True) == "False\n"


def test_every_kind_of_data_is_the_same_dataset(either, tmp_path):
    columns = {"x0": X, "y": Y}
    pd.DataFrame(columns).to_csv(tmp_path / "data.csv")
    kinds = [
        (X, Y),
        (X[:, None].tolist(), Y[:, None]),
        (np.column_stack([X, Y]),),
        (columns,),
        (pd.DataFrame(columns, index=np.arange(40)[::-1]),),
        (pd.DataFrame({"x0": X}), pd.Series(Y, name="y")),
        (pl.DataFrame(columns),),
        (tmp_path / "data.csv",),
        (str(tmp_path / "data.csv"),),
    ]
    [dataset] = {either.register(*arguments).id for arguments in kinds}
    assert dataset in [known.id for known in either.datasets()]
    assert either.dataset(dataset).targets().tolist() == Y.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y[:3]), "40 rows and y has 3"),
        ((pd.DataFrame({"a": [1, "b"], "y": [1, 2]}),), "column 'a'"),
        ((np.ma.masked_equal([1.0, 2], 2), [1, 2]), "row 1, column 'x0'"),
        ((np.ones((2, 2, 2)),), "shape"),
    ],
)
def test_data_that_cannot_be_read(client, arguments, message):
    with pytest.raises(srgrad.InvalidDataset, match=message):
        client.register(*arguments)


def test_sympy_expressions_keep_every_digit_and_name(client):
    data = client.register({"E": X, "flow rate": Y, "y": Y})
    e, flow, a = sympy.Symbol("E"), sympy.Symbol("flow rate"), sympy.Symbol("a")
    model = (
        a * sympy.E * e + flow / 3 + 0.12345678901234568 + sympy.Piecewise((1, (e > 1) & (e < 2)), (0, True))
    )
    expected = 2 * math.e * X + Y / 3 + 0.12345678901234568 + ((X > 1) & (X < 2))
    np.testing.assert_allclose(data.predict(model, [2], parameters=["a"]), expected, 1e-15)


def test_deap_and_gplearn_individuals_in_one_batch(client):
    known = gp.PrimitiveSet("model", 1)
    known.addPrimitive(operator.sub, 2)
    known.addPrimitive(lambda a, b: a / b if b else 1, 2, name="protectedDiv")
    individual = gp.PrimitiveTree.from_string("sub(protectedDiv(ARG0, sub(ARG0, ARG0)), -0.25)", known)
    functions = ("add", "div", "log", "sqrt", "inv", "max")
    regressor = SymbolicRegressor(population_size=40, generations=1, function_set=functions, random_state=0)
    programs = regressor.fit(X[:, None], Y)._programs[0]
    results = client.register(X, Y).evaluate_batch([individual, regressor, *programs], functions=known)
    predictions = [
        1.25,
        regressor.predict(X[:, None]),
        *(program.execute(X[:, None]) for program in programs),
    ]
    assert [result.loss for result in results] == pytest.approx(
        [np.mean((p - Y) ** 2) for p in predictions], rel=1e-11
    )


@pytest.mark.parametrize(
    "kind", [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda named: pd.DataFrame(named).to_records()]
)
def test_predict_takes_columns_by_name(client, kind):
    data = client.register({"a": [1], "b": [2], "y": [3]})
    assert data.predict("a - b", X=kind({"y": [0], "b": [1], "a": [5]})).tolist() == [4]
    with pytest.raises(srgrad.InvalidRequest, match="no column 'a'"):
        data.predict("a - b", X=kind({"b": [1], "A": [5]}))


def test_predict_takes_columns_by_position_if_one_side_has_no_names(client):
    named, plain = client.register({"a": [1], "b": [2], "y": [3]}), client.register([[1, 2]], [3])
    assert named.predict("a - b", X=pd.DataFrame([[5, 1]])).tolist() == [4]
    assert plain.predict("x0 - x1", X=pd.DataFrame({"q": [5], "p": [1]})).tolist() == [4]
    with pytest.raises(srgrad.InvalidRequest, match="not a table of numbers"):
        plain.predict("x0", X=[[1, 2], [3]])


def test_predict_without_features_gives_a_value_for_each_row(client):
    frame = pd.DataFrame({"y": [1, 2]})
    data = client.register(frame)
    assert data.predict("t0", [3], X=frame[data.features]).tolist() == [3, 3]


def test_a_mask_covers_every_row(client):
    data = client.register(X, Y)
    assert data.targets(rows=X > 2).tolist() == Y[X > 2].tolist()
    for option in ("rows", "validation_rows"):
        with pytest.raises(srgrad.InvalidRequest, match="each of the 40 rows"):
            data.fit(DECAY, **{option: X[:10] > 0})


def test_row_labels_are_not_paired_by_a_guess(client):
    frame = pd.DataFrame({"time": X, "y": Y})
    features = frame[["time"]][::-1]
    for arguments in [(features, frame.y), ({"time": features.time, "y": frame.y},)]:
        with pytest.raises(srgrad.InvalidDataset, match="different orders"):
            client.register(*arguments)
    assert client.register(features, frame.y.loc[features.index]).targets().tolist() == Y[::-1].tolist()
    assert client.register(frame[["time"]][5:].reset_index(drop=True), frame.y[5:]).rows == 35


def test_an_index_is_a_column_when_given_a_role(client):
    frame = pd.DataFrame({"time": X, "y": Y})
    assert client.register(frame.set_index("time"), features="time").id == client.register(frame).id
    assert client.register(frame.set_index("y"), target="y").id == client.register(frame).id
    assert client.register(frame.set_index("time")).features == []


def test_scipy_and_nlopt(either):
    objective = either.register(X, Y).objective(DECAY)
    found = [
        optimize.minimize(objective, [1, 1], jac=True, tol=1e-10).x,
        optimize.minimize(
            objective.fun, [1, 1], jac=objective.jac, hess=objective.hess, method="trust-exact", tol=1e-10
        ).x,
        optimize.minimize(
            objective, [1, 1], jac=True, hessp=objective.hessp, method="trust-ncg", tol=1e-10
        ).x,
        optimize.least_squares(objective.residuals, [1, 1], objective.jacobian).x,
    ]
    for algorithm in (nlopt.LD_SLSQP, nlopt.LN_NELDERMEAD):
        optimizer = nlopt.opt(algorithm, objective.tree.parameters)
        optimizer.set_min_objective(objective.nlopt)
        optimizer.set_xtol_rel(1e-9)
        found.append(optimizer.optimize([1.0, 1.0]))
    np.testing.assert_allclose(found, [[2, 0.5]] * 6, 1e-6)


def test_a_line_search_backs_off_from_where_the_model_is_undefined(client):
    objective = client.register(X, np.log(X - 0.05)).objective("log(x0 - t0)")
    assert objective([1])[0] == objective([math.nan])[0] == math.inf
    assert optimize.minimize(objective, [-0.5], jac=True).x == pytest.approx([0.05], rel=1e-4)
    assert optimize.least_squares(objective.residuals, [-3], objective.jacobian).x == pytest.approx([0.05])


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS", "TNC", "SLSQP"])
def test_no_optimizer_takes_the_wall_for_an_optimum(local, method):
    """Each first step from these starts lands where the logarithm is undefined."""
    rng, x = np.random.default_rng(0), np.linspace(1, 10, 40)
    for height, shift in zip(rng.uniform(1, 5, 20), rng.uniform(0.3, 0.9, 20), strict=True):
        objective = local.register(x, height * np.log(x - shift)).objective("t0*log(x0 - t1)")
        assert not optimize.minimize(objective, [1, 2], jac=True, method=method).success
        for start in ([8, 0.2], [2 * height, 0]):
            found = optimize.minimize(
                objective, start, jac=True, method=method, options={"maxfun": 500} if method == "TNC" else {}
            )
            assert found.x == pytest.approx([height, shift], rel=2e-2)


@pytest.mark.parametrize("method", ["Nelder-Mead", "Powell"])
def test_the_wall_slopes_even_to_an_optimum(local, method):
    x = np.linspace(1, 10, 40)
    objective = local.register(x, 3 * np.log(x - 0.5) + 0.01 * np.sin(9 * x)).objective("t0*log(x0 - t1)")
    for start in ([1, 0], [1, 2]):
        assert optimize.minimize(objective.fun, start, method=method).x == pytest.approx([3, 0.5], rel=1e-2)


def test_numbers_that_json_would_turn_into_defaults_are_refused(client):
    data = client.register(X, Y)
    for options in (
        {"bounds": [[math.nan, 1], None]},
        {"bounds": np.array([[0, 9], [math.inf, math.inf]])},
        {"loss": {"name": "huber", "delta": math.inf}},
        {"timeout": math.nan},
    ):
        with pytest.raises(srgrad.InvalidRequest, match=r"nan|inf"):
            data.fit(DECAY, **options)
    assert data.fit(DECAY, bounds=[[-math.inf, math.inf], [0, None]]).theta == pytest.approx([2, 0.5])


DAYS = pd.date_range("2020-01-01", periods=2)


@pytest.mark.parametrize(
    "rows",
    [
        DAYS.to_numpy(),
        pd.DataFrame({"x0": DAYS.tz_localize("UTC")}),
        pl.DataFrame({"x0": DAYS.date.tolist()}),
        {"x0": DAYS - DAYS[0]},
        list(DAYS.to_numpy()),
        [1j],
        np.ma.array([1.0], mask=[True]),
    ],
    ids=range(7),
)
def test_predict_takes_no_date_for_a_number(client, rows):
    with pytest.raises(srgrad.InvalidRequest):
        client.register(X, Y).predict("x0", X=rows)


def test_a_pickle_holds_no_key_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SRGRAD_API_KEY", "sesame")
    with Server(tmp_path, api_key="sesame") as server:
        saved = pickle.dumps(Client(server.url).register(X, Y))
        assert (b"sesame" in saved, pickle.loads(saved).evaluate("x0").status) == (False, "ok")


def test_expired_trees_are_posted_again_and_large_batches_split(tmp_path):
    with Server(tmp_path, tree_ttl=0.5, max_batch_items=7, max_job_items=12, max_body_bytes=2000) as server:
        data = Client(server.url).register(X, Y)
        trees = [
            data.compile(f"{value}*x0^{power}", literals="parameters")
            for power, value in enumerate((1.5, 2.5, 3.5))
        ]
        expected = [data.evaluate(tree).loss for tree in trees]
        time.sleep(0.7)
        with pytest.raises(srgrad.NotFound):
            data.tree(trees[0].id)
        assert data.evaluate(trees[0]).loss == expected[0]
        assert [result.loss for result in data.evaluate_batch(trees[:2] * 10)] == expected[:2] * 10
        job = data.submit(trees * 10, kind="evaluate")
        assert ([result.loss for result in job.wait()], len(job.ids)) == (expected * 10, 4)
        assert data.predict("x0", X=np.arange(1000)).tolist() == list(range(1000))


def test_calls_outlast_a_restart_and_an_outage_of_the_store(tmp_path, redis):
    with Server(tmp_path, redis_url=redis.url) as server, ThreadPoolExecutor() as threads:
        client = Client(server.url, retries=20)
        data = client.register(X, Y)
        server.kill()
        assert not client.ready()
        waiting = threads.submit(data.evaluate, DECAY, [2, 0.5])
        server.start()
        assert waiting.result().loss < 1e-30
        redis.kill()
        waiting = threads.submit(data.compile, DECAY)
        eventually(lambda: server.metric('srgrad_requests_total{route="trees",status="503"}'))
        redis.start()
        assert waiting.result().parameters == 2


def test_errors(client):
    with pytest.raises(srgrad.Unavailable, match="cannot connect"):
        Client(f"http://127.0.0.1:{free_port()}", retries=1).datasets()
    with pytest.raises(srgrad.InvalidRequest, match="not a URL"):
        Client("localhost:8000")
    data = client.register(X, Y)
    with pytest.raises(srgrad.InvalidExpression, match="cannot read a NoneType"):
        data.evaluate(None)
    bad, undefined = data.fit_batch(["t0*(", "log(-x0)"])
    assert (type(bad.error), bad.loss, undefined.error, undefined.loss) == (
        srgrad.InvalidExpression,
        math.inf,
        None,
        math.inf,
    )


def test_concurrent_async_calls_are_merged(server):
    batches = 'srgrad_requests_total{route="evaluate_batch"'

    async def session():
        async with AsyncClient(server.url) as client:
            data, before = await client.register(X, Y), server.metric(batches)
            calls = [
                data.evaluate("t0", [level], loss=loss) for loss in ("mse", "mae") for level in range(50)
            ]
            *results, bad = await asyncio.gather(
                *calls, data.evaluate("t0*(", loss="mse"), return_exceptions=True
            )
            expected = [np.mean(abs(Y - level) ** power) for power in (2, 1) for level in range(50)]
            assert [result.loss for result in results] == pytest.approx(expected)
            assert isinstance(bad, srgrad.InvalidExpression)
            eventually(lambda: server.metric(batches) - before == 2)
            [fit] = await (await data.submit([DECAY])).wait()
            return fit.theta, (await data.fit(DECAY)).theta

    np.testing.assert_allclose(asyncio.run(session()), [[2, 0.5]] * 2)


def test_a_local_client_keeps_its_datasets_in_a_folder(tmp_path):
    with Client.local(tmp_path) as first:
        dataset = first.register(X, Y).id

    async def session():
        async with AsyncClient.local(tmp_path) as second:
            return [data.id for data in await second.datasets()]

    assert asyncio.run(session()) == [dataset]


def test_a_jobs_loss_may_name_the_parameters_of_its_items(client):
    data = client.register([1, 2, 3, 4], [1, 2, 3, 6])
    loss = {"expression": "((prediction - target)/q)^2/2 + log(q)", "likelihood": True, "reduction": "sum"}
    [fit] = data.submit(["a"], [{"a": 1, "q": 1}], loss=loss).wait()
    assert fit.theta == pytest.approx([3, np.std([1, 2, 3, 6])], rel=1e-5)
