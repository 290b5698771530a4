"""Padding, with a constant or with a tensor's own elements."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import broadcast, expect_small_table, filled, joined, reshaped, resized, sliced
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

Mode = Literal["constant", "reflect", "edge", "wrap"]


def pad(
    emit: Emit, x: Node, widths: Mapping[int, tuple[int, int]], mode: Mode = "constant", value: Node | float = 0
) -> Node:
    """`widths` says what goes before and after each axis. A negative width removes elements. The modes are NumPy's."""
    for axis, (before, after) in widths.items():
        size = x.type.shape[axis]
        start, stop = max(-before, 0), size + min(after, 0)
        expect(start <= stop or (mode == "constant" and before + size + after >= 0), "it removes more than there is")
        if start > stop:
            before, after = before + size + after, 0
        x = sliced(emit, x, {axis: slice(start, max(start, stop))})
        before, after, size = max(before, 0), max(after, 0), x.type.shape[axis]
        expect(size or mode == "constant" or not before + after, "an empty axis has nothing to pad with")
        if mode in ("reflect", "wrap") and max(before, after) > max(size - (mode == "reflect"), 0):
            expect_small_table(before + size + after)
            x = emit("take", x, emit.constant(np.pad(np.arange(size), (before, after), mode)), axis=axis)
        else:
            head = [_border(emit, x, axis, mode, before, False, value)] if before else []
            tail = [_border(emit, x, axis, mode, after, True, value)] if after else []
            x = joined(emit, [*head, x, *tail], axis)
    return x


def _border(emit: Emit, x: Node, axis: int, mode: Mode, width: int, at_end: bool, value: Node | float) -> Node:
    shape = resized(x.type.shape, axis, width)
    if mode == "constant" and isinstance(value, Node):
        return broadcast(emit, reshaped(emit, value, ()), shape)
    if mode == "constant" and not isinstance(value, Node):
        return filled(emit, shape, value, x.type.dtype)
    if mode == "edge":
        return broadcast(emit, sliced(emit, x, {axis: slice(-1, None) if at_end else slice(1)}), shape)
    if mode == "wrap":
        return sliced(emit, x, {axis: slice(width) if at_end else slice(-width, None)})
    return sliced(emit, x, {axis: slice(-2, -2 - width, -1) if at_end else slice(width, 0, -1)})
