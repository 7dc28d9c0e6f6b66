"""A `Fit` stands for the expression, theta and options that made it."""

import asyncio
import pickle

import numpy as np
import pytest

from srgrad import AsyncClient, InvalidRequest, InvalidTheta

X = np.linspace(0.1, 4, 40)
Y = 2 * np.exp(-0.5 * X) + 0.3 + np.random.default_rng(0).normal(0, 0.05, 40)
COLUMNS = {"well": ["a", "b"] * 20, "x": X, "y": Y}
DECAY = "t0*exp(-t1*x) + t2"
PRIOR = {"mean": 0.4, "sd": 0.01}
NORMAL = {"expression": "((target - prediction)/t3)^2/2 + log(t3)", "likelihood": True}
FITS = [
    (DECAY, None, {}),
    (DECAY, None, {"loss": "cauchy", "rows": range(5, 30)}),
    (DECAY, [1, 1, 0.2], {"fixed": [2], "bounds": [None, [0, 0.3], None]}),
    ("a*exp(-k*x) + c", {"k": 1, "c": None, "a": 1}, {"loss": "gaussian", "priors": {"k": PRIOR}}),
    ("2.0*exp(-0.5*X1)", None, {"literals": "parameters", "dialect": "operon"}),
    ("exp(-t0*x)", [1], {"scale": True, "validation_rows": {"sample": 10}}),
    ("t0[well]*exp(-t1*x) + t2", [1, 1, 0.3], {"fixed": [2]}),
    ("t0*fall(t1*x) + t2", None, {"functions": "def fall(a): return np.exp(-a)"}),
    ("t0*exp(-0.5*x) + t1 + 0*t2", [2, 0.3, 0, 0.1], {"loss": NORMAL, "literals": "parameters"}),
]


@pytest.fixture(scope="module")
def data(client):
    return client.register(COLUMNS, categories="well")


def same(report, other):
    fields = "loss", "standard_errors", "intervals", "aic", "dof"
    np.testing.assert_equal(
        *([getattr(each, name) for name in (*fields, "names", "loss_name")] for each in (report, other))
    )


@pytest.mark.parametrize(("model", "start", "options"), FITS, ids=range(len(FITS)))
def test_its_report_and_its_predictions_are_the_fits_own(data, model, start, options):
    fit = pickle.loads(pickle.dumps(data.fit(model, start, report=True, formula=True, **options)))
    same(data.report(fit), fit.report)
    new = {"x": [0.5, 9.0], "well": ["b", "a"]}
    expected = data.predict(fit.formula, fit.theta, new)
    assert data.predict(fit, X=new) == pytest.approx(expected)
    banded = data.predict(fit, X=new, bands=True)
    assert banded.confidence_band.mean(axis=1) == pytest.approx(expected)
    assert data.fit(fit).loss == pytest.approx(fit.loss, rel=1e-7)


def test_fits_of_any_options_go_in_one_batch(data):
    fits = [data.fit(model, start, report=True, **options) for model, start, options in FITS]
    fits += data.fit_batch(
        [DECAY, "t0*(", "t0*x"], per_item=[{"rows": range(20)}, {}, {}], loss="huber", report=True
    )
    fits += data.submit([data.compile(DECAY)], loss="soft_l1", report=True).wait()
    for fit, report in zip(fits, data.report_batch(fits), strict=True):
        assert (report.error is None) == (fit.error is None)
        if not fit.error:
            same(report, fit.report)


def test_the_callers_keywords_and_dataset_come_first(client, data):
    fit = data.fit(DECAY, rows=range(20), loss="huber")
    assert data.evaluate(fit).loss == data.objective(fit).fun(fit.theta) == fit.loss
    same(data.report(fit, loss="mse", rows=range(20, 40)), data.report(DECAY, fit.theta, rows=range(20, 40)))
    assert len(client.register({"x": X[:7], "y": Y[:7]}).predict(fit)) == 7


def test_a_batch_evaluates_each_fit_with_its_priors(data):
    fits = [data.fit(DECAY, loss="gaussian", priors=priors) for priors in ({"t1": PRIOR}, None)]
    assert [each.loss for each in data.evaluate_batch(fits)] == pytest.approx([fit.loss for fit in fits])


def test_a_fit_does_not_change_with_the_callers_lists(data):
    postfix, rows = ["t0", "x", "mul"], np.arange(20)
    fits = [data.fit(postfix, rows=rows), *data.fit_batch([postfix], rows=rows)]
    postfix[2], rows[:] = "add", 0
    assert [data.evaluate(fit).loss for fit in fits] == pytest.approx([fit.loss for fit in fits])


def test_what_a_fit_cannot_stand_for(client, data):
    with pytest.raises(InvalidTheta, match="X="):
        data.predict(data.fit(DECAY), [1.0, 2.0, 3.0])
    with pytest.raises(InvalidRequest, match="which `rows`"):
        data.evaluate(data.fit(DECAY, validation_rows=range(5)))
    with pytest.raises(InvalidRequest, match="formula"):
        data.evaluate(data.fit("exp(-t0*x)", scale=True, rows=range(20)), rows=range(20, 40))
    with pytest.raises(InvalidRequest, match="priors"):
        data.objective(data.fit(DECAY, loss="gaussian", priors={"t1": PRIOR}))
    with pytest.raises(InvalidRequest, match="X="):
        data.predict(data.fit(DECAY), rows=range(20), bands=True)
    [found] = client.job(*data.submit([DECAY]).ids).wait()
    with pytest.raises(InvalidRequest, match="found by its id"):
        data.report(found)


def test_with_asyncio(server, data):
    async def main():
        async with AsyncClient(server.url) as client:
            remote = await client.dataset(data.id)
            fits = await asyncio.gather(*(remote.fit(DECAY, [1, rate, 0], report=True) for rate in (1, 2)))
            same(await remote.report(fits[1]), fits[1].report)

    asyncio.run(main())
