"""The frequencies of rotary position embeddings, in float32 and in transformers' order of operations."""

import math
from typing import NamedTuple

import numpy as np

from axiscope.frontends.huggingface.config import Config, is_positive
from axiscope.frontends.huggingface.families import Family
from axiscope.ir.types import Array

_KINDS = ("default", "linear", "dynamic", "llama3", "yarn", "longrope", "proportional")
_CONTEXT = "original_max_position_embeddings"
_SHARE = "partial_rotary_factor"
ROTARY_KEYS = ("rope_scaling", "rope_parameters", "rope_theta", "rotary_dim", _SHARE)


class Rotary(NamedTuple):
    frequencies: Array  # one for each pair of features that turns
    amplitude: float = 1.0  # multiplies the sines and cosines
    score_factor: float = 1.0  # what latent attention's scores gain from `mscale_all_dim`


def read_rotary(config: Config, family: Family, layer_kind: str, head_size: int, seq: int) -> Rotary:
    """From `rope_scaling` and `rope_theta`, as transformers 4 writes them, or from `rope_parameters`."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    if family.rotary_by_kind:
        rope = _of_layer_kind(config, family, layer_kind)
    else:
        outer = {name: config.values[name] for name in ("rope_theta", _SHARE) if config.get(name) is not None}
        outer = ({_SHARE: config.size("rotary_dim") / head_size} if config.get("rotary_dim") else {}) | outer
        # The original context is the one key whose outer value wins.
        context = {_CONTEXT: config.size(_CONTEXT)} if config.get(_CONTEXT) is not None else {}
        given = config.section(key) if config.get(key) is not None else family.defaults.get(key, {})
        rope = Config(outer | given | context, config.prefix + (f"{key}." if config.get(key) else ""))
    for name, value in rope.values.items():
        # Text has the same position in each of a multimodal embedding's sections.
        is_multimodal = name.startswith("mrope") and "mrope_section" not in family.defaults
        if isinstance(value, dict) or is_multimodal or name in ("short_mscale", "long_mscale"):
            raise rope.refusal(name, "Axiscope does not implement that")

    kind_key = "rope_type" if "rope_type" in rope.values else "type"
    is_renamed = config.get("model_type") == "phi3" and rope.get(kind_key) in ("su", "yarn")
    kind = "longrope" if is_renamed else rope.choice(kind_key, _KINDS, None if rope.get("factor") else "default")
    share, is_whole = rope.number(_SHARE, 1.0), kind == "proportional"
    if share > 1 or (share < 1 and not is_whole and _SHARE not in family.defaults):
        raise rope.refusal(_SHARE, f"It is at most 1, and transformers' {config.get('model_type')} takes no less")
    width = head_size if is_whole else int(head_size * share)
    if not width or (width % 2 and (share == 1 or kind != "default")):
        culprit = rope.refusal if share < 1 else config.refusal
        raise culprit(_SHARE if share < 1 else "head_dim", f"Rotary cannot pair {width} features")

    theta, positions = rope.number("rope_theta", 10_000.0), config.size("max_position_embeddings", most=2**40)
    with np.errstate(all="ignore"):
        if kind == "dynamic":
            growth = np.float64(1 + rope.number("factor") * max(seq / positions - 1, 0))
            theta *= growth ** (width / max(width - 2, 1))
        exponents = np.arange(0, width, 2, dtype=np.float32) / width
        periods = (theta ** exponents.astype(np.float64)).astype(np.float32)
        if is_whole:
            periods[int(share * width // 2) :] = np.inf
        rotary = _scaled(kind, rope, periods, positions, seq)
    if not np.isfinite(rotary.frequencies).all():
        raise config.refusal(key, "That gives frequencies that are not finite")
    if kind != "default" and rope.get("mscale_all_dim"):
        return rotary._replace(score_factor=_magnitude(rope.number("factor"), rope.number("mscale_all_dim")) ** 2)
    return rotary


def _of_layer_kind(config: Config, family: Family, kind: str) -> Config:
    """An older config's `rope_scaling` is for the layers without a window."""
    is_given = config.get("rope_parameters") is not None
    kinds = config.section("rope_parameters") if is_given else family.defaults.get("rope_parameters", {})
    by_kind = Config(kinds, f"{config.prefix}rope_parameters.")
    for name in kinds:
        if name not in family.rotary_by_kind:
            raise by_kind.refusal(name, f"This model has a section for each of {', '.join(family.rotary_by_kind)}")
    base = family.rotary_by_kind[kind]
    scaling = config.section("rope_scaling") if kind == "full_attention" else {}
    given = by_kind.section(kind) | scaling
    # transformers looks for `truncate` outside the sections, and so never finds it.
    values = {"rope_theta": config.number(base) if base else None} | given | {"truncate": True}
    if scaling and not is_given:
        values = {"rope_type": "default"} | values  # there it stands before an older `type`
    rope = Config(values, f"{config.prefix}rope_scaling." if scaling else f"{by_kind.prefix}{kind}.")
    if rope.get("type", rope.get("rope_type")) != rope.get("rope_type", rope.get("type")):
        raise rope.refusal("type", "transformers passes over it in this model. Name it `rope_type`")
    rope.number("rope_theta")
    return rope


def _magnitude(factor: float, slope: float = 1) -> float:
    return 1 + 0.1 * slope * math.log(max(factor, 1))


def _scaled(kind: str, rope: Config, periods: Array, positions: int, seq: int) -> Rotary:
    plain = 1 / periods
    if kind in ("default", "dynamic"):
        return Rotary(plain)
    if kind in ("linear", "proportional"):
        return Rotary(plain / rope.number("factor", 1.0 if kind == "proportional" else None))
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
    pairs, theta = len(periods), rope.number("rope_theta", 10_000.0)
    if theta <= 1:
        raise rope.refusal("rope_theta", "With yarn it must be more than 1")
    turns = rope.number("beta_fast", 32), rope.number("beta_slow", 1)
    first, last = (pairs * math.log(context / (2 * math.pi * count), theta) for count in turns)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    kept = 1 - np.clip((np.arange(pairs, dtype=np.float32) - first) / (last - first or 0.001), 0, 1)
    usual = _magnitude(factor)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        usual = _magnitude(factor, rope.number("mscale")) / _magnitude(factor, rope.number("mscale_all_dim"))
    amplitude = rope.number("attention_factor", usual)
    return Rotary(1 / (factor * periods) * (1 - kept) + 1 / periods * kept, amplitude)
