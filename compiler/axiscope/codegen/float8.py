"""Converts between float32 and the bits of the 8-bit floats, which LLVM does not have, as ml_dtypes does."""

from axiscope.codegen.builder import Builder, Value, literal

_NAN = 0x7F
# The bits of the mantissa, the exponent's bias, and the code of what is too large: NaN, or else infinity.
_FORMATS = {"float8_e4m3fn": (3, 7, _NAN), "float8_e5m2": (2, 15, 0x7C)}


def widened(builder: Builder, bits: Value, dtype: str) -> Value:
    """Through float16, which holds the same fields, and so has their subnormals too."""
    mantissa, bias, _ = _FORMATS[dtype]
    wide = builder.convert("zext", bits, "i16")
    magnitude, sign = builder.binary("and", wide, 0x7F), builder.binary("shl", builder.binary("and", wide, 0x80), 8)
    half = builder.convert(
        "bitcast", builder.binary("or", sign, builder.binary("shl", magnitude, 10 - mantissa)), "half"
    )
    value = builder.binary("fmul", builder.convert("fpext", half, "float"), 2.0 ** (15 - bias))
    return builder.select(builder.binary("icmp eq", magnitude, _NAN), literal(float("nan"), "float"), value)


def rounded(builder: Builder, value: Value, dtype: str) -> Value:
    """To nearest, ties to even."""
    mantissa, bias, too_large = _FORMATS[dtype]
    dropped, size = 23 - mantissa, builder.intrinsic("fabs", value)
    bits = builder.convert("bitcast", size, "i32")
    is_odd = builder.binary("and", builder.binary("lshr", bits, dropped), 1)
    normal = builder.binary("add", builder.binary("add", bits, (1 << dropped - 1) - 1), is_odd)
    normal = builder.binary("sub", builder.binary("lshr", normal, dropped), 127 - bias << mantissa)
    # Added to this, a subnormal's last place is the sum's.
    shifted = builder.binary("fadd", size, 2.0 ** (dropped + 1 - bias))
    subnormal = builder.binary("and", builder.convert("bitcast", shifted, "i32"), 0xFF)
    code = builder.select(builder.binary("fcmp olt", size, 2.0 ** (1 - bias)), subnormal, normal)
    code = builder.select(builder.binary("icmp ugt", code, too_large), literal(too_large, "i32"), code)
    code = builder.select(builder.binary("fcmp uno", value, value), literal(_NAN, "i32"), code)
    sign = builder.binary("and", builder.binary("lshr", builder.convert("bitcast", value, "i32"), 24), 0x80)
    return builder.convert("trunc", builder.binary("or", code, sign), "i8")
