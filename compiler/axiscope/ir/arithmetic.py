"""Builds expressions, simplifying index arithmetic with the known range of every loop variable.

With `i < 4` and `j < 8`, `(8*i + j) // 8` becomes `i`, and `8*(k // 8) + k % 8` becomes `k`.
That is what lets reshapes and shard offsets vanish from a kernel's addresses.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from axiscope.ir.expression import INDEX, Affine, Apply, Const, Expr, Load, Reduce, Var, walk
from axiscope.ir.types import FLOATS, Shape, integer_range, strides_of

# Arguments share one type. On integers `divide` and `remainder` truncate, a zero divisor gives zero, and
# `and`, `or`, `xor` and `not` work on bits. `maximum` and `minimum` keep NaN. `round` rounds halves to even.
FLOAT_FUNCTIONS = ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "floor", "ceil", "round")
BITWISE = ("and", "or", "xor")
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
# `add`, `subtract`, `multiply`, `divide`, `remainder`, `floor_divide`, `floor_mod`, `power`, `maximum`, `minimum`,
# `and`, `or` and `xor` take two arguments; `negative`, `abs` and `not` take one. `select`, `cast` and `checked` have
# builders of their own below. Only kernels use `multiply_add`, `power_of_two` and `approximate_exp2`.

Operand = Expr | int | float


def const(value: float, dtype: str = INDEX) -> Const:
    if dtype in FLOATS:
        return Const(dtype, float(value))
    if dtype == "bool":
        return Const(dtype, int(bool(value)))
    low, high = integer_range(dtype)
    return Const(dtype, (int(value) - low) % (high - low + 1) + low)


def variable(name: str, extent: int) -> Var:
    return Var(INDEX, name, extent)


def terms_of(index: Expr) -> tuple[tuple[tuple[Expr, int], ...], int]:
    """An index as `(atom, coefficient)` pairs and an offset."""
    if isinstance(index, Affine):
        return index.terms, index.offset
    if isinstance(index, Const):
        return (), int(index.value)
    return ((index, 1),), 0


def affine(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The sum of `index * coefficient` over `terms`, plus `offset`."""
    total: dict[Expr, int] = {}
    for index, factor in terms:
        inner, shift = terms_of(index)
        offset += shift * factor
        for atom, coefficient in inner:
            total[atom] = total.get(atom, 0) + coefficient * factor
    kept = {atom: factor for atom, factor in total.items() if factor and bounds(atom) != (0, 0)}
    for atom, factor in kept.items():
        match atom:
            case Apply(function="floor_mod", arguments=(dividend, Const(value=int(divisor)))) if divisor > 0:
                quotient = _divide(dividend, divisor)
                if kept.get(quotient) == factor * divisor:
                    rest = [term for term in kept.items() if term[0] not in (atom, quotient)]
                    return affine([*rest, (dividend, factor)], offset)
    ordered = tuple(sorted(kept.items(), key=lambda term: -abs(term[1])))
    if not ordered:
        return const(offset)
    if len(ordered) == 1 and ordered[0][1] == 1 and offset == 0:
        return ordered[0][0]
    return Affine(INDEX, ordered, offset)


def _separate(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`(whole, rest)` such that `index == whole * divisor + rest`."""
    terms, offset = terms_of(index)
    whole = affine([(atom, factor // divisor) for atom, factor in terms if factor % divisor == 0], offset // divisor)
    return whole, affine([(atom, factor) for atom, factor in terms if factor % divisor], offset % divisor)


def _common_factor(index: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """A factor of `divisor` with `index == whole * factor + rest` and `0 <= rest < factor`."""
    for _, coefficient in terms_of(index)[0]:
        factor = math.gcd(coefficient, divisor)
        if 1 < factor < divisor:
            whole, rest = _separate(index, factor)
            if is_within(rest, factor):
                return factor, whole, rest
    return None


def _divide(index: Expr, divisor: int) -> Expr:
    whole, rest = _separate(index, divisor)
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return affine([(whole, 1)], low // divisor)
    if common := _common_factor(rest, divisor):
        return affine([(whole, 1), (_divide(common[1], divisor // common[0]), 1)])
    match rest:
        case Apply(function="floor_divide", arguments=(inner, Const(value=int(first)))) if first > 0:
            return affine([(whole, 1), (_divide(inner, first * divisor), 1)])
    return affine([(whole, 1), (Apply(INDEX, "floor_divide", (rest, const(divisor))), 1)])


def _modulo(index: Expr, divisor: int) -> Expr:
    _, rest = _separate(index, divisor)
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return affine([(rest, 1)], -(low // divisor) * divisor)
    if common := _common_factor(rest, divisor):
        factor, whole, small = common
        return affine([(_modulo(whole, divisor // factor), factor), (small, 1)])
    return Apply(INDEX, "floor_mod", (rest, const(divisor)))


def _simplify_index(function: str, left: Expr, right: Expr) -> Expr | None:
    if function in ("add", "subtract"):
        return affine([(left, 1), (right, 1 if function == "add" else -1)])
    if function == "multiply" and isinstance(left, Const):
        return affine([(right, int(left.value))])
    if isinstance(right, Const):
        if function == "multiply":
            return affine([(left, int(right.value))])
        if right.value > 0 and function in ("floor_divide", "floor_mod"):
            return (_divide if function == "floor_divide" else _modulo)(left, int(right.value))
    (left_low, left_high), (right_low, right_high) = bounds(left), bounds(right)
    if function == "less" and (left_high < right_low or left_low >= right_high):
        return const(left_high < right_low, "bool")
    if function == "less_equal" and (left_high <= right_low or left_low > right_high):
        return const(left_high <= right_low, "bool")
    return None


def call(function: str, *operands: Operand) -> Expr:
    """Apply a scalar function. A Python number takes the type of the other argument."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Expr)), INDEX)
    arguments = tuple(operand if isinstance(operand, Expr) else const(operand, dtype) for operand in operands)
    assert all(argument.dtype == dtype for argument in arguments), f"{function} of mixed types"
    if dtype == INDEX and function == "negative":
        return affine([(arguments[0], -1)])
    if dtype == INDEX and len(arguments) == 2 and (simple := _simplify_index(function, *arguments)):
        return simple
    if dtype == "bool" and function == "and":
        for known, other in (arguments, arguments[::-1]):
            if isinstance(known, Const):
                return other if known.value else known
    return Apply("bool" if function in COMPARISONS else dtype, function, arguments)


def add(left: Operand, right: Operand) -> Expr:
    return call("add", left, right)


def subtract(left: Operand, right: Operand) -> Expr:
    return call("subtract", left, right)


def multiply(left: Operand, right: Operand) -> Expr:
    return call("multiply", left, right)


def divide(left: Operand, right: Operand) -> Expr:
    return call("divide", left, right)


def floor_divide(left: Operand, right: Operand) -> Expr:
    return call("floor_divide", left, right)


def floor_mod(left: Operand, right: Operand) -> Expr:
    return call("floor_mod", left, right)


def select(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    assert condition.dtype == "bool"
    assert chosen.dtype == otherwise.dtype
    if isinstance(condition, Const):
        return chosen if condition.value else otherwise
    return Apply(chosen.dtype, "select", (condition, chosen, otherwise))


def cast(value: Expr, dtype: str) -> Expr:
    """Convert as C does. Floats saturate when they become integers, and anything but zero is true."""
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and value.dtype not in FLOATS and dtype not in FLOATS:
        return const(value.value, dtype)
    return Apply(dtype, "cast", (value,))


def checked(index: Expr, size: int) -> Expr:
    """`index`, which comes from data. The run fails if it is ever outside `range(size)`, in a `select` arm too."""
    return index if is_within(index, size) else Apply(INDEX, "checked", (index, const(size)))


def identity_of(combiner: str, dtype: str) -> Const:
    """What a reduction gives for no elements."""
    if combiner in BITWISE:
        return const(-(combiner == "and"), dtype)
    if combiner in ("add", "multiply"):
        return const(combiner == "multiply", dtype)
    low, high = (-math.inf, math.inf) if dtype in FLOATS else integer_range(dtype)
    return const(low if combiner == "maximum" else high, dtype)


def reduce(combiner: str, loops: Sequence[Var], body: Expr) -> Expr:
    if any(loop.extent == 0 for loop in loops):
        return identity_of(combiner, body.dtype)
    return Reduce(body.dtype, combiner, tuple(loops), body) if loops else body


@lru_cache(maxsize=1 << 16)
def bounds(value: Expr) -> tuple[int, int]:
    """The least and the greatest value that an integer expression can have."""
    least, most = integer_range(value.dtype)
    low, high = _unwrapped_bounds(value) or (least, most)
    return (low, high) if least <= low and high <= most else (least, most)


def _unwrapped_bounds(value: Expr) -> tuple[int, int] | None:
    match value:
        case Const():
            return int(value.value), int(value.value)
        case Var():
            return 0, max(value.extent - 1, 0)
        case Affine():
            ends = [sorted(end * factor for end in bounds(atom)) for atom, factor in value.terms]
            return value.offset + sum(end[0] for end in ends), value.offset + sum(end[1] for end in ends)
        case Apply(function="cast", arguments=(inner,)) if inner.dtype not in FLOATS:
            return bounds(inner)
        case Apply(function="select", arguments=(_, chosen, otherwise)):
            both = bounds(chosen) + bounds(otherwise)
            return min(both), max(both)
        case Apply(function="abs", arguments=(inner,)):
            return 0, max(map(abs, bounds(inner)))
        case Apply(function="floor_mod", arguments=(_, divisor)) if bounds(divisor)[0] > 0:
            return 0, bounds(divisor)[1] - 1
        case Apply(function=function, arguments=(left, right)) if function in _MONOTONE:
            if function == "floor_divide" and bounds(right)[0] <= 0:
                return None
            corners = [_MONOTONE[function](a, b) for a in bounds(left) for b in bounds(right)]
            return min(corners), max(corners)
    return None


_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "subtract": int.__sub__,
    "multiply": int.__mul__,
    "floor_divide": int.__floordiv__,
    "maximum": max,
    "minimum": min,
}


def is_within(index: Expr, size: int) -> bool:
    """Whether `index` provably stays in `range(size)`."""
    low, high = bounds(index)
    return low >= 0 and high < size


def within(indices: Sequence[Expr], shape: Shape) -> Expr:
    """The condition that `indices` lie inside `shape`. What can be proved is left out."""
    condition: Expr = const(True, "bool")
    for index, size in zip(indices, shape, strict=True):
        condition = call("and", condition, call("and", call("less_equal", 0, index), call("less", index, size)))
    return condition


def flatten(indices: Sequence[Expr], shape: Shape) -> Expr:
    return affine(zip(indices, strides_of(shape), strict=True))


def unflatten(position: Expr, shape: Shape) -> tuple[Expr, ...]:
    return tuple(
        floor_mod(floor_divide(position, max(stride, 1)), max(size, 1))
        for stride, size in zip(strides_of(shape), shape, strict=True)
    )


def rewrite(
    root: Expr, replacements: Mapping[Var, Expr], load: Callable[[Load, tuple[Expr, ...]], Expr] | None = None
) -> Expr:
    """`root` with variables replaced, and with each load replaced by `load(old, new_indices)`.

    A reduction's own loop is renamed if it is replaced, and then only by another variable.
    """
    done: dict[Expr, Expr] = {}
    for part in walk(root):
        children = tuple(done[child] for child in part.children)
        match part:
            case Var():
                done[part] = replacements.get(part, part)
            case Load() if load:
                done[part] = load(part, children)
            case Reduce():
                loops = [replacements.get(loop, loop) for loop in part.loops]
                done[part] = reduce(part.combiner, [loop for loop in loops if isinstance(loop, Var)], children[0])
            case _:
                done[part] = part if children == part.children else with_children(part, children)
    return done[root]


def with_children(parent: Expr, children: Sequence[Expr]) -> Expr:
    """Any expression but a `Reduce` again, over other children."""
    if not children:
        return parent
    if isinstance(parent, Load):
        return Load(parent.dtype, parent.operand, tuple(children))
    if isinstance(parent, Affine):
        return affine(zip(children, (factor for _, factor in parent.terms), strict=True), parent.offset)
    assert isinstance(parent, Apply)
    match parent.function:
        case "select":
            return select(*children)
        case "cast":
            return cast(children[0], parent.dtype)
        case "checked":
            return checked(children[0], bounds(children[1])[0])
    return call(parent.function, *children)
