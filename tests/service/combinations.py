"""Seeded requests that combine features at large sizes, and a watch on the worker that answers one."""

import json
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.measuring import memory
from tests.service.test_arrow import ARROW, stream

# Rows, targets, and the labels of the category `g`. The category `h` has eight.
SHAPES = {
    "small": (300, 1, 10),
    "labelled": (400_000, 1, 100_000),
    "targets": (200_000, 2, 10_000),
    "long": (3_000_000, 1, 1000),
}
# The long dataset, joined to itself so many times.
COPIES = 10
ROWS = {name: rows for name, (rows, *_) in SHAPES.items()} | {"joined": COPIES * SHAPES["long"][0]}
FITS = "fit", "fit/batch", "fit/groups", "jobs"
ROUTES = [*FITS, *FITS, "evaluate", "evaluate/batch", "predict", "predict/batch", "report", "report/batch"]
ROUTES += "derivatives", "simplify", "trees"
BAD_ITEMS = [{"expression": "t0*("}, {"expression": "t0*x", "theta": "1"}, {"tree": "0" * 32}, {}]


def register(client):
    """The ids of the datasets, by name."""
    rng, ids = np.random.default_rng(0), {}
    for name, (rows, targets, labels) in SHAPES.items():
        x, z, g = rng.uniform(0, 5, rows), rng.normal(size=rows), rng.permutation(rows) % labels
        columns = {"x": x, "z": z, "g": g, "h": rng.integers(8, size=rows)}
        names = ["y", "w"][:targets]
        columns |= {target: (2 + g % 3) * np.exp(-x) + rng.random(rows) for target in names}
        ids[name] = client.register(columns, target=names, categories=["g", "h"]).id
    return ids | {"joined": client.join([ids["long"]] * COPIES).id}


def _model(random, size):
    """A text for `y`, and how many parameters it has, alone and for each label of `g` and `h`."""
    c, n = round(random.uniform(1, 2), 9), max(2, size)
    return random.choice(
        [
            (f"y = t0*exp(-t1*x) + {c}", 2, 0, 0),
            (f"y = t0*sin(t1*x + t2) + t3*exp(-(x - t4)^2/{c})", 5, 0, 0),
            (f"y = t0[g]*exp(-t1*x) + {c}", 1, 1, 0),
            (f"y = t0[g]*exp(-t1[g]*x) + t2[h]*{c}", 0, 2, 1),
            (f"y = t0[h]*cos(t1*x*{c})", 1, 0, 1),
            (f"du/dx = -t0*u + {c}; u(0) = t1; y = u", 2, 0, 0),
            (f"du/dx = -t0*u*{c}; u(0) = t1[g]; y = u", 1, 1, 0),
            (f"du/dx = v; dv/dx = -t0*{1e4 * c}*u; u(0) = t1; v(0) = 0; y = u", 2, 0, 0),
            ("y = " + " + ".join(f"t{at}*sin({at + c}*x)" for at in range(n // 5 + 1)), n // 5 + 1, 0, 0),
            ("y = " + " + ".join(f"exp(t{at}*z/{at + c})" for at in range(n // 20 + 1)), n // 20 + 1, 0, 0),
            ("y = " + "tanh(t1 + " * n + f"t0*x*{c}" + ")" * n, 2, 0, 0),
            (f"s = t0\nfor i in range({n}):\n  s = s + t1*np.sin(x*i + {c})\ny = s", 2, 0, 0),
            (f"s = t0*x\nfor i in range({n}):\n  s = s + np.mean(x + i*{c})\ny = s", 1, 0, 0),
        ]
    )


def _item(random, dataset, size, started):
    text, plain, by_g, by_h = _model(random, size)
    item = {"expression": text + "\nw = 2*y" * (dataset == "targets")}
    labels = SHAPES.get(dataset, SHAPES["long"])[2]
    return item | ({"theta": [0.7] * (plain + by_g * labels + by_h * 8)} if started else {})


def _rows(random, total):
    count = max(1, int(total * random.choice([1e-4, 0.01, 0.3, 0.8])))
    listed = {"indices": [at * 7 % total for at in range(min(count, 1_000_000))]}
    return random.choice([{"sample": count, "seed": random.randrange(10**6)}, {"stop": count}, listed])


def _options(random, route, dataset):
    total, new_rows = ROWS[dataset], random.choice([0, 3, 300_000])
    intervals = {
        "interval_method": random.choice(["profile", "bootstrap"]),
        "errors": "sandwich",
        "derived": {"twice": "2*t0"},
    }
    limits = {"bounds": {"t0": [-5, 5]}, "validation_rows": _rows(random, total)}
    of_fits = limits | intervals | dict.fromkeys(["formula", "gradient", "explain", "prune"], True)
    of_fits |= {"search": "global", "restarts": 50, "max_iterations": random.choice([0, 10, 10**6])}
    own = {
        "fit": of_fits | {"scale": True},
        "fit/batch": of_fits | {"keep": 5},
        "fit/groups": of_fits | {"standard_errors": True},
        "jobs": of_fits,
        "evaluate": {"explain": True, "scale": True},
        "predict": {"bands": True, "explain": True, "X": [[1.5, 0.5]] * new_rows},
        "report": limits | intervals,
        "derivatives": dict.fromkeys(["hessian", "jacobian", "inputs"], True),
    }
    if route in ("simplify", "trees"):
        return {}
    possible = own.get(route) or own[route.removesuffix("/batch")]
    possible |= {"rows": _rows(random, total), "series": random.choice("gh")}
    possible |= {"loss": random.choice(["gaussian", "huber", "mae"])}
    options = {name: value for name, value in possible.items() if random.random() < 0.25}
    if route in FITS and (random.random() < 0.3 or options.keys() & intervals.keys()):
        options["report"] = True
    if "X" in options:
        options.pop("rows", None)
        options["labels"] = {"g": [1] * new_rows, "h": [2] * new_rows}
    if route == "derivatives":
        options["hessian" if "loss" in options else "residuals"] = True
    return options | {"fit/groups": {"by": random.choice("ggh")}, "jobs": {"kind": "fit"}}.get(route, {})


class Request(NamedTuple):
    """It has so many `seconds`: as its timeout, or until its client `leaves`."""

    dataset: str
    route: str
    document: dict
    headers: dict
    seconds: float
    leaves: bool

    def body(self):
        if "Content-Type" not in self.headers:
            return json.dumps(self.document).encode()
        fields = dict(self.document)
        return stream(pa.Table.from_struct_array(pa.array(fields.pop("items"))), fields)


def _items(random, dataset, started):
    count = random.choice([3, 100, 10_000])
    # Long thetas leave room for few items in a body.
    kinds = random.choice([1, 3, count if dataset == "small" or not started else 3])
    distinct = [_item(random, dataset, 5000 // count, started) for _ in range(kinds)]
    room = 20_000_000 // max(len(item["expression"]) + 5 * len(item.get("theta", ())) for item in distinct)
    return [distinct[at % kinds] for at in range(min(count, room))]


def request_of(seed):
    random = Random(seed)
    dataset, route = random.choice(list(ROWS)), random.choice(ROUTES)
    document, headers = _options(random, route, dataset), {"Accept": ARROW} if random.random() < 0.4 else {}
    started = route not in (*FITS, "trees", "simplify") or (route in FITS and random.random() < 0.3)
    if route.endswith("batch") or route in ("jobs", "simplify"):
        document["items"] = _items(random, dataset, started)
        if random.random() < 0.3:
            headers["Content-Type"] = ARROW
        else:
            document["items"][1] = random.choice(BAD_ITEMS)
    else:
        document |= _item(random, dataset, random.choice([10, 300, 4000]), started)
    seconds, leaves = random.choice([0.2, 0.6, 1.5]), route in ("simplify", "trees") or random.random() < 0.3
    return Request(
        dataset, route, document | ({} if leaves else {"timeout": seconds}), headers, seconds, leaves
    )


class Outcome(NamedTuple):
    """A reply, if any came; the longest `wait` of a health check; how `late` the work ended; added MiB."""

    status: int | None
    reply: bytes
    wait: float
    late: float
    mebibytes: float


class _Watch(threading.Thread):
    def __init__(self, server):
        super().__init__()
        self._server, self.ended, self.wait = server, threading.Event(), 0
        self.before = self.peak = memory(server.process.pid, "RssAnon")

    def run(self):
        with closing(HTTPConnection("127.0.0.1", self._server.port, timeout=120)) as connection:
            while not self.ended.wait(0.01):
                started = time.monotonic()
                connection.request("GET", "/healthz")
                connection.getresponse().read()
                self.wait = max(self.wait, time.monotonic() - started)
                self.peak = max(self.peak, memory(self._server.process.pid, "RssAnon"))


def _time_of_rest(server):
    """When the worker's next fifth of a second without work begins."""
    worker = server.family()[0]
    for _ in range(600):
        started, used = time.monotonic(), sum(worker.cpu_times()[:2])
        time.sleep(0.2)
        if sum(worker.cpu_times()[:2]) - used < 0.06:
            break
    return started


def outcome_of(server, dataset, request):
    """A job is cancelled after twice the request's seconds, and its reply is its state by then."""
    body, watch, status, reply = request.body(), _Watch(server), None, b""
    watch.start()
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        connection.request("POST", f"/v1/datasets/{dataset}/{request.route}", body, request.headers)
        due = time.monotonic() + request.seconds
        connection.sock.settimeout(request.seconds if request.leaves and request.route != "jobs" else 120)
        with suppress(TimeoutError):
            response = connection.getresponse()
            ended = time.monotonic()
            status, reply = response.status, response.read()
    if status == 202:
        time.sleep(2 * request.seconds)
        job = f"/v1/jobs/{json.loads(reply)['id']}"
        reply, due = server.http.get(job).content, time.monotonic()
        server.http.delete(job, params={"purge": True})
    if status in (None, 202):
        ended = _time_of_rest(server)
    watch.ended.set()
    watch.join()
    return Outcome(status, reply, watch.wait, ended - due, watch.peak - watch.before)
