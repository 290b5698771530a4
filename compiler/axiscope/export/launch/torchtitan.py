"""torchtitan's settings: a recipe in Python, and the command that runs it. Releases up to 0.3 took flags or TOML."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate
from string import Template

from axiscope.errors import AxiscopeError
from axiscope.export.launch.commands import command, on_nodes, torchrun
from axiscope.export.launch.flags import Flags, canonical
from axiscope.export.launch.job import Found, Job, Script
from axiscope.export.launch.shell import arithmetic
from axiscope.export.launch.torchtitan_models import FLAVORS, PACKAGES, Flavor, flavor_of
from axiscope.export.launch.training import copies_on, set_batch, set_learning_rate

_SCHEDULES = {"1f1b": "1F1B", "gpipe": "GPipe", "interleaved": "Interleaved1F1B"}
_READ_SCHEDULES = {theirs.lower(): ours for ours, theirs in _SCHEDULES.items()}
_OTHER_SCHEDULES = dict.fromkeys(("interleavedzerobubble", "zbvzerobubble", "dualpipev"), "zero_bubble")
_OTHER_SCHEDULES["loopedbfs"] = "gpipe"
_REMAT = {"none": None, "selective": "DefaultActivationRematConfig", "full": "FullActivationRematConfig"}
_DTYPES = {"bfloat16": "bfloat16", "float32": "float32"}
_RECIPE = Template("""\
cat > axiscope_recipe.py <<'RECIPE'
import os

from torchtitan.components.data import ConcatThenSplitPackingConfig, GrainDataLoader
from torchtitan.components.data.text_datasets import DATASETS
from torchtitan.components.loss import ChunkedLossWrapper, CrossEntropyLoss
from torchtitan.components.optim import AdamW, Optim, OptimizersContainer
from torchtitan.config import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
${imports}from torchtitan.models.common.config_utils import decoder_vocab_size
from torchtitan.models.$package import build_model_config
from torchtitan.trainer import Trainer
from torchtitan_recipes.data import c4_document_capacity


def job():
    parallelism = ParallelismConfig(
$degrees
    )
    training = TrainingConfig(
$training
    )
    model = build_model_config("$flavor", seq_len=$length, parallelism=parallelism$backend)
    config = Trainer.Config(
        model=model,
        parallelism=parallelism,
        training=training,
        activation_remat=$remat,
        hf_assets_path=os.environ["HF_ASSETS"],
        loss=ChunkedLossWrapper.Config(loss_fn=CrossEntropyLoss.Config(global_vocab_size=decoder_vocab_size(model))),
        optim=Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config(pattern=".*", lr=$rate)])),
        dataloader=GrainDataLoader.Config(
            dataset=ConcatThenSplitPackingConfig(dataset=DATASETS["c4"]),
            max_num_documents=c4_document_capacity(training.num_tokens_per_microbatch_per_dp_rank),
        ),
        checkpointer=None,
    )
$ending
RECIPE

export HF_ASSETS="$${HF_ASSETS:?Set it to the folder with the tokenizer}"
""")
_SETTING = re.compile(r"""\b(\w{1,80})[ \t]*=[ \t]*("[^"\n]*"|'[^'\n]*'|[\w.+-]++(?:[ \t]*(?:\*|//)[ \t]*[\w.]++)*+)""")


def write(job: Job) -> Script:
    layout, flavor, remat = job.layout, flavor_of(job.model), _REMAT[job.workload.recompute]
    imports, ending = _context(job) if layout.cp > 1 else ([], ["return config"])
    imports += [f"from torchtitan.distributed.activation_remat import {remat}"] * bool(remat)
    training = {
        "max_context_length": layout.length,
        "num_tokens_per_microbatch_per_dp_rank": layout.micro_batch * layout.length,
        "num_tokens_per_train_step": layout.batch * layout.length,
        "mixed_precision_param": '"float32"' if job.dtype == "float32" else '"bfloat16"',
        "disable_cuda_graphs": layout.ep > 1,  # the all-to-all waits for the host
    }
    recipe = _RECIPE.substitute(
        imports="".join(f"{line}\n" for line in sorted(imports)),
        package=PACKAGES[job.model.family],
        degrees=_arguments(_degrees(job)),
        training=_arguments(training),
        flavor=flavor.name if flavor else "custom",
        length=layout.length,
        backend=', attn_backend="flex"' * (layout.cp > 1),
        remat=remat and f"{remat}()",
        rate=job.workload.learning_rate,
        ending="\n".join(f"    {line}" for line in ending),
    )
    text = recipe + command(torchrun(job), ["-m torchtitan.train --module axiscope_recipe --config job"])
    return Script(text, [*on_nodes(job.nodes(layout.devices)), *_notes(job)])


def _arguments(values: Mapping[str, object]) -> str:
    return "\n".join(f"        {name}={value}," for name, value in values.items() if value is not None)


def _degrees(job: Job) -> dict[str, object]:
    """ZeRO is full sharding whose weights stay gathered, and for ZeRO 1 whose gradients are reduced once a step."""
    layout = job.layout
    is_zero, has_stages = layout.zero and layout.dp > 1, layout.pp > 1
    return {
        "data_parallel_replicate_degree": 1 if is_zero else layout.dp,
        "data_parallel_shard_degree": layout.dp if is_zero else layout.fsdp,
        "fsdp_reshard_after_forward": '"never"' if is_zero else '"always"' if has_stages and layout.fsdp > 1 else None,
        "fsdp_defer_gradient_reduction": True if layout.fsdp == 1 and layout.zero < 2 and layout.dp > 1 else None,
        "tensor_parallel_degree": layout.tp,
        "enable_sequence_parallel": layout.sequence,
        "context_parallel_degree": 1 if layout.cp == 1 else None,
        "expert_parallel_degree": layout.ep if job.model.experts else None,
        "pipeline_parallel_degree": layout.pp,
        "pipeline_parallel_schedule": f'"{_SCHEDULES[layout.schedule]}"' if has_stages else None,
        "num_pp_microbatches": layout.microbatches if has_stages else None,
        "pipeline_parallel_module_fqns_per_model_part": _stages(job.layers) if has_stages else None,
    }


def _stages(layers: list[int]) -> str:
    stops = list(accumulate(layers))
    parts = [
        f'[f"layers.{{n}}" for n in range({stop - count}, {stop})]' for count, stop in zip(layers, stops, strict=True)
    ]
    parts[0], parts[-1] = f'["tok_embeddings"] + {parts[0]}', f'{parts[-1]} + ["norm", "lm_head"]'
    return "".join(["[\n", *(f"            {part},\n" for part in parts), "        ]"])


def _context(job: Job) -> tuple[list[str], list[str]]:
    """The imports, and the lines that put kernels for split tokens in the model. They come last, as torchtitan's do."""
    gathers = job.layout.context == "gather"
    kinds = ["FlexInnerAttention", *["SlidingWindowFlexInnerAttention"] * (job.model.family == "gpt_oss")]
    kernels = {f"attention.{kind}": f"cp_attention.{'AllGatherKV' if gathers else 'Ulysses'}{kind}" for kind in kinds}
    if job.model.latent:
        kernels["attention.MLAAttention"] = (
            f"cp_mla.{'AllGatherKVMLAFlexAttention' if gathers else 'UlyssesMLAAttention'}"
        )
    imports = [
        "from torchtitan.config.transform import ContextParallelTransform, apply_transforms",
        *["from torchtitan.distributed.context_parallel import HeadTailCPLoadBalancer"] * gathers,
        "from torchtitan.models.common import attention",
        f"from torchtitan.models.common.attention import cp_attention{', cp_mla' * bool(job.model.latent)}",
    ]
    return imports, [
        f"config.parallelism.context_parallel_degree = {job.layout.cp}",
        *["config.parallelism.context_parallel_load_balancer = HeadTailCPLoadBalancer.Config()"] * gathers,
        "kernels = {",
        *(f"    {plain}: {split}," for plain, split in kernels.items()),
        "}",
        "return apply_transforms(config, [ContextParallelTransform(inner_attention_map=kernels)])",
    ]


def _notes(job: Job) -> list[str]:
    layout = job.layout
    notes = {
        "It writes a recipe and trains on C4. Set `HF_ASSETS` to the folder with the model's tokenizer.": True,
        f"torchtitan has no flavor of these sizes. Add one named `custom` to `torchtitan.models."
        f"{PACKAGES[job.model.family]}.MODEL_FLAVORS`.": not flavor_of(job.model),
        "It needs more memory than the plan says: a stage keeps its weights gathered and its gradients whole until its "
        f"last microbatch. To see how much, plan `dp` = {layout.dp * layout.fsdp:,} with `zero` = 1.": layout.pp > 1
        and layout.fsdp > 1,
        "ZeRO 2 gathers the weights again for each microbatch here, and the plan does so once a step.": layout.zero == 2
        and layout.microbatches > 1,
        "torchtitan also shards the weights over `cp`, which the plan does not.": layout.cp > 1,
        "Tokens travel to their experts by all-to-all, even without `sequence`.": layout.tp > 1
        and layout.ep > 1
        and not layout.sequence,
        "torchtitan has no float16, so this is bfloat16.": job.dtype == "float16",
    }
    return [note for note, holds in notes.items() if holds]


def is_recipe(text: str) -> bool:
    """In Python or in TOML."""
    return bool(
        re.search(r"ParallelismConfig\(|^[ \t]*\[parallelism\]|config\.parallelism\.\w+ *=", text, re.MULTILINE)
    )


def with_recipe(text: str, flags: Flags) -> Flags:
    """A recipe's settings as flags, before those of the command. It is searched for `name = value`, and never run."""
    merged, flavor = Flags([]), next((each for each in FLAVORS if _names(text, each)), None)
    if is_recipe(text):
        if text.count("ParallelismConfig(") > 1:
            raise AxiscopeError("The text has several of torchtitan's recipes. Paste only the one that you run.")
        code = re.sub(r"(?m)#.*|\\\n.*|: int\b(?: \| None)?", "", text)
        for name, value in _settings(code, flavor):
            merged.add(name, [value])
    for name in flags.in_order:
        merged.add(flags.spelling(name), flags.values(name), canonical(name.rpartition(".")[2]))
    if flavor:
        merged.add("flavor", [f"{PACKAGES[flavor.family]}/{flavor.name}"])
    return merged


def _names(text: str, flavor: Flavor) -> bool:
    """As a recipe's or a file's name does, or as the argument of `build_model_config`."""
    package, size = PACKAGES[flavor.family], re.sub("[.-]", "[._-]", flavor.name)
    pattern = rf"({package}_|flavor\W{{1,4}}|model_config\(\s*\W){size}(?![a-z0-9]|[_-]A\d)"
    return package in text and bool(re.search(pattern, text, re.IGNORECASE))


def _settings(code: str, flavor: Flavor | None) -> Iterator[tuple[str, str]]:
    """Those with a plain value, and what the recipe says by the classes that it uses."""
    settings = dict[str, str]()
    for name, value in _SETTING.findall(code):
        if name not in settings or not value.replace(".", "").isidentifier() or value in ("True", "False", "None"):
            settings[name] = value
    lengths = [settings.get(name, "") for name in ("seq_len", "max_context_length")]
    lengths += [str(flavor.positions)] if flavor and lengths[1] else []  # which a model has by default
    if length := next(filter(str.isdecimal, lengths), None):
        settings |= {"seq_len": length, "max_context_length": length}
    for name, value in settings.items():
        number = arithmetic(value, lambda other: str(arithmetic(settings.get(other, ""), settings.get)))
        is_literal = value[0] in "\"'0123456789" or value.lower() in ("true", "false")
        if number is not None or is_literal or name.endswith("_degree"):
            yield name, value.strip("\"'") if number is None else str(number)
    for mode, pattern in {
        "none": r"activation_remat\s*=\s*None",
        "full": r"Full(ActivationRematConfig|AC\.Config)\(",
    }.items():
        if re.search(pattern, code):
            yield "mode", mode
    if parts := code.count('f"layers.'):
        yield "stages", str(parts)
    if "Ulysses" in code:
        yield "ulysses", "true"


def read(flags: Flags, devices: int | None) -> Found:
    if not any(name.endswith("-degree") for name in flags.names) and not flags.names & {"local-batch-size", "seq-len"}:
        raise AxiscopeError(
            "This torchtitan command has no layout in it, since that is in its recipe or its TOML file. Paste that too."
        )
    tp, pp, cp, ep = (
        flags.size(f"{name}-parallel-degree") or 1 for name in ("tensor", "pipeline", "context", "expert")
    )
    found = Found({"pp": pp, "cp": cp, "tp": tp, "ep": ep}, {"kind": "train"})
    found.parallel["sequence"] = flags.switch("enable-sequence-parallel", default=True)
    found.parallel["context"] = "all_to_all" if flags.switch("ulysses") else "gather"
    dp, shards = (
        flags.size("data-parallel-replicate-degree") or 1,
        flags.size("data-parallel-shard-degree", automatic=("-1",)),
    )
    shards = shards or copies_on(devices, dp * tp * pp * cp, ep // math.gcd(ep, tp * cp), found.notes)
    if devices not in (None, total := dp * shards * tp * pp * cp):
        raise AxiscopeError(f"The degrees multiply to {total:,}, and the job has {devices:,} devices.")
    _read_sharding(found, flags, dp, shards)
    _read_stages(found, flags)
    _read_batch(found, flags, dp * shards)
    modes = {mode: mode for mode in _REMAT} | {"memory_budget": "selective"}
    found.workload["recompute"] = flags.choice(modes, "mode") or "selective"
    found.fields["dtype"] = flags.choice(_DTYPES, "mixed-precision-param") or "bfloat16"
    set_learning_rate(found, flags, "lr")
    name = flags.text("flavor")
    if flavor := next((each for each in FLAVORS if f"{PACKAGES[each.family]}/{each.name}" == name), None):
        found.program = {"config": flavor.config()}
    if flags.names & {"config-file", "config"} and not any(
        flags.spelling(name)[0] != "-" and name.endswith("-degree") for name in flags.names
    ):
        found.notes.append("What only the recipe or the TOML file sets is not seen, and has torchtitan's default here.")
    return found


def _read_sharding(found: Found, flags: Flags, dp: int, shards: int) -> None:
    has_stages, defers = found.parallel["pp"] > 1, flags.switch("fsdp-defer-gradient-reduction")
    policy = flags.choice({name: name for name in ("default", "always", "never")}, "fsdp-reshard-after-forward")
    found.parallel |= {"dp": dp, "fsdp": shards}
    if shards == 1 or not (has_stages or defers or policy == "never"):
        return
    kept = (
        "its weights gathered and its gradients whole through a step"
        if has_stages or defers
        else "its weights gathered"
    )
    if dp > 1 or policy == "always":
        found.notes.append(f"The job keeps {kept}, so it needs more memory than the plan's `fsdp`.")
    else:
        found.parallel |= {"dp": shards, "fsdp": 1, "zero": 1 if has_stages or defers else 2}
        found.notes.append(f"The job keeps {kept}, so its sharding is read as `dp` with ZeRO {found.parallel['zero']}.")


def _read_stages(found: Found, flags: Flags) -> None:
    pp = found.parallel["pp"]
    schedule = flags.choice(_READ_SCHEDULES | _OTHER_SCHEDULES, "pipeline-parallel-schedule") or "1f1b"
    found.parallel["schedule"], stages = schedule, flags.size("stages")
    if schedule == "interleaved":
        found.parallel["chunks"] = max((stages or 0) // pp, 2)
    if pp > 1 and (flags.text("pipeline-parallel-schedule") or "").lower() in _OTHER_SCHEDULES:
        found.notes.append(
            f"Axiscope does not have this schedule. The nearest is `{schedule}`, with one run of layers on a stage."
        )


def _read_batch(found: Found, flags: Flags, copies: int) -> None:
    has_stages = found.parallel["pp"] > 1
    lengths = [name for name in ("seq-len", "max-context-length") if flags.is_known(name)]
    found.length = flags.size(*lengths)
    if tokens := flags.size("num-tokens-per-microbatch-per-dp-rank"):
        found.length = found.length or tokens
        if tokens % found.length:
            raise AxiscopeError(
                f"A microbatch of {tokens:,} tokens is no whole number of sequences of {found.length:,}."
            )
        each, rounds = tokens // found.length, (flags.size("num-pp-microbatches") or 1) if has_stages else 1
        step = flags.size("num-tokens-per-train-step", automatic=("-1",))
        set_batch(found, step // found.length if step else each * rounds * copies, each * copies)
    elif flags.names & {"local-batch-size", "global-batch-size"}:
        local = flags.size("local-batch-size") or 8
        each = (flags.size("pipeline-parallel-microbatch-size") or 1) if has_stages else local
        set_batch(found, flags.size("global-batch-size", automatic=("-1",)) or local * copies, each * copies)
    elif has_stages:
        found.workload["microbatches"] = flags.size("num-pp-microbatches") or found.parallel["pp"]
