"""Simplifying keeps a tree's values, loses its spare parameters, and gives equal models equal keys."""

import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

from benchmarks import workload
from srgrad import Client
from srgrad_engine.operators.table import ARITIES, BY_CODE

X = np.random.default_rng(0).uniform(-2, 3, (60, 3))
X[:6] = [[0, 1, 2], [1, 0, -1], [2, 2, 0], [-1, 1, 1], [0, 0, 0], [3, -3, 1]]
EVERY = {each.name: ARITIES[code] for code, each in BY_CODE.items() if each.public}
ALGEBRAIC = ["add", "sub", "mul", "div"] * 3 + [
    "pow",
    "exp",
    "log",
    "sqrt",
    "square",
    "abs",
    "neg",
    "sin",
    "cos",
]
PROTECTED = [*ALGEBRAIC, "gplearn_div", "gplearn_log", "protected_div", "fmin", "where", "lt", "aq", "logabs"]


@pytest.fixture(scope="module")
def data(local):
    return local.register(X, X[:, 0])


def random_tree(rng, names, depth, theta, sharing):
    if depth == 0 or rng.random() < 0.15:
        if (chance := rng.random()) < 0.4:
            return f"x{rng.randrange(3)}"
        if chance < 0.55:
            return rng.choice(["1", "2", "3", "0.5", "(-1)", "(-2)", "1.7"])
        if not theta or rng.random() > sharing:
            theta.append(
                rng.choice([rng.uniform(-2, 2), rng.uniform(0.1, 2), float(rng.randint(-2, 3) or 1)])
            )
            return f"t{len(theta) - 1}"
        return f"t{rng.randrange(len(theta))}"
    name = rng.choice(names)
    operands = [random_tree(rng, names, depth - 1, theta, sharing) for _ in range(EVERY[name])]
    return f"{name}({', '.join(operands)})"


def values(data, texts, thetas, rows=X):
    return np.array([one.predictions for one in data.predict_batch(texts, thetas, rows)])


@pytest.mark.parametrize("sharing", [0, 0.4])
@pytest.mark.parametrize(
    "names", [ALGEBRAIC, PROTECTED, [*ALGEBRAIC * 3, *EVERY]], ids=["plain", "protected", "all"]
)
def test_a_tree_keeps_its_values_and_does_not_grow(data, names, sharing):
    seed, count = 0, 2000
    rng, thetas = random.Random(seed), [[] for _ in range(count)]
    texts = [random_tree(rng, names, rng.randint(2, 5), theta, sharing) for theta in thetas]
    simple = data.simplify(texts, thetas)
    sizes = [report.nodes for report in data.report_batch(texts, thetas, rows=[0])]
    assert all(
        new.nodes <= size and new.parameters <= len(theta)
        for new, size, theta in zip(simple, sizes, thetas, strict=True)
    )
    old, new = (
        values(data, texts, thetas),
        values(data, [one.expression for one in simple], [one.theta for one in simple]),
    )
    # A value that a change in the last digits of the input moves has no digits to keep.
    noise = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        moved = np.max(
            [
                abs(
                    values(
                        data,
                        texts,
                        [np.multiply(theta, 1 + 1e-13 * noise.normal(size=len(theta))) for theta in thetas],
                        X * (1 + 1e-13 * noise.normal(size=X.shape)),
                    )
                    - old
                )
                for _ in range(4)
            ],
            axis=0,
        )
        wrong = (moved < 1e-7 * (1 + abs(old))) & ~(abs(new - old) <= 1e-9 * (1 + abs(old)) + 100 * moved)
    # On a row with zeros, a 0 may have been reached through an infinity.
    wrong &= ~((old == 0) & np.isnan(new) & (X == 0).any(axis=1))
    assert np.isfinite(old).mean() > 0.5
    assert not [
        (texts[at], thetas[at], simple[at].expression, X[wrong[at].argmax()])
        for at in np.flatnonzero(wrong.any(axis=1))
    ]


@pytest.mark.parametrize("kind", workload.UNARY)
def test_nearly_all_spare_parameters_go(local, kind):
    rows = workload.dataset(200)
    data, trees = local.register(rows), workload.finite_trees(kind, 300, rows)
    texts, thetas = [tree.text for tree in trees], [tree.theta for tree in trees]
    triples = zip(trees, data.simplify(texts, thetas), data.report_batch(texts, thetas), strict=True)
    spare, left = np.array(
        [(len(tree.theta) - old.rank, new.parameters - old.rank) for tree, new, old in triples if old.rank]
    ).T
    assert left.min() == 0
    assert left.sum() < 0.05 * spare.sum()


EQUAL_MODELS = [
    ["t0*x0", "x0*t0 + t1*x0", "t0*t1*x0", "x0/t0", "exp(t0)*x0*2", "t0*t0*x0", "x0*(t0 + 1) - x1 + x1"],
    ["t0*x0 + t1", "t0*(x0 + t1)", "t1 - t0*(x0 - 2)", "log(exp(t0*x0)*t1)", "(t0*x0 + t1)/t2"],
    ["t0*exp(t1*x0)", "exp(t1 - x0/t0)", "t0*exp(t1*x0)^2", "t0*t1^x0", "t0*exp(t1*x0)*exp(t2*x0 + 1)"],
    ["t0*x0^t1", "(t0*x0)^t1", "exp(t0 + t1*log(x0))", "t0*x0^t1/x0", "t0*sqrt(x0^t1)"],
    ["t0 + log(x0)", "log(t0*x0)", "log(x0/t0) + t1"],
    ["t0*x0^2 + t1*x0", "x0*(t0*x0 + t1)", "t0*x0*(x0 + t1)", "t0*square(x0) + x0*t1*t2"],
    ["t0/(x0 + t1)", "1/(t0*x0 + t1)", "t0/(1 + t1*x0)", "t0*x1/(x1*x0 + t1*x1)"],
    ["t0*sin(t1*x0 + t2)", "t0*cos(t1*(x0 - t2))"],
    ["t0*exp(t1*x0) + t1", "t1*exp(t0*x0) + t0"],
    ["t0*exp(t1*x0) + t0"],
    ["t0*exp(t1*x0) + t2"],
    ["x0*x1 + x0*x2", "x0*(x2 + x1)"],
    ["t0*x1"], ["2*x0", "x0 + x0"], ["3*x0"], ["x0"], ["0", "x0 - x0", "0*t0"], ["t0"], ["floor(t0)"],
]  # fmt: skip


def test_keys_are_equal_for_one_model_however_it_is_written(data):
    keys = [{one.key for one in data.simplify(texts)} for texts in EQUAL_MODELS]
    assert [texts for texts, own in zip(EQUAL_MODELS, keys, strict=True) if len(own) > 1] == []
    assert len(set.union(*keys)) == len(keys)


def test_trees_of_one_key_are_one_model(local):
    """Each of a key's trees, once simplified, can be fitted exactly to the values of the first."""
    leaves = ["x0", "x1", "T"]
    small = leaves + [f"({a} {sign} {b})" for a, b in itertools.product(leaves, repeat=2) for sign in "+*/"]
    small += [f"{name}({a})" for name in ("exp", "log", "sqrt") for a in small]
    rng, by_key, rows = random.Random(0), defaultdict(list), np.random.default_rng(0).uniform(0.5, 2, (30, 2))
    shapes = {f"{rng.choice(small)} {rng.choice('+-*/')} {rng.choice(small)}" for _ in range(1500)}
    texts = ["0 + " + shape.replace("T", "t{}").format(*range(shape.count("T"))) for shape in sorted(shapes)]
    data = local.register(rows, rows[:, 0])
    for one in data.simplify(
        texts, [[rng.uniform(1.2, 2) for _ in range(text.count("t") - text.count("sqrt"))] for text in texts]
    ):
        by_key[one.key].append(one)
    assert len(by_key) < 0.8 * len(texts)
    for first, *others in by_key.values():
        rivals = {one.expression for one in others} - {first.expression}
        if rivals and np.isfinite(targets := data.predict(first.expression, first.theta)).all():
            fits = local.register(rows, targets).fit_batch(rivals)
            assert max(fit.loss for fit in fits) < 1e-12 * (1 + np.mean(targets**2)), (
                first.expression,
                rivals,
            )


@pytest.mark.parametrize(
    ("text", "theta", "expression", "new"),
    [
        ("t0*exp(t1 - t2*x0)", [2, 0, 0.5], "t0*exp(t1*x0)", [2, -0.5]),
        ("2*3*x0 + x0", [], "7*x0", []),
        ("x0*(x1 + 1) - x0*x1", [], "x0", []),
        ("t0*(x0 + x1) + t1*x0", [2, 3], "t0*x0 + t1*x1", [5, 2]),
        ("t0*sqrt(t1*x0)", [3, -4], "t0*sqrt(-x0)", [6]),
        ("t0*x0 + t3", [1, 2, 3, 4], "t0*x0 + t1", [1, 4]),
        # Nothing is spare, so nothing changes.
        ("t0*(t1 + x0)", [2, 3], "t0*(t1 + x0)", [2, 3]),
        ("(x0 + t0)/exp(-t0)*1", [2], "(x0 + t0)*exp(t0)", [2]),
        ("sqrt(x0^2)", [], "sqrt(x0^2)", []),
        # Taken out, this scale would be 0, and the rest infinite.
        ("exp(t0*x0 + t1)*t2", [500, -1000, 2], "exp(t0*x0 + t1)*t2", [500, -1000, 2]),
        ("gplearn_div(t0*t1, log(x0) - log(x0))", [2, 3], "gplearn_div(t0, 0*log(x0))", [6]),
        ("fmin(sqrt(x0)^2, 1) + 0", [], "fmin(sqrt(x0)^2, 1)", []),
        ("v = x0 + x1; v*v + v*t0*t1", [2, 3], "v0 = x0 + x1; t0*v0 + v0^2", [6]),
        ("dy/dx0 = -t0*t1*y + 0*y; y(0) = t2*t3", [2, 3, 4, 5], "dy/dx0 = t0*y; y(0) = t1", [-6, 20]),
    ],
)
def test_what_comes_back(data, text, theta, expression, new):
    [simple] = data.simplify([text], [theta])
    assert (simple.expression, simple.theta.tolist()) == (expression, pytest.approx(new))


def test_without_a_theta_no_sign_is_assumed(data):
    root, number = data.simplify(["t0*sqrt(t1*x0 + t2)", "2*x0*3"])
    assert (root.expression, root.theta, root.parameters) == ("t0*sqrt(abs(x0 + t1))", None, 2)
    assert (number.expression, number.theta.tolist()) == ("6*x0", [])


def test_labels_and_targets_keep_their_meaning(local):
    columns = {"x": X[:, 0], "g": np.arange(60) % 3, "u": X[:, 1], "v": X[:, 2]}
    data = local.register(columns, target=["u", "v"], categories="g")
    texts = ["u = t0*t1*x + t2[g]; v = t3*(t4*x + 2*x)", "u = 0*t0[g] + t1*x*t2; v = t3[g]*x + t4 + t5"]
    thetas = [np.arange(1.0, 8), np.arange(1.0, 11)]
    for text, theta, simple in zip(texts, thetas, data.simplify(texts, thetas), strict=True):
        assert simple.parameters < len(theta)
        assert data.predict(simple.expression, simple.theta) == pytest.approx(data.predict(text, theta))


def test_long_trees_and_bad_items_harm_no_other(server):
    with Client(server.url) as client:
        data = client.register(X, X[:, 0])
        alike, unlike = " + ".join(["x0*x1"] * 4000), " + ".join(f"sin({at}*x0)" for at in range(2, 3500))
        nested = "sin(" * 5000 + "x0" + ")" * 5000
        texts = [alike, unlike, nested, "t0*(", "t0*t1", data.compile("t0*x0*t1"), *["x0 + x0 + x0"] * 700]
        found = data.simplify(texts, [None, None, None, None, [1], [2, 3], *[None] * 700])
    assert [one.expression for one in (found[0], found[2], found[5], found[-1])] == [
        "4000*x0*x1",
        nested,
        "t0*x0",
        "3*x0",
    ]
    assert found[1].nodes == 5 * 3498 - 1
    assert [one.error.code for one in found[3:5]] == ["invalid_expression", "invalid_theta"]


def test_work_that_would_grow_faster_than_the_tree_is_given_up(data):
    halves = [" + ".join(f"sin({at}*x0)" for at in range(first, 900, 2)) for first in (2, 3)]
    uses = " + ".join(f"cos(u + v + {at})" for at in range(1, 1200))
    doubling = "v = x0 + 1; " + "v = sin(v)*v + v; " * 200 + "v"
    texts = [f"u = {halves[0]}; v = {halves[1]}; {uses}", doubling]
    for text, simple in zip(texts, data.simplify(texts), strict=True):
        assert data.predict(simple.expression) == pytest.approx(data.predict(text))
