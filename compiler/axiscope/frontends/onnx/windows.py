"""Converters for the ONNX ops that slide a window or resample: convolutions, pools, `Resize` and `GridSample`."""

import math
from typing import Any, get_args

import numpy as np

from axiscope.frontends.lowering.convolutions import conv_transpose
from axiscope.frontends.lowering.grids import grid_sample
from axiscope.frontends.lowering.pools import max_pool_positions
from axiscope.frontends.lowering.resizing import Coordinates, Extent, Sampling, resize
from axiscope.frontends.lowering.scatters import scatter_elements
from axiscope.frontends.lowering.shapes import along, counting, filled, reshaped, sliced
from axiscope.frontends.onnx.calls import NodeCall, converts, support
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape, strides_of
from axiscope.ops.registry import expect, normalize_axes


def _window(call: NodeCall, x: Node, size: Shape, ceil_mode: bool = False) -> dict[str, Any]:
    """The strides, padding and dilation of a window of this size."""
    space = x.type.shape[2:]
    strides, dilation = (call.attribute(name, (1,) * len(space)) for name in ("strides", "dilations"))
    padding = call.attribute("pads", (0,) * 2 * len(space))
    mode = call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    expect(mode == "NOTSET" or not any(padding), "it has both `auto_pad` and `pads`")
    expect(mode != "VALID" or not ceil_mode, "`ceil_mode` with `auto_pad` = 'VALID' is not supported")
    if mode.startswith("SAME") and all(strides):
        axes = zip(space, size, strides, dilation, strict=False)
        totals = [max((taps - 1) * gap - (extent - 1) % stride, 0) for extent, taps, stride, gap in axes]
        less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
        padding = (*less, *more) if mode == "SAME_UPPER" else (*more, *less)
    return {"strides": strides, "padding": padding, "dilation": dilation}


def convolved(call: NodeCall, data: Node, weight: Node, bias: Node | None) -> Node:
    window = _window(call, data, call.choice("kernel_shape", weight.type.shape[2:]))
    result = call("nn.conv", data, weight, **window, groups=call.attribute("group", 1))
    return result if bias is None else call("add", result, along(call, bias, result, 1))


@converts("Conv")
def _conv(call: NodeCall) -> Node:
    return convolved(call, call.inputs[0], call.inputs[1], call.optional(2))


@converts("ConvTranspose")
def _conv_transpose(call: NodeCall) -> Node:
    data, weight, bias = *call.inputs[:2], call.optional(2)
    space, size = data.type.shape[2:], call.choice("kernel_shape", weight.type.shape[2:])
    strides, dilation = (call.attribute(name, (1,) * len(space)) for name in ("strides", "dilations"))
    extra, padding = call.attribute("output_padding", (0,) * len(space)), call.attribute("pads", (0, 0) * len(space))
    mode, wanted = (
        call.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
        call.attribute("output_shape"),
    )
    expect(mode == "NOTSET" or not any(padding), "it has both `auto_pad` and `pads`")
    if wanted or mode.startswith("SAME"):
        wanted = wanted[-len(space) :] if wanted else tuple(map(int.__mul__, space, strides))
        axes = zip(space, size, strides, dilation, extra, wanted, strict=False)
        totals = [(n - 1) * stride + (taps - 1) * gap + 1 + more - goal for n, taps, stride, gap, more, goal in axes]
        # A result that is larger than the window reaches has its zeros at the end.
        starts = [max(total // 2 if mode == "SAME_UPPER" else total - total // 2, 0) for total in totals]
        padding = (*starts, *map(int.__sub__, totals, starts))
    window = {"strides": strides, "padding": padding, "output_padding": extra, "dilation": dilation}
    result = conv_transpose(call, data, weight, **window, groups=call.attribute("group", 1))
    return result if bias is None else call("add", result, along(call, bias, result, 1))


@converts("AveragePool")
def _average_pool(call: NodeCall) -> Node:
    return average_pool(call, call.inputs[0])


def average_pool(call: NodeCall, x: Node) -> Node:
    size, ceil_mode, counts_padding = (
        call.attribute("kernel_shape", ()),
        call.flag("ceil_mode"),
        call.flag("count_include_pad"),
    )
    window = {"pool_size": size, **_window(call, x, size, ceil_mode), "ceil_mode": ceil_mode}
    # ONNX's reference counts what hangs over the end, and ONNX Runtime does not. Without dilation, PyTorch decides.
    disputed = counts_padding and ceil_mode and max(window["dilation"], default=1) > 1
    expect(not disputed, "runtimes disagree on `ceil_mode` with `count_include_pad` and `dilations`")
    return call("nn.avg_pool", x, **window, count_include_pad=counts_padding)


@converts("MaxPool")
def _max_pool(call: NodeCall) -> list[Node]:
    x, size, ceil_mode = call.inputs[0], call.attribute("kernel_shape"), call.flag("ceil_mode")
    window, by_columns = {"pool_size": size, **_window(call, x, size, ceil_mode)}, call.flag("storage_order")
    pooled = call("nn.max_pool", x, **window, ceil_mode=ceil_mode)
    if 1 not in call.wanted:
        return [pooled]
    (batch, channels, *space), found = x.type.shape, max_pool_positions(call, x, pooled, **window)
    starts = reshaped(call, counting(call, batch * channels), (batch, channels, *(1,) * len(space)))
    positions = call("multiply", starts, math.prod(space))
    for axis, stride in enumerate(strides_of(tuple(space)) if by_columns else ()):
        place = call("floor_mod", call("floor_divide", found, stride), space[axis])
        positions = call("add", positions, call("multiply", place, math.prod(space[:axis])))
    return [pooled, positions if by_columns else call("add", positions, found)]


@converts("MaxUnpool")
def _max_unpool(call: NodeCall) -> Node:
    x, positions, size = *call.inputs[:2], call.attribute("kernel_shape")
    strides, padding = call.attribute("strides", (1,) * len(size)), call.attribute("pads", (0, 0) * len(size))
    expect(x.type.rank - 2 == len(size) == len(strides) == len(padding) / 2, "the window has the wrong rank")
    axes = zip(x.type.shape[2:], size, strides, padding, padding[len(size) :], strict=False)
    shape = (
        *x.type.shape[:2],
        *((count - 1) * stride + taps - start - end for count, taps, stride, start, end in axes),
    )
    support(call.integers(2, "output_shape") in (None, shape), "runtimes disagree on an `output_shape` that is larger")
    flat = (reshaped(call, each, (each.type.size,)) for each in (filled(call, shape, 0, x.type.dtype), positions, x))
    return reshaped(call, scatter_elements(call, next(flat), next(flat), next(flat), 0), shape)


@converts("LpPool", "GlobalLpPool")
def _lp_pool(call: NodeCall) -> Node:
    x, power = call.widened(call.inputs[0]), call.attribute("p", 2)
    expect(power > 0, "its `p` must be positive")
    terms = call("square", x) if power == 2 else call("power", call("abs", x), power)
    if call.op_type == "LpPool":
        size, ceil_mode = call.attribute("kernel_shape"), call.flag("ceil_mode")
        window = _window(call, x, size, ceil_mode)
        counts = call("nn.max_pool", x, pool_size=size, **window, ceil_mode=ceil_mode).type.shape[2:]
        # With room at the end for a window that hangs over, each mean is of a whole window.
        ends = tuple(map(int.__add__, window["padding"][len(size) :], window["strides"]))
        window["padding"] = window["padding"][: len(size)] + ends
        means = call("nn.avg_pool", terms, pool_size=size, **window, ceil_mode=False, count_include_pad=True)
        total = call("multiply", sliced(call, means, dict(enumerate(map(slice, counts), 2))), math.prod(size))
    else:
        total = call("sum", terms, axis=tuple(range(2, x.type.rank)), keepdims=True)
    return call.cast(call("power", total, 1 / power), call.inputs[0].type.dtype)


@converts("GlobalMaxPool", "GlobalAveragePool")
def _global_pool(call: NodeCall) -> Node:
    op, x = "max" if call.op_type == "GlobalMaxPool" else "mean", call.inputs[0]
    return call(op, x, axis=tuple(range(2, x.type.rank)), keepdims=True)


@converts("Resize", "Upsample")
def _resize(call: NodeCall) -> Node:
    x, method = call.inputs[0], call.choice("mode", "nearest", "linear", "cubic")
    sampling = Sampling(
        method,
        call.choice("coordinate_transformation_mode", *get_args(Coordinates)),
        call.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        call.attribute("cubic_coeff_a", -0.75),
        call.flag("antialias"),
        call.flag("exclude_outside"),
        call.attribute("extrapolation_value", 0.0),
    )
    if call.opset < 11:  # ONNX Runtime's meaning, since the standard then left it open
        sampling = sampling._replace(coordinates="asymmetric", rounding="floor")
    axes = normalize_axes(call.attribute("axes", range(x.type.rank)), x.type.rank)
    sizes, scales = _new_sizes(call, [x.type.shape[axis] for axis in axes], sampling)
    region = np.repeat([0, 1], len(axes))
    if sampling.coordinates == "tf_crop_and_resize" and (given := call.known(1, "roi")) is not None and given.size:
        region = given
    expect(region.shape == (2 * len(axes),), "its `roi` needs a start and an end for each axis")
    regions = map(tuple, region.astype("float64").reshape(2, -1).T.tolist())
    extents = dict(zip(axes, map(Extent, sizes, scales, regions), strict=True))
    support(call.opset >= 11 or method != "nearest" or min(scales, default=1) >= 1, "it cannot shrink before opset 11")
    changing = {axis: extent for axis, extent in extents.items() if extent != Extent(x.type.shape[axis], 1)}
    return resize(call, x, changing, sampling)


def _new_sizes(call: NodeCall, old: list[int], sampling: Sampling) -> tuple[Shape, list[float]]:
    """With their scales. Either input may be empty instead of left out."""
    sizes, given = call.integers(3, "sizes"), call.known(2 if call.opset >= 11 else 1, "scales")
    scales: list[float] = list(call.attribute("scales", ())) if given is None else given.ravel().tolist()
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    expect(bool(sizes) != bool(scales) and len(sizes or scales) == len(old), "it needs a size or a scale for each axis")
    expect(all(0 < each < 2**48 for each in sizes or scales), "its sizes and scales must be positive")
    if sizes:
        scales = [new / size if size else 1 for new, size in zip(sizes, old, strict=True)]
        if policy == "stretch":
            return sizes, scales
        scale = min(scales) if policy == "not_larger" else max(scales)
        return tuple(int(scale * size + 0.5) for size in old), [scale] * len(old)
    exact = [float(np.float32(scale) * np.float32(size)) for scale, size in zip(scales, old, strict=True)]
    disputed = sampling.coordinates == "align_corners" and any(size % 1 for size in exact)
    support(not disputed, "runtimes disagree on `align_corners` with a scale that gives no whole size")
    return tuple(map(int, exact)), scales


@converts("GridSample")
def _grid_sample(call: NodeCall) -> Node:
    (x, grid), outside = call.inputs, call.choice("padding_mode", "zeros", "border", "reflection")
    method = call.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic").removeprefix("bi")
    return grid_sample(call, x, grid, method, outside, align_corners=call.flag("align_corners"))
