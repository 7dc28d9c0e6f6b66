"""The keys that SRGRAD_API_KEY hands out. Only their hashes are stored.

What a key stores is filed under its `owner`: its name and a random part. So a new key that takes a revoked
one's name gets none of its data.
"""

import hashlib
import logging
import secrets
import time

from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_service.stores.records import Record
from srgrad_service.stores.store import Store
from srgrad_service.wire.errors import KeyNotFound

# The owner of what is stored with SRGRAD_API_KEY, or on a server without a key.
MAIN = ""
_BY_HASH, _BY_NAME = "keys", "key-names"
_PREFIX = "srgrad_"
_log = logging.getLogger(__name__)


def name_of(owner: str) -> str:
    return owner.partition(":")[0] or "(main)"


def _hash(key: bytes) -> str:
    """Hash a key for the store. It is random and long, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(key).hexdigest()


class KeyRecord(Record):
    """A key as it is stored."""

    owner: str
    created: float


class Keys:
    """The keys in the store, and those that this process has seen in use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._owners: dict[str, str] = {}

    def create(self, name: str) -> str:
        key = _PREFIX + secrets.token_urlsafe(32)
        hashed = _hash(key.encode())
        # The name goes first, so that no key can work without being listed.
        if not self._store.add(_BY_NAME, name, hashed.encode()):
            raise InvalidRequest(f"there is a key {quoted(name)} already; revoke it, or choose another name")
        record = KeyRecord(owner=f"{name}:{secrets.token_hex(8)}", created=time.time())
        self._store.add(_BY_HASH, hashed, record.encode())
        _log.info("a key was made", extra={"key_name": name})
        return key

    def revoke(self, name: str) -> None:
        [hashed] = self._store.get(_BY_NAME, [name])
        if hashed is None:
            raise KeyNotFound(f"there is no key {quoted(name)}")
        self._store.remove(_BY_HASH, hashed.decode())
        self._store.remove(_BY_NAME, name)
        self._owners.pop(hashed.decode(), None)
        _log.info("a key was revoked", extra={"key_name": name})

    def records(self) -> list[KeyRecord]:
        """List the keys, in the order of their names."""
        stored = filter(None, self._store.get(_BY_HASH, self._store.keys(_BY_HASH)))
        return sorted(map(KeyRecord.decode, stored), key=lambda record: name_of(record.owner))

    def in_hand(self, key: bytes) -> str | None:
        """The owner of a key that this process has seen. It needs no store."""
        return self._owners.get(_hash(key))

    def find(self, key: bytes) -> str | None:
        [stored] = self._store.get(_BY_HASH, [_hash(key)]) if key.startswith(_PREFIX.encode()) else [None]
        if stored is None:
            return None
        owner = self._owners[_hash(key)] = KeyRecord.decode(stored).owner
        return owner

    def forget_revoked(self) -> None:
        for hashed in set(self._owners).difference(self._store.keys(_BY_HASH) if self._owners else ()):
            self._owners.pop(hashed, None)
