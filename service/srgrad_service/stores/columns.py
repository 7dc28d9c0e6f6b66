"""Column files: immutable, named by their content, and mapped so that the workers share one copy.

A file is a .npy matrix with a padded row for each column, and after it a line of JSON with the labels of each
category. The dataset's id is the hash of its schema, its row count and that file, so one comparison shows
that all three are sound before a kernel reads them.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from filelock import FileLock, Timeout

from srgrad_engine.data.labels import Labels
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.lru import Lru
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.stores.remote import Remote
from srgrad_service.wire.errors import ColumnsMissing, StoreUnavailable

_BYTES_HASHED_A_SECOND = 1e9
# A mapping holds a file descriptor, so each counts for at least this share of the budget.
_MOST_MAPPINGS = 256
# The most shards that one request keeps mapped.
_MOST_AT_ONCE = 32
_MOST_REMEMBERED = 20_000
# A scratch folder's process locks this file in it. One that has none is abandoned after a day.
_IN_USE, _ABANDONED_AFTER = "in-use", 24 * 3600
_SECONDS_TO_LOCK = 2


class _Mapping(NamedTuple):
    """A mapped file, and its inode, size and time when it was mapped."""

    signature: tuple[int, int, int]
    table: Table


def content_id(schema: Schema, rows: int, path: Path | str) -> str:
    roles = schema.features, schema.target, schema.weights, schema.sigma, schema.others
    opening = orjson.dumps(
        [*roles, rows, *schema.categories, *schema.further, *[True] * bool(schema.censoring)]
    )
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, lambda: hashlib.sha256(opening)).hexdigest()[:32]


def _signature(path: str) -> tuple[int, int, int] | None:
    try:
        facts = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


class Columns:
    """The column files of all datasets.

    With a `url`, files live there, and the local folder holds copies within the budget.
    """

    def __init__(self, data_dir: Path, url: str | None, budget: int) -> None:
        self._folder = data_dir.absolute() / "columns"
        self._spool = data_dir.absolute() / "spool"
        self._remote, self._budget = Remote(url) if url else None, budget
        self.mappings: Lru[_Mapping] = Lru(budget)
        # Files already hashed, so that streaming more shards than stay mapped does not hash them each time.
        self._sound: Lru[tuple[int, int, int]] = Lru(_MOST_REMEMBERED)

    def _path(self, dataset: str) -> str:
        return f"{self._folder}/{dataset}.npy"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Lend a temporary folder on the columns' own disk, for work that may fill it."""
        try:
            self._spool.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._spool) as folder, FileLock(f"{folder}/{_IN_USE}"):
                yield Path(folder)
        except OSError as error:
            raise StoreUnavailable(f"the data folder cannot be written: {error.strerror or error}") from error

    def lock(self) -> FileLock:
        """The lock to hold while a column file and its record change together."""
        return FileLock(self._folder.with_suffix(".lock"))

    def put(self, dataset: str, file: Path) -> None:
        if self._remote:
            self._remote.upload(file, dataset)
        self._install(dataset, file)

    def _install(self, dataset: str, file: Path) -> None:
        with file.open("rb") as written:
            os.fsync(written.fileno())
        if self._remote:
            self._make_room(file.stat().st_size)
        self._folder.mkdir(exist_ok=True)
        file.replace(self._path(dataset))
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _make_room(self, needed: int) -> None:
        """Discard the oldest local copies, so that so many more bytes fit in the budget."""
        with suppress(FileNotFoundError):
            for copy in sorted(self._folder.glob("*.npy"), key=lambda copy: -copy.stat().st_mtime):
                needed += copy.stat().st_size
                if needed > self._budget:
                    self.discard_copy(copy.stem)

    def discard_copy(self, dataset: str) -> None:
        self.mappings.discard(dataset)
        if self._remote:
            Path(self._path(dataset)).unlink(missing_ok=True)

    def delete(self, dataset: str) -> None:
        self.mappings.discard(dataset)
        Path(self._path(dataset)).unlink(missing_ok=True)
        if self._remote:
            self._remote.delete(dataset)

    def mapped(self, dataset: str) -> Table | None:
        """The table, if it is mapped and its file has been neither changed nor deleted since."""
        mapping = self.mappings.get(dataset)
        return mapping.table if mapping and mapping.signature == _signature(self._path(dataset)) else None

    def opening_seconds(self, record: DatasetRecord) -> float:
        """About how long it takes to check those of a dataset's files that are not mapped."""
        rows = sum(part.rows for part in record.shards or [record] if not self.mappings.peek(part.id))
        return 8 * rows * len(record.columns.names) / _BYTES_HASHED_A_SECOND

    def holds_at_once(self, shards: Sequence[DatasetRecord]) -> bool:
        """Whether these are few and small enough for one request to keep them all mapped."""
        size = sum(8 * shard.rows * len(shard.columns.names) for shard in shards)
        return len(shards) <= _MOST_AT_ONCE and size <= self._budget // 4

    def open(self, record: DatasetRecord) -> Table:
        if table := self.mapped(record.id):
            return table
        mapping = self._verified(record)
        if not mapping and self._remote:
            with self.scratch() as folder:
                self._remote.download(record.id, folder / "copy")
                self._install(record.id, folder / "copy")
            mapping = self._verified(record)
        if not mapping:
            raise ColumnsMissing(
                f"the column file of dataset {record.id} is missing or damaged;"
                " register the data again to repair it"
            )
        size = min(max(mapping.signature[1], self._budget // _MOST_MAPPINGS), self._budget)
        self.mappings.put(record.id, mapping, size)
        return mapping.table

    def labels(self, record: DatasetRecord, category: int) -> Labels:
        """Read a category's labels from the column file of a dataset that has one."""
        self.open(record)
        with Path(self._path(record.id)).open("rb") as file:
            np.lib.format.read_magic(file)
            (columns, rows), _, _ = np.lib.format.read_array_header_1_0(file)
            file.seek(8 * columns * rows, os.SEEK_CUR)
            return Labels(orjson.loads(next(islice(file, category, None))))

    def _verified(self, record: DatasetRecord) -> _Mapping | None:
        """Map a dataset's file if its hash matches the id. None if it is missing or damaged."""
        path, key = self._path(record.id), hashlib.sha256(record.encode()).digest()
        with suppress(FileNotFoundError):
            signature = _signature(path)
            if signature is None:
                return None
            known = self._sound.get(key) == signature
            if known or content_id(record.columns, record.rows, path) == record.id:
                self._sound.put(key, signature, 1)
                matrix = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
                return _Mapping(signature, Table(record.columns, matrix, record.rows))
        return None

    def ids(self) -> set[str]:
        """The ids of the datasets whose files live here, and are no mere copies of remote ones."""
        return set() if self._remote else {file.stem for file in self._folder.glob("*.npy")}

    def sweep(self) -> None:
        """Remove the scratch folders of processes that were killed."""
        for folder in self._spool.glob("*"):
            with suppress(OSError, Timeout):
                age = time.time() - folder.stat().st_mtime
                if age > (_SECONDS_TO_LOCK if (folder / _IN_USE).exists() else _ABANDONED_AFTER):
                    with FileLock(folder / _IN_USE, blocking=False):
                        shutil.rmtree(folder, ignore_errors=True)
