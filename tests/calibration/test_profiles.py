"""Profiles by name, from a base, and what each may claim about its errors."""

import json
import subprocess
import sys

import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.api.request import parse_hardware
from axiscope.prediction.hardware import GPUS, PROFILES
from axiscope.prediction.host import host_path, save_host

KERNELS = ["matmul", "attention_prefill", "attention_decode"]


def checked(hardware):
    return [entry.table for entry in parse_hardware(hardware).checked]


def test_only_the_fitted_profiles_are_checked():
    assert {name: checked(name) for name in PROFILES if checked(name)} == {
        name: [*KERNELS, "collectives", "experts", *["matmul_fp8"] * (name != "a100")] for name in GPUS
    }


def test_a_base_gives_what_is_left_out():
    hardware = parse_hardware({"base": "b200", "memory_bytes": 1e9})
    assert (hardware.name, hardware.memory_bytes, hardware.flops) == ("custom", 1e9, PROFILES["b200"].flops)
    assert parse_hardware(json.loads(hardware.model_dump_json())) == hardware


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({"memory_bytes": 1e9, "name": "small"}, [*KERNELS, "collectives", "experts", "matmul_fp8"]),
        ({"flops": 1e15}, ["collectives"]),
        ({"efficiency": 0.7}, ["collectives"]),
        ({"link_bandwidth": 1e9}, [*KERNELS, "experts", "matmul_fp8"]),
        ({"expert_speed": 1}, [*KERNELS, "collectives", "matmul_fp8"]),
        ({"narrow_speed": 1}, [*KERNELS, "collectives", "experts"]),
    ],
)
def test_a_changed_figure_drops_the_claims_that_rest_on_it(change, left):
    assert checked({"base": "h100"} | change) == left
    assert checked(PROFILES["h100"].model_dump() | change) == left


@pytest.mark.parametrize(
    ("hardware", "message"),
    [
        ({"base": "h300"}, "no hardware profile `h300`"),
        ({"base": 3}, "`hardware.base`"),
        ({"base": "h100", "efficiency": 2}, "`hardware.efficiency`"),
        ({"base": "h100", "flop": 2}, "`hardware.flop`"),
        ({"flops": 1e12}, "`hardware.memory_bytes`"),
    ],
)
def test_refusals(hardware, message):
    with pytest.raises(AxiscopeError, match=message):
        axiscope.plan({"program": {"example": "mlp"}, "hardware": hardware})


def test_host_is_the_stored_profile():
    measured = PROFILES["host"].model_copy(update={"flops": 5e9})
    save_host(measured, "a test", "llvm")
    assert parse_hardware("host") == measured
    assert parse_hardware({"base": "host"}).flops == 5e9


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "profile": {}}', '{"format": 2, "profile": 1}'])
def test_a_damaged_host_is_passed_over(text):
    host_path().parent.mkdir(parents=True)
    host_path().write_text(text)
    assert parse_hardware("host") == PROFILES["host"]


def test_planning_imports_no_solver():
    code = "import sys, axiscope; axiscope.plan({'program': {'example': 'mlp'}}).to_json()"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('scipy' in sys.modules)"], check=True)
