"""The Hessian's diagonal in one sweep, against whole Hessians, which other tests hold to mpmath's."""

import numpy as np
import pytest

from benchmarks.workload import dataset, finite_trees
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.evaluation.curvature import hessian_diagonals, hessians
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.operators.table import ARITIES, BY_CODE
from srgrad_engine.validation import validate
from srgrad_engine.waves import waves
from tests.engine.direct import items_of, model_of, table_of


def check(table, models, name):
    loss, backend = named_loss(table.schema, name), CpuBackend(Runtime(), table, Deadline())
    batch = validate(items_of(table, models), loss)
    [problem] = (wave.problem(backend, batch, loss) for wave in waves(backend, batch, loss))
    asked, mae = (loss.head, loss.formula.reduction), loss.metrics["mae"]
    diagonals, sums = hessian_diagonals(problem, *asked, [mae.head])
    for item in np.arange(len(models))[:, None]:
        [whole] = hessians(problem.take(item), *asked)
        found = diagonals[problem.thetas.places(item)]
        assert np.isfinite(found).all(), item
        np.testing.assert_allclose(found, np.diag(whole), 1e-8, 1e-11 * abs(whole).max(), err_msg=str(item))
    for column, own in zip(sums.T, (mae, loss), strict=True):
        assert column.tolist() == evaluate(problem.under(own.as_a_sum)).losses.tolist()


@pytest.mark.parametrize("name", ["mse", "rmse", "gaussian", "huber"])
@pytest.mark.parametrize("weighted", [False, True])
def test_random_trees(name, weighted):
    rows = dataset(300)
    table = table_of(rows)
    if weighted:
        # A row of weight 0 may be undefined.
        weights = np.arange(300) % 3 / 2
        columns = [np.where(weights > 0, column, -1) for column in rows.T]
        schema = Schema(table.schema.features, "y", weights="w")
        by_name = dict(zip([*schema.features, "y", "w"], [*columns, weights], strict=True))
        table = Table.of(schema, [by_name[column] for column in schema.names])
    check(
        table, [model_of(table, tree.text, tree.theta) for tree in finite_trees("mixed", 60, rows, 7)], name
    )


@pytest.mark.parametrize("around", ["{}", "exp({}/9)*x3"])
def test_every_operator(around):
    table = table_of(np.random.default_rng(0).uniform(0.1, 0.9, (100, 5)))
    models = []
    for code, operator in BY_CODE.items():
        if operator.public:
            shift = {"acosh": 1, "lambertw_lower": -0.36}.get(operator.name, 0)
            size = 0.3 if shift < 0 else 1
            operands = ", ".join(f"{size}*sin(t{at}*x{at}) + {shift}" for at in range(ARITIES[code]))
            models.append(model_of(table, around.format(f"{operator.name}({operands})"), [1.0, 0.9, 0.8]))
    check(table, models, "mse")


def test_shared_parameters_branches_and_zeros():
    rows = dataset(9000)
    rows[[3, 8500], 0] = 0
    table = table_of(rows)
    texts = [
        "t0*sin(t0*x1) + t1",
        "(t0 + x1)*(t0 + x1)/t1",
        "exp(t0*x1)/(t1 + exp(t0*x1))",
        "t0/(t1 + x1) - t0/t0",
        "sqrt(t0*x0) + t1",
        "where(x0 > 0, log(t0*x0), t1^2)",
        "max(t0*x1, sqrt(t1*x2))",
        "(t0 - 1.5)/(t1*x1)",
        "x1 + 1e-70*t0*x2 + t1",
    ]
    check(table, [model_of(table, text, [1.5, 0.7]) for text in texts], "mse")
