"""Runs an executable: compiles, gives every buffer memory, and steps through the instructions."""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from axiscope.documents.runs import Event
from axiscope.errors import AxiscopeError
from axiscope.ir.types import DTYPES, Array, TensorType
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.executable import (
    HELPER,
    Communicate,
    Copy,
    Executable,
    Instruction,
    Launch,
    Load,
    Shards,
    reads,
    writes,
)
from axiscope.runtime.memory import allocate, allocate_together, plan_arena, plan_blocks, view
from axiscope.runtime.processors import Processors
from axiscope.targets.backend import Buffer, Device, IndexFault, Region


class _Stage(NamedTuple):
    launches: Sequence[Launch]
    region: Region


def arrays_of(shards: Shards) -> dict[int, Array]:
    return {position: buffer.memory for position, buffer in shards.items()}


class Executor:
    def __init__(self, executable: Executable, processors: Processors, communicator: Communicator) -> None:
        self._executable, self._processors, self._communicator = executable, processors, communicator
        self._stages: list[_Stage | Instruction] = []
        self._filling: list[_Stage | Instruction] = []
        self._fresh: list[Buffer] = []

    def compile(self, progress: Callable[[float], None]) -> None:
        kernels = {(self._processors[each.site], each.call.kernel.source): each for each in self._executable.launches}
        for done, (key, launch) in enumerate(kernels.items(), 1):
            if key not in self._processors.compiled:
                key[0].compile(launch.call.kernel)
                self._processors.compiled.add(key)
            progress(done / len(kernels))

    def prepare(self, load: Callable[[Load], dict[int, Array]], progress: Callable[[float], None]) -> None:
        """Load and pack the weights, and lay out the rest. A weight that runs do not read as it is, is dropped."""
        executable = self._executable
        outputs = {buffer for _, shards in executable.outputs for buffer in shards.values()} | set(executable.kept)
        read = [buffer for item in (*executable.preparation, *executable.instructions) for buffer in reads(item)]
        for buffer in (*read, *outputs):
            if not buffer.type.size and buffer.memory is None:
                buffer.memory = self._allocate(buffer)
        uses, lasting = Counter(read), outputs.union(*map(reads, executable.instructions))
        made = dict.fromkeys(buffer for item in executable.preparation for buffer in writes(item))
        allocate_together([buffer for buffer in made if buffer in lasting and buffer not in executable.homes])
        for done, instruction in enumerate(executable.preparation, 1):
            if isinstance(instruction, Load):
                self._fill(instruction.results, load(instruction))
            else:
                (result,) = writes(instruction)
                result.memory = self._allocate(result) if result.memory is None else result.memory
                self._perform(next(self._staged([instruction])), timed=False)
            uses.subtract(reads(instruction))
            for buffer in reads(instruction):
                if not uses[buffer] and buffer not in outputs:
                    buffer.memory = None
            progress(done / len(executable.preparation))
        self._lay_out(outputs)
        border = len(executable.instructions) - executable.filling
        self._stages = list(self._staged(executable.instructions[:border]))
        self._filling = list(self._staged(executable.instructions[border:]))

    def _fill(self, shards: Shards, arrays: dict[int, Array]) -> None:
        """What lasts is copied, so that a file's mapping is let go and a later change to it cannot reach a run."""
        for buffer, array in {shards[position]: array for position, array in arrays.items()}.items():
            if buffer.memory is None:
                buffer.memory = array
            else:
                buffer.memory[...] = array

    def write(self, buffer: Buffer, array: Array) -> None:
        """Sets a buffer of state, wherever it is."""
        if not (home := self._executable.homes.get(buffer)):
            buffer.memory[...] = array
        elif buffer.type.size:
            whole = np.ascontiguousarray(np.broadcast_to(array, buffer.type.shape))
            self._processors.accelerator(home).write(buffer.memory, whole)

    def _allocate(self, buffer: Buffer) -> object:
        home = self._executable.homes.get(buffer)
        return self._processors.accelerator(home).allocate(buffer.type.bytes) if home else allocate(buffer.type)

    def _lay_out(self, outputs: set[Buffer]) -> None:
        instructions, homes = self._executable.instructions, self._executable.homes
        # Outputs get new memory in each run, which is handed to the caller.
        self._fresh = [buffer for instruction in instructions for buffer in writes(instruction) if buffer in outputs]
        for buffer in self._fresh:
            buffer.moves = True
        state = dict.fromkeys(buffer for shards in self._executable.state.values() for buffer in shards.values())
        allocate_together([buffer for buffer in state if buffer not in homes])
        for buffer in state:
            buffer.memory = self._allocate(buffer) if buffer in homes else buffer.memory
            self.write(buffer, np.zeros((), DTYPES[buffer.type.dtype]))
        offsets, size = plan_arena(instructions, {*self._fresh, *homes, *state})
        arena = allocate(TensorType((size,), "uint8"))
        for buffer, offset in offsets.items():
            buffer.memory = view(arena, offset, buffer.type)
        passing = {buffer: self._processors.key(home) for buffer, home in homes.items() if buffer not in state}
        for block in plan_blocks(instructions, passing):
            memory = self._allocate(max(block, key=lambda buffer: buffer.type.bytes))
            for buffer in block:
                buffer.memory = memory
        for alias in self._executable.aliases:
            assert alias.base is not None
            alias.memory = alias.base.memory if alias in homes else alias.base.memory.reshape(alias.type.shape)

    def _staged(self, instructions: Sequence[Instruction]) -> Iterator[_Stage | Instruction]:
        def place_of(item: Instruction) -> tuple[Device | None, bool]:
            """A region reports a bad index only at its end, and that must come before any weight changes."""
            if not isinstance(item, Launch):
                return None, False
            return self._processors[item.site], any(step.phase == "update" for step in item.group.steps)

        for (device, _), items in itertools.groupby(instructions, place_of):
            if device is None:
                yield from items
            else:
                launches = [item for item in items if isinstance(item, Launch)]
                yield _Stage(launches, device.region([launch.call for launch in launches]))

    def run(self, events: list[Event] | None = None) -> None:
        """The given buffers must have their memory. With `events`, it also records what happens."""
        for buffer in self._fresh:
            buffer.memory = allocate(buffer.type)
        if events is None:
            for stage in self._stages:
                self._perform(stage, timed=False)
            return
        origin = time.perf_counter()
        for stage in self._stages:
            start = time.perf_counter()
            seconds = self._perform(stage, timed=True)
            events += self._events(stage, start - origin, seconds or [time.perf_counter() - start])

    def fill(self) -> None:
        for stage in self._filling:
            self._perform(stage, timed=False)

    def _perform(self, stage: _Stage | Instruction, timed: bool) -> Sequence[float] | None:
        if isinstance(stage, _Stage):  # quicker than a pattern, which counts in a run of 50 µs
            try:
                return stage.region(timed)
            except IndexFault as fault:
                raise _out_of_range(stage.launches[fault.position]) from None
        match stage:
            case Copy(_, site, source, result, is_upload=True):
                self._processors.accelerator(site).write(result.memory, source.memory)
            case Copy(_, site, source, result):
                self._processors.accelerator(site).read(source.memory, result.memory)
            case Communicate(_, exchange, sources, results):
                self._communicator.exchange(exchange, arrays_of(sources), arrays_of(results))
        return None

    def _events(self, stage: _Stage | Instruction, start: float, seconds: Sequence[float]) -> Iterator[Event]:
        match stage:
            case _Stage(launches):
                starts = itertools.accumulate(seconds, initial=start)
                for (name, (target, device), *_), begin, took in zip(launches, starts, seconds, strict=False):
                    yield _event(device, str(target), "kernel", name, name.removesuffix(HELPER), begin, took)
            case Copy(name, (target, device), is_upload=is_upload):
                label = f"{name} {'to' if is_upload else 'from'} {target}"
                yield _event(device, str(target), "transfer", label, name, start, seconds[0])
            case Communicate(step, exchange, sources, results) if exchange.kind != "slice":
                sides = ((exchange.before, sources), (exchange.after, results))
                kind, name = "transfer" if exchange.kind == "transfer" else "collective", step.node.name
                for device in sorted({tensor.mesh.devices[position] for tensor, held in sides for position in held}):
                    yield _event(device, step.target, kind, f"{exchange.kind} {name}", name, start, seconds[0])


def _out_of_range(launch: Launch) -> AxiscopeError:
    nodes = (step.node for step in reversed(launch.group.steps))
    checking = ((node.name, node.span) for node in nodes if node.form and node.form.has_checks)
    name, span = next(checking, (launch.name, None))
    return AxiscopeError(f"`{name}` was given an index that is out of range.", *(span or ()))


def _event(device: int, target: str, kind: str, name: str, tensor: str, start: float, seconds: float) -> Event:
    return Event(device=device, target=target, kind=kind, name=name, tensor=tensor, start=start, seconds=seconds)
