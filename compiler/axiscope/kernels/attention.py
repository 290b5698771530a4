"""An attention form taken apart for the kernels of `online`, with a stand-in where each of its reductions was."""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import affine, const, floor_divide, floor_mod, rewrite, variable
from axiscope.ir.expression import Expr, Var, walk
from axiscope.ir.form import Form
from axiscope.ir.types import working_dtype
from axiscope.kernels.loop_ir import Register, substituted
from axiscope.ops.attention import Attention, attention_of

FEW_ROWS = 64


class Output(NamedTuple):
    place: tuple[Expr, ...]
    body: Expr

    def at(self, known: dict[Expr, Expr]) -> "Output":
        return Output(tuple(substituted(index, known) for index in self.place), substituted(self.body, known))


@dataclass(frozen=True)
class Parts:
    """As `Attention`. Only `query` and `keyed` use `depth`, and `keyed` and `value` do not use `row`."""

    batch: tuple[Var, ...]
    row: Var
    column: Var
    key: Var
    depth: Var
    query: Expr
    keyed: Expr
    value: Expr
    sink: Expr | None
    score: Expr  # of `dot`
    margins: tuple[Expr, ...]
    output: Output  # of `total`, `largest` and `weights`
    statistics: tuple[Output, ...]  # further columns, which need no total
    # These have the types of the form. A cast would round them, and a score can overflow before it is scaled.
    dot: Register
    total: Register
    largest: Register
    weights: Register

    @property
    def dtype(self) -> str:
        return working_dtype(self.total.dtype)


def useful_flops(form: Form) -> int:
    """The form of attention spells each score many times, and its kernel computes each once."""
    if found := attention_of(form):
        scores = form.result.size // found.column.extent * found.key.extent
        return 2 * scores * (found.depth.extent + found.column.extent)
    return form.flops


def _grouped(found: Attention) -> tuple[tuple[Var, ...], Var, dict[Expr, Expr]]:
    """The batch, the rows and the old loops in terms of them. Heads that share keys make up for too few queries."""
    for axis in reversed(found.batch if found.row.extent < FEW_ROWS else ()):
        for size in (size for size in range(min(axis.extent, FEW_ROWS), 1, -1) if axis.extent % size == 0):
            group, row = variable("group", axis.extent // size), variable("member", found.row.extent * size)
            index = affine([(group, size), (floor_mod(row, size), 1)])
            if all(row not in rewrite(shared, {axis: index}).variables for shared in (found.keyed, found.value)):
                batch = tuple(group if other is axis else other for other in found.batch)
                return batch, row, {axis: index, found.row: floor_divide(row, size)}
    return found.batch, found.row, {}


@lru_cache(maxsize=1 << 10)
def parts_of(form: Form) -> Parts | None:
    found = attention_of(form)
    if found is None or (found.sink and found.column in found.sink.variables):
        return None
    reductions = {"dot": found.dot, "total": found.total, **found.softmax._asdict()}
    dot, total, largest, weights = stand_ins = [
        Register(reductions[name].dtype, name, 1) for name in ("dot", "total", "largest", "weights")
    ]
    batch, row, known = _grouped(found)
    known |= {reductions[register.name]: register for register in stand_ins}
    if any(part in form.reductions for part in walk(found.body, known)):
        return None
    whole = Output(found.place, found.body).at(known)
    backwards = (whole.at({found.column: const(index)}) for index in range(found.column.extent - 1, 0, -1))
    statistics = tuple(itertools.takewhile(lambda each: total not in walk(each.body), backwards))
    column = known[found.column] = variable(found.column.name, found.column.extent - len(statistics))
    output = whole.at({found.column: column})
    query, keyed, value, score, *margins = (
        substituted(part, known) for part in (found.query, found.keyed, found.value, found.score, *found.margins)
    )
    sink = found.sink and substituted(found.sink, known)
    loops = batch, row, column, found.key, found.depth
    return Parts(
        *loops, query, keyed, value, sink, score, tuple(margins), output, statistics, dot, total, largest, weights
    )
