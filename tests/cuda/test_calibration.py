"""Measuring a GPU, on the stand-in. That shows that the probes build and run, and its times mean nothing."""

import pytest

import axiscope
from axiscope.api import measuring
from axiscope.calibration import probes
from axiscope.prediction.hardware import profile_named
from calibration.synthetic import tiny_sizes


@pytest.mark.long
def test_an_attached_gpu_is_what_is_measured(stand_in, monkeypatch, tmp_path):
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    monkeypatch.setitem(probes.SIZES, "cuda", tiny_sizes(probes.SIZES["cuda"].dtype))
    monkeypatch.setattr(probes, "MOST_LINKS", 2)
    monkeypatch.setattr(measuring, "LEAST_ROUNDS", 1)
    driver = stand_in(memory_bytes=1 << 29)
    assert axiscope.calibrate()["measured_on"].endswith("(cuda)")
    assert any(action == "launch" for action, *_ in driver.log)
    assert profile_named("host").memory_bytes == 1 << 29
