"""Where a config can come from, and what is refused in one."""

import json
import pickle
import re
import zipfile

import pytest

import axiscope
from axiscope import AxiscopeError
from huggingface.cases import CHECKPOINTS, FAMILIES, config_of, copy_of, program_of, uploaded

LLAMA3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}

# The defaults of transformers 5.27's config classes.
LLAMA_SIZES = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 32}
LLAMA_SIZES |= {"intermediate_size": 11008, "vocab_size": 32000}
ASSUMED = {
    "gpt2": {"n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257},
    "llama": LLAMA_SIZES,
    "mistral": LLAMA_SIZES | {"num_key_value_heads": 8, "intermediate_size": 14336},
    "qwen2": LLAMA_SIZES | {"intermediate_size": 22016, "vocab_size": 151936},
    "qwen3": LLAMA_SIZES | {"intermediate_size": 22016, "vocab_size": 151936, "head_dim": 128},
    "phi3": LLAMA_SIZES | {"hidden_size": 3072, "intermediate_size": 8192, "vocab_size": 32064},
}


def planned(program, **fields):
    return axiscope.plan({"program": program, **fields}).to_json()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_the_same_inline_by_path_and_uploaded(encoding, tmp_path):
    content = f"\r\n {json.dumps(config_of('phi3'))}\r\n".encode(encoding)
    (tmp_path / "saved").write_bytes(content)
    inline = planned({"config": config_of("phi3")})
    assert planned({"path": str(tmp_path / "saved")}) == planned(uploaded(content)) == inline
    assert (inline["inputs"], inline["outputs"], inline["model"]["has_weights"]) == (["input_ids"], ["logits"], False)


def test_names_layouts_scopes_and_axes():
    program = program_of(config=config_of("llama"))
    weight = program.graph.by_name["model.layers.1.self_attn.k_proj.weight"]
    assert (weight.type.shape, weight.scope) == ((16, 16), ("model", "layers.1", "self_attn", "k_proj"))
    assert program_of(config=config_of("gpt2")).graph.by_name["transformer.h.0.attn.c_attn.weight"].type.shape == (
        16,
        48,
    )
    assert set(program.axis_names.values()) == {
        "batch",
        "seq",
        "vocab",
        "hidden",
        "heads",
        "kv_heads",
        "head_dim",
        "ffn",
    }


def test_a_tied_head_is_the_embedding_under_another_name():
    shown = planned({"config": config_of("qwen2")}, mesh={"tp": 2}, shard={"lm_head.weight": "S[0]"})
    assert "lm_head.weight" not in shown["weights"]
    assert shown["tensors"]["model.embed_tokens.weight"]["placement"] == "S[0]"


@pytest.mark.parametrize(
    ("changes", "asked", "dtype"),
    [
        ({}, None, "float32"),
        ({"torch_dtype": "float16"}, None, "float16"),
        ({"torch_dtype": "float16", "dtype": "bfloat16"}, None, "bfloat16"),
        ({"dtype": "float64"}, "float16", "float16"),
    ],
)
def test_the_type_is_the_requests_or_else_the_models(changes, asked, dtype):
    assert planned({"config": config_of("llama", **changes)}, dtype=asked)["tensors"]["logits"]["dtype"] == dtype


def test_an_assumed_length_fits_the_position_table():
    assert planned({"config": config_of("gpt2")})["dims"] == {"batch": 1, "seq": 12}
    with pytest.raises(AxiscopeError, match=r"`seq` or `context` is 13.* only 12 positions"):
        planned({"config": config_of("gpt2")}, dims={"seq": 13})


def test_a_long_sequence_needs_no_large_constant():
    graph = program_of({"seq": 2**20}, config=config_of("mistral")).graph
    assert sum(node.type.size for node in graph.with_role("constant")) == 4


def test_harmless_keys_pass():
    extra = {"architectures": ["Phi3ForCausalLM"], "attention_bias": False, "rope_scaling": None, "use_cache": False}
    extra |= {"hidden_size": 32.0}
    extra |= {"attention_dropout": 0.1, "pretraining_tp": 2, "transformers.js_config": {}, "quantization_config": None}
    assert (
        planned({"config": config_of("phi3", **extra)})["tensors"] == planned({"config": config_of("phi3")})["tensors"]
    )


def test_an_extra_key_that_only_python_can_write_stays_out_of_the_plan():
    content = json.dumps(config_of("gpt2", time_step_limit=[0, float("inf")], note="größe")).encode()
    shown = json.loads(json.dumps(planned(uploaded(content)), allow_nan=False))
    assert shown["tensors"] == planned({"config": config_of("gpt2")})["tensors"]
    assert shown["model"]["shrunken"]["program"]["config"]["note"] == "größe"


def test_a_copy_of_the_usual_class_is_noted():
    config = config_of("phi3", auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"})
    assert any("never run" in diagnostic["message"] for diagnostic in planned({"config": config})["diagnostics"])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *(("llama", {"model_type": kind}) for kind in ("bert", None, ["llama"])),
        ("llama", {"quantization_config": "gptq"}),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}),
        ("llama", {"auto_map": {"AutoModelForCausalLM": "mine.MyLlama"}}),
        ("llama", {"is_causal": False}),
        ("llama", {"hidden_act": "xielu"}),
        ("llama", {"sliding_window": 4}),
        ("llama", {"partial_rotary_factor": 0.5}),
        ("llama", {"num_key_value_heads": 3}),
        ("llama", {"head_dim": 7}),
        ("llama", {"dtype": "int8"}),
        *(("llama", {"hidden_size": size}) for size in ("16", 16.5, True, 0, -4, 10**30, [16], None)),
        *(("llama", {"rms_norm_eps": value}) for value in ("1e-5", -1, float("nan"), 10**400)),
        ("llama", {"num_hidden_layers": 10**6}),
        ("llama", {"tie_word_embeddings": "false"}),
        ("llama", {"rope_scaling": "linear"}),
        ("mistral", {"attention_bias": True}),
        ("mistral", {"sliding_window": 0}),
        ("qwen2", {"mlp_bias": True}),
        ("qwen2", {"layer_types": ["full_attention"]}),
        ("qwen2", {"layer_types": ["full_attention", "sliding_attention"]}),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}),
        ("phi3", {"layer_types": ["full_attention", "sliding_attention"], "sliding_window": 4}),
        ("gpt2", {"add_cross_attention": True}),
        ("gpt2", {"pruned_heads": {"0": [1]}}),
        ("gpt2", {"n_head": 5}),
        ("gpt2", {"activation_function": "mish"}),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_refusal_names_the_key(family, changes):
    with pytest.raises(AxiscopeError, match=f"`{next(iter(changes))}` is"):
        planned({"config": config_of(family, **changes)})


@pytest.mark.parametrize(
    ("rope", "message"),
    [
        ({"type": "axial", "factor": 2}, r'`rope_scaling.type` is "axial"'),
        ({"factor": 2}, "`rope_scaling.type` is missing"),
        ({"rope_type": "linear"}, "`rope_scaling.factor` is missing"),
        (LLAMA3 | {"high_freq_factor": 0.5}, "`rope_scaling.high_freq_factor` is 0.5"),
        ({"rope_type": "yarn", "factor": 2, "mscale": -1, "mscale_all_dim": 1}, "`rope_scaling.mscale` is"),
        ({"rope_type": "longrope", "short_factor": [1]}, "must list 4 positive numbers"),
        ({"full_attention": {"rope_theta": 10}}, "`rope_scaling.full_attention` is"),
        ({"rope_type": "default", "mrope_section": [1, 3]}, "`rope_scaling.mrope_section` is"),
    ],
)
def test_rotary_refusals(rope, message):
    with pytest.raises(AxiscopeError, match=message):
        planned({"config": config_of("llama", rope_scaling=rope)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"model_type": "llama",}', "not valid JSON.*line 1.*trailing commas"),
        (b'{"weight_map": {}}', "`model_type` is missing"),
        (pickle.dumps({"weight": 1}), "never reads a pickle"),
        ((CHECKPOINTS / "phi3/model.safetensors").read_bytes(), "holds only weights"),
    ],
    ids=["comma", "index", "pickle", "safetensors"],
)
def test_other_files_are_named_for_what_they_are(content, message):
    with pytest.raises(AxiscopeError, match=message):
        planned(uploaded(content))


def test_a_file_from_torch_save_is_a_pickle(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    with pytest.raises(AxiscopeError, match="never reads a pickle"):
        planned({"path": str(tmp_path / "model.pt")})


@pytest.mark.parametrize("program", [{"example": "mlp"}, {"path": str(CHECKPOINTS.parents[1] / "models/bert.onnx")}])
def test_only_a_language_model_takes_a_dtype(program):
    with pytest.raises(AxiscopeError, match="`dtype` is for a config or a checkpoint"):
        planned(program, dtype="float16")


def test_a_json_file_is_never_taken_for_a_script(tmp_path):
    (tmp_path / "config.json").write_text(f"// Llama\n{json.dumps(config_of('llama'))}")
    with pytest.raises(AxiscopeError, match="not valid JSON"):
        planned({"path": str(tmp_path / "config.json")})


def model_warnings(config, seq=8):
    diagnostics = program_of({"seq": seq}, config=config).diagnostics
    return [each.message for each in diagnostics if each.severity == "warning"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_size_that_was_assumed_is_named(family):
    layers = {"num_hidden_layers": 1}
    (message,) = model_warnings({"model_type": family} | layers)
    sizes = {key: int(size) for key, size in re.findall(r"`(\w+)` = (\d+)", message)}
    assert sizes == ASSUMED[family]
    assert model_warnings({"model_type": family} | layers | sizes) == model_warnings(config_of(family)) == []


def test_the_layers_and_a_window_that_is_used_are_named_too():
    config = {key: size for key, size in config_of("mistral").items() if key != "num_hidden_layers"}
    (message,) = model_warnings(config, seq=8192)
    assert message.endswith("apply: `num_hidden_layers` = 32, `sliding_window` = 4096.")


def test_a_quantised_kv_cache_changes_no_plan(tmp_path):
    folder = copy_of("llama", tmp_path)
    content = {"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}}
    (folder / "hf_quant_config.json").write_text(json.dumps(content))
    assert planned({"path": str(folder)}) == planned({"path": str(CHECKPOINTS / "llama")})
