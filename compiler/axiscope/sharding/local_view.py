"""LowerGlobalViewToLocalView: one device's form of an op, over the buffers that the device really holds.

A loop over a shard counts from zero. Its global index is rebuilt from that, and each access is turned back into
a position in the local buffer. Where loop and operand have the same cut, the two cancel.
"""

import itertools
import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from axiscope.ir import arithmetic
from axiscope.ir.arithmetic import add, affine, bounds, const, floor_divide, floor_mod, rewrite, subtract, variable
from axiscope.ir.cut import Ranges, intersect, length
from axiscope.ir.dtensor import Partial, held_ranges
from axiscope.ir.expression import INDEX, Expr, Load, Reduce, Var, loads_in, walk
from axiscope.ir.form import Form
from axiscope.ir.types import Array, TensorType
from axiscope.ops.attention import attention_of, softmax_of, with_log_sum_exp, without_sink
from axiscope.ops.attention_gradient import statistics_of
from axiscope.sharding.legalize import Step
from axiscope.sharding.linearity import linear_part, narrows
from axiscope.sharding.links import OpAxes, axes_of


class LocalForm(NamedTuple):
    """The form's operands are the op's own, followed by `tables`: the device's offsets and index maps."""

    form: Form
    tables: tuple[Array, ...]


def local_form(step: Step, coordinates: tuple[int, ...]) -> LocalForm:
    assert step.choice is not None
    assert step.form is not None
    splits = [(split, coordinate) for split, coordinate in zip(step.choice.splits, coordinates, strict=True) if split]
    iterations = tuple(
        (loop, held_ranges(loop.extent, ((split.cut, at) for split, at in splits if split.loop is loop)))
        for loop in dict.fromkeys(split.loop for split, _ in splits)
    )
    held = tuple(operand.tensor.ranges(coordinates) for operand in step.operands)
    local = _localize(axes_of(step.form), iterations, held, step.tensor.type.shape != step.form.shape)
    return _of_terms(local, step, coordinates) if any(operand.tensor.is_partial for operand in step.operands) else local


def _of_terms(local: LocalForm, step: Step, coordinates: tuple[int, ...]) -> LocalForm:
    """An op on one device's terms of a sum. What it adds to them is added by the first device alone."""
    assert step.form is not None
    body = local.form.body
    if narrows(step.form):  # the terms stay in float32, and only their total is rounded
        body = body.children[0] if narrows(local.form) else body
    for position in (position for position, coordinate in enumerate(coordinates) if coordinate):
        if terms := {at for at, each in enumerate(step.operands) if isinstance(each.tensor.layout[position], Partial)}:
            linear = linear_part(body, terms)
            assert linear is not None
            body = linear
    return local._replace(form=replace(local.form, body=body))


@lru_cache(maxsize=1 << 12)
def _localize(
    axes: OpAxes, iterations: tuple[tuple[Var, Ranges], ...], held: tuple[tuple[Ranges, ...], ...], splits_keys: bool
) -> LocalForm:
    shares = dict(iterations)
    if splits_keys and (attention := attention_of(axes.form)):
        keys = shares[attention.key]
        shares |= dict.fromkeys(attention.keys, keys)
        form = axes.form if keys and keys[0][0] == 0 else without_sink(axes.form)
        axes = replace(axes, form=with_log_sum_exp(form))
    return _Localizer(axes, shares, held).run()


def indices_of(ranges: Ranges) -> Array:
    return np.concatenate([np.arange(start, stop) for start, stop in ranges or ((0, 0),)])


def _stripes(ranges: Ranges) -> tuple[int, int] | None:
    """The period and the width of evenly spaced ranges, of which the last may be narrower."""
    period, width = ranges[1][0] - ranges[0][0], length(ranges[:1])
    regular = all(b[0] - a[0] == period and a[1] - a[0] == width for a, b in itertools.pairwise(ranges))
    return (period, width) if regular and length(ranges[-1:]) <= width else None


class _Localizer:
    def __init__(self, axes: OpAxes, iterations: dict[Var, Ranges], held: tuple[tuple[Ranges, ...], ...]) -> None:
        self.axes, self.form, self.iterations, self.held = axes, axes.form, iterations, held
        self.tables: list[Array] = []
        self.local = {loop: variable(loop.name, length(ranges)) for loop, ranges in iterations.items()}
        self.exact = {loop: self._global_index(self.local[loop], ranges) for loop, ranges in iterations.items()}
        self.offsets: dict[Var, Expr] = {}
        self.done: dict[Expr, Expr] = {}

    def run(self) -> LocalForm:
        form = self.form
        statistics = statistics_of(form)
        has_all_keys = statistics and self.iterations.keys().isdisjoint(statistics.keys)
        if attention := statistics if has_all_keys else attention_of(form):
            # Each copy of the score would get tables of its own, and a kernel would no longer see one softmax in them.
            key, first, second = (self.local.get(loop, loop) for loop in attention.keys)
            score, sink = self._converted(attention.score), attention.sink and self._converted(attention.sink)
            if key.extent:
                self.done |= zip(attention.softmax, softmax_of(score, (key, first, second), sink), strict=True)
        body = self._converted(form.body)
        if total := form.biased_sum:
            shares = (self.iterations[loop] for loop in total.loops if loop in self.iterations)
            body = body if all(ranges and ranges[0][0] == 0 for ranges in shares) else self.done[total]
        for row, index in self.axes.lookups.items():
            if row in self.iterations:
                position = self._position(self.done[index], self.iterations[row], row.extent)
                mine = arithmetic.within([position], (self.local[row].extent,))
                body = arithmetic.select(mine, body, const(0, body.dtype))
        operands = [
            TensorType(tuple(map(length, ranges)), operand.dtype)
            for ranges, operand in zip(self.held, form.operands, strict=True)
        ]
        operands += [TensorType(table.shape, INDEX) for table in self.tables]
        shape = tuple(self.local.get(loop, loop).extent for loop in form.loops)
        return LocalForm(Form(tuple(operands), shape, body), tuple(self.tables))

    def _converted(self, root: Expr) -> Expr:
        for part in walk(root, self.done):
            self.done[part] = self._convert(part)
        return self.done[root]

    def _convert(self, part: Expr) -> Expr:
        children = [self.done[child] for child in part.children]
        match part:
            case Var() if part in self.iterations:
                return self._shifted(part)
            case Load():
                return Load(part.dtype, part.operand, tuple(self._index(part, axis) for axis in range(len(children))))
            case Reduce():
                return arithmetic.reduce(
                    part.combiner, [self.local.get(loop, loop) for loop in part.loops], children[0]
                )
        return arithmetic.with_children(part, children)

    def _shifted(self, loop: Var) -> Expr:
        """The global index with the device's offset as an operand, so that devices share one kernel."""
        if loop not in self.offsets:
            ranges = self.iterations[loop]
            self.offsets[loop] = self.exact[loop]
            if len(ranges) == 1 and self.local[loop].extent < loop.extent:
                # Counting in units shows that the offset is whole heads, so that divisions by their size cancel.
                unit = math.gcd(ranges[0][0], self.local[loop].extent)
                offset = self._table(np.array(ranges[0][0] // unit))
                # The clamp changes nothing, and lets range analysis prove accesses in bounds.
                room = (loop.extent - self.local[loop].extent) // unit
                clamped = arithmetic.call("minimum", arithmetic.call("maximum", offset, 0), room)
                self.offsets[loop] = affine([(self.local[loop], 1), (clamped, unit)])
        return self.offsets[loop]

    def _index(self, load: Load, axis: int) -> Expr:
        index, ranges = load.indices[axis], self.held[load.operand][axis]
        size = self.form.operands[load.operand].shape[axis]
        if length(ranges) == size:
            return self.done[index]
        return self._position(self.done[index] if loads_in(index) else rewrite(index, self.exact), ranges, size)

    def _table(self, values: Array, *indices: Expr) -> Expr:
        self.tables.append(values.astype(INDEX))
        return Load(INDEX, len(self.form.operands) + len(self.tables) - 1, indices)

    def _global_index(self, position: Expr, ranges: Ranges) -> Expr:
        if len(ranges) < 2:
            return add(position, ranges[0][0] if ranges else 0)
        if stripes := _stripes(ranges):
            period, width = stripes
            return affine([(floor_divide(position, width), period), (floor_mod(position, width), 1)], ranges[0][0])
        return self._table(indices_of(ranges), position)

    def _position(self, index: Expr, ranges: Ranges, size: int) -> Expr:
        """Where a global index lies in a buffer that holds `ranges`. Indices outside the axis stay outside."""
        low, high = bounds(index)
        before, reached = length(intersect(ranges, ((0, low),))), intersect(ranges, ((low, high + 1),))
        if not reached:
            return const(-1)
        relative = subtract(index, reached[0][0])
        if len(reached) == 1:
            return add(relative, before)
        stripes = _stripes(reached)
        if stripes and arithmetic.is_within(index, size) and not loads_in(index):
            period, width = stripes
            return affine([(floor_divide(relative, period), width), (floor_mod(relative, period), 1)], before)
        positions = np.zeros(size, INDEX)
        positions[indices_of(ranges)] = np.arange(1, length(ranges) + 1)
        return subtract(self._table(positions, index), 1)
