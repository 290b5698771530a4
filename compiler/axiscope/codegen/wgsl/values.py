"""Expressions as WGSL statements. A vector is written out lane by lane, as GPUs compute it anyway."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeGuard

from axiscope.codegen.approximations import APPROXIMATIONS
from axiscope.codegen.wgsl import scalars
from axiscope.codegen.wgsl.memory import Storage
from axiscope.ir.arithmetic import bounds, flatten, terms_of, within
from axiscope.ir.expression import Affine, Apply, Const, Expr, Load, Var
from axiscope.ir.types import TensorType
from axiscope.kernels.loop_ir import LANE, Part, Register, SharedLoad, can_change


@lru_cache(maxsize=1 << 14)
def lanes_of(value: Expr) -> int:
    if isinstance(value, Register | Part):
        return value.lanes
    return value.extent if _is_lane(value) else max(map(lanes_of, value.children), default=1)


def _is_lane(value: Expr) -> TypeGuard[Var]:
    return isinstance(value, Var) and value.name == LANE


def lane_name(register: Register, lane: int) -> str:
    return f"{register.name}_{lane}" if register.lanes > 1 else register.name


class Writer:
    """Writes the body of a function. A value is computed once in its scope, or in its statement if it can change."""

    def __init__(self, operands: tuple[TensorType, ...], overwritten: int | None) -> None:
        self.operands, self.overwritten, self.lines = operands, overwritten, list[str]()
        self.read: set[int] = set()
        self.can_fault = False
        self.known: dict[tuple[Expr, int], str] = {}
        self.recent: dict[tuple[Expr, int], str] = {}
        self._numbers, self._depth = itertools.count(), 1

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def let(self, text: str) -> str:
        name = self.name("v")
        self.line(f"let {name} = {text};")
        return name

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        outside = dict(self.known)
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")
        self.known = outside

    def value(self, expression: Expr, lane: int = 0, type: str | None = None) -> str:
        """As `type`, or else as `scalars.type_of` it."""
        own = scalars.type_of(expression)
        if isinstance(expression, Const):
            return scalars.literal(expression.value, type or own)
        key = (expression, lane if lanes_of(expression) > 1 else 0)
        known = self.recent if can_change(expression) else self.known
        if key not in known:
            text = self._compute(*key)
            known[key] = text if text.isidentifier() else self.let(text)
        return scalars.convert(known[key], own, type or own)

    def index(self, index: Expr, lane: int, type: str = "i32") -> str:
        """A sum that is right if it fits in `type`, however its terms wrap around."""
        terms, offset = terms_of(index)
        offset += sum(lane * factor for atom, factor in terms if _is_lane(atom))
        parts = [
            self.value(atom, lane, type) + ("" if factor == 1 else f" * {scalars.literal(factor, type)}")
            for atom, factor in terms
            if not _is_lane(atom)
        ]
        return " + ".join(parts + [scalars.literal(offset, type)] * bool(offset or not parts))

    def _compute(self, expression: Expr, lane: int) -> str:
        match expression:
            case Register():
                return lane_name(expression, lane)
            case Part():
                return lane_name(expression.register, expression.first + lane)
            case SharedLoad():
                return f"{expression.buffer.name}[{self.index(expression.index, lane)}]"
            case Var() | Affine():
                assert isinstance(expression, Affine) or _is_lane(expression), f"{expression} has no value here"
                return self.index(expression, lane, scalars.type_of(expression))
            case Load():
                return self._load(expression, lane)
        assert isinstance(expression, Apply)
        return self._call(expression, lane)

    def _load(self, load: Load, lane: int) -> str:
        type = self.operands[load.operand]
        inside, zero = within(load.indices, type.shape), scalars.literal(0, scalars.type_of(load))
        if not type.size or (isinstance(inside, Const) and not inside.value):
            for index in load.indices:
                self.value(index, lane)  # it may be `checked`
            return zero
        storage = Storage(None if load.operand == self.overwritten else load.operand, type)
        self.read.update([] if storage.operand is None else [storage.operand])
        address = self.index(flatten(load.indices, type.shape), lane)
        if isinstance(inside, Const):
            return storage.load(address if storage.per_word == 1 else self.let(address))
        guard = self.value(inside, lane)
        return f"select({zero}, {storage.load(self.let(f'select(0, {address}, {guard})'))}, {guard})"

    def _call(self, call: Apply, lane: int) -> str:
        function, first, result = call.function, call.arguments[0], scalars.type_of(call)
        if function in APPROXIMATIONS:
            return self.value(APPROXIMATIONS[function](first), lane)
        if function == "select":
            chosen, otherwise = (self.value(arm, lane, result) for arm in call.arguments[1:])
            return f"select({otherwise}, {chosen}, {self.value(first, lane)})"
        # Two types meet only where an index is narrow, and then the wider one is used.
        type = max(scalars.type_of(part) for part in (call, *call.arguments) if part.dtype == first.dtype)
        arguments = [self.value(argument, lane, type) for argument in call.arguments]
        if isinstance(first, Const):  # WGSL refuses to overflow between constants
            arguments[0] = self.let(arguments[0])
        match function, call.arguments:
            case "cast", _:
                return scalars.cast(arguments[0], type, call.dtype, result)
            case "checked", _:
                self.can_fault = True
                self.line(f"if {arguments[0]} < 0 || {arguments[1]} <= {arguments[0]} {{ atomicStore(&fault, 1u); }}")
                text = arguments[0]
            case "multiply_add", (_, _, Apply(function="multiply_add")):
                # Mesa would add up the small terms first, and exp depends on the order.
                text = f"fma({arguments[0]}, {arguments[1]}, keep({arguments[2]}))"
            case "floor_divide" | "floor_mod", (_, Const(dtype="int64", value=n)) if n > 0 and bounds(first)[0] >= 0:
                unsigned = f"u{type[1:]}"
                sign = "/" if function == "floor_divide" else "%"
                text = scalars.convert(f"{unsigned}({arguments[0]}) {sign} {n}", unsigned, type)
            case _:
                text = scalars.apply(function, first.dtype, type, *arguments)
        return text if result == "bool" else scalars.convert(text, type, result)
