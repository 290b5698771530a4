"""Converters for ATen's norms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.lowering import norms
from axiscope.frontends.lowering.shapes import reshaped
from axiscope.frontends.torch.calls import Call, axis_of, converts
from axiscope.frontends.torch.reductions import vector_norm
from axiscope.ir.graph import Node
from axiscope.ir.types import working_dtype


@converts("layer_norm", "native_layer_norm", "rms_norm", "_fused_rms_norm")
def _row_norm(
    call: Call,
    x: Node,
    normalized_shape: Sequence[int],
    weight: Node | None = None,
    bias: Node | None = None,
    eps: float | None = None,
) -> Node:
    is_centred = "layer" in call.op
    usual = 1e-5 if is_centred else float(np.finfo(working_dtype(x.type.dtype)).eps)
    return norms.row_norm(
        call, x, weight, bias, -len(normalized_shape), usual if eps is None else eps, centred=is_centred
    )


@converts("group_norm")
def _group_norm(
    call: Call, x: Node, num_groups: int, weight: Node | None = None, bias: Node | None = None, eps: float = 1e-5
) -> Node:
    return norms.group_norm(call, x, weight, bias, num_groups, eps)


@converts("native_group_norm")
def _native_group_norm(
    call: Call, x: Node, weight: Node | None, bias: Node | None, group: int, eps: float, **sizes: int
) -> Node:
    return norms.group_norm(call, x, weight, bias, group, eps)


@converts(
    *("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional"),
    *("_native_batch_norm_legit_no_training", "_batch_norm_no_update"),
)
def _batch_norm(
    call: Call,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    momentum: float,
    eps: float,
    running_mean: Node | None = None,
    running_var: Node | None = None,
    training: bool = False,
) -> Node:
    """In training, the statistics are those of the whole batch, however it is split."""
    mean, variance = norms.batch_statistics(call, x) if training else (running_mean, running_var)
    if not (mean and variance):
        raise AxiscopeError("it has no statistics")
    return norms.batch_norm(call, x, weight, bias, mean, variance, eps)


@converts("instance_norm")
def _instance_norm(
    call: Call, x: Node, weight: Node | None, bias: Node | None, use_input_stats: bool, **others: Any
) -> Node:
    if use_input_stats:
        return norms.instance_norm(call, x, weight, bias, others["eps"])
    return _batch_norm(call, x, weight, bias, **others)


@converts("_weight_norm", "_weight_norm_interface")
def _weight_norm(call: Call, v: Node, g: Node, dim: int = 0) -> Node:
    """A `dim` of -1 means that no axis is kept."""
    others = tuple(axis for axis in range(v.type.rank) if axis != dim and (dim == -1 or axis != axis_of(v, dim)))
    v = call.widened(v)
    length = call("sqrt", call("sum", call("square", v), axis=others, keepdims=True))
    return call("multiply", v, call("divide", call.widened(g), length))


@converts("cosine_similarity")
def _cosine(call: Call, x1: Node, x2: Node, dim: int = 1, eps: float = 1e-8) -> Node:
    shape = np.broadcast_shapes(x1.type.shape, x2.type.shape)
    both = (call("broadcast_to", call.widened(call.typed(x)), shape=shape) for x in (x1, x2))
    units = (call("divide", x, call("maximum", vector_norm(call, x, 2, dim, True), eps)) for x in both)
    return call("sum", call("multiply", *units), axis=(dim,), keepdims=False)


@converts("cdist", "_cdist_forward")
def _distances(call: Call, x1: Node, x2: Node, p: float = 2, compute_mode: int | None = None) -> Node:
    (*outer, rows, depth), (*others, columns, _) = x1.type.shape, x2.type.shape
    pairs = reshaped(call, x1, (*outer, rows, 1, depth)), reshaped(call, x2, (*others, 1, columns, depth))
    return vector_norm(call, call("subtract", *pairs), p, -1)
