"""The routes that answer at once: plan, explain, passes, examples and devices."""

import json
import os

import pytest

import axiscope
from web.cases import BERT, BERT_RULES, BROKEN, MLP, MLP_REQUEST, ORDERED_REQUEST, problem, upload


def test_plan_is_the_python_api_s(client):
    plan = client.post("/api/v1/plan", json=MLP_REQUEST).json
    assert plan == json.loads(json.dumps(axiscope.plan(MLP_REQUEST).to_json()))
    assert plan["tensors"]["down"]["placement"] == "S[0]"
    assert [(each["kind"], each["sent_bytes"]) for each in plan["collectives"]] == [("all_reduce", 8 * 16 * 4)]


def test_requests_that_differ_only_in_order_get_their_own_plans(client):
    def plan(**changes):
        return client.post("/api/v1/plan", json=ORDERED_REQUEST | changes).json["tensors"]["up"]

    assert plan()["local_shape"] == [16, 6]
    assert plan(mesh={"dp": 2, "tp": 4})["local_shape"] == [16, 12]
    assert plan(shard={"u*": "S[1], R", "up": "R, R"})["local_shape"] == [16, 24]


def test_explain_and_passes_reuse_the_plan(client, monkeypatch):
    planned = []
    real_plan = axiscope.plan
    monkeypatch.setattr(axiscope, "plan", lambda request: planned.append(request) or real_plan(request))
    client.post("/api/v1/plan", json=MLP_REQUEST)
    explanation = client.post("/api/v1/explain", json={"request": MLP_REQUEST, "tensor": "down"}).json
    passes = client.post("/api/v1/passes", json=MLP_REQUEST).json["passes"]
    assert [shard["ranges"] for shard in explanation["shards"]] == [[[[0, 12]], [[0, 16]]], [[[12, 24]], [[0, 16]]]]
    assert passes == real_plan(MLP_REQUEST).passes()
    assert planned == [MLP_REQUEST]


def test_explaining_an_unknown_tensor_is_refused(client):
    assert "hiden" in problem(client.post("/api/v1/explain", json={"request": MLP_REQUEST, "tensor": "hiden"}), 422)


def test_an_uploaded_model_is_planned(client):
    program = {"upload": upload(client, BERT.read_bytes())}
    request = {"program": program, "dims": {"seq": 16}, "mesh": {"tp": 2}, "shard": BERT_RULES}
    plan = client.post("/api/v1/plan", json=request).json
    assert [each["kind"] for each in plan["collectives"]] == ["all_reduce"] * 4


def test_a_script_error_has_its_line_and_column(client):
    response = client.post("/api/v1/plan", json={"program": {"source": BROKEN}})
    assert "missing" in problem(response, 422)
    assert (response.json["line"], response.json["column"]) == (3, 24)


def test_an_unknown_field_suggests_the_nearest(client):
    assert "`mesh`" in problem(client.post("/api/v1/plan", json={"program": {"source": MLP}, "mseh": {"tp": 2}}), 422)


@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded", None])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_body_is_read_as_curl_and_notepad_send_it(client, content_type, encoding):
    response = client.post("/api/v1/plan", data=json.dumps(MLP_REQUEST).encode(encoding), content_type=content_type)
    assert response.json["outputs"] == ["y"]


def test_every_example_plans(client):
    examples = client.get("/api/v1/examples").json["examples"]
    assert examples
    for example in examples:
        assert client.post("/api/v1/plan", json=example["request"]).status_code == 200, example["name"]


def test_devices_are_this_cpu(client):
    (device,) = client.get("/api/v1/devices").json["devices"]
    assert device["target"] == "llvm"
    assert device["architecture"] == os.uname().machine
    assert 1 <= device["cores"] <= os.cpu_count()
    assert device["memory_bytes"] > 1e8
