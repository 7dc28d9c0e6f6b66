"""Small requests that other tools get wrong."""

import json
from pathlib import Path

import pytest

from tests.processes import refusal

CASES = [json.loads(line) for line in Path(__file__).with_name("edges.jsonl").read_text().splitlines()]


def near(value):
    if isinstance(value, list):
        return list(map(near, value))
    return pytest.approx(value, rel=1e-9, abs=0) if isinstance(value, float) else value


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_edge(server, case):
    data, expected = server.register(case["dataset"]), case["expect"]
    if "code" in expected:
        refusal(data.post(case["route"], **case["request"]), 422, expected["code"])
        return
    reply = data.ask(case["route"], **case["request"])
    for field, value in expected.items():
        assert reply[field] == near(value)
