"""Reads the expressions of a `T.prim_func`, with TVM's rules for mixed types, and proves each access in bounds."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.evaluator import Evaluator
from axiscope.frontends.script.nests import Buffer, Nest, Read
from axiscope.frontends.script.prover import Prover, is_static
from axiscope.frontends.script.signatures import as_tuple, describe
from axiscope.frontends.script.source import Source
from axiscope.ir import arithmetic
from axiscope.ir.arithmetic import affine, bounds, call, checked, const, rewrite, select, within
from axiscope.ir.conditions import TRUE, both, evidently_implies, is_checked, negation
from axiscope.ir.expression import INDEX, Affine, Apply, Const, Expr, Load, Var
from axiscope.ir.types import DTYPES, FLOATS, INTEGERS, TensorType
from axiscope.ops import OPS, form_of

SELECTS = ("T.Select", "T.if_then_else")
_TAKE_DTYPE = ("FloatImm", "IntImm", "Cast", "cast", "min_value", "max_value", "infinity")


class ScalarReader(Evaluator):
    def __init__(self, source: Source, names: Mapping[str, Any], prover: Prover) -> None:
        super().__init__(source, names)
        self.prover, self.nest = prover, Nest()
        self.loops: tuple[Var, ...] = ()
        self.guard: Expr = TRUE
        self._reads: dict[Read, int] = {}

    @contextmanager
    def assuming(self, condition: Expr) -> Iterator[None]:
        outer, self.guard = self.guard, both(self.guard, condition)
        yield
        self.guard = outer

    def condition(self, syntax: ast.expr) -> Expr:
        return cast(scalar(self.evaluate(syntax)), "bool")

    def compound(self, syntax: ast.expr) -> Any:
        match syntax:
            case ast.BoolOp(op=op, values=[first, *others]):
                result = self.condition(first)
                for other in others:
                    with self.assuming(result if isinstance(op, ast.And) else negation(result)):
                        result = call("and" if isinstance(op, ast.And) else "or", result, self.condition(other))
                return result
            case ast.Compare(left=left, ops=[_, _, *_] as ops, comparators=others):
                values = [self.evaluate(operand) for operand in (left, *others)]
                return both(*(scalar(self.operator(op, *values[n : n + 2])) for n, op in enumerate(ops)))
            case ast.IfExp(test=test, body=chosen, orelse=otherwise):
                return self._select(test, chosen, otherwise)
        return super().compound(syntax)

    def call(self, name: str, syntax: ast.Call) -> Any:
        if name in SELECTS:
            if len(syntax.args) != 3 or self.keywords(syntax).keys() - {"dtype"}:
                raise AxiscopeError(f"`{name}` takes a condition and two values, by position.")
            return self._as_declared(self._select(*syntax.args), self.keywords(syntax).get("dtype"))
        if name in self.calls:
            arguments, keywords = [self.evaluate(argument) for argument in syntax.args], self.keywords(syntax)
            # Old versions of TVM print the result's type on every call.
            declared = keywords.pop("dtype", None) if name.removeprefix("T.") not in _TAKE_DTYPE else None
            return self._as_declared(self.calls[name](self, arguments, keywords), declared)
        if isinstance(syntax.func, ast.Attribute) and syntax.func.attr == "astype":
            arguments = [self.evaluate(argument) for argument in (syntax.func.value, *syntax.args)]
            return self.calls["T.cast"](self, arguments, self.keywords(syntax))
        return super().call(name, syntax)

    def _as_declared(self, value: Any, dtype: Any) -> Any:
        actual = dtype and scalar(value).dtype
        if dtype != actual and not (dtype == "int32" and actual == INDEX):
            raise AxiscopeError(f"This is declared {describe(dtype)}, but it is {actual}.")
        return value

    def _select(self, test: ast.expr, chosen: ast.expr, otherwise: ast.expr) -> Expr:
        condition = self.condition(test)
        with self.assuming(condition):
            first = self.evaluate(chosen)
        with self.assuming(negation(condition)):
            first, second = unify(first, self.evaluate(otherwise))
        if isinstance(first, Load) and second is const(0, first.dtype):
            buffer = self.nest.reads[first.operand].buffer
            if buffer.is_input and condition is within(first.indices, buffer.type.shape):
                return first  # a load gives zero outside its operand anyway
        return select(condition, first, second)

    def operate(self, op: str, *operands: Any) -> Expr:
        if op == "divide" and unify(*operands)[0].dtype not in FLOATS:
            raise AxiscopeError("`/` on integers is ambiguous. Use `//`, or cast to a float first.")
        return self.apply(op, *operands)

    def apply(self, op: str, *operands: Any) -> Expr:
        """One of the elementwise ops, on scalars."""
        values = unify(*operands)
        if op in ("left_shift", "right_shift") and values[0].dtype in INTEGERS:
            return self._shift(op, *values)
        if op not in OPS or op == "matmul":
            return scalar(super().operate(op, *operands))
        form = form_of(op, tuple(TensorType((), value.dtype) for value in values), {})
        result = rewrite(form.body, {}, lambda load, _: values[load.operand])
        self.prover.spend(1 + len(result.children))
        if isinstance(result, Affine) and max(abs(result.offset), abs(result.terms[0][1])) > 2**63:
            raise AxiscopeError("This arithmetic overflows 64 bits.")
        return result

    def _shift(self, op: str, value: Expr, count: Expr) -> Expr:
        # In 64 bits, so that the power of two is no sign bit.
        dtype = value.dtype if value.dtype == "uint64" else INDEX
        if isinstance(count, Const) and not 0 <= count.value < 63:
            raise AxiscopeError("A shift is by 0 to 62 bits.")
        power = const(2**count.value, dtype) if isinstance(count, Const) else call("power", 2, cast(count, dtype))
        return cast(self.apply("multiply" if op == "left_shift" else "floor_divide", value, power), value.dtype)

    def attribute(self, base: Any, name: str) -> Any:
        if isinstance(base, Buffer) and name in ("shape", "dtype"):
            return getattr(base.type, name)
        return super().attribute(base, name)

    def subscript(self, base: Any, index: Any) -> Any:
        if not isinstance(base, Buffer):
            return super().subscript(base, index)
        read = Read(base, base.stores, self.loops)
        if read not in self._reads:
            self._reads[read] = len(self.nest.reads)
            self.nest.reads.append(read)
        load = Load(base.type.dtype, self._reads[read], self.access(base, index, "read"))
        self.nest.guards.setdefault(load, {})[self.guard] = None
        return load

    def access(self, buffer: Buffer, index: Any, verb: str) -> tuple[Expr, ...]:
        """Indices that are proved to lie inside `buffer`, or that come from data and are checked as it runs."""
        indices, shape = [to_index(item) for item in as_tuple(index)], buffer.type.shape
        if len(indices) != len(shape):
            raise AxiscopeError(f"`{buffer.name}` has {len(shape)} axes, and this gives {len(indices)} indices.")
        for axis, (position, size) in enumerate(zip(indices, shape, strict=True)):
            inside = within([position], (size,))
            if not is_static(position):
                if not is_checked(position, size) and not evidently_implies(self.guard, inside):
                    indices[axis] = checked(select(self.guard, position, const(0)), size)
            elif not self.prover.implies(self.guard, inside):
                low, high = bounds(position)
                raise AxiscopeError(
                    f"This could {verb} outside `{buffer.name}`: axis {axis} has size {size}, and the index "
                    f"could be {low if low == high else f'anywhere from {low} to {high}'}."
                )
        return tuple(indices)


def scalar(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool | float):
        return const(value, "bool" if isinstance(value, bool) else "float32")
    if isinstance(value, int):
        return const(value, "int32" if abs(value) < 2**31 else "uint64" if value >= 2**63 else INDEX)
    hint = f" Index `{value.name}` to read an element." if isinstance(value, Buffer) else ""
    raise AxiscopeError(f"Expected a number, not {describe(value)}.{hint}")


def cast(value: Expr, dtype: str) -> Expr:
    TensorType((), dtype).checked()
    if isinstance(value, Const) and dtype in FLOATS and value.dtype not in ("float16", "bfloat16"):
        return const(value.value, dtype)
    if isinstance(value, Apply) and value.function == "cast" and value.arguments[0].dtype == dtype == INDEX:
        (inner,) = value.arguments
        if value.dtype in INTEGERS and bounds(value) == bounds(inner):
            return inner
    return arithmetic.cast(value, dtype)


def to_index(value: Any) -> Expr:
    index = scalar(value)
    if index.dtype in FLOATS:
        raise AxiscopeError(f"An index is an integer, and this one is {index.dtype}.")
    return affine([(cast(index, INDEX), 1)])


def unify(*operands: Any) -> list[Expr]:
    """The operands in one type: a float before an integer, the wider before the narrower, then the unsigned."""
    values = [scalar(operand) for operand in operands]
    dtypes = {value.dtype for value in values}
    if dtypes == {"float16", "bfloat16"}:
        raise AxiscopeError("float16 and bfloat16 do not mix. Cast one of them.")
    widest = max(dtypes, key=lambda name: (name in FLOATS, name != "bool", DTYPES[name].itemsize, name[0] == "u"))
    return [cast(value, widest) for value in values]
