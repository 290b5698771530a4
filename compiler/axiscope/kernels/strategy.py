"""The schedule that a kernel gets on a CPU, from its form and a description of the cores."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from axiscope.ir.arithmetic import flatten, terms_of
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Load, Var, loads_in
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES
from axiscope.kernels.schedule import Schedule
from axiscope.targets.backend import Workload

BLOCK_BYTES = 192 * 1024  # what a block of packed panels may take of the second-level cache
BLOCK_ROWS = 96
ENOUGH_TASKS = 16
VECTORS_PER_TASK = 256


class Cpu(NamedTuple):
    vector_bytes: int
    vector_registers: int

    def lanes(self, dtype: str) -> int:
        """Narrow types are widened for arithmetic, so they get no more lanes than float32."""
        return self.vector_bytes // max(DTYPES[dtype].itemsize, 4)


def is_contiguous(form: Form, loads: Iterable[Load], axis: Var) -> bool:
    """Whether a step along `axis` moves each load to the next element or not at all."""
    addresses = (flatten(load.indices, form.operands[load.operand].shape) for load in loads)
    return all(term == (axis, 1) for address in addresses for term in terms_of(address)[0] if axis in term[0].variables)


def default_schedule(form: Form, cpu: Cpu, stored: frozenset[int] = frozenset()) -> Schedule:
    """`stored` names the operands that are the same in every run, and so cost nothing to pack."""
    return register_tiled(Workload(form, stored), cpu) or row_by_row(form, cpu) or Schedule.naive(form)


def register_tiled(workload: Workload, cpu: Cpu) -> Schedule | None:
    """A weight that another kernel reads, such as a tied embedding, is not held twice: the other operand is packed."""
    for column in _long_axes(workload.form)[::-1][:2]:
        schedule = _tiled_along(column, workload.form, cpu, workload.stored)
        if schedule is None or workload.shared.isdisjoint(schedule.packed):
            return schedule and schedule.verified()
    return None


def _long_axes(form: Form) -> list[Var]:
    return [axis for axis in form.loops if axis.extent > 1]


def _tiled_along(column: Var, form: Form, cpu: Cpu, stored: frozenset[int]) -> Schedule | None:
    """A contraction: a few rows times a few vectors of results stay in registers for the whole sum.

    The rows of the left operand stay in the first-level cache while a block of panels streams from the second.
    """
    if not form.is_contraction or len(form.reductions) > 1:
        return None
    schedule, (reduction,), axes = Schedule.naive(form).accumulate(), form.reductions, _long_axes(form)
    panels = [load for load in loads_in(reduction) if column in load.variables]
    if len(panels) != 1 or not schedule.packable_load(panels[0].operand):
        return None
    (panel,) = panels
    sharing = [axis for axis in axes if axis not in panel.variables]
    row = max(reversed(sharing), key=lambda axis: axis.extent, default=None)
    in_order = is_contiguous(form, [panel], column)
    if row is None and not in_order and panel.operand not in stored:
        return None

    lanes, accumulators = cpu.lanes(reduction.dtype), cpu.vector_registers * 3 // 4
    rows = min(row.extent, 6) if row else 1
    width = lanes * min(accumulators // rows, 8, ceil_divide(column.extent, lanes))
    panel_bytes = width * math.prod(axis.extent for axis in reduction.loops) * DTYPES[panel.dtype].itemsize
    batch = [axis for axis in form.loops if axis not in (row, column)]
    tiles = ceil_divide(row.extent, rows) if row else 1
    row_blocks = ceil_divide(tiles, BLOCK_ROWS // rows)
    other_tasks = row_blocks * math.prod(axis.extent for axis in batch)
    count = ceil_divide(column.extent, width)
    column_blocks = max(ceil_divide(count, max(BLOCK_BYTES // panel_bytes, 1)), ceil_divide(ENOUGH_TASKS, other_tasks))

    j = column.name
    schedule = schedule.split(j, width).split(f"{j}.0", ceil_divide(count, column_blocks)).split(f"{j}.1", lanes)
    if row:
        schedule = schedule.split(row.name, rows).split(f"{row.name}.0", ceil_divide(tiles, row_blocks))
    blocks, tile_rows, unrolled_rows = ([f"{row.name}{level}"] if row else [] for level in (".0.0", ".0.1", ".1"))
    parallel = [
        *(axis.name for axis in batch if axis in panel.variables),
        f"{j}.0.0",
        *(axis.name for axis in batch if axis not in panel.variables),
        *blocks,
    ]
    unrolled = [*unrolled_rows, f"{j}.1.0"]
    inner = (axis.name for axis in reduction.loops)
    schedule = schedule.reorder(*parallel, *tile_rows, f"{j}.0.1", *inner, *unrolled, f"{j}.1.1")
    for name in parallel:
        schedule = schedule.parallel(name)
    for name in unrolled:
        schedule = schedule.unroll(name)
    schedule = schedule.vectorize(f"{j}.1.1")
    is_reused = math.prod(axis.extent for axis in sharing) > rows
    return schedule.pack(panel.operand) if is_reused or not in_order or panel.operand in stored else schedule


def row_by_row(form: Form, cpu: Cpu) -> Schedule | None:
    """Everything else. Axes that reductions depend on go outside, so that a softmax finds each maximum once."""
    if not _long_axes(form):
        return None
    schedule, last = Schedule.naive(form), _long_axes(form)[-1]
    fixed = _dependencies(form.reductions)
    outer = [axis for axis in form.loops if axis in fixed or not form.reductions]
    inner = [axis for axis in form.loops if axis not in outer]
    names = {axis: [axis.name] for axis in form.loops}
    vector = []
    # A reduction that strides along the last axis is better vectorised along its own loop.
    if all(is_contiguous(form, loads_in(reduction), last) for reduction in form.reductions):
        schedule = schedule.split(last.name, cpu.lanes(form.body.dtype))
        names[last], vector = [f"{last.name}.0"], [f"{last.name}.1"]
        if not form.reductions:
            schedule = schedule.split(f"{last.name}.0", VECTORS_PER_TASK)
            names[last] = [f"{last.name}.0.0", f"{last.name}.0.1"]
    parallel = [names[axis].pop(0) for axis in outer]
    schedule = schedule.reorder(*parallel, *(name for axis in (*outer, *inner) for name in names[axis]), *vector)
    for name in parallel:
        schedule = schedule.parallel(name)
    return (schedule.vectorize(*vector) if vector else schedule).verified()


def _dependencies(parts: Iterable[Expr]) -> frozenset[Var]:
    return frozenset[Var]().union(*(part.variables for part in parts))
