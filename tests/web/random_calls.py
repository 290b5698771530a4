"""Calls that schemathesis draws from the OpenAPI description. None may get a 5xx but an honest 503.

    PYTHONPATH=tests .venv/bin/python -m web.random_calls SEED COUNT

makes COUNT calls of each route on a real server, which it keeps from the hub.
"""

import sys
import tempfile
from collections import Counter

import hypothesis
import schemathesis
from hypothesis import strategies
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from axiscope.export import FORMATS
from web.cases import LLAMA_REQUEST, MLP, MLP_REQUEST, TINY_LLAMA
from web.servers import Server

# Few drawn requests would get past their schema, so most are given one of these, and keep a field or two of their own.
SOUND_REQUESTS = [
    MLP_REQUEST,
    LLAMA_REQUEST | {"program": {"config": TINY_LLAMA | {"num_hidden_layers": 1}}},
    {"program": {"source": MLP}, "mesh": {"dp": 2, "tp": 3}, "shard": {"x": "S[0], R"}, "devices": {"y": "blas"}},
    {"program": {"example": "pipeline"}},
]


def _made_sound(request, draw):
    drawn = request if isinstance(request, dict) else {}
    kept = draw(strategies.sets(strategies.sampled_from(list(drawn)), max_size=2)) if drawn else ()
    return draw(strategies.sampled_from(SOUND_REQUESTS)) | {name: drawn[name] for name in drawn if name in kept}


@strategies.composite
def _cases(draw, operation, job_ids):
    case = draw(operation.as_strategy(draw(strategies.sampled_from(list(schemathesis.GenerationMode)))))
    if draw(strategies.integers(0, 3)) == 3:
        return case
    if isinstance(case.body, dict) and operation.path != "/api/v1/uploads":
        nested = [name for name in ("request", "before", "after") if name in case.body]
        changes = {name: _made_sound(case.body[name], draw) for name in nested}
        case.body = case.body | changes if nested else _made_sound(case.body, draw)
    if "format" in (case.path_parameters or {}):
        case.path_parameters["format"] = draw(strategies.sampled_from(FORMATS))
    place = draw(strategies.integers(0, 7))
    if "job_id" in (case.path_parameters or {}) and job_ids:
        case.path_parameters["job_id"] = job_ids[place % len(job_ids)]
    return case


def call_every_route(schema, seed, count, **options):
    """Return how often each status was seen."""
    statuses, job_ids = Counter(), []

    def check(case):
        response = case.call(**options)
        statuses[response.status_code] += 1
        is_honest = response.status_code == 503 and "retry-after" in response.headers
        assert response.status_code < 500 or is_honest, (case.method, case.formatted_path, case.body, response.text)
        case.validate_response(response, checks=[content_type_conformance, response_schema_conformance])
        if response.status_code == 202:
            job_ids.append(response.json()["id"])

    settings = hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    operations = [operation.ok() for operation in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda operation: ["post", "get", "delete"].index(operation.method)):
        hypothesis.seed(seed)(settings(hypothesis.given(_cases(operation, job_ids))(lambda case: check(case))))()
    return statuses


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as data,
        Server(data, HF_HUB_OFFLINE="1", AXISCOPE_MAX_JOB_SECONDS="5") as server,
    ):
        described = schemathesis.openapi.from_dict(server.call("GET", "/api/v1/openapi.json")[1])
        print(dict(call_every_route(described, *map(int, sys.argv[1:]), base_url=server.url, timeout=90)))
        assert server.call("GET", "/healthz")[0] == 200
