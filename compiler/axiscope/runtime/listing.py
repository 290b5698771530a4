"""The kernels of a program, for reading and for timing."""

import statistics
import time
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.types import DTYPES, FLOATS, TensorType
from axiscope.runtime.assembly import launches
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.executable import Executable, Launch
from axiscope.runtime.executor import Executor, Processors
from axiscope.runtime.timeline import Event
from axiscope.sharding.hardware import HOST_MEMORY, available_cores
from axiscope.sharding.reasons import byte_size
from axiscope.targets.backend import Buffer

TIMED_SECONDS = 0.2
MOST_REPEATS = 200
MOST_HOST_FLOPS = 2e10  # a naive kernel takes some tens of seconds for this


def _distinct(executable: Executable) -> dict[str, list[Launch]]:
    """The launches of each kernel, under the name of the first tensor that it makes."""
    by_source: dict[tuple[str, str, str], list[Launch]] = {}
    for launch in executable.launches:
        op = launch.group.op if launch.offered else ""
        by_source.setdefault((str(launch.site.target), op, launch.call.kernel.source), []).append(launch)
    named: dict[str, list[Launch]] = {}
    for same in by_source.values():
        name = same[0].name
        while name in named:  # devices with uneven shares have kernels of their own
            name += f" (device {same[0].site.device})"
        named[name] = same
    return named


def list_kernels(executable: Executable) -> list[dict[str, Any]]:
    kernels = []
    for name, same in _distinct(executable).items():
        first, target = same[0], same[0].site.target
        nodes = [step.node for step in first.group.steps]
        kernels.append(
            {
                "name": name,
                "target": str(target),
                "ops": [node.name for node in nodes],
                "tensors": list(dict.fromkeys(step.node.name for launch in same for step in launch.group.steps)),
                "lines": sorted({node.span.line for node in nodes if node.span}),
                "op": first.group.op,
                "key": target.keys[0],
                "implementation": first.implementation,
                "implementations": list(first.offered),
                "launches": len(same),
                "code": dict.fromkeys(("loops", "schedule", "llvm", "asm"), "")
                | target.backend.listing(first.call.kernel),
            }
        )
    return kernels


def time_kernel(executable: Executable, name: str) -> list[dict[str, Any]]:
    """The median time of each implementation that suits a kernel, with whatever it packs in every run."""
    kernels = _distinct(executable)
    if name not in kernels:
        raise AxiscopeError(f"There is no kernel `{name[:200]}`.{did_you_mean(name, kernels)}")
    launch = kernels[name][0]
    form = launch.workload.form
    needed = sum(type.bytes for type in (form.result, *form.operands))
    if needed > HOST_MEMORY / 4:
        raise AxiscopeError(f"`{name}` needs {byte_size(needed)}, which is too much to time here.")
    if form.flops > MOST_HOST_FLOPS and not launch.site.target.backend.has_own_memory:
        raise AxiscopeError(f"`{name}` has more than {MOST_HOST_FLOPS:.0e} operations. Make the dimensions smaller.")
    timings: list[dict[str, Any]] = []
    for implementation in launch.offered or (launch.implementation,):
        processors = Processors(lambda device: 0, available_cores())
        processors[launch.site]  # with no hardware, the whole call is refused
        try:
            timings.append({"seconds": _time(launch, implementation, processors), "error": None})
        except AxiscopeError as error:
            timings.append({"seconds": None, "error": error.message})
        finally:
            processors.close()
        timings[-1] = {"implementation": implementation, **timings[-1]}
    return timings


def _operand(type: TensorType, is_stored: bool) -> Buffer:
    """Integers are zeros, which are valid as indices and offsets."""
    random = np.random.default_rng(0)
    values = random.random(type.shape, np.float32) if type.dtype in FLOATS else np.zeros(type.shape)
    return Buffer(type, np.asarray(values, DTYPES[type.dtype]), is_stored)


def _time(launch: Launch, implementation: str, processors: Processors) -> float:
    executable, workload, site = Executable(), launch.workload, launch.site
    given = (_operand(type, number in workload.stored) for number, type in enumerate(workload.form.operands))
    operands = [executable.bring(buffer, site, launch.name) for buffer in given]
    made = list(launches(executable, launch.group, site, workload, implementation, operands))
    made[-1].call.result.is_stored = False  # a kernel that runs at load is timed all the same
    for each in made:
        executable.add(each)
    executor = Executor(executable, processors, Communicator([site.device]))
    executor.compile(lambda share: None)
    executor.prepare(lambda load: {}, lambda share: None)
    times: list[float] = []
    deadline = time.perf_counter() + TIMED_SECONDS
    while not times or (time.perf_counter() < deadline and len(times) < MOST_REPEATS):
        events: list[Event] = []
        executor.run(events)
        times.append(sum(event.seconds for event in events if event.kind == "kernel"))
    return statistics.median(times)
