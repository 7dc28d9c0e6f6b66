"""The OpenAPI document: what FastAPI writes, put into forms that generators of clients understand.

Generators make an empty type of an `anyOf`, and miss a null in one. So a value that may be null lists its
types, and a choice between shapes is a named `oneOf`. The bodies that the document allows stay the same.
"""

from typing import Any, TypeAlias

from fastapi import FastAPI
from pydantic import TypeAdapter

from srgrad_service.http.problems import CODES
from srgrad_service.wire import replies, requests

Schema: TypeAlias = dict[str, Any]

_NULL = {"type": "null"}
# Without these, generators choose 32 bits.
_FORMATS = {"number": "double", "integer": "int64"}
_CASES = {"string": "Text", "number": "Number", "integer": "Integer", "array": "List", "object": "Map"}
# A choice is named after the field that holds it or, where fields of one name differ, after its place.
_NAMES = {
    "expression": "Expression",
    "loss": "Loss",
    "theta": "Theta",
    "bounds": "Bounds",
    "priors": "Priors",
    "fixed": "PlaceOrName",
    "labels": "Label",
    "group": "Label",
    "groups": "Label",
    "columns": "Cell",
    "target": "Target",
    "sigma": "Sigma",
    "EvaluateResults": "EvaluateResult",
    "FitResults": "FitResult",
    "PredictResults": "PredictResult",
    "ReportResults": "ReportResult",
    "SimplifyResults": "SimplifyResult",
    "JobResults": "JobResult",
}
_INHERITED = {
    "FitReply": "EvaluateReply",
    "GroupWarning": "FitWarning",
    "GroupError": "Error",
    "Problem": "Error",
}
_KEY = {"type": "http", "scheme": "bearer", "description": "SRGRAD_API_KEY, or a key that it made."}


class _Tidier:
    """Rewrites the schema of one field. A choice in it is added to `schemas`, under `name`."""

    def __init__(self, schemas: dict[str, Schema], name: str | None = None, reply: bool = False) -> None:
        self._schemas, self._name, self._reply = schemas, name, reply

    def __call__(self, schema: Schema, entry: bool = False) -> Schema:
        tidy = {key: value for key, value in schema.items() if key not in ("title", "anyOf", "oneOf")}
        for key in ("items", "additionalProperties"):
            if isinstance(tidy.get(key), dict):
                tidy[key] = self(tidy[key], entry=True)
        if "const" in tidy:
            tidy["enum"] = [tidy.pop("const")]
        if tidy.get("type") in _FORMATS:
            tidy["format"] = _FORMATS[tidy["type"]]
        given = schema.get("anyOf") or schema.get("oneOf")
        if not given:
            return tidy
        shapes = [self(shape) for shape in given if shape != _NULL]
        if self._reply and len(shapes) == 2 and all(shape.get("type") == "array" for shape in shapes):
            # A row holds one value, or a list of them by target. Generators take this form for any value.
            return tidy | {"type": "array", "items": {"if": shapes[0]["items"], "else": shapes[1]["items"]}}
        only = shapes[0] if len(shapes) == 1 else self._choice(shapes)
        if _NULL not in given:
            return only | tidy
        if entry and self._reply:
            # openapi-generator's Rust has no null in a typed list. Of this form it makes any JSON value.
            return {"if": _NULL, "else": only, "description": "It may be null."}
        if "$ref" in only:
            return {"oneOf": [only, _NULL]} | tidy
        words = {"enum": [*only["enum"], None]} if "enum" in only else {}
        return only | words | {"type": [only["type"], "null"]} | tidy

    def _choice(self, shapes: list[Schema]) -> Schema:
        """Generators name each case after its title."""
        choice = {"oneOf": [s if "$ref" in s else s | {"title": _CASES[s["type"]]} for s in shapes]}
        # Only a fit's theta may hold null.
        name = "Start" if self._name == "Theta" and "null" in shapes[0]["items"]["type"] else self._name
        if name is None or self._schemas.setdefault(name, choice) != choice:
            raise ValueError(f"this choice needs a name of its own: {choice}")
        return _reference(name)


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _add_undeclared(schemas: dict[str, Schema]) -> None:
    """The bodies that the routes check or write themselves."""
    uploads = [requests.ColumnsBody, requests.MatrixBody, requests.ShardsBody]
    for body in (replies.Problem, requests.KeyRequest, *uploads):
        schemas[body.__name__] = TypeAdapter(body).json_schema()
    schemas["DatasetBody"] = {"oneOf": [_reference(body.__name__) for body in uploads]}
    # pydantic copies out an item's schema, since the batch does not check it.
    for schema in schemas.values():
        batch = schema.get("properties", {}).get("items")
        if batch and "title" in batch["items"]:
            batch["items"] = _reference(batch["items"]["title"])


def _complete_replies(schemas: dict[str, Schema]) -> None:
    listed = ", ".join(f"`{code}`" for code in CODES)
    schemas["Error"]["properties"]["code"]["description"] += f" Today: {listed}. A release may add others."
    # pydantic leaves out the docstrings of a TypedDict's inherited fields.
    for heir, base in _INHERITED.items():
        for name, field in schemas[base]["properties"].items():
            schemas[heir]["properties"][name].setdefault("description", field["description"])
    # A fit has all that an evaluation has, and a generated client cannot choose between two that both match.
    evaluation, fit = schemas["EvaluateReply"], schemas["FitReply"]
    of_fits = [name for name in fit["required"] if name not in evaluation["required"]]
    schemas["JobItemReply"] = {
        "description": "A fit, or an evaluation, which lacks the fields that only a fit has.",
        "type": "object",
        "properties": dict(fit["properties"]),
        "required": evaluation["required"],
        "dependentRequired": {"stop": of_fits},
    }
    schemas["JobResults"]["properties"]["results"]["items"] = {
        "oneOf": [_reference("JobItemReply"), _reference("Failure")]
    }


def _withhold_defaults(schemas: dict[str, Schema]) -> None:
    """Some generated clients send every default, and these do not hold whatever the other fields are."""
    of_fits = requests.FitOptions.model_fields.keys() - requests.EvaluateOptions.model_fields.keys()
    for owner, names in {"JobRequest": [*of_fits, "gradient"], "CustomLoss": ["reduction"]}.items():
        for field in (schemas[owner]["properties"][name] for name in names):
            if "default" in field:
                field["x-usual-default"] = field.pop("default")


def _improve(document: Schema) -> None:
    schemas = document["components"]["schemas"]
    _add_undeclared(schemas)
    _complete_replies(schemas)
    _withhold_defaults(schemas)
    for owner, schema in list(schemas.items()):
        for name, field in schema.get("properties", {}).items():
            reply = hasattr(replies, owner) or owner == "JobItemReply"
            tidied = _Tidier(schemas, _NAMES.get(owner) or _NAMES.get(name), reply)
            schema["properties"][name] = tidied(field)
    for methods in document["paths"].values():
        for operation in methods.values():
            for parameter in operation.get("parameters", []):
                parameter["schema"] = _Tidier(schemas)(parameter["schema"])
    document["components"]["securitySchemes"] = {"apiKey": _KEY}
    # The empty entry is for a server that has no key.
    document["security"] = [{"apiKey": []}, {}]


def describe_for_generators(app: FastAPI) -> None:
    plain = app.openapi

    def improved() -> Schema:
        document = plain()
        if "security" not in document:
            _improve(document)
        return document

    app.openapi = improved  # type: ignore[method-assign]
