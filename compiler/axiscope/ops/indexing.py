"""Ops that read at positions given by data, and ops that use a position as a value."""

from axiscope.ir.arithmetic import add, affine, call, cast, checked, const, multiply, select
from axiscope.ir.expression import INDEX, Expr
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import DTYPES, FLOATS, INTEGERS, Shape
from axiscope.ops.registry import Result, Tensor, define, expect, normalize_axis, replaced


def _position(index: Expr, size: int) -> Expr:
    """A negative index counts from the end. One that is still outside the axis fails the run."""
    expect(index.dtype in INTEGERS, "the indices must be integers")
    index = cast(index, INDEX)
    return checked(select(call("less", index, 0), add(index, size), index), size)


@define("take")
def take(x: Tensor, indices: Tensor, *, axis: int) -> Result:
    axis = normalize_axis(axis, x.rank)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    loops = spatial_loops(shape)
    after = axis + indices.rank
    return shape, x(*loops[:axis], _position(indices(*loops[axis:after]), x.shape[axis]), *loops[after:])


@define("gather_elements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Result:
    expect(data.rank == indices.rank, "the ranks differ")
    axis = normalize_axis(axis, data.rank)
    fits = all(indices.shape[other] <= data.shape[other] for other in range(data.rank) if other != axis)
    expect(fits, "the indices are larger than the data")
    loops = spatial_loops(indices.shape)
    return indices.shape, data(*replaced(loops, {axis: _position(indices(*loops), data.shape[axis])}))


@define("gather_nd")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int) -> Result:
    expect(0 <= batch_dims < indices.rank, "`batch_dims` is out of range")
    *leading, depth = indices.shape
    expect(batch_dims + depth <= data.rank, "an index has more entries than the data has axes")
    expect(data.shape[:batch_dims] == indices.shape[:batch_dims], "the batch axes differ")
    shape = (*leading, *data.shape[batch_dims + depth :])
    loops = spatial_loops(shape)
    picked = [_position(indices(*loops[: len(leading)], const(k)), data.shape[batch_dims + k]) for k in range(depth)]
    return shape, data(*loops[:batch_dims], *picked, *loops[len(leading) :])


@define("checked_positions")
def checked_positions(indices: Tensor, *, sizes: Shape) -> Result:
    """Indices as a scatter takes them. `sizes` has one size for them all, or one for each place on their last axis."""
    loops = spatial_loops(indices.shape)
    expect(indices.dtype in INTEGERS, "the indices must be integers")
    expect(len(sizes) == 1 or indices.shape[-1:] == (len(sizes),), "`sizes` does not fit")
    if len(sizes) == 1:
        return indices.shape, _position(indices(*loops), sizes[0])
    body: Expr = const(0)
    for entry, size in enumerate(sizes):
        body = select(call("equal", loops[-1], entry), _position(indices(*loops[:-1], const(entry)), size), body)
    return indices.shape, body


def _triangle(x: Tensor, k: int, sign: int) -> Result:
    expect(x.rank >= 2, "it needs at least two axes")
    loops = spatial_loops(x.shape)
    distance = affine([(loops[-1], sign), (loops[-2], -sign)], -sign * k)
    return x.shape, select(call("less_equal", distance, 0), x(*loops), const(0, x.dtype))


@define("tril")
def tril(x: Tensor, *, k: int) -> Result:
    return _triangle(x, k, 1)


@define("triu")
def triu(x: Tensor, *, k: int) -> Result:
    return _triangle(x, k, -1)


def _literal(value: float, dtype: str) -> Expr:
    expect(dtype in DTYPES, f"there is no element type `{dtype}`")
    expect(dtype in FLOATS or value % 1 == 0, f"{value} is not a value of {dtype}")
    return const(value, dtype)


@define("full")
def full(*, shape: Shape, fill_value: float, dtype: str) -> Result:
    return shape, _literal(fill_value, dtype)


@define("arange")
def arange(*, start: float, step: float, count: int, dtype: str) -> Result:
    expect(dtype != "bool", "it does not make bool elements")
    first, (loop,) = _literal(start, dtype), spatial_loops((count,))
    wide = "float64" if dtype in FLOATS else dtype
    return (count,), cast(add(_literal(start, wide), multiply(cast(loop, wide), _literal(step, wide))), first.dtype)
