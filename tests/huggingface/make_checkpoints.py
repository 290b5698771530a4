"""Makes `checkpoints/`: tiny random models, and what transformers computes with them.

Run it with a Python that has torch and transformers. The files there come from torch 2.13 and transformers 5.27.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = Path(__file__).with_name("checkpoints")
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "vocab_size": 23,
    "pad_token_id": None,
}
# Whatever is left out here must take the same default in both libraries.
MODELS = {
    "gpt2": (torch.float32, {"n_embd": 16, "n_head": 4, "n_layer": 2, "n_positions": 12, "vocab_size": 23}),
    "llama": (torch.bfloat16, SIZES | {"attention_bias": True, "mlp_bias": True}),
    "mistral": (torch.float16, SIZES | {"num_key_value_heads": 1}),
    "qwen2": (torch.float32, SIZES | {"head_dim": None, "tie_word_embeddings": True}),
    "qwen3": (torch.bfloat16, SIZES | {"attention_bias": True, "num_key_value_heads": 4}),
    "phi3": (torch.float16, SIZES | {"hidden_size": 32, "head_dim": None}),
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CONTEXT = "original_max_position_embeddings"
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.2, 1.5, 2.0], "long_factor": [2.0, 3.0, 5.0, 9.0]}
WINDOW = {"use_sliding_window": True, "sliding_window": 3}
CHANGES = {
    "gpt2": {
        "unscaled": {"scale_attn_weights": False},
        "scaled_by_layer": {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True},
        "epsilon": {"layer_norm_epsilon": 0.1},
        "common_names": {"num_attention_heads": 2},
        **{name: {"activation_function": name} for name in ("gelu", "gelu_fast", "relu", "swish")},
    },
    "llama": {
        "theta": {"rope_theta": 30},
        "theta_inside_wins": {"rope_theta": 30, "rope_parameters": {"rope_theta": 7.0}},
        "linear": {"rope_scaling": {"type": "linear", "factor": 3.0}, "rope_theta": 50.0},
        "llama3_version_4": {"rope_scaling": LLAMA3 | {CONTEXT: 32}, "rope_theta": 50.0},
        "llama3_version_5": {"rope_parameters": LLAMA3 | {CONTEXT: 16, "rope_theta": 50.0}},
        "llama3_outer_context": {"rope_scaling": LLAMA3 | {CONTEXT: 32}, "rope_theta": 50.0, CONTEXT: 20},
        "gelu": {"hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 0.1},
        "first_layer_only": {"num_hidden_layers": 1},
    },
    "mistral": {
        "window": {"sliding_window": 4},
        "layer_types": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    },
    "qwen2": {
        "unused_window": {"sliding_window": 3, "max_window_layers": 0},
        "late_window": WINDOW | {"max_window_layers": 1},
    },
    "qwen3": {
        "layer_types": WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
        "yarn": {"rope_scaling": {"rope_type": "yarn", "factor": 4.0, CONTEXT: 64}, "rope_theta": 100.0},
        "yarn_options": {
            "rope_parameters": {"rope_type": "yarn", "factor": 4.0, CONTEXT: 64, "rope_theta": 100.0}
            | {"beta_fast": 8, "beta_slow": 0.5, "truncate": False, "attention_factor": 0.9}
        },
    },
    "phi3": {
        "window": {"sliding_window": 5},
        "partial_rotary": {"partial_rotary_factor": 0.5},
        "longrope_short": {"rope_scaling": LONGROPE, CONTEXT: 10, "max_position_embeddings": 80},
        "longrope_long": {"rope_scaling": LONGROPE | {"type": "su"}, CONTEXT: 9, "max_position_embeddings": 80},
    },
}


def save_model(family, dtype, config):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    for name, weight in model.named_parameters():
        # A new model's norms are one and its biases zero, which would hide mistakes.
        mean = 1.0 if weight.ndim == 1 and name.endswith("weight") else 0.0
        torch.nn.init.normal_(weight, mean, 0.3)
    model.to(dtype).save_pretrained(FOLDER / family, max_shard_size=8000 if family == "llama" else "1GB")
    (FOLDER / family / "generation_config.json").unlink()
    (FOLDER / family / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def logits(family, config, ids):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(FOLDER / family, folder, dirs_exist_ok=True)
        Path(folder, "config.json").write_text(json.dumps(config))
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        return model(ids).logits.detach().numpy()


def default_parameters(family):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(family)).num_parameters()


if __name__ == "__main__":
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    ids = torch.randint(23, (2, 10))
    arrays, cases = {"input_ids": ids.numpy()}, {}
    for family, (dtype, sizes) in MODELS.items():
        config = {"model_type": family} | {key: size for key, size in sizes.items() if key != "head_dim" or size}
        save_model(family, dtype, config)
        for name, changes in ({"plain": {}} | CHANGES[family]).items():
            cases[f"{family}-{name}"] = changes
            arrays[f"{family}-{name}"] = logits(family, config | changes, ids)
    np.savez(FOLDER / "logits.npz", **arrays)
    facts = {"cases": cases, "default_parameters": {family: default_parameters(family) for family in MODELS}}
    (FOLDER / "expected.json").write_text(json.dumps(facts, indent=1) + "\n")
