"""A loss bound to the columns of one dataset, as tapes for the compiler."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b

import numpy as np

from srgrad_engine.arrays import Tape
from srgrad_engine.compiler.pipeline import NO_SLOPE
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.kernels.reduction import MEAN, TOTAL
from srgrad_engine.losses.table import LOSSES, POSITIVE, PREDICTION, Domain, Formula, Row, roxy
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import HOLE, PARAM, VAR, Term, leaf, op
from srgrad_engine.parsing.parse import parse
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Leaf, Vocabulary, nearest
from srgrad_engine.schema import Schema

_KINKED = [CODES[name] for name in ("abs", "relu", "min", "max", "where")]
_TERM = leaf(HOLE, 2)


class Head:
    """What is computed from the model on each row. See `compile_program` for its holes."""

    def __init__(self, tape: Tape, slope_by: int = NO_SLOPE) -> None:
        self.tape, self.slope_by = tape, slope_by
        self.key = blake2b(tape.tobytes() + b"%d" % slope_by, digest_size=16).digest()


MODEL = Head(tape_of(PREDICTION))


class Loss:
    """Theta has at least `parameters` entries for the loss's sake, and `trailing` more at its end."""

    trailing = 0

    def __init__(self, name: str, schema: Schema, formula: Formula, custom: Tape | None = None) -> None:
        self.name, self.schema, self.formula = name, schema, formula
        self.parameters = 0
        self.domains: list[tuple[str, Domain]] = [(schema.target, formula.domain)] if formula.domain else []
        weight = _column(schema, schema.weights)
        # `where` and not a product, so that a row of weight 0 may be undefined.
        term = formula.term if weight is None else op.where(weight > 0, weight * formula.term, 0)
        tape = tape_of(term)
        if custom is not None:
            [at] = np.flatnonzero((tape == (HOLE, _TERM.payload)).all(axis=1))
            tape = np.concatenate([tape[:at], custom, tape[at + 1 :]])
        self._head, self.nodes = Head(tape), len(tape)
        self.residual: Head | None = None
        if (residual := formula.residual) is not None:
            weighted = residual if weight is None else op.where(weight > 0, op.sqrt(weight) * residual, 0)
            self.residual = Head(tape_of(weighted))

    def head(self, theta_length: int) -> Head:
        return self._head


class Roxy(Loss):
    """Its three parameters end theta, so it has a head for each length of theta."""

    trailing = 3

    def __init__(self, schema: Schema, x_sigma: str) -> None:
        if x_sigma not in schema.columns or x_sigma in (schema.target, schema.weights):
            raise InvalidRequest(
                f"x_sigma: {quoted(x_sigma)} is not a column of errors{nearest(x_sigma, schema.names)}"
            )
        features = [name for name in schema.features if name != x_sigma]
        if len(features) != 1 or schema.sigma is None:
            raise InvalidRequest("roxy needs a dataset with a `sigma` column and one feature beside x_sigma")
        self._x, self._x_sigma, self.schema = schema.columns[features[0]], schema.columns[x_sigma], schema
        self._heads: dict[int, Head] = {}
        super().__init__("roxy", schema, self._formula(self.trailing))
        self.domains.append((features[0], POSITIVE))

    def _formula(self, theta_length: int) -> Formula:
        own = [leaf(PARAM, index) for index in range(theta_length - self.trailing, theta_length)]
        return roxy(_row(self.schema), leaf(VAR, self._x), leaf(VAR, self._x_sigma), *own)

    def head(self, theta_length: int) -> Head:
        if theta_length not in self._heads:
            plain = Loss(self.name, self.schema, self._formula(theta_length)).head(theta_length)
            self._heads[theta_length] = Head(plain.tape, self._x)
        return self._heads[theta_length]


def _column(schema: Schema, name: str | None) -> Term | None:
    return None if name is None else leaf(VAR, schema.columns[name])


def _row(schema: Schema) -> Row:
    return Row(leaf(VAR, schema.columns[schema.target]), _column(schema, schema.sigma))


def named_loss(schema: Schema, name: str, **options: float | str) -> Loss:
    if name == "roxy":
        return Roxy(schema, str(options["x_sigma"]))
    return Loss(name, schema, LOSSES[name](_row(schema), **options))


def on_the_mean(loss: Loss, name: str) -> Loss:
    """A named loss of what the model expects under another: the probability, say, and not the log-odds."""
    return Loss(name, loss.schema, LOSSES[name](replace(_row(loss.schema), f=loss.formula.mean)))


def custom_loss(
    schema: Schema,
    limits: ExpressionLimits,
    expression: object,
    reduction: str,
    parameters: Sequence[str] = (),
) -> Loss:
    keywords: dict[str, Leaf] = {"prediction": (HOLE, 0), "target": (VAR, schema.columns[schema.target])}
    if schema.sigma is not None:
        keywords["sigma"] = VAR, schema.columns[schema.sigma]
    keywords |= {f"loss.{name}": meaning for name, meaning in keywords.items()}
    parsed = parse(expression, Vocabulary(schema, limits, parameters=parameters, keywords=keywords))
    kinks = bool(np.isin(parsed.tape[:, 0], _KINKED).any())
    loss = Loss(
        "custom", schema, Formula(_TERM, MEAN if reduction == "mean" else TOTAL, kinks=kinks), parsed.tape
    )
    loss.parameters = parsed.parameters
    return loss
