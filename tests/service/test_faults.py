"""Real processes, killed, starved and fed damaged files."""

import json
import shutil
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import redis as redis_py

from srgrad import Client
from srgrad_engine.native.cache import cache_folder, source_digest
from tests.processes import Registered, Server, alive, eventually, refusal

SMALL = {"columns": {"x0": [1, 2], "y": [2, 4]}}
LINE, ANSWER = {"expression": "t0*x0", "theta": [1]}, {"status": "ok", "loss": 2.5, "gradient": [-5]}
ENDLESS = {"expression": "t0*sin(t1*x0)", "restarts": 1_000_000, "method": "adam", "max_iterations": 10**9}


def running(server):
    return server.metric("srgrad_running")


def test_a_killed_worker_is_replaced_and_its_sibling_serves(tmp_path):
    with Server(tmp_path, workers=2) as server:
        data, (victim, sibling) = server.register(SMALL), server.workers()
        victim.kill()
        eventually(lambda: not alive(victim))
        for _ in range(20):
            assert (
                httpx.post(f"{server.url}{data.path}/evaluate", json=LINE, trust_env=False).json() == ANSWER
            )
        eventually(lambda: server.started_workers() == 3)
        assert len(server.workers()) == 2
        assert sibling in server.workers()


def test_a_worker_that_dies_while_it_hangs_is_replaced(tmp_path):
    with Server(tmp_path, workers=2) as server:
        sibling = server.workers()[0]
        # The second victim is the first one's replacement.
        for started in (3, 4):
            [victim] = set(server.workers()) - {sibling}
            victim.suspend()
            # The supervisor looks twice a second.
            time.sleep(1.5)
            victim.kill()
            eventually(lambda started=started: server.started_workers() == started)
        assert server.register(SMALL).ask("evaluate", **LINE) == ANSWER


def test_a_killed_parent_leaves_no_orphans(tmp_path):
    with Server(tmp_path, workers=2) as server:
        family = server.family()
        server.process.kill()
        try:
            assert eventually(lambda: not any(map(alive, family)))
        finally:
            for member in filter(alive, family):
                member.kill()


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_finishes_short_work_and_ends_long_work(tmp_path, workers):
    with (
        Server(tmp_path, workers=workers, drain_seconds=4, timeout=600) as server,
        ThreadPoolExecutor() as threads,
    ):
        data = server.register(SMALL)
        long = threads.submit(data.post, "fit", **ENDLESS)
        eventually(lambda: running(server) == 1)
        short = threads.submit(data.post, "fit", **ENDLESS, timeout=2)
        eventually(lambda: running(server) == 2)
        family = server.family()
        server.process.terminate()
        assert short.result().json()["stop"] == "deadline"
        assert "shutting down" in refusal(long.result(), 503, "overloaded")
        eventually(lambda: not any(map(alive, family)))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_without_redis_warm_trees_answer_and_service_resumes(tmp_path, redis, fault):
    with Server(tmp_path, redis_url=redis.url) as server:
        data = server.register(SMALL)
        tree = data.ask("trees", expression="t0*x0")["id"]
        redis.process.send_signal(fault)
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert (
            data.ask("evaluate", tree=tree, theta=[1])
            == data.ask("evaluate", expression="x0*t0", theta=[1])
            == ANSWER
        )
        assert server.http.get("/healthz").status_code == 200
        for reply in (
            data.post("trees", expression="x0"),
            server.post("/v1/datasets", SMALL),
            server.http.get("/v1/datasets"),
        ):
            assert "Redis" in refusal(reply, 503, "store_unavailable")
            assert reply.headers["retry-after"] == "1"
        redis.kill()
        redis.start()
        eventually(lambda: server.http.get("/readyz").status_code == 200)
        assert data.ask("trees", expression="t0*x0")["cached"]
        assert server.http.get(data.path).json() == data.reply


def test_a_full_redis_evicts_trees_keeps_datasets_and_refuses_cleanly(tmp_path, redis):
    with Server(tmp_path, redis_url=redis.url) as server:
        data = server.register(SMALL)
        data.ask("trees", expression="t0*x0")
        with redis_py.Redis.from_url(redis.url) as control:
            control.config_set("maxmemory-policy", "volatile-lru")
            control.config_set("maxmemory", 1)
            assert "full" in refusal(
                server.post("/v1/datasets", {"columns": {"y": [1]}}), 503, "store_unavailable"
            )
            assert control.keys() == [b"srgrad:datasets"]
        assert [file.stem for file in (server.data_dir / "columns").iterdir()] == [data.id]
        assert data.ask("evaluate", **LINE) == ANSWER


def test_a_disk_that_takes_no_more_leaves_no_half_written_dataset(tmp_path):
    with Server(tmp_path, prefix=["prlimit", "--fsize=3000000"]) as server:
        for rows in (2_000_000, 400_000):
            assert "cannot be written" in refusal(
                server.post("/v1/datasets", b"1,2\n" * rows), 503, "store_unavailable"
            )
        assert server.http.get("/v1/datasets").json()["total"] == 0
        assert [*server.data_dir.glob("spool/*"), *server.data_dir.glob("columns/*")] == []
        assert server.register(SMALL).ask("evaluate", **LINE) == ANSWER


@pytest.mark.parametrize("damage", [lambda b: b[:150], lambda b: b[:135] + b"\x41" + b[136:], lambda b: b""])
def test_a_damaged_column_file_is_detected_and_repaired(server, damage):
    body = {"columns": {"x0": [1, 2], "to be damaged": [2, 4]}}
    data = server.register(body)
    assert data.ask("evaluate", **LINE) == ANSWER
    file = server.data_dir / "columns" / f"{data.id}.npy"
    file.write_bytes(damage(file.read_bytes()))
    assert "damaged" in refusal(data.post("evaluate", **LINE), 503, "store_unavailable")
    assert server.register(body).ask("evaluate", **LINE) == ANSWER


def test_a_damaged_stored_tree_is_never_run(tmp_path, redis):
    with (
        Server(tmp_path, redis_url=redis.url, tree_cache_bytes=0) as server,
        redis_py.Redis.from_url(redis.url) as control,
    ):
        data = server.register(SMALL)
        tree = data.ask("trees", expression="t0*x0")["id"]
        [key] = control.keys("srgrad:tree:*")
        sound = control.get(key)
        for damaged in (
            sound[:-3],
            sound.replace(b"mul", b"add"),
            sound.replace(b'"var":0', b'"var":99999'),
            b"\x80\x04",
        ):
            control.set(key, damaged)
            assert "damaged" in refusal(data.post("evaluate", tree=tree, theta=[1]), 404, "tree_not_found")
        data.ask("trees", expression="t0*x0")
        assert data.ask("evaluate", tree=tree, theta=[1]) == ANSWER


def test_a_damaged_kernel_cache_is_compiled_again(tmp_path):
    copy = shutil.copytree(cache_folder(), tmp_path / "cache" / cache_folder().name)
    kernel = f"_finish_each-{source_digest('srgrad_engine.losses.reduction')}"
    # Each installation that has used this cache has a file of its own.
    for code in (copy / kernel).rglob("*.nbc"):
        code.write_bytes(code.read_bytes()[:300] + bytes(2000) + code.read_bytes()[2300:])
    with Server(tmp_path, cache_dir=copy.parent) as server:
        assert server.register(SMALL).ask("evaluate", **LINE) == ANSWER
    [code] = (copy / kernel).rglob("*.nbc")
    assert code.read_bytes()[300:2300] != bytes(2000)


def test_a_delete_reaches_a_replica_that_shares_no_disk(tmp_path, redis):
    shared = {"redis_url": redis.url, "columns_url": f"file://{tmp_path}"}
    with Server(tmp_path / "a", **shared) as first, Server(tmp_path / "b", **shared) as second:
        data = first.register(SMALL)
        there = Registered(second, data.reply)
        assert there.ask("evaluate", tree=data.ask("trees", expression="t0*x0")["id"], theta=[1]) == ANSWER
        first.http.delete(data.path)
        time.sleep(2)
        refusal(there.post("evaluate", **LINE), 404, "dataset_not_found")
        assert list(tmp_path.rglob("*.npy")) == []


def test_idle_trees_expire_and_used_ones_and_datasets_do_not(tmp_path, redis_url):
    with Server(tmp_path, redis_url=redis_url, tree_ttl=2) as server:
        data = server.register(SMALL)
        used, idle = (data.ask("trees", expression=text)["id"] for text in ("t0*x0", "t0 + x0"))
        for _ in range(12):
            time.sleep(0.25)
            assert data.ask("evaluate", tree=used, theta=[1]) == ANSWER
        refusal(data.post("evaluate", tree=idle, theta=[1]), 404, "tree_not_found")
        assert data.ask("trees", expression="t0*x0")["cached"]


def test_overload_is_refused_and_starves_neither_small_requests_nor_health(tmp_path):
    with Server(tmp_path, max_queue=2, threads=1, timeout=600) as server:
        data, body = server.register(SMALL), json.dumps(ENDLESS).encode()
        head = f"POST {data.path}/fit HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        request = head.encode() + body
        hogs = []
        for count in range(1, 7):
            hogs.append(socket.create_connection(("127.0.0.1", server.port)))
            hogs[-1].sendall(request)
            eventually(lambda count=count: running(server) + server.metric("srgrad_queue_depth") == count)
            if count == 5:
                assert "its turn" in refusal(data.post("fit", **ENDLESS, timeout=0.1), 504, "deadline")
        reply = data.post("fit", **ENDLESS)
        assert ("waiting" in refusal(reply, 503, "overloaded"), reply.headers["retry-after"]) == (True, "1")
        assert data.ask("evaluate", **LINE) == ANSWER
        assert data.ask("fit", **LINE)["theta"] == [2]
        assert server.http.get("/healthz").status_code == server.http.get("/readyz").status_code == 200
        # Their clients leave, and that alone stops them.
        for hog in hogs:
            hog.close()
        eventually(lambda: server.metric('srgrad_requests_total{route="fit",status="499"}') == 6)
        assert data.ask("fit", **LINE, restarts=100_000)["theta"] == [2]
        eventually(lambda: server.family()[0].cpu_percent(0.2) < 30)


def test_a_deadline_stops_an_evaluation(server):
    data = Registered(server, {"id": Client(server.url).register(np.ones((1_000_000, 2))).id})
    slow = {"expression": "lgamma(2 + " * 3000 + "t0*x0" + ")" * 3000, "theta": [1]}
    refusal(data.post("evaluate", **slow, timeout=0.2), 504, "deadline")
    refusal(data.post("evaluate/batch", items=[slow] * 3, timeout=0.2), 504, "deadline")
    refusal(data.post("predict", **slow, timeout=0.2), 504, "deadline")
