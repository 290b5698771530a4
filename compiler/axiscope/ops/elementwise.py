"""Ops that compute each element from the same position of their broadcast operands."""

import math
from collections.abc import Callable
from functools import partial

from axiscope.ir.arithmetic import FLOAT_FUNCTIONS, add, call, cast, const, divide, multiply, select
from axiscope.ir.expression import Expr
from axiscope.ir.form import spatial_loops
from axiscope.ir.types import DTYPES, FLOATS, INTEGERS
from axiscope.ops import transcendental
from axiscope.ops.registry import Result, Tensor, broadcast_shapes, define, expect, expect_one_dtype

NUMBERS = (*FLOATS, *INTEGERS)
BITS = ("bool", *INTEGERS)
ANY = tuple(DTYPES)
STOP_GRADIENT = "grad.no_grad"
UNARY: list[str] = []
BINARY: list[str] = []


def _pointwise(dtypes: tuple[str, ...], function: Callable[..., Expr], *operands: Tensor) -> Result:
    expect_one_dtype(*operands)
    expect(operands[0].dtype in dtypes, f"it does not take {operands[0].dtype} elements")
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return shape, function(*(operand.broadcast(spatial_loops(shape)) for operand in operands))


def _unary(name: str, dtypes: tuple[str, ...], function: Callable[[Expr], Expr]) -> None:
    UNARY.append(name)
    define(name)(lambda x: _pointwise(dtypes, function, x))


def _binary(name: str, dtypes: tuple[str, ...], function: Callable[[Expr, Expr], Expr]) -> None:
    BINARY.append(name)
    define(name)(lambda x1, x2: _pointwise(dtypes, function, x1, x2))


def _sigmoid(x: Expr) -> Expr:
    return divide(1, add(1, call("exp", call("negative", x))))


def _gelu(x: Expr) -> Expr:
    return multiply(multiply(x, 0.5), add(1, call("erf", multiply(x, math.sqrt(0.5)))))


def _gelu_tanh(x: Expr) -> Expr:
    cubic = add(x, multiply(multiply(multiply(x, x), x), 0.044715))
    return multiply(multiply(x, 0.5), add(1, call("tanh", multiply(cubic, math.sqrt(2 / math.pi)))))


def _softplus(x: Expr) -> Expr:
    falling = select(call("less", 0, x), call("negative", x), x)  # unlike -abs(x), it gives the right slope at 0
    return add(call("maximum", x, 0), call("log", add(1, call("exp", falling))))


def _sign(x: Expr) -> Expr:
    return select(call("less", 0, x), const(1, x.dtype), select(call("less", x, 0), const(-1, x.dtype), x))


def _logical(function: str, *values: Expr) -> Expr:
    return call(function, *(cast(value, "bool") for value in values))


for _name in FLOAT_FUNCTIONS:
    _unary(_name, FLOATS, partial(call, _name))
for _function in transcendental.FUNCTIONS:
    _unary(_function.__name__, FLOATS, _function)
_unary("negative", NUMBERS, partial(call, "negative"))
_unary("abs", NUMBERS, partial(call, "abs"))
_unary("sign", NUMBERS, _sign)
_unary("square", NUMBERS, lambda x: multiply(x, x))
_unary("rsqrt", FLOATS, lambda x: divide(1, call("sqrt", x)))
_unary("isnan", FLOATS, lambda x: call("not_equal", x, x))
_unary("sigmoid", FLOATS, _sigmoid)
_unary("nn.relu", NUMBERS, lambda x: call("maximum", x, 0))
_unary("nn.silu", FLOATS, lambda x: multiply(x, _sigmoid(x)))
_unary("nn.gelu", FLOATS, _gelu)
_unary("nn.gelu_tanh", FLOATS, _gelu_tanh)
_unary("nn.softplus", FLOATS, _softplus)
_unary("logical_not", ANY, partial(_logical, "not"))
_unary("bitwise_not", BITS, partial(call, "not"))
# The identity. A script's annotation is attached to its result.
_unary("annotate_sharding", ANY, lambda x: x)
# The identity too, through which no gradient passes.
define(STOP_GRADIENT)(lambda x: _pointwise(FLOATS, lambda element: element, x))

for _name in ("add", "subtract", "multiply", "divide", "floor_divide", "floor_mod", "power"):
    _binary(_name, NUMBERS, partial(call, _name))
for _name in ("maximum", "minimum", "less", "less_equal", "equal", "not_equal"):
    _binary(_name, ANY, partial(call, _name))
for _name in ("and", "or", "xor"):
    _binary(f"logical_{_name}", ANY, partial(_logical, _name))
    _binary(f"bitwise_{_name}", BITS, partial(call, _name))
_binary("atan2", FLOATS, transcendental.atan2)
_binary("mod", NUMBERS, partial(call, "remainder"))
_binary("greater", ANY, lambda left, right: call("less", right, left))
_binary("greater_equal", ANY, lambda left, right: call("less_equal", right, left))


@define("astype")
def astype(x: Tensor, *, dtype: str) -> Result:
    expect(dtype in DTYPES, f"there is no element type `{dtype}`")
    return x.shape, cast(x(*spatial_loops(x.shape)), dtype)


@define("where")
def where(condition: Tensor, x1: Tensor, x2: Tensor) -> Result:
    expect(condition.dtype == "bool", "the condition must be bool")
    expect_one_dtype(x1, x2)
    shape = broadcast_shapes(condition.shape, x1.shape, x2.shape)
    return shape, select(*(operand.broadcast(spatial_loops(shape)) for operand in (condition, x1, x2)))
