"""Requests for a GPU, served through OpenCL."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from srgrad import Client, InvalidRequest
from tests.processes import BIN, Server, eventually, refusal
from tests.service.test_edges import CASES, near

DECAY = "t0*exp(-t1*x0)"
X = np.tile(np.linspace(0, 4, 50), 6)
WELL = np.repeat(np.arange(6), 50)
Y = (1 + WELL) * np.exp(-0.7 * X) + np.random.default_rng(0).normal(0, 0.01, 300)
PLATE = {"well": WELL, "x0": X, "y": Y}
LONG = " + ".join(f"sin(t0*x0 + {number})" for number in range(2000))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    listed = subprocess.run([BIN / "srgrad", "devices", "--json"], capture_output=True, check=True)
    if "opencl" not in [device["driver"] for device in json.loads(listed.stdout)]:
        pytest.skip("there is no OpenCL device; Debian's pocl-opencl-icd will do")
    with Server(tmp_path_factory.mktemp("gpu"), gpu="opencl", workers=2) as running:
        assert running.log.read_text().count("the GPU is ready") == 2
        yield running
        assert "Traceback" not in running.log.read_text()


@pytest.fixture(scope="module")
def plate(served):
    return Client(served.url).register(PLATE, categories=["well"])


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("model", [DECAY, "t0[well]*exp(-t1*x0)"])
def test_a_fit_with_no_start(plate, model, precision):
    found, expected = (
        plate.fit(model, device="gpu", precision=precision, report=True),
        plate.fit(model, report=True),
    )
    assert (found.device, found.stop, expected.device) == ("gpu", "converged", None)
    assert found.theta == pytest.approx(expected.theta, rel=1e-7)
    assert found.report.standard_errors == pytest.approx(expected.report.standard_errors, rel=1e-6)
    assert found.loss == plate.evaluate(model, found.theta, device="gpu").loss


def test_float32_is_float32(plate):
    single, double = (
        plate.evaluate(DECAY, [1.1, 0.3], device="gpu", precision=p).loss for p in ("float32", "float64")
    )
    assert 1e-12 < abs(single / double - 1) < 1e-5


def test_each_item_says_where_it_ran(plate):
    expressions, thetas = [DECAY, LONG, "t0*("], [[1, 1], [1], [1]]
    for ask in (
        plate.evaluate_batch,
        plate.fit_batch,
        lambda *items, **more: plate.submit(*items, **more).wait(),
    ):
        assert [result.device for result in ask(expressions, thetas, device="gpu", scale=True)] == [
            "gpu",
            "cpu",
            None,
        ]


def test_groups_and_shards(served, plate):
    expected = plate.fit_groups(DECAY, [1, 1], by="well", standard_errors=True)
    sharded = Client(served.url).register(PLATE, categories=["well"], shard_bytes=2000)
    assert len(sharded.shards) > 2
    for data in (plate, sharded):
        found = data.fit_groups(DECAY, [1, 1], by="well", standard_errors=True, device="gpu")
        assert found.device == "gpu"
        assert found.theta == pytest.approx(expected.theta, rel=1e-7)
        assert found.standard_errors == pytest.approx(expected.standard_errors, rel=1e-6)


EDGES = [case for case in CASES if case["route"] in ("evaluate", "fit") and "code" not in case["expect"]]


@pytest.mark.parametrize("case", EDGES, ids=[case["name"] for case in EDGES])
def test_edge(served, case):
    reply = served.register(case["dataset"]).ask(case["route"], **case["request"], device="gpu")
    assert {field: reply[field] for field in case["expect"]} == {
        field: near(value) for field, value in case["expect"].items()
    }


def test_without_a_gpu_it_is_refused(client):
    data = client.register(X, Y)
    for ask in (data.evaluate, data.fit, lambda *item, **more: data.submit(*zip(item), **more)):
        with pytest.raises(InvalidRequest, match="start it with --gpu"):
            ask(DECAY, [1, 1], device="gpu")
    with pytest.raises(InvalidRequest, match='needs "device": "gpu"'):
        data.evaluate(DECAY, [1, 1], precision="float32")


def test_without_a_driver_the_cpu_goes_on(tmp_path):
    with Server(tmp_path, environment={"OCL_ICD_VENDORS": tmp_path / "none"}, gpu="opencl") as server:
        data = server.register({"X": [[1]], "y": [3]})
        detail = refusal(data.post("evaluate", expression="x0", device="gpu"), 503, "device_unavailable")
        assert "no OpenCL driver" in detail
        assert data.ask("evaluate", expression="x0")["loss"] == 4


def test_a_job_for_a_gpu_waits_for_a_worker_with_one(served, tmp_path):
    with Server(tmp_path, data_dir=served.data_dir):
        job = (
            Client(served.url)
            .register(X, Y)
            .submit([DECAY] * 30_000, [[1, 1]] * 30_000, "evaluate", device="gpu")
        )
        assert {result.device for result in job.wait()} == {"gpu"}


def test_a_lone_worker_with_a_gpu_is_replaced(served, tmp_path):
    with Server(tmp_path, gpu="opencl", workers=1) as server:
        [ready] = [line for line in server.log.read_text().splitlines() if "the GPU is ready" in line]
        os.kill(json.loads(ready)["pid"], signal.SIGTERM)
        eventually(lambda: server.log.read_text().count("the GPU is ready") == 2)
        data = Client(server.url).register(PLATE, categories=["well"])
        assert data.fit(DECAY, device="gpu").device == "gpu"


def test_a_worker_ends_if_its_lost_gpu_cannot_be_opened_again(served, tmp_path):
    script = f"""
import pathlib
from srgrad_service.hardware.gpu import WorkerGpu
worker = WorkerGpu("opencl", 1 << 20, pathlib.Path({str(tmp_path)!r}))
import pyopencl
worker._gpu.lost, pyopencl.get_platforms = "it fell off the bus", list
worker._opening.acquire()
worker._open()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    ("model", "device"),
    [("y = t0*exp(-t1*x0); z = t2*x0", "gpu"), ("dy/dt = -t1*y; y(0) = t0; z = t2*x0", "cpu")],
)
def test_several_targets_run_on_it_and_systems_do_not(served, model, device):
    data = Client(served.url).register(
        {"x0": X, "y": Y, "z": np.where(X < 1, np.nan, Y + X)}, target=["y", "z"]
    )
    found, expected = data.fit(model, [1, 1, 1], device="gpu"), data.fit(model, [1, 1, 1])
    assert found.device == device
    np.testing.assert_allclose(found.theta, expected.theta, rtol=1e-7)


def test_a_race_and_pruning_run_on_the_gpu_too(plate):
    fits = plate.fit_batch([f"{DECAY} + t2*x0^5", "t0*x0"], device="gpu", keep=1, prune=True)
    assert [(fit.device, fit.stop) for fit in fits] == [("gpu", "converged"), ("gpu", "dropped")]
    assert fits[0].pruned.loss == pytest.approx(plate.fit(DECAY).loss, rel=0.02)
