"""Compiles and measures candidates in processes of their own, so that one which hangs or crashes costs only itself."""

import contextlib
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import ceil_divide
from axiscope.runtime.assembly import schedules
from axiscope.runtime.bench import Bench, Timed, duel, race
from axiscope.system.children import child_environment, forward_commands
from axiscope.system.collector import paused_collector
from axiscope.system.machine import available_cores
from axiscope.targets.backend import Workload, process_is_spent
from axiscope.targets.space import Trace
from axiscope.targets.target import Target

MOST_WORKERS = 4
LEAST_TRIALS_PER_WORKER = 16
TASKS_PER_PROCESS = 256  # LLVM leaks a little with every compile
HOPELESS = (4, 1.5)  # a candidate this many times slower in its first timing, or in its second, is not timed again
TRIAL_SECONDS = 0.015


class Task(NamedTuple):
    """`action` is "compile", "default", "trial" or "confirm". The last two race `trace` against the default."""

    action: str
    target: str
    workload: Workload
    trace: Trace = ()


class Measurer:
    """Its first worker measures. All of them compile, into a cache of their own, and never during a measurement."""

    def __init__(self, candidates: int) -> None:
        self._cache = tempfile.TemporaryDirectory(prefix="axiscope-")
        count = min(available_cores(), MOST_WORKERS, ceil_divide(candidates, LEAST_TRIALS_PER_WORKER))
        self._workers = [_Worker(self._cache.name) for _ in range(count)]

    def start(self) -> None:
        """All at once, since a start takes as long as ten trials."""
        for worker in self._workers:
            worker.start()

    def ask(self, task: Task, seconds: float) -> float:
        """The default's time, or the candidate's as a multiple of it."""
        return self._workers[0].ask(task, seconds)

    def compile(self, tasks: Sequence[Task], seconds: float) -> None:
        """Fill the cache. A candidate that fails here fails again in its trial, which reports it."""
        waiting = iter(tasks)

        def work(worker: _Worker) -> None:
            for task in waiting:
                with contextlib.suppress(AxiscopeError):
                    worker.ask(task, seconds)

        threads = [threading.Thread(target=work, args=(worker,), daemon=True) for worker in self._workers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._cache.cleanup()


class _Worker:
    def __init__(self, cache: str) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._cache, self._left, self._is_closed = cache, 0, False

    def ask(self, task: Task, seconds: float) -> float:
        if self._process is None or not self._left:
            self.start()
        if self._left == TASKS_PER_PROCESS:
            self._await_start()
        self._left -= 1
        try:
            self._connection.send(task)
            if not self._connection.poll(seconds):
                self._stop()
                raise AxiscopeError("It ran past its time limit.")
            reply: tuple[float | AxiscopeError, bool] = self._connection.recv()
        except (EOFError, OSError):
            self._stop()
            raise AxiscopeError("It crashed the worker.") from None
        answer, is_spent = reply
        if is_spent:
            self._stop()
        if isinstance(answer, AxiscopeError):
            raise answer
        return answer

    def start(self) -> None:
        self._stop()
        if self._is_closed:  # a cancelled search may leave a thread with tasks in hand
            raise AxiscopeError("The search has ended.")
        near, far = socket.socketpair()
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far.fileno())],
                env=child_environment() | {"AXISCOPE_DATA_DIR": self._cache},
                stdin=subprocess.DEVNULL,
                pass_fds=[far.fileno()],
                start_new_session=True,
            )
        self._connection, self._left = Connection(near.detach()), TASKS_PER_PROCESS

    def _await_start(self) -> None:
        try:
            self._connection.recv()  # its start does not count against a time limit
        except (EOFError, OSError):
            self._stop()
            raise AxiscopeError("The tuner's worker did not start.") from None

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            self._connection.close()

    def close(self) -> None:
        self._is_closed = True
        self._stop()


@paused_collector()
def _compile(task: Task) -> None:
    backend = Target(task.target).backend
    with contextlib.closing(backend.open(0, 1)) as device:
        for kernel in backend.kernels(backend.replay(task.workload, task.trace)):
            device.compile(kernel)


def _measure(task: Task, bench: Bench, default: Timed) -> float:
    if task.action == "default":
        return race([default], TRIAL_SECONDS, least_rounds=3)[0]
    candidate = bench.compile(Target(task.target).backend.replay(task.workload, task.trace))

    def ratio(seconds: float, least_rounds: int) -> float:
        own, other = race([candidate, default], seconds, least_rounds)
        return own / other

    if task.action == "trial":
        for hopeless in HOPELESS:
            if (glimpse := ratio(0, least_rounds=1)) > hopeless:
                return glimpse
        return ratio(TRIAL_SECONDS, least_rounds=3)
    if not bench.agree(candidate, default):
        raise AxiscopeError("Its numbers differ from the default's.")
    # The trial that made it the favourite may have been lucky. It is credited with the worst of some new races.
    return max(duel(candidate, default))


def _serve(connection: Connection) -> None:
    tasks = queue.SimpleQueue[Any]()
    threading.Thread(target=forward_commands, args=(connection, tasks), daemon=True).start()
    connection.send(os.getpid())
    current, opened = None, contextlib.ExitStack()
    while True:
        task = Task(*tasks.get())
        answer: float | AxiscopeError = 0.0  # compiling measures nothing
        try:
            if task.action == "compile":
                _compile(task)
            else:
                if current != (task.target, task.workload):
                    opened.close()
                    current, target = None, Target(task.target)
                    bench = opened.enter_context(Bench(target, task.workload))
                    default = bench.compile(next(iter(schedules(target.backend, task.workload).values())))
                    current = task.target, task.workload
                answer = _measure(task, bench, default)
        except AxiscopeError as error:
            answer = error
        connection.send((answer, process_is_spent.is_set()))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
