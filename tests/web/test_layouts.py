"""The job kind `layouts`, and its chart."""

import pytest

import axiscope
from axiscope.prediction.hardware import PROFILES
from web.cases import MLP_REQUEST, problem
from web.test_jobs import ended, submit

CONFIG = {"model_type": "llama", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 2}
CONFIG |= {"num_attention_heads": 8, "vocab_size": 1024}
DECODE = {"program": {"config": CONFIG}, "workload": "decode", "dims": {"context": 1024}}


def test_the_job_ranks_as_python_does_and_a_refusal_keeps_its_report(client):
    url = submit(client, DECODE, "layouts", devices=2, token_seconds=0.002)
    job = ended(client, url)
    rows = job["result"]["layouts"]
    assert job["state"] == "done"
    assert rows == axiscope.layouts(DECODE, 2, token_seconds=0.002)
    assert len(rows) > 1 and all(row["totals"]["seconds"] <= 0.002 for row in rows)

    marks = client.get(f"{url}/charts/layouts").json["data"][-1]
    heights = {mark["layout"]: height for mark, height in zip(marks["customdata"], marks["y"], strict=True)}
    speeds = [row["totals"]["tokens_per_second"] for row in rows]
    assert [heights[0] / heights[index] for index in range(len(rows))] == pytest.approx(
        [speed / speeds[0] for speed in speeds]
    )
    problem(client.get(f"{url}/charts/search"), 409)

    small = PROFILES["h100"].model_dump() | {"memory_bytes": 10**8, "reserve_bytes": 0}
    url = submit(client, DECODE | {"hardware": small}, "layouts", devices=1)
    job = ended(client, url)
    assert (job["state"], job["error"]) == ("failed", job["result"]["refusal"])
    assert job["result"]["fewest_devices"] == 2
    assert client.get(f"{url}/charts/layouts").json["data"] == []

    assert "vllm" in ended(client, submit(client, DECODE, "layouts", devices=2, framework="other"))["error"]
    assert "language model" in ended(client, submit(client, MLP_REQUEST, "layouts", devices=2))["error"]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"kind": "layouts"}, "needs `devices`"),
        ({"kind": "layouts", "devices": 2, "token_seconds": 0}, "greater than 0"),
        ({"kind": "layouts", "devices": 2, "time_limit": 5}, 'kind "search" takes `time_limit`'),
        ({"kind": "search", "framework": "vllm"}, 'kind "layouts" takes `framework`'),
        ({"kind": "run", "devices": 2}, 'kind "search" or "layouts" takes `devices`'),
    ],
)
def test_bad_fields_are_refused_before_the_queue(client, fields, complaint):
    reply = client.post("/api/v1/jobs", json={"request": DECODE, **fields})
    assert reply.status_code in (400, 422) and complaint in reply.json["detail"]
