"""The kernel's answers beside mpmath's, NumPy's and NIST's."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks.workload import dataset, finite_trees
from srgrad_engine.arrays import Ragged
from srgrad_engine.backends.base import GRAM, QR, SUM, Query
from srgrad_engine.compiler.pipeline import BY_THETA, VALUE_ONLY
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.losses.loss import MODEL
from srgrad_engine.losses.table import LOSSES
from srgrad_engine.operators.table import ARITIES, BY_CODE, PRIMITIVES
from srgrad_engine.optimizers import protocol
from srgrad_engine.population import Population
from tests.engine.direct import model_of, predictions
from tests.gpu.engine import Engine
from tests.nist import digits

ARITY = {operator.name: ARITIES[code] for code, operator in BY_CODE.items() if operator.public}
NOT_IN_C = {"voigt_profile", "lambertw", "lambertw_lower"} | {
    operator.name for operator in PRIMITIVES.values() if operator.in_c is None
}
NIST = Path(__file__).parents[3] / "shared/reference/nist"


@pytest.fixture(scope="module")
def oracle():
    pytest.importorskip("mpmath")
    from tests import oracle

    return oracle


def call(name, operand):
    return f"{name}({', '.join(operand.format(place) for place in range(ARITY[name]))})"


@pytest.mark.parametrize("name", ARITY)
def test_operators_match_mpmath(gpu, oracle, name):
    thetas = np.random.default_rng(1).uniform(-2.5, 3, (12, ARITY[name])).tolist()
    engine = Engine(gpu, [[1, 0.25]])
    expected = [
        [*gradient, value]
        for theta in thetas
        for value, gradient in [
            oracle.value_and_gradient(lambda point: (oracle.OPERATORS[name](*point) - 0.25) ** 2, theta)
        ]
    ]
    # The first runs once for each work-group, and the second on each row.
    for operand, float32 in itertools.product(("t{}", "t{}*x0"), (False, True)):
        results = engine.evaluate([(call(name, operand), theta) for theta in thetas], float32=float32)
        for found, right in zip(results, expected, strict=True):
            if math.isnan(right[-1]):
                assert math.isnan(found[-1])
            else:
                assert found == pytest.approx(right, rel=1e-3 if float32 else 1e-11, abs=1e-5 * float32)
    assert bool(engine.declined) == (name in NOT_IN_C)


SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, 1e-310, 710.0, -1.7e308, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("name", ARITY)
def test_special_values_are_the_cpus(gpu, name):
    rows = np.array(list(itertools.product(SPECIAL, repeat=ARITY[name])))
    engine, places = Engine(gpu, np.column_stack([rows, np.zeros(len(rows))])), np.arange(len(rows))
    # A sum that is not finite is NaN, so the sign of an infinity is seen through atan.
    for text in (call(name, "x{}"), f"atan({call(name, 'x{}')})"):
        tree, _ = model_of(engine.table, text)
        each_row = RowSets.ranges(places, np.ones_like(places))
        population = Population([tree] * len(rows), Ragged.zeros(0 * places), each_row, places)
        found = engine.backend.reduce(population, Query(MODEL, VALUE_ONLY, SUM)).values
        expected = predictions(text, rows)
        np.testing.assert_allclose(found, np.where(np.isinf(expected), np.nan, expected), 1e-13, 1e-320)


@pytest.mark.parametrize(
    ("expression", "theta", "gradient"),
    [
        ("abs(t0*x0)", [0], [0]),
        ("sqrtabs(t0*x0)", [0], [0]),
        ("1/(1 + exp(t0*x0))", [800], [0]),
        ("(t0*x0)^t1", [0, 2], [0, 0]),
        ("where(t0*x0 > 0, log(t0), t1)", [-1, 1.25], [0, 2]),
        ("max(t0*x0, -sqrt(t1))", [1.25, 0], [2, 0]),
        ("min(t0*x0, t1)", [1.25, 1.25], [2, 0]),
        ("t2*x0", [7, 7, 1.25], [0, 0, 2]),
        ("log(t1*x0)", [7, -1], [0, math.nan]),
    ],
)
def test_slopes_at_the_edges(gpu, expression, theta, gradient):
    [found] = Engine(gpu, [[1, 0.25]]).evaluate([(expression, theta)])
    np.testing.assert_allclose(found[:-1], gradient, rtol=1e-15)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["negative_binomial", "density"])
def test_likelihoods_match_mpmath(gpu, oracle, name, weighted):
    theta = [1.3, 0.4] if name == "negative_binomial" else [1.3]
    value, gradient = oracle.value_and_gradient(
        lambda at: (1 + weighted) * oracle.LIKELIHOODS[name](oracle.mp.mpf(7), 2 * at[0], at[-1]), theta
    )
    table = Table.of(Schema(("x0",), "y", *["w"] * weighted), [[2.0], [7.0], *[[2.0]] * weighted])
    [found] = Engine(gpu, table).evaluate([("t0*x0", theta)], name)
    assert found == pytest.approx([*gradient, value], rel=1e-11)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", [name for name in LOSSES if name not in ("negative_binomial", "density")])
def test_losses_match_mpmath(gpu, oracle, name, weighted):
    rng = np.random.default_rng(2)
    x, y = rng.uniform(-3, 3, (2, 70))
    y = {"bernoulli": y > 0, "poisson": np.round(y * y)}.get(name, y).astype(float)
    weights, sigma = rng.integers(0, 4, 70) * 0.75, rng.uniform(0.5, 2, 70)
    # A row of weight 0 may be undefined.
    columns = [np.where(weights > 0, x, np.nan), y, weights, sigma] if weighted else [x, y]
    table = Table.of(Schema(("x0",), "y", *(("w", "s") if weighted else ())), columns)

    def loss(t):
        rows = zip(x.tolist(), y.tolist(), weights.tolist(), sigma.tolist(), strict=True)
        return oracle.LOSSES[name](
            [
                (
                    oracle.mp.mpf(y),
                    t[0] * oracle.mp.sin(t[1] * x) + t[2],
                    *((w, s) if weighted else (1, None)),
                )
                for x, y, w, s in rows
            ]
        )

    options = (
        {"delta": 0.5}
        if name in ("huber", "cauchy", "soft_l1")
        else {"tau": 0.3}
        if name == "pinball"
        else {"floor": 1e-5}
        if name == "log10"
        else {}
    )
    value, gradient = oracle.value_and_gradient(loss, [1.5, 0.7, -0.2])
    [found] = Engine(gpu, table).evaluate([("t0*sin(t1*x0) + t2", [1.5, 0.7, -0.2])], name, **options)
    assert found == pytest.approx([*gradient, value], rel=1e-11)


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 4096, 4097, 9000])
@np.errstate(all="ignore")
def test_products_of_random_trees_match_complex_steps(gpu, rows):
    data = dataset(rows)
    trees, engine = finite_trees("mixed", 30, data, seed=rows), Engine(gpu, data)
    population = Population(
        [model_of(engine.table, tree.text)[0] for tree in trees],
        Ragged.of([tree.theta for tree in trees]),
        RowSets.of([range(rows)]),
        np.zeros(len(trees), np.int64),
    )
    sums, grams, triangles = (
        engine.backend.reduce(population, Query(MODEL, BY_THETA, mode)) for mode in (SUM, GRAM, QR)
    )
    compared = 0
    for item, tree in enumerate(trees):
        size = len(tree.theta)
        stepped = [tree.value(np, theta, data.T) for theta in tree.theta + 1e-100j * np.eye(size)]
        outputs = [*(value.imag * 1e100 for value in stepped), stepped[0].real]
        outputs = np.array([np.broadcast_to(output, rows) for output in outputs])
        # A steeper tree may be the sine of something huge, on which no two libraries agree.
        if abs(outputs).max() < 1e5:
            compared += 1
            norms = np.linalg.norm(outputs, axis=1) + 1e-6 * np.linalg.norm(outputs)
            triangle = triangles[item].reshape(size + 1, -1)
            assert not np.tril(triangle, -1).any()
            for products in (grams[item].reshape(size + 1, -1), triangle.T @ triangle):
                assert (abs(products - outputs @ outputs.T) <= 1e-7 * np.outer(norms, norms)).all(), tree.text
            assert (abs(sums[item] - outputs.sum(axis=1)) <= 1e-7 * norms * rows).all(), tree.text
    assert compared >= 10


@pytest.mark.parametrize("float32", [False, True])
def test_nist(gpu, float32):
    if not NIST.is_dir():
        pytest.skip("the reference data is in a folder `shared` beside the checkout, which is absent")
    reached = {}
    for path in sorted(NIST.glob("*.json")):
        case = json.loads(path.read_text())
        engine = Engine(gpu, np.column_stack([case["x"], case["y"]]))
        starts = [(case["expression"], case[start]) for start in ("start1", "start2")]
        for start, theta in enumerate(engine.fit(starts, float32=float32).thetas.lists()):
            reached[path.stem, start] = digits(theta, case["certified"])
    assert len(reached) == 54
    # In float32 a descent takes another path, which from a far start may end in another valley.
    assert len([case for case, right in reached.items() if right < 6]) <= 3 * float32, reached


X = np.linspace(0, 4, 200)
COUNTS = np.random.default_rng(0).poisson(np.exp(3 * np.exp(-0.8 * X) + 0.5))


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("loss", ["mse", "poisson", "huber", "mae"])
def test_a_fit_that_converges_has_the_cpus_optimum(gpu, loss, float32):
    models = [("t0*exp(-t1*x0) + t2", [1, 1, 1])]
    data = np.column_stack([X, COUNTS])
    found, expected = Engine(gpu, data).fit(models, loss, float32), Engine(None, data).fit(models, loss)
    assert found.stops.tolist() == [protocol.CONVERGED]
    assert found.losses == pytest.approx(expected.losses, rel=1e-7 if loss == "mae" else 1e-12)


def test_adam_takes_the_cpus_minibatches(gpu):
    data, models = np.column_stack([X, COUNTS]), [("t0*exp(-t1*x0)", [20, 1])]
    found, expected = (Engine(device, data).fit(models, method="adam", steps=30) for device in (gpu, None))
    assert found.thetas.values == pytest.approx(expected.thetas.values, rel=1e-9)


@pytest.mark.parametrize("method", ["lm", "lbfgs", "adam"])
def test_a_float32_fit_has_a_float64_loss_and_is_never_above_its_start(gpu, method):
    data = dataset(100)
    trees = finite_trees("mixed", 100, data)
    # In float32 the first overflows, and the second loses its feature.
    models = [("t0*x0*1e60/1e60", [1.0]), ("t0*((x0 + 1e9) - 1e9)", [1.0])]
    models += [(tree.text, tree.theta) for tree in trees]
    found = Engine(gpu, data).fit(models, float32=True, method=method, steps=10)
    cpu = Engine(None, data)
    starts = np.array([numbers[-1] for numbers in cpu.evaluate(models)])
    ends = [(text, theta) for (text, _), theta in zip(models, found.thetas.lists(), strict=True)]
    assert np.isclose(found.losses, [numbers[-1] for numbers in cpu.evaluate(ends)], 1e-8).mean() > 0.95
    assert (found.losses <= starts * (1 + 1e-9)).all()
    assert (found.losses < starts).mean() > 0.9
    if method != "adam":
        assert found.losses[:2] == pytest.approx(cpu.fit(models[:2]).losses, rel=1e-6)
