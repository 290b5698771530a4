"""From a plan to the job that a framework would launch, and from a launch command to a request."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from axiscope.api.request import pairs, parse_request
from axiscope.documents.launches import LaunchReading
from axiscope.documents.parallel import Parallel
from axiscope.documents.workloads import dims_for
from axiscope.errors import AxiscopeError
from axiscope.examples import inline_example
from axiscope.export.launch import Job, read_command
from axiscope.export.launch.job import Found
from axiscope.export.launch.layout import layout_of
from axiscope.frontends.huggingface import Model
from axiscope.frontends.huggingface.presets import degrees_of
from axiscope.ir.mesh import MAX_DEVICES

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

USUAL_LENGTH, USUAL_SEQUENCES = 4096, 32  # where neither the command nor the request says; the second for each copy


def degrees_and_rules(plan: "Plan") -> tuple[dict[str, Any] | None, list[tuple[str, str]]]:
    """The request's `parallel`, or that of the preset which it spells out, and the rules beyond those."""
    request, model, rules = plan.request, plan.program.model, pairs(plan.request.shard)
    if request.parallel:
        return request.parallel.model_dump(), rules
    degrees = degrees_of(model.architecture, pairs(request.mesh), rules) if isinstance(model, Model) else None
    return degrees, rules if degrees is None else []


def job_of(plan: "Plan") -> Job:
    request, model, (parallel, rules) = plan.request, plan.program.model, degrees_and_rules(plan)
    if not isinstance(model, Model):
        raise AxiscopeError("Launch settings are for a language model's config or checkpoint, and this is neither.")
    if parallel is None:
        raise AxiscopeError("A framework takes degrees, and not a mesh with rules. Say the layout with `parallel`.")
    workload, folder = request.workload, (request.program.path or "").removesuffix("/config.json")
    return Job(
        model.architecture,
        model.config,
        layout_of(workload.kind, parallel, {"microbatches": workload.microbatches}, plan.program.dimensions),
        workload,
        plan.expansion.layers if plan.expansion else [model.architecture.layers],
        model.dtype,
        request.quantization,
        request.program.hub or (None if folder.endswith(".json") else folder or None),
        request.program.revision,
        plan.hardware.devices_per_node,
        rules,
    )


def read_launch(
    command: str, request: Mapping[str, Any] | None = None, *, framework: str | None = None, devices: int | None = None
) -> LaunchReading:
    """The request for a command line of torchtitan, Megatron-LM, vLLM or SGLang, which is read and never run.

    A `request` gives the program, in place of the command's model, and whatever else the command leaves open. With
    `framework`, another one's command is refused. `devices` is for a training job whose text does not count them.
    """
    if not isinstance(command, str):
        raise AxiscopeError("A launch command is one string, as you would paste it in a shell.")
    if devices is not None and (type(devices) is not int or not 1 <= devices <= MAX_DEVICES):
        raise AxiscopeError(f"`devices` is a whole number from 1 to {MAX_DEVICES:,}.")
    if request is not None:
        parse_request(request)
    name, found, ignored = read_command(command, framework, devices)
    given = inline_example(request) if request is not None else {"program": found.program} if found.program else {}
    kept = {field: value for field, value in given.items() if field not in ("mesh", "shard")}
    kind, usual = found.workload["kind"], Parallel.model_fields
    parallel = {key: value for key, value in found.parallel.items() if value != usual[key].default}
    read = kept | found.fields | {"workload": found.workload, "dims": _dims(found, given.get("dims") or {})}
    checked = parse_request({"program": {"source": ""}} | read | {"parallel": parallel})
    assert checked.parallel is not None
    read["parallel"] = layout_of(kind, parallel, {}, {}).parallel()
    read["workload"] = {"kind": kind} | checked.workload.model_dump(exclude_defaults=True)
    if devices not in (None, checked.parallel.devices):
        raise AxiscopeError(f"The command's degrees take {checked.parallel.devices:,} devices, and not {devices:,}.")
    own_model = ["The plan is of the model that you gave, whichever one the command names."] * bool(found.program)
    notes = [*(found.model_notes if request is None else own_model), *found.notes]
    return {"framework": name, "request": read, "names_model": bool(found.program), "ignored": ignored, "notes": notes}


def _dims(found: Found, given: Mapping[str, int]) -> dict[str, int]:
    kind, known = found.workload["kind"], dims_for("train", given)
    parts = math.prod(
        (found.parallel.get("dp", 1), found.parallel.get("fsdp", 1), found.workload.get("microbatches", 1))
    )
    usual = known.get("batch") or parts * (USUAL_SEQUENCES if kind == "decode" else 1)
    batch, length = found.batch or -(-usual // parts) * parts, found.length or known.get("seq") or USUAL_LENGTH
    if not found.batch:
        found.notes.append(f"The command sets no batch, so the plan has one of {batch:,}.")
    if not found.length:
        found.notes.append(f"The command sets no length, so the plan's sequences have {length:,} tokens.")
    if kind == "decode" and found.batch and found.length:
        found.notes.append(
            "The plan gives every sequence a full cache, while the engine shares out what memory is left. If that "
            "does not fit, read the largest batch."
        )
    return dims_for(kind, {"batch": batch, "seq": length})
