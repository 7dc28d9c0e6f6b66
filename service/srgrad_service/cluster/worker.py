"""What runs on a Dask worker. Its columns and compiled trees stay in its process between tasks."""

import threading
from collections.abc import Callable, Sequence
from functools import cache

from srgrad_engine.runtime.crew import Crew
from srgrad_engine.runtime.deadline import Deadline
from srgrad_engine.runtime.run import Answer, Run
from srgrad_engine.runtime.scan import Part
from srgrad_service.jobs.chunks import Chunk
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.workbench import Workbench

_making = threading.Lock()


@cache
def _made(settings: Settings) -> Workbench:
    """The service's settings, except for those that the worker's own environment gives."""
    own = Settings()
    return Workbench(
        settings.model_copy(update={name: getattr(own, name) for name in own.model_fields_set}), Crew(1)
    )


def _bench(settings: Settings) -> Workbench:
    with _making:
        return _made(settings)


def run_chunk(settings: Settings, chunk: Chunk) -> bytes:
    return chunk.run(_bench(settings), Deadline())


def run_shards(
    settings: Settings,
    parts: Sequence[tuple[DatasetRecord, Part]],
    work: Callable[[Run], Answer],
    seconds: float,
) -> list[Answer]:
    return list(_bench(settings).stream(parts, work, Deadline(seconds)))
