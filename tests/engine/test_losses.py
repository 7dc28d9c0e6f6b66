import mpmath as mp
import numpy as np
import pytest

from srgrad import InvalidExpression, InvalidRequest, InvalidTheta
from srgrad_engine.losses.table import LOSSES
from tests import oracle

OPTIONS = {name: {"name": name, "delta": 0.5} for name in ("huber", "cauchy", "soft_l1")}
OPTIONS["log10"] = {"name": "log10", "floor": 1e-5}
OPTIONS["pinball"] = {"name": "pinball", "tau": 0.3}
MODEL, THETA = "t0*sin(t1*x0) + t2", [1.5, 0.7, -0.2]


def reference(name, x, y, weights, sigma, model=lambda t, x: t[0] * mp.sin(t[1] * x) + t[2]):
    def loss(theta):
        rows = zip(x, y, weights, sigma, strict=True)
        return oracle.LOSSES[name]([(mp.mpf(y), model(theta, x), w, s and mp.mpf(s)) for x, y, w, s in rows])

    return loss


@pytest.mark.parametrize("with_sigma", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", [name for name in LOSSES if name not in oracle.LIKELIHOODS])
def test_value_gradient_and_hessian_match_mpmath(local, name, weighted, with_sigma):
    rng = np.random.default_rng(2)
    x, y = rng.uniform(-3, 3, (2, 19))
    y = {"bernoulli": y > 0, "poisson": np.round(y * y)}.get(name, y).astype(float)
    weights = rng.integers(0, 4, 19) * 0.75 if weighted else None
    sigma = rng.uniform(0.5, 2, 19) if with_sigma else None
    data = local.register(x, y, weights=weights, sigma=sigma)
    loss = reference(
        name,
        x.tolist(),
        y.tolist(),
        weights.tolist() if weighted else [1] * 19,
        sigma.tolist() if with_sigma else [None] * 19,
    )
    value, gradient = oracle.value_and_gradient(loss, THETA)
    result = data.evaluate(MODEL, THETA, loss=OPTIONS.get(name, name))
    assert (result.loss, *result.gradient) == pytest.approx((value, *gradient), rel=1e-11)
    second = data.derivatives(MODEL, THETA, loss=OPTIONS.get(name, name), hessian=True, hvp=[1, -2, 0.5])
    expected = np.array(oracle.hessian(loss, THETA))
    assert second["hessian"] == pytest.approx(expected, rel=1e-9, abs=1e-15)
    assert second["hvp"] == pytest.approx(expected @ [1, -2, 0.5], rel=1e-9, abs=1e-15)


@pytest.mark.parametrize(
    ("name", "y", "prediction"),
    [
        ("bernoulli", 1, 50),
        ("bernoulli", 0, -700),
        ("bernoulli", 0, 1e6),
        ("poisson", 0, -700),
        ("poisson", 3, -800),
        ("poisson", 1e5, 11),
        ("log10", -1e9, -3e12),
        ("log10", 1e200, 1e-200),
        ("huber", 1, 1e200),
        ("mape", 0, 1),
    ],
)
def test_extreme_values(local, name, y, prediction):
    loss = reference(name, [0], [y], [1], [None], lambda theta, _: theta[0])
    value, gradient = oracle.value_and_gradient(loss, [prediction], digits=900)
    result = local.register({"y": [y]}).evaluate("t0", [prediction], loss=OPTIONS.get(name, name))
    assert (result.loss, *result.gradient) == pytest.approx((value, *gradient), rel=1e-11, abs=0)


def test_roxy_matches_its_formula(local, shared):
    path = shared / "reference/data/rar.csv"
    rows = np.genfromtxt(path, delimiter=",", names=True)[:25]

    def loss(theta):
        (a, b, s, mean, w), total = theta, 0
        for x, y, x_sigma, sigma in rows[["gbar", "gobs", "e_gbar", "e_gobs"]].tolist():
            x, y = mp.mpf(x), mp.mpf(y)
            f = a * x**b + x
            log_x = mp.log10(x)
            miss = mp.log10(abs(f)) - mp.log10(y)
            slope = x * (a * b * x ** (b - 1) + 1) / f
            vx, vy = (x_sigma / (x * mp.ln10)) ** 2, (sigma / (y * mp.ln10)) ** 2 + s**2
            d = slope**2 * w**2 * vx + vy * (w**2 + vx)
            far = w**2 * miss**2 + vx * (slope * (mean - log_x) + miss) ** 2 + vy * (log_x - mean) ** 2
            total += (2 * mp.log(2 * mp.pi) + mp.log(d) + far / d) / 2
        return total

    data = local.register(path, target="gobs", sigma="e_gobs", features=["gbar"])
    theta = [0.9, 0.5, 0.1, -0.5, 0.8]
    options = {"loss": {"name": "roxy", "x_sigma": "e_gbar"}, "rows": range(25)}
    value, gradient = oracle.value_and_gradient(loss, theta)
    result = data.evaluate("t0*gbar^t1 + gbar", theta, **options)
    assert (result.loss, *result.gradient) == pytest.approx((value, *gradient), rel=1e-11)
    with pytest.raises(InvalidTheta, match="need 5"):
        data.evaluate("t0*gbar^t1 + gbar", theta[:2], **options)
    fitted = data.fit("t0*gbar^t1 + gbar", loss=options["loss"], gradient=True)
    assert fitted.gradient == pytest.approx(np.zeros(5), abs=1e-4)
    assert data.report("t0*gbar^t1 + gbar", fitted.theta, loss=options["loss"]).rank == 5


def test_a_custom_loss_reads_sigma_features_and_named_parameters(local):
    data = local.register(
        {"x0": [1, 2, 4], "s": [1, 2, 2], "w": [1, 3, 0], "y": [3, 2, 9]}, sigma="s", weights="w"
    )
    custom = {"expression": "c*x0*((prediction - target)/sigma)^2", "reduction": "sum"}
    result = data.evaluate("a*x0", [2, 10], loss=custom, parameters=["a", "c"])
    assert (result.loss, result.gradient.tolist()) == (70, [100, 7])
    assert (
        data.evaluate("a*x0", [2, 10], loss=custom | {"reduction": "mean"}, parameters=["a", "c"]).loss
        == 17.5
    )


@pytest.mark.parametrize(
    ("loss", "error", "message"),
    [
        ("bernoulli", InvalidRequest, "0 or 1, unless .* but row 1 holds 2.5"),
        ("poisson", InvalidRequest, "row 1 holds 2.5"),
        ("msse", InvalidRequest, "'mse'"),
        ("roxy", InvalidRequest, "x_sigma"),
        ({"name": "mae", "delta": 2}, InvalidRequest, "option of huber"),
        ({"name": "huber", "delta": 0}, InvalidRequest, "loss.delta"),
        ({"expression": "predicton - target"}, InvalidExpression, "in the loss.*'prediction'"),
    ],
)
def test_refusals(local, loss, error, message):
    with pytest.raises(error, match=message):
        local.register([1, 2], [1, 2.5]).evaluate("x0", loss=loss)
