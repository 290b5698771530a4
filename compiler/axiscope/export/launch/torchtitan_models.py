"""The models that torchtitan builds. It reads no config: a size of a family is a *flavor*, known by its name."""

from typing import Any, NamedTuple

from axiscope.frontends.huggingface.architecture import Architecture

PACKAGES = {
    "llama": "llama3",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3",
    "deepseek_v3": "deepseek_v3",
    "gpt_oss": "gpt_oss",
}


class Flavor(NamedTuple):
    family: str
    name: str
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    ffn: int
    positions: int
    others: dict[str, Any]  # where its config differs from the family's defaults

    def config(self) -> dict[str, Any]:
        sizes = {"hidden_size": self.hidden, "num_hidden_layers": self.layers, "intermediate_size": self.ffn}
        heads = {"num_attention_heads": self.heads, "num_key_value_heads": self.kv_heads}
        limit = {"max_position_embeddings": self.positions}
        return {"model_type": self.family, **sizes, **heads, **limit, **self.others, "dtype": "bfloat16"}


_LLAMA = {"vocab_size": 128256, "rms_norm_eps": 1e-5, "rope_theta": 5e5}
_QWEN = {"head_dim": 128, "rope_theta": 1e6}
_QWEN_EXPERTS = _QWEN | {"norm_topk_prob": True}
_TIED = {"tie_word_embeddings": True}
FLAVORS = (
    Flavor("llama", "1B", 2048, 16, 32, 8, 8192, 131072, _LLAMA | _TIED),
    Flavor("llama", "3B", 3072, 28, 24, 8, 8192, 131072, _LLAMA | _TIED),
    Flavor("llama", "8B", 4096, 32, 32, 8, 14336, 131072, _LLAMA),
    Flavor("llama", "70B", 8192, 80, 64, 8, 28672, 131072, _LLAMA),
    Flavor("llama", "405B", 16384, 126, 128, 8, 53248, 131072, _LLAMA),
    Flavor("qwen3", "0.6B", 1024, 28, 16, 8, 3072, 40960, _QWEN | _TIED),
    Flavor("qwen3", "1.7B", 2048, 28, 16, 8, 6144, 40960, _QWEN | _TIED),
    Flavor("qwen3", "4B", 2560, 36, 32, 8, 9728, 40960, _QWEN | _TIED),
    Flavor("qwen3", "8B", 4096, 36, 32, 8, 12288, 40960, _QWEN),
    Flavor("qwen3", "14B", 5120, 40, 40, 8, 17408, 40960, _QWEN),
    Flavor("qwen3", "32B", 5120, 64, 64, 8, 25600, 40960, _QWEN),
    Flavor("qwen3_moe", "30B-A3B", 2048, 48, 32, 4, 6144, 40960, _QWEN_EXPERTS),
    Flavor("qwen3_moe", "235B-A22B", 4096, 94, 64, 4, 12288, 40960, _QWEN_EXPERTS | {"moe_intermediate_size": 1536}),
    Flavor("deepseek_v3", "671B", 7168, 61, 128, 128, 18432, 16384, {}),
    Flavor("gpt_oss", "20b", 2880, 24, 64, 8, 2880, 131072, {"num_local_experts": 32}),
    Flavor("gpt_oss", "120b", 2880, 36, 64, 8, 2880, 131072, {}),
)
_BY_SIZES = {(flavor.family, flavor.hidden, flavor.layers, flavor.heads): flavor for flavor in FLAVORS}


def flavor_of(model: Architecture) -> Flavor | None:
    flavor, first = _BY_SIZES.get((model.family, model.hidden, model.layers, model.heads)), model.stack[0]
    if flavor is None or first.ffn not in (0, flavor.ffn) or not (model.latent or first.kv_heads == flavor.kv_heads):
        return None
    return flavor if model.vocabulary == {**model.traits.defaults, **flavor.others}["vocab_size"] else None
