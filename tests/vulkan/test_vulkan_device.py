"""The device itself, and what users are told when there is none."""

import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.targets.backend import Call, IndexFault
from vulkan.launching import BACKEND, form_of, offered, uploaded


@pytest.fixture
def device():
    with closing(BACKEND.open(0, 1)) as opened:
        yield opened


def prepared(device, op, *operands, **attributes):
    (kernel,) = BACKEND.kernels(offered(form_of(op, *(each.type for each in operands), **attributes))["naive"])
    device.compile(kernel)
    return Call(kernel, uploaded(device, np.zeros(kernel.form.shape, kernel.form.result.dtype)), operands)


def downloaded(device, buffer):
    array = np.empty(buffer.type.shape, buffer.type.dtype)
    device.read(buffer.memory, array)
    return array


@pytest.mark.parametrize("bad", [5, -6, 2**32 + 1, -(2**63)])
def test_a_bad_index_names_its_call_and_the_region_runs_again(device, bad):
    table, ids = uploaded(device, np.arange(5, dtype="float32")), uploaded(device, np.array([1, bad]))
    first = prepared(device, "add", table, table)
    second = prepared(device, "take", first.result, ids, axis=0)
    region = device.region([first, second])
    with pytest.raises(IndexFault) as fault:
        region(False)
    assert fault.value.position == 1
    device.write(ids.memory, np.array([1, -1]))
    assert region(False) is None
    assert downloaded(device, second.result).tolist() == [2, 8]


def test_any_index_into_an_empty_table_is_bad(device):
    table, ids = uploaded(device, np.zeros(0, "float32")), uploaded(device, np.array([0]))
    with pytest.raises(IndexFault):
        device.region([prepared(device, "take", table, ids, axis=0)])(False)


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_a_long_region_runs_in_order_and_times_each_call(device, has_timestamps, monkeypatch):
    if not has_timestamps:
        monkeypatch.setattr(device._device, "_features", device._device.features - {"timestamp-query"})
    total, one = uploaded(device, np.zeros(3, "int32")), uploaded(device, np.ones(3, "int32"))
    there = prepared(device, "add", total, one)
    back = Call(there.kernel, total, (there.result, one))
    slow = prepared(device, "cumsum", uploaded(device, np.ones(2000, "int32")), axis=0, exclusive=False)
    region = device.region([*[there, back] * 150, slow])
    region(False)
    seconds = region(True)
    assert downloaded(device, total).tolist() == [600] * 3
    assert len(seconds) == 301
    assert 0 < np.median(seconds) < seconds[-1] < 30


def test_what_the_device_lacks_is_an_error_in_words(device, monkeypatch):
    with pytest.raises(AxiscopeError, match="There is no `vulkan:99`"):
        BACKEND.open(99, 1)
    with pytest.raises(AxiscopeError, match="passes this Vulkan device's limit"):
        device.allocate(2**60)
    monkeypatch.setattr(device._device, "_features", set())
    with pytest.raises(AxiscopeError, match="64-bit integers"):
        prepared(device, "negative", uploaded(device, np.array([1])))
    monkeypatch.setitem(sys.modules, "wgpu", None)
    with pytest.raises(AxiscopeError, match=r"pip install 'wgpu"):
        BACKEND.attached()


def test_lavapipe_is_not_passed_off_as_a_gpu():
    for attached in BACKEND.attached():
        assert ("llvmpipe" in attached["name"]) == attached["architecture"].endswith("not a GPU")


def test_wgsl_needs_no_wgpu_and_no_driver_is_a_quiet_refusal(tmp_path):
    code = """
import sys, axiscope
kernels = axiscope.plan({"program": {"example": "mlp"}, "devices": {"*": "vulkan"}}).kernels()
assert kernels and all("@compute" in kernel["code"]["asm"] for kernel in kernels)
assert not {"wgpu", "llvmlite"} & set(sys.modules)
try:
    axiscope.Target("vulkan").backend.attached()
except axiscope.AxiscopeError as error:
    print(error)
"""
    no_drivers = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), str(tmp_path / "none.json"))
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | no_drivers, capture_output=True, text=True)
    assert done.stderr == ""
    assert "No Vulkan driver was found" in done.stdout


def test_a_pipeline_has_been_launched_once_before_any_run_and_that_writes_nothing(device, monkeypatch):
    """lavapipe compiles at a first launch, which would count as the kernel's time."""
    grids, submit = [], device._submit
    monkeypatch.setattr(
        device, "_submit", lambda launches: grids.extend(each.grid for each in launches) or submit(launches)
    )
    call, result = prepared(device, "abs", uploaded(device, np.ones(4, "float32"))), np.empty(4, "float32")
    _, region = (device.region([call, call]) for _ in range(2))
    device.read(call.result.memory, result)
    assert (grids, result.tolist()) == ([(0, 0)], [0] * 4)
    region(False)
    device.read(call.result.memory, result)
    assert result.tolist() == [1] * 4
