"""Jobs and listings. They load LLVM, a driver or the solver, so the web process only sends them to a worker."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json

import axiscope
from axiscope import AxiscopeError
from axiscope.api.archives import read_arrays, unpacked_bytes, write_arrays
from axiscope.documents.calibrations import CalibrationReport
from axiscope.documents.layouts import LayoutsReport
from axiscope.documents.plans import Plan
from axiscope.documents.runs import RunReport, Timings
from axiscope.documents.searches import SearchReport, TuningReport
from axiscope.documents.workloads import DEFAULT_STEPS
from axiscope.system.wording import format_bytes
from axiscope.targets.registry import attached_devices
from axiscope.targets.space import Trace
from axiscope.tuning.progress import progress_of
from axiscope_web.settings import Limit
from axiscope_web.workers.worker_loop import OnProgress

TASKS_PER_PROCESS = 20  # LLVM leaks a little with every compile
NICENESS = 7  # a sixth of a contested core


@dataclass(frozen=True)
class Run:
    """Check a plan. The arrays and the timeline go to files, so that the result stays small enough to poll."""

    request: dict[str, Any]
    inputs: Path | None
    prompt: str | None
    steps: int | None
    outputs: Path
    timeline: Path
    most_bytes: Limit
    most_operations: Limit

    def __call__(self, on_progress: OnProgress) -> RunReport:
        on_progress(0, "Planning")
        plan = axiscope.plan(self.request)
        self._refuse_if_too_large(plan.to_json())
        inputs = None if self.inputs is None else read_arrays(self.inputs)
        report = plan.check(inputs, on_progress, self.prompt, self.steps)
        write_arrays(self.outputs, report.arrays)
        result = report.to_json()
        timeline = result["timeline"]
        self.timeline.write_text(json.dumps(timeline))
        return {**result, "timeline": {"label": timeline["label"], "event_count": len(timeline["events"])}}

    def _refuse_if_too_large(self, document: Plan) -> None:
        """From the plan's own figures, before anything is downloaded, compiled or allocated."""
        held = sum(device["peak_bytes"] for device in document["per_device"])
        operations = sum(device["flops"] for device in document["per_device"])
        operations *= self.steps or (DEFAULT_STEPS if document["training"] else 1)
        smaller = "Run the shrunken model instead." if document["model"] else "Make the dimensions or the mesh smaller."
        most_bytes = f"a job's limit is {self.most_bytes} bytes"
        if held > self.most_bytes.value:
            message = f"Running all devices here needs {format_bytes(held)}, and {most_bytes}. {smaller}"
            raise AxiscopeError(message)
        if operations > self.most_operations.value:
            message = f"This run has {operations:,} operations, and the limit is {self.most_operations}. {smaller}"
            raise AxiscopeError(message)
        if self.inputs is not None and (given := unpacked_bytes(self.inputs)) > self.most_bytes.value:
            raise AxiscopeError(f"The inputs unpack to {format_bytes(given)}, and {most_bytes}.")


@dataclass(frozen=True)
class TimeKernel:
    request: dict[str, Any]
    kernel: str
    schedule: Trace | None = None

    def __call__(self, on_progress: OnProgress) -> Timings:
        on_progress(0, "Planning")
        plan = axiscope.plan(self.request)
        on_progress(0.1, "Timing each implementation" if self.schedule is None else "Timing the edited schedule")
        return {"timings": plan.time_kernel(self.kernel, self.schedule)}


@dataclass(frozen=True)
class Tune:
    request: dict[str, Any]
    trials: int

    def __call__(self, on_progress: OnProgress) -> TuningReport:
        on_progress(0, "Planning")
        return axiscope.tune(self.request, self.trials, lambda report: on_progress(*progress_of(report), dict(report)))


@dataclass(frozen=True)
class Search:
    """When no plan fits, the job fails and keeps the report. `options` are for `find_plans` or `find_layouts`."""

    request: dict[str, Any]
    options: dict[str, Any]
    over_degrees: bool = False

    def __call__(self, on_progress: OnProgress) -> SearchReport | LayoutsReport:
        from axiscope.api.layouts import find_layouts
        from axiscope.api.searching import find_plans  # its solver is slow to import

        def show(report: SearchReport | LayoutsReport) -> None:
            on_progress(report["progress"], report["stage"], dict(report))

        on_progress(0, "Planning")
        find = find_layouts if self.over_degrees else find_plans
        report = find(self.request, progress=show, **self.options)
        if report["refusal"] is not None:
            show(report)
            raise AxiscopeError(report["refusal"])
        return report


@dataclass(frozen=True)
class Calibrate:
    tables: dict[str, str] | None
    hardware: str | None
    base: str | dict[str, Any] | None
    target: str | None

    def __call__(self, on_progress: OnProgress) -> CalibrationReport:
        return axiscope.calibrate(
            self.tables, hardware=self.hardware, base=self.base, target=self.target, progress=on_progress
        )


@dataclass(frozen=True)
class ListKernels:
    """With `gives_way`, it takes little of a core that a job is timing itself on."""

    request: dict[str, Any]
    gives_way: bool

    def __call__(self, on_progress: OnProgress) -> bytes:
        # A priority can only fall, but on Linux each thread has its own.
        with ThreadPoolExecutor(1, initializer=os.nice, initargs=(NICENESS if self.gives_way else 0,)) as thread:
            return to_json({"kernels": thread.submit(axiscope.plan(self.request).kernels).result()})


def list_devices(on_progress: OnProgress) -> dict[str, Any]:
    return dict(attached_devices())
