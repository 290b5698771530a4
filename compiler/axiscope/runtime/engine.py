"""The local engine: every mesh device lives in this process, and all of them step through each instruction."""

import itertools
import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from axiscope.codegen.emitter import ENTRY
from axiscope.codegen.host import Library, compile_module, fingerprint, host_cpu
from axiscope.errors import AxiscopeError
from axiscope.ir.expression import checks_in
from axiscope.ir.graph import Program
from axiscope.ir.types import Array, TensorType
from axiscope.runtime.communicator import communicate, gather, scatter
from axiscope.runtime.executable import Buffer, Communicate, Executable, Launch, make_executable
from axiscope.runtime.inputs import bind_inputs, parameters
from axiscope.runtime.memory import allocate, plan_arena, reads, view, writes
from axiscope.runtime.pool import thread_pool
from axiscope.sharding.cost import device_costs
from axiscope.sharding.hardware import HOST_MEMORY, available_cores
from axiscope.sharding.legalize import ShardedProgram, Step, verify_sharded
from axiscope.sharding.reasons import byte_size

MAX_THREADS = 1024
CHUNKS_PER_THREAD = 16
LEAST_CHUNK_WORK = 20_000  # elements and operations; less than this is quicker than waking a thread


class _Region:
    """Launches that run in one native call."""

    def __init__(self, launches: Sequence[Launch], addresses: Mapping[str, int], threads: int) -> None:
        self._launches, self._threads = launches, threads
        self._faults = np.zeros(len(launches), np.int64)
        self._arguments = np.zeros(sum(2 + len(launch.operands) for launch in launches), np.int64)
        self._table = np.zeros((len(launches), 4), np.int64)
        self._slots: dict[Buffer, list[int]] = {}
        slot = 0
        for row, (_, kernel, result, operands, _) in enumerate(launches):
            work = kernel.schedule.form.flops + result.type.size
            chunks = min(kernel.nest.tasks, threads * CHUNKS_PER_THREAD, work // LEAST_CHUNK_WORK) if threads > 1 else 1
            arguments = self._arguments[slot:].ctypes.data
            self._table[row] = addresses[kernel.module], arguments, kernel.nest.tasks, max(chunks, 1)
            self._arguments[slot] = self._faults[row:].ctypes.data
            for place, buffer in enumerate((result, *operands), slot + 1):
                if buffer:
                    self._slots.setdefault(buffer, []).append(place)
            slot += 2 + len(operands)

    def bind(self, arrays: Mapping[Buffer, Array]) -> None:
        for buffer in self._slots.keys() & arrays.keys():
            self._arguments[self._slots[buffer]] = arrays[buffer].ctypes.data

    def run(self) -> None:
        thread_pool(self._threads).run(self._table)
        if self._faults.any():
            group = self._launches[int(self._faults.argmax())].group
            self._faults[:] = 0
            node = next(step.node for step in reversed(group.steps) if _checks_indices(step))
            raise AxiscopeError(f"`{node.name}` was given an index that is out of range.", *(node.span or ()))


def _checks_indices(step: Step) -> bool:
    return bool(step.node.form and checks_in(step.node.form.body))


def _refuse_if_too_large(sharded: ShardedProgram) -> None:
    needed = sum(cost.peak_bytes for cost in device_costs(sharded))
    if needed > HOST_MEMORY:
        raise AxiscopeError(
            f"Running all devices here needs {byte_size(needed)}, and this machine has {byte_size(HOST_MEMORY)}. "
            "Make the dimensions or the mesh smaller."
        )


class Run:
    """A compiled program with its weights loaded. Call it with arrays by name to get the whole outputs."""

    def __init__(
        self,
        program: Program,
        sharded: ShardedProgram,
        threads: int | None = None,
        progress: Callable[[float], None] = lambda share: None,
    ) -> None:
        if threads is not None and not 1 <= threads <= MAX_THREADS:
            raise AxiscopeError(f"`threads` must be from 1 to {MAX_THREADS}.")
        verify_sharded(sharded)  # a fault in the partitioner must be an error, never a wrong number
        _refuse_if_too_large(sharded)
        self.threads = threads or available_cores()
        self._parameters, self._outputs = parameters(program), sharded.outputs
        self._executable = executable = make_executable(program, sharded, host_cpu())
        self._lock = threading.Lock()
        self._addresses = self._compile(executable, progress)

        output_buffers = {buffer for step in self._outputs for buffer in executable.buffers[step]}
        written = {buffer for instruction in executable.instructions for buffer in writes(instruction)}
        self._fresh = output_buffers & written  # allocated for each call, and handed to the caller
        self._arrays = self._load(executable, output_buffers)
        offsets, size = plan_arena(executable.instructions, self._fresh)
        arena = allocate(TensorType((size,), "uint8"))
        self._arrays.update((buffer, view(arena, offset, buffer.type)) for buffer, offset in offsets.items())

        self._stages: list[_Region | Communicate] | None = []
        for is_launch, items in itertools.groupby(executable.instructions, lambda item: isinstance(item, Launch)):
            stage: list[Any] = list(items)
            self._stages += [self._region(stage, self._arrays)] if is_launch else stage

    @property
    def kernel_count(self) -> int:
        return len(self._addresses)

    @property
    def processes(self) -> list[int]:
        """The ids of the processes that hold the mesh's devices."""
        return [os.getpid()]

    def _compile(self, executable: Executable, progress: Callable[[float], None]) -> dict[str, int]:
        modules = dict.fromkeys(launch.kernel.module for launch in executable.launches)
        symbols = {module: f"{ENTRY}_{fingerprint(module)}" for module in modules}
        objects = []
        for module, symbol in symbols.items():
            objects.append(compile_module(module.replace(f"@{ENTRY}(", f"@{symbol}(")))
            progress(len(objects) / len(symbols))
        self._library = Library(objects, symbols.values()) if objects else None
        return {module: self._library.address(symbol) for module, symbol in symbols.items() if self._library}

    def _region(self, launches: Sequence[Launch], arrays: Mapping[Buffer, Array]) -> _Region:
        region = _Region(launches, self._addresses, self.threads)
        region.bind(arrays)
        return region

    def _load(self, executable: Executable, outputs: set[Buffer]) -> dict[Buffer, Array]:
        """Read and pack the weights. One that runs read only in packed form is dropped once it is packed."""
        arrays = {
            buffer: allocate(buffer.type)
            for buffers in executable.buffers.values()
            for buffer in buffers
            if not buffer.type.size
        }
        arrays |= executable.tables
        for step, read in executable.stored.items():
            arrays.update(zip(executable.buffers[step], scatter(step.tensor, read()), strict=True))
        uses = Counter(buffer for item in (*executable.preparation, *executable.instructions) for buffer in reads(item))
        for launch in executable.preparation:
            arrays[launch.result] = allocate(launch.result.type)
            self._region([launch], arrays).run()
            uses.subtract(reads(launch))
            for buffer in set(reads(launch)) - outputs:
                if not uses[buffer]:
                    del arrays[buffer]
        return arrays

    def __call__(self, inputs: Mapping[str, Any]) -> list[Array]:
        buffers, given = self._executable.buffers, self._executable.given
        bound = bind_inputs(self._parameters, [step.node for step in given], inputs)
        current = {buffer: allocate(buffer.type) for buffer in self._fresh}
        for step in given:
            current.update(zip(buffers[step], scatter(step.tensor, bound[step.node]), strict=True))

        def arrays(wanted: Sequence[Buffer]) -> list[Array]:
            return [current[buffer] if buffer in current else self._arrays[buffer] for buffer in wanted]

        with self._lock:
            if self._stages is None:
                raise AxiscopeError("This run is closed.")
            for stage in self._stages:
                if isinstance(stage, Communicate):
                    communicate(stage.exchange, arrays(stage.sources), arrays(stage.targets))
                else:
                    stage.bind(current)
                    stage.run()
            results = []
            for position, step in enumerate(self._outputs):
                is_ready = (
                    not step.tensor.shards and buffers[step][0] in self._fresh and step not in self._outputs[:position]
                )
                shards = arrays(buffers[step])
                results.append(shards[0] if is_ready else gather(step.tensor, shards))
            return results

    def close(self) -> None:
        """Free the code and the memory. Closing twice is harmless."""
        with self._lock:
            self._stages, self._arrays, self._library = None, {}, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
