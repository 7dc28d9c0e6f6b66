"""srgrad fit --by."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from scipy.optimize import curve_fit

from tests.processes import BIN, printed

TIME = np.linspace(0, 3, 12)
MODEL = "a*exp(-k*time)"


def write_plate(labels):
    rng = np.random.default_rng(0)
    curves = {label: (1 + at) * np.exp(-TIME) + rng.normal(0, 0.01, 12) for at, label in enumerate(labels)}
    with Path("plate.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(label, *point) for label, y in curves.items() for point in zip(TIME, y, strict=True)]
        csv.writer(file).writerows([("well", "time", "signal"), *rows])
    return curves


def test_the_table_agrees_with_scipy(srgrad):
    curves = write_plate(["B1", "A1", "A2"])
    result = srgrad("fit", "plate.csv", MODEL, "--parameters", "a,k", "--by", "well", "--plot")
    table = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["well"] for row in table] == ["A1", "A2", "B1"]
    for row in table:
        theta, covariance = curve_fit(lambda x, a, k: a * np.exp(-k * x), TIME, curves[row["well"]])
        found = [float(row[name]) for name in ("a", "k", "a_error", "k_error")]
        assert found == pytest.approx([*theta, *np.sqrt(np.diag(covariance))], rel=1e-5)
    assert "Target 'signal': 3 of 3" in result.stderr
    assert imread("fit.png").std() > 0


def test_a_label_stays_text_in_a_spreadsheet(srgrad):
    risky = ["=1+1", "+A1", "-x", "@SUM(A1)", "1E5", "007", "SEPT2", "TRUE"]
    write_plate([*risky, "plain, with a comma"])
    arguments = "fit", "plate.csv", "t0*exp(-t1*time)", "--by", "well"
    srgrad(*arguments, "--output", "fits.csv")
    written = {row["well"] for row in csv.DictReader(io.StringIO(Path("fits.csv").read_text()))}
    assert written == {*(f"'{label}" for label in risky), "plain, with a comma"}
    assert set(json.loads(srgrad(*arguments, "--json").stdout)["well"]) > set(risky)


@pytest.mark.parametrize(
    "arguments", [["t0*time", "--by", "well"], ["t0[well]*time", "--categories", "well"]]
)
def test_a_terminals_codes_in_a_label_are_not_printed(server, tmp_path, monkeypatch, arguments):
    """Matplotlib warns of a character that its font lacks, and quotes it."""
    monkeypatch.chdir(tmp_path)
    write_plate(["\x1b]0;title\x07", "\x1b[2J", "\x9b2J"])
    command = [BIN / "srgrad", "fit", "plate.csv", *arguments, "--plot", "--url", server.url]
    on_a_terminal = sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"
    shown = printed([*on_a_terminal, *command], input="")
    assert "\\x1b[2J" in shown
    assert not set(shown) & set("\x1b\x07\x9b")
    assert imread("fit.png").std() > 0


def test_a_parameter_for_each_label(srgrad):
    write_plate(["A1", "A2"])
    arguments = "fit", "plate.csv", "t0[well]*exp(-t1*time)", "--categories", "well"
    reply = json.loads(srgrad(*arguments, "--json", "--plot").stdout)
    assert reply["names"] == ["t0[A1]", "t0[A2]", "t1"]
    assert reply["theta"] == pytest.approx([1, 2, 1], rel=0.02)
    assert imread("fit.png").std() > 0
