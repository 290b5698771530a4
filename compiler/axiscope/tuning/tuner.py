"""Tunes a program: shares the trials among its kernels by their time, and stores each winner as it is confirmed."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from axiscope.documents.searches import Best, TunedKernel, TuningReport
from axiscope.errors import AxiscopeError
from axiscope.kernels.attention import useful_flops
from axiscope.runtime.bench import BUSY, BusyError, refuse_if_too_large
from axiscope.runtime.executable import Executable, Launch
from axiscope.runtime.listing import distinct_kernels
from axiscope.targets.records import TUNED, delete_record, find_record, hardware_of, save_record
from axiscope.targets.space import DesignSpace, Trace, trace_text
from axiscope.targets.strategies import choose
from axiscope.tuning import MAX_TRIALS
from axiscope.tuning.evolution import SAMPLE, Evolution
from axiscope.tuning.funnel import Funnel
from axiscope.tuning.measuring import Measurer, Task

ROUND = 8
FAILED = 100.0  # the ratio that the cost model learns for a candidate with none
WORTH_STORING = 0.99  # of the best confirmed time so far
LEAST_LIMIT_SECONDS = 20  # for compiling, on a busy machine
DEFAULT_LIMIT_SECONDS = 300
MEASURE, CONFIRM = "Measure", "Confirm"


@dataclass(eq=False)
class _Kernel:
    name: str
    launch: Launch
    count: int
    space: DesignSpace
    search: Evolution = field(init=False)
    default_seconds: float | None = None  # None if it cannot be measured here
    ratio: float = 1.0  # of the best confirmed schedule to the default
    trace: Trace | None = None
    overridden_by: str | None = None  # the implementation that a strategy puts before the winner
    unreviewed: Trace | None = None  # an earlier winner, until it has been raced on free cores
    history: dict[int, float | None] = field(default_factory=dict)  # the ratio of each trial, by its number
    is_used_up: bool = False

    @property
    def weight(self) -> float:
        return self.count * (self.default_seconds or 0)

    def task(self, action: str, trace: Trace = ()) -> Task:
        return Task(action, str(self.launch.site.target), self.launch.workload, trace)

    @property
    def limit_seconds(self) -> float:
        return LEAST_LIMIT_SECONDS + 50 * (self.default_seconds or 0)


class Tuner:
    """Run it under the strategies that the executable was made with, since it asks them whether winners are used."""

    def __init__(self, executable: Executable, trials: int, progress: Callable[[TuningReport], None]) -> None:
        if type(trials) is not int or not 1 <= trials <= MAX_TRIALS:
            raise AxiscopeError(f"`trials` is a whole number from 1 to {MAX_TRIALS:,}.")
        self._budget, self._progress, self._start = trials, progress, time.perf_counter()
        self._notes: dict[str, None] = {}
        self._best: list[Best] = []
        self._kernels = _tunable(executable)
        checks = (check.name for kernel in self._kernels for check in kernel.space.postprocessors)
        self._funnel = Funnel([SAMPLE, *checks, MEASURE, CONFIRM])
        for seed, kernel in enumerate(self._kernels):
            kernel.search = Evolution(kernel.space, self._funnel, seed)

    def run(self) -> TuningReport:
        if not self._kernels:
            self._notes["No kernel of this plan has schedules to choose from."] = None
        with contextlib.closing(Measurer(self._budget)) as self._measurer:
            if any(map(_runs_on_host, self._kernels)):
                self._measurer.start()
            for kernel in self._kernels:
                self._time_default(kernel)
            self._sample_unmeasurable()
            while (left := self._budget - self._trials) and (chosen := self._most_deserving()):
                self._round(chosen, min(ROUND, left))
            for kernel in self._kernels:
                self._review_record(kernel)
        return self.report(is_finished=True)

    @property
    def _trials(self) -> int:
        return sum(len(kernel.history) for kernel in self._kernels)

    def _time_default(self, kernel: _Kernel) -> None:
        target, workload = kernel.launch.site.target, kernel.launch.workload
        try:
            hardware_of(target)
        except AxiscopeError as error:
            self._notes[f"Candidates for {target} were sampled and verified, but not measured. {error.message}"] = None
            return
        try:
            refuse_if_too_large(target, workload)
            kernel.default_seconds = self._measurer.ask(kernel.task("default"), DEFAULT_LIMIT_SECONDS)
        except AxiscopeError as error:
            self._notes[f"`{kernel.name}` was not measured. {error.message}"] = None
            return
        kernel.unreviewed = find_record(target, workload)
        self._review_record(kernel)
        self._progress(self.report())

    def _review_record(self, kernel: _Kernel) -> None:
        """An earlier winner must still beat the default, or it goes. If it does, a new winner has to beat it."""
        if (recorded := kernel.unreviewed) is None:
            return
        try:
            ratio = self._measurer.ask(kernel.task("confirm", recorded), 4 * kernel.limit_seconds)
            verdict = f"It took up to {ratio:.2f}× the default's time." if ratio >= 1 else None
        except BusyError:
            return
        except AxiscopeError as error:
            verdict = error.message
        kernel.unreviewed = None
        if verdict is None:
            self._crown(kernel, recorded, ratio)
        else:
            delete_record(kernel.launch.site.target, kernel.launch.workload)
            self._notes[f"The stored winner of `{kernel.name}` was deleted. {verdict}"] = None

    def _crown(self, kernel: _Kernel, trace: Trace, ratio: float) -> None:
        launch, kernel.ratio, kernel.trace = kernel.launch, ratio, trace
        offered = tuple(dict.fromkeys((TUNED, *launch.offered)))
        chosen = choose(launch.group.op, launch.site.target, launch.workload.form, offered)
        kernel.overridden_by = None if chosen == TUNED else chosen

    def _sample_unmeasurable(self) -> None:
        """With no hardware, the funnel still shows what the postprocessors let through."""
        kernels = [kernel for kernel in self._kernels if kernel.default_seconds is None]
        for turn in range(self._budget if kernels else 0):
            search = kernels[turn % len(kernels)].search
            search.candidate(search.sample())
            if turn % ROUND == 0:
                self._progress(self.report())

    def _most_deserving(self) -> _Kernel | None:
        """The Sainte-Laguë rule, which shares out rounds in proportion to the kernels' times."""
        waiting = (kernel for kernel in self._kernels if kernel.weight and not kernel.is_used_up)
        return max(waiting, key=lambda kernel: kernel.weight / (len(kernel.history) + ROUND / 2), default=None)

    def _round(self, kernel: _Kernel, count: int) -> None:
        proposals, measured = kernel.search.propose(count), []
        kernel.is_used_up = len(proposals) < count
        if _runs_on_host(kernel):
            start = time.perf_counter()
            self._measurer.compile([kernel.task("compile", trace) for _, trace in proposals], LEAST_LIMIT_SECONDS)
            self._funnel.stages[MEASURE].seconds += time.perf_counter() - start
        for genes, trace in proposals:
            ask = partial(self._measurer.ask, kernel.task("trial", trace), kernel.limit_seconds)
            ratio = kernel.history[self._trials + 1] = self._funnel.attempt(MEASURE, ask)
            kernel.search.learn(genes, ratio or FAILED)
            measured += [(ratio, trace)] if ratio else []
            self._progress(self.report())
        for ratio, trace in sorted(measured, key=lambda pair: pair[0])[:2]:
            if ratio < WORTH_STORING * kernel.ratio:
                self._funnel.attempt(CONFIRM, partial(self._confirm, kernel, trace))
                if kernel.trace is trace and (default := kernel.default_seconds):
                    save_record(
                        kernel.launch.site.target, kernel.launch.workload, trace, kernel.ratio * default, default
                    )
                self._progress(self.report())

    def _confirm(self, kernel: _Kernel, trace: Trace) -> None:
        self._review_record(kernel)
        try:
            if kernel.unreviewed:
                raise BusyError(BUSY)
            ratio = self._measurer.ask(kernel.task("confirm", trace), 4 * kernel.limit_seconds)
        except BusyError:
            self._notes[f"{BUSY} Some candidates could not be confirmed, so tune again when they are free."] = None
            raise
        if ratio >= WORTH_STORING * kernel.ratio:
            raise AxiscopeError("It was not faster in every later race.")
        self._crown(kernel, trace, ratio)

    def report(self, is_finished: bool = False) -> TuningReport:
        before = sum(kernel.weight for kernel in self._kernels)
        after = sum(kernel.weight * kernel.ratio for kernel in self._kernels)
        if not self._trials:  # the total still grows as each default is timed
            self._best.clear()
        if not self._best or after != self._best[-1]["seconds"]:
            self._best.append({"trial": self._trials, "seconds": after})
        return {
            "finished": is_finished,
            "trials": self._trials,
            "budget": self._budget,
            "seconds": time.perf_counter() - self._start,
            "before_seconds": before,
            "after_seconds": after,
            "best_so_far": list(self._best),
            "kernels": [_row(kernel, before) for kernel in sorted(self._kernels, key=lambda kernel: -kernel.weight)],
            "stages": self._funnel.to_json(),
            "notes": [*self._notes, *(note for kernel in self._kernels for note in _notes_of(kernel))],
        }


def _runs_on_host(kernel: _Kernel) -> bool:
    """Only those are compiled ahead: each worker would open an accelerator for itself."""
    return not kernel.launch.site.target.backend.has_own_memory


def _tunable(executable: Executable) -> list[_Kernel]:
    """Each workload that runs in every run, under the name of its kernel."""
    found: dict[object, _Kernel] = {}
    for name, same in distinct_kernels(executable).items():
        for launch in _in_every_run(same):
            key = launch.site.target, launch.workload
            if key in found:
                found[key].count += 1
            elif space := launch.site.target.backend.design_space(launch.workload):
                found[key] = _Kernel(name, launch, 1, space)
    return list(found.values())


def _in_every_run(launches: Sequence[Launch]) -> list[Launch]:
    return [launch for launch in launches if launch.offered and not launch.call.result.is_stored]


def _notes_of(kernel: _Kernel) -> Iterator[str]:
    if kernel.unreviewed:
        yield f"The stored winner of `{kernel.name}` could not be timed again, and stays. {BUSY}"
    if kernel.overridden_by:
        yield (
            f"The winner of `{kernel.name}` is stored, but this plan does not use it: the strategy for "
            f"`{kernel.launch.group.op}` chooses `{kernel.overridden_by}`. Reset that choice to use the winner."
        )


def _row(kernel: _Kernel, total: float) -> TunedKernel:
    form, default = kernel.launch.workload.form, kernel.default_seconds
    return {
        "name": kernel.name,
        "target": str(kernel.launch.site.target),
        "op": kernel.launch.group.op,
        "launches": kernel.count,
        "share": kernel.weight / total if total else 0.0,
        "flops": useful_flops(form),
        "bytes": sum(type.bytes for type in (form.result, *form.operands)),
        "before_seconds": default,
        "after_seconds": default and default * kernel.ratio,
        "trial_seconds": [ratio and default and ratio * default for ratio in kernel.history.values()],
        "trial_numbers": list(kernel.history),
        "trace": None if kernel.trace is None else list(map(list, kernel.trace)),
        "schedule": None if kernel.trace is None else trace_text(kernel.trace),
        "overridden_by": kernel.overridden_by,
    }
