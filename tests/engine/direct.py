"""The engine without the service, for what no request can express: infinite cells, and a choice of tier."""

import numpy as np

from srgrad_engine import api
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.parsing.parse import parse
from srgrad_engine.parsing.vocabulary import ExpressionLimits, Vocabulary
from srgrad_engine.validation import Items, Scope


def table_of(matrix):
    """The last column is the target."""
    return Table.of(Schema(tuple(f"x{place}" for place in range(matrix.shape[1] - 1)), "y"), list(matrix.T))


def model_of(table, expression, theta=()):
    return parse(expression, Vocabulary(table.schema, ExpressionLimits())), list(theta)


def items_of(table, models):
    return Items(*zip(*models, strict=True), {}, Scope(), table.rows, 1000)


def results(work, table, runtime):
    [(_, found)] = work.run(CpuBackend(runtime, table, Deadline()))
    return found


def evaluations(runtime, table, models, gradient=True):
    """For each model, its gradient and then its mean squared error."""
    work = api.evaluations(items_of(table, models), named_loss(table.schema, "mse"), gradient, False)
    return results(work, table, runtime).evaluations.numbers.lists()


def predictions(expression, rows):
    table = table_of(np.column_stack([rows, np.zeros(len(rows))]))
    work = api.predictions(items_of(table, [model_of(table, expression)]), False, False)
    return results(work, table, Runtime()).predictions[0]
