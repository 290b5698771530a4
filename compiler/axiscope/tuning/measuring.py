"""Measures candidates in a process of its own, so that one which hangs or crashes costs only itself."""

import contextlib
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.runtime.assembly import schedules
from axiscope.runtime.bench import Bench, Timed, race
from axiscope.runtime.children import child_environment, forward_commands
from axiscope.targets.backend import Workload
from axiscope.targets.space import Trace
from axiscope.targets.target import Target

TRIALS_PER_PROCESS = 256  # LLVM leaks a little with every compile
HOPELESS = 1.5  # a candidate this many times slower is not timed again
TRIAL_SECONDS = 0.015
CONFIRMING_SECONDS = 0.08
CONFIRMING_RACES = 3


class Task(NamedTuple):
    """`action` is "default", "trial" or "confirm". The last two race `trace` against the default schedule."""

    action: str
    target: str
    workload: Workload
    trace: Trace = ()


class Measurer:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._cache = tempfile.TemporaryDirectory(prefix="axiscope-")  # candidates stay out of the kernel cache
        self._left = 0

    def ask(self, task: Task, seconds: float) -> float:
        """The default's time, or the candidate's as a multiple of it."""
        if self._process is None or not self._left:
            self._start()
        self._left -= 1
        try:
            self._connection.send(task)
            if not self._connection.poll(seconds):
                self._stop()
                raise AxiscopeError("It ran past its time limit.")
            answer: float | AxiscopeError = self._connection.recv()
        except (EOFError, OSError):
            self._stop()
            raise AxiscopeError("It crashed the worker.") from None
        if isinstance(answer, AxiscopeError):
            raise answer
        return answer

    def _start(self) -> None:
        self._stop()
        near, far = socket.socketpair()
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far.fileno())],
                env=child_environment() | {"AXISCOPE_DATA_DIR": self._cache.name},
                stdin=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        self._connection, self._left = Connection(near.detach()), TRIALS_PER_PROCESS
        try:
            self._connection.recv()  # its start does not count against a time limit
        except EOFError:
            self._stop()
            raise AxiscopeError("The tuner's worker did not start.") from None

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None

    def close(self) -> None:
        self._stop()
        self._cache.cleanup()


def _measure(task: Task, bench: Bench, default: Timed) -> float:
    if task.action == "default":
        return race([default], TRIAL_SECONDS, least_rounds=3)[0]
    candidate = bench.compile(Target(task.target).backend.replay(task.workload, task.trace))

    def ratio(seconds: float, least_rounds: int) -> float:
        own, other = race([candidate, default], seconds, least_rounds)
        return own / other

    if task.action == "trial":
        first = ratio(0, least_rounds=2)
        return first if first > HOPELESS else ratio(TRIAL_SECONDS, least_rounds=3)
    if not bench.agree(candidate, default):
        raise AxiscopeError("Its numbers differ from the default's.")
    # The trial that made it the favourite may have been lucky. It is credited with the worst of some new races.
    return max(ratio(CONFIRMING_SECONDS, least_rounds=3) for _ in range(CONFIRMING_RACES))


def _serve(connection: Connection) -> None:
    tasks = queue.SimpleQueue[Any]()
    threading.Thread(target=forward_commands, args=(connection, tasks), daemon=True).start()
    connection.send(os.getpid())
    current, opened = None, contextlib.ExitStack()
    while True:
        task = Task(*tasks.get())
        try:
            if current != (task.target, task.workload):
                opened.close()
                current, target = None, Target(task.target)
                bench = opened.enter_context(Bench(target, task.workload))
                default = bench.compile(next(iter(schedules(target.backend, task.workload).values())))
                current = task.target, task.workload
            connection.send(_measure(task, bench, default))
        except AxiscopeError as error:
            connection.send(error)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
