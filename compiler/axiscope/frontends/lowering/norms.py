"""The norms. A scale or a shift that is None is left out, and statistics are taken in float32 at least."""

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import along, filled, onto, reshaped, resized
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS, Shape
from axiscope.ops.registry import expect, normalize_axes, normalize_axis


def moments(emit: Emit, x: Node, axes: Shape, keepdims: bool = True) -> tuple[Node, Node]:
    """The mean, which always keeps its axes, and the variance."""
    mean = emit("mean", x, axis=axes, keepdims=True)
    return mean, emit("mean", emit("square", emit("subtract", x, mean)), axis=axes, keepdims=keepdims)


def standardized(emit: Emit, x: Node, axes: Shape, epsilon: float) -> Node:
    mean, variance = moments(emit, x, axes)
    return emit("multiply", emit("subtract", x, mean), emit("rsqrt", emit("add", variance, epsilon)))


def row_norm(
    emit: Emit, x: Node, scale: Node | None, shift: Node | None, axis: int, epsilon: float, *, centred: bool
) -> Node:
    """A layer norm or an RMS norm over the axes from `axis` on. The result has the widest of the operands' types."""
    dtypes = {each.type.dtype for each in (x, scale, shift) if each}
    expect(dtypes.issubset(FLOATS), "its inputs must be floating-point")
    dtype = dtypes.pop() if len(dtypes) == 1 else "float64" if "float64" in dtypes else "float32"
    x, scale, shift = emit.cast(x, dtype), scale and emit.cast(scale, dtype), shift and emit.cast(shift, dtype)
    axes = tuple(range(normalize_axis(axis, x.type.rank), x.type.rank))
    row = x.type.shape[axes[0] :]
    # The ops take parameters in the shape of a row. Any others are applied afterwards.
    fits = all(each.type.shape == row for each in (scale, shift) if each)
    parameters = [(fits and scale) or filled(emit, row, 1, dtype)]
    parameters += [(fits and shift) or filled(emit, row, 0, dtype)] if centred else []
    result = emit("nn.layer_norm" if centred else "nn.rms_norm", x, *parameters, axes=axes, epsilon=epsilon)
    result = onto(emit, "multiply", result, scale) if scale and not fits else result
    return onto(emit, "add", result, shift) if shift and not (fits and centred) else result


def batch_norm(
    emit: Emit,
    x: Node,
    scale: Node | None,
    shift: Node | None,
    mean: Node,
    variance: Node,
    epsilon: float,
    axis: int = 1,
) -> Node:
    """With given statistics. Each of the four has a value for each channel."""
    wide = emit.widened(x)

    def per_channel(vector: Node) -> Node:
        return along(emit, emit.cast(vector, wide.type.dtype), x, axis)

    spread = emit("sqrt", emit("add", per_channel(variance), epsilon))
    factor = emit("divide", per_channel(scale) if scale else 1, spread)
    scaled = emit("multiply", emit("subtract", wide, per_channel(mean)), factor)
    return emit.cast(emit("add", scaled, per_channel(shift)) if shift else scaled, x.type.dtype)


def batch_statistics(emit: Emit, x: Node, axis: int = 1) -> tuple[Node, Node]:
    """The mean and the biased variance of each channel, with which a batch norm trains."""
    axis = normalize_axis(axis, x.type.rank)
    others = tuple(other for other in range(x.type.rank) if other != axis)
    mean, variance = moments(emit, emit.widened(x), others, keepdims=False)
    return reshaped(emit, mean, variance.type.shape), variance


def instance_norm(
    emit: Emit, x: Node, scale: Node | None, shift: Node | None, epsilon: float, axis: int = 1, axes: Shape = ()
) -> Node:
    """Over `axes`, which by default are all but the batch and the channels."""
    normal = standardized(emit, emit.widened(x), axes or _space(x, axis), epsilon)
    return emit.cast(_affine(emit, normal, scale, shift, axis), x.type.dtype)


def group_norm(
    emit: Emit,
    x: Node,
    scale: Node | None,
    shift: Node | None,
    groups: int,
    epsilon: float,
    axis: int = 1,
    axes: Shape = (),
) -> Node:
    """Over each group of channels and `axes`. The scale and the shift have a value for each channel."""
    axis, shape = normalize_axis(axis, x.type.rank), x.type.shape
    expect(groups > 0 and shape[axis] % groups == 0, f"{shape[axis]} channels do not divide into {groups} groups")
    grouped = reshaped(emit, emit.widened(x), resized(shape, axis, groups, shape[axis] // groups))
    over = (axis + 1, *(other + (other >= axis) for other in normalize_axes(axes or _space(x, axis), len(shape))))
    normal = reshaped(emit, standardized(emit, grouped, over, epsilon), shape)
    return emit.cast(_affine(emit, normal, scale, shift, axis), x.type.dtype)


def _space(x: Node, channels: int) -> Shape:
    return tuple(axis for axis in range(1, x.type.rank) if axis != normalize_axis(channels, x.type.rank))


def _affine(emit: Emit, x: Node, scale: Node | None, shift: Node | None, axis: int) -> Node:
    for op, vector in ("multiply", scale), ("add", shift):
        x = emit(op, x, along(emit, emit.cast(vector, x.type.dtype), x, axis)) if vector else x
    return x


def log_sum_exp(emit: Emit, x: Node, axes: Shape, keepdims: bool) -> Node:
    wide = emit.widened(x)
    largest = emit("max", wide, axis=axes, keepdims=True)
    shift = emit("where", emit("less", emit("abs", largest), float("inf")), largest, 0)
    total = emit("log", emit("sum", emit("exp", emit("subtract", wide, shift)), axis=axes, keepdims=keepdims))
    return emit.cast(emit("add", total, reshaped(emit, shift, total.type.shape)), x.type.dtype)
