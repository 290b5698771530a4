"""What a link stores, and that it keeps its meaning."""

import json
import re

import huggingface_hub
import pytest

from huggingface.hubs import running_hub
from web.cases import BERT, BROKEN, MLP_REQUEST, ORDERED_REQUEST, TINY_LLAMA, problem


def share(client, request, **more):
    link = client.post("/api/v1/links", json={"request": request, **more})
    assert link.status_code == 201, link.json
    return link


def test_a_link_returns_its_document_in_order(client):
    view = {"tab": "axes", "open": ["</script>", "层'; DROP TABLE links; --"], "a": None}
    link = share(client, ORDERED_REQUEST, view=view)
    assert re.fullmatch("[0-9a-f]{32}", link.json["id"])
    assert link.json["url"] == f"http://localhost/s/{link.json['id']}"
    assert json.dumps(client.get(link.location).json) == json.dumps({"request": ORDERED_REQUEST, "view": view})
    page = client.get(link.json["url"])
    assert (page.status_code, page.text) == (200, client.get("/").text.replace('"./', '"../'))


def test_an_id_does_not_follow_from_the_content(client):
    assert share(client, MLP_REQUEST).json["id"] != share(client, MLP_REQUEST).json["id"]


def test_a_script_with_an_error_can_be_shared(client):
    request = {"program": {"source": BROKEN}}
    assert client.get(share(client, request).location).json == {"request": request, "view": {}}


def test_an_unknown_link(client):
    assert problem(client.get("/api/v1/links/nothing"), 404)
    page = client.get("/s/nothing")
    assert (page.status_code, page.mimetype) == (404, "text/html")


@pytest.mark.parametrize("changes", [{}, {"shard": {}}, {"hardware": "a100"}, {"mesh": None}], ids=str)
def test_a_link_to_an_example_stores_its_content(client, changes):
    examples = {example["name"]: example for example in client.get("/api/v1/examples").json["examples"]}
    for example in (examples[name] for name in ("mlp", "pipeline", "gpt2")):
        request = {"program": {"example": example["name"]}} | changes
        stored = client.get(share(client, request).location).json["request"]
        assert stored["program"] == example["request"]["program"]
        assert client.post("/api/v1/plan", json=stored).json == client.post("/api/v1/plan", json=request).json


@pytest.mark.parametrize("program", [{"example": "no-such-example"}, {"upload": "0" * 64}], ids=str)
def test_a_link_to_nothing_is_refused(client, program):
    (name,) = program.values()
    assert name in problem(client.post("/api/v1/links", json={"request": {"program": program}}), 422)


def llama(layers):
    return {"config.json": json.dumps(TINY_LLAMA | {"num_hidden_layers": layers}).encode()}


def stored_request(client, program):
    return client.get(share(client, {"program": program}).location).json["request"]


def layers(client, request):
    return client.post("/api/v1/plan", json=request).json["model"]["layers"]


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hub") as hub:
        hub.push("org/llama", llama(1))
        yield hub


def test_a_link_keeps_the_commit_that_was_planned(client, hub):
    planned, _ = hub.revisions["org/llama", "main"]
    assert layers(client, {"program": {"hub": "org/llama"}}) == 1
    hub.push("org/llama", llama(2))  # between planning and sharing
    request = stored_request(client, {"hub": "org/llama"})
    assert request == {"program": {"hub": "org/llama", "revision": planned}}
    assert layers(client, {"program": {"hub": "org/llama"}, "dims": {"seq": 4}}) == 2
    assert layers(client, request) == 1


def test_a_branch_is_shown_at_the_commit_that_a_link_would_pin(client, hub):
    request = {"program": {"hub": "org/llama"}}
    assert layers(client, request) == 1
    hub.push("org/llama", llama(2))
    assert layers(client, request) == 1
    assert layers(client, request | {"dims": {"seq": 4}}) == 2
    assert layers(client, request) == layers(client, stored_request(client, request["program"])) == 2


@pytest.mark.parametrize("more", [{}, {"file": "model.onnx"}, {"revision": "v2"}], ids=str)
def test_a_model_that_was_never_planned_is_pinned_without_a_download(client, hub, more):
    for branch in ("main", "v2"):
        hub.push("org/bert", {"model.onnx": BERT.read_bytes()}, branch)
    commit, _ = hub.revisions["org/bert", more.get("revision", "main")]
    program = {"hub": "org/bert"} | more
    assert stored_request(client, program) == {"program": program | {"revision": commit}}
    assert hub.downloads == []


def test_without_the_hub_only_a_known_commit_is_pinned(client, hub, monkeypatch):
    planned, _ = hub.revisions["org/llama", "main"]
    assert layers(client, {"program": {"hub": "org/llama"}}) == 1
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert stored_request(client, {"hub": "org/llama"})["program"]["revision"] == planned
    assert stored_request(client, {"hub": "org/other", "revision": "a" * 40})["program"]["revision"] == "a" * 40
    assert stored_request(client, {"hub": "org/other"})["program"] == {"hub": "org/other"}


def test_a_number_that_json_cannot_return_is_refused(client):
    body = '{"request": {"program": {"example": "mlp"}}, "view": {"zoom": 1e999}}'
    response = client.post("/api/v1/links", data=body, content_type="application/json")
    assert response.status_code in (400, 422)


def test_past_the_quota_new_links_are_refused_and_old_ones_serve(open_client):
    client = open_client(max_link_disk_bytes=50_000)
    bodies = [{"request": MLP_REQUEST, "view": {"number": number, "text": "x" * 10_000}} for number in range(5)]
    links = [client.post("/api/v1/links", json=body) for body in bodies]
    assert [link.status_code for link in links] == [201] * 4 + [507]
    assert "50,000 (AXISCOPE_MAX_LINK_DISK_BYTES)" in links[-1].json["detail"]
    for server in (client, open_client(max_link_disk_bytes=1)):
        assert server.post("/api/v1/links", json=bodies[-1]).status_code == 507
        assert server.post("/api/v1/links", json=bodies[1]).json == links[1].json
        assert [server.get(link.location).json["view"]["number"] for link in links[:-1]] == [0, 1, 2, 3]
