"""The model families, each as what sets it apart from the common decoder. The defaults are transformers 5.27's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from axiscope.frontends.huggingface.config import Config


class Modules(NamedTuple):
    """transformers' names. An empty one stands for a module that the family does not have."""

    root: str = "model"
    embedding: str = "embed_tokens"
    layers: str = "layers"
    attention: str = "self_attn"
    mlp: str = "mlp"
    # Before attention, before the MLP, and at the end; then those on the results of attention and of the MLP.
    norms: tuple[str, str, str] = ("input_layernorm", "post_attention_layernorm", "norm")
    later_norms: tuple[str, str] = ("", "")
    # For attention and then the MLP: the projections that are split by their outputs, and the one split by its inputs.
    widening: tuple[tuple[str, ...], tuple[str, ...]] = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
    narrowing: tuple[str, str] = ("o_proj", "down_proj")
    output_axis: int = 0  # of a projection's weight
    expert_output_axis: int = 1  # of the experts' stacked weights
    router: str = "gate"
    correction: str = "gate.e_score_correction_bias"
    shared_expert: str = "shared_expert"
    shared_expert_gate: str = ""


QKV = ("q_proj", "k_proj", "v_proj")


@dataclass(frozen=True)
class Family:
    causal_class: str
    defaults: Mapping[str, Any]  # a key of `OPTIONS` is read only if it is here
    fixed: Mapping[str, Any] = field(default_factory=dict)  # what its class does, whatever a config says
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # for a common key: its own, or none
    modules: Modules = field(default_factory=Modules)
    is_forked: bool = False  # other models use its `model_type` with code of their own
    # Whether a layer has the window, if there is one and no `layer_types`.
    slides: Callable[[Config, int], bool] | None = None
    # Where each kind of layer has its own rotary embedding: the key that gives its base in older configs.
    rotary_by_kind: Mapping[str, str] = field(default_factory=dict)
    is_interleaved: bool = False  # rotary pairs are neighbours
    biased: tuple[str, ...] = (*QKV, "o_proj")  # under `attention_bias`
    # Queries and keys are normed head by head, over all heads, or without weights and after they have turned.
    qk_norm: Literal["head", "all", "plain"] = "head"
    norms_values: bool = False
    has_sinks: bool = False
    norm_offset: float = 0  # is added to a norm's weight
    scales_embedding: bool = False  # by the root of its width
    scales_layers: bool = False
    has_biased_experts: bool = False  # and a biased router
    weighs_expert_inputs: bool = False  # in place of their results
    has_experts_beside_mlp: bool = False


# What only some families let a config choose, and what the others do.
OPTIONS: Mapping[str, Any] = {
    **dict.fromkeys(("attention_bias", "mlp_bias", "use_qk_norm", "attention_k_eq_v", "use_double_wide_mlp"), False),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping", "attention_chunk_size"), None),
    **dict.fromkeys(("query_pre_attn_scalar", "attention_multiplier", "global_head_dim", "kv_lora_rank"), None),
    **dict.fromkeys(("embedding_multiplier", "residual_multiplier", "logits_scaling", "routed_scaling_factor"), 1),
    **dict.fromkeys(("no_rope_layers", "no_rope_layer_interval", "attn_temperature_tuning", "rotary_dim"), None),
    **dict.fromkeys(("num_kv_shared_layers", "hidden_size_per_layer_input", "first_k_dense_replace"), 0),
    **dict.fromkeys(("num_local_experts", "moe_layers", "mlp_only_layers", "swiglu_limit", "topk_method"), None),
    **dict.fromkeys(("n_shared_experts", "shared_expert_intermediate_size"), 0),
    **dict.fromkeys(("decoder_sparse_step", "n_group", "topk_group"), 1),
    **dict.fromkeys(("use_sliding_window", "enable_moe_block", "norm_topk_prob"), True),
    "scoring_func": "softmax",
}


def _sizes(vocabulary: int, hidden: int, ffn: int, layers: int, heads: int, positions: int) -> dict[str, Any]:
    keys = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
    sizes = dict(zip(keys, (vocabulary, hidden, ffn, layers, heads), strict=True))
    return sizes | {"max_position_embeddings": positions, "rms_norm_eps": 1e-6, "rope_theta": 10_000.0}


def _all_but_every(period: int) -> Callable[[Config, int], bool]:
    return lambda config, layer: (layer + 1) % period != 0


def _always(config: Config, layer: int) -> bool:
    return True


_LLAMA = _sizes(32000, 4096, 11008, 32, 32, 2048)
_MISTRAL = _sizes(32000, 4096, 14336, 32, 32, 131072) | {"num_key_value_heads": 8}
_BIASES = {"attention_bias": False, "mlp_bias": False}
_QWEN_WINDOW = {"sliding_window": 4096, "use_sliding_window": False, "max_window_layers": 28, "layer_types": None}
_QWEN = _sizes(151936, 4096, 22016, 32, 32, 32768) | {"num_key_value_heads": 32}
_QWEN_EXPERTS = {"decoder_sparse_step": 1, "mlp_only_layers": None, "num_local_experts": 60, "num_experts_per_tok": 4}
_QWEN_EXPERTS |= {"moe_intermediate_size": 1408, "num_key_value_heads": 16}
_QWEN_VISION = {"max_position_embeddings": 128000, "rope_theta": 5e5, "attention_bias": False, "mrope_section": None}
_COUNT = {"num_local_experts": ("num_local_experts", "num_experts")}
_WIDTH = {"moe_intermediate_size": ("intermediate_size",)}
_GEMMA = _sizes(256000, 2304, 9216, 26, 8, 131072) | {"num_key_value_heads": 4, "head_dim": 256}
_GEMMA |= {"hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True, "attention_bias": False}
_GEMMA |= {"sliding_window": 4096, "layer_types": None, "final_logit_softcapping": None}
_DEEPSEEK_ROUTER = {"n_shared_experts": 1, "norm_topk_prob": True, "num_experts_per_tok": 8, "attention_bias": False}
_SIGMOID = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}

_qwen2 = Family(
    "Qwen2ForCausalLM",
    _QWEN | _QWEN_WINDOW,
    {"attention_bias": True},
    is_forked=True,
    slides=lambda config, layer: layer >= config.size("max_window_layers", least=0),
    biased=QKV,
)
_deepseek_v3 = Family(
    "DeepseekV3ForCausalLM",
    _sizes(129280, 7168, 18432, 61, 128, 4096)
    | _DEEPSEEK_ROUTER
    | {"num_local_experts": 256, "moe_intermediate_size": 2048, "first_k_dense_replace": 3}
    | {"n_group": 8, "topk_group": 4, "routed_scaling_factor": 2.5, "q_lora_rank": 1536, "kv_lora_rank": 512}
    | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "rope_interleave": True},
    _SIGMOID,
    {"num_local_experts": ("n_routed_experts", "num_local_experts")},
    Modules(widening=(("q_proj", "q_b_proj", "kv_b_proj"), ("gate_proj", "up_proj")), shared_expert="shared_experts"),
    biased=("q_a_proj", "kv_a_proj_with_mqa", "o_proj"),
)
_gemma2 = Family(
    "Gemma2ForCausalLM",
    _GEMMA
    | {"max_position_embeddings": 8192, "query_pre_attn_scalar": 256}
    | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
    names={"hidden_act": ("hidden_activation",)},
    modules=Modules(
        norms=("input_layernorm", "pre_feedforward_layernorm", "norm"),
        later_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
    ),
    slides=_all_but_every(2),
    norm_offset=1,
    scales_embedding=True,
)

FAMILIES: Mapping[str, Family] = {
    "gpt2": Family(
        "GPT2LMHeadModel",
        {"vocab_size": 50257, "max_position_embeddings": 1024, "hidden_size": 768}
        | {"num_hidden_layers": 12, "num_attention_heads": 12},
        names={
            "hidden_size": ("n_embd", "hidden_size"),
            "num_hidden_layers": ("n_layer", "num_hidden_layers"),
            "num_attention_heads": ("n_head", "num_attention_heads"),
            "max_position_embeddings": ("n_positions", "max_position_embeddings"),
            "intermediate_size": ("n_inner",),
        },
        modules=Modules(
            root="transformer",
            embedding="wte",
            layers="h",
            attention="attn",
            norms=("ln_1", "ln_2", "ln_f"),
            widening=(("c_attn",), ("c_fc",)),
            narrowing=("c_proj", "c_proj"),
            output_axis=1,
        ),
        is_forked=True,
    ),
    "llama": Family("LlamaForCausalLM", _LLAMA | _BIASES, is_forked=True),
    "mistral": Family(
        "MistralForCausalLM", _MISTRAL | {"sliding_window": 4096, "layer_types": None}, is_forked=True, slides=_always
    ),
    "qwen2": _qwen2,
    "qwen3": Family(
        "Qwen3ForCausalLM",
        _QWEN | _QWEN_WINDOW | {"head_dim": 128, "attention_bias": False},
        {"use_qk_norm": True},
        is_forked=True,
        slides=_qwen2.slides,
    ),
    "phi3": Family(
        "Phi3ForCausalLM",
        _sizes(32064, 3072, 8192, 32, 32, 4096)
        | {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096, "partial_rotary_factor": 1.0},
        modules=Modules(widening=(("qkv_proj",), ("gate_up_proj",))),
        is_forked=True,
        slides=_always,
    ),
    "granite": Family(
        "GraniteForCausalLM",
        _LLAMA
        | _BIASES
        | dict.fromkeys(("embedding_multiplier", "residual_multiplier", "attention_multiplier", "logits_scaling"), 1),
    ),
    "olmo3": Family(
        "Olmo3ForCausalLM",
        _LLAMA
        | {"vocab_size": 50304, "rms_norm_eps": 1e-5, "attention_bias": False, "sliding_window": 4096}
        | {"layer_types": None, "rope_theta": 5e5, "sliding_rope_theta": 5e5},
        {"use_qk_norm": True},
        {"sliding_rope_theta": ()},
        Modules(norms=("", "", "norm"), later_norms=_gemma2.modules.later_norms),
        slides=_all_but_every(4),
        rotary_by_kind={"full_attention": "rope_theta", "sliding_attention": "sliding_rope_theta"},
        qk_norm="all",
    ),
    "gemma2": _gemma2,
    "gemma3_text": replace(
        _gemma2,
        causal_class="Gemma3ForCausalLM",
        defaults=_GEMMA
        | {"vocab_size": 262208, "query_pre_attn_scalar": 256, "sliding_window_pattern": 6}
        | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "attn_logit_softcapping": None},
        fixed={"use_qk_norm": True},
        names={"hidden_act": ("hidden_activation",), "attn_logit_softcapping": ()},
        slides=lambda config, layer: (layer + 1) % config.size("sliding_window_pattern") != 0,
        rotary_by_kind={"full_attention": "rope_theta", "sliding_attention": "rope_local_base_freq"},
    ),
    "gemma4_text": replace(
        _gemma2,
        causal_class="Gemma4ForCausalLM",
        defaults=_GEMMA
        | {"vocab_size": 262144, "num_hidden_layers": 30, "sliding_window": 512, "global_head_dim": 512}
        | {"vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 0}
        | dict.fromkeys(("attention_k_eq_v", "use_double_wide_mlp", "enable_moe_block"), False)
        | dict.fromkeys(("num_local_experts", "per_layer_config"))
        | {
            "rope_parameters": {
                "sliding_attention": {"rope_theta": 1e4},
                "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
            }
        },
        fixed={"use_qk_norm": True, "attention_multiplier": 1},
        names={"hidden_act": ("hidden_activation",), "num_local_experts": ("num_experts",), "rope_scaling": ()}
        | {"num_experts_per_tok": ("top_k_experts",)},
        slides=_all_but_every(6),
        rotary_by_kind={"full_attention": "", "sliding_attention": ""},
        norms_values=True,
        norm_offset=0,
        scales_layers=True,
        has_experts_beside_mlp=True,
    ),
    "qwen3_vl_text": Family("Qwen3VLTextModel", _QWEN | _QWEN_VISION | {"head_dim": 128}, {"use_qk_norm": True}),
    "mixtral": Family(
        "MixtralForCausalLM",
        _MISTRAL
        | {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2}
        | {"moe_intermediate_size": 14336},
        names=_COUNT | _WIDTH,
        slides=_always,
    ),
    "qwen2_moe": Family(
        "Qwen2MoeForCausalLM",
        _sizes(151936, 2048, 5632, 24, 16, 32768)
        | _QWEN_WINDOW
        | _QWEN_EXPERTS
        | {"shared_expert_intermediate_size": 5632, "norm_topk_prob": False, "attention_bias": True},
        names={"num_local_experts": ("num_experts",), "attention_bias": ("qkv_bias",)},
        modules=Modules(shared_expert_gate="shared_expert_gate"),
        slides=lambda config, layer: layer % 2 == 0 and layer < config.size("max_window_layers", least=0),
        biased=QKV,
    ),
    "qwen3_moe": Family(
        "Qwen3MoeForCausalLM",
        _sizes(151936, 2048, 6144, 24, 32, 32768)
        | _QWEN_EXPERTS
        | {"num_key_value_heads": 4, "num_local_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
        | {"norm_topk_prob": False, "attention_bias": False, "sliding_window": 4096, "use_sliding_window": False},
        {"use_qk_norm": True},
        _COUNT,
        slides=_always,
    ),
    "qwen3_vl_moe_text": Family(
        "Qwen3VLMoeTextModel",
        _sizes(151936, 2048, 5632, 24, 16, 128000) | _QWEN_EXPERTS | _QWEN_VISION | {"tie_word_embeddings": True},
        {"use_qk_norm": True, "norm_topk_prob": True},
        _COUNT,
    ),
    "deepseek_v3": _deepseek_v3,
    "kimi_k2": _deepseek_v3,
    "glm4_moe": Family(
        "Glm4MoeForCausalLM",
        _sizes(151552, 4096, 10944, 46, 96, 131072)
        | _DEEPSEEK_ROUTER
        | {"num_local_experts": 128, "moe_intermediate_size": 1408, "first_k_dense_replace": 1}
        | {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.0, "num_key_value_heads": 8}
        | {"rms_norm_eps": 1e-5, "use_qk_norm": False, "partial_rotary_factor": 0.5},
        _SIGMOID,
        _deepseek_v3.names,
        Modules(shared_expert="shared_experts"),
        biased=QKV,
    ),
    "minimax_m2": Family(
        "MiniMaxM2ForCausalLM",
        _sizes(200064, 3072, 1536, 62, 48, 196608)
        | {"num_key_value_heads": 8, "head_dim": 128, "num_local_experts": 256, "num_experts_per_tok": 8}
        | {"moe_intermediate_size": 1536, "rope_theta": 5e6, "partial_rotary_factor": None, "rotary_dim": None},
        _SIGMOID
        | {"use_qk_norm": True, "qk_norm_type": "per_layer", "use_routing_bias": True, "shared_intermediate_size": 0},
        _COUNT | _WIDTH,
        Modules(correction="e_score_correction_bias"),
        qk_norm="all",
    ),
    "gpt_oss": Family(
        "GptOssForCausalLM",
        _sizes(201088, 2880, 2880, 36, 64, 131072)
        | {"num_key_value_heads": 8, "head_dim": 64, "num_local_experts": 128, "num_experts_per_tok": 4}
        | {"moe_intermediate_size": 2880, "swiglu_limit": 7.0, "swiglu_alpha": 1.702, "rms_norm_eps": 1e-5}
        | {"sliding_window": 128, "layer_types": None, "attention_bias": True, "rope_theta": 150_000.0}
        | {
            "rope_parameters": {"rope_type": "yarn", "factor": 32.0, "truncate": False}
            | {"original_max_position_embeddings": 4096}
        },
        names=_COUNT | _WIDTH,
        modules=Modules(router="router", expert_output_axis=2),
        slides=_all_but_every(2),
        has_sinks=True,
        has_biased_experts=True,
    ),
    "llama4_text": Family(
        "Llama4ForCausalLM",
        _sizes(202048, 5120, 16384, 48, 40, 131072)
        | {"num_key_value_heads": 8, "head_dim": 128, "num_local_experts": 16, "num_experts_per_tok": 1}
        | {"moe_intermediate_size": 8192, "moe_layers": None, "decoder_sparse_step": 1, "rms_norm_eps": 1e-5}
        | {"attention_chunk_size": 8192, "layer_types": None, "no_rope_layers": None, "no_rope_layer_interval": 4}
        | {"attn_temperature_tuning": True, "floor_scale": 8192, "attn_scale": 0.1, "rope_theta": 5e5}
        | {"use_qk_norm": True, "attention_bias": False},
        {"scoring_func": "sigmoid", "norm_topk_prob": False, "n_shared_experts": 1},
        _WIDTH
        | {"intermediate_size": ("intermediate_size_mlp",), "decoder_sparse_step": ("interleave_moe_layer_step",)},
        Modules(mlp="feed_forward", router="router", expert_output_axis=2),
        is_interleaved=True,
        qk_norm="plain",
        weighs_expert_inputs=True,
    ),
}
