"""Converters for ATen's matrix products and attention."""

import math
import string
from collections.abc import Sequence

from axiscope.frontends.lowering.activations import scaled
from axiscope.frontends.lowering.heads import attend
from axiscope.frontends.lowering.products import einsum
from axiscope.frontends.lowering.shapes import broadcast, counting, onto, permuted, reshaped
from axiscope.frontends.torch.calls import Call, converts
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axes


@converts("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "_int_mm")
def _product(call: Call, **factors: Node) -> Node:
    return call("matmul", *map(call.typed, factors.values()))


@converts("linear")
def _linear(call: Call, x: Node, weight: Node, bias: Node | None = None) -> Node:
    product = call("matmul", call.typed(x), permuted(call, call.typed(weight), range(weight.type.rank)[::-1]))
    return onto(call, "add", product, call.typed(bias)) if bias else product


@converts("addmm", "baddbmm", "addmv")
def _added_product(call: Call, x: Node, beta: float = 1, alpha: float = 1, **factors: Node) -> Node:
    product = scaled(call, _product(call, **factors), alpha)
    return onto(call, "add", product, scaled(call, call.typed(x), beta)) if beta else product


@converts("outer", "ger")
def _outer(call: Call, x: Node, vec2: Node) -> Node:
    return call("multiply", reshaped(call, call.typed(x), (x.type.size, 1)), call.typed(vec2))


@converts("einsum")
def _einsum(call: Call, equation: str, tensors: list[Node], path: Sequence[int] | None = None) -> Node:
    return einsum(call, equation, list(map(call.typed, tensors)))


@converts("tensordot")
def _tensor_dot(call: Call, x: Node, other: Node, dims_self: Sequence[int], dims_other: Sequence[int]) -> Node:
    left = string.ascii_lowercase[: x.type.rank]
    shared = dict(zip(normalize_axes(dims_other, other.type.rank), (left[axis] for axis in dims_self), strict=True))
    right = "".join(shared.get(axis, string.ascii_uppercase[axis]) for axis in range(other.type.rank))
    kept = "".join(label for label in left + right if label not in shared.values())
    return _einsum(call, f"{left},{right}->{kept}", [x, other])


@converts("bilinear")
def _bilinear(call: Call, input1: Node, input2: Node, weight: Node, bias: Node | None = None) -> Node:
    product = _einsum(call, "...i,oij,...j->...o", [input1, weight, input2])
    return onto(call, "add", product, call.typed(bias)) if bias else product


@converts("_grouped_mm", "transformers.grouped_mm_fallback")
def _grouped(call: Call, x: Node, offs: Node | None = None, bias: Node | None = None, **matrices: Node) -> Node:
    """The rows are sorted by their expert, and `offs` says where each expert's rows end. Any others give zeros."""
    (weights,) = matrices.values()
    expect(not bias, "its `bias` is not supported")
    if not offs:
        return _product(call, x=x, weights=weights)
    expect((x.type.rank, weights.type.rank) == (2, 3), "it is supported only for rows and a matrix for each group")
    rows, ends = counting(call, x.type.shape[0], 1), call.cast(offs, "int64")
    passed = call("sum", call.cast(call("less_equal", ends, rows), "int64"), axis=(1,), keepdims=True)
    routes = call("equal", passed, counting(call, weights.type.shape[0]))
    results = call("grouped_matmul", call("dispatch", call.typed(x), routes, chosen=1), call.typed(weights))
    return call("combine", results, call.typed(routes))


@converts("scaled_dot_product_attention", "_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Node:
    call.without_dropout(dropout_p)
    *batch, heads = call.shape[:-2] or (1,)

    def by_head(x: Node, heads: int = 0) -> Node:
        """With exactly one axis for the batch."""
        *outer, own, rows, columns = (*(1,) * (len(batch) + 3 - x.type.rank), *x.type.shape)
        outer = batch if heads or math.prod(outer) > 1 else outer
        whole = (*outer, max(own, heads), rows, columns)
        x = broadcast(call, reshaped(call, x, (*(1,) * (len(whole) - x.type.rank), *x.type.shape)), whole)
        return reshaped(call, x, (math.prod(outer), *whole[-3:]))

    groups = max(x.type.shape[-3] if x.type.rank > 2 else 1 for x in (key, value))
    query, key, value = (
        by_head(call.typed(query), heads),
        by_head(call.typed(key), groups),
        by_head(call.typed(value), groups),
    )
    bias = attn_mask and by_head(attn_mask)
    if bias and bias.type.dtype == "bool":
        bias = call("where", bias, call.typed(0), -math.inf)
    if is_causal:
        is_seen = call("less_equal", counting(call, key.type.shape[2]), counting(call, query.type.shape[2], 1))
        bias = call("where", is_seen, call.typed(bias or 0), -math.inf)
    attended = attend(call, query, key, value, bias and call.typed(bias), scale=scale, may_hide_a_row=bool(attn_mask))
    return reshaped(call, attended.result, call.shape)
