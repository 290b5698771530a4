"""Megatron-LM's settings. Its data parallelism is what the other degrees leave, and its experts have a `tp` apart."""

import math
import re
from itertools import groupby

from axiscope.errors import AxiscopeError
from axiscope.export.launch.commands import Value, command, on_nodes, options, torchrun
from axiscope.export.launch.flags import Flags
from axiscope.export.launch.job import Found, Job, Script
from axiscope.export.launch.layout import Layout
from axiscope.export.launch.megatron_models import config_of, model_options
from axiscope.export.launch.training import copies_on, set_batch, set_learning_rate

_STRATEGIES = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
_EXCHANGES = {"p2p": "gather", "allgather": "gather", "all_gather": "gather", "a2a": "all_to_all", "a2a+p2p": "gather"}


def write(job: Job) -> Script:
    layout, experts = job.layout, bool(job.model.experts)
    uses_fsdp = layout.fsdp > 1 or layout.zero == 2
    sizes, notes = model_options(job)
    lines = options(
        {
            "tensor-model-parallel-size": layout.tp,
            "pipeline-model-parallel-size": layout.pp,
            "pipeline-model-parallel-layout": _stages(job.layers),
            "num-layers-per-virtual-pipeline-stage": layout.chunks > 1 and not _stages(job.layers) and job.layers[0],
            "context-parallel-size": layout.cp,
            "cp-comm-type": layout.context == "all_to_all" and "a2a",
            "expert-model-parallel-size": experts and layout.ep,
            "expert-tensor-parallel-size": experts and layout.tp // math.gcd(layout.tp, layout.ep),
            "sequence-parallel": layout.sequence,
            **(_fsdp_options(layout) if uses_fsdp else {"use-distributed-optimizer": layout.zero == 1}),
            "overlap-grad-reduce": layout.dp * layout.fsdp * layout.cp > 1,
            "overlap-param-gather": bool(layout.zero or uses_fsdp),
            "micro-batch-size": layout.micro_batch,
            "global-batch-size": layout.batch,
            "seq-length": layout.length,
            **_recompute_options(job),
            "bf16": job.dtype == "bfloat16",
            "fp16": job.dtype == "float16",
            **sizes,
            "lr": job.workload.learning_rate,
            "train-iters": 100,
            "eval-iters": 0,
            "eval-interval": 100,
            "mock-data": True,
            "tokenizer-type": "NullTokenizer",
        }
    )
    notes.insert(
        0,
        "Run it in a checkout of Megatron-LM. It trains on made-up data, so replace its last six flags with your own.",
    )
    if job.workload.recompute == "selective":
        notes.append(
            "Megatron-LM's selective recomputation keeps a dense MLP's activation, so it saves less than the plan's."
        )
    if layout.cp > 1 and layout.context == "gather":
        notes.append(
            "Keys and values travel in a ring, which is Megatron-LM's default. The plan gathers as many bytes."
        )
    # Tensor parallelism's overlap needs one queue of kernels, and FSDP refuses that.
    environment = "CUDA_DEVICE_MAX_CONNECTIONS=1 " * (layout.tp * layout.cp > 1 and not uses_fsdp)
    text = command(environment + torchrun(job), ["pretrain_gpt.py", *lines])
    return Script(text, [*on_nodes(job.nodes(layout.devices)), *notes])


def _stages(layers: list[int]) -> str | None:
    """Unequal stages, with E for the embedding, t for a layer and L for the loss."""
    if all(count == layers[0] for count in layers):
        return None
    stages = [f"t*{count}" if count > 1 else "t" * count for count in layers]
    runs = [(stage, len(list(equal))) for stage, equal in groupby(stages[1:-1])]
    middle = "".join(f"({stage}|)*{times}," if times > 2 else f"{stage}|" * times for stage, times in runs)
    return f"E{stages[0]}|{middle}{stages[-1]},L"


def _fsdp_options(layout: Layout) -> dict[str, Value]:
    is_hybrid = layout.dp > 1 and layout.fsdp > 1
    return {
        "use-megatron-fsdp": True,
        "data-parallel-sharding-strategy": "optim_grads_params" if layout.fsdp > 1 else "optim_grads",
        "num-distributed-optimizer-instances": is_hybrid and layout.dp,
        "outer-dp-sharding-strategy": is_hybrid and layout.zero == 1 and "optim",
        "use-distributed-optimizer": True,
        "no-gradient-accumulation-fusion": True,
        "ckpt-format": "fsdp_dtensor",
    }


def _recompute_options(job: Job) -> dict[str, Value]:
    if job.workload.recompute == "full":
        return {"recompute-granularity": "full", "recompute-method": "uniform", "recompute-num-layers": 1}
    if job.workload.recompute == "none":
        return {}
    modules = ["layernorm", *["moe_act"] * bool(job.model.experts)]
    return {"recompute-granularity": "selective", "recompute-modules": modules}


def read(flags: Flags, devices: int | None) -> Found:
    tp, pp = flags.size("tensor-model-parallel-size") or 1, flags.size("pipeline-model-parallel-size") or 1
    cp, ep = flags.size("context-parallel-size") or 1, flags.size("expert-model-parallel-size") or 1
    found = Found({"pp": pp, "cp": cp, "tp": tp, "sequence": flags.switch("sequence-parallel")}, {"kind": "train"})
    found.parallel["context"] = flags.choice(_EXCHANGES, "cp-comm-type") or "gather"
    width_parts = flags.size("expert-tensor-parallel-size") or tp
    copies = copies_on(devices, tp * pp * cp, math.lcm(ep * width_parts, tp * cp) // (tp * cp), found.notes)
    _read_experts(found, flags, ep, width_parts)
    _read_sharding(found, flags, copies)
    _read_stages(found, flags)
    _read_recompute(found, flags)
    set_batch(found, flags.size("global-batch-size"), (flags.size("micro-batch-size") or 1) * copies)
    set_learning_rate(found, flags, "lr")
    found.length = flags.size("seq-length")
    dtype = "bfloat16" if flags.switch("bf16") else "float16" if flags.switch("fp16") else None
    if config := config_of(flags, found.model_notes):  # a whole command, so one that names no type has float32
        found.program, dtype = {"config": config}, dtype or "float32"
    found.fields |= {"dtype": dtype} if dtype else {}
    if flags.names & {"fp8-format", "fp4-format"}:
        found.notes.append("Training in 8 or 4 bits is not planned, so the matmuls are priced in the model's type.")
    return found


def _read_experts(found: Found, flags: Flags, ep: int, width_parts: int) -> None:
    tp, count = found.parallel["tp"], flags.size("num-experts")
    found.parallel["ep"] = ep
    if (ep > 1 or count) and width_parts != tp // math.gcd(tp, ep):
        found.parallel["ep"] = ours = math.gcd(ep * width_parts, count or 0)
        found.notes.append(
            f"Megatron-LM splits the experts {ep:,} ways and each one's width {width_parts:,} ways. Axiscope's `ep` "
            f"takes the devices of `tp` first, so the plan has the nearest to that, `ep` = {ours:,}."
        )


def _read_sharding(found: Found, flags: Flags, copies: int) -> None:
    zero, instances = (
        int(flags.switch("use-distributed-optimizer")),
        flags.size("num-distributed-optimizer-instances") or 1,
    )
    if flags.switch("use-megatron-fsdp", "use-custom-fsdp", "use-torch-fsdp2"):
        strategy = flags.choice(_STRATEGIES, "data-parallel-sharding-strategy")
        zero = 3 if strategy is None else strategy
    if copies % instances:
        raise AxiscopeError(
            f"{instances:,} instances of the optimizer do not divide the {copies:,} copies of the model."
        )
    if zero == 3:
        outer = flags.choice({"no_shard": 0, "optim": 1}, "outer-dp-sharding-strategy") or 0
        found.parallel |= {"dp": instances, "fsdp": copies // instances, "zero": outer}
        return
    found.parallel |= {"dp": copies, "zero": zero}
    if instances > 1:
        found.notes.append(
            f"The job has {instances:,} instances of the optimizer, and so that many times the plan's state."
        )


def _read_stages(found: Found, flags: Flags) -> None:
    pp, chunks = (
        found.parallel["pp"],
        flags.size("num-virtual-stages-per-pipeline-rank", "virtual-pipeline-model-parallel-size"),
    )
    if each := flags.size("num-layers-per-virtual-pipeline-stage"):
        if not (layers := flags.size("num-layers")):
            raise AxiscopeError("`--num-layers-per-virtual-pipeline-stage` needs `--num-layers` beside it.")
        layers += sum(flags.switch(f"account-for-{end}-in-pipeline-split") for end in ("embedding", "loss"))
        chunks = layers // (pp * each)
    if stages := flags.text("pipeline-model-parallel-layout"):
        found.notes.append(
            "The plan shares out the layers by itself, and takes only the number of stages from the layout."
        )
        repeats = re.findall(r"\(([^()]*)\)\*(\d{1,4})", stages)
        chunks = (stages.count("|") + 1 + sum(part.count("|") * (int(times) - 1) for part, times in repeats)) // pp
    if pp > 1 and chunks and chunks > 1:
        found.parallel |= {"schedule": "interleaved", "chunks": chunks}


def _read_recompute(found: Found, flags: Flags) -> None:
    granularity = flags.choice({"full": "full", "selective": "selective"}, "recompute-granularity")
    if granularity == "full":
        found.workload["recompute"] = "full"
        method, layers = flags.text("recompute-method"), flags.size("recompute-num-layers") or 1
        if method == "block" or layers > 1:
            found.notes.append(
                "The plan recomputes every layer, one at a time, whatever `--recompute-num-layers` says."
            )
    elif granularity or flags.switch("recompute-activations"):
        if set(flags.values("recompute-modules")) - {"core_attn"}:
            found.workload["recompute"] = "selective"
            found.notes.append(
                "The plan recomputes all but matmuls and attention, whichever modules the command names."
            )
        else:
            found.notes.append(
                "Recomputing only attention's scores is `recompute: none` here, since no plan stores them."
            )
