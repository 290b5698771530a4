"""vLLM's settings. Its experts are spread over all of a stage's devices, and it splits a cache's slots within `tp`."""

from axiscope.export.launch import serving
from axiscope.export.launch.commands import MASTER, NODE_RANK, command, on_nodes, options, word
from axiscope.export.launch.flags import Flags
from axiscope.export.launch.job import Found, Job, Script


def write(job: Job) -> Script:
    layout, nodes = job.layout, job.nodes(job.layout.devices)
    prompt_parts, slots = layout.cp if layout.kind == "prefill" else 1, serving.slot_parts(job)
    types, notes = serving.type_options(job, {"fp8": "fp8", "fp8_block": "fp8_per_block"})
    sequences = -(-layout.batch // layout.dp)
    lines = options(
        {
            "revision": job.revision,
            "tensor-parallel-size": layout.tp * layout.cp // prompt_parts,
            "pipeline-parallel-size": layout.pp > 1 and layout.pp,
            "data-parallel-size": layout.dp > 1 and layout.dp,
            "decode-context-parallel-size": slots > 1 and slots,
            "prefill-context-parallel-size": prompt_parts > 1 and prompt_parts,
            "enable-expert-parallel": layout.ep > 1,
            "max-model-len": layout.length,
            "max-num-seqs": sequences,
            "max-num-batched-tokens": layout.kind == "prefill" and sequences * layout.length,
            **types,
        }
    )
    before = ""
    if nodes > 1:
        before = f"HEADLESS=\n[ {NODE_RANK} = 0 ] || HEADLESS=--headless\n"
        lines += [*options({"nnodes": nodes, "node-rank": NODE_RANK, "master-addr": MASTER}), "$HEADLESS"]
    if layout.ep > 1 and layout.dp > 1:
        notes.append("Choose an `--all2all-backend` that your nodes have. The usual default sends more than the plan.")
    start = f"{serving.partition(job, 'VLLM_PP_LAYER_PARTITION')}vllm serve {word(serving.checkpoint(job))}"
    return Script(before + command(start, lines), [*on_nodes(nodes), *notes])


def read(flags: Flags, devices: int | None) -> Found:
    tp = flags.size("tensor-parallel-size", "tensor-parallel", "tp") or 1
    pp = flags.size("pipeline-parallel-size", "pipeline-parallel", "pp") or 1
    dp = flags.size("data-parallel-size", "dp") or 1
    prompt_parts = flags.size("prefill-context-parallel-size", "pcp") or 1
    slots = flags.size("decode-context-parallel-size", "dcp") or 1
    has_groups = flags.switch("enable-expert-parallel", "ep")
    parallel = {"pp": pp, "dp": dp, "cp": prompt_parts, "tp": tp, "ep": dp * prompt_parts * tp if has_groups else 1}
    model = flags.text("model") or next(iter(flags.positional), None)
    found = serving.read_server(flags, model, parallel, max(slots // prompt_parts, 1))
    if prompt_parts > slots:
        found.workload["kind"] = "prefill"
        found.notes.append("The plan is of a prompt, since only prompts are split over the devices of `cp`.")
    if dp > 1 and not has_groups:
        found.notes.append(
            "If the model has experts, vLLM splits their width over `dp` too, and the plan gives each copy its own."
        )
    found.length = flags.size("max-model-len", automatic=("-1", "auto"))
    found.batch = (sequences := flags.size("max-num-seqs")) and sequences * dp
    flags.values("nnodes", "n")
    return found
