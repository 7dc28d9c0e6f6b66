"""Formulas as people write them: with a left-hand side, typographic signs, or in another tool's language."""

import math
import re
import shutil
import subprocess

import numpy as np
import pytest
import sympy

from srgrad import InvalidExpression

X, Z = np.array([-2.5, -0.4, 0.5, 1.5, 3.0]), np.array([2.0, 1.0, 3.0, 0.5, 4.0])
THETA = {"a": 2.0, "b": 0.7}


@pytest.fixture(scope="module")
def data(local):
    return local.register({"x": X, "z": Z, "R²": Z + 1, "y": X})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((f"{left} a*z^b", 2 * Z**0.7) for left in ("y =", "y ~", "f(x, z) =", "y(z)=", "rate <-", "`y` =")),
        ("y ~ a*z^b  # a power law", 2 * Z**0.7),
        ("f(x) = a*x // 1;", 2 * X // 1),
        ("−a×x² – b·z⁻¹ ÷ 2", -2 * X**2 - 0.35 / Z),
        ("1.5×10⁻³*(x + 1)³\u200b", 1.5e-3 * (X + 1) ** 3),
        ("R²\u00a0−\u00a0√z + √(a)*π", Z + 1 - np.sqrt(Z) + math.sqrt(2) * math.pi),
        ("(x ≥ 0.5) + (z ≠ 1)", 1.0 * (X >= 0.5) + (Z != 1)),
        ("log(z, 10) + log(z, a)", np.log10(Z) + np.log2(Z)),
        ("a*x\n+ b", 2 * X + 0.7),
    ],
)
def test_the_default_dialect(data, text, expected):
    np.testing.assert_allclose(data.predict(text, THETA), expected, 1e-14)


IN_R = [
    "-x^2 + 2^-z^2 + 2**z",
    "2*x %% 1.5 + -x %/% 0.7",
    "ifelse(x > 0 & z < 3 | x < -1, a, b)",
    "!x > 0 & TRUE",
    "3 * !x + 0.4",
    "pmax(x, 1, z) - pmin(x, 0L)",
    "max(x, 1) + min(z) + mean(x)/sd(x) + var(z) + sum(z)",
    "log(z, 3) + log(z, base = 2) + log1p(z) + log10(z)",
    "round(x) + round(x/3, 2) + trunc(x) + ceiling(x) + sign(x)",
    "plogis(x) + pnorm(x, a, b) + dnorm(x) + gamma(z) + I(x^2) + atan2(x, z)  # all smooth",
    "p[1]*x + p[[2]]",
]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not on the PATH")
def test_r_against_r_itself(data):
    values = {"x": X, "z": Z, "a": [2], "b": [0.7], "p": [2, 0.7]}
    script = [f"{name} <- c({', '.join(map(str, column))})" for name, column in values.items()]
    script += [f"cat(sprintf('%.17g', rep_len(1*({text}\n), 5)), '\\n')" for text in IN_R]
    done = subprocess.run(
        ["Rscript", "-"], input="\n".join(script), capture_output=True, text=True, check=True
    )
    for text, line in zip(IN_R, done.stdout.splitlines(), strict=True):
        found = data.predict(f"y ~ {text}", THETA, dialect="r")
        np.testing.assert_allclose(found, np.array(line.split(), float), 1e-13, err_msg=text)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not on the PATH")
def test_rs_rounding_against_r_itself(local):
    x = np.arange(-3000, 3000, 5) / 1000
    data = local.register(x, x)
    for digits in (-1, 0, 1, 2):
        script = f"cat(sprintf('%.17g', round(seq(-3000, 2995, 5)/1000, {digits})))"
        done = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True)
        found = data.predict(f"round(x0, {digits})", dialect="r", variables="names")
        np.testing.assert_array_equal(found, np.array(done.stdout.split(), float))


# The values follow from each tool's documented precedence and definitions.
@pytest.mark.parametrize(
    ("dialect", "text", "expected"),
    [
        ("matlab", "-2^2 + 2^3^2 + 2^-1^2", -4 + 64 + 0.25),
        ("matlab", "@(p, x) p(1).*x.^2./(1 + b(2))  % a comment", None),
        ("matlab", "y = a.*z.^b + ...\n 1./z;", 2 * Z**0.7 + 1 / Z),
        ("matlab", "x > 0 & z ~= 3 | ~z", (X > 0) & (Z != 3)),
        ("matlab", "round(x) + fix(x)", np.array([-3, 0, 1, 2, 3]) + np.trunc(X)),
        ("matlab", "mod(x, 0) + mod(x, 2) + rem(x, 2)", X + X % 2 + np.fmod(X, 2)),
        ("matlab", "max(log(x), 0) + max(x) + std(x)", np.log(np.maximum(X, 1)) + 3 + X.std(ddof=1)),
        ("matlab", "sinc(x) + sind(30) + nthroot(x, 3) + x(:,2)", np.sinc(X) + 0.5 + np.cbrt(X) + Z),
        ("excel", "=-2^2 + 2^3^2 + (0-2^2)", 4 + 64 - 4),
        ("excel", "=a*EXP(-x^2)", 2 * np.exp(X**2)),
        ("excel", "=LOG(z) + LN(z) + LOG(z, 2)", np.log10(Z) + np.log(Z) + np.log2(Z)),
        ("excel", "=ATAN2(x, z)", np.arctan2(Z, X)),
        ("excel", "=IF(AND(x<>0.5, z>=2), 50%*x, IF(z=1, PI()))", [-1.25, math.pi, 0, 0, 1.5]),
        ("excel", "=INT(x) + ROUND(x, 0) + MOD(x, -2)", np.floor(X) + [-3, 0, 1, 2, 3] + X % -2),
        (
            "excel",
            "=SUM([@x], Table1[@[R²]], 1) + AVERAGE(x, z) + POWER($z, 2)",
            X + Z + 2 + (X + Z) / 2 + Z**2,
        ),
        ("excel", "=IFERROR(SQRT(x), -1) + 2^200%", np.where(X < 0, -1, np.sqrt(abs(X))) + 4),
        ("julia", "2x^2 + 1/2z + 2^2x + 3(x + 1)", 2 * X**2 + 1 / (2 * Z) + 2 ** (2 * X) + 3 * (X + 1)),
        ("julia", "-2^x + -2x + (-2)^2", -(2**X) - 2 * X + 4),
        ("pysr", "-2.0 ^ 2", 4),
        ("excel", "=ROUNDDOWN(4.35, 2) + TRUNC(-4.35, 2)*2 + ROUND(1.005, 2)", -4.35 + 1.01),
        ("excel", "=FLOOR(0.3, 0.1) + CEILING(2.1, 0.3)*10 + ROUNDDOWN(4.3499999, 2)", 0.3 + 21 + 4.34),
        ("julia", "a .* exp.(-b .* x) .+ log(2, z) + 1e2x", 2 * np.exp(-0.7 * X) + np.log2(Z) + 100 * X),
        ("deap", "add(np.int64(3), mul(np.float32(0.1), ARG0))", 3 + float(np.float32(0.1)) * X),
    ],
)
def test_other_tools(data, dialect, text, expected):
    theta, expected = ([2, 0.7], 2 * X**2 / 1.7) if expected is None else (THETA, expected)
    np.testing.assert_allclose(
        data.predict(text, theta, dialect=dialect), np.broadcast_to(expected, 5), 1e-14
    )


@pytest.mark.parametrize(
    ("dialect", "text", "position", "message"),
    [
        (None, "log(y) ~ a + b*x", 0, "function of the target"),
        (None, "x = a*z", 0, "the target is 'y'"),
        ("r", "z ~ a*x", 0, "register it as the `target`"),
        (None, "y = a×x² + (b", 11, "never closed"),
        ("r", "y ~ a %% w", 9, "unknown name 'w'"),
        ("r", "max(a*x, 1)", 0, "pmax"),
        ("r", "p[0]*x", 0, "p[1]"),
        ("matlab", "2^-1^-2^3", 4, "brackets"),
        ("excel", "=x & z", 3, "expected an operator"),
        ("srtree", "x ** 2 ** z", 7, "brackets"),
        (None, "a*exp(-b*(x - t0))", None, "'t0' stands for the same as 'a'"),
        (None, "a*(x - x0)^2", None, "'x0' stands for the same as 'x'"),
        (None, ["a", "t0", "mul"], None, "the same as"),
        (None, "u = a*x\nu + params[0]", 8, "the same as"),
    ],
)
def test_what_could_be_misread_is_refused(data, dialect, text, position, message):
    with pytest.raises(InvalidExpression, match=re.escape(message)) as refused:
        data.predict(text, THETA, dialect=dialect)
    assert refused.value.position == position


def test_two_names_refuse_only_the_item_that_has_both(data):
    results = data.predict_batch(["a*x", "t0*x0", "a*t0"], [[2]] * 3, parameters=["a"])
    assert [result.status for result in results] == ["ok", "ok", "error"]


def test_sympys_xor_and_sinc(data):
    x, z = sympy.symbols("x z")
    model = sympy.Piecewise((1, sympy.Xor(x > 0, z > 1, x > 1)), (2, True))
    for written in (model, str(model)):
        assert data.predict(written).tolist() == np.where((X > 0) ^ (Z > 1) ^ (X > 1), 1, 2).tolist()
    np.testing.assert_allclose(data.predict(sympy.sinc(x)), np.sin(X) / X)
    power = data.compile("pow(x > 0, z > 1)")
    assert data.compile(power.expression).id == power.id


def test_a_whole_number_can_be_called_a_decimal(data):
    tree = data.compile([{"decimal": 2}, "x", 2, "pow", "mul"], literals="parameters")
    assert (tree.expression, tree.theta) == ("t0*x^2", (2,))


def test_a_column_keeps_its_name_in_a_postfix_list_when_an_operator_takes_it(local):
    data = local.register({"diff": [2], "max": [3], "y": [0]})
    assert data.predict(["diff", "max", "MAX"]).tolist() == [3]
