"""One tree of exceptions, chosen by the `code` of a reply."""

from collections.abc import Mapping
from typing import Any


class SrgradError(Exception):
    """Any refusal or failure. `code` is its stable name, and `position` its place in an expression."""

    def __init__(self, detail: str, code: str, position: int | None = None) -> None:
        super().__init__(detail, code, position)
        self.detail, self.code, self.position = detail, code, position

    def __str__(self) -> str:
        return self.detail


class InvalidRequest(SrgradError, ValueError):
    """The request is at fault, and would be refused again."""


class InvalidDataset(InvalidRequest):
    """The data cannot be read as a table of numbers."""


class InvalidExpression(InvalidRequest):
    """An expression cannot be read."""


class InvalidTheta(InvalidRequest):
    """A theta does not suit its model."""


class TooLarge(InvalidRequest):
    """The request is past one of the service's limits."""


class Unauthorized(SrgradError):
    """The key is missing, wrong or not the main one, or a server without one does not answer to this name."""


class NotFound(SrgradError, LookupError):
    """There is no such dataset, tree, job or key."""


class Unavailable(SrgradError):
    """The service could not be reached, or could not serve, through all the retries."""


class DeadlineExceeded(SrgradError):
    """The work did not end within its timeout, or no reply came within the client's."""


KINDS = {
    "invalid_request": InvalidRequest,
    "invalid_dataset": InvalidDataset,
    "invalid_expression": InvalidExpression,
    "invalid_theta": InvalidTheta,
    "too_large": TooLarge,
    "unauthorized": Unauthorized,
    "forbidden": Unauthorized,
    "request_timeout": Unavailable,
    "dataset_not_found": NotFound,
    "tree_not_found": NotFound,
    "category_not_found": NotFound,
    "job_not_found": NotFound,
    "key_not_found": NotFound,
    "overloaded": Unavailable,
    "store_unavailable": Unavailable,
    "device_unavailable": Unavailable,
    "unreachable": Unavailable,
    "deadline": DeadlineExceeded,
    "no_reply": DeadlineExceeded,
}


def error_for(code: str, detail: str, position: int | None = None) -> SrgradError:
    return KINDS.get(code, SrgradError)(detail, code, position)


def error_from(problem: Mapping[str, Any]) -> SrgradError:
    return error_for(problem["code"], problem["detail"], problem.get("position"))
