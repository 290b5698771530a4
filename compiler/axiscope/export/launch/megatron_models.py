"""A model as the flags of Megatron-LM, which reads no config, and a config from such flags."""

import re
from typing import Any

from axiscope.export.launch.commands import Value
from axiscope.export.launch.flags import Flags
from axiscope.export.launch.job import Job
from axiscope.frontends.huggingface.architecture import Architecture, Experts
from axiscope.frontends.huggingface.families import FAMILIES

# A flag, and the config's key for it.
_SIZES = {
    "num-layers": "num_hidden_layers",
    "hidden-size": "hidden_size",
    "num-attention-heads": "num_attention_heads",
    "max-position-embeddings": "max_position_embeddings",
    "vocab-size": "vocab_size",
    "padded-vocab-size": "vocab_size",
}
_LATENT = {
    "q-lora-rank": "q_lora_rank",
    "kv-lora-rank": "kv_lora_rank",
    "qk-head-dim": "qk_nope_head_dim",
    "qk-pos-emb-head-dim": "qk_rope_head_dim",
    "v-head-dim": "v_head_dim",
}
_GPT_OSS: dict[str, Value] = {"quick-geglu": True, "glu-linear-offset": 1.0, "softmax-type": "learnable"}


def model_options(job: Job) -> tuple[dict[str, Value], list[str]]:
    model, first = job.model, job.model.stack[0]
    is_gpt2, notes = model.family == "gpt2", list[str]()
    options: dict[str, Value] = {
        "num-layers": model.layers,
        "hidden-size": model.hidden,
        "ffn-hidden-size": max(layer.ffn for layer in model.stack) or (model.experts.width if model.experts else None),
        "num-attention-heads": model.heads,
        "vocab-size": model.vocabulary,
        "max-position-embeddings": model.positions or job.layout.length,
        "untie-embeddings-and-output-weights": not model.is_tied,
        "norm-epsilon": model.epsilon,
        "attention-dropout": 0,
        "hidden-dropout": 0,
    }
    if not is_gpt2:
        options |= {
            "normalization": "RMSNorm",
            **(_GPT_OSS if model.traits.has_sinks else {"swiglu": True}),
            "disable-bias-linear": "o_proj" not in model.biased,
            "add-qkv-bias": "q_proj" in model.biased,
            "qk-layernorm": bool(model.qk_norm or model.latent),
            **_rotary_options(job, notes),
        }
    if model.latent:
        options |= {"multi-latent-attention": True, **dict(zip(_LATENT, model.latent, strict=False))}
    elif not is_gpt2:
        options |= {"group-query-attention": True, "num-query-groups": first.kv_heads, "kv-channels": first.head_size}
    if window := next(filter(None, model.windows), None):
        slides = [bool(each) for each in model.windows]
        options |= {"window-size": f"{window - 1},0", "window-attn-skip-freq": not all(slides) and _pattern(slides)}
    return options | (_expert_options(model, model.experts) if model.experts else {}), notes


def _pattern(layers: list[bool]) -> str:
    if (first := layers.index(True)) and all(layers[first:]):
        return f"[0]*{first}+[1]*{len(layers) - first}"
    return f"[{','.join(str(int(each)) for each in layers)}]"


def _rotary_options(job: Job, notes: list[str]) -> dict[str, Value]:
    config, model = {**job.model.traits.defaults, **job.config}, job.model
    rope = {**(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    kind = rope.get("rope_type", rope.get("type", "default"))
    share = 2 * len(next(iter(model.rotaries.values())).frequencies) / model.stack[0].head_size
    if kind not in ("default", "llama3"):
        notes.append("The model's rotary scaling is not written. It costs nothing, but a checkpoint needs it.")
    return {
        "position-embedding-type": "rope",
        "rope-type": bool(model.latent) and "rope",
        "rotary-base": round(rope.get("rope_theta") or config["rope_theta"]),
        "rotary-percent": share < 1 and not model.latent and share,
        "use-rope-scaling": kind == "llama3",
        "rope-scaling-factor": kind == "llama3" and rope["factor"],
    }


def _expert_options(model: Architecture, experts: Experts) -> dict[str, Value]:
    sparse = [layer.has_experts for layer in model.stack]
    return {
        "num-experts": experts.count,
        "moe-router-topk": experts.chosen,
        "moe-ffn-hidden-size": experts.width,
        "moe-layer-freq": any(sparse) and not all(sparse) and _pattern(sparse),
        "moe-shared-expert-intermediate-size": experts.shared_width or None,
        "moe-shared-expert-gate": bool(experts.shared_width and model.traits.modules.shared_expert_gate),
        "moe-router-score-function": experts.scoring,
        "moe-router-pre-softmax": experts.scoring == "softmax" and not experts.is_normalized,
        "moe-router-enable-expert-bias": experts.is_corrected,
        "moe-router-topk-scaling-factor": experts.factor != 1 and experts.factor,
        "moe-router-num-groups": experts.groups > 1 and experts.groups,
        "moe-router-group-topk": experts.groups > 1 and experts.chosen_groups,
        "activation-func-clamp-value": experts.clamp and experts.clamp[0],
        "moe-grouped-gemm": True,
        "moe-token-dispatcher-type": "alltoall",
    }


def config_of(flags: Flags, notes: list[str]) -> dict[str, Any] | None:
    """That of the nearest family, with the command's sizes. None if it does not give the main ones."""
    if not {"num-layers", "hidden-size", "num-attention-heads"} <= flags.names:
        return None
    config: dict[str, Any] = {key: size for flag, key in _SIZES.items() if (size := flags.size(flag))}
    family = _family(flags)
    if flags.names & {"hybrid-layer-pattern", "hybrid-override-pattern"} or (
        family == "gpt2" and "num-experts" in flags.names
    ):
        notes.append("The command's model is of no family that Axiscope has, so it is not opened.")
        return None
    notes.append(f"The model is read as {family}, the nearest family, with the command's sizes.")
    if "vocab_size" not in config:
        size = FAMILIES[family].defaults["vocab_size"]
        notes.append(f"The vocabulary is the tokenizer's, so it is taken to be {size:,}. `--vocab-size` sets another.")
    config |= {"model_type": family, "tie_word_embeddings": not flags.switch("untie-embeddings-and-output-weights")}
    hidden, heads, width = config["hidden_size"], config["num_attention_heads"], flags.size("ffn-hidden-size")
    if family == "gpt2":
        return config | {"n_inner": width or 4 * hidden}
    config["intermediate_size"] = width or (int(8 * hidden / 3 / 64) * 64 if "swiglu" in flags.names else 4 * hidden)
    if family == "deepseek_v3":
        config |= {key: size for flag, key in _LATENT.items() if (size := flags.size(flag))}
        config |= {"q_lora_rank": flags.size("q-lora-rank"), "num_key_value_heads": heads}
    else:
        config["num_key_value_heads"] = (
            (flags.size("num-query-groups") or 1) if flags.switch("group-query-attention") else heads
        )
        config["head_dim"] = flags.size("kv-channels") or hidden // heads
    if family == "glm4_moe":
        config |= {"attention_bias": flags.switch("add-qkv-bias"), "use_qk_norm": flags.switch("qk-layernorm")}
    if family in ("mistral", "gpt_oss"):
        window = re.match(r"\(?(\d{1,9}),", flags.text("window-size") or "")
        config["sliding_window"] = int(window[1]) + 1 if window else None
    return config | (
        _expert_config(flags, family, config) if "num_experts_per_tok" in FAMILIES[family].defaults else {}
    )


def _family(flags: Flags) -> str:
    is_gated, has_norm, has_bias = (
        flags.switch("swiglu", "quick-geglu"),
        flags.switch("qk-layernorm"),
        flags.switch("add-qkv-bias"),
    )
    if not is_gated:
        return "gpt2"
    if flags.switch("multi-latent-attention"):
        return "deepseek_v3"
    if not flags.size("num-experts"):
        return "qwen3" if has_norm else "qwen2" if has_bias else "mistral" if "window-size" in flags.names else "llama"
    if flags.text("softmax-type") == "learnable":
        return "gpt_oss"
    if flags.switch("moe-shared-expert-gate"):
        return "qwen2_moe"
    if flags.names & {"moe-shared-expert-intermediate-size", "moe-layer-freq"}:
        return "glm4_moe"
    return "qwen3_moe" if has_norm else "mixtral"


def _expert_config(flags: Flags, family: str, config: dict[str, Any]) -> dict[str, Any]:
    width, layers = flags.size("moe-ffn-hidden-size") or config["intermediate_size"], config["num_hidden_layers"]
    count, shared = flags.size("num-experts"), flags.size("moe-shared-expert-intermediate-size") or 0
    names = FAMILIES[family].names
    found: dict[str, Any] = {
        names["num_local_experts"][0]: count or 2,
        names.get("moe_intermediate_size", ("moe_intermediate_size",))[0]: width,
        "num_experts_per_tok": flags.size("moe-router-topk") or 2,
    }
    if family == "qwen2_moe":
        found["shared_expert_intermediate_size"] = shared
    if family in ("deepseek_v3", "glm4_moe"):
        runs = re.findall(r"([01])(?:\]\*(\d{1,4}))?", (flags.text("moe-layer-freq") or "").replace(" ", "")[:4096])
        every = flags.size("moe-layer-freq") if flags.is_known("moe-layer-freq") else None
        dense = layers - -(-layers // every) if every else sum(int(times or 1) for digit, times in runs if digit == "0")
        found |= {"first_k_dense_replace": dense if count else layers, "n_shared_experts": round(shared / width)}
        found |= {
            "n_group": flags.size("moe-router-num-groups") or 1,
            "topk_group": flags.size("moe-router-group-topk") or 1,
        }
    return found
