"""Reads from a config what differs from layer to layer: what each sees, its heads, and whether it has experts."""

from typing import Any

from axiscope.frontends.huggingface.architecture import MAX_HEAD_SIZE, MAX_LAYERS, Latent, Layer
from axiscope.frontends.huggingface.config import Config
from axiscope.frontends.huggingface.families import Family

FULL, SLIDING, CHUNKED = "full_attention", "sliding_attention", "chunked_attention"


def read_stack(config: Config, family: Family, latent: Latent | None, seq: int) -> tuple[Layer, ...]:
    """A window or a chunk that holds all `seq` tokens is left out."""
    count = config.size("num_hidden_layers", most=MAX_LAYERS)
    turns, reach = _turns(config, count), _reach(config, family, seq)
    kinds = _kinds(config, family, reach, turns)
    first_borrower = count - config.size("num_kv_shared_layers", 0, least=0, most=count - 1)
    if not set(kinds[first_borrower:]) <= set(kinds[:first_borrower]):
        raise config.refusal("num_kv_shared_layers", "Each of those layers needs an earlier one of its kind")
    stack, exceptions = [], _exceptions(config, kinds)
    for number, (kind, has_experts) in enumerate(zip(kinds, _have_experts(config, family, count), strict=True)):
        kv_heads, head_size = _heads(exceptions.get(number, config), latent)
        borrows, limit = number >= first_borrower, reach[kind] if reach.get(kind, seq) < seq else None
        ffn = config.size("intermediate_size") if family.has_experts_beside_mlp or not has_experts else 0
        stack.append(
            Layer(
                kv_heads=kv_heads,
                head_size=head_size,
                scale=_scale(config, head_size),
                ffn=2 * ffn if borrows and config.flag("use_double_wide_mlp") else ffn,
                kind=kind,
                window=limit if kind == SLIDING else None,
                chunk=limit if kind == CHUNKED else None,
                rotary=(kind if family.rotary_by_kind else "") if turns[number] else None,
                has_experts=has_experts,
                keys_are_values=kind == FULL and config.flag("attention_k_eq_v"),
                borrows_keys=borrows,
            )
        )
    if len({(layer.kind, layer.kv_heads, layer.head_size) for layer in stack}) > len(set(kinds)):
        raise config.refusal("per_layer_config", "Layers of one kind must have equal heads")
    return tuple(stack)


def _turns(config: Config, count: int) -> list[bool]:
    """Which layers have a rotary embedding. Despite its name, `no_rope_layers` has a 1 for those."""
    if listed := config.numbers("no_rope_layers"):
        if len(listed) < count:
            raise config.refusal("no_rope_layers", f"It must list the {count} layers")
        return list(map(bool, listed[:count]))
    interval = config.size("no_rope_layer_interval", count + 1)
    return [(layer + 1) % interval != 0 for layer in range(count)]


def _reach(config: Config, family: Family, seq: int) -> dict[str, int]:
    """How far each kind of layer sees, for the kinds that are in use and do not see everything."""
    keys = {CHUNKED: "attention_chunk_size"} | (
        {SLIDING: "sliding_window"} if config.flag("use_sliding_window") else {}
    )
    reach = {kind: config.size(key, most=2**40) for kind, key in keys.items() if config.get(key) is not None}
    if not family.slides and reach.pop(SLIDING, seq) < seq:
        advice = ". With one, the `model_type` is mistral" if config.get("model_type") == "llama" else ""
        raise config.refusal("sliding_window", f"transformers' {config.get('model_type')} has no window{advice}")
    return reach


def _kinds(config: Config, family: Family, reach: dict[str, int], turns: list[bool]) -> list[str]:
    def usual_kind(layer: int) -> str:
        if SLIDING in reach and family.slides and family.slides(config, layer):
            return SLIDING
        return CHUNKED if CHUNKED in reach and turns[layer] else FULL

    usual = [usual_kind(layer) for layer in range(len(turns))]
    kinds = config.get("layer_types", usual)
    if not isinstance(kinds, list) or len(kinds) != len(usual):
        raise config.refusal("layer_types", f"It must list the {len(usual)} layers")
    if any(kind not in (FULL, *reach) for kind in kinds):
        raise config.refusal("layer_types", f"A layer is {FULL} or, if its size is in use, {SLIDING} or {CHUNKED}")
    if kinds != usual and "layer_types" not in family.defaults:
        raise config.refusal("layer_types", f"transformers' {config.get('model_type')} has no such choice")
    # Gemma 4's last layer sees everything, whatever the list says.
    return [*kinds[:-1], FULL] if "global_head_dim" in family.defaults else kinds


def _exceptions(config: Config, kinds: list[str]) -> dict[int, Config]:
    """The configs of the layers that have heads of their own."""
    if config.get("global_head_dim") is None:
        return {}
    if config.get("per_layer_config") is None:
        own: dict[str, Any] = {"head_dim": config.get("global_head_dim")}
        names = {"head_dim": "global_head_dim"}
        if config.flag("attention_k_eq_v") and (heads := config.get("num_global_key_value_heads")) is not None:
            own["num_key_value_heads"], names["num_key_value_heads"] = heads, "num_global_key_value_heads"
        of_full = Config({**config.values, **own}, config.prefix, names)
        return {number: of_full for number, kind in enumerate(kinds) if kind == FULL}
    listed, found = config.inner("per_layer_config"), {}
    for key in listed.values:
        own, number = listed.section(key), str(key)
        if not (number.isascii() and number.isdigit() and len(number) < 9 and int(number) < len(kinds)):
            raise listed.refusal(key, "Its key must be the number of a layer")
        if not own.keys() <= {"head_dim", "num_key_value_heads"}:
            raise listed.refusal(key, "Only `head_dim` and `num_key_value_heads` may differ among layers")
        found[int(number)] = Config({**config.values, **own}, f"{listed.prefix}{key}.")
    return found


def _heads(config: Config, latent: Latent | None) -> tuple[int, int]:
    heads = config.size("num_attention_heads")
    if latent:
        return heads, latent.plain_size + latent.rotary_size
    if heads % (kv_heads := config.size("num_key_value_heads", heads)):
        raise config.refusal("num_key_value_heads", f"It must divide `num_attention_heads`, which is {heads}")
    return kv_heads, config.size("head_dim", config.size("hidden_size") // heads, most=MAX_HEAD_SIZE)


def _scale(config: Config, head_size: int) -> float:
    return config.number("attention_multiplier", config.number("query_pre_attn_scalar", head_size) ** -0.5)


def _have_experts(config: Config, family: Family, count: int) -> list[bool]:
    if "num_local_experts" not in family.defaults or not config.flag("enable_moe_block"):
        return [False] * count
    if not config.size("num_local_experts", least=0):
        return [False] * count
    if config.get("moe_layers") is not None:
        listed = set(config.numbers("moe_layers"))
        return [layer in listed for layer in range(count)]
    first, step = config.size("first_k_dense_replace", least=0), config.size("decoder_sparse_step")
    dense = set(config.numbers("mlp_only_layers"))
    return [layer >= first and (layer + 1) % step == 0 and layer not in dense for layer in range(count)]
