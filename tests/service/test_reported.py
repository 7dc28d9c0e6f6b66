"""Formulas and files in the shape of public bug reports."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from srgrad_service.cli.main import main
from tests.processes import refusal

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE / "reported.jsonl").read_text().splitlines()]


def cases(*routes):
    chosen = [case for case in CASES if case["route"] in routes]
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


@cases("predict")
def test_a_formula(server, case):
    reply = server.register(case["dataset"]).ask("predict", **case["request"])
    assert reply["predictions"] == pytest.approx(case["expect"]["predictions"], rel=case["expect"]["rtol"])


@cases("report", "fit")
def test_a_report_or_a_fit(server, case):
    reply, expected = (
        server.register(case["dataset"]).ask(case["route"], **case["request"]),
        dict(case["expect"]),
    )
    tolerance = expected.pop("rtol")
    for field, values in expected.items():
        np.testing.assert_allclose(reply[field], values, tolerance)


@cases("datasets")
def test_a_file(server, case):
    body, expected = (HERE / case["file"]).read_bytes(), case["expect"]
    if "or" in expected:
        assert "header" in refusal(server.post("/v1/datasets", body), 422, "invalid_dataset")
        return
    data = server.register(body, **case.get("query", {}))
    if "warning" in expected:
        assert [warning["code"] for warning in data.reply["warnings"]] == [expected["warning"]]
    else:
        targets = data.ask("predict", expression="0", targets=True)["targets"]
        assert {name: (data.reply | {"targets": targets})[name] for name in expected} == expected


@cases("cli")
def test_a_command(server, case, monkeypatch):
    monkeypatch.chdir(HERE)
    done = CliRunner().invoke(main, [*case["request"]["argv"], "--json", "--url", server.url])
    assert json.loads(done.stdout)[0]["loss"] <= case["expect"]["best_loss_at_most"]
