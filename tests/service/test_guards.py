"""Limits, authentication, metrics, logs, and requests made up from the OpenAPI description."""

import http.client
import io
import json
import os
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from srgrad_service.http import examples
from tests.processes import BIN, Server, eventually, refusal

MIB = 1 << 20
SMALL = {"columns": {"x0": [1, 2], "y": [2, 4]}}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """Default limits, in a process that may allocate less than the largest dataset."""
    with Server(tmp_path_factory.mktemp("capped"), prefix=["prlimit", f"--data={1500 * MIB}"]) as server:
        yield server


def test_limits_on_requests(capped):
    data, item = capped.register(SMALL), {"expression": "x0"}
    for route, body, limit in [
        ("evaluate", {"expression": "x0+" * 10_000 + "x0"}, "20,000 nodes"),
        ("evaluate", {"expression": "(" * (30 * MIB)}, "characters"),
        ("evaluate", {"expression": ["x0"] * 4_000_000}, "20,000 nodes"),
        ("evaluate", {"expression": "t1000"}, "1,000 parameters"),
        ("evaluate", {"expression": "t0", "theta": [0] * 1001}, "1,000 values"),
        ("evaluate/batch", {"items": [item] * 10_001}, "10,000 items"),
        ("fit/batch", {"items": [item] * 10_001}, "10,000 items"),
        ("jobs", {"kind": "fit", "items": [item] * 1_000_001}, "1,000,000 items"),
        ("evaluate", {"expression": " " * (32 * MIB)}, "33,554,432 bytes"),
    ]:
        assert limit in refusal(data.post(route, **body), 413, "too_large")
    chunked = capped.http.post(f"{data.path}/evaluate", content=(b" " * MIB for _ in range(33)))
    refusal(chunked, 413, "too_large")
    assert len(data.ask("evaluate/batch", items=[item] * 10_000)["results"]) == 10_000


def test_a_declared_length_is_refused_before_the_body_is_sent(capped):
    connection = http.client.HTTPConnection("127.0.0.1", capped.port, timeout=30)
    connection.request("POST", "/v1/datasets", headers={"Content-Length": str(2048 * MIB + 1)})
    assert connection.getresponse().status == 413


def test_bombs(capped):
    packer = zlib.compressobj(wbits=31)
    member = packer.compress(b"1,2\n" * (4 * MIB)) + packer.flush()
    zeros = pa.record_batch({"y": np.zeros(8 * MIB, np.int8)})
    parquet, stream, file = io.BytesIO(), io.BytesIO(), io.BytesIO()
    packed = pa.ipc.IpcWriteOptions(compression="zstd")
    for writer in (
        pyarrow.parquet.ParquetWriter(parquet, zeros.schema),
        pa.ipc.new_stream(stream, zeros.schema, options=packed),
        pa.ipc.new_file(file, zeros.schema, options=packed),
    ):
        with writer:
            for _ in range(33):
                writer.write(zeros)
    for bomb in (member * 600, parquet.getvalue(), stream.getvalue(), file.getvalue()):
        assert "2,147,483,648 bytes" in refusal(capped.post("/v1/datasets", bomb), 413, "too_large")
    assert "10,000 columns" in refusal(capped.post("/v1/datasets", b"1," * 10_000 + b"1\n"), 413, "too_large")
    assert not list(capped.data_dir.glob("spool/*"))


def test_the_key_guards_all_but_health(tmp_path):
    with Server(tmp_path, api_key="open sesame") as server:
        for path in ("/v1/datasets", "/metrics", "/docs", "/openapi.json"):
            for wrong in ({}, {"Authorization": "Bearer open"}, {"Authorization": "open sesame"}):
                reply = server.http.get(path, headers=wrong)
                refusal(reply, 401, "unauthorized")
                assert reply.headers["www-authenticate"] == "Bearer"
            assert server.http.get(path, headers={"Authorization": "Bearer open sesame"}).status_code == 200
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        assert "sesame" not in server.log.read_text()


@pytest.mark.parametrize(
    ("flags", "published"),
    [
        (["--host", "0.0.0.0"], ""),
        (["--host", "::"], ""),
        ([], "0.0.0.0:8000"),
        ([], "8000"),
        ([], "https://lab.example"),
    ],
)
def test_a_server_that_others_can_reach_does_not_start_without_a_key(tmp_path, flags, published):
    """The data folder cannot be made, so a server that passed the check would stop before it listens."""
    (tmp_path / "file").touch()
    command = [BIN / "srgrad", "serve", *flags, "--data-dir", tmp_path / "file/data"]
    environment = {name: value for name, value in os.environ.items() if name != "SRGRAD_API_KEY"}
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment | {"SRGRAD_PUBLISHED_AT": published}
    )
    assert (done.returncode, "set SRGRAD_API_KEY, or give --open" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "settings",
    [
        {"published_at": "0.0.0.0:8000", "open": True},
        {"published_at": "0.0.0.0:8000", "api_key": "k"},
        {"published_at": "localhost:8000"},
    ],
    ids=str,
)
def test_it_starts_with_a_key_or_when_opened_or_on_loopback(tmp_path, settings):
    with Server(tmp_path, **settings) as server:
        assert server.http.get("/v1/datasets").status_code == (401 if "api_key" in settings else 200)


def test_metrics_add_up_across_workers_and_logs_are_json(tmp_path):
    with Server(tmp_path, workers=2, log_level="debug") as server:
        url = f"{server.url}{server.register(SMALL).path}/evaluate"
        with (
            httpx.Client(trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)) as fresh,
            ThreadPoolExecutor(8) as threads,
        ):
            list(threads.map(lambda _: fresh.post(url, json={"expression": "x0"}), range(200)))
        eventually(lambda: server.metric('srgrad_requests_total{route="evaluate",status="200"}') == 200)
        assert server.metric('srgrad_request_seconds_count{route="evaluate"}') == 200
        assert server.metric("srgrad_rows_evaluated_total") == 400
        eventually(lambda: server.metric('srgrad_cache_hits_total{cache="programs"}') > 190)
        records = [json.loads(line) for line in server.log.read_text().splitlines()]
        assert len({record["pid"] for record in records if record.get("route") == "evaluate"}) == 2


def test_caches_keep_to_their_budgets(tmp_path):
    budgets = {"tree_cache_bytes": 200_000, "program_cache_bytes": 100_000, "static_cache_bytes": 1_000_000}
    with Server(tmp_path, **budgets) as server:
        data = server.register(b"1,2\n" * 40_000)
        for _ in range(3):
            # Each is asked twice in a row, so that its static column is made.
            items = [{"expression": f"t0*exp(x0/{number // 2})", "theta": [1]} for number in range(2, 1000)]
            assert data.ask("evaluate/batch", items=items)["results"][2]["loss"] == pytest.approx(
                (np.exp(0.5) - 2) ** 2
            )
        for cache, budget in zip(("expressions", "programs", "statics"), budgets.values(), strict=True):
            assert (
                eventually(lambda cache=cache: server.metric(f'srgrad_cache_bytes{{cache="{cache}"}}'))
                <= budget
            )


@pytest.fixture
def with_a_key(tmp_path):
    with Server(tmp_path, api_key="main") as server:
        server.http.headers["Authorization"] = "Bearer main"
        yield server


def test_every_example_in_the_description_runs(with_a_key):
    server = with_a_key
    paths = server.http.get("/openapi.json").json()["paths"]
    operations = [(method, path, spec) for path, methods in paths.items() for method, spec in methods.items()]
    operations.sort(key=lambda entry: (entry[1] != "/v1/datasets", ["post", "get", "delete"].index(entry[0])))
    values = {}
    for method, path, spec in operations:
        values |= {
            p["name"]: p["examples"]["example"]["value"]
            for p in spec.get("parameters", [])
            if "examples" in p
        }
        content = spec.get("requestBody", {}).get("content", {}).get("application/json")
        body = content and (content.get("example") or content["examples"]["example"]["value"])
        # The page fills in every default of the query.
        query = {
            p["name"]: p["schema"]["default"] for p in spec.get("parameters", []) if "default" in p["schema"]
        }
        reply = server.http.request(method, path.format(**values), json=body, params=query)
        assert reply.is_success, (path, reply.text)
        assert '"error":' not in reply.text
        if reply.status_code == 202:
            values["job"] = reply.json()["id"]
            # The job would fail if it were still running when its dataset is deleted.
            eventually(lambda job=values["job"]: server.http.get(f"/v1/jobs/{job}").json()["state"] == "done")
    assert len(operations) == 29


def test_schemathesis_finds_no_server_error(tmp_path):
    with Server(tmp_path, timeout=0.5) as server:
        (tmp_path / "schemathesis.toml").write_text(
            f'[parameters]\n"path.dataset" = "{server.register(examples.DATASET).id}"\n'
            '[checks]\nnot_a_server_error.expected-statuses = ["2xx", "4xx", "503", "504"]\n'
        )
        options = ["--checks=not_a_server_error,response_schema_conformance", "--seed=1", "--max-examples=30"]
        options += [
            "--phases=examples,coverage,fuzzing",
            "--exclude-operation-id=delete_dataset",
            "--suppress-health-check=all",
        ]
        run = subprocess.run(
            [BIN / "schemathesis", "run", f"{server.url}/openapi.json", *options],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert run.returncode == 0, run.stdout[-5000:]
        assert server.metric('srgrad_requests_total{route="evaluate",status="200"}')
        assert "Traceback" not in server.log.read_text()
