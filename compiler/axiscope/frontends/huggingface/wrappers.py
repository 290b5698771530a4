"""Finds the text model in a config, which may wrap it together with models of pictures and sound."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from axiscope.frontends.huggingface.config import Config
from axiscope.frontends.huggingface.families import FAMILIES

# The type of the text model, and whether the head is tied if the config does not say.
WRAPPERS = {
    "qwen3_vl": ("qwen3_vl_text", False),
    "qwen3_vl_moe": ("qwen3_vl_moe_text", False),
    "llama4": ("llama4_text", False),
    "gemma3": ("gemma3_text", True),
    "gemma4": ("gemma4_text", True),
    "kimi_k25": ("deepseek_v3", True),
}
_TOWERS = {"vision_config": "the vision model", "audio_config": "the audio model"}
_PREDICTORS = ("num_nextn_predict_layers", "num_mtp_layers", "num_mtp_modules")
_SHARED_KEYS = ("dtype", "torch_dtype", "quantization_config", "auto_map")
# What Axiscope does not implement, by the words in the keys or the layer types that ask for it.
_MISSING = {
    "state-space layers": ("mamba", "ssm_", "hybrid_override_pattern"),
    "linear attention": ("linear_attention", "linear_attn", "linear_num_"),
    "sparse attention": ("index_topk", "index_n_heads", "sparse_attention"),
}


class TextModel(NamedTuple):
    values: dict[str, Any]  # a config of its own
    prefix: str  # of its keys in the file
    left_out: list[str]


def text_model(values: Mapping[str, Any]) -> TextModel:
    outer = Config(values)
    _refuse_missing_layers(outer)
    if (kind := outer.choice("model_type", [*FAMILIES, *WRAPPERS])) in FAMILIES:
        return TextModel(dict(values), "", _predictors(outer))
    classes = outer.get("architectures") or ["ForCausalLM"]
    if not any(ending in str(classes) for ending in ("ForConditionalGeneration", "ForCausalLM")):
        raise outer.refusal("architectures", "Axiscope implements only the model that generates text")
    family, is_tied = WRAPPERS[kind]
    inner = {key: value for key, value in outer.section("text_config").items() if key != "architectures"}
    inner = {"model_type": family, "tie_word_embeddings": is_tied} | inner
    text = Config(inner, "text_config.")
    text.choice("model_type", [name for name, own in FAMILIES.items() if own is FAMILIES[family]])
    # The wrapper holds the head.
    inner |= {key: values[key] for key in ("tie_word_embeddings", *_SHARED_KEYS) if outer.get(key) is not None}
    towers = [f"{tower} (`{key}`)" for key, tower in _TOWERS.items() if values.get(key, key == "vision_config")]
    return TextModel(inner, text.prefix, towers + _predictors(text))


def _predictors(config: Config) -> list[str]:
    return [f"the multi-token prediction head (`{key}`)" for key in _PREDICTORS if config.get(key)][:1]


def _refuse_missing_layers(outer: Config) -> None:
    for config in (outer, Config(outer.section("text_config"), "text_config.")):
        for missing, words in _MISSING.items():
            for key, value in config.values.items():
                spelled = str(value) if key in ("layer_types", "layers_block_type") else str(key)
                if value and any(word in spelled for word in words):
                    model = f"a model of the type `{str(outer.get('model_type'))[:40]}` with {missing}"
                    raise config.refusal(key, f"That is {model}, which Axiscope does not implement")
