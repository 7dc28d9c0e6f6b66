"""The refusals that only a service can make, and how any refusal is written on the wire."""

from srgrad.wire.replies import Error
from srgrad_engine.errors import InvalidExpression, Refusal


class Unauthorized(Refusal):
    code = "unauthorized"


class DatasetNotFound(Refusal):
    code = "dataset_not_found"


class TreeNotFound(Refusal):
    code = "tree_not_found"


class JobNotFound(Refusal):
    code = "job_not_found"


class Unavailable(Refusal):
    """Nothing is wrong with the request, which may succeed later."""


class Overloaded(Unavailable):
    code = "overloaded"


class StoreUnavailable(Unavailable):
    code = "store_unavailable"


def describe(refusal: Refusal) -> Error:
    # JSON text can spell half of a surrogate pair, which UTF-8 cannot carry back.
    error = Error(code=refusal.code, detail=str(refusal).encode(errors="backslashreplace").decode())
    if isinstance(refusal, InvalidExpression) and refusal.position is not None:
        error["position"] = refusal.position
    return error
