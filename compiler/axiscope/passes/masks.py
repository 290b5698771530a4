"""Reads the structure out of a mask: which keys a query sees, where that follows from their positions alone."""

import math
from collections.abc import Mapping

import numpy as np

from axiscope.ir.arithmetic import affine, call, cast, const, select, subtract, with_children
from axiscope.ir.conditions import FALSE, TRUE, both, margin, negation
from axiscope.ir.expression import INDEX, Apply, Const, Expr, Reduce, Var, loads_in, reductions_in, walk
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import FLOATS, Array, working_dtype
from axiscope.ops.attention import band_of, margins_of


def pattern_of(value: Array) -> Form | None:
    """A constant as a formula, if it is one number, a run of positions, or a band along its last two axes."""
    dtype, loops = value.dtype.name, spatial_loops(value.shape)
    if not value.size:
        return None
    first = value.flat[0]
    if (value == first).all():
        return Form((), value.shape, const(first.item(), dtype))
    if dtype == INDEX:
        steps = [int(value.take(min(1, size - 1), axis).flat[0]) - int(first) for axis, size in enumerate(value.shape)]
        grid: tuple[Array, ...] = np.indices(value.shape, sparse=True)
        is_small = max(map(abs, (*steps, int(first)))) < 2**32
        if is_small and (value == first + sum(step * at for step, at in zip(steps, grid, strict=True))).all():
            return Form((), value.shape, affine(zip(loops, steps, strict=True), int(first)))
    if value.ndim < 2:
        return None
    other = value.flat[np.argmax(value != first)]
    distance = np.arange(value.shape[-1]) - np.arange(value.shape[-2])[:, None]
    for inside, outside in (first, other), (other, first):
        found = distance[value.reshape(-1, *distance.shape)[0] == inside]
        low, high = int(found.min(initial=2**60)), int(found.max(initial=-(2**60)))
        if (value == np.where((low <= distance) & (distance <= high), inside, outside)).all():
            ahead = subtract(loops[-1], loops[-2])
            seen = both(call("less_equal", low, ahead), call("less_equal", ahead, high))
            return Form((), value.shape, select(seen, const(inside.item(), dtype), const(outside.item(), dtype)))
    return None


def _hides(value: Expr) -> bool:
    """Whether a score this low has no weight beside any ordinary one. Models write -1e9, or their type's least."""
    return isinstance(value, Const) and value.value <= (-6e4 if value.dtype == "float16" else -1e9)


def _evaluated(part: Apply, arguments: list[Const]) -> Const:
    from axiscope.ops.reference.scalars import FUNCTIONS, convert  # most plans need not wait for this import

    arrays = [np.array(argument.value, working_dtype(argument.dtype)) for argument in arguments]
    with np.errstate(all="ignore"):
        result = convert(arrays[0], part.dtype) if part.function == "cast" else FUNCTIONS[part.function](*arrays)
    return const(result.item(), part.dtype)


def _assuming(score: Expr, known: Mapping[Expr, Expr], absorbs: bool) -> Expr:
    """The score where some comparisons have these values. If a mask `absorbs`, adding to it changes nothing."""
    done: dict[Expr, Expr] = {}
    for part in walk(score):
        children = [done[child] for child in part.children]
        constants = [child for child in children if isinstance(child, Const)]
        if part in known or isinstance(part, Reduce):
            done[part] = known.get(part, part)
        elif not isinstance(part, Apply) or part.function in ("select", "checked") or not constants:
            done[part] = with_children(part, children)
        elif len(constants) == len(children):
            done[part] = _evaluated(part, constants)
        else:
            (constant,), (other,) = constants, (child for child in children if not isinstance(child, Const))
            is_sum, is_either = (part.function, part.dtype in FLOATS) == ("add", True), part.dtype == "bool"
            if (is_sum and ((absorbs and _hides(constant)) or not constant.value)) or (
                is_either and part.function == "or"
            ):
                done[part] = constant if constant.value else other
            else:
                done[part] = with_children(part, children)
    return done[score]


def structured(score: Expr, row: Var, key: Var) -> Expr:
    """The score with every comparison of positions that masks it as one outermost `select`."""
    known: dict[Expr, Expr] = {}
    seen, is_exact = [], True
    for part in walk(score):
        for value, condition in ((TRUE, part), (FALSE, negation(part))) if margin(part) else ():
            room = margin(condition)
            if room and band_of(room, row, key) and _hides(rest := _assuming(score, {part: negation(value)}, True)):
                known[part] = value
                seen.append(condition)
                is_exact &= rest is const(-math.inf, score.dtype)
                break
    visible = _assuming(score, known, False)
    if not reductions_in(visible) or not (is_exact or _leaves_a_key(visible, seen, row, key)):
        return score
    if margins_of(visible, -math.inf):  # such as a chunk's start, which is no band
        condition, visible, _ = visible.children
        seen.append(condition)
    return select(both(*seen), cast(visible, score.dtype), const(-math.inf, score.dtype))


def _leaves_a_key(visible: Expr, seen: list[Expr], row: Var, key: Var) -> bool:
    """Whether each query has a key that nothing masks. A row of finite low scores would weigh all its keys alike."""
    bands = [band for condition in seen if (room := margin(condition)) and (band := band_of(room, row, key))]
    low, high = max(band.low for band in bands), min(band.high for band in bands)
    has_other_masks = set(loads_in(visible)) != set(loads_in(reductions_in(visible)[0]))
    has_other_masks |= any(_hides(part) for part in walk(visible))
    return not has_other_masks and low <= high and high >= 0 and row.extent - 1 + low < key.extent
