"""A loss bound to the columns of one dataset, as tapes for the compiler."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from srgrad_engine.arrays import Tape
from srgrad_engine.compiler.outputs import is_target, substituted
from srgrad_engine.compiler.tree import Tree, cost_of
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.view import SCALE
from srgrad_engine.losses.custom import rounding_bound, square_root_of
from srgrad_engine.losses.formula import PREDICTION, Domain, Formula, Row, squares
from srgrad_engine.losses.reduction import MEAN, PROFILE, TOTAL
from srgrad_engine.losses.table import LOSSES
from srgrad_engine.operators.table import CODES, DIFF
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import CONST, HOLE, PARAM, VAR, Term, as_term, leaf, op
from srgrad_engine.parsing.sharing import written

# These stand for a custom loss's term, and for its square root.
CUSTOM_TERM, _ROOT = leaf(HOLE, 1), leaf(HOLE, 2)
_LARGE_MODEL = 1 << 30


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
        if self._custom is None:
            return written(term).tape
        tape = tape_of(term)
        for at in np.flatnonzero((tape[:, 0] == HOLE) & (tape[:, 1] > 0))[::-1]:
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
        formula = replace(self.formula, term=CUSTOM_TERM, residual=None, curved=False)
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
        """The head whose gradients' products add up to the gradient's variance."""
        return self.weighted(self._unless_certain(self.formula.term), root=self.repeats_rows)

    @cached_property
    def design(self) -> Head:
        """A residual whose Jacobian has the rank of the model's on the rows that carry information."""
        return self.residual or self.weighted(self._unless_certain(row_of(self.schema).r), root=True)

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
        return list(map(self.weighted, self._by_target(op.square(row_of(self.schema).r))))

    @property
    def reads_theta(self) -> bool:
        return bool(self.parameters or self.head.trailing)

    @property
    def repeats_rows(self) -> bool:
        """Whether a row of weight w stands for w observations, as it does under most likelihoods."""
        return self.formula.likelihood and not self.formula.totals

    @property
    def nuisance_name(self) -> str | None:
        """The name of the last entry of theta, if that is a parameter of the noise."""
        return f"loss.{self.formula.nuisance.name}" if self.formula.nuisance else None

    @cached_property
    def pilot(self) -> "Loss | None":
        return Loss(self.name, self.schema, self.formula.pilot) if self.formula.pilot else None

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
        row = replace(row_of(self.schema), f=self.formula.mean)
        return {name: Loss(name, self.schema, LOSSES[name](row)) for name in ("mse", "mae")}

    @cached_property
    def squares(self) -> "Loss":
        """The `mse` loss of the model's raw value, on the same dataset."""
        return Loss("mse", self.schema, LOSSES["mse"](row_of(self.schema)))

    @cached_property
    def stand_in(self) -> "Loss":
        """A least-squares loss with about the same optimum, in which linear parameters can be solved."""
        if self.residual and not self.formula.curved:
            return self
        residual = self.formula.stand_in or row_of(self.schema).r
        return Loss("mse", self.schema, squares(residual, MEAN))


def _column(schema: Schema, name: str | None) -> Term | None:
    return None if name is None else leaf(VAR, schema.columns[name])


def row_of(schema: Schema) -> Row:
    return Row(
        leaf(VAR, schema.columns[schema.target]),
        _column(schema, schema.sigma),
        scale=_column(schema, SCALE if schema.outputs > 1 else None),
        weight=_column(schema, schema.weights if "weights" in schema.as_given else None),
        censoring=_column(schema, schema.censoring),
    )
