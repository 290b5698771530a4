"""The pycuda device, and whole plans on it, against a stand-in for the driver."""

import subprocess
import sys
import threading
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.backends.cuda.kernels import GPU
from axiscope.ir.types import TensorType
from axiscope.kernels.gpu_schedule import GpuSchedule
from axiscope.kernels.gpu_strategy import Tile, tiled_by
from axiscope.ops import form_of
from axiscope.system.parent import process_is_spent
from axiscope.targets.backend import Buffer, Call, IndexFault
from axiscope_web.settings import Settings
from axiscope_web.workers.worker import Bounds, Worker
from cuda.forms import BACKEND, matmul_form, matmul_reference, op_form, schedules, whole_numbers
from cuda.worker_task import fail_on_a_stand_in
from programs import assert_right, plan, script

MLP = script("return R.matmul(R.nn.gelu(R.matmul(x, up)), down)", x=(8, 16), up=(16, 24), down=(24, 16))
ON_GPU = {"devices": {"*": "cuda"}}


def prepared(device, schedule, arrays):
    """A compiled call with its operands on the device."""
    (kernel,) = BACKEND.kernels(schedule)
    device.compile(kernel)
    result, *operands = (
        Buffer(type, device.allocate(type.bytes)) for type in (kernel.form.result, *kernel.form.operands)
    )
    for operand, array in zip(operands, arrays, strict=True):
        device.write(operand.memory, array)
    return Call(kernel, result, tuple(operands))


def fetched(device, buffer):
    array = np.empty(buffer.type.shape, buffer.type.dtype)
    device.read(buffer.memory, array)
    return array


def test_a_sharded_plan_maps_its_mesh_onto_the_gpus_there_are(stand_in):
    driver = stand_in(count=2)
    assert_right(plan(MLP, 3, {"up": "S[1]"}, **ON_GPU))
    launched = [number for kind, number, _ in driver.log if kind == "launch"]
    assert set(launched) == {0, 1} and launched.count(0) == 2 * launched.count(1)


def test_a_plan_split_between_cpu_and_gpu(stand_in):
    driver = stand_in()
    planned = plan(MLP, 1, devices={"*": "llvm", "op:matmul": "cuda"})
    assert_right(planned)
    assert len(planned.to_json()["transfers"]) >= 2 and any(kind == "launch" for kind, _, _ in driver.log)


def test_a_sharded_language_model_keeps_its_weights_on_the_gpu(stand_in):
    driver = stand_in()
    config = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "vocab_size": 64}
    request = {"program": {"config": config}, "dims": {"batch": 1, "seq": 4}, "dtype": "bfloat16", **ON_GPU}
    planned = axiscope.plan(request | {"mesh": {"tp": 2}, "shard": {"*.up_proj.weight": "S[0]"}})
    assert_right(planned)
    with planned.build() as run:
        driver.log.clear()
        run({"input_ids": np.array([[1, 2, 3, 63]])})
        assert max(size for kind, _, size in driver.log if kind == "write") <= 4 * 32 * 4 < 32 * 32
        with pytest.raises(AxiscopeError, match="out of range"):
            run({"input_ids": np.array([[1, 2, 3, 64]])})


def test_implementations_are_swapped_and_timed(stand_in):
    stand_in()
    planned = plan(script("return R.matmul(x, w)", x=(4, 16), w=(16, 8)), 1, **ON_GPU)
    timings = planned.time_kernel(planned.builder().executable().launches[0].name)
    assert [timing["implementation"] for timing in timings] == ["tiled", "team", "coalesced", "naive"]
    assert all(timing["seconds"] > 0 for timing in timings)


def test_a_region_names_the_call_whose_index_failed_and_runs_again(stand_in):
    stand_in()
    device, table = BACKEND.open(0, 1), np.arange(5, dtype="float32")
    take = schedules(form_of("take", (TensorType((5,), "float32"), TensorType((2,), "int64")), {"axis": 0}))["naive"]
    good, bad = (prepared(device, take, [table, np.array(indices)]) for indices in ([4, 0], [1, 5]))
    region = device.region([good, bad, good])
    with pytest.raises(IndexFault) as raised:
        region(False)
    assert raised.value.position == 1
    device.write(bad.operands[1].memory, np.array([1, -2]))
    assert len(region(True)) == 3
    assert fetched(device, bad.result).tolist() == [1, 3]
    device.close()


def test_any_thread_may_use_and_close_a_device(stand_in):
    stand_in()
    device, x, results = BACKEND.open(0, 1), np.array([-1, 2], "float32"), []
    steps = [
        lambda: results.append(prepared(device, schedules(op_form("abs", "float32", (2,)))["naive"], [x])),
        lambda: device.region(results)(True),
        lambda: results.append(fetched(device, results.pop().result)),
        device.close,
    ]
    for step in steps:
        thread = threading.Thread(target=step)
        thread.start()
        thread.join()
    assert results[0].tolist() == [1, 2]


@pytest.mark.parametrize(("shared_bytes", "asked"), [(227 * 1024, 112 * 1024), (99 * 1024, 96 * 1024)])
def test_a_pipeline_takes_the_shared_memory_that_the_gpu_has(stand_in, shared_bytes, asked):
    driver, form = stand_in(shared_bytes=shared_bytes), matmul_form("float16", 32, 32, 128)
    device, arrays = BACKEND.open(0, 1), whole_numbers(form)
    call = prepared(device, tiled_by(GpuSchedule.of(form, GPU), Tile(32, 32, 128, 16, 16, 7), True), arrays)
    device.region([call])(False)
    assert driver.log[-1] == ("launch", 0, asked)
    np.testing.assert_array_equal(fetched(device, call.result), matmul_reference(arrays))
    device.close()


def test_memory_is_freed_when_it_is_dropped_and_running_out_is_explained(stand_in):
    stand_in(memory_bytes=1000)
    device = BACKEND.open(0, 1)
    held = [device.allocate(size) for size in (0, 600)]
    with pytest.raises(AxiscopeError, match=r"`cuda:0` .* has run out of memory"):
        device.allocate(600)
    held.clear()
    device.allocate(1000)
    device.close()


def test_a_kernel_that_fails_is_an_error_and_leaves_no_context_pushed(stand_in):
    stand_in()
    device = BACKEND.open(0, 1)
    call = prepared(device, schedules(op_form("abs", "float32", (64,)))["naive"], [np.ones(64, "float32")])
    call.result.memory = device.allocate(16)
    with pytest.raises(AxiscopeError, match=r"failed: cuCtxSynchronize.*only a new one can use the GPU"):
        device.region([call])(False)
    device.close()
    assert process_is_spent.is_set()


@pytest.mark.long
def test_a_worker_is_replaced_after_an_error_that_lasts_and_only_then():
    settings = Settings()
    bounds = Bounds("It", settings.limit("max_job_seconds"), settings.limit("max_job_memory_bytes"))
    with closing(Worker("test", 10, settings)) as worker:
        tasks = (partial(fail_on_a_stand_in, is_faulty=is_faulty) for is_faulty in (False, True, False))
        first, second, third = (worker.run(task, bounds, threading.Event()) for task in tasks)
    assert first == second != third


@pytest.mark.parametrize(
    ("description", "number", "message"),
    [
        ({"count": 0}, 0, "needs an NVIDIA GPU: cuInit failed: no CUDA-capable device.*nvidia-smi"),
        ({"count": 2}, 2, "There is no `cuda:2`"),
        ({"capability": (7, 5)}, 0, "is sm_75, and kernels need sm_80 or later"),
    ],
)
def test_a_gpu_that_is_missing_or_too_old(stand_in, description, number, message):
    stand_in(**description)
    with pytest.raises(AxiscopeError, match=message):
        BACKEND.open(number, 1)


@pytest.mark.parametrize(
    ("driver", "message"),
    [
        ("raise ModuleNotFoundError(name='pycuda')", r"pycuda, which is not installed.*pip install pycuda"),
        ("raise ImportError('libcuda.so.1: cannot open')", r"NVIDIA's driver.*libcuda.so.1.*nvidia-smi"),
    ],
)
def test_running_without_pycuda_or_a_driver_says_what_to_install(tmp_path, monkeypatch, driver, message):
    (tmp_path / "pycuda.py").write_text(driver)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("pycuda", "pycuda.driver"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with pytest.raises(AxiscopeError, match=message):
        plan(MLP, 1, **ON_GPU).build()


def test_the_back_end_loads_neither_llvm_nor_pycuda():
    code = "import sys, axiscope; axiscope.Target('cuda').limits; assert not {'llvmlite', 'pycuda'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
