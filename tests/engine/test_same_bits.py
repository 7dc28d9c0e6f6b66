"""The same request gives the same bits whatever the threads, batching, cache state or tier."""

import gc
import weakref

import numpy as np
import pytest

from benchmarks.workload import dataset, random_trees
from srgrad_engine import api
from srgrad_engine.backends.cpu import fusion
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Budgets, Runtime
from srgrad_engine.backends.sharded import ShardedBackend
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.operators.table import ARITIES, BY_CODE
from srgrad_engine.optimizers.states import Settings
from tests.engine.direct import evaluations, items_of, model_of, results, table_of


def plain_runtime():
    return Runtime(Budgets(statics=0, fused=0))


@pytest.fixture(scope="module")
def table():
    data = dataset(300_007)
    data[[5, 200_000], 0] = 0
    data[250_000, 1] = -1
    return table_of(data)


@pytest.fixture(scope="module")
def models(table):
    trees = random_trees("mixed", 3)
    edges = ["sqrt(t0*x0)", "t0*x0^t1", "t0*log(x1) + t1", "x1^t0 + t1", "t0*sin(x2)*exp(x3) + t1*log(x4)"]
    return [model_of(table, tree.text, tree.theta) for tree, _ in zip(trees, range(30), strict=False)] + [
        model_of(table, text, [2.0, 0.75, 3.0]) for text in edges
    ]


def bits(runtime, table, models, gradient=True):
    found = evaluations(runtime, table, models, gradient)
    return [[value.hex() if np.isfinite(value) else None for value in numbers] for numbers in found]


@pytest.fixture(scope="module")
def expected(table, models):
    return [bits(plain_runtime(), table, [model])[0] for model in models]


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_and_batching(table, models, expected, threads):
    runtime = Runtime(threads=ThreadPool(threads))
    assert bits(runtime, table, models) == expected
    assert [bits(runtime, table, [model])[0] for model in models] == expected
    assert runtime.statics.pool_of(table).columns


def test_the_kernels_read_a_static_column_once_it_has_been_wanted_twice(table):
    runtime, model = Runtime(Budgets(fused=0)), [model_of(table, "t0*sin(x2)*exp(x3)", [2.0])]
    first = bits(runtime, table, model)
    columns = runtime.statics.pool_of(table).columns
    assert not columns
    assert bits(runtime, table, model) == bits(runtime, table, model) == first
    for column in columns.values():
        column[:] = 1
    assert bits(runtime, table, model) != first


def test_the_pooled_columns_of_two_small_tables(models):
    tables, runtime = [table_of(dataset(rows)) for rows in (3001, 5003)], Runtime(Budgets(fused=0))
    expected = [bits(plain_runtime(), table, models) for table in tables]
    for turn in [0] * 9 + [1] * 6 + [0, 1] * 6 + [0] * 9:
        assert bits(runtime, tables[turn], models) == expected[turn]
    pool = runtime.statics.pool_of(tables[0])
    pool.addresses[:] = tables[0].matrix.ctypes.data
    assert bits(runtime, tables[0], models) != expected[0]


def test_a_full_pool_leaves_the_rest_to_be_computed():
    table, runtime = table_of(dataset(19_000)), Runtime(Budgets(fused=0))
    many = [model_of(table, f"t0*sin({n}*x0) + exp(x1/{n})", [2.0]) for n in range(1, 60)]
    expected = bits(plain_runtime(), table, many)
    assert all(bits(runtime, table, many) == expected for _ in range(5))
    assert 3 << 20 < runtime.statics.pools.size <= 4 << 20


def test_the_shards_of_a_fit_share_the_budget_for_static_columns():
    shards, budget = [table_of(dataset(20_000 + at)) for at in range(8)], 2 << 20
    here = CpuBackend(Runtime(Budgets(statics=budget)), shards[0], Deadline())
    rows = [shard.rows for shard in shards]

    def at_hand(shard):
        return CpuBackend(here.runtime, shards[shard], here.deadline)

    backend = ShardedBackend("joined", here.schema, rows, None, here.deadline, None, None, at_hand)
    many = [model_of(shards[0], f"t0*sin({n}*x0) + t1", [1, 1]) for n in range(1, 30)]
    options = api.FitOptions("lm", "local", Settings(30, 1e-10, 5, 64, 0.1), 0, False, False, False, None)
    work = api.fits(
        items_of(shards[0], many)._replace(rows=sum(rows)), named_loss(here.schema, "mse"), options
    )
    [(_, found)] = work.run(backend)
    assert np.isfinite(found.fitted.losses).all()
    # Each shard has room for one column, and nothing has had to leave the cache.
    assert [len(here.runtime.statics.pool_of(shard).columns) for shard in shards] == [1] * len(shards)


def test_the_loss_is_the_same_without_its_gradient(table, models, expected):
    assert [row[-1] for row in bits(Runtime(), table, models, gradient=False)] == [
        row[-1] for row in expected
    ]


@pytest.mark.parametrize("statics", [0, 1 << 28])
def test_fused_loops(table, models, expected, monkeypatch, statics):
    monkeypatch.setattr(fusion, "ROWS_TO_REPAY", 1)
    runtime = Runtime(Budgets(statics=statics))
    bits(runtime, table, models)
    runtime.fusion.settle()
    assert bits(runtime, table, models) == expected
    assert runtime.fusion.loops.hits == len(models)


def test_every_operator_fuses_to_the_same_bits(monkeypatch):
    monkeypatch.setattr(fusion, "ROWS_TO_REPAY", 1)
    table, runtime = table_of(np.random.default_rng(0).uniform(0.1, 0.9, (1003, 4))), Runtime()
    for code, operator in BY_CODE.items():
        if operator.public:
            moved = {"acosh": "+ 1", "lambertw_lower": "/(-3)"}.get(operator.name, "")
            operands = ", ".join(f"t{at}*x{at} {moved}" for at in range(ARITIES[code]))
            model = model_of(table, f"{operator.name}({operands})", [1.0, 0.9, 0.8])
            interpreted, hits = bits(runtime, table, [model]), runtime.fusion.loops.hits
            runtime.fusion.settle()
            assert None not in interpreted[0]
            assert bits(runtime, table, [model]) == interpreted, operator.name
            # A loop that spends its time in SciPy would gain nothing.
            assert runtime.fusion.loops.hits == hits + 1 or operator.in_c is None, operator.name


def test_an_evicted_loop_is_freed(table, models, monkeypatch):
    monkeypatch.setattr(fusion, "ROWS_TO_REPAY", 1)
    runtime, loops = Runtime(Budgets(fused=2 * fusion.BYTES_A_LOOP)), []
    for model in models[:5]:
        bits(runtime, table, [model])
        runtime.fusion.settle()
        loops.append(weakref.ref(runtime.fusion.loops.get(max(runtime.fusion.loops.keys()))))
    gc.collect()
    assert [loop() is None for loop in loops] == [True, True, True, False, False]


@pytest.mark.parametrize("method", ["lm", "lbfgs", "adam"])
def test_fits(table, models, method):
    options = api.FitOptions(method, "local", Settings(4, 1e-10, 5, 64, 0.1), 1, False, False, False, None)

    def fits(runtime, some):
        work = api.fits(items_of(table, some), named_loss(table.schema, "mse"), options)
        fitted = results(work, table, runtime).fitted
        return list(map(repr, zip(fitted.thetas.lists(), *fitted[1:], strict=True)))

    expected, threaded = fits(plain_runtime(), models[-7:]), Runtime(threads=ThreadPool(3))
    assert fits(threaded, models[-7:]) == expected
    assert [fits(threaded, [model])[0] for model in models[-7:]] == expected
