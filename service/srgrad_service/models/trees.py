"""Trees that have an id, in the store and in this process's cache.

What is stored is the canonical postfix list. It is read back through the parser and must give the same
id, so nothing damaged reaches a kernel; lowering it again takes less time than a trip to Redis.
"""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from typing import Any

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import Schema
from srgrad_engine.errors import Refusal, quoted
from srgrad_engine.lru import Lru
from srgrad_engine.parsing.parse import parse
from srgrad_engine.parsing.printing import to_postfix
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_service.access.claims import Claims
from srgrad_service.access.keys import MAIN
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord, Record, is_id
from srgrad_service.stores.store import Store
from srgrad_service.wire.errors import TreeNotFound


class TreeRecord(Record):
    """A tree as it is stored."""

    postfix: list[Any]


def stored_form(tree: Tree) -> bytes:
    return TreeRecord(postfix=to_postfix(tree.tape)).encode()


def restored(
    dataset: DatasetRecord, limits: ExpressionLimits, id: str, stored: bytes | None
) -> Tree | Refusal:
    if stored is None:
        return TreeNotFound(
            f"this dataset has no tree {quoted(id)}, or it has expired; post it to /trees again"
        )
    schema = dataset.columns
    # A model of several targets reads one more column.
    nameless = Schema(("",) * (len(schema.features) + bool(schema.further)), "", categories=schema.categories)
    with suppress(Refusal):
        if (
            tree := parse(TreeRecord.decode(stored).postfix, Vocabulary(nameless, limits, stored=True))
        ).id == id:
            return tree
    return TreeNotFound(f"the stored tree {id} is damaged or of a newer format; post it to /trees again")


@dataclass(slots=True)
class _Held:
    """A tree in the cache, and when its life in the store was last renewed."""

    tree: Tree
    renewed: float


_TREE, _RENEWED = attrgetter("tree"), attrgetter("renewed")


def _shelf(owner: str, dataset: str) -> str:
    """Where an owner's trees of a dataset are kept, so that no key learns what another has tried."""
    return dataset if owner == MAIN else f"{dataset}:{owner}"


class TreeStore:
    """The trees that each owner has posted. Using one renews it in the store, later and off the request."""

    def __init__(self, store: Store, claims: Claims, limits: ExpressionLimits, settings: Settings) -> None:
        self._claims = claims
        self._store, self._limits, self._idle = store, limits, settings.tree_ttl
        self._slack = self._idle / 10
        self.held: Lru[_Held] = Lru(settings.tree_cache_bytes // 2)
        self._due: dict[tuple[str, str], _Held] = {}

    def _keep(self, key: tuple[str, str], tree: Tree) -> bool:
        return self._store.keep("tree:{}:{}".format(*key), stored_form(tree), self._idle + self._slack)

    def _hold(self, key: tuple[str, str], tree: Tree) -> None:
        self.held.put(key, _Held(tree, time.monotonic()), 700 + len(tree.postfix))

    def register(self, owner: str, dataset: DatasetRecord, tree: Tree) -> bool:
        """True if the tree is new."""
        key = _shelf(owner, dataset.id), tree.id
        new = self._keep(key, tree)
        # An id stands for the structure alone, not for parameters that were declared and never used.
        self._hold(key, Tree.of(tree.tape))
        return new

    def in_hand(self, owner: str, dataset: str, ids: Sequence[str]) -> list[Tree | Refusal] | None:
        """These trees, if none of them needs the store."""
        keys = list(zip(repeat(_shelf(owner, dataset)), ids))
        found = self.held.peek_many(keys)
        if not all(found) or min(map(_RENEWED, found), default=math.inf) < time.monotonic() - self._slack:
            return None
        self.held.use_many(keys)
        return list(map(_TREE, found))

    def find(self, owner: str, dataset: DatasetRecord, ids: Sequence[str]) -> list[Tree | Refusal]:
        """Look up an owner's trees by id. The main key also finds those of the others."""
        found = self._own(owner, dataset, ids)
        if owner == MAIN and (lacking := [at for at, tree in enumerate(found) if isinstance(tree, Refusal)]):
            for other in filter(None, self._claims.owners(dataset.id)):
                for at, tree in zip(
                    lacking, self._own(other, dataset, [ids[at] for at in lacking]), strict=True
                ):
                    found[at] = tree if isinstance(tree, Tree) else found[at]
        return found

    def _own(self, owner: str, dataset: DatasetRecord, ids: Sequence[str]) -> list[Tree | Refusal]:
        keys, recent = list(zip(repeat(_shelf(owner, dataset.id)), ids)), time.monotonic() - self._slack
        found = self.held.get_many(keys)
        stale = {
            key: held for key, held in zip(keys, found, strict=True) if not held or held.renewed < recent
        }
        fresh = {key: self._refreshed(dataset, key, held) for key, held in stale.items()}
        return [
            held.tree if held and key not in fresh else fresh[key]
            for key, held in zip(keys, found, strict=True)
        ]

    def _refreshed(self, dataset: DatasetRecord, key: tuple[str, str], held: _Held | None) -> Tree | Refusal:
        if held and time.monotonic() - held.renewed < self._idle:
            self._due[key] = held
            return held.tree
        stored = (
            self._store.fetch("tree:{}:{}".format(*key), self._idle + self._slack) if is_id(key[1]) else None
        )
        tree = restored(dataset, self._limits, key[1], stored)
        if isinstance(tree, Tree):
            self._hold(key, tree)
        return tree

    def renew(self, seconds: float) -> None:
        """Spend up to so long on the trees that are due."""
        end = time.monotonic() + seconds
        while self._due and time.monotonic() < end:
            key, held = self._due.popitem()
            self._keep(key, held.tree)
            held.renewed = time.monotonic()
