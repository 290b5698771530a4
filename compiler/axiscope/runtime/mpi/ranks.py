"""A run whose devices are MPI ranks that this process starts and watches.

Each rank has a Unix socket to this process. When either end dies the other sees it close, so no process is left.
"""

import contextlib
import hashlib
import itertools
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np

from axiscope.documents.runs import Event
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Node
from axiscope.ir.types import Array
from axiscope.runtime.assembly import make_executable
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.engine import Build, Outcome, Progress, Run, stretched
from axiscope.runtime.executable import Executable
from axiscope.runtime.executor import Executor
from axiscope.runtime.memory import padded_bytes, view
from axiscope.runtime.mpi.launcher import launch, require_mpi
from axiscope.runtime.processors import Processors
from axiscope.sharding.legalize import ShardedProgram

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
    types = [step.node.type for step in sharded.outputs]
    *offsets, size = itertools.accumulate((padded_bytes(type) for type in types), initial=0)
    os.ftruncate(file, size + 1)  # an empty file cannot be mapped
    memory = np.frombuffer(mmap.mmap(file, 0), np.uint8)
    return [view(memory, offset, type) for offset, type in zip(offsets, types, strict=True)]


class _Job:
    def __init__(self, count: int, outputs: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.ranks: list[tuple[subprocess.Popen[bytes], Connection]] = []
        try:
            self.ranks += launch(
                [sys.executable, "-P", "-m", "axiscope.api.ranks", str(outputs)], count, self._log, outputs
            )
        except BaseException:
            self.kill()
            raise

    def ask(self, first: Any, others: Any, progress: Progress | None = None) -> Any:
        """Send rank 0 one command and the rest another, and give rank 0's answer once all have answered."""
        ranks: dict[Any, int] = {connection: rank for rank, (_, connection) in enumerate(self.ranks)}
        answers: dict[int, Any] = {}
        try:
            for connection, rank in ranks.items():
                with contextlib.suppress(OSError):  # reading finds that it has died
                    connection.send(others if rank else first)
            while len(answers) < len(ranks):
                for rank, (kind, *content) in [(ranks[each], self._receive(ranks[each])) for each in wait(ranks)]:
                    if kind == "failed":
                        message, *place = content
                        raise AxiscopeError(f"{message} (MPI rank {rank})", *place)
                    if kind == "done":
                        answers[rank] = content[0]
                    elif progress:
                        progress(*content)
        except BaseException:
            self.kill()  # they would wait for each other for ever
            raise
        return answers[0]

    def _receive(self, rank: int) -> Any:
        process, connection = self.ranks[rank]
        try:
            return connection.recv()
        except (EOFError, OSError):
            code = process.wait()
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        lines = os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace").strip().splitlines()
        printed = f" The ranks printed: {' '.join(lines[-3:])[:400]}" if lines else ""
        raise AxiscopeError(f"MPI rank {rank} died ({cause}), so all ranks were stopped.{printed}")

    def stop(self) -> None:
        """Let the ranks leave MPI in good order, so that it removes its shared memory."""
        for _, connection in self.ranks:
            with contextlib.suppress(OSError):
                connection.send(("stop",))
        deadline = time.monotonic() + STOP_SECONDS
        for process, _ in self.ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
        self.kill()

    def kill(self) -> None:
        for process, connection in self.ranks:
            process.kill()
            connection.close()
        for process, _ in self.ranks:
            process.wait()
        self._log.close()


class MpiRun(Run):
    """`recipe` is what a rank needs to make the same plan."""

    def __init__(self, build: Build, recipe: object, progress: Progress) -> None:
        devices = build.sharded.devices
        if len(devices) > MAX_RANKS:
            raise AxiscopeError(f"At most {MAX_RANKS} ranks start on one machine, and this plan needs {len(devices)}.")
        build.verify(devices)
        require_mpi()
        executable = make_executable(build.program, build.sharded)
        super().__init__(build.program, executable)
        _compile_once(executable, stretched(progress, 0, 0.3))
        build.fetch(stretched(progress, 0.3, 0.6))
        if not (build.program.model or build.shard_folder):
            for read in build.program.stored.values():
                read()  # so that external data is downloaded here, within this process's limits, and by no rank
        progress(0.6, f"Starting {len(devices)} MPI ranks")
        with tempfile.TemporaryFile() as file:
            self._outputs = shared_outputs(build.sharded, file.fileno())
            self._job = job = _Job(len(devices), file.fileno())
        self._stop = weakref.finalize(self, job.stop)
        self.processes = [process.pid for process, _ in job.ranks]
        # Strategies are resolved here, since an override belongs to this thread.
        choices = {(each.name, each.site.device): each.implementation for each in executable.launches if each.offered}
        command = ("build", recipe, outline(build), choices, build.threads)
        self.threads = job.ask(command, command, stretched(progress, 0.6, 1))

    def _execute(self, inputs: Mapping[Node, Array], timed: bool) -> Outcome:
        arrays = {node.name: array for node, array in inputs.items()}
        try:
            events: list[Event] = self._job.ask(("lead", arrays, timed), ("follow", timed))
        except BaseException:
            self.close()
            raise
        return Outcome([output.copy() for output in self._outputs], events)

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
