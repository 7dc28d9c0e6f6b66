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


def registered(client, curve, count):
    rng = np.random.default_rng(count)
    y = np.concatenate([curve(u) for u in rng.uniform(0.5, 2, count)]) + rng.normal(0, 0.003, count * len(X))
    columns = {"well": np.repeat(np.arange(count), len(X)), "x": np.tile(X, count), "y": y}
    return client.register(columns, categories="well")


def codes(warnings):
    return {warning["code"] for warning in warnings}


# With three labels the matrices are dense, and with sixty they are bordered.
@pytest.mark.parametrize("count", [3, 60])
@pytest.mark.parametrize("name", CURVES)
def test_lone_grouped_and_labelled_fits_end_alike(local, name, count):
    model, start, warning, curve = CURVES[name]
    data = registered(local, curve, count)
    options = {"parameters": ["a", "k", "c"][: len(start)], "loss": "sse"}
    rows = [{"rows": range(len(X) * at, len(X) * (at + 1))} for at in range(count)]
    lone = data.fit_batch([model] * count, [start] * count, per_item=rows, **options)
    groups = data.fit_groups(model, start, by="well", **options)
    labelled = data.fit(re.sub(r"\b[akc]\b", r"\g<0>[well]", model), start, **options)

    assert groups.loss == pytest.approx([fit.loss for fit in lone], rel=1e-9)
    assert list(groups.stop) == [fit.stop for fit in lone]
    assert [(each["group"], each["code"]) for each in groups.warnings] == [
        (at, each["code"]) for at, fit in enumerate(lone) for each in fit.warnings
    ]
    assert codes(labelled.warnings) == codes(groups.warnings) == {warning} - {None}
    # On the way to infinity, rounding decides where a fit stops, and whether it calls that converged.
    diverging = warning == "diverging"
    assert labelled.loss == pytest.approx(groups.loss.sum(), rel=1e-2 if diverging else 1e-9)
    assert {labelled.stop, *groups.stop} <= ({"converged", "no_progress"} if diverging else {"converged"})


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_a_sound_fit_of_many_labels_has_no_warning_under_a_robust_loss(local, loss):
    data = registered(local, CURVES["decay"][-1], 60)
    assert data.fit("t0[well]*exp(-t1[well]*x) + t2", [1, 1, 0.2], loss=loss).warnings == []


@pytest.mark.parametrize("count", [3, 60])
def test_a_shared_parameter_diverges_whatever_the_number_of_labels(local, count):
    data = registered(local, CURVES["no saturation"][-1], count)
    assert codes(data.fit("t0[well]*x/(abs(t1) + x)", [1, 1]).warnings) == {"diverging"}
