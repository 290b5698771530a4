"""References for convolution and pooling."""

import math
from collections.abc import Iterator

import numpy as np

from axiscope.ir.types import Array, Shape
from axiscope.ops.reference.scalars import combine


def _padded(data: Array, padding: Shape, fill: float | Array) -> Array:
    rank = data.ndim - 2
    return np.pad(data, [(0, 0), (0, 0), *zip(padding[:rank], padding[rank:], strict=True)], constant_values=fill)


def _counts(data: Array, size: Shape, strides: Shape, padding: Shape, dilation: Shape, ceil_mode: bool) -> Shape:
    """How many windows there are along each spatial axis, by PyTorch's formula."""
    counts = []
    for axis, extent in enumerate(data.shape[2:]):
        start, end = padding[axis], padding[len(size) + axis]
        steps = (extent + start + end - dilation[axis] * (size[axis] - 1) - 1) / strides[axis]
        rounds_up = ceil_mode and math.ceil(steps) * strides[axis] < extent + start
        counts.append(1 + (math.ceil(steps) if rounds_up else math.floor(steps)))
    return tuple(counts)


def _taps(padded: Array, counts: Shape, size: Shape, strides: Shape, dilation: Shape) -> Iterator[Array]:
    """For each place in the window, in row-major order, what all the windows see there."""
    for tap in np.ndindex(*size):
        steps = zip(tap, dilation, counts, strides, strict=True)
        slices = [slice(place * gap, place * gap + count * step, step) for place, gap, count, step in steps]
        yield padded[:, :, *slices]


def conv(data: Array, weight: Array, *, strides: Shape, padding: Shape, dilation: Shape, groups: int) -> Array:
    batch, (filters, depth), size = len(data), weight.shape[:2], weight.shape[2:]
    counts = _counts(data, size, strides, padding, dilation, ceil_mode=False)
    kernel = weight.reshape(groups, filters // groups, depth, math.prod(size))
    total = np.zeros((batch, groups, filters // groups, math.prod(counts)), data.dtype)
    for place, seen in enumerate(_taps(_padded(data, padding, 0), counts, size, strides, dilation)):
        total += np.ascontiguousarray(kernel[..., place]) @ seen.reshape(batch, groups, depth, math.prod(counts))
    return total.reshape(batch, filters, *counts)


def _pool(combiner: str, padded: Array, counts: Shape, size: Shape, strides: Shape, dilation: Shape) -> Array:
    neutral = combine(combiner, np.empty(0, padded.dtype), (0,))
    overhung = _padded(padded, (0,) * len(size) + strides, neutral)
    total = neutral
    for seen in _taps(overhung, counts, size, strides, dilation):
        total = getattr(np, combiner)(total, seen)
    return total


def max_pool(
    data: Array, *, pool_size: Shape, strides: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> Array:
    counts = _counts(data, pool_size, strides, padding, dilation, ceil_mode)
    lowest = combine("maximum", np.empty(0, data.dtype), (0,))
    return _pool("maximum", _padded(data, padding, lowest), counts, pool_size, strides, dilation)


def avg_pool(
    data: Array,
    *,
    pool_size: Shape,
    strides: Shape,
    padding: Shape,
    dilation: Shape,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Array:
    window = (_counts(data, pool_size, strides, padding, dilation, ceil_mode), pool_size, strides, dilation)
    counted = _padded(np.ones((1, 1, *data.shape[2:]), data.dtype), padding, count_include_pad)
    return np.asarray(_pool("add", _padded(data, padding, 0), *window) / _pool("add", counted, *window))
