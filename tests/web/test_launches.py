"""Launch settings over HTTP."""

import axiscope

REQUEST = {"program": {"example": "gpt2"}, "workload": "decode", "parallel": {"tp": 4}}


def test_a_script_is_exported_and_read_back(client):
    script = client.post("/api/v1/exports/vllm", json=REQUEST).text
    assert script == axiscope.plan(REQUEST).export("vllm")
    read = client.post("/api/v1/launches/read", json={"command": script, "request": {"program": REQUEST["program"]}})
    assert (read.json["framework"], read.json["request"]["parallel"]) == ("vllm", {"tp": 4})


def test_refusals_name_their_reason(client):
    request = REQUEST | {"parallel": {"tp": 8}}
    check = client.post("/api/v1/launches/sglang/check", json=request).json
    assert check["nearest"]["parallel"] == {"dp": 2, "tp": 4}
    refused = client.post("/api/v1/exports/sglang", json=request)
    assert (refused.status_code, refused.json["detail"]) == (422, check["refusal"])
    other = client.post("/api/v1/launches/read", json={"command": "vllm serve a/b", "framework": "megatron"})
    assert other.status_code == 422 and "not of Megatron-LM" in other.json["detail"]
