"""What a GPU needs to know about an access: along which loop it runs, and whether it is one aligned vector."""

from collections.abc import Sequence

from axiscope.ir.arithmetic import (
    affine,
    call,
    const,
    flatten,
    floor_divide,
    floor_mod,
    rewrite,
    terms_of,
    variable,
    within,
)
from axiscope.ir.conditions import TRUE
from axiscope.ir.expression import Expr, Load, Var
from axiscope.ir.form import Form
from axiscope.ir.types import Shape, strides_of
from axiscope.kernels.loop_ir import LANE


def lane_of(*values: Expr) -> Var | None:
    return next((axis for value in values for axis in value.variables if axis.name == LANE), None)


def at_lane(value: Expr, number: int) -> Expr:
    lane = lane_of(value)
    return rewrite(value, {lane: const(number)}) if lane else value


def is_aligned(index: Expr, lane: Var) -> bool:
    """Whether `index` is the lane plus a multiple of the number of lanes."""
    terms, offset = terms_of(affine([(index, 1), (lane, -1)]))
    return offset % lane.extent == 0 and all(lane not in atom.variables and n % lane.extent == 0 for atom, n in terms)


def is_whole_vector(indices: Sequence[Expr], shape: Shape) -> bool:
    """Whether the lanes are neighbours in memory, aligned, and all inside the tensor or all outside it."""
    lane = lane_of(*indices)
    return (
        lane is not None
        and is_aligned(flatten(indices, shape), lane)
        and all(
            lane not in within([index], (size,)).variables or (is_aligned(index, lane) and size % lane.extent == 0)
            for index, size in zip(indices, shape, strict=True)
        )
    )


def runs_along(form: Form, load: Load, axis: Var) -> bool:
    """Whether a step along `axis` moves the load to the next element, at least within a row."""
    terms, _ = terms_of(flatten(load.indices, form.operands[load.operand].shape))
    return any(factor == 1 and atom.variables == {axis} for atom, factor in terms)


def locate(axes: Sequence[Var], start: Expr, lanes: int = 1) -> tuple[dict[Expr, Expr], Expr]:
    """The indices of `axes`, taken as one, for a vector at `start`, and the condition that it is inside them.

    A position past the end becomes the last one. A thread with nothing to do then repeats a neighbour's work,
    which needs no branch, no mask on its loads, and cannot fail a `checked` index by itself.
    """
    shape = tuple(axis.extent for axis in axes)
    strides = strides_of((1, *shape))
    count, number = strides[0] // lanes, floor_divide(start, lanes)
    inside = call("less", number, count)
    if inside is not TRUE:
        number = call("minimum", number, count - 1)
    position = affine([(number, lanes), (variable(LANE, lanes), 1)])
    indices: dict[Expr, Expr] = {}
    for axis, stride in zip(axes, strides[1:], strict=True):
        indices[axis], position = floor_divide(position, stride), floor_mod(position, stride)
    return indices, inside
