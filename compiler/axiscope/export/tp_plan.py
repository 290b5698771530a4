"""A language model's plan as a transformers `tp_plan`, where one says the same.

Its styles work on local tensors with the model's own code. So a block is either whole or Megatron's, with
equally many whole heads on each device, and the only collectives are the all-reduces that end the blocks.
"""

from axiscope.export.blocks import blocks_of, chunks, even_chunks
from axiscope.export.subject import Subject
from axiscope.export.text import quoted
from axiscope.ir.graph import Node
from axiscope.ir.layers import family_of

# The axis that each style splits, by the last part of the module's name.
_STYLES = {
    **dict.fromkeys(("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj"), (0, "colwise")),
    **dict.fromkeys(("o_proj", "down_proj"), (1, "rowwise")),
    "embed_tokens": (0, "embedding_rowwise"),
    "lm_head": (0, "colwise_gather_output"),
    # The model's code slices these at the whole model's sizes, so no style keeps their results split.
    **dict.fromkeys(("qkv_proj", "gate_up_proj"), (None, "")),
}
_WHOLE = "replicate"  # a module that is left out would keep the model's default style


class _MisfitError(Exception):
    """Its text says why."""


def tp_plan(subject: Subject) -> tuple[str, list[str]]:
    """The code that defines `TP_PLAN`, which is empty if the plan fits none, and notes."""
    try:
        styles = _styles(subject)
        _check_collectives(subject, styles)
    except _MisfitError as misfit:
        return "", [f"There is no `TP_PLAN` for transformers, because {misfit}."]
    rows = "".join(f"    {quoted(module)}: {quoted(style)},\n" for module, style in styles.items())
    config = f"DistributedConfig(tp_size={subject.meshes[0].size}, tp_plan=TP_PLAN)"
    code = f"# For transformers: from_pretrained(..., distributed_config={config})\nTP_PLAN = {{\n{rows}}}\n\n"
    gathers = "`TP_PLAN` gathers the logits, which `generate` needs, whether or not the plan does."
    return code, [gathers] * (styles["lm_head"] != _WHOLE)


def split_modules(subject: Subject) -> set[str]:
    """The last names of the modules that its `TP_PLAN` splits, or none if it has none."""
    try:
        styles = _styles(subject)
        _check_collectives(subject, styles)
    except _MisfitError:
        return set()
    return {module.rpartition(".")[2] for module, style in styles.items() if style != _WHOLE}


def _styles(subject: Subject) -> dict[str, str]:
    graph, mesh = subject.program.graph, subject.meshes[0]
    if "model.embed_tokens.weight" not in graph.by_name:
        raise _MisfitError("it cannot split GPT-2's Conv1D layers")
    if max(mesh.shape) < mesh.size or mesh.size == 1:
        raise _MisfitError("it needs exactly one mesh axis of several devices")
    styles: dict[str, str] = {}
    for node in (*graph.with_role("input"), *graph.with_role("weight")):
        for name in (node.name, *node.aliases):
            module, _, role = name.rpartition(".")
            axis, style = _STYLES.get(module.rpartition(".")[2], (None, None))
            split = _split_axis(subject, node)
            if split not in (None, axis) and (role != "bias" or split != 0):
                raise _MisfitError(f"it cannot split axis {split} of `{name}`")
            if style is not None and role == "weight":
                style = _WHOLE if split is None else style
                if styles.setdefault(family_of(module), style) != style:
                    raise _MisfitError(f"the layers split `{family_of(name)}` differently")
    return styles


def _split_axis(subject: Subject, node: Node) -> int | None:
    """Refuses a cut that is not transformers'."""
    tensor = subject.partition.program.placed[node].tensor
    for position, shard in tensor.shards:
        cut = even_chunks if node.name.endswith("_heads") else chunks
        if blocks_of(tensor, (position,)) != cut(node.type.shape[shard.axis], [tensor.mesh.size]):
            raise _MisfitError(f"it cuts equal, contiguous shares, and the plan cuts `{node.name}` otherwise")
        return shard.axis
    return None


def _check_collectives(subject: Subject, styles: dict[str, str]) -> None:
    split = {_block_of(module) for module, style in styles.items() if style != _WHOLE}
    for module, style in styles.items():
        if style == _WHOLE and _block_of(module) in split:
            raise _MisfitError(f"only some of the projections in `{_block_of(module)}` are split")
    # What each op computes is compared, since an annotation can split an activation at no cost.
    for step in subject.partition.program.steps:
        node, module = step.node, family_of(".".join(step.node.scope))
        if step.exchange and step.exchange.kind != "slice":
            ends_block = step.exchange.kind == "all_reduce" and styles.get(module) in ("rowwise", "embedding_rowwise")
            if not (ends_block or (node.name == "logits" and step.exchange.kind == "all_gather")):
                raise _MisfitError(f"it cannot make the {step.exchange.kind} of `{node.name}`")
        elif node.name.endswith("_heads") and _split_axis(subject, node) not in (None, 2):
            raise _MisfitError(f"the plan does not split `{node.name}` by heads")
        elif step.tensor.shards and _block_of(module) not in split:
            raise _MisfitError(f"it cannot split `{node.name}`")


def _block_of(module: str) -> str:
    """`model.layers.*.mlp` for anything inside it. The embedding and the head are blocks of their own."""
    return ".".join(module.split(".")[:4])
