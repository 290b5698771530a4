"""SGLang's settings. Its `--tp-size` counts all the devices that share a set of experts, which attention may divide."""

from axiscope.errors import AxiscopeError
from axiscope.export.launch import serving
from axiscope.export.launch.commands import MASTER, NODE_RANK, Shell, command, on_nodes, options
from axiscope.export.launch.flags import Flags
from axiscope.export.launch.job import Found, Job, Script

_WITH_ALL_TO_ALL = ("qwen2_moe", "qwen3_moe", "deepseek_v3", "kimi_k2", "glm4_moe", "minimax_m2")
_SPANNING = ("deepep", "mooncake", "nixl", "mori", "flashinfer", "megamoe")  # these set `--ep-size` to `--tp-size`


def write(job: Job) -> Script:
    layout, slots = job.layout, serving.slot_parts(job)
    sharers = layout.dp if layout.tp * layout.cp % layout.ep else 1  # the copies of attention around one set of experts
    group = layout.tp * layout.cp * sharers
    # A server's own replicas must lie in one node.
    copies, nodes = layout.dp // sharers, job.nodes(group * layout.pp)
    room = max(job.devices_per_node // (group * layout.pp), 1)
    replicas = max(count for count in range(1, min(room, copies) + 1) if copies % count == 0)
    types, notes = serving.type_options(job, {"fp8": "fp8"})
    sends_tokens = sharers > 1 and job.model.family in _WITH_ALL_TO_ALL
    has_mlp = any(layer.ffn for layer in job.model.stack)
    sequences = -(-layout.batch // layout.dp) * sharers
    lines = options(
        {
            "model-path": serving.checkpoint(job),
            "revision": job.revision,
            "tp-size": group,
            "pp-size": layout.pp > 1 and layout.pp,
            "dp-size": replicas > 1 and replicas,
            "attn-dp-size": sharers > 1 and sharers,
            "dcp-size": slots > 1 and slots,
            "ep-size": layout.ep > 1 and layout.ep,
            "moe-a2a-backend": sends_tokens and "deepep",
            "moe-dense-tp-size": sharers == group > 1 and has_mlp and 1,
            "enable-dp-lm-head": sharers > 1,
            "context-length": layout.length,
            "max-running-requests": sequences,
            "chunked-prefill-size": layout.kind == "prefill" and sequences * layout.length,
            **types,
        }
    )
    if nodes > 1:
        lines += options({"nnodes": nodes, "node-rank": NODE_RANK, "dist-init-addr": Shell(f"{MASTER}:20000")})
    if copies > replicas:
        notes.insert(
            0,
            f"This starts {replicas:,} of the {copies:,} copies of `dp`, since SGLang's replicas do not cross nodes. "
            f"Start {copies // replicas:,} such servers behind a router.",
        )
    if sends_tokens:
        notes.append(
            "The all-to-all needs DeepEP. Without `--moe-a2a-backend`, all tokens are gathered, which sends more."
        )
    elif sharers > 1:
        notes.append("SGLang gathers all tokens for this model's experts, which sends more than the plan's all-to-all.")
    start = f"{serving.partition(job, 'SGLANG_PP_LAYER_PARTITION')}python -m sglang.launch_server"
    return Script(command(start, lines), [*on_nodes(nodes), *notes])


def read(flags: Flags, devices: int | None) -> Found:
    group = flags.size("tp-size", "tensor-parallel-size", "tp") or 1
    pp = flags.size("pp-size", "pipeline-parallel-size", "pp") or 1
    replicas = flags.size("dp-size", "data-parallel-size", "dp") or 1
    sharers = flags.size("attn-dp-size", "attention-data-parallel-size", "attn-dp") or 1
    if flags.switch("enable-dp-attention"):  # as releases before 1.0 say it
        replicas, sharers = 1, max(replicas, sharers)
    prompt_parts = flags.size("attn-cp-size", "attention-context-parallel-size") or 1
    if group % (sharers * prompt_parts):
        raise AxiscopeError(
            f"SGLang's `--tp-size` counts all of a stage's devices, so attention's {sharers * prompt_parts:,} groups "
            f"must divide it, and it is {group:,}."
        )
    ep = flags.size("ep-size", "expert-parallel-size", "ep") or 1
    backend = flags.text("moe-a2a-backend") or ""
    if flags.switch("enable-ep-moe", "enable-deepep-moe") or backend.startswith(_SPANNING):
        ep = group
    parallel = {
        "pp": pp,
        "dp": replicas * sharers,
        "cp": prompt_parts,
        "tp": group // (sharers * prompt_parts),
        "ep": ep,
    }
    model = flags.text("model-path", "model") or next(iter(flags.positional), None)
    found = serving.read_server(flags, model, parallel, flags.size("dcp-size", "decode-context-parallel-size") or 1)
    if sharers > 1 and ep < group:
        parallel["ep"] = group
        found.notes.append(
            f"SGLang splits the experts' width over attention's copies. The plan has `ep` = {group:,} instead, which "
            "holds as much on each device but sends otherwise. For a model with no experts, set `ep` to 1."
        )
    if prompt_parts > 1:
        found.workload["kind"] = "prefill"
        found.notes.append("The plan is of a prompt, since only prompts are split over the devices of `cp`.")
    found.length = flags.size("context-length")
    found.batch = (sequences := flags.size("max-running-requests")) and sequences * replicas
    flags.values("nnodes")
    return found
