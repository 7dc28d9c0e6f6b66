"""One party's requests, however many and long, do not keep another's waiting."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack

import pytest

from srgrad_service.hardware.cores import borrow_cores
from srgrad_service.http.queues import Queue
from srgrad_service.metrics import Metrics
from tests.processes import Server, eventually, refusal
from tests.service.test_faults import ENDLESS

HEAVY = ENDLESS | {"max_iterations": 3000, "restarts": 20}
DATA = {"columns": {"x0": list(range(300)), "y": [at % 3 for at in range(300)]}}


@pytest.mark.parametrize("told_apart_by", ["Authorization", "Srgrad-Client", "X-Forwarded-For"])
def test_a_full_queue_of_endless_requests_keeps_no_other_party_waiting(tmp_path, told_apart_by):
    keyed = told_apart_by == "Authorization"
    with (
        Server(tmp_path, api_key="main" if keyed else None, max_queue=40, timeout=600) as server,
        ExitStack() as hogs,
    ):
        server.http.headers["Authorization"] = "Bearer main"
        greedy, modest = (
            {
                told_apart_by: f"Bearer {server.post('/v1/keys', {'name': name}).json()['key']}"
                if keyed
                else name
            }
            for name in ("greedy", "modest")
        )
        [id] = {server.post("/v1/datasets", DATA, headers=party).json()["id"] for party in (greedy, modest)}
        path, body = f"/v1/datasets/{id}/fit", json.dumps(ENDLESS)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{told_apart_by}: {greedy[told_apart_by]}\r\n"
        waiting, sent = 'srgrad_queue_depth{lane="heavy"}', 0
        while server.metric(waiting) < 40:
            hog = hogs.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            hog.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            sent += 1
            eventually(
                lambda sent=sent: (
                    server.metric(waiting) + server.metric('srgrad_running{lane="heavy"}') == sent
                ),
                10,
            )
        refusal(server.post(path, ENDLESS, headers=greedy), 503, "overloaded")
        assert server.post(path, HEAVY, headers=modest).json()["status"] == "ok"
        hogs.close()
        eventually(lambda: server.metric("srgrad_running{") + server.metric("srgrad_queue_depth") == 0)


def test_no_core_is_lent_while_a_request_runs_without_one(tmp_path):
    with ExitStack() as first, ExitStack() as second:
        assert first.enter_context(borrow_cores(tmp_path, 4, 5)) == 3
        assert second.enter_context(borrow_cores(tmp_path, 4, 5)) == 0
        first.close()
        with borrow_cores(tmp_path, 4, 5) as lent:
            assert lent == 0
    with borrow_cores(tmp_path, 4, 1) as lent, borrow_cores(tmp_path, 4, 5) as left:
        assert (lent, left) == (1, 1)


def test_a_queue_moves_while_the_event_loop_is_busy():
    queue, lined_up, done = Queue("light", 2, 2, 1, 100, Metrics()), threading.Event(), []

    async def stand_still():
        waiting = [asyncio.create_task(queue.run(lambda: done.append(lined_up.wait()))) for _ in range(50)]
        await asyncio.sleep(0)
        lined_up.set()
        eventually(lambda: len(done) == 50)
        await asyncio.gather(*waiting)

    asyncio.run(stand_still())
    queue.close()
