"""Works out the sizes that a file writes as SymPy's expressions, and its guards, which are Python's. None is run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.torch.document import COMPLEX, STRIDED, Declared, Scalar, Size, TensorMeta, dtype_of
from axiscope.ir.types import Shape

_MAX_CHARACTERS = 20_000
_MAX_MAGNITUDE = 2**256


class DependsOnDataError(AxiscopeError):
    """A size or a number cannot be known before the run."""


def _power(base: float, exponent: float) -> Any:
    return base**exponent if 0 <= exponent <= 256 else math.pow(base, exponent)


# SymPy's names, PyTorch's own, and those of Python's syntax.
_BY_NAMES: dict[str, Callable[..., Any]] = {
    "Integer TruncToInt trunc int": int,
    "Float ToFloat float sym_float": float,
    "Identity UAdd": operator.pos,
    "USub": operator.neg,
    "Add": lambda *terms: sum(terms),
    "Sub": operator.sub,
    "Mul Mult": lambda *factors: math.prod(factors),
    "Rational IntTrueDiv FloatTrueDiv Div": operator.truediv,
    "FloorDiv CleanDiv": operator.floordiv,
    "CeilDiv": lambda dividend, divisor: -(-dividend // divisor),
    "Mod PythonMod": operator.mod,
    "Pow PowByNatural FloatPow": _power,
    "Max max sym_max": max,
    "Min min sym_min": min,
    "Abs abs": abs,
    "FloorToInt floor": math.floor,
    "CeilToInt ceiling ceil": math.ceil,
    "RoundToInt RoundDecimal round": round,
    "OpaqueUnaryFn_sqrt _sym_sqrt sqrt": math.sqrt,
    "OpaqueUnaryFn_log2 log2": math.log2,
    "Equality Eq": operator.eq,
    "Unequality NotEq": operator.ne,
    "StrictLessThan Lt": operator.lt,
    "LessThan LtE": operator.le,
    "StrictGreaterThan Gt": operator.gt,
    "GreaterThan GtE": operator.ge,
    "And": lambda *conditions: all(conditions),
    "Or": lambda *conditions: any(conditions),
    "Not": operator.not_,
}
_FUNCTIONS = {name: function for names, function in _BY_NAMES.items() for name in names.split()}


@lru_cache(maxsize=1 << 10)
def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text if len(text) <= _MAX_CHARACTERS else "", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise AxiscopeError(f"the size `{text[:80]}` cannot be read") from None


def symbols_in(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_symbol, ast.walk(_parsed(text))))))


def _symbol(syntax: ast.AST) -> str | None:
    match syntax:
        case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def _input_name(syntax: ast.expr) -> str:
    """`L['pair'][0]` is the input `pair_0`."""
    match syntax:
        case ast.Subscript(
            value=ast.Name() | ast.Subscript(slice=ast.Constant(value="kwargs")), slice=ast.Constant() as key
        ):
            return str(key.value).lower()
        case ast.Subscript(value=outer, slice=ast.Constant(value=key)) | ast.Attribute(value=outer, attr=key):
            return f"{_input_name(outer)}_{key!s}".lower()
    return ""


class Symbols:
    def __init__(self, values: Mapping[str, float]) -> None:
        self.values = dict(values)
        self.shapes: dict[str, Shape] = {}  # of the inputs, which guards name
        self._known: dict[str, Any] = {}

    def evaluate(self, text: str) -> Any:
        if text not in self._known:
            try:
                self._known[text] = self._value(_parsed(text))
            except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
                raise AxiscopeError(f"`{text[:200]}` cannot be worked out for these dimensions") from None
        return self._known[text]

    def _value(self, syntax: ast.expr) -> Any:
        match syntax:
            case ast.Constant(value=int() | float() as value):
                return value
            case ast.Name(id="true" | "false" as word):
                return word == "true"
            case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(digits))]):
                return float(digits)
            case ast.Name(id=name) | ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
                if name not in self.values:
                    raise DependsOnDataError(
                        "it gives a size or a number that depends on data, so it cannot be planned"
                    )
                return self.values[name]
            case ast.Subscript(value=ast.Call(func=ast.Attribute(value=tensor, attr="size")), slice=axis):
                return self.shapes[_input_name(tensor)][self._value(axis)]
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=operands):
                return self._apply(name, *operands)
            case ast.BinOp(left=left, op=op, right=right):
                return self._apply(type(op).__name__, left, right)
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                return self._apply(type(comparison).__name__, left, right)
            case ast.UnaryOp(op=sign, operand=operand):
                return self._apply(type(sign).__name__, operand)
            case ast.BoolOp(op=junction, values=operands):
                return self._apply(type(junction).__name__, *operands)
        raise ValueError

    def _apply(self, name: str, *operands: ast.expr) -> Any:
        if abs(value := _FUNCTIONS[name](*map(self._value, operands))) > _MAX_MAGNITUDE:
            raise OverflowError
        return value

    def size(self, size: Size) -> int:
        return round(self.evaluate(size.as_expr.expr_str)) if size.as_expr else size.as_int

    def scalar(self, scalar: Scalar) -> Any:
        if scalar.as_expr:
            return self.evaluate(scalar.as_expr.expr_str)
        return next((value for value in (scalar.as_int, scalar.as_float, scalar.as_bool) if value is not None), 0)

    def declared(self, meta: TensorMeta) -> Declared:
        if meta.layout != STRIDED or len(meta.sizes) != len(meta.strides):
            raise AxiscopeError("sparse and nested tensors are not supported")
        shape, strides = (tuple(map(self.size, sizes)) for sizes in (meta.sizes, meta.strides))
        offset = self.size(meta.storage_offset)
        return Declared(shape, dtype_of(meta.dtype), meta.dtype in COMPLEX, strides, offset, meta.device.type)
