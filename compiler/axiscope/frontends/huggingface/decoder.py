"""The graph of a decoder, from token ids to logits."""

from axiscope.frontends.huggingface import forms
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.cache import Cache, context_of
from axiscope.frontends.huggingface.context import Sight
from axiscope.frontends.huggingface.modules import HEAD, ModuleBuilder
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType


class Decoder:
    """Builds `graph`."""

    def __init__(
        self, architecture: Architecture, batch: int, seq: int, dtype: str, cache: Cache | None = None
    ) -> None:
        self._make = make = ModuleBuilder(architecture, dtype)
        self.weights, self.axis_names = make.weights, make.axis_names
        ids = make.builder.parameter("input_ids", TensorType((batch, seq), "int64"), "input")
        make.name_axes(ids, "batch", "seq")
        self._context = context_of(make, seq, cache)
        with make.module(make.modules.root):
            table, x = self._embed(make.modules.embedding, architecture.vocabulary, ids)
            make.name_axes(table, "vocab", "hidden")
            with make.module("rotary_emb"):
                self._waves = self._context.waves(architecture.rotary) if architecture.rotary else []
            if not self._waves:
                positions = self._context.positions("position_ids")
                x = make.apply("add", [x, self._embed("wpe", architecture.positions, positions)[1]], "embeddings")
            for layer in range(architecture.layers):
                with make.module(f"{make.modules.layers}.{layer}"):
                    x = self._layer(x, layer)
            x = make.norm(make.modules.norms[2], self._context.last(x))
        with make.module("lm_head"):
            if architecture.is_tied:
                table.aliases = (HEAD,)
            else:
                table = make.weight("weight", table.type.shape, 0, architecture.hidden**-0.5)
                make.name_axes(table, "vocab", "hidden")
            matrix = make.apply("permute_dims", [table], "matrix", axes=(1, 0))
            self.graph = make.builder.finish([make.builder.apply("matmul", [x, matrix], "logits")])

    def _layer(self, x: Node, layer: int) -> Node:
        make = self._make
        normal = make.norm(make.modules.norms[0], x)
        with make.module(make.modules.attention):
            update = self._attention(normal, layer)
        x = make.apply("add", [x, update], "residual")
        normal = make.norm(make.modules.norms[1], x)
        with make.module("mlp"):
            update = self._mlp(normal)
        return make.apply("add", [x, update], "output")

    def _attention(self, x: Node, layer: int) -> Node:
        make = self._make
        model, tokens = make.model, x.type.shape[:2]
        counts = {"query": model.heads, "key": model.kv_heads, "value": model.kv_heads}
        flat = make.widen(make.modules.widening[0], x, {part: n * model.head_size for part, n in counts.items()})
        query, key, value = (
            make.apply("reshape", [projected], f"{part}_heads", shape=(*tokens, count, model.head_size))
            for projected, (part, count) in zip(flat, counts.items(), strict=True)
        )
        make.name_axes(query, None, None, "heads", "head_dim")
        for grouped in (key, value) if model.kv_heads < model.heads else ():
            make.name_axes(grouped, None, None, "kv_heads")
        make.name_axes(value, None, None, None, "head_dim")
        if model.family == "qwen3":
            query, key = make.norm("q_norm", query), make.norm("k_norm", key)
        if self._waves:
            query = make.nest(forms.rotated, [query, *self._waves], "query_rotated", "rotary")
            key = make.nest(forms.rotated, [key, *self._waves], "key_rotated", "rotary")
        context = self._context.attend(query, key, value, Sight(model.scales[layer], model.windows[layer]))
        merged = make.apply("reshape", [context], "merged_heads", shape=(*tokens, model.heads * model.head_size))
        return make.narrow(make.modules.narrowing[0], merged)

    def _mlp(self, x: Node) -> Node:
        make = self._make
        parts = ("up",) if make.model.family == "gpt2" else ("gate", "up")
        first, *gated = make.widen(make.modules.widening[1], x, dict.fromkeys(parts, make.model.ffn))
        make.name_axes(first, None, None, "ffn")
        wide = make.apply(make.model.activation, [first], "activated")
        if gated:
            wide = make.apply("multiply", [wide, *gated], "gated")
        return make.narrow(make.modules.narrowing[1], wide)

    def _embed(self, name: str, rows: int, indices: Node) -> tuple[Node, Node]:
        make = self._make
        with make.module(name):
            table = make.weight("weight", (rows, make.model.hidden), 0, 1)
            return table, make.apply("take", [table, indices], "output", axis=0)
