"""A convolution as a matmul of pixels by filters.

    padded[n, y, x, c] = image[n, c, y - 1, x - 1]                  only if it has padding, or its channels second
    result[pixel, f]   = tail(sum(i, j, c) padded[n, y + i, x + j, c] * weight[f, c, i, j])

One with a filter for each channel sums over its taps alone, on vectors of channels.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import affine, bounds, is_within, reduce, rewrite, unflatten
from axiscope.ir.expression import Apply, Expr, Load, Reduce, Var, loads_in
from axiscope.ir.form import Form, spatial_loops
from axiscope.kernels.images import winograd
from axiscope.kernels.images.channels import channels_last
from axiscope.kernels.images.stages import Stage, Stages
from axiscope.kernels.loop_ir import substituted
from axiscope.ops.attention import uncast
from axiscope.ops.registry import Tensor

LEAST_FILTERS = 8  # with fewer, the pixels fill a vector better
MOST_GROWTH = 4  # of an image by its padding; a larger copy would be mostly zeros


class Convolution(NamedTuple):
    total: Reduce
    image: Load
    weight: Load
    channel: Var  # that of the image: a loop of the sum, or the filter itself
    axis: int  # of the image, along which that runs


@lru_cache(maxsize=1 << 10)
def convolution_of(form: Form) -> Convolution | None:
    """Of a kernel that has `nn.conv`, unless its groups, or what was fused with it, make it another kind of sum."""
    if len(form.shape) < 3 or form.shape[1] < LEAST_FILTERS or len(form.reductions) != 1 or form.has_checks:
        return None
    (total,), (batch, filters, *space) = form.reductions, form.loops
    if not isinstance(total.body, Apply) or total.body.function != "multiply":
        return None
    image, weight = map(uncast, total.body.arguments)
    if not (isinstance(image, Load) and isinstance(weight, Load)) or loads_in(image) != [image]:
        return None
    if not weight.variables.isdisjoint((batch, *space)) or not all(loop.extent for loop in form.loops):
        return None
    channel = filters if filters in image.variables else total.loops[0]
    axes = [axis for axis, index in enumerate(image.indices) if channel in index.variables]
    if channel.extent > 1 and [image.indices[axis] for axis in axes] != [channel]:
        return None
    size = math.prod(high - low + 1 for low, high in map(bounds, image.indices))
    is_compact = image.indices and size <= MOST_GROWTH * max(form.operands[image.operand].size, form.size)
    return Convolution(total, image, weight, channel, axes[0] if axes else -1) if is_compact else None


@lru_cache(maxsize=1 << 10)
def convolution_stages(
    form: Form, stored: frozenset[int], turned: frozenset[int], is_turned: bool
) -> tuple[Stage, ...]:
    """The operands that are `turned` have their channels last already, and the result may keep them so."""
    found, stages = convolution_of(form), Stages(form.operands)
    assert found
    shape, space = channels_last(form.shape), form.loops[2:]
    others = (load for load in form.loads if load not in loads_in(found.total) and load.operand not in turned)
    # A tail that reads a whole image with its channels second is better done on that side.
    waits = not is_turned and any(
        form.loops[1] in load.variables and not load.variables.isdisjoint(space) for load in others
    )
    tail = found.total if waits else form.body
    if found.weight.operand in stored and winograd.suits(form, found.total, found.image):
        total = winograd.total(stages, form, found.total, _with_channels_last(stages, found, pads=False), found.weight)
        own = dict(zip(channels_last(form.loops), spatial_loops(shape), strict=True))
        result = stages.add(shape, rewrite(substituted(tail, {found.total: total}), own))
    else:
        total = _direct(stages, form, found)
        pixel, filters = spatial_loops(matrix := (math.prod(shape[:-1]), shape[-1]))
        places = dict(zip(channels_last(form.loops), (*unflatten(pixel, shape[:-1]), filters), strict=True))
        result = stages.add(matrix, rewrite(substituted(tail, {found.total: total}), places), shape)
    if not is_turned:
        result = stages.add(form.shape, result(*channels_last(form.loops)))
    if waits:
        stages.add(form.shape, substituted(form.body, {found.total: result(*form.loops)}))
    return tuple(stages.made)


def _direct(stages: Stages, form: Form, found: Convolution) -> Expr:
    """The channels run innermost."""
    loads: dict[Expr, Expr] = {found.image: _with_channels_last(stages, found, pads=True)}
    loops = sorted((loop for loop in found.total.loops if loop.extent > 1), key=lambda loop: loop is found.channel)
    if found.channel is form.loops[1]:
        shape = tuple(loop.extent for loop in (*loops, found.channel))
        weights = stages.add(
            shape, rewrite(found.weight, dict(zip((*loops, found.channel), spatial_loops(shape), strict=True)))
        )
        loads[found.weight] = weights(*loops, found.channel)
    return reduce("add", loops, substituted(found.total.body, loads))


def _with_channels_last(stages: Stages, found: Convolution, pads: bool) -> Load:
    """The same element, from a copy of the image if need be. If that `pads`, no access is outside it."""
    image, shape = found.image, stages.types[found.image.operand].shape
    last = found.axis % len(shape)
    if last == len(shape) - 1 and (not pads or all(map(is_within, image.indices, shape))):
        return image
    order = [*(axis for axis in range(len(shape)) if axis != last), last]
    ends = [bounds(index) if pads else (0, size - 1) for index, size in zip(image.indices, shape, strict=True)]
    loops = spatial_loops(sizes := tuple(ends[axis][1] - ends[axis][0] + 1 for axis in order))
    source = Tensor(image.operand, shape, image.dtype)
    copy = stages.add(
        sizes, source(*(affine([(loops[order.index(axis)], 1)], low) for axis, (low, _) in enumerate(ends)))
    )
    return Load(image.dtype, copy.position, tuple(affine([(image.indices[axis], 1)], -ends[axis][0]) for axis in order))
