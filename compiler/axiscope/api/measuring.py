"""Times the probes of a calibration on this machine, built and run as any program is."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from axiscope.api.planning import Plan, plan
from axiscope.calibration.measurements import Measurement
from axiscope.calibration.probes import SIZES, Probe, probes
from axiscope.ir.types import DTYPES, Array, TensorType
from axiscope.prediction.kernels import Stream
from axiscope.targets.target import Target

ROUNDS = 2
LEAST_RUNS, MOST_RUNS, PROBE_SECONDS = 3, 50, 0.1


def measure(target: Target, progress: Callable[[float, str], None]) -> list[Measurement]:
    """Other programs can only add time, and they come in bursts, so each probe gives the best of rounds far apart."""
    chosen = list(probes(SIZES[target.kind]))
    rows: dict[Probe, list[Measurement]] = {probe: [] for probe in chosen}
    for number, probe in enumerate(chosen * ROUNDS):
        progress(number / (len(chosen) * ROUNDS), f"Timing {probe.table.replace('_', ' ')}")
        rows[probe].append(_measure(probe, target))
    return [min(rounds, key=lambda row: row.seconds) for rounds in rows.values()]


def _measure(probe: Probe, target: Target) -> Measurement:
    given = plan({"program": {"source": probe.source}, "devices": {"*": str(target)}})
    graph, values = given.program.graph, cache(_values)
    # Stored, so that they are packed at load as a checkpoint's are. Each is a copy, with memory of its own.
    stored = {node: partial(np.copy, values(node.type)) for node in graph.with_role("weight")}
    inputs = {node.name: values(node.type).copy() for node in graph.with_role("input")}
    times: list[float] = []
    with Plan(replace(given.program, stored=stored), given.meshes, [], given.request).build() as run:
        run(inputs)
        deadline = time.perf_counter() + PROBE_SECONDS
        while len(times) < LEAST_RUNS or (len(times) < MOST_RUNS and time.perf_counter() < deadline):
            events = run.execute(inputs, timed=True).events
            times.append(sum(event["seconds"] for event in events if event["kind"] == "kernel"))
    flops = sum(node.form.flops for node in graph.nodes if node.form) // probe.links
    work = probe.work or Stream(flops, 2 * inputs["x0"].nbytes)
    return Measurement(probe.table, work, statistics.median(times) / probe.links)


def _values(type: TensorType) -> Array:
    """Scaled so that a chain of products neither overflows nor sinks to subnormal numbers, which are slow."""
    normal = np.random.default_rng(0).standard_normal(type.shape, np.float32)
    return np.asarray(normal / np.float32(type.shape[-1] ** 0.5), DTYPES[type.dtype])
