"""The folder in which numba keeps compiled kernels between starts.

numba misses edits to functions that a kernel inlines from other files, so a kernel's folder is named
by a hash of its module and of all that this imports. numba trusts what it loads, so each file is checked
against a manifest first.
"""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

_ENGINE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from (srgrad_engine[.\w]*) import (\([^)]*|.*)", re.MULTILINE)


def _users_folder() -> Path:
    # Imported here so that a bare machine with SRGRAD_CACHE_DIR can do without it.
    from platformdirs import user_cache_path

    return user_cache_path("srgrad")


@cache
def cache_folder() -> Path:
    digest = hashlib.sha256(f"{version('numba')} {version('llvmlite')}".encode())
    root = Path(os.environ.get("SRGRAD_CACHE_DIR") or _users_folder()) / digest.hexdigest()[:16]
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        raise OSError(
            f"cannot keep compiled kernels in {root}; set SRGRAD_CACHE_DIR to a writable folder"
        ) from error
    return root


def _path(module: str) -> Path:
    return _ENGINE.parent.joinpath(*module.split(".")).with_suffix(".py")


@cache
def source_digest(module: str) -> str:
    """A hash of one of the engine's modules, and of those that it imports, directly or not."""
    source = _path(module).read_text("utf-8")
    imported = [
        name
        for origin, names in _IMPORT.findall(source)
        for name in (origin, *(f"{origin}.{member}" for member in re.findall(r"\b[a-z_]+\b", names)))
        if _path(name).is_file()
    ]
    return hashlib.sha256(" ".join([source, *map(source_digest, imported)]).encode()).hexdigest()[:16]


def _checksums(folder: Path) -> dict[str, str]:
    return {
        str(file.relative_to(folder)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in sorted(folder.rglob("*.nb[ic]"))
    }


def folder_of(module: str, kernel: str) -> Path:
    return cache_folder() / f"{kernel}-{source_digest(module)}"


@contextmanager
def verified_folder(module: str, kernel: str) -> Iterator[Path]:
    """One kernel's folder, emptied if it was damaged, and locked so that only one process compiles."""
    folder = folder_of(module, kernel)
    manifest = folder / "manifest.json"
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir(exist_ok=True)
        found = _checksums(folder)
        if not manifest.exists() or manifest.read_bytes() != json.dumps(found).encode():
            for name in found:
                (folder / name).unlink()
            found = {}
        yield folder
        if (current := _checksums(folder)) != found:
            manifest.write_text(json.dumps(current))
