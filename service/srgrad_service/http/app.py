"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from srgrad_service.http import problems
from srgrad_service.http.admission import Admission
from srgrad_service.http.compute import ComputeRoutes
from srgrad_service.http.gate import Gate
from srgrad_service.http.keys import add_key_routes
from srgrad_service.http.openapi import describe_for_generators
from srgrad_service.http.origins import listed
from srgrad_service.http.queues import Queues
from srgrad_service.http.resources import add_dataset_routes, add_job_routes
from srgrad_service.metrics import Storage
from srgrad_service.service import Service
from srgrad_service.wire.errors import StoreUnavailable
from srgrad_service.wire.replies import Health

_STATIC = "static-offline-docs"
_DESCRIPTION = (
    "Loss, gradient and fitted parameters of expression trees."
    " Run the example of `POST /v1/datasets` first: the other examples use its id."
)


def create_app(service: Service, described: bool = True) -> ASGIApp:
    """The service is closed when the application shuts down.

    One that nobody will ask for its OpenAPI document starts sooner if it is not `described`.
    """
    queues = Queues(service.settings, service.metrics)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(service.close)
        queues.close()

    app = FastAPIOffline(
        title="srgrad",
        version=version("srgrad"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        static_url=f"/{_STATIC}",
        lifespan=lifespan,
        responses=problems.RESPONSES,
        openapi_tags=[{"name": name} for name in ("datasets", "compute", "jobs", "keys", "health")],
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        servers=[{"url": "."}],
    )
    add_dataset_routes(app, service, queues)
    routes = ComputeRoutes(app, service, queues)
    if described:
        routes.describe()
    add_job_routes(app, service, queues)
    add_key_routes(app, service, queues)
    _add_health_routes(app, service)
    problems.handle_errors(app)
    describe_for_generators(app)
    _add_documentation(app)
    gate = Gate(routes, Admission(service, queues), service.settings, service.metrics)
    origins = listed(service.settings.allowed_origins)
    return CORSMiddleware(gate, origins, allow_methods=["*"], allow_headers=["*"]) if origins else gate


def _add_documentation(app: FastAPI) -> None:
    """Its addresses are relative, so that it works behind a proxy's prefix."""

    @app.get("/docs", include_in_schema=False)
    async def documentation() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="srgrad",
            swagger_js_url=f"{_STATIC}/swagger-ui-bundle.js",
            swagger_css_url=f"{_STATIC}/swagger-ui.css",
            swagger_favicon_url=f"{_STATIC}/favicon.png",
            swagger_ui_parameters={"validatorUrl": None},
        )


def _add_health_routes(app: FastAPI, service: Service) -> None:
    keyless: dict[str, Any] = {"tags": ["health"], "openapi_extra": {"security": []}}

    @app.get("/healthz", summary="The process lives", **keyless)
    async def health() -> Health:
        return Health(status="ok")

    @app.get("/readyz", summary="Kernels are loaded, and the store answers and has room", **keyless)
    async def ready() -> Health:
        if service.outage:
            raise StoreUnavailable(service.outage)
        return Health(status="ok")

    @app.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse, tags=["health"])
    def metrics() -> Response:
        storage = b""
        with suppress(StoreUnavailable):
            storage = Storage(service.uses()).text() if service.settings.api_key else storage
        return Response(service.metrics.text() + storage, media_type=CONTENT_TYPE_PLAIN_0_0_4)
