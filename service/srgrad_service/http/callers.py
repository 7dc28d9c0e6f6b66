"""Who has sent the request at hand."""

from contextvars import ContextVar
from typing import NamedTuple

from srgrad_service.access.keys import MAIN


class Caller(NamedTuple):
    """The `owner` of a request's key, and the `party` that it takes turns for in a queue.

    A party is a key, or else a client that has named itself. One that is known only by its address is a
    `crowd`, since any number of people may be behind that.
    """

    owner: str
    party: object
    crowd: bool = False


_NOBODY = Caller(MAIN, None, crowd=True)
CALLER: ContextVar[Caller] = ContextVar("caller", default=_NOBODY)
