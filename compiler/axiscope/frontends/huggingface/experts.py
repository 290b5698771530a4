"""A layer's routed experts. Their weights are stacked, as transformers holds them."""

from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.ir.graph import Node


def routed(make: ModuleBuilder, x: Node, routes: Node, weights: Node, chosen: int, width: int) -> Node:
    """`routes` and `weights` are `[batch, seq, expert]`: who gets each token, and how much each result counts.

    `received` and `returned` are copies, so that rules can say where the tokens are before and after each journey.
    """
    with make.module("experts"):
        rows = make.apply("dispatch", [x, routes], "dispatched", chosen=chosen)
        make.name_axes(rows, "experts")
        fused = _project(make, "gate_up_proj", make.apply("annotate_sharding", [rows], "received"), 2 * width)
        gate, up = (
            make.apply("strided_slice", [fused], name, axes=(3,), strides=(1,), begin=(start,), end=(start + width,))
            for name, start in (("gate", 0), ("up", width))
        )
        make.name_axes(gate, None, None, None, "expert_ffn")
        wide = make.apply("multiply", [make.apply(make.model.activation, [gate], "active"), up], "gated")
        rows = make.apply("annotate_sharding", [_project(make, "down_proj", wide, x.type.shape[-1])], "returned")
        return make.apply("combine", [rows, weights], "output")


def _project(make: ModuleBuilder, name: str, rows: Node, width: int) -> Node:
    count, *_, depth = rows.type.shape
    weight = make.weight(name, (count, width, depth), 0, depth**-0.5)
    matrices = make.apply("permute_dims", [weight], f"{name}.matrices", axes=(0, 2, 1))
    return make.apply("grouped_matmul", [rows, matrices], f"{name}.output")
