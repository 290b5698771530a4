"""The stages of benchmarks/gpu_check.py against the stand-in, at its smallest sizes."""

import importlib
import time
from pathlib import Path

import pytest


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("gpu_check")


def test_its_checks_pass_and_a_wrong_result_does_not(gpu_check, stand_in, monkeypatch, capsys):
    driver = stand_in()
    assert gpu_check.check_ops(0, 1, small=True) and gpu_check.check_plans(small=True)
    assert sum(kind == "launch" for kind, _, _ in driver.log) >= 10
    monkeypatch.setattr("cuda.stand_in.launch", lambda *arguments: None)
    assert not gpu_check.check_ops(0, 9, small=True)
    assert "WRONG add" in capsys.readouterr().out


@pytest.mark.long
def test_its_check_of_attention(gpu_check, stand_in):
    stand_in()
    assert gpu_check.check_attention(small=True) and gpu_check.check_backward(small=True)


def test_a_stage_is_stopped_at_its_deadline(gpu_check):
    assert gpu_check.run_stages({"hangs": (time.sleep, 600)}, time.monotonic()) == ["hangs (out of time)"]
