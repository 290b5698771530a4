"""The scalar functions of `ir.arithmetic` as LLVM instructions.

16-bit floats are float32 in registers. No function can trap or give poison, whatever its arguments,
because both arms of a `select` are computed. Only `multiply_add` is fused: anywhere else that would round
the two sides of `x*s - max(x*s)` differently, and they must cancel.
"""

from axiscope.codegen import float8
from axiscope.codegen.builder import Builder, Value, literal
from axiscope.ir.types import DTYPES, FLOAT8S, FLOATS

_FLOAT_INSTRUCTIONS = {
    "add": "fadd",
    "subtract": "fsub",
    "multiply": "fmul",
    "divide": "fdiv",
    "remainder": "frem",
    "less": "fcmp olt",
    "less_equal": "fcmp ole",
    "equal": "fcmp oeq",
    "not_equal": "fcmp une",
}
_FLOAT_INTRINSICS = {name: name for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "floor", "ceil")} | {
    "abs": "fabs",
    "round": "roundeven",
    "power": "pow",
}
_INTEGER_INSTRUCTIONS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "and": "and",
    "or": "or",
    "xor": "xor",
    "less": "icmp {sign}lt",
    "less_equal": "icmp {sign}le",
    "equal": "icmp eq",
    "not_equal": "icmp ne",
}


def register_type(dtype: str) -> str:
    if dtype in FLOATS:
        return "double" if dtype == "float64" else "float"
    return "i1" if dtype == "bool" else f"i{8 * DTYPES[dtype].itemsize}"


def memory_type(dtype: str) -> str:
    if dtype in ("bool", *FLOAT8S):
        return "i8"
    return {"float16": "half", "bfloat16": "i16"}.get(dtype) or register_type(dtype)


def _sign(dtype: str) -> str:
    return "s" if dtype.startswith("int") else "u"


def from_memory(builder: Builder, value: Value, dtype: str) -> Value:
    match dtype:
        case "bool":
            return builder.binary("icmp ne", value, 0)
        case "float16":
            return builder.convert("fpext", value, "float")
        case "bfloat16":
            return builder.convert("bitcast", builder.binary("shl", builder.convert("zext", value, "i32"), 16), "float")
        case "float8_e4m3fn" | "float8_e5m2":
            return float8.widened(builder, value, dtype)
    return value


def to_memory(builder: Builder, value: Value, dtype: str) -> Value:
    match dtype:
        case "bool":
            return builder.convert("zext", value, "i8")
        case "float16":
            return builder.convert("fptrunc", value, "half")
        case "bfloat16":
            # Round to nearest, ties to even.
            bits = builder.convert("bitcast", value, "i32")
            is_odd = builder.binary("and", builder.binary("lshr", bits, 16), 1)
            rounded = builder.binary("lshr", builder.binary("add", builder.binary("add", bits, 0x7FFF), is_odd), 16)
            is_nan = builder.binary("fcmp uno", value, value)
            return builder.select(is_nan, literal(0x7FC0, "i16"), builder.convert("trunc", rounded, "i16"))
        case "float8_e4m3fn" | "float8_e5m2":
            return float8.rounded(builder, value, dtype)
    return value


def cast(builder: Builder, value: Value, source: str, target: str) -> Value:
    element = register_type(target)
    if target == "bool":
        return builder.binary("fcmp une" if source in FLOATS else "icmp ne", value, 0)
    if source in FLOATS and target not in FLOATS:
        result = value._replace(element=element)
        return builder.call(f"llvm.fpto{_sign(target)}i.sat.{result.suffix}.{value.suffix}", result, value)
    if element != value.element:
        if target not in FLOATS:
            is_narrower = int(element[1:]) < int(value.element[1:])
            instruction = "trunc" if is_narrower else "sext" if _sign(source) == "s" else "zext"
        elif source in FLOATS:
            instruction = "fpext" if element == "double" else "fptrunc"
        else:
            instruction = f"{_sign(source)}itofp"
        value = builder.convert(instruction, value, element)
    return from_memory(builder, to_memory(builder, value, target), target)


def apply(builder: Builder, function: str, dtype: str, *arguments: Value) -> Value:
    """`dtype` is that of the arguments."""
    if function == "multiply_add":
        return builder.intrinsic("fmuladd", *arguments)
    return (_float_function if dtype in FLOATS else _integer_function)(builder, function, dtype, *arguments)


def _float_function(builder: Builder, function: str, dtype: str, x: Value, y: Value | None = None) -> Value:
    if function in _FLOAT_INTRINSICS:
        return builder.intrinsic(_FLOAT_INTRINSICS[function], *filter(None, (x, y)))
    if function == "negative":
        return builder.emit(f"fneg {x}", x.element, x.lanes)
    if function == "erf":
        return _each_lane(builder, "erf", x)
    if function == "power_of_two":
        # After this addition the low bits of the mantissa are the biased exponent.
        bits = builder.convert("bitcast", builder.binary("fadd", x, 1.5 * 2**23 + 127), "i32")
        return builder.convert("bitcast", builder.binary("shl", bits, 23), "float")
    assert y is not None
    if function in _FLOAT_INSTRUCTIONS:
        return builder.binary(_FLOAT_INSTRUCTIONS[function], x, y)
    if function in ("maximum", "minimum"):
        best = builder.select(builder.binary("fcmp ogt" if function == "maximum" else "fcmp olt", y, x), y, x)
        return builder.select(builder.binary("fcmp uno", y, y), y, best)
    if function == "floor_divide":
        return builder.intrinsic("floor", builder.binary("fdiv", x, y))
    assert function == "floor_mod"
    rest = builder.binary("frem", x, y)
    opposite = builder.binary("xor", builder.binary("fcmp olt", rest, 0), builder.binary("fcmp olt", y, 0))
    wraps = builder.binary("and", opposite, builder.binary("fcmp one", rest, 0))
    return builder.select(wraps, builder.binary("fadd", rest, y), rest)


def _each_lane(builder: Builder, name: str, x: Value) -> Value:
    """A function of the C library that LLVM has no intrinsic for."""
    result = x
    for lane in range(x.lanes):
        argument = builder.pick(x, range(lane, lane + 1))
        value = builder.call(name, argument, argument)
        result = (
            builder.emit(f"insertelement {result}, {value}, i32 {lane}", x.element, x.lanes) if x.lanes > 1 else value
        )
    return result


def _integer_function(builder: Builder, function: str, dtype: str, x: Value, y: Value | None = None) -> Value:
    sign, zero = _sign(dtype), literal(0, x.element)
    match function:
        case "not":
            return builder.binary("xor", x, -1)
        case "negative":
            return builder.binary("sub", zero, x)
        case "abs":
            return builder.select(builder.binary(f"icmp {sign}lt", x, 0), builder.binary("sub", zero, x), x)
    assert y is not None
    if function in _INTEGER_INSTRUCTIONS:
        return builder.binary(_INTEGER_INSTRUCTIONS[function].format(sign=sign), x, y)
    if function in ("maximum", "minimum"):
        return builder.intrinsic(sign + function[:3], x, y)
    if function == "power":
        return _integer_power(builder, sign, x, y)
    quotient, rest = _divide(builder, sign, x, y)
    if function.startswith("floor") and sign == "s":
        opposite = builder.binary("icmp slt", builder.binary("xor", rest, y), 0)
        wraps = builder.binary("and", opposite, builder.binary("icmp ne", rest, 0))
        quotient = builder.select(wraps, builder.binary("sub", quotient, 1), quotient)
        rest = builder.select(wraps, builder.binary("add", rest, y), rest)
    return quotient if function.endswith("divide") else rest


def _divide(builder: Builder, sign: str, x: Value, y: Value) -> tuple[Value, Value]:
    """The processor traps on a divisor of zero, and on -1 under the least integer. Both are done by multiplying."""
    special = (
        builder.binary("icmp ule", builder.binary("add", y, 1), 1) if sign == "s" else builder.binary("icmp eq", y, 0)
    )
    safe = builder.select(special, literal(1, x.element), y)
    quotient = builder.select(special, builder.binary("mul", x, y), builder.binary(f"{sign}div", x, safe))
    return quotient, builder.binary(f"{sign}rem", x, safe)


def _integer_power(builder: Builder, sign: str, base: Value, exponent: Value) -> Value:
    """By squaring. A negative exponent gives the truncated result: zero, unless the base is 1 or -1."""
    result, square = literal(1, base.element), base
    for bit in range(int(base.element[1:])):
        is_set = builder.binary("icmp ne", builder.binary("and", exponent, 1 << bit), 0)
        result = builder.select(is_set, builder.binary("mul", result, square), result)
        square = builder.binary("mul", square, square)
    is_unit = builder.binary("or", builder.binary("icmp eq", base, 1), builder.binary("icmp eq", base, -1))
    survives = builder.binary("or", is_unit, builder.binary(f"icmp {sign}ge", exponent, 0))
    return builder.select(survives, result, literal(0, base.element))
