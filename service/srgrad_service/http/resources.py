"""The routes of datasets, trees and jobs that compute nothing."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from fastapi import FastAPI, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from srgrad_engine.deadline import Deadline
from srgrad_service.access.keys import MAIN
from srgrad_service.datasets.catalog import describe_dataset
from srgrad_service.datasets.intake.formats import unpacked, unpacking_seconds
from srgrad_service.http import examples
from srgrad_service.http.bodies import body_parts
from srgrad_service.http.callers import CALLER
from srgrad_service.http.examples import CategoryName, DatasetId, JobId, TreeId
from srgrad_service.http.queues import Queues
from srgrad_service.operations.context import A_WAIT, Prepared
from srgrad_service.operations.groups import read_category
from srgrad_service.operations.trees import read_tree
from srgrad_service.service import Service
from srgrad_service.wire.arrow import MEDIA_TYPE
from srgrad_service.wire.arrow.writing import encode_objects
from srgrad_service.wire.codecs import is_arrow
from srgrad_service.wire.decoding import parsed
from srgrad_service.wire.errors import Forbidden
from srgrad_service.wire.replies import (
    CategoryReply,
    DatasetPage,
    DatasetReply,
    JobPage,
    JobReply,
    JobResults,
    TreeReply,
)
from srgrad_service.wire.requests import Count, FileOptions

_LONGEST_WAIT_OF_AN_UPLOAD = 300
_JSON = "application/json"
_Purge = Annotated[bool, Query(description="Also remove the job and its results.")]
_ForAll = Annotated[bool, Query(description="With SRGRAD_API_KEY: delete it for every key that has it.")]


def _owner() -> str:
    return CALLER.get().owner


class Paging(BaseModel):
    """Which part of a long list to give."""

    model_config = ConfigDict(extra="forbid")

    offset: Annotated[Count, Field(description="How many entries to skip.")] = 0
    limit: Annotated[Count, Field(ge=1, description="The most entries to give.")] = 1000


def _upload_schema() -> dict[str, Any]:
    file = {
        "type": "string",
        "format": "binary",
        "description": "CSV, TSV, either gzipped, .xlsx, Parquet, Arrow or .npy",
    }
    content = {
        _JSON: {"schema": {"$ref": "#/components/schemas/DatasetBody"}, "example": examples.DATASET},
        "application/octet-stream": {"schema": file},
    }
    return {"requestBody": {"required": True, "content": content}}


def add_dataset_routes(app: FastAPI, service: Service, queues: Queues) -> None:
    catalog, settings = service.catalog, service.settings

    def registration(owner: str, upload: Path, options: FileOptions) -> Prepared:
        plain, seconds, memory = unpacked(upload, settings)
        return Prepared(seconds, partial(catalog.register, owner, plain, options), memory)

    @app.post(
        "/v1/datasets",
        summary="Register a dataset",
        status_code=201,
        responses={200: {"description": "The dataset was known", "model": DatasetReply}},
        openapi_extra=_upload_schema(),
        tags=["datasets"],
    )
    async def register(
        request: Request, response: Response, options: Annotated[FileOptions, Query()]
    ) -> DatasetReply:
        with service.backends.columns.scratch() as folder:
            upload = folder / "upload"
            with upload.open("wb") as file:
                limits = settings.max_dataset_bytes, settings.read_timeout
                async for part in body_parts(request.scope, request.receive, *limits):
                    file.write(part)
            outcome: Any = Prepared(
                unpacking_seconds(upload), partial(registration, _owner(), upload, options)
            )
            while isinstance(outcome, Prepared):
                outcome = await queues.placed(outcome, _LONGEST_WAIT_OF_AN_UPLOAD)
            reply, new = cast("tuple[DatasetReply, bool]", outcome)
        response.status_code = 201 if new else 200
        return reply

    @app.get("/v1/datasets", summary="List the datasets, in the order of their ids", tags=["datasets"])
    async def list_datasets(page: Annotated[Paging, Query()]) -> DatasetPage:
        return await queues.light.run(partial(catalog.page, _owner(), page.offset, page.limit))

    @app.get("/v1/datasets/{dataset}", summary="Read a dataset's description", tags=["datasets"])
    async def read_dataset(dataset: DatasetId) -> DatasetReply:
        return describe_dataset(await queues.light.run(partial(catalog.read, dataset)))

    @app.delete("/v1/datasets/{dataset}", summary="Delete a dataset", status_code=204, tags=["datasets"])
    async def delete_dataset(dataset: DatasetId, purge: _ForAll = False) -> None:
        if purge and _owner() != MAIN:
            raise Forbidden("only SRGRAD_API_KEY may purge a dataset")
        await queues.light.run(partial(catalog.delete, _owner(), dataset, purge))

    @app.get(
        "/v1/datasets/{dataset}/trees/{tree}",
        summary="Read a tree back",
        response_model=TreeReply,
        tags=["compute"],
    )
    async def get_tree(dataset: DatasetId, tree: TreeId) -> Response:
        prepare = partial(service.prepare, _owner(), dataset, read_tree, tree, Deadline())
        reply = await queues.light.run(lambda: prepare().run())
        return Response(reply, media_type=_JSON)

    @app.get(
        "/v1/datasets/{dataset}/categories/{name:path}",
        summary="A category's labels, and the rows of each",
        response_model=CategoryReply,
        tags=["datasets"],
    )
    async def get_category(request: Request, dataset: DatasetId, name: CategoryName) -> Response:
        await request.receive()
        deadline = Deadline(settings.timeout)
        first = Prepared(A_WAIT, partial(service.prepare, _owner(), dataset, read_category, name, deadline))
        reply = await queues.run(first, deadline, request.receive)
        return Response(reply, media_type=_JSON)


def add_job_routes(app: FastAPI, service: Service, queues: Queues) -> None:
    jobs = service.jobs

    @app.get("/v1/jobs", summary="List the jobs, newest first", tags=["jobs"])
    async def list_jobs(page: Annotated[Paging, Query()]) -> JobPage:
        return await queues.light.run(partial(jobs.page, _owner(), page.offset, page.limit))

    @app.get("/v1/jobs/{job}", summary="A job's progress", tags=["jobs"])
    async def read_job(job: JobId) -> JobReply:
        return await queues.light.run(partial(jobs.status, job))

    @app.get(
        "/v1/jobs/{job}/results",
        summary="A page of results",
        response_model=JobResults,
        responses={200: {"content": {MEDIA_TYPE: examples.ARROW_CONTENT}}},
        tags=["jobs"],
    )
    async def job_results(request: Request, job: JobId, page: Annotated[Paging, Query()]) -> Response:
        reply = await queues.light.run(partial(jobs.results, job, page.offset, page.limit))
        if not is_arrow(request.headers.get("accept", "").encode("latin-1")):
            return Response(reply, media_type=_JSON)
        stream = await queues.light.run(lambda: encode_objects(JobResults, parsed(reply)["results"]))
        return Response(stream, media_type=MEDIA_TYPE)

    @app.delete(
        "/v1/jobs/{job}", summary="Cancel a job; its finished results stay unless it is purged", tags=["jobs"]
    )
    async def cancel_job(job: JobId, purge: _Purge = False) -> JobReply:
        return await queues.light.run(partial(jobs.cancel, job, purge))
