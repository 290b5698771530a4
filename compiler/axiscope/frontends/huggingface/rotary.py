"""The frequencies of rotary position embeddings, in float32 and in transformers' order of operations."""

import math
from typing import NamedTuple

import numpy as np

from axiscope.frontends.huggingface.config import Config, is_positive
from axiscope.ir.types import Array

_KINDS = ("default", "linear", "llama3", "yarn", "longrope")
_CONTEXT = "original_max_position_embeddings"
ROTARY_KEYS = ("rope_scaling", "rope_parameters", "rope_theta", "partial_rotary_factor")


class Rotary(NamedTuple):
    frequencies: Array  # one for each pair of features that turns
    amplitude: float = 1.0  # multiplies the sines and cosines


def read_rotary(config: Config, head_size: int, seq: int) -> Rotary:
    """From `rope_scaling` and `rope_theta`, as transformers 4 writes them, or from `rope_parameters`."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    outer = {name: config.values[name] for name in ("rope_theta", "partial_rotary_factor") if name in config.values}
    # The original context is the one key whose outer value wins.
    context = {_CONTEXT: config.size(_CONTEXT)} if config.get(_CONTEXT) is not None else {}
    rope = Config(outer | config.section(key) | context, f"{key}." if config.get(key) else "")
    for name, value in rope.values.items():
        if isinstance(value, dict) or name.startswith("mrope") or name in ("short_mscale", "long_mscale"):
            raise rope.refusal(name, "Axiscope does not implement that")

    is_phi = config.get("model_type") == "phi3"
    kind_key = "rope_type" if "rope_type" in rope.values else "type"
    is_renamed = is_phi and rope.get(kind_key) in ("su", "yarn")
    kind = "longrope" if is_renamed else rope.choice(kind_key, _KINDS, None if rope.get("factor") else "default")
    share = rope.number("partial_rotary_factor", 1.0)
    if share > 1 or (share < 1 and not is_phi):
        raise rope.refusal("partial_rotary_factor", "It is at most 1, and only phi3 takes less")
    width = int(head_size * share)
    if width % 2 or not width:
        culprit = rope.refusal if share < 1 else config.refusal
        raise culprit("partial_rotary_factor" if share < 1 else "head_dim", f"Rotary cannot pair {width} features")

    theta = rope.number("rope_theta", 10_000.0)
    with np.errstate(all="ignore"):
        exponents = np.arange(0, width, 2, dtype=np.float32) / width
        periods = (theta ** exponents.astype(np.float64)).astype(np.float32)
        rotary = _scaled(kind, rope, periods, config.size("max_position_embeddings", most=2**40), seq)
    if not np.isfinite(rotary.frequencies).all():
        raise config.refusal(key, "That gives frequencies that are not finite")
    return rotary


def _scaled(kind: str, rope: Config, periods: Array, positions: int, seq: int) -> Rotary:
    plain = 1 / periods
    if kind == "default":
        return Rotary(plain)
    if kind == "linear":
        return Rotary(plain / rope.number("factor"))
    context = rope.size(_CONTEXT, positions, least=2, most=2**40)
    if kind == "llama3":
        factor, low, high = map(rope.number, ("factor", "low_freq_factor", "high_freq_factor"))
        if high < low:
            raise rope.refusal("high_freq_factor", "It must be at least `low_freq_factor`")
        wavelengths = 2 * math.pi / plain
        blend = np.clip((context / wavelengths - low) / (high - low), 0, 1)
        return Rotary((1 - blend) * plain / factor + blend * plain)
    factor = rope.number("factor", positions / context)
    if kind == "yarn":
        return _yarn(rope, periods, factor, context)
    key = "long_factor" if seq > context else "short_factor"
    factors = rope.get(key)
    if not isinstance(factors, list) or len(factors) != len(periods) or not all(map(is_positive, factors)):
        raise rope.refusal(key, f"It must list {len(periods)} positive numbers")
    amplitude = math.sqrt(1 + math.log(max(factor, 1)) / math.log(context))
    return Rotary(1 / (np.array(factors, np.float32) * periods), rope.number("attention_factor", amplitude))


def _yarn(rope: Config, periods: Array, factor: float, context: int) -> Rotary:
    """Pairs that turn often in the original context stay, those that turn rarely slow down, and a ramp joins them."""
    for key in ("mscale", "mscale_all_dim"):
        if rope.get(key):
            raise rope.refusal(key, "Axiscope does not implement that")
    pairs, theta = len(periods), rope.number("rope_theta", 10_000.0)
    if theta <= 1:
        raise rope.refusal("rope_theta", "With yarn it must be more than 1")
    turns = rope.number("beta_fast", 32), rope.number("beta_slow", 1)
    first, last = (pairs * math.log(context / (2 * math.pi * count), theta) for count in turns)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    kept = 1 - np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001), 0, 1)
    amplitude = rope.number("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    return Rotary(1 / (factor * periods) * (1 - kept) + 1 / periods * kept, amplitude)
