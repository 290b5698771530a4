"""Times the probes of a calibration on this machine, built and run as any program is."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from axiscope.api.planning import Plan, plan
from axiscope.calibration.measurements import Measurement
from axiscope.calibration.probes import SIZES, Probe, probes
from axiscope.ir.types import DTYPES, Array, TensorType
from axiscope.prediction.kernels import Stream
from axiscope.runtime.bench import MOST_WAITING, waiting_seconds
from axiscope.targets.target import Target

LEAST_ROUNDS, MOST_ROUNDS = 2, 5
LEAST_RUNS, MOST_RUNS, PROBE_SECONDS = 3, 50, 0.1


class Timing(NamedTuple):
    row: Measurement
    was_busy: bool  # its threads had to wait for a core


def measure(target: Target, progress: Callable[[float, str], None]) -> list[Timing]:
    """Other programs can only add time, and they come in bursts, so each probe gives the best of rounds far apart."""
    timings: dict[Probe, list[Timing]] = {probe: [] for probe in probes(SIZES[target.kind])}
    first = list(timings) * LEAST_ROUNDS
    for number, probe in enumerate(first):
        progress(number / len(first), f"Timing {probe.table.replace('_', ' ')}")
        timings[probe].append(_measure(probe, target))
    for probe in list(timings) * (MOST_ROUNDS - LEAST_ROUNDS):
        if all(timing.was_busy for timing in timings[probe]):
            progress(1, "Timing again what other programs disturbed")
            timings[probe].append(_measure(probe, target))
    return [min(rounds, key=lambda timing: timing.row.seconds) for rounds in timings.values()]


def _measure(probe: Probe, target: Target) -> Timing:
    given = plan({"program": {"source": probe.source}, "devices": {"*": str(target)}})
    graph, values = given.program.graph, cache(_values)
    # Stored, so that they are packed at load as a checkpoint's are. Each is a copy, with memory of its own.
    stored = {node: partial(np.copy, values(node.type)) for node in graph.with_role("weight")}
    inputs = {node.name: values(node.type).copy() for node in graph.with_role("input")}
    times: list[list[float]] = []
    with Plan(replace(given.program, stored=stored), given.meshes, [], given.request).build() as run:
        run(inputs)
        start, waited = time.perf_counter(), waiting_seconds()
        while len(times) < LEAST_RUNS or (len(times) < MOST_RUNS and time.perf_counter() < start + PROBE_SECONDS):
            events = run.execute(inputs, timed=True).events
            times.append([event["seconds"] for event in events if event["kind"] == "kernel"])
        waiting = (waiting_seconds() - waited) / (time.perf_counter() - start)
    flops = sum(node.form.flops for node in graph.nodes if node.form) // probe.links
    work = probe.work or Stream(flops, 2 * inputs["x0"].nbytes)
    was_busy = waiting > MOST_WAITING and not target.backend.has_own_memory
    # On busy cores no whole run is undisturbed, but each kernel is in some run.
    by_kernel = np.min(times, axis=0) if was_busy else np.median(times, axis=0)
    return Timing(Measurement(probe.table, work, float(by_kernel.sum()) / probe.links), was_busy)


def _values(type: TensorType) -> Array:
    """Scaled so that a chain of products neither overflows nor sinks to subnormal numbers, which are slow."""
    normal = np.random.default_rng(0).standard_normal(type.shape, np.float32)
    return np.asarray(normal / np.float32(type.shape[-1] ** 0.5), DTYPES[type.dtype])
