"""Who may call what: the token, Host and Origin, and the headers that confine the page."""

import io
import json
import re
import socket

import huggingface_hub.constants
import pytest

from axiscope import AxiscopeError
from axiscope_web.access import security
from axiscope_web.settings import Settings
from web.cases import MLP, MLP_REQUEST, TINY_LLAMA, problem

TOKEN = "a-token-for-tests"
MEMBER = {"Authorization": f"Bearer {TOKEN}"}
COMMIT = "c0ffee" + "0" * 34

CHARTS = ["timeline", "memory", "traffic", "roofline"]
PLANNING = ["plan", "explain", "passes", "compare", *(f"charts/{kind}" for kind in CHARTS)]
PLANNING += ["drawings/graph", "drawings/axes", "drawings/sharding"]
PAGES = ["/", "/s/x", "/healthz", "/static/x", "/static/plotly.min.js"]
READING = ["/api/v1/links/x", "/api/v1/examples", "/api/v1/openapi.json"]


@pytest.fixture
def shared(open_client):
    return open_client(loopback=False, token=TOKEN)


def test_a_stranger_reaches_only_pages_links_and_planning(shared):
    reached = set()
    for rule in shared.application.url_map.iter_rules():
        path = re.sub("<.*?>", "x", rule.rule)
        for method in rule.methods - {"OPTIONS"}:
            with shared.open(path, method=method) as response:
                if response.status_code == 401:
                    assert response.www_authenticate.type == "bearer"
                else:
                    reached.add((method.replace("HEAD", "GET"), path))
    assert reached == {("POST", f"/api/v1/{route}") for route in PLANNING} | {("GET", path) for path in PAGES + READING}


def test_a_stranger_opens_a_link_to_an_upload_and_sees_its_plan(shared):
    file = {"file": (io.BytesIO(MLP.encode()), "mlp.py")}
    program = {"upload": shared.post("/api/v1/uploads", data=file, headers=MEMBER).json["id"]}
    link = shared.post("/api/v1/links", json={"request": {"program": program}}, headers=MEMBER)
    assert shared.get(link.json["url"]).status_code == 200
    assert shared.post("/api/v1/plan", json=shared.get(link.location).json["request"]).json["outputs"] == ["y"]


@pytest.mark.parametrize("loopback", [True, False])
def test_only_the_whole_token_in_its_header_will_do(open_client, loopback):
    client = open_client(loopback=loopback, token=TOKEN)

    def ask(header):
        return client.get("/api/v1/jobs/x", headers={"Authorization": header})

    for header in (
        "Bearer",
        "Bearer ",
        f"Bearer {TOKEN[:-1]}",
        f"Bearer {TOKEN}x",
        f"Basic {TOKEN}",
        TOKEN,
        "Bearer é",
    ):
        assert "is wrong" in problem(ask(header), 401)
    assert "Authorization: Bearer" in problem(client.get(f"/api/v1/jobs/x?token={TOKEN}"), 401)
    assert {ask(header).status_code for header in (f"Bearer {TOKEN}", f"bearer  {TOKEN} ")} == {404}


@pytest.mark.parametrize(
    ("loopback", "settings"), [(False, {}), (True, {"hosts": "team.test"}), (True, {"proxies": 1})]
)
def test_a_server_that_others_can_reach_makes_a_token(open_client, loopback, settings):
    client = open_client(loopback=loopback, **settings)
    token = security.token_for(Settings(**settings), loopback=loopback)
    assert len(token) >= 32
    assert problem(client.get("/api/v1/jobs/x"), 401)
    assert problem(client.get("/api/v1/jobs/x", headers={"Authorization": f"Bearer {token}"}), 404)


@pytest.fixture
def connections(tmp_path, monkeypatch):
    """A hub cache that has one model, and the list of every attempt to reach the network. None gets out."""
    repository = tmp_path / "hub" / "models--team--tiny"
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "snapshots" / COMMIT / "config.json").write_text(json.dumps(TINY_LLAMA))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise PermissionError

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return attempts


def test_a_stranger_plans_a_linked_hub_model_from_the_cache(shared, connections):
    link = shared.post("/api/v1/links", json={"request": {"program": {"hub": "team/tiny"}}}, headers=MEMBER)
    plan = shared.post("/api/v1/plan", json=shared.get(link.location).json["request"]).json
    assert plan["tensors"]["model.layers.2.mlp.up_proj.weight"]["shape"] == [48, 32]
    assert connections == []
    assert not huggingface_hub.is_offline_mode()


@pytest.mark.parametrize(
    "program",
    [
        {"hub": "team/tiny"},
        {"hub": "team/tiny", "revision": "1" * 40},
        {"hub": "team/tiny", "revision": COMMIT, "file": "model.onnx"},
        {"hub": "team/other", "revision": COMMIT},
    ],
    ids=["branch", "commit", "file", "repository"],
)
def test_a_stranger_cannot_make_the_server_ask_the_hub(shared, connections, program):
    request = {"program": program}
    assert "hub" in problem(shared.post("/api/v1/plan", json=request), 401)
    assert "hub" in problem(shared.post("/api/v1/compare", json={"before": MLP_REQUEST, "after": request}), 401)
    assert connections == []


@pytest.mark.parametrize("program", [{"hub": "../x"}, {"hub": "http://x.test/y"}, {"hub": "a/b", "revision": "../c"}])
def test_hub_names_are_validated_before_any_connection(shared, connections, program):
    assert " is not a " in problem(shared.post("/api/v1/plan", json={"program": program}, headers=MEMBER), 422)
    assert connections == []


def status(client, host, **headers):
    return client.get("/healthz", headers={"Host": host, **headers}).status_code


def test_hosts_on_loopback(client):
    for host in ("localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"):
        assert status(client, host, Origin=f"http://{host}") == 200
    for host in ("evil.test", "localhost.evil.test:8000", "127.0.0.1.evil.test", "a@localhost", "192.0.2.7"):
        assert "AXISCOPE_HOSTS" in problem(client.get("/healthz", headers={"Host": host}), 403)


def test_hosts_off_loopback(shared, open_client, monkeypatch):
    monkeypatch.setattr(security, "_own_names", lambda: {"build-box"})
    assert {status(shared, host) for host in ("localhost", "192.0.2.7:80", "[2001:db8::1]", "Build-Box:80")} == {200}
    assert (status(shared, "team.test"), status(shared, "team.test", **MEMBER)) == (403, 200)
    named = open_client(loopback=False, token=TOKEN, hosts="other.test:8443, Team.test")
    assert (status(named, "team.test:8000"), status(named, "evil.test", **MEMBER)) == (200, 403)


@pytest.mark.parametrize("loopback", [True, False])
def test_other_origins_are_refused_even_with_the_token(open_client, loopback):
    client = open_client(loopback=loopback, token=TOKEN, hosts="team.test")
    for origin in ("http://evil.test", "http://localhost:1", "https://team.test:444", "null"):
        response = client.post("/api/v1/plan", json=MLP_REQUEST, headers=MEMBER | {"Origin": origin})
        assert origin in problem(response, 403)
    assert status(client, "127.0.0.1:8000", Origin="https://team.test") == 200  # a proxy may rewrite Host


def test_forwarded_headers_count_only_behind_a_proxy(open_client):
    headers = MEMBER | {"X-Forwarded-Host": "team.test", "X-Forwarded-Proto": "https"}
    for proxies, start in ((0, "http://localhost/s/"), (1, "https://team.test/s/")):
        client = open_client(token=TOKEN, hosts="team.test", proxies=proxies)
        assert (
            client.post("/api/v1/links", json={"request": MLP_REQUEST}, headers=headers).json["url"].startswith(start)
        )


def test_a_browser_is_refused_with_a_page_except_by_the_api(client):
    browser = {"Accept": "text/html,application/xml;q=0.9,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7"}
    page = client.get("/s/a/b", headers=browser)
    assert (page.status_code, page.mimetype) == (404, "text/html")
    assert 'href="../../"' in page.text
    assert "AXISCOPE_HOSTS" in client.get("/", headers=browser | {"Host": "other.test"}).text
    assert problem(client.get("/api/v1/nothing", headers=browser), 404)
    assert problem(client.get("/s/a/b", headers={"Accept": "*/*"}), 404)


@pytest.mark.parametrize(("name", "value"), [("HOSTS", "https://team.test/"), ("TOKEN", "sésame")])
def test_a_bad_setting_is_named_and_a_token_is_not_repeated(monkeypatch, name, value):
    monkeypatch.setenv(f"AXISCOPE_{name}", value)
    with pytest.raises(AxiscopeError, match=f"AXISCOPE_{name}") as refusal:
        Settings.from_environment()
    assert "sésame" not in str(refusal.value)


def test_only_the_page_may_run_scripts_and_only_its_own(client):
    def policy(path):
        headers = client.get(path).headers
        assert headers["X-Content-Type-Options"] == "nosniff"
        return {name: values for name, *values in map(str.split, headers["Content-Security-Policy"].split(";"))}

    page = policy("/")
    assert (page["default-src"], page["script-src"], page["frame-ancestors"]) == (["'none'"], ["'self'"], ["'none'"])
    assert page == policy("/s/nothing")
    for other in map(policy, ("/healthz", "/nothing")):
        assert (other["default-src"], other["sandbox"], other.get("script-src")) == (["'none'"], [], None)
