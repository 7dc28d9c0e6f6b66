"""An item of a batch gets what the same request gets alone, to the bit, on one table and on shards."""

import numpy as np
import pytest
from scipy import optimize

from benchmarks.workload import dataset, finite_trees
from srgrad import InvalidRequest
from tests.processes import Registered, refusal

ROWS = dataset(900)
WEIGHTS = np.r_[np.zeros(5), np.random.default_rng(0).uniform(0.5, 2, 895)]
MODELS = [{"expression": tree.text, "theta": tree.theta} for tree in finite_trees("mixed", 14, ROWS)]
CHOICES = [
    {},
    {"rows": {"start": 250, "stop": 701}},
    {"rows": {"indices": [899, 7, 7, *range(600, 20, -9)]}},
    {"rows": {"sample": 77, "seed": 4}},
    {"rows": {"sample": 77, "seed": 4}},
    {"rows": {"start": 800}},
    {"rows": {"sample": 400}},
]


@pytest.fixture(scope="module", params=["table", "shards"])
def data(request, server, client):
    cuts = [slice(900)] if request.param == "table" else [slice(300), slice(300, 310), slice(310, 900)]
    parts = [client.register(ROWS[cut, :-1], ROWS[cut, -1], weights=WEIGHTS[cut]).id for cut in cuts]
    return Registered(server, {"id": client.join(parts).id if parts[1:] else parts[0]})


@pytest.mark.parametrize("shared", [{}, {"rows": {"sample": 500, "seed": 9}}])
@pytest.mark.parametrize(
    ("route", "options"),
    [
        ("evaluate", {"explain": True}),
        ("predict", {"targets": True, "explain": True}),
        ("report", {"confidence": 0.9}),
        ("report", {"loss": "huber"}),
        ("fit", {"max_iterations": 6, "gradient": True, "report": True}),
        ("fit", {"max_iterations": 6, "loss": "mae"}),
        ("fit", {"max_iterations": 6, "method": "adam", "batch_size": 90}),
    ],
)
def test_each_item_has_its_own_rows(data, route, options, shared):
    items = [model | choice for model, choice in zip(MODELS, CHOICES * 2, strict=True)]
    items += [
        {"expression": "log(t0 - x0)", "theta": [2]} | CHOICES[2],
        {"expression": "sqrt(t0*x1)", "theta": [0]},
    ]
    assert data.ask(f"{route}/batch", items=items, **options, **shared)["results"] == [
        data.ask(route, **options | shared | item) for item in items
    ]


def test_cross_validation_in_one_request(data):
    folds = np.array_split(np.random.default_rng(1).permutation(900), 3)
    model = {"expression": "t0*x0 + t1", "theta": [0, 0]}
    items = [model | {"validation_rows": {"indices": fold.tolist()}} for fold in folds]
    *results, plain = data.ask("fit/batch", items=[*items, model])["results"]
    assert "validation_loss" not in plain
    for fold, result in zip(folds, results, strict=True):
        rest = np.setdiff1d(np.arange(900), fold)
        line = np.polyfit(ROWS[rest, 0], ROWS[rest, -1], 1, w=np.sqrt(WEIGHTS[rest]))
        errors = (np.polyval(line, ROWS[fold, 0]) - ROWS[fold, -1]) ** 2
        assert (*result["theta"], result["validation_loss"]) == pytest.approx(
            (*line, np.average(errors, weights=WEIGHTS[fold])), rel=1e-9
        )


def test_bad_rows_of_an_item_harm_no_other(data):
    bad = [
        {"rows": {"stop": 901}},
        {"rows": {"stop": 5}},
        {"rows": {"sample": 0}},
        {"validation_rows": {"stop": 3}},
    ]
    items = [MODELS[0] | own for own in ({}, *bad, CHOICES[1])]
    results = data.ask("fit/batch", items=items, max_iterations=2)["results"]
    assert [result["status"] for result in results] == ["ok", *["error"] * 4, "ok"]
    for result, words in zip(
        results[1:], ["no row 900", "weight 0", "rows.sample", "weight 0"], strict=False
    ):
        assert words in result["error"]["detail"]
    assert "weight 0" in refusal(
        data.post("fit/batch", items=items, rows={"stop": 5}), 422, "invalid_request"
    )


def test_rows_that_no_item_uses_need_not_suit_the_loss(client):
    data = client.register({"y": [0, 1, 1, 7]})
    own = [{"rows": range(3)}, {"rows": [0, 3]}]
    for good, bad in (
        data.fit_batch(["t0"] * 2, per_item=own, loss="bernoulli"),
        data.submit(["t0"] * 2, per_item=own, loss="bernoulli").wait(),
    ):
        assert good.theta == pytest.approx([np.log(2)])
        assert "row 3 holds 7" in str(bad.error)
    with pytest.raises(InvalidRequest, match="per_item has 2"):
        data.fit_batch(["t0"], per_item=own)


def test_a_fits_report_knows_its_rows_and_what_was_held(client):
    x = np.linspace(0, 4, 60)
    y = 3 * np.exp(-0.8 * x) + 0.5 + np.random.default_rng(0).normal(0, 0.02, 60)
    data, decay = client.register(x, y), "t0*exp(-t1*x0) + t2"
    theta, covariance = optimize.curve_fit(
        lambda x, a, k: a * np.exp(-k * x) + 0.6, x[:40], y[:40], xtol=1e-14
    )
    own = [{"fixed": [2]}, {"bounds": [None, None, [0.6, None]]}]
    options = {"per_item": own, "report": True, "validation_rows": range(40, 60)}
    fixed, bounded = data.fit_batch([decay] * 2, [[1, 1, 0.6]] * 2, **options)
    for fit, limits in zip((fixed, bounded), own, strict=True):
        assert fit.theta[:2] == pytest.approx(theta, rel=1e-6)
        np.testing.assert_allclose(fit.report.standard_errors, [*np.sqrt(np.diag(covariance)), np.nan], 1e-5)
        assert repr(fit.report) == repr(data.report(decay, fit.theta, rows=range(40), **limits))
    assert (fixed.report.nodes, fixed.report.aic + 2 * fixed.report.log_likelihood) == (9, pytest.approx(4))
    assert bounded.report.aic == pytest.approx(fixed.report.aic + 2)
    assert repr(data.submit([decay] * 2, [[1, 1, 0.6]] * 2, **options).wait()[0].report) == repr(fixed.report)


def test_the_clients_batches_of_predictions_and_reports(client):
    data, texts = client.register([1, 2, 4], [2, 4, 9]), ["t0*x0", "t0*(", "log(t0 - x0)"]
    line, bad, undefined = data.predict_batch(texts, [[2]] * 3, X=[0, 3])
    assert (line.predictions.tolist(), bad.error.code, undefined.status) == (
        [0, 6],
        "invalid_expression",
        "non_finite",
    )
    line, bad, undefined = data.report_batch(texts, [[2]] * 3)
    assert (line.loss, bad.status, bad.loss, undefined.rank) == (1 / 3, "error", np.inf, None)
    [both] = data.predict_batch(["x0"], X=[0], per_item=[{"rows": [0]}])
    assert "cannot go with `X`" in str(both.error)


def test_a_reply_past_the_limit_is_refused(server, client):
    data = client.register(np.ones((6_000_000, 2)))
    # Arrow has room for more numbers, and the client splits a batch that has too many.
    assert [len(each.predictions) for each in data.predict_batch(["x0"] * 3)] == [6_000_000] * 3
    as_json = Registered(server, {"id": data.id}).post("predict", expression="x0")
    assert "6,000,000 numbers" in refusal(as_json, 413, "too_large")
    items = [{"expression": "t0", "theta": [0] * 1000}] * 6000
    reply = Registered(server, {"id": data.id}).post("evaluate/batch", items=items)
    assert "send fewer items" in refusal(reply, 413, "too_large")
    data.delete()
