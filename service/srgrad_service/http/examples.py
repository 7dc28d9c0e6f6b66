"""The examples in /docs. Ids are hashes, so once the example dataset is posted, the rest run unchanged."""

from typing import Annotated, Any

from fastapi import Path
from fastapi.openapi.models import Example

DATASET = {
    "columns": {
        "well": ["A", "B", "A", "B", "A", "B"],
        "x0": [0, 1, 2, 3, 4, 5],
        "y": [2.0, 1.2, 0.75, 0.44, 0.27, 0.17],
    },
    "categories": ["well"],
}
_DATASET_ID = "8fa7992a917908e05535d941c471c7ed"
_TREE_ID = "e6a2aae702efc810f7fc9b3f813bdd96"

_DECAY = {"expression": "t0*exp(-t1*x0)", "theta": [2.0, 0.5]}
_POPULATION = [_DECAY, {"expression": "t0/(1 + t1*x0)", "theta": [1.0, 1.0]}]
_BODIES: dict[str, dict[str, Any]] = {
    "evaluate": _DECAY,
    "evaluate/batch": {"items": _POPULATION, "loss": "mae"},
    "fit": {"expression": "a*exp(-b*x0)", "parameters": ["a", "b"], "formula": True},
    "fit/batch": {"items": _POPULATION, "max_iterations": 20, "report": True},
    "fit/groups": {"expression": _DECAY["expression"], "by": "well", "standard_errors": True},
    "simplify": {"items": [{"expression": "t0*exp(t1 - t2*x0)", "theta": [1.0, 0.7, 0.5]}]},
    "trees": {"expression": _DECAY["expression"]},
    "predict": _DECAY | {"X": [[0.5], [10]]},
    "predict/batch": {"items": _POPULATION, "rows": {"stop": 2}},
    "derivatives": _DECAY | {"hessian": True, "jacobian": True},
    "report": _DECAY,
    "report/batch": {"items": _POPULATION},
    "jobs": {"kind": "fit", "items": _POPULATION},
}


def _only(value: object) -> dict[str, Example]:
    return {"example": Example(value=value)}


def bodies(path: str) -> dict[str, Example]:
    return _only(_BODIES[path])


DatasetId = Annotated[str, Path(description="From POST /v1/datasets", openapi_examples=_only(_DATASET_ID))]
TreeId = Annotated[str, Path(description="From POST .../trees", openapi_examples=_only(_TREE_ID))]
CategoryName = Annotated[str, Path(description="A column in `categories`", openapi_examples=_only("well"))]
JobId = Annotated[str, Path(description="From POST .../jobs")]


ARROW_CONTENT = {
    "schema": {
        "type": "string",
        "format": "binary",
        "description": "An Arrow IPC stream with a row for each item, result, new row or group, and a"
        " column for each of their fields. The others are JSON, under the schema's metadata key `srgrad`.",
    }
}
