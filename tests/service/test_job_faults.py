"""Jobs that are long, large or deadly, and a store that is full."""

import json

import numpy as np
import pytest
import redis as redis_py
from click.testing import CliRunner

from srgrad import Client, NotFound, SrgradError
from srgrad_service.cli.main import main
from tests.processes import Server, eventually, refusal

ROWS = np.random.default_rng(0).normal(size=(2000, 2))
ENDLESS = {"method": "adam", "max_iterations": 10**9}


def test_jobs_are_listed_counted_logged_and_purged(tmp_path, redis_url):
    with Server(tmp_path, redis_url=redis_url) as server:
        client = Client(server.url)
        data = client.register(ROWS)
        endless = data.submit(["t0*x0"], **ENDLESS)
        eventually(lambda: endless.progress().state == "running")
        short = data.submit(["t0*x0"] * 3)
        eventually(lambda: short.progress().state == "done", 30)
        assert [job.ids for job in client.jobs()] == [short.ids, endless.ids]
        page = server.http.get("/v1/jobs?offset=1&limit=1").json()
        assert (page["total"], [job["state"] for job in page["jobs"]]) == (2, ["running"])
        eventually(
            lambda: (
                (server.metric("srgrad_unfinished_jobs"), server.metric("srgrad_job_items_total")) == (1, 3)
            )
        )
        assert endless.ids[0] in server.log.read_text()
        done = CliRunner().invoke(main, ["jobs", "--purge", endless.ids[0], "--json", "--url", server.url])
        assert [job["id"] for job in json.loads(done.stdout)] == short.ids
        with pytest.raises(NotFound):
            endless.progress()
        eventually(lambda: server.family()[0].cpu_percent(0.3) < 20, 10)


def test_results_that_fill_redis_fail_their_job_and_can_be_purged(tmp_path, redis):
    with Server(tmp_path, redis_url=redis.url) as server, redis_py.Redis.from_url(redis.url) as control:
        client = Client(server.url, retries=0)
        data = client.register(ROWS)
        waiting = data.submit(["t0*x0"], **ENDLESS)
        control.config_set("maxmemory", control.info()["used_memory"] + (4 << 20))
        job = data.submit(
            [" + ".join(f"t{at}*x0" for at in range(20))] * 3000, [[1] * 20] * 3000, report=True
        )
        with pytest.raises(SrgradError, match="Redis is full"):
            job.wait()
        control.config_set("maxmemory", control.info()["used_memory"] - (200 << 10))
        eventually(lambda: not client.ready(), 10)
        waiting.cancel()
        assert waiting.progress().state in ("cancelled", "failed")
        assert job.results()
        job.cancel(purge=True)
        eventually(client.ready, 10)
        assert not control.keys(f"*job-*s:{job.ids[0]}")


def test_a_job_stores_each_tree_once(tmp_path):
    with Server(tmp_path) as server:
        data = Client(server.url).register(ROWS)
        tree = data.compile("t0*x0" + "+sin(x0)" * 6000)
        job = data.submit([tree] * 20_000)
        eventually(lambda: job.progress().done, 60)
        assert job.results()[0].status == "ok"
        assert sum(file.stat().st_size for file in server.data_dir.glob("*.sqlite*")) < 30 << 20


def test_a_chunk_that_keeps_killing_its_worker_fails_its_job(tmp_path):
    with Server(tmp_path) as server:
        job = Client(server.url).register(ROWS).submit(["t0*x0"], **ENDLESS)
        for _ in range(3):
            eventually(lambda: server.metric("srgrad_running_chunks"), 30)
            server.kill()
            server.start()
        with pytest.raises(SrgradError, match="items from 0 to 0 died") as failed:
            job.wait()
        assert failed.value.code == "worker_lost"


def test_a_file_without_its_record_is_reported_and_can_be_deleted(tmp_path, redis):
    with Server(tmp_path, redis_url=redis.url) as server, redis_py.Redis.from_url(redis.url) as control:
        data = server.register({"columns": {"y": [1]}})
        server.kill()
        control.flushall()
        server.start()
        eventually(lambda: "no record" in server.log.read_text(), 10)
        refusal(server.http.delete(data.path), 404, "dataset_not_found")
        assert not list((server.data_dir / "columns").iterdir())
