import json

import pytest
from openapi_spec_validator import validate

from srgrad_service.wire.errors import Refusal


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


def operations(document):
    return [operation for methods in document["paths"].values() for operation in methods.values()]


def test_it_is_valid_and_has_no_choice_that_generators_drop(document):
    validate(document)
    assert "anyOf" not in json.dumps(document)


def test_every_field_and_parameter_is_described(document):
    fields = {
        f"{owner}.{name}": field
        for owner, schema in document["components"]["schemas"].items()
        for name, field in schema.get("properties", {}).items()
    }
    fields |= {
        f"{operation['operationId']}.{parameter['name']}": parameter
        for operation in operations(document)
        for parameter in operation.get("parameters", [])
    }
    assert {"FitReply.loss", "Problem.code", "register.target"} <= fields.keys()
    assert [name for name, field in fields.items() if not field.get("description")] == []


def test_every_error_code_is_listed(document):
    def codes(kind):
        return {getattr(kind, "code", "internal")}.union(*map(codes, kind.__subclasses__()))

    listed = document["components"]["schemas"]["Problem"]["properties"]["code"]["description"]
    assert [code for code in codes(Refusal) if f"`{code}`" not in listed] == []
    assert all("Retry-After" in each["responses"]["503"]["headers"] for each in operations(document))


def test_only_the_health_checks_need_no_key(document):
    [(name, scheme)] = document["components"]["securitySchemes"].items()
    assert (scheme["scheme"], document["security"]) == ("bearer", [{name: []}, {}])
    keyless = [each["operationId"] for each in operations(document) if each.get("security") == []]
    assert keyless == ["health", "ready"]
