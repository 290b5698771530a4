"""A schedule is data: a trace of steps over a list of loops. It is checked by arithmetic and lowered once.

A matmul's trace, and the loops that it leaves:

    accumulate                        parallel for i1.0 in steps of 16
    split i0 6                          for i0.0 in steps of 6
    split i1 16                           for k0
    split i1.1 8                            unrolled for i0.1
    reorder i1.0 i0.0 k0 i0.1 …               unrolled for i1.1.0 in steps of 8
    parallel i1.0, unroll …, pack 1             vector for i1.1.1

`gpu_schedule` adds the steps for GPUs.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

from axiscope.errors import AxiscopeError
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Load, Reduce, Var, loads_in
from axiscope.ir.form import Form
from axiscope.kernels.sorting import Sorted, can_sort, with_sorted_terms
from axiscope.targets.space import Trace, trace_text

MAX_LANES = 64
MAX_UNROLLED = 64
Kind = Literal["serial", "parallel", "unrolled", "vector", "block", "thread", "team", "tensor"]


class Loop(NamedTuple):
    """Advances `axis` by `step` across `span` indices, or across what is left of the axis if that is less."""

    name: str
    axis: Var
    step: int
    span: int
    kind: Kind = "serial"

    @property
    def iterations(self) -> int:
        return ceil_divide(self.span, self.step)


def _illegal(reason: str) -> AxiscopeError:
    return AxiscopeError(f"This schedule is not legal: {reason}.")


def require(condition: object, reason: str) -> None:
    if not condition:
        raise _illegal(reason)


@dataclass(frozen=True)
class Schedule:
    """Each step gives a new schedule with the same meaning, or refuses. `trace` replays them."""

    STEPS: ClassVar[tuple[str, ...]] = (
        "accumulate",
        "split",
        "reorder",
        "parallel",
        "unroll",
        "vectorize",
        "pack",
        "prefetch",
        "sort",
    )
    PADS: ClassVar[bool] = False  # whether a tile keeps its size on an axis that is shorter

    form: Form
    loops: tuple[Loop, ...]
    # A reduction that is not among the loops is computed where its value is first needed.
    accumulated: Reduce | None = None
    packed: tuple[int, ...] = ()
    trace: Trace = ()
    prefetched: tuple[int, str] | None = None
    sorting: Sorted | None = None

    @staticmethod
    def naive(form: Form) -> "Schedule":
        return Schedule(form, tuple(Loop(axis.name, axis, 1, axis.extent) for axis in form.loops))

    def replay(self, trace: Trace) -> Self:
        schedule = self
        for name, *arguments in trace:
            require(name in self.STEPS, f"there is no step `{name}`")
            schedule = getattr(schedule, str(name))(*arguments)
        return schedule

    def sort(self) -> Self:
        """Sort a scatter's terms beforehand, so that each row's sum takes only its own."""
        require(not self.trace and can_sort(self.form), "`sort` comes first, in a scatter of two terms or more")
        found = with_sorted_terms(self.form)
        return self._after(("sort",), form=found.form, sorting=found)

    def accumulate(self) -> Self:
        """Add the reduction's loops, innermost, so that a tile of results can be summed together."""
        require(len(self.form.reductions) == 1 and not self.accumulated, "`accumulate` needs exactly one reduction")
        (reduction,) = self.form.reductions
        loops = (*self.loops, *(Loop(axis.name, axis, 1, axis.extent) for axis in reduction.loops))
        return self._after(("accumulate",), loops=loops, accumulated=reduction)

    def split(self, name: str, factor: int) -> Self:
        """`for i` becomes `for i.0: for i.1 in range(factor)`. A shorter last tile gets code of its own."""
        position, loop = self._find(name)
        require(factor >= 1 and loop.kind == "serial", "only a serial loop splits, by a positive factor")
        require(loop.span == loop.axis.extent or loop.span % (loop.step * factor) == 0, "an inner split must be even")
        outer = Loop(f"{name}.0", loop.axis, loop.step * factor, loop.span)
        inner = Loop(f"{name}.1", loop.axis, loop.step, outer.step if self.PADS else min(loop.span, outer.step))
        loops = (*self.loops[:position], outer, inner, *self.loops[position + 1 :])
        return self._after(("split", name, factor), loops=loops)

    def reorder(self, *names: str) -> Self:
        """Put all the loops in this order, outermost first."""
        require(sorted(names) == sorted(loop.name for loop in self.loops), "`reorder` must name every loop once")
        loops = tuple(sorted(self.loops, key=lambda loop: names.index(loop.name)))
        new, old = (sorted(order, key=lambda loop: id(loop.axis)) for order in (loops, self.loops))
        require(new == old, "a tile stays inside the loop that it was split from")
        return self._after(("reorder", *names), loops=loops)

    def parallel(self, name: str) -> Self:
        return self._after(("parallel", name), loops=self._marked(name, "parallel"))

    def unroll(self, name: str) -> Self:
        return self._after(("unroll", name), loops=self._marked(name, "unrolled"))

    def vectorize(self, name: str) -> Self:
        return self._after(("vectorize", name), loops=self._marked(name, "vector"))

    def pack(self, operand: int) -> Self:
        """Copy an operand beforehand into the order in which the register tile reads it."""
        require(self.packable_load(operand) and operand not in self.packed, f"operand {operand} cannot be packed")
        return self._after(("pack", operand), packed=(*self.packed, operand))

    def prefetch(self, operand: int, name: str) -> Self:
        """During each turn of a loop, fetch what the next turn reads of an operand, a little at a time."""
        require(self.packable_load(operand) and not self.prefetched, f"operand {operand} cannot be prefetched")
        return self._after(("prefetch", operand, name), prefetched=(operand, self._find(name)[1].name))

    def packable_load(self, operand: int) -> Load | None:
        """The reduction's one access to an operand, unless data decides where it reads."""
        loads = loads_in(self.accumulated) if self.accumulated else []
        own = [load for load in loads if load.operand == operand]
        return own[0] if len(own) == 1 and all(not load.indices for load in loads_in(own[0])[:-1]) else None

    @property
    def tables(self) -> tuple[Form, ...]:
        """What kernels of their own make first."""
        return self.sorting.tables if self.sorting else ()

    @cached_property
    def tile(self) -> tuple[Loop, ...]:
        """The spatial loops inside the reduction. Their results are held in registers."""
        inside = itertools.dropwhile(lambda loop: loop.axis in self.form.loops, self.loops)
        return tuple(loop for loop in inside if loop.axis in self.form.loops)

    @cached_property
    def tasks(self) -> int:
        return math.prod(loop.iterations for loop in self.loops if loop.kind == "parallel")

    def verified(self) -> Self:
        """This schedule, if its steps also fit together."""
        kinds = [loop.kind for loop in self.loops]
        parallel = self.loops[: kinds.count("parallel")]
        require(all(loop.kind == "parallel" for loop in parallel), "parallel loops must be outermost")
        require(len({loop.axis for loop in parallel}) == len(parallel), "an axis has at most one parallel loop")
        require("vector" not in kinds[:-1], "only the innermost loop can be a vector")
        for loop in self.loops:
            is_shared = loop.kind in ("parallel", "vector")
            require(loop.axis in self.form.loops or not is_shared, f"`{loop.name}` reduces, so it runs in order")
            require(loop.kind != "vector" or loop.span <= MAX_LANES, f"a vector has at most {MAX_LANES} lanes")
        require(all(loop.kind != "serial" for loop in self.tile), "loops inside a reduction are unrolled or vectors")
        outside = [loop.name for loop in self.loops if loop.axis in self.form.loops and loop.kind == "serial"]
        require(not self.prefetched or self.prefetched[1] in outside, "`prefetch` needs a serial loop outside the sum")
        copies = math.prod(loop.iterations for loop in self.loops if loop.kind == "unrolled")
        require(copies <= MAX_UNROLLED, f"unrolling makes at most {MAX_UNROLLED} copies")
        return self

    def _find(self, name: str) -> tuple[int, Loop]:
        for position, loop in enumerate(self.loops):
            if loop.name == name:
                return position, loop
        raise _illegal(f"there is no loop `{name}`")

    def _marked(self, name: str, kind: Kind) -> tuple[Loop, ...]:
        position, loop = self._find(name)
        require(loop.kind == "serial", f"`{name}` is {loop.kind} already")
        return (*self.loops[:position], Loop(*loop[:-1], kind), *self.loops[position + 1 :])

    def _after(self, step: tuple[str | int, ...], **changes: object) -> Self:
        """As `dataclasses.replace`, in a fifth of its time, which is most of sampling a candidate."""
        made, own = object.__new__(type(self)), vars(self)
        vars(made).update({name: own[name] for name in self.__match_args__}, trace=(*self.trace, step), **changes)
        return made

    def __str__(self) -> str:
        return trace_text(self.trace)
