"""The ways in which checkpoints name and lay out a weight, where they differ from transformers' model."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.names import short_name
from axiscope.ir.graph import Node
from axiscope.ir.types import Array, Shape

_STACKED = re.compile(r"(.*\.experts)\.(gate_up_proj|down_proj)")
# Older checkpoints also hold these buffers, which follow from the config.
_BUFFERS = (".attn.bias", ".attn.masked_bias", ".rotary_emb.inv_freq")
# Activations and the cache are not quantised in a run.
_OTHER_SCALES = re.compile(r"[._](input|output|activation|q|k|v|kv|prob)_(scale(_ub)?|zero_point)$")
_OWN_KEYS = re.compile(r"layers\.(\d{1,4})\.self_attn\.[kv]_(proj|norm)\.")


class Source(NamedTuple):
    """Tensors of one shape, by their short names, and how they make a weight."""

    names: list[str]
    shape: Shape
    join: Callable[[list[Array]], Array] = lambda parts: parts[0]


def sources_of(node: Node, architecture: Architecture, shape_of: Callable[[str], Any]) -> Iterator[Source]:
    """The first that a checkpoint has counts. `shape_of` gives a stored tensor's shape, as a list."""
    name, shape = short_name(node.name), node.type.shape
    if not (stacked := _STACKED.fullmatch(name)):
        yield from (Source([short_name(each)], shape) for each in (node.name, *node.aliases))
        return
    count, rows, columns = shape
    if architecture.family == "qwen3_vl_moe_text" and shape_of(name) != list(shape):
        yield Source([name], (count, columns, rows), lambda parts: parts[0].swapaxes(1, 2))
    yield Source([name], shape)
    # One by one, each a linear layer.
    is_turned = architecture.traits.modules.expert_output_axis == 2
    outputs, inputs = (columns, rows) if is_turned else (rows, columns)
    parts = ("gate_proj", "up_proj") if stacked[2] == "gate_up_proj" else ("down_proj",)
    names = [f"{stacked[1]}.{expert}.{part}.weight" for expert in range(count) for part in parts]
    yield Source(names, (outputs // len(parts), inputs), partial(_stacked, (count, outputs, inputs), is_turned))


def _stacked(shape: Shape, is_turned: bool, parts: list[Array]) -> Array:
    whole = np.stack(parts).reshape(shape)
    return whole.swapaxes(1, 2) if is_turned else whole


def is_spare(name: str, architecture: Architecture) -> bool:
    """Whether a checkpoint may hold this tensor, although the model does not read it."""
    own = _OWN_KEYS.match(name)
    is_borrowed = own is not None and int(own[1]) < architecture.layers and architecture.stack[int(own[1])].borrows_keys
    return is_borrowed or f".{name}".endswith(_BUFFERS) or bool(_OTHER_SCALES.search(name))
