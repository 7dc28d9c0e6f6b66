"""An item gets one answer: alone, in a batch, in a job or as a group, and under any load."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from srgrad import AsyncClient
from tests.processes import eventually

X = np.linspace(500, 560, 120)
Y = 4 * np.exp(-(((X - 532) / 3) ** 2)) + np.random.default_rng(0).normal(0, 0.05, 120)
COLUMNS = {"g": ["a"] * 120, "x": X.tolist(), "y": Y.tolist()}
PEAK = "t0*exp(-((x - t1)/t2)^2)"
ITEMS = [
    {"expression": PEAK},
    {"expression": PEAK, "theta": [1, 510, 1]},
    {"expression": PEAK, "theta": [3, None, 2], "rows": {"stop": 100}},
    {"expression": "t0 + t1*x"},
    {"expression": "a[g]*exp(-((x - 532)/w)^2)", "theta": {"w": 2, "a": None}},
]


@pytest.fixture(scope="module", params=[{}, {"sigma": "s"}], ids=["plain", "sigma"])
def data(server, request):
    sigma = {"s": np.linspace(0.04, 0.06, 120).tolist()} if request.param else {}
    return server.register({"columns": COLUMNS | sigma, "categories": ["g"], **request.param})


def as_a_job(data, **body):
    job = f"/v1/jobs/{data.ask('jobs', **body)['id']}"
    eventually(lambda: data.server.http.get(job).json()["state"] == "done")
    return data.server.http.get(f"{job}/results").json()["results"]


@pytest.mark.parametrize(
    "options",
    [
        {"report": True},
        {"max_iterations": 20},
        {"max_iterations": 60},
        {"restarts": 2},
        {"search": "global"},
        {"loss": "huber"},
    ],
    ids=str,
)
def test_a_fit(data, options):
    alone = [data.ask("fit", **item, **options) for item in ITEMS]
    assert data.ask("fit/batch", items=ITEMS, **options)["results"] == alone
    assert as_a_job(data, kind="fit", items=ITEMS, **options) == alone
    assert data.ask("fit/groups", by="g", **ITEMS[0], **options)["loss"] == pytest.approx(
        [alone[0]["loss"]], rel=1e-7
    )


def test_a_batch_finds_a_peak_with_no_start(data):
    [result] = data.ask("fit/batch", items=ITEMS[:1])["results"]
    assert result["theta"][1] == pytest.approx(532, abs=0.1)


@pytest.mark.parametrize("method", ["auto", "lm"])
def test_one_items_priors_change_no_other(data, method):
    start = {"expression": PEAK, "theta": [3, 531, 2]}
    items, options = (
        [start, start | {"priors": {"t2": {"mean": 2, "sd": 0.1}}}],
        {"loss": "gaussian", "method": method},
    )
    for item, result in zip(items, data.ask("fit/batch", items=items, **options)["results"], strict=True):
        alone = data.post("fit", **item, **options).json()
        assert result == alone or result["error"]["detail"] == alone["detail"]


@pytest.mark.parametrize("route", ["evaluate", "fit", "report", "predict"])
def test_a_custom_loss_reads_each_items_own_names(data, route):
    loss = {"expression": "((target - prediction)/s0)^2/2 + log(s0)", "likelihood": True}
    items = [
        {"expression": "a", "theta": theta}
        for theta in ({"a": 1, "s0": 2}, {"s0": 2, "a": 1}, [1, 2], {"a": 1})
    ]
    results = data.ask(f"{route}/batch", items=items, loss=loss, parameters=["a", "s0"])["results"]
    items[2]["parameters"] = ["a", "s0"]
    assert results[:3] == [data.ask(route, **item, loss=loss) for item in items[:3]]
    assert "unknown name 's0'" in results[3]["error"]["detail"]


def test_an_evaluation_has_its_names_under_any_load(server, data):
    request = {"expression": "t0[g]*x", "theta": [0.5]}
    alone = data.ask("evaluate", **request)
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda _: data.ask("evaluate", **request), range(320)))
    assert (alone["names"], replies) == (["t0[a]"], [alone] * 320)

    async def merged():
        async with AsyncClient(server.url) as client:
            remote = await client.dataset(data.id)
            return await asyncio.gather(*(remote.evaluate("k*x", {"k": slope}) for slope in range(20)))

    assert [result.names for result in asyncio.run(merged())] == [["k"]] * 20


def test_under_a_deadline_every_item_gets_its_local_fit_first(data):
    """So many items are cut into several waves, and their searches would take a minute."""
    items = [{"expression": "t0*exp(-((x - 530 - t1)/t2)^2)"}] * 4000
    [local] = data.ask("fit/batch", items=items[:1], search="local")["results"]
    results = data.ask("fit/batch", items=items, timeout=8)["results"]
    assert max(result["loss"] for result in results) <= local["loss"] + 1e-9 * abs(local["loss"])
    assert (results[0]["stop"], results[-1]["stop"]) == ("converged", "deadline")
