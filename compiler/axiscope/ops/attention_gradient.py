"""The ops of attention's backward pass, which compute its scores again and never store them."""

from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import call, const, divide, multiply, rewrite, subtract, variable
from axiscope.ir.expression import Apply, Expr, Reduce, Var, reductions_in, walk
from axiscope.ir.form import Form
from axiscope.ir.types import FLOATS, working_dtype
from axiscope.ops.attention import Attention, factors_of, read_softmax, softmax_of

ATTENTION_BACKWARD = "nn.attention_backward"
STATISTICS, QUERIES, KEYS, VALUES = "statistics", "grad_queries", "grad_keys", "grad_values"
# A library's one backward kernel does five products to the forward kernel's two, and is handed the statistics.
# These are the shares of that which each op stands for, in forward passes.
PASSES = {STATISTICS: 0.0, QUERIES: 1.0, KEYS: 1.0, VALUES: 0.5}
USEFUL_SHARE = 0.8  # one of the five only makes the scores again


class Dot(NamedTuple):
    """`total` sums `query` × `keyed`, and only `keyed` depends on the key."""

    total: Reduce
    query: Expr
    keyed: Expr


class WeightedSum(NamedTuple):
    """`total` sums `weight` × `value`, as attention does, but its weights follow from `dots` with no softmax.

    Each gradient has this shape. In those of keys and values, the rows are the keys and the sum is over the queries.
    """

    row: Var
    column: Var
    total: Reduce
    weight: Expr
    value: Expr
    dots: tuple[Dot, ...]


def _dot(total: Reduce, key: Var) -> Dot | None:
    factors = sorted(factors_of(total), key=lambda factor: key in factor.variables)
    is_dot = factors and key not in factors[0].variables and not reductions_in(total.body)
    return Dot(total, *factors) if is_dot else None


def _row(form: Form, score: Expr, *shared: Expr) -> Var:
    rows = (axis for axis in form.loops if axis in score.variables.difference(*(each.variables for each in shared)))
    return max(rows, key=lambda axis: axis.extent, default=variable("row", 1))


def _has_one_float_type(form: Form) -> bool:
    dtypes = {working_dtype(reduction.dtype) for reduction in form.reductions}
    return len(dtypes) == 1 and dtypes <= set(FLOATS)


@lru_cache(maxsize=1 << 10)
def weighted_sum_of(form: Form) -> WeightedSum | None:
    """Of a kernel's form, into which views and elementwise ops may have been folded."""
    if len(form.reductions) not in (2, 3) or form.has_checks or not _has_one_float_type(form):
        return None
    *inner, total = form.reductions
    if not factors_of(total) or not set(inner).isdisjoint(walk(form.body, [total])):
        return None
    value, weight = sorted(factors_of(total), key=lambda factor: len(reductions_in(factor)))
    dots = tuple(dot for each in inner if (dot := _dot(each, total.loops[0])))
    columns = [axis for axis in form.loops if axis in value.variables - weight.variables]
    if len(dots) < len(inner) or reductions_in(value) or len(columns) != 1:
        return None
    return WeightedSum(_row(form, weight, value, *(dot.keyed for dot in dots)), columns[0], total, weight, value, dots)


@lru_cache(maxsize=1 << 10)
def statistics_of(form: Form) -> Attention | None:
    """As attention whose values are zeros, and whose result uses only each row's largest score and its sum."""
    if len(form.reductions) != 4 or not form.loops or form.shape[-1] > 2 or not _has_one_float_type(form):
        return None
    *batch, column = form.loops
    match summed := form.reductions[-1]:
        case Reduce(loops=(last,), body=Apply(function="exp", arguments=(Apply(arguments=(score, largest)),))):
            key = variable("position", last.extent)
        case _:
            return None
    with_sink = (part for part in walk(form.body) if isinstance(part, Apply) and part.function == "add")
    weights = next((part for part in with_sink if part.arguments[0] is summed), summed)
    if largest.dtype != score.dtype or column in weights.variables:
        return None
    share = multiply(call("exp", subtract(rewrite(score, {last: key}), largest)), divide(1, weights))
    if not (found := read_softmax(share, key)):
        return None
    score, keys, sink = found
    if len(dots := reductions_in(score)) != 1 or not (dot := _dot(dots[0], key)):
        return None
    row, zero = _row(form, score, dot.keyed), const(0, score.dtype)
    loops = tuple(axis for axis in batch if axis is not row), row, column, keys
    total = Reduce(score.dtype, "add", (key,), multiply(share, zero))
    return Attention(form.loops, form.body, *loops, total, zero, softmax_of(score, keys, sink), sink, score, *dot)
