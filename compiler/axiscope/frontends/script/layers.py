"""The operators under `R.nn` that slide no window, and quantisation."""

import math

from axiscope.frontends.lowering import activations, norms
from axiscope.frontends.lowering.activations import scaled
from axiscope.frontends.lowering.padding import Mode, pad
from axiscope.frontends.lowering.quantization import dequantize, quantize, spread
from axiscope.frontends.lowering.shapes import along, depth_to_space, reshaped
from axiscope.frontends.script.emitter import Emitter, array_of
from axiscope.frontends.script.operators import clip, full, permute_dims
from axiscope.frontends.script.signatures import Integers, Table, Tensors
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

LAYERS = Table()
define = LAYERS.define
_PADDINGS: dict[str, Mode] = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@define("R.nn.softmax")
def _softmax(emit: Emitter, data: Node, axis: int = -1) -> Node:
    return emit("nn.softmax", data, axis=axis)


@define("R.nn.log_softmax")
def _log_softmax(emit: Emitter, data: Node, axis: int = -1) -> Node:
    return emit("nn.log_softmax", data, axis=axis)


@define("R.nn.leakyrelu")
def _leakyrelu(emit: Emitter, data: Node, alpha: float = 0.01) -> Node:
    return activations.leaky_relu(emit, data, alpha)


@define("R.nn.prelu")
def _prelu(emit: Emitter, data: Node, alpha: Node, axis: int = 1) -> Node:
    return activations.leaky_relu(emit, data, alpha if alpha.type.size == 1 else along(emit, alpha, data, axis))


@define("R.nn.dropout")
def _dropout(emit: Emitter, data: Node, rate: float = 0.5) -> Tensors:
    """TVM drops nothing, and gives a mask of ones."""
    return data, full(emit, data.type.shape, 1, data.type.dtype)


@define("R.nn.selu")
def _selu(emit: Emitter, data: Node) -> Node:
    return activations.elu(emit, data, activations.SELU_ALPHA, activations.SELU_SCALE)


@define("R.nn.relu6")
def _relu6(emit: Emitter, data: Node) -> Node:
    return clip(emit, data, 0, 6)


@define("R.nn.softplus")
def _softplus(emit: Emitter, data: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    return activations.softplus(emit, data, beta, threshold)


@define("R.nn.batch_flatten")
def _batch_flatten(emit: Emitter, data: Node) -> Node:
    return emit("reshape", data, shape=(*data.type.shape[:1], math.prod(data.type.shape[1:])))


@define("R.nn.pad")
def _pad(emit: Emitter, data: Node, pad_width: Integers, pad_mode: str = "constant", pad_value: float = 0.0) -> Node:
    expect(pad_mode in _PADDINGS, f"`pad_mode` is one of {', '.join(_PADDINGS)}.")
    expect(len(pad_width) == 2 * data.type.rank, "`pad_width` needs a start and an end for each axis.")
    widths = dict(enumerate(zip(pad_width[::2], pad_width[1::2], strict=True)))
    return pad(emit, data, widths, _PADDINGS[pad_mode], pad_value)


@define("R.nn.pixel_shuffle")
def _pixel_shuffle(emit: Emitter, data: Node, upscale_factor: int) -> Node:
    outer, image = data.type.shape[:-3], data.type.shape[-3:]
    images = depth_to_space(emit, reshaped(emit, data, (math.prod(outer), *image)), upscale_factor, channels_first=True)
    return reshaped(emit, images, (*outer, *images.type.shape[1:]))


@define("R.quantize")
def _quantize(
    emit: Emitter, data: Node, scale: Node, zero_point: Node, axis: int = -1, out_dtype: str = "int8"
) -> Node:
    return quantize(emit, data, spread(emit, scale, data, axis), spread(emit, zero_point, data, axis), out_dtype)


@define("R.dequantize")
def _dequantize(
    emit: Emitter, data: Node, scale: Node, zero_point: Node, axis: int = -1, out_dtype: str = "float32"
) -> Node:
    return dequantize(emit, data, spread(emit, scale, data, axis), spread(emit, zero_point, data, axis), out_dtype)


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
    momentum: float = 0.1,
    training: bool = True,
) -> Tensors:
    _require_affine(center, scale)
    if not training:
        return (
            norms.batch_norm(emit, data, gamma, beta, moving_mean, moving_var, epsilon, axis),
            moving_mean,
            moving_var,
        )
    now = norms.batch_statistics(emit, data, axis)
    moving = (
        emit("add", scaled(emit, old, 1 - momentum), scaled(emit, emit.cast(new, old.type.dtype), momentum))
        for old, new in zip((moving_mean, moving_var), now, strict=True)
    )
    return norms.batch_norm(emit, data, gamma, beta, *now, epsilon, axis), *moving


@define("R.nn.instance_norm")
def _instance_norm(
    emit: Emitter,
    data: Node,
    gamma: Node,
    beta: Node,
    channel_axis: int,
    axes: Integers,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Node:
    _require_affine(center, scale)
    expect(axes, "`axes` must not be empty.")
    return norms.instance_norm(emit, data, gamma, beta, epsilon, channel_axis, axes)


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
    expect(axes or data.type.rank == 2, "`axes` must not be empty.")
    return norms.group_norm(emit, data, gamma, beta, num_groups, epsilon, channel_axis, axes)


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
    scores = emit("multiply", scores, max(depth, 1) ** -0.5 if scale is None else scale)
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
