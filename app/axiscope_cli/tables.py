"""Plans, reports and devices as people read them. Each function takes the JSON that `--json` would print."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from axiscope.documents.parallel import Parallel
from axiscope.documents.plans import Diagnostic, Expansion, Move, Plan, Profile, Remedies, Snapshot, Tensor
from axiscope.documents.runs import Devices, Generation, KernelTimes, Output, RunReport
from axiscope.documents.workloads import Workload
from axiscope.ir.layers import family_of
from axiscope.system.wording import (
    byte_size,
    count,
    format_seconds,
    listing,
)
from axiscope_cli.experts import print_expert_loads, print_experts
from axiscope_cli.figures import print_figures
from axiscope_cli.terminal import plain, print_table

ALL_TENSORS_UP_TO = 60
ALL_OUTPUTS_UP_TO = 16
CAUSES_UP_TO = 8
SLOWEST_KERNELS = 12


def print_request(console: Console, plan: Plan) -> None:
    """The mesh and the rules in force, wherever they came from."""
    if training := plan["training"]:
        settings = Workload(**plan["workload"]).model_dump(exclude_defaults=True, exclude={"kind"})
        words = "".join(f", {name}={value}" for name, value in settings.items())
        console.print(plain(f"One training step of {training['parameters']:,} parameters{words}", "bold"))
    if (workload := Workload(**plan["workload"])).has_cache:
        sizes = ", ".join(f"{name}={size}" for name, size in plan["dims"].items())
        cache = f", with a cache in {workload.cache_dtype}" * bool(workload.cache_dtype)
        console.print(f"One step of {workload.kind}: {sizes}{cache}", style="bold")
    if parallel := plan["parallel"]:
        _print_degrees(console, plan, parallel)
    for mesh in [] if parallel else plan["meshes"]:
        axes = ", ".join(f"{axis['name']}={axis['size']}" for axis in mesh["axes"])
        console.print(plain(f"{mesh['name']}: {axes} ({count(len(mesh['devices']), 'device')})", "bold"))
    rows = [
        (rule["pattern"], rule["placement"], f"{rule['matches']:,}", "the degrees" if rule["from_parallel"] else "you")
        for rule in plan["rules"]
    ]
    rows += [(rule["pattern"], rule["target"], f"{rule['matches']:,}", "you") for rule in plan["device_rules"]]
    if rows:
        shown = 4 if parallel else 3
        print_table(console, ("Rule", "Asks for", "Tensors", "From")[:shown], [row[:shown] for row in rows])
    elif not any(tensor["annotated"] for tensor in plan["tensors"].values()):
        console.print(
            f"No rules are in force. Add some with --shard{', --parallel or --preset' if plan['model'] else ''}."
        )


def _print_degrees(console: Console, plan: Plan, parallel: Expansion) -> None:
    given = Parallel(**parallel["degrees"])
    words = [
        name if value is True else f"{name}={value}" for name, value in given.model_dump(exclude_defaults=True).items()
    ]
    extent = f"{count(given.devices, 'device')} on {count(plan['nodes'], 'node')}"
    console.print(f"{', '.join(words) or 'No degrees'} ({extent})", style="bold")
    if given.pp > 1:
        unit = "chunk" if given.all_chunks > given.pp else "stage"
        console.print(f"Layers in each {unit}: {', '.join(map(str, parallel['layers']))}.")
    console.print(f"A placement has an entry for {listing(axis['name'] for axis in plan['meshes'][0]['axes'])}.")


def print_plan(console: Console, plan: Plan, profile: Profile) -> None:
    print_request(console, plan)
    _print_tensors(console, plan)
    if experts := plan.get("experts"):
        print_experts(console, experts)
    _print_exchanges(console, plan["collectives"] + plan["transfers"])
    print_figures(console, plan, profile)
    print_diagnostics(console, plan["diagnostics"])
    for suggestion in plan["suggestions"]:
        console.print(plain("suggestion: ", "bold green") + plain(suggestion["message"]))


def print_remedies(console: Console, found: Remedies) -> None:
    for message in [remedy["message"] for remedy in found["remedies"]] or [found["message"]]:
        console.print(plain("suggestion: ", "bold green") + plain(message))


def print_diagnostics(console: Console, diagnostics: list[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        style = "bold yellow" if diagnostic["severity"] == "warning" else "bold cyan"
        place = f"line {diagnostic['line']}: " if diagnostic["line"] else ""
        console.print(plain(f"{diagnostic['severity']}: ", style) + plain(place + diagnostic["message"]))


def print_passes(console: Console, passes: list[Snapshot]) -> None:
    for snapshot in passes:
        console.print(plain(f"# {snapshot['name']}", "bold"))
        console.print(plain(snapshot["script"]), soft_wrap=True)


def print_report(console: Console, report: RunReport) -> None:
    rows = [
        (
            output["name"],
            _format_type(output),
            _format_error(output["max_error"]),
            _format_error(output["tolerance"]),
            "yes" if output["matches"] else "NO",
        )
        for output in _worst_of_each_family(report["outputs"])
    ]
    print_table(console, ("Output", "Type", "Largest error", "Tolerance", "Matches"), rows)
    if len(rows) < len(report["outputs"]):
        console.print(f"Each row is the worst of its layers. --json has all {len(report['outputs']):,} outputs.")
    if (losses := report.get("losses")) and losses["measured"][1:]:
        shown = ("not finite" if loss is None else f"{loss:.4g}" for loss in losses["measured"])
        console.print(f"The loss at each step: {', '.join(shown)}.")
    if report["comparison"] == "steps":
        drift = max(math.inf if output["drift"] is None else output["drift"] for output in report["outputs"])
        console.print(f"This program was compared step by step. End to end, its outputs differ by {drift:.3g}.")
    for output in report["outputs"]:
        if not output["all_finite"]:
            console.print(plain("warning: ", "bold yellow") + plain(f"`{output['name']}` holds NaN or infinity."))
    if generated := report["generated_inputs"]:
        console.print(plain(f"Generated: {', '.join(generated[:8])}{', ...' if len(generated) > 8 else ''}"))
    for text in report["notes"]:
        console.print(note(text))
    if tokens := report["next_tokens"]:
        print_table(
            console, ("Next token", "Probability"), [(repr(t["token"]), f"{t['probability']:.1%}") for t in tokens]
        )
    if generation := report.get("generation"):
        _print_generation(console, generation)
    if loads := report.get("expert_loads"):
        print_expert_loads(console, loads)
    if (times := report.get("kernel_times")) and times["kernels"]:
        _print_kernel_times(console, times)
    where = "this CPU" if report["targets"] == ["llvm"] else " and ".join(report["targets"])
    where += f" in {count(report['processes'], 'MPI rank')}, each" if report["engine"] == "mpi" else ""
    console.print(
        f"Built {count(report['kernels'], 'kernel')} in {format_seconds(report['compile_seconds'])}. "
        f"Ran {count(report['devices'], 'mesh device')} on {where} with {count(report['threads'], 'thread')} "
        f"in {format_seconds(report['run_seconds'])}."
    )
    if report["matches"]:
        console.print("The sharded program matches the unsharded reference.", style="bold green")
    else:
        console.print("The sharded program does NOT match the unsharded reference.", style="bold red")
    if first := report["first_difference"]:
        line = f" (line {first['line']})" if first["line"] else ""
        console.print(
            plain(
                f"The first tensor that differs is `{first['tensor']}`{line}, by {_format_error(first['max_error'])}."
            )
        )


def _print_generation(console: Console, generation: Generation) -> None:
    tokens, later = generation["tokens"], generation["token_seconds"]
    if generation["text"] is None:
        console.print(f"The first sequence's new ids: {', '.join(str(token['id']) for token in tokens)}.")
    else:
        console.print(plain(f"{generation['prompt']!r} continues with ") + plain(repr(generation["text"]), "bold"))
    others = sum(token["id"] != token["reference_id"] for token in tokens)
    console.print(
        f"In {count(len(tokens), 'step')}, the unsharded model chooses "
        f"{'another token ' + count(others, 'time') if others else 'the same tokens'}. "
        f"The first token took {format_seconds(generation['first_token_seconds'])}"
        + (f", and each later one {format_seconds(later)}." if later else ".")
    )


def _worst_of_each_family(outputs: list[Output]) -> list[Output]:
    def badness(output: Output) -> tuple[bool, float]:
        return not output["matches"], (output["max_error"] or 0) / (output["tolerance"] or 1)

    families: dict[str, list[Output]] = {}
    for output in outputs:
        families.setdefault(family_of(output["name"]) if outputs[ALL_OUTPUTS_UP_TO:] else output["name"], []).append(
            output
        )
    return [max(family, key=badness) for family in families.values()]


def _print_kernel_times(console: Console, times: KernelTimes) -> None:
    rows = [
        (
            f"{kernel['family']} ×{kernel['launches']}" if kernel["launches"] > 1 else kernel["tensor"],
            kernel["work"],
            format_seconds(predicted) if predicted else "none",
            format_seconds(kernel["measured_seconds"]),
            f"{kernel['measured_seconds'] / predicted:,.2f}×" if predicted else "",
        )
        for kernel in times["kernels"][:SLOWEST_KERNELS]
        for predicted in [kernel["predicted_seconds"]]
    ]
    console.print(number_table(("Kernel of", "Work", "Predicted", "Measured", "Ratio"), rows))
    if len(rows) < len(times["kernels"]):
        console.print(f"These are the slowest. --json has all {len(times['kernels']):,}.")
    console.print(note(times["note"]), end="\n\n")


def print_devices(console: Console, found: Devices) -> None:
    rows = [
        (
            each["target"],
            each["name"],
            each["architecture"],
            str(each["cores"] or ""),
            byte_size(memory) if memory else "",
        )
        for each in found["devices"]
        for memory in [each["memory_bytes"]]
    ]
    print_table(console, ("Target", "Name", "Architecture", "Cores", "Memory"), rows)
    for each in found["unavailable"]:
        console.print(plain(f"{each['target']}: ", "bold") + plain(each["reason"]))


def note(text: str) -> Text:
    return plain("note: ", "bold cyan") + plain(text)


def number_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Each row is a name and then numbers."""
    numbers = (Column(header, justify="right", no_wrap=True) for header in headers[1:])
    table = Table(Column(headers[0], overflow="fold"), *numbers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def _print_tensors(console: Console, plan: Plan) -> None:
    tensors, names = plan["tensors"], plan["order"]
    if len(names) > ALL_TENSORS_UP_TO:
        split_weights = [name for name in plan["weights"] if any(tensors[name]["split_on"])]
        names = list(dict.fromkeys([*plan["inputs"], *split_weights, *plan["outputs"]]))
    rows = [
        (name, tensor["op"], _format_type(tensor), tensor["placement"], _format_share(tensor), tensor["device"])
        for name in names
        for tensor in [tensors[name]]
    ]
    shown = 6 if any(tensor["device"] != "llvm" for tensor in tensors.values()) else 5
    headers = ("Tensor", "Op", "Type", "Placement", "Largest share", "Target")
    print_table(console, headers[:shown], _folded([row[:shown] for row in rows], 0))
    if any("P" in tensors[name]["placement"] for name in names):
        console.print("P is a partial sum: each device holds one term, and a later collective adds them up.\n")
    if len(names) < len(tensors):
        console.print(f"These are the inputs, split weights and outputs. --json has all {len(tensors):,} tensors.\n")


def _print_exchanges(console: Console, exchanges: list[Move]) -> None:
    if not exchanges:
        console.print("No collectives.", style="bold")
        return
    kinds = Counter(exchange["kind"] for exchange in exchanges)
    console.print(", ".join(f"{amount} {kind}" for kind, amount in kinds.items()), style="bold")
    rows = [
        (_format_kind(each), each["tensor"], ", ".join(each["mesh_axes"]), byte_size(each["sent_bytes"]), each["why"])
        for each in exchanges
    ]
    if len(explained := _folded(rows, 1)) <= CAUSES_UP_TO:
        print_table(console, ("Kind", "Tensor", "Over", "Sent", "Why"), explained)
        return
    timed = [(*row[:-1], format_seconds(each["seconds"])) for row, each in zip(rows, exchanges, strict=True)]
    print_table(console, ("Kind", "Tensor", "Over", "Sent", "Time"), _folded(timed, 1))
    repeats = max(each["repeats"] for each in exchanges)
    summed = f", summed over the {repeats:,} microbatches" * (repeats > 1)
    console.print(f"Bytes and times are those of one exchange{summed}. --json says why each is needed.\n")


def _format_kind(exchange: Move) -> str:
    return f"{exchange['kind']} of {exchange['part']['name']}" if "part" in exchange else exchange["kind"]


def _folded(rows: Iterable[tuple[str, ...]], column: int) -> list[tuple[str, ...]]:
    """One row for those that differ only in their layer. `column` has the tensor's name, and the last may have more."""
    alike: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
    for row in rows:
        general = tuple(family_of(cell) if at in (column, len(row) - 1) else cell for at, cell in enumerate(row))
        alike.setdefault(general, []).append(row)
    return [
        (*general[:column], f"{general[column]} ×{len(same)}", *general[column + 1 :]) if same[1:] else same[0]
        for general, same in alike.items()
    ]


def _format_type(tensor: Tensor | Output) -> str:
    return f"{tensor['dtype']}{tensor['shape']}"


def _format_share(tensor: Tensor) -> str:
    return f"{tensor['local_shape']}{', never stored' if tensor['inside'] else ''}"


def _format_error(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.3g}"
