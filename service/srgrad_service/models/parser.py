"""From a request's expressions and loss to the engine's trees and losses, through this process's caches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from typing import NamedTuple, cast

from srgrad_engine import api
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.cost import python_reading_seconds
from srgrad_engine.compiler.tree import NODE_BYTES, Tree
from srgrad_engine.data.schema import Schema
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import InvalidExpression, InvalidRequest, Refusal, TooLarge, detached
from srgrad_engine.losses.choosing import custom_loss, loss_vocabulary, named_loss
from srgrad_engine.losses.loss import Loss
from srgrad_engine.lru import Lru
from srgrad_engine.parsing.context import ParseContext, Summary
from srgrad_engine.parsing.functions import MOST_KEPT_NODES, UserFunctions
from srgrad_engine.parsing.parse import parse, parse_many
from srgrad_engine.parsing.rare import parse_rare
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_service.settings import Settings
from srgrad_service.stores.records import DatasetRecord
from srgrad_service.wire.requests import CustomLoss, Expression, LossChoice, NamedLoss

_VOCABULARY_BYTES = 1 << 19
_LOSS_BYTES = 16 << 20
_SUMMARY_BYTES = 4 << 20
_SYNTAX_BYTES_A_CHARACTER = 100


class Reading(NamedTuple):
    """How to read an expression. Lifted literals follow the entries of theta `reserved` for the loss."""

    dialect: str | None
    variables: str | None
    parameters: tuple[str, ...]
    lift: bool
    reserved: int
    functions: str | None = None


class Setting(NamedTuple):
    """The request that an expression is read for. `open` gives a back end with its `schema`.

    Unless it has been `placed` for that, it may not spend time on texts that need Python.
    """

    dataset: DatasetRecord
    schema: Schema
    deadline: Deadline
    open: Callable[[], Backend]
    placed: bool

    @property
    def key(self) -> str:
        """Stands for the dataset, and for the choice among its targets."""
        return self.dataset.id + self.schema.target


class NeedsPlacing(Exception):
    """Checking a request has turned out to take about so many `seconds`, which no estimate had counted."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Parser:
    """Parses expressions and losses, and remembers what it made of each text."""

    def __init__(self, settings: Settings) -> None:
        self.limits = ExpressionLimits(settings.max_nodes, settings.max_parameters)
        self.texts: Lru[Tree] = Lru(settings.tree_cache_bytes // 2)
        self._vocabularies: Lru[Vocabulary] = Lru(32 * _VOCABULARY_BYTES)
        self._user_functions: Lru[UserFunctions] = Lru(32 * _VOCABULARY_BYTES)
        self._losses: Lru[Loss] = Lru(_LOSS_BYTES)
        self._summaries: Lru[Summary] = Lru(_SUMMARY_BYTES)

    def trees(
        self,
        setting: Setting,
        expressions: Sequence[Expression],
        reading: Reading,
        theta_length: Callable[[int], int | None] = lambda _: None,
    ) -> list[Tree | Refusal]:
        """`theta_length` gives that of the expression at a place, which a program may ask for."""
        # One string, whose hash is found once, stands for all that the texts share.
        shared = setting.key + repr((*reading[:-1], _digest(reading.functions)))
        known = self.texts.get_many([(text, shared) if type(text) is str else None for text in expressions])
        places = [place for place, tree in enumerate(known) if tree is None]
        if not places:
            return [tree for tree in known if tree]
        functions = self._functions(setting, reading.functions)
        try:
            vocabulary = self._vocabulary(setting, reading, functions)
        except (InvalidRequest, TooLarge) as refusal:
            return [refusal.with_traceback(None)] * len(expressions)
        unknown = [expressions[place] for place in places]
        context = self._context(setting, reading.lift, reading.reserved)
        parsed = parse_many(unknown, vocabulary, context)
        made = {
            (text, shared): tree
            for text, tree in zip(unknown, parsed, strict=True)
            if type(text) is str and type(tree) is Tree
        }
        self.texts.put_many(made, [_size(text, shared, tree) for (text, _), tree in made.items()])
        if len(made) == len(expressions):
            return list(made.values())
        rare = {
            at: (str(unknown[at]), shared, theta_length(places[at]))
            for at, tree in enumerate(parsed)
            if not tree
        }
        found: dict[object, Tree | Refusal | None] = {key: self.texts.get(key) for key in rare.values()}
        left = [key for key in dict.fromkeys(rare.values()) if not found[key]]
        _require_place(setting, [text for text, _, _ in left])
        found |= {key: self._rare(*key, vocabulary, context) for key in left}
        fresh = (tree or found[rare[at]] for at, tree in enumerate(parsed))
        return cast("list[Tree | Refusal]", [tree or next(fresh) for tree in known])

    def _rare(
        self, text: str, shared: str, length: int | None, vocabulary: Vocabulary, context: ParseContext
    ) -> Tree | Refusal:
        own = replace(context, theta_length=length)
        try:
            tree = parse_rare(text, vocabulary, own)
        except (InvalidExpression, TooLarge) as refusal:
            return detached(refusal)
        self.texts.put(
            (text, shared, length) if own.used_length else (text, shared), tree, _size(text, shared, tree)
        )
        return tree

    def _summary(self, setting: Setting, tree: Tree) -> Summary:
        key = setting.key, tree.postfix
        found = self._summaries.get(key) or api.summary(setting.open(), tree)
        self._summaries.put(key, found, 500 + len(tree.postfix))
        return found

    def _context(self, setting: Setting, lift: bool, reserved: int) -> ParseContext:
        summarise = partial(self._summary, setting)
        return ParseContext(lift, reserved, setting.deadline, setting.dataset.rows, summarise)

    def _functions(self, setting: Setting, text: str | None) -> UserFunctions | None:
        """Each is read when it is first called, so whatever may call one must have been placed."""
        if not text:
            return None
        _require_place(setting, [text])
        functions = self._user_functions.get(text)
        if functions is None:
            functions = UserFunctions(text, self.limits, setting.deadline)
            self._user_functions.put(text, functions, _functions_size(text))
        return functions

    def _vocabulary(self, setting: Setting, reading: Reading, functions: UserFunctions | None) -> Vocabulary:
        names = reading.dialect, reading.variables, reading.parameters
        vocabulary = self._vocabularies.get((setting.key, names, functions))
        if vocabulary is None:
            vocabulary = Vocabulary(setting.schema, self.limits, *names, functions=functions)
            size = _VOCABULARY_BYTES + sum(map(len, reading.parameters)) + _functions_size(reading.functions)
            self._vocabularies.put((setting.key, names, functions), vocabulary, size)
        return vocabulary

    def loss(
        self, setting: Setting, choice: LossChoice, parameters: list[str] | None, functions: str | None
    ) -> Loss:
        """A custom loss may use the names in `parameters`, and the `functions`."""
        own = (parameters, _digest(functions)) if isinstance(choice, CustomLoss) else ()
        text = choice if isinstance(choice, str) else repr((choice, own))
        loss = self._losses.get((setting.key, text))
        if loss is None:
            loss = self._new_loss(setting, choice, parameters or [], functions)
            self._losses.put((setting.key, text), loss, 20_000 + 20 * len(text) + 4 * loss.head.tape.nbytes)
        return loss

    def _new_loss(
        self, setting: Setting, choice: LossChoice, parameters: list[str], functions: str | None
    ) -> Loss:
        schema = setting.schema
        if isinstance(choice, CustomLoss):
            vocabulary = loss_vocabulary(schema, self.limits, parameters, self._functions(setting, functions))
            try:
                term = self._term(setting, choice.expression, vocabulary)
            except InvalidExpression as error:
                raise InvalidExpression(f"in the loss, {error}", error.position) from None
            return custom_loss(schema, term, choice.reduction, choice.likelihood)

        def summarise(tree: Tree) -> Summary:
            _require_place(setting, [named.name])
            return self._summary(setting, tree)

        named = NamedLoss(name=choice) if isinstance(choice, str) else choice
        return named_loss(schema, summarise=summarise, **named.model_dump(exclude_none=True))

    def _term(self, setting: Setting, expression: Expression, vocabulary: Vocabulary) -> Tree:
        context = self._context(setting, False, 0)
        if parse_many([expression], vocabulary, context) == [None]:
            _require_place(setting, [str(expression)])
        return parse(expression, vocabulary, context)


def _require_place(setting: Setting, texts: Sequence[str]) -> None:
    if texts and not setting.placed:
        raise NeedsPlacing(python_reading_seconds(texts, setting.dataset.rows))


def _digest(functions: str | None) -> str | None:
    return functions and blake2b(functions.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _functions_size(text: str | None) -> int:
    """Of its syntax tree and its templates."""
    return _SYNTAX_BYTES_A_CHARACTER * len(text) + NODE_BYTES * MOST_KEPT_NODES if text else 0


def _size(text: str, shared: str, tree: Tree) -> int:
    return 500 + len(text) + len(shared) + len(tree.postfix) + 32 * len(tree.defaults)
