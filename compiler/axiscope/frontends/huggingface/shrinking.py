"""A small model that shards as a large one does."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from axiscope.documents.plans import Shrunken
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.presets import DEFAULT_DEVICES
from axiscope.frontends.huggingface.rotary import ROTARY_KEYS


def shrink(
    config: Mapping[str, Any],
    model: Architecture,
    dims: Mapping[str, int],
    devices: int,
    microbatches: int = 1,
    layers: int | None = None,
) -> Shrunken:
    """Heads and experts stay, and what divided among `devices`, or any factor, still does.

    `config` is a text model's. Its layers are cut to `layers`, or to as many as hold one of each kind.
    """
    layers = min(max(layers or model.layers, max(model.kinds) + 1), model.layers)
    modulus = DEFAULT_DEVICES if devices == 1 else devices

    def smaller(size: int, least: int) -> int:
        least = max(least, modulus)
        return min(size, least + (size - least) % modulus)

    batch, seq = smaller(dims["batch"], 1) * microbatches, smaller(dims["seq"], 16)
    first, experts = model.stack[0], model.experts
    head_size = _head_size(model, first.head_size, modulus)
    is_square = model.hidden == model.heads * first.head_size
    hidden, vocabulary = (
        model.heads * head_size if is_square else smaller(model.hidden, 64),
        smaller(model.vocabulary, 256),
    )
    sizes = {"hidden_size": hidden, "vocab_size": vocabulary}
    widths = []
    if ffn := next((layer.ffn for layer in model.stack if layer.ffn), 0):
        sizes["intermediate_size"] = smaller(ffn, 96)
        widths.append(f"MLP {sizes['intermediate_size']}")
    if experts:
        sizes["moe_intermediate_size"] = smaller(experts.width, 16)
        widths.append(f"{experts.count} experts of {sizes['moe_intermediate_size']}")
        if "shared_expert_intermediate_size" in model.traits.defaults:
            sizes["shared_expert_intermediate_size"] = smaller(experts.shared_width, 32)
    if model.positions:
        sizes["max_position_embeddings"] = smaller(model.positions, max(seq, 128))
        sizes |= {"num_hidden_layers": layers, "num_attention_heads": model.heads}
    else:
        sizes |= _attention_sizes(model, head_size, layers)
    if layers < model.layers:
        sizes["num_hidden_layers"] = layers
    if model.layer_input_size:
        sizes |= {
            "hidden_size_per_layer_input": min(model.layer_input_size, 8),
            "vocab_size_per_layer_input": vocabulary,
        }
    for key, field in (("sliding_window", "window"), ("attention_chunk_size", "chunk")):
        if reach := max(getattr(layer, field) or 0 for layer in model.stack):
            sizes[key] = max(reach * seq // dims["seq"], 1)

    kept = f"the same {layers} layers and" if layers == model.layers else f"{layers} of the layers, the same"
    message = (
        f"This is a shrunken model with seeded random weights. It has {kept} {model.heads} "
        f"heads, and sizes that divide among {modulus} devices as before: hidden {hidden}, {', '.join(widths)}, "
        f"vocabulary {vocabulary}, batch {batch} and {seq} tokens."
    )
    small = _with_sizes(config, model, sizes, layers)
    return {"program": {"config": small}, "dims": {"batch": batch, "seq": seq}, "message": message}


def _head_size(model: Architecture, whole: int, modulus: int) -> int:
    def common_factors(size: int) -> list[int]:
        return [math.gcd(heads * size, modulus) for heads in (model.heads, model.stack[0].kv_heads)]

    sizes = itertools.chain(range(4, whole, 2), [whole])
    return next(size for size in sizes if common_factors(size) == common_factors(whole))


def _attention_sizes(model: Architecture, head_size: int, layers: int) -> dict[str, int]:
    head_size += head_size % 2  # all of it turns now
    if latent := model.latent:
        ranks = {"kv_lora_rank": latent.rank} | ({"q_lora_rank": latent.query_rank} if latent.query_rank else {})
        sizes = {"qk_nope_head_dim": head_size, "qk_rope_head_dim": 4, "v_head_dim": head_size}
        return sizes | {key: min(rank, 16) for key, rank in ranks.items()}
    sizes = {"head_dim": head_size}
    if model.traits.defaults.get("partial_rotary_factor", 1) not in (1, None):
        sizes["partial_rotary_factor"] = 1
    if "global_head_dim" in model.traits.defaults:
        sizes["num_kv_shared_layers"] = sum(layer.borrows_keys for layer in model.stack[:layers])
        sizes |= {"global_head_dim": 2 * head_size, "num_global_key_value_heads": model.stack[-1].kv_heads}
    return sizes


def _with_sizes(config: Mapping[str, Any], model: Architecture, sizes: dict[str, int], layers: int) -> dict[str, Any]:
    names = {key: model.traits.names.get(key, (key,)) for key in sizes}
    dropped = {
        *ROTARY_KEYS,
        "pad_token_id",
        "per_layer_config",
        "quantization_config",
        *(name for own in names.values() for name in own[1:]),
    }
    small = {key: value for key, value in config.items() if key not in dropped and _is_json(value)}
    small |= {key: small[key][:layers] for key in ["layer_types"] if small.get(key)}
    return small | {names[key][0]: size for key, size in sizes.items()}


def _is_json(value: Any) -> bool:
    """Python writes `Infinity` into configs, and a browser cannot read a plan that repeats it."""
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        return False
    return True
