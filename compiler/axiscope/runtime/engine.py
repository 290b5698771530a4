"""Runs: compiled programs with their weights loaded."""

import hashlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from axiscope.documents.runs import Event
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Node, Program
from axiscope.ir.types import DTYPES, Array, Shape
from axiscope.passes.running_order import FusedProgram
from axiscope.prediction.memory import Devices, Memory
from axiscope.runtime.assembly import Choices, make_executable
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.executable import Executable, Load, Shards, writes
from axiscope.runtime.executor import Executor, arrays_of
from axiscope.runtime.generation import checked_prompts, filler_of, generate, greedy
from axiscope.runtime.inputs import bind_inputs
from axiscope.runtime.loader import ShardFolder, ShardLoader
from axiscope.runtime.processors import Processors
from axiscope.sharding.legalize import ShardedProgram, verify_sharded
from axiscope.sharding.loads import Loader
from axiscope.system.machine import HOST_MEMORY, available_cores
from axiscope.system.wording import byte_size
from axiscope.targets.backend import Buffer

MAX_THREADS = 1024
Progress = Callable[[float, str], None]
Action = Literal["run", "time", "fill"]  # what worker 0 and its followers do next


def stretched(progress: Progress, start: float, stop: float) -> Progress:
    """Reports one part of a longer job."""
    return lambda share, stage: progress(start + share * (stop - start), stage)


def silent(share: float, stage: str) -> None:
    """Reports nothing."""


@dataclass(frozen=True)
class Build:
    """What a run is built from."""

    program: Program
    sharded: ShardedProgram
    loader: Loader = "load_sharded_params"
    shard_folder: ShardFolder | None = None
    threads: int | None = None
    filler: ShardedProgram | None = None  # in decoding, a step that takes several tokens of a prompt

    @cached_property
    def fused(self) -> FusedProgram:
        return FusedProgram(self.sharded, self.program.stored)

    def executable(self, devices: Sequence[int] | None = None, choices: Choices | None = None) -> Executable:
        weights = {node for node in self.filler.placed if node.op == "weight"} if self.filler else set()
        filler = FusedProgram(self.filler, weights) if self.filler else None
        return make_executable(self.program, self.fused, devices, choices, filler)

    def verify(self, devices: Sequence[int]) -> None:
        """Refuse before anything is downloaded or allocated, if this machine cannot hold these devices."""
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise AxiscopeError(f"`threads` must be from 1 to {MAX_THREADS}.")
        verify_sharded(self.sharded)  # a fault in the partitioner must be an error, never a wrong number
        every = Devices(self.sharded.devices)
        needed = int(Memory(self.fused, every).peaks[np.isin(every.ids, devices)].sum())
        if self.filler:
            verify_sharded(self.filler)
        if needed > HOST_MEMORY:
            smaller = (
                "Run the shrunken model instead." if self.program.model else "Make the dimensions or the mesh smaller."
            )
            raise AxiscopeError(
                f"Running all devices here needs {byte_size(needed)}, and this machine has {byte_size(HOST_MEMORY)}. "
                + smaller
            )

    def fetch(self, progress: Progress) -> None:
        """Download the weights, unless per-worker files stand in for them."""
        if self.shard_folder:
            return
        if self.program.model:
            self.program.model.fetch(progress)
        else:
            for read in self.program.stored.values():
                read()  # an ONNX model's external data comes with the first weight that lies in it


class Outcome(NamedTuple):
    outputs: list[Array]
    events: list[Event]


class Run(ABC):
    """A compiled program with its weights loaded. Call it with arrays by name to get the whole outputs."""

    threads: int  # for each process
    kernel_count: int
    processes: list[int]  # the ids of the processes that hold the mesh's devices
    machines = 1

    def __init__(self, program: Program, executable: Executable) -> None:
        self._program, self._needed = program, list(dict.fromkeys(step.node for step, _ in executable.given))
        # Weights that learn and do not come with the program. The first step is given them, and keeps a digest.
        self._seeds: dict[Node, bytes | None] = dict.fromkeys(
            step.node for step in executable.state if _is_given(program, step.node)
        )
        self._to_fill = {step.node.name: step.node for step, _ in executable.given_to_fill}
        self._lock, self._is_closed = threading.RLock(), False
        self.kernel_count = len({(each.site.target.kind, each.call.kernel.source) for each in executable.launches})

    def __call__(self, inputs: Mapping[str, Any]) -> list[Array]:
        return self.execute(inputs, timed=False).outputs

    def generate(self, input_ids: Any, n: int) -> Array:
        """The `n` greedy new tokens after each prompt of `[batch, length]`, as `[batch, n]`. It needs `decode`."""
        with self._lock:
            prompts = checked_prompts(self._program, input_ids, n)
            return generate(self.greedy(prompts), len(prompts), n)

    def greedy(self, prompts: Array) -> Iterator[tuple[Array, Array]]:
        """Each step's tokens and logits, after prompts that have been checked."""
        ids = self._to_fill.get("input_ids")
        return greedy(self, prompts, filler_of(self._program, ids.type.shape[1], self.fill) if ids else None)

    def fill(self, inputs: Mapping[str, Array]) -> None:
        """Put several tokens of each prompt in the cache."""
        with self._lock:
            if self._is_closed:
                raise AxiscopeError("This run is closed.")
            self._execute({self._to_fill[name]: array for name, array in inputs.items()}, "fill")

    def execute(self, inputs: Mapping[str, Any], timed: bool) -> Outcome:
        with self._lock:
            unset = [node for node, digest in self._seeds.items() if digest is None]
            bound = bind_inputs(self._program, [*self._needed, *unset], inputs)
            if self._is_closed:
                raise AxiscopeError("This run is closed.")
            digests = {node: hashlib.sha256(bound[node].tobytes()).digest() for node in self._seeds if node in bound}
            if changed := [node for node, digest in digests.items() if self._seeds[node] not in (None, digest)]:
                raise AxiscopeError(
                    f"`{changed[0].name}` learns, and stays on the devices from the first step on. Leave it out, or "
                    "build the plan again to start from other weights."
                )
            outcome = self._execute(bound, "time" if timed else "run")
            self._seeds |= digests
            return outcome

    def close(self) -> None:
        """Free the code, the memory and any processes. Closing twice is harmless."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._release()

    @abstractmethod
    def _execute(self, inputs: Mapping[Node, Array], action: Action) -> Outcome: ...

    @abstractmethod
    def _release(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _is_given(program: Program, node: Node) -> bool:
    return node.op == "weight" and node not in program.stored


def _new_outputs(executable: Executable) -> Iterator[bool]:
    """Whether each output is in memory of its own, and not in that of an input, a weight or an earlier output."""
    made = {buffer for instruction in executable.instructions for buffer in writes(instruction)}
    for step, shards in executable.outputs:
        yield any(step.tensor.layout) or 0 not in shards or shards[0] in made
        made.discard(shards.get(0))


class _Whole(NamedTuple):
    """A shortcut for one device. Converting, scattering and gathering take as long as a small program does."""

    inputs: list[tuple[str, Shape, np.dtype[Any], Buffer]]
    outputs: list[Buffer]

    @staticmethod
    def of(executable: Executable) -> "_Whole | None":
        if executable.state or not all(
            0 in shards for shards in (*executable.given.values(), *(pair[1] for pair in executable.outputs))
        ):
            return None
        given = ((step.node, shards[0]) for (step, _), shards in executable.given.items())
        inputs = [(node.name, node.type.shape, DTYPES[node.type.dtype], buffer) for node, buffer in given]
        return _Whole(inputs, [shards[0] for _, shards in executable.outputs])

    def accepts(self, arrays: Any) -> bool:
        """Gives the buffers their arrays, if those are exactly as declared."""
        if type(arrays) is not dict or len(arrays) != len(self.inputs):
            return False
        for name, shape, dtype, buffer in self.inputs:
            array = buffer.memory = arrays.get(name)
            if type(array) is not np.ndarray or array.shape != shape or array.dtype is not dtype:
                return False
            if not ((flags := array.flags).c_contiguous and flags.aligned):
                return False
        return True


class Engine(Run):
    """The devices of one process: all of them, or one under MPI. They step through each instruction together."""

    def __init__(
        self, build: Build, communicator: Communicator, progress: Progress = silent, choices: Choices | None = None
    ) -> None:
        build.verify(communicator.devices)
        self._executable = build.executable(communicator.devices, choices)
        super().__init__(build.program, self._executable)
        self.threads = build.threads or max(1, min(available_cores(), communicator.core_share))
        self.processes = communicator.collect(os.getpid())
        self.machines = len(set(communicator.collect(os.uname().nodename)))
        self._communicator, self._is_new = communicator, list(_new_outputs(self._executable))
        self._has_stepped = False
        self._processors = Processors(communicator.worker_on_machine, self.threads)
        self._executor = Executor(self._executable, self._processors, communicator)
        self._whole = _Whole.of(self._executable) if len(build.sharded.devices) == 1 and all(self._is_new) else None
        try:
            self._executor.compile(lambda share: progress(0.5 * share, "Compiling kernels"))
            if communicator.is_first or build.loader == "load_sharded_params":
                build.fetch(stretched(progress, 0.5, 0.8))
            loader = ShardLoader(build.program, build.sharded, build.loader, build.shard_folder, communicator)
            self._executor.prepare(loader.load, lambda share: progress(0.8 + 0.2 * share, "Loading weights"))
            for step, shards in self._executable.state.items():
                if step.node in build.program.stored:
                    self._set(shards, loader.load(Load(step, shards)))
        except BaseException:
            self.close()
            raise

    def __call__(self, inputs: Mapping[str, Any]) -> list[Array]:
        with self._lock:
            if self._whole and self._whole.accepts(inputs):
                self._executor.run()
                return [buffer.memory for buffer in self._whole.outputs]
        return super().__call__(inputs)

    def _set(self, shards: Shards, arrays: Mapping[int, Array]) -> None:
        for position, array in arrays.items():
            self._executor.write(shards[position], array)

    def _part(self, node: Node, microbatch: int | None, whole: Array | None) -> Array | None:
        training = self._program.training
        if whole is None or microbatch is None or training is None:
            return whole
        size = node.type.shape[axis := training.batch_axes[node]]
        return whole.take(range(microbatch * size, (microbatch + 1) * size), axis)

    def follow(self, action: Action = "run") -> None:
        """Take part in a run that worker 0 was given the inputs of."""
        self._execute({}, action)

    def _execute(self, inputs: Mapping[Node, Array], action: Action) -> Outcome:
        executable, communicator = self._executable, self._communicator
        events: list[Event] = []
        timed, given = action == "time", executable.given_to_fill if action == "fill" else executable.given
        for (step, microbatch), shards in given.items():
            part = self._part(step.node, microbatch, inputs.get(step.node))
            for position, array in communicator.from_worker0(step.tensor, part).items():
                shards[position].memory = array
        if action == "fill":
            self._executor.fill()
            return Outcome([], [])
        for step, shards in executable.state.items() if not self._has_stepped else ():
            if step.node in self._seeds:
                self._set(shards, communicator.from_worker0(step.tensor, inputs.get(step.node)))
        if timed:
            communicator.collect(None)  # all clocks start together
        self._executor.run(events if timed else None)
        self._has_stepped = True
        events = [event for part in communicator.collect(events) for event in part] if timed else []
        return Outcome(self._deliver(), events)

    def _deliver(self) -> list[Array]:
        """The whole outputs on worker 0, and none elsewhere."""
        outputs = []
        for (step, shards), is_new in zip(self._executable.outputs, self._is_new, strict=True):
            whole = self._communicator.to_worker0(step.tensor, arrays_of(shards))
            if whole is not None:
                outputs.append(whole if is_new else whole.copy())
        return outputs

    def _release(self) -> None:
        self._executable, self._whole = Executable(), None
        del self._executor
        self._processors.close()
        self._communicator.close()
