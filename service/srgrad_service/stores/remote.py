"""Column files at an fsspec URL, for machines that share no disk."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from srgrad_service.wire.errors import StoreUnavailable


@contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system has errors of its own.
        raise StoreUnavailable(
            f"the store of column files failed: {type(error).__name__}: {error}"
        ) from error


class Remote:
    """Column files at an fsspec URL, from which other machines copy them."""

    def __init__(self, url: str) -> None:
        import fsspec

        with _guarded():
            self._system, self._root = fsspec.url_to_fs(url)

    def _path(self, dataset: str) -> str:
        return f"{self._root.rstrip('/')}/{dataset}.npy"

    def upload(self, file: Path, dataset: str) -> None:
        with _guarded():
            # An object store has no folders, and making one there would make a bucket.
            if "file" in self._system.protocol:
                self._system.makedirs(self._root, exist_ok=True)
            self._system.put_file(str(file), self._path(dataset))

    def download(self, dataset: str, file: Path) -> None:
        with _guarded():
            self._system.get_file(self._path(dataset), str(file))

    def delete(self, dataset: str) -> None:
        with _guarded(), suppress(FileNotFoundError):
            self._system.rm_file(self._path(dataset))
