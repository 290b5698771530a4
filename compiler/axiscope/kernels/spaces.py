"""The design spaces of CPU kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

from axiscope.kernels.online.cpu_schedule import OnlineSchedule
from axiscope.kernels.schedule import Schedule, require
from axiscope.kernels.strategy import (
    Cpu,
    Tiling,
    crowded_rows,
    online_attention,
    products,
    row_by_row,
    sorted_scatter,
    tiled,
)
from axiscope.targets.backend import Workload
from axiscope.targets.space import DesignSpace, Postprocessor

_TILES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


def cpu_space(workload: Workload, cpu: Cpu) -> DesignSpace | None:
    form, checks = workload.form, [Postprocessor("VerifyRegisters", lambda schedule: _verify_registers(schedule, cpu))]
    sizes: dict[str, Sequence[int]]
    if default := online_attention(form, cpu):
        lanes, start = cpu.lanes(default.parts.dtype), OnlineSchedule(form, ())
        if default.lanes:
            sizes = {"queries": (1, 2, 3, 4, 6, 8), "keys": (16, 32, 64, 128, 256), "tile": (1, 2, 3, 4, 6, 8)}
            return DesignSpace(sizes, lambda decisions: start.online_rows(**decisions, lanes=lanes), checks)
        sizes = {
            "queries": (lanes, 2 * lanes, 3 * lanes, 4 * lanes),
            "keys": (32, 64, 128, 256, 512),
            "tile": range(2, 15),
        }
        return DesignSpace(sizes, lambda decisions: start.online(**decisions), checks)
    if sorted_scatter(form, cpu):
        return DesignSpace({"vectors": (1, 2, 4)}, lambda decisions: sorted_scatter(form, cpu, **decisions), checks)
    if found := list(products(workload)):
        # Only tiles that can keep the multipliers busy, in order of their shape.
        shapes = [(rows, vectors) for vectors in (1, 2, 3, 4, 6, 8) for rows in range(14, 0, -1)]
        shapes = [shape for shape in shapes if 8 <= shape[0] * shape[1] <= cpu.vector_registers]
        knobs: dict[str, Sequence[Any]] = {
            "product": found[:2],
            "shape": shapes,
            "row_tiles": _TILES,
            "column_tiles": _TILES,
        }

        def tile(decisions: Mapping[str, Any]) -> Schedule:
            product, shape, *others = decisions.values()
            return tiled(form, cpu, product, Tiling(*shape, *others))

        either = (False, True)
        knobs |= {"rows_outside": either, "packs": either, "unrolled": (1, 2, 4), "prefetches": either}
        knobs |= {"packs_rows": either} if crowded_rows(form, found[0]) not in (None, *workload.shared) else {}
        return DesignSpace(knobs, tile, checks)
    if row_by_row(form, cpu):
        sizes = {"vectors": (1, 2, 4), "vectors_per_task": (16, 64, 256, 1024)}
        return DesignSpace(sizes, lambda decisions: row_by_row(form, cpu, **decisions), checks)
    return None


def _verify_registers(schedule: Schedule, cpu: Cpu) -> Schedule:
    """A tile needs a register for each of its vectors, for a line of them to multiply by, and for one more."""
    if isinstance(schedule, OnlineSchedule):
        counts = [schedule.vectors, schedule.queries // (1 if schedule.lanes else cpu.lanes(schedule.parts.dtype))]
    else:
        counts = [loop.iterations for loop in schedule.verified().tile if loop.kind == "unrolled"]
    rows, vectors = (1, 1, *counts)[-2:]
    needed = rows * vectors + min(rows, vectors) + 1
    require(needed <= cpu.vector_registers, f"the tile needs more than the {cpu.vector_registers} vector registers")
    return schedule
