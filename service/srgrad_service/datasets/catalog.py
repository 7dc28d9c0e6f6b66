"""The registered datasets: records in the store, columns in files, and what this process has in hand."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import cast

from srgrad_engine.data.schema import NO_TARGET, Schema
from srgrad_engine.data.table import Table
from srgrad_engine.errors import InvalidDataset, InvalidRequest, TooLarge
from srgrad_engine.lru import Lru
from srgrad_service.access.claims import Claims
from srgrad_service.access.keys import MAIN, name_of
from srgrad_service.datasets.intake.assemble import assemble
from srgrad_service.datasets.intake.formats import read_upload
from srgrad_service.datasets.labels import LabelStore
from srgrad_service.settings import Settings
from srgrad_service.stores.columns import Columns, content_id
from srgrad_service.stores.records import DatasetRecord, is_id
from srgrad_service.stores.store import Store
from srgrad_service.wire.errors import DatasetNotFound, StoreUnavailable
from srgrad_service.wire.replies import DatasetPage, DatasetReply
from srgrad_service.wire.requests import FileOptions, ShardsBody

_DATASETS = "datasets"
_RECORD_BYTES = 64 << 20
_MOST_SHARDS = 10_000
_log = logging.getLogger(__name__)


def _joins(shard: str) -> str:
    """The table of the datasets that have this one as a shard."""
    return f"joins:{shard}"


def describe_dataset(record: DatasetRecord) -> DatasetReply:
    schema = record.columns
    reply = DatasetReply(id=record.id, rows=record.rows, features=list(schema.features), target=schema.target)
    if schema.weights is not None:
        reply["weights"] = schema.weights
    if schema.further:
        reply["targets"] = list(schema.sigmas)
        reply["sigmas"] = {target: sigma for target, sigma in schema.sigmas.items() if sigma}
    elif schema.sigma is not None:
        reply["sigma"] = schema.sigma
    if schema.target == NO_TARGET:
        reply["targets"] = []
    if schema.censoring:
        reply["censored"] = True
    if schema.categories:
        reply["categories"] = dict(zip(schema.categories, record.label_counts, strict=True))
    if record.shards:
        reply["shards"] = [shard.id for shard in record.shards]
    return reply


class Catalog:
    """The datasets that have been registered."""

    def __init__(
        self, store: Store, claims: Claims, columns: Columns, labels: LabelStore, settings: Settings
    ) -> None:
        self._store = store
        self._claims = claims
        self._columns = columns
        self._labels = labels
        self._settings = settings
        self._records: Lru[DatasetRecord] = Lru(_RECORD_BYTES)
        self._orphans: set[str] = set()

    def read(self, dataset: str) -> DatasetRecord:
        [stored] = self._store.get(_DATASETS, [dataset]) if is_id(dataset) else [None]
        if stored is None:
            raise DatasetNotFound.of(dataset)
        return DatasetRecord.decode(stored)

    def in_hand(self, dataset: str) -> tuple[DatasetRecord, Table] | None:
        """The record and table of a dataset that this process has mapped. It costs a `stat`, and no store."""
        record = self._records.get(dataset)
        return (record, table) if record and (table := self._columns.mapped(dataset)) else None

    def fetch(self, dataset: str) -> DatasetRecord:
        """Get a dataset's record, which never changes, and keep it for `in_hand` and for a store's outage."""
        if kept := self._records.get(dataset):
            try:
                if self._store.has(_DATASETS, dataset):
                    return kept
            except StoreUnavailable:
                return kept
        record = self.read(dataset)
        self._records.put(dataset, record, 1000 + 4 * len(record.encode()) + 1000 * len(record.shards))
        return record

    def page(self, owner: str, offset: int, limit: int) -> DatasetPage:
        ids = self._store.keys(_DATASETS) if owner == MAIN else self._claims.datasets(owner)
        stored = filter(None, self._store.get(_DATASETS, ids[offset : offset + limit]))
        return DatasetPage(
            datasets=[describe_dataset(DatasetRecord.decode(one)) for one in stored], total=len(ids)
        )

    def register(self, owner: str, upload: Path, options: FileOptions) -> tuple[DatasetReply, bool]:
        """Register an `upload` from a scratch folder, and say whether it is new to its owner."""
        self._store.ping()
        content = read_upload(upload, options, self._settings.max_dataset_bytes)
        if isinstance(content, ShardsBody):
            return self._join(owner, content.shards)
        sheet, roles = content
        schema, rows, file, label_counts, gaps, notes = assemble(sheet, roles, upload.parent, self._settings)
        record = DatasetRecord.new(
            schema, id=content_id(schema, rows, file), rows=rows, label_counts=label_counts, gaps=gaps
        )
        with self._columns.lock():
            # The file goes first, so that no record is ever without one. It also repairs a damaged one.
            size = file.stat().st_size
            self._columns.put(record.id, file)
            new = self._add(owner, record, size)
        return cast(DatasetReply, {**describe_dataset(record), **notes}), new

    def _add(self, owner: str, record: DatasetRecord, size: int = 0) -> bool:
        """Claim and store a record, replacing a damaged one, and say whether it is new to its owner."""
        try:
            [stored] = self._store.get(_DATASETS, [record.id])
            new = self._claims.add(owner, record.id, size, stored is not None)
            if stored != record.encode():
                if stored is not None:
                    self._store.remove(_DATASETS, record.id)
                self._store.add(_DATASETS, record.id, record.encode())
            return new or stored is None
        except StoreUnavailable:
            # If the store cannot say whether the record went in, the file has to stay.
            with suppress(StoreUnavailable):
                if self._store.get(_DATASETS, [record.id]) == [None]:
                    self._columns.delete(record.id)
            raise

    def _join(self, owner: str, ids: Sequence[str]) -> tuple[DatasetReply, bool]:
        """Register a dataset that joins these as its shards, and say whether it is new."""
        schemas: dict[Schema, Schema] = {}

        def read_sharing_names(dataset: str) -> DatasetRecord:
            if not self._claims.sees(owner, dataset):
                raise DatasetNotFound.of(dataset)
            record = self.read(dataset)
            return record.model_copy(update={"columns": schemas.setdefault(record.columns, record.columns)})

        with self._columns.lock():
            leaves = (
                shard for part in map(cache(read_sharing_names), ids) for shard in part.shards or [part]
            )
            shards = list(islice(leaves, _MOST_SHARDS + 1))
            if len(shards) > _MOST_SHARDS:
                raise TooLarge(f"a dataset may have {_MOST_SHARDS:,} shards; this has more")
            schema = shards[0].columns
            if any(shard.columns.others != schema.others for shard in shards):
                schema = replace(schema, others=())
            for shard in shards:
                if replace(shard.columns, others=schema.others) != schema:
                    raise InvalidDataset(
                        f"shards must have equal columns and roles; {shard.id} differs from {shards[0].id}"
                    )
            joined = hashlib.sha256(" ".join(shard.id for shard in shards).encode()).hexdigest()[:32]
            rows = sum(shard.rows for shard in shards)
            counts = tuple(len(self._labels.united(shards, at)) for at in range(len(schema.categories)))
            record = DatasetRecord.new(
                schema,
                id=joined,
                rows=rows,
                shards=tuple(shards),
                label_counts=counts,
                gaps=any(shard.gaps for shard in shards),
            )
            for shard in shards:
                self._store.add(_joins(shard.id), joined, b"")
                if owner == MAIN:
                    # It may have joined the datasets of other keys, which must then outlast their claims.
                    self._claims.add(MAIN, shard.id, 0, stored=True)
            return describe_dataset(record), self._add(owner, record)

    def delete(self, owner: str, dataset: str, purge: bool) -> None:
        """Give up an owner's claim or, to `purge`, every claim. The dataset goes with the last of them."""
        with self._columns.lock():
            if not self._claims.sees(owner, dataset):
                raise DatasetNotFound.of(dataset)
            owners = self._claims.owners(dataset) or [MAIN]
            if not purge and owner not in owners:
                names = ", ".join(map(name_of, owners))
                raise InvalidRequest(f"dataset {dataset} belongs to {names}; purge=true deletes it for all")
            leaving = set(owners) if purge else {owner}
            self._require_no_join(dataset, None if purge else owner)
            known = True
            if leaving == set(owners):
                known = self._store.remove(_DATASETS, dataset)
                # A file may have outlived its record.
                self._records.discard(dataset)
                self._columns.delete(dataset)
                self._store.drop(_joins(dataset))
            for claimant in leaving:
                self._claims.remove(claimant, dataset)
            if not known:
                raise DatasetNotFound.of(dataset)

    def _require_no_join(self, shard: str, owner: str | None) -> None:
        """Refuse to take a shard from under a dataset of this owner's, or of anyone's."""
        joins = self._store.keys(_joins(shard))
        for joined, stored in zip(joins, self._store.get(_DATASETS, joins), strict=True):
            if stored and owner in (None, *(self._claims.owners(joined) or [MAIN])):
                raise InvalidRequest(f"dataset {shard} is a shard of {joined}; delete that first")

    def forget_deleted(self) -> None:
        """Drop the cached datasets that another process has deleted, which no `stat` shows across disks."""
        held = {str(key) for key in (*self._records.keys(), *self._columns.mappings.keys())}
        for dataset in held.difference(self._store.keys(_DATASETS) if held else ()):
            self._records.discard(dataset)
            self._columns.discard_copy(dataset)

    def report_orphans(self) -> None:
        """Log column files with no record. They stay: the store may be wrong, or about to be restored."""
        with self._columns.lock():
            orphans = self._columns.ids().difference(self._store.keys(_DATASETS))
        if orphans - self._orphans:
            facts = {"count": len(orphans), "ids": sorted(orphans)[:20]}
            _log.warning("column files have no record; register them again, or DELETE their ids", extra=facts)
        self._orphans = orphans
