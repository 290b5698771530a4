"""Bad, oversized and cross-site requests each get a problem document."""

import io
import json

import pytest

import axiscope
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


def test_other_kinds_of_job_are_refused(client):
    response = client.post("/api/v1/jobs", json={"kind": "search", "request": MLP_REQUEST})
    assert '"search" are not implemented' in problem(response, 422)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"kind": "time"}, "needs `kernel`"),
        ({"kind": "run", "kernel": "y"}, "no other kind takes it"),
        ({"kind": "time", "kernel": "y", "prompt": "Hello"}, "`prompt`"),
    ],
)
def test_a_job_takes_only_the_fields_of_its_kind(client, fields, cause):
    assert cause in problem(client.post("/api/v1/jobs", json={"request": MLP_REQUEST, **fields}), 422)


def test_limits_are_exact_and_named(open_client):
    body = json.dumps(MLP_REQUEST).encode()
    client = open_client(max_body_bytes=len(body), max_upload_bytes=4000)

    def upload(size):
        return client.post("/api/v1/uploads", data={"file": (io.BytesIO(bytes(size)), "file")})

    assert client.post("/api/v1/plan", data=body).status_code == 200
    assert "AXISCOPE_MAX_BODY_BYTES" in problem(client.post("/api/v1/plan", data=body + b" "), 413)
    assert upload(3000).status_code == 201
    assert "4,000 (AXISCOPE_MAX_UPLOAD_BYTES)" in problem(upload(4001), 413)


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
    monkeypatch.setattr(axiscope, "plan", lambda request: {}["private detail"])
    assert "private detail" not in problem(client.post("/api/v1/plan", json=MLP_REQUEST), 500)
    assert "private detail" in caplog.text


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_hosts_are_served(client, host):
    assert client.get("/healthz", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


@pytest.mark.parametrize("host", ["evil.test", "localhost.evil.test:8000", "127.0.0.1.evil.test", "a@localhost"])
def test_other_hosts_are_refused_on_loopback(client, host):
    assert problem(client.get("/healthz", headers={"Host": host}), 403)


def test_any_host_is_served_off_loopback(open_client):
    headers = {"Host": "team.test", "Origin": "https://team.test"}
    assert open_client(loopback=False).get("/healthz", headers=headers).status_code == 200


@pytest.mark.parametrize("loopback", [True, False])
@pytest.mark.parametrize("origin", ["http://evil.test", "http://localhost:1", "null"])
def test_other_origins_are_refused(open_client, loopback, origin):
    response = open_client(loopback=loopback).post("/api/v1/plan", json=MLP_REQUEST, headers={"Origin": origin})
    assert origin in problem(response, 403)


@pytest.mark.parametrize("path", ["/", "/healthz", "/nothing"])
def test_security_headers(client, path):
    headers = client.get(path).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'self';")
    assert headers["X-Content-Type-Options"] == "nosniff"
