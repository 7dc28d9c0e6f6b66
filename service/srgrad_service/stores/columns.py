"""Column files: immutable, named by their content, and mapped so that the workers share one copy.

A file is a .npy matrix with a padded row for each column. The dataset's id is the hash of its schema, its
row count and that file, so one comparison shows that all three are sound before a kernel reads them.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from filelock import FileLock

from srgrad_engine.runtime.lru import Lru
from srgrad_engine.runtime.table import Rows, Table
from srgrad_engine.schema import Schema
from srgrad_service.allowance import Allowance
from srgrad_service.errors import StoreUnavailable
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.stores.remote import Remote

_BYTES_HASHED_A_SECOND = 1e9
# A mapping holds a file descriptor, so each counts for at least this share of the budget.
_MOST_MAPPINGS = 256
_MOST_REMEMBERED = 20_000
_ABANDONED_AFTER = 24 * 3600


class _Mapping(NamedTuple):
    signature: tuple[int, int, int]
    rows: Rows


def content_id(schema: Schema, rows: int, path: Path | str) -> str:
    roles = schema.features, schema.target, schema.weights, schema.sigma, schema.others
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, lambda: hashlib.sha256(orjson.dumps([*roles, rows]))).hexdigest()[
            :32
        ]


def _signature(path: str) -> tuple[int, int, int] | None:
    try:
        facts = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns


class Columns:
    """With a `url`, files live there, and the local folder holds copies within the budget."""

    def __init__(self, data_dir: Path, url: str | None, budget: int) -> None:
        self._folder, self._spool = data_dir.absolute() / "columns", data_dir.absolute() / "spool"
        self._remote, self._budget = Remote(url) if url else None, budget
        self.mappings: Lru[_Mapping] = Lru(
            budget, lambda mapping: min(max(mapping.signature[1], budget // _MOST_MAPPINGS), budget)
        )

        # Files already hashed, so that streaming more shards than stay mapped does not hash them each time.
        self._sound: Lru[tuple[int, int, int]] = Lru(_MOST_REMEMBERED, lambda _: 1)

    def _path(self, dataset: str) -> str:
        return f"{self._folder}/{dataset}.npy"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder on the columns' own disk, for work that may fill it."""
        try:
            self._spool.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._spool) as folder:
                yield Path(folder)
        except OSError as error:
            raise StoreUnavailable(f"the data folder cannot be written: {error.strerror or error}") from error

    def lock(self) -> FileLock:
        """Held while a file and its record change together."""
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

    def mapped(self, dataset: str) -> Rows | None:
        """All the rows, if they are mapped and the file has been neither changed nor deleted since."""
        mapping = self.mappings.get(dataset)
        return mapping.rows if mapping and mapping.signature == _signature(self._path(dataset)) else None

    def open(self, record: DatasetRecord, allowance: Allowance) -> Rows:
        if rows := self.mapped(record.id):
            return rows
        allowance.wait()
        allowance.spend(8 * record.rows * len(record.columns.names) / _BYTES_HASHED_A_SECOND)
        mapping = self._verified(record)
        if not mapping and self._remote:
            with self.scratch() as folder:
                self._remote.download(record.id, folder / "copy")
                self._install(record.id, folder / "copy")
            mapping = self._verified(record)
        if not mapping:
            raise StoreUnavailable(
                f"the column file of dataset {record.id} is missing or damaged;"
                " register the data again to repair it"
            )
        self.mappings.put(record.id, mapping)
        return mapping.rows

    def _verified(self, record: DatasetRecord) -> _Mapping | None:
        path, key = self._path(record.id), hashlib.sha256(record.encode()).digest()
        with suppress(FileNotFoundError):
            signature = _signature(path)
            if signature is None:
                return None
            known = self._sound.get(key) == signature
            if known or content_id(record.columns, record.rows, path) == record.id:
                self._sound.put(key, signature)
                matrix = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
                return _Mapping(signature, Rows(Table(record.columns, matrix, record.rows)))
        return None

    def sweep(self) -> None:
        """Remove the scratch folders of processes that were killed."""
        with suppress(FileNotFoundError):
            for folder in self._spool.iterdir():
                if time.time() - folder.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(folder, ignore_errors=True)
