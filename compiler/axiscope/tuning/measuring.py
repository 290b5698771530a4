"""Compiles and measures candidates in processes of their own, so that one which hangs or crashes costs only itself."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import ceil_divide
from axiscope.runtime.assembly import schedules
from axiscope.runtime.bench import Bench, Timed, duel, race
from axiscope.system.children import ChildDiedError, OverdueError
from axiscope.system.collector import paused_collector
from axiscope.system.machine import available_cores
from axiscope.system.workers import WorkerProcess
from axiscope.targets.backend import Workload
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
        environment = {"AXISCOPE_DATA_DIR": self._cache.name}
        self._workers = [WorkerProcess("axiscope-tuner", TASKS_PER_PROCESS, _Trials, environment) for _ in range(count)]
        self._is_closed = False

    def start(self) -> None:
        """All at once, since a start takes as long as ten trials."""
        for worker in self._workers:
            worker.start()

    def ask(self, task: Task, seconds: float) -> float:
        """The default's time, or the candidate's as a multiple of it."""
        return self._ask(self._workers[0], task, seconds)

    def compile(self, tasks: Sequence[Task], seconds: float) -> None:
        """Fill the cache. A candidate that fails here fails again in its trial, which reports it."""
        waiting = iter(tasks)

        def work(worker: WorkerProcess) -> None:
            for task in waiting:
                with contextlib.suppress(AxiscopeError, OSError):  # `close` may take its socket away
                    self._ask(worker, task, seconds)

        threads = [threading.Thread(target=work, args=(worker,), daemon=True) for worker in self._workers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def close(self) -> None:
        self._is_closed = True
        for worker in self._workers:
            worker.close()
        self._cache.cleanup()

    def _ask(self, worker: WorkerProcess, task: Task, seconds: float) -> float:
        if self._is_closed:  # a cancelled search may leave a thread with tasks in hand
            raise AxiscopeError("The search has ended.")
        try:
            worker.await_start()
        except ChildDiedError:
            raise AxiscopeError("The tuner's worker did not start.") from None
        try:
            answer: float | AxiscopeError = worker.ask(task, seconds)
        except OverdueError:
            raise AxiscopeError("It ran past its time limit.") from None
        except ChildDiedError:
            raise AxiscopeError("It crashed the worker.") from None
        if isinstance(answer, AxiscopeError):
            raise answer
        return answer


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


class _Trials:
    """Does a worker's tasks. It keeps the bench of the latest workload, since trials of one come in a row."""

    def __init__(self) -> None:
        self._current: tuple[str, Workload] | None = None
        self._opened = contextlib.ExitStack()

    def __call__(self, task: Task, report: Callable[..., None]) -> float | AxiscopeError:
        try:
            if task.action == "compile":
                _compile(task)
                return 0.0
            if self._current != (task.target, task.workload):
                self._open(task)
            return _measure(task, self._bench, self._default)
        except AxiscopeError as error:
            return error

    def _open(self, task: Task) -> None:
        self._opened.close()
        self._current, target = None, Target(task.target)
        self._bench = self._opened.enter_context(Bench(target, task.workload))
        self._default = self._bench.compile(next(iter(schedules(target.backend, task.workload).values())))
        self._current = task.target, task.workload
