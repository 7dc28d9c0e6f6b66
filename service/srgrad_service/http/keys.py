"""The routes of keys, which `Admission` keeps for the main one."""

from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Path, Request, Response

from srgrad_service.http.bodies import small_body
from srgrad_service.http.queues import Queues
from srgrad_service.service import Service
from srgrad_service.wire.decoding import parsed, validated
from srgrad_service.wire.errors import Forbidden
from srgrad_service.wire.replies import KeyList, NewKey
from srgrad_service.wire.requests import KeyRequest

_LONGEST_BODY = 1024
_Name = Annotated[str, Path(description="From POST /v1/keys", openapi_examples={"example": {"value": "ada"}})]


def add_key_routes(app: FastAPI, service: Service, queues: Queues) -> None:
    async def require_a_main_key() -> None:
        if service.settings.api_key is None:
            raise Forbidden(
                "this server has no keys; start it with SRGRAD_API_KEY, which can then make others"
            )

    shared: dict[str, Any] = {"tags": ["keys"], "dependencies": [Depends(require_a_main_key)]}
    content = {
        "application/json": {
            "schema": {"$ref": "#/components/schemas/KeyRequest"},
            "example": {"name": "ada"},
        }
    }

    @app.post(
        "/v1/keys",
        summary="Make a key",
        status_code=201,
        openapi_extra={"requestBody": {"required": True, "content": content}},
        **shared,
    )
    async def create_key(request: Request, response: Response) -> NewKey:
        body = await small_body(request.scope, request.receive, _LONGEST_BODY, service.settings.read_timeout)
        name = validated(KeyRequest, parsed(body)).name
        response.headers["Cache-Control"] = "no-store"
        return NewKey(name=name, key=await queues.light.run(partial(service.keys.create, name)))

    @app.get("/v1/keys", summary="List the keys, with their use", **shared)
    async def list_keys() -> KeyList:
        return KeyList(keys=await queues.light.run(service.uses))

    @app.delete("/v1/keys/{key_name}", summary="Revoke a key; its data stays", status_code=204, **shared)
    async def revoke_key(key_name: _Name) -> None:
        await queues.light.run(partial(service.keys.revoke, key_name))
