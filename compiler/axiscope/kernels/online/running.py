"""The running maximum and sum of a query's softmax, and the results that follow from them.

With no softmax a score is itself the weight, and all that a query keeps is what every one of its scores reads.
"""

import math
from collections.abc import Mapping, Sequence

from axiscope.ir.arithmetic import call, cast, const, divide, multiply, select, subtract
from axiscope.ir.conditions import TRUE, both
from axiscope.ir.expression import Expr, loads_in
from axiscope.ir.types import FLOATS, working_dtype
from axiscope.kernels.attention import Output, Parts
from axiscope.kernels.loop_ir import Assign, Block, Register, Store, substituted


def evaluated(value: Expr, known: Mapping[Expr, Expr]) -> Expr:
    return cast(substituted(value, known), working_dtype(value.dtype))


class Running:
    """`known` has the batch and the row, which may be a vector of `lanes` rows."""

    def __init__(self, parts: Parts, known: Mapping[Expr, Expr], number: int = 0, lanes: int = 1) -> None:
        self.parts, self.known, self.lanes = parts, dict(known), lanes
        self.largest, self.before, self.shift, self.shrink, self.weights = (
            Register(parts.dtype, f"{name}{number}", lanes) for name in ("largest", "before", "shift", "shrink", "sum")
        )
        self.ends: dict[Expr, Register] = {
            each: Register(each.dtype, f"final_{each.name}{number}", lanes)
            for each in (parts.softmax[1:] if parts.softmax else ())
        }
        steady = (load for load in loads_in(parts.score) if load.dtype in FLOATS and parts.key not in load.variables)
        self.held: dict[Expr, Register] = {
            load: Register(load.dtype, f"row{number}_load{place}", lanes)
            for place, load in enumerate(() if parts.softmax else steady)
        }

    def exp(self, power: Expr) -> Expr:
        return call("exp", power)

    def start(self, counts_sink: Expr = TRUE) -> Block:
        """Of threads that will add their sums together, only one `counts_sink`."""
        if not self.parts.softmax:
            return tuple(Assign(register, substituted(load, self.known)) for load, register in self.held.items())
        sink, dtype = self.parts.softmax.sink, self.parts.dtype
        return (
            Assign(self.largest, evaluated(sink, self.known) if sink else const(-math.inf, dtype)),
            Assign(self.before, self.largest),
            Assign(self.weights, select(counts_sink, const(1, dtype), const(0, dtype)) if sink else const(0, dtype)),
        )

    def score(self, register: Register, dots: Sequence[Expr], key: Expr) -> Block:
        """`dots` are the totals of the products."""
        totals: dict[Expr, Register] = {
            total: Register(total.dtype, total.name, register.lanes) for *_, total in self.parts.products
        }
        known = {**self.known, **self.held, **totals, self.parts.key: key}
        return *map(Assign, totals.values(), dots), Assign(register, evaluated(self.parts.score, known))

    def rescale(self) -> Block:
        """After `largest` has been raised. The caller multiplies its own totals by `shrink`."""
        # While every key so far is masked, shifting by the maximum would give NaN.
        shift = select(call("equal", self.largest, -math.inf), const(0, self.parts.dtype), self.largest)
        return (
            Assign(self.shift, shift),
            Assign(self.shrink, self.exp(subtract(self.before, self.shift))),
            Assign(self.weights, multiply(self.weights, self.shrink)),
            Assign(self.before, self.largest),
        )

    def shrunk(self, total: Expr) -> Expr:
        return multiply(total, self.shrink) if self.parts.softmax else total

    def weight(self, score: Expr) -> Expr:
        return self.exp(subtract(score, self.shift))

    def finish(self) -> Block:
        """As in the form, a NaN score makes the maximum NaN, and a row that sees no key has a sum of NaN."""
        if not (softmax := self.parts.softmax):
            return ()
        nan = const(math.nan, self.parts.dtype)
        is_spoilt = both(call("not_equal", self.weights, self.weights), call("less", self.largest, math.inf))
        weights = select(call("equal", self.largest, -math.inf), nan, self.weights)
        return (
            Assign(self.ends[softmax.largest], select(is_spoilt, nan, self.largest)),
            Assign(self.ends[softmax.weights], weights),
            Assign(self.shrink, divide(1, weights)),
        )

    def result(self, column: Expr, summed: Expr, lanes: int) -> tuple[Assign, Store]:
        total = Register(self.parts.total.dtype, "total", lanes)
        known = {self.parts.column: column, self.parts.total: total}
        return Assign(total, self.shrunk(summed)), self._store(self.parts.output, known, lanes)

    def statistics(self) -> Block:
        return tuple(self._store(output, {}, self.lanes) for output in self.parts.statistics)

    def _store(self, output: Output, known: Mapping[Expr, Expr], lanes: int) -> Store:
        return Store(*output.at({**self.known, **self.ends, **known}), lanes)
