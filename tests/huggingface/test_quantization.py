"""Quantised weights: their bytes and rates in a plan, what each kind of config selects, and reading checkpoints."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from typer.testing import CliRunner

import axiscope
from axiscope import AxiscopeError
from axiscope_cli.commands import commands
from huggingface.cases import copy_of, plan_of, program_of, uploaded
from huggingface.test_families import FOLDER, IDS, RECORDED, evaluated

SIZES = {"hidden_size": 1024, "intermediate_size": 1536, "num_attention_heads": 8, "num_key_value_heads": 8}
LLAMA = SIZES | {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 512, "dtype": "bfloat16"}
DEEPSEEK = {"model_type": "deepseek_v3", "num_hidden_layers": 2, "first_k_dense_replace": 1}
UP = "model.layers.0.mlp.up_proj.weight"
ELEMENTS = 1536 * 1024


def planned(config=LLAMA, stored=None, **fields):
    return axiscope.plan({"program": {"config": config | {"quantization_config": stored}}, **fields}).to_json()


def compressed(weights, activations=None, **more):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, **more}


FLOAT8 = {"type": "float", "num_bits": 8}


@pytest.mark.parametrize(
    ("asked", "title", "expected"),
    [
        ("fp8", "FP8 by tensor", ELEMENTS + 4),
        ("fp8_block", "FP8 by blocks of 128 × 128", ELEMENTS + 12 * 8 * 4),
        ("mxfp4", "MXFP4", ELEMENTS * 4.25 / 8),
        ("nvfp4", "NVFP4", ELEMENTS * 4.5 / 8),
        ("int4", "INT4 by groups of 128", ELEMENTS / 2 + ELEMENTS / 128 * 2.5),
        ({"quant_method": "fp8", "activation_scheme": "static"}, "FP8 by tensor", ELEMENTS + 4),
        ({"quant_method": "fbgemm_fp8"}, "FP8 by channel", ELEMENTS + 1536 * 4),
        ({"quant_method": "awq", "group_size": 64}, "INT4 by groups of 64", ELEMENTS / 2 + ELEMENTS / 64 * 2.5),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "INT8 by channel", ELEMENTS + 1536 * 3),
        ({"quant_algo": "NVFP4"}, "NVFP4", ELEMENTS * 4.5 / 8),
        (compressed({"num_bits": 4, "group_size": 32}), "INT4 by groups of 32", ELEMENTS * 4.5 / 8),
        (compressed(FLOAT8 | {"strategy": "channel"}, FLOAT8), "FP8 by channel", ELEMENTS + 1536 * 2),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_weight_takes_its_elements_and_its_scales(asked, title, expected):
    shown = planned(quantization=asked) if isinstance(asked, str) else planned(stored=asked)
    assert shown["tensors"][UP]["bytes"] == shown["tensors"][UP]["local_bytes"] == expected
    assert shown["model"]["quantization"] == [{"format": title, "parameters": 3 * ELEMENTS + 4 * 1024**2}]
    assert shown["model"]["parameters"] == planned()["model"]["parameters"]
    total = sum(shown["tensors"][name]["bytes"] for name in shown["weights"])
    assert shown["totals"]["weight_bytes"] == shown["totals"]["memory"]["weights"] == total
    assert shown["tensors"]["lm_head.weight"]["dtype"] == "bfloat16"


def test_the_request_overrules_the_config_even_where_that_is_not_implemented():
    assert planned(stored={"quant_method": "bitsandbytes"}, quantization="none")["totals"] == planned()["totals"]


@pytest.mark.parametrize(
    ("hardware", "format", "speed"),
    [("h100", "fp8", 2), ("a100", "fp8", 1), ("h100", "int4", 1), ("h100", "nvfp4", 1), ("b200", "nvfp4", 4)],
)
def test_large_products_run_at_the_hardwares_rate_for_the_type(hardware, format, speed):
    def seconds(**fields):
        config = LLAMA | {"hidden_size": 16384, "intermediate_size": 65536}
        request = {"program": {"config": config}, "dims": {"seq": 16384}, "hardware": hardware, **fields}
        return next(
            step["seconds"] for step in axiscope.plan(request).profile()["steps"] if "down_proj" in str(step["ops"])
        )

    assert 0.65 * speed < seconds() / seconds(quantization=format) < 1.02 * speed


def test_one_token_takes_the_time_of_the_narrow_bytes_and_a_gather_sends_them():
    config = LLAMA | {"hidden_size": 16384, "intermediate_size": 65536}
    wide, narrow = (planned(config, dims={"seq": 1}, quantization=each)["totals"] for each in ("none", "int4"))
    assert narrow["seconds"] / wide["seconds"] == pytest.approx(narrow["weight_bytes"] / wide["weight_bytes"], rel=0.25)
    shown = planned(parallel={"fsdp": 2}, dims={"batch": 2}, quantization="mxfp4")
    (gather,) = (each for each in shown["collectives"] if each["tensor"].endswith("up_proj.matrix"))
    assert gather["sent_bytes"] == shown["tensors"][UP]["bytes"] / 2


def quantized_modules(stored):
    program = program_of(config=DEEPSEEK | {"quantization_config": stored})
    names = (node.name for node in program.stored if node.packing)
    return {name.removeprefix("model.layers.").removesuffix(".weight") for name in names}


EXPERTS = {"1.mlp.experts.gate_up_proj", "1.mlp.experts.down_proj"}
DENSE = {f"0.mlp.{name}_proj" for name in ("gate", "up", "down")}
SHARED = {f"1.mlp.shared_experts.{name}_proj" for name in ("gate", "up", "down")}
KIMI = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"]
MIXED = {"model.layers.1.mlp.experts.0.down_proj": {"quant_algo": "NVFP4"}, "lm_head": {"quant_algo": "FP8"}}


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (compressed({"num_bits": 4, "group_size": 32}, ignore=KIMI), EXPERTS),
        ({"quant_method": "mxfp4"}, EXPERTS),
        (
            {"quant_method": "fp8", "modules_to_not_convert": ["gate", "model.layers.*.self_attn"]},
            EXPERTS | DENSE | SHARED,
        ),
        ({"quant_algo": "FP8", "exclude_modules": ["language_model.layers.0*", "*self_attn*"]}, EXPERTS | SHARED),
        ({"quant_method": "awq", "modules_to_not_convert": ["self_attn", "model.layers.1.block_sparse_moe"]}, DENSE),
        ({"quant_method": "gptq", "lm_head": True, "dynamic": {r"-:model\.layers\.": {}}}, {"lm_head"}),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED}, {"1.mlp.experts.down_proj", "lm_head"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value)[:40],
)
def test_each_format_leaves_out_its_excluded_modules(stored, expected):
    assert quantized_modules(stored) == expected


@pytest.mark.parametrize(
    ("devices", "sizes", "words"),
    [
        (4, [384] * 4, None),
        (8, [256] * 6 + [0] * 2, "equal pieces on 8 devices would cut its scale blocks of 128"),
        (16, [96] * 16, "pieces of 96 on 16 devices cut its scale blocks of 128"),
    ],
)
def test_a_split_keeps_scale_blocks_whole_where_it_can_and_says_what_engines_refuse(devices, sizes, words):
    request = {"program": {"config": LLAMA}, "parallel": {"tp": devices}, "quantization": "fp8_block"}
    plan = axiscope.plan(request)
    assert [sum(stop - start for start, stop in rows) for rows, _ in plan.shards(UP)] == sizes
    messages = [each["message"] for each in plan.to_json()["diagnostics"] if each["tensor"] == UP]
    assert [words in message for message in messages] == [True] * bool(words)


def test_weights_that_learn_are_wide_and_frozen_ones_stay_quantised():
    full = planned(quantization="int4", workload="train")
    assert full["totals"] == planned(workload="train")["totals"]
    assert any("Quantised weights that learn" in each["message"] for each in full["diagnostics"])
    adapted = planned(quantization="int4", workload={"kind": "train", "lora": {"rank": 8, "targets": ["up_proj"]}})
    assert adapted["tensors"][UP]["dtype"] == "int4"
    assert adapted["totals"]["memory"]["weights"] < 0.5 * full["totals"]["memory"]["weights"]


@pytest.mark.parametrize(
    ("file", "content", "title"),
    [
        ("hf_quant_config.json", {"producer": {}, "quantization": {"quant_algo": "FP8"}}, "FP8 by tensor"),
        ("hf_quant_config.json", {"quant_method": "modelopt", "quant_algo": "NVFP4"}, "NVFP4"),
        ("quantize_config.json", {"bits": 4}, "INT4 by groups of 128"),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 64}, "INT4 by groups of 64"),
    ],
)
def test_a_file_beside_the_config_may_give_the_format(file, content, title, tmp_path):
    folder = copy_of("llama", tmp_path)
    (folder / file).write_text(json.dumps(content))
    for path in (folder, folder / "config.json"):
        assert plan_of(path).to_json()["model"]["quantization"][0]["format"] == title
    if "FP8" not in title:
        with pytest.raises(AxiscopeError, match=f"quantised as {title}, which Axiscope plans but does not run"):
            plan_of(folder).build()
    if file.startswith("hf_"):
        with pytest.raises(AxiscopeError, match="that lies beside it"):
            program_of(**uploaded(json.dumps(content).encode()))


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"quant_method": "bitsandbytes"}, '`quantization_config.quant_method` is "bitsandbytes".*set `quantization`'),
        ({"quant_method": "gptq", "bits": 3}, "`quantization_config.bits` is 3"),
        ({"quant_method": "fp8", "weight_block_size": [128]}, "two positive whole numbers"),
        ({"quant_method": "fp8", "ignored_layers": "lm_head"}, "a list of names"),
        ({"quant_method": "fp8", "ignored_layers": ["re:("]}, "which is no pattern"),
        ({"quant_algo": "W8A8_SQ_PER_CHANNEL"}, "`quantization_config.quant_algo` is"),
        (compressed({"num_bits": 8}, {"type": "int"}), "products of integers"),
        (compressed(FLOAT8, sparsity_config={"format": "sparse-24-bitmask"}), "sparse weights"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_other_formats_are_refused_by_name(stored, message):
    with pytest.raises(AxiscopeError, match=message):
        planned(stored=stored)


def test_only_a_language_model_takes_a_format():
    with pytest.raises(AxiscopeError, match="`quantization` is for a config or a checkpoint"):
        axiscope.plan({"program": {"example": "mlp"}, "quantization": "fp8"})


@pytest.mark.parametrize("name", ["qwen3_fp8", "oss_mxfp4"])
@pytest.mark.sampled(2)
def test_a_quantised_checkpoint_runs_from_its_own_shards(name, tmp_path):
    plan_of(FOLDER / name, parallel={"tp": 3}).write_shards(tmp_path)
    program = {"path": str(FOLDER / name), "shards": str(tmp_path)}
    with plan_of(FOLDER / name, parallel={"tp": 3}, program=program).build() as run:
        np.testing.assert_allclose(run(IDS)[0], RECORDED[f"{name}-plain"], 0, 1e-4)


def test_mxfp4_is_also_read_expert_by_expert(tmp_path):
    """As compressed-tensors writes it, with the bytes that transformers read in gpt-oss's layout."""
    folder = shutil.copytree(FOLDER / "oss_mxfp4", tmp_path / "model")
    tensors, stack = safetensors.numpy.load_file(folder / "model.safetensors"), "model.layers.0.mlp.experts"
    pairs = zip(tensors.pop(f"{stack}.down_proj_blocks"), tensors.pop(f"{stack}.down_proj_scales"), strict=True)
    for expert, (blocks, scales) in enumerate(pairs):
        name = f"{stack}.{expert}.down_proj.weight"
        tensors |= {f"{name}_packed": blocks.reshape(len(blocks), -1), f"{name}_scale": scales}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    np.testing.assert_allclose(evaluated(folder), RECORDED["oss_mxfp4-plain"], 0, 5e-5)


def test_the_command_line_takes_a_format():
    result = CliRunner().invoke(commands, ["plan", str(FOLDER / "mixtral"), "--quantization", "int4", "--json"])
    assert json.loads(result.stdout)["model"]["quantization"][0]["format"] == "INT4 by groups of 128"


def with_up(folder, parts, **stored):
    """The small Qwen2, whose `up_proj` of 20 × 16 is these tensors."""
    folder = copy_of("qwen2", folder, quantization_config=stored)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file(
        tensors | {UP[:-6] + key: part for key, part in parts.items()}, folder / "model.safetensors"
    )
    program = program_of(path=str(folder))
    return program.stored[program.graph.by_name[UP]]()


CODES = np.random.default_rng(0).normal(0, 50, (20, 16)).astype(ml_dtypes.float8_e4m3fn)


@pytest.mark.parametrize(
    ("shape", "block"), [((), (20, 16)), ((1,), (20, 16)), ((20, 1), (1, 16)), ((20,), (1, 16)), ((3, 3), (8, 6))]
)
def test_fp8_is_read_by_tensor_by_channel_and_in_ragged_blocks(shape, block, tmp_path):
    scales = np.asarray(np.random.default_rng(1).uniform(0.5, 2, shape), np.float32)
    parts = {"weight": CODES, "weight_scale": scales, "input_scale": np.ones((), np.float32)}
    read = with_up(tmp_path, parts, quant_method="fp8", weight_block_size=[8, 6])
    grid = scales.reshape(-(-20 // block[0]), -1)
    expected = [[np.float32(CODES[i, j]) * grid[i // block[0], j // block[1]] for j in range(16)] for i in range(20)]
    np.testing.assert_array_equal(read, expected)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"weight": CODES}, "is quantised, and the checkpoint has no `.*weight_scale_inv`"),
        ({"weight": CODES, "weight_scale_inv": np.ones((7, 7), np.float32)}, r"has the shape \[7, 7\]"),
        ({"weight_scale": np.ones((), np.float32)}, "for which the config has no place"),
    ],
    ids=["missing", "shape", "spare"],
)
def test_scales_that_do_not_fit_are_refused(parts, message, tmp_path):
    with pytest.raises(AxiscopeError, match=message):
        with_up(tmp_path, parts, quant_method="fp8")
