"""The schedules that a kernel can get on a GPU. A back end needs only a `Gpu`, `IMPLEMENTATIONS` and `lowered`:

schedule = IMPLEMENTATIONS["tiled"](workload, gpu)      # None if it does not suit; "naive" always does
for each, nest in lowered(schedule): …                  # `loop_ir` describes a `GpuNest`
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Load, Reduce, Var, loads_in
from axiscope.ir.form import Form
from axiscope.ir.types import working_dtype
from axiscope.kernels.accesses import runs_along
from axiscope.kernels.attention import parts_of
from axiscope.kernels.gpu_lowering import IN_FLIGHT, SHORT, ThreadLowering
from axiscope.kernels.gpu_schedule import FRAGMENT, MAX_LANES, Gpu, GpuSchedule, factors_of
from axiscope.kernels.loop_ir import GpuNest
from axiscope.kernels.online.by_threads import ByThreads
from axiscope.kernels.online.by_warps import ByWarps
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.kernels.sorting import is_worth_sorting
from axiscope.kernels.staging import StagedLowering, TensorLowering
from axiscope.targets.backend import Workload

THREADS = 256
ROOMY = 512  # threads of a block that can each hold a part of a row in registers
BUSY = 1024  # threads that keep one processor's loads in flight
WORTH_A_BLOCK = 1 << 14  # terms of a reduction
WORTH_A_PART = 512  # depth of a contraction, or keys of attention
LEAST_SHARED_BYTES = 99 * 1024  # on any GPU that has tensor cores
ROOMY_REGISTERS = 200  # by a schedule's estimate, which leaves the rest for a mask and a bias


class Tile(NamedTuple):
    """What a block computes at once, and what each thread or warp holds of it."""

    rows: int
    columns: int
    depth: int
    own_rows: int
    own_columns: int
    stages: int = 2


# Largest first. A later one of the same size needs fewer registers or less shared memory.
TENSOR_TILES = (
    Tile(128, 256, 64, 64, 64, 3),
    Tile(128, 128, 64, 64, 64, 3),
    Tile(128, 128, 32, 64, 32),
    Tile(64, 128, 64, 32, 64, 3),
    Tile(128, 64, 64, 64, 32, 3),
    Tile(64, 64, 64, 32, 32, 4),
    Tile(64, 64, 32, 32, 32),
    Tile(32, 64, 64, 16, 32, 4),
    Tile(16, 64, 64, 16, 16, 4),
    Tile(32, 32, 32, 16, 16),
)
TILES = (
    Tile(128, 128, 8, 8, 8),
    Tile(64, 128, 8, 8, 8),
    Tile(64, 64, 16, 4, 4),
    Tile(32, 64, 16, 4, 4),
    Tile(16, 32, 32, 2, 2),
)
# The arguments of attention's step `online`, in the same order.
ONLINE_TENSOR_TILES = (
    (128, 64, 32),
    (64, 64, 16),
    (64, 32, 16),
    (32, 64, 16),
    (32, 32, 16),
    (16, 64, 16),
    (16, 16, 16),
)
ONLINE_TILES = ((64, 64, 4), (32, 32, 4), (16, 32, 2), (8, 32, 1), (4, 32, 1), (4, 16, 1))


def lowered(schedule: GpuSchedule) -> list[tuple[GpuSchedule, GpuNest]]:
    """The kernels to run in order. Each one's result is one more operand of the next."""
    if isinstance(schedule, GpuOnlineSchedule):
        nest = (ByWarps if schedule.is_tensorized else ByThreads)(schedule.verified()).run()
    else:
        kind = TensorLowering if schedule.is_tensorized else StagedLowering if schedule.stages else ThreadLowering
        nest = kind(schedule.verified()).run()
    kernels = [each for table in schedule.tables for each in lowered(naive(Workload(table), schedule.gpu))]
    kernels.append((schedule, nest))
    if schedule.finish:
        rest = Workload(schedule.finish)
        kernels += lowered(team(rest, schedule.gpu) or coalesced(rest, schedule.gpu))
    return kernels


def _names(axes: Iterable[Var]) -> list[str]:
    return [axis.name for axis in axes]


def _size(axes: Iterable[Var]) -> int:
    return math.prod(axis.extent for axis in axes)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _arranged(schedule: GpuSchedule, *roles: tuple[str, str]) -> GpuSchedule:
    """Put the loops in this order, and give each its role."""
    schedule = schedule.reorder(*(name for name, _ in roles))
    for name, role in roles:
        if role in ("unroll", "vectorize"):
            schedule = schedule.replay(((role, name),))
        elif role != "serial":
            schedule = schedule.bind(name, role)
    return schedule


def _in_parts(form: Form, gpu: Gpu, most: int) -> GpuSchedule:
    """Start a schedule with the reduction in as many equal parts as it has, up to `most`."""
    schedule, (first, *others) = GpuSchedule.of(form, gpu), form.reductions[0].loops
    runs = first.extent // (1 if others else math.gcd(first.extent, MAX_LANES))  # no part may cut a vector
    parts = next((count for count in range(most, 1, -1) if runs % count == 0), None)
    return schedule.partial(parts) if parts else schedule


def _largest_load(form: Form, loads: Sequence[Load]) -> Load | None:
    return max(loads, key=lambda load: _size(load.variables) * form.operands[load.operand].itemsize, default=None)


def _lanes(form: Form, gpu: Gpu, axes: Sequence[Var]) -> int:
    moving = [load.dtype for load in form.loads if any(runs_along(form, load, axis) for axis in axes[-1:])]
    return gpu.lanes([form.body.dtype, *moving], _size(axes))


def naive(workload: Workload, gpu: Gpu) -> GpuSchedule:
    """A thread for each element of the result."""
    return _flat(GpuSchedule.of(workload.form, gpu), lanes=1, copies=1)


def sorted_scatter(workload: Workload, gpu: Gpu) -> GpuSchedule | None:
    """A thread for each vector of the result, which sums only the terms of its row."""
    if not is_worth_sorting(workload.form):
        return None
    schedule, last = GpuSchedule.of(workload.form, gpu).sort(), workload.form.loops[-1]
    is_steady = schedule.sorting and schedule.sorting.is_steady_along(last)
    return _flat(schedule, _lanes(schedule.form, gpu, [last]) if is_steady else 1, copies=1)


def _flat(schedule: GpuSchedule, lanes: int, copies: int) -> GpuSchedule:
    form, gpu = schedule.form, schedule.gpu
    threads = min(THREADS, gpu.max_threads, max(_power_of_two(form.result.size // lanes), gpu.warp))
    turns = ceil_divide(form.result.size, lanes * threads * copies * gpu.max_blocks)
    schedule = schedule.fuse("i", *_names(form.loops))
    schedule = schedule.split("i", lanes).split("i.0", threads).split("i.0.0", copies * turns)
    middle = "unroll" if turns == 1 else "serial"
    return _arranged(schedule, ("i.0.0.0", "block"), ("i.0.0.1", middle), ("i.0.1", "thread"), ("i.1", "vectorize"))


def coalesced(workload: Workload, gpu: Gpu) -> GpuSchedule:
    """Neighbouring threads take neighbouring vectors of the result. A transpose goes by tiles, to read in runs."""
    form = workload.form
    axes, load = [axis for axis in form.loops if axis.extent > 1], _largest_load(form, form.loads)
    crossing = next((axis for axis in axes[:-1] if load and runs_along(form, load, axis)), None)
    if load and crossing and axes[-1] in load.variables and not form.reductions and crossing.extent >= 8:
        lanes, run = _lanes(form, gpu, axes[-1:]), 32 // form.operands[load.operand].itemsize
        schedule = GpuSchedule.of(form, gpu).fuse("row", crossing.name)
        schedule = schedule.fuse("batch", *_names(axis for axis in form.loops if axis not in (crossing, axes[-1])))
        schedule = schedule.fuse("column", axes[-1].name).split("column", lanes).split("column.0", THREADS // 2 // run)
        schedule = schedule.split("row", run).split("row.0", min(IN_FLIGHT, ceil_divide(crossing.extent, run)))
        blocks = [(name, "block") for name in ("batch", "row.0.0", "column.0.0")]
        inner = ("row.0.1", "unroll"), ("column.0.1", "thread"), ("row.1", "thread"), ("column.1", "vectorize")
        with contextlib.suppress(AxiscopeError):
            return _arranged(schedule, *blocks, *inner).verified()
    # With too few results to go round, a reduction is better off with more threads than with wider ones.
    is_large = form.result.size >= 8 * BUSY * gpu.processors
    lanes = _lanes(form, gpu, axes) if is_large or not form.reductions else 1
    copies = 1 if form.reductions or not is_large else 2 if lanes >= 4 else IN_FLIGHT
    return _flat(GpuSchedule.of(form, gpu), lanes, copies)


def team(workload: Workload, gpu: Gpu) -> GpuSchedule | None:
    """Sums, softmax, norms and one-row matmuls: a team of threads shares each reduction."""
    form = workload.form
    outermost = [reduction for reduction in form.reductions if reduction.variables <= set(form.loops)]
    longest = max(outermost, key=lambda reduction: _size(reduction.loops), default=None)
    if longest is None or _size(longest.loops) < 16:
        return None
    schedule = _teams(GpuSchedule.of(form, gpu), longest)
    if schedule and len(form.reductions) == 1 and _size(longest.variables) == form.result.size:
        terms = _size(longest.loops) * form.result.size
        most = min(terms // WORTH_A_BLOCK, 2 * BUSY * gpu.processors // schedule.threads) // schedule.tasks
        if most >= 4:
            start = _in_parts(form, gpu, most)
            return _teams(start, start.form.reductions[0]) or schedule
    return schedule


def _teams(schedule: GpuSchedule, longest: Reduce) -> GpuSchedule | None:
    form, gpu, size = schedule.form, schedule.gpu, _size(longest.loops)
    rows = [axis for axis in form.loops if any(axis in reduction.variables for reduction in form.reductions)]
    columns = [axis for axis in form.loops if axis not in rows and axis.extent > 1]
    rows = [axis for axis in form.loops if axis not in columns]
    moving, load = [axis for axis in rows if axis.extent > 1], _largest_load(form, loads_in(longest))
    schedule = schedule.fuse("row", *_names(rows)).fuse("column", *_names(columns))
    threads, room = min(THREADS, gpu.max_threads), BUSY * gpu.processors
    if load and moving and runs_along(form, load, moving[-1]) and not runs_along(form, load, longest.loops[-1]):
        # Neighbours in memory belong to different reductions, so a team's members are a few threads apart.
        lanes = _lanes(form, gpu, moving)
        if not columns and _size(rows) >= room * lanes:
            return None
        members = min(threads // min(16, _power_of_two(_size(rows) // lanes)), _power_of_two(size // IN_FLIGHT or 1))
        schedule = schedule.split("row", lanes).split("row.0", threads // members).split("column", members)
        roles = [("row.0.0", "block"), ("column.0", "serial"), ("column.1", "team"), ("row.0.1", "thread")]
        roles += [("row.1", "vectorize")]
    else:
        vectors = size // gpu.lanes([load.dtype] if load else [], size)
        wanted = max(ceil_divide(vectors, IN_FLIGHT), min(vectors, max(room // _size(rows), 8)))
        largest = gpu.max_threads if vectors > 2 * ROOMY * SHORT else min(ROOMY, gpu.max_threads)
        members, lanes = min(_power_of_two(wanted), largest), _lanes(form, gpu, columns)
        turns = ceil_divide(_size(columns), lanes * members)
        schedule = schedule.split("row", max(threads // 2 // members, 1)).split("column", lanes)
        schedule = schedule.split("column.0", members).split("column.0.0", turns if turns <= SHORT else IN_FLIGHT)
        roles = [("row.0", "block"), ("row.1", "thread"), ("column.0.0.0", "serial"), ("column.0.0.1", "unroll")]
        roles += [("column.0.1", "team"), ("column.1", "vectorize")]
    with contextlib.suppress(AxiscopeError):
        return _arranged(schedule, *roles).verified()
    return None


def _as_matmul(form: Form) -> tuple[list[Var], list[Var], list[Var]] | None:
    """A contraction's batch axes, rows and columns. The columns have the later axis, so that stores coalesce."""
    if len(form.reductions) != 1 or not factors_of(form.reductions[0]):
        return None
    left, right = (factor.variables for factor in factors_of(form.reductions[0]))
    sides = [[axis for axis in form.loops if axis in own - other] for own, other in ((left, right), (right, left))]
    if not all(sides):
        return None
    rows, columns = sorted(sides, key=lambda axes: form.loops.index(axes[-1]))
    return [axis for axis in form.loops if axis not in rows + columns], rows, columns


def tiled_by(schedule: GpuSchedule, tile: Tile, tensorized: bool) -> GpuSchedule:
    """The trace of a contraction with this tile. It may pass the GPU's limits."""
    form, gpu, axes = schedule.form, schedule.gpu, _as_matmul(schedule.form)
    assert axes is not None
    schedule = schedule.accumulate()
    for name, group in zip(("batch", "row", "column", "sum"), (*axes, form.reductions[0].loops), strict=True):
        schedule = schedule.fuse(name, *_names(group))
    # Blocks that run together take a few rows of tiles, and so find both factors in the second-level cache.
    schedule = schedule.split("row", tile.rows).split("row.0", math.gcd(ceil_divide(_size(axes[1]), tile.rows), 16))
    schedule = schedule.split("column", tile.columns).split("sum", tile.depth)
    roles = [(name, "block") for name in ("batch", "row.0.0", "column.0", "row.0.1")]
    if tensorized:
        schedule = schedule.split("row.1", tile.own_rows).split("column.1", tile.own_columns)
        schedule = schedule.split("row.1.1", FRAGMENT).split("column.1.1", FRAGMENT).split("sum.1", FRAGMENT)
        roles += [("row.1.0", "thread"), ("column.1.0", "thread"), ("sum.0", "serial")]
        roles += [(name, "unroll") for name in ("sum.1.0", "row.1.1.0", "column.1.1.0")]
        roles += [(name, "serial") for name in ("row.1.1.1", "column.1.1.1", "sum.1.1")]
        return _arranged(schedule, *roles).stage(tile.stages).tensorize()
    # A thread's cells are vectors far apart, and four neighbouring threads form a square. Shared memory can then
    # serve half a warp at once.
    lanes = gpu.lanes([working_dtype(form.reductions[0].dtype)], math.gcd(tile.own_rows, tile.own_columns))
    for name, size, own in (("row", tile.rows, tile.own_rows), ("column", tile.columns, tile.own_columns)):
        schedule = schedule.split(f"{name}.1", lanes).split(f"{name}.1.0", size // own).split(f"{name}.1.0.1", 2)
    roles += [(name, "unroll") for name in ("row.1.0.0", "column.1.0.0")]
    roles += [(name, "thread") for name in ("row.1.0.1.0", "column.1.0.1.0", "row.1.0.1.1", "column.1.0.1.1")]
    roles += [("sum.0", "serial"), ("sum.1", "unroll"), ("row.1.1", "unroll"), ("column.1.1", "vectorize")]
    return _arranged(schedule, *roles).stage(tile.stages)


def _best_tile(form: Form, gpu: Gpu, tiles: Sequence[Tile], tensorized: bool) -> GpuSchedule | None:
    if not (axes := _as_matmul(form)):
        return None
    batch, rows, columns, depth = map(_size, (*axes, form.reductions[0].loops))

    def blocks(tile: Tile) -> int:
        return batch * ceil_divide(rows, tile.rows) * ceil_divide(columns, tile.columns)

    def time(tile: Tile) -> int:
        """Of the busiest processor. Fetching an element costs as much as many multiplications."""
        area, fetching = tile.rows * tile.columns, (tile.rows + tile.columns) * (64 if tensorized else 16)
        # The largest tile has a processor to itself, so no other block hides its start and its stores.
        terms = ceil_divide(depth, tile.depth) * tile.depth + (256 if area > 128 * 128 else 0)
        return ceil_divide(blocks(tile), gpu.processors) * (area + fetching) * terms

    # In a loop of one turn, LLVM would move the products into the guarded stores, and hold all factors until then.
    if not tensorized:
        tiles = [tile._replace(depth=min(tile.depth, max(_power_of_two(depth) // 2, 2))) for tile in tiles]
    for tile in sorted(tiles, key=time):
        most = min(2 * gpu.processors // blocks(tile), depth // WORTH_A_PART)
        with contextlib.suppress(AxiscopeError):
            return tiled_by(_in_parts(form, gpu, most if most >= 4 else 1), tile, tensorized).verified()
    return None


def tiled(workload: Workload, gpu: Gpu) -> GpuSchedule | None:
    """Any contraction that has rows and columns, through shared memory, with a tile of results in registers."""
    return _best_tile(workload.form, gpu, TILES, tensorized=False)


def tensor_cores(workload: Workload, gpu: Gpu) -> GpuSchedule | None:
    """The same for 16-bit floats, on tensor cores."""
    is_half = any(working_dtype(operand.dtype) != operand.dtype for operand in workload.form.operands)
    return _best_tile(workload.form, gpu, TENSOR_TILES, tensorized=True) if gpu.has_tensor_cores and is_half else None


def _best_online(form: Form, gpu: Gpu, tiles: Sequence[tuple[int, int, int]], tensorized: bool) -> GpuSchedule | None:
    """The largest tile that the queries fill. It needs the fewest blocks across the columns, which repeat scores."""
    if not (parts := parts_of(form)):
        return None
    found, most = [], max(_power_of_two(parts.row.extent), tiles[-1][0])
    modest = gpu._replace(
        max_shared_bytes=min(gpu.max_shared_bytes, LEAST_SHARED_BYTES),
        max_registers=min(gpu.max_registers, ROOMY_REGISTERS),
    )
    for tile in (tile for tile in tiles if tile[0] <= most):
        with contextlib.suppress(AxiscopeError):
            schedule = GpuOnlineSchedule(form, (), gpu=modest).online(*tile)
            found.append((schedule.tensorize() if tensorized else schedule).verified())
    if not found:
        return None
    best, start = min(found, key=lambda schedule: schedule.grid[-1]), GpuOnlineSchedule(form, (), gpu=gpu)
    count = min(THREADS * gpu.processors // (best.tasks * best.threads), parts.key.extent // WORTH_A_PART)
    with contextlib.suppress(AxiscopeError):
        return start.partial(count).replay(best.trace).verified()
    return start.replay(best.trace)


def online(workload: Workload, gpu: Gpu) -> GpuSchedule | None:
    """Attention, with its scores in registers and shared memory."""
    return _best_online(workload.form, gpu, ONLINE_TILES, tensorized=False)


def online_tensor_cores(workload: Workload, gpu: Gpu) -> GpuSchedule | None:
    """The same for 16-bit floats, on tensor cores."""
    return _best_online(workload.form, gpu, ONLINE_TENSOR_TILES, tensorized=True)


# Best first.
IMPLEMENTATIONS: dict[str, Callable[[Workload, Gpu], GpuSchedule | None]] = {
    implementation.__name__: implementation
    for implementation in (online_tensor_cores, online, sorted_scatter, tensor_cores, tiled, team, coalesced, naive)
}
