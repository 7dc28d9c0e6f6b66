"""A store that has no room left, and a Redis that has been demoted."""

import os
import subprocess

import pytest
import redis as redis_py

from srgrad import Client
from srgrad_service.stores.redis import RedisStore
from srgrad_service.wire.errors import StoreUnavailable
from tests.processes import Redis, Server, eventually, free_port


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_can_be_cleared(tmp_path, small_disk):
    with Server(tmp_path, data_dir=small_disk) as server, Client(server.url, retries=0) as client:
        data = client.register({"x0": [1, 2], "y": [2, 4]})
        wide = "+".join(f"t{at}*x0/7" for at in range(40))
        items = [{"tree": data.compile(wide).id}] * 20_000
        started = server.post(
            f"/v1/datasets/{data.id}/jobs",
            {"kind": "fit", "items": items, "max_iterations": 0, "gradient": True},
        )
        job = client.job(started.json()["id"])
        eventually(lambda: job.progress().state == "failed", 60)
        assert "full" in str(job.progress().error)
        job.cancel(purge=True)
        assert data.submit(["t0*x0"]).wait()[0].theta == pytest.approx([2])
        # Another program takes what is left.
        with (
            (small_disk / "other").open("wb", buffering=0) as other,
            pytest.raises(OSError, match="No space"),
        ):
            any(not other.write(os.urandom(4096)) for _ in range(4096))
        eventually(lambda: not client.ready())
        client.jobs()[0].cancel(purge=True)
        data.delete()
        assert (client.jobs(), client.datasets()) == ([], [])


def test_leases_outlast_eviction_and_a_demoted_redis_is_left(tmp_path):
    with Redis(tmp_path) as running, redis_py.Redis.from_url(running.url) as control:
        store = RedisStore(running.url)
        assert store.claim("lease", 60)
        store.keep("tree", b"1", 60)
        control.config_set("maxmemory-policy", "volatile-lru")
        control.config_set("maxmemory", 1)
        assert (store.fetch("tree", 60), store.claim("lease", 60), store.claim("other", 60)) == (
            None,
            False,
            True,
        )
        control.config_set("maxmemory", 0)
        control.replicaof("127.0.0.1", free_port())
        with pytest.raises(StoreUnavailable, match="replica"):
            store.require_room()
        eventually(lambda: len(control.client_list()) == 1)
        control.replicaof("NO", "ONE")
        assert store.add("table", "key", b"")
        store.close()
