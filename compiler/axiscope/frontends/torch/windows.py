"""Converters for the ATen ops over images: convolutions, pools and resampling. The batch axis may be left out."""

import math
from collections.abc import Sequence
from typing import Any

from axiscope.frontends.lowering import pools
from axiscope.frontends.lowering.convolutions import conv_transpose
from axiscope.frontends.lowering.grids import Method, Outside, grid_sample
from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.resizing import Coordinates, Extent, Sampling, resize
from axiscope.frontends.lowering.scatters import scatter_nd
from axiscope.frontends.lowering.shapes import along, counting, filled, moved, permuted, reshaped
from axiscope.frontends.torch.calls import Call, converts, each_axis
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape
from axiscope.ops.registry import expect

Setting = int | Sequence[int]
_METHODS: tuple[Method, ...] = ("linear", "nearest", "cubic")  # by their numbers in ATen
_OUTSIDES: tuple[Outside, ...] = ("zeros", "border", "reflection")


def _for_each_rank(*patterns: str) -> list[str]:
    return [pattern.format(rank) for pattern in patterns for rank in (1, 2, 3)]


def _rank(call: Call) -> int:
    return int(next(filter(str.isdecimal, call.op)))


def _batched(call: Call, x: Node, rank: int) -> Node:
    return reshaped(call, x, (1, *x.type.shape)) if x.type.rank == rank + 1 else x


@converts(*_for_each_rank("conv{}d", "conv_transpose{}d"), "convolution")
def _convolution(
    call: Call,
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Setting = 1,
    padding: Setting | str = 0,
    dilation: Setting = 1,
    transposed: bool = False,
    output_padding: Setting = 0,
    groups: int = 1,
) -> Node:
    rank = weight.type.rank - 2
    x, weight, gaps = _batched(call, call.typed(x), rank), call.typed(weight), each_axis(dilation, rank)
    if isinstance(padding, str):
        totals = [gap * (size - 1) * (padding == "same") for gap, size in zip(gaps, weight.type.shape[2:], strict=True)]
        widths = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
    else:
        widths = each_axis(padding, rank) * 2
    window: dict[str, Any] = {"strides": each_axis(stride, rank), "padding": widths, "dilation": gaps, "groups": groups}
    if transposed or "transpose" in call.op:
        result = conv_transpose(call, x, weight, output_padding=each_axis(output_padding, rank), **window)
    else:
        result = call("nn.conv", x, weight, **window)
    return reshaped(call, call("add", result, along(call, call.typed(bias), result, 1)) if bias else result, call.shape)


def _window(rank: int, size: Setting, stride: Setting, padding: Setting, dilation: Setting) -> dict[str, Any]:
    return {
        "pool_size": each_axis(size, rank),
        "strides": each_axis(stride or size, rank),
        "padding": each_axis(padding, rank) * 2,
        "dilation": each_axis(dilation, rank),
    }


@converts(*_for_each_rank("max_pool{}d", "max_pool{}d_with_indices"))
def _max_pool(
    call: Call,
    x: Node,
    kernel_size: Setting,
    stride: Setting = (),
    padding: Setting = 0,
    dilation: Setting = 1,
    ceil_mode: bool = False,
) -> list[Node]:
    x, window = _batched(call, x, _rank(call)), _window(_rank(call), kernel_size, stride, padding, dilation)
    results = [call("nn.max_pool", x, **window, ceil_mode=ceil_mode)]
    results += [pools.max_pool_positions(call, x, results[0], **window)] if call.results[1:] else []
    return [reshaped(call, result, call.shape) for result in results]


@converts(*_for_each_rank("avg_pool{}d"))
def _average_pool(
    call: Call,
    x: Node,
    kernel_size: Setting,
    stride: Setting = (),
    padding: Setting = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    x, window = _batched(call, x, _rank(call)), _window(_rank(call), kernel_size, stride, padding, 1)
    if not divisor_override:
        return reshaped(
            call, call("nn.avg_pool", x, **window, ceil_mode=ceil_mode, count_include_pad=count_include_pad), call.shape
        )
    # With enough padding at the end, every window is whole.
    rank, starts = _rank(call), window["padding"][: _rank(call)]
    spans = zip(call.shape[-rank:], window["strides"], window["pool_size"], x.type.shape[2:], starts, strict=True)
    window["padding"] = (
        *starts,
        *(max((count - 1) * step + size - own - start, 0) for count, step, size, own, start in spans),
    )
    mean = call("nn.avg_pool", call.widened(x), **window, ceil_mode=False, count_include_pad=True)
    return reshaped(call, call("multiply", mean, math.prod(window["pool_size"]) / divisor_override), call.shape)


@converts(*_for_each_rank("adaptive_avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d"))
def _adaptive_pool(call: Call, x: Node, output_size: Setting) -> Node:
    pool, rank = pools.adaptive_max_pool if "max" in call.op else pools.adaptive_avg_pool, _rank(call)
    if "avg" in call.op and set(call.shape[-rank:]) == {1}:
        return call("mean", x, axis=tuple(range(-rank, 0)), keepdims=True)
    return reshaped(call, pool(call, _batched(call, x, rank), call.shape[-rank:]), call.shape)


@converts(
    *_for_each_rank("upsample_nearest{}d", "_upsample_nearest_exact{}d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
)
def _resize(
    call: Call,
    x: Node,
    output_size: Sequence[int] | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    **scales: float | None,
) -> Node:
    is_smoothed, rank = call.op.endswith("_aa"), _rank(call)
    expect(not (is_smoothed and align_corners), "`antialias` with `align_corners` is not supported")
    if "nearest" in call.op:
        sampling = Sampling("nearest", "tf_half_pixel_for_nn" if "exact" in call.op else "asymmetric", "floor")
    else:
        coordinates: Coordinates = "align_corners" if align_corners else "half_pixel"
        sampling = Sampling("cubic" if "cubic" in call.op else "linear", coordinates)
        if is_smoothed:
            sampling = sampling._replace(cubic_coefficient=-0.5, antialias=True, exclude_outside=True)
    named = [scales.get("scales") or scales.get(f"scales_{axis}") for axis in "dhw"[-rank:]]
    extents = {axis: Extent(call.shape[axis], factor) for axis, factor in enumerate(scale_factors or named, 2)}
    return resize(call, x, extents, sampling)


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def _sample(call: Call, x: Node, grid: Node, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Node:
    return grid_sample(
        call, x, grid, _METHODS[interpolation_mode], _OUTSIDES[padding_mode], align_corners=align_corners
    )


def _patches(
    call: Call, space: Shape, kernel_size: Setting, dilation: Setting, padding: Setting, stride: Setting
) -> list[Node]:
    """For the rows and the columns of a padded image, which of them each tap of each window meets."""
    settings = (each_axis(each, 2) for each in (kernel_size, dilation, padding, stride))
    places = []
    for extent, size, gap, width, step in zip(space, *settings, strict=True):
        count = (extent + 2 * width - gap * (size - 1) - 1) // step + 1
        places.append(
            call("add", call("multiply", counting(call, size, 1), gap), call("multiply", counting(call, count), step))
        )
    return places


@converts("im2col")
def _image_to_columns(call: Call, x: Node, **window: Setting) -> Node:
    x = _batched(call, x, 2)
    rows, columns = _patches(call, x.type.shape[2:], **window)
    x = pad(call, x, {axis: (width, width) for axis, width in enumerate(each_axis(window["padding"], 2), 2)})
    patches = call("take", call("take", x, columns, axis=3), rows, axis=2)
    return reshaped(call, permuted(call, patches, (0, 1, 2, 4, 3, 5)), call.shape)


@converts("col2im")
def _columns_to_image(call: Call, x: Node, output_size: Setting, **window: Setting) -> Node:
    *outer, height, width = call.shape
    rows, columns = _patches(call, (height, width), **window)
    x = reshaped(call, x, (math.prod(outer), rows.type.shape[0], columns.type.shape[0], rows.type.shape[1], -1))
    x, widths = permuted(call, x, (1, 3, 2, 4, 0)), each_axis(window["padding"], 2)
    for places, size, border in zip((rows, columns), (height, width), widths, strict=True):
        zeros = filled(call, (size + 2 * border, *x.type.shape[2:]), 0, call.dtype)
        summed = scatter_nd(call, zeros, reshaped(call, places, (*places.type.shape, 1)), x, "add")
        x = moved(call, pad(call, summed, {0: (-border, -border)}), 0, -1)
    return reshaped(call, x, call.shape)
