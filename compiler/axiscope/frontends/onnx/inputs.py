"""Gives a model's inputs their sizes. Exporters name the axes of a decoder with a cache in ways that need care."""

import re

import numpy as np
from onnx import GraphProto, ValueInfoProto

from axiscope.errors import AxiscopeError, blaming
from axiscope.frontends.dimensions import DEFAULT_SIZE, Dimensions
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType
from axiscope.ops.registry import expect

Axes = list[int | str]  # for each axis, its size or the name of its dimension

_PAST = re.compile(r"past(?!.*(encoder|cross)).*")
_TOKENS = ("input_ids", "decoder_input_ids", "inputs_embeds")
_MASKS = ("decoder_attention_mask", "attention_mask")
# Optimum merges the decoders for a prompt and for later tokens into the branches of an `If` on this input.
_SWITCH = "use_cache_branch"


def read_inputs(graph: GraphProto, tensors: Tensors, dimensions: Dimensions) -> dict[tuple[Node, int], str]:
    """Define the inputs, and give the names of their symbolic axes."""
    if graph.sparse_initializer:
        raise AxiscopeError("The model has sparse initializers, which are not supported.")
    inputs = [value for value in graph.input if value.name not in tensors.initializers]  # old files list both
    declared = {}
    for value in inputs:
        with blaming(f"The input `{value.name}`"):
            declared[value.name] = _axes_of(value)
    sizes, axis_names = _Sizes(declared, dimensions), dict[tuple[Node, int], str]()
    for value in inputs:
        with blaming(f"The input `{value.name}`"):
            axes = declared[value.name]
            type = TensorType(sizes.of_input(value.name), dtype_of(value.type.tensor_type.elem_type))
            if value.name == _SWITCH and type.dtype == "bool" and type.size == 1:
                is_on = dimensions.size(_SWITCH, 1, may_be_zero=True) > 0
                node = tensors.builder.constant("", np.full(type.shape, is_on))
            else:
                node = tensors.builder.parameter(value.name, type, "input")
                axis_names |= {
                    (node, at): axis
                    for at, axis in enumerate(axes)
                    if isinstance(axis, str) and dimensions.bound.get(axis) == type.shape[at]
                }
            tensors.define(value.name, node)
    return axis_names


def _axes_of(value: ValueInfoProto) -> Axes:
    expect(value.type.HasField("tensor_type"), "it is not a tensor")
    expect(value.type.tensor_type.HasField("shape"), "the file does not say how many axes it has")
    return [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param.strip("?") or f"{value.name}_{position}"
        for position, axis in enumerate(value.type.tensor_type.shape.dim)
    ]


class _Sizes:
    def __init__(self, declared: dict[str, Axes], dimensions: Dimensions) -> None:
        self._declared, self._dimensions = declared, dimensions
        # Any other dimension only ever leads: it is the batch.
        self._inner = {axis for axes in declared.values() for axis in axes[1:]}
        pasts = [axes for name, axes in declared.items() if _PAST.fullmatch(name) and len(axes) > 2]
        lengths = [next((axis for axis in axes[:0:-1] if isinstance(axis, str)), None) for axes in pasts]
        self._pasts = list(filter(None, lengths))
        # A name such as "batch_size x num_heads" may stand for anything.
        self._names = {axis for axes in declared.values() for axis in axes if str(axis).isidentifier()}
        tokens = next((name for name in _TOKENS if len(declared.get(name, ())) > 1), None)
        masks = _MASKS[:1] if tokens == "decoder_input_ids" else _MASKS
        self._mask = next((name for name in masks if tokens and self._pasts and len(declared.get(name, ())) == 2), None)
        self._step = declared[tokens][1] if tokens and self._mask else None

    def of_input(self, name: str) -> tuple[int, ...]:
        axes = self._declared[name]
        if name == self._mask and isinstance(total := axes[1], str) and self._step is not None:
            # It covers the past and the new tokens, whatever it is called: even "past_sequence_length + 1".
            both = self._size(self._pasts[0]) + self._size(self._step)
            is_own = total not in (*self._pasts, self._step) and self._dimensions.is_given(total)
            return self._size(axes[0]), self._size(total) if is_own else both
        return tuple(map(self._size, axes))

    def _size(self, axis: int | str) -> int:
        if isinstance(axis, int):
            return axis
        terms = [term.strip() for term in axis.split("+")]
        is_sum = terms[1:] and all(term in self._names or re.fullmatch("[0-9]{1,9}", term) for term in terms)
        if is_sum and not self._dimensions.is_given(axis):
            return sum(self._size(term if term in self._names else int(term)) for term in terms)
        default = DEFAULT_SIZE if axis in self._inner and axis != self._step else 1
        return self._dimensions.size(axis, default, may_be_zero=axis in self._pasts)
