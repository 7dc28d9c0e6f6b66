"""Between bytes and bodies. A request that is not valid gets a message that names the field at fault."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ValidationError

from srgrad_engine.errors import InvalidExpression, InvalidRequest, InvalidTheta, Refusal, TooLarge, quoted
from srgrad_engine.parsing.vocabulary import nearest
from srgrad_service.wire.large_json import read_in_pieces
from srgrad_service.wire.results import Results

Model = TypeVar("Model", bound=BaseModel)

_MOST_ERRORS = 1000
# Of `decoded_bytes`. Reading so much takes about a tenth of a second.
_LARGE = 150 << 20


@contextmanager
def reading_json() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InvalidRequest(
            "the JSON is nested too deeply; send a deep tree as text or as a postfix list"
        ) from None
    except ValueError as error:
        raise InvalidRequest(f"the body is not valid JSON: {error}") from None


def decoded_bytes(parts: Iterable[bytes | bytearray]) -> int:
    """About the most memory that JSON takes as Python's values: for its text, entries and containers."""
    return sum(
        3 * len(part) + 56 * part.count(b",") + 100 * part.count(b"[") + 250 * part.count(b"{")
        for part in parts
    )


def _read(text: bytes | bytearray) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # Python's reader is slower, but lets NaN through, so that the field that holds it can be named.
        return json.loads(text)


def parsed(body: bytes | bytearray) -> Any:
    with reading_json():
        is_large = len(body) > _LARGE // 100 and decoded_bytes([body]) > _LARGE
        return read_in_pieces(body, _read) if is_large else _read(body)


def require_few_items(count: int, most_items: int) -> None:
    if count > most_items:
        raise TooLarge(f"this route takes {most_items:,} items, not {count:,}; send them in parts")


def decode(model: type[Model], body: bytes | bytearray, most_items: int) -> Model:
    document = parsed(body)
    items = document.get("items") if isinstance(document, dict) else None
    require_few_items(len(items) if isinstance(items, list) else 0, most_items)
    return validated(model, document)


def document_of(reply: Any) -> Any:
    return {"results": reply.objects()} if isinstance(reply, Results) else reply


def encode(reply: object) -> bytes:
    """Write a reply as strict JSON, in which a number that is not finite is null."""
    return orjson.dumps(document_of(reply), option=orjson.OPT_SERIALIZE_NUMPY)


def validated(model: type[Model], document: object) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        if error.error_count() > _MOST_ERRORS:
            raise InvalidRequest(f"{error.error_count():,} fields are unknown or wrong") from None
        raise refusal_for(error.errors(include_url=False), list(model.model_fields)) from None


def refusal_for(errors: Sequence[Mapping[str, Any]], fields: Sequence[str] = ()) -> Refusal:
    error = min(errors, key=lambda error: error["type"] != "extra_forbidden")
    # pydantic puts the branch of a union, in brackets, among the field names.
    path = [part for part in error["loc"] if "[" not in str(part)]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in path).lstrip(".")
    if error["type"] == "extra_forbidden":
        return InvalidRequest(f"unknown field {quoted(place)}{nearest(place, fields)}")
    if not path and error["type"] == "model_type":
        return InvalidRequest(f"expected a JSON object, not {quoted(error['input'])}")
    if path[:1] == ["expression"] and error["type"] != "missing":
        return InvalidExpression("`expression` must be text, a nested tree or a postfix list")
    message = error["msg"].removeprefix("Value error, ")
    shown = "" if isinstance(error["input"], dict | list) else f", not {quoted(error['input'])}"
    kind = InvalidTheta if path[:1] == ["theta"] else InvalidRequest
    return kind(f"{place}: {message[0].lower()}{message[1:]}{shown}".removeprefix(": "))
