"""Whatever a request combines, it leaves its worker responsive, ends in time, and keeps to its memory.

COMBINATIONS=1000 tries more than the usual number.
"""

import json
import os

import numpy as np
import pytest

from srgrad import Client
from tests.processes import Server
from tests.service.combinations import Request, outcome_of, register, request_of
from tests.service.test_arrow import ARROW

HEALTH_SECONDS, LATE_SECONDS, MEBIBYTES = 0.3, 1.0, 2048
LINE = {"expression": "t0*x", "theta": [1]}
MEANS = "s = 0\nfor i in range(15000):\n  s = s + np.mean(x + i)\ns*x"
WAVES = "s = t0\nfor i in range(300):\n  s = s + t1*np.sin(x*i + 1.5)\ns"
SYSTEM = "du/dx = -t0*u + 1; u(0) = t1; y = u"


def timing_out(dataset, route, seconds=0.3, accept="application/json", **document):
    return Request(dataset, route, document | {"timeout": seconds}, {"Accept": accept}, seconds, False)


# Each of these once held its worker for seconds. A body is read whole before its timeout is known.
KNOWN = {
    "a long sample": lambda: timing_out("joined", "evaluate", **LINE, rows={"sample": 25_000_000}),
    "a long bootstrap": lambda: timing_out(
        "joined", "report", **LINE, rows={"stop": 19_000_000}, interval_method="bootstrap"
    ),
    "empty lists": lambda: timing_out("small", "predict", 5, **LINE, X=[[]] * 7_500_000),
    "listed rows": lambda: timing_out("long", "evaluate", 3, **LINE, rows={"indices": [1] * 10_000_000}),
    "means in a loop": lambda: timing_out("long", "evaluate", expression=MEANS),
    "groups of labels": lambda: timing_out("labelled", "fit/groups", by="g", expression="t0[h]*cos(t1*x)"),
    "groups of many rows": lambda: timing_out(
        "joined", "fit/groups", by="g", expression="t0*x", validation_rows={"stop": 24_000_000}
    ),
    "a sample split among shards": lambda: timing_out(
        "joined", "fit", expression="t0*exp(-t1*x)", validation_rows={"sample": 9_000_000}, report=True
    ),
    "pruning a long model's groups": lambda: timing_out(
        "long", "fit/groups", 1, by="g", expression=WAVES, theta=[1, 1], rows={"stop": 20_000}, prune=True
    ),
    "reports of a long model's groups": lambda: timing_out(
        "labelled", "fit/groups", 1.5, by="g", expression=WAVES, theta=[1, 1], report=True
    ),
    "groups of systems": lambda: timing_out(
        "labelled", "fit/groups", by="g", expression=SYSTEM, formula=True
    ),
    "many systems": lambda: timing_out("labelled", "fit/batch", items=[{"expression": SYSTEM}] * 10_000),
    "reports of groups": lambda: timing_out(
        "labelled", "fit/groups", 2, ARROW, by="g", expression="t0*x + t1", report=True, formula=True
    ),
    "a report of labels": lambda: timing_out(
        "labelled", "fit", 1, expression="t0[g]*exp(-t1*x)", report=True
    ),
    "bands on no rows": lambda: timing_out(
        "small", "predict", expression="t0[g]*x", theta=[1] * 10, bands=True, X=[], labels={"g": []}
    ),
}


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("combinations"), threads=2) as server, Client(server.url) as client:
        yield server, register(client)
        assert "Traceback" not in server.log.read_text()


def require_good_manners(watched, request):
    """A busy machine may spoil a time, but not three in a row."""
    server, ids = watched
    for _ in range(3):
        outcome = outcome_of(server, ids[request.dataset], request)
        assert outcome.status in (None, 200, 202, 413, 422, 504), outcome.reply
        assert outcome.mebibytes < MEBIBYTES
        if outcome.wait <= HEALTH_SECONDS and outcome.late <= LATE_SECONDS:
            break
    assert outcome.wait <= HEALTH_SECONDS
    assert outcome.late <= LATE_SECONDS
    if outcome.status == 202:
        assert json.loads(outcome.reply)["state"] != "failed"
    if outcome.status == 422 and "items" in request.document:
        # No item is the cause if a request with one sound item is refused as well.
        sound = request.document | {"items": [{"expression": "y = x + t0; w = x", "theta": [1]}]}
        again = server.post(f"/v1/datasets/{ids[request.dataset]}/{request.route}", sound)
        assert again.content == outcome.reply


@pytest.mark.parametrize("seed", range(int(os.environ.get("COMBINATIONS", "60"))))
def test_a_seeded_combination(watched, seed):
    require_good_manners(watched, request_of(seed))


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_combination(watched, name):
    require_good_manners(watched, KNOWN[name]())


def test_a_fit_stands_without_the_report_that_its_time_did_not_allow(watched):
    server, ids = watched
    data, endless = Client(server.url).dataset(ids["labelled"]), {"interval_method": "bootstrap"}
    fit = data.fit("t0*exp(-t1*x)", [1, 1], report=True, resamples=1_000_000, timeout=2, **endless)
    assert (fit.stop, fit.report) == ("deadline", None)
    assert fit.theta == pytest.approx(data.fit("t0*exp(-t1*x)", [1, 1]).theta)


def test_an_item_that_takes_minutes_to_read_does_not_hold_up_its_job(watched):
    server, ids = watched
    data = Client(server.url, timeout=30).dataset(ids["joined"])
    slow, quick = data.submit([MEANS, "t0*x"], [[], [1]], kind="evaluate", timeout=2).wait()
    assert (slow.error.code, quick.status) == ("deadline", "ok")


def test_a_long_sample_has_distinct_rows_from_everywhere(local):
    data = local.register(np.arange(5_000_000.0), np.zeros(5_000_000))
    rows = data.predict("x0", rows={"sample": 3_000_000, "seed": 1})
    assert (len(rows), np.diff(rows).min()) == (3_000_000, 1)
    assert np.bincount((rows // 50_000).astype(int)) == pytest.approx([30_000] * 100, abs=500)
    assert len(data.predict("x0", rows={"sample": 5_000_000})) == 5_000_000
