"""The real Dockerfile and compose file, on stand-in base images. `make compose-test` runs these, in order."""

import http.client
import json

import httpx
import numpy as np
import pytest
import yaml

from srgrad import Client, Unauthorized, Unavailable
from tests.deployment.compose import (
    DECAY,
    KEY,
    PORT,
    PROJECT,
    URL,
    X,
    compose,
    containers,
    healthy,
    inspect,
    run,
    start_the_cluster,
)
from tests.processes import certificate, eventually, free_port


def test_the_main_job_through_the_proxy(client):
    data = client.register(X, 2 * np.exp(-X))
    result = data.evaluate(data.compile(DECAY), [3, 1])
    assert (result.loss, *result.gradient) == pytest.approx(
        np.mean(np.exp(-2 * X) * [X**0, 2 * X**0, -6 * X], axis=1)
    )
    with pytest.raises(Unauthorized):
        Client(URL, api_key="another").datasets()


def test_only_the_proxy_is_published_and_replicas_are_not_root(client):
    bindings = [
        bound for name in containers() for bound in inspect(name)["HostConfig"]["PortBindings"].values()
    ]
    assert bindings == [[{"HostIp": "127.0.0.1", "HostPort": str(PORT)}]]
    assert [run("docker", "exec", replica, "id", "-u") for replica in containers("api")] == ["10001\n"] * 3
    assert "compiling the kernels" not in compose("logs", "api")


def test_the_metrics_and_load_profiles(client):
    compose("--profile=metrics", "up", "--detach", "--no-build", "--no-deps", "prometheus")
    assert "wrong or failed  0" in compose(
        "--profile=load", "run", "--rm", "-T", "loadtest", "--optimizers", "5", "--duration", "3"
    )
    query = f"{URL}/prometheus/api/v1/query?query=sum(up)"
    assert httpx.get(query, trust_env=False).status_code == 401
    eventually(
        lambda: '"3"' in httpx.get(query, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False).text,
        120,
    )
    compose("--profile=metrics", "stop", "prometheus")


def test_the_gpu_profiles_replica_serves_the_cpu_where_it_has_no_gpu(client):
    """Docker will not start the service itself on such a machine, so its image is run by hand."""
    compose("--profile=gpu", "build", "gpu")
    service = yaml.safe_load(compose("--profile=gpu", "config"))["services"]["gpu"]
    port, known = free_port(), client.register(X, 2 * np.exp(-X))
    options = [f"--env={name}={value}" for name, value in service["environment"].items() if value]
    options += [f"--publish=127.0.0.1:{port}:8000", f"--volume={PROJECT}_data:/data"]
    [replica] = run("docker", "run", "--detach", "--rm", *options, service["image"]).split()
    try:
        run("docker", "network", "connect", f"{PROJECT}_store", replica)
        with Client(f"http://127.0.0.1:{port}", api_key=KEY, retries=0) as direct:
            eventually(direct.ready, 300)
            data = direct.dataset(known.id)
            assert data.fit(DECAY, [1, 2]).theta == pytest.approx([2, 1])
            with pytest.raises(Unavailable, match="no NVIDIA driver"):
                data.fit(DECAY, [1, 2], device="gpu")
    finally:
        run("docker", "kill", replica)


def test_the_cluster_profile(client):
    y = 2 * np.exp(-X) + np.sin(1000 * X) / 10
    expected = client.register(X, y).fit(DECAY, [1, 2])
    start_the_cluster(client)
    sharded = client.register(X, y, shard_bytes=12_000)
    assert sharded.fit(DECAY, [1, 2]).theta == pytest.approx(expected.theta, rel=1e-9)
    fits = client.register(X, y).submit([DECAY] * 500, [[1, 2]] * 500).wait()
    assert {tuple(fit.theta) for fit in fits} == {tuple(expected.theta)}
    maps = "".join(
        run("docker", "exec", worker, "sh", "-c", "cat /proc/[0-9]*/maps || true")
        for worker in containers("worker")
    )
    assert [shard in maps for shard in sharded.shards] == [True] * 4


def test_work_stops_when_its_client_leaves_the_proxy(client):
    def running():
        query = "import urllib.request as u; print(u.urlopen(u.Request(%r, headers=%r)).read().decode())"
        asking = query % ("http://127.0.0.1:8000/metrics", {"Authorization": f"Bearer {KEY}"})
        texts = [run("docker", "exec", replica, "python", "-c", asking) for replica in containers("api")]
        return any('srgrad_running{lane="heavy"} 1' in text for text in texts)

    endless = {"expression": DECAY, "theta": [1, 2], "method": "adam", "max_iterations": 10**9}
    connection = http.client.HTTPConnection("127.0.0.1", PORT)
    path = f"/v1/datasets/{client.register(X, np.cos(X)).id}/fit"
    connection.request(
        "POST", path, json.dumps(endless | {"restarts": 99}), {"Authorization": f"Bearer {KEY}"}
    )
    eventually(running, 20)
    connection.close()
    eventually(lambda: not running(), 10)


def test_a_second_key_works_on_every_replica_over_tls(client, tmp_path, monkeypatch):
    cert, key = certificate(tmp_path)
    key.chmod(0o644)
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    adas = client.create_key("ada")
    try:
        compose(
            "up",
            "--detach",
            "--no-build",
            "--no-deps",
            "proxy",
            SRGRAD_TLS_CERT=str(cert),
            SRGRAD_TLS_KEY=str(key),
        )
        with Client(URL.replace("http", "https"), api_key=adas) as ada:
            eventually(ada.ready, 60)
            for slope in range(1, 9):
                assert ada.register(X, slope * X).fit("t0*x0").theta == pytest.approx([slope])
            assert len(ada.datasets()) == 8
    finally:
        compose("up", "--detach", "--no-build", "--no-deps", "proxy")
    eventually(client.ready, 60)


def test_without_a_key_other_sites_are_refused_through_the_proxy(client):
    def status(**headers):
        return httpx.get(f"{URL}/v1/datasets", headers=headers, trust_env=False).status_code

    compose("up", "--detach", "--no-build", "--scale", "api=1", SRGRAD_API_KEY="")
    eventually(lambda: healthy() and client.ready(), 300)
    assert [status(), status(origin=URL), status(host="proxy:8000")] == [200] * 3
    assert [status(origin="https://other.example"), status(host="other.example")] == [403] * 2
