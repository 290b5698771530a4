"""The newer families against what make_families.py recorded from transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import axiscope
from axiscope import AxiscopeError
from axiscope.ops.reference import evaluate_graph
from huggingface.cases import DIMS, plan_of, program_of

FOLDER = Path(__file__).with_name("families")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
RECORDED = dict(np.load(FOLDER / "recorded.npz"))
MODELS = list(dict.fromkeys(case.split("-")[0] for case in EXPECTED["cases"]))
TEXT_MODELS = list(EXPECTED["default_parameters"])
IDS = {"input_ids": RECORDED["input_ids"]}


def config_of(name, **changes):
    return json.loads((FOLDER / name / "config.json").read_text()) | changes


def copy_of(name, parent, **changes):
    folder = shutil.copytree(FOLDER / name, parent / name)
    (folder / "config.json").write_text(json.dumps(config_of(name, **changes)))
    return folder


def evaluated(folder):
    program = program_of(path=str(folder), dtype="float32")
    arrays = {node: read().astype("float32") for node, read in program.stored.items()}
    return evaluate_graph(program.graph, arrays | {program.graph.by_name["input_ids"]: IDS["input_ids"]})[0]


@pytest.mark.parametrize("case", EXPECTED["cases"])
def test_the_graph_computes_what_transformers_does(case, tmp_path):
    logits = evaluated(copy_of(case.split("-")[0], tmp_path, **EXPECTED["cases"][case]))
    np.testing.assert_allclose(logits, RECORDED[case], 0, 5e-5)


def test_the_cases_tell_their_features_apart():
    plain = {case: RECORDED[f"{case.split('-')[0]}-plain"] for case, changes in EXPECTED["cases"].items() if changes}
    same = [case for case, logits in plain.items() if np.abs(RECORDED[case] - logits).max() < 2e-4]
    expected = ["granite-dynamic_unused", "gemma4_text-per_layer_config", "gemma4_text-last_layer_is_full"]
    assert same == expected


LAYOUTS = [{"tp": 2}, {"tp": 3}, {"fsdp": 2, "tp": 2, "sequence": True}, {"pp": 2, "cp": 2}]


@pytest.mark.filterwarnings("ignore:The checkpoint has weights")
@pytest.mark.parametrize("parallel", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled(43)
def test_sharded_kernels_compute_it_too(name, parallel):
    if name == "oss_mxfp4":  # it has only one layer
        parallel = {degree: size for degree, size in parallel.items() if degree != "pp"}
    with plan_of(FOLDER / name, parallel=parallel).build() as run:
        np.testing.assert_allclose(run(IDS)[0], RECORDED[f"{name}-plain"], 0, 1e-4)


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.long
def test_token_by_token_gives_the_same_logits(name):
    step = {"workload": "decode", "dims": {"batch": 2, "context": 10}, "parallel": {"pp": 2, "tp": 2}}
    with plan_of(FOLDER / name, **step).build() as run:
        steps = [run({"input_ids": IDS["input_ids"][:, [at]], "position": at})[0] for at in range(10)]
    np.testing.assert_allclose(np.concatenate(steps, axis=1), RECORDED[f"{name}-plain"], 0, 1e-4)


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.long
def test_gradients_are_transformers(name):
    planned = plan_of(FOLDER / name, parallel={"tp": 2}, workload={"kind": "train", "optimizer": "none"})
    with planned.build() as run:
        found = dict(zip(planned.to_json()["outputs"], run(IDS), strict=True))
    weights, expected = RECORDED[f"{name}:weights"], RECORDED[f"{name}:gradients"]
    assert set(found) == {"loss", *(f"{weight}.grad" for weight in weights)}
    for weight, recorded in zip(weights, expected, strict=True):
        flat = found[f"{weight}.grad"].ravel()
        got = np.append(flat[np.linspace(0, flat.size - 1, len(recorded) - 1).astype(int)], np.linalg.norm(flat))
        np.testing.assert_allclose(got, recorded, 0, 5e-4 * (recorded[-1] + 1e-2 * expected.max()), err_msg=weight)


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_sizes_that_are_left_out_are_transformers_defaults(name):
    program = program_of(config={"model_type": name})
    assert program.model.describe(1, 1, 8)["parameters"] == EXPECTED["default_parameters"][name]
    assert "`hidden_size` = " in program.diagnostics[0].message


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled(11)
def test_every_preset_applies(name):
    request = {"program": {"config": config_of(name)}, "dims": DIMS}
    whole = axiscope.plan(request | {"mesh": {"x": 2}}).to_json()
    for preset in whole["model"]["presets"]:
        shown = axiscope.plan(request | {"mesh": preset["mesh"], "shard": preset["shard"]}).to_json()
        assert shown["totals"]["flops"] < 0.8 * whole["totals"]["flops"], preset["name"]


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss", "llama4_text", "qwen2_moe", "deepseek_v3", "gemma2"])
def test_a_split_width_costs_one_all_reduce_as_a_dense_mlp_does(name):
    config = {"model_type": name, "num_hidden_layers": 1, "first_k_dense_replace": 0}
    shown = axiscope.plan({"program": {"config": config}, "dims": {"seq": 512}, "parallel": {"tp": 4}}).to_json()
    assert [each["kind"] for each in shown["collectives"] if ".layers." in each["tensor"]] == ["all_reduce"] * 2


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.sampled(4)
def test_fully_sharded_leaves_no_matrix_whole_and_sequence_scatters_once_for_each_block(name):
    config = {"model_type": name, "num_hidden_layers": 1, "first_k_dense_replace": 0, "head_dim": 128}
    parallel = {"fsdp": 2, "tp": 2, "sequence": True}
    shown = axiscope.plan({"program": {"config": config}, "dims": {"seq": 2048}, "parallel": parallel}).to_json()
    tensors = [shown["tensors"][weight] for weight in shown["weights"] if "bias" not in weight]
    assert all(
        each["placement"].startswith("S") for each in tensors if min(each["shape"][-2:]) > 1 < len(each["shape"])
    )
    kinds = [each["kind"] for each in shown["collectives"] if ".layers." in each["tensor"]]
    assert (kinds.count("reduce_scatter"), kinds.count("all_to_all")) == (2, 0)


@pytest.mark.parametrize("name", TEXT_MODELS)
@pytest.mark.sampled(13)
def test_a_full_model_shrinks_to_one_that_runs(name):
    request = {"program": {"config": {"model_type": name, "num_hidden_layers": 6}}, "parallel": {"tp": 2}}
    large = axiscope.plan(request).to_json()
    planned = axiscope.plan(request | {key: large["model"]["shrunken"][key] for key in ("program", "dims")})
    small = planned.to_json()
    placements = [{name: shown["tensors"][name]["placement"] for name in shown["weights"]} for shown in (small, large)]
    assert placements[0] == placements[1]
    assert small["model"]["parameters"] < 10e6
    assert planned.check().to_json()["matches"]


def test_a_step_is_proved_on_the_layers_that_hold_one_of_each_kind():
    model = program_of(config={"model_type": "deepseek_v3"}).model
    assert model.describe(8, 1, 8, layers=2)["shrunken"]["program"]["config"]["num_hidden_layers"] == 4


@pytest.mark.parametrize(
    ("name", "changes", "note"),
    [
        ("qwen3_vl", {}, "text model alone. It leaves out the vision model (`vision_config`)."),
        ("gemma4", {"audio_config": {"hidden_size": 8}}, "It leaves out the audio model (`audio_config`)."),
        ("deepseek_v3", {"num_nextn_predict_layers": 1}, "leaves out the multi-token prediction head"),
        ("minimax_m2", {"auto_map": {"AutoModelForCausalLM": "mine.Mine"}}, "This is transformers' model."),
    ],
)
def test_what_is_left_out_is_said(name, changes, note):
    assert any(note in each.message for each in program_of(config=config_of(name, **changes)).diagnostics)


def test_the_weights_of_a_vision_model_are_named_as_unused():
    model = program_of(path=str(FOLDER / "gemma3")).model
    model.fetch(lambda share, stage: None)
    assert model.notes[0].endswith("does not use: `vision_tower`, `multi_modal_projector`.")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "nemotron_h", "mamba_num_heads": 64}, "`nemotron_h` with state-space layers"),
        ({"model_type": "deepseek_v32", "index_topk": 2048}, "`deepseek_v32` with sparse attention"),
        ({"model_type": "deepseek_v3", "index_topk": 2048}, "with sparse attention"),
        ({"model_type": "qwen3_5", "text_config": {"layer_types": ["linear_attention"]}}, "with linear attention"),
        ({"model_type": "gemma3", "text_config": {"model_type": "llama"}}, "`text_config.model_type` is"),
        ({"model_type": "gemma3", "text_config": {"head_dim": 0}}, "`text_config.head_dim` is 0"),
        ({"model_type": "gemma3", "text_config": 3}, "`text_config` is 3"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "only causal"),
        ({"model_type": "gemma3_text", "rope_parameters": {"rope_theta": 5}}, "a section for each"),
        ({"model_type": "gemma3_text", "rope_scaling": {"type": "linear", "factor": 8}}, "Name it `rope_type`"),
        ({"model_type": "gemma4_text", "num_kv_shared_layers": 28}, "an earlier one of its kind"),
        ({"model_type": "gemma4_text", "per_layer_config": {"5": {"hidden_size": 8}}}, "Only `head_dim`"),
        ({"model_type": "gemma4_text", "enable_moe_block": True}, "`num_experts` is null"),
        ({"model_type": "deepseek_v3", "scoring_func": "softmax"}, "no such choice"),
        ({"model_type": "deepseek_v3", "n_group": 7}, "`n_group` is 7"),
        ({"model_type": "deepseek_v3", "n_routed_experts": "many"}, "`n_routed_experts` is"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "from 1 to 8"),
        ({"model_type": "qwen3_moe", "mlp_only_layers": 3}, "a list of whole numbers"),
        ({"model_type": "minimax_m2", "shared_intermediate_size": 64}, "no such choice"),
        ({"model_type": "llama4_text", "no_rope_layers": [1]}, "must list the 48 layers"),
        ({"model_type": "granite", "num_local_experts": 4}, "does not implement that for granite"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_what_is_not_implemented_is_refused_by_its_name(config, message):
    with pytest.raises(AxiscopeError, match=message):
        program_of(config=config)


def test_a_missing_expert_is_named(tmp_path):
    folder = copy_of("mixtral", tmp_path)
    tensors = load_file(folder / "model.safetensors")
    del tensors["model.layers.1.block_sparse_moe.experts.3.w3.weight"]
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(AxiscopeError, match=r"no tensor `layers.1.mlp.experts.3.up_proj.weight`, which is a part of"):
        evaluated(folder)


def test_qwen3_vl_may_store_its_experts_either_way_round(tmp_path):
    folder = copy_of("qwen3_vl_moe", tmp_path)
    tensors = load_file(folder / "model.safetensors")
    turned = {name: each.swapaxes(1, 2).copy() for name, each in tensors.items() if ".experts." in name}
    assert turned
    save_file(tensors | turned, folder / "model.safetensors")
    np.testing.assert_allclose(evaluated(folder), RECORDED["qwen3_vl_moe-plain"], 0, 5e-5)
