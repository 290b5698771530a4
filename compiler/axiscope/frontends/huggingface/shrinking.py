"""A small model that shards as a large one does."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from axiscope.documents.plans import Shrunken
from axiscope.frontends.huggingface.architecture import GPT2_NAMES, Architecture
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
    """Heads stay, and what divided among `devices`, or any factor, still does. Equal layers are cut to `layers`."""
    layers = min(layers, model.layers) if layers and len(set(model.windows)) == 1 else model.layers
    modulus = DEFAULT_DEVICES if devices == 1 else devices

    def smaller(size: int, least: int) -> int:
        least = max(least, modulus)
        return min(size, least + (size - least) % modulus)

    def common_factors(head_size: int) -> list[int]:
        return [math.gcd(heads * head_size, modulus) for heads in (model.heads, model.kv_heads)]

    sizes = itertools.chain(range(4, model.head_size, 2), [model.head_size])
    head_size = next(size for size in sizes if common_factors(size) == common_factors(model.head_size))
    is_square = model.hidden == model.heads * model.head_size
    hidden = model.heads * head_size if is_square else smaller(model.hidden, 64)
    ffn, vocabulary = smaller(model.ffn, 96), smaller(model.vocabulary, 256)
    batch, seq = smaller(dims["batch"], 1) * microbatches, smaller(dims["seq"], 16)

    small = {key: value for key, value in config.items() if key not in (*ROTARY_KEYS, "pad_token_id")}
    small = {key: value for key, value in small.items() if _is_json(value)}
    if model.family == "gpt2":
        small = {key: value for key, value in small.items() if key not in GPT2_NAMES}
        small |= {"n_embd": hidden, "n_inner": ffn, "n_layer": layers, "n_head": model.heads}
        small["n_positions"] = smaller(model.positions, max(seq, 128))
    else:
        head_size += head_size % 2  # all of it turns now
        small |= {"hidden_size": hidden, "intermediate_size": ffn, "head_dim": head_size}
        if layers < model.layers:
            small |= {"num_hidden_layers": layers} | {
                key: small[key][:layers] for key in ["layer_types"] if small.get(key)
            }
    if window := max(window or 0 for window in model.windows):
        small["sliding_window"] = max(window * seq // dims["seq"], 1)
    kept = f"the same {layers} layers and" if layers == model.layers else f"{layers} of the layers, the same"
    message = (
        f"This is a shrunken model with seeded random weights. It has {kept} {model.heads} "
        f"heads, and sizes that divide among {modulus} devices as before: hidden {hidden}, MLP {ffn}, "
        f"vocabulary {vocabulary}, batch {batch} and {seq} tokens."
    )
    return {
        "program": {"config": small | {"vocab_size": vocabulary}},
        "dims": {"batch": batch, "seq": seq},
        "message": message,
    }


def _is_json(value: Any) -> bool:
    """Python writes `Infinity` into configs, and a browser cannot read a plan that repeats it."""
    try:
        json.dumps(value, allow_nan=False)
    except (ValueError, TypeError, RecursionError):
        return False
    return True
