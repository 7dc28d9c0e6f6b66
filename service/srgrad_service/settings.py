"""Every setting. Each is also the environment variable SRGRAD_ and its name in capitals."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

_MIB = 1 << 20


def require_supported_system() -> None:
    if not find_spec("fcntl"):
        raise OSError(
            "the service does not run on this system; use Linux, WSL or Docker, or give a server's URL"
        )


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Settings(BaseSettings):
    """The settings of a server."""

    model_config = SettingsConfigDict(env_prefix="SRGRAD_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    workers: PositiveInt = min(usable_cores(), 8)
    threads: PositiveInt = usable_cores()
    data_dir: Path = Path("srgrad-data")
    redis_url: str | None = None
    columns_url: str | None = None
    dask_scheduler: str | None = None
    gpu: Literal["cuda", "opencl"] | None = None
    api_key: SecretStr | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    open: bool = False
    allowed_origins: str = ""
    allowed_hosts: str = ""
    published_at: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    max_dataset_bytes: ByteSize = ByteSize(2048 * _MIB)
    max_body_bytes: ByteSize = ByteSize(32 * _MIB)
    max_reply_bytes: ByteSize = ByteSize(128 * _MIB)
    max_columns: PositiveInt = 10_000
    max_nodes: PositiveInt = 20_000
    max_parameters: PositiveInt = 1_000
    max_batch_items: PositiveInt = 10_000
    max_job_items: PositiveInt = 1_000_000
    max_jobs: PositiveInt = 100
    max_queue: PositiveInt = 256
    timeout: PositiveFloat = 60
    read_timeout: PositiveFloat = 10
    request_memory_bytes: ByteSize = ByteSize(2048 * _MIB)

    drain_seconds: PositiveInt = 10
    tree_ttl: PositiveFloat = 24 * 3600
    job_ttl: PositiveFloat = 24 * 3600

    tree_cache_bytes: ByteSize = ByteSize(64 * _MIB)
    program_cache_bytes: ByteSize = ByteSize(128 * _MIB)
    static_cache_bytes: ByteSize = ByteSize(256 * _MIB)
    fused_cache_bytes: ByteSize = ByteSize(256 * _MIB)
    column_cache_bytes: ByteSize = ByteSize(16384 * _MIB)
    gpu_cache_bytes: ByteSize = ByteSize(4096 * _MIB)
    stored_tree_bytes: ByteSize = ByteSize(256 * _MIB)

    @property
    def work_bytes(self) -> int:
        """The share of the requests' memory that is for their work. The rest is for their bodies."""
        return self.request_memory_bytes // 2
