"""The running maximum and sum of a query's softmax, and the results that follow from them."""

import math
from collections.abc import Mapping

from axiscope.ir.arithmetic import call, cast, const, divide, multiply, select, subtract
from axiscope.ir.conditions import TRUE, both
from axiscope.ir.expression import Expr
from axiscope.ir.types import working_dtype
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
            each: Register(each.dtype, f"final_{each.name}{number}", lanes) for each in (parts.largest, parts.weights)
        }

    def exp(self, power: Expr) -> Expr:
        return call("exp", power)

    def start(self, counts_sink: Expr = TRUE) -> Block:
        """Of threads that will add their sums together, only one `counts_sink`."""
        sink, dtype = self.parts.sink, self.parts.dtype
        return (
            Assign(self.largest, evaluated(sink, self.known) if sink else const(-math.inf, dtype)),
            Assign(self.before, self.largest),
            Assign(self.weights, select(counts_sink, const(1, dtype), const(0, dtype)) if sink else const(0, dtype)),
        )

    def score(self, register: Register, dot: Expr, key: Expr) -> Block:
        held = Register(self.parts.dot.dtype, "dot", register.lanes)
        known = {**self.known, self.parts.key: key, self.parts.dot: held}
        return Assign(held, dot), Assign(register, evaluated(self.parts.score, known))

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

    def weight(self, score: Expr) -> Expr:
        return self.exp(subtract(score, self.shift))

    def finish(self) -> Block:
        """As in the form, a NaN score makes the maximum NaN, and a row that sees no key has a sum of NaN."""
        nan = const(math.nan, self.parts.dtype)
        is_spoilt = both(call("not_equal", self.weights, self.weights), call("less", self.largest, math.inf))
        weights = select(call("equal", self.largest, -math.inf), nan, self.weights)
        return (
            Assign(self.ends[self.parts.largest], select(is_spoilt, nan, self.largest)),
            Assign(self.ends[self.parts.weights], weights),
            Assign(self.shrink, divide(1, weights)),
        )

    def result(self, column: Expr, summed: Expr, lanes: int) -> tuple[Assign, Store]:
        total = Register(self.parts.total.dtype, "total", lanes)
        known = {self.parts.column: column, self.parts.total: total}
        return Assign(total, multiply(summed, self.shrink)), self._store(self.parts.output, known, lanes)

    def statistics(self) -> Block:
        return tuple(self._store(output, {}, self.lanes) for output in self.parts.statistics)

    def _store(self, output: Output, known: Mapping[Expr, Expr], lanes: int) -> Store:
        return Store(*output.at({**self.known, **self.ends, **known}), lanes)
