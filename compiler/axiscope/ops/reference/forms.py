"""Interprets any index form, with one array standing for all the values of a loop."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from axiscope.ir.arithmetic import cast, identity_of
from axiscope.ir.expression import Affine, Apply, Const, Expr, Load, Reduce, Var
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES, FLOATS, Array, Shape, working_dtype
from axiscope.ops.reference.scalars import FUNCTIONS, checked, combine, convert, widened
from axiscope.ops.scatter import scatter_of

# A reduction is evaluated in pieces of about this many elements.
_PIECE_ELEMENTS = 1 << 20


def evaluate_form(form: Form, arrays: Sequence[Array]) -> Array:
    """The result of `form`. A value of a 16-bit float type is rounded only by a `cast` and at the end."""
    result = np.empty(form.shape, DTYPES[form.body.dtype])
    if result.size:
        loops = dict(zip(form.loops, np.indices(form.shape, np.int64, sparse=True), strict=True))
        with np.errstate(all="ignore"):
            result[...] = _Scope(form, [widened(array) for array in arrays], loops, len(form.shape)).value(form.body)
    return result


class _Scope:
    """The values of expressions while `loops` run. All are arrays that broadcast, with at most `rank` axes."""

    def __init__(
        self, form: Form, arrays: Sequence[Array], loops: Mapping[Var, Array], rank: int, outer: "_Scope | None" = None
    ) -> None:
        self._arrays, self._loops, self._rank, self._outer = arrays, loops, rank, outer
        self._form = form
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

    def _shape(self, loops: Iterable[Var]) -> Shape:
        return np.broadcast_shapes((1,) * self._rank, *(self.value(loop).shape for loop in loops))

    def _reduce(self, part: Reduce) -> Array:
        """The reduction's loops are flattened onto one new axis in front, so outer values still broadcast."""
        extents = [loop.extent for loop in part.loops]
        count = math.prod(extents)
        kept = self._shape(part.variables)
        factors = _factors(part, self._form)
        held = (self._shape(factor.variables - {*part.loops}) for factor in factors)
        step = max(_PIECE_ELEMENTS // max(map(math.prod, held), default=math.prod(kept)), 1)
        total = self.value(identity_of(part.combiner, part.dtype))
        for start in range(0, count, step):
            positions = np.arange(start, min(start + step, count))
            loops = [index.reshape(-1, *(1,) * self._rank) for index in np.unravel_index(positions, extents)]
            inner = _Scope(self._form, self._arrays, dict(zip(part.loops, loops, strict=True)), self._rank + 1, self)
            shape = (len(positions), *kept)
            if factors:
                piece = _summed_product(inner.value(factors[0]), inner.value(factors[1]), shape)
            else:
                piece = combine(part.combiner, np.broadcast_to(inner.value(part.body), shape), (0,))
            total = FUNCTIONS[part.combiner](total, piece)
        return np.asarray(total)


def _factors(part: Reduce, form: Form) -> tuple[Expr, ...]:
    """Of a sum of products of floats, which BLAS takes in a hundredth of the time."""
    match part:
        case Reduce(combiner="add", body=Apply(function="multiply", arguments=factors)) if part.dtype in FLOATS:
            return factors
    if (scatter := scatter_of(form)) and scatter.total is part and part.combiner == "add":
        named, term, _ = part.body.children
        return cast(named, part.dtype), term
    return ()


def _summed_product(left: Array, right: Array, shape: Shape) -> Array:
    """Over the first axis, when both are broadcast to `shape`."""
    operands: list[Any] = []
    for factor in (left, right):
        sizes = (1,) * (len(shape) - factor.ndim) + factor.shape
        axes = [0, *(axis for axis, size in enumerate(sizes) if axis and size > 1)]
        whole = np.broadcast_to(factor, (shape[0], *sizes[1:]))
        operands += whole.reshape([shape[axis] for axis in axes]), axes
    kept = sorted({*operands[1], *operands[3]} - {0})
    product: Array = np.einsum(*operands, kept, optimize=True)
    return product.reshape([size if axis in kept else 1 for axis, size in enumerate(shape)][1:])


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
