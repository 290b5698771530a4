"""Schedules for GPUs: more steps, and the resources that a trace needs, by arithmetic alone.

A softmax's trace, and the loops that it leaves:

    fuse row i0, fuse column i1       block for row.0 in steps of 4
    split row 4, split column 4         thread for row.1
    split column.0 32                     team for column.0.1 in steps of 4     (they share both reductions)
    reorder …, bind row.0 block, …          unrolled for column.0.0 in steps of 128
                                              vector for column.1

Of the loops bound to blocks, and of those bound to threads, a later one changes faster.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, NamedTuple, Self

from axiscope.ir.arithmetic import affine, variable
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Apply, Const, Expr, Load, Reduce, Var, loads_in, reductions_in
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES, working_dtype
from axiscope.kernels.accesses import is_whole_vector, locate, runs_along
from axiscope.kernels.loop_ir import substituted
from axiscope.kernels.partials import in_parts
from axiscope.kernels.schedule import Kind, Loop, Schedule, require

FRAGMENT = 16  # tensor cores multiply squares of this size
COPY_BYTES = 16
MAX_LANES = 8
MAX_UNROLLED = 2048
_BINDINGS: dict[str, Kind] = {"block": "block", "thread": "thread", "team": "team"}
_OTHER_REGISTERS = 20  # for addresses and counters


class Gpu(NamedTuple):
    """The defaults are what every GPU has."""

    max_threads: int = 256  # in a block
    max_shared_bytes: int = 16384  # in a block
    max_blocks: int = 2**31 - 1
    max_registers: int = 128  # of 32 bits, in a thread
    vector_bytes: int = 0  # the widest access, or 0 for scalar code
    warp: int = 1  # the threads that can shuffle values among them, or 1 for no shuffles
    has_tensor_cores: bool = False  # and asynchronous copies
    processors: int = 16  # how many blocks it takes to use all of it

    def lanes(self, dtypes: Iterable[str], size: int) -> int:
        """The widest vector of all these types that divides `size`."""
        widest = max((DTYPES[dtype].itemsize for dtype in dtypes), default=4)
        return math.gcd(min(max(self.vector_bytes // widest, 1), MAX_LANES), size)


class Staged(NamedTuple):
    """One factor of a contraction, and how a block's tile of it gets into shared memory."""

    value: Expr
    axis: Var
    size: int  # of the tile along `axis`
    dtype: str  # in shared memory
    runs_deep: bool  # neighbours in memory lie along the summed axis
    lanes: int  # elements fetched at once
    is_copied: bool  # asynchronously, with no stop in registers
    padding: int  # elements after each line, so that a transposing store meets every bank once


def _is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def factors_of(reduction: Reduce) -> tuple[Expr, ...]:
    """The two factors of a sum of products, which may read one operand, or else nothing."""
    match reduction:
        case Reduce(combiner="add", body=Apply(function="multiply", arguments=factors)):
            return factors
    return ()


def stored_half(value: Expr) -> Expr | None:
    """`value` as a 16-bit float, if that loses nothing."""
    match value:
        case Apply(function="cast", dtype="float32", arguments=(inner,)):
            return stored_half(inner)
        case Apply(function="select", arguments=(_, *arms)) if all(stored_half(arm) is arm for arm in arms):
            return value
        case Load() | Apply(function="cast") | Const(value=0) if working_dtype(value.dtype) != value.dtype:
            return value
    return None


@lru_cache(maxsize=1 << 10)
def fetched_lanes(form: Form, value: Expr, axes: tuple[Var, ...], lanes: int) -> int:
    """The widest vector along these fused axes, up to `lanes`, that a load in `value` reads at once."""
    while lanes > 1:
        position = affine([(variable("n", math.prod(axis.extent for axis in axes) // lanes), lanes)])
        moved = loads_in(substituted(value, locate(axes, position, lanes)[0]))
        if any(is_whole_vector(load.indices, form.operands[load.operand].shape) for load in moved):
            break
        lanes //= 2
    return lanes


@dataclass(frozen=True)
class GpuSchedule(Schedule):
    """A tile keeps its size at the end of an axis, and stores nothing there."""

    STEPS: ClassVar[tuple[str, ...]] = (
        "partial",
        "sort",
        "accumulate",
        "fuse",
        "split",
        "reorder",
        "bind",
        "unroll",
        "vectorize",
        "stage",
        "tensorize",
    )
    PADS = True

    gpu: Gpu = Gpu()  # noqa: RUF009
    fused: tuple[tuple[Var, tuple[Var, ...]], ...] = ()
    stages: int = 0
    finish: Form | None = None  # what a second kernel computes, with this one's result as its last operand

    @staticmethod
    def of(form: Form, gpu: Gpu) -> "GpuSchedule":
        """The empty trace: one thread does everything."""
        return GpuSchedule(form, Schedule.naive(form).loops, gpu=gpu)

    def partial(self, parts: int) -> Self:
        """Reduce in parts, along a new first axis, for a second kernel to combine. Later steps see the new loops."""
        require(not self.trace and len(self.form.reductions) == 1, "`partial` comes first, and needs one reduction")
        require(parts > 1 and self.form.reductions[0].loops[0].extent % parts == 0, "the parts must be equal")
        form, finish = in_parts(self.form, parts)
        return self._after(("partial", parts), form=form, loops=Schedule.naive(form).loops, finish=finish)

    def fuse(self, name: str, *names: str) -> Self:
        """Replace whole loops by one, innermost, over all their indices in this order. Of none, it has one index."""
        loops = [self._find(old)[1] for old in names]
        kept = tuple(loop for loop in self.loops if loop not in loops)
        is_new = name.isidentifier() and all(name not in (loop.name, loop.axis.name) for loop in self.loops)
        require(is_new and len(set(names)) == len(names), "`fuse` needs a new name, and then different loops")
        require(all(loop.name == loop.axis.name and loop.kind == "serial" for loop in loops), "only whole loops fuse")
        require(len({self.reduces(loop.axis) for loop in loops}) < 2, "a loop that reduces fuses only with its like")
        axis = variable(name, math.prod(loop.span for loop in loops))
        fused = (*self.fused, (axis, tuple(part for loop in loops for part in self.parts(loop.axis))))
        return self._after(("fuse", name, *names), loops=(*kept, Loop(name, axis, 1, axis.extent)), fused=fused)

    def bind(self, name: str, to: str) -> Self:
        """Spread a loop over blocks or threads. A `team` is threads that also share the reductions they all need."""
        require(to in _BINDINGS, f"a loop binds to one of {', '.join(_BINDINGS)}")
        return self._after(("bind", name, to), loops=self._marked(name, _BINDINGS[to]))

    def stage(self, stages: int) -> Self:
        """Read both factors through shared memory, which holds this many turns of the outer summed loop."""
        require(self.accumulated and factors_of(self.accumulated), "`stage` needs an accumulated sum of products")
        require(stages >= 2, "one stage is read while another is filled")
        return self._after(("stage", stages), stages=stages)

    def tensorize(self) -> Self:
        """Give the last three loops (row, column, sum) to tensor cores. Each thread so far becomes a warp."""
        require(self.gpu.has_tensor_cores, "this GPU has no tensor cores")
        inner = self.loops[-3:]
        fits = len({loop.axis for loop in inner}) == 3 and all(
            (loop.step, loop.span) == (1, FRAGMENT) for loop in inner
        )
        require(fits and self.reduces(inner[-1].axis), f"tensor cores take {FRAGMENT} rows, columns and terms")
        marked = [self._marked(loop.name, "tensor")[place] for place, loop in enumerate(inner, -3)]
        return self._after(("tensorize",), loops=(*self.loops[:-3], *marked))

    def parts(self, axis: Var) -> tuple[Var, ...]:
        """The form's own loops that an axis runs over."""
        return dict(self.fused).get(axis, (axis,))

    def reduces(self, axis: Var) -> bool:
        return any(part not in self.form.loops for part in self.parts(axis))

    def count(self, *kinds: Kind, axis: Var | None = None) -> int:
        return math.prod(loop.iterations for loop in self.loops if loop.kind in kinds and axis in (None, loop.axis))

    @cached_property
    def is_tensorized(self) -> bool:
        return any(loop.kind == "tensor" for loop in self.loops)

    @cached_property
    def tasks(self) -> int:
        return self.count("block")

    @cached_property
    def threads(self) -> int:
        return self.count("thread", "team") * (self.gpu.warp if self.is_tensorized else 1)

    @cached_property
    def sweep(self) -> Loop:
        """The outer summed loop of a staged contraction. Its step is the depth of a tile."""
        return next(loop for loop in self.loops if self.reduces(loop.axis))

    @cached_property
    def staged(self) -> tuple[Staged, Staged]:
        """The factor that has the tile's rows, and the one that has its columns."""
        assert self.accumulated is not None
        inner = [loop.axis for loop in self.loops if loop.kind != "block" and not self.reduces(loop.axis)]
        require(len(set(inner)) == 2, "a block's tile has two axes")
        row, column = next(axis for axis in inner if axis is not inner[-1]), inner[-1]
        factors = list(factors_of(self.accumulated))
        if factors[0].variables & set(self.parts(column)) or factors[1].variables & set(self.parts(row)):
            factors.reverse()
        is_apart = not (factors[0].variables & set(self.parts(column)) or factors[1].variables & set(self.parts(row)))
        require(is_apart, "one factor must not depend on the columns, nor the other on the rows")
        if self.is_tensorized:
            factors = [half for half in map(stored_half, factors) if half]
            require(len(factors) == 2 and factors[0].dtype == factors[1].dtype, "tensor cores take 16-bit floats")
        return self._staged(factors[0], row), self._staged(factors[1], column)

    def _staged(self, value: Expr, axis: Var) -> Staged:
        size, summed = self.count("thread", "unrolled", "vector", "tensor", axis=axis), self.sweep.axis
        dtype, loads = value.dtype if self.is_tensorized else working_dtype(value.dtype), loads_in(value)
        runs_deep = any(runs_along(self.form, load, part) for load in loads for part in self.parts(summed)[-1:])
        along, width = (summed, self.sweep.step) if runs_deep else (axis, size)
        lanes = fetched_lanes(
            self.form, value, self.parts(along), self.gpu.lanes([dtype], math.gcd(along.extent, width))
        )
        transposes = runs_deep and not self.is_tensorized
        is_plain = isinstance(value, Load) and len(loads) == 1 and value.dtype == dtype and not transposes
        is_copied = self.gpu.has_tensor_cores and is_plain and lanes * DTYPES[dtype].itemsize == COPY_BYTES
        return Staged(value, axis, size, dtype, runs_deep, lanes, is_copied, padding=4 * transposes)

    @cached_property
    def shared_bytes(self) -> int:
        if self.stages:
            lines = sum((side.size + side.padding) * DTYPES[side.dtype].itemsize for side in self.staged)
            return self.stages * self.sweep.step * lines
        dtypes = {working_dtype(reduction.dtype) for reduction in self.form.reductions if self.count("team") > 1}
        return sum(self.threads * self.count("vector") * max(DTYPES[dtype].itemsize, 4) for dtype in dtypes)

    @cached_property
    def registers(self) -> int:
        """An estimate, for one thread."""
        words = ceil_divide(DTYPES[(self.accumulated or self.form.body).dtype].itemsize, 4)
        if not self.stages:
            return words * self.count("unrolled", "vector") + _OTHER_REGISTERS
        rows, columns = (self.count("unrolled", "vector", axis=side.axis) for side in self.staged)
        held = 8 * (rows * columns + rows + columns) if self.is_tensorized else rows * columns + 2 * (rows + columns)
        for side in self.staged:
            elements = ceil_divide(side.size * self.sweep.step, self.threads)
            held += ceil_divide(elements, side.lanes) + (0 if side.is_copied else elements)
        return words * held + _OTHER_REGISTERS

    def verified(self) -> Self:
        """This schedule, if its steps fit together and within the GPU's limits. Nothing is lowered."""
        gpu, kinds = self.gpu, [loop.kind for loop in self.loops]
        require(set(kinds[: kinds.count("block")]) <= {"block"}, "loops bound to blocks must be outermost")
        require("vector" not in kinds[:-1], "only the innermost loop can be a vector")
        require(self.threads <= gpu.max_threads, f"a block has at most {gpu.max_threads} threads")
        require(self.tasks <= gpu.max_blocks, f"a grid has at most {gpu.max_blocks} blocks")
        require(self.count("unrolled") <= MAX_UNROLLED, f"unrolling makes at most {MAX_UNROLLED} copies")
        lanes = self.count("vector")
        widest = gpu.lanes([working_dtype(self.accumulated.dtype) if self.accumulated else self.form.body.dtype], 0)
        require(widest % lanes == 0, f"the lanes of a vector must divide {widest}")
        if self.accumulated:
            self._verify_tile()
        else:
            require(lanes == 1 or self.loops[-1].axis.extent % lanes == 0, "the lanes of a vector must divide its axis")
        if "team" in kinds:
            fits = kinds.count("team") == 1 and _is_power_of_two(self.threads) and self.threads >= gpu.warp
            require(fits, "a block has one team loop, and then whole warps and a power of two of threads")
        require(
            self.shared_bytes <= gpu.max_shared_bytes, f"it needs over {gpu.max_shared_bytes} bytes of shared memory"
        )
        require(self.registers <= gpu.max_registers, f"a thread would need over {gpu.max_registers} registers")
        return self

    def _verify_tile(self) -> None:
        require(self.stages, "an accumulated reduction must be staged")
        summed = [loop for loop in self.loops if self.reduces(loop.axis)]
        wanted = ["serial", "unrolled", *["tensor"] * self.is_tensorized]
        fits = [loop.kind for loop in summed] == wanted and all(loop.axis is summed[0].axis for loop in summed)
        require(
            fits and summed[1].iterations % 2 == 0, "the sum is a serial loop over an even number of unrolled steps"
        )
        others = {loop.kind for loop in self.loops if loop not in summed}
        require(not others & {"serial", "team"}, "the other loops of a staged contraction are bound or unrolled")
        for side in self.staged:
            covered = max(loop.span for loop in self.loops if loop.axis is side.axis and loop.kind != "block")
            require(covered == side.size, "a tile must split evenly")
            fits = _is_power_of_two(side.size * self.sweep.step) or not self.is_tensorized
            require(fits and not reductions_in(side.value), "the sizes of a tensorized tile are powers of two")
