"""Serving through the REST API and the command line."""

import json

import pytest

import axiscope
from huggingface.cases import config_of
from serving.test_figures import MODEL, request
from web.test_command_line import invoke
from web.test_jobs import ended, submit

TIGHT = request(batch=64, hardware={"base": "h100", "memory_bytes": 1e8, "reserve_bytes": 0})


def test_the_figures_and_their_chart_are_those_of_python(client):
    figures = axiscope.plan(TIGHT).serving()
    assert client.post("/api/v1/serving", json=TIGHT).json == figures
    traces = {trace["name"]: trace for trace in client.post("/api/v1/charts/serving", json=TIGHT).json["data"]}
    assert traces["batches that fit"]["y"] == [each["tokens_per_second_per_device"] for each in figures["points"][:-1]]
    assert traces["too large"]["customdata"] == traces["this plan"]["customdata"] == [{"batch": 64}]
    assert "cache" in [trace["name"] for trace in client.post("/api/v1/charts/memory", json=TIGHT).json["data"]]
    assert client.post("/api/v1/serving", json=request("forward")).status_code // 100 == 4


def test_the_command_decodes_a_forward_request_at_its_length(tmp_path):
    (tmp_path / "request.json").write_text(json.dumps(request("forward", hardware=TIGHT["hardware"])))
    assert "Serving 4,096 tokens on 1 device" in invoke("serving", tmp_path / "request.json").stdout
    (tmp_path / "config.json").write_text(json.dumps(MODEL))
    shown = invoke("plan", tmp_path / "config.json", "--workload", "decode,cache_dtype=float32", "--json")
    assert json.loads(shown.stdout)["tensors"]["model.layers.0.self_attn.key_cache"]["dtype"] == "float32"


@pytest.mark.long
def test_a_run_makes_its_tokens(client, tmp_path):
    decoding = {"program": {"config": config_of("llama")}, "workload": "decode", "dims": {"context": 12}}
    report = ended(client, submit(client, decoding, steps=3))["result"]
    ids = [token["id"] for token in report["generation"]["tokens"]]
    assert (report["matches"], len(ids)) == (True, 3)
    (tmp_path / "request.json").write_text(json.dumps(decoding))
    assert f"new ids: {', '.join(map(str, ids))}." in invoke("run", tmp_path / "request.json", "--steps", "3").stdout
    assert "matches the unsharded" in invoke("run", "kv_cache", "--shrunken", "--parallel", "tp=2").stdout
