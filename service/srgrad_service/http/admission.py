"""Who a request is from, and whether they may use what its path names.

Every route below a dataset or a job is guarded here, before its body is read. What is another key's gets the
very answer of what does not exist.
"""

import hmac
from functools import partial

from starlette.types import Scope

from srgrad_service.access.keys import MAIN
from srgrad_service.http.callers import CALLER, Caller
from srgrad_service.http.origins import Origins
from srgrad_service.http.queues import Queues
from srgrad_service.service import Service
from srgrad_service.wire.errors import DatasetNotFound, Forbidden, JobNotFound, Unauthorized

_OPEN = ("/healthz", "/readyz")


def _main_caller(scope: Scope, headers: dict[bytes, bytes]) -> Caller:
    """Clients that share the main key, or have none, trust each other and may say who they are."""
    if client := headers.get(b"srgrad-client"):
        return Caller(MAIN, client)
    return Caller(MAIN, headers.get(b"x-forwarded-for") or (scope.get("client") or [None])[0], crowd=True)


class Admission:
    """Checks a request's key or, on a server without one, its origin."""

    def __init__(self, service: Service, queues: Queues) -> None:
        settings, self._service, self._light = service.settings, service, queues.light
        self._origins = Origins(settings)
        self._key = settings.api_key.get_secret_value().encode() if settings.api_key else None

    async def admit(self, scope: Scope) -> None:
        """Set the request's caller, or raise its refusal."""
        if scope["path"] in _OPEN:
            return
        headers = dict(scope["headers"])
        CALLER.set(_main_caller(scope, headers))
        if self._key is None:
            if objection := self._origins.objection(headers.get(b"origin"), headers.get(b"host")):
                raise Forbidden(objection)
            return
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        key, keys = key.strip() if scheme.lower() == b"bearer" else b"", self._service.keys
        if hmac.compare_digest(key, self._key):
            return
        # Until its key is known, a request takes its turn with all such others, whoever it says it is.
        CALLER.set(Caller(MAIN, None))
        if not (owner := key and (keys.in_hand(key) or await self._light.run(partial(keys.find, key)))):
            raise Unauthorized("send the header Authorization: Bearer KEY")
        CALLER.set(Caller(owner, owner))
        await self._require_its_own(owner, *[*scope["path"].split("/"), "", ""][1:4])

    async def _require_its_own(self, owner: str, top: str, kind: str, id: str) -> None:
        claims, jobs = self._service.claims, self._service.jobs
        if top == "metrics" or kind == "keys":
            raise Forbidden("only SRGRAD_API_KEY may use this route")
        unseen = kind == "datasets" and id and not claims.in_hand(owner, id)
        if unseen and not await self._light.run(partial(claims.sees, owner, id)):
            raise DatasetNotFound.of(id)
        if kind == "jobs" and id and await self._light.run(partial(jobs.owner_of, id)) != owner:
            raise JobNotFound.of(id)
