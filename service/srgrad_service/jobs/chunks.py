"""Cutting a job into chunks, and running one. A chunk is a batch that needs no store."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from srgrad.wire.replies import JobReply
from srgrad.wire.requests import EvaluateBatch, FitBatch, JobRequest
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.runtime.deadline import Deadline
from srgrad_service.allowance import Allowance
from srgrad_service.decoding import reading_json, validated
from srgrad_service.errors import TreeNotFound
from srgrad_service.jobs.book import JobBook
from srgrad_service.operations.batch import failure
from srgrad_service.operations.call import SECONDS_A_NODE_AND_ROW, Call
from srgrad_service.operations.evaluate import evaluate_batch
from srgrad_service.operations.fit import fit_batch, usual_passes
from srgrad_service.operations.rows import chosen_rows
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.trees import Model, not_found, stored_form
from srgrad_service.workbench import Workbench

_KINDS: dict[str, tuple[type[EvaluateBatch | FitBatch], Callable[[Call, Any], Any]]] = {
    "evaluate": (EvaluateBatch, evaluate_batch),
    "fit": (FitBatch, fit_batch),
}
# Long enough to hide a task's overhead, and short enough that requests and cancellation wait little.
_SECONDS_A_CHUNK = 0.25
_USUAL_NODES = 30
_MOST_CHUNKS = 20_000


def _run_batch(call: Call, kind: str, options: dict[str, Any], items: list[Any]) -> list[Any]:
    model, operation = _KINDS[kind]
    results: list[Any] = operation(call, validated(model, options | {"items": items}))["results"]
    return results


def submit_job(book: JobBook, call: Call, request: JobRequest) -> JobReply:
    call.allowance.wait()
    call.allowance.spend(len(request.items) * 1e-5 + call.dataset.rows * 1e-8)
    options = request.model_dump(exclude_unset=True, exclude={"kind", "items"})
    # An empty batch refuses whatever is wrong with the options, before the job is accepted.
    _run_batch(call, request.kind, options, [])
    chosen = chosen_rows(call, request.rows)
    passes = usual_passes(request, 1 + (request.restarts or 0)) if request.kind == "fit" else 1
    seconds = (
        1e-4
        + passes
        * (call.dataset.rows if chosen is None else len(chosen))
        * _USUAL_NODES
        * SECONDS_A_NODE_AND_ROW
    )
    total = len(request.items)
    size = max(min(int(_SECONDS_A_CHUNK / seconds), 1000), total // _MOST_CHUNKS + 1)
    call.allowance = Allowance()
    chunks = _chunks(call, request.items, size)
    return book.create(call.dataset.id, request.kind, total, size, json.dumps(options).encode(), chunks)


def _chunks(call: Call, items: list[Any], size: int) -> Iterator[bytes]:
    """Each carries the trees that its items name, which might otherwise expire before their turn."""
    for start in range(0, len(items), size):
        chunk, trees = items[start : start + size], {}
        for tree in {
            item["tree"] for item in chunk if isinstance(item, dict) and isinstance(item.get("tree"), str)
        }:
            with suppress(TreeNotFound):
                trees[tree] = stored_form(call.find_tree(tree).tree).decode()
        with reading_json():
            text = json.dumps({"items": chunk, "trees": trees}, separators=(",", ":"))
        yield text.encode()


@dataclass(frozen=True)
class Chunk:
    dataset: DatasetRecord
    kind: str
    options: bytes
    content: bytes

    def run(self, bench: Workbench, cancellation: Deadline) -> bytes:
        options, content = json.loads(self.options), json.loads(self.content)
        whole = None if self.dataset.shards else bench.columns.open(self.dataset, Allowance())

        def find_tree(tree: str) -> Model:
            if tree not in content["trees"]:
                raise not_found(tree)
            return bench.parser.restore(self.dataset, tree, content["trees"][tree])

        def run(items: list[Any], deadline: Deadline) -> list[Any]:
            return _run_batch(
                Call(bench, self.dataset, whole, find_tree, deadline, Allowance()), self.kind, options, items
            )

        def run_alone(item: Any) -> Any:
            try:
                return run([item], cancellation.within(options["timeout"]))[0]
            except DeadlineExceeded as late:
                return failure(late)

        items = content["items"]
        results = [run_alone(item) for item in items] if options.get("timeout") else run(items, cancellation)
        cancellation.check()
        return orjson.dumps(results)
