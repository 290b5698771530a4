"""Lowers a GPU's schedule to the loop IR. Every thread takes every turn of every loop, and only stores are guarded."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from axiscope.ir.arithmetic import (
    affine,
    call,
    const,
    floor_divide,
    floor_mod,
    identity_of,
    select,
    unflatten,
    variable,
)
from axiscope.ir.conditions import FALSE, TRUE, both
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Reduce, Var, loads_in, reductions_in
from axiscope.ir.types import TensorType, working_dtype
from axiscope.kernels.accesses import lane_of, locate, runs_along
from axiscope.kernels.gpu_schedule import GpuSchedule
from axiscope.kernels.loop_ir import (
    LANE,
    Assign,
    Barrier,
    Block,
    Combine,
    Fold,
    For,
    GpuNest,
    If,
    Register,
    Shared,
    SharedLoad,
    SharedStore,
    Statement,
    Store,
    combine,
    substituted,
)
from axiscope.kernels.schedule import Loop

IN_FLIGHT = 4  # vectors that one turn of a long loop loads together
SHORT = 8  # a reduction of this many turns is unrolled, so that a later pass finds its row still in registers
RADIX = 16  # values that a thread combines from shared memory in one round

# The index of each of the form's loops, and the register of each reduction, as far as they are known.
Known: TypeAlias = Mapping[Expr, Expr]


def guarded(condition: Expr, *body: Statement) -> Block:
    return body if condition is TRUE else () if condition is FALSE else (If(condition, body),)


class ThreadLowering:
    """Each thread finds its own results, alone or with its team."""

    def __init__(self, schedule: GpuSchedule) -> None:
        self.schedule, self.form, self.gpu = schedule, schedule.form, schedule.gpu
        self.numbers = itertools.count()
        self.shared: dict[str, Shared] = {}
        self.thread = variable("thread", schedule.threads)
        worker = floor_divide(self.thread, self.gpu.warp if schedule.is_tensorized else 1)
        self.bound: dict[Loop, Expr] = {}
        for number, kinds in ((variable("block", schedule.tasks), ["block"]), (worker, ["thread", "team"])):
            loops = [loop for loop in schedule.loops if loop.kind in kinds]
            self.bound |= zip(loops, unflatten(number, tuple(loop.iterations for loop in loops)), strict=True)
        self.team = next((loop for loop in self.bound if loop.kind == "team"), None)

    def run(self) -> GpuNest:
        schedule, body = self.schedule, self.body()
        shared = tuple(self.shared.values())
        return GpuNest(self.form.operands, self.form.result, body, schedule.tasks, schedule.threads, shared)

    def body(self) -> Block:
        loops = [loop for loop in self.schedule.loops if loop.kind in ("serial", "unrolled")]
        return self._spatial(loops, self.bound, {})

    def register(self, dtype: str, lanes: int) -> Register:
        return Register(dtype, f"r{next(self.numbers)}", lanes)

    def starts(self, counters: Mapping[Loop, Expr]) -> dict[Var, Expr]:
        """How far these loops have got along each axis of the result."""
        axes = dict.fromkeys(loop.axis for loop in self.schedule.loops if not self.schedule.reduces(loop.axis))
        return {axis: affine((at, loop.step) for loop, at in counters.items() if loop.axis is axis) for axis in axes}

    def locate(self, starts: Mapping[Var, Expr], vector: Var | None = None, lanes: int = 1) -> tuple[Known, Expr]:
        found = [locate(self.schedule.parts(axis), at, lanes if axis is vector else 1) for axis, at in starts.items()]
        known = {axis: at for indices, _ in found for axis, at in indices.items()}
        return known, both(*(inside for _, inside in found))

    def store(self, known: Known, inside: Expr, lanes: int) -> Block:
        indices = tuple(known[axis] for axis in self.form.loops)
        return guarded(inside, Store(indices, substituted(self.form.body, known), lanes))

    def _spatial(self, loops: Sequence[Loop], counters: Mapping[Loop, Expr], known: Known) -> Block:
        lanes, unsettled = self.schedule.count("vector"), {loop.axis for loop in loops}
        starts = {axis: start for axis, start in self.starts(counters).items() if axis not in unsettled}
        indices, inside = self.locate(starts, self.schedule.loops[-1].axis if lanes > 1 else None, lanes)
        before, known = self._hoist(self.form.body, {**known, **indices}, self.team)
        if not loops:
            return (*before, *self.store(known, inside, lanes))
        loop = loops[0]
        together = loop.iterations if loop.kind == "unrolled" else 1
        turns = self._repeat(
            loop.iterations, together, lambda at: self._spatial(loops[1:], {**counters, loop: at}, known)
        )
        return (*before, *turns)

    def _repeat(self, count: int, together: int, body: Callable[[Expr], Block]) -> Block:
        """`body` for each index in `range(count)`, with `together` copies of it in a turn of the loop."""
        turns = count // together if count >= 2 * together else 0
        counter = variable(f"n{next(self.numbers)}", turns)
        copies = (body(affine([(counter, together)], copy)) for copy in range(together))
        loop = [For(counter, tuple(itertools.chain(*copies)))] if turns else []
        return (*loop, *itertools.chain(*(body(const(index)) for index in range(turns * together, count))))

    def _hoist(self, root: Expr, known: Known, team: Loop | None) -> tuple[Block, Known]:
        """Compute the reductions in `root` whose indices are all known here."""
        statements: list[Statement] = []
        for reduction in reductions_in(root):
            if reduction not in known and all(axis in known for axis in reduction.variables):
                lane = lane_of(*(known[axis] for axis in reduction.variables))
                total = self.register(reduction.dtype, lane.extent if lane else 1)
                is_common = team and not reduction.variables & set(self.schedule.parts(team.axis))
                statements += self._reduce(reduction, total, known, team if is_common else None)
                known = {**known, reduction: total}
        return tuple(statements), known

    def _reduce(self, reduction: Reduce, total: Register, known: Known, team: Loop | None) -> Block:
        """A team takes the terms in turn. If the result is a scalar, they may be read as vectors."""
        if (sorting := self.schedule.sorting) and not team:
            first, end = (substituted(each, known) for each in sorting.between)
            if not lane_of(first, end):
                (place,), start = reduction.loops, identity_of(reduction.combiner, reduction.dtype)
                step = combine(reduction, total, substituted(reduction.body, known))
                return Assign(total, start), For(place, (step,), between=(first, end))
        outer, inner = ((), reduction.loops) if team else (reduction.loops[:-1], reduction.loops[-1:])
        members, member = (team.iterations, self.bound[team]) if team else (1, const(0))
        size, start = math.prod(axis.extent for axis in inner), identity_of(reduction.combiner, reduction.dtype)
        loads = [load for load in loads_in(reduction) if runs_along(self.form, load, inner[-1])]
        lanes = self.gpu.lanes((load.dtype for load in loads), size) if loads and total.lanes == 1 else 1
        partial = self.register(reduction.dtype, lanes) if lanes > 1 else total
        turns = ceil_divide(size, members * lanes)
        # Copies of a body that has loops of its own would only make the code longer.
        is_flat = all(other in known for other in reductions_in(reduction.body))
        together = (turns if turns <= SHORT else IN_FLIGHT if partial.lanes > 1 else SHORT) if is_flat else 1

        def update(known: Known, turn: Expr) -> Block:
            indices, inside = locate(inner, affine([(turn, members * lanes), (member, lanes)]), lanes)
            before, known = self._hoist(reduction.body, {**known, **indices}, None)
            return (*before, combine(reduction, partial, select(inside, substituted(reduction.body, known), start)))

        def nested(axes: Sequence[Var], known: Known) -> Block:
            if not axes:
                return self._repeat(turns, together, lambda turn: update(known, turn))
            return self._repeat(axes[0].extent, 1, lambda at: nested(axes[1:], {**known, axes[0]: at}))

        return (
            *(Assign(register, start) for register in dict.fromkeys((total, partial))),
            *nested(outer, known),
            *([Fold(total, reduction.combiner, partial)] if lanes > 1 else []),
            *(self._across(team, total, reduction.combiner) if team else ()),
        )

    def _across(self, team: Loop, total: Register, combiner: str) -> Block:
        """Give every member the team's total: by shuffles within a warp, and through shared memory beyond."""
        threads = [loop for loop in self.bound if loop.kind != "block"]
        stride = math.prod(loop.iterations for loop in threads[threads.index(team) + 1 :])
        end = stride * team.iterations
        mask = (end - stride) % self.gpu.warp
        statements: list[Statement] = [Combine(total, combiner, mask)] if mask else []
        stride, dtype, lane = max(stride, self.gpu.warp), working_dtype(total.dtype), variable(LANE, total.lanes)
        while stride < end:
            type = TensorType((self.schedule.threads * self.schedule.count("vector"),), dtype)
            buffer = self.shared.setdefault(dtype, Shared(f"totals_{dtype}", type))
            count = min(end // stride, RADIX)
            first = affine(
                [(floor_divide(self.thread, stride * count), stride * count), (floor_mod(self.thread, stride), 1)]
            )
            places = (affine([(first, total.lanes), (lane, 1)], n * stride * total.lanes) for n in range(count))
            value, *others = (SharedLoad(total.dtype, buffer, place) for place in places)
            statements += [SharedStore(buffer, affine([(self.thread, total.lanes), (lane, 1)]), total), Barrier()]
            statements += [Assign(total, value), *(Assign(total, call(combiner, total, other)) for other in others)]
            statements.append(Barrier())
            stride *= count
        return tuple(statements)
