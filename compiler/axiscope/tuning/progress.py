"""A tuning report, for those who watch it."""

from axiscope.documents.searches import TuningReport


def without_trials(report: TuningReport) -> TuningReport:
    """A report that stays small however many trials it has."""
    kernels = [kernel.copy() for kernel in report["kernels"]]
    for kernel in kernels:
        del kernel["trial_seconds"], kernel["trial_numbers"]
    return {**report, "kernels": kernels}


def progress_of(report: TuningReport) -> tuple[float, str]:
    """The share of the budget that is spent, and what is going on."""
    trials, budget, sampled = report["trials"], report["budget"], report["stages"][0]["candidates"]
    if trials:
        return trials / budget, f"Trial {trials:,} of {budget:,}"
    if report["before_seconds"]:
        return 0, "Timing the default schedules"
    return min(sampled / budget, 1), "Sampling and verifying candidates"
