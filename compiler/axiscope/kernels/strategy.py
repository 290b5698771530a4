"""The schedules that a kernel can get on a CPU, and the ones that it gets untuned."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from axiscope.ir.arithmetic import flatten, terms_of
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Load, Var, loads_in
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES
from axiscope.kernels.attention import parts_of
from axiscope.kernels.online.cpu_schedule import OnlineSchedule, is_narrow
from axiscope.kernels.schedule import MAX_LANES, MAX_UNROLLED, Schedule
from axiscope.kernels.sorting import is_worth_sorting
from axiscope.ops.cache import keeps_slots
from axiscope.targets.backend import Workload

BLOCK_BYTES = 256 * 1024  # what the operand that streams may take of the second-level cache
LEAST_BLOCK = 128  # of its rows or columns; with fewer, the other operand cannot be fetched in time
WAYS, WAY_BYTES, LINE_BYTES = 8, 4096, 64  # of the first-level cache
IN_FLIGHT = 8  # independent sums that keep the multipliers busy
ENOUGH_TASKS = 64
VECTORS_PER_TASK = 256
KEYS_PER_BLOCK = 256
KEYS_PER_MASKED_BLOCK = 64  # a block that a mask crosses is computed whole
QUERIES_BY_ROWS = 4
SQUARE, SQUARES_PER_TASK = 8, 128  # of a transposing copy
ROWS_AT_ONCE = 16  # of any other copy by tiles
PANELS_WORTH_A_COPY = 8


class Cpu(NamedTuple):
    vector_bytes: int
    vector_registers: int

    def lanes(self, dtype: str) -> int:
        """Narrow types are widened for arithmetic, so they get no more lanes than float32."""
        return self.vector_bytes // max(DTYPES[dtype].itemsize, 4)


class Product(NamedTuple):
    """A contraction seen as a matmul. Vectors of `panel` run along `column`, and each row uses them again."""

    column: Var
    row: Var | None
    panel: Load


class Tiling(NamedTuple):
    rows: int  # of the tile of results in registers; for a single row, the panels that it reads at once
    vectors: int  # in each of its rows
    row_tiles: int  # of one task
    column_tiles: int
    rows_outside: bool  # rows stay in the first-level cache while panels stream past, or else the reverse
    packs: bool
    unrolled: int  # turns of the sum
    prefetches: bool  # the operand that stays in the first-level cache
    packs_rows: bool = False


def is_contiguous(form: Form, loads: Iterable[Load], axis: Var) -> bool:
    """Whether a step along `axis` moves each load to the next element or not at all."""
    addresses = (flatten(load.indices, form.operands[load.operand].shape) for load in loads)
    return all(term == (axis, 1) for address in addresses for term in terms_of(address)[0] if axis in term[0].variables)


def _long_axes(form: Form) -> list[Var]:
    return [axis for axis in form.loops if axis.extent > 1]


def _strides(form: Form, load: Load) -> dict[Expr, int]:
    """In elements."""
    return dict(terms_of(flatten(load.indices, form.operands[load.operand].shape))[0])


def default_schedule(form: Form, cpu: Cpu) -> Schedule:
    return (
        register_tiled(Workload(form), cpu) or _copied_by_tiles(form) or row_by_row(form, cpu) or Schedule.naive(form)
    )


def _copied_by_tiles(form: Form) -> Schedule | None:
    """A copy that would use part of each cache line, or few sets, reads some rows at a time from end to end."""
    if not isinstance(form.body, Load) or len(axes := _long_axes(form)) < 2:
        return None
    strides, (*_, down, last) = _strides(form, form.body), axes
    schedule, is_transposed = Schedule.naive(form), strides.get(last) != 1
    down = next((axis for axis in axes if strides.get(axis) == 1), down) if is_transposed else down
    if is_transposed and strides.get(down) == 1 and min(down.extent, last.extent) >= SQUARE:
        schedule = schedule.split(down.name, SQUARE).split(f"{down.name}.0", SQUARES_PER_TASK).split(last.name, SQUARE)
        tasks, inner = f"{down.name}.0.0", [f"{last.name}.0", f"{down.name}.0.1", f"{last.name}.1", f"{down.name}.1"]
        schedule, moving = schedule.unroll(inner[-2]), [down, last]
    elif across := next((axis for axis in axes[:-2] if strides.get(axis) == last.extent and not is_transposed), None):
        if last.extent * form.result.itemsize >= LINE_BYTES and _lines_that_fit(form, form.body, down) > WAYS:
            return None
        schedule = schedule.split(down.name, ROWS_AT_ONCE).split(last.name, MAX_LANES)
        tasks, inner = f"{down.name}.0", [across.name, f"{down.name}.1", f"{last.name}.0", f"{last.name}.1"]
        moving = [across, down, last]
    else:
        return None
    parallel = [*(axis.name for axis in form.loops if axis not in moving), tasks]
    schedule = schedule.reorder(*parallel, *inner).vectorize(inner[-1])
    for name in parallel:
        schedule = schedule.parallel(name)
    return schedule.verified()


def online_attention(form: Form, cpu: Cpu) -> OnlineSchedule | None:
    if not (parts := parts_of(form)):
        return None
    start, lanes = OnlineSchedule(form, ()), cpu.lanes(parts.dtype)
    has_few_rows = parts.row.extent <= lanes // 2 and is_contiguous(form, loads_in(parts.value), parts.column)
    if is_narrow(parts) and not has_few_rows:
        keys = KEYS_PER_MASKED_BLOCK if parts.margins else KEYS_PER_BLOCK
        return start.online(lanes * cpu.vector_registers // 8, keys, 6)
    queries = ceil_divide(parts.row.extent, ceil_divide(parts.row.extent, QUERIES_BY_ROWS))
    return start.online_rows(queries, KEYS_PER_MASKED_BLOCK, min(cpu.vector_registers // 2 // queries, 8), lanes)


def products(workload: Workload) -> Iterator[Product]:
    """Each way to see a contraction as a matmul, the last axis first.

    A weight that a lookup also reads, such as a tied embedding, is never packed, or it would be held twice.
    """
    form = workload.form
    if not form.is_contraction or len(form.reductions) > 1:
        return
    summing, axes = Schedule.naive(form).accumulate(), _long_axes(form)
    for column in reversed(axes):
        panels = [load for load in loads_in(form.reductions[0]) if column in load.variables]
        if len(panels) == 1 and summing.packable_load(panels[0].operand) and panels[0].operand not in workload.shared:
            sharing = (axis for axis in reversed(axes) if axis not in panels[0].variables)
            yield Product(column, max(sharing, key=lambda axis: axis.extent, default=None), panels[0])


def register_tiled(workload: Workload, cpu: Cpu) -> Schedule | None:
    """A contraction: a few rows times a few vectors of results stay in registers for the whole sum."""
    form, found = workload.form, list(products(workload))
    # With its filters as the panel, a convolution reads its windows where they lie. Packing them would unroll them.
    has_windows = bool(found) and len(form.reductions[0].loops) > 1
    product = min(found, key=lambda each: has_windows and each.panel.operand not in workload.stored, default=None)
    if product is None:
        return None
    is_stored, in_order = product.panel.operand in workload.stored, is_contiguous(form, [product.panel], product.column)
    if product.row is None and not in_order and not is_stored:
        return None
    return tiled(form, cpu, product, default_tiling(workload, cpu, product, is_stored or not in_order)).verified()


def _most_rows(form: Form, row: Var | None) -> int:
    """Rows that lie a multiple of `WAY_BYTES` apart share one set of the cache, and too many evict each other."""
    return min((_lines_that_fit(form, load, row) for load in loads_in(form.reductions[0])), default=WAYS)


def _lines_that_fit(form: Form, load: Load, axis: Var | None) -> int:
    stride = _strides(form, load).get(axis, 1) if axis else 1
    return WAYS * WAY_BYTES // math.gcd(stride * DTYPES[load.dtype].itemsize, WAY_BYTES)


def crowded_rows(form: Form, product: Product) -> int | None:
    """The operand that has the rows, if it is transposed, as for a weight's gradient, and its steps share few sets."""
    summing, (total,) = Schedule.naive(form).accumulate(), form.reductions
    for load in (load for load in loads_in(total) if product.row and _strides(form, load).get(product.row) == 1):
        if summing.packable_load(load.operand) and _lines_that_fit(form, load, total.loops[-1]) <= 2 * WAYS:
            return load.operand
    return None


def _tile_shape(rows: int, vectors: int, accumulators: int, most_rows: int) -> tuple[int, int]:
    """The rows and vectors in registers that cover a result in the fewest cycles, short tiles included."""

    def cycles(shape: tuple[int, int]) -> int:
        sides = [
            ((size, extent // size), (extent % size, 1)) for size, extent in zip(shape, (rows, vectors), strict=True)
        ]
        tiles = ((height, width, down * across) for height, down in sides[0] for width, across in sides[1])
        return sum(
            count * max(height * width, height + width, IN_FLIGHT) for height, width, count in tiles if height * width
        )

    heights = (min(rows, most_rows, accumulators // width) for width in (3, 2, 1))
    return min(((height, min(accumulators // height, 8, vectors)) for height in heights), key=cycles)


def default_tiling(workload: Workload, cpu: Cpu, product: Product, must_pack: bool) -> Tiling:
    """The weights come from far away, so they are met once, and fetched ahead. The other operand streams past them."""
    form, (column, row, panel), (reduction,) = workload.form, product, workload.form.reductions
    lanes, height = cpu.lanes(reduction.dtype), row.extent if row else 1
    accumulators = cpu.vector_registers * 3 // 4
    rows, vectors = _tile_shape(height, ceil_divide(column.extent, lanes), accumulators, _most_rows(form, row))
    if workload.panel:
        vectors = ceil_divide(workload.panel, lanes)
        rows = ceil_divide(height, ceil_divide(height, max(min(accumulators // vectors, _most_rows(form, row)), 1)))
    tiles, panels = ceil_divide(height, rows), ceil_divide(column.extent, vectors * lanes)
    if row is None and must_pack:  # it waits for memory, which serves a few streams faster than one
        rows, vectors, panels = 2, 2, ceil_divide(column.extent, 4 * lanes)
    line_bytes = math.prod(axis.extent for axis in reduction.loops) * DTYPES[panel.dtype].itemsize
    rows_outside = row is not None and panel.operand not in workload.stored and bool(workload.shared)
    streamed = max(BLOCK_BYTES // line_bytes, LEAST_BLOCK)
    batch = math.prod(axis.extent for axis in form.loops if axis not in (row, column))
    if rows_outside:
        column_blocks = ceil_divide(column.extent, streamed)
        row_blocks = ceil_divide(ENOUGH_TASKS, batch * column_blocks)
    else:
        row_blocks = ceil_divide(height, streamed)
        column_blocks = ceil_divide(ENOUGH_TASKS, batch * row_blocks)
    blocks = ceil_divide(tiles, row_blocks), ceil_divide(panels, column_blocks)
    is_reused = math.prod(axis.extent for axis in form.loops if axis not in panel.variables) > rows
    last, most = reduction.loops[-1].extent, MAX_UNROLLED // (rows * vectors)
    unrolled = last if last <= most else min(most, 4)
    packs_rows = panels >= PANELS_WORTH_A_COPY and crowded_rows(form, product) not in (None, *workload.shared)
    return Tiling(rows, vectors, *blocks, rows_outside, must_pack or is_reused, unrolled, tiles > 1, packs_rows)


def tiled(form: Form, cpu: Cpu, product: Product, tiling: Tiling) -> Schedule:
    (column, row, panel), (reduction,) = product, form.reductions
    j, lanes = column.name, cpu.lanes(reduction.dtype)
    width = lanes * min(tiling.vectors, ceil_divide(column.extent, lanes))
    streams = 1 if row else max(min(tiling.rows, column.extent // width), 1)
    width *= streams
    schedule = Schedule.naive(form).accumulate().split(j, width)
    schedule = schedule.split(f"{j}.0", min(tiling.column_tiles, ceil_divide(column.extent, width)))
    if streams > 1:
        schedule = schedule.split(f"{j}.1", width // streams).split(f"{j}.1.1", lanes)
        across = [f"{j}.1.0", f"{j}.1.1.0", f"{j}.1.1.1"]
    else:
        schedule, across = schedule.split(f"{j}.1", lanes), [f"{j}.1.0", f"{j}.1.1"]
    if row:
        schedule = schedule.split(row.name, min(tiling.rows, row.extent))
        schedule = schedule.split(f"{row.name}.0", min(tiling.row_tiles, ceil_divide(row.extent, tiling.rows)))
    blocks, tile_rows, unrolled_rows = ([f"{row.name}{level}"] if row else [] for level in (".0.0", ".0.1", ".1"))
    batch = [axis for axis in form.loops if axis not in (row, column)]
    parallel = [
        *(axis.name for axis in batch if axis in panel.variables),
        f"{j}.0.0",
        *(axis.name for axis in batch if axis not in panel.variables),
        *blocks,
    ]
    crowded = crowded_rows(form, product) if tiling.packs_rows else None
    if crowded is not None and row and row.extent > column.extent:  # the larger operand passes only once
        parallel = [*blocks, *parallel[:-1]]
    sums, unrolled = [axis.name for axis in reduction.loops], [*unrolled_rows, *across[:-1]]
    if tiling.unrolled > 1:
        last = sums.pop()
        schedule, sums, unrolled = schedule.split(last, tiling.unrolled), [*sums, f"{last}.0"], [f"{last}.1", *unrolled]
    tiles = [*tile_rows, f"{j}.0.1"][:: 1 if tiling.rows_outside else -1]
    schedule = schedule.reorder(*parallel, *tiles, *sums, *unrolled, across[-1])
    for name in parallel:
        schedule = schedule.parallel(name)
    for name in unrolled:
        schedule = schedule.unroll(name)
    schedule = schedule.vectorize(across[-1])
    others = (load.operand for load in loads_in(reduction) if row in load.variables)
    staying = next(others, None) if tiling.rows_outside and row else panel.operand
    if tiling.prefetches and staying is not None and schedule.packable_load(staying):
        schedule = schedule.prefetch(staying, tiles[0])
    schedule = schedule if crowded is None else schedule.pack(crowded)
    return schedule.pack(panel.operand) if tiling.packs else schedule


def row_by_row(form: Form, cpu: Cpu, vectors: int = 1, vectors_per_task: int = VECTORS_PER_TASK) -> Schedule | None:
    """Everything else. Axes that reductions depend on go outside, so that a softmax finds each maximum once."""
    if not _long_axes(form):
        return None
    return _by_rows(Schedule.naive(form), cpu, vectors, vectors_per_task)


def sorted_scatter(form: Form, cpu: Cpu, vectors: int = 4) -> Schedule | None:
    return _by_rows(Schedule.naive(form).sort(), cpu, vectors) if is_worth_sorting(form) else None


def _by_rows(schedule: Schedule, cpu: Cpu, vectors: int, vectors_per_task: int = VECTORS_PER_TASK) -> Schedule:
    form, last = schedule.form, _long_axes(schedule.form)[-1]
    is_steady = not schedule.sorting or schedule.sorting.is_steady_along(last)
    fixed = {axis for reduction in form.reductions for axis in reduction.variables}
    outer = [axis for axis in form.loops if axis in fixed or not form.reductions]
    outer = outer[:1] if keeps_slots(form) else outer  # in a plain loop, the other slots are passed over at once
    inner = [axis for axis in form.loops if axis not in outer]
    names = {axis: [axis.name] for axis in form.loops}
    vector = []
    # A reduction that strides along the last axis is better vectorised along its own loop.
    if is_steady and all(is_contiguous(form, loads_in(reduction), last) for reduction in form.reductions):
        schedule = schedule.split(last.name, vectors * cpu.lanes(form.body.dtype))
        names[last], vector = [f"{last.name}.0"], [f"{last.name}.1"]
        if not form.reductions:
            schedule = schedule.split(f"{last.name}.0", vectors_per_task)
            names[last] = [f"{last.name}.0.0", f"{last.name}.0.1"]
    parallel = [names[axis].pop(0) for axis in outer]
    schedule = schedule.reorder(*parallel, *(name for axis in (*outer, *inner) for name in names[axis]), *vector)
    for name in parallel:
        schedule = schedule.parallel(name)
    return (schedule.vectorize(*vector) if vector else schedule).verified()
