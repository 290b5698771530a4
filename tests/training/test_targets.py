"""Whole training steps keep their kernels, their state and their numbers on every target."""

import numpy as np
import pytest

import axiscope
from axiscope.ops.attention_gradient import ATTENTION_BACKWARD
from axiscope.ops.scatter import SCATTER
from axiscope.runtime.executable import HELPER
from cuda.conftest import stand_in  # noqa: F401

MISTRAL = {"model_type": "mistral", "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1}
MISTRAL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 2100, "sliding_window": 40}
MISTRAL |= {"tie_word_embeddings": True}
TARGETS = [
    {"*": "llvm"},
    {"*": "vulkan"},
    {"*": "cuda"},
    {"op:matmul": "blas"},
    {"op:matmul": "vulkan"},
    {"op:adamw": "cuda"},
    {"*": "cuda", "op:adamw": "llvm", "op:scatter": "vulkan"},
]


@pytest.fixture(autouse=True)
def driver(stand_in):  # noqa: F811
    stand_in()


def planned(devices, dtype="float32", parallel=None, **settings):
    request = {"program": {"config": MISTRAL}, "dims": {"batch": 2, "seq": 72}, "dtype": dtype, "devices": devices}
    return axiscope.plan(request | {"workload": {"kind": "train", **settings}, "parallel": parallel})


def losses(plan):
    report = plan.check(steps=3).to_json()
    assert report["matches"], report["first_difference"]
    return report["losses"]["measured"]


def implementations(plan, op):
    return {launch.implementation for launch in plan.builder().executable().launches if launch.group.op == op}


@pytest.mark.long
@pytest.mark.parametrize("devices", TARGETS[1:], ids=str)
def test_state_lasts_from_step_to_step_on_any_target(devices):
    found = losses(planned(devices, microbatches=2))
    assert found[2] < found[1] < found[0]
    np.testing.assert_allclose(found, losses(planned(TARGETS[0], microbatches=2)), rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("devices", TARGETS[:3], ids=str)
@pytest.mark.parametrize(("dtype", "parallel"), [("bfloat16", {"cp": 2}), ("float16", {"tp": 2, "dp": 2, "zero": 1})])
def test_split_steps_in_16_bits(dtype, parallel, devices):
    found = losses(planned(devices, dtype, parallel))
    assert found[2] < found[1] < found[0]


@pytest.mark.parametrize("parallel", [None, {"cp": 2}, {"tp": 2, "sequence": True}, {"fsdp": 2}, {"tp": 3}], ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("target", ["llvm", "cuda", "vulkan"])
@pytest.mark.sampled(30)
def test_no_backward_op_falls_to_a_generic_kernel(target, dtype, parallel):
    request = {"program": {"config": MISTRAL | {"vocab_size": 9000}}, "dims": {"batch": 2, "seq": 72}, "dtype": dtype}
    plan = axiscope.plan(request | {"workload": "train", "parallel": parallel, "devices": {"*": target}})
    online = "online_tensor_cores" if (target, dtype) == ("cuda", "bfloat16") else "online"
    assert implementations(plan, ATTENTION_BACKWARD) == {online}
    assert implementations(plan, SCATTER) == {"sorted_scatter"}


@pytest.mark.parametrize("devices", TARGETS[:3], ids=str)
@pytest.mark.sampled(3)
def test_the_optimizer_writes_its_state_in_place(devices):
    executable = planned(devices).builder().executable()
    state = {buffer for shards in executable.state.values() for buffer in shards.values()}
    updates = [launch for launch in executable.launches if launch.group.op == "adamw"]
    assert updates and all(launch.call.result in state and not launch.name.endswith(HELPER) for launch in updates)
