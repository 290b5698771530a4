"""What a config says about a decoder, in one vocabulary for every family.

A key that changes the numbers is implemented or refused. One that is left out takes transformers' default.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.config import Config
from axiscope.frontends.huggingface.quantization import refuse_modelopt
from axiscope.frontends.huggingface.rotary import Rotary, read_rotary

MAX_LAYERS = 1024
MAX_HEAD_SIZE = 2**16

_CLASSES = {
    "gpt2": "GPT2LMHeadModel",
    "llama": "LlamaForCausalLM",
    "mistral": "MistralForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "phi3": "Phi3ForCausalLM",
}
_LLAMA = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
}
_QWEN = _LLAMA | {
    "vocab_size": 151936,
    "intermediate_size": 22016,
    "num_key_value_heads": 32,
    "max_position_embeddings": 32768,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "gpt2": {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12},
    "llama": _LLAMA,
    "mistral": _LLAMA
    | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "phi3": _LLAMA
    | {"vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5}
    | {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096},
}
# GPT-2 also takes the other families' names for its sizes, and they win.
GPT2_NAMES = {
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
}
_ACTIVATIONS = {
    **dict.fromkeys(("silu", "swish"), "nn.silu"),
    **dict.fromkeys(("gelu", "gelu_python"), "nn.gelu"),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "nn.gelu_tanh"),
    "relu": "nn.relu",
}
# Refused unless they are null, false or empty.
_NOT_IMPLEMENTED = (
    *("quantization_config", "quantization", "compression_config", "per_layer_config", "pruned_heads"),
    *("add_cross_attention", "is_encoder_decoder", "use_bidirectional_attention", "attention_chunk_size"),
    *("num_local_experts", "num_experts", "attn_logit_softcapping", "final_logit_softcapping"),
    *("rope_interleaved", "use_mrope", "dual_chunk_attention_config"),
)


@dataclass(frozen=True, eq=False)
class Architecture:
    family: str
    vocabulary: int
    hidden: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    windows: tuple[int | None, ...]  # for each layer: how many positions a token sees, if not all that came before
    scales: tuple[float, ...]  # for each layer: the factor on attention's scores
    activation: str  # an op
    epsilon: float
    is_tied: bool
    biased: tuple[str, ...]  # the projections that have a bias
    rotary: Rotary | None = None
    positions: int = 0  # rows of the learned position table, where there is no rotary embedding

    @property
    def layers(self) -> int:
        return len(self.windows)


def read_architecture(values: Mapping[str, Any], seq: int = 1) -> Architecture:
    """The decoder of a config, for sequences of `seq` tokens."""
    if "model_type" not in values:
        refuse_modelopt(values)  # that file was opened in place of the config
    family = Config(values).choice("model_type", _CLASSES)
    config = Config({**_DEFAULTS[family], **values})
    _refuse_other_models(config, _CLASSES[family])
    return _gpt2(config, seq) if family == "gpt2" else _llama(config, family, seq)


def assumed_sizes(values: Mapping[str, Any], model: Architecture) -> dict[str, int]:
    """The sizes that the config leaves out and the plan depends on, by their keys.

    A head's size and GPT-2's MLP are left to follow from the width by most real configs, so they do not count.
    """
    sizes = {"hidden_size": model.hidden, "num_hidden_layers": model.layers, "num_attention_heads": model.heads}
    if model.family == "gpt2":
        sizes["max_position_embeddings"] = model.positions
        sizes = {GPT2_NAMES[key]: size for key, size in sizes.items() if key not in values}
    else:
        sizes |= {"num_key_value_heads": model.kv_heads, "intermediate_size": model.ffn}
    has_window = any(model.windows) or values.get("use_sliding_window")
    others = ("vocab_size", "head_dim", *(("sliding_window", "max_window_layers") if has_window else ()))
    sizes |= {key: size for key, size in _DEFAULTS[model.family].items() if key in others}
    if "layer_types" in values:
        sizes.pop("max_window_layers", None)
    return {key: size for key, size in sizes.items() if key not in values}


def _refuse_other_models(config: Config, wanted: str) -> None:
    for key in _NOT_IMPLEMENTED:
        if config.get(key):
            raise config.refusal(key, "Axiscope does not implement that")
    if not config.flag("is_causal", True):
        raise config.refusal("is_causal", "Axiscope implements only causal attention")
    classes = config.get("architectures") or [wanted]
    # Early conversions of Llama spell it LLaMA.
    if not isinstance(classes, list) or wanted.lower() not in (str(name).lower() for name in classes):
        raise config.refusal("architectures", f"Axiscope implements the causal language model, `{wanted}`")
    # Phi-3 ships a copy of transformers' own class.
    for role, target in config.section("auto_map").items():
        if role == "AutoModelForCausalLM" and str(target).rpartition(".")[2] != wanted:
            raise config.refusal("auto_map", f"Axiscope never runs a repository's code, and implements only `{wanted}`")


def _gpt2(config: Config, seq: int) -> Architecture:
    hidden_key, layers_key, heads_key, positions_key = (
        common if common in config.values else own for common, own in GPT2_NAMES.items()
    )
    hidden, heads, positions = map(config.size, (hidden_key, heads_key, positions_key))
    layers = config.size(layers_key, most=MAX_LAYERS)
    if hidden % heads:
        raise config.refusal(heads_key, f"It must divide `{hidden_key}`, which is {hidden}")
    if seq > positions:
        raise AxiscopeError(f"`seq` is {seq}, and the model has only {positions} positions (`{positions_key}`).")
    scale = (hidden // heads) ** -0.5 if config.flag("scale_attn_weights", True) else 1.0
    by_layer = config.flag("scale_attn_by_inverse_layer_idx")
    return Architecture(
        family="gpt2",
        vocabulary=config.size("vocab_size"),
        hidden=hidden,
        ffn=config.size("n_inner", 4 * hidden),
        heads=heads,
        kv_heads=heads,
        head_size=hidden // heads,
        windows=(None,) * layers,
        scales=tuple(scale / (layer + 1) if by_layer else scale for layer in range(layers)),
        activation=_ACTIVATIONS[config.choice("activation_function", _ACTIVATIONS, "gelu_new")],
        epsilon=config.number("layer_norm_epsilon", 1e-5),
        is_tied=config.flag("tie_word_embeddings", True),
        biased=("c_attn", "c_proj", "c_fc"),
        positions=positions,
    )


def _llama(config: Config, family: str, seq: int) -> Architecture:
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads, layers = config.size("num_key_value_heads", heads), config.size("num_hidden_layers", most=MAX_LAYERS)
    if heads % kv_heads:
        raise config.refusal("num_key_value_heads", f"It must divide `num_attention_heads`, which is {heads}")
    head_size = config.size("head_dim", hidden // heads, most=MAX_HEAD_SIZE)
    return Architecture(
        family=family,
        vocabulary=config.size("vocab_size"),
        hidden=hidden,
        ffn=config.size("intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        windows=_windows(config, family, layers, seq),
        scales=(head_size**-0.5,) * layers,
        activation=_ACTIVATIONS[config.choice("hidden_act", _ACTIVATIONS, "silu")],
        epsilon=config.number("rms_norm_eps"),
        is_tied=config.flag("tie_word_embeddings"),
        biased=_biased(config, family),
        rotary=read_rotary(config, head_size, seq),
    )


def _biased(config: Config, family: str) -> tuple[str, ...]:
    attention, mlp = config.flag("attention_bias", family == "qwen2"), config.flag("mlp_bias")
    if mlp and family != "llama":
        raise config.refusal("mlp_bias", f"transformers' {family} has no such choice")
    if family not in ("llama", "qwen3") and attention != (family == "qwen2"):
        raise config.refusal("attention_bias", f"transformers' {family} has no such choice")
    projections = ("q_proj", "k_proj", "v_proj", *(() if family == "qwen2" else ("o_proj",)))
    return (*(projections if attention else ()), *(("gate_proj", "up_proj", "down_proj") if mlp else ()))


def _windows(config: Config, family: str, layers: int, seq: int) -> tuple[int | None, ...]:
    is_qwen = family.startswith("qwen")
    is_used = config.get("sliding_window") is not None and (not is_qwen or config.flag("use_sliding_window"))
    window = config.size("sliding_window", most=2**40) if is_used else None
    if family == "llama" and window and window < seq:
        raise config.refusal(
            "sliding_window", "transformers' llama has no window. With one, the `model_type` is mistral"
        )
    first = config.size("max_window_layers", least=0) if is_qwen and window else 0
    usual = ["sliding_attention" if window and layer >= first else "full_attention" for layer in range(layers)]
    kinds = config.get("layer_types", usual)
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise config.refusal("layer_types", f"It must list the {layers} layers")
    if any(kind != "full_attention" and (kind != "sliding_attention" or not window) for kind in kinds):
        raise config.refusal("layer_types", "A layer is full_attention or, if a window is in use, sliding_attention")
    if kinds != usual and family in ("llama", "phi3"):
        raise config.refusal("layer_types", f"transformers' {family} has no such choice")
    return tuple(window if kind == "sliding_attention" and window and window < seq else None for kind in kinds)
