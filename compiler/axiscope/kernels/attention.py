"""Recognises softmax(scores) · values in a fused form, whatever front end, scaling and mask it came from."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

from axiscope.ir.arithmetic import affine, call, divide, multiply, rewrite, subtract, variable
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Apply, Const, Expr, Reduce, Var, reductions_in, walk
from axiscope.ir.form import Form
from axiscope.ir.types import working_dtype
from axiscope.kernels.schedule import MAX_LANES, Schedule, require

MAX_HEAD = 512  # a task keeps its queries and its results on the stack
MAX_KEYS = 1024
MAX_TILE = 16


@dataclass(frozen=True)
class Attention:
    """`result[place] = body`, in which `total` sums softmax(`score`) × `value` along `key`."""

    place: tuple[Expr, ...]
    body: Expr
    batch: tuple[Var, ...]
    row: Var  # of queries
    column: Var  # of values
    key: Var
    total: Reduce
    value: Expr
    score: Expr
    dot: Reduce  # in `score`: the sum of `query` × `keyed`
    query: Expr
    keyed: Expr


def _uncast(value: Expr) -> Expr:
    while isinstance(value, Apply) and value.function == "cast" and "float" in value.dtype:
        value = value.arguments[0]
    return value


def _factors(part: Expr) -> tuple[Expr, ...]:
    match part:
        case Reduce(combiner="add", loops=(_,), body=Apply(function="multiply", arguments=factors)):
            return factors
    return ()


def _softmax_of(weight: Expr, key: Var) -> Expr | None:
    """The score whose softmax along `key` is exactly this."""
    match _uncast(weight):
        case (
            Apply(
                arguments=(
                    Apply(arguments=(Apply(arguments=(score, Reduce(loops=(first,)))),)),
                    Apply(arguments=(_, Reduce(loops=(second,)))),
                )
            ) as found
        ) if first.extent == second.extent == key.extent and score.dtype == found.dtype:
            largest = Reduce(score.dtype, "maximum", (first,), rewrite(score, {key: first}))
            total = Reduce(score.dtype, "add", (second,), call("exp", subtract(rewrite(score, {key: second}), largest)))
            return score if found is multiply(call("exp", subtract(score, largest)), divide(1, total)) else None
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
def recognise(form: Form) -> Attention | None:
    if len(form.reductions) != 6 or not form.loops:  # three copies of the dot product, the softmax's two, the total
        return None
    loops, place, body = _by_heads(form)
    total = reductions_in(body)[-1]
    if not _factors(total):
        return None
    (key,), (value, weight) = total.loops, sorted(_factors(total), key=lambda factor: len(reductions_in(factor)))
    score = _softmax_of(weight, key)
    dots = reductions_in(score) if score else []
    if not score or len(dots) != 1 or not _factors(dots[0]) or len(reductions_in(body)) != 6:
        return None
    query, keyed = sorted(_factors(dots[0]), key=lambda factor: key in factor.variables)
    rows = [axis for axis in loops if axis in query.variables - keyed.variables - value.variables]
    columns = [axis for axis in loops if axis in value.variables - score.variables]
    if (
        key in query.variables
        or not rows
        or len(columns) != 1
        or len({working_dtype(part.dtype) for part in (total, score, *dots)}) > 1
    ):
        return None
    row = max(rows, key=lambda axis: axis.extent)
    if max(columns[0].extent, dots[0].loops[0].extent) > MAX_HEAD or reductions_in(value):
        return None
    batch = tuple(axis for axis in loops if axis not in (row, *columns))
    return Attention(place, body, batch, row, columns[0], key, total, value, score, dots[0], query, keyed)


def useful_flops(form: Form) -> int:
    """The form of attention spells each score many times, and its kernel computes each once."""
    if found := recognise(form):
        scores = form.result.size // found.column.extent * found.key.extent
        return 2 * scores * (found.dot.loops[0].extent + found.column.extent)
    return form.flops


@dataclass(frozen=True)
class OnlineSchedule(Schedule):
    """Its trace is the one step `online`."""

    STEPS = ("online",)

    sizes: tuple[int, int, int] = (0, 0, 0)

    def online(self, queries: int, keys: int, tile: int) -> Self:
        """A task takes `queries` as the lanes of a vector, and `keys` at a time. `tile` vectors are in registers."""
        require(recognise(self.form) and not self.trace, "`online` is the one step of an attention kernel")
        require(1 <= queries <= MAX_LANES, f"a vector has 1 to {MAX_LANES} lanes")
        require(1 <= keys <= MAX_KEYS, f"a block has 1 to {MAX_KEYS} keys")
        require(1 <= tile <= MAX_TILE, f"a tile has 1 to {MAX_TILE} vectors")
        return self._after(("online", queries, keys, tile), sizes=(queries, keys, tile))

    @cached_property
    def tasks(self) -> int:
        found = recognise(self.form)
        assert found is not None
        return math.prod(axis.extent for axis in found.batch) * ceil_divide(found.row.extent, self.sizes[0])
