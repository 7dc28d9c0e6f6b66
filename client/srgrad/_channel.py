"""Documents in and out, with the retries that are safe."""

import itertools
import random
import time
from collections.abc import Mapping
from typing import IO, Any
from urllib.parse import quote, urlencode

import numpy as np
import orjson

from srgrad._arrow import Rows
from srgrad._errors import SrgradError, Unavailable, error_for
from srgrad._replies import document_in, pause_asked
from srgrad._transport import Formats, NotSent, Transport

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 4.0
# A server that asks for a longer pause is not waited for.
_LONGEST_ASKED = 120
# It has no state, so a retry does not disturb a seeded search, and forked processes do not retry in step.
_jitter = random.SystemRandom()


def _plain(value: object) -> object:
    if isinstance(value, Rows):
        return np.ascontiguousarray(value.matrix)
    if isinstance(value, range) or hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError


def encode(document: object) -> bytes:
    try:
        return orjson.dumps(document, _plain, orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError as error:
        raise error_for("invalid_request", f"the request cannot be written as JSON: {error}") from None


def target(*segments: str, **query: object) -> str:
    given: Mapping[str, Any] = {name: value for name, value in query.items() if value is not None}
    path = "/".join(quote(segment, safe="") for segment in segments)
    return f"/v1/{path}?{urlencode(given, doseq=True)}" if given else f"/v1/{path}"


class Channel:
    """A transport that reads replies, raises the service's errors, and retries where that is safe."""

    def __init__(self, transport: Transport, retries: int) -> None:
        self.transport, self._retries = transport, retries

    def call(
        self,
        method: str,
        target: str,
        body: bytes | IO[bytes] = b"",
        once: bool = False,
        formats: Formats = (),
    ) -> Any:
        return self.exchange(method, target, body, once, formats)[1]

    def exchange(
        self,
        method: str,
        target: str,
        body: bytes | IO[bytes] = b"",
        once: bool = False,
        formats: Formats = (),
    ) -> tuple[int, Any]:
        """A request to be run only `once` is sent again only if it is known not to have run."""
        unsure = False
        for attempt in itertools.count():
            asked = 0.0
            try:
                reply = self.transport.exchange(method, target, body, once, formats)
                # An earlier try has deleted it.
                if reply.status == 404 and unsure and method == "DELETE":
                    return reply.status, None
                return reply.status, document_in(reply)
            except TimeoutError:
                # The server may only be busy with this request, which would take as long again.
                raise error_for("no_reply", "no reply came within the client's `timeout`") from None
            except OSError as failure:
                error: SrgradError = error_for("unreachable", str(failure) or type(failure).__name__)
                unsure |= not isinstance(failure, NotSent)
            except Unavailable as refusal:
                error, asked = refusal, pause_asked(reply)
                unsure |= error.code not in ("overloaded", "request_timeout")
            if attempt >= self._retries or (once and unsure) or asked > _LONGEST_ASKED:
                break
            time.sleep(
                asked + min(_FIRST_WAIT * 2 ** min(attempt, 10), _LONGEST_WAIT) * _jitter.uniform(0.5, 1)
            )
        raise error
