"""The one interface to metadata. Every method raises StoreUnavailable if it cannot be sure of its effect."""

from collections.abc import Sequence
from typing import Protocol


class Store(Protocol):
    """Named tables, whose entries stay until they are removed, and keys that expire."""

    def add(self, table: str, key: str, value: bytes, urgent: bool = False) -> bool:
        """Add an entry to a table, and say whether it is new. One that exists is left as it is.

        An `urgent` one is small, and goes past the store's own limit, as the end of a job must.
        """

    def has(self, table: str, key: str) -> bool: ...

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def keys(self, table: str) -> list[str]:
        """List a table's keys, in order."""

    def remove(self, table: str, key: str) -> bool: ...

    def drop(self, table: str) -> None: ...

    def keep(self, key: str, value: bytes, seconds: float) -> bool:
        """Set an expiring key; true if it is new."""

    def claim(self, key: str, seconds: float, renewing: bool = False) -> bool:
        """Take a lease if it is free, or in any case if `renewing`; true if it was free. None is evicted."""

    def fetch(self, key: str, seconds: float) -> bytes | None:
        """Read an expiring key, and give it so many seconds from now."""

    def ping(self) -> None: ...

    def require_room(self) -> None:
        """Raise StoreFull if a write would, without writing anything."""

    def sweep(self) -> None:
        """Free the space of expired keys."""

    def close(self) -> None: ...
