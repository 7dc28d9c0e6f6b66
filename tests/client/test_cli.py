import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.optimize import curve_fit

from srgrad_service.load.problems import Problem, dataset_columns
from tests.processes import free_port

DATA = str(Path(__file__).parents[2] / "examples/decay.csv")
X, Y = np.loadtxt(DATA, delimiter=",", skiprows=1).T
DECAY = "t0*exp(-t1*x0)"


def test_fit_prints_parameters_with_errors_and_draws(srgrad):
    theta, covariance = curve_fit(lambda x, a, b: a * np.exp(-b * x), X, Y)
    reply = json.loads(srgrad("fit", DATA, DECAY, "--json").stdout)
    assert (*reply["theta"], *reply["standard_errors"]) == pytest.approx(
        (*theta, *np.sqrt(np.diag(covariance))), rel=1e-5
    )
    result = srgrad("fit", DATA, "a*exp(-b*x0)", "--parameters", "a,b", "--plot")
    [row] = [line.split() for line in result.stdout.splitlines() if line.startswith("b ")]
    assert list(map(float, row[1:3])) == pytest.approx([theta[1], np.sqrt(covariance[1, 1])], rel=1e-3)
    assert imread("fit.png").shape[:2] == (825, 1050)


def test_a_file_of_formulas_is_ranked(srgrad, server):
    Path("formulas.txt").write_bytes(f"\ufeff# candidates\r\nt0 + t1*x0\r\n\r\nt0*(\r\n{DECAY}\r\n".encode())
    result = srgrad("fit", DATA, "formulas.txt", "--url", server.url)
    assert [line.split()[:2] for line in result.stdout.splitlines()[2:]] == [["1", "5"], ["2", "2"]]
    assert "3/3" in result.stderr
    assert "line 4: at position" in result.stderr


def test_the_ranking_sorts_and_marks_the_pareto_front(srgrad):
    Path("formulas.txt").write_text(f"t0\nt0 + 0*x0*x0*x0*x0\n{DECAY}\n{DECAY} + t2*x0^5 + t3*x0^7\n")
    by_loss = json.loads(srgrad("fit", DATA, "formulas.txt", "--json").stdout)
    assert {entry["line"] for entry in by_loss if entry["pareto"]} == {1, 3, 4}
    assert by_loss[0]["line"] == 4
    assert json.loads(srgrad("fit", DATA, "formulas.txt", "--json", "--sort", "mdl").stdout)[0]["line"] == 3
    table = srgrad("fit", DATA, "formulas.txt", "--sort", "nodes").stdout
    assert "expression for target y" in table
    assert table.splitlines()[2].split()[6:8] == ["1", "*"]


def test_names_have_starts_bounds_fixed_values_and_priors(srgrad):
    def fitted(*options):
        return json.loads(srgrad("fit", DATA, "a*exp(-k*x0) + c", "--json", *options).stdout)

    theta, covariance = curve_fit(lambda x, a, k: a * np.exp(-k * x) + 0.01, X, Y)
    reply = fitted("--theta", "a=2,k=?", "--fixed", "c=0.01")
    assert (reply["names"], reply["standard_errors"][2]) == (["a", "k", "c"], None)
    assert reply["theta"] == pytest.approx([*theta, 0.01], rel=1e-6)
    assert reply["standard_errors"][:2] == pytest.approx(np.sqrt(np.diag(covariance)), rel=1e-4)
    assert fitted("--parameters", "a,k,c", "--bounds", "k=:0.5")["theta"][1] == 0.5
    held = fitted("--parameters", "a,k,c", "--prior", "k=0.6:1e-6", "--loss", "gaussian")
    assert held["theta"][1] == pytest.approx(0.6, rel=1e-6)


def test_the_plot_takes_a_sigma(srgrad):
    np.savetxt("data.csv", np.c_[X, np.full(len(X), 0.02), Y], delimiter=",", header="x0,e,y")
    result = srgrad("fit", "data.csv", DECAY, "--sigma", "e", "--loss", "gaussian", "--plot", "bars.png")
    assert (result.exit_code, imread("bars.png").std() > 0) == (0, True)


def test_a_file_with_errors_gives_curve_fits_answer(srgrad):
    sigma = np.linspace(0.01, 0.03, len(X))
    np.savetxt("data.csv", np.column_stack([X, Y, sigma]), delimiter=",", header="x,y,yerr", comments="")
    theta, covariance = curve_fit(lambda x, a, b: a * np.exp(-b * x), X, Y, sigma=sigma, absolute_sigma=True)
    lines = {
        line.split()[0]: line.split()[1:]
        for line in srgrad("fit", "data.csv", DECAY).stdout.splitlines()
        if line
    }
    for name, value, variance in zip(("t0", "t1"), theta, np.diag(covariance), strict=True):
        assert list(map(float, lines[name][:2])) == pytest.approx([value, variance**0.5], rel=1e-3)
    chi_square = np.sum(((Y - theta[0] * np.exp(-theta[1] * X)) / sigma) ** 2)
    assert (lines["sigma"], float(lines["chi-square"][0])) == (["yerr"], pytest.approx(chi_square))
    assert "Warning (lack_of_fit)" in srgrad("fit", "data.csv", "t0 + t1*x0").stdout


def test_a_model_of_a_link_is_printed_as_one(srgrad):
    Path("data.csv").write_text("x,n\n0,48\n1,20\n2,9\n")
    assert srgrad("fit", "data.csv", "t0 + t1*x", "--loss", "poisson").stdout.startswith(
        "log(mean of n) = 3.8"
    )


def test_a_file_of_functions(srgrad):
    Path("own.py").write_text("def fall(a):\n    return np.exp(-a)\n")
    own, plain = (
        srgrad("fit", DATA, "t0*fall(t1*x0)", "--functions", "own.py", "--json", "--plot"),
        srgrad("fit", DATA, DECAY, "--json"),
    )
    assert json.loads(own.stdout)["theta"] == pytest.approx(json.loads(plain.stdout)["theta"])


def test_fit_says_when_the_start_is_flat(srgrad):
    Path("data.csv").write_text("x0,y\n500,2\n550,3\n600,2\n")
    assert "Warning (plateau)" in srgrad("fit", "data.csv", "t0*exp(-(x0 - t1)^2)", "--theta", "1,1").stdout


def test_fit_chooses_the_starts_that_are_left_open(srgrad):
    (a, k, b), _ = curve_fit(lambda x, a, k, b: a * np.exp(-k * x) + b, X, Y)
    assert json.loads(srgrad("fit", DATA, DECAY + " + t2", "--theta", "?,1,?", "--json").stdout)[
        "theta"
    ] == pytest.approx([a, k, b], rel=1e-4)


def test_datasets_and_eval_by_id(srgrad):
    added = json.loads(srgrad("datasets", "add", DATA, "--json").stdout)
    assert added["id"] in srgrad("datasets").stdout
    reply = json.loads(srgrad("eval", added["id"], "t0", "--theta", "-1", "--loss", "mae", "--json").stdout)
    assert reply == {"status": "ok", "loss": pytest.approx(np.mean(Y + 1)), "gradient": [-1]}
    assert srgrad("datasets", "delete", added["id"]).exit_code == 0
    assert srgrad("datasets", "--json", "list").stdout == "[]\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", DECAY], "absent.csv: No such file"),
        (["fit", DATA, "absent.txt"], "absent.txt: No such file"),
        (["fit", DATA, "t0*expp(x0)"], "did you mean 'exp'"),
        (["fit", DATA, DECAY, "--target", "z"], "no column 'z'"),
        (["fit", DATA, "-t0*x0"], "brackets around a formula"),
        (["eval", DATA, DECAY], "theta has 0 values"),
        (["eval", DATA, DECAY, "--theta", "a,b"], "not a list of numbers"),
        (["eval", DATA, "1 + log(x0)"], "log(x0) is not finite on row 0"),
        (["datasets", "--url", f"http://127.0.0.1:{free_port()}"], "cannot connect"),
    ],
)
def test_a_mistake_is_one_line(srgrad, arguments, message):
    result = srgrad(*arguments)
    [line] = result.stderr.splitlines()
    assert (result.exit_code > 0, message in line, result.stdout) == (True, True, "")


def test_the_load_test_stops_by_itself_and_writes_a_report(srgrad, server):
    result = srgrad("loadtest", "--url", server.url, "--optimizers", "20", "--duration", "3")
    assert (result.exit_code, "wrong or failed  0" in result.stdout) == (0, True)
    assert "<html" in Path("loadtest-report/report.html").read_text()


def test_the_load_test_can_tell_a_wrong_answer(local):
    columns, theta = dataset_columns(100), np.linspace(-1, 1, 6)
    problem = Problem(columns, np.random.default_rng(0))
    loss, gradient = local.register(columns).objective(problem.expression)(theta)
    answers = (loss, gradient), (loss * (1 + 1e-7), gradient), (loss, gradient + 1e-7)
    assert [problem.agrees(theta, *answer) for answer in answers] == [True, False, False]
