"""What Relax and TIR functions share: names, literals, symbolic dimensions and arithmetic on plain numbers."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.frontends.script.left_out import LEFT_OUT
from axiscope.frontends.script.signatures import Signature, Table, as_tuple, convert, describe
from axiscope.frontends.script.source import Source, is_remark

MAX_INTEGER = 2**64

# Each of Python's operators: the op that it stands for, and what it does to plain numbers.
_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("floor_mod", operator.mod),
    ast.Pow: ("power", lambda base, exponent: base ** (float(exponent) if exponent > 64 else exponent)),
    ast.MatMult: ("matmul", operator.matmul),
    ast.LShift: ("left_shift", lambda value, count: value << min(count, 65)),
    ast.RShift: ("right_shift", operator.rshift),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.Invert: ("bitwise_not", operator.invert),
    ast.USub: ("negative", operator.neg),
    ast.Not: ("logical_not", operator.not_),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
}
_SYMBOL_TYPES = ("T.int64", "T.int32")
SYMBOL_MAKERS = ("T.var", "T.Var", "T.SizeVar", "T.dynamic", "I.dynamic", "TypeVar", "typing.TypeVar")

COMMON = Table()
# A size as it is declared: a number, or an expression that waits for its symbols to be bound.
Size = int | ast.expr


class UnknownCall(AxiscopeError):
    """A call outside the subset. Whoever catches it lists the others too."""


@dataclass(frozen=True)
class Symbol:
    """A symbolic dimension. Each function binds it for itself."""

    name: str


class Evaluator:
    """Gives expressions their values, inside one function or at the top of a script."""

    calls: Mapping[str, Signature] = COMMON

    def __init__(self, source: Source, names: Mapping[str, Any]) -> None:
        self.source = source
        self.names: MutableMapping[str, Any] = dict(names)
        self.sizes: dict[str, int] = {}

    def evaluate(self, syntax: ast.expr) -> Any:
        try:
            if isinstance(syntax, ast.Name):
                return self._look_up(syntax.id)
            if isinstance(syntax, ast.Constant):
                return _literal(syntax.value)
            if isinstance(syntax, ast.Call):
                return self.call(self.source.dotted(syntax.func), syntax)
            return self.compound(syntax)
        except AxiscopeError as error:
            raise self.source.locate(syntax, error) from None

    def compound(self, syntax: ast.expr) -> Any:
        match syntax:
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(self.evaluate, items))
            case ast.Dict(keys=keys, values=values) if all(keys):
                names = [convert(self.evaluate(key), [str], "A key") for key in keys if key]
                return dict(zip(names, map(self.evaluate, values), strict=True))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.evaluate(operand)
            case ast.UnaryOp(op=op, operand=operand):
                return self.operator(op, self.evaluate(operand))
            case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
                return self.operator(op, self.evaluate(left), self.evaluate(right))
            case ast.Subscript(value=ast.Subscript(value=ast.Name(id="metadata"), slice=kind), slice=number) if (
                "metadata" not in self.names
            ):
                return self.saved_constant(self.evaluate(kind), self.evaluate(number))
            case ast.Subscript(value=base, slice=index):
                whole = self.names.get(base.id) if isinstance(base, ast.Name) else None
                return self.subscript(whole if isinstance(whole, tuple) else self.evaluate(base), self.evaluate(index))
            case ast.Attribute(value=base, attr=name):
                if isinstance(base, ast.Name) and base.id not in self.names:
                    raise AxiscopeError(f"`{base.id}.{name}` is not supported as a value.")
                return self.attribute(self.evaluate(base), name)
        raise AxiscopeError(f"This kind of expression (`{type(syntax).__name__}`) is not supported here.")

    def saved_constant(self, kind: Any, number: Any) -> Any:
        raise AxiscopeError(LEFT_OUT)

    def _look_up(self, name: str) -> Any:
        if name not in self.names:
            if name in self.sizes:
                return self.sizes[name]
            raise AxiscopeError(f"`{name}` is not defined.{did_you_mean(name, list(self.names)[-2000:])}")
        value = self.names[name]
        if isinstance(value, tuple | str) or hasattr(value, "shape"):
            self.source.expand(_terms(value))
        return self.size_of(value.name) if isinstance(value, Symbol) else value

    def call(self, name: str, syntax: ast.Call) -> Any:
        if name not in self.calls:
            raise UnknownCall(f"`{name}` cannot be called here." if name else "This cannot be called.")
        return self.calls[name](self, [self.evaluate(argument) for argument in syntax.args], self.keywords(syntax))

    def keywords(self, syntax: ast.Call, skip: str = "") -> dict[str, Any]:
        values: dict[str, Any] = {}
        for keyword in syntax.keywords:
            if keyword.arg is None or keyword.arg in values:
                raise self.source.error(keyword, "Name each keyword argument, once.")
            values[keyword.arg] = self.shape(keyword.value) if keyword.arg == skip else self.evaluate(keyword.value)
        return values

    def operator(self, op: ast.AST, *operands: Any) -> Any:
        if type(op) not in _OPERATORS:
            raise AxiscopeError("`is` and `in` are not supported.")
        name, function = _OPERATORS[type(op)]
        if not all(isinstance(operand, int | float) for operand in operands):
            return self.operate(name, *operands)
        try:
            return _literal(function(*operands))
        except (ArithmeticError, TypeError, ValueError):
            raise AxiscopeError(f"`{name}` of {' and '.join(map(describe, operands))} has no value.") from None

    def operate(self, op: str, *operands: Any) -> Any:
        """An operator with an operand that is not a plain number."""
        raise AxiscopeError(f"`{op}` does not take {' and '.join(map(describe, operands))}.")

    def subscript(self, base: Any, index: Any) -> Any:
        items, position = convert(base, [tuple], "What is indexed"), convert(index, [int], "The index")
        if not -len(items) <= position < len(items):
            raise AxiscopeError(f"A tuple of {len(items)} has no item {position}.")
        self.source.expand(_terms(items[position]))
        return items[position]

    def attribute(self, base: Any, name: str) -> Any:
        raise AxiscopeError(f"The attribute `{name}` is not supported on {describe(base)}.")

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                if not is_remark(statement) and not self.declare_symbols(statement):
                    self.execute(statement)
            except (AxiscopeError, RecursionError) as error:
                raise self.source.locate(statement, error) from None

    def execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                self.assign(target, self.evaluate(value))
            case _:
                raise AxiscopeError(f"This kind of statement (`{type(statement).__name__}`) is not supported here.")

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            return self.bind(target, value)
        if not isinstance(target, ast.Tuple | ast.List):
            raise self.source.error(target, "Only names can be assigned to here.")
        if len(target.elts) != len(as_tuple(value)):
            raise AxiscopeError(f"{len(target.elts)} names cannot unpack {describe(value)}.")
        for part, item in zip(target.elts, as_tuple(value), strict=True):
            self.assign(part, item)
        return None

    def bind(self, target: ast.Name, value: Any) -> None:
        self.names[target.id] = value

    def declare_symbols(self, statement: ast.stmt) -> bool:
        """Read `n = T.int64()` or `n, m = T.int64(), T.int64()`. False for any other statement."""
        if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
            return False
        targets, values = _items(statement.targets[0]), _items(statement.value)
        for value in values:
            maker = self.source.called(value)
            if maker not in SYMBOL_MAKERS and (maker not in _SYMBOL_TYPES or getattr(value, "args", None)):
                return False
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if not len(names) == len(targets) == len(values):
            raise AxiscopeError("Each symbolic dimension needs one name.")
        self.names.update({name: Symbol(name) for name in names})
        return True

    def size_of(self, symbol: str) -> int:
        if symbol not in self.sizes:
            raise AxiscopeError(f"Nothing gives the dimension `{symbol}` a size: no argument has an axis of that name.")
        return self.sizes[symbol]

    def shape(self, syntax: ast.expr) -> tuple[Size, ...] | None:
        """A declared shape, whose symbols may still be unbound."""
        if isinstance(syntax, ast.Tuple | ast.List):
            return tuple(map(self._size, syntax.elts))
        if self.symbol_in(syntax):
            return (syntax,)
        value = self.evaluate(syntax)
        return None if value is None else tuple(self._quoted(size, syntax) for size in as_tuple(value))

    def _size(self, syntax: ast.expr) -> Size:
        return self._quoted(syntax.value, syntax) if isinstance(syntax, ast.Constant) else syntax

    def _quoted(self, size: Any, syntax: ast.expr) -> Size:
        """A size that is a number, or text such as "n" or "2 * n"."""
        if not isinstance(size, str):
            return size if type(size) is int and size < MAX_INTEGER else int(convert(_literal(size), [int], "A size"))
        try:
            parsed = ast.parse(size.strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            raise self.source.error(syntax, f"{describe(size)} is not a size.") from None
        for part in ast.walk(parsed):
            ast.copy_location(part, syntax)
            if isinstance(part, ast.Name) and part.id not in ("T", "min", "max"):
                self.names.setdefault(part.id, Symbol(part.id))
        return parsed

    def symbol_in(self, size: Size) -> str | None:
        """The dimension's name, if the size is one alone."""
        symbol = self.names.get(size.id) if isinstance(size, ast.Name) else None
        return symbol.name if isinstance(symbol, Symbol) else None

    def match_shape(self, declared: Sequence[Size], actual: Sequence[int]) -> None:
        """Give each unbound symbol that stands alone in `declared` its size in `actual`."""
        for size, extent in zip(declared, actual, strict=False):
            if isinstance(size, ast.Name):
                self.names.setdefault(size.id, Symbol(size.id))
            if symbol := self.symbol_in(size):
                self.sizes.setdefault(symbol, extent)

    def resolve(self, shape: Sequence[Size]) -> tuple[int, ...]:
        return tuple(
            [size if isinstance(size, int) else convert(self.evaluate(size), [int], "A size") for size in shape]
        )


def _items(syntax: ast.expr) -> list[ast.expr]:
    return syntax.elts if isinstance(syntax, ast.Tuple) else [syntax]


def _terms(value: Any) -> int:
    """The work that one use of a value can cause. A declared type's sizes are evaluated at each use."""
    if isinstance(value, tuple):
        return 1 + sum(map(_terms, value))
    if isinstance(value, ast.expr):
        return sum(1 for _ in ast.walk(value))
    if isinstance(value, str):
        return 1 + len(value) // 16
    return _terms(value.shape) if hasattr(value, "shape") else 1


def _literal(value: Any) -> Any:
    if not isinstance(value, int | float | str | None):
        raise AxiscopeError("This is not a real number, a string or None.")
    if isinstance(value, str) and not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise AxiscopeError("This string is not valid Unicode text.")
    if isinstance(value, int) and abs(value) >= MAX_INTEGER:
        raise AxiscopeError("This whole number does not fit in 64 bits.")
    return value


@COMMON.define("float", "T.float16", "T.bfloat16", "T.float32", "T.float64")
def to_float(_: Evaluator, value: float | str) -> float:
    try:
        return float(value)
    except ValueError:
        raise AxiscopeError(f"{describe(value)} is not a number.") from None


@COMMON.define("T.int32", "T.int64")
def _integer(_: Evaluator, value: int) -> int:
    return value


@COMMON.define("T.bool")
def _boolean(_: Evaluator, value: bool) -> bool:
    return value


@COMMON.define("min", "T.min")
def _least(_: Evaluator, a: float, b: float) -> float:
    return min(a, b)


@COMMON.define("max", "T.max")
def _greatest(_: Evaluator, a: float, b: float) -> float:
    return max(a, b)
