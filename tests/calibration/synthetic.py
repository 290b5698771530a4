"""Noisy tables of a known profile, and probes small enough for a test."""

import numpy as np

from axiscope.calibration import measurements
from axiscope.calibration.probes import Sizes
from axiscope.calibration.tables import COLUMNS, KINDS
from axiscope.prediction.hardware import PROFILES

SLOWER = PROFILES["h100"].model_copy(
    update={
        "efficiency": 0.55,
        "memory_efficiency": 0.6,
        "launch_seconds": 8e-6,
        "decode_seconds": 2e-5,
        "link_efficiency": 0.4,
        "latency_seconds": 3e-6,
    }
)


def random_row(table, random):
    def power(least, most):
        return 2 ** int(random.integers(least, most + 1))

    if table == "matmul":
        sizes = power(0, 14), power(9, 14), power(9, 14)
        return sizes, measurements.matmul(2, *sizes)
    if table == "collectives":
        sizes = str(random.choice(list(KINDS.values()))), power(1, 3), power(8, 28)
        return sizes, measurements.collective(2, *sizes, 8)
    sizes = power(0, 6), power(3, 6), power(0, 3), power(6, 7), power(7, 14)
    return sizes, getattr(measurements, table)(2, *sizes)


def table_text(table, hardware=SLOWER, name="h100", rows=40, noise=0.03, outliers=0.0):
    random, lines = np.random.default_rng(1), [",".join(("hardware", *COLUMNS[table], "seconds"))]
    for _ in range(rows):
        sizes, work = random_row(table, random)
        seconds = measurements.Measurement(table, work, 0).predicted(hardware) * random.lognormal(0, noise)
        lines.append(",".join(map(str, (name, *sizes, f"{seconds * (10 if random.random() < outliers else 1):.5g}"))))
    return "\n".join(lines) + "\n"


def tiny_sizes(dtype):
    attention = [(1, 2, 1, 16, 8)]
    return Sizes(dtype, [(1, 16), (16, 16), (8, 32)], [(4, 16)], attention, attention)
