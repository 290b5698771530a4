"""Logits against transformers', for every family and every config key that changes them."""

import numpy as np
import pytest

import axiscope
from axiscope.ops.reference import evaluate_graph
from huggingface.cases import CHECKPOINTS, EXPECTED, FAMILIES, LOGITS, assert_logits, copy_of, plan_of, program_of


@pytest.mark.parametrize("case", EXPECTED["cases"])
def test_the_graph_computes_what_transformers_does(case, tmp_path):
    family = case.split("-")[0]
    program = program_of(path=str(copy_of(family, tmp_path, **EXPECTED["cases"][case])), dtype="float32")
    arrays = {node: read().astype("float32") for node, read in program.stored.items()}
    (logits,) = evaluate_graph(program.graph, arrays | {program.graph.by_name["input_ids"]: LOGITS["input_ids"]})
    # Both sides round in float32. The order of a sum, which depends on the processor, moves a logit by up to 1.2e-5.
    np.testing.assert_allclose(logits, LOGITS[case], 0, 2.5e-5)


def test_the_cases_tell_their_features_apart():
    """A change that left the logits as they were would test nothing. Only these are meant to."""
    plain = {case: LOGITS[f"{case.split('-')[0]}-plain"] for case, changes in EXPECTED["cases"].items() if changes}
    same = [case for case, logits in plain.items() if np.abs(LOGITS[case] - logits).max() < 5e-5]
    assert same == ["gpt2-gelu_fast", "qwen2-unused_window"]


@pytest.mark.parametrize(
    ("case", "devices"),
    [
        ("gpt2-scaled_by_layer", 3),
        ("llama-llama3_version_4", 4),
        ("mistral-layer_types", 2),
        ("qwen2-late_window", 3),
        ("qwen3-yarn", 2),
        ("phi3-partial_rotary", 4),
    ],
)
@pytest.mark.sampled(3)
def test_sharded_kernels_compute_it_too(case, devices, tmp_path):
    folder = copy_of(case.split("-")[0], tmp_path, **EXPECTED["cases"][case])
    presets = plan_of(folder, mesh={"tp": devices}).to_json()["model"]["presets"]
    preset = next(preset for preset in presets if preset["name"] == "tensor")
    assert_logits(plan_of(folder, mesh=preset["mesh"], shard=preset["shard"]), case)


def test_split_tokens_keep_their_positions_and_gather_only_kv_heads(tmp_path):
    planned = plan_of(copy_of("mistral", tmp_path, sliding_window=4), mesh={"cp": 3}, shard={"input_ids": "S[1]"})
    shown = planned.to_json()
    gathered = [shown["tensors"][collective["tensor"]]["shape"] for collective in shown["collectives"]]
    assert gathered == [[2, 10, 1, 8]] * 4
    assert_logits(planned, "mistral-window")


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 3e-2), ("float16", 4e-3)])
@pytest.mark.sampled(2)
def test_16_bit_models_stay_close(dtype, tolerance):
    assert_logits(plan_of(CHECKPOINTS / "llama", dtype=dtype), "llama-plain", tolerance)


def test_late_positions_have_exact_angles_in_a_16_bit_model():
    config = {"model_type": "llama", "num_hidden_layers": 1, "dtype": "bfloat16"}
    graph = program_of({"seq": 5000}, config=config).graph
    cosine = graph.by_name["model.rotary_emb.cos"]
    (table,) = evaluate_graph(type(graph)((*cosine.operands, cosine), (cosine,)), {})
    exact = np.cos(np.outer(np.arange(5000), 10_000 ** -(np.arange(64) / 64)))
    np.testing.assert_allclose(table.astype("float64"), exact, 0, 2**-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_sizes_that_are_left_out_are_transformers_defaults(family):
    model = axiscope.plan({"program": {"config": {"model_type": family}}}).to_json()["model"]
    assert (model["type"], model["parameters"]) == (family, EXPECTED["default_parameters"][family])
