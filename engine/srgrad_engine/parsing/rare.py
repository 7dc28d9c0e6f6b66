"""Texts that the native parser leaves: rarer syntax, calls of macros, programs and mistakes."""

import re
from collections.abc import Mapping
from functools import partial

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.errors import InvalidExpression, TooLarge
from srgrad_engine.operators.table import ARITIES, BY_CODE
from srgrad_engine.operators.terms import LEAVES, VAR, Term, leaf
from srgrad_engine.parsing.context import ParseContext
from srgrad_engine.parsing.finishing import tree_of
from srgrad_engine.parsing.inlining import ROWS_A_NODE, inlined_term
from srgrad_engine.parsing.macros import expand
from srgrad_engine.parsing.postfix import CALL
from srgrad_engine.parsing.programs.entry import read_program
from srgrad_engine.parsing.programs.syntax import NotPython, TooLongForPython
from srgrad_engine.parsing.rewriting import Source, as_typed, in_plain_syntax, is_assignment, right_side
from srgrad_engine.parsing.sharing import DECIMAL, Decimal
from srgrad_engine.parsing.statistics import Statistics
from srgrad_engine.parsing.systems import IS_A_SYSTEM, read_system
from srgrad_engine.parsing.text import called_name, read_texts
from srgrad_engine.parsing.vocabulary import Vocabulary

# What no single formula has: a statement's keyword, or an assignment after the first.
_STATEMENTS = re.compile(
    r"^[ \t]*+(?:def|return|import|from|for|while|class)\b|[\n;][^\n;=]*+(?<![<>!=])=(?!=)", re.MULTILINE
)


def parse_rare(text: str, vocabulary: Vocabulary, context: ParseContext) -> Tree:
    longest = vocabulary.limits.characters
    if len(text) > longest:
        raise TooLarge(f"an expression may have {longest:,} characters; this has {len(text):,}")
    context.deadline.check()
    statistics = Statistics(context, partial(tree_of, vocabulary=vocabulary, lift=False, reserved=0))
    root = _read(as_typed(text, vocabulary), vocabulary, statistics)
    return tree_of(root, vocabulary, context.lift, context.reserved)


def _read(source: Source, vocabulary: Vocabulary, statistics: Statistics) -> Term:
    """Read a text as a formula if it is one, else as a program. If neither, the likelier reading says why."""
    if IS_A_SYSTEM.search(source.text):
        return read_system(source, vocabulary, partial(_formula, statistics), statistics.context.reserved)
    python = vocabulary.dialect.python
    if python and _STATEMENTS.search(source.text):
        return read_program(source, vocabulary, statistics)
    try:
        return _formula(
            statistics, right_side(in_plain_syntax(source, vocabulary), vocabulary), vocabulary, {}
        )
    except InvalidExpression as error:
        if not python:
            raise
        as_a_formula = error.with_traceback(None)
    try:
        return read_program(
            source if is_assignment(source) else right_side(source, vocabulary), vocabulary, statistics
        )
    except (NotPython, TooLongForPython):
        pass
    except InvalidExpression as error:
        same = str(error).endswith(re.sub(r"^at position \d+: ", "", str(as_a_formula)))
        is_a_program = ";" in source.text or ("," in source.text and len(vocabulary.schema.sigmas) > 1)
        if is_a_program or (not same and (error.position or 0) >= (as_a_formula.position or 0)):
            raise
    raise InvalidExpression(str(as_a_formula), as_a_formula.position)


def _formula(
    statistics: Statistics, source: Source, vocabulary: Vocabulary, named: Mapping[float, Term]
) -> Term:
    """Read one formula. The `named` terms stand for the features of some positions."""
    read = read_texts([source.text], vocabulary)
    if read.mistakes[0]["kind"]:
        raise read.refusal(0, vocabulary, source.origin)
    vocabulary.require_one_name(read.names())
    vocabulary.check_size(len(read.tape))
    stack: list[Term] = []
    inlined = 0
    for order, (written, payload) in enumerate(read.tape.tolist()):
        code = int(written)
        if code == CALL:
            token = int(payload)
            name, count = (
                called_name(read.tokens.spelling(0, token)),
                int(read.tokens.tokens["operands"][token]),
            )
            try:
                if vocabulary.functions and name in vocabulary.functions:
                    template = vocabulary.functions.template(name, count, statistics.context.deadline)
                    vocabulary.check_size((inlined := inlined + len(template)) // ROWS_A_NODE)
                    stack[-count:] = [inlined_term(template, stack[-count:])]
                    continue
                macro = vocabulary.dialect.macro(name)
                assert macro is not None
                stack[-count:] = [expand(name, macro, stack[-count:], {}, statistics)]
            except InvalidExpression as error:
                raise error.at(source.origin(read.tokens.position(0, token))) from None
        elif code == VAR and payload in named:
            stack.append(named[payload])
        elif code < LEAVES:
            stack.append(Decimal(code, (), payload, order) if code == DECIMAL else leaf(code, payload))
        else:
            stack[-ARITIES[code] :] = [Term(BY_CODE[code].name, (*stack[-ARITIES[code] :],))]
    return stack[0]
