"""Registering data, whole if the service takes it and as shards if not."""

import io
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from srgrad._channel import Channel, encode, target
from srgrad._errors import InvalidDataset, SrgradError, TooLarge, error_for
from srgrad._frames import column_names, require_one_order, with_index_columns
from srgrad._splitting import Send, send_file, send_table
from srgrad._tables import as_table, streamed, with_last_as_y

# The service's default limit, and a size of text whose columns cannot pass it.
_LARGEST, _SHARD_BYTES = 2 << 30, 512 << 20
_SMALLEST_SHARD = 1 << 12
_MOST_TARGETS = 64


def _is_named(role: object) -> bool:
    """Whether a role is given by the names of columns, and not by values."""
    listed = isinstance(role, list | tuple) and any(isinstance(name, str) for name in role[:_MOST_TARGETS])
    return listed or isinstance(role, str | None)


def register(channel: Channel, data: Any, y: Any, options: dict[str, Any], shard_bytes: int | None) -> Any:
    added = {role: options[role] for role in ("weights", "sigma") if not _is_named(options.get(role))}
    options = options | {
        role: [name or "" for name in options[role]]
        for role in ("target", "sigma")
        if not (role in added or isinstance(options.get(role), str | None))
    }
    if isinstance(options.get("target"), list) and y is not None:
        raise error_for("invalid_request", "a list as `target` names columns of the data, and goes without y")
    options["target"] = "" if options.get("target") == [] else options.get("target")
    options = options | {role: role for role in added}
    if y is not None:
        options["target"] = options.get("target") or (
            y.name if isinstance(getattr(y, "name", None), str) and y.name else "y"
        )
        added[options["target"]] = y
    if (features := options.get("features")) is not None:
        options["features"] = [features] if isinstance(features, str) else list(features) or [""]
    whole: Callable[[], AbstractContextManager[IO[bytes]]]
    if isinstance(data, str | os.PathLike):
        if added:
            raise error_for(
                "invalid_request", f"with a file, name its columns; {next(iter(added))} cannot be an array"
            )
        path = Path(data)
        size = path.stat().st_size
        whole = partial(io.FileIO, path)
        cut = not any(options[name] for name in ("melt", "skip", "skip_end"))
        in_parts = partial(send_file, path, (options["encoding"] or "utf-8") if cut else None)
    else:
        require_one_order([*(data.values() if isinstance(data, Mapping) else [data]), *added.values()])
        given = [options.get(role) for role in ("target", "weights", "sigma")]
        named = {name for one in given for name in (one if isinstance(one, list) else [one])} - added.keys()
        data = with_index_columns(
            data, named.union(options.get("features") or (), options["categories"] or ())
        )
        unnamed = y is None and options["target"] != "" and column_names(data) is None
        table = as_table(with_last_as_y(as_table(data, {})) if unnamed else data, added)
        size = 8 * len(table) * table.num_columns
        whole = partial(streamed, table.schema, [table])
        in_parts = partial(send_table, table.schema, [table])
    if shard_bytes is not None:
        return _as_shards(channel, options, partial(in_parts, shard_bytes))
    if size <= _LARGEST:
        with suppress(TooLarge), whole() as file:
            return channel.call("POST", target("datasets", **options), file)
    shard_bytes = min(size, _SHARD_BYTES)
    while shard_bytes > _SMALLEST_SHARD:
        with suppress(TooLarge):
            return _as_shards(channel, options, partial(in_parts, shard_bytes))
        shard_bytes //= 4
    return _as_shards(channel, options, partial(in_parts, _SMALLEST_SHARD))


def _as_shards(channel: Channel, options: dict[str, Any], send_parts: Callable[[Send], None]) -> Any:
    parts: list[Any] = []
    new: list[str] = []

    def send(file: IO[bytes]) -> int:
        if parts and parts[-1].get("skipped", {}).get("below"):
            raise error_for("invalid_dataset", f"{parts[-1]['skipped']['below'][0]!r} stands among the rows")
        kept = ("features", "sigma", *("target",) * (not options["melt"]))
        roles = {role: parts[0].get(role) for role in kept} if parts else {}
        if targets := parts and parts[0].get("targets"):
            roles |= {"target": targets, "sigma": [parts[0]["sigmas"].get(name, "") for name in targets]}
        roles |= {"features": [""]} if parts and not roles["features"] else {}
        try:
            status, part = channel.exchange("POST", target("datasets", **options | roles), file)
        except InvalidDataset as error:
            before = sum(map(_rows_read, parts))
            raise error_for(error.code, f"in the shard that starts at row {before:,}: {error}") from None
        parts.append(part)
        new.extend([part["id"]] * (status == 201))
        return _rows_read(part)

    try:
        send_parts(send)
        if not parts:
            raise error_for("invalid_dataset", "the dataset has no rows")
        joined = (
            channel.call("POST", target("datasets"), encode({"shards": [part["id"] for part in parts]}))
            if parts[1:]
            else parts[0]
        )
    except BaseException:
        with suppress(SrgradError):
            for dataset in new:
                channel.call("DELETE", target("datasets", dataset))
        raise
    dropped = sum(part.get("dropped", 0) for part in parts)
    notes = {name: parts[0][name] for name in ("warnings", "ignored", "units") if name in parts[0]}
    ends = {"above": parts[0], "below": parts[-1]}
    skipped = {end: part.get("skipped", {}).get(end, []) for end, part in ends.items()}
    return joined | notes | {"dropped": dropped, "skipped": skipped}


def _rows_read(part: Mapping[str, Any]) -> int:
    return int(part["rows"] + part.get("dropped", 0) + len(part.get("skipped", {}).get("below", ())))
