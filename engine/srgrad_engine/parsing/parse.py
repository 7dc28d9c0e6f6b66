"""One entry for all notations: from expressions to trees, a batch at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain

import numpy as np

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.errors import Refusal, TooLarge
from srgrad_engine.parsing.context import ParseContext
from srgrad_engine.parsing.finishing import finished
from srgrad_engine.parsing.inlining import Calls
from srgrad_engine.parsing.postfix import Postfix
from srgrad_engine.parsing.rare import parse_rare
from srgrad_engine.parsing.structured import read_nested, read_postfix
from srgrad_engine.parsing.text import read_texts
from srgrad_engine.parsing.vocabulary import Vocabulary

# Reading takes some hundred bytes of scratch for each character.
_CHARACTERS_AT_ONCE = 1 << 18


def _of_structured(
    expressions: Sequence[object], vocabulary: Vocabulary, context: ParseContext, calls: Calls
) -> list[Tree | Refusal | None]:
    flats: list[list[float]] = []
    refusals: dict[int, Refusal] = {}
    for place, expression in enumerate(expressions):
        context.deadline.check()
        out = Postfix(vocabulary)
        try:
            (read_postfix if isinstance(expression, list) else read_nested)(expression, out, calls)  # type: ignore[arg-type]
            vocabulary.require_one_name(out.names)
        except Refusal as refusal:
            refusals[place], out.flat = refusal.with_traceback(None), []
        flats.append(out.flat)
    offsets = np.array([0, *accumulate(map(len, flats))]) // 2
    tape = np.fromiter(chain.from_iterable(flats), np.float64).reshape(-1, 2)
    trees = finished(tape, offsets, vocabulary, context.lift, context.reserved, calls)
    too_large = TooLarge(f"an expression may have {vocabulary.limits.nodes:,} nodes; this has more")
    return [tree or refusals.get(place, too_large) for place, tree in enumerate(trees)]


def _of_texts(
    texts: list[str], vocabulary: Vocabulary, context: ParseContext, calls: Calls
) -> list[Tree | Refusal | None]:
    context.deadline.check()
    read = read_texts(texts, vocabulary)
    if vocabulary.functions:
        read.apply(vocabulary, calls)
    trees = finished(read.tape, read.offsets, vocabulary, context.lift, context.reserved, calls)
    for place in read.doubly_named(vocabulary):
        trees[place] = None
    return trees


def _parts(texts: list[str]) -> Iterator[list[str]]:
    first = length = 0
    for place, text in enumerate(texts):
        length += len(text)
        if length > _CHARACTERS_AT_ONCE or place == len(texts) - 1:
            yield texts[first : place + 1]
            first, length = place + 1, 0


def parse_many(
    expressions: Sequence[object], vocabulary: Vocabulary, context: ParseContext
) -> list[Tree | Refusal | None]:
    """Parse each expression to a tree or a refusal, or to None for a text that is left to `parse_rare`."""
    texts = [expression for expression in expressions if isinstance(expression, str)]
    calls = Calls(vocabulary, context.deadline)
    trees = [tree for part in _parts(texts) for tree in _of_texts(part, vocabulary, context, calls)]
    if len(texts) == len(expressions):
        return trees
    others = [expression for expression in expressions if not isinstance(expression, str)]
    of_texts, of_others = iter(trees), iter(_of_structured(others, vocabulary, context, calls))
    return [next(of_texts if isinstance(expression, str) else of_others) for expression in expressions]


def parse(expression: object, vocabulary: Vocabulary, context: ParseContext | None = None) -> Tree:
    context = context or ParseContext()
    [tree] = parse_many([expression], vocabulary, context)
    if isinstance(tree, Refusal):
        raise tree
    return tree or parse_rare(str(expression), vocabulary, context)
