"""The scalar functions that a `T.prim_func` can call."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.emitter import array_of
from axiscope.frontends.script.evaluator import COMMON, to_float
from axiscope.frontends.script.scalars import ScalarReader, cast, scalar, to_index
from axiscope.frontends.script.signatures import Table, convert
from axiscope.ir.arithmetic import FLOAT_FUNCTIONS, checked, const, select
from axiscope.ir.expression import INDEX, Expr
from axiscope.ir.types import DTYPES, FLOATS, TensorType, integer_range
from axiscope.ops import transcendental

FUNCTIONS = Table(COMMON)


def _define_op(op: str, *names: str) -> None:
    def unary(reader: ScalarReader, x: Any) -> Expr:
        return reader.apply(op, x)

    def binary(reader: ScalarReader, a: Any, b: Any) -> Expr:
        return reader.apply(op, a, b)

    FUNCTIONS.define(*names)(binary if op in _BINARY else unary)


def _define_formula(name: str, formula: Callable[[Callable[..., Expr], Expr], Expr]) -> None:
    @FUNCTIONS.define(f"T.{name}")
    def function(reader: ScalarReader, x: Any) -> Expr:
        if (value := scalar(x)).dtype not in FLOATS:
            raise AxiscopeError(f"`T.{name}` takes a float, not {value.dtype}.")

        def apply(op: str, *operands: Expr | float) -> Expr:
            return reader.apply(op, *(x if isinstance(x, Expr) else const(x, value.dtype) for x in operands))

        return formula(apply, value)


def _define_literal(dtype: str) -> None:
    @FUNCTIONS.define(f"T.{dtype}")
    def literal(reader: ScalarReader, value: Any) -> Expr:
        if isinstance(value, Expr):
            return cast(value, dtype)
        number = convert(value, [float, str], "The value")
        return const(to_float(reader, number) if dtype in FLOATS else array_of(number, dtype).item(), dtype)


_BINARY = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div div truncdiv",
    "mod": "Mod truncmod fmod",
    "floor_divide": "FloorDiv floordiv",
    "floor_mod": "FloorMod floormod",
    "power": "pow power",
    "atan2": "atan2",
    "maximum": "Max max",
    "minimum": "Min min",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
    "equal": "EQ",
    "not_equal": "NE",
    "logical_and": "And",
    "logical_or": "Or",
    "left_shift": "shift_left",
    "right_shift": "shift_right",
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
}
_UNARY = {
    **{name: name for name in (*FLOAT_FUNCTIONS, "rsqrt", "sigmoid", "isnan", "bitwise_not")},
    **{function.__name__: function.__name__ for function in transcendental.FUNCTIONS},
    "abs": "abs fabs",
    "round": "round nearbyint",
    "logical_not": "Not",
}
_FORMULAS: dict[str, Callable[[Callable[..., Expr], Expr], Expr]] = {
    "exp2": lambda op, x: op("power", 2, x),
    "exp10": lambda op, x: op("power", 10, x),
    "log2": lambda op, x: op("divide", op("log", x), math.log(2)),
    "log10": lambda op, x: op("divide", op("log", x), math.log(10)),
    "trunc": lambda op, x: select(op("less", x, 0), op("ceil", x), op("floor", x)),
    "isinf": lambda op, x: op("equal", op("abs", x), math.inf),
    "isfinite": lambda op, x: op("less", op("abs", x), math.inf),
}
for _op, _names in (_BINARY | _UNARY).items():
    _define_op(_op, *(f"T.{name}" for name in _names.split()))
for _name, _formula in _FORMULAS.items():
    _define_formula(_name, _formula)
for _dtype in DTYPES:
    _define_literal(_dtype)


@FUNCTIONS.define("T.Cast", "T.FloatImm", "T.IntImm")
def _cast_to(_: ScalarReader, dtype: str, value: Any) -> Expr:
    return cast(scalar(value), dtype)


@FUNCTIONS.define("T.cast")
def _cast(_: ScalarReader, value: Any, dtype: str) -> Expr:
    return cast(scalar(value), dtype)


@FUNCTIONS.define("T.likely")
def _likely(_: ScalarReader, cond: Any) -> Expr:
    return scalar(cond)


@FUNCTIONS.define("T.ceildiv")
def _ceildiv(reader: ScalarReader, lhs: Any, rhs: Any) -> Expr:
    return reader.apply("floor_divide", reader.apply("subtract", reader.apply("add", lhs, rhs), 1), rhs)


def _limits(dtype: str) -> tuple[float, float]:
    if TensorType((), dtype).checked().dtype not in FLOATS:
        return integer_range(dtype)
    largest = float(np.nextafter(np.array(math.inf, DTYPES[dtype]), np.array(0, DTYPES[dtype])))
    return -largest, largest


@FUNCTIONS.define("T.min_value")
def _min_value(_: ScalarReader, dtype: str) -> Expr:
    return const(_limits(dtype)[0], dtype)


@FUNCTIONS.define("T.max_value")
def _max_value(_: ScalarReader, dtype: str) -> Expr:
    return const(_limits(dtype)[1], dtype)


@FUNCTIONS.define("T.infinity")
def _infinity(_: ScalarReader, dtype: str) -> Expr:
    if dtype not in FLOATS:
        raise AxiscopeError("Only floats have an infinity.")
    return const(math.inf, dtype)


@FUNCTIONS.define("T.call_pure_extern")
def _call_pure_extern(_: ScalarReader, dtype: str, func_name: str, *args: Any) -> Expr:
    """The printer's spelling of a run-time check on an index."""
    if (dtype, func_name, len(args)) != (INDEX, "checked_index", 2):
        raise AxiscopeError("A loop nest cannot call external functions.")
    return checked(to_index(args[0]), convert(args[1], [int], "The size"))
