"""Says in sentences where each total comes from, and how far to trust the times."""

from collections import Counter, defaultdict
from collections.abc import Callable

from axiscope.documents.hardware import Hardware
from axiscope.documents.plans import Sources, Totals, Trust
from axiscope.passes.fusion import result_of
from axiscope.prediction.cost import Prediction
from axiscope.prediction.kernels import Attention, Matmul
from axiscope.prediction.timeline import Event
from axiscope.system.wording import count, format_bytes, format_decimal, format_seconds, format_share, listing

NAMED_ACTIVATIONS = 3
_KERNELS = {"matmul": "matmuls", "attention": "attention", "other": "other kernels"}
_TABLES = {
    "matmul": "matmuls",
    "matmul_fp8": "FP8 matmuls",
    "elementwise": "elementwise ops",
    "attention_prefill": "attention over a prompt",
    "attention_decode": "attention for one token",
    "experts": "layers of experts",
    "collectives": "collectives within a node",
}


def _largest_first(amounts: dict[str, float], phrase: Callable[[str, float], str]) -> str:
    return listing(
        [phrase(name, amount) for name, amount in sorted(amounts.items(), key=lambda pair: -pair[1]) if amount]
    )


def _by_kernels(events: list[Event], amount: Callable[[Event], float]) -> dict[str, float]:
    found: dict[str, float] = defaultdict(float)
    for event in events:
        if event.work:
            found[_KERNELS[event.category]] += event.repeats * amount(event)
    return found


def _by_exchanges(events: list[Event], amount: Callable[[Event], float]) -> dict[str, float]:
    """Under names such as `160 all-reduces over tp`."""
    amounts, counts = defaultdict[tuple[str, str], float](float), Counter[tuple[str, str]]()
    for event in events:
        if (exchange := result_of(event.item).exchange) and amount(event):
            axes = [exchange.before.mesh.names[position] for position in exchange.mesh_axes]
            key = "transfer" if exchange.kind == "copy" else exchange.kind.replace("_", "-"), listing(axes)
            amounts[key] += event.repeats * amount(event)
            counts[key] += event.repeats
    return {
        count(counts[kind, axes], kind) + f" over {axes}" * bool(axes): total for (kind, axes), total in amounts.items()
    }


def sources_of(prediction: Prediction, totals: Totals, tokens: int | None) -> Sources:
    timeline, devices = prediction.timeline, len(prediction.devices.ids)
    own = [event for event in timeline.events if event.stage == timeline.busiest]
    flops = _largest_first(
        _by_kernels(own, lambda event: event.work.flops if event.work else 0),
        lambda name, amount: f"{format_decimal(amount, 'FLOP')} in {name}",
    )
    repeated = f" Of that, {format_decimal(totals['repeated_flops'], 'FLOP')} repeats other devices' work."
    busy = [stage.computing + stage.exposed for stage in timeline.stages]
    stages = " to ".join(dict.fromkeys(map(format_seconds, (min(busy), max(busy)))))
    rate, seconds = format_decimal(prediction.peak_rate, "FLOP/s"), format_seconds(totals["seconds"])
    training, passing = prediction.sharded.training, "One batch passes"
    if training and training.microbatches > 1:
        passing = f"By the schedule `{training.schedule}`, {training.microbatches:,} microbatches pass"
    return {
        "seconds": _time(prediction),
        "exposed_seconds": _exposed(prediction, own),
        "bubble": (
            f"{passing} through {len(timeline.stages)} stages, which are busy for {stages} each. "
            "They wait for the rest of the step."
            if len(timeline.stages) > 1
            else "There is one stage, so nothing waits for another."
        ),
        "flops": f"The busiest device does {flops or 'no arithmetic'}." + repeated * bool(totals["repeated_flops"]),
        "mfu": (
            f"The unsharded program needs {format_decimal(prediction.model_flops, 'FLOP')}, which is "
            f"{format_share(totals['mfu'])} of what {count(devices, 'device')} could do in {seconds}, "
            f"at a peak of {rate} each."
        ),
        "tokens_per_second": f"One step takes {count(tokens, 'token')} and {seconds}." if tokens else None,
        "sent_bytes": _sent(prediction),
        "weight_bytes": _weights(prediction, totals),
        "peak_bytes": _peak(prediction, totals),
        "fits": _fits(prediction.hardware, totals),
    }


def _time(prediction: Prediction) -> str:
    timeline = prediction.timeline
    parts = _by_kernels(timeline.events, lambda event: event.seconds)
    parts["waiting for communication"] = sum(stage.exposed for stage in timeline.stages)
    spent = _largest_first(
        parts, lambda name, amount: f"{format_seconds(amount)} {'' if name[0] == 'w' else 'in '}{name}"
    )
    kernels = count(sum(event.repeats for event in timeline.events if event.work), "fused kernel")
    subject = "A device runs" if len(timeline.stages) == 1 else "Between them, the stages run"
    return f"{subject} {kernels}, with {spent}." if spent else "Nothing with a known cost is computed or sent."


def _exposed(prediction: Prediction, own: list[Event]) -> str:
    timeline = prediction.timeline
    makers = {result_of(event.item): event for event in timeline.events}
    arriving = {makers[operand] for event in own for operand in event.item.operands if operand in makers}
    sent_on = (event for event in own if (exchange := result_of(event.item).exchange) and exchange.kind == "transfer")
    events = sorted(set(own).difference(sent_on) | arriving, key=lambda event: event.moment)
    waits = _by_exchanges(events, lambda event: event.exposed)
    waited = _largest_first(waits, lambda name, amount: f"{format_seconds(amount)} for {name}")
    hidden = sum(event.repeats * max(event.seconds - event.exposed, 0) for event in events if event.work is None)
    text = f"The busiest device waits {waited}." if waited else "The busiest device never waits for communication."
    return text + f" Another {format_seconds(hidden)} of communication goes on beside its kernels." * (hidden > 1e-9)


def _sent(prediction: Prediction) -> str:
    device = int(prediction.devices.ids[prediction.sent_bytes.argmax()])
    meshes = {mesh for stage in prediction.timeline.stages for mesh in stage.meshes if device in mesh.devices}

    def sent(event: Event) -> int:
        exchange = result_of(event.item).exchange
        return exchange.sent_bytes if exchange and exchange.kind != "copy" and exchange.before.mesh in meshes else 0

    amounts = _by_exchanges(prediction.timeline.events, sent)
    parts = _largest_first(amounts, lambda name, amount: f"{format_bytes(amount)} in {name}")
    return f"Device {device} sends {parts}." if parts else "No device sends anything."


def _weights(prediction: Prediction, totals: Totals) -> str:
    whole = sum(node.bytes for node in prediction.sharded.placed if node.op == "weight")
    if not whole:
        return "The program has no weights."
    share = format_share(totals["weight_bytes"] / whole)
    copies = ", counting a copy on each target that reads one" * (totals["weight_bytes"] > whole)
    narrow = sum(node.bytes for node in prediction.sharded.placed if node.op == "weight" and node.packing)
    quantized = f" Quantised ones take {format_bytes(narrow)} with their scales." * bool(narrow)
    held = f"the fullest device holds {share} of that{copies}"
    return f"The weights take {format_bytes(whole)} in all, and {held}.{quantized}"


def _peak(prediction: Prediction, totals: Totals) -> str:
    memory, held = prediction.memory, totals["memory"]
    step = result_of(prediction.fused.items[memory.fullest_at.moment])
    action = f"during the {step.exchange.kind.replace('_', '-')} of" if step.exchange else "while it makes"
    moment = f"{action} `{step.node.name}`" if step.exchange or step.choice else "from the start"
    largest = memory.largest_activations(NAMED_ACTIVATIONS)
    named = listing([f"`{node.name}` ({format_bytes(size)})" for node, size in largest])
    kinds = {"weights": held["weights"], "gradients": held["gradients"], "optimizer state": held["optimizer"]}
    kinds["cache"] = held["cache"]
    parts = [f"{format_bytes(size)} of {kind}" for kind, size in kinds.items() if size or kind == "weights"]
    parts.append(f"{format_bytes(held['activations'])} of activations")
    return (
        f"The fullest device holds {listing(parts)} {moment}."
    ) + f" The largest {'are' if largest[1:] else 'is'} {named}." * bool(largest)


def _fits(hardware: Hardware, totals: Totals) -> str:
    spare = hardware.memory_bytes - hardware.reserve_bytes - totals["peak_bytes"]
    reserve = f", of which the runtime keeps {format_bytes(hardware.reserve_bytes)}" if hardware.reserve_bytes else ""
    return (
        f"A device has {format_bytes(hardware.memory_bytes)}{reserve}. "
        f"The peak of {format_bytes(totals['peak_bytes'])} "
        + (f"leaves {format_bytes(spare)} to spare." if totals["fits"] else f"is {format_bytes(-spare)} too much.")
    )


def trust_of(prediction: Prediction) -> Trust:
    hardware, events = prediction.hardware, prediction.timeline.events
    if not hardware.checked:
        message = (
            f"The profile `{hardware.name}` has never been checked against measurements, so its times are rough "
            "estimates. `axiscope calibrate` fits and checks a profile."
        )
        return {"checked": False, "message": message}
    has_experts = any(isinstance(event.work, Matmul) and event.work.is_grouped for event in events)
    matmuls = [event.work for event in events if isinstance(event.work, Matmul)]
    has_float8 = any(work.itemsize == 1 and not work.is_grouped for work in matmuls)
    absent = {"experts": not has_experts, "matmul_fp8": not has_float8}
    checked = [each for each in hardware.checked if not absent.get(each.table)] or hardware.checked
    errors = [f"{each.median_error:.0%} for {_TABLES[each.table]}" for each in checked]
    sentences = [
        f"Against measurements on `{hardware.name}`, the median error is {listing(errors)}.",
        f"Nine in ten are within {max(each.p90_error for each in checked):.0%}.",
    ]
    if prediction.sharded.training and hardware.sustained_speed < 1:
        sentences.append(
            f"Those are short bursts, and in training arithmetic is taken to keep {hardware.sustained_speed:.0%} of "
            "their rate. Expect a step to be within about a fifth."
        )
    is_engine = prediction.sharded.is_served and hardware.merges_kernels
    tables = {each.table for each in hardware.checked}
    products = [event.work for event in events if isinstance(event.work, Matmul | Attention)]
    unchecked = {
        "training steps": prediction.sharded.training is not None and hardware.sustained_speed == 1,
        "times across nodes": any(event.lane == "network" for event in events),
        "collectives": "collectives" not in tables and any(event.lane == "links" for event in events),
        "matmuls": "matmul" not in tables and any(isinstance(work, Matmul) for work in products),
        "FP8 matmuls": "matmul_fp8" not in tables and has_float8,
        "products with 4-bit or integer weights": any(
            node.packing and not node.packing.element.startswith("float8") for node in prediction.sharded.placed
        ),
        "experts": "experts" not in tables and has_experts,
        "attention": not any("attention" in table for table in tables)
        and any(isinstance(work, Attention) for work in products),
    }
    if missing := [name for name, applies in unchecked.items() if applies]:
        sentences.append(f"Nothing was measured for {listing(missing)}, which this plan has.")
    sentences.append(
        "Those are errors of single kernels. The step is priced as a tuned engine runs it, with merged kernels and an "
        "all-reduce of its own. Expect it to be within about a fifth."
        if is_engine
        else "Those are errors of single kernels. A framework's own overhead comes on top."
    )
    return {"checked": True, "message": " ".join(sentences)}
