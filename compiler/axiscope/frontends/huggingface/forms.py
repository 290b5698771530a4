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
    divide,
    floor_divide,
    floor_mod,
    multiply,
    reduce,
    select,
    subtract,
    variable,
    within,
)
from axiscope.ir.expression import Expr, Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import TensorType


def load(position: int, type: TensorType, *indices: Expr) -> Expr:
    return Load(type.dtype, position, tuple(affine([(index, 1)]) for index in indices))


def rotary_table(
    frequencies: TensorType, *positions: TensorType, seq: int, function: str, amplitude: float, dtype: str
) -> Form:
    """The sine or cosine of the angles of these positions, or else of 0, 1, …. Only the result is rounded."""
    shape = (seq, *frequencies.shape)
    token, pair = spatial_loops(shape)
    position = load(1, positions[0], token) if positions else token
    wave = call(function, multiply(cast(position, "float32"), load(0, frequencies, pair)))
    return Form((frequencies, *positions), shape, cast(wave if amplitude == 1 else multiply(wave, amplitude), dtype))


@lru_cache(maxsize=256)
def rotated(x: TensorType, cos: TensorType, sin: TensorType, is_interleaved: bool = False, first: int = 0) -> Form:
    """Features turn in pairs from `first` on, and the rest pass through. A pair is i and i + pairs, or neighbours."""
    batch, position, head, feature = spatial_loops(x.shape)
    pairs, place = cos.shape[1], subtract(feature, first)
    if is_interleaved:
        step, pair, leads = 1, floor_divide(place, 2), call("less", floor_mod(place, 2), 1)
    else:
        step, pair, leads = pairs, floor_mod(place, pairs), call("less", place, pairs)
    own, after, before = (load(0, x, batch, position, head, add(feature, shift)) for shift in (0, step, -step))
    cosine, sine = (load(operand, cos, position, pair) for operand in (1, 2))
    turned = add(multiply(own, cosine), multiply(select(leads, call("negative", after), before), sine))
    return Form((x, cos, sin), x.shape, select(within([place], (2 * pairs,)), turned, own))


@lru_cache(maxsize=256)
def with_shared(own: TensorType, shared: TensorType, width: int) -> Form:
    """The first `width` features of each head, and then those of the one head that all share."""
    shape = (*own.shape[:3], width + shared.shape[3])
    batch, position, head, feature = spatial_loops(shape)
    common = load(1, shared, batch, position, const(0), subtract(feature, width))
    mine = load(0, own, batch, position, head, feature)
    return Form((own, shared), shape, select(call("less", feature, width), mine, common))


@lru_cache(maxsize=256)
def scores(query: TensorType, key: TensorType, scale: float) -> Form:
    """`[batch, head, query position, key position]`, scaled before it is rounded so that float16 holds it."""
    batches, seq, heads, size = query.shape
    shape = (batches, heads, seq, key.shape[1])
    batch, head, row, column = spatial_loops(shape)
    feature, group = variable("k", size), floor_divide(head, heads // key.shape[2])
    product = multiply(load(0, query, batch, row, head, feature), load(1, key, batch, column, group, feature))
    return Form((query, key), shape, multiply(reduce("add", [feature], product), scale))


@lru_cache(maxsize=256)
def capped(x: TensorType, cap: float) -> Form:
    squeezed = call("tanh", divide(load(0, x, *spatial_loops(x.shape)), cap))
    return Form((x,), x.shape, multiply(squeezed, cap))


@lru_cache(maxsize=256)
def masked(scores: TensorType, window: int | None, chunk: int | None) -> Form:
    """A token sees itself and what came before, up to `window` positions in all, or back to its chunk's start."""
    loops = spatial_loops(scores.shape)
    distance = subtract(loops[2], loops[3])
    is_seen = call("less_equal", 0, distance)
    if window:
        is_seen = call("and", is_seen, call("less", distance, window))
    if chunk:
        is_seen = call("and", is_seen, call("less_equal", multiply(floor_divide(loops[2], chunk), chunk), loops[3]))
    return Form((scores,), scores.shape, select(is_seen, load(0, scores, *loops), const(-math.inf, scores.dtype)))


@lru_cache(maxsize=256)
def with_sinks(scores: TensorType, sinks: TensorType) -> Form:
    """One more column, which holds each head's sink."""
    *outer, keys = scores.shape
    loops = spatial_loops((*outer, keys + 1))
    body = select(call("less", loops[3], keys), load(0, scores, *loops), load(1, sinks, loops[1]))
    return Form((scores, sinks), (*outer, keys + 1), body)


@lru_cache(maxsize=256)
def context(probabilities: TensorType, value: TensorType, width: int | None = None) -> Form:
    """Of the values' first `width` features, or of all."""
    batches, heads, seq, _ = probabilities.shape
    shape = (batches, seq, heads, width or value.shape[3])
    batch, row, head, feature = spatial_loops(shape)
    column, group = variable("k", value.shape[1]), floor_divide(head, heads // value.shape[2])
    weight = load(0, probabilities, batch, head, row, column)
    product = multiply(weight, load(1, value, batch, column, group, feature))
    return Form((probabilities, value), shape, reduce("add", [column], product))


@lru_cache(maxsize=256)
def by_heads(x: TensorType, matrices: TensorType, is_transposed: bool) -> Form:
    """Each head times its own matrix, of `[rank, head, feature]`. Transposed, it takes a head's first features."""
    rank, _, size = matrices.shape
    shape = (*x.shape[:3], rank if is_transposed else size)
    (batch, position, head, column), inner = spatial_loops(shape), variable("k", size if is_transposed else rank)
    weight = load(1, matrices, column, head, inner) if is_transposed else load(1, matrices, inner, head, column)
    return Form(
        (x, matrices), shape, reduce("add", [inner], multiply(load(0, x, batch, position, head, inner), weight))
    )


@lru_cache(maxsize=256)
def with_rest(front: TensorType, x: TensorType, first: int) -> Form:
    """Each head of `front`, and then its features in `x` from `first` on."""
    width = front.shape[3]
    shape = (*x.shape[:3], width + x.shape[3] - first)
    *head, feature = spatial_loops(shape)
    rest = load(1, x, *head, add(feature, first - width))
    return Form((front, x), shape, select(call("less", feature, width), load(0, front, *head, feature), rest))
