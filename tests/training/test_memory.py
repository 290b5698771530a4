"""The activations that a step is predicted to hold are those that its run's buffers hold, stage by stage."""

from collections import Counter

import pytest

import axiscope
from axiscope.runtime.assembly import make_executable
from axiscope.runtime.executable import reads, writes
from export.plans import LLAMA


def real_peak(planned, device):
    executable = make_executable(planned.program, planned.prediction.fused, [device])
    state = {buffer for shards in executable.state.values() for buffer in shards.values()}
    waiting = Counter(buffer for item in executable.instructions for buffer in reads(item))
    held, peak = set(), 0
    for item in executable.instructions:
        held.update(set(writes(item)) - state)
        peak = max(peak, sum(buffer.type.bytes for buffer in held))
        waiting.subtract(reads(item))
        held = {buffer for buffer in held if waiting[buffer]}
    return peak + sum(buffer.type.bytes for buffer in state)


@pytest.mark.parametrize(
    ("parallel", "recompute"),
    [
        ({"pp": 2}, "none"),
        ({"pp": 2, "schedule": "gpipe"}, "selective"),
        ({"pp": 2, "schedule": "zero_bubble"}, "none"),
        ({"pp": 2, "schedule": "interleaved"}, "none"),
        ({"fsdp": 2, "tp": 2, "sequence": True}, "full"),
        ({"dp": 2, "cp": 2, "zero": 2}, "none"),
    ],
    ids=str,
)
@pytest.mark.sampled(3)
def test_each_devices_peak_is_about_that_of_its_run(parallel, recompute):
    """A run also has the packed operands of one CPU kernel at a time."""
    request = {"program": {"config": LLAMA | {"num_hidden_layers": 4}}, "dims": {"batch": 32, "seq": 64}}
    workload = {"kind": "train", "microbatches": 4, "recompute": recompute}
    planned = axiscope.plan(request | {"parallel": parallel, "workload": workload})
    for cost in planned.to_json()["per_device"]:
        assert real_peak(planned, cost["device"]) == pytest.approx(cost["peak_bytes"], rel=0.06)
