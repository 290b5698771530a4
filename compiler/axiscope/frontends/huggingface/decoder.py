"""The graph of a decoder, from token ids to logits. Modules and weights have transformers' names and layouts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from axiscope.frontends.huggingface import forms
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.form import Form
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape, TensorType

HEAD = "lm_head.weight"


class Modules(NamedTuple):
    root: str
    embedding: str
    layers: str
    attention: str
    norms: tuple[str, str, str]  # before attention, before the MLP, and at the end
    # For attention and then the MLP: the projections that read the residual stream, and the one that writes it.
    widening: tuple[tuple[str, ...], tuple[str, ...]]
    narrowing: tuple[str, str]
    output_axis: int  # of a projection's weight


_LLAMA = Modules(
    root="model",
    embedding="embed_tokens",
    layers="layers",
    attention="self_attn",
    norms=("input_layernorm", "post_attention_layernorm", "norm"),
    widening=(("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")),
    narrowing=("o_proj", "down_proj"),
    output_axis=0,
)
_MODULES = {
    "gpt2": Modules(
        "transformer", "wte", "h", "attn", ("ln_1", "ln_2", "ln_f"), (("c_attn",), ("c_fc",)), ("c_proj",) * 2, 1
    ),
    "phi3": _LLAMA._replace(widening=(("qkv_proj",), ("gate_up_proj",))),
}


def modules_of(architecture: Architecture) -> Modules:
    return _MODULES.get(architecture.family, _LLAMA)


class Decoder:
    """Builds `graph`. For each of its `weights`, it records the mean and spread that suit random values."""

    def __init__(self, architecture: Architecture, batch: int, seq: int, dtype: str) -> None:
        self._model, self._modules, self._dtype = architecture, modules_of(architecture), dtype
        self._builder, self._prefix = GraphBuilder(), ""
        self.weights: dict[Node, tuple[float, float]] = {}
        self.axis_names: dict[tuple[Node, int], str] = {}
        ids = self._builder.parameter("input_ids", TensorType((batch, seq), "int64"), "input")
        self._name_axes(ids, "batch", "seq")
        with self._module(self._modules.root):
            table, x = self._embed(self._modules.embedding, architecture.vocabulary, ids)
            self._name_axes(table, "vocab", "hidden")
            self._waves = self._rotary_tables(seq)
            if not self._waves:
                positions = self._apply("arange", [], "position_ids", start=0, step=1, count=seq, dtype="int64")
                x = self._apply("add", [x, self._embed("wpe", architecture.positions, positions)[1]], "embeddings")
            for layer in range(architecture.layers):
                with self._module(f"{self._modules.layers}.{layer}"):
                    x = self._layer(x, layer)
            x = self._norm(self._modules.norms[2], x)
        with self._module("lm_head"):
            if architecture.is_tied:
                table.aliases = (HEAD,)
            else:
                table = self._weight("weight", table.type.shape, 0, architecture.hidden**-0.5)
                self._name_axes(table, "vocab", "hidden")
            matrix = self._apply("permute_dims", [table], "matrix", axes=(1, 0))
            self.graph = self._builder.finish([self._builder.apply("matmul", [x, matrix], "logits")])

    def _layer(self, x: Node, layer: int) -> Node:
        normal = self._norm(self._modules.norms[0], x)
        with self._module(self._modules.attention):
            update = self._attention(normal, layer)
        x = self._apply("add", [x, update], "residual")
        normal = self._norm(self._modules.norms[1], x)
        with self._module("mlp"):
            update = self._mlp(normal)
        return self._apply("add", [x, update], "output")

    def _attention(self, x: Node, layer: int) -> Node:
        model, tokens = self._model, x.type.shape[:2]
        counts = {"query": model.heads, "key": model.kv_heads, "value": model.kv_heads}
        flat = self._widen(self._modules.widening[0], x, {part: n * model.head_size for part, n in counts.items()})
        query, key, value = (
            self._apply("reshape", [projected], f"{part}_heads", shape=(*tokens, count, model.head_size))
            for projected, (part, count) in zip(flat, counts.items(), strict=True)
        )
        self._name_axes(query, None, None, "heads", "head_dim")
        for grouped in (key, value) if model.kv_heads < model.heads else ():
            self._name_axes(grouped, None, None, "kv_heads")
        self._name_axes(value, None, None, None, "head_dim")
        if model.family == "qwen3":
            query, key = self._norm("q_norm", query), self._norm("k_norm", key)
        if self._waves:
            query = self._nest(forms.rotated, [query, *self._waves], "query_rotated", "rotary")
            key = self._nest(forms.rotated, [key, *self._waves], "key_rotated", "rotary")
        scores = self._nest(forms.scores, [query, key], "scores", "attention_scores", model.scales[layer])
        scores = self._nest(forms.masked, [scores], "masked_scores", "causal_mask", model.windows[layer])
        probabilities = self._apply("nn.softmax", [scores], "probabilities", axis=3)
        context = self._nest(forms.context, [probabilities, value], "context", "attention_context")
        merged = self._apply("reshape", [context], "merged_heads", shape=(*tokens, model.heads * model.head_size))
        return self._narrow(self._modules.narrowing[0], merged)

    def _mlp(self, x: Node) -> Node:
        parts = ("up",) if self._model.family == "gpt2" else ("gate", "up")
        first, *gated = self._widen(self._modules.widening[1], x, dict.fromkeys(parts, self._model.ffn))
        self._name_axes(first, None, None, "ffn")
        wide = self._apply(self._model.activation, [first], "activated")
        if gated:
            wide = self._apply("multiply", [wide, *gated], "gated")
        return self._narrow(self._modules.narrowing[1], wide)

    def _widen(self, projections: Sequence[str], x: Node, parts: dict[str, int]) -> list[Node]:
        """Parts of these widths, from a projection each or as slices of a fused one."""
        if len(projections) == len(parts):
            return [self._linear(name, x, width) for name, width in zip(projections, parts.values(), strict=True)]
        fused, start, slices = self._linear(projections[0], x, sum(parts.values())), 0, []
        for part, width in parts.items():
            ends = {"begin": (start,), "end": (start + width,)}
            slices.append(self._apply("strided_slice", [fused], part, axes=(2,), strides=(1,), **ends))
            start += width
        return slices

    def _narrow(self, name: str, x: Node) -> Node:
        # Random updates are small enough that all of them together match the embedding.
        return self._linear(name, x, self._model.hidden, gain=(2 * self._model.layers) ** -0.5)

    def _linear(self, name: str, x: Node, width: int, gain: float = 1) -> Node:
        """`matrix` is the weight as the matmul reads it, so that a rule can say how it is used as well as stored."""
        depth, spread = x.type.shape[-1], gain * x.type.shape[-1] ** -0.5
        with self._module(name):
            if self._modules.output_axis == 1:
                matrix = self._apply("annotate_sharding", [self._weight("weight", (depth, width), 0, spread)], "matrix")
            else:
                weight = self._weight("weight", (width, depth), 0, spread)
                matrix = self._apply("permute_dims", [weight], "matrix", axes=(1, 0))
            if name not in self._model.biased:
                return self._apply("matmul", [x, matrix], "output")
            product = self._apply("matmul", [x, matrix], "product")
            return self._apply("add", [product, self._weight("bias", (width,), 0, 0.1 * gain)], "output")

    def _norm(self, name: str, x: Node) -> Node:
        with self._module(name):
            op, operands = "nn.rms_norm", [x, self._weight("weight", x.type.shape[-1:], 1, 0.1)]
            if self._model.family == "gpt2":
                op, operands = "nn.layer_norm", [*operands, self._weight("bias", x.type.shape[-1:], 0, 0.1)]
            return self._apply(op, operands, "output", axes=(x.type.rank - 1,), epsilon=self._model.epsilon)

    def _embed(self, name: str, rows: int, indices: Node) -> tuple[Node, Node]:
        with self._module(name):
            table = self._weight("weight", (rows, self._model.hidden), 0, 1)
            return table, self._apply("take", [table, indices], "output", axis=0)

    def _rotary_tables(self, seq: int) -> list[Node]:
        if (rotary := self._model.rotary) is None:
            return []
        with self._module("rotary_emb"):
            frequencies = self._builder.constant(f"{self._prefix}inv_freq", rotary.frequencies)
            return [
                self._nest(
                    forms.rotary_table, [frequencies], wave, f"rotary_{wave}", seq, wave, rotary.amplitude, self._dtype
                )
                for wave in ("cos", "sin")
            ]

    @contextmanager
    def _module(self, name: str) -> Iterator[None]:
        outer = self._builder.scope, self._prefix
        self._builder.scope, self._prefix = (*outer[0], name), f"{outer[1]}{name}."
        yield
        self._builder.scope, self._prefix = outer

    def _weight(self, name: str, shape: Shape, mean: float, spread: float) -> Node:
        node = self._builder.parameter(self._prefix + name, TensorType(shape, self._dtype), "weight")
        self.weights[node] = mean, spread
        return node

    def _apply(self, op: str, operands: Sequence[Node], name: str, /, **attributes: Any) -> Node:
        return self._builder.apply(op, operands, self._prefix + name, **attributes)

    def _nest(self, form: Callable[..., Form], operands: Sequence[Node], name: str, function: str, *more: Any) -> Node:
        made = form(*(operand.type for operand in operands), *more)
        return self._builder.loop_nest(made, operands, self._prefix + name, function)

    def _name_axes(self, node: Node, *names: str | None) -> None:
        self.axis_names.update({(node, axis): name for axis, name in enumerate(names) if name})
