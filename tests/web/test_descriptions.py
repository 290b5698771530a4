"""The OpenAPI description and the pinned requirements say what the code does."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import TypeAdapter

import axiscope
from axiscope.api.searching import find_plans
from axiscope.documents import plans, runs, searches
from axiscope.targets.registry import attached_devices
from web.cases import MLP_REQUEST

ROOT = Path(__file__).parent.parent.parent


def routes(client):
    return {
        (method, re.sub("<.*?>", "ID", rule.rule.replace("<format>", "FORMAT")))
        for rule in client.application.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
        if rule.endpoint != "static"
    }


def test_openapi_describes_every_route(client):
    description = client.get("/api/v1/openapi.json").json
    described = set()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            described.add((method.upper(), re.sub("{.*?}", "ID", path.replace("{format}", "FORMAT"))))
            assert "application/problem+json" in operation["responses"]["default"]["content"]
            assert ("requestBody" in operation) == (method == "post")
    assert {path for _, path in routes(client) - described} == {
        "/",
        "/s/ID",
        "/static/plotly.min.js",
        "/api/v1/openapi.json",
    }


def test_openapi_references_resolve_and_reach_the_request(client):
    description = client.get("/api/v1/openapi.json").json
    schemas = description["components"]["schemas"]
    references = re.findall(r'"\$ref": "(.*?)"', json.dumps(description))
    assert {reference.removeprefix("#/components/schemas/") for reference in references} <= schemas.keys()
    assert any({"program", "mesh", "shard"} <= schema.get("properties", {}).keys() for schema in schemas.values())


def test_documents_have_exactly_the_fields_of_their_classes():
    """mypy cannot see through what is typed as `Any` on the way."""
    model = {"program": {"config": {"model_type": "gpt2", "n_layer": 1}}, "devices": {"logits": "blas"}}
    small = axiscope.plan({"program": {"example": "conflict"}})
    made = [
        (plans.Plan, axiscope.plan(model).to_json()),
        (plans.Plan, small.to_json()),
        (plans.Explanation, small.explain("act")),
        (plans.Profile, small.profile()),
        (runs.RunReport, small.check().to_json()),
        (list[runs.Kernel], small.kernels()),
        (runs.Devices, attached_devices()),
        (searches.SearchReport, find_plans(MLP_REQUEST)),
    ]
    for kind, document in made:
        assert (
            TypeAdapter(kind).dump_python(TypeAdapter(kind).validate_python(document), exclude_unset=True) == document
        )


@pytest.mark.parametrize("file", ["requirements.txt", "requirements-cuda.txt", "requirements-dev.txt"])
def test_pins_satisfy_pyproject(file):
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = settings["project"]
    declared = {
        "requirements.txt": project["dependencies"],
        "requirements-cuda.txt": project["dependencies"] + project["optional-dependencies"]["cuda"],
        "requirements-dev.txt": settings["dependency-groups"]["dev"],
    }
    text = (ROOT / file).read_text()
    pins = dict(re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE))
    for requirement in map(Requirement, declared[file]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, "run `make requirements`"
    assert "/" not in text, "a pinned file must name no registry and no path"
