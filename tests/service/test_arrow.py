"""Arrow and JSON are two codecs of one path: the same answers, and the same limits."""

import io
import json
import time

import httpx
import numpy as np
import polars
import pyarrow as pa
import pytest

from benchmarks.workload import dataset, finite_trees
from tests.processes import Server, eventually

ARROW = "application/vnd.apache.arrow.stream"
DATA = dataset(60)
TREES = finite_trees("mixed", 40, DATA)
ITEMS = [{"expression": tree.text, "theta": list(tree.theta)} for tree in TREES]
ODD_ITEMS = [
    {"expression": "t0*log(x0 - 1)", "theta": [1.0]},
    {"expression": "t0*x0 + t1", "theta": [1.0]},
    {"expression": "t0*(", "theta": [1.0]},
    {"tree": "0" * 32, "theta": [1.0]},
    {"expression": "x0"},
    {"expression": "t0*x0", "theta": [None]},
    {"expression": "a*x0", "theta": [2.0], "parameters": ["a"]},
    {"expression": "t0*x0", "theta": [2.0], "rows": {"start": 3, "stop": 9}},
    {"expression": "t0*x0", "theta": [2.0], "rows": {"indices": [1, 5]}},
    {"expression": "t0*x0", "theta": [2.0], "rows": {"start": 3, "stop": 900}},
    {"theta": [2.0]},
]


def stream(table, fields=None, rows=None, **options):
    table = pa.table(table).replace_schema_metadata({"srgrad": json.dumps(fields)} if fields else None)
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def table_of(items):
    return pa.Table.from_struct_array(pa.array(items))


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(entry) for name, entry in value.items() if entry is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


class Routes:
    def __init__(self, server, data):
        self.url, self.path = server.url, f"{server.url}/v1/datasets/{data.id}"

    def json(self, route, **document):
        return httpx.post(f"{self.path}/{route}", json=document, timeout=60).json()

    def post(self, route, body):
        headers = {"Content-Type": ARROW, "Accept": ARROW}
        return httpx.post(f"{self.path}/{route}", content=body, headers=headers, timeout=60)

    def arrow(self, route, body):
        reply = self.post(route, body)
        assert (reply.status_code, reply.headers["content-type"]) == (200, ARROW), reply.text
        table = pa.ipc.open_stream(reply.content).read_all()
        table.validate(full=True)
        return table

    def refusal(self, route, body):
        reply = self.post(route, body)
        assert reply.headers["content-type"] == "application/problem+json"
        return reply.status_code, reply.json()["detail"]


@pytest.fixture(scope="module")
def routes(server, client):
    return Routes(server, client.register(DATA))


@pytest.mark.parametrize("items", [ITEMS, ITEMS[:5] + ODD_ITEMS + ITEMS[5:9], ODD_ITEMS[2:4]], ids=len)
@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("evaluate", {}),
        ("evaluate", {"gradient": False, "loss": "mae", "explain": True}),
        ("evaluate", {"scale": True}),
        ("fit", {"max_iterations": 5}),
        ("fit", {"max_iterations": 5, "report": True, "formula": True, "validation_rows": {"stop": 5}}),
        ("report", {}),
        ("predict", {"targets": True}),
    ],
)
def test_a_batch_has_the_bits_that_json_gives(routes, route, fields, items):
    found = routes.arrow(f"{route}/batch", stream(table_of(items), fields))
    assert without_nulls(found.to_pylist()) == without_nulls(
        routes.json(f"{route}/batch", items=items, **fields)["results"]
    )


@pytest.mark.parametrize(
    "texts", [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
@pytest.mark.parametrize(
    "thetas",
    [pa.list_(pa.int8()), pa.large_list(pa.uint64()), pa.list_(pa.float32(), 2), pa.list_(pa.float16())],
    ids=str,
)
@pytest.mark.parametrize(
    "options", [{}, {"rows": 2}, {"compression": "zstd"}, {"compression": "lz4", "rows": 3}], ids=str
)
def test_other_types_batches_and_compression_are_read(routes, texts, thetas, options):
    ids = [routes.json("trees", expression=text)["id"] for text in ("t0*x0 + t1", "t0*x1^t1")] * 3
    starts = [[at, 2] for at in range(6)]
    table = pa.table({"tree": pa.array(ids, texts), "theta": pa.array(starts).cast(thetas)}).slice(1)
    expected = routes.json(
        "evaluate/batch", items=[{"tree": id, "theta": theta} for id, theta in zip(ids, starts, strict=True)]
    )
    assert (
        without_nulls(routes.arrow("evaluate/batch", stream(table, **options)).to_pylist())
        == expected["results"][1:]
    )


def test_a_frame_from_polars_and_an_empty_one(routes):
    body = polars.DataFrame(ITEMS).write_ipc_stream(None).getvalue()
    losses = [result["loss"] for result in routes.json("evaluate/batch", items=ITEMS)["results"]]
    assert routes.arrow("evaluate/batch", body)["loss"].to_pylist() == losses
    assert routes.arrow("fit/batch", stream(table_of(ITEMS).slice(0, 0))).num_rows == 0


def test_a_number_that_is_not_finite_fails_its_own_item(routes):
    table = {"expression": ["t0*x0"] * 4, "theta": [[1.0], [np.nan], [np.inf], None]}
    found = routes.arrow("evaluate/batch", stream(table)).to_pylist()
    assert [(each["error"] or {}).get("code") for each in found] == [None] + ["invalid_theta"] * 3


@pytest.mark.parametrize(
    ("table", "fields", "words"),
    [
        ({"tree": [1]}, None, "must hold text"),
        ({"expression": ["t0"], "theta": ["1"]}, None, "lists of numbers"),
        ({"expression": ["t0"], "theta": [[True]]}, None, "lists of numbers"),
        ({"expression": ["t0"], "thetas": [[1]]}, None, "did you mean 'theta'"),
        ({"expression": [b"t0"]}, None, "has the type binary"),
        ({"expression": ["x0"]}, {"los": "mae"}, "did you mean 'loss'"),
        ({"expression": ["x0"]}, ["loss"], "must be a JSON object"),
        (pa.table([["x0"], ["x1"]], ["expression"] * 2), None, "one name"),
    ],
)
def test_an_ill_typed_stream_is_refused(routes, table, fields, words):
    status, detail = routes.refusal("evaluate/batch", stream(table, fields))
    assert (status, words in detail) == (422, True), detail


def test_a_stream_that_is_cut_anywhere_is_refused(routes):
    body = stream(table_of(ITEMS[:4]), rows=2)
    assert {routes.refusal("evaluate/batch", body[:length])[0] for length in range(0, len(body), 8)} == {422}
    assert routes.refusal("evaluate/batch", body + body)[0] == routes.refusal("evaluate", body)[0] == 422


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_damaged_streams_are_refused_or_answered(routes, compression):
    table = table_of(ITEMS[:3] + ODD_ITEMS[6:9])
    table = table.set_column(0, "expression", table["expression"].dictionary_encode())
    body, rng, statuses = stream(table, compression=compression), np.random.default_rng(0), set()
    with httpx.Client(headers={"Content-Type": ARROW, "Accept": ARROW}) as session:
        for _ in range(1500):
            damaged = np.frombuffer(body, np.uint8).copy()
            damaged[rng.integers(len(body), size=2)] = rng.choice([0, 1, 127, 255, rng.integers(256)], 2)
            statuses.add(session.post(f"{routes.path}/evaluate/batch", content=damaged.tobytes()).status_code)
    assert {200, 422} <= statuses <= {200, 413, 422}


def test_what_unpacks_to_more_than_the_limits_is_refused_at_once(tmp_path):
    zeros, long = pa.ListArray.from_arrays([0, 5_000_000], np.zeros(5_000_000)), "x0 + " * 50_000 + "1"
    bodies = [
        stream({"expression": ["t0"], "theta": zeros}, compression="zstd"),
        stream({"expression": pa.DictionaryArray.from_arrays([0] * 90, [long])}),
        stream(
            {"expression": ["t0"]}
            | {
                "theta": pa.LargeListArray.from_arrays(
                    [0, 1 << 30], pa.Array.from_buffers(pa.null(), 1 << 30, [None])
                )
            }
        ),
        stream({"expression": pa.nulls(101)}),
    ]
    with Server(tmp_path, max_body_bytes=1 << 20, max_batch_items=100) as server:
        routes, started = Routes(server, server.register(b"1,2\n3,4\n")), time.monotonic()
        assert [routes.refusal("evaluate/batch", body)[0] for body in bodies] == [413] * len(bodies)
        assert time.monotonic() - started < 5


@pytest.fixture(scope="module")
def wells(server, client):
    x = np.tile(np.linspace(0, 3, 9), 3)
    y = np.repeat([1, 2, 3], 9) * np.exp(-x) + np.random.default_rng(0).normal(0, 0.01, 27)
    columns = {"well": np.repeat(["a", "b", "c"], 9), "x": x, "y": y, "e": np.full(27, 0.01)}
    return Routes(server, client.register(columns, categories="well", target="y", sigma="e"))


def document_of(table):
    return json.loads(table.schema.metadata[b"srgrad"]) | table.to_pydict()


def test_new_rows_go_in_and_bands_come_out(wells):
    model = {"expression": "t0[well]*exp(-t1*x)"}
    model["theta"] = wells.json("fit", **model)["theta"]
    rows = {"x": pa.array([1, 2], pa.int16()), "well": ["c", "a"], "e": [0.1, 0.2], "note": ["p", "q"]}
    fields = {"X": [[1], [2]], "labels": {"well": ["c", "a"]}, "sigma": [0.1, 0.2], "bands": True}
    expected = wells.json("predict", **model, **fields)
    assert document_of(wells.arrow("predict", stream(rows, model | {"bands": True}))) == expected
    batch = wells.arrow("predict/batch", stream(table_of([model] * 2), {"bands": True}) + stream(rows))
    assert without_nulls(batch.to_pylist()) == [expected] * 2
    for wrong, words in [({"x": [1.0, None]}, "row 1 of the column 'x'"), ({"z": [1]}, "no column 'x'")]:
        assert words in wells.refusal("predict", stream(wrong, {"expression": "x"}))[1]


def test_every_extra_of_groups_is_as_in_json(server):
    """The middle group has too few rows, and so none of them."""
    columns = {"g": [1] * 5 + [2] + [3] * 5, "x0": list(range(11)), "y": [2, 1, 4, 3, 6, 5, 9, 7, 9, 8, 12]}
    data = server.register({"columns": columns, "categories": ["g"]})
    body = {
        "expression": "t0*x0 + t1",
        "by": "g",
        "derived": {"twice": "2*t0"},
        "validation_rows": {"stop": 1},
    }
    body |= dict.fromkeys(["gradient", "explain", "formula", "report", "prune"], True)
    reply = server.post(f"/v1/datasets/{data.id}/fit/groups", body, headers={"Accept": ARROW})
    found, expected = pa.ipc.open_stream(reply.content).read_all(), data.ask("fit/groups", **body)
    for name in ("gradient", "cause", "validation_loss", "formula", "pruned"):
        assert found[name].to_pylist() == expected[name]
    assert [report and report["covariance"] for report in found["report"].to_pylist()] == [
        report and report["covariance"] for report in expected["report"]
    ]
    assert [each is None for each in found["derived"].to_pylist()] == [False, True, False]


def test_groups_derivatives_and_jobs_come_out(wells):
    fields = {"expression": "t0*exp(-t1*x)", "by": "well", "standard_errors": True, "formula": True}
    starts = [[1, 1], [2, None], [3, 1]]
    found = wells.arrow("fit/groups", stream({"thetas": starts}, fields))
    assert (found.num_rows, document_of(found)) == (3, wells.json("fit/groups", thetas=starts, **fields))

    asked = {"expression": "t0*exp(-t1*x)", "theta": [1, 1], "jacobian": True, "hessian": True}
    reply = httpx.post(f"{wells.path}/derivatives", json=asked, headers={"Accept": ARROW})
    assert document_of(pa.ipc.open_stream(reply.content).read_all()) == wells.json("derivatives", **asked)

    items = [{"expression": "t0*x", "theta": [1.0]}, {"expression": "(", "theta": None}]
    job = f"{wells.url}/v1/jobs/{wells.post('jobs', stream(table_of(items), {'kind': 'fit'})).json()['id']}"
    results = eventually(lambda: httpx.get(f"{job}/results").json()["results"])
    page = pa.ipc.open_stream(httpx.get(f"{job}/results", headers={"Accept": ARROW}).content).read_all()
    assert without_nulls(page.to_pylist()) == results == wells.json("fit/batch", items=items)["results"]
