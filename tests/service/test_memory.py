"""A worker's memory stays flat over repeated requests. Its caches are small here, to fill at once."""

import socket
import struct
from http.client import HTTPResponse

import numpy as np
import pytest

from srgrad import Client
from tests.processes import Server

ROWS = 300_000
# A leak of one column, or of one list of rows, in each request would be several times this.
ALLOWED_MIB, REPEATS = 25, 40
START = [1.0, 0.5]


def text(number):
    return f"t0*exp(-t1*sqrt(x0 + {number}))*log(x1 + {number})"


def held_out(number):
    return {"sample": 1000, "seed": number}


def most(number):
    return {"sample": ROWS - 1000, "seed": number}


def register_and_delete(client, number):
    data = client.register(np.full((ROWS, 2), number))
    data.evaluate("x0")
    data.delete()


REQUESTS = {
    "evaluate": lambda data, n: data.evaluate(text(n), START, rows=most(n)),
    "explain": lambda data, n: data.evaluate(f"log(x0 - {n})", rows=most(n), explain=True),
    "evaluate/batch": lambda data, n: data.evaluate_batch([text(n), "t0*("] * 2, [START] * 4, rows=most(n)),
    "fit": lambda data, n: data.fit(text(n), START, max_iterations=3),
    "validated fit": lambda data, n: data.fit(text(1), START, max_iterations=3, validation_rows=held_out(n)),
    "fit/batch": lambda data, n: data.fit_batch(
        [text(n)] * 2, [START] * 2, per_item=[{"rows": most(n)}, {}], max_iterations=2, report=True
    ),
    "predict": lambda data, n: data.predict(text(n), START, rows=most(n)),
    "predict/batch": lambda data, n: data.predict_batch([text(n)], [START], rows=most(n)),
    "derivatives": lambda data, n: data.derivatives(text(n), START, hessian=True, jvp=START, rows=most(n)),
    "report": lambda data, n: data.report(text(n), START, rows=most(n)),
    "report/batch": lambda data, n: data.report_batch([text(n)], [START], rows=most(n)),
    "bands": lambda data, n: data.predict(
        data.fit(f"t0*x0 + t1*x1 + {n}", rows=most(n)), bands=True, X=[[1.0, 1.0]]
    ),
    "bootstrap": lambda data, n: data.report(
        text(n), START, rows={"sample": 20_000, "seed": n}, interval_method="bootstrap", resamples=8
    ),
    "trees": lambda data, n: data.tree(data.compile(" + ".join([text(n)] * 1000)).id),
    "jobs": lambda data, n: data.submit([text(n)], [START], max_iterations=2, rows=most(n)).wait(),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    caches = {f"{name}_cache_bytes": "4MiB" for name in ("tree", "program", "fused")} | {
        "static_cache_bytes": "8MiB"
    }
    # With this, glibc gives freed arrays back at once, so that what is resident is what is held.
    exact = {"MALLOC_MMAP_THRESHOLD_": 1 << 17}
    with Server(tmp_path_factory.mktemp("memory"), environment=exact, threads=2, **caches) as running:
        yield running


def growth(server, request):
    """In MiB, over the repeats that follow a few to warm up."""
    sizes = []
    for number in range(1, REPEATS + 9):
        request(number)
        sizes.append(server.family()[0].memory_info().rss / 2**20)
    return min(sizes[-4:]) - min(sizes[4:8])


@pytest.mark.parametrize("route", REQUESTS)
def test_on_a_table(server, route):
    data = Client(server.url).register(np.random.default_rng(0).uniform(1, 2, (ROWS, 3)))
    assert growth(server, lambda number: REQUESTS[route](data, number)) < ALLOWED_MIB


@pytest.mark.parametrize("route", ["validated fit", "fit/batch", "explain"])
def test_on_shards(server, route):
    data = Client(server.url).register(
        np.random.default_rng(0).uniform(1, 2, (ROWS, 3)), shard_bytes=12 * ROWS
    )
    assert growth(server, lambda number: REQUESTS[route](data, number)) < ALLOWED_MIB


LABELLED = {
    "fit/groups": lambda data, n: data.fit_groups(text(n), START, by="well", rows=most(n), max_iterations=2),
    "fit": lambda data, n: data.fit(f"t0[well]*log(t1*x0 + {n})", START, rows=most(n), max_iterations=2),
}


@pytest.mark.parametrize("route", LABELLED)
def test_with_labels(server, route):
    columns = dict(zip(("x0", "x1", "y"), np.random.default_rng(0).uniform(1, 2, (3, ROWS)), strict=True))
    data = Client(server.url).register({"well": np.arange(ROWS) % 1000} | columns, categories=["well"])
    assert growth(server, lambda number: LABELLED[route](data, number)) < ALLOWED_MIB


def test_datasets_that_come_and_go(server):
    client = Client(server.url)
    assert growth(server, lambda number: register_and_delete(client, number)) < ALLOWED_MIB


def test_connections_that_end_in_a_reset(server):
    """HAProxy ends its idle connections so, by the hundred each second under load."""

    def resident_after(count):
        for _ in range(count):
            with socket.create_connection(("127.0.0.1", server.port), 30) as connection:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
                with HTTPResponse(connection) as reply:
                    reply.begin()
                    reply.read()
        return server.family()[0].memory_info().rss / 2**20

    warm = resident_after(5000)
    assert resident_after(10_000) - warm < ALLOWED_MIB
