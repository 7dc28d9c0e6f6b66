"""A loss bound to the columns of one dataset, as tapes for the compiler."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from srgrad_engine.arrays import Tape
from srgrad_engine.compiler.outputs import is_target, substituted
from srgrad_engine.compiler.tree import Tree, cost_of
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.view import SCALE
from srgrad_engine.errors import InvalidRequest, quoted
from srgrad_engine.losses.custom import rounding_bound, square_root_of
from srgrad_engine.losses.reduction import MEAN, PROFILE, TOTAL
from srgrad_engine.losses.table import LOSSES, POSITIVE, PREDICTION, Domain, Formula, Row, roxy
from srgrad_engine.operators.table import BY_CODE, CODES, DIFF
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import CONST, HOLE, PARAM, VAR, Term, as_term, leaf, op
from srgrad_engine.parsing.context import Summary
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Functions, Leaf, Vocabulary, nearest

_KINKED = [code for code, operator in BY_CODE.items() if operator.kinked]
# These stand for a custom loss's term, and for its square root.
_TERM, _ROOT = leaf(HOLE, 1), leaf(HOLE, 2)
_LARGE_MODEL = 1 << 30
_NO_TARGET = 1e308


class Head:
    """What is computed on each row from the model, which its holes stand for.

    The values of any heads `beside` it are found in the same pass, without derivatives, and stand before its
    own in an answer. Only a query for CURVATURES may have them.
    """

    def __init__(self, tape: Tape, beside: Sequence["Head"] = ()) -> None:
        tape = np.concatenate([*(other.tape for other in beside), tape])
        self.tape: Tape = tape
        self.values = len(beside) + 1
        self._with_others: dict[tuple[Head, ...], Head] = {}
        self.key = blake2b(tape.tobytes(), digest_size=16).digest()
        self.cost = cost_of(tape)
        # By how much its derivatives of the model multiply the model's cost.
        self.growth = (cost_of(tape, _LARGE_MODEL) - self.cost) // _LARGE_MODEL
        # How many entries it reads at the end of theta.
        self.trailing = -int(tape[tape[:, 0] == PARAM, 1].min(initial=0))

    def with_others(self, beside: tuple["Head", ...]) -> "Head":
        """This head with others `beside` it, whose values the same pass finds. The result is cached."""
        if beside not in self._with_others:
            self._with_others[beside] = Head(self.tape, beside)
        return self._with_others[beside]

    def with_columns(self, columns: Mapping[int, Tape]) -> "Head":
        """This head with a tape in the place of each of these columns."""
        head = Head(substituted(self.tape, columns)[0])
        head.values = self.values
        return head

    def is_square_of(self, other: "Head") -> bool:
        return self.tape[-1, 0] == CODES["square"] and self.tape[:-1].tobytes() == other.tape.tobytes()


MODEL = Head(tape_of(PREDICTION))


class Loss:
    """A formula bound to a dataset's columns. `head` is a row's weighted term, and `residual` its root.

    Theta has at least `parameters` entries for the loss's sake, and the head's `trailing` more at its end.
    """

    def __init__(self, name: str, schema: Schema, formula: Formula, custom: Tree | None = None) -> None:
        self.name, self.schema, self.formula = name, schema, formula
        self.parameters, self._custom = custom.parameters if custom else 0, custom
        self.domains: tuple[tuple[str, Domain], ...] = (
            ((schema.target, formula.domain),) if formula.domain else ()
        )
        self._weight = _column(schema, schema.weights)
        self.head = self.weighted(formula.term)
        self.residual = self.weighted(formula.residual, root=True) if formula.residual else None

    def weighted(self, term: Term, root: bool = False) -> Head:
        """Make the head of a term times the row's weight, or times the weight's square `root`."""
        if (weight := self._weight) is not None:
            # `where` and not a product, so that a row of weight 0 may be undefined.
            term = op.where(weight > 0, (op.sqrt(weight) if root else weight) * term, 0)
        return Head(self._tape_of(term))

    def _tape_of(self, term: Term) -> Tape:
        tape = tape_of(term)
        for at in np.flatnonzero((tape[:, 0] == HOLE) & (tape[:, 1] > 0))[::-1]:
            assert self._custom is not None
            inner = self._root[0] if self._root and tape[at, 1] == _ROOT.payload else self._custom.tape
            tape = np.concatenate([tape[:at], inner, tape[at + 1 :]])
        return tape

    @cached_property
    def _root(self) -> tuple[Tape, bool] | None:
        return self._custom and square_root_of(self._custom.tape)

    @cached_property
    def for_fits(self) -> "Loss":
        """The same loss, with its residual if it is a custom one that is a square."""
        if not self._root:
            return self
        # A likelihood's term is half the square of its residual.
        residual = math.sqrt(2) * _ROOT if self.formula.likelihood else _ROOT
        formula = replace(self.formula, residual=residual, curved=self._root[1])
        return Loss(self.name, self.schema, formula, self._custom)

    def on(self, schema: Schema) -> "Loss":
        """The same loss on a table that has these columns in their places, and perhaps other weights."""
        return Loss(self.name, schema, self.formula, self._custom)

    def plus(self, extra: Tape) -> "Loss":
        """This loss with more added to each row's term."""
        term = np.concatenate([self._tape_of(self.formula.term), extra, [(CODES["add"], 0)]])
        formula = replace(self.formula, term=_TERM, residual=None, curved=False)
        return Loss(self.name, self.schema, formula, Tree(term.tobytes(), self.parameters, 0))

    @cached_property
    def with_rounding(self) -> "Loss | None":
        """A custom loss plus a bound on its rounding error. The named losses are written not to cancel.

        No bound is known for a derivative by a feature.
        """
        if not self._custom or self.residual or DIFF in self._custom.tape[:, 0]:
            return None
        return self.plus(rounding_bound(self._custom.tape))

    @cached_property
    def with_kinks(self) -> "Loss":
        """The same loss, for a model that gives it kinks."""
        return Loss(self.name, self.schema, replace(self.formula, kinks=True), self._custom)

    def _unless_certain(self, term: Term) -> Term:
        return term if self.formula.certain is None else op.where(self.formula.certain, 0, term)

    @cached_property
    def informative(self) -> Head:
        """The head with `certain` rows set to 0, so that they cannot spoil its second derivatives."""
        return self.weighted(self._unless_certain(self.formula.term))

    @cached_property
    def score(self) -> Head:
        """The head whose gradients' products add up to the gradient's variance.

        A likelihood's weights are taken as counts.
        """
        return self.weighted(self._unless_certain(self.formula.term), root=self.formula.likelihood)

    @cached_property
    def design(self) -> Head:
        """A residual whose Jacobian has the rank of the model's on the rows that carry information."""
        return self.residual or self.weighted(self._unless_certain(_row(self.schema).r), root=True)

    @cached_property
    def influence(self) -> Head | None:
        """A head that is noise around 0 if the model is right, where one is known."""
        return self.weighted(self.formula.influence) if self.formula.influence else self.residual

    @cached_property
    def deviances(self) -> list[Head]:
        """Heads for the formula's `deviance` and `mean_deviance`, as far as it has them."""
        return [self.weighted(term) for term in (self.formula.deviance, self.formula.mean_deviance) if term]

    @cached_property
    def log_precision(self) -> Head | None:
        """A head for the log of the weighted residual's slope by the target, or None if that log is 0."""
        weight, term = self._weight, self.formula.log_jacobian
        if weight is not None:
            term = op.where(weight > 0, 0.5 * op.log(weight) + (term or 0), 0)
        return Head(tape_of(term)) if term else None

    @cached_property
    def weight(self) -> Head:
        """A head for a row's weight."""
        return Head(tape_of(self._weight or as_term(1)))

    @cached_property
    def observation(self) -> Head:
        """A head that is 1 on a row with a weight, and otherwise 0."""
        return Head(tape_of((self._weight or as_term(1)) > 0))

    def _by_target(self, term: Term) -> list[Term]:
        return [op.where(is_target(self.schema, number), term, 0) for number in range(self.schema.outputs)]

    @cached_property
    def residuals_by_target(self) -> list[Head]:
        """For each target, the residual on its own rows, and 0 on the others."""
        assert self.formula.residual is not None
        return [self.weighted(term, root=True) for term in self._by_target(self.formula.residual)]

    @cached_property
    def squares_by_target(self) -> list[Head]:
        """For each target, the square of y − f on its own rows, and 0 on the others."""
        return list(map(self.weighted, self._by_target(op.square(_row(self.schema).r))))

    @property
    def reads_theta(self) -> bool:
        return bool(self.parameters or self.head.trailing)

    @property
    def takes_priors(self) -> bool:
        """Whether it is a negative log-likelihood, if only at the best variance."""
        return self.formula.likelihood or self.formula.reduction == PROFILE

    @cached_property
    def root(self) -> Head | None:
        """A head for the root of a robust loss's term, whose Jacobian is that of reweighted least squares.

        A little of the term at a prediction of 0 is added, which bounds the weight of a row that is met.
        """
        if self.residual or self.formula.likelihood or (self._custom and not self.formula.kinks):
            return None
        tape, size, add = self.head.tape, (CODES["abs"], 0), (CODES["add"], 0)
        at_zero = np.where(tape[:, :1] == HOLE, (CONST, 0), tape)
        rest = [size, (CONST, 1e-11), (CODES["mul"], 0), add, (CONST, 1e-200), add, (CODES["sqrt"], 0)]
        return Head(np.concatenate([tape, [size], at_zero, rest]))

    @cached_property
    def as_a_sum(self) -> "Loss":
        """The same loss as the plain sum of its terms, not reduced any further."""
        return Loss(self.name, self.schema, replace(self.formula, reduction=TOTAL), self._custom)

    @cached_property
    def metrics(self) -> dict[str, "Loss"]:
        """The `mse` and `mae` losses of what the model expects: say a probability, not log-odds."""
        row = replace(_row(self.schema), f=self.formula.mean)
        return {name: Loss(name, self.schema, LOSSES[name](row)) for name in ("mse", "mae")}

    @cached_property
    def squares(self) -> "Loss":
        """The `mse` loss of the model's raw value, on the same dataset."""
        return named_loss(self.schema, "mse")

    @cached_property
    def stand_in(self) -> "Loss":
        """A least-squares loss with about the same optimum, in which linear parameters can be solved."""
        if self.residual and not self.formula.curved:
            return self
        residual = self.formula.stand_in or _row(self.schema).r
        return Loss("mse", self.schema, Formula(op.square(residual), MEAN, residual))


def _roxy(schema: Schema, x_sigma: str) -> Loss:
    if x_sigma not in schema.columns or x_sigma in (schema.target, schema.weights):
        hint = nearest(x_sigma, [name for name in schema.names if name.isprintable()])
        raise InvalidRequest(f"x_sigma: {quoted(x_sigma)} is not a column of errors{hint}")
    features = [name for name in schema.features if name != x_sigma]
    if len(features) != 1 or schema.sigma is None:
        raise InvalidRequest("roxy needs a dataset with a `sigma` column and one feature beside x_sigma")
    x = schema.columns[features[0]]
    hyperparameters = [leaf(PARAM, index) for index in (-3, -2, -1)]
    formula = roxy(_row(schema), leaf(VAR, x), leaf(VAR, schema.columns[x_sigma]), *hyperparameters)
    loss = Loss("roxy", schema, formula)
    loss.domains += ((features[0], POSITIVE),)
    return loss


def _column(schema: Schema, name: str | None) -> Term | None:
    return None if name is None else leaf(VAR, schema.columns[name])


def _row(schema: Schema) -> Row:
    scale = _column(schema, SCALE if schema.outputs > 1 else None)
    return Row(leaf(VAR, schema.columns[schema.target]), _column(schema, schema.sigma), scale=scale)


def default_loss(schema: Schema) -> str:
    """The name of the loss of a request that names none."""
    return "mse" if schema.sigma is None and schema.outputs == 1 else "gaussian"


def default_floor(schema: Schema, summarise: Callable[[Tree], Summary]) -> float:
    """Choose the `floor` of `log10`: far below targets of one sign, else the size below which none shows.

    That size is the least target's where some are 0, and as far as the targets reach beyond 0.
    """
    y = _row(schema).y
    _, _, low, high = summarise(Tree.of(tape_of(y)))
    if low > 0 or high < 0:
        return max(1e-10 * min(abs(low), abs(high)), 1e-300)
    least = summarise(Tree.of(tape_of(op.where(op.eq(y, 0), _NO_TARGET, abs(y))))).least
    return 1 if least == _NO_TARGET else max(least, min(-low, high), 1e-300)


def named_loss(schema: Schema, name: str, **options: float | str) -> Loss:
    if name == "gaussian" and schema.outputs > 1 and schema.sigma is None and any(schema.sigmas.values()):
        lacking = next(target for target, sigma in schema.sigmas.items() if sigma is None)
        raise InvalidRequest(
            f"gaussian needs a sigma for every target or for none, and {quoted(lacking)} has none; give it"
            " one, choose a `target`, or name another `loss`"
        )
    if name == "roxy":
        return _roxy(schema, str(options["x_sigma"]))
    return Loss(name, schema, LOSSES[name](_row(schema), **options))


def loss_vocabulary(
    schema: Schema, limits: ExpressionLimits, parameters: Sequence[str], functions: Functions | None
) -> Vocabulary:
    """The names that a custom loss may use."""
    keywords: dict[str, Leaf] = {"prediction": (HOLE, 0), "target": (VAR, schema.columns[schema.target])}
    if schema.sigma is not None:
        keywords["sigma"] = VAR, schema.columns[schema.sigma]
    keywords |= {f"loss.{name}": meaning for name, meaning in keywords.items()}
    return Vocabulary(schema, limits, parameters=parameters, keywords=keywords, functions=functions)


def custom_loss(schema: Schema, term: Tree, reduction: str, likelihood: bool) -> Loss:
    kinks = bool(np.isin(term.tape[:, 0], _KINKED).any())
    formula = Formula(
        _TERM,
        MEAN if reduction == "mean" else TOTAL,
        likelihood=likelihood,
        kinks=kinks,
        certain=op.eq(abs(PREDICTION), np.inf),
    )
    return Loss("custom", schema, formula, term)
