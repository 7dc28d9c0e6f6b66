"""Batches, in which an item that is refused harms no other."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from srgrad.wire.replies import Failure
from srgrad.wire.requests import Item
from srgrad_engine.errors import DeadlineExceeded, Refusal
from srgrad_service.decoding import validated
from srgrad_service.errors import Unavailable, describe

Entry = TypeVar("Entry", bound=Item)
Prepared = TypeVar("Prepared")
Reply = TypeVar("Reply")


def failure(refusal: Refusal) -> Failure:
    return Failure(status="error", error=describe(refusal))


class Sorted(Generic[Prepared]):
    """The items that are `sound`, prepared and in order, and the failures of the others."""

    def __init__(self, items: Sequence[Any], kind: type[Entry], prepare: Callable[[Entry], Prepared]) -> None:
        self.sound: list[Prepared] = []
        self._failures: dict[int, Failure] = {}
        for place, item in enumerate(items):
            try:
                self.sound.append(prepare(item if type(item) is kind else validated(kind, item)))
            except (DeadlineExceeded, Unavailable):
                # These are not the item's fault, and the whole request can be sent again.
                raise
            except Refusal as refusal:
                self._failures[place] = failure(refusal)

    def merged(self, replies: Iterable[Reply]) -> list[Reply | Failure]:
        if not self._failures:
            return list(replies)
        answers = iter(replies)
        return [
            self._failures.get(place) or next(answers)
            for place in range(len(self.sound) + len(self._failures))
        ]
