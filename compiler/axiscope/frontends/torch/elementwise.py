"""Converters for ATen's elementwise ops and activations."""

import math
from collections.abc import Callable
from functools import partial

import ml_dtypes

from axiscope.frontends.lowering import activations
from axiscope.frontends.lowering.bits import shifted
from axiscope.frontends.lowering.shapes import along, broadcast, reshaped, sliced
from axiscope.frontends.torch.calls import Call, Operand, axis_of, converts
from axiscope.ir.graph import Node
from axiscope.ir.types import DTYPES, FLOATS, integer_range
from axiscope.ops import transcendental

_UNARY = {name: name for name in ("abs", "cos", "erf", "exp", "log", "rsqrt", "sigmoid", "sin", "sqrt", "square")}
_UNARY |= {function.__name__: function.__name__ for function in transcendental.FUNCTIONS}
_UNARY |= {"tanh": "tanh", "bitwise_not": "bitwise_not", "neg": "negative", "negative": "negative", "sign": "sign"}
_UNARY |= {"sgn": "sign", "relu": "nn.relu", "silu": "nn.silu", "special_expit": "sigmoid", "__invert__": "bitwise_not"}
_BINARY = {"mul": "multiply", "multiply": "multiply", "true_divide": "divide", "floor_divide": "floor_divide"}
_BINARY |= {"remainder": "floor_mod", "fmod": "mod", "atan2": "atan2", "arctan2": "atan2"}
_BINARY |= {"maximum": "maximum", "minimum": "minimum", "max": "maximum", "min": "minimum"}
_BINARY |= {
    spelling.format(name): f"bitwise_{name}" for name in ("and", "or", "xor") for spelling in ("bitwise_{}", "__{}__")
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_COMPARISONS |= {name: name for name in _COMPARISONS.values() if name != "equal"}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}
_ON_BOOLEANS = {"add": "logical_or", "multiply": "logical_and"}
_ACTIVATIONS: dict[str, Callable[[Call, Node], Node]] = {
    "hardsigmoid": activations.hard_sigmoid,
    "hardswish": activations.hard_swish,
    "mish": activations.mish,
    "log_sigmoid": activations.log_sigmoid,
    "log_sigmoid_forward": activations.log_sigmoid,
    "selu": partial(activations.elu, alpha=activations.SELU_ALPHA, scale=activations.SELU_SCALE),
}


@converts(*_UNARY)
def _unary(call: Call, x: Node) -> Node:
    return call(_UNARY[call.op], call.typed(x))


@converts("floor", "ceil", "round", "trunc", "fix")
def _rounded(call: Call, x: Node, decimals: int = 0) -> Node:
    if x.type.dtype not in FLOATS:
        return x
    if call.op in ("trunc", "fix"):
        return _truncated(call, x)
    if not decimals:
        return call(call.op, x)
    return call("divide", call("round", call("multiply", call.widened(x), 10.0**decimals)), 10.0**decimals)


def _truncated(call: Call, x: Node) -> Node:
    return call("where", call("less", x, 0), call("ceil", x), call("floor", x))


@converts("frac")
def _fraction(call: Call, x: Node) -> Node:
    return call("subtract", x, _truncated(call, x))


@converts("reciprocal")
def _reciprocal(call: Call, x: Node) -> Node:
    return call("divide", 1, call.typed(x))


@converts("log2", "log10")
def _logarithm(call: Call, x: Node) -> Node:
    return call("divide", call("log", call.widened(call.typed(x))), math.log(int(call.op[3:])))


@converts("exp2")
def _power_of_two(call: Call, x: Node) -> Node:
    return call("power", 2, call.typed(x))


@converts("logit")
def _logit(call: Call, x: Node, eps: float | None = None) -> Node:
    x = call.widened(call.typed(x))
    x = x if eps is None else activations.clamped(call, x, eps, 1 - eps)
    return call("log", call("divide", x, call("subtract", 1, x)))


@converts(*(name for name in _BINARY if name not in ("max", "min")), "max.other", "min.other")
def _binary(call: Call, x: Operand, other: Operand) -> Node:
    return _combined(call, _BINARY[call.op], *call.promoted(x, other))


def _combined(call: Call, op: str, left: Node, right: Node) -> Node:
    if right.role == "constant" and not right.type.rank and right.attributes["value"].item() == _NEUTRAL.get(op):
        return left
    return call(_ON_BOOLEANS.get(op, op) if left.type.dtype == "bool" else op, left, right)


@converts("add", "sub", "subtract", "rsub")
def _sum(call: Call, x: Operand, other: Operand, alpha: float = 1) -> Node:
    left, right = call.promoted(*(x, other)[:: -1 if call.op == "rsub" else 1])
    return _combined(call, "add" if call.op == "add" else "subtract", left, activations.scaled(call, right, alpha))


@converts("div", "divide")
def _divide(call: Call, x: Operand, other: Operand, rounding_mode: str | None = None) -> Node:
    quotient = _combined(call, "floor_divide" if rounding_mode == "floor" else "divide", *call.promoted(x, other))
    return _truncated(call, quotient) if rounding_mode == "trunc" and call.dtype in FLOATS else quotient


@converts("pow", "float_power")
def _power(call: Call, x: Operand, exponent: Operand) -> Node:
    if isinstance(exponent, Node) or exponent not in (1, 2, 3, 0.5, -0.5):
        return call("power", *call.promoted(x, exponent))
    x = call.typed(x)
    if exponent == 3:
        return call("multiply", call("square", x), x)
    return x if exponent == 1 else call({2: "square", 0.5: "sqrt", -0.5: "rsqrt"}[exponent], x)


@converts("addcmul", "addcdiv")
def _add_scaled(call: Call, x: Node, tensor1: Node, tensor2: Node, value: float = 1) -> Node:
    x, left, right, factor = call.promoted(x, tensor1, tensor2, value)
    term = call("multiply" if call.op == "addcmul" else "divide", left, right)
    return call("add", x, _combined(call, "multiply", term, factor))


@converts("lerp")
def _interpolate(call: Call, x: Node, end: Node, weight: Operand) -> Node:
    x, end, weight = call.promoted(x, end, weight)
    return call("add", x, call("multiply", weight, call("subtract", end, x)))


@converts("logaddexp")
def _log_add_exp(call: Call, x: Node, other: Node) -> Node:
    x, other = call.promoted(x, other)
    gap = call("where", call("equal", x, other), 0, call("abs", call("subtract", x, other)))  # infinities too
    return call("add", call("maximum", x, other), call("log1p", call("exp", call("negative", gap))))


@converts("fmax", "fmin")
def _extreme_number(call: Call, x: Node, other: Node) -> Node:
    x, other = call.promoted(x, other)
    wins = call("greater_equal" if call.op == "fmax" else "less_equal", x, other)
    return call("where", call("logical_or", wins, call("not_equal", other, other)), x, other)


@converts("deg2rad", "rad2deg")
def _angle_unit(call: Call, x: Node) -> Node:
    return call("multiply", *call.promoted(x, math.radians(1) if call.op == "deg2rad" else math.degrees(1)))


@converts("xlogy")
def _x_log_y(call: Call, x: Operand, other: Operand) -> Node:
    x, other = call.promoted(x, other)
    is_spared = call("logical_and", call("equal", x, 0), call("less_equal", other, 0))
    return call("multiply", x, call("log", call("where", is_spared, 1, other)))


@converts("__lshift__", "__rshift__", "bitwise_left_shift", "bitwise_right_shift")
def _shift(call: Call, x: Operand, other: Operand) -> Node:
    return shifted(call, *call.promoted(x, other), left=call.op in ("__lshift__", "bitwise_left_shift"))


def comparable(call: Call, *values: Operand) -> list[Node]:
    """In the type in which PyTorch compares them: a number, or a tensor without axes, decides only by its kind."""
    types = [each.type if isinstance(each, Node) else None for each in values]
    tensors = [type for type in types if type]
    if any(type.dtype in FLOATS for type in tensors):
        floats = [type for type in tensors if type.dtype in FLOATS]
        deciding = {type.dtype for type in floats if type.rank} or {type.dtype for type in floats}
        dtype = deciding.pop() if len(deciding) == 1 else "float64" if "float64" in deciding else "float32"
    elif any(isinstance(each, float) for each in values):
        dtype = "float32"
    else:
        dtype = tensors[0].dtype if all(type and type.dtype == tensors[0].dtype for type in types) else "int64"
    return [call.typed(each, dtype) for each in values]


@converts(*_COMPARISONS)
def _compare(call: Call, x: Node, other: Operand) -> Node:
    return call(_COMPARISONS[call.op], *comparable(call, x, other))


@converts("logical_and", "logical_or", "logical_xor")
def _logical(call: Call, x: Node, other: Node) -> Node:
    return call(call.op, call.cast(x, "bool"), call.cast(other, "bool"))


@converts("logical_not")
def _not(call: Call, x: Node) -> Node:
    return x.operands[0] if x.op == "logical_not" and x.operands[0].type == x.type else call("logical_not", x)


@converts("isnan")
def _is_nan(call: Call, x: Node) -> Node:
    return call("not_equal", x, x)


@converts("isinf", "isfinite", "isposinf", "isneginf")
def _is_infinite(call: Call, x: Node) -> Node:
    x = x if x.type.dtype in FLOATS else call.cast(x, "float32")
    if call.op in ("isinf", "isfinite"):
        return call("equal" if call.op == "isinf" else "less", call("abs", x), math.inf)
    return call("equal", x, math.inf if call.op == "isposinf" else -math.inf)


@converts("nan_to_num")
def _finite(
    call: Call, x: Node, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Node:
    if call.dtype not in FLOATS:
        return x
    largest = float(ml_dtypes.finfo(DTYPES[call.dtype]).max)  # type: ignore[no-untyped-call]
    result = call("where", call("isnan", x), nan or 0, x)
    for end, given, usual in (math.inf, posinf, largest), (-math.inf, neginf, -largest):
        result = call("where", call("equal", x, end), usual if given is None else given, result)
    return result


@converts("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther")
def _where(call: Call, condition: Node, x: Operand, other: Operand) -> Node:
    return call("where", call.cast(condition, "bool"), call.typed(x), call.typed(other))


@converts("masked_fill")
def _masked_fill(call: Call, x: Node, mask: Node, value: Operand) -> Node:
    return call("where", call.cast(mask, "bool"), call.typed(value), x)


@converts("clamp", "clip", "clamp_min", "clamp_max")
def _clamp(call: Call, x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    """Unlike at the corner of a ReLU, the gradient passes at a bound."""
    x = call.typed(x)
    for test, bound in ("less", min), ("greater", max):
        if bound is not None:
            if not isinstance(bound, Node) and call.dtype not in FLOATS:
                bound = sorted((*integer_range(call.dtype), bound))[1]
            x = call("where", call(test, x, limit := call.typed(bound)), limit, x)
    return x


@converts("hardtanh", "relu6")
def _hard_tanh(call: Call, x: Node, min_val: float = -1, max_val: float = 1) -> Node:
    return activations.clamped(call, x, *((0, 6) if call.op == "relu6" else (min_val, max_val)))


@converts(*_ACTIVATIONS)
def _activation(call: Call, x: Node) -> Node:
    return _ACTIVATIONS[call.op](call, call.widened(x))


@converts("gelu")
def _gelu(call: Call, x: Node, approximate: str = "none") -> Node:
    return call({"none": "nn.gelu", "tanh": "nn.gelu_tanh"}[approximate], x)


@converts("elu", "celu")
def _elu(call: Call, x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    return activations.elu(call, call.widened(x), alpha, scale, 1 / alpha if call.op == "celu" else input_scale)


@converts("leaky_relu")
def _leaky_relu(call: Call, x: Node, negative_slope: float = 0.01) -> Node:
    return activations.leaky_relu(call, *call.promoted(x, negative_slope))


@converts("prelu", "_prelu_kernel")
def _learnt_slope(call: Call, x: Node, weight: Node) -> Node:
    if call.op == "prelu":
        weight = reshaped(call, weight, ()) if weight.type.size == 1 else along(call, weight, x, 1)
    return activations.leaky_relu(call, *call.promoted(x, weight))


@converts("softplus")
def _softplus(call: Call, x: Node, beta: float = 1, threshold: float = 20) -> Node:
    return activations.softplus(call, x, beta, threshold)


@converts("threshold")
def _threshold(call: Call, x: Node, threshold: float, value: float) -> Node:
    return activations.thresholded(call, x, threshold, value)


@converts("hardshrink", "softshrink")
def _shrink(call: Call, x: Node, lambd: float = 0.5) -> Node:
    return activations.shrink(call, x, lambd, lambd if call.op == "softshrink" else 0)


@converts("glu")
def _gated(call: Call, x: Node, dim: int = -1) -> Node:
    half = call.shape[axis := axis_of(x, dim)]
    value, gate = (sliced(call, x, {axis: cut}) for cut in (slice(half), slice(half, None)))
    return call("multiply", value, call("sigmoid", gate))


@converts("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", is_view=True)
def _dropout(call: Call, x: Node, p: float, train: bool | None) -> Node:
    call.without_dropout(p if train is not False else 0)
    return x


@converts("native_dropout")
def _dropout_with_mask(call: Call, x: Node, p: float, train: bool | None) -> list[Node]:
    return [_dropout(call, x, p, train), broadcast(call, call.typed(True, "bool"), call.shape)]
