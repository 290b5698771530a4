"""Attention as an index form: a sum of values, weighted by the softmax of a score.

The score is any expression around one dot product, so a scale, a bias and a soft cap need no cases of their own.
A mask that follows from positions alone is the score's outermost `select`, which cost and kernels read as structure.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    const,
    divide,
    floor_divide,
    multiply,
    reduce,
    rewrite,
    select,
    subtract,
    terms_of,
    variable,
    with_children,
)
from axiscope.ir.conditions import conjuncts, margin
from axiscope.ir.expression import Apply, Const, Expr, Reduce, Var, reductions_in, walk
from axiscope.ir.form import Form
from axiscope.ir.types import working_dtype

ATTENTION = "nn.attention"
# Finishes the results of devices that each saw some of the keys. Each row ends with its log-sum-exp.
BY_LOG_SUM_EXP = "log_sum_exp"
_REDUCTIONS = 6  # three copies of the dot product, the softmax's two, and the total


class Softmax(NamedTuple):
    largest: Expr  # of a row's scores and its sink
    weights: Expr  # the sum of their exponentials, after `largest` is subtracted
    share: Expr  # of one key


def softmax_of(score: Expr, keys: tuple[Var, Var, Var], sink: Expr | None) -> Softmax:
    """`score` runs along the first of `keys`, and the two reductions along the others. A sink has no value."""
    key, first, second = keys
    largest: Expr = Reduce(score.dtype, "maximum", (first,), rewrite(score, {key: first}))
    largest = call("maximum", largest, sink) if sink else largest
    weights: Expr = Reduce(score.dtype, "add", (second,), call("exp", subtract(rewrite(score, {key: second}), largest)))
    weights = add(weights, call("exp", subtract(sink, largest))) if sink else weights
    return Softmax(largest, weights, multiply(call("exp", subtract(score, largest)), divide(1, weights)))


class Band(NamedTuple):
    """A query sees the keys whose position less its own lies from `low` to `high`."""

    low: int
    high: int


@dataclass(frozen=True)
class Attention:
    """`result[place] = body`, in which `total` sums `softmax.share` × `value` along `key`.

    Outside `total`, the body may also use `softmax.largest` and `softmax.weights`.
    """

    place: tuple[Expr, ...]
    body: Expr
    batch: tuple[Var, ...]
    row: Var  # of queries
    column: Var  # of values
    keys: tuple[Var, Var, Var]  # as `softmax_of` takes them
    total: Reduce
    value: Expr
    softmax: Softmax
    sink: Expr | None
    score: Expr
    dot: Reduce  # in `score`: the sum of `query` × `keyed`
    query: Expr
    keyed: Expr

    @property
    def key(self) -> Var:
        return self.keys[0]

    @property
    def depth(self) -> Var:
        return self.dot.loops[0]

    @cached_property
    def margins(self) -> list[Expr]:
        """Indices such that a score is masked wherever one of them is negative."""
        return margins_of(self.score, -math.inf)

    @cached_property
    def band(self) -> Band:
        """Of an unsharded form, whose loops count positions."""
        bands = [Band(-self.row.extent, self.key.extent)]
        bands += filter(None, (band_of(room, self.row, self.key) for room in self.margins))
        return Band(max(band.low for band in bands), min(band.high for band in bands))

    @cached_property
    def chunk(self) -> int | None:
        """The size of the blocks of positions, if a query sees no key before its own block."""
        sizes = (-factor for room in self.margins for _, factor in terms_of(room)[0] if factor < -1)
        starts = {size: subtract(self.key, multiply(floor_divide(self.row, size), size)) for size in sizes}
        return next((size for size, room in starts.items() if room in self.margins), None)


def margins_of(value: Expr, hidden: float) -> list[Expr]:
    """Indices such that `value` is `hidden` wherever one of them is negative."""
    match value:
        case Apply(function="select", arguments=(seen, _, Const() as otherwise)) if otherwise.value == hidden:
            return [room for condition in conjuncts(seen) if (room := margin(condition))]
    return []


def band_of(room: Expr, row: Var, key: Var) -> Band | None:
    """Where `room` is not negative, if that depends only on the distance from `row` to `key`."""
    terms, offset = terms_of(room)
    factors = dict(terms)
    sign = factors.pop(key, 0)
    if abs(sign) != 1 or factors != ({row: -sign} if row.extent > 1 else {}):
        return None
    return Band(-offset, key.extent) if sign == 1 else Band(-row.extent, offset)


def uncast(value: Expr) -> Expr:
    while isinstance(value, Apply) and value.function == "cast" and "float" in value.dtype:
        value = value.arguments[0]
    return value


def factors_of(part: Expr) -> tuple[Expr, ...]:
    """The two factors of a dot product. Anything else has none."""
    match part:
        case Reduce(combiner="add", loops=(_,), body=Apply(function="multiply", arguments=factors)):
            return factors
    return ()


def read_softmax(share: Expr, key: Var) -> tuple[Expr, tuple[Var, Var, Var], Expr | None] | None:
    """The arguments with which `softmax_of` gives exactly this share."""
    match share:
        case Apply(arguments=(Apply(arguments=(Apply(arguments=(score, largest)),)), Apply(arguments=(_, weights)))):
            sink = None
            if isinstance(largest, Apply) and len(largest.arguments) == 2 and weights.children:
                (largest, sink), weights = largest.arguments, weights.children[0]
            if isinstance(largest, Reduce) and isinstance(weights, Reduce) and score.dtype == share.dtype:
                keys = key, largest.loops[0], weights.loops[0]
                fits = len({loop.extent for loop in keys}) == 1 and not (sink and key in sink.variables)
                return (score, keys, sink) if fits and softmax_of(score, keys, sink).share is share else None
    return None


def _by_heads(form: Form) -> tuple[tuple[Var, ...], tuple[Expr, ...], Expr]:
    """The loops, the result's indices and the body, with heads that a reshape has merged taken apart again."""
    last = form.loops[-1]
    divisions = (part for part in walk(form.body) if isinstance(part, Apply) and part.function == "floor_divide")
    sizes = (size for index, size in (part.arguments for part in divisions) if index is last)
    size = math.gcd(last.extent, *(int(size.value) for size in sizes if isinstance(size, Const)))
    if size == last.extent:
        return form.loops, form.loops, form.body
    head, inside = variable("head", last.extent // size), variable("inside", size)
    index = affine([(head, size), (inside, 1)])
    return (*form.loops[:-1], head, inside), (*form.loops[:-1], index), rewrite(form.body, {last: index})


@lru_cache(maxsize=1 << 10)
def attention_of(form: Form) -> Attention | None:
    """The parts of the op's form, or of a kernel's, into which views and elementwise ops may have been folded.

    An axis of one element appears in no index. So with a single query, `row` is a loop that `place` does not use.
    """
    if len(form.reductions) != _REDUCTIONS or not form.loops:
        return None
    loops, place, body = _by_heads(form)
    totals = [each for each in reductions_in(body) if len(reductions_in(each)) == _REDUCTIONS and factors_of(each)]
    if not totals:
        return None
    total = totals[0]
    value, share = sorted(factors_of(total), key=lambda factor: len(reductions_in(factor)))
    if not (found := read_softmax(uncast(share), total.loops[0])):
        return None
    score, keys, sink = found
    dots = reductions_in(score)
    if len(dots) != 1 or not factors_of(dots[0]) or reductions_in(value):
        return None
    query, keyed = sorted(factors_of(dots[0]), key=lambda factor: keys[0] in factor.variables)
    rows = [axis for axis in loops if axis in score.variables - keyed.variables - value.variables]
    columns = [axis for axis in loops if axis in value.variables - score.variables]
    dtypes = {working_dtype(part.dtype) for part in (total, score, *dots)}
    if keys[0] in query.variables or len(columns) != 1 or len(dtypes) > 1:
        return None
    row = max(rows, key=lambda axis: axis.extent, default=variable("row", 1))
    batch = tuple(axis for axis in loops if axis not in (row, *columns))
    softmax = softmax_of(score, keys, sink)
    return Attention(
        place, body, batch, row, columns[0], keys, total, value, softmax, sink, score, dots[0], query, keyed
    )


def with_log_sum_exp(form: Form) -> Form:
    """Two more columns, whose sum is each row's log-sum-exp: its largest score, and the log of its `weights`.

    In one number, a score as low as a mask's would swallow the rest. A row that sees no key has -inf and 0.
    """
    found, wide = attention_of(form), working_dtype(form.body.dtype)
    assert found is not None
    largest, weights = (cast(part, wide) for part in found.softmax[:2])
    rest = select(call("equal", largest, -math.inf), const(0, wide), call("log", weights))
    features = found.column.extent
    column = variable(found.column.name, features + 2)
    body = cast(rewrite(form.body, {found.column: column}), wide)
    statistics = select(call("less_equal", column, features), largest, rest)
    shape = (*form.shape[:-1], column.extent)
    return Form(form.operands, shape, select(call("less", column, features), body, statistics))


def without_sink(form: Form) -> Form:
    """For the devices that share a row's keys with the one that counts its sink."""
    found = attention_of(form)
    if not (found and found.sink):
        return form
    done: dict[Expr, Expr] = dict(zip(found.softmax, softmax_of(found.score, found.keys, None), strict=True))
    for part in walk(form.body):
        children = [done[child] for child in part.children]
        if part not in done:
            done[part] = (
                reduce(part.combiner, part.loops, *children)
                if isinstance(part, Reduce)
                else with_children(part, children)
            )
    return replace(form, body=done[form.body])
