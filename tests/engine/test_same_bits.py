"""The same request gives the same bits whatever the threads, batching, cache state or tier."""

import gc
import weakref

import numpy as np
import pytest

from benchmarks.workload import dataset, random_trees
from srgrad_engine.analysis.evaluate import evaluate
from srgrad_engine.analysis.fit import Search, Start, fit
from srgrad_engine.losses.loss import named_loss
from srgrad_engine.operators.table import ARITIES, BY_CODE
from srgrad_engine.runtime import fusion
from srgrad_engine.runtime.crew import Crew
from srgrad_engine.runtime.deadline import Deadline
from srgrad_engine.runtime.engine import Budgets, Engine
from tests.engine.direct import point_of, run_on, table_of


def plain_engine():
    return Engine(Budgets(statics=0, fused=0))


@pytest.fixture(scope="module")
def table():
    data = dataset(300_007)
    data[[5, 200_000], 0] = 0
    data[250_000, 1] = -1
    return table_of(data)


@pytest.fixture(scope="module")
def points(table):
    trees = random_trees("mixed", 3)
    edges = ["sqrt(t0*x0)", "t0*x0^t1", "t0*log(x1) + t1", "x1^t0 + t1", "t0*sin(x2)*exp(x3) + t1*log(x4)"]
    return [point_of(table, tree.text, tree.theta) for tree, _ in zip(trees, range(30), strict=False)] + [
        point_of(table, text, [2.0, 0.75, 3.0]) for text in edges
    ]


def bits(engine, table, points, gradient=True):
    results = evaluate(run_on(table, engine), named_loss(table.schema, "mse"), points, gradient)
    return [
        [value.hex() if np.isfinite(value) else None for value in (loss, *slopes)]
        for loss, slopes, _ in results
    ]


@pytest.fixture(scope="module")
def expected(table, points):
    return [bits(plain_engine(), table, [point])[0] for point in points]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_and_batching(table, points, expected, threads):
    engine = Engine(crew=Crew(threads))
    assert bits(engine, table, points) == expected
    assert [bits(engine, table, [point])[0] for point in points] == expected
    assert engine.statics.hits


def test_the_loss_is_the_same_without_its_gradient(table, points, expected):
    assert [row[0] for row in bits(Engine(), table, points, gradient=False)] == [row[0] for row in expected]


@pytest.mark.parametrize("statics", [0, 1 << 28])
def test_fused_loops(table, points, expected, monkeypatch, statics):
    monkeypatch.setattr(fusion, "ROWS_TO_REPAY", 1)
    engine = Engine(Budgets(statics=statics))
    bits(engine, table, points)
    engine.fusion.settle()
    assert bits(engine, table, points) == expected
    assert engine.fusion.loops.hits == len(points)


def test_every_operator_fuses_to_the_same_bits(monkeypatch):
    monkeypatch.setattr(fusion, "ROWS_TO_REPAY", 1)
    table, engine = table_of(np.random.default_rng(0).uniform(0.1, 0.9, (1003, 4))), Engine()
    for code, operator in BY_CODE.items():
        if operator.public:
            operands = ", ".join(
                f"t{at}*x{at} + {int(operator.name == 'acosh')}" for at in range(ARITIES[code])
            )
            point = point_of(table, f"{operator.name}({operands})", [1.0, 0.9, 0.8])
            interpreted, hits = bits(engine, table, [point]), engine.fusion.loops.hits
            engine.fusion.settle()
            assert None not in interpreted[0]
            assert (bits(engine, table, [point]), engine.fusion.loops.hits) == (interpreted, hits + 1), (
                operator.name
            )


def test_an_evicted_loop_is_freed(table, points, monkeypatch):
    monkeypatch.setattr(fusion, "ROWS_TO_REPAY", 1)
    engine, loops = Engine(Budgets(fused=2 * fusion.BYTES_A_LOOP)), []
    for point in points[:5]:
        bits(engine, table, [point])
        engine.fusion.settle()
        loops.append(weakref.ref(engine.fusion.loops.get(max(engine.fusion.loops.keys()))))
    gc.collect()
    assert [loop() is None for loop in loops] == [True, True, True, False, False]


@pytest.mark.parametrize("method", ["lm", "lbfgs", "adam"])
def test_fits(table, points, method):
    loss, starts = named_loss(table.schema, "mse"), [Start(point, restarts=1) for point in points[-7:]]

    def fits(engine, starts):
        return list(
            map(
                repr,
                fit(run_on(table, engine), loss, starts, Search(method, 4, 1e-10, 5, 64, 0.1), Deadline()),
            )
        )

    expected, threaded = fits(plain_engine(), starts), Engine(crew=Crew(3))
    assert fits(threaded, starts) == expected
    assert [fits(threaded, [start])[0] for start in starts] == expected
