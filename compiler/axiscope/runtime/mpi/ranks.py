"""A run whose devices are MPI ranks that this process starts and watches."""

import contextlib
import hashlib
import itertools
import mmap
import os
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from axiscope.documents.runs import Event
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Node
from axiscope.ir.types import Array
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.engine import Action, Build, Outcome, Progress, Run, silent, stretched
from axiscope.runtime.executable import Executable
from axiscope.runtime.executor import Executor
from axiscope.runtime.memory import padded_bytes, view
from axiscope.runtime.mpi.launcher import launch, require_mpi
from axiscope.runtime.processors import Processors
from axiscope.sharding.legalize import ShardedProgram
from axiscope.system.children import Child, ChildDiedError, answers, python_command

MAX_RANKS = 64
STOP_SECONDS = 2


def outline(build: Build) -> str:
    """Ranks plan for themselves, and must get the same plan."""
    steps = [(step.node.name, step.node.op, step.tensor, step.target) for step in build.sharded.steps]
    # How NumPy prints an array depends on options of the process.
    settings = [
        value.tobytes() if isinstance(value, np.ndarray) else value
        for node in build.program.graph.nodes
        for value in node.attributes.values()
    ]
    return hashlib.sha256(repr((build.program.source, steps, settings)).encode(errors="replace")).hexdigest()


def shared_outputs(sharded: ShardedProgram, file: int) -> list[Array]:
    """The whole outputs, in a nameless file that every process maps. Ranks write their shards straight into them."""
    types = [step.tensor.type for step in sharded.outputs]
    *offsets, size = itertools.accumulate((padded_bytes(type) for type in types), initial=0)
    os.ftruncate(file, size + 1)  # an empty file cannot be mapped
    memory = np.frombuffer(mmap.mmap(file, 0), np.uint8)
    return [view(memory, offset, type) for offset, type in zip(offsets, types, strict=True)]


class _Job:
    def __init__(self, count: int, outputs: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.ranks: list[Child] = []
        try:
            self.ranks += launch(python_command("-m", "axiscope.api.ranks", str(outputs)), count, self._log, outputs)
        except BaseException:
            self.kill()
            raise

    def ask(self, first: Any, others: Any, progress: Progress = silent) -> Any:
        """Send rank 0 one command and the rest another, and give rank 0's answer once all have answered."""
        try:
            for number, rank in enumerate(self.ranks):
                rank.send(others if number else first)
            return dict(self._answers(progress))[0]
        except BaseException:
            self.kill()  # they would wait for each other for ever
            raise

    def _answers(self, progress: Progress) -> Iterator[tuple[int, Any]]:
        try:
            for number, answer in answers(self.ranks, progress):
                if isinstance(answer, AxiscopeError):
                    raise AxiscopeError(f"{answer.message} (MPI rank {number})", answer.line, answer.column)
                yield number, answer
        except ChildDiedError as death:
            lines = os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace").strip().splitlines()
            printed = f" The ranks printed: {' '.join(lines[-3:])[:400]}" if lines else ""
            raise AxiscopeError(
                f"MPI rank {death.number} died ({death}), so all ranks were stopped.{printed}"
            ) from None

    def stop(self) -> None:
        """Let the ranks leave MPI in good order, so that it removes its shared memory."""
        for rank in self.ranks:
            rank.send(("stop",))
        deadline = time.monotonic() + STOP_SECONDS
        for rank in self.ranks:
            rank.has_ended(deadline - time.monotonic())
        self.kill()

    def kill(self) -> None:
        for rank in self.ranks:
            rank.kill()
        self._log.close()


class MpiRun(Run):
    """`recipe` is what a rank needs to make the same plan."""

    def __init__(self, build: Build, recipe: object, progress: Progress) -> None:
        devices = build.sharded.devices
        if len(devices) > MAX_RANKS:
            raise AxiscopeError(f"At most {MAX_RANKS} ranks start on one machine, and this plan needs {len(devices)}.")
        build.verify(devices)
        require_mpi()
        executable = build.executable()
        super().__init__(build.program, executable)
        _compile_once(executable, stretched(progress, 0, 0.3))
        build.fetch(stretched(progress, 0.3, 0.6))  # here, within this process's limits, and by no rank
        progress(0.6, f"Starting {len(devices)} MPI ranks")
        with tempfile.TemporaryFile() as file:
            self._outputs = shared_outputs(build.sharded, file.fileno())
            self._job = job = _Job(len(devices), file.fileno())
        self._stop = weakref.finalize(self, job.stop)
        self.processes = [rank.pid for rank in job.ranks]
        # Strategies are resolved here, since an override belongs to this thread.
        choices = {(each.name, each.site.device): each.implementation for each in executable.launches if each.offered}
        command = ("build", recipe, outline(build), choices, build.threads)
        self.threads = job.ask(command, command, stretched(progress, 0.6, 1))

    def _execute(self, inputs: Mapping[Node, Array], action: Action) -> Outcome:
        arrays = {node.name: array for node, array in inputs.items()}
        try:
            events: list[Event] = self._job.ask(("lead", arrays, action), ("follow", action))
        except BaseException:
            self.close()
            raise
        return Outcome([output.copy() for output in self._outputs if action != "fill"], events)

    def _release(self) -> None:
        self._outputs = []
        self._stop()


def _compile_once(executable: Executable, progress: Progress) -> None:
    """Fill the kernel cache, or every rank would compile the same CPU kernels. Missing hardware is refused here."""
    processors = Processors(lambda device: 0, 1)
    on_host = [each for each in executable.launches if not each.site.target.backend.has_own_memory]
    for site in {each.site for each in executable.launches}:
        processors.key(site)
    with contextlib.closing(processors):
        executor = Executor(Executable(instructions=[*on_host]), processors, Communicator([]))
        executor.compile(lambda share: progress(share, "Compiling kernels"))
