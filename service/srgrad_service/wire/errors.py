"""The refusals that only a service can make, and how any refusal is written on the wire."""

from srgrad_engine.errors import InvalidExpression, Refusal, quoted
from srgrad_service.wire.replies import Error


class Unauthorized(Refusal):
    """The API key is missing or wrong."""

    code = "unauthorized"


class Forbidden(Refusal):
    """The route is for the main key alone, or a web page of another site has made the request."""

    code = "forbidden"


class RequestTimeout(Refusal):
    """The body has stopped arriving."""

    code = "request_timeout"


class DatasetNotFound(Refusal):
    """No dataset has this id."""

    code = "dataset_not_found"

    @classmethod
    def of(cls, dataset: str) -> "DatasetNotFound":
        return cls(f"there is no dataset {quoted(dataset)}; register it with POST /v1/datasets")


class TreeNotFound(Refusal):
    """No tree of the dataset has this id."""

    code = "tree_not_found"


class CategoryNotFound(Refusal):
    """The dataset has no category of that name."""

    code = "category_not_found"


class JobNotFound(Refusal):
    """No job has this id."""

    code = "job_not_found"

    @classmethod
    def of(cls, job: str) -> "JobNotFound":
        return cls(f"there is no job {quoted(job)}, or its results have expired")


class KeyNotFound(Refusal):
    """No key has this name."""

    code = "key_not_found"


class Unavailable(Refusal):
    """Nothing is wrong with the request, which may succeed later."""


class Overloaded(Unavailable):
    """Too much work is waiting already."""

    code = "overloaded"


class StoreUnavailable(Unavailable):
    """The store or the column files cannot be reached."""

    code = "store_unavailable"


class StoreFull(StoreUnavailable):
    """The store takes nothing more, but can still be read and cleared."""


class ColumnsMissing(StoreUnavailable):
    """A dataset's file is gone or damaged."""


class WorkerLost(Refusal):
    """A chunk of a job has ended each process that ran it."""

    code = "worker_lost"

    def __init__(self, chunk: str = "a chunk") -> None:
        super().__init__(f"each worker that ran {chunk} died, perhaps for want of memory")


def describe(refusal: Refusal) -> Error:
    # JSON text can spell half of a surrogate pair, which UTF-8 cannot carry back.
    error = Error(code=refusal.code, detail=str(refusal).encode(errors="backslashreplace").decode())
    if isinstance(refusal, InvalidExpression) and refusal.position is not None:
        error["position"] = refusal.position
    return error
