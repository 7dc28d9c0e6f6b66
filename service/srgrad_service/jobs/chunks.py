"""Cutting a job into chunks, and running one. A chunk is a batch that needs no store."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, Refusal, TooLarge
from srgrad_engine.losses.choosing import default_loss
from srgrad_service.datasets.backends import Backends
from srgrad_service.jobs.store import JobStore
from srgrad_service.models.parser import Parser
from srgrad_service.models.trees import restored, stored_form
from srgrad_service.operations.context import A_WAIT, Context, Operation, Prepared
from srgrad_service.operations.evaluate import evaluate
from srgrad_service.operations.fit import fit
from srgrad_service.operations.parts import names_read
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.wire.decoding import encode, reading_json, validated
from srgrad_service.wire.items import ItemColumns
from srgrad_service.wire.replies import JobReply
from srgrad_service.wire.requests import EvaluateBatch, FitBatch, JobRequest
from srgrad_service.wire.results import Results, failures

_KINDS: dict[str, tuple[type[EvaluateBatch | FitBatch], Operation]] = {
    "evaluate": (EvaluateBatch, evaluate),
    "fit": (FitBatch, fit),
}
# Long enough to hide a task's overhead, and short enough that requests and cancellation wait little.
_SECONDS_A_CHUNK = 0.25
_MOST_CHUNKS, _MOST_ITEMS = 20_000, 1000
# A GPU is given so many of a core's chunks as one, to fill it.
_GPU_CHUNKS = 10
# The cost of an item is estimated from about so many, spread over the job, if they can be read in this time.
_SAMPLED_ITEMS, _SECONDS_TO_SAMPLE = 50, 2
_SECONDS_TO_STORE_AN_ITEM = 1e-5
# Twice what a number takes in JSON, since the sampled items may be smaller than the rest.
_BYTES_A_NUMBER = 50


def _batch(context: Context, kind: str, options: dict[str, Any], items: list[Any]) -> Prepared:
    model, operation = _KINDS[kind]
    request = validated(model, options | {"items": items})
    return operation(context, request, ItemColumns.of_request(request))


def submit_job(jobs: JobStore, context: Context, request: JobRequest, _: ItemColumns) -> Prepared:
    options = request.model_dump(exclude_unset=True, exclude={"kind", "items"})
    stored = context.dataset.columns
    # Of several targets, each item's choice decides its default loss.
    options["loss"] = options.get("loss") or (None if stored.further else default_loss(stored))
    total = len(request.items)
    empty = _batch(
        context, request.kind, options | _names_of_the_loss(request) | _a_target(context, request), []
    )
    sample = request.items[:: total // _SAMPLED_ITEMS + 1]
    sampling = replace(context, deadline=context.deadline.within(_SECONDS_TO_SAMPLE), numbers=0)
    try:
        seconds = max(_batch(sampling, request.kind, options, sample).seconds - empty.seconds, A_WAIT)
    except (TooLarge, DeadlineExceeded):
        # Items that are too large together, or too slow to read, may each be answered alone.
        seconds = math.inf
    gpu = request.device == "gpu"
    size = min(int(_SECONDS_A_CHUNK * len(sample) / seconds), _MOST_ITEMS) * (_GPU_CHUNKS if gpu else 1)
    if request.keep:
        # Items race within their chunk, which is therefore as large as a batch and its reply may be.
        room = context.settings.max_reply_bytes * len(sample) // (_BYTES_A_NUMBER * (sampling.numbers + 1))
        size = min(context.settings.max_batch_items, room)
    size = max(size, total // _MOST_CHUNKS + 1)

    def run() -> JobReply:
        # An empty batch refuses rows that do not suit the loss, before the job is accepted.
        if not total or not all(isinstance(item, dict) and item.get("rows") for item in request.items):
            empty.run()
        trees = _stored_trees(context, request.items)
        chunks = _chunks(context, request.items, size, trees)
        return jobs.create(
            context.owner,
            context.dataset.id,
            request.kind,
            total,
            size,
            json.dumps(options).encode(),
            chunks,
            trees,
            gpu,
        )

    return empty._replace(seconds=A_WAIT + empty.seconds + total * _SECONDS_TO_STORE_AN_ITEM, run=run)


def _names_of_the_loss(request: JobRequest) -> dict[str, list[str]]:
    """For a batch without items: the job's parameters that a custom loss or a derived quantity reads."""
    if not (read := names_read(request)):
        return {}
    declared = set(request.parameters or ()).union(*map(_declared_names, request.items))
    names = sorted(declared.intersection(read))
    return {"parameters": names} if names else {}


def _a_target(context: Context, request: JobRequest) -> dict[str, str]:
    """For a batch without items: the first item's own target, which it may need in order to have a loss."""
    first: Any = request.items[0] if request.items else None
    target = first.get("target") if type(first) is dict else None
    known = type(target) is str and target in context.dataset.columns.sigmas
    return {"target": str(target)} if known and request.target is None else {}


def _declared_names(item: object) -> list[str]:
    """The names that an item, which has not been checked, gives its parameters."""
    names = (item.get("parameters") or item.get("theta")) if type(item) is dict else None
    return [name for name in names if type(name) is str] if isinstance(names, list | dict) else []


def _named_trees(items: Sequence[Any]) -> list[str]:
    """The ids in items that have not been checked."""
    return [id for item in items if type(item) is dict and type(id := item.get("tree")) is str]


def _stored_trees(context: Context, items: list[Any]) -> dict[str, bytes]:
    """A job keeps the trees that its items name, which might otherwise expire before their turn."""
    trees, size, most = {}, 0, context.settings.max_reply_bytes
    for id in dict.fromkeys(_named_trees(items)):
        context.deadline.check()
        if isinstance(tree := context.find_trees([id])[0], Tree):
            trees[id] = stored_form(tree)
            size += len(trees[id])
        if size > most:
            raise TooLarge(f"the trees that a job names may take {most:,} bytes; send fewer at once")
    return trees


def _chunks(context: Context, items: list[Any], size: int, trees: Mapping[str, bytes]) -> Iterator[bytes]:
    for start in range(0, len(items), size):
        context.deadline.check()
        chunk = items[start : start + size]
        ids = dict.fromkeys(trees.keys() & _named_trees(chunk))
        with reading_json():
            text = json.dumps({"items": chunk, "trees": ids}, separators=(",", ":"))
        yield text.encode()


@dataclass(frozen=True)
class Chunk:
    """Some items of a job, with all that is needed to run them in any process."""

    dataset: DatasetRecord
    kind: str
    options: bytes
    content: bytes
    trees: dict[str, bytes | None]

    def run(self, settings: Settings, parser: Parser, backends: Backends, cancellation: Deadline) -> bytes:
        options, content = json.loads(self.options), json.loads(self.content)
        items, stored = content["items"], self.trees or content["trees"]
        trees = {
            id: restored(self.dataset, parser.limits, id, stored.get(id)) for id in set(_named_trees(items))
        }

        def find_trees(ids: Sequence[str]) -> list[Tree | Refusal]:
            return [trees[id] for id in ids]

        def run(items: list[Any], deadline: Deadline) -> list[Any]:
            context = Context(
                settings, parser, backends, find_trees, self.dataset, None, deadline, placed=True
            )
            results: list[Any] = _batch(context, self.kind, options, items).run().objects()
            return results

        def run_alone(item: Any) -> Any:
            cancellation.check()
            try:
                return run_in_parts([item], cancellation.within(options["timeout"]))[0]
            except DeadlineExceeded as late:
                return Results([failures({0: late})]).objects()[0]

        def run_in_parts(items: list[Any], deadline: Deadline) -> list[Any]:
            """Halve what is too large to answer, so that no item fails for another."""
            try:
                return run(items, deadline)
            except TooLarge as refusal:
                if not (half := len(items) // 2):
                    return Results([failures({0: refusal})]).objects()
            return run_in_parts(items[:half], deadline) + run_in_parts(items[half:], deadline)

        if not options.get("timeout"):
            results = run_in_parts(items, cancellation)
        elif options.get("keep"):
            results = run_in_parts(items, cancellation.within(options["timeout"] * len(items)))
        else:
            results = [run_alone(item) for item in items]
        cancellation.check()
        return encode(results)
