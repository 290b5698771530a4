"""Tuning as people watch it: the tuner's report, with the order in which things happened."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import axiscope
from axiscope.tuning import MAX_TRIALS as MAX_TRIALS

Json = dict[str, Any]

DEFAULT_TRIALS = 64
PER_TRIAL = ("trial_seconds", "trial_numbers")


def tune(request: Json, trials: int, on_report: Callable[[Json], None]) -> Json:
    """As `axiscope.tune`. Each report gains `best_so_far`, and each of its kernels `trial_numbers`."""
    history = History()
    return history.add(axiscope.tune(request, trials, lambda report: on_report(history.add(report))))


class History:
    """It must see the report after every trial. Kernels keep their order once the trials have begun."""

    def __init__(self) -> None:
        self._best: list[Json] = []
        self._numbers: dict[int, list[int]] = defaultdict(list)

    def add(self, report: Json) -> Json:
        trial, seconds = report["trials"], report["after_seconds"]
        if trial == 0:  # the total still grows as each default is timed
            self._best.clear()
        if not self._best or seconds != self._best[-1]["seconds"]:
            self._best.append({"trial": trial, "seconds": seconds})
        kernels = []
        for place, kernel in enumerate(report["kernels"]):
            if len(kernel["trial_seconds"]) > len(self._numbers[place]):
                self._numbers[place].append(trial)
            kernels.append(kernel | {"trial_numbers": list(self._numbers[place])})
        return report | {"kernels": kernels, "best_so_far": list(self._best)}


def without_trials(report: Json) -> Json:
    """A report that stays small however many trials it has."""
    kernels = [{key: kernel[key] for key in kernel if key not in PER_TRIAL} for kernel in report["kernels"]]
    return report | {"kernels": kernels}


def progress_of(report: Json) -> tuple[float, str]:
    """The share of the budget that is spent, and what is going on."""
    trials, budget, sampled = report["trials"], report["budget"], report["stages"][0]["candidates"]
    if trials:
        return trials / budget, f"Trial {trials:,} of {budget:,}"
    if report["before_seconds"]:
        return 0, "Timing the default schedules"
    return min(sampled / budget, 1), "Sampling and verifying candidates"
