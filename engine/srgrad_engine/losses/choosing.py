"""From the loss that a request names or writes to a `Loss` on its dataset."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.schema import NO_TARGET, Schema
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.losses.formula import POSITIVE, PREDICTION, Formula, Row
from srgrad_engine.losses.loss import CUSTOM_TERM, Loss, row_of
from srgrad_engine.losses.normal import orthogonal_distance, roxy
from srgrad_engine.losses.reduction import MEAN, TOTAL
from srgrad_engine.losses.table import LOSSES
from srgrad_engine.operators.table import BY_CODE
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import HOLE, PARAM, VAR, leaf, op
from srgrad_engine.parsing.context import Summary
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Functions, Leaf, Vocabulary, nearest

_KINKED = [code for code, operator in BY_CODE.items() if operator.kinked]


def default_loss(schema: Schema) -> str:
    """The name of the loss of a request that names none."""
    return "gaussian" if schema.sigma or schema.censoring or schema.outputs > 1 else "mse"


def named_loss(
    schema: Schema, name: str, summarise: Callable[[Tree], Summary] | None = None, **options: float | str
) -> Loss:
    """Some losses `summarise` the dataset: for a default, or to see what its weights mean."""
    _require_suitable(schema, name)
    row = replace(row_of(schema), summarise=summarise and (lambda term: summarise(Tree.of(tape_of(term)))))
    if name == "roxy" or "x_sigma" in options:
        return _with_errors_in_x(schema, name, row, options.get("x_sigma"))
    return Loss(name, schema, LOSSES[name](row, **options))


def _require_suitable(schema: Schema, name: str) -> None:
    if schema.target == NO_TARGET and name != "density":
        raise InvalidRequest('the dataset has no target, so `loss` must be "density" or a custom one')
    if schema.censoring and name != "gaussian":
        raise InvalidRequest(f'{name} would take the limits of a censored target for values; use "gaussian"')
    if name == "gaussian" and schema.outputs > 1 and schema.sigma is None and any(schema.sigmas.values()):
        lacking = next(target for target, sigma in schema.sigmas.items() if sigma is None)
        raise InvalidRequest(
            f"gaussian needs a sigma for every target or for none, and {quoted(lacking)} has none; give it"
            " one, choose a `target`, or name another `loss`"
        )


def _with_errors_in_x(schema: Schema, name: str, row: Row, x_sigma: object) -> Loss:
    if x_sigma is None:
        raise InvalidRequest('roxy needs the column of errors in x: {"name": "roxy", "x_sigma": "..."}')
    if x_sigma not in (*schema.features, *schema.others, schema.sigma):
        hint = nearest(str(x_sigma), [name for name in schema.names if name.isprintable()])
        raise InvalidRequest(f"x_sigma: {quoted(x_sigma)} is not a column of errors{hint}")
    features = [feature for feature in schema.features if feature != x_sigma]
    if len(features) != 1 or schema.sigma is None or schema.censoring:
        raise InvalidRequest(
            "x_sigma needs a dataset with a `sigma` column, no limits, and one feature beside x_sigma"
        )
    x, errors = (leaf(VAR, schema.columns[str(column)]) for column in (features[0], x_sigma))
    if name == "gaussian":
        return Loss(name, schema, orthogonal_distance(row, x, errors))
    loss = Loss(name, schema, roxy(row, x, errors, *(leaf(PARAM, index) for index in (-3, -2, -1))))
    loss.domains += ((features[0], POSITIVE),)
    return loss


def loss_vocabulary(
    schema: Schema, limits: ExpressionLimits, parameters: Sequence[str], functions: Functions | None
) -> Vocabulary:
    """The names that a custom loss may use."""
    roles = {"target": schema.target, "sigma": schema.sigma, "censored": schema.censoring}
    keywords: dict[str, Leaf] = {"prediction": (HOLE, 0)}
    keywords |= {keyword: (VAR, schema.columns[name]) for keyword, name in roles.items() if name}
    keywords |= {f"loss.{name}": meaning for name, meaning in keywords.items()}
    return Vocabulary(schema, limits, parameters=parameters, keywords=keywords, functions=functions)


def custom_loss(schema: Schema, term: Tree, reduction: str, likelihood: bool) -> Loss:
    kinks = bool(np.isin(term.tape[:, 0], _KINKED).any())
    formula = Formula(
        CUSTOM_TERM,
        MEAN if reduction == "mean" else TOTAL,
        likelihood=likelihood,
        kinks=kinks,
        certain=op.eq(abs(PREDICTION), np.inf),
    )
    return Loss("custom", schema, formula, term)
