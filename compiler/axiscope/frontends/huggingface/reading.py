"""Reads a config into an architecture.

A key that changes the numbers is implemented or refused. One that is left out takes transformers' default.
"""

from collections.abc import Mapping
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.architecture import MAX_HEAD_SIZE, MAX_LAYERS, Architecture, Experts, Latent, Layer
from axiscope.frontends.huggingface.config import Config
from axiscope.frontends.huggingface.families import FAMILIES, OPTIONS, Family
from axiscope.frontends.huggingface.quantization import refuse_file_beside
from axiscope.frontends.huggingface.rotary import read_rotary
from axiscope.frontends.huggingface.stack import read_stack
from axiscope.frontends.huggingface.wrappers import text_model

_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish"), "nn.silu"),
    **dict.fromkeys(("gelu", "gelu_python"), "nn.gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "nn.gelu_tanh"),
    "relu": "nn.relu",
}
# Refused unless they are null, false or empty, or the family reads them.
_NOT_IMPLEMENTED = (
    *("quantization", "compression_config", "per_layer_config", "pruned_heads"),
    *("add_cross_attention", "is_encoder_decoder", "attention_chunk_size", "mlp_bias"),
    *("num_local_experts", "num_experts", "attn_logit_softcapping", "final_logit_softcapping"),
    *("rope_interleaved", "use_mrope", "dual_chunk_attention_config"),
)
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
_LATENT_SIZES = ("q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")


def read_architecture(values: Mapping[str, Any], seq: int = 1) -> Architecture:
    """The decoder of a config, for sequences of `seq` tokens."""
    if "model_type" not in values:
        refuse_file_beside(values)  # that file was opened in place of the config
    text = text_model(values)
    name = text.values["model_type"]
    _refuse_other_models(Config(text.values, text.prefix), name)
    config = in_common_keys(text.values, text.prefix)
    return _gpt2(config, seq) if name == "gpt2" else _decoder(config, name, seq)


def in_common_keys(values: Mapping[str, Any], prefix: str = "") -> Config:
    """A text model's config as its family reads it, with the defaults. Of a key's several names, the last wins."""
    family = FAMILIES[values["model_type"]]
    given = {key: value for key, value in values.items() if key not in family.names}
    names = {
        key: next((name for name in own[::-1] if name in values), own[0]) for key, own in family.names.items() if own
    }
    given |= {key: values[name] for key, name in names.items() if name in values}
    settled = {key: value for key, value in OPTIONS.items() if key not in family.defaults}
    return Config({**family.defaults, **given, **settled, **family.fixed}, prefix, names)


def assumed_sizes(values: Mapping[str, Any], model: Architecture) -> dict[str, int]:
    """The sizes that a text model's config leaves out and the plan depends on, by their keys.

    A head's size and GPT-2's MLP are left to follow from the width by most real configs, so they do not count.
    """
    config = in_common_keys(values)
    uses = {
        "max_position_embeddings": model.positions,
        "intermediate_size": not model.positions and any(layer.ffn for layer in model.stack),
        "head_dim": "head_dim" in model.traits.defaults,
        "sliding_window": (has_window := any(model.windows) or values.get("use_sliding_window")),
        "max_window_layers": has_window and "layer_types" not in values,
        "hidden_size_per_layer_input": model.layer_input_size,
        **dict.fromkeys(("num_local_experts", "num_experts_per_tok", "moe_intermediate_size"), model.experts),
        **dict.fromkeys(_LATENT_SIZES, model.latent),
    }
    sizes = {config.name(key): config.get(key) for key in (*_SIZES, *filter(uses.get, uses)) if config.get(key)}
    if not (model.positions or model.latent):
        sizes["num_key_value_heads"] = config.get("num_key_value_heads", model.heads)
    return {key: size for key, size in sizes.items() if key not in values}


def _refuse_other_models(config: Config, name: str) -> None:
    family = FAMILIES[name]
    known = {*family.defaults, *(own for names in family.names.values() for own in names)}
    for key in _NOT_IMPLEMENTED:
        if config.get(key) and key not in known:
            raise config.refusal(key, f"Axiscope does not implement that for {name}")
    for key, value in {"attention_bias": False, **family.fixed}.items():
        if key not in known and name != "gpt2" and config.get(key, value) != value:
            raise config.refusal(key, f"transformers' {name} has no such choice")
    if not config.flag("is_causal", True):
        raise config.refusal("is_causal", "Axiscope implements only causal attention")
    if (sight := config.get("use_bidirectional_attention")) and sight != "vision":
        raise config.refusal("use_bidirectional_attention", "Axiscope implements only causal attention")
    wanted = family.causal_class
    classes = config.get("architectures") or [wanted]
    # Early conversions of Llama spell it LLaMA.
    if not isinstance(classes, list) or wanted.lower() not in (str(name).lower() for name in classes):
        raise config.refusal("architectures", f"Axiscope implements the causal language model, `{wanted}`")
    own_class = str(config.section("auto_map").get("AutoModelForCausalLM", wanted)).rpartition(".")[2]
    if family.is_forked and own_class != wanted:
        raise config.refusal("auto_map", f"Axiscope never runs a repository's code, and implements only `{wanted}`")


def _gpt2(config: Config, seq: int) -> Architecture:
    hidden, heads, positions = map(config.size, ("hidden_size", "num_attention_heads", "max_position_embeddings"))
    layers = config.size("num_hidden_layers", most=MAX_LAYERS)
    if hidden % heads:
        raise config.refusal("num_attention_heads", f"It must divide `{config.name('hidden_size')}`, which is {hidden}")
    if seq > positions:
        key = config.name("max_position_embeddings")
        raise AxiscopeError(f"`seq` or `context` is {seq}, and the model has only {positions} positions (`{key}`).")
    scale = (hidden // heads) ** -0.5 if config.flag("scale_attn_weights", True) else 1.0
    by_layer, ffn = config.flag("scale_attn_by_inverse_layer_idx"), config.size("intermediate_size", 4 * hidden)
    return Architecture(
        family="gpt2",
        vocabulary=config.size("vocab_size"),
        hidden=hidden,
        heads=heads,
        stack=tuple(
            Layer(heads, hidden // heads, scale / (at + 1) if by_layer else scale, ffn) for at in range(layers)
        ),
        activation=_ACTIVATIONS[config.choice("activation_function", _ACTIVATIONS, "gelu_new")],
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        is_tied=config.flag("tie_word_embeddings", True),
        biased=("c_attn", "c_proj", "c_fc"),
        positions=positions,
    )


def _decoder(config: Config, name: str, seq: int) -> Architecture:
    family, hidden, latent = FAMILIES[name], config.size("hidden_size"), _latent(config)
    stack = read_stack(config, family, latent, seq)
    turning = {layer.rotary: latent.rotary_size if latent else layer.head_size for layer in stack}
    rotaries = {
        kind: read_rotary(config, family, kind, size, seq) for kind, size in turning.items() if kind is not None
    }
    if latent:
        stack = tuple(layer._replace(scale=layer.scale * rotaries[""].score_factor) for layer in stack)
    biased = family.biased if config.flag("attention_bias") else ()
    biased += ("gate_proj", "up_proj", "down_proj") if config.flag("mlp_bias") else ()
    # Early configs of Llama 4 give a number here.
    is_tempered = config.get("attn_temperature_tuning") and None in turning
    layer_input_size = config.size("hidden_size_per_layer_input", 0, least=0)
    return Architecture(
        family=name,
        vocabulary=config.size("vocab_size"),
        hidden=hidden,
        heads=config.size("num_attention_heads"),
        stack=stack,
        activation=_ACTIVATIONS[config.choice("hidden_act", _ACTIVATIONS, family.defaults.get("hidden_act", "silu"))],
        epsilon=config.number("rms_norm_eps"),
        is_tied=config.flag("tie_word_embeddings"),
        biased=biased + ((family.modules.router,) if family.has_biased_experts else ()),
        rotaries=rotaries,
        experts=_experts(config, family) if any(layer.has_experts for layer in stack) else None,
        latent=latent,
        qk_norm=family.qk_norm if config.flag("use_qk_norm") else None,
        score_cap=_cap(config, "attn_logit_softcapping"),
        logit_cap=_cap(config, "final_logit_softcapping"),
        embedding_factor=hidden**0.5 if family.scales_embedding else config.number("embedding_multiplier"),
        update_factor=config.number("residual_multiplier"),
        logit_factor=1 / config.number("logits_scaling"),
        temperature=(config.number("attn_scale"), config.number("floor_scale")) if is_tempered else None,
        layer_input_size=layer_input_size,
        layer_input_rows=config.size("vocab_size_per_layer_input") if layer_input_size else 0,
    )


def _cap(config: Config, key: str) -> float | None:
    return None if config.get(key) is None else config.number(key)


def _latent(config: Config) -> Latent | None:
    if "kv_lora_rank" not in FAMILIES[config.get("model_type")].defaults:
        return None
    query_rank = None if config.get("q_lora_rank") is None else config.size("q_lora_rank")
    rank, plain, rotary, value = (config.size(key, most=MAX_HEAD_SIZE) for key in _LATENT_SIZES[1:])
    if rotary % 2:
        raise config.refusal("qk_rope_head_dim", f"Rotary cannot pair {rotary} features")
    return Latent(query_rank, rank, plain, rotary, value, config.flag("rope_interleave"))


def _experts(config: Config, family: Family) -> Experts:
    count, width = config.size("num_local_experts"), config.size("moe_intermediate_size")
    groups = config.size("n_group", most=count)
    if count % groups or 1 == count // groups < groups:
        raise config.refusal("n_group", f"It must divide the {count} experts into groups of two or more")
    chosen_groups = config.size("topk_group", most=groups)
    shared = config.size("shared_expert_intermediate_size", least=0) + config.size("n_shared_experts", least=0) * width
    return Experts(
        count=count,
        chosen=config.size("num_experts_per_tok", most=count // groups * chosen_groups),
        width=width,
        shared_width=shared,
        scoring=config.get("scoring_func"),
        is_normalized=config.flag("norm_topk_prob"),
        factor=config.number("routed_scaling_factor"),
        is_corrected=config.get("topk_method") == "noaux_tc",
        groups=groups,
        chosen_groups=chosen_groups,
        clamp=(config.number("swiglu_limit"), config.number("swiglu_alpha")) if family.has_biased_experts else None,
    )
