"""From an expression, or an id, to a compiled tree, through this process's caches and the store.

What is stored is the canonical postfix list. It is read back through the parser and must give the same
key, so nothing damaged reaches a kernel; lowering it again takes less time than a trip to Redis.
"""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from srgrad.wire.requests import Expression, Names, Notation
from srgrad_engine.analysis.evaluate import parameters_in
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.errors import Refusal, quoted
from srgrad_engine.parsing.parse import parse
from srgrad_engine.parsing.printing import to_postfix
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_engine.runtime.lru import Lru
from srgrad_engine.schema import Schema
from srgrad_service.allowance import Allowance
from srgrad_service.errors import TreeNotFound
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord, Record, is_id
from srgrad_service.stores.store import Store

_SECONDS_A_CHARACTER = 3e-7
_VOCABULARY_BYTES = 1 << 18


class Model(NamedTuple):
    """A tree, with the values of the literals that were lifted into its last parameters."""

    tree: CompiledTree
    defaults: tuple[float, ...] = ()


class TreeRecord(Record):
    postfix: list[Any]


class Parser:
    def __init__(self, settings: Settings) -> None:
        self.limits = ExpressionLimits(settings.max_nodes, settings.max_parameters)
        # Each entry carries its size, which includes that of the text that is its key.
        self.texts: Lru[tuple[Model, int]] = Lru(settings.tree_cache_bytes // 2, lambda entry: entry[1])
        self._vocabularies: Lru[Vocabulary] = Lru(64 * _VOCABULARY_BYTES, lambda _: _VOCABULARY_BYTES)

    def model(
        self,
        dataset: DatasetRecord,
        expression: Expression,
        notation: Notation,
        own: Names,
        reserved: int,
        allowance: Allowance,
    ) -> Model:
        """`reserved` entries of theta are the loss's, so lifted literals come after them."""
        parameters = tuple(own.parameters or notation.parameters or ())
        names = dataset.id, own.dialect or notation.dialect, own.variables or notation.variables, parameters
        lift = notation.literals == "parameters"
        key = (expression, names, lift, reserved) if isinstance(expression, str) else None
        if key and (entry := self.texts.get(key)):
            return entry[0]
        length = len(expression) + sum(map(len, parameters))
        allowance.spend(length * _SECONDS_A_CHARACTER)
        vocabulary = self._vocabularies.get(names)
        if vocabulary is None:
            vocabulary = Vocabulary(dataset.columns, self.limits, *names[1:])
            if sum(map(len, parameters)) < _VOCABULARY_BYTES // 8:
                self._vocabularies.put(names, vocabulary)
        tape, count, defaults = parse(expression, vocabulary, lift, reserved)
        model = Model(CompiledTree(tape, count), defaults)
        if key:
            self.texts.put(key, (model, 900 + length + tape.nbytes + 64 * (len(defaults) + len(parameters))))
        return model

    def restore(self, dataset: DatasetRecord, tree: str, stored: bytes) -> Model:
        nameless = Vocabulary(Schema(("",) * len(dataset.columns.features), ""), self.limits)
        try:
            tape, count, _ = parse(TreeRecord.decode(stored).postfix, nameless)
            if (compiled := CompiledTree(tape, count)).key == tree:
                return Model(compiled)
        except Refusal:
            pass
        raise TreeNotFound(f"the stored tree {tree} is damaged or of a newer format; post it to /trees again")


def stored_form(tree: CompiledTree) -> bytes:
    return TreeRecord(postfix=to_postfix(tree.tape)).encode()


def not_found(tree: str) -> TreeNotFound:
    return TreeNotFound(
        f"this dataset has no tree {quoted(tree)}, or it has expired; post it to /trees again"
    )


@dataclass(slots=True)
class _Held:
    model: Model
    renewed: float


class Trees:
    """Trees that have an id. Using one here renews it in the store, a little later and off the request."""

    def __init__(self, store: Store, parser: Parser, settings: Settings) -> None:
        self._store, self._parser, self._idle = store, parser, settings.tree_ttl
        self._slack = self._idle / 10
        self.held: Lru[_Held] = Lru(
            settings.tree_cache_bytes // 2, lambda held: 900 + held.model.tree.tape.nbytes
        )
        self._due: dict[tuple[str, str], _Held] = {}

    def _keep(self, key: tuple[str, str], tree: CompiledTree) -> bool:
        return self._store.keep("tree:{}:{}".format(*key), stored_form(tree), self._idle + self._slack)

    def register(self, dataset: DatasetRecord, tree: CompiledTree) -> bool:
        """True if the tree is new."""
        key = dataset.id, tree.key
        new = self._keep(key, tree)
        # An id stands for the structure alone, not for parameters that were declared and never used.
        least = CompiledTree(tree.tape, int(parameters_in(tree.tape).max(initial=-1)) + 1)
        self.held.put(key, _Held(Model(least), time.monotonic()))
        return new

    def find(self, dataset: DatasetRecord, allowance: Allowance, tree: str) -> Model:
        key = dataset.id, tree
        if held := self.held.get(key):
            age = time.monotonic() - held.renewed
            if age < self._slack:
                return held.model
            if age < self._idle:
                self._due[key] = held
                return held.model
        allowance.wait()
        stored = (
            self._store.fetch("tree:{}:{}".format(*key), self._idle + self._slack) if is_id(tree) else None
        )
        if stored is None:
            raise not_found(tree)
        model = self._parser.restore(dataset, tree, stored)
        self.held.put(key, _Held(model, time.monotonic()))
        return model

    def renew(self, seconds: float) -> None:
        """Spend up to so long on the trees that are due."""
        end = time.monotonic() + seconds
        while self._due and time.monotonic() < end:
            key, held = self._due.popitem()
            self._keep(key, held.model.tree)
            held.renewed = time.monotonic()
