"""Makes `families/`: tiny random models of the newer families, and what transformers computes with them.

Run it with a Python that has torch and transformers. The files there come from torch 2.13 and transformers 5.27.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

FOLDER = Path(__file__).with_name("families")
SIZES = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 4}
SIZES |= {"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 23, "pad_token_id": None}
SIZES |= {"bos_token_id": None, "eos_token_id": None}
FEW = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 6}
GROUPED = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 4, "first_k_dense_replace": 1}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 12, "qk_nope_head_dim": 6, "qk_rope_head_dim": 4, "v_head_dim": 5}
DEEPSEEK = SIZES | GROUPED | LATENT | {"num_key_value_heads": 4, "head_dim": None, "n_group": 2, "topk_group": 1}
LLAMA4 = SIZES | FEW | {"intermediate_size_mlp": 20, "interleave_moe_layer_step": 2, "no_rope_layer_interval": 2}
LLAMA4 |= {"attention_chunk_size": 4, "floor_scale": 3, "attn_scale": 0.5}
GEMMA3 = SIZES | {"sliding_window": 4, "sliding_window_pattern": 2, "query_pre_attn_scalar": 6}
GEMMA4 = SIZES | {"sliding_window": 4, "global_head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]}
SHARING = {"num_hidden_layers": 4, "layer_types": GEMMA4["layer_types"] * 2, "num_kv_shared_layers": 2}
SHARING |= {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 4, "vocab_size_per_layer_input": 23}
BESIDE = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 6}
BESIDE |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0}
SECTIONS = {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1], "mrope_interleaved": True}}
TOWER = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 2}
QWEN_TOWER = {"hidden_size": 8, "intermediate_size": 8, "depth": 1, "num_heads": 1, "out_hidden_size": 16}
QWEN_TOWER |= {"num_position_embeddings": 4, "patch_size": 2, "deepstack_visual_indexes": []}
LLAMA4_TOWER = TOWER | {"image_size": 4, "vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8}


def wrapped(kind, text, tower, **more):
    return {"model_type": kind, "text_config": text, "vision_config": tower, **more}


# Whatever is left out here must take the same default in both libraries.
MODELS = {
    "granite": SIZES | {"embedding_multiplier": 3, "residual_multiplier": 0.6, "attention_multiplier": 0.2},
    "olmo3": SIZES | {"sliding_window": 4, "num_hidden_layers": 4},
    "gemma2": SIZES | {"sliding_window": 4, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA3,
    "gemma4_text": GEMMA4 | SHARING,
    "mixtral": SIZES | FEW,
    "qwen2_moe": SIZES | QWEN | {"shared_expert_intermediate_size": 10, "decoder_sparse_step": 2},
    "qwen3_moe": SIZES | QWEN | {"mlp_only_layers": [1]},
    "deepseek_v3": DEEPSEEK | {"n_shared_experts": 2},
    "moonlight": DEEPSEEK | {"model_type": "deepseek_v3", "q_lora_rank": None},
    "glm4_moe": SIZES | GROUPED | {"use_qk_norm": True, "attention_bias": True},
    "minimax_m2": SIZES | FEW | {"rotary_dim": 4},
    "gpt_oss": SIZES | FEW | {"sliding_window": 4, "swiglu_limit": 0.8},
    "llama4_text": LLAMA4,
    "qwen3_fp8": SIZES | QWEN | {"model_type": "qwen3_moe", "moe_intermediate_size": 8, "mlp_only_layers": [1]},
    "oss_mxfp4": SIZES
    | FEW
    | {"model_type": "gpt_oss", "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1},
    "qwen3_vl": wrapped("qwen3_vl", SIZES | SECTIONS, QWEN_TOWER, tie_word_embeddings=True),
    "qwen3_vl_moe": wrapped("qwen3_vl_moe", SIZES | QWEN | SECTIONS, QWEN_TOWER),
    "llama4": wrapped("llama4", LLAMA4 | {"use_qk_norm": False, "num_experts_per_tok": 1}, LLAMA4_TOWER),
    "gemma3": wrapped("gemma3", GEMMA3, TOWER | {"image_size": 4}, mm_tokens_per_image=4),
    "gemma4": wrapped("gemma4", GEMMA4 | BESIDE | {"use_bidirectional_attention": "vision", "pad_token_id": 0}, None),
    "kimi_k25": wrapped(
        "kimi_k25",
        DEEPSEEK | {"model_type": "kimi_k2", "attention_bias": True},
        TOWER | {"pos_emb_height": 2, "pos_emb_width": 2},
        projection_hidden_size=8,
        tie_word_embeddings=False,
    ),
}
CONTEXT = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, CONTEXT: 64}
WINDOW = {"use_sliding_window": True, "sliding_window": 3}
CHANGES = {
    "granite": {
        "logits_scaling": {"logits_scaling": 4.0},
        "dynamic": {"rope_scaling": {"type": "dynamic", "factor": 3.0}, "max_position_embeddings": 6},
        "dynamic_unused": {"rope_scaling": {"type": "dynamic", "factor": 3.0}},
        "proportional": {"rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0}},
        "one_mscale": {"rope_scaling": YARN | {"mscale": 0.5}},
    },
    "olmo3": {"yarn": {"rope_scaling": YARN | {"truncate": False}, "rope_theta": 100.0}},
    "gemma2": {"uncapped": {"attn_logit_softcapping": None, "final_logit_softcapping": None}},
    "gemma3_text": {
        "version_4": {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_local_base_freq": 20.0},
        "version_5": {"rope_parameters": {"full_attention": YARN | {"rope_theta": 50.0}}, "rope_theta": 9.0},
        "caps": {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    },
    "gemma4_text": {
        "per_layer_config": {"global_head_dim": 4, "per_layer_config": {"1": {"head_dim": 16}, "3": {"head_dim": 16}}},
        "last_layer_is_full": {"layer_types": [*GEMMA4["layer_types"], "sliding_attention", "sliding_attention"]},
        "capped": {"final_logit_softcapping": 2.0},
    },
    "mixtral": {"window": {"sliding_window": 3}, "all_experts": {"num_experts_per_tok": 4}},
    "qwen2_moe": {"normalized": {"norm_topk_prob": True}, "window": WINDOW},
    "qwen3_moe": {"normalized": {"norm_topk_prob": True}, "window": WINDOW | {"max_window_layers": 1}},
    "deepseek_v3": {
        "halves": {"rope_interleave": False},
        "one_group": {"n_group": 1},
        "pairs": {"n_group": 4, "topk_group": 2, "norm_topk_prob": False, "routed_scaling_factor": 1.5},
        "mscale": {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
        "epsilon": {"rms_norm_eps": 0.1},
    },
    "glm4_moe": {"whole_rotary": {"partial_rotary_factor": 1.0}, "groups": {"n_group": 2}},
    "minimax_m2": {"whole_rotary": {"rotary_dim": None}},
    "gpt_oss": {"slope": {"swiglu_alpha": 1.0}, "plain_rotary": {"rope_parameters": {"rope_type": "default"}}},
    "llama4_text": {
        "cold": {"attn_temperature_tuning": False},
        "unchunked": {"attention_chunk_size": None},
        "listed": {"no_rope_layers": [0, 1], "moe_layers": [1], "interleave_moe_layer_step": 1},
    },
}
QUANTIZED = {
    "qwen3_fp8": {"quant_method": "fp8", "weight_block_size": [4, 2], "modules_to_not_convert": ["lm_head", "o_proj"]},
    "oss_mxfp4": {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]},
}
GRADIENT_SAMPLES = 8


def complete(config):
    """transformers derives a head's size only if the key is absent."""
    config = {key: value for key, value in config.items() if key != "head_dim" or value}
    return config | ({"text_config": complete(config["text_config"])} if "text_config" in config else {})


def loader(config):
    return AutoModelForImageTextToText if "text_config" in config else AutoModelForCausalLM


def save_model(name, config):
    model = loader(config).from_config(AutoConfig.for_model(**json.loads(json.dumps(config))))
    for key, weight in model.state_dict().items():
        # A new model's norms are one and its biases zero, which would hide mistakes.
        is_factor = (
            weight.ndim == 1
            and key.endswith(("weight", "scale", "scalar"))
            and not name.startswith(("gemma2", "gemma3"))
        )
        torch.nn.init.normal_(weight, float(is_factor), 0.3)
    model.to(torch.bfloat16).save_pretrained(FOLDER / name)
    (FOLDER / name / "generation_config.json").unlink()
    (FOLDER / name / "config.json").write_text(json.dumps(config) + "\n")


def quantize(name, config):
    """Random codes and scales take the place of some weights. The scales are powers of two, so nothing is rounded."""
    tensors = load_file(file := FOLDER / name / "model.safetensors")
    for key, weight in list(tensors.items()):
        if name == "qwen3_fp8" and key.endswith("_proj.weight") and "o_proj" not in key:
            tensors[key] = (weight.float() * 32).to(torch.float8_e4m3fn)
            tensors[f"{key}_scale_inv"] = 2.0 ** torch.randint(-7, -3, (weight.shape[0] // 4, weight.shape[1] // 2))
        elif name == "oss_mxfp4" and key.endswith(("gate_up_proj", "down_proj")):
            count, inputs, outputs = tensors.pop(key).shape
            tensors[f"{key}_blocks"] = torch.randint(256, (count, outputs, inputs // 32, 16), dtype=torch.uint8)
            tensors[f"{key}_scales"] = torch.randint(121, 125, (count, outputs, inputs // 32), dtype=torch.uint8)
    save_file(tensors, file, {"format": "pt"})
    config["quantization_config"] = QUANTIZED[name] | {"dequantize": True}
    (FOLDER / name / "config.json").write_text(json.dumps(config) + "\n")


def load(name, config):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(FOLDER / name, folder, dirs_exist_ok=True)
        Path(folder, "config.json").write_text(json.dumps(config))
        model, report = loader(config).from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
        )
    assert not report["missing_keys"], report
    return model.float().eval()


def gradients(model, ids):
    """Some elements of each, and its norm."""
    model(ids, labels=ids).loss.backward()
    flat = {name: weight.grad.numpy().ravel() for name, weight in model.named_parameters()}
    places = {name: np.linspace(0, each.size - 1, GRADIENT_SAMPLES).astype(int) for name, each in flat.items()}
    return list(flat), np.array([np.append(each[places[name]], np.linalg.norm(each)) for name, each in flat.items()])


def default_parameters(family):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(family)).num_parameters()


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    ids = torch.from_numpy(np.random.default_rng(0).integers(0, 23, (2, 10)))
    arrays, cases, defaults = {"input_ids": ids.numpy()}, {}, {}
    for name, sizes in MODELS.items():
        torch.manual_seed(0)
        save_model(name, config := complete({"model_type": name} | sizes))
        if name in QUANTIZED:
            quantize(name, config)
        for case, changes in ({"plain": {}} | CHANGES.get(name, {})).items():
            cases[f"{name}-{case}"] = changes
            arrays[f"{name}-{case}"] = load(name, config | changes)(ids).logits.detach().numpy()
        if "text_config" not in config and config["model_type"] == name:
            defaults[name] = default_parameters(name)
            arrays[f"{name}:weights"], arrays[f"{name}:gradients"] = gradients(load(name, config), ids)
    np.savez_compressed(FOLDER / "recorded.npz", **arrays)
    (FOLDER / "expected.json").write_text(json.dumps({"cases": cases, "default_parameters": defaults}, indent=1) + "\n")
