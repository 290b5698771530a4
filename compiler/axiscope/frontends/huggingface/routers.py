"""A router: which experts each token meets, and how much each counts. Scores are float32 in every model."""

from typing import NamedTuple

from axiscope.frontends.huggingface import layer_forms
from axiscope.frontends.huggingface.architecture import Experts
from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType


class Routing(NamedTuple):
    """Both are `[batch, seq, expert]`."""

    routes: Node  # true for the chosen experts
    weights: Node  # zero for the others


def route(make: ModuleBuilder, x: Node, experts: Experts) -> Routing:
    return _choose(make, make.linear(make.modules.router, x, experts.count, stays_wide=True), experts)


def route_normed(make: ModuleBuilder, x: Node, experts: Experts) -> Routing:
    """Gemma 4's router, which norms its own input and has a learned factor for each expert."""
    hidden = make.model.hidden
    with make.module("router"):
        normal = make.apply(
            "multiply", [make.plain_norm(x, "normed"), make.weight("scale", (hidden,), 1, 0.1)], "weighted"
        )
        logits = make.linear("proj", make.scale(normal, "scaled", hidden**-0.5), experts.count, stays_wide=True)
        routes, weights = _choose(make, logits, experts, "route_shares")
        factors = make.weight("per_expert_scale", (experts.count,), 1, 0.1)
        return Routing(routes, make.apply("multiply", [weights, factors], "route_weights"))


def _choose(make: ModuleBuilder, logits: Node, experts: Experts, name: str = "route_weights") -> Routing:
    if experts.scoring == "sigmoid":
        scores = make.nest(layer_forms.sigmoid_scores, [logits], "affinities", "sigmoid")
    else:
        wide = logits if make.dtype == "float32" else make.apply("astype", [logits], "logits", dtype="float32")
        scores = make.apply("nn.softmax", [wide], "affinities", axis=2)
    ranked = logits  # they keep their order where scores saturate
    if experts.is_corrected:
        bias = make.buffer(make.modules.correction, TensorType((experts.count,), "float32"), 0, 0.05)
        ranked = make.apply("add", [scores, bias], "corrected")
    if experts.chosen_groups < experts.groups:
        best = make.nest(layer_forms.group_scores, [ranked], "group_affinities", "best_pair", experts.groups)
        groups = make.apply("top_k_mask", [best], "groups", k=experts.chosen_groups)
        ranked = make.nest(layer_forms.within_groups, [ranked, groups], "allowed", "within_groups")
    routes = make.apply("top_k_mask", [ranked], "routes", k=experts.chosen)
    how = experts.is_normalized, experts.factor, make.dtype
    return Routing(routes, make.nest(layer_forms.route_weights, [scores, routes], name, "route_weights", *how))
