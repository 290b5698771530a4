"""The graph of a decoder, from token ids to logits."""

from axiscope.frontends.huggingface import forms, layer_forms
from axiscope.frontends.huggingface.architecture import Architecture, Experts, Layer
from axiscope.frontends.huggingface.cache import Cache, context_of
from axiscope.frontends.huggingface.context import Sight
from axiscope.frontends.huggingface.experts import mixture, routed
from axiscope.frontends.huggingface.latent import latent_attention
from axiscope.frontends.huggingface.modules import HEAD, ModuleBuilder
from axiscope.frontends.huggingface.routers import route_normed
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType


class Decoder:
    """Builds `graph`."""

    def __init__(
        self, architecture: Architecture, batch: int, seq: int, dtype: str, cache: Cache | None = None
    ) -> None:
        self._make = make = ModuleBuilder(architecture, dtype)
        self._lent: dict[str, tuple[Node, Node]] = {}  # the last keys and values of each kind of layer
        self.weights, self.axis_names = make.weights, make.axis_names
        ids = make.builder.parameter("input_ids", TensorType((batch, seq), "int64"), "input")
        make.name_axes(ids, "batch", "seq")
        self._context = context_of(make, seq, cache)
        with make.module(make.modules.root):
            table, x = self._embed(make.modules.embedding, architecture.vocabulary, architecture.hidden, ids)
            make.name_axes(table, "vocab", "hidden")
            x = self._with_positions(make.scale(x, "embeddings", architecture.embedding_factor))
            layer_inputs = self._layer_inputs(ids, x) if architecture.layer_input_size else None
            for number, layer in enumerate(architecture.stack):
                with make.module(f"{make.modules.layers}.{number}"):
                    x = self._layer(x, layer, (layer_inputs, number) if layer_inputs else None)
            x = make.norm(make.modules.norms[2], self._context.last(x))
        with make.module("lm_head"):
            self.graph = make.builder.finish([self._head(x, table)])

    def _embed(self, name: str, rows: int, width: int, indices: Node) -> tuple[Node, Node]:
        make = self._make
        with make.module(name):
            table = make.weight("weight", (rows, width), 0, 1 / make.model.embedding_factor)
            return table, make.apply("take", [table, indices], "output", axis=0)

    def _with_positions(self, x: Node) -> Node:
        make, model, self._waves = self._make, self._make.model, dict[str | None, list[Node]]()
        for kind, rotary in model.rotaries.items():
            with make.module(f"rotary_emb.{kind}" if kind else "rotary_emb"):
                self._waves[kind] = self._context.waves(rotary)
        if model.positions or model.temperature:
            self._positions = self._context.positions("position_ids")
        if not model.positions:
            return x
        _, learned = self._embed("wpe", model.positions, model.hidden, self._positions)
        return make.apply("add", [x, learned], "embeddings")

    def _layer_inputs(self, ids: Node, x: Node) -> Node:
        """Gemma 4's small embedding for each layer, `[batch, seq, layer, feature]`."""
        make, model = self._make, self._make.model
        size, shape = model.layer_input_size, (*ids.type.shape, model.layers, model.layer_input_size)
        _, own = self._embed("embed_tokens_per_layer", model.layer_input_rows, model.layers * size, ids)
        own = make.apply("reshape", [make.scale(own, "per_layer_scaled", size**0.5)], "per_layer_tokens", shape=shape)
        projected = make.linear("per_layer_model_projection", x, model.layers * size)
        projected = make.scale(projected, "per_layer_projected", model.hidden**-0.5)
        projected = make.apply("reshape", [projected], "per_layer_parts", shape=shape)
        both = make.apply("add", [make.norm("per_layer_projection_norm", projected), own], "per_layer_sum")
        return make.scale(both, "per_layer_inputs", 0.5**0.5)

    def _head(self, x: Node, table: Node) -> Node:
        make, model = self._make, self._make.model
        if model.is_tied:
            table.aliases = (HEAD,)
        else:
            table = make.weight("weight", table.type.shape, 0, model.hidden**-0.5)
            make.name_axes(table, "vocab", "hidden")
        operands = [x, make.as_read(table, "matrix", is_turned=False, stays_wide=model.is_tied)]
        if model.logit_factor == 1 and not model.logit_cap:
            return make.builder.apply("matmul", operands, "logits")
        product = make.apply("matmul", operands, "product")
        if model.logit_cap:
            return make.builder.loop_nest(forms.capped(product.type, model.logit_cap), [product], "logits", "soft_cap")
        return make.builder.loop_nest(
            layer_forms.scaled(product.type, model.logit_factor), [product], "logits", "scale"
        )

    def _layer(self, x: Node, layer: Layer, own_input: tuple[Node, int] | None) -> Node:
        make, model, modules = self._make, self._make.model, self._make.modules
        normal = make.norm(modules.norms[0], x)
        with make.module(modules.attention):
            update = self._attention(normal, layer)
        update = make.scale(make.norm(modules.later_norms[0], update), "attention_update", model.update_factor)
        x = make.apply("add", [x, update], "residual")

        normal, experts = make.norm(modules.norms[1], x), model.experts if layer.has_experts else None
        with make.module(modules.mlp):
            update = mixture(make, normal, experts) if experts and not layer.ffn else make.mlp(normal, layer.ffn)
        if experts and layer.ffn:
            update = self._with_experts(x, update, experts)
        update = make.scale(make.norm(modules.later_norms[1], update), "mlp_update", model.update_factor)
        if not model.traits.scales_layers:
            return make.apply("add", [x, update], "output")
        x = make.apply("add", [x, update], "updated")
        x = self._with_own_input(x, *own_input) if own_input else x
        return make.apply("multiply", [x, make.buffer("layer_scalar", TensorType((1,), make.dtype), 1, 0.01)], "output")

    def _with_experts(self, x: Node, dense: Node, experts: Experts) -> Node:
        """Gemma 4 has them beside its MLP, with norms of their own."""
        make = self._make
        dense = make.norm("post_feedforward_layernorm_1", dense)
        sparse = routed(make, make.norm("pre_feedforward_layernorm_2", x), route_normed(make, x, experts), experts)
        return make.apply("add", [dense, make.norm("post_feedforward_layernorm_2", sparse)], "mixed")

    def _with_own_input(self, x: Node, layer_inputs: Node, number: int) -> Node:
        make = self._make
        gate = make.linear("per_layer_input_gate", x, make.model.layer_input_size)
        gate = make.apply(make.model.activation, [gate], "per_layer_gate")
        gated = make.nest(layer_forms.times_part, [gate, layer_inputs], "per_layer_gated", "times_part", number)
        update = make.norm("post_per_layer_input_norm", make.narrow("per_layer_projection", gated))
        return make.apply("add", [x, update], "with_own_input")

    def _attention(self, x: Node, layer: Layer) -> Node:
        make, model = self._make, self._make.model
        sinks = make.weight("sinks", (model.heads,), 0, 1) if model.traits.has_sinks else None
        sight = Sight(layer.scale, layer.window, layer.chunk, model.score_cap, sinks)
        if model.latent:
            return latent_attention(make, self._context, x, model.latent, self._waves[layer.rotary], sight)
        heads = self._heads(x, layer)
        made = {part: heads[part] for part in ("query", "key") if part in heads}
        if model.qk_norm == "head":
            made = {part: make.norm(f"{part[0]}_norm", each) for part, each in made.items()}
        query, *key = (self._placed(part, each, layer) for part, each in made.items())
        if key:
            value = heads.get("value", heads["key"])
            self._lent[layer.kind] = (
                key[0],
                make.plain_norm(value, "value_normed") if model.traits.norms_values else value,
            )
        context = self._context.attend(query, *self._lent[layer.kind], sight)
        shape = (*x.type.shape[:2], model.heads * layer.head_size)
        return make.narrow(make.modules.narrowing[0], make.apply("reshape", [context], "merged_heads", shape=shape))

    def _heads(self, x: Node, layer: Layer) -> dict[str, Node]:
        """The query, and the key and the value if the layer projects them."""
        make, model = self._make, self._make.model
        parts = ("query", "key", "value")[: 1 if layer.borrows_keys else 2 if layer.keys_are_values else 3]
        counts = {part: model.heads if part == "query" else layer.kv_heads for part in parts}
        widths = {part: count * layer.head_size for part, count in counts.items()}
        heads = {}
        for part, flat in zip(parts, make.widen(make.modules.widening[0][: len(parts)], x, widths), strict=True):
            flat = make.norm(f"{part[0]}_norm", flat) if model.qk_norm == "all" and part != "value" else flat
            shape = (*x.type.shape[:2], counts[part], layer.head_size)
            heads[part] = make.apply("reshape", [flat], f"{part}_heads", shape=shape)
            name = "heads" if part == "query" else "kv_heads" if layer.kv_heads < model.heads else None
            make.name_axes(heads[part], None, None, name, None if part == "key" else "head_dim")
        return heads

    def _placed(self, part: str, x: Node, layer: Layer) -> Node:
        """A query or a key, with what tells its position."""
        make, model = self._make, self._make.model
        if layer.rotary is not None:
            operands = [x, *self._waves[layer.rotary]]
            x = make.nest(forms.rotated, operands, f"{part}_rotated", "rotary", model.traits.is_interleaved)
            return make.plain_norm(x, f"{part}_normed") if model.qk_norm == "plain" else x
        if model.temperature and part == "query":
            return make.nest(layer_forms.tempered, [x, self._positions], "query_tempered", "temper", *model.temperature)
        return x
