"""The same rows end alike whether they are fitted alone, as a group, or with parameters for each label."""

import re

import numpy as np
import pytest

X = np.linspace(0.2, 4, 20)
# Each has a model, a start, the warning that it earns, and its curve for a number between 0.5 and 2.
CURVES = {
    "decay": ("a*exp(-k*x) + c", [1, 1, 0.1], None, lambda u: 2 * np.exp(-u * X)),
    "saturation": ("a*x/(k + x)", [1, 1], None, lambda u: 2 * X / (u + X)),
    "no saturation": ("a*x/(abs(k) + x)", [1, 1], "diverging", lambda u: u * X + 0.02 * X**2),
    "no approach": ("a*(1 - exp(-k^2*x))", [1, 1], "diverging", lambda u: u * X + 0.02 * X**2),
    "spike": ("a*exp(-k*x)", [1, 1], "diverging", lambda u: np.where(X[0] == X, u, -0.03)),
    "product": ("a*c*exp(-k*x)", [1, 1, 1], "undetermined", lambda u: 2 * np.exp(-u * X)),
    "sum": ("a*x + c*x + k", [1, 1, 1], "undetermined", lambda u: u * X),
    "far peak": ("a*exp(-(x - k)^2) + c", [1, 60, 0.1], "plateau", lambda u: u * np.exp(-((X - 2) ** 2))),
}


def columns_of(curve, count, seed=0):
    rng = np.random.default_rng([count, seed])
    y = np.concatenate([curve(u) for u in rng.uniform(0.5, 2, count)]) + rng.normal(0, 0.003, count * len(X))
    return {"well": np.repeat(np.arange(count), len(X)), "x": np.tile(X, count), "y": y}


def registered(client, curve, count, seed=0):
    return client.register(columns_of(curve, count, seed), categories="well")


def codes(warnings):
    return {warning["code"] for warning in warnings}


@pytest.mark.parametrize(("count", "seed"), [(3, 0), (3, 1), (17, 2), (60, 3)])
@pytest.mark.parametrize("name", CURVES)
def test_lone_grouped_and_labelled_fits_end_alike(local, name, count, seed):
    model, start, warning, curve = CURVES[name]
    data = registered(local, curve, count, seed)
    options = {"parameters": ["a", "k", "c"][: len(start)], "loss": "sse"}
    lone = [
        data.fit(model, start, rows=range(len(X) * at, len(X) * (at + 1)), **options) for at in range(count)
    ]
    groups = data.fit_groups(model, start, by="well", **options)
    labelled = data.fit(re.sub(r"\b[akc]\b", r"\g<0>[well]", model), start, **options)

    assert groups.loss == pytest.approx([fit.loss for fit in lone], rel=1e-9)
    assert list(groups.stop) == [fit.stop for fit in lone]
    assert [(each["group"], each["code"]) for each in groups.warnings] == [
        (at, each["code"]) for at, fit in enumerate(lone) for each in fit.warnings
    ]
    assert codes(labelled.warnings) == codes(groups.warnings) == {warning} - {None}
    assert labelled.loss == pytest.approx(groups.loss.sum(), rel=1e-9)
    assert labelled.stop == ("no_progress" if "no_progress" in groups.stop else "converged")


@pytest.mark.parametrize("count", [1, 4, 70])
@pytest.mark.parametrize("name", CURVES)
def test_labels_that_share_a_parameter_end_as_the_same_model_in_dense_matrices(local, name, count):
    model, start, warning, curve = CURVES[name]
    columns = columns_of(lambda u: u * curve(1), count)
    data = local.register(columns, categories="well")
    columns |= {f"in{at}": 1.0 * (columns["well"] == at) for at in range(count)}
    names = [f"a{at}" for at in range(count)]
    spelt = re.sub(r"\ba\b", f"({' + '.join(f'{name}*in{at}' for at, name in enumerate(names))})", model)
    shared = ["k", "c"][: len(start) - 1]
    dense = local.register(columns, target="y").fit(
        spelt, start[:1] * count + start[1:], parameters=names + shared
    )
    labelled = data.fit(re.sub(r"\ba\b", "a[well]", model), start, parameters=["a", *shared])

    assert codes(labelled.warnings) == codes(dense.warnings) == {warning} - {None}
    # On the way to infinity, rounding decides where a fit stops, and whether it calls that converged.
    diverging = warning == "diverging"
    assert labelled.loss == pytest.approx(dense.loss, rel=1e-2 if diverging else 1e-9)
    assert {labelled.stop, dense.stop} <= ({"converged", "no_progress"} if diverging else {"converged"})


@pytest.mark.parametrize("steps", [1, 2, 4])
def test_groups_side_by_side_take_the_steps_of_lone_fits(local, steps):
    model, _, _, curve = CURVES["decay"]
    data, starts = registered(local, curve, 40), np.random.default_rng(steps).lognormal(0, 1, (40, 3))
    options = {"parameters": ["a", "k", "c"], "max_iterations": steps}
    rows = [{"rows": range(len(X) * at, len(X) * (at + 1))} for at in range(40)]
    lone = data.fit_batch([model] * 40, starts, per_item=rows, **options)
    groups = data.fit_groups(model, thetas=starts, by="well", **options)
    assert groups.theta == pytest.approx(np.array([fit.theta for fit in lone]), rel=1e-5, abs=1e-7)
    assert list(groups.stop) == [fit.stop for fit in lone]


@pytest.mark.parametrize("count", [4, 150])
def test_the_method_that_is_asked_for_runs_on_any_number_of_labels(local, count):
    data = registered(local, lambda u: u + 0.5 * X, count)
    first_steps = {
        method: data.fit("t0[well] + t1*x", [9, 9], method=method, max_iterations=1).loss
        for method in ("lm", "lbfgs")
    }
    best = data.fit("t0[well] + t1*x", [9, 9], method="lbfgs")
    # Least squares solves a linear model at once, and a line search takes the first step that is good enough.
    assert first_steps["lm"] == pytest.approx(best.loss, rel=1e-9)
    assert first_steps["lbfgs"] > 100 * best.loss


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_a_sound_fit_of_many_labels_has_no_warning_under_a_robust_loss(local, loss):
    data = registered(local, CURVES["decay"][-1], 60)
    assert data.fit("t0[well]*exp(-t1[well]*x) + t2", [1, 1, 0.2], loss=loss).warnings == []


@pytest.mark.parametrize("count", [3, 60])
def test_a_shared_parameter_diverges_whatever_the_number_of_labels(local, count):
    data = registered(local, CURVES["no saturation"][-1], count)
    assert codes(data.fit("t0[well]*x/(abs(t1) + x)", [1, 1]).warnings) == {"diverging"}


def test_a_fit_that_runs_off_into_rounding_errors_is_still_warned_of(local):
    rng = np.random.default_rng(0)
    for _ in range(300):
        data = local.register(X, rng.uniform(0.5, 2) * X + 0.02 * X**2 + rng.normal(0, 0.003, len(X)))
        assert data.fit("t0*(1 - exp(-t1^2*x0))", rng.lognormal(0, 1, 2)).warnings
