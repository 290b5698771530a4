"""Lowers a CPU's schedule to the loop IR. `gpu_lowering` does the same for a GPU's.

Shapes are static, so every loop knows how many indices it covers, and a shorter last tile is lowered again with
its own size. No store needs a mask, and no load in a full tile needs a bounds check.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from axiscope.ir.arithmetic import affine, bounds, const, flatten, identity_of, unflatten, variable
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import INDEX, Expr, Reduce, Var, loads_in, reductions_in
from axiscope.kernels.accesses import at_lane
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Block,
    Fold,
    For,
    LoopNest,
    Prefetch,
    Register,
    Statement,
    Store,
    Tiles,
    combine,
    substituted,
)
from axiscope.kernels.schedule import Loop, Schedule
from axiscope.kernels.strategy import LINE_BYTES, Cpu, is_contiguous

CHAINS = 4  # independent accumulators that hide the latency of a long reduction
MOST_PREFETCHES = 8  # in one step of a sum
STREAMED_BYTES, AHEAD_BYTES = 1 << 22, 1 << 12


@dataclass(frozen=True)
class _Scope:
    """Where the loops so far have got to along each axis, how many indices are left, and what is in registers."""

    starts: Mapping[Var, Expr]
    sizes: Mapping[Var, int]
    vector: Var | None
    registers: Mapping[Reduce, Register]
    open_axes: frozenset[Var]  # those that a loop further in still advances
    each_step: Block = ()  # what the innermost serial loop of a sum also does

    def advanced(self, axis: Var, offset: Expr, size: int) -> "_Scope":
        start = affine([(self.starts.get(axis, const(0)), 1), (offset, 1)])
        return replace(self, starts={**self.starts, axis: start}, sizes={**self.sizes, axis: size})

    def size(self, axis: Var) -> int:
        return self.sizes.get(axis, axis.extent)

    def lanes(self, value: Expr | None = None) -> int:
        return self.size(self.vector) if self.vector and (value is None or self.vector in value.variables) else 1

    def index(self, axis: Var) -> Expr:
        lane = [(variable(LANE, self.size(axis)), 1)] if axis is self.vector else []
        return affine([(self.starts.get(axis, const(0)), 1), *lane])

    def value(self, root: Expr) -> Expr:
        return substituted(root, {axis: self.index(axis) for axis in root.variables} | dict(self.registers.items()))


def lower(schedule: Schedule, cpu: Cpu) -> LoopNest:
    """The schedule's packs must have been extracted."""
    return _Lowering(schedule.verified(), cpu).run()


class _Lowering:
    def __init__(self, schedule: Schedule, cpu: Cpu) -> None:
        self.schedule, self.form, self.cpu = schedule, schedule.form, cpu
        self.numbers = itertools.count()

    def run(self) -> LoopNest:
        form, loops = self.form, [loop for loop in self.schedule.loops if loop.kind != "vector"]
        vector = next((loop.axis for loop in self.schedule.loops if loop.kind == "vector"), None)
        parallel = [loop for loop in loops if loop.kind == "parallel"]
        task = variable("task", self.schedule.tasks)
        positions = unflatten(task, tuple(loop.iterations for loop in parallel))
        indices = dict(zip(parallel, positions, strict=True))
        scope = _Scope({}, {}, vector, {}, frozenset(loop.axis for loop in loops))
        before, scope = self._hoist(form.body, scope)
        body = (*before, For(task, self._spatial(loops, scope, indices), is_parallel=True))
        return LoopNest(form.operands, form.result, body if form.result.size else (), task.extent)

    def _spatial(self, loops: Sequence[Loop], scope: _Scope, indices: Mapping[Loop, Expr]) -> Block:
        scope = replace(scope, open_axes=frozenset(loop.axis for loop in loops))
        before, scope = self._hoist(self.form.body, scope)
        if not loops:
            return (*before, self._store(scope))
        if loops[0].axis not in self.form.loops:
            return (*before, *self._accumulate(loops, scope))

        def turn(inner: _Scope) -> Block:
            aim, inner = self._aim(loops, inner)
            return (*aim, *self._spatial(loops[1:], inner, indices))

        return (*before, *self._loop(loops[0], scope, turn, indices.get(loops[0])))

    def _aim(self, loops: Sequence[Loop], scope: _Scope) -> tuple[Block, _Scope]:
        """Point at the prefetched operand's next part, and set the pace that covers it within this turn."""
        (operand, name), loop = self.schedule.prefetched or (0, ""), loops[0]
        load = self.schedule.packable_load(operand)
        if name != loop.name or load is None:
            return (), scope

        def position(starts: Mapping[Var, Expr]) -> Expr:
            known = {axis: starts.get(axis, const(0)) for axis in load.variables}
            return substituted(flatten(load.indices, self.form.operands[operand].shape), known)

        size = bounds(affine([(position({loop.axis: const(loop.step)}), 1), (position({}), -1)]))[0]
        steps = math.prod(inner.iterations for inner in loops[1:] if inner.kind == "serial")
        ahead, stride = self._register(INDEX, 1), ceil_divide(size, steps)
        lines = range(0, max(stride, 1), LINE_BYTES // self.form.operands[operand].itemsize)[:MOST_PREFETCHES]
        hints = (Prefetch(operand, affine([(ahead, 1)], line)) for line in lines)
        pace: Block = (*hints, Assign(ahead, affine([(ahead, 1)], stride)))
        return (Assign(ahead, affine([(position(scope.starts), 1)], size)),), replace(scope, each_step=pace)

    def _store(self, scope: _Scope) -> Store:
        return Store(tuple(map(scope.index, self.form.loops)), scope.value(self.form.body), scope.lanes())

    def _loop(self, loop: Loop, scope: _Scope, body: Callable[[_Scope], Block], index: Expr | None = None) -> Block:
        """`body` for each tile. A parallel loop runs only the tile with this `index`."""
        if loop.kind == "unrolled" or scope.size(loop.axis) <= loop.step:
            return tuple(statement for inner in self._unrolled([loop], scope) for statement in body(inner))
        full, rest = divmod(scope.size(loop.axis), loop.step)
        counter = variable(loop.name, full)
        tiles = body(scope.advanced(loop.axis, affine([(counter, loop.step)]), loop.step))
        last = body(scope.advanced(loop.axis, const(full * loop.step), rest)) if rest else ()
        return (For(counter, tiles), *last) if index is None else (Tiles(counter, index, tiles, last),)

    def _unrolled(self, loops: Sequence[Loop], scope: _Scope) -> Iterator[_Scope]:
        if not loops:
            yield scope
            return
        size, (_, axis, step, _, _) = scope.size(loops[0].axis), loops[0]
        for offset in range(0, size, step):
            yield from self._unrolled(loops[1:], scope.advanced(axis, const(offset), min(step, size - offset)))

    def _nested(self, loops: Sequence[Loop], scope: _Scope, body: Callable[[_Scope], Block]) -> Block:
        return self._loop(loops[0], scope, lambda inner: self._nested(loops[1:], inner, body)) if loops else body(scope)

    def _register(self, dtype: str, lanes: int) -> Register:
        return Register(dtype, f"r{next(self.numbers)}", lanes)

    def _accumulate(self, loops: Sequence[Loop], scope: _Scope) -> Block:
        """The register tile: clear it, run the whole reduction, then finish and store each result."""
        reduction = self.schedule.accumulated
        assert reduction is not None
        tile = [loop for loop in loops if loop.axis in self.form.loops]
        sums = [loop for loop in loops if loop not in tile]
        serial = max((number for number, loop in enumerate(sums, 1) if loop.kind == "serial"), default=0)
        cells = list(self._unrolled(tile, scope))
        registers = [self._register(reduction.dtype, cell.lanes(reduction)) for cell in cells]

        def update(inner: _Scope) -> Block:
            values = (cell.value(reduction.body) for cell in self._unrolled(tile, inner))
            return tuple(combine(reduction, *pair) for pair in zip(registers, values, strict=True))

        return (
            *(Assign(register, identity_of(reduction.combiner, reduction.dtype)) for register in registers),
            *self._nested(
                sums[:serial], scope, lambda inner: (*inner.each_step, *self._nested(sums[serial:], inner, update))
            ),
            *(self._store(replace(c, registers={reduction: r})) for c, r in zip(cells, registers, strict=True)),
        )

    def _hoist(self, root: Expr, scope: _Scope) -> tuple[Block, _Scope]:
        """Compute the reductions in `root` whose indices are all known here."""
        statements: list[Statement] = []
        for reduction in reductions_in(root):
            known = all(
                axis not in scope.open_axes and (axis in scope.starts or axis in self.form.loops)
                for axis in reduction.variables
            )
            if known and reduction not in scope.registers and reduction is not self.schedule.accumulated:
                register = self._register(reduction.dtype, scope.lanes(reduction))
                statements += self._reduce(reduction, register, scope)
                scope = replace(scope, registers={**scope.registers, reduction: register})
        return tuple(statements), scope

    def _ahead(self, reduction: Reduce, scope: _Scope) -> Iterator[Prefetch]:
        """Dot products with the rows of a large matrix are one stream, which the processor alone fetches too late."""
        for load in loads_in(reduction) if self.form.is_contraction else ():
            if (type := self.form.operands[load.operand]).bytes >= STREAMED_BYTES:
                place = at_lane(scope.value(flatten(load.indices, type.shape)), 0)
                for line in range(0, scope.lanes(), LINE_BYTES // type.itemsize):
                    yield Prefetch(load.operand, affine([(place, 1)], AHEAD_BYTES // type.itemsize + line))

    def _reduce(self, reduction: Reduce, total: Register, scope: _Scope) -> Block:
        """A reduction of its own. If its result is a scalar, it is vectorised along its last loop."""
        start = identity_of(reduction.combiner, reduction.dtype)
        *outer, last = (Loop(axis.name, axis, 1, axis.extent) for axis in reduction.loops)

        def update(register: Register, inner: _Scope) -> Block:
            before, inner = self._hoist(reduction.body, inner)
            hints = self._ahead(reduction, inner) if inner.vector is last.axis else ()
            return (*before, *hints, combine(reduction, register, inner.value(reduction.body)))

        if (sorting := self.schedule.sorting) and all(scope.lanes(end) == 1 for end in sorting.between):
            counter, (first, end) = variable(last.name, last.span), map(scope.value, sorting.between)
            return Assign(total, start), For(
                counter, update(total, scope.advanced(last.axis, counter, 1)), between=(first, end)
            )
        if total.lanes > 1 or not is_contiguous(self.form, loads_in(reduction), last.axis):
            return (Assign(total, start), *self._nested([*outer, last], scope, lambda inner: update(total, inner)))
        # The result does not vary across the outer lanes, so they are free to be used again.
        scope = replace(scope.advanced(scope.vector, const(0), 1) if scope.vector else scope, vector=last.axis)
        lanes = self.cpu.lanes(reduction.dtype)
        width = lanes * CHAINS if last.span >= 2 * lanes * CHAINS else lanes
        sizes = dict.fromkeys(size for size in (min(width, last.span), last.span % width) if size)
        partials = {size: self._register(reduction.dtype, size) for size in sizes}
        loops = [*outer, last._replace(step=width)]
        return (
            *(Assign(register, start) for register in (total, *partials.values())),
            *self._nested(loops, scope, lambda inner: update(partials[inner.lanes()], inner)),
            *(Fold(total, reduction.combiner, register) for register in partials.values()),
        )
