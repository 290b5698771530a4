"""What a worker process can be asked to do. These load LLVM or a driver, so the web process only sends them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import axiscope
from axiscope.targets.registry import attached_devices
from axiscope.targets.space import Trace
from axiscope_web import tuning
from axiscope_web.archives import read_arrays, write_arrays


class OnProgress(Protocol):
    def __call__(self, fraction: float, stage: str, result: dict[str, Any] | None = None, /) -> None:
        """`result` is what the task has to show so far."""


Task = Callable[[OnProgress], dict[str, Any]]


@dataclass(frozen=True)
class Run:
    """Check a plan. The arrays and the timeline go to files, so that the result stays small enough to poll."""

    request: dict[str, Any]
    inputs: Path | None
    prompt: str | None
    outputs: Path
    timeline: Path

    def __call__(self, on_progress: OnProgress) -> dict[str, Any]:
        on_progress(0, "Planning")
        inputs = None if self.inputs is None else read_arrays(self.inputs)
        report = axiscope.plan(self.request).check(inputs, on_progress, self.prompt)
        write_arrays(self.outputs, report.arrays)
        result = report.to_json()
        timeline = result["timeline"]
        self.timeline.write_text(json.dumps(timeline))
        return result | {"timeline": {"label": timeline["label"], "event_count": len(timeline["events"])}}


@dataclass(frozen=True)
class TimeKernel:
    request: dict[str, Any]
    kernel: str
    schedule: Trace | None = None

    def __call__(self, on_progress: OnProgress) -> dict[str, Any]:
        on_progress(0, "Planning")
        plan = axiscope.plan(self.request)
        on_progress(0.1, "Timing each implementation" if self.schedule is None else "Timing the edited schedule")
        return {"timings": plan.time_kernel(self.kernel, self.schedule)}


@dataclass(frozen=True)
class Tune:
    request: dict[str, Any]
    trials: int

    def __call__(self, on_progress: OnProgress) -> dict[str, Any]:
        on_progress(0, "Planning")
        return tuning.tune(self.request, self.trials, lambda report: on_progress(*tuning.progress_of(report), report))


@dataclass(frozen=True)
class ListKernels:
    request: dict[str, Any]

    def __call__(self, on_progress: OnProgress) -> dict[str, Any]:
        return {"kernels": axiscope.plan(self.request).kernels()}


def list_devices(on_progress: OnProgress) -> dict[str, Any]:
    return attached_devices()
