"""Whole training steps keep their kernels, their state and their numbers on every target."""

import numpy as np
import pytest

import axiscope
from axiscope.ops.attention_gradient import ATTENTION_BACKWARD
from axiscope.ops.scatter import SCATTER
from axiscope.runtime.executable import HELPER
from cuda.conftest import stand_in  # noqa: F401
from passes.test_attention import SPELLINGS, source
from programs import plan, script

MISTRAL = {"model_type": "mistral", "hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1}
MISTRAL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 2100, "sliding_window": 40}
MISTRAL |= {"tie_word_embeddings": True}
LOOKUPS = [
    "R.take(w, ids, axis=0)",
    "R.take(w, ids, axis=1)",
    "R.gather_elements(w, ids, axis=0)",
    "R.gather_nd(w, ids)",
]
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


def model_step(devices, dtype="float32", parallel=None, **settings):
    request = {"program": {"config": MISTRAL}, "dims": {"batch": 2, "seq": 72}, "dtype": dtype, "devices": devices}
    return axiscope.plan(request | {"workload": {"kind": "train", **settings}, "parallel": parallel})


def losses(planned):
    report = planned.check(steps=3).to_json()
    assert report["matches"], report["first_difference"]
    return report["losses"]["measured"]


def implementations(planned, op):
    return {launch.implementation for launch in planned.builder().executable().launches if launch.group.op == op}


@pytest.mark.long
@pytest.mark.parametrize("devices", TARGETS[1:], ids=str)
def test_state_lasts_from_step_to_step_on_any_target(devices):
    found = losses(model_step(devices, microbatches=2))
    assert found[2] < found[1] < found[0]
    np.testing.assert_allclose(found, losses(model_step(TARGETS[0], microbatches=2)), rtol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("devices", TARGETS[:3], ids=str)
@pytest.mark.parametrize(("dtype", "parallel"), [("bfloat16", {"cp": 2}), ("float16", {"tp": 2, "dp": 2, "zero": 1})])
def test_split_steps_in_16_bits(dtype, parallel, devices):
    found = losses(model_step(devices, dtype, parallel))
    assert found[2] < found[1] < found[0]


@pytest.mark.parametrize("parallel", [None, {"cp": 2}, {"tp": 2, "sequence": True}, {"fsdp": 2}, {"tp": 3}], ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("target", ["llvm", "cuda", "vulkan"])
@pytest.mark.sampled(30)
def test_no_backward_op_falls_to_a_generic_kernel(target, dtype, parallel):
    request = {"program": {"config": MISTRAL | {"vocab_size": 9000}}, "dims": {"batch": 2, "seq": 72}, "dtype": dtype}
    planned = axiscope.plan(request | {"workload": "train", "parallel": parallel, "devices": {"*": target}})
    online = "online_tensor_cores" if (target, dtype) == ("cuda", "bfloat16") else "online"
    assert implementations(planned, ATTENTION_BACKWARD) == {online}
    assert implementations(planned, SCATTER) == {"sorted_scatter"}


@pytest.mark.long
@pytest.mark.parametrize("target", ["llvm", "vulkan"])
@pytest.mark.parametrize("rule", [{"w": "S[0]"}, {"w": "S[0]/2"}, {"w": "S[1]"}, {"ids": "S[0]"}], ids=str)
@pytest.mark.parametrize("lookup", LOOKUPS)
def test_any_lookup_sorts_its_gradient_however_it_is_split(lookup, rule, target, monkeypatch):
    monkeypatch.setattr("axiscope.kernels.sorting.WORTH_SORTING", 0)
    monkeypatch.setattr("axiscope.kernels.sorting.LEAST_ROWS", 0)
    text = script(f"return {lookup}", ids=(9, 2), w=(7, 5))
    planned = plan(text, 2, rule, workload="train", devices={"*": target})
    report = planned.check({"ids": np.random.default_rng(0).integers(-3, 5, (9, 2))}, steps=1).to_json()
    assert report["matches"], report["first_difference"]
    assert "sorted_scatter" in implementations(planned, SCATTER)


@pytest.mark.long
@pytest.mark.parametrize("rule", [{"q": "S[2]/2"}, {"k": "S[2]"}], ids=str)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_attention_keeps_its_backward_kernels_when_positions_are_split(spelling, rule):
    text = source(spelling).replace("def main(", 'def main(unused: R.Tensor((1,), "float32"), ')
    planned = plan(text, 2, rule, workload="train")
    assert implementations(planned, ATTENTION_BACKWARD) == {"online"}
    assert planned.check(steps=1).to_json()["matches"]


@pytest.mark.parametrize("devices", TARGETS[:3], ids=str)
@pytest.mark.sampled(3)
def test_the_optimizer_writes_its_state_in_place(devices):
    executable = model_step(devices).builder().executable()
    state = {buffer for shards in executable.state.values() for buffer in shards.values()}
    updates = [launch for launch in executable.launches if launch.group.op == "adamw"]
    assert updates and all(launch.call.result in state and not launch.name.endswith(HELPER) for launch in updates)
