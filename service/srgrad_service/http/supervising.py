"""Running the web workers under uvicorn, and replacing one that dies or hangs."""

from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from srgrad_service.http.connection import Connection

_APP = "srgrad_service.http.worker:start"
# A worker answers the supervisor only when it has the GIL, and may first have to compile a damaged kernel.
_PATIENCE = 120


class _Supervisor(Multiprocess):
    """uvicorn's supervisor of worker processes, which also notices one that dies while it is asked."""

    def keep_subprocess_alive(self) -> None:
        # With the worker's end of its pipe open here too, one that dies before it answers looks
        # merely slow, and nothing is replaced nor any signal handled until patience runs out.
        for process in self.processes:
            process.child_conn.close()
        super().keep_subprocess_alive()


def run_workers(workers: int, supervised: bool, **options: Any) -> None:
    """The options are uvicorn's. A single worker runs in this process, unless it must be `supervised`."""
    options["http"] = Connection
    if workers == 1 and not supervised:
        uvicorn.run(_APP, factory=True, workers=1, **options)
        return
    config = uvicorn.Config(
        _APP, factory=True, workers=workers, timeout_worker_healthcheck=_PATIENCE, **options
    )
    _Supervisor(config, sockets=[config.bind_socket()]).run()
