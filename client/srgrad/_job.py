"""A population that the service works through by itself."""

import time
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

from tqdm import tqdm

from srgrad._channel import Channel, target
from srgrad._errors import error_for, error_from
from srgrad._results import Evaluation, Fit, Origin, Progress, evaluation_from, fit_from

_PAGE = 5000
_LONGEST_POLL = 0.25


class Job:
    """A batch that runs in the background. `Dataset.submit` starts one, and `Client.job` finds it again."""

    def __init__(self, channel: Channel, ids: Sequence[str], origins: Sequence[Origin] = ()) -> None:
        self._channel, self.ids, self._origins = channel, list(ids), origins

    def __repr__(self) -> str:
        return f"<Job {' '.join(self.ids)}>"

    def _each(self, method: str, **query: object) -> list[Any]:
        return [self._channel.call(method, target("jobs", job, **query)) for job in self.ids]

    def progress(self) -> Progress:
        """Give the job's state, and how many of its items are done."""
        replies = self._each("GET")
        states = {reply["state"] for reply in replies}
        errors = [error_from(reply["error"]) for reply in replies if "error" in reply]
        return Progress(
            state="failed"
            if errors
            else "cancelled"
            if "cancelled" in states
            else states.pop()
            if len(states) == 1
            else "running",
            done=sum(reply["done"] for reply in replies),
            total=sum(reply["total"] for reply in replies),
            error=errors[0] if errors else None,
        )

    def results(self) -> list[Any]:
        """Give a `Fit` or an `Evaluation` for each item, in order, up to the first that is not finished."""
        results: list[Fit | Evaluation] = []
        for job in self._each("GET"):
            first = len(results)
            while len(results) - first < job["total"]:
                page = self._channel.call(
                    "GET", target("jobs", job["id"], "results", offset=len(results) - first, limit=_PAGE)
                )
                if not page["results"]:
                    return results
                origins = chain(self._origins[len(results) : len(results) + _PAGE], repeat(None))
                fitted = job["kind"] == "fit"
                results += (
                    map(fit_from, page["results"], origins)
                    if fitted
                    else map(evaluation_from, page["results"])
                )
        return results

    def wait(self, progress: bool = False) -> list[Any]:
        """Wait until the job is done, and give all its results. Raises if it fails or is cancelled.

        With `progress=True`, a bar shows how far it has got.
        """
        now, pause = self.progress(), 0.02
        with tqdm(total=now.total, initial=now.done, unit=" trees", disable=not progress) as bar:
            while now.state in ("queued", "running"):
                time.sleep(pause)
                now, pause = self.progress(), min(2 * pause, _LONGEST_POLL)
                bar.update(now.done - bar.n)
        if now.state != "done":
            raise now.error or error_for(
                "cancelled", f"the job was cancelled after {now.done:,} of {now.total:,} items"
            )
        return self.results()

    def cancel(self, purge: bool = False) -> None:
        """Stop the job. Its finished results stay, unless `purge` removes them with the job."""
        self._each("DELETE", purge=purge or None)
