"""The scalar functions of `ir.arithmetic` as WGSL, with the meaning that `codegen.scalars` gives them.

Every text here is safe to use as an operand. 16-bit floats are f32, and narrow integers are extended to 32 bits.
"""

import math
import re
from importlib.resources import files

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import bounds
from axiscope.ir.expression import INDEX, Expr
from axiscope.ir.types import DTYPES, FLOAT8S, FLOATS, integer_range

_PARAGRAPHS = files(__package__).joinpath("functions.wgsl").read_text("utf-8").split("\n\n")[1:]
_LIBRARY = {re.findall(r"fn (\w+)", paragraph)[0]: paragraph.strip() for paragraph in _PARAGRAPHS}
# The others have their own name, as a built-in or in the library.
_FLOAT_NAMES = {"log": "logarithm", "sqrt": "square_root", "sin": "sine", "cos": "cosine", "multiply_add": "fma"}
_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "and": "&",
    "or": "|",
    "xor": "^",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
}


def library(code: str) -> list[str]:
    """The functions of functions.wgsl that `code` calls, directly or not."""
    found: dict[str, str] = {}
    unread = [code]
    while unread:
        for name, stem, type in re.findall(r"\b((\w+?)(?:_([iu]32|[iu]64))?)\(", unread.pop()):
            text = _LIBRARY.get(name) or _LIBRARY.get(f"{stem}_T")
            if text and name not in found:
                found[name] = re.sub(r"(?<![^\W_])T\b", type, text)
                unread.append(found[name])
    return list(found.values())


def register_type(dtype: str) -> str:
    if dtype in FLOAT8S:
        raise AxiscopeError(f"Vulkan kernels have no {dtype}. Put the op on another target, or use a wider type.")
    if dtype in FLOATS:
        return "f32"
    return "bool" if dtype == "bool" else f"{dtype[0]}{max(32, 8 * DTYPES[dtype].itemsize)}"


def type_of(value: Expr) -> str:
    """GPUs are slow at 64 bits, and nearly every index provably fits in 32."""
    if value.dtype == INDEX and max(map(abs, bounds(value))) < 2**31:
        return "i32"
    return register_type(value.dtype)


def literal(number: float, type: str) -> str:
    """An integer wraps around."""
    if type == "bool":
        return "true" if number else "false"
    if type == "f32":
        with np.errstate(over="ignore"):
            exact = np.float32(number)
        return f"{exact!s}f" if math.isfinite(exact) else f"from_bits({exact.view(np.uint32):#x}u)"
    size = 2 ** int(type[1:])
    low, suffix = -size // 2 if type[0] == "i" else 0, {"i32": "", "u32": "u", "i64": "li", "u64": "lu"}[type]
    number = (int(number) - low) % size + low
    return f"{type}({number + 1}{suffix} - 1)" if number == low < 0 else f"{number}{suffix}"


def convert(text: str, source: str, target: str) -> str:
    """Between register types, as C does. An integer changes its width before its sign."""
    if source[0] in "iu" and target[0] in "iu" and source[1:] != target[1:]:
        text = f"widen_{source}({text})" if target[1:] == "64" else f"{source[0]}32({text})"
        source = source[0] + target[1:]
    return text if source == target else f"{target}({text})"


def _wrapped(text: str, dtype: str) -> str:
    bits = 8 * DTYPES[dtype].itemsize
    return text if bits >= 32 else f"extractBits({text}, 0u, {bits}u)"


def from_memory(bits: str, dtype: str) -> str:
    """An element of under four bytes, from a u32 that holds nothing else."""
    if dtype in FLOATS:
        return f"from_{dtype}({bits})"
    return _wrapped(f"i32({bits})", dtype) if dtype.startswith("int") else convert(bits, "u32", register_type(dtype))


def to_memory(value: str, dtype: str) -> str:
    return f"to_{dtype}({value})" if dtype in FLOATS else _wrapped(f"u32({value})", dtype)


def cast(value: str, source: str, dtype: str, target: str) -> str:
    """From the register type `source` to `dtype`, which is held in the register type `target`."""
    if dtype in FLOATS:
        value = convert(value, source, target)
        return value if dtype == "float32" else from_memory(to_memory(value, dtype), dtype)
    if dtype == "bool":
        return f"(magnitude({value}) != 0u)" if source == "f32" else f"bool({value})"
    if source != "f32":
        return _wrapped(convert(value, source, target), dtype)
    low, high = integer_range(dtype)
    inside = f"select({target}({value}), {literal(low, target)}, {value} <= {literal(low, 'f32')})"
    saturated = f"select({inside}, {literal(high, target)}, {value} >= {literal(high + 1, 'f32')})"
    return f"select({saturated}, {literal(0, target)}, is_nan({value}))"


def apply(function: str, dtype: str, type: str, *arguments: str) -> str:
    """The arguments are of `dtype`, and held in the register type `type`."""
    if dtype in FLOATS:
        return f"{_FLOAT_NAMES.get(function, function)}({', '.join(arguments)})"
    is_comparison = function in ("less", "less_equal", "equal", "not_equal")
    if dtype == "bool":
        if function in ("and", "or"):
            return f"({f' {_OPERATORS[function]} '.join(arguments)})"
        text = apply(function, "uint32", "u32", *(f"u32({argument})" for argument in arguments))
        return text if is_comparison else f"bool({text} & 1u)"
    match function:
        case "not":
            text = f"(~{arguments[0]})"
        case "negative":
            text = f"({literal(0, type)} - {arguments[0]})"
        case "abs" | "maximum" | "minimum":
            text = f"{function[:3]}({', '.join(arguments)})"
        case _ if function in _OPERATORS:
            text = f"({f' {_OPERATORS[function]} '.join(arguments)})"
        case _:
            text = f"{function}_{type}({', '.join(arguments)})"
    return text if is_comparison else _wrapped(text, dtype)
