"""Jobs of kind `calibrate`, and `host` in a server that is running."""

import pytest

from axiscope.prediction.hardware import PROFILES
from axiscope.prediction.host import save_host
from calibration.synthetic import table_text
from web.cases import MLP_REQUEST
from web.servers import wait_for


def planned_on(client, hardware):
    return client.post("/api/v1/plan", json=MLP_REQUEST | {"hardware": hardware}).json["hardware"]


def test_a_job_fits_tables_and_a_request_takes_its_profile(client):
    body = {"kind": "calibrate", "tables": {"matmul.csv": table_text("matmul")}, "base": {"base": "h200"}}
    url = client.post("/api/v1/jobs", json=body).location
    wait_for(lambda: client.get(url).json["state"] not in ("queued", "running"))
    (profile,) = client.get(url).json["result"]["profiles"]
    assert profile["hardware"]["memory_bytes"] == PROFILES["h200"].memory_bytes
    assert planned_on(client, profile["hardware"]) == profile["hardware"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"kind": "run"}, "every other kind needs one"),
        ({"kind": "calibrate", "request": MLP_REQUEST}, "takes no `request`"),
        ({"kind": "calibrate", "base": "h300"}, "no hardware profile"),
        ({"kind": "calibrate", "tables": ["matmul.csv"]}, "tables"),
        ({"kind": "run", "request": MLP_REQUEST, "tables": {}}, "takes `tables`"),
    ],
)
def test_refusals(client, body, message):
    response = client.post("/api/v1/jobs", json=body)
    assert 400 <= response.status_code < 500 and message in response.text


@pytest.mark.parametrize("hardware", ["host", {"base": "host"}])
def test_a_kept_plan_gives_way_to_a_new_calibration(client, hardware):
    assert planned_on(client, hardware)["flops"] == PROFILES["host"].flops
    save_host(PROFILES["host"].model_copy(update={"flops": 5e9}), "a test", "llvm")
    assert planned_on(client, hardware)["flops"] == 5e9
