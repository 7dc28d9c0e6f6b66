"""Metadata in one SQLite file, which the workers of one machine share."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from srgrad_service.wire.errors import StoreFull, StoreUnavailable

_FORMAT = 1
_LEAST_FREE_BYTES = 1 << 20
# Even a deletion writes to the log. A file of this size is given up for it when the disk is full.
_RESERVE_BYTES = 1 << 20
# SQLite copies its log into the file once it has 4 MB.
_LONGEST_LOG = 16 << 20
_PATIENCE = 10
_TABLES = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE entries (name TEXT, key TEXT, value BLOB NOT NULL, PRIMARY KEY (name, key));
CREATE TABLE expiring (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL);
CREATE INDEX by_expiry ON expiring (expires);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
_TRIM = """
DELETE FROM expiring WHERE length(value) > 0 AND expires <= (
    SELECT max(expires) FROM (
        SELECT expires, sum(length(key) + length(value)) OVER (ORDER BY expires DESC) AS newer FROM expiring
    ) WHERE newer > ?
)
"""


class SqliteStore:
    """A `Store` in a file. Past `budget` bytes of expiring keys, a sweep removes those nearest their end."""

    def __init__(self, path: Path, budget: int) -> None:
        self._budget, self._folder, self._lock = budget, path.absolute().parent, threading.Lock()
        # Processes open and write one at a time. In WAL mode first opens that overlap can fail and, up to
        # SQLite 3.51.2, a write during another process's checkpoint can corrupt the file.
        self._turn = FileLock(path.with_suffix(".lock"), timeout=_PATIENCE)
        self._reserve = path.with_suffix(".reserve")
        with self._guarded(), self._turn:
            self._database = sqlite3.connect(
                path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
            [found] = self._database.execute("PRAGMA user_version").fetchone()
            if found == 0:
                self._database.executescript(_TABLES)
            elif found != _FORMAT:
                raise StoreUnavailable(f"the SQLite store has format {found}; upgrade srgrad to read it")
            # Overwriting what is deleted would need as much room again.
            self._database.execute("PRAGMA secure_delete = FAST")
        self._keep_a_reserve()

    def _keep_a_reserve(self) -> None:
        if not self._reserve.exists() and self._free() > _RESERVE_BYTES + _LEAST_FREE_BYTES:
            with suppress(OSError):
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))

    def _free(self) -> int:
        return shutil.disk_usage(self._folder).free

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.DatabaseError, OSError) as error:
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            raise (StoreFull if full else StoreUnavailable)(f"the SQLite store failed: {error}") from error

    @contextmanager
    def _writing(self, durable: bool) -> Iterator[sqlite3.Connection]:
        """Open a transaction. Any commit outlives the process; a `durable` one outlives a power cut too."""
        with self._guarded(), self._turn.acquire(poll_interval=0.001), self._database as database:
            if durable and self._free() < _LEAST_FREE_BYTES:
                self._reserve.unlink(missing_ok=True)
            database.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            database.execute("BEGIN IMMEDIATE")
            yield database

    def add(self, table: str, key: str, value: bytes, urgent: bool = False) -> bool:
        if not urgent:
            self._require_room_for(len(value))
        with self._writing(durable=True) as database:
            return (
                database.execute(
                    "INSERT OR IGNORE INTO entries VALUES (?, ?, ?)", (table, key, value)
                ).rowcount
                > 0
            )

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        query = "SELECT value FROM entries WHERE name = ? AND key = ?"
        with self._guarded():
            return [(self._database.execute(query, (table, key)).fetchone() or [None])[0] for key in keys]

    def has(self, table: str, key: str) -> bool:
        with self._guarded():
            query = "SELECT 1 FROM entries WHERE name = ? AND key = ?"
            return bool(self._database.execute(query, (table, key)).fetchone())

    def keys(self, table: str) -> list[str]:
        with self._guarded():
            return [
                key
                for [key] in self._database.execute(
                    "SELECT key FROM entries WHERE name = ? ORDER BY key", [table]
                )
            ]

    def remove(self, table: str, key: str) -> bool:
        with self._writing(durable=True) as database:
            return (
                database.execute("DELETE FROM entries WHERE name = ? AND key = ?", (table, key)).rowcount > 0
            )

    def drop(self, table: str) -> None:
        with self._writing(durable=True) as database:
            database.execute("DELETE FROM entries WHERE name = ?", [table])

    def _set(self, key: str, value: bytes, seconds: float, replace: bool) -> bool:
        with self._writing(durable=False) as database:
            now = time.time()
            new = not database.execute(
                "SELECT 1 FROM expiring WHERE key = ? AND expires > ?", (key, now)
            ).fetchone()
            if new or replace:
                database.execute("REPLACE INTO expiring VALUES (?, ?, ?)", (key, value, now + seconds))
            return new

    def keep(self, key: str, value: bytes, seconds: float) -> bool:
        self._require_room_for(len(value))
        return self._set(key, value, seconds, replace=True)

    def claim(self, key: str, seconds: float, renewing: bool = False) -> bool:
        return self._set(key, b"", seconds, replace=renewing)

    def fetch(self, key: str, seconds: float) -> bytes | None:
        with self._writing(durable=False) as database:
            now = time.time()
            database.execute(
                "UPDATE expiring SET expires = ? WHERE key = ? AND expires > ?", (now + seconds, key, now)
            )
            row = database.execute(
                "SELECT value FROM expiring WHERE key = ? AND expires > ?", (key, now)
            ).fetchone()
            return row[0] if row else None

    def ping(self) -> None:
        self.get("", [""])

    def require_room(self) -> None:
        self._require_room_for(0)
        self._keep_a_reserve()

    def _require_room_for(self, size: int) -> None:
        """A value goes into the log and then into the file, where it may take the place of deleted ones."""
        with self._guarded():
            if self._free() >= _LEAST_FREE_BYTES + 2 * size + _LONGEST_LOG:
                return
            with self._turn:
                self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
            [unused] = self._database.execute(query).fetchone()
            if self._free() < _LEAST_FREE_BYTES + size + max(size - unused, 0):
                raise StoreFull("the disk is full; purge jobs, delete datasets, or make room")

    def sweep(self) -> None:
        with self._writing(durable=False) as database:
            database.execute("DELETE FROM expiring WHERE expires <= ?", [time.time()])
            database.execute(_TRIM, [self._budget])

    def close(self) -> None:
        with self._lock:
            self._database.close()
