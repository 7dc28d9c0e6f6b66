"""The examples, and the code that the README and the docs show."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy.optimize import curve_fit

from srgrad_service.settings import Settings
from tests.processes import BIN

ROOT = Path(__file__).parents[2]
PAGES = (
    "quick-start",
    "client",
    "groups",
    "programs",
    "uncertainty",
    "targets",
    "dynamics",
    "search",
    "drivers",
)


def output(*command, cwd=ROOT):
    return subprocess.check_output(command, cwd=cwd, text=True, timeout=300)


def blocks(page, language, server):
    text = (ROOT / page).read_text().replace("http://127.0.0.1:8000", server.url)
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_deap_search_recovers_its_law(server, client):
    formula = (
        output(sys.executable, "examples/deap_search.py", "--url", server.url)
        .splitlines()[0]
        .removeprefix("y = ")
    )
    x = np.random.default_rng(1).uniform(3, 6, (20, 2))
    assert client.register(x, x[:, 0]).predict(formula) == pytest.approx(
        2.5 * x[:, 0] * np.exp(-0.7 * x[:, 1]) + 1.2
    )


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not on the PATH")
def test_the_r_driver_agrees_with_nls(server):
    own = 'nls(rate ~ Vm * conc / (K + conc), subset(Puromycin, state == "treated"), list(Vm = 200, K = 0.1))'
    expected = output("Rscript", "-e", f"fit <- {own}; cat(t(coef(summary(fit))[, 1:2]))").split()
    _, _, _, first, second, *rest = output("Rscript", "examples/driver.R", server.url).splitlines()
    found = [*first.split()[1:], *second.split()[1:]]
    assert np.array(found, float) == pytest.approx(np.array(expected, float), rel=1e-4)
    assert sum("AIC" in line for line in rest) == 2


def test_many_optimizers(server):
    assert (
        output(sys.executable, "examples/many_optimizers.py", server.url)
        == "threads: [2. 4.]\nasyncio: [2. 4.]\n"
    )


def test_the_plate_is_fitted_both_ways(server, tmp_path):
    lines = output(sys.executable, ROOT / "examples/plate.py", server.url, cwd=tmp_path).splitlines()
    rates, errors = np.array([line.split()[3::2] for line in lines], float).T
    assert (abs(rates - 0.7) < 4 * errors).all()
    assert errors[-1] < errors[:-1].min()
    assert imread(tmp_path / "plate.png").std() > 0


def test_a_csv_file_becomes_intervals_and_bands(server, tmp_path):
    lines = output(sys.executable, ROOT / "examples/publish.py", server.url, cwd=tmp_path).splitlines()
    for line, name, truth in zip(lines, "akc", (2.5, 0.7, 0), strict=True):
        words = line.split()
        assert words[0] == name
        assert float(words[-3]) - 0.01 < truth < float(words[-1]) + 0.01
    assert imread(tmp_path / "bands.png").std() > 0


def test_the_curl_driver(server):
    batch, report = map(json.loads, output("sh", "examples/driver.sh", server.url).splitlines())
    assert batch["results"][2]["theta"] == pytest.approx([2.5, 0.7], rel=0.02)
    assert report["loss"] == pytest.approx(min(result["loss"] for result in batch["results"]), rel=1e-12)


def test_the_readmes_curl_session_prints_what_it_shows(server):
    [session] = [block for block in blocks("README.md", "sh", server) if "curl" in block]
    shown = re.findall(r"^# (\{.*\})$", session, re.MULTILINE)
    assert output("sh", "-e", "-c", session) == "".join(shown) != ""


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_python_on_a_page_runs(server, page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python", server)))
    assert output(sys.executable, tmp_path / "page.py")


@pytest.mark.parametrize("page", ["README.md", "docs/quick-start.md"])
def test_a_pages_fit_prints_what_it_shows(server, page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    [command] = re.findall("^srgrad (fit .*)", "".join(blocks(page, "sh", server)), re.MULTILINE)
    [shown] = blocks(page, "text", server)
    printed = output(BIN / "srgrad", *shlex.split(command), "--url", server.url, cwd=tmp_path)

    def rounded(text):
        """Without the digits past a fit's tolerance, the spaces that align them, and the count of steps."""
        text = re.sub(r"\d+\.\d{7,}", lambda number: f"{float(number[0]):.7g}", text)
        return re.sub(r"after \d+ iterations?|[ -]{2,}", " ", text)

    assert rounded(shown) in rounded(printed)
    assert imread(tmp_path / "fit.png").std() > 0


def test_the_search_prints_the_law_that_the_pages_show(server):
    law = output(BIN / "srgrad", "search", "examples/pendulum.csv", "--url", server.url).split("\n\n")[1]
    assert law in (ROOT / "README.md").read_text()
    assert blocks("docs/search.md", "text", server)[0].endswith(f"\n{law}\n")


def test_the_operations_page_lists_every_setting():
    listed = set(re.findall(r"`SRGRAD_(\w+)`", (ROOT / "docs/operations.md").read_text()))
    assert {name.upper() for name in Settings.model_fields} - listed == set()


def test_the_recipes_find_the_values_that_they_name(server, tmp_path):
    (tmp_path / "page.py").write_text(program := "\n".join(blocks("docs/recipes.md", "python", server)))
    lines = output(sys.executable, tmp_path / "page.py").splitlines()
    for line, near in zip(lines, re.findall("# near (.*)", program), strict=True):
        assert np.array(line.strip("[]").split(), float) == pytest.approx(json.loads(f"[{near}]"), rel=0.03)


def test_a_plate_readers_export_becomes_a_table_of_ec50(server, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    [command] = [block for block in blocks("docs/groups.md", "sh", server) if "plate_reader" in block]
    printed = output(BIN / "srgrad", *shlex.split(command)[1:], "--url", server.url, cwd=tmp_path)
    table = pd.read_csv(io.StringIO(printed), index_col="well")
    plate = pd.read_csv(
        ROOT / "examples/plate_reader.csv", skiprows=10, nrows=12, index_col=0, na_values="OVRFLW"
    )
    assert sorted(table.index) == sorted(plate)
    for well, readings in plate.items():
        known = readings.dropna()
        theta, covariance = curve_fit(
            lambda x, low, high, half, hill: low + (high - low) / (1 + (half / x) ** hill),
            known.index.astype(float),
            known,
            [0, 2, 1, 1],
            bounds=([-1, 0, 0, 0], np.inf),
        )
        row = table.loc[well]
        assert (row["ec50"], row["ec50_error"]) == pytest.approx(
            (theta[2], covariance[2, 2] ** 0.5), rel=1e-3
        )
        assert row["ec50_low"] < row["ec50"] < row["ec50_high"] < 1.2 * row["ec50"]
    assert imread(tmp_path / "fit.png").std() > 0
