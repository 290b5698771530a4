"""Language models train as they do in PyTorch, under every kind of parallelism."""

from pathlib import Path

import numpy as np
import pytest

import axiscope
from axiscope.runtime import engine

HERE = Path(__file__).parent
RECORDED = np.load(HERE / "steps.npz")
FAMILIES = ("llama", "qwen2", "gpt2", "phi3", "mistral", "qwen3")
LAYOUTS = [
    ({}, {}),
    ({"dp": 2, "zero": 2}, {"microbatches": 2}),
    ({"dp": 2, "cp": 2, "tp": 2, "zero": 1}, {}),
    ({"dp": 2, "fsdp": 2}, {"recompute": "full"}),
    ({"fsdp": 2, "tp": 2, "sequence": True}, {"microbatches": 2, "recompute": "selective"}),
    ({"tp": 3}, {}),
    ({"tp": 4, "sequence": True}, {"recompute": "full"}),
    ({"cp": 3}, {}),
    ({"cp": 2, "tp": 2, "sequence": True, "context": "all_to_all"}, {}),
    ({"pp": 2, "schedule": "gpipe"}, {"microbatches": 4}),
    ({"pp": 2, "dp": 2, "zero": 1, "schedule": "zero_bubble"}, {"microbatches": 2}),
    ({"pp": 2, "fsdp": 2, "tp": 2, "sequence": True}, {"microbatches": 2, "recompute": "full"}),
]


def planned(family, parallel=None, dtype="float32", engine="local", **settings):
    program = {"path": str(HERE.parent / "huggingface" / "checkpoints" / family)}
    workload = {"kind": "train", "learning_rate": 3e-3, **settings}
    request = {"program": program, "dims": {"batch": 4, "seq": 11}, "dtype": dtype, "engine": engine}
    return axiscope.plan(request | {"workload": workload, "parallel": parallel or None})


def assert_as_pytorch(family, plan, share=2e-4):
    """A checked run gives the first step's gradients and every step's loss."""
    report = plan.check({"input_ids": RECORDED[f"{family}:ids"]}, steps=4)
    assert report.to_json()["matches"], report.to_json()["first_difference"]
    names = [key.partition(":")[2] for key in RECORDED if key.startswith(f"{family}:") and "." in key]
    assert set(report.arrays) == {"loss", *(f"{name}.grad" for name in names)}
    largest = max(RECORDED[f"{family}:{name}"][-1] for name in names)
    for name in names:
        flat, expected = report.arrays[f"{name}.grad"].ravel(), RECORDED[f"{family}:{name}"]
        got = np.append(flat[:: flat.size // 48 | 1], np.linalg.norm(flat))
        np.testing.assert_allclose(got, expected, atol=share * (expected[-1] + 1e-2 * largest), err_msg=name)
    np.testing.assert_allclose(report.to_json()["losses"]["measured"], RECORDED[f"{family}:losses"], rtol=5 * share)


@pytest.mark.parametrize(("parallel", "settings"), LAYOUTS, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.sampled(40)
def test_gradients_and_losses_are_pytorchs(family, parallel, settings):
    assert_as_pytorch(family, planned(family, parallel, **settings))


@pytest.mark.long
def test_tied_weights_train_across_mpi_ranks():
    parallel = {"pp": 2, "dp": 2, "zero": 1}
    assert_as_pytorch("qwen2", planned("qwen2", parallel, engine="mpi", microbatches=2))


@pytest.mark.parametrize(("family", "dtype", "share"), [("llama", "bfloat16", 3e-2), ("mistral", "float16", 8e-3)])
@pytest.mark.long
def test_16_bits_come_near_float32(family, dtype, share):
    assert_as_pytorch(family, planned(family, {"dp": 2, "tp": 2, "zero": 1}, dtype, microbatches=2), share)


@pytest.mark.long
def test_steps_too_small_for_bfloat16_still_add_up_in_the_master_weights():
    ids = {"input_ids": RECORDED["llama:ids"]}
    trainable = ["*.norm.weight"]  # near 1, where bfloat16 has steps of 1/128
    with planned("llama", dtype="bfloat16", learning_rate=1e-3, trainable=trainable).build() as run:
        losses = [float(run(ids)[0]) for _ in range(60)]
    assert losses[-1] < losses[0] - 0.02


@pytest.mark.long
def test_interleaved_stages_run_on_the_shrunken_model():
    request = {
        "program": {"example": "llama_70b"},
        "dims": {"batch": 256},
        "workload": {"kind": "train", "microbatches": 16},
        "parallel": {"pp": 2, "dp": 16, "tp": 2, "schedule": "interleaved"},
    }
    shrunken = axiscope.plan(request).to_json()["model"]["shrunken"]
    small = axiscope.plan(request | {field: value for field, value in shrunken.items() if field != "message"})
    assert small.to_json()["parallel"]["layers"] == [1, 1, 1, 1]
    assert small.check(steps=2).to_json()["matches"]


@pytest.mark.long
def test_adapters_start_as_the_model_and_alone_learn():
    plan = planned("llama", {"tp": 2}, lora={"rank": 2, "targets": ["q_proj", "*.down_proj.weight"]})
    report = plan.check({"input_ids": RECORDED["llama:ids"]})
    losses = report.to_json()["losses"]["measured"]
    assert report.to_json()["matches"]
    assert losses[0] == pytest.approx(RECORDED["llama:losses"][0], rel=1e-5)
    assert losses[-1] < losses[0]
    assert {name.split(".")[-3] for name in report.arrays if name != "loss"} == {"lora_A", "lora_B"}
    assert all(array.any() == ("lora_A" not in name) for name, array in report.arrays.items())


def test_a_check_names_the_first_gradient_that_differs(monkeypatch):
    plan, deliver = planned("llama", optimizer="none"), engine.Engine._deliver
    names = plan.to_json()["outputs"]
    spoilt = ("model.layers.0.mlp.up_proj.weight.grad", "model.layers.1.self_attn.k_proj.weight.grad")

    def spoil(self):
        return [array * (1.01 if name in spoilt else 1) for name, array in zip(names, deliver(self), strict=True)]

    monkeypatch.setattr(engine.Engine, "_deliver", spoil)
    report = plan.check().to_json()
    assert not report["matches"]
    assert report["first_difference"]["tensor"] == spoilt[1]  # the backward pass comes to it first
    assert {output["name"] for output in report["outputs"] if not output["matches"]} == set(spoilt)
