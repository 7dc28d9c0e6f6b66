"""Which store the settings name."""

from srgrad_service.settings import Settings
from srgrad_service.stores.sqlite import SqliteStore
from srgrad_service.stores.store import Store
from srgrad_service.wire.errors import StoreUnavailable


def open_store(settings: Settings) -> Store:
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    if settings.redis_url:
        # Imported here, since it would slow every command's start.
        from srgrad_service.stores.redis import RedisStore

        try:
            return RedisStore(settings.redis_url)
        except ValueError as error:
            raise StoreUnavailable(f"SRGRAD_REDIS_URL: {error}") from None
    return SqliteStore(settings.data_dir / "srgrad.sqlite", settings.stored_tree_bytes)
