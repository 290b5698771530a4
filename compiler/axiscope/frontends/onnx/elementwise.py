"""Converters for ONNX's elementwise ops."""

import math
from functools import partial, reduce

from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect

_DIRECT = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "IsNaN", "Log", "Round")},
    **{name: name.lower() for name in ("Sigmoid", "Sign", "Sin", "Sqrt", "Tanh")},
    **{name: name.lower() for name in ("Add", "Equal", "Greater", "Less", "Where")},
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
    return call.apply(_DIRECT[call.op_type], *call.inputs)


@converts("Identity")
def _identity(call: NodeCall) -> Node:
    return call.inputs[0]


@converts("Dropout")
def _dropout(call: NodeCall) -> Node:
    expect(not call.number(2, "training_mode"), "training mode is not supported")
    call.attribute("ratio")  # these two matter only in training
    call.attribute("seed")
    return call.inputs[0]


@converts("Cast", "CastLike")
def _cast(call: NodeCall) -> Node:
    dtype = dtype_of(call.attribute("to")) if call.op_type == "Cast" else call.inputs[1].type.dtype
    call.attribute("saturate")  # these two matter only for the 8-bit floats, which are refused
    call.attribute("round_mode")
    return call.apply("astype", call.inputs[0], dtype=dtype)


@converts("Max", "Min", "Sum", "Mean")
def _variadic(call: NodeCall) -> Node:
    op = {"Max": "maximum", "Min": "minimum"}.get(call.op_type, "add")
    total = reduce(partial(call.apply, op), call.inputs)
    return call.apply("divide", total, len(call.inputs)) if call.op_type == "Mean" else total


@converts("Mod")
def _mod(call: NodeCall) -> Node:
    return call.apply("mod" if call.flag("fmod") else "floor_mod", *call.inputs)


@converts("Pow")
def _pow(call: NodeCall) -> Node:
    base, exponent = call.inputs
    if exponent.role == "constant" and exponent.type.size == 1 and exponent.type.rank <= base.type.rank:
        power = call.number(1, "exponent")
        if power in (2, 3):
            return reduce(partial(call.apply, "multiply"), [base] * int(power))
    # The two types may differ. The result has the base's.
    dtypes = {base.type.dtype, exponent.type.dtype}
    common = base.type.dtype if len(dtypes) == 1 else "int64" if dtypes.isdisjoint(FLOATS) else "float64"
    result = call.apply("power", *(call.apply("astype", operand, dtype=common) for operand in call.inputs))
    return call.apply("astype", result, dtype=base.type.dtype)


@converts("Reciprocal")
def _reciprocal(call: NodeCall) -> Node:
    return call.apply("divide", 1, call.inputs[0])


@converts("IsInf")
def _is_infinite(call: NodeCall) -> Node:
    ends = {"detect_negative": -math.inf, "detect_positive": math.inf}
    tests = [
        call.apply("equal", call.inputs[0], end if call.flag(name, True) else math.nan) for name, end in ends.items()
    ]
    return call.apply("logical_or", *tests)


def _clamped(call: NodeCall, x: Node, low: Node | float | None, high: Node | float | None) -> Node:
    x = x if low is None else call.apply("maximum", x, low)
    return x if high is None else call.apply("minimum", x, high)


@converts("Clip")
def _clip(call: NodeCall) -> Node:
    return _clamped(call, call.inputs[0], call.optional(1), call.optional(2))


@converts("Gelu")
def _gelu(call: NodeCall) -> Node:
    return call.apply(
        "nn.gelu" if call.choice("approximate", "none", "tanh") == "none" else "nn.gelu_tanh", *call.inputs
    )


@converts("LeakyRelu", "PRelu", "Elu")
def _leaky(call: NodeCall) -> Node:
    x = below = call.inputs[0]
    if call.op_type == "Elu":
        below = call.apply("subtract", call.apply("exp", x), 1)
    slope = call.optional(1) or call.attribute("alpha", 1.0 if call.op_type == "Elu" else 0.01)
    return call.apply("where", call.apply("less", x, 0), call.apply("multiply", below, slope), x)


@converts("HardSigmoid", "HardSwish")
def _hard_sigmoid(call: NodeCall) -> Node:
    x, is_swish = call.inputs[0], call.op_type == "HardSwish"
    scaled = call.apply("multiply", x, call.attribute("alpha", 1 / 6 if is_swish else 0.2))
    gate = _clamped(call, call.apply("add", scaled, call.attribute("beta", 0.5)), 0, 1)
    return call.apply("multiply", x, gate) if is_swish else gate


@converts("Swish")
def _swish(call: NodeCall) -> Node:
    x, alpha = call.inputs[0], call.attribute("alpha", 1.0)
    if alpha == 1:
        return call.apply("nn.silu", x)
    return call.apply("multiply", x, call.apply("sigmoid", call.apply("multiply", x, alpha)))


@converts("Mish")
def _mish(call: NodeCall) -> Node:
    return call.apply("multiply", call.inputs[0], call.apply("tanh", call.apply("nn.softplus", call.inputs[0])))
