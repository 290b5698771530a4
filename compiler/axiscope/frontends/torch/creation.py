"""Converters for the ATen ops that make a tensor, copy it or change its type."""

from typing import Any

import numpy as np

from axiscope.frontends.lowering.shapes import broadcast, counting, expect_small_table, filled, one_hot
from axiscope.frontends.torch.calls import Call, Operand, converts
from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, FLOATS

_FILLS = {"zeros": 0, "ones": 1, "empty": 0}
_FILLS = {spelling.format(name): value for name, value in _FILLS.items() for spelling in ("{}", "{}_like", "new_{}")}
_FILLS |= dict.fromkeys(("zero", "empty_strided", "new_empty_strided", "empty_permuted"), 0)


@converts(*_FILLS)
def _plain(call: Call, **shape: Any) -> Node:
    return filled(call, call.shape, _FILLS[call.op], call.dtype)


@converts("full", "full_like", "new_full")
def _full(call: Call, fill_value: float, x: Node | None = None, size: Any = None) -> Node:
    return filled(call, call.shape, call.typed(fill_value).attributes["value"].item(), call.dtype)


@converts("scalar_tensor")
def _scalar(call: Call, s: float) -> Node:
    return call.typed(s)


@converts("fill")
def _fill(call: Call, x: Node, value: Operand) -> Node:
    return broadcast(call, call.typed(value), call.shape)


@converts("copy")
def _copy(call: Call, x: Node, src: Operand) -> Node:
    return broadcast(call, call.typed(src), call.shape)


@converts("arange")
def _range(call: Call, end: float, start: float = 0, step: float = 1) -> Node:
    start, step = (each if call.dtype in FLOATS else int(each) for each in (start, step))
    return call("arange", start=start, step=step, count=call.shape[0], dtype=call.dtype)


@converts("linspace.default")
def _evenly_spaced(call: Call, start: float, end: float, steps: int) -> Node:
    expect_small_table(steps)
    return call.constant(np.linspace(start, end, steps).astype(DTYPES[call.dtype]))


@converts("eye")
def _identity_matrix(call: Call, n: int, m: int | None = None) -> Node:
    return call("equal", counting(call, n, 1), counting(call, call.shape[1]))


@converts("triu_indices", "tril_indices")
def _triangle_positions(call: Call, row: int, col: int, offset: int = 0) -> Node:
    expect_small_table(row * col)
    return call.constant(
        np.stack((np.triu_indices if call.op == "triu_indices" else np.tril_indices)(row, offset, col))
    )


@converts("hann_window", "hamming_window")
def _window(call: Call, window_length: int, periodic: bool = True) -> Node:
    expect_small_table(window_length)
    window = np.hanning if call.op == "hann_window" else np.hamming
    return call.constant(window(window_length + (periodic and window_length > 1))[:window_length])


@converts("one_hot")
def _one_hot(call: Call, x: Node, num_classes: int = -1) -> Node:
    return one_hot(call, call("checked_positions", x, sizes=call.shape[-1:]), call.shape[-1], -1)


@converts("clone", "_to_copy", "lift_fresh_copy", "lift_fresh")
def _new_memory(call: Call, x: Node) -> Node:
    return x


@converts("alias", "contiguous", "to", "type_as", "positive", "real", "resolve_conj", "resolve_neg", is_view=True)
def _same(call: Call, x: Node, other: Node | None = None) -> Node:
    return x


@converts("detach", is_view=True)
def _detach(call: Call, x: Node) -> Node:
    return call.graph.detached(x)
