"""Runs shaders on a Vulkan adapter. This is the only module that loads wgpu."""

import os
import re
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import wgpu
from wgpu.backends.wgpu_native import extras, lib

from axiscope.codegen.wgsl.emitter import Shader
from axiscope.codegen.wgsl.memory import padded
from axiscope.errors import AxiscopeError
from axiscope.ir.types import Array
from axiscope.system.parent import process_is_spent
from axiscope.targets.backend import Accelerator, Call, IndexFault, Kernel, Region

_KINDS = {  # best first
    "DiscreteGPU": "discrete GPU",
    "IntegratedGPU": "integrated GPU",
    "Unknown": "virtual or unknown device",
    "CPU": "software on the CPU, not a GPU",
}
_STORAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_FLAG_BYTES = 256  # the coarsest alignment that Vulkan may ask of a binding
_BATCH = 256  # calls in one submission; a set of timestamps is limited in size
_starting = threading.Lock()


@cache
def _adapters() -> list[Any]:
    # Mesa's layer only reorders the adapters, and prints errors while it looks for a display.
    os.environ.setdefault("NODEVICE_SELECT", "1")
    with suppress(RuntimeError):  # the program that embeds us has started wgpu already
        extras.set_instance_extras(backends=["Vulkan"])
    found = [adapter for adapter in wgpu.gpu.enumerate_adapters_sync() if adapter.info["backend_type"] == "Vulkan"]
    # Mesh devices are dealt out over the adapters, and none should land on software while there is a GPU.
    found = [adapter for adapter in found if adapter.info["adapter_type"] != "CPU"] or found
    return sorted(found, key=lambda adapter: list(_KINDS.values()).index(_kind(adapter)))


def _kind(adapter: Any) -> str:
    return _KINDS.get(adapter.info["adapter_type"], _KINDS["Unknown"])


def attached() -> list[dict[str, Any]]:
    """wgpu does not tell of cores or memory."""
    with _starting, _reported("be found"):
        adapters = _adapters()
    if not adapters:
        raise AxiscopeError(
            "No Vulkan driver was found. Install the one for your GPU, or lavapipe, which runs on the CPU "
            "(`apt install mesa-vulkan-drivers`)."
        )
    return [
        {"name": adapter.info["device"], "architecture": f"Vulkan, {_kind(adapter)}", "cores": 0, "memory_bytes": 0}
        for adapter in adapters
    ]


@cache
def _connection(number: int) -> Any:
    """Starting takes a second or two, so every run in a process shares one."""
    adapter = _adapters()[number]
    return adapter.request_device_sync(required_features=sorted(adapter.features & {"shader-int64", "timestamp-query"}))


@contextmanager
def _reported(action: str) -> Iterator[None]:
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        if re.search(r"device (is |was )?lost", str(error), re.IGNORECASE):
            process_is_spent.set()  # every run in the process shares that connection
        raise AxiscopeError(f"The Vulkan device could not {action}: {' '.join(str(error).split())[:600]}") from error


class _Launch(NamedTuple):
    pipeline: Any
    bindings: Any
    grid: tuple[int, int]


class VulkanDevice(Accelerator):
    def __init__(self, number: int) -> None:
        if number >= (count := len(attached())):
            raise AxiscopeError(f"There is no `vulkan:{number}`. The last that is attached is `vulkan:{count - 1}`.")
        with _starting, _reported("start"):
            self._device = _connection(number)
        self._pipelines: dict[str, Any] = {}
        self._unused: set[str] = set()  # the sources whose pipelines have never been launched
        self._buffers = weakref.WeakSet[Any]()

    def allocate(self, size: int) -> Any:
        if padded(size) > (most := self._device.limits["max-buffer-size"]):
            raise AxiscopeError(f"A tensor of {size:,} bytes passes this Vulkan device's limit of {most:,}.")
        with _reported(f"allocate {size:,} bytes"):
            buffer = self._device.create_buffer(size=padded(size), usage=_STORAGE)
        self._buffers.add(buffer)
        return buffer

    def write(self, memory: Any, array: Array) -> None:
        data = array.reshape(-1).view(np.uint8)
        missing = padded(data.size) - data.size
        with _reported("take a tensor"):
            self._device.queue.write_buffer(memory, 0, np.pad(data, (0, missing)) if missing else data)
            self._device.queue.submit([])  # or a copy of every weight would wait in the staging area

    def read(self, memory: Any, array: Array) -> None:
        with _reported("give back a tensor"):
            data = self._device.queue.read_buffer(memory, 0, padded(array.nbytes))
        array.reshape(-1).view(np.uint8)[:] = np.frombuffer(data, np.uint8, array.nbytes)

    def compile(self, kernel: Kernel) -> None:
        if "shader-int64" not in self._device.features and re.search(r"\b[iu]64\b", kernel.source):
            raise AxiscopeError("A kernel needs 64-bit integers, and this Vulkan driver lacks `shaderInt64`.")
        with _reported("compile a kernel"):
            stage = {"module": self._device.create_shader_module(code=kernel.source)}
            self._pipelines[kernel.source] = self._device.create_compute_pipeline(layout="auto", compute=stage)
        self._unused.add(kernel.source)

    def region(self, calls: Sequence[Call]) -> Region:
        flags = self.allocate(len(calls) * _FLAG_BYTES)
        with _reported("bind a kernel's tensors"):
            launches = [self._launch(call, flags, position * _FLAG_BYTES) for position, call in enumerate(calls)]
        with _reported("compile a kernel"):
            self._finish_compiling({call.kernel.source: each for call, each in zip(calls, launches, strict=True)})

        def run(timed: bool) -> list[float] | None:
            seconds: list[float] = []
            with _reported("run a kernel"):
                for batch in (launches[start : start + _BATCH] for start in range(0, len(launches), _BATCH)):
                    if not timed:
                        self._submit(batch)
                    elif "timestamp-query" in self._device.features:
                        seconds += self._stamped(batch)
                    else:
                        seconds += map(self._clocked, batch)
                raised = np.flatnonzero(self._device.queue.read_buffer(flags))  # reading also waits
            if raised.size:
                self.write(flags, np.zeros(flags.size, np.uint8))
                raise IndexFault(int(raised[0]) // _FLAG_BYTES)
            return seconds if timed else None

        return run

    def close(self) -> None:
        self._pipelines.clear()
        for buffer in list(self._buffers):
            buffer.destroy()

    def _finish_compiling(self, launches: Mapping[str, _Launch]) -> None:
        """A driver may leave that to a pipeline's first launch, as lavapipe does. A launch of no groups will do."""
        if sources := self._unused & launches.keys():
            self._submit([launches[source]._replace(grid=(0, 0)) for source in sources])
            self._device.queue.on_submitted_work_done_sync()
            self._unused -= sources

    def _launch(self, call: Call, flags: Any, flag_offset: int) -> _Launch:
        assert isinstance(call.kernel, Shader)
        views = []
        for storage in call.kernel.storages:
            buffer = call.result if storage.operand is None else call.operands[storage.operand]
            assert buffer is not None
            views += [(buffer.memory, *window) for window in storage.windows]
        views += [(flags, flag_offset, 4)] * call.kernel.can_fault
        entries = [
            {"binding": binding, "resource": {"buffer": memory, "offset": offset, "size": size}}
            for binding, (memory, offset, size) in enumerate(views)
        ]
        pipeline = self._pipelines[call.kernel.source]
        bindings = self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        return _Launch(pipeline, bindings, call.kernel.grid)

    def _submit(self, launches: Sequence[_Launch], stamps: Any = None) -> None:
        """wgpu puts the barriers between launches. With `stamps`, each gets a pass of its own, timed at both ends."""
        encoder = self._device.create_command_encoder()
        for number, group in enumerate([[launch] for launch in launches] if stamps else [launches]):
            ends = {"beginning_of_pass_write_index": 2 * number, "end_of_pass_write_index": 2 * number + 1}
            commands = encoder.begin_compute_pass(timestamp_writes=stamps and {"query_set": stamps, **ends})
            for launch in group:
                commands.set_pipeline(launch.pipeline)
                commands.set_bind_group(0, launch.bindings)
                commands.dispatch_workgroups(*launch.grid)
            commands.end()
        self._device.queue.submit([encoder.finish()])

    def _stamped(self, launches: Sequence[_Launch]) -> list[float]:
        device, count = self._device, 2 * len(launches)
        stamps = device.create_query_set(type="timestamp", count=count)
        resolved = device.create_buffer(size=8 * count, usage="QUERY_RESOLVE|COPY_SRC")
        self._submit(launches, stamps)
        encoder = device.create_command_encoder()
        encoder.resolve_query_set(stamps, 0, count, resolved, 0)
        device.queue.submit([encoder.finish()])
        ticks = np.frombuffer(device.queue.read_buffer(resolved), np.int64)
        # A tick is not a nanosecond on every device, and wgpu's Python layer does not wrap this function.
        period = lib.wgpuQueueGetTimestampPeriod(device.queue._internal)
        return [max(int(length), 0) * period / 1e9 for length in ticks[1::2] - ticks[::2]]

    def _clocked(self, launch: _Launch) -> float:
        self._device.queue.on_submitted_work_done_sync()
        start = time.perf_counter()
        self._submit([launch])
        self._device.queue.on_submitted_work_done_sync()
        return time.perf_counter() - start
