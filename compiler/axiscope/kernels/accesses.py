"""What a kernel needs to know about an access: along which loop it runs, and whether it is one aligned vector."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from axiscope.ir.arithmetic import (
    affine,
    call,
    const,
    flatten,
    floor_divide,
    floor_mod,
    is_within,
    rewrite,
    terms_of,
    variable,
)
from axiscope.ir.conditions import TRUE
from axiscope.ir.expression import Expr, Load, Var, walk
from axiscope.ir.form import Form
from axiscope.ir.types import Shape, strides_of
from axiscope.kernels.loop_ir import LANE, Part, Register, substituted


def lane_of(*values: Expr) -> Var | None:
    return next((axis for value in values for axis in value.variables if axis.name == LANE), None)


@lru_cache(maxsize=1 << 10)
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
    if lane is None or not is_aligned(flatten(indices, shape), lane):
        return False
    unsure = [(at, size) for at, size in zip(indices, shape, strict=True) if not is_within(at, size)]
    return all(is_aligned(at, lane) and size % lane.extent == 0 for at, size in unsure if lane in at.variables)


def pieces(indices: Sequence[Expr], shape: Shape) -> list[tuple[Sequence[Expr], int]]:
    """The first indices and the lanes of one access to an aligned vector, or else of one access for each lane."""
    lane = lane_of(*indices)
    held = {part for index in indices for part in walk(index) if isinstance(part, Register | Part) and part.lanes > 1}
    if not held and (lane is None or is_whole_vector(indices, shape)):
        return [([at_lane(index, 0) for index in indices], lane.extent if lane else 1)]
    found: list[tuple[Sequence[Expr], int]] = []
    for number in range(lane.extent if lane else max(part.lanes for part in held)):
        known: dict[Expr, Expr] = {part: part_of(part, number, 1) for part in held}
        found.append(([substituted(index, known | {lane: const(number)} if lane else known) for index in indices], 1))
    return found


def part_of(vector: Register | Part, first: int, lanes: int) -> Register | Part:
    register, start = (vector.register, vector.first) if isinstance(vector, Part) else (vector, 0)
    return register if lanes == register.lanes else Part(vector.dtype, register, start + first, lanes)


def reads_only_its_own(form: Form, operand: int) -> bool:
    """Whether each element of the result reads just the same element of this operand, outside any reduction."""
    own = Load(form.body.dtype, operand, tuple(affine([(loop, 1)]) for loop in form.loops))
    is_alone = all(load is own for load in form.loads if load.operand == operand)
    return form.operands[operand] == form.result and is_alone and all(own not in walk(each) for each in form.reductions)


def runs_along(form: Form, load: Load, axis: Var) -> bool:
    """Whether a step along `axis` moves the load to the next element, at least within a row."""
    terms, _ = terms_of(flatten(load.indices, form.operands[load.operand].shape))
    return any(factor == 1 and atom.variables == {axis} for atom, factor in terms)


@lru_cache(maxsize=1 << 10)  # the cells of a tile share their rows and columns
def locate(axes: tuple[Var, ...], start: Expr, lanes: int = 1) -> tuple[Mapping[Expr, Expr], Expr]:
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
