"""The routes that answer at once: plan, explain, passes, exports and examples."""

import io
import json
import zipfile

import onnx
import pytest

import axiscope
from axiscope.export import FORMATS
from axiscope_web.workers.recent import Recent
from web.cases import BERT, BERT_RULES, BROKEN, MLP, MLP_REQUEST, ORDERED_REQUEST, TINY_LLAMA, problem, upload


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


def test_the_values_last_asked_for_are_kept_and_failures_are_not():
    recent = Recent(2)
    assert [recent.get(key, lambda step=step: step) for step, key in enumerate("abacab")] == [0, 1, 0, 3, 0, 5]
    with pytest.raises(ZeroDivisionError):
        recent.get("d", lambda: 1 / 0)
    assert recent.get("d", lambda: 7) == 7


def test_explaining_an_unknown_tensor_is_refused(client):
    assert "hiden" in problem(client.post("/api/v1/explain", json={"request": MLP_REQUEST, "tensor": "hiden"}), 422)


def test_an_uploaded_model_is_planned(client):
    program = {"upload": upload(client, BERT.read_bytes())}
    request = {"program": program, "dims": {"seq": 16}, "mesh": {"tp": 2}, "shard": BERT_RULES}
    plan = client.post("/api/v1/plan", json=request).json
    assert [each["kind"] for each in plan["collectives"]] == ["all_reduce"] * 4


def test_an_uploaded_config_is_planned(client):
    program = {"upload": upload(client, json.dumps(TINY_LLAMA, indent=2).encode(), "config.json")}
    uploaded = client.post("/api/v1/plan", json={"program": program}).json
    assert uploaded["tensors"]["model.layers.2.mlp.up_proj.weight"]["shape"] == [48, 32]
    assert uploaded["tensors"] == client.post("/api/v1/plan", json={"program": {"config": TINY_LLAMA}}).json["tensors"]


def test_an_uploaded_zip_of_a_model_and_its_data_is_planned(client, tmp_path):
    onnx.save(onnx.load(BERT), tmp_path / "model.onnx", save_as_external_data=True, location="model.data")
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in ("model.onnx", "model.data"):
            archive.write(tmp_path / name, name)
    zipped, whole = (
        client.post("/api/v1/plan", json={"program": {"upload": upload(client, content)}, "dims": {"seq": 16}}).json
        for content in (packed.getvalue(), BERT.read_bytes())
    )
    assert zipped["tensors"] == whole["tensors"]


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


@pytest.mark.parametrize("format_", FORMATS)
def test_an_export_and_its_preview_are_the_python_api_s(client, format_):
    request = MLP_REQUEST
    if format_ == "onnx":
        program = {"upload": upload(client, BERT.read_bytes())}
        request = {"program": program, "dims": {"seq": 16}, "mesh": {"tp": 2}, "shard": BERT_RULES}
    name, media_type, content, notes = axiscope.plan(request).export_file(format_)
    with client.post(f"/api/v1/exports/{format_}", json=request) as response:
        assert (response.status_code, response.mimetype) == (200, media_type)
        assert response.headers["Content-Disposition"] == f"attachment; filename={name}"
        assert (response.data if format_ == "onnx" else response.text) == content
    preview = client.post(f"/api/v1/exports/{format_}/preview", json=request).json
    assert preview == {"filename": name, "text": None if format_ == "onnx" else content, "notes": list(notes)}


def test_an_unknown_export_format_is_refused(client):
    assert "`jax`" in problem(client.post("/api/v1/exports/jaxx", json=MLP_REQUEST), 422)


@pytest.mark.long
def test_every_example_plans(client):
    examples = client.get("/api/v1/examples").json["examples"]
    assert examples
    for example in examples:
        assert client.post("/api/v1/plan", json=example["request"]).status_code == 200, example["name"]
