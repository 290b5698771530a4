"""`axiscope.calibrate`: a hardware profile from tables of measurements, or from timing this machine."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from axiscope.api.request import parse_hardware
from axiscope.calibration.measurements import Measurement
from axiscope.calibration.probes import SIZES
from axiscope.calibration.tables import parse_tables, read_files
from axiscope.documents.calibrations import CalibrationReport, FittedProfile
from axiscope.documents.hardware import Hardware
from axiscope.errors import AxiscopeError
from axiscope.prediction.hardware import GPUS, PROFILES
from axiscope.prediction.host import save_host
from axiscope.system.wording import count, format_share, shorten
from axiscope.targets.target import Target, processors_of

LEAST_ROWS = 10  # of different sizes, in one table
MOST_KINDS = 64
POOR_ERROR = 0.25
MEASURING_SHARE = 0.9  # of the time, beside fitting
CPU = {"tile_size": 16, "efficiency": 0.8, "memory_efficiency": 0.7}

Progress = Callable[[float, str], None]
Location = str | os.PathLike[str]


def calibrate(
    tables: Location | Iterable[Location] | Mapping[str, str] | None = None,
    *,
    hardware: str | None = None,
    base: str | Mapping[str, Any] | None = None,
    target: str | None = None,
    progress: Progress | None = None,
) -> CalibrationReport:
    """Fit a profile for each kind of hardware in CSV `tables`: files, folders, or a map from names to text.

    `hardware` picks one kind, and `base` gives the figures that are not fitted. With no tables, it times kernels on
    `target`, by default a CUDA GPU if there is one, and stores the profile as `host`.
    """
    start, progress = None if base is None else parse_hardware(base), progress or (lambda share, stage: None)
    if tables is None:
        if hardware is not None:
            raise AxiscopeError("`hardware` picks rows of tables. To measure this machine, leave it out.")
        return _of_machine(_target(target), start, progress)
    if target is not None:
        raise AxiscopeError("`target` says what to measure, so it does not go with tables.")
    if not isinstance(tables, Mapping):
        tables = read_files(map(Path, [tables] if isinstance(tables, str | os.PathLike) else tables))
    return _of_tables(tables, hardware, start, progress)


def _of_tables(
    texts: Mapping[str, str], only: str | None, base: Hardware | None, progress: Progress
) -> CalibrationReport:
    from axiscope.calibration.fitting import fit_profile  # its solver is slow to import

    tables = parse_tables(texts, (base or PROFILES[GPUS[0]]).devices_per_node)
    names, notes = sorted(tables.rows), tables.notes
    if only is not None and names:
        if only.lower() not in names:
            raise AxiscopeError(f"The tables have no rows of `{only}`. They have {shorten(', '.join(names), 200)}.")
        names = [only.lower()]
    if len(names) > MOST_KINDS:
        raise AxiscopeError(f"The tables name {len(names):,} kinds of hardware, and the limit is {MOST_KINDS}.")
    usable = {name: rows for name in names if (rows := _enough(name, tables.rows[name], notes))}
    if not usable:
        raise AxiscopeError(" ".join(["There are no rows to fit.", *notes[:5]]))
    profiles = []
    for number, (name, rows) in enumerate(usable.items()):

        def on_fit(share: float, number: int = number, name: str = name) -> None:
            progress((number + share) / len(usable), f"Fitting {name}")

        known = base or _known(name)
        if known is None:
            notes.append(
                f"There is no profile of {name}, so its peak rates are estimated from the rows, and its memory size "
                f"and whatever else no row shows are those of {GPUS[0]}. A `base` can give its own."
            )
        profiles.append(fit_profile(name, rows, known or PROFILES[GPUS[0]], known is not None, on_fit))
        notes += _doubts(profiles[-1], "Check the units of the rows, and the peak rates of the `base`.")
    return {"profiles": profiles, "measured_on": None, "notes": notes}


def _enough(name: str, rows: Sequence[Measurement], notes: list[str]) -> list[Measurement]:
    sizes = Counter(table for table, _ in dict.fromkeys((row.table, row.work) for row in rows))
    notes += [
        f"The {table} rows of {name} are left out: they have {count(amount, 'size')}, and a fit needs {LEAST_ROWS}."
        for table, amount in sizes.items()
        if amount < LEAST_ROWS
    ]
    return [row for row in rows if sizes[row.table] >= LEAST_ROWS]


def _known(name: str) -> Hardware | None:
    """The built-in profile that a name such as `NVIDIA H100 80GB HBM3` mentions."""
    words = re.split(r"[\W_]+", name.lower())
    return PROFILES.get(name) or next((PROFILES[gpu] for gpu in GPUS if gpu in words), None)


def _doubts(profile: FittedProfile, advice: str) -> list[str]:
    return [
        f"The profile of {profile['hardware']['name']} misses half of its {errors['table']} rows by more than "
        f"{format_share(errors['held_out'][0])}. {advice}"
        for errors in profile["errors"]
        if errors["held_out"][0] > POOR_ERROR
    ]


def _target(name: str | None) -> Target:
    if name is None:
        try:
            processors_of(Target("cuda"))
        except AxiscopeError:
            return Target("llvm")
    target = Target(name or "cuda")
    if target.kind not in SIZES:
        raise AxiscopeError(f"Only {' and '.join(f'`{kind}`' for kind in SIZES)} can be measured, and not `{name}`.")
    return target


def _of_machine(target: Target, base: Hardware | None, progress: Progress) -> CalibrationReport:
    from axiscope.api.measuring import measure
    from axiscope.calibration.fitting import fit_profile

    processor, is_gpu = processors_of(target)[target.index], target.backend.has_own_memory
    known = base or (_known(processor["name"]) if is_gpu else None)
    start = known or (PROFILES[GPUS[0]] if is_gpu else PROFILES["host"].model_copy(update=CPU))
    own = {"processors": processor["cores"], "memory_bytes": processor["memory_bytes"]}
    start = start.model_copy(update={name: value for name, value in own.items() if value} | {"checked": []})
    timings = measure(target, lambda share, stage: progress(MEASURING_SHARE * share, stage))

    def on_fit(share: float) -> None:
        progress(MEASURING_SHARE + (1 - MEASURING_SHARE) * share, "Fitting")

    profile = fit_profile("host", [timing.row for timing in timings], start, known is not None, on_fit)
    measured_on = f"{processor['name']} ({target})"
    save_host(Hardware.model_validate(profile["hardware"]), measured_on, target.kind)
    notes = _doubts(profile, "If other programs were running, measure again without them.")
    if busy := sum(timing.was_busy for timing in timings):
        notes.append(f"Other programs kept the cores busy for {busy} of {len(timings)} timings, which may be too slow.")
    return {"profiles": [profile], "measured_on": measured_on, "notes": notes}
