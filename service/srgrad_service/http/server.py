"""Starting the workers, after everything that can be checked or prepared once has been."""

import logging
import logging.config
import os
import resource
import socket
import ssl
import tempfile
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from srgrad_engine.backends.gpu.device import require_bindings
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.native.warming import warm_kernels
from srgrad_service.http.origins import on_loopback_alone
from srgrad_service.http.supervising import run_workers
from srgrad_service.settings import Settings
from srgrad_service.stores.opening import open_store

# Longer than the idle time of clients and proxies, so that they are the ones to close a connection.
_KEEP_ALIVE = 620
# Each connection is an open file. Shells allow 256 or 1,024 by default, and macOS grants no more than this.
_OPEN_FILES = 10_240
_log = logging.getLogger(__name__)


def _logging(level: str) -> dict[str, Any]:
    """One JSON object a line, on standard error."""
    formatter = {
        "()": "pythonjsonlogger.json.JsonFormatter",
        "fmt": "%(levelname)s %(name)s %(process)d %(message)s",
        "rename_fields": {"levelname": "level", "name": "logger", "process": "pid"},
        "reserved_attrs": [*vars(logging.makeLogRecord({})), "color_message"],
        "timestamp": True,
    }
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": formatter},
        "handlers": {"json": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["json"], "level": "WARNING"},
        "loggers": {
            name: {"level": level.upper()} for name in ("srgrad_service", "srgrad_engine", "uvicorn")
        },
    }


def _check(settings: Settings) -> None:
    for setting, module in (("dask_scheduler", "distributed"), ("columns_url", "fsspec")):
        if getattr(settings, setting) and not find_spec(module):
            raise InvalidRequest(f"SRGRAD_{setting.upper()} needs the extra: pip install 'srgrad[cluster]'")
    _check_the_certificate(settings)
    if settings.gpu:
        require_bindings(settings.gpu)
    open_store(settings).close()
    tempfile.TemporaryFile(dir=settings.data_dir).close()
    _listen(settings).close()


def _listen(settings: Settings) -> socket.socket:
    family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
    return socket.create_server(address, family=family, dualstack_ipv6=family == socket.AF_INET6)


def _check_the_certificate(settings: Settings) -> None:
    if settings.tls_key and not settings.tls_cert:
        raise InvalidRequest("--tls-key needs --tls-cert")
    try:
        if settings.tls_cert:
            # With an empty password, an encrypted key is refused and nothing prompts for one.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_cert, settings.tls_key, "")
    except OSError as error:
        raise InvalidRequest(
            f"--tls-cert and --tls-key must be PEM files of a certificate and its unencrypted key: {error}"
        ) from None


def _require_a_key_beyond_loopback(settings: Settings) -> None:
    if settings.api_key is None and not settings.open and not on_loopback_alone(settings):
        raise InvalidRequest(
            f"others can reach {settings.published_at or settings.host}, and could read and delete every"
            " dataset; set SRGRAD_API_KEY, or give --open (SRGRAD_OPEN=true) to serve them without a key"
        )


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def serve(flags: Mapping[str, object]) -> None:
    """Workers read their settings from the environment, so the flags are put there."""
    os.environ.update(
        {f"SRGRAD_{name.upper()}": str(value) for name, value in flags.items() if value is not None}
    )
    # Kernels have their own threads, and LAPACK's would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    settings = Settings()
    logging.config.dictConfig(_logging(settings.log_level))
    _require_a_key_beyond_loopback(settings)
    _check(settings)
    _allow_many_connections()
    warm_kernels()
    with tempfile.TemporaryDirectory(prefix="srgrad-") as run_dir, _listen(settings) as listener:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = run_dir
        host, port, *_ = listener.getsockname()
        scheme = "https" if settings.tls_cert else "http"
        _log.info("serving on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
        run_workers(
            listener,
            settings.workers,
            supervised=bool(settings.gpu),
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            lifespan="on",
            ws="none",
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=_logging(settings.log_level),
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
