"""A cache with a byte budget that threads can share.

A batch reads it several times for each item, so a read takes no lock: each step on the dictionary is
atomic for keys made of built-in types.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Held = TypeVar("Held")


class Lru(Generic[Held]):
    def __init__(self, budget: int, size_of: Callable[[Held], int]) -> None:
        self._entries: OrderedDict[Hashable, tuple[Held, int]] = OrderedDict()
        self._size_of = size_of
        self._lock = threading.Lock()
        self.budget = budget
        self.size = self.hits = self.misses = 0

    def get(self, key: Hashable) -> Held | None:
        entry = self._entries.get(key)
        if entry is None:
            self.misses += 1
            return None
        self.hits += 1
        try:  # noqa: SIM105  `suppress` would take longer than the rest.
            self._entries.move_to_end(key)
        except KeyError:
            pass
        return entry[0]

    def put(self, key: Hashable, value: Held) -> None:
        """A value larger than the whole budget is not kept."""
        size = self._size_of(value)
        with self._lock:
            self.size -= self._entries.pop(key, (None, 0))[1]
            if size <= self.budget:
                while self.size + size > self.budget:
                    self.size -= self._entries.popitem(last=False)[1][1]
                self._entries[key] = value, size
                self.size += size

    def keys(self) -> list[Hashable]:
        return list(self._entries)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self.size -= self._entries.pop(key, (None, 0))[1]
