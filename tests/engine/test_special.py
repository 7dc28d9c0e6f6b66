"""The special functions over their whole range, their spellings, and R's functions against R."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from scipy import special

from srgrad import InvalidExpression
from tests import oracle


def spread(rng, low, high, signed=False):
    return 10 ** rng.uniform(low, high) * (rng.choice([-1, 1]) if signed else 1)


def of_a_gamma(rng):
    a = spread(rng, -2, 3)
    return [
        a,
        rng.choice([a * spread(rng, -0.5, 0.3), abs(a + 3 * rng.normal() * a**0.5), spread(rng, -3, 1.5)]),
    ]


def of_a_voigt(rng):
    unit = spread(rng, -12, 12)
    return [unit * spread(rng, -2, 3, True), unit * spread(rng, -4, 1), unit * spread(rng, -6, 1)]


POINTS = {
    **dict.fromkeys(
        ("j0", "j1", "i0", "i1", "i0e", "i1e", "sech", "coth", "expi"), lambda rng: [spread(rng, -8, 2, True)]
    ),
    **dict.fromkeys(("y0", "y1", "k0", "k1", "k0e", "k1e", "exp1"), lambda rng: [spread(rng, -8, 2.5)]),
    "dawsn": lambda rng: [spread(rng, -8, 6, True)],
    "digamma": lambda rng: [rng.choice([spread(rng, -8, 12), -spread(rng, -3, 3)])],
    "log_ndtr": lambda rng: [rng.choice([-spread(rng, -5, 8), spread(rng, -5, 1.5)])],
    "lambertw": lambda rng: [
        rng.choice([spread(rng, -15, 15), -spread(rng, -15, -0.44), spread(rng, -4, -0.5) - 1 / np.e])
    ],
    "lambertw_lower": lambda rng: [rng.choice([-spread(rng, -15, -0.44), spread(rng, -4, -0.5) - 1 / np.e])],
    "wrightomega": lambda rng: [spread(rng, -3, 2.5, True)],
    "gammainc": of_a_gamma,
    "gammaincc": of_a_gamma,
    "voigt_profile": of_a_voigt,
}


@pytest.fixture(scope="module")
def one_row(local):
    return local.register({"y": [0.0]})


@pytest.mark.parametrize("name", POINTS)
def test_values_and_gradients_match_mpmath_far_and_wide(one_row, name):
    rng = np.random.default_rng(3)
    for point in ([float(value) for value in POINTS[name](rng)] for _ in range(60)):
        call = f"{name}({', '.join(f't{place}' for place in range(len(point)))})"

        def relative(shares, point=point):
            return oracle.OPERATORS[name](
                *(share * value for share, value in zip(shares, point, strict=True))
            )

        value, gradient = oracle.value_and_gradient(relative, [1] * len(point), 150)
        if abs(value) > 1e-280:
            found = one_row.derivatives(call, point, jacobian=True)["jacobian"][0] * point
            # Next to a zero, the error is that of rounding the argument.
            floor = 1e-15 * max(map(abs, [*gradient, *[1] * (name == "digamma")]))
            assert one_row.predict(call, point)[0] == pytest.approx(value, rel=1e-12, abs=floor), point
            assert found == pytest.approx(
                gradient, rel=1e-9, abs=1e-14 * min(abs(value), 1e-50 + floor * 1e15)
            ), point


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("voigt_profile(x, 0, 0.5)", lambda x: special.voigt_profile(x, 0, 0.5)),
        ("voigt_profile(x, 0.5, 0)", lambda x: special.voigt_profile(x, 0.5, 0)),
        (
            "special.jv(1, x) + besseli(0, x) + ive(1, x)",
            lambda x: special.j1(x) + special.i0(x) + special.i1e(x),
        ),
        ("scipy.special.lambertw(x).real", lambda x: special.lambertw(x).real),
        ("LambertW(-exp(-1.1 - x), -1)", lambda x: special.lambertw(-np.exp(-1.1 - x), -1).real),
        ("lambertw(3*exp(100*x - 5))", lambda x: special.wrightomega(100 * x - 5 + np.log(3))),
        ("psi(x + 1) + Ei(x + 1)", lambda x: special.digamma(x + 1) + special.expi(x + 1)),
        ("gammainc(2.5, x)", lambda x: special.gammainc(2.5, x)),
        ("y1(x) = 2*|x - |1 - x|| + X_0", lambda x: 2 * abs(x - abs(1 - x)) + x),
        ("log_abs(x - 3) + ((x < 1) | (x > 9))", lambda x: np.log(abs(x - 3)) + ((x < 1) | (x > 9))),
    ],
)
def test_other_spellings_and_limits(local, text, expected):
    x = np.array([0, 0.3, 2, 8, 12.5])
    assert local.register({"x": x, "y": x}).predict(text) == pytest.approx(expected(x), rel=1e-12, abs=0)


def test_the_order_of_arguments_in_other_dialects(local):
    data, x = local.register({"x": [0.7], "y": [0]}), 0.7
    assert data.predict("gammainc(x, 3) + besselk(1, x)", dialect="matlab") == pytest.approx(
        special.gammainc(3, x) + special.k1(x)
    )
    assert data.predict("=BESSELJ(x, 1)", dialect="excel") == pytest.approx(special.j1(x))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("k1(x + 1)", {"parameters": ["k1"]}, "both a parameter and a function"),
        ("jv(2, x)", {}, "0 or 1"),
        ("lambertw(x, 1)", {}, "branches"),
        ("dnorm(x, centre=1)", {"dialect": "r"}, "'centre' stands for none"),
        ("pnorm(x, l=TRUE)", {"dialect": "r"}, "'l' stands for several"),
        ("dnorm(x, sd=1, sd=2)", {"dialect": "r"}, "twice"),
        ("dnorm(x, log=x)", {"dialect": "r"}, "TRUE or FALSE"),
        ("SSlogis(x, xmid=1)", {"dialect": "r"}, "Asym"),
        ("dnorn(x, sd=1)", {"dialect": "r"}, "unknown function 'dnorn'"),
    ],
)
def test_refusals(local, text, options, message):
    with pytest.raises(InvalidExpression, match=message):
        local.register({"x": [1], "y": [0]}).predict(text, [1], **options)


def test_a_voigt_peak_needs_no_start_in_any_units(local):
    rng = np.random.default_rng(0)
    for _ in range(12):
        unit, centre, area = spread(rng, -6, 6), rng.uniform(30, 70), spread(rng, -4, 6)
        x, truth = (
            unit * np.linspace(0, 100, 300),
            unit * np.array([centre, spread(rng, -0.2, 0.5), spread(rng, -0.2, 0.5)]),
        )
        clean = area * special.voigt_profile(x - truth[0], *truth[1:])
        y = clean + clean.max() * (0.1 + rng.normal(0, 0.01, len(x)))
        fit = local.register(x, y).fit("t0*voigt_profile(x0 - t1, t2, t3) + t4")
        assert fit.theta[:4] == pytest.approx([area, *truth], rel=0.25)


# fmt: off
IN_R = [
    "dnorm(x, mean=b, sd=a)", "dnorm(sd=a, x, b, log=TRUE)", "dnorm(m=b, x=x)", "a*exp(x=-x/b)",
    "pnorm(x, b, sd = a, lower.tail = FALSE)", "pnorm(-40*x, b, a, log.p=TRUE)",
    "pnorm(x, lower=FALSE, log=TRUE)",
    "plogis(x, location=b, scale=a)", "plogis(x, scale=a, lower.tail=FALSE, log.p=TRUE)", "dlogis(x, b, a)",
    "qlogis(1/(2 + x), scale=a)", "dlnorm(x - 1, sdlog=a)", "plnorm(x - 1, meanlog=b, lower.tail=FALSE)",
    "dexp(x - 1, rate=a)", "pexp(x - 1, a)", "dweibull(x - 0.7, shape=a, scale=b)", "pweibull(x, scale=b, a)",
    "dgamma(x - 1, shape=a, scale=b)", "dgamma(x, a, b, log=TRUE)", "pgamma(x - 1, shape=a, rate=b)",
    "dcauchy(x, scale=a)", "pcauchy(x, b, a, lower.tail=FALSE)",
    "besselJ(x, nu=1) + besselY(x, 0) + besselI(x, 1, expon.scaled=TRUE) + besselK(nu=0, x)",
    "log(base=a, x=x) + log(x, base=10) + log(x=x)", "round(digits=1, x*a)", "atan2(x=a, y=x)",
    "pmin(x, a, b, na.rm=TRUE)", "ifelse(test=x >= 1, no=a, yes=dnorm(x, sd=pmax(b, x, na.rm=FALSE)))",
    "(x - mean(x, na.rm=TRUE))/sd(x, na.rm=TRUE) + max(x, na.rm=TRUE) + (x == 1)",
    "SSasymp(x, a, b, c)", "SSasympOff(x, a, b, c)", "SSasympOrig(x, a, c)", "SSbiexp(x, a, b, c, d)",
    "SSfol(2, x, c, d, b)", "SSfpl(x, a, b, c, d)", "SSgompertz(x, a, b, d)", "SSlogis(x, a, b, c)",
    "SSmicmen(x, a, b)", "SSweibull(x, a, b, c, d)", "SSlogis(scal=c, input=x, xmid=b, Asym=a)",
]
# fmt: on


def in_r(program):
    if not shutil.which("Rscript"):
        pytest.skip("Rscript is not on the PATH")
    whole = f"cat(jsonlite::toJSON(local({{{program}}}), digits=NA))"
    return json.loads(
        subprocess.run(["Rscript", "-"], input=whole, text=True, capture_output=True, check=True).stdout
    )


def test_rs_functions_give_rs_values(local):
    theta = {"a": 2.0, "b": 1.5, "c": -0.4, "d": 0.6}
    given = "x <- c(0.5, 1, 1.5, 2.5, 7);" + "".join(f"{name} <- {value};" for name, value in theta.items())
    expected = in_r(f"{given} list({','.join(f'as.vector({text})' for text in IN_R)})")
    data = local.register({"x": [0.5, 1, 1.5, 2.5, 7], "y": [0] * 5})
    for text, values in zip(IN_R, expected, strict=True):
        assert data.predict(f"y ~ {text}", theta, dialect="r") == pytest.approx(values, rel=1e-12), text


SELF_STARTING = {
    "height ~ SSasymp(age, a, b, c)": "Loblolly[Loblolly$Seed == '329', ]",
    "uptake ~ SSasympOff(conc, a, b, c)": "CO2[CO2$Plant == 'Qn1', ]",
    "height ~ SSasympOrig(age, a, b)": "Loblolly[Loblolly$Seed == '329', ]",
    "conc ~ SSbiexp(time, a, b, c, d)": "Indometh[Indometh$Subject == 1, ]",
    "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)": "Theoph[Theoph$Subject == 1, ]",
    "weight ~ SSfpl(Time, a, b, c, d)": "ChickWeight[ChickWeight$Chick == 1, ]",
    "density ~ SSgompertz(log(conc), a, b, c)": "DNase[DNase$Run == 1, ]",
    "weight ~ SSlogis(Time, a, b, c)": "ChickWeight[ChickWeight$Chick == 1, ]",
    "rate ~ SSmicmen(conc, a, b)": "Puromycin[Puromycin$state == 'treated', ]",
    "weight ~ SSweibull(Time, a, b, c, d)": "ChickWeight[ChickWeight$Chick == 6 & ChickWeight$Time > 0, ]",
}


def test_self_starting_models_reach_the_optimum_of_nls_on_rs_data(local):
    fit = "function(f, d) {m <- nls(f, d); list(Filter(is.numeric, as.list(d)), deviance(m), names(coef(m)))}"
    calls = ",".join(f"fit({formula}, {rows})" for formula, rows in SELF_STARTING.items())
    for formula, (columns, [squares], names) in zip(
        SELF_STARTING, in_r(f"fit <- {fit}; list({calls})"), strict=True
    ):
        data = local.register(columns, target=formula.split()[0])
        found = data.fit(formula, parameters=names, dialect="r", loss="sse")
        assert found.loss == pytest.approx(squares, rel=1e-6), formula
