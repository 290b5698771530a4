"""One workload on made-up operands, for timing its schedules against each other and checking that they agree."""

import contextlib
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from axiscope.documents.runs import Event
from axiscope.errors import AxiscopeError
from axiscope.ir.expression import Const, checks_in
from axiscope.ir.types import DTYPES, FLOATS, Array, TensorType
from axiscope.kernels.attention import useful_flops
from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.passes.fusion import Group
from axiscope.runtime.assembly import launches
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.executable import Executable, Site
from axiscope.runtime.executor import Executor
from axiscope.runtime.processors import Processors
from axiscope.runtime.tolerances import TOLERANCES, compare
from axiscope.system.machine import HOST_MEMORY, available_cores
from axiscope.system.wording import byte_size
from axiscope.targets.backend import Buffer, Workload
from axiscope.targets.target import Target

MOST_HOST_FLOPS = 5e10  # a naive kernel takes about a minute for this
MOST_ROUNDS = 200
LONG_SECONDS = 2  # a run on the host that takes longer is steady at its first try
DUEL_RACES, MOST_DUEL_RACES, DUEL_RACE_SECONDS = 3, 12, 0.08
MOST_WAITING = 0.1  # of a race's time, for a core
CLEAR_LOSS = 1.5  # a challenger that takes this much longer in every race has lost, busy cores or not
BUSY = "Other programs kept the cores busy."


class BusyError(AxiscopeError):
    """On busy cores a schedule that uses fewer of them wins, and it loses once they are free."""


class Timed:
    """A compiled schedule. Its time has what it packs in every run, and not what it packs at load."""

    def __init__(self, executor: Executor, output: Buffer, is_on_host: bool) -> None:
        self._executor, self._output = executor, output
        self.is_on_host, self._is_warm = is_on_host, False

    def seconds(self) -> float:
        """A first run also pays for fresh pages and for what a driver put off, so it is made again."""
        seconds, was_warm, self._is_warm = self._run(), self._is_warm, True
        return seconds if was_warm or (self.is_on_host and seconds > LONG_SECONDS) else self._run()

    def _run(self) -> float:
        events: list[Event] = []
        self._executor.run(events)
        return sum(event["seconds"] for event in events if event["kind"] == "kernel")

    def result(self) -> Array:
        self._executor.run()
        result: Array = self._output.memory
        return result


def refuse_if_too_large(target: Target, workload: Workload) -> None:
    form = workload.form
    needed = sum(type.bytes for type in (form.result, *form.operands))
    if needed > HOST_MEMORY / 8:
        raise AxiscopeError(f"This kernel needs {byte_size(needed)}, which is too much to time here.")
    if useful_flops(form) > MOST_HOST_FLOPS and not target.backend.has_own_memory:
        raise AxiscopeError(f"This kernel has more than {MOST_HOST_FLOPS:.0e} operations. Make the dimensions smaller.")


def refuse_if_too_slow(workload: Workload, schedule: Any) -> None:
    """Any other schedule computes attention's scores again for every column, and a scatter's terms for every row."""
    form = workload.form
    saves_work = any(step[0] in (*OnlineSchedule.STEPS, "sort") for step in getattr(schedule, "trace", ()))
    if useful_flops(form) < form.flops and not saves_work and form.flops > MOST_HOST_FLOPS:
        raise AxiscopeError("It would take minutes at this size.")


class Bench:
    def __init__(self, target: Target, workload: Workload) -> None:
        refuse_if_too_large(target, workload)
        self._site, self._workload = Site(target, 0), workload
        self._processors = Processors(lambda device: 0, available_cores())
        self._processors[self._site]  # with no hardware, refuse now
        sizes = (check.arguments[1] for check in checks_in(workload.form.body))
        limit = min((int(size.value) for size in sizes if isinstance(size, Const)), default=2)
        self._operands = [_operand(type, number, limit) for number, type in enumerate(workload.form.operands)]

    def compile(self, schedule: Any) -> Timed:
        executable, site, stored = Executable(), self._site, self._workload.stored
        given = zip(self._workload.form.operands, self._operands, strict=True)
        buffers = [executable.bring(Buffer(*pair, is_stored=n in stored), site, "") for n, pair in enumerate(given)]
        kernels = site.target.backend.kernels(schedule)
        made = launches(executable, "", Group(), site, self._workload, kernels, buffers, is_prepared=False)
        for launch in made:
            executable.add(launch)
        output = executable.bring(made[-1].call.result, None, "")
        executable.kept.append(output)
        executor = Executor(executable, self._processors, Communicator([0]))
        executor.compile(lambda share: None)
        executor.prepare(lambda load: {}, lambda share: None)
        return Timed(executor, output, not site.target.backend.has_own_memory)

    def agree(self, first: Timed, second: Timed) -> bool:
        form = self._workload.form
        error, allowed = compare(first.result(), second.result(), TOLERANCES.get(form.result.dtype, 0.0))
        return error <= allowed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._processors.close()


def race(rivals: Sequence[Timed], seconds: float, least_rounds: int = 1) -> list[float]:
    """The median time of each. They take turns, so that noise slows them alike."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < least_rounds or (time.perf_counter() < deadline and len(rounds) < MOST_ROUNDS):
        rounds.append([rival.seconds() for rival in rivals])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def duel(challenger: Timed, default: Timed) -> list[float]:
    """The challenger's time as a multiple of the default's, in each of a few races that had the cores to themselves."""
    ratios, all_ratios = [], []
    for _ in range(MOST_DUEL_RACES):
        start, waited = time.perf_counter(), waiting_seconds()
        own, other = race([challenger, default], DUEL_RACE_SECONDS, least_rounds=3)
        all_ratios.append(own / other)
        if not default.is_on_host or waiting_seconds() - waited <= MOST_WAITING * (time.perf_counter() - start):
            ratios.append(own / other)
        if len(ratios) == DUEL_RACES:
            return ratios
    if min(all_ratios) > CLEAR_LOSS:
        return all_ratios
    raise BusyError(BUSY)


def waiting_seconds() -> float:
    """How long this process's threads have been ready to run and had no core. Only Linux tells."""
    nanoseconds = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):  # the thread has ended
            nanoseconds += int(path.read_text().split()[1])
    return nanoseconds / 1e9


def _operand(type: TensorType, seed: int, limit: int) -> Array:
    """Floats are positive, for logarithms and roots. Integers are valid as indices."""
    random = np.random.default_rng(seed)
    if type.dtype in FLOATS:
        return np.asarray(random.random(type.shape, np.float32) / 4 + 0.01, DTYPES[type.dtype])
    return np.asarray(random.integers(0, max(min(limit, 100), 1), type.shape), DTYPES[type.dtype])
