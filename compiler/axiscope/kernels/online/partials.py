"""Attention over parts of the keys, for when there are too few queries to give every processor of a GPU a block."""

import math

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    const,
    divide,
    floor_divide,
    floor_mod,
    multiply,
    rewrite,
    select,
    subtract,
    terms_of,
    variable,
)
from axiscope.ir.conditions import TRUE, both
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Apply, Const, Expr, Load, Reduce, Var
from axiscope.ir.form import Form, spatial_loops
from axiscope.kernels.loop_ir import substituted
from axiscope.kernels.online.skipping import clamped
from axiscope.ops.attention import Attention, softmax_of


def in_parts(form: Form, found: Attention, columns: int, count: int, unit: int) -> tuple[Form, Form]:
    """The attention of each part, and a form that combines them, whose last operand is the first one's result.

    A part has a multiple of `unit` keys. Its rows have `columns` totals, and then their maximum and their sum. One
    log-sum-exp would not do, as it loses the sum beside a huge maximum.
    """
    size = ceil_divide(found.key.extent, count * unit) * unit
    partial = _partial(form, found, columns, size)
    return partial, _combined(form, found, columns, partial)


def _partial(form: Form, found: Attention, columns: int, size: int) -> Form:
    axes, dtype = (*found.batch, found.row), found.score.dtype
    shape = (ceil_divide(found.key.extent, size), *(axis.extent for axis in axes), columns + 2)
    part, *loops, column = spatial_loops(shape)
    key, first, second = (variable(each.name, size) for each in found.keys)
    position, zero, hidden = affine([(part, size), (key, 1)]), const(0, dtype), const(-math.inf, dtype)
    known: dict[Var, Expr] = {axis: affine([(loop, 1)]) for axis, loop in zip(axes, loops, strict=True)}
    known |= {found.key: clamped(position, found.key.extent), found.column: column}
    seen: Expr = TRUE
    match score := rewrite(found.score, known):
        case Apply(function="select", arguments=(condition, chosen, Const() as other)) if other is hidden:
            seen, score = condition, chosen
    score = select(both(seen, call("less", position, found.key.extent)), score, hidden)
    softmax = softmax_of(score, (key, first, second), None)
    value = rewrite(found.value, known)
    total = Reduce(dtype, "add", (key,), multiply(softmax.share, cast(value, dtype)))
    is_empty = call("equal", softmax.largest, -math.inf)
    statistic = select(call("less", column, columns + 1), softmax.largest, select(is_empty, zero, softmax.weights))
    return Form(form.operands, shape, select(call("less", column, columns), select(is_empty, zero, total), statistic))


def _combined(form: Form, found: Attention, columns: int, partial: Form) -> Form:
    dtype, (first, second, third) = found.score.dtype, (variable(each.name, partial.shape[0]) for each in found.keys)

    def load(part: Var, column: Expr) -> Expr:
        indices = tuple(affine([(index, 1)]) for index in (part, *found.batch, found.row, column))
        return Load(dtype, len(form.operands), indices)

    def weight(part: Var) -> Expr:
        return multiply(call("exp", subtract(load(part, const(columns)), largest)), load(part, const(columns + 1)))

    largest: Expr = Reduce(dtype, "maximum", (first,), load(first, const(columns)))
    largest = call("maximum", largest, found.sink) if found.sink else largest
    weights: Expr = Reduce(dtype, "add", (second,), weight(second))
    weights = add(weights, call("exp", subtract(found.sink, largest))) if found.sink else weights
    total = divide(Reduce(dtype, "add", (third,), multiply(weight(third), load(third, found.column))), weights)
    ends = {found.softmax.largest: largest, found.softmax.weights: weights, found.total: cast(total, found.total.dtype)}
    # `place` takes merged heads apart.
    last, pieces = form.loops[-1], terms_of(found.place[-1])[0]
    merged = {axis: floor_mod(floor_divide(last, step), axis.extent) for axis, step in pieces if isinstance(axis, Var)}
    return Form((*form.operands, partial.result), form.shape, rewrite(substituted(found.body, ends), merged))
