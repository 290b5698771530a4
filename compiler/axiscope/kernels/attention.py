"""Attention or a part of its gradient, taken apart for `online`, with a stand-in where each reduction was."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import affine, const, floor_divide, floor_mod, rewrite, variable
from axiscope.ir.expression import Expr, Var, walk
from axiscope.ir.form import Form
from axiscope.ir.types import working_dtype
from axiscope.kernels.loop_ir import Register, substituted
from axiscope.ops.attention import Attention, attention_of, margins_of, uncast
from axiscope.ops.attention_gradient import Dot, WeightedSum, statistics_of, weighted_sum_of
from axiscope.ops.scatter import scatter_of

FEW_ROWS = 64


class Output(NamedTuple):
    place: tuple[Expr, ...]
    body: Expr

    def at(self, known: dict[Expr, Expr]) -> "Output":
        return Output(tuple(substituted(index, known) for index in self.place), substituted(self.body, known))


class Product(NamedTuple):
    """One of the dot products in a score."""

    depth: Var
    query: Expr
    keyed: Expr
    total: Register


class Normalizing(NamedTuple):
    """What a softmax adds to a weighted sum."""

    sink: Expr | None
    largest: Register
    weights: Register


@dataclass(frozen=True)
class Parts:
    """As `Attention`. Only a product's factors use its `depth`, and neither its `keyed` nor `value` uses `row`.

    The stand-ins have the types of the form. A cast would round them, and a score can overflow before it is scaled.
    """

    batch: tuple[Var, ...]
    row: Var
    column: Var
    key: Var
    products: tuple[Product, ...]
    value: Expr
    score: Expr  # of the products' totals; with no `softmax`, it is the weight of the value
    margins: tuple[Expr, ...]
    total: Register
    output: Output  # of `total`, and of the softmax's stand-ins
    softmax: Normalizing | None = None
    statistics: tuple[Output, ...] = ()  # further columns, which need no total

    @property
    def dtype(self) -> str:
        return working_dtype(self.total.dtype)

    @property
    def depth(self) -> int:
        return max(product.depth.extent for product in self.products)


def useful_flops(form: Form) -> int:
    """The form of attention spells each score many times, and that of a scatter each term. Kernels take each once."""
    if scatter := scatter_of(form):
        return form.size + form.flops // math.prod(row.extent for row in scatter.rows)
    if parts := parts_of(form):
        scores = math.prod(axis.extent for axis in (*parts.batch, parts.row, parts.key))
        return 2 * scores * (sum(product.depth.extent for product in parts.products) + parts.column.extent)
    return form.flops


def numbered(name: str, number: int) -> str:
    """The name of what each product has one of."""
    return f"other_{name}" if number else name


def _grouped(batch: tuple[Var, ...], own: Var, *shared: Expr) -> tuple[tuple[Var, ...], Var, dict[Expr, Expr]]:
    """The batch, the rows and the old loops in terms of them. Heads that share keys make up for too few queries."""
    for axis in reversed(batch if own.extent < FEW_ROWS else ()):
        for size in (size for size in range(min(axis.extent, FEW_ROWS), 1, -1) if axis.extent % size == 0):
            group, row = variable("group", axis.extent // size), variable("member", own.extent * size)
            index = affine([(group, size), (floor_mod(row, size), 1)])
            if all(row not in rewrite(each, {axis: index}).variables for each in shared):
                batch = tuple(group if other is axis else other for other in batch)
                return batch, row, {axis: index, own: floor_divide(row, size)}
    return batch, own, {}


def _products(dots: Sequence[Dot], known: Mapping[Expr, Expr]) -> tuple[Product, ...]:
    return tuple(
        Product(
            total.loops[0],
            substituted(query, known),
            substituted(keyed, known),
            Register(total.dtype, numbered("dot", number), 1),
        )
        for number, (total, query, keyed) in enumerate(dots)
    )


@lru_cache(maxsize=1 << 10)
def parts_of(form: Form) -> Parts | None:
    if found := attention_of(form) or statistics_of(form):
        return _with_softmax(form, found)
    summed = weighted_sum_of(form)
    return summed and _with_weights(form, summed)


def _with_softmax(form: Form, found: Attention) -> Parts | None:
    if found.sink and found.column in found.sink.variables:
        return None
    reductions = {"total": found.total, **found.softmax._asdict()}
    total, largest, weights = stand_ins = [
        Register(reductions[name].dtype, name, 1) for name in ("total", "largest", "weights")
    ]
    batch, row, known = _grouped(found.batch, found.row, found.keyed, found.value)
    known |= {reductions[register.name]: register for register in stand_ins}
    if any(part in form.reductions for part in walk(found.body, known)):
        return None
    products = _products([Dot(found.dot, found.query, found.keyed)], known)
    known[found.dot] = products[0].total
    whole = Output(found.place, found.body).at(known)
    backwards = (whole.at({found.column: const(index)}) for index in range(found.column.extent - 1, 0, -1))
    statistics = tuple(itertools.takewhile(lambda each: total not in walk(each.body), backwards))
    column = known[found.column] = variable(found.column.name, found.column.extent - len(statistics))
    output = whole.at({found.column: column})
    value, score, *margins = (substituted(part, known) for part in (found.value, found.score, *found.margins))
    softmax = Normalizing(found.sink and substituted(found.sink, known), largest, weights)
    loops = batch, row, column, found.key
    return Parts(*loops, products, value, score, tuple(margins), total, output, softmax, statistics)


def _with_weights(form: Form, found: WeightedSum) -> Parts:
    others = tuple(axis for axis in form.loops if axis not in (found.row, found.column))
    batch, row, known = _grouped(others, found.row, found.value, *(dot.keyed for dot in found.dots))
    products, total = _products(found.dots, known), Register(found.total.dtype, "total", 1)
    known |= {dot.total: product.total for dot, product in zip(found.dots, products, strict=True)}
    expressions = found.value, found.weight, *margins_of(uncast(found.weight), 0)
    value, weight, *margins = (substituted(part, known) for part in expressions)
    output = Output(form.loops, form.body).at(known | {found.total: total})
    return Parts(batch, row, found.column, found.total.loops[0], products, value, weight, tuple(margins), total, output)
