"""The way in."""

import os
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from srgrad._channel import Channel, encode, target
from srgrad._dataset import Dataset
from srgrad._errors import DeadlineExceeded, Unavailable, error_for
from srgrad._job import Job
from srgrad._transport import HttpTransport

_PAGE = 1000


class Client:
    """A connection to a service, which threads and processes may share.

    `api_key` defaults to SRGRAD_API_KEY. A request that meets an outage is sent again up to `retries` times,
    with growing pauses. `timeout` is the longest silence on a connection, in seconds; a request that passes
    it is not sent again. A pickled client holds an `api_key` that it was given, but not the variable's.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        retries: int = 8,
        timeout: float = 600,
    ) -> None:
        self._channel = Channel(HttpTransport(url, api_key, timeout), retries)

    @classmethod
    def local(cls, data_dir: str | os.PathLike[str] | None = None) -> Self:
        """Run the service inside this process. Without a `data_dir`, its datasets end with the client."""
        local = next(iter(entry_points(group="srgrad.transports", name="local")), None)
        if local is None:
            raise error_for(
                "unreachable",
                "Client.local() needs the whole of srgrad, and only its client is installed;"
                " install srgrad, or give Client() a server's URL",
            )
        client = cls()
        client._channel = Channel(local.load()(data_dir), retries=0)
        return client

    def register(
        self,
        data: Any,
        y: ArrayLike | None = None,
        *,
        target: str | Sequence[str] | None = None,
        features: Sequence[str] | None = None,
        categories: str | Sequence[str] | None = None,
        weights: str | ArrayLike | None = None,
        sigma: str | Sequence[str | None] | ArrayLike | None = None,
        missing: Literal["error", "drop"] | None = None,
        missing_marks: Sequence[str | float] | None = None,
        censored: bool | None = None,
        melt: str | None = None,
        date_format: str | None = None,
        separator: str | None = None,
        decimal: Literal[".", ","] | None = None,
        thousands: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        header: bool | None = None,
        skip: int | None = None,
        skip_end: int | None = None,
        shard_bytes: int | None = None,
    ) -> Dataset:
        """Store data in the service, and give the `Dataset` to ask questions on.

        `data` is an array, a pandas or Polars frame, a mapping of columns, or a file's path. Without `y` or
        `target`, the last column is the target unless the names say otherwise. `target` and `sigma` may list
        several columns, and `target=[]` is none. `categories` are columns of labels, and `melt` names one for
        the names of the columns that it stacks. With `censored`, a target such as "<0.3" is a limit. Data too
        large for one dataset is registered as shards, and `shard_bytes` asks for shards of about that size.
        """
        # Importing Arrow takes longer than many programs that never register anything.
        from srgrad._registration import register

        roles = {
            "target": target,
            "features": features,
            "categories": [categories] if isinstance(categories, str) else categories,
            "weights": weights,
            "sigma": sigma,
            "missing": missing,
            "missing_marks": missing_marks,
            "censored": censored,
            "melt": melt,
            "date_format": date_format,
        }
        layout = {
            "separator": separator,
            "decimal": decimal,
            "thousands": thousands,
            "encoding": encoding,
            "sheet": sheet,
            "header": header,
            "skip": skip,
            "skip_end": skip_end,
        }
        return Dataset(self._channel, register(self._channel, data, y, roles | layout, shard_bytes))

    def join(self, shards: Iterable[str]) -> Dataset:
        """Make one dataset of the rows of the datasets with these ids, in order, without copying them."""
        return Dataset(
            self._channel, self._channel.call("POST", target("datasets"), encode({"shards": list(shards)}))
        )

    def dataset(self, id: str) -> Dataset:
        """Find the registered dataset with this id."""
        return Dataset(self._channel, self._channel.call("GET", target("datasets", id)))

    def datasets(self) -> list[Dataset]:
        """List all the registered datasets."""
        found: list[Dataset] = []
        while page := self._channel.call("GET", target("datasets", offset=len(found), limit=_PAGE))[
            "datasets"
        ]:
            found += (Dataset(self._channel, reply) for reply in page)
        return found

    def job(self, id: str, *more: str) -> Job:
        """Give the job with this id. Several ids, as in `Job.ids`, are presented as one job."""
        return Job(self._channel, [id, *more])

    def jobs(self) -> list[Job]:
        """List all the jobs that the service still keeps, newest first."""
        found: list[Job] = []
        while page := self._channel.call("GET", target("jobs", offset=len(found), limit=_PAGE))["jobs"]:
            found += (Job(self._channel, [reply["id"]]) for reply in page)
        return found

    def create_key(self, name: str) -> str:
        """Make a key, which has datasets and jobs of its own. This and the next two need the main key."""
        return str(self._channel.call("POST", target("keys"), encode({"name": name}), once=True)["key"])

    def keys(self) -> list[dict[str, Any]]:
        """List each key's `name`, when it was `created`, and its `datasets`, `stored_bytes` and `jobs`."""
        return list(self._channel.call("GET", target("keys"))["keys"])

    def revoke_key(self, name: str) -> None:
        """Stop a key from working. Its data stays, for the main key to read or purge."""
        self._channel.call("DELETE", target("keys", name))

    def ready(self) -> bool:
        """Say whether the service would serve a request now."""
        try:
            Channel(self._channel.transport, retries=0).call("GET", "/readyz", once=True)
        except (Unavailable, DeadlineExceeded):
            return False
        return True

    def close(self) -> None:
        """Close the connections or, for a local client, stop its service."""
        self._channel.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
