"""Which reader an upload needs. Its first bytes say so; curl's default Content-Type does not."""

import gzip
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

from srgrad_engine.errors import InvalidDataset, TooLarge
from srgrad_service.datasets.intake import binary
from srgrad_service.datasets.intake.delimited import read_delimited
from srgrad_service.datasets.intake.documents import read_document
from srgrad_service.datasets.intake.sheet import FORMATS, Sheet
from srgrad_service.datasets.intake.workbook import MEMORY, read_workbook
from srgrad_service.settings import Settings
from srgrad_service.wire.decoding import decoded_bytes
from srgrad_service.wire.requests import FileOptions, Roles, ShardsBody

_READERS = {
    b"PAR1": binary.read_parquet,
    b"ARROW1": binary.read_arrow_file,
    b"\xff\xff\xff\xff": binary.read_arrow_stream,
    b"\x93NUMPY": binary.read_npy,
}
_REFUSED = {
    b"FEA1": "Feather of version 1",
    **{b"BZh%d1AY" % level: "compressed with bzip2" for level in range(1, 10)},
    b"\x04\x22\x4d\x18": "compressed with lz4",
    b"7z\xbc\xaf": "a 7z archive",
    b"MATLAB 5.0": "a MAT-file",
    b"MATLAB 7.3": "a MAT-file",
    b"SQLite format 3\0": "an SQLite database",
    b"\xd0\xcf\x11\xe0": "an .xls workbook",
    b"\x89HDF": "an HDF5 file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
}
_JSON_OPENINGS = (b"{", b"[[", b"[{", b"[]")
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_SECONDS_A_BYTE = 2e-8
# The most that a file takes while it streams through.
_STREAMING_BYTES = 100 << 20


class Unpacked(NamedTuple):
    """An upload without its gzip, and about the time and memory that reading it will take."""

    path: Path
    seconds: float
    memory: int


def unpacking_seconds(path: Path) -> float:
    """Estimate the time to unpack an upload, given that gzip can make a file a thousand times smaller."""
    return _SECONDS_A_BYTE * path.stat().st_size * (1000 if _head(path).startswith(_GZIP) else 1)


def unpacked(path: Path, settings: Settings) -> Unpacked:
    if _head(path).startswith(_GZIP):
        path = _unzipped(path, settings.max_dataset_bytes)
    head, size = _head(path), path.stat().st_size
    if head.startswith(_ZIP):
        return Unpacked(path, 1 + 100 * _SECONDS_A_BYTE * size, min(_STREAMING_BYTES + 200 * size, MEMORY))
    if not _is_json(head):
        return Unpacked(path, _SECONDS_A_BYTE * size, min(50 * size, _STREAMING_BYTES))
    with path.open("rb") as file:
        memory = (
            3 * size
            if 3 * size > settings.work_bytes
            else decoded_bytes(iter(partial(file.read, 1 << 20), b""))
        )
    if memory > settings.work_bytes:
        raise TooLarge(
            f"as JSON this dataset would take about {memory:,} bytes of memory, and may take"
            f" {settings.work_bytes:,}; send it as CSV or Parquet, which are streamed"
        )
    return Unpacked(path, _SECONDS_A_BYTE * memory, memory)


def _is_json(head: bytes) -> bool:
    return b"".join(head.removeprefix(b"\xef\xbb\xbf").split()).startswith(_JSON_OPENINGS)


def read_upload(path: Path, options: FileOptions, limit: int) -> tuple[Sheet, Roles] | ShardsBody:
    """Read an upload that has been `unpacked`, with the reader that its first bytes call for."""
    head = _head(path)
    for magic, reader in _READERS.items():
        if head.startswith(magic):
            return reader(path, limit), options
    for magic, kind in _REFUSED.items():
        if head.startswith(magic):
            raise InvalidDataset(f"the file is {kind}; send {FORMATS}")
    if head.startswith(_ZIP):
        return read_workbook(path, options, limit), options
    if head.startswith(b"--") and b"form-data" in head:
        raise InvalidDataset(
            "the body is a form; send the file's own bytes, as with curl --data-binary @FILE"
        )
    if _is_json(head):
        return read_document(path, options)
    return read_delimited(path, options), options


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)


def _unzipped(path: Path, limit: int) -> Path:
    plain = path.with_name("unzipped")
    try:
        with gzip.open(path) as source, plain.open("wb") as target:
            while block := source.read(1 << 20):
                if target.tell() + len(block) > limit:
                    raise TooLarge(f"a dataset may have {limit:,} bytes after decompression; this has more")
                target.write(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidDataset(f"the gzip file is cut short or damaged: {error}") from None
    return plain
