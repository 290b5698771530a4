"""A run's kernels beside their predictions."""

import pytest

import axiscope
from axiscope.prediction.hardware import PROFILES
from axiscope.prediction.host import save_host
from export.plans import LLAMA
from programs import plan, script

REQUEST = {"program": {"config": LLAMA}, "dtype": "float32", "dims": {"seq": 16}}


@pytest.mark.parametrize("is_measured", [False, True])
def test_each_kernel_has_the_hosts_prediction_whatever_hardware_was_asked_for(monkeypatch, tmp_path, is_measured):
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    if is_measured:
        save_host(PROFILES["host"].model_copy(update={"flops": 3e9}), "a test", "llvm")
    report = axiscope.plan(REQUEST | {"hardware": "b200"}).check().to_json()
    times, on_host = report["kernel_times"], axiscope.plan(REQUEST | {"hardware": "host"}).to_json()
    assert times["calibrated"] == is_measured
    assert sum(row["predicted_seconds"] for row in times["kernels"]) == pytest.approx(on_host["totals"]["seconds"])
    measured = sum(event["seconds"] for event in report["timeline"]["events"])
    assert sum(row["measured_seconds"] for row in times["kernels"]) == pytest.approx(measured)
    assert [row["launches"] for row in times["kernels"] if row["work"] == "attention"] == [LLAMA["num_hidden_layers"]]


@pytest.mark.long
def test_a_target_that_was_not_measured_has_no_prediction(monkeypatch, tmp_path):
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    report = axiscope.plan({"program": {"example": "mlp"}, "dims": {"tokens": 4}, "devices": {"up": "vulkan"}}).check()
    rows = report.to_json()["kernel_times"]["kernels"]
    assert {row["target"] for row in rows if row["predicted_seconds"] is None} == {"vulkan"}


def test_the_pieces_of_an_op_share_its_measured_time():
    planned = plan(script("y = R.nn.softmax(x)\nreturn y", x=(4, 64)), 2, {"x": "S[1]"})
    report = planned.check().to_json()
    (row,) = report["kernel_times"]["kernels"]
    kernels = [event for event in report["timeline"]["events"] if event["kind"] == "kernel"]
    by_device = [sum(event["seconds"] for event in kernels if event["device"] == device) for device in range(2)]
    assert (row["launches"], row["measured_seconds"]) == (3, pytest.approx(max(by_device)))
