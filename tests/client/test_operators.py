"""The client sends a search tool's own functions, and each tree is held to that tool's run of it."""

import functools
import math
import operator
import random

import numpy as np
import pytest
from deap import gp
from gplearn.functions import make_function
from gplearn.genetic import SymbolicRegressor

from srgrad import InvalidExpression, InvalidRequest

X = np.column_stack([np.tile([-2.0, 0.0, 5e-4, 0.7, 3.0], 5), np.repeat([-1.0, 0.0, 0.3, 1.0, 150.0], 5)])
Y = X[:, 0] * X[:, 1]


@pytest.fixture(scope="module")
def data(client):
    return client.register(X, Y)


def protected_log(x):
    return math.log(x) if x > 1e-3 else 0.0


def protected_div(left, right):
    try:
        return left / right
    except ZeroDivisionError:
        return 0.0


@pytest.fixture(scope="module")
def primitives():
    known = gp.PrimitiveSet("model", 2)
    for function, arity in ((operator.add, 2), (operator.mul, 2), (operator.neg, 1), (max, 2), (math.cos, 1)):
        known.addPrimitive(function, arity)
    known.addPrimitive(protected_log, 1, "log")
    known.addPrimitive(protected_div, 2, "div")
    known.addPrimitive(lambda a, b: a - 2 * b, 2, "sub")
    known.addTerminal(2.5, "pi")
    known.addTerminal(-0.5)
    return known


def test_deaps_primitive_set(data, primitives):
    random.seed(0)
    trees = [gp.PrimitiveTree(gp.genHalfAndHalf(primitives, 1, 4)) for _ in range(200)]
    for tree, result in zip(trees, data.predict_batch(trees, functions=primitives), strict=True):
        function = gp.compile(tree, primitives)
        expected = [function(*row) for row in X.tolist()]
        np.testing.assert_allclose(result.predictions, expected, 1e-9, 1e-12, err_msg=str(tree))


@pytest.mark.parametrize(
    ("columns", "arguments", "first"), [("x0 x1", "x1 x2", 0), ("x0 x1", "u v", 0), ("v u", "u v", 1)]
)
def test_renamed_arguments_are_columns_of_those_names_or_else_in_order(client, columns, arguments, first):
    known, names = gp.PrimitiveSet("model", 2), arguments.split()
    known.addPrimitive(operator.sub, 2)
    known.renameArguments(ARG0=names[0], ARG1=names[1])
    tree = gp.PrimitiveTree.from_string("sub({}, {})".format(*names), known)
    data = client.register(dict(zip(columns.split(), X.T, strict=True)), Y)
    assert data.predict(tree, functions=known) == pytest.approx(X[:, first] - X[:, 1 - first])


def test_a_function_that_has_lost_its_file_as_in_joblibs_workers(data):
    code = protected_log.__code__.replace(co_filename="<dynamic-code>")
    returned = type(protected_log)(code, globals())
    expected = list(map(protected_log, X[:, 0]))
    assert data.predict("f(x0)", functions={"f": returned}) == pytest.approx(expected)


def test_a_named_terminal_is_not_lifted(data, primitives):
    tree = gp.PrimitiveTree.from_string("add(mul(pi, ARG0), -0.5)", primitives)
    assert data.compile(tree, functions=primitives, literals="parameters").theta == (-0.5,)


def test_no_primitive_is_guessed_from_its_name(data, primitives):
    tree = gp.PrimitiveTree.from_string("log(ARG0)", primitives)
    for ask in (data.predict, data.fit, data.objective, lambda tree: data.evaluate_batch([tree])):
        with pytest.raises(InvalidExpression, match="`functions`"):
            ask(tree)


def capped_exp(x):
    with np.errstate(over="ignore"):
        return np.where(np.abs(x) < 3.3, np.exp(x), 0.0)


def shifted_log(x):
    return np.log(np.abs(x) + 1)


def test_gplearns_own_functions_beside_its_built_in_ones(data):
    own = [
        make_function(function=capped_exp, name="exp", arity=1),
        make_function(function=shifted_log, name="log", arity=1, wrap=False),
    ]
    search = SymbolicRegressor(
        population_size=200, generations=1, function_set=["add", "div", "log", *own], random_state=0
    )
    programs = search.fit(X, Y)._programs[-1]
    for program, result in zip(programs, data.predict_batch(programs), strict=True):
        np.testing.assert_allclose(result.predictions, program.execute(X), 1e-9, 1e-12, err_msg=str(program))


def scaled_by(factor):
    return lambda x: factor * x


def clipped(function):
    @functools.wraps(function)
    def wrapper(*operands):
        return min(function(*operands), 1.0)

    return wrapper


@clipped
def product(a, b):
    return a * b


def test_a_mapping_keeps_closures_decorators_and_lambdas_apart(data):
    functions = {
        "f": scaled_by(2),
        "g": scaled_by(3),
        "h": lambda x: x + 1,
        "k": lambda x: x * x,
        "p": product,
    }
    functions["log"] = np.vectorize(protected_log)
    expected = 2 * X[:, 0] + 3 * X[:, 1] + (X[:, 0] + 1) ** 2 + np.minimum(Y, 1) + functions["log"](X[:, 0])
    assert data.predict(
        "f(x0) + g(x1) + k(h(x0)) + p(x0, x1) + log(x0)", functions=functions
    ) == pytest.approx(expected)
    with pytest.raises(InvalidExpression, match="decorator"):
        data.predict(product)


def test_a_function_without_a_source_is_asked_for_as_text(data):
    for function in (eval("lambda x: x"), functools.partial(protected_div, 1)):
        with pytest.raises(InvalidExpression, match=r"cannot send f.*`functions`"):
            data.predict("f(x0)", functions={"f": function})
    with pytest.raises(InvalidRequest, match="not a name"):
        data.predict("x0", functions={"f = 1; g": abs})
