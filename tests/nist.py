"""NIST's certified nonlinear regressions, fitted with default settings."""

import json
from typing import NamedTuple

import numpy as np


class Outcome(NamedTuple):
    problem: str
    parameters: float
    standard_errors: float
    evaluations: int


def digits(values, certified):
    """Of the worst entry, capped at the 11 that are certified."""
    return float(-np.log10(max(np.max(np.abs(np.array(values) / certified - 1)), 1e-11)))


def outcomes(client, shared):
    for path in sorted((shared / "reference/nist").glob("*.json")):
        case = json.loads(path.read_text())
        data = client.register(np.array(case["x"], float), case["y"])
        for start in (case["start1"], case["start2"]):
            fit = data.fit(case["expression"], start)
            errors = data.report(case["expression"], fit.theta).standard_errors
            yield Outcome(
                path.stem,
                digits(fit.theta, case["certified"]),
                digits(errors, case["certified_std"]),
                fit.evaluations,
            )
