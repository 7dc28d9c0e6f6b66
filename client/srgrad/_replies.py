"""What a reply means, whether the service sent it or a gateway in front of it did."""

import gzip
import time
import zlib
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from srgrad._arrow import MEDIA_TYPE, document_of
from srgrad._errors import KINDS, SrgradError, error_for, error_from
from srgrad._transport import Reply

# What a status means when it comes without one of the service's codes.
_CODES = {
    401: "unauthorized",
    403: "forbidden",
    408: "request_timeout",
    413: "too_large",
    429: "overloaded",
    502: "unreachable",
    503: "unreachable",
    504: "deadline",
}


def document_in(reply: Reply) -> Any:
    """Read a successful reply, in JSON or Arrow. Any other raises the error that it stands for."""
    if reply.status == 204:
        return None
    if reply.status >= 300 or not reply.headers.get("content-type", "").startswith(
        ("application/json", MEDIA_TYPE)
    ):
        raise _error(reply)
    try:
        return _parsed(reply)
    except ValueError as error:
        raise error_for("unreachable", f"the reply is cut short or damaged: {error}") from None


def _parsed(reply: Reply) -> Any:
    read = document_of if reply.headers.get("content-type", "").startswith(MEDIA_TYPE) else orjson.loads
    if reply.headers.get("content-encoding", "").lower() not in ("gzip", "x-gzip"):
        return read(reply.body)
    try:
        return read(gzip.decompress(reply.body))
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(error) from error


def _error(reply: Reply) -> SrgradError:
    said: dict[str, Any] = {}
    with suppress(ValueError):
        said = body if isinstance(body := _parsed(reply), dict) else {}
    code, kind = said.get("code"), reply.headers.get("content-type", "")
    if (
        kind.startswith("application/problem+json")
        and isinstance(code, str)
        and isinstance(said.get("detail"), str)
        and (code in KINDS or reply.status not in _CODES)
    ):
        return error_from(said)
    words = next((said[name] for name in ("detail", "message", "title", "error") if said.get(name)), None)
    if "location" in reply.headers:
        words = f"it points to {reply.headers['location']}"
    detail = f"the server answered {reply.status} with {kind or 'no content'}, not as srgrad does"
    return error_for(
        _CODES.get(reply.status, "unexpected_reply"), f"{detail}: {words!s:.300}" if words else detail
    )


def pause_asked(reply: Reply) -> float:
    """The seconds of `Retry-After`, which is a number or a date."""
    text = reply.headers.get("retry-after", "")
    try:
        return (
            float(text) if text.isdecimal() else max(parsedate_to_datetime(text).timestamp() - time.time(), 0)
        )
    except (ValueError, OverflowError):
        return 0
