"""An optimizer asks about the same trees again and again. For a moment, only its thetas are checked anew."""

from collections.abc import Callable, Hashable, Sequence
from time import monotonic
from typing import Any, NamedTuple, TypeAlias

from pydantic import ConfigDict, TypeAdapter, ValidationError

from srgrad_engine import api
from srgrad_engine.lru import Lru
from srgrad_service.operations.items import field_of
from srgrad_service.wire.requests import EvaluateBatch, EvaluateRequest, Many, Vector

_Evaluations: TypeAlias = api.Work[api.Evaluated]

_PLAIN_FIELDS = {"items", "tree", "theta", "loss", "gradient"}
_THETAS = TypeAdapter(Many[Vector], config=ConfigDict(strict=True))
# A repeat is checked on the event loop, which can spare the time for a body of this size.
_LARGEST_BODY = 1 << 17
# Beside work that is longer than this, checking a request costs nothing.
_LONGEST = 0.01
# An entry holds its programs, whose size goes with the estimate of its time.
_BYTES, _BYTES_AN_ENTRY, _BYTES_A_SECOND = 16 << 20, 4000, 6e8


class Plain(NamedTuple):
    """A request that gives nothing but ids, thetas and a named loss. Its `key` is all but the thetas."""

    key: Hashable
    thetas: list[object]


def plain(dataset: str, request: object, size: int) -> Plain | None:
    if not isinstance(request, EvaluateBatch | EvaluateRequest) or not isinstance(request.loss, str | None):
        return None
    if size > _LARGEST_BODY or not request.model_fields_set <= _PLAIN_FIELDS:
        return None
    if isinstance(request, EvaluateRequest):
        return (
            Plain((dataset, request.loss, request.gradient, request.tree), [request.theta])
            if request.tree
            else None
        )
    items: list[Any] = request.items
    try:
        ids = field_of(items, "tree")
        # Joining refuses whatever is not text. An id holds no blank, so no two lists of them join alike.
        key = dataset, request.loss, request.gradient, len(ids), " ".join(ids)
    except TypeError:
        return None
    thetas = field_of(items, "theta")
    return Plain(key, thetas) if None not in thetas and sum(map(len, items)) == 2 * len(items) else None


class Repeats:
    """The plain evaluations of the last so many `seconds`.

    After that a request takes the whole way again, on which its trees and programs count as used.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.recent: Lru[tuple[float, Callable[[Sequence[Sequence[float]]], _Evaluations | None]]] = Lru(
            _BYTES
        )

    def note(self, key: Hashable, work: _Evaluations) -> None:
        if work.again and work.seconds <= _LONGEST:
            size = _BYTES_AN_ENTRY + int(_BYTES_A_SECOND * work.seconds)
            self.recent.put(key, (monotonic() + self._seconds, work.again), size)

    def work_for(self, request: Plain) -> _Evaluations | None:
        """None unless the request is a repeat with sound thetas."""
        found = self.recent.get(request.key)
        if not found or found[0] < monotonic():
            return None
        try:
            return found[1](_THETAS.validate_python(request.thetas))
        except ValidationError:
            return None
