"""Clients that openapi-generator makes from a running server's document. They need Java and cargo."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from srgrad import Client
from tests.processes import BIN, Server, printed

KEY = "a-key-for-the-generated-clients"
PYTHON = """
import sys, time
import generated as g

api = g.ApiClient(g.Configuration(host=sys.argv[1], access_token=sys.argv[2]))
data = g.DatasetsApi(api).register(g.DatasetBody(g.MatrixBody(X=[[0], [1], [2]], y=[1, 3, 5])))
compute, jobs = g.ComputeApi(api), g.JobsApi(api)
items = [g.FitItem(expression=g.Expression(text)) for text in ("t0*x0 + t1", "t0*(")]
good, bad = (each.actual_instance for each in compute.fit_batch(data.id, g.FitBatch(items=items)).results)
print([round(value, 6) for value in good.theta], bad.error.code)

undefined = g.EvaluateRequest(expression=g.Expression("log(t0*x0)"), theta=g.Theta([-1.0]))
result = compute.evaluate(data.id, undefined)
print(result.status, result.loss, result.gradient)

# This client sends every default.
loss = g.Loss(g.CustomLoss(expression=g.Expression("(prediction - target)^2"), likelihood=True))
items = [g.FitItem(expression=g.Expression("3"))]
for kind in ("evaluate", "fit"):
    job = jobs.jobs(data.id, g.JobRequest(kind=kind, items=items, loss=loss))
    while jobs.read_job(job.id).state in ("queued", "running"):
        time.sleep(0.05)
    [result] = jobs.job_results(job.id).results
    print(result.actual_instance.loss, result.actual_instance.gradient, result.actual_instance.stop)
"""


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("keyed"), api_key=KEY) as server:
        yield server


def generate(server, language, folder, *options):
    document = folder.with_suffix(".json")
    document.write_bytes(server.http.get("/openapi.json", headers={"Authorization": f"Bearer {KEY}"}).content)
    command = [BIN / "openapi-generator-cli", "generate", "-g", language, "-i", document, "-o", folder]
    printed([*command, *options], 300)


def lines(command, **options):
    return printed(command, **options).splitlines()


def test_rust(keyed, tmp_path):
    generate(keyed, "rust", tmp_path / "srgrad", "--package-name", "srgrad", "-p", "supportAsync=false")
    driver = shutil.copytree(Path(__file__).parent / "rust", tmp_path / "driver")
    unproxied = os.environ | {"NO_PROXY": "127.0.0.1"}
    assert lines(["cargo", "run", "--quiet", keyed.url, KEY], cwd=driver, env=unproxied) == [
        "keyless unauthorized",
        "rows 4",
        "fit [2.000000, 1.000000] rank Some(2)",
        "refused invalid_expression at Some(4)",
        "fit [1.500000] rank Some(0)",
        "NonFinite None [None]",
        "groups [Ok, TooSmall]",
        "job [true, false, true]",
    ]


def test_python(keyed, tmp_path):
    generate(keyed, "python", tmp_path / "client", "--package-name", "generated")
    assert lines([sys.executable, "-c", PYTHON, keyed.url, KEY], cwd=tmp_path / "client") == [
        "[2.0, 1.0] invalid_expression",
        "non_finite None [None]",
        "8.0 [] None",
        "8.0 None converged",
    ]


def test_the_rust_example_speaks_arrow(keyed, tmp_path):
    root = Path(__file__).parents[2]
    example, file = shutil.copytree(root / "examples/rust", tmp_path / "example"), root / "examples/decay.csv"
    *fits, refusal = lines(
        ["cargo", "run", "--quiet", keyed.url, file], cwd=example, env=os.environ | {"SRGRAD_API_KEY": KEY}
    )
    data = Client(keyed.url, api_key=KEY).register(file)
    expected = [data.fit(text, [1, 1], loss="sse") for text in ("t0*exp(-t1*x0)", "t0/(1 + t1*x0)")]
    assert fits == [f"{fit.loss} {fit.theta.tolist()}" for fit in expected]
    assert refusal.startswith("refused: at position 7")
