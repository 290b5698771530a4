"""Seeded random graphs, for testing that every way of running a program gives the same answer.

Each program is evaluated as it grows, and a step that makes it ill conditioned is taken back. So a correct run
matches the reference to 1e-4 of each output's largest magnitude, and integers and bools match exactly.
Any `len(FEATURES)` consecutive seeds cover the common ops, and `RARE_SEEDS` the others.
"""

import math
from functools import partial

import numpy as np

from axiscope.ir.types import FLOATS
from axiscope.ops.elementwise import BINARY, UNARY
from random_drafts import DISCONTINUOUS, MAX_OPS, MAX_OUTPUTS, Draft, broadcasts, require
from random_forms import random_form


def with_size(shape, axis, *sizes):
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


# A step takes the draft and a tensor `x`, and adds a few ops that read `x`.


def mix(draft, x, other):
    """Bring `other` into the flow of `x`."""
    if other.type.dtype == "bool":
        return draft.apply("where", other, x, draft.partner(x.type.shape, x.type.dtype))
    if other.type.dtype != x.type.dtype:
        other = draft.apply("astype", other, dtype=x.type.dtype)
    return draft.apply(draft.random.choice(("add", "subtract", "multiply", "maximum")), x, other)


def elementwise(op, draft, x):
    first = x
    if op.startswith("bitwise") and x.type.dtype in FLOATS:
        first = draft.partner(x.type.shape, draft.random.choice(("int32", "int64", "bool")))
    elif op in DISCONTINUOUS and x in draft.disturbed:
        first = draft.partner(x.type.shape, draft.random.choice(("float32", "int32")), exact=True)
    elif op in ("log", "sqrt", "rsqrt", "power") and draft.values[x].min() < 0.1:
        first = x = draft.apply("sigmoid", x)
    if op == "isnan":  # nothing is NaN, and `apply` would take back a result that is all false
        require(x.type.dtype in FLOATS)
        found = draft.builder.apply(op, [x], op)
        draft.values[found] = np.zeros(x.type.shape, bool)
        return draft.apply("where", found, draft.partner(x.type.shape, x.type.dtype), x)
    limits = {"low": 0.5, "high": 3} if op in ("divide", "power") else {"exact": op in DISCONTINUOUS}
    operands = [first, draft.partner(first.type.shape, first.type.dtype, **limits)] if op in BINARY else [first]
    result = draft.apply(op, *operands[:: -1 if "low" not in limits and draft.chance(0.3) else 1])
    return result if first is x and (result.type.dtype != "bool" or draft.chance(0.3)) else mix(draft, x, result)


def arithmetic(draft, x):
    return elementwise(draft.random.choice(("add", "add", "subtract", "multiply")), draft, x)


def astype(draft, x):
    dtype = "float64" if x in draft.disturbed else draft.random.choice(("int32", "int64", "bool", "float64"))
    return draft.apply("astype", x, dtype=dtype)


def where(draft, x):
    return mix(draft, x, draft.partner(x.type.shape, "bool"))


def full(draft, x):
    return mix(draft, x, draft.apply("full", shape=x.type.shape[draft.chance(0.5) :], fill_value=2, dtype=x.type.dtype))


def arange(draft, x):
    axis = draft.axis(x) % x.type.rank
    dtype, step = draft.random.choice([("int64", 1), ("int32", -1), ("float32", 0.25)])
    ramp = draft.apply("arange", start=draft.random.randint(-2, 2), step=step, count=x.type.shape[axis], dtype=dtype)
    if axis < x.type.rank - 1:
        ramp = draft.apply("reshape", ramp, shape=(-1,) + (1,) * (x.type.rank - 1 - axis))
    return mix(draft, x, ramp)


def factors(draft, size, count):
    """`count` numbers whose product is `size`, above 1 where they can be."""
    if count == 1:
        return (size,)
    first = draft.random.choice([factor for factor in range(2, size) if size % factor == 0] or [1, size])
    return (first, *factors(draft, size // first, count - 1))


def reshape(draft, x):
    """Split an axis, merge some, or factor a run of them in another way."""
    shape = x.type.shape
    start = draft.random.randrange(len(shape) or 1)
    taken, count = draft.random.choice([(1, 2), (1, 2), (1, 3), (2, 1), (2, 1), (3, 1), (2, 2), (2, 3), (3, 2), (0, 1)])
    sizes = factors(draft, math.prod(shape[start : start + taken]), count)
    result = (*shape[:start], *sizes, *shape[start + taken :])
    require(result != shape and (1 not in sizes or draft.chance(0.3)))
    return draft.apply("reshape", x, shape=result)


def permute_dims(draft, x):
    require(x.type.rank > 1)
    return draft.apply("permute_dims", x, axes=tuple(draft.random.sample(range(x.type.rank), x.type.rank)))


def broadcast_to(draft, x):
    shape = [draft.size(5) if size == 1 else size for size in (1,) * draft.chance(0.6) + x.type.shape]
    return draft.apply("broadcast_to", x, shape=tuple(shape))


def strided_slice(draft, x):
    rows = []
    for axis in draft.axes(x):
        size, step = x.type.shape[axis], draft.random.choice((1, 1, 1, 1, 2, 3, -1, -2))
        low, high = sorted(draft.random.sample(range(size + 1), 2)) if draft.chance(0.7) else (0, size)
        rows.append((axis, low, high, step) if step > 0 else (axis, high - 1, low - 1 - size, step))
    axes, begin, end, strides = zip(*rows, strict=True)
    return draft.apply("strided_slice", x, axes=axes, begin=begin, end=end, strides=strides)


def concat(draft, x):
    axis, pieces = draft.axis(x), [x]
    for _ in range(draft.random.randint(1, 2)):
        size = x.type.shape[axis] if draft.chance(0.5) else draft.size(7)
        pieces.append(draft.shaped(with_size(x.type.shape, axis, size), x.type.dtype))
    return draft.apply("concat", *draft.random.sample(pieces, len(pieces)), axis=axis)


def fused(draft, x):
    """Cut an axis into parts, as fused QKV, a gated MLP and rotary embeddings do, and put them together again."""
    count, axis = draft.random.randint(2, 3), draft.axis(x)
    if draft.chance(0.5):
        x, axis = draft.apply("matmul", x, draft.leaf((x.type.shape[-1], count * draft.size(6)), x.type.dtype)), -1
    require(x.type.rank and x.type.shape[axis] >= count)
    size = x.type.shape[axis]
    equal = size % count == 0 and draft.chance(0.8)
    cuts = (
        range(size // count, size, size // count) if equal else sorted(draft.random.sample(range(1, size), count - 1))
    )
    parts = [
        draft.apply("strided_slice", x, axes=(axis,), begin=(begin,), end=(end,), strides=(1,))
        for begin, end in zip([0, *cuts], [*cuts, size], strict=True)
    ]
    parts[0] = draft.apply(draft.random.choice(("negative", "nn.silu")), parts[0]) if draft.chance(0.5) else parts[0]
    if equal and draft.chance(0.5):
        parts = [draft.apply("multiply", *parts[:2]), *parts[2:]]
    return draft.apply("concat", *draft.random.sample(parts, len(parts)), axis=axis) if parts[1:] else parts[0]


def heads(draft, x):
    """Split the last axis into heads, work on each head, and merge them again."""
    require(x.type.rank >= 2)
    *leading, rows, width = x.type.shape
    swap = (*range(len(leading)), -2, -3, -1)
    x = draft.apply("reshape", x, shape=(*leading, rows, *factors(draft, width, 2)))
    x = draft.random.choice((matmul, partial(softmax, "nn.softmax"), repeat))(
        draft, draft.apply("permute_dims", x, axes=swap)
    )
    x = draft.apply("permute_dims", x, axes=swap)
    return draft.apply("reshape", x, shape=(*x.type.shape[:-2], -1))


def repeat(draft, x):
    return draft.apply("repeat", x, repeats=draft.random.randint(2, 3), axis=draft.axis(x))


def tile(draft, x):
    return draft.apply("tile", x, repeats=tuple(draft.random.choice((1, 1, 2, 3)) for _ in x.type.shape))


def triangle(op, draft, x):
    return draft.apply(op, x, k=draft.random.randint(-2, 2))


def indices(draft, shape, size):
    return draft.shaped(shape, draft.random.choice(("int64", "int32")), low=-size * draft.chance(0.3), high=size - 1)


def take(draft, x):
    if x.type.dtype.startswith("int") and draft.chance(0.7):  # an embedding
        rows = int(np.abs(draft.values[x]).max()) + draft.size(5)
        return draft.apply("take", draft.leaf((rows, draft.size())), x, axis=0)
    axis, shape = draft.axis(x), [draft.size(7) for _ in range(draft.random.choice((0, 1, 1, 2)))]
    return draft.apply("take", x, indices(draft, shape, x.type.shape[axis]), axis=axis)


def gather_elements(draft, x):
    axis, shape = draft.axis(x), [draft.size(size) if draft.chance(0.2) else size for size in x.type.shape]
    picked = indices(draft, with_size(shape, axis, draft.size()), x.type.shape[axis])
    return draft.apply("gather_elements", x, picked, axis=axis)


def gather_nd(draft, x):
    batch = draft.axis(x) % x.type.rank * draft.chance(0.5)
    sizes = x.type.shape[batch : batch + draft.random.randint(1, 2)]
    shape = (*x.type.shape[:batch], *[draft.size(7)] * draft.chance(0.8), len(sizes))
    return draft.apply("gather_nd", x, indices(draft, shape, min(sizes)), batch_dims=batch)


def matmul(draft, x):
    """`x` on either side of a vector, a matrix or a batch of matrices."""
    require(x.type.rank)
    on_left = draft.chance(0.7)
    depth = x.type.shape[-1 if on_left or x.type.rank == 1 else -2]
    batch = [1 if draft.chance(0.2) else size for size in x.type.shape[:-2]] or [draft.size(4)]
    matrix = (depth, draft.size()) if on_left else (draft.size(), depth)
    shape = draft.random.choice([(depth,), matrix, matrix, matrix, (*batch, *matrix), (*batch[-1:], *matrix)])

    def fits(other):
        return (
            other and other[-2 if on_left and other[1:] else -1] == depth and broadcasts(other[:-2], x.type.shape[:-2])
        )

    other = draft.tensor(fits, shape, x.type.dtype)
    return draft.apply("matmul", *((x, other) if on_left else (other, x)))


def reduction(op, draft, x):
    axes, keepdims = draft.axes(x), draft.chance(0.5)
    require(op != "prod" or math.prod(x.type.shape[axis] for axis in axes) <= 13)  # no order of factors overflows
    result = draft.apply(op, x, axis=axes, keepdims=keepdims)
    return mix(draft, x, result) if keepdims and draft.chance(0.5) else result


def cumsum(draft, x):
    return draft.apply("cumsum", x, axis=draft.axis(x), exclusive=draft.chance(0.3))


def softmax(op, draft, x):
    return draft.apply(op, x, axis=draft.axis(x))


def norm(op, draft, x):
    axes = draft.axes(x) if draft.chance(0.4) else (draft.axis(x),)
    shape = [x.type.shape[axis] for axis in axes]
    parameters = [draft.shaped(shape, x.type.dtype) for _ in range(2 if op == "nn.layer_norm" else 1)]
    return draft.apply(op, x, *parameters, axes=axes, epsilon=1e-3)


def windowed(op, draft, x):
    require(x.type.rank > 2)
    size, strides, dilation = (tuple(draft.random.randint(1, most) for _ in x.type.shape[2:]) for most in (3, 2, 2))
    window = {"strides": strides, "dilation": dilation, "padding": tuple(draft.random.randrange(n) for n in size * 2)}
    if op == "nn.conv":
        channels = x.type.shape[1]
        groups = draft.random.choice([1, *(count for count in range(1, channels + 1) if channels % count == 0)])
        weight = draft.leaf((groups * draft.size(max(6 // groups, 2)), channels // groups, *size), x.type.dtype, -1, 1)
        return draft.apply(op, x, weight, **window, groups=groups)
    extra = {"count_include_pad": draft.chance(0.5)} if op == "nn.avg_pool" else {}
    return draft.apply(op, x, pool_size=size, **window, ceil_mode=draft.chance(0.4), **extra)


def loop_nest(draft, x):
    require(x.type.rank and x.type.dtype != "bool")
    return draft.loop_nest(*random_form(draft, x))


def experts(draft, x):
    require(x.type.rank and x.type.dtype in FLOATS)
    (*tokens, depth), count = x.type.shape, 1 + draft.size(5)
    chosen = draft.random.randint(1, count - 1)
    scores = draft.leaf((*tokens, count), x.type.dtype)
    routes = draft.apply("top_k_mask", scores, k=chosen)
    weights = draft.apply("multiply", scores, draft.apply("astype", routes, dtype=x.type.dtype))
    rows = draft.apply("dispatch", x, weights if draft.chance(0.3) else routes, chosen=chosen)
    rows = draft.apply("grouped_matmul", rows, draft.leaf((count, depth, draft.size()), x.type.dtype))
    return draft.apply("combine", rows, weights)


def einsum(draft, x):
    labels = "abcdefgh"[: x.type.rank]
    shared = draft.random.sample(range(x.type.rank), draft.random.randint(0, x.type.rank))
    other = draft.leaf((*(x.type.shape[axis] for axis in shared), draft.size(5)), x.type.dtype)
    kept = "".join(draft.random.sample(f"{labels}z", draft.random.randint(1, x.type.rank + 1)))
    return draft.apply("einsum", x, other, subscripts=f"{labels},{''.join(labels[a] for a in shared)}z->{kept}")


def scatter(op, draft, x):
    require(x.type.rank)
    size = draft.size()
    shape = x.type.shape if op == "scatter_elements" else (*x.type.shape[: draft.random.randint(1, x.type.rank)], 1)
    places = draft.apply("checked_positions", draft.leaf(shape, "int64", -size, size - 1), sizes=(size,))
    how = {"axis": draft.axis(x), "size": size} if op == "scatter_elements" else {"sizes": (size,)}
    return draft.apply(op, places, x, **how, combiner=draft.random.choice(("add", "add", "multiply")))


def merge_runs(draft, x):
    require(x.type.rank)
    keys, shape = draft.leaf(x.type.shape, "int32", -9, 9), (*x.type.shape, 1)
    runs = draft.apply("arange", start=0, step=1, count=shape[-2], dtype="int64")
    runs = draft.apply("broadcast_to", draft.apply("reshape", runs, shape=shape[-2:]), shape=shape)
    runs = draft.apply("merge_runs", keys, runs, keep=1, descending=draft.chance(0.5))
    return draft.apply("gather_elements", x, draft.apply("reshape", runs, shape=runs.type.shape[:-1]), axis=-1)


def within_domain(op, draft, x):
    return draft.apply(op, draft.apply("cosh", x) if op == "acosh" else draft.apply("sigmoid", x))


def _each(step, *ops):
    return [partial(step, op) for op in ops]


_BOUNDED = ("tan", "asin", "acos", "atanh", "acosh", "log1p")
_UNBOUNDED = ("atan", "atan2", "sinh", "cosh", "asinh", "expm1")
# These have seeds of their own, so that every other seed keeps its program.
_RARE = [
    *(einsum, merge_runs, *_each(scatter, "scatter_elements", "scatter_nd")),
    *(*_each(within_domain, *_BOUNDED), *_each(elementwise, *_UNBOUNDED)),
]
RARE_SEEDS = range(-1000, -1000 - len(_RARE), -1)
# Each row is a weight, and the steps that share it.
_MENU = [
    (14, _each(elementwise, *(op for op in UNARY + BINARY if op not in _BOUNDED + _UNBOUNDED))),
    (8, [arithmetic]),
    (5, [astype, where, full, arange]),
    (22, [reshape]),
    (12, [matmul]),
    (12, [loop_nest]),
    (10, [fused, heads]),
    (18, [permute_dims, strided_slice, concat, repeat, take]),
    (9, [broadcast_to, tile, gather_elements, gather_nd, cumsum, *_each(triangle, "tril", "triu")]),
    (9, _each(reduction, "sum", "sum", "mean", "max", "min", "prod")),
    (6, [*_each(softmax, "nn.softmax", "nn.log_softmax"), *_each(norm, "nn.layer_norm", "nn.rms_norm")]),
    (8, _each(windowed, "nn.conv", "nn.conv", "nn.max_pool", "nn.avg_pool")),
]
FEATURES = [step for _, steps in _MENU for step in steps]
_WEIGHTS = [weight / len(steps) for weight, steps in _MENU for _ in steps]


def random_program(seed):
    """A graph of 3 to 12 ops with 1 to 3 outputs, and an array for each of its inputs and weights.

    A seed below zero gives one with experts, and from -1000 down one with a rare op.
    """
    special = experts if seed > RARE_SEEDS[0] else _RARE[seed % len(_RARE)]
    for restart in range(1000):
        draft = Draft(f"{seed}/{restart}")
        if _grow(draft, special if seed < 0 else FEATURES[seed % len(FEATURES)]):
            outputs = draft.unread()
            if len(outputs) < MAX_OUTPUTS and draft.chance(0.25):  # an output that is also read
                outputs.insert(0, draft.random.choice([node for node in draft.ops() if node not in outputs]))
            graph = draft.builder.finish(outputs)
            return graph, {node: draft.values[node] for node in graph.nodes if node.role in ("input", "weight")}
    raise AssertionError(f"seed {seed} gives no program")


def _grow(draft, feature):
    def grow_to(count):
        return len(draft.ops()) >= count or any(
            draft.attempt(*draft.random.choices(FEATURES, _WEIGHTS)) and len(draft.ops()) >= count for _ in range(80)
        )

    rank = draft.random.choice((1, 2, 2, 2, 3, 3, 3, 4))
    shape = [draft.size(13 if rank < 3 or axis >= rank - 2 else 5 if rank == 3 else 3) for axis in range(rank)]
    draft.leaf(shape, draft.random.choices(("float32", "int32", "int64"), (18, 1, 1))[0], role="input")
    count = draft.random.randint(3, MAX_OPS - 1)
    return (
        grow_to(draft.random.randrange(count - 1))
        and any(draft.attempt(feature) for _ in range(10))
        and grow_to(count)
        and len(draft.unread()) < len(draft.ops())
    )
