"""`mean`, `std`, `min` and their like, which become constants of the dataset as an expression is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from srgrad_engine.compiler.systems import OWN_NAMES
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.errors import InvalidExpression
from srgrad_engine.operators.table import CODES
from srgrad_engine.operators.terms import CONST, HOLE, PARAM, VAR, Term, leaf
from srgrad_engine.parsing.context import ParseContext


@dataclass(frozen=True)
class Statistics:
    """The statistics of one dataset. `tree_of` checks a term, and takes its decimals as constants."""

    context: ParseContext
    tree_of: Callable[[Term], Tree]

    def of(self, name: str, term: Term, ddof: float = 0) -> Term:
        """Compute the statistic `name` of a term over the dataset's rows, as a constant."""
        self.context.deadline.check()
        tree, rows = self.tree_of(term), self.context.rows
        codes = tree.tape[:, 0]
        # A system's own names are states, or stand beyond the dataset's columns until they are assigned.
        if CODES["state"] in codes or (tree.tape[codes == VAR, 1] >= OWN_NAMES).any():
            raise InvalidExpression(f"{name} over the rows takes an expression of features alone")
        if VAR not in codes and HOLE not in codes and name in ("mean", "min", "max"):
            return term
        if np.isin(codes, (PARAM, HOLE)).any() or VAR not in codes or not self.context.summarise:
            by_row = "; on each row, use np.maximum or np.minimum (R: pmax, pmin)" * (name in ("min", "max"))
            raise InvalidExpression(f"{name} over the rows takes an expression of features alone{by_row}")
        found = self.context.summarise(tree)
        variance = found.variance * rows / (rows - ddof) if rows > ddof else math.nan
        value = {
            "mean": found.mean,
            "sum": found.mean * rows,
            "var": variance,
            "std": math.sqrt(variance),
            "min": found.least,
            "max": found.most,
            "ptp": found.most - found.least,
        }[name]
        if not math.isfinite(value):
            raise InvalidExpression(f"this {name} is not finite on the dataset")
        return leaf(CONST, value)
