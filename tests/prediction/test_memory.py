"""The memory that a plan predicts is the memory that its run's buffers take."""

from collections import Counter

import pytest

import axiscope
from axiscope.runtime.assembly import make_executable
from axiscope.runtime.executable import HELPER, Launch, reads, writes
from export.plans import BERT, GPT2, LLAMA
from programs import plan, script
from random_placements import random_plan


def real_peak(planned, device):
    """Steps through what one process runs. Left out are the tables and packed copies that belong to one CPU kernel."""
    executable = make_executable(planned.program, planned.prediction.fused, [device])
    every = [*executable.preparation, *executable.instructions]
    packed = {
        writes(item)[0]: reads(item)[0] for item in every if isinstance(item, Launch) and item.name.endswith(HELPER)
    }
    running = [item for item in executable.instructions if packed.keys().isdisjoint(writes(item))]

    def read(item):
        return {packed.get(buffer, buffer) for buffer in reads(item) if buffer.memory is None}

    outputs = {buffer for _, shards in executable.outputs for buffer in shards.values()}
    waiting = Counter(buffer for item in running for buffer in read(item))
    made = {buffer for item in running for buffer in writes(item)}
    held = {*waiting, *outputs, *(buffer for shards in executable.given.values() for buffer in shards.values())} - made
    peak = sum(buffer.type.bytes for buffer in held)
    for item in running:
        held.update(writes(item))
        peak = max(peak, sum(buffer.type.bytes for buffer in held))
        waiting.subtract(read(item))
        held -= {buffer for buffer in made & held if not waiting[buffer]} - outputs
    return peak


def assert_as_predicted(planned):
    shown = planned.to_json()
    pairs = [(cost["peak_bytes"], real_peak(planned, cost["device"])) for cost in shown["per_device"]]
    assert max(pairs) == (shown["totals"]["peak_bytes"],) * 2
    # A device with no heads at all loads no rotary table.
    assert all(0.99 * predicted < real <= predicted for predicted, real in pairs)
    assert sum(shown["totals"]["memory"].values()) == shown["totals"]["peak_bytes"]


@pytest.mark.parametrize("config", [LLAMA, GPT2], ids=["llama", "gpt2"])
@pytest.mark.parametrize(
    "parallel", [{}, {"tp": 3}, {"fsdp": 2}, {"cp": 2, "tp": 2, "sequence": True}, {"pp": 2, "dp": 2}], ids=str
)
@pytest.mark.sampled(5)
def test_a_models_peak_is_that_of_its_run(config, parallel):
    request = {"program": {"config": config}, "dtype": "float32", "dims": {"batch": 2, "seq": 14}}
    assert_as_predicted(axiscope.plan(request | {"parallel": parallel}))


def test_an_onnx_models_peak_is_that_of_its_run():
    assert_as_predicted(axiscope.plan(BERT))


@pytest.mark.long
def test_nearly_every_random_programs_peak_is_that_of_its_run():
    """In the others, a device's share of a kernel turns out to read nothing of some operand."""
    plans = [random_plan(seed)[0] for seed in range(40)]
    real = [max(real_peak(each, device) for device in each.sharded.devices) for each in plans]
    assert sum(each.to_json()["totals"]["peak_bytes"] == peak for each, peak in zip(plans, real, strict=True)) >= 38


def test_the_arena_of_a_built_run_is_about_the_predicted_activations():
    planned = axiscope.plan({"program": {"config": LLAMA}, "dtype": "float32", "dims": {"batch": 4, "seq": 64}})
    with planned.build() as run:
        buffers = [buffer for item in run._executable.instructions for buffer in writes(item) if not buffer.moves]
        spans = [(buffer.memory.ctypes.data, buffer.memory.ctypes.data + buffer.type.bytes) for buffer in buffers]
    arena = max(stop for _, stop in spans) - min(start for start, _ in spans)
    assert 0.5 < arena / planned.to_json()["totals"]["memory"]["activations"] < 1.3


def test_a_reshape_between_two_kernels_is_the_same_memory():
    planned = plan(script("return R.matmul(R.reshape(R.matmul(x, a), (2, 48)), b)", x=(8, 5), a=(5, 12), b=(48, 3)), 1)
    assert [step["work"] for step in planned.profile()["steps"]] == ["matmul", "matmul"]
    assert planned.to_json()["totals"]["peak_bytes"] == 4 * (40 + 60 + 144 + 96 + 6)
    assert planned.check().to_json()["matches"]


def test_only_two_layers_are_gathered_at_once():
    def gathered(layers):
        request = {"program": {"config": LLAMA | {"num_hidden_layers": layers}}, "parallel": {"fsdp": 2}}
        planned = axiscope.plan(request)
        return max(planned.profile()["memory"][0]["weights"]) - planned.to_json()["totals"]["weight_bytes"]

    assert gathered(1) < gathered(3) == gathered(9)


def test_the_runtimes_reserve_counts_against_fitting():
    figures = {"flops": 1e9, "memory_bytes": 10_000, "memory_bandwidth": 1e9, "link_bandwidth": 1e9}
    source = script("return R.exp(x)", x=(1000,))
    fits = [
        plan(source, 1, hardware=figures | {"reserve_bytes": each}).to_json()["totals"]["fits"] for each in (2000, 2001)
    ]
    assert fits == [True, False]
