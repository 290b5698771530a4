"""The modules that decoders are made of, under transformers' names and with its layouts of weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from axiscope.frontends.huggingface import layer_forms
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.families import Modules
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.form import Form
from axiscope.ir.graph import Node
from axiscope.ir.types import Shape, TensorType

HEAD = "lm_head.weight"


def modules_of(architecture: Architecture) -> Modules:
    return architecture.traits.modules


class ModuleBuilder:
    """Adds nodes in the current module. For each of its `weights`, it records a mean and spread for random values."""

    def __init__(self, architecture: Architecture, dtype: str) -> None:
        self.model, self.modules, self.dtype = architecture, modules_of(architecture), dtype
        self.builder, self.prefix = GraphBuilder(), ""
        self.weights: dict[Node, tuple[float, float]] = {}
        self.axis_names: dict[tuple[Node, int], str] = {}

    def widen(self, projections: Sequence[str], x: Node, parts: dict[str, int]) -> list[Node]:
        """Parts of these widths, from a projection each or as slices of a fused one."""
        if len(projections) == len(parts):
            return [self.linear(name, x, width) for name, width in zip(projections, parts.values(), strict=True)]
        fused, start, slices = self.linear(projections[0], x, sum(parts.values())), 0, []
        for part, width in parts.items():
            slices.append(self.features(fused, part, start, width))
            start += width
        return slices

    def narrow(self, name: str, x: Node) -> Node:
        # Random updates are small enough that all of them together match the embedding.
        return self.linear(name, x, self.model.hidden, gain=(2 * self.model.layers) ** -0.5)

    def linear(self, name: str, x: Node, width: int, gain: float = 1, stays_wide: bool = False) -> Node:
        with self.module(name):
            matrix = self.matrix(x.type.shape[-1], width, gain, stays_wide)
            if name not in self.model.biased:
                return self.apply("matmul", [x, matrix], "output")
            product = self.apply("matmul", [x, matrix], "product")
            return self.apply("add", [product, self.weight("bias", (width,), 0, 0.1 * gain)], "output")

    def matrix(self, depth: int, width: int, gain: float = 1, stays_wide: bool = False) -> Node:
        """Of the current module. Whatever the model's format, a router's weight `stays_wide`."""
        is_turned = self.modules.output_axis == 1
        weight = self.weight("weight", (depth, width) if is_turned else (width, depth), 0, gain * depth**-0.5)
        return self.as_read(weight, "matrix", is_turned, stays_wide)

    def as_read(self, weight: Node, name: str, is_turned: bool, stays_wide: bool = False) -> Node:
        """A weight as a matmul reads it, so that a rule can say how it is used as well as stored.

        It `is_turned` if its inputs already come before its outputs.
        """
        stacked = tuple(range(weight.type.rank - 2))
        swap = (*stacked, len(stacked) + 1, len(stacked))
        if is_turned:
            matrix = self.apply("annotate_sharding", [weight], name)
        else:
            matrix = self.apply("permute_dims", [weight], name, axes=swap)
        quantization = None if stays_wide else self.model.quantization
        if quantization and (packing := quantization.packing_of(weight.name)):
            packing = packing._replace(block=(1,) * len(stacked) + packing.block)
            matrix.packing = packing.permuted(swap)
            weight.packing = matrix.packing if is_turned else packing
        return matrix

    def mlp(self, x: Node, width: int, factors: Node | None = None) -> Node:
        """Any `factors` scale each token before the last projection, where they hold up no partial sum."""
        parts = ("up",) if self.model.family == "gpt2" else ("gate", "up")
        first, *gated = self.widen(self.modules.widening[1], x, dict.fromkeys(parts, width))
        self.name_axes(first, None, None, "ffn")
        wide = self.apply(self.model.activation, [first], "activated")
        if gated:
            wide = self.apply("multiply", [wide, *gated], "gated")
        if factors:
            wide = self.apply("multiply", [wide, factors], "scaled")
        return self.narrow(self.modules.narrowing[1], wide)

    def norm(self, name: str, x: Node) -> Node:
        """Without a name, there is none."""
        if not name:
            return x
        offset, epsilon = self.model.traits.norm_offset, self.model.epsilon
        with self.module(name):
            op, operands = "nn.rms_norm", [x, self.weight("weight", x.type.shape[-1:], 1 - offset, 0.1)]
            if offset:
                return self.nest(layer_forms.offset_norm, operands, "output", "rms_norm", offset, epsilon)
            if self.model.family == "gpt2":
                op, operands = "nn.layer_norm", [*operands, self.weight("bias", x.type.shape[-1:], 0, 0.1)]
            return self.apply(op, operands, "output", axes=(x.type.rank - 1,), epsilon=epsilon)

    def plain_norm(self, x: Node, name: str) -> Node:
        return self.nest(layer_forms.plain_norm, [x], name, "rms_norm", self.model.epsilon)

    def scale(self, x: Node, name: str, factor: float) -> Node:
        return x if factor == 1 else self.nest(layer_forms.scaled, [x], name, "scale", factor)

    def features(self, x: Node, name: str, first: int, count: int) -> Node:
        ends = {"begin": (first,), "end": (first + count,)}
        return self.apply("strided_slice", [x], name, axes=(x.type.rank - 1,), strides=(1,), **ends)

    @contextmanager
    def module(self, name: str) -> Iterator[None]:
        outer = self.builder.scope, self.prefix
        self.builder.scope, self.prefix = (*outer[0], name), f"{outer[1]}{name}."
        yield
        self.builder.scope, self.prefix = outer

    def weight(self, name: str, shape: Shape, mean: float, spread: float) -> Node:
        node = self.builder.parameter(self.prefix + name, TensorType(shape, self.dtype), "weight")
        self.weights[node] = mean, spread
        return node

    def buffer(self, name: str, type: TensorType, mean: float, spread: float) -> Node:
        """A weight that never learns, and is not counted as a parameter."""
        node = self.builder.parameter(self.prefix + name, type, "weight")
        node.is_buffer, self.weights[node] = True, (mean, spread)
        return node

    def apply(self, op: str, operands: Sequence[Node], name: str, /, **attributes: Any) -> Node:
        return self.builder.apply(op, operands, self.prefix + name, **attributes)

    def nest(self, form: Callable[..., Form], operands: Sequence[Node], name: str, function: str, *more: Any) -> Node:
        made = form(*(operand.type for operand in operands), *more)
        return self.builder.loop_nest(made, operands, self.prefix + name, function)

    def name_axes(self, node: Node, *names: str | None) -> None:
        self.axis_names.update({(node, axis): name for axis, name in enumerate(names) if name})
