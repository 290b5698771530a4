"""Relax's convolutions, pools and image operators, in any order of their axes."""

from typing import Any, get_args

from axiscope.frontends.lowering.convolutions import conv_transpose
from axiscope.frontends.lowering.grids import Outside, grid_sample
from axiscope.frontends.lowering.pools import adaptive_avg_pool
from axiscope.frontends.lowering.resizing import Coordinates, Extent, Rounding, Sampling, resize
from axiscope.frontends.script.emitter import Emitter
from axiscope.frontends.script.operators import permute_dims
from axiscope.frontends.script.signatures import Integers, Table, as_tuple, convert
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

WINDOWS = Table()
define = WINDOWS.define


def _one_of(value: str, name: str, *choices: str) -> Any:
    expect(value in choices, f"`{name}` is one of {', '.join(choices)}.")
    return value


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

    @define(f"R.nn.conv{rank}d_transpose")
    def transposed(
        emit: Emitter,
        data: Node,
        weight: Node,
        strides: Integers = (1,),
        padding: Integers = (0,),
        output_padding: Integers = (0,),
        dilation: Integers = (1,),
        groups: int = 1,
        data_layout: str = plain,
        kernel_layout: str = f"IO{space}",
        out_layout: str | None = None,
        out_dtype: str | None = None,
    ) -> Node:
        data = emit.cast(_relayout(emit, data, data_layout, plain), out_dtype)
        weight = emit.cast(_relayout(emit, weight, kernel_layout, f"IO{space}"), out_dtype)
        shape = window(strides, padding, dilation)
        result = conv_transpose(emit, data, weight, **shape, output_padding=each(output_padding), groups=groups)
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
        result = adaptive_avg_pool(emit, data, each(output_size or data.type.shape[2:]))
        return _relayout(emit, result, plain, out_layout or layout)


def _define_resize(space: str) -> None:
    rank = len(space)

    @define(f"R.image.resize{rank}d")
    def resized(
        emit: Emitter,
        data: Node,
        size: Integers,
        roi: Any = None,
        layout: str = f"NC{space}",
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "round" if rank == 2 else "",
        cubic_alpha: float = -0.75,
        cubic_exclude: bool = False,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Node:
        fits = sorted(layout) == sorted(f"NC{space}") and data.type.rank == len(layout)
        expect(fits and len(size) in (1, rank), f"The layout `{layout[:20]}` or the size does not fit {data.type}.")
        coordinates = _one_of(coordinate_transformation_mode, "coordinate_transformation_mode", *get_args(Coordinates))
        rounding = rounding_method or ("round" if coordinates == "align_corners" else "floor")
        sampling = Sampling(
            _one_of(method, "method", "nearest_neighbor", "linear", "cubic").removesuffix("_neighbor"),
            coordinates,
            _one_of(rounding, "rounding_method", *get_args(Rounding)),
            cubic_alpha,
            exclude_outside=cubic_exclude and method == "cubic",
            extrapolation=extrapolation_value,
            slack={"floor": 1e-5, "ceil": -1e-5}.get(rounding, 0),
            multiplies=True,
        )
        ends = [convert(end, [float], "`roi`") for end in as_tuple(0.0 if roi is None else roi)]
        ends = ends * 2 * rank if len(ends) == 1 else ends
        expect(len(ends) == 2 * rank, "`roi` needs a start and an end for each axis.")
        regions = zip(ends, ends[rank:], strict=False)
        extents = (Extent(count, None, region) for count, region in zip(size * rank, regions, strict=False))
        data = data if method == "nearest_neighbor" else emit.cast(data, out_dtype)
        result = resize(emit, data, dict(zip(map(layout.index, space), extents, strict=True)), sampling)
        return emit.cast(result, out_dtype)


@define("R.image.grid_sample")
def _grid_sample(
    emit: Emitter,
    data: Node,
    grid: Node,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Node:
    """TVM's grid has its coordinates on axis 1."""
    _one_of(layout, "layout", "NCHW", "NCDHW")
    kind = _one_of(method, "method", "nearest", "bilinear", "bicubic").removeprefix("bi")
    points = permute_dims(emit, grid, (0, *range(2, grid.type.rank), 1))
    outside = _one_of(padding_mode, "padding_mode", *get_args(Outside))
    return grid_sample(emit, data, points, kind, outside, align_corners=align_corners)


for _space in ("W", "HW", "DHW"):
    _define_windows(_space)
_define_resize("HW")
_define_resize("DHW")
