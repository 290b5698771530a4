"""Interprets any index form, with one array standing for all the values of a loop."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from axiscope.ir.arithmetic import identity_of
from axiscope.ir.expression import Affine, Apply, Const, Expr, Load, Reduce, Var
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES, Array, working_dtype
from axiscope.ops.reference.scalars import FUNCTIONS, checked, combine, convert, widened

# A reduction is evaluated in pieces of about this many elements.
_PIECE_ELEMENTS = 1 << 20


def evaluate_form(form: Form, arrays: Sequence[Array]) -> Array:
    """The result of `form`. A value of a 16-bit float type is rounded only by a `cast` and at the end."""
    result = np.empty(form.shape, DTYPES[form.body.dtype])
    if result.size:
        loops = dict(zip(form.loops, np.indices(form.shape, np.int64, sparse=True), strict=True))
        with np.errstate(all="ignore"):
            result[...] = _Scope([widened(array) for array in arrays], loops, len(form.shape)).value(form.body)
    return result


class _Scope:
    """The values of expressions while `loops` run. All are arrays that broadcast, with at most `rank` axes."""

    def __init__(
        self, arrays: Sequence[Array], loops: Mapping[Var, Array], rank: int, outer: "_Scope | None" = None
    ) -> None:
        self._arrays, self._loops, self._rank, self._outer = arrays, loops, rank, outer
        self._values: dict[Expr, Array] = dict(loops.items())

    def value(self, root: Expr) -> Array:
        stack = [root]
        while stack:
            part = stack.pop()
            if part in self._values:
                continue
            if self._outer and part.variables.isdisjoint(self._loops):
                self._values[part] = self._outer.value(part)
            elif isinstance(part, Reduce):
                self._values[part] = self._reduce(part)
            elif missing := [child for child in part.children if child not in self._values]:
                stack += [part, *reversed(missing)]
            else:
                self._values[part] = np.asarray(self._apply(part, [self._values[child] for child in part.children]))
        return self._values[root]

    def _apply(self, part: Expr, children: list[Array]) -> Array:
        match part:
            case Const():
                return np.array(part.value, working_dtype(part.dtype))
            case Affine():
                terms = zip(children, part.terms, strict=True)
                return sum((child * _wrapped(factor) for child, (_, factor) in terms), _wrapped(part.offset))
            case Load():
                return _load(self._arrays[part.operand], children)
            case Apply(function="cast"):
                return widened(convert(children[0], part.dtype))
            case Apply(function="checked"):
                return checked(children[0], int(children[1]))
        assert isinstance(part, Apply), f"{part} is not bound by any loop"
        return FUNCTIONS[part.function](*children)

    def _reduce(self, part: Reduce) -> Array:
        """The reduction's loops are flattened onto one new axis in front, so outer values still broadcast."""
        extents = [loop.extent for loop in part.loops]
        count = math.prod(extents)
        kept = np.broadcast_shapes((1,) * self._rank, *(self.value(loop).shape for loop in part.variables))
        step = max(_PIECE_ELEMENTS // math.prod(kept), 1)
        total = self.value(identity_of(part.combiner, part.dtype))
        for start in range(0, count, step):
            positions = np.arange(start, min(start + step, count))
            loops = [index.reshape(-1, *(1,) * self._rank) for index in np.unravel_index(positions, extents)]
            inner = _Scope(self._arrays, dict(zip(part.loops, loops, strict=True)), self._rank + 1, self)
            elements = np.broadcast_to(inner.value(part.body), (len(positions), *kept))
            total = FUNCTIONS[part.combiner](total, combine(part.combiner, elements, (0,)))
        return np.asarray(total)


def _wrapped(number: int) -> Array:
    return np.array(number % 2**64, np.uint64).astype(np.int64)


def _load(array: Array, indices: Sequence[Array]) -> Array:
    if array.size == 0:
        return np.zeros((), array.dtype)
    clipped = [np.clip(index, 0, size - 1) for index, size in zip(indices, array.shape, strict=True)]
    elements: Array = array[*clipped]
    for index, inside in zip(indices, clipped, strict=True):
        if not np.array_equal(index, inside):
            elements = np.where(index == inside, elements, np.zeros((), array.dtype))
    return elements
