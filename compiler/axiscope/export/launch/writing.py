"""A job as a framework's launch script, or the reason why there is none."""

import textwrap

from axiscope.documents.launches import LaunchCheck
from axiscope.errors import AxiscopeError
from axiscope.export.launch import megatron, sglang, torchtitan, vllm
from axiscope.export.launch.frameworks import framework_named, job_refusal, layout_refusal
from axiscope.export.launch.job import Job
from axiscope.export.launch.layout import Layout
from axiscope.export.launch.nearest import nearest_layout
from axiscope.export.launch.serving import slot_parts
from axiscope.export.subject import Export
from axiscope.system.wording import count

_WRITERS = {"torchtitan": torchtitan.write, "megatron": megatron.write, "vllm": vllm.write, "sglang": sglang.write}


def check_launch(name: str, job: Job) -> LaunchCheck:
    framework, layout = framework_named(name), job.layout
    if refusal := job_refusal(framework, job.model, layout.kind, job.workload.model_dump()):
        return {"refusal": refusal, "nearest": None}
    refusal = layout_refusal(framework, job.model, layout)
    if not refusal or not (other := nearest_layout(framework, job.model, layout)):
        return {"refusal": refusal, "nearest": None}
    return {
        "refusal": f"{refusal} The nearest that it runs is {_described(layout, other)}.",
        "nearest": {"parallel": other.parallel(), "microbatches": other.microbatches, "batch": other.batch},
    }


def _described(layout: Layout, other: Layout) -> str:
    """As `--parallel` takes it."""
    degrees = ",".join(name if value is True else f"{name}={value}" for name, value in other.parallel().items())
    changes = {
        f", with `microbatches` = {other.microbatches:,}": other.microbatches != layout.microbatches,
        f", at a batch of {other.batch:,}": other.batch != layout.batch,
        f", on {count(other.devices, 'device')}": other.devices != layout.devices,
    }
    return f"`{degrees or 'tp=1'}`" + "".join(text for text, differs in changes.items() if differs)


def write_launch(name: str, job: Job) -> Export:
    if refusal := check_launch(name, job)["refusal"]:
        raise AxiscopeError(refusal)
    framework = framework_named(name)
    text, notes = _WRITERS[name](job)
    if job.rules and slot_parts(job) in (1, job.layout.cp):
        notes.append("The request's own `shard` rules are not exported, so the job will differ from the plan.")
    if job.layout.kind == "train" and job.model.quantization:
        notes.append("The job trains unquantised weights, which take more memory than the plan's.")
    title = f"For {framework.title} {framework.version} on {count(job.layout.devices, 'device')}, from Axiscope."
    # A shell that takes no comments at its prompt would run what stands between backticks.
    lines = (
        textwrap.fill(
            note.replace("`", ""), 100, initial_indent="# - ", subsequent_indent="#   ", break_on_hyphens=False
        )
        for note in notes
    )
    head = "\n".join(["#!/usr/bin/env bash", f"# {title}", *lines, "", ""])
    return Export(f"launch_{name}.sh", "text/x-shellscript", head + text, tuple(notes))
