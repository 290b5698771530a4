"""Converters for ONNX's elementwise ops."""

import math
from collections.abc import Callable
from functools import partial, reduce

from axiscope.frontends.lowering import activations
from axiscope.frontends.lowering.bits import shifted
from axiscope.frontends.lowering.shapes import filled
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect

_DIRECT = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "IsNaN", "Log", "Round")},
    **{name: name.lower() for name in ("Sigmoid", "Sign", "Sin", "Sqrt", "Tanh")},
    **{name: name.lower() for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan")},
    **{name: name.lower() for name in ("Add", "Expm1", "Log1p", "Equal", "Greater", "Less", "Where")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    "Div": "divide",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Relu": "nn.relu",
    "Softplus": "nn.softplus",
    "Sub": "subtract",
}


@converts(*_DIRECT)
def _direct(call: NodeCall) -> Node:
    return call(_DIRECT[call.op_type], *call.inputs)


@converts("Identity")
def _identity(call: NodeCall) -> Node:
    return call.inputs[0]


@converts("Dropout")
def _dropout(call: NodeCall) -> list[Node]:
    x = call.inputs[0]
    expect(not call.number(2, "training_mode") or call.number(1, "ratio", 1) == 0, "training mode is not supported")
    call.attribute("ratio")  # these two matter only in training
    call.attribute("seed")
    return [x, filled(call, x.type.shape, 1, "bool" if call.opset >= 10 else x.type.dtype)] if 1 in call.wanted else [x]


@converts("BitShift")
def _shift(call: NodeCall) -> Node:
    x, count = call.inputs
    return shifted(call, x, count, left=call.choice("direction", "LEFT", "RIGHT") == "LEFT")


@converts("Cast", "CastLike")
def _cast(call: NodeCall) -> Node:
    dtype = dtype_of(call.attribute("to")) if call.op_type == "Cast" else call.inputs[1].type.dtype
    call.attribute("saturate")  # these two matter only for the 8-bit floats, which are refused
    call.attribute("round_mode")
    return call("astype", call.inputs[0], dtype=dtype)


@converts("Max", "Min", "Sum", "Mean")
def _variadic(call: NodeCall) -> Node:
    op = {"Max": "maximum", "Min": "minimum"}.get(call.op_type, "add")
    total = reduce(partial(call, op), call.inputs)
    return call("divide", total, len(call.inputs)) if call.op_type == "Mean" else total


@converts("Mod")
def _mod(call: NodeCall) -> Node:
    return call("mod" if call.flag("fmod") else "floor_mod", *call.inputs)


@converts("Pow")
def _pow(call: NodeCall) -> Node:
    base, exponent = call.inputs
    if exponent.role == "constant" and exponent.type.size == 1 and exponent.type.rank <= base.type.rank:
        power = call.number(1, "exponent")
        if power in (2, 3):
            return reduce(partial(call, "multiply"), [base] * int(power))
    # The two types may differ. The result has the base's.
    dtypes = {base.type.dtype, exponent.type.dtype}
    common = base.type.dtype if len(dtypes) == 1 else "int64" if dtypes.isdisjoint(FLOATS) else "float64"
    result = call("power", *(call("astype", operand, dtype=common) for operand in call.inputs))
    return call("astype", result, dtype=base.type.dtype)


@converts("Reciprocal")
def _reciprocal(call: NodeCall) -> Node:
    return call("divide", 1, call.inputs[0])


@converts("IsInf")
def _is_infinite(call: NodeCall) -> Node:
    ends = {"detect_negative": -math.inf, "detect_positive": math.inf}
    tests = [call("equal", call.inputs[0], end if call.flag(name, True) else math.nan) for name, end in ends.items()]
    return call("logical_or", *tests)


@converts("Clip")
def _clip(call: NodeCall) -> Node:
    return activations.clamped(
        call, call.inputs[0], call.optional(1) or call.attribute("min"), call.optional(2) or call.attribute("max")
    )


@converts("Gelu")
def _gelu(call: NodeCall) -> Node:
    return call("nn.gelu" if call.choice("approximate", "none", "tanh") == "none" else "nn.gelu_tanh", *call.inputs)


# Each with its attributes and their defaults.
ACTIVATIONS: dict[str, tuple[Callable[..., Node], dict[str, float]]] = {
    "Celu": (lambda call, x, alpha: activations.elu(call, x, alpha, 1, 1 / (alpha or math.nan)), {"alpha": 1.0}),
    "Elu": (activations.elu, {"alpha": 1.0}),
    "HardSigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (activations.hard_swish, {}),
    "LeakyRelu": (activations.leaky_relu, {"alpha": 0.01}),
    "Mish": (activations.mish, {}),
    "Selu": (activations.elu, {"alpha": activations.SELU_ALPHA, "gamma": activations.SELU_SCALE}),
    "Shrink": (activations.shrink, {"lambd": 0.5, "bias": 0.0}),
    "Softsign": (activations.softsign, {}),
    "Swish": (activations.swish, {"alpha": 1.0}),
    "ThresholdedRelu": (activations.thresholded, {"alpha": 1.0}),
}


@converts(*ACTIVATIONS)
def _activation(call: NodeCall) -> Node:
    function, defaults = ACTIVATIONS[call.op_type]
    return function(call, call.inputs[0], *(call.attribute(*each) for each in defaults.items()))


@converts("PRelu")
def _parametric_relu(call: NodeCall) -> Node:
    return activations.leaky_relu(call, *call.inputs)
