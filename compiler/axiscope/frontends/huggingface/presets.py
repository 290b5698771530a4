"""The usual ways to shard a decoder, as ordinary meshes and rules."""

import math
from typing import Any, NamedTuple

from axiscope.documents.plans import Preset
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.modules import HEAD, modules_of

DEFAULT_DEVICES = 8


class _Scheme(NamedTuple):
    axis: str
    title: str
    lesson: str


_SCHEMES = {
    "data": _Scheme("dp", "data", "Each device has all the weights and a share of the batch, and sends nothing."),
    "tensor": _Scheme("tp", "tensor", "Heads, the MLP's width and the vocabulary are split: two all-reduces a layer."),
    "sequence": _Scheme(
        "tp",
        "sequence",
        "As tensor parallel, with the tokens split between blocks: each all-reduce becomes a reduce-scatter and an "
        "all-gather.",
    ),
    "fully_sharded": _Scheme(
        "fsdp", "fully sharded", "The batch and the weights are split, and each weight is gathered where it is used."
    ),
}
_MIXES = (
    ("data", "tensor"),
    ("data", "sequence"),
    ("fully_sharded", "tensor"),
    ("fully_sharded", "sequence"),
    ("data", "fully_sharded"),
)


def list_presets(architecture: Architecture, devices: int, batch: int, devices_per_node: int) -> list[Preset]:
    """A mix is left out if the number of devices has no factor that suits its inner axis."""
    devices = DEFAULT_DEVICES if devices == 1 else devices
    grids = [{name: devices} for name in _SCHEMES]
    for outer, inner in _MIXES:
        # Tensor parallelism waits for two all-reduces in every layer, so each of its groups has to lie in one node.
        is_confined = _SCHEMES[inner].axis == "tp" and devices > devices_per_node
        sizes = [size for size in range(2, devices) if devices % size == 0]
        if sizes := [size for size in sizes if devices_per_node % size == 0 or not is_confined]:
            size = next((size for size in sizes if size * size >= devices), sizes[-1])
            grids.append({outer: devices // size, inner: size})
    return [_preset(architecture, grid, batch, devices_per_node) for grid in grids]


def _preset(architecture: Architecture, grid: dict[str, int], batch: int, devices_per_node: int) -> Preset:
    columns = [scheme_rules(architecture, name) for name in grid]
    if "data" in grid and "fully_sharded" in grid:
        # Two mesh axes share a tensor axis only where one rule names both.
        columns[0] = batch_rules(architecture)
    lessons = [f"On {_SCHEMES[name].axis}: " * (len(grid) > 1) + _SCHEMES[name].lesson for name in grid]
    sharers = math.prod(size for name, size in grid.items() if name in ("data", "fully_sharded"))
    if batch < sharers:
        lessons.append(f"A batch of {batch} is too small to split {sharers} ways: set `batch` to {sharers} or more.")
    if any(_SCHEMES[name].axis == "tp" and size > devices_per_node for name, size in grid.items()):
        lessons.append(
            f"Here `tp` spans nodes of {devices_per_node} devices, which is slow. A mix keeps it within one."
        )
    return {
        "name": "_".join(grid),
        "title": f"{' × '.join(_SCHEMES[name].title for name in grid)} parallel".capitalize(),
        "lesson": " ".join(lessons),
        "mesh": [[_SCHEMES[name].axis, size] for name, size in grid.items()],
        "shard": joined(columns),
        "parallel": {_SCHEMES[name].axis: size for name, size in grid.items()}
        | ({"sequence": True} if "sequence" in grid else {}),
    }


def degrees_of(
    architecture: Architecture, mesh: list[tuple[str, int]], rules: list[tuple[str, str]]
) -> dict[str, Any] | None:
    """The `parallel` of the preset that has this mesh and these rules, if one does."""
    if math.prod(size for _, size in mesh) == 1:
        return {}
    for names in (*((name,) for name in _SCHEMES), *_MIXES):
        if [_SCHEMES[name].axis for name in names] == [axis for axis, _ in mesh]:
            preset = _preset(architecture, {name: size for name, (_, size) in zip(names, mesh, strict=True)}, 1, 1)
            if preset["shard"] == list(map(list, rules)):
                return preset["parallel"]
    return None


def joined(columns: list[dict[str, str]]) -> list[list[str]]:
    """Rules for a mesh, from those for each of its axes."""
    patterns = dict.fromkeys(pattern for column in columns for pattern in column)
    return [[pattern, ", ".join(column.get(pattern, "?") for column in columns)] for pattern in patterns]


def batch_rules(architecture: Architecture) -> dict[str, str]:
    """The second keeps the batch split where the embedding is split too."""
    return {"input_ids": "S[0]", f"*.{modules_of(architecture).embedding}.output": "S[0]"}


def scheme_rules(architecture: Architecture, scheme: str) -> dict[str, str]:
    """For one mesh axis."""
    if scheme == "data":
        return {"input_ids": "S[0]"}
    modules = modules_of(architecture)
    outputs, inputs = f"S[{modules.output_axis}]", f"S[{1 - modules.output_axis}]"
    widening, narrowing = ([f"*.{name}.weight" for name in names] for names in _projections(architecture))
    by_outputs, by_inputs = f"S[{modules.expert_output_axis}]", f"S[{3 - modules.expert_output_axis}]"
    stacked = ("*.experts.gate_up_proj", "*.experts.down_proj") if architecture.experts else ()
    tables = [f"*.{modules.embedding}.weight", *([] if architecture.is_tied else [HEAD])]
    tables += ["*.embed_tokens_per_layer.weight"] if architecture.layer_input_size else []
    if scheme == "fully_sharded":
        widening += [f"*.{name}.weight" for name in _unsplit_projections(architecture)]
        # These are the axes that tensor parallelism leaves whole, so that the two mix.
        weights = dict.fromkeys(widening, inputs) | dict.fromkeys(narrowing, outputs) | dict.fromkeys(tables, "S[1]")
        experts = dict(zip((*stacked, "*.matrices"), (by_inputs, by_outputs, "R"), strict=True)) if stacked else {}
        return batch_rules(architecture) | weights | {"*.matrix": "R"} | experts
    weights = dict.fromkeys(widening, outputs) | dict.fromkeys(narrowing, inputs) | dict.fromkeys(tables, "S[0]")
    weights |= dict(zip(stacked, (by_outputs, by_inputs), strict=False))
    if scheme == "tensor":
        return weights
    # Left alone, long sequences would keep their split through the blocks, since the weights are cheaper to gather.
    whole = ["input_ids", *(f"*.{name}.output" for name in modules.norms if name)]
    if (latent := architecture.latent) and latent.query_rank:  # the tokens are gathered where they are narrowest
        whole[1:2] = "*.q_a_layernorm.output", "*.kv_a_layernorm.output", "*.key_rotated"
    whole += ["*.routes", "*.route_weights", "*.experts.dispatched", "*.experts.received"] if stacked else []
    whole += ["*.shared_opening"] if modules.shared_expert_gate and _has_shared_expert(architecture) else []
    inside = dict.fromkeys(["*.merged_heads", *(["*.activated"] if _has_mlp(architecture) else [])], "S[2]")
    if architecture.qk_norm == "all":  # or else the heads would be exchanged for tokens, to norm them and back
        inside |= dict.fromkeys(["*.q_norm.output", "*.k_norm.output", "*.v_proj.output"], "S[2]")
    inside |= {"*.experts.gated": "S[3]"} if stacked else {}
    return weights | {"*.residual": "S[1]"} | dict.fromkeys(whole, "R") | inside


def _has_shared_expert(architecture: Architecture) -> bool:
    return bool(architecture.experts and architecture.experts.shared_width)


def _has_mlp(architecture: Architecture) -> bool:
    return _has_shared_expert(architecture) or any(layer.ffn for layer in architecture.stack)


def _projections(architecture: Architecture) -> tuple[list[str], list[str]]:
    """Those that the model has, of the ones that are split by their outputs and by their inputs."""
    modules, latent, blocks = modules_of(architecture), architecture.latent, 1 + _has_mlp(architecture)
    absent = {"q_proj" if latent.query_rank else "q_b_proj"} if latent else set()
    if all(layer.keys_are_values or layer.borrows_keys for layer in architecture.stack):
        absent.add("v_proj")
    widening = [name for names in modules.widening[:blocks] for name in names if name not in absent]
    return widening, list(modules.narrowing[:blocks])


def _unsplit_projections(architecture: Architecture) -> list[str]:
    """The small ones, of which tensor parallelism gives every device a copy."""
    names = []
    if latent := architecture.latent:
        names += ["kv_a_proj_with_mqa", *(["q_a_proj"] if latent.query_rank else [])]
    if architecture.experts:
        names.append("router.proj" if architecture.traits.has_experts_beside_mlp else modules_of(architecture).router)
    if architecture.layer_input_size:
        names += ["per_layer_model_projection", "per_layer_input_gate", "per_layer_projection"]
    return names
