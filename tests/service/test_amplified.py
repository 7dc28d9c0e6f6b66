"""Short requests that stand for very much work or a very long reply."""

import io

import numpy as np
import pandas as pd
import pytest

from benchmarks.measuring import added_peak
from srgrad import Client
from tests.processes import Server, refusal

EACH = {"parameters": ["a", "k"], "items": [{"expression": "a[g]*exp(-k[g]*x)"}] * 101}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("amplified")) as server:
        yield server
        assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def labelled(alone):
    body = io.BytesIO()
    pd.DataFrame({"g": [f"{at:090}" for at in range(50_000)], "x": 1.0, "y": 1.0}).to_parquet(body)
    data = alone.register(body.getvalue(), categories="g")
    data.ask("trees", expression="t0[g]")
    return data


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("fit/batch", EACH | {"bounds": {"k": [0, None]}}),
        ("fit/batch", EACH | {"priors": {"k": {"mean": 1, "sd": 1}}}),
        ("trees", {"expression": "+".join(f"t{at}[g]" for at in range(100))}),
        ("trees", {"expression": "a" * 20_000 + "[g]", "parameters": ["a" * 20_000]}),
        (
            "fit/batch",
            {"items": [{"expression": "t0", "rows": {"stop": 1}}] * 2000, "parameters": ["a" * 100_000]},
        ),
    ],
)
def test_they_are_refused_before_they_are_written_out(alone, labelled, route, body):
    peak = added_peak(alone.process.pid, lambda: refusal(labelled.post(route, **body), 413, "too_large"))
    assert peak < 100


def test_checking_long_thetas_stops_at_the_deadline(labelled):
    body = EACH | {"items": EACH["items"][:99], "priors": {"k": {"mean": 1, "sd": 1}}}
    refusal(labelled.post("fit/batch", **body, timeout=0.05), 504, "deadline")


@pytest.mark.parametrize("names", [{"parameters": ["\ud800"]}, {"theta": {"\ud800": 1}}])
def test_a_name_that_is_no_text_fails_only_its_item(labelled, names):
    items = [{"expression": "t0*x"} | names, {"expression": "t0*x"}]
    assert [fit["status"] for fit in labelled.ask("fit/batch", items=items)["results"]] == ["error", "ok"]


def test_an_item_too_large_to_answer_fails_alone_in_its_job(tmp_path):
    with Server(tmp_path, max_reply_bytes=100_000) as server, Client(server.url) as client:
        data = client.register({"g": np.arange(9000), "x": np.ones(9000), "y": np.ones(9000)}, categories="g")
        models = ["t0*x"] * 200
        for place in (0, 7):
            results = data.submit([*models[:place], "t0[g]*x", *models[place:]]).wait()
            assert [at for at, fit in enumerate(results) if fit.error] == [place]
            assert results[place].error.code == "too_large"


def test_a_fit_with_labels_gives_its_best_so_far_at_the_deadline(alone):
    x = np.linspace(0, 9, 400)
    columns = {"g": [0, 1] * 200, "x": x.tolist(), "y": np.cos(x * x).tolist()}
    data = alone.register({"columns": columns, "categories": ["g"]})
    endless = {"method": "adam", "max_iterations": 10**9, "restarts": 1_000_000}
    fit = data.ask("fit", expression="t0[g]*sin(t1*x)", theta=[1, 1], timeout=0.5, **endless)
    assert (fit["stop"], fit["names"]) == ("deadline", ["t0[0]", "t0[1]", "t1"])
