"""Stored values: JSON that carries the version of its format."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from srgrad_engine.data.schema import Schema
from srgrad_service.wire.errors import StoreUnavailable

# Ids reach keys and file names, so nothing else may pass for one.
is_id = re.compile("[0-9a-f]{32}").fullmatch
Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
_SCHEMAS = TypeAdapter(Schema)


class Record(BaseModel):
    """Something that is stored as JSON, with the version of its format."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1

    def encode(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        try:
            return cls.model_validate_json(stored)
        except ValidationError as error:
            newer = any(problem["loc"] == ("format",) for problem in error.errors())
            cause = "has a newer format; upgrade srgrad to read it" if newer else "is damaged"
            raise StoreUnavailable(f"a stored {cls.__name__} {cause}") from error


class DatasetRecord(Record):
    """A dataset as it is stored. One with `shards` has no column file of its own.

    Format 2 added categories. From format 3 on, a shard that has the join's columns leaves them out.
    Format 4 is for several targets, none, or a censored one. It has `gaps` if some cells were not observed.
    """

    format: Literal[1, 2, 3, 4] = 3  # type: ignore[assignment]
    id: Id
    rows: int
    columns: Schema
    shards: tuple["DatasetRecord", ...] = ()
    label_counts: tuple[int, ...] = ()
    gaps: bool = False

    @classmethod
    def new(cls, columns: Schema, **fields: Any) -> Self:
        """A record in the oldest format that can hold it."""
        return cls(
            format=4 if columns.further or columns.censoring or not columns.target else 3,
            columns=columns,
            **fields,
        )

    @model_validator(mode="before")
    @classmethod
    def _with_shared_columns(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("format") not in (3, 4):
            return fields
        shared = {"columns": _SCHEMAS.validate_python(fields.get("columns"))}
        shards = [shared | shard if isinstance(shard, dict) else shard for shard in fields.get("shards", ())]
        return fields | shared | {"shards": shards}

    def encode(self) -> bytes:
        unused: dict[str, Any] = (
            {} if self.format == 4 else {"gaps": True, "columns": {"further", "censoring"}}
        )
        shards = {
            at: unused | ({"columns": True} if shard.columns == self.columns else {})
            for at, shard in enumerate(self.shards)
        }
        return self.model_dump_json(exclude=unused | {"shards": shards}).encode()
