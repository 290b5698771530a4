"""Transposed convolution, as an ordinary one."""

import math

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.shapes import flipped, permuted, reshaped, resized, sliced
from axiscope.ir.cut import ceil_divide
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape
from axiscope.ops.registry import expect


def conv_transpose(
    emit: Emit,
    data: Node,
    weight: Node,
    *,
    strides: Shape,
    padding: Shape,
    output_padding: Shape,
    dilation: Shape,
    groups: int,
) -> Node:
    """`weight` is `[channels, filters / groups, *window]`. `padding` lists the starts and then the ends to remove.

    With a stride of 2, the even results meet only the even taps, and the odd ones the odd taps. Each such phase is a
    filter of its own in one convolution, whose results are then interleaved. So no zero is multiplied.
    """
    rank = data.type.rank - 2
    expect(rank > 0 and weight.type.rank == rank + 2, "data and weight need the same rank, 3 or more")
    expect(rank == len(strides) == len(dilation) == len(output_padding), "the window has the wrong rank")
    expect(len(padding) == 2 * rank, "its padding needs a start and an end for each axis")
    (batch, channels, *space), (depth, filters, *window) = data.type.shape, weight.type.shape
    expect(min(*window, *strides, *dilation, *space) > 0, "sizes, strides and dilations must be positive")
    expect(groups > 0 and depth == channels and depth % groups == 0, f"the channels do not divide into {groups} groups")
    for axis, gap in enumerate(dilation, 2):
        weight = _spread(emit, weight, axis, gap)
    reaches = weight.type.shape[2:]
    taps = [ceil_divide(reach, stride) for reach, stride in zip(reaches, strides, strict=True)]
    weight = pad(emit, weight, {2 + at: (0, taps[at] * strides[at] - reaches[at]) for at in range(rank)})
    by_phase = [size for pair in zip(taps, strides, strict=True) for size in pair]
    weight = reshaped(emit, weight, (groups, depth // groups, filters, *by_phase))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 3 + 2 * rank, 2)
    weight = permuted(emit, flipped(emit, weight, tap_axes), (0, 2, *phase_axes, 1, *tap_axes))
    weight = reshaped(emit, weight, (groups * filters * math.prod(strides), depth // groups, *taps))
    ones, full = (1,) * rank, tuple(count - 1 for count in taps) * 2
    phases = emit("nn.conv", data, weight, strides=ones, padding=full, dilation=ones, groups=groups)

    counts = phases.type.shape[2:]
    result = reshaped(emit, phases, (batch, groups * filters, *strides, *counts))
    result = permuted(emit, result, (0, 1, *(axis for at in range(2, 2 + rank) for axis in (at + rank, at))))
    result = reshaped(emit, result, (batch, groups * filters, *map(int.__mul__, counts, strides)))
    widths = {}
    for at in range(rank):
        end = (space[at] - 1) * strides[at] + reaches[at] + output_padding[at] - padding[rank + at]
        expect(end > padding[at], "its padding leaves no result")
        widths[2 + at] = -padding[at], end - result.type.shape[2 + at]
    return pad(emit, result, widths)


def _spread(emit: Emit, weight: Node, axis: int, gap: int) -> Node:
    """A dilated window, with its zeros written out."""
    shape, size = weight.type.shape, weight.type.shape[axis]
    if gap == 1 or size == 1:
        return weight
    spaced = pad(emit, reshaped(emit, weight, resized(shape, axis, size, 1)), {axis + 1: (0, gap - 1)})
    return sliced(emit, reshaped(emit, spaced, resized(shape, axis, size * gap)), {axis: slice((size - 1) * gap + 1)})
