"""Reading and writing large JSON in pieces. No other thread runs during a piece, so none may take long."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

_PIECE_BYTES, _WRITTEN_PIECES = 1 << 20, 32
# A value that lies deeper is read whole.
_DEEPEST = 8
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class _Document:
    """A text whose large lists and objects are cut at their commas, for `read` to take a piece at a time."""

    def __init__(self, text: bytes | bytearray, read: Callable[[bytes], Any]) -> None:
        self._text, self._read = memoryview(text), read
        # Without these escapes, each quote begins or ends a string.
        self._bytes = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
        self._outside = ~np.logical_xor.accumulate(self._bytes == ord('"'))
        self._depths = np.cumsum(_STEPS[self._bytes] * self._outside, dtype=np.int32)

    def _marks(self, mark: str, start: int, stop: int, depth: int) -> Any:
        """The places of a comma or a colon that parts the members of a value."""
        span = slice(start, stop)
        found = (self._bytes[span] == ord(mark)) & self._outside[span] & (self._depths[span] == depth)
        return start + np.flatnonzero(found)

    def _piece(self, start: int, stop: int, around: bytes = b"") -> Any:
        try:
            return self._read(around[:1] + self._text[start:stop] + around[1:])
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}, near byte {start + error.pos:,}") from None

    def value(self, start: int, stop: int, depth: int = 1) -> Any:
        if stop - start <= _PIECE_BYTES or depth > _DEEPEST:
            return self._piece(start, stop)
        filled = ~np.isin(self._bytes[start:stop], list(b" \t\r\n"), kind="sort")
        first, last = start + int(filled.argmax()), stop - 1 - int(filled[::-1].argmax())
        around = self._bytes[[first, last]].tobytes()
        ends = np.append(self._marks(",", first, last, depth), last)
        if around not in (b"[]", b"{}") or not filled[first + 1 - start : last - start].any():
            return self._piece(start, stop)
        whole: Any = [] if around == b"[]" else {}
        join = whole.extend if around == b"[]" else whole.update
        while first < last:
            next_end, last_end = np.searchsorted(ends, [first + 1, first + _PIECE_BYTES]).tolist()
            end = int(ends[max(next_end, last_end - 1)])
            if not (members := self._members(first + 1, end, around, depth)):
                raise ValueError(f"a value is missing, near byte {first:,}")
            join(members)
            first = end
        return whole

    def _members(self, start: int, stop: int, around: bytes, depth: int) -> Any:
        """Several members of a list or an object, or a large one."""
        if stop - start <= _PIECE_BYTES:
            return self._piece(start, stop, around)
        if around == b"[]":
            return [self.value(start, stop, depth + 1)]
        for colon in self._marks(":", start, stop, depth)[:1].tolist():
            if isinstance(name := self._piece(start, colon), str):
                return {name: self.value(colon + 1, stop, depth + 1)}
        return self._piece(start, stop, around)


def read_in_pieces(text: bytes | bytearray, read: Callable[[bytes], Any]) -> Any:
    """What `read` would make of the whole text. One that is not JSON raises a ValueError."""
    return _Document(text, read).value(0, len(text))


def written_in_pieces(document: Mapping[str, Any], write: Callable[[Any], bytes]) -> Iterator[bytes]:
    """What `write` would make of the whole document, which is not empty."""
    for place, (name, field) in enumerate(document.items()):
        yield (b"," if place else b"{") + write(name) + b":"
        if not isinstance(field, list | np.ndarray) or len(field) < 2:
            yield write(field)
            continue
        step = len(field) // _WRITTEN_PIECES + 1
        for first in range(0, len(field), step):
            yield (b"," if first else b"[") + write(field[first : first + step])[1:-1]
        yield b"]"
    yield b"}"
