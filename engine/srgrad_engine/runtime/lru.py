"""A cache with a byte budget that threads can share."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import LRUCache

Held = TypeVar("Held")


class Lru(Generic[Held]):
    def __init__(self, budget: int, size_of: Callable[[Held], int]) -> None:
        self._entries: LRUCache[Hashable, Held] = LRUCache(budget, size_of)
        self._size_of = size_of
        self._lock = threading.Lock()
        self.budget = budget
        self.hits = self.misses = 0

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    def get(self, key: Hashable) -> Held | None:
        with self._lock:
            try:
                value = self._entries[key]
            except KeyError:
                self.misses += 1
                return None
            self.hits += 1
            return value

    def put(self, key: Hashable, value: Held) -> None:
        """A value larger than the whole budget is not kept."""
        if self._size_of(value) <= self.budget:
            with self._lock:
                self._entries[key] = value

    def keys(self) -> list[Hashable]:
        with self._lock:
            return list(self._entries)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)
