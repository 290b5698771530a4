"""The loop nests of attention. Queries, keys and values are `[batch, seq, head, feature]` throughout.

A query head reads the KV head of its group in place. With no repeated copy, no plan can gather one.
"""

import math
from functools import lru_cache

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    const,
    floor_divide,
    floor_mod,
    multiply,
    reduce,
    select,
    subtract,
    variable,
)
from axiscope.ir.expression import Expr, Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import TensorType


def _load(position: int, type: TensorType, *indices: Expr) -> Expr:
    return Load(type.dtype, position, tuple(affine([(index, 1)]) for index in indices))


def rotary_table(frequencies: TensorType, seq: int, function: str, amplitude: float, dtype: str) -> Form:
    """The sine or cosine of each position's angles. Only the result is rounded to `dtype`."""
    shape = (seq, *frequencies.shape)
    position, pair = spatial_loops(shape)
    wave = call(function, multiply(cast(position, "float32"), _load(0, frequencies, pair)))
    return Form((frequencies,), shape, cast(wave if amplitude == 1 else multiply(wave, amplitude), dtype))


@lru_cache(maxsize=256)
def rotated(x: TensorType, cos: TensorType, sin: TensorType) -> Form:
    """Feature i and feature i + pairs turn together. Any features after those pass through."""
    batch, position, head, feature = spatial_loops(x.shape)
    pairs = cos.shape[1]
    own, after, before = (_load(0, x, batch, position, head, add(feature, shift)) for shift in (0, pairs, -pairs))
    partner = select(call("less", feature, pairs), call("negative", after), before)
    cosine, sine = (_load(operand, cos, position, floor_mod(feature, pairs)) for operand in (1, 2))
    turned = add(multiply(own, cosine), multiply(partner, sine))
    return Form((x, cos, sin), x.shape, select(call("less", feature, 2 * pairs), turned, own))


@lru_cache(maxsize=256)
def scores(query: TensorType, key: TensorType, scale: float) -> Form:
    """`[batch, head, query position, key position]`, scaled before it is rounded so that float16 holds it."""
    batches, seq, heads, size = query.shape
    shape = (batches, heads, seq, seq)
    batch, head, row, column = spatial_loops(shape)
    feature, group = variable("k", size), floor_divide(head, heads // key.shape[2])
    product = multiply(_load(0, query, batch, row, head, feature), _load(1, key, batch, column, group, feature))
    return Form((query, key), shape, multiply(reduce("add", [feature], product), scale))


@lru_cache(maxsize=256)
def masked(scores: TensorType, window: int | None) -> Form:
    """A token sees itself and what came before, up to `window` positions in all."""
    loops = spatial_loops(scores.shape)
    distance = subtract(loops[2], loops[3])
    is_seen = call("less_equal", 0, distance)
    if window:
        is_seen = call("and", is_seen, call("less", distance, window))
    return Form((scores,), scores.shape, select(is_seen, _load(0, scores, *loops), const(-math.inf, scores.dtype)))


@lru_cache(maxsize=256)
def context(probabilities: TensorType, value: TensorType) -> Form:
    batches, heads, seq, _ = probabilities.shape
    shape = (batches, seq, heads, value.shape[3])
    batch, row, head, feature = spatial_loops(shape)
    column, group = variable("k", seq), floor_divide(head, heads // value.shape[2])
    weight = _load(0, probabilities, batch, head, row, column)
    product = multiply(weight, _load(1, value, batch, column, group, feature))
    return Form((probabilities, value), shape, reduce("add", [column], product))
