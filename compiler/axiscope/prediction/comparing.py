"""Sets the kernels of a timed run beside their predictions for this machine."""

from collections import defaultdict
from collections.abc import Iterable

from axiscope.documents.hardware import Hardware
from axiscope.documents.runs import Event, KernelTime, KernelTimes
from axiscope.ir.layers import family_of
from axiscope.passes.fusion import result_of
from axiscope.prediction.hardware import PROFILES
from axiscope.prediction.host import measured_host
from axiscope.prediction.kernels import kernel_seconds
from axiscope.prediction.timeline import Timeline
from axiscope.system.machine import available_cores
from axiscope.system.wording import count
from axiscope.targets.registry import HOST
from axiscope.targets.target import Target


def _profile(target: Target) -> Hardware | None:
    if target.backend.has_own_memory:
        return measured_host(target.kind)
    return measured_host(HOST) or PROFILES["host"]


def kernel_times(timeline: Timeline, events: Iterable[Event], threads: int) -> KernelTimes:
    """The `timeline` gives each kernel's work. A kernel that packs its operand counts as a part of it."""
    measured: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for event in events:
        if event["kind"] == "kernel":
            measured[event["tensor"]][event["device"]] += event["seconds"]
    profiles = {name: _profile(Target(name)) for name in {result_of(each.item).target for each in timeline.events}}
    rows: dict[tuple[str, str], KernelTime] = {}
    counted: set[str] = set()
    for planned in timeline.events:
        name, target = result_of(planned.item).node.name, result_of(planned.item).target
        if planned.work and planned.category != "communication" and name in measured:
            first: KernelTime = {
                "tensor": name,
                "family": family_of(name),
                "target": target,
                "work": planned.category,
                "launches": 0,
                "measured_seconds": 0.0,
                "predicted_seconds": None,
            }
            row = rows.setdefault((first["family"], target), first)
            row["launches"] += planned.repeats
            if name not in counted:  # the pieces of one op are all timed under its name
                counted.add(name)
                row["measured_seconds"] += max(measured[name].values())
            if profile := profiles[target]:
                seconds = planned.repeats * kernel_seconds(planned.work, profile)
                row["predicted_seconds"] = (row["predicted_seconds"] or 0) + seconds
    is_calibrated = any(profile and profile is not PROFILES["host"] for profile in profiles.values())
    note = (
        "The predictions are for this machine, as `axiscope calibrate` measured it."
        if is_calibrated
        else "This machine has not been measured, so the predictions are nominal. `axiscope calibrate` measures it."
    )
    if is_calibrated and threads < available_cores():
        note += f" They assume all {available_cores()} cores, and each device had {count(threads, 'thread')}."
    kernels = sorted(rows.values(), key=lambda row: -row["measured_seconds"])
    return {"calibrated": is_calibrated, "note": note, "kernels": kernels}
