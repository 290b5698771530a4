"""A layer's experts. The weights of the routed ones are stacked, as transformers holds them."""

from axiscope.frontends.huggingface import layer_forms
from axiscope.frontends.huggingface.architecture import Experts
from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.frontends.huggingface.routers import Routing, route
from axiscope.ir.graph import Node


def mixture(make: ModuleBuilder, x: Node, experts: Experts) -> Node:
    """The router, the routed experts and the shared one, in the place of an MLP."""
    result = routed(make, x, route(make, x, experts), experts)
    if not experts.shared_width:
        return result
    gate, opening = make.modules.shared_expert_gate, None
    if gate:
        opening = make.apply("sigmoid", [make.linear(gate, x, 1, stays_wide=True)], "shared_opening")
    with make.module(make.modules.shared_expert):
        shared = make.mlp(x, experts.shared_width, opening)
    return make.apply("add", [result, shared], "output")


def routed(make: ModuleBuilder, x: Node, routing: Routing, experts: Experts) -> Node:
    """`received` and `returned` are copies, so that rules can say where tokens are before and after each journey."""
    before, after = routing
    with make.module("experts"):
        if make.model.traits.weighs_expert_inputs:
            before, after = after, make.apply("astype", [before], "routes", dtype=make.dtype)
        rows = make.apply("dispatch", [x, before], "dispatched", chosen=experts.chosen)
        make.name_axes(rows, "experts")
        fused = _project(make, "gate_up_proj", make.apply("annotate_sharding", [rows], "received"), 2 * experts.width)
        gain = (2 * make.model.layers) ** -0.5
        rows = _project(make, "down_proj", _gated(make, fused, experts), x.type.shape[-1], gain)
        return make.apply("combine", [make.apply("annotate_sharding", [rows], "returned"), after], "output")


def _gated(make: ModuleBuilder, fused: Node, experts: Experts) -> Node:
    width = experts.width
    if experts.clamp:
        pairs = make.apply("reshape", [fused], "pairs", shape=(*fused.type.shape[:-1], width, 2))
        gated = make.nest(layer_forms.clamped_gate, [pairs], "gated", "clamped_gate", *experts.clamp)
    else:
        gate, up = make.features(fused, "gate", 0, width), make.features(fused, "up", width, width)
        gated = make.apply("multiply", [make.apply(make.model.activation, [gate], "active"), up], "gated")
    make.name_axes(gated, None, None, None, "expert_ffn")
    return gated


def _project(make: ModuleBuilder, name: str, rows: Node, width: int, gain: float = 1) -> Node:
    count, *_, depth = rows.type.shape
    is_turned = make.modules.expert_output_axis == 2
    weight = make.weight(name, (count, depth, width) if is_turned else (count, width, depth), 0, gain * depth**-0.5)
    matrices = make.as_read(weight, f"{name}.matrices", is_turned)
    if not make.model.traits.has_biased_experts:
        return make.apply("grouped_matmul", [rows, matrices], f"{name}.output")
    product = make.apply("grouped_matmul", [rows, matrices], f"{name}.product")
    bias = make.weight(f"{name}_bias", (count, width), 0, 0.1 * gain)
    return make.nest(layer_forms.with_expert_bias, [product, bias], f"{name}.output", "expert_bias")
