"""Fits a profile's constants to measurements, by robust least squares on the logarithm of each time."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from axiscope.calibration.measurements import Measurement
from axiscope.documents.calibrations import FittedProfile, TableErrors
from axiscope.documents.hardware import Accuracy, Hardware, TableName, figures_digest
from axiscope.ir.types import Array
from axiscope.prediction.kernels import Matmul, peak_flops
from axiscope.prediction.network import Traffic

FOLDS = 5
MOST_FITTED_ROWS = 2000  # of one stage; more take longer and tell a few constants nothing new
NOISE = 0.1  # a larger error counts by its size and not by its square, so that outliers do not steer
PULL = 0.03  # towards the base, which settles whatever the rows leave open


class Range(NamedTuple):
    low: float
    usual: float
    high: float

    def start(self, given: float | None) -> float:
        """Where the fit begins. A figure at the bottom of its range, or below it, is one that the base does without."""
        return min(given, self.high) if given and given > self.low else self.usual


class Stage(NamedTuple):
    tables: tuple[TableName, ...]
    constants: dict[str, Range]


_SHARE, _SPEED, _DELAY = Range(1e-4, 0.8, 1), Range(1e-3, 1, 100), Range(1e-9, 3e-6, 0.1)
_WAVES, _RATE = Range(0.01, 1, 3), Range(1e3, 1e12, 1e20)
# Each stage builds on the constants of those before it.
STAGES = (
    Stage(
        ("matmul", "elementwise"),
        {
            "efficiency": _SHARE,
            "memory_efficiency": _SHARE,
            "overlap": Range(0.05, 0.7, 0.95),
            "launch_seconds": _DELAY,
            "matmul_tail": _WAVES,
            "elementwise_speed": _SPEED,
            "elementwise_memory_speed": Range(1, 2, 100),
            "cache_bytes": Range(1e4, 1e7, 1e9),
        },
    ),
    Stage(
        ("attention_prefill", "attention_decode"),
        {
            "attention_speed": _SPEED,
            "softmax_flops": Range(1, 100, 1e5),
            "attention_memory_speed": _SPEED,
            "attention_tail": _WAVES,
            "prefill_seconds": _DELAY,
            "prefill_tile_seconds": _DELAY,
            "prefill_key_passes": Range(0.01, 1, 30),
            "decode_seconds": _DELAY,
            "decode_head_seconds": _DELAY,
            "split_keys_seconds": _DELAY,
        },
    ),
    Stage(("matmul_fp8",), {"narrow_speed": _SPEED, "quantize_speed": _SPEED}),
    Stage(
        ("experts",),
        {
            "expert_speed": _SPEED,
            "expert_float8_speed": _SPEED,
            "expert_memory_speed": _SPEED,
            "expert_seconds": _DELAY,
        },
    ),
    Stage(
        ("collectives",),
        {
            "link_efficiency": _SHARE,
            "pair_speed": Range(0.05, 0.8, 1),
            "all_reduce_speed": Range(0.25, 1, 2),
            "collective_seconds": _DELAY,
            "latency_seconds": _DELAY,
            "ramp_seconds": _DELAY,
            "ramp_bytes": Range(1e4, 4e6, 1e9),
            "all_to_all_seconds": _DELAY,
            "network_efficiency": _SHARE,
            "network_latency_seconds": _DELAY,
        },
    ),
)
# Times show only the product of a peak and its share. With no data sheet, it is the peak that is fitted.
_PEAK_OF = {"efficiency": "flops", "memory_efficiency": "memory_bandwidth", "link_efficiency": "link_bandwidth"}


def fit_profile(
    name: str, rows: Sequence[Measurement], base: Hardware, knows_peaks: bool, on_fit: Callable[[float], None]
) -> FittedProfile:
    """`on_fit` is told the share of the work that is done."""
    # A row's fold depends on no order of files or lines, and repeats of one shape share it.
    rows = sorted(rows, key=lambda row: (row.table, tuple(row.work), row.seconds))
    shapes = list(dict.fromkeys(row.work for row in rows))
    fold_of = dict(zip(shapes, np.random.default_rng(0).permutation(len(shapes)) % FOLDS, strict=True))
    folds, held_out = np.array([fold_of[row.work] for row in rows]), np.zeros(len(rows))
    for fold in range(FOLDS):
        on_fit(fold / (FOLDS + 1))
        trial = _fitted([row for row in rows if fold_of[row.work] != fold], base, knows_peaks)
        held_out[folds == fold] = _errors([row for row in rows if fold_of[row.work] == fold], trial)
    on_fit(FOLDS / (FOLDS + 1))
    profile = _fitted(rows, base, knows_peaks)
    before, fitted, figures = _errors(rows, base), _errors(rows, profile), profile.model_dump()

    errors: list[TableErrors] = []
    checked = {entry.table: entry for entry in base.checked if base.name == name}
    for table in (table for stage in STAGES for table in stage.tables):
        if chosen := [number for number, row in enumerate(rows) if row.table == table]:
            old, own, unseen = (
                np.percentile(each[chosen], (50, 90)).round(4).tolist() for each in (before, fitted, held_out)
            )
            errors.append({"table": table, "rows": len(chosen), "before": old, "fitted": own, "held_out": unseen})
            checked[table] = Accuracy(
                table=table,
                rows=len(chosen),
                median_error=unseen[0],
                p90_error=unseen[1],
                digest=figures_digest(table, figures),
            )
    named = Hardware.model_validate(figures | {"name": name, "base": None, "checked": list(checked.values())})
    return {"hardware": named.model_dump(), "errors": errors}


def _errors(rows: Sequence[Measurement], hardware: Hardware) -> Array:
    return np.array([abs(row.predicted(hardware) / row.seconds - 1) for row in rows])


def _fitted(rows: Sequence[Measurement], hardware: Hardware, knows_peaks: bool) -> Hardware:
    for tables, constants in STAGES:
        if own := [row for row in rows if row.table in tables]:
            own = own[:: math.ceil(len(own) / MOST_FITTED_ROWS)]
            if not knows_peaks:
                hardware = hardware.model_copy(update=_rough_peaks(own, hardware))
                constants = {
                    _PEAK_OF.get(name, name): _RATE if name in _PEAK_OF else constants[name] for name in constants
                }
            if "launch_seconds" in constants:  # a floor would hide it
                hardware = hardware.model_copy(update={"kernel_seconds": 0})
            hardware = _fitted_stage(own, hardware, constants)
    return hardware


def _rough_peaks(rows: Sequence[Measurement], hardware: Hardware) -> dict[str, float]:
    """From the fastest rows, so that the fit begins near its answer however unlike the base the hardware is."""
    rates: dict[str, list[float]] = {"efficiency": [], "memory_efficiency": [], "link_efficiency": []}
    for _, work, seconds in rows:
        if isinstance(work, Matmul):
            rates["efficiency"].append(work.flops / seconds * hardware.flops / peak_flops(work.itemsize, hardware))
            rates["memory_efficiency"].append(work.bytes / seconds)
        elif isinstance(work, Traffic) and work.nodes == 1:
            rates["link_efficiency"].append(work.sent_bytes / seconds)
    return {
        _PEAK_OF[share]: max(float(np.percentile(each, 98)) / getattr(hardware, share), _RATE.low)
        for share, each in rates.items()
        if each
    }


def _fitted_stage(rows: Sequence[Measurement], hardware: Hardware, constants: dict[str, Range]) -> Hardware:
    def misses(values: dict[str, float]) -> Array:
        trial = hardware.model_copy(update=values)
        return np.log([row.predicted(trial) / row.seconds + 1e-30 for row in rows])

    start = {name: limits.start(getattr(hardware, name)) for name, limits in constants.items()}
    # A constant that no row responds to keeps the base's value.
    at_start = misses(start)
    names = [name for name in start if not np.array_equal(misses(start | {name: start[name] / 4}), at_start)]
    if not names:
        return hardware
    origin = np.log([start[name] for name in names])
    lows, _, highs = np.log([constants[name] for name in names]).T

    def residuals(steps: Array) -> Array:
        return np.concatenate([misses(dict(zip(names, np.exp(origin + steps).tolist(), strict=True))), PULL * steps])

    # The solver sizes its first step by its first point, so that is neither zero nor on a bound.
    bounds = (lows - origin, highs - origin)
    first = np.clip(0.1, bounds[0] + 0.05, bounds[1] - 0.05)
    steps = least_squares(residuals, first, bounds=bounds, loss="soft_l1", f_scale=NOISE, ftol=1e-5, max_nfev=60).x
    values = (float(f"{value:.3g}") for value in np.exp(origin + steps))
    return hardware.model_copy(update=dict(zip(names, values, strict=True)))
