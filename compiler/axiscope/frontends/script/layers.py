"""The operators under `R.nn`."""

import math

from axiscope.frontends.script.emitter import Emitter, array_of
from axiscope.frontends.script.operators import clip, concat, full, permute_dims, scaled, variance, where
from axiscope.frontends.script.signatures import Integers, Table, Tensors
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis

LAYERS = Table()
define = LAYERS.define


@define("R.nn.softmax")
def _softmax(emit: Emitter, data: Node, axis: int = -1) -> Node:
    return emit("nn.softmax", data, axis=axis)


@define("R.nn.log_softmax")
def _log_softmax(emit: Emitter, data: Node, axis: int = -1) -> Node:
    return emit("nn.log_softmax", data, axis=axis)


@define("R.nn.leakyrelu")
def _leakyrelu(emit: Emitter, data: Node, alpha: float = 0.01) -> Node:
    return where(emit, emit("greater", data, emit.like(0, data)), data, scaled(emit, data, alpha))


@define("R.nn.relu6")
def _relu6(emit: Emitter, data: Node) -> Node:
    return clip(emit, data, 0, 6)


@define("R.nn.softplus")
def _softplus(emit: Emitter, data: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    if beta == 1 and threshold >= 20:  # past 20 the two sides agree to nine digits
        return emit("nn.softplus", data)
    steep = scaled(emit, data, beta)
    smooth = emit("divide", emit("nn.softplus", steep), emit.like(beta, data))
    return where(emit, emit("greater", steep, emit.like(threshold, data)), data, smooth)


@define("R.nn.batch_flatten")
def _batch_flatten(emit: Emitter, data: Node) -> Node:
    return emit("reshape", data, shape=(*data.type.shape[:1], math.prod(data.type.shape[1:])))


@define("R.nn.pad")
def _pad(emit: Emitter, data: Node, pad_width: Integers, pad_mode: str = "constant", pad_value: float = 0.0) -> Node:
    expect(pad_mode == "constant", 'The only `pad_mode` that is supported is "constant".')
    expect(len(pad_width) == 2 * data.type.rank, "`pad_width` needs a start and an end for each axis.")
    for axis, widths in enumerate(zip(pad_width[::2], pad_width[1::2], strict=True)):
        shape, dtype = data.type
        before, after = (
            (full(emit, (*shape[:axis], width, *shape[axis + 1 :]), pad_value, dtype),) if width else ()
            for width in widths
        )
        data = concat(emit, (*before, data, *after), axis) if any(widths) else data
    return data


@define("R.nn.rms_norm")
def _rms_norm(emit: Emitter, data: Node, weight: Node, axes: Integers = (-1,), epsilon: float = 1e-5) -> Node:
    return emit("nn.rms_norm", data, weight, axes=axes, epsilon=epsilon)


def _require_affine(center: bool, scale: bool) -> None:
    # TVM documents these switches, and its kernels ignore them.
    expect(center and scale, "`center=False` and `scale=False` are not supported. Pass zeros or ones instead.")


@define("R.nn.layer_norm")
def _layer_norm(
    emit: Emitter,
    data: Node,
    gamma: Node,
    beta: Node,
    axes: Integers,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    _require_affine(center, scale)
    return emit("nn.layer_norm", data, gamma, beta, axes=axes, epsilon=epsilon)


def _along(emit: Emitter, parameter: Node, data: Node, axis: int) -> Node:
    """A vector with one value for each channel, shaped to broadcast over `data`."""
    size = data.type.shape[axis]
    expect(parameter.type.shape == (size,), f"A value for each channel has the shape [{size}].")
    return emit("reshape", parameter, shape=(size, *(1,) * (data.type.rank - axis - 1)))


def _standardize(emit: Emitter, data: Node, mean: Node, spread: Node, epsilon: float) -> Node:
    deviation = emit("sqrt", emit("add", spread, emit.like(epsilon, data)))
    return emit("divide", emit("subtract", data, mean), deviation)


def _scale_and_shift(emit: Emitter, data: Node, gamma: Node, beta: Node, axis: int) -> Node:
    return emit("add", emit("multiply", data, _along(emit, gamma, data, axis)), _along(emit, beta, data, axis))


@define("R.nn.batch_norm")
def _batch_norm(
    emit: Emitter,
    data: Node,
    gamma: Node,
    beta: Node,
    moving_mean: Node,
    moving_var: Node,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,  # only training uses it
    training: bool = True,
) -> Tensors:
    expect(not training, "`R.nn.batch_norm` is supported with `training=False` only.")
    _require_affine(center, scale)
    axis = normalize_axis(axis, data.type.rank)
    mean, spread = _along(emit, moving_mean, data, axis), _along(emit, moving_var, data, axis)
    normal = _standardize(emit, data, mean, spread, epsilon)
    return _scale_and_shift(emit, normal, gamma, beta, axis), moving_mean, moving_var


@define("R.nn.group_norm")
def _group_norm(
    emit: Emitter,
    data: Node,
    gamma: Node,
    beta: Node,
    num_groups: int,
    channel_axis: int,
    axes: Integers,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    _require_affine(center, scale)
    shape = data.type.shape
    channel, *others = (normalize_axis(axis, len(shape)) for axis in (channel_axis, *axes))
    expect(num_groups > 0 and shape[channel] % num_groups == 0, "`num_groups` must divide the channels.")
    groups = emit("reshape", emit.widened(data), shape=(*shape[:channel], num_groups, -1, *shape[channel + 1 :]))
    over = (channel + 1, *(axis + (axis >= channel) for axis in others))
    mean, spread = emit("mean", groups, axis=over, keepdims=True), variance(emit, groups, over, keepdims=True)
    normal = emit("reshape", _standardize(emit, groups, mean, spread, epsilon), shape=shape)
    return _scale_and_shift(emit, emit.cast(normal, data.type.dtype), gamma, beta, channel)


@define("R.nn.attention", "R.nn.attention_bias")
def _attention(
    emit: Emitter,
    query: Node,
    key: Node,
    value: Node,
    bias: Node | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Node:
    expect(
        window_size is None or (causal_mask and window_size > 0),
        "A `window_size` is positive, and needs a `causal_mask`.",
    )
    expect(causal_mask in (None, "TopLeft", "BottomRight"), '`causal_mask` is "TopLeft" or "BottomRight".')
    expect(query.type.rank == key.type.rank == value.type.rank == 4, "Attention takes [batch, seq, heads, size].")
    (batch, rows, heads, depth), (_, columns, groups, _) = query.type.shape, key.type.shape
    fits = key.type.shape[:3] == value.type.shape[:3] == (batch, columns, groups) and groups and heads % groups == 0
    expect(fits, "Keys and values need the query's batch, one length, and heads that divide the query's.")
    if groups != heads:
        key, value = (emit("repeat", x, repeats=heads // groups, axis=2) for x in (key, value))
    expect(query.type.dtype == key.type.dtype == value.type.dtype, "Queries, keys and values need one element type.")
    query, key = emit.widened(query), emit.widened(key)
    scores = emit("matmul", permute_dims(emit, query, (0, 2, 1, 3)), permute_dims(emit, key, (0, 2, 3, 1)))
    scores = scaled(emit, scores, max(depth, 1) ** -0.5 if scale is None else scale)
    if bias:
        scores = emit("add", scores, emit.widened(bias))
        expect(scores.type.shape == (batch, heads, rows, columns), "`bias` must broadcast to the scores.")
    if causal_mask:
        hidden = full(emit, (rows, columns), array_of(-math.inf, query.type.dtype))
        offset = 0 if causal_mask == "TopLeft" else abs(columns - rows)
        scores = emit("add", scores, emit("triu", hidden, k=offset + 1))
        if window_size:
            scores = emit("add", scores, emit("tril", hidden, k=offset - min(window_size, rows + columns)))
    shares = emit.cast(emit("nn.softmax", scores, axis=-1), value.type.dtype)
    mixed = emit("matmul", shares, permute_dims(emit, value, (0, 2, 1, 3)))
    return permute_dims(emit, mixed, (0, 2, 1, 3))


def _relayout(emit: Emitter, x: Node, layout: str, wanted: str) -> Node:
    expect(sorted(layout) == sorted(wanted), f"The layouts `{layout[:20]}` and `{wanted[:20]}` name different axes.")
    expect(x.type.rank == len(layout), f"The layout `{layout}` does not fit a tensor of {x.type}.")
    return x if layout == wanted else permute_dims(emit, x, tuple(map(layout.index, wanted)))


def _define_windows(space: str) -> None:
    """Convolution and pooling over the spatial axes that `space` names."""
    rank, plain = len(space), f"NC{space}"

    def each(sizes: Integers) -> Integers:
        return sizes * rank if len(sizes) == 1 else sizes

    def window(strides: Integers, padding: Integers, dilation: Integers) -> dict[str, Integers]:
        ends = each(padding) * 2 if len(each(padding)) == rank else padding
        return {"strides": each(strides), "padding": ends, "dilation": each(dilation)}

    @define(f"R.nn.conv{rank}d")
    def conv(
        emit: Emitter,
        data: Node,
        weight: Node,
        strides: Integers = (1,),
        padding: Integers = (0,),
        dilation: Integers = (1,),
        groups: int = 1,
        data_layout: str = plain,
        kernel_layout: str = f"OI{space}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Node:
        data = emit.cast(_relayout(emit, data, data_layout, plain), out_dtype)
        weight = emit.cast(_relayout(emit, weight, kernel_layout, f"OI{space}"), out_dtype)
        result = emit("nn.conv", data, weight, **window(strides, padding, dilation), groups=groups)
        return _relayout(emit, result, plain, out_layout or data_layout)

    def define_pool(kind: str, counts_padding: bool) -> None:
        @define(f"R.nn.{kind}_pool{rank}d")
        def pool(
            emit: Emitter,
            data: Node,
            pool_size: Integers = (1,),
            strides: Integers = (1,),
            padding: Integers = (0,),
            dilation: Integers = (1,),
            ceil_mode: bool = False,
            count_include_pad: bool = counts_padding,
            layout: str = plain,
            out_layout: str | None = None,
        ) -> Node:
            shape = {"pool_size": each(pool_size), **window(strides, padding, dilation), "ceil_mode": ceil_mode}
            count = {"count_include_pad": count_include_pad} if kind == "avg" else {}
            result = emit(f"nn.{kind}_pool", _relayout(emit, data, layout, plain), **shape, **count)
            return _relayout(emit, result, plain, out_layout or layout)

    define_pool("max", False)
    define_pool("avg", rank != 2)  # TVM's defaults differ by rank

    @define(f"R.nn.adaptive_avg_pool{rank}d")
    def adaptive_pool(
        emit: Emitter,
        data: Node,
        output_size: Integers | None = None,
        layout: str = plain,
        out_layout: str | None = None,
    ) -> Node:
        data = _relayout(emit, data, layout, plain)
        extents = data.type.shape[2:]
        pairs = list(zip(extents, each(output_size or extents), strict=False))
        divides = len(each(output_size or extents)) == rank and all(n > 0 and size % n == 0 for size, n in pairs)
        expect(divides, f"Adaptive pooling is supported where `output_size` divides the data's {list(extents)}.")
        sizes = tuple(size // count for size, count in pairs)
        shape = window(sizes, (0,), (1,))
        result = emit("nn.avg_pool", data, pool_size=sizes, **shape, ceil_mode=False, count_include_pad=False)
        return _relayout(emit, result, plain, out_layout or layout)


for _space in ("W", "HW", "DHW"):
    _define_windows(_space)
