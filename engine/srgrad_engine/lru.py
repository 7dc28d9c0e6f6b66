"""The cache that the engine and the service use for everything that they keep."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, Generic, TypeVar

Held = TypeVar("Held")


class Lru(Generic[Held]):
    """A cache with a budget of bytes that threads can share. It evicts what was used least recently.

    A read takes no lock: each step on the dictionary is atomic for keys made of built-in types. The methods
    for many keys leave their loops to C, and need values that are true.
    """

    def __init__(self, budget: int) -> None:
        self._values: OrderedDict[Hashable, Held] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._lock = threading.Lock()
        self.budget = budget
        self.size = self.hits = self.misses = 0

    def peek(self, key: Hashable) -> Held | None:
        """Look a key up without counting that as a use, as `get` would."""
        return self._values.get(key)

    def peek_many(self, keys: Iterable[Hashable]) -> list[Held | None]:
        return list(map(self._values.get, keys))

    def get(self, key: Hashable) -> Held | None:
        try:
            self._values.move_to_end(key)
            value = self._values[key]
        except KeyError:
            self.misses += 1
            return None
        self.hits += 1
        return value

    def get_many(self, keys: Sequence[Hashable]) -> list[Held | None]:
        found = self.peek_many(keys)
        used = list(compress(keys, found))
        self.use_many(used)
        self.misses += len(keys) - len(used)
        return found

    def use_many(self, keys: Sequence[Hashable]) -> None:
        """Count a use of keys that have been found."""
        self.hits += len(keys)
        if 2 * self.size < self.budget:
            # No eviction is in sight, so the order does not matter yet.
            return
        # Another thread may have evicted one by now. The rest then keep their places.
        with suppress(KeyError):
            deque(map(self._values.move_to_end, keys), 0)

    def put(self, key: Hashable, value: Held, size: int) -> None:
        self.put_many({key: value}, [size])

    def put_many(self, values: Mapping[Any, Held], sizes: Iterable[int]) -> None:
        """Store values with their `sizes`, in the same order. One over the whole budget is not kept."""
        size_of = dict(zip(values, sizes, strict=True))
        with self._lock:
            for key in self._sizes.keys() & size_of:
                self._remove(key)
            if max(size_of.values(), default=0) > self.budget:
                size_of = {key: size for key, size in size_of.items() if size <= self.budget}
                values = {key: values[key] for key in size_of}
            self._values.update(values)
            self._sizes.update(size_of)
            size = self.size + sum(size_of.values())
            while size > self.budget:
                size -= self._sizes.pop(self._values.popitem(False)[0])
            self.size = size

    def keys(self) -> list[Hashable]:
        return list(self._values)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        self._values.pop(key, None)
        self.size -= self._sizes.pop(key, 0)
