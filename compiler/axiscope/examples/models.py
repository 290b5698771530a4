"""The sizes of well-known models, each under one of the presets. They plan with no download."""

from copy import deepcopy
from typing import Any, NamedTuple

from axiscope.documents.plans import Preset
from axiscope.documents.workloads import dims_for
from axiscope.frontends.huggingface import list_presets, read_architecture

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")


class Model(NamedTuple):
    name: str
    title: str
    lesson: str
    config: dict[str, Any]
    preset: str
    devices: int = 8
    batch: int = 8
    seq: int = 2048


def _config(family: str, sizes: tuple[int, ...], vocabulary: int, positions: int, **others: Any) -> dict[str, Any]:
    limits = {"vocab_size": vocabulary, "max_position_embeddings": positions}
    return {"model_type": family, **dict(zip(_SIZES, sizes, strict=True)), **limits, **others, "dtype": "bfloat16"}


MODELS = (
    Model(
        "gpt2",
        "GPT-2",
        "Tensor parallel: each device takes three heads from each third of the fused QKV weight.",
        {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "vocab_size": 50257, "n_positions": 1024},
        "tensor",
        devices=4,
        batch=1,
        seq=128,
    ),
    Model(
        "llama_8b",
        "Llama 3 8B",
        "Fully sharded: each device keeps an eighth of every weight, and gathers the rest just before it is used.",
        _config("llama", (4096, 14336, 32, 32, 8), 128256, 8192, rms_norm_eps=1e-5, rope_theta=500_000.0),
        "fully_sharded",
    ),
    Model(
        "llama_70b",
        "Llama 3 70B",
        "Tensor parallel on eight devices: one KV head each, and two all-reduces in each of 80 layers.",
        _config("llama", (8192, 28672, 80, 64, 8), 128256, 8192, rms_norm_eps=1e-5, rope_theta=500_000.0),
        "tensor",
    ),
    Model(
        "mistral_7b",
        "Mistral 7B",
        "Sequence parallel, on sequences twice as long as its sliding window.",
        _config("mistral", (4096, 14336, 32, 32, 8), 32000, 32768, rms_norm_eps=1e-5, sliding_window=4096),
        "sequence",
        batch=4,
        seq=8192,
    ),
    Model(
        "qwen2_7b",
        "Qwen2.5 7B",
        "Its 28 heads and 4 KV heads suit four devices, so the other factor of two splits the batch.",
        _config("qwen2", (3584, 18944, 28, 28, 4), 152064, 32768, rms_norm_eps=1e-6, rope_theta=1e6),
        "data_tensor",
    ),
    Model(
        "qwen3_32b",
        "Qwen3 32B",
        "Fully sharded on one mesh axis, and tensor parallel on the other.",
        _config("qwen3", (5120, 25600, 64, 64, 8), 151936, 40960, head_dim=128, rms_norm_eps=1e-6, rope_theta=1e6),
        "fully_sharded_tensor",
    ),
    Model(
        "phi3_mini",
        "Phi-3 mini",
        "Its QKV and its gate and up weights are fused, so each device takes a piece of every part.",
        _config("phi3", (3072, 8192, 32, 32, 32), 32064, 4096, rms_norm_eps=1e-5, sliding_window=2047),
        "tensor",
        seq=4096,
    ),
    Model(
        "gpt_oss_20b",
        "gpt-oss 20B",
        "Its experts are in MXFP4, with a scale for every 32 inputs. At a `tp` of 4, equal pieces would cut those.",
        _config("gpt_oss", (2880, 2880, 24, 64, 8), 201088, 131072, head_dim=64, sliding_window=128)
        | {"num_local_experts": 32, "num_experts_per_tok": 4, "quantization_config": {"quant_method": "mxfp4"}},
        "tensor",
        devices=2,
    ),
)


def preset_of(model: Model) -> Preset:
    presets = list_presets(read_architecture(model.config), model.devices, model.batch, devices_per_node=model.devices)
    return next(preset for preset in presets if preset["name"] == model.preset)


def model_request(model: Model) -> dict[str, Any]:
    preset = preset_of(model)
    return {
        "program": {"config": dict(model.config)},
        "dims": {"batch": model.batch, "seq": model.seq},
        "mesh": dict(preset["mesh"]),
        "shard": dict(preset["shard"]),
    }


_CONFIGS = {model.name: model.config for model in MODELS}
# Its other sizes are transformers' defaults for this family.
_DEEPSEEK_V3 = _config(
    "deepseek_v3",
    (7168, 18432, 61, 128, 128),
    129280,
    163840,
    moe_intermediate_size=2048,
    n_routed_experts=256,
    num_experts_per_tok=8,
    n_shared_experts=1,
    first_k_dense_replace=3,
    q_lora_rank=1536,
    kv_lora_rank=512,
    qk_nope_head_dim=128,
    qk_rope_head_dim=64,
    v_head_dim=128,
    rope_scaling={
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    quantization_config={"quant_method": "fp8", "weight_block_size": [128, 128]},
)


def model_name(config: dict[str, Any] | None) -> str | None:
    known = [*((model.title, model.config) for model in MODELS), ("DeepSeek-V3", _DEEPSEEK_V3)]
    return next((name for name, each in known if each == config), None)


class Lesson(NamedTuple):
    """A step of training or of serving, of one of the models."""

    name: str
    title: str
    lesson: str
    batch: int
    workload: dict[str, Any]
    parallel: dict[str, Any]
    config: dict[str, Any] = _CONFIGS["llama_8b"]
    length: int = 4096

    def request(self) -> dict[str, Any]:
        return {
            "program": {"config": deepcopy(self.config)},
            "dims": dims_for(self.workload.get("kind", "train"), {"batch": self.batch, "seq": self.length}),
            "workload": {"kind": "train", **self.workload},
            "parallel": dict(self.parallel),
        }


LESSONS = (
    Lesson(
        "megatron",
        "Training: Megatron's four all-reduces",
        "Each layer of Llama 3 8B has two all-reduces on the way forward, and two on the way back, where the devices "
        "that shared a block's input add up its gradient.",
        1,
        {},
        {"tp": 8},
    ),
    Lesson(
        "zero",
        "Training: ZeRO's stages",
        "At 18 bytes a weight, Llama 3 8B needs 145 GB on every device. ZeRO 1 splits the optimizer's 12, and ZeRO 2 "
        "the gradients' 4. Set ZeRO to 0 and to 2, or move the 16 from dp to fsdp, and watch the memory.",
        32,
        {"microbatches": 2, "recompute": "selective"},
        {"dp": 16, "zero": 1},
    ),
    Lesson(
        "bubble",
        "Training: a pipeline bubble",
        "With four stages and four microbatches, each stage waits for nearly half of the step. Try a batch of 16 in 16 "
        "microbatches, or another schedule, and watch the timeline.",
        4,
        {"microbatches": 4},
        {"pp": 4},
    ),
    Lesson(
        "kv_cache",
        "Serving: how many sequences fit",
        "Llama 3 70B caches 320 KiB for each token, and each step reads all of it. Under Charts, see what a larger "
        "batch gains and costs. Then set the cache to FP8, or `tp` to 16, where two devices copy each KV head.",
        32,
        {"kind": "decode"},
        {"tp": 8},
        _CONFIGS["llama_70b"],
        8192,
    ),
    Lesson(
        "latent_cache",
        "Serving: a latent cache",
        "DeepSeek-V3 caches one vector for each token, which all heads read, so `tp` would copy it to every device. "
        "Here `dp` splits the sequences instead, and `ep` the experts. Move the 16 to `tp`, and see how many fit.",
        256,
        {"kind": "decode"},
        {"dp": 16, "ep": 16},
        _DEEPSEEK_V3,
        8192,
    ),
)
