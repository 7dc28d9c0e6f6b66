"""The engine without the service, for what no request can express: infinite cells, and a choice of tier."""

import numpy as np

from srgrad_engine.analysis.evaluate import Point
from srgrad_engine.analysis.predict import predict
from srgrad_engine.compiler.tree import CompiledTree
from srgrad_engine.parsing.parse import parse
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_engine.runtime.deadline import Deadline
from srgrad_engine.runtime.engine import Engine
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.table import Rows, Table
from srgrad_engine.schema import Schema


def table_of(matrix):
    """The last column is the target."""
    return Table.of(Schema(tuple(f"x{place}" for place in range(matrix.shape[1] - 1)), "y"), list(matrix.T))


def point_of(table, expression, theta=()):
    tape, count, _ = parse(expression, Vocabulary(table.schema, ExpressionLimits()))
    return Point(CompiledTree(tape, count), list(theta))


def run_on(table, engine):
    return Run(engine, Rows(table), Deadline())


def predictions(expression, rows):
    table = table_of(np.column_stack([rows, np.zeros(len(rows))]))
    return predict(run_on(table, Engine()), point_of(table, expression))
