"""A language model's plan as a function of PyTorch's own parallel styles and `fully_shard`, where those can say it."""

from collections.abc import Iterator, Mapping
from string import Template
from typing import Any

from axiscope.export.subject import Subject
from axiscope.export.tp_plan import split_modules
from axiscope.frontends.huggingface import Model
from axiscope.frontends.huggingface.architecture import Architecture

# Their blocks are made of plain linear layers, and their code takes its number of heads from the tensors.
_WITH_STYLES = ("llama", "mistral", "qwen2", "qwen3", "granite", "gemma2", "gemma3_text")
_EVERY_BLOCK = frozenset({"embed_tokens", "q_proj", "up_proj", "lm_head"})
IMPORTS = "from torch.distributed.fsdp import fully_shard\nfrom torch.distributed.tensor import parallel\n"
_FUNCTION = Template('''\
def parallelize(model, mesh=None, *, gather_logits=True, **fsdp_options):
    """Split a transformers causal language model in place, before its optimizer is made. Every rank calls this.

    `mesh` has the plan's shape, and by default its ranks. Ranks that differ only along `tp` take the same sequences.
    Without `gather_logits`, run both passes in `parallel.loss_parallel()`. Other options go to `fully_shard`.
    """
    mesh = meshes()[0] if mesh is None else mesh
    if [size for size in mesh.shape if size > 1] != $shape:
        raise ValueError(f"The plan's mesh has the shape $shape, and this one {list(mesh.shape)}.")
    if "tp" in (mesh.mesh_dim_names or ())[:-1] and mesh["tp"].size() > 1:
        raise ValueError("`tp` must be the mesh's last axis.")
    mesh = DeviceMesh(mesh.device_type, mesh.mesh.reshape($grid), mesh_dim_names=("replicate", "shard", "tp"))
$body
    return model


''')


def parallelize(subject: Subject) -> tuple[str, list[str]]:
    """The code that defines `parallelize`, which is empty if the styles cannot express the plan, and notes."""
    model, degrees, split = subject.program.model, subject.degrees, _EVERY_BLOCK
    assert isinstance(model, Model)
    if degrees is None and (modules := split_modules(subject)):
        degrees, split = {"tp": subject.meshes[0].size}, frozenset(modules)
    if degrees is None:
        return "", ["There is no `parallelize`, because the plan has rules of its own. Apply the tables instead."]
    architecture = model.architecture
    if misfit := next(_misfits(architecture, degrees, split), None):
        return "", [f"There is no `parallelize`, because {misfit}. Apply the tables instead."]
    dp, fsdp, tp = (degrees.get(degree, 1) for degree in ("dp", "fsdp", "tp"))
    is_zero = bool(degrees.get("zero")) and fsdp == 1 < dp
    sequence = tp > 1 and degrees.get("sequence", False) and subject.stands_for != "decode"
    lines = [
        *(_tensor_lines(architecture, split, sequence) if tp > 1 else ()),
        *(_sharding_lines(architecture, dp > 1 and not is_zero, is_zero) if dp * fsdp > 1 else ()),
    ]
    code = _FUNCTION.substitute(
        shape=[size for size in (dp, fsdp, tp) if size > 1],
        grid=f"1, {dp}, {tp}" if is_zero else f"{dp}, {fsdp}, {tp}",
        body="\n".join(f"    {line}" for line in lines),
    )
    notes = {
        "`parallelize` gathers the logits, which the plan never does. For its loss, see `gather_logits`.": tp > 1
        and "lm_head" in split,
        "`fully_shard` sends a layer's weights and gradients together, and the plan lists them one by one.": dp * fsdp
        > 1,
        "Some weights stay plain tensors under `parallelize`, so give the optimizer `foreach=False`.": not split
        >= _EVERY_BLOCK,
        "PyTorch keeps each block's gathered input for the backward pass, so `sequence` saves less memory than in the "
        "plan.": sequence,
        "Unlike the tables, `parallelize` has ZeRO 2. It gathers the weights for each forward pass.": is_zero,
        "`parallelize` leaves out ZeRO, which `fully_shard` does not have beside `fsdp`.": bool(degrees.get("zero"))
        and min(dp, fsdp) > 1,
    }
    return code, [note for note, holds in notes.items() if holds]


def _misfits(model: Architecture, degrees: Mapping[str, Any], split: frozenset[str]) -> Iterator[str]:
    for degree in ("pp", "cp", "ep"):
        if degrees.get(degree, 1) > 1:
            yield f"PyTorch has no style for `{degree}`"
    if not model.traits.causal_class.endswith(("CausalLM", "LMHeadModel")):
        yield f"transformers has no causal language model of {model.family}"
    if (tp := degrees.get("tp", 1)) > 1:
        if model.family not in _WITH_STYLES:
            yield f"PyTorch's styles cannot split the layers of {model.family}"
        if "q_proj" in split and model.stack[0].kv_heads % tp:
            yield f"PyTorch's styles need `tp` to divide the {model.stack[0].kv_heads} KV heads"


def _tensor_lines(model: Architecture, split: frozenset[str], sequence: bool) -> Iterator[str]:
    modules, styles = model.traits.modules, dict[str, str]()
    between = "Shard(1)" if sequence else "Replicate()"
    # Split tokens stay a DTensor, since the model reads the sequence's length from them.
    leaving = "output_layouts=Shard(1), use_local_output=False" if sequence else ""
    layer = "model.layers.*"
    if "embed_tokens" in split:
        styles["model.embed_tokens"] = (
            f"RowwiseParallel({', '.join(filter(None, ['input_layouts=Replicate()', leaving]))})"
        )
    if "q_proj" in split:
        styles[f"{layer}.self_attn"] = (
            f'PrepareModuleInput(\n{" " * 12}input_kwarg_layouts={{"hidden_states": {between}}}, '
            f'desired_input_kwarg_layouts={{"hidden_states": Replicate()}}\n{" " * 8})'
        )
        styles |= {f"{layer}.self_attn.{name}": "ColwiseParallel()" for name in modules.widening[0]}
        for name in ("q_norm", "k_norm") if model.qk_norm else ():  # each rank norms its own heads
            styles[f"{layer}.self_attn.{name}"] = "SequenceParallel(sequence_dim=2, use_local_output=True)"
        styles[f"{layer}.self_attn.o_proj"] = f"RowwiseParallel({leaving})"
    if "up_proj" in split:
        styles[f"{layer}.mlp"] = f"PrepareModuleInput(input_layouts={between}, desired_input_layouts=Replicate())"
        styles |= {f"{layer}.mlp.{name}": "ColwiseParallel(use_local_output=False)" for name in modules.widening[1]}
        styles[f"{layer}.mlp.down_proj"] = f"RowwiseParallel({leaving})"
    norms = [*(f"{layer}.{name}" for name in (*modules.norms[:2], *modules.later_norms) if name), "model.norm"]
    whole = "PrepareModuleInputOutput(**copied)"
    styles |= dict.fromkeys(norms, "SequenceParallel()" if sequence else whole)
    if "lm_head" in split:
        styles["lm_head"] = (
            f"ColwiseParallel(input_layouts={between}, output_layouts=logits, use_local_output=gather_logits)"
        )
        yield "logits = Replicate() if gather_logits else Shard(-1)"
    if not sequence:
        yield "# An optimizer takes plain tensors or DTensors, and not both, so the norms' weights become DTensors too."
        yield 'sides = ("input_layouts", "desired_input_layouts", "output_layouts", "desired_output_layouts")'
        yield "copied = dict.fromkeys(sides, Replicate())"
        yield "for name, module in model.named_modules():"
        yield '    if name.endswith(("layernorm", "model.norm")):'
        yield '        torch.distributed.tensor.distribute_module(module, mesh["tp"])'
    yield "styles = {"
    yield from (f'    "{module}": parallel.{style},' for module, style in styles.items())
    yield "}"
    yield 'parallel.parallelize_module(model, mesh["tp"], styles)'
    if model.is_tied:
        yield "model.lm_head.weight = model.model.embed_tokens.weight"


def _sharding_lines(model: Architecture, has_replicas: bool, keeps_weights: bool) -> Iterator[str]:
    modules = model.traits.modules
    axes = '"replicate", "shard"' if has_replicas else '"shard"'
    yield f'options = {{"mesh": mesh[{axes}], "reshard_after_forward": {not keeps_weights}}} | fsdp_options'
    ends = "" if model.is_tied else f"model.{modules.root}.{modules.embedding}, model.lm_head, "
    yield f"for module in (*model.{modules.root}.{modules.layers}, {ends}model):"
    yield "    fully_shard(module, **options)"
