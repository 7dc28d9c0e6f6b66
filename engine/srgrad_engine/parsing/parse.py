"""One entry for all three notations."""

from srgrad_engine.parsing.postfix import Parsed, Postfix
from srgrad_engine.parsing.structured import read_nested, read_postfix
from srgrad_engine.parsing.text import read_text
from srgrad_engine.parsing.vocabulary import Vocabulary


def parse(expression: object, vocabulary: Vocabulary, lift: bool = False, reserved: int = 0) -> Parsed:
    out = Postfix(vocabulary)
    if isinstance(expression, str):
        read_text(expression, out)
    elif isinstance(expression, list):
        read_postfix(expression, out)
    else:
        read_nested(expression, out)
    return out.finish(lift, reserved)
