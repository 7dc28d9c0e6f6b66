"""What the benchmarks share: servers on chosen cores, timing in turns, and peak memory."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
from tabulate import tabulate

from srgrad import Client, Dataset
from srgrad._transport import HttpTransport
from tests.processes import Server

CORES = sorted(os.sched_getaffinity(0))


def on_cores(cores: Sequence[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


@contextmanager
def serving(cores: Sequence[int] = CORES[:1], **settings: Any) -> Iterator[tuple[Server, Client]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, on_cores(cores), **{"threads": len(cores)} | settings) as server,
        Client(server.url) as client,
    ):
        yield server, client


def poster(server: Server, data: Dataset) -> Callable[[str, dict[str, Any]], Any]:
    """A request on a kept-alive connection, with its JSON written and read."""
    transport = HttpTransport(server.url, None, 600)

    def post(route: str, body: dict[str, Any]) -> Any:
        encoded = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        reply = transport.exchange("POST", f"/v1/datasets/{data.id}/{route}", encoded, False)
        assert reply.status == 200, reply.body
        return orjson.loads(reply.body)

    return post


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def in_turns(works: Sequence[Callable[[Any], object]], inputs: Sequence[Any]) -> list[float]:
    """The median seconds of each work. They take turns on each input, so that drift touches all alike."""
    seconds = [[timed(lambda work=work, given=given: work(given))[0] for work in works] for given in inputs]
    return [statistics.median(column) for column in zip(*seconds, strict=True)]


def memory(pid: int, field: str = "VmHWM") -> float:
    """In MiB. VmHWM is the peak of resident memory, and RssAnon what is resident and not a mapped file."""
    [line] = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) / 1024


def added_peak(pid: int, work: Callable[[], Any]) -> float:
    """By how many MiB the work raises a process's resident memory, at its peak."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before = memory(pid)
    work()
    return memory(pid) - before


def show(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(tabulate(rows, headings, "github", disable_numparse=True), end="\n\n", flush=True)
