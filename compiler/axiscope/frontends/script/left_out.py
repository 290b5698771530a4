"""Works out the type of a constant that TVM's printer left out, from the call that reads it and its result's type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from axiscope.ir.graph import Node
from axiscope.ir.types import Shape, TensorType
from axiscope.ops.elementwise import BINARY

LEFT_OUT = "TVM left this constant out of the text. Print with `show_meta=True`, or use `R.const` or a parameter."
_NORMS = ("nn.batch_norm", "nn.group_norm", "nn.instance_norm", "nn.layer_norm", "nn.rms_norm")


@dataclass(frozen=True)
class LeftOut:
    """`metadata[kind][number]`, in a script without its metadata."""

    number: int


def type_in_call(
    op: str, position: int, arguments: Sequence[Any], keywords: Mapping[str, Any], result: TensorType | None
) -> TensorType | None:
    """Of the argument at `position`. Where several would fit, it is the one that models usually have."""
    other = next((each.type for each in arguments if isinstance(each, Node)), None)
    if op in _NORMS and other and position:
        axes = keywords.get("axis", keywords.get("channel_axis", keywords.get("axes", -1)))
        listed = axes if isinstance(axes, tuple) else (axes,)
        fits = all(isinstance(axis, int) and -other.rank <= axis < other.rank for axis in listed)
        return TensorType(tuple(other.shape[axis] for axis in listed), other.dtype) if fits else None
    if result is None:
        return None
    if op == "reshape" and not position:
        return TensorType((result.size,), result.dtype)
    if op == "permute_dims":
        axes = keywords.get("axes", (*arguments, None)[1]) or tuple(reversed(range(result.rank)))
        fits = isinstance(axes, tuple) and set(axes) == set(range(result.rank))
        return (
            TensorType(tuple(result.shape[axes.index(at)] for at in range(result.rank)), result.dtype) if fits else None
        )
    if other is None or not other.rank or not result.rank:
        return None
    if op == "matmul" and position == 1:
        return TensorType((other.shape[-1], *result.shape[-1:][: result.rank >= other.rank]), other.dtype)
    if op.startswith("nn.conv") and position == 1:
        # A transposed convolution has the filters of the one that goes the other way.
        ends = (result.shape, other.shape) if "transpose" in op else (other.shape, result.shape)
        shape = _filters(*ends, keywords, "IO" if "transpose" in op else "OI")
        return TensorType(shape, other.dtype) if shape else None
    if op in BINARY:  # a bias: for each channel of an image, or else for each feature
        is_image = other.rank == 4 and other.shape == result.shape
        shape = (
            (result.shape[1], 1, 1) if is_image else result.shape[-1:] if other.shape == result.shape else result.shape
        )
        return TensorType(shape, other.dtype)
    return None


def _filters(data: Shape, result: Shape, keywords: Mapping[str, Any], kernel: str) -> Shape | None:
    """The printer writes out every attribute. A stride leaves a choice of windows, and an odd one is preferred."""
    rank, groups = len(data) - 2, keywords.get("groups", 1)
    strides, dilation = (keywords.get(name, (1,) * rank) for name in ("strides", "dilation"))
    padding = keywords.get("padding", (0, 0) * rank)
    extra = keywords.get("output_padding", (0,) * rank)
    lists = [(extra, rank), (strides, rank), (dilation, rank), (padding, 2 * rank), ((groups,), 1), (result, rank + 2)]
    if not all(isinstance(x, tuple) and len(x) == n and all(type(item) is int for item in x) for x, n in lists):
        return None
    layouts = keywords.get("data_layout", "NC"), keywords.get("kernel_layout", kernel)
    if min(*strides, *dilation, groups) < 1 or [str(layout)[:2] for layout in layouts] != ["NC", kernel]:
        return None
    window = []
    for at in range(rank):
        room = data[2 + at] + padding[at] + padding[rank + at] - (result[2 + at] - 1) * strides[at] - extra[at]
        taps = (room - 1) // dilation[at] + 1
        window.append(
            taps - (kernel == "OI" and taps % 2 == 0 and strides[at] > 1 and (taps != strides[at] or taps == 2))
        )
    return (result[1], data[1] // groups, *window) if min(window) > 0 else None
