"""The client for asyncio. Each method runs its blocking twin on a thread, so nothing is written twice."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import numpy as np

from srgrad._channel import encode
from srgrad._client import Client
from srgrad._dataset import Dataset, Description
from srgrad._job import Job
from srgrad._merging import Merger
from srgrad._operators import Operators
from srgrad._options import EvaluateOptions, FitOptions, Theta, on_the_wire
from srgrad._results import Evaluation, Fit, floats

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Wrapped = TypeVar("Wrapped")

_THREADS = 32
_POLL = 0.1


class _Helpers:
    """The threads and the merger of one client. A copy in another process makes its own."""

    def __init__(self) -> None:
        self.threads, self.merger = ThreadPoolExecutor(_THREADS, "srgrad-client"), Merger()
        self._owner = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Helpers, ()

    def here(self) -> Self:
        if self._owner != os.getpid():
            vars(self).update(vars(_Helpers()))
        return self


class _Twin:
    """The asyncio form of an object, whose methods it runs on threads."""

    def __init__(self, blocking: Any, helpers: _Helpers) -> None:
        self._blocking, self._helpers = blocking, helpers

    async def _run(self, method: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
        work = partial(method, self._blocking, *arguments, **options)
        return await asyncio.get_running_loop().run_in_executor(self._helpers.here().threads, work)


def _twin(
    method: Callable[Concatenate[Any, Arguments], Result], wrap: Callable[[_Twin, Result], Wrapped]
) -> Callable[Concatenate[_Twin, Arguments], Coroutine[Any, Any, Wrapped]]:
    @wraps(method)
    async def twin(self: _Twin, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Wrapped:
        return wrap(self, await self._run(method, *arguments, **options))

    return twin


def _same(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[_Twin, Arguments], Coroutine[Any, Any, Result]]:
    return _twin(method, lambda _, result: result)


class AsyncJob(_Twin):
    """A `Job` for asyncio."""

    def __init__(self, owner: _Twin, job: Job) -> None:
        super().__init__(job, owner._helpers)
        self.ids = job.ids

    progress = _same(Job.progress)
    results = _same(Job.results)
    cancel = _same(Job.cancel)

    async def wait(self) -> list[Any]:
        """Wait until the job is done, and give all its results. Raises if it fails or is cancelled."""
        while (await self.progress()).state in ("queued", "running"):
            await asyncio.sleep(_POLL)
        return await self._run(Job.wait)


class AsyncDataset(Description, _Twin):
    """A `Dataset` for asyncio. Concurrent calls of `evaluate` or `fit` with equal options become batches."""

    def __init__(self, owner: _Twin, dataset: Dataset) -> None:
        Description.__init__(self, dataset._reply)
        _Twin.__init__(self, dataset, owner._helpers)

    async def _merged(
        self, route: str, batch: Callable[..., Any], expression: object, theta: Theta | None, options: Any
    ) -> Any:
        # What cannot be sent must fail here, and not in a batch with other callers' items.
        encode(self._blocking._requests.written(route, expression, theta, options).own)
        kind = (
            self.id,
            batch,
            encode(
                on_the_wire(options, self.rows) | Operators(options.get("functions"), self.features).field
            ),
        )
        return await self._helpers.here().merger.call(
            kind, partial(self._run, batch, **options), expression, theta
        )

    async def evaluate(
        self, expression: object, theta: Theta | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        """As `Dataset.evaluate`. Concurrent calls with equal options are sent as one batch."""
        if options.get("timeout") is not None:
            return await self._run(Dataset.evaluate, expression, theta, **options)
        result: Evaluation = await self._merged(
            "evaluate", Dataset.evaluate_batch, expression, theta, options
        )
        return result

    async def fit(self, expression: object, theta: Theta | None = None, **options: Unpack[FitOptions]) -> Fit:
        """As `Dataset.fit`. Concurrent calls with starts and equal options are sent as one batch."""
        unstarted = (
            theta is None
            or np.isnan(floats(list(theta.values()) if isinstance(theta, Mapping) else theta)).any()
        )
        # The items of a batch share one deadline, so a call that has its own or may take long is sent alone.
        if unstarted or options.get("search") == "global" or options.get("timeout") is not None:
            return await self._run(Dataset.fit, expression, theta, **options)
        result: Fit = await self._merged(
            "fit", Dataset.fit_batch, expression, theta, {**options, "formula": True}
        )
        return result

    compile = _same(Dataset.compile)
    tree = _same(Dataset.tree)
    evaluate_batch = _same(Dataset.evaluate_batch)
    fit_batch = _same(Dataset.fit_batch)
    fit_groups = _same(Dataset.fit_groups)
    simplify = _same(Dataset.simplify)
    labels = _same(Dataset.labels)
    predict = _same(Dataset.predict)
    predict_batch = _same(Dataset.predict_batch)
    targets = _same(Dataset.targets)
    observations = _same(Dataset.observations)
    derivatives = _same(Dataset.derivatives)
    report = _same(Dataset.report)
    report_batch = _same(Dataset.report_batch)
    compare = _same(Dataset.compare)
    submit = _twin(Dataset.submit, AsyncJob)
    delete = _same(Dataset.delete)


class AsyncClient(_Twin):
    """A `Client` for asyncio."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        retries: int = 8,
        timeout: float = 600,
    ) -> None:
        client = Client(url, api_key=api_key, retries=retries, timeout=timeout)
        super().__init__(client, _Helpers())

    @classmethod
    def local(cls, data_dir: str | os.PathLike[str] | None = None) -> Self:
        """Run the service inside this process, as `Client.local` does."""
        client = cls()
        client._blocking = Client.local(data_dir)
        return client

    register = _twin(Client.register, AsyncDataset)
    join = _twin(Client.join, AsyncDataset)
    dataset = _twin(Client.dataset, AsyncDataset)
    datasets = _twin(
        Client.datasets, lambda owner, found: [AsyncDataset(owner, dataset) for dataset in found]
    )
    jobs = _twin(Client.jobs, lambda owner, found: [AsyncJob(owner, job) for job in found])
    create_key = _same(Client.create_key)
    keys = _same(Client.keys)
    revoke_key = _same(Client.revoke_key)
    ready = _same(Client.ready)

    def job(self, id: str, *more: str) -> AsyncJob:
        """Give the job with this id. Several ids, as in `AsyncJob.ids`, are presented as one job."""
        return AsyncJob(self, self._blocking.job(id, *more))

    async def close(self) -> None:
        """Close the connections and end the client's threads."""
        await self._run(Client.close)
        self._helpers.here().threads.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
