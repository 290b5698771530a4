"""Bad requests each get a problem document."""

import pytest

from axiscope_web.routes import listings
from web.cases import MLP, MLP_REQUEST, problem

ENVELOPES = {
    "plan": lambda request: request,
    "passes": lambda request: request,
    "explain": lambda request: {"request": request, "tensor": "y"},
    "jobs": lambda request: {"kind": "run", "request": request},
    "kernels": lambda request: request,
    "compare": lambda request: {"before": MLP_REQUEST, "after": request},
    "charts/memory": lambda request: request,
    "drawings/graph": lambda request: {"request": request},
    "exports/markdown": lambda request: request,
    "exports/markdown/preview": lambda request: request,
    "links": lambda request: {"request": request},
}


@pytest.mark.parametrize("route", ENVELOPES)
def test_a_path_on_the_server_is_refused(client, tmp_path, route):
    script = tmp_path / "mlp.py"
    script.write_text(MLP)
    response = client.post(f"/api/v1/{route}", json=ENVELOPES[route]({"program": {"path": str(script)}}))
    assert "program.path is refused" in problem(response, 422)


@pytest.mark.parametrize("route", ENVELOPES)
def test_a_folder_of_shards_on_the_server_is_refused(client, tmp_path, route):
    request = {"program": {"source": MLP, "shards": str(tmp_path)}}
    assert "program.shards is refused" in problem(client.post(f"/api/v1/{route}", json=ENVELOPES[route](request)), 422)


@pytest.mark.parametrize("route", ENVELOPES)
@pytest.mark.parametrize("request_", [[], "text", 3, {}, {"program": "text"}], ids=str)
def test_a_request_of_the_wrong_shape_is_refused(client, route, request_):
    assert problem(client.post(f"/api/v1/{route}", json=ENVELOPES[route](request_)), 422)


def test_an_upload_id_is_not_a_path(client):
    escape = "../store.sqlite3"
    assert "hexadecimal" in problem(client.post("/api/v1/plan", json={"program": {"upload": escape}}), 422)
    job = {"kind": "run", "request": MLP_REQUEST, "inputs": escape}
    assert "hexadecimal" in problem(client.post("/api/v1/jobs", json=job), 422)


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"\xff\xfe{\x00}\x00", b'{"a": NaN}', b'{"a": "\\ud800"}', b"[" * 100_000],
    ids=["empty", "truncated", "utf-16", "nan", "surrogate", "deep"],
)
def test_a_body_that_is_not_json_is_refused(client, body):
    assert "not valid JSON" in problem(client.post("/api/v1/plan", data=body), 400)


def test_faults_in_an_envelope_are_named(client):
    detail = problem(client.post("/api/v1/jobs", json={"kind": "walk", "reqest": MLP_REQUEST}), 422)
    assert all(field in detail for field in ("kind", "request", "reqest"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "time"}, "needs `kernel`"),
        ({"kind": "run", "kernel": "y"}, "no other kind takes it"),
        ({"kind": "time", "kernel": "y", "prompt": "Hello"}, "`prompt`"),
        ({"kind": "run", "memory_limit": 1e9}, '"search" takes `memory_limit`'),
        ({"kind": "search", "trials": 8}, '"tune" takes `trials`'),
        *(({"kind": "search", "memory_limit": limit}, "`memory_limit`") for limit in (0, "80 GB", True)),
        *(({"kind": "search", "devices": devices}, "`devices`") for devices in (0, 2.5, 10**9)),
        ({"kind": "search", "time_limit": 0}, "`time_limit`"),
        ({"kind": "search", "time_limit": 601}, "600 (AXISCOPE_MAX_JOB_SECONDS)"),
    ],
)
def test_a_job_takes_only_the_fields_of_its_kind(client, fields, cause):
    assert cause in problem(client.post("/api/v1/jobs", json={"request": MLP_REQUEST, **fields}), 422)


def test_a_body_of_unknown_length_is_refused(client):
    response = client.post("/api/v1/plan", json=MLP_REQUEST, headers={"Transfer-Encoding": "chunked"})
    assert "Content-Length" in problem(response, 411)


def test_unknown_routes_and_methods(client):
    assert problem(client.get("/api/v1/nothing"), 404)
    assert problem(client.get("/static/../../pyproject.toml"), 404)
    response = client.get("/api/v1/plan")
    assert problem(response, 405)
    assert "POST" in response.allow


def test_a_fault_of_ours_is_logged_and_not_shown(client, monkeypatch, caplog):
    monkeypatch.setattr(listings, "list_examples", lambda: {}["private detail"])
    assert "private detail" not in problem(client.get("/api/v1/examples"), 500)
    assert "private detail" in caplog.text


def test_a_refusal_does_not_repeat_megabytes(client):
    assert len(problem(client.post("/api/v1/plan", json=MLP_REQUEST | {"hardware": "x" * 10**6}), 422)) < 11_000
