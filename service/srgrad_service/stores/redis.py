"""Metadata in Redis, for replicas to share. Tables have no TTL, so `volatile-lru` never evicts them."""

import math
from collections.abc import Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from srgrad_service.wire.errors import StoreFull, StoreUnavailable

_PREFIX = "srgrad:"
_PATIENCE = 2.0
_ABSENT = _PREFIX + "absent"
# Once a script has run a command that writes, Redis lets it finish whatever the memory.
_PAST_THE_LIMIT = "redis.call('DEL', KEYS[2]) return redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2])"
# A lease is its end on Redis's clock, as a score. With a TTL it would be the first thing to be evicted.
_LEASES = _PREFIX + "leases"
_CLAIM = """
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%.6f', now))
local free = not redis.call('ZSCORE', KEYS[1], ARGV[1])
if free or ARGV[3] == '1' then redis.call('ZADD', KEYS[1], string.format('%.6f', now + ARGV[2]), ARGV[1]) end
return free
"""


class RedisStore:
    """A `Store` in Redis. After a failure, every call is refused at once until a `ping` gets through."""

    def __init__(self, url: str) -> None:
        # No retries: a write whose reply was lost would run twice.
        self._pool = redis.BlockingConnectionPool.from_url(
            url,
            max_connections=16,
            timeout=_PATIENCE,
            socket_timeout=_PATIENCE,
            socket_connect_timeout=_PATIENCE / 2,
            retry=Retry(NoBackoff(), 0),
        )
        self._redis: Any = redis.Redis(connection_pool=self._pool)
        self._outage: str | None = None

    def _run(self, *command: object, **options: object) -> Any:
        if self._outage and command != ("PING",):
            raise StoreUnavailable(self._outage)
        try:
            return self._redis.execute_command(*command, **options)
        except redis.OutOfMemoryError as error:
            raise StoreFull("Redis is full; purge jobs, delete datasets, or raise its maxmemory") from error
        except (redis.ConnectionError, redis.TimeoutError) as error:
            self._outage = f"Redis does not answer: {error}"
            raise StoreUnavailable(self._outage) from error
        except redis.ReadOnlyError as error:
            # After a failover, new connections to the same address reach the new primary.
            self._pool.disconnect()
            raise StoreUnavailable("Redis is a read-only replica; connecting again") from error
        except redis.RedisError as error:
            raise StoreUnavailable(f"Redis refused: {error}") from error

    def add(self, table: str, key: str, value: bytes, urgent: bool = False) -> bool:
        try:
            return bool(self._run("HSETNX", _PREFIX + table, key, value))
        except StoreFull:
            if not urgent:
                raise
        return bool(self._run("EVAL", _PAST_THE_LIMIT, 2, _PREFIX + table, _ABSENT, key, value))

    def has(self, table: str, key: str) -> bool:
        return bool(self._run("HEXISTS", _PREFIX + table, key))

    def get(self, table: str, keys: Sequence[str]) -> list[bytes | None]:
        return self._run("HMGET", _PREFIX + table, *keys) if keys else []

    def keys(self, table: str) -> list[str]:
        return sorted(key.decode() for key in self._run("HKEYS", _PREFIX + table))

    def remove(self, table: str, key: str) -> bool:
        return bool(self._run("HDEL", _PREFIX + table, key))

    def drop(self, table: str) -> None:
        self._run("UNLINK", _PREFIX + table)

    def keep(self, key: str, value: bytes, seconds: float) -> bool:
        return (
            self._run("SET", _PREFIX + key, value, "PX", math.ceil(1000 * seconds), "GET", get=True) is None
        )

    def claim(self, key: str, seconds: float, renewing: bool = False) -> bool:
        return bool(self._run("EVAL", _CLAIM, 1, _LEASES, key, seconds, int(renewing)))

    def fetch(self, key: str, seconds: float) -> bytes | None:
        value: bytes | None = self._run("GETEX", _PREFIX + key, "PX", math.ceil(1000 * seconds))
        return value

    def ping(self) -> None:
        self._run("PING")
        self._outage = None

    def require_room(self) -> None:
        self._run("SET", _ABSENT, b"", "XX")

    def sweep(self) -> None:
        """Do nothing, since Redis frees expired keys by itself."""

    def close(self) -> None:
        self._pool.disconnect()
