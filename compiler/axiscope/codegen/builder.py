"""Writes the text of one LLVM function. Every operation takes scalars or vectors alike."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


class Value(NamedTuple):
    text: str
    element: str  # an LLVM scalar type
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """How the type appears in the name of an overloaded intrinsic."""
        return (f"v{self.lanes}" if self.lanes > 1 else "") + _SUFFIXES.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes > 1 else element


def literal(number: float, element: str) -> Value:
    if element in ("float", "double"):
        with np.errstate(over="ignore"):
            exact = float(np.float32(number)) if element == "float" else float(number)
        return Value(f"0x{struct.pack('>d', exact).hex()}", element)
    half = 1 << (int(element[1:]) - 1)
    return Value(str((int(number) + half) % (2 * half) - half), element)


def sequence(numbers: range, element: str) -> Value:
    items = ", ".join(f"{element} {number}" for number in numbers)
    return Value(f"<{items}>", element, len(numbers)) if len(numbers) > 1 else literal(numbers[0], element)


class Builder:
    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def body(self) -> str:
        return "\n".join([*self._slots, *self._lines])

    def line(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def emit(self, text: str, element: str, lanes: int = 1) -> Value:
        value = Value(f"%v{next(self._numbers)}", element, lanes)
        self.line(f"{value.text} = {text}")
        return value

    def slot(self, element: str, lanes: int = 1) -> str:
        """A stack variable, which LLVM turns into a register."""
        name = f"%s{next(self._numbers)}"
        self._slots.append(f"  {name} = alloca {vector_type(element, lanes)}")
        return name

    def read(self, pointer: str, element: str, lanes: int = 1) -> Value:
        return self.emit(f"load {vector_type(element, lanes)}, ptr {pointer}", element, lanes)

    def widen(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        assert value.lanes == 1
        if not value.text.startswith("%"):
            return Value(f"splat ({value})", value.element, lanes)
        wide = vector_type(value.element, lanes)
        first = self.emit(f"insertelement {wide} poison, {value}, i32 0", value.element, lanes)
        return self.emit(f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer", value.element, lanes)

    def aligned(self, *values: Value) -> list[Value]:
        return [self.widen(value, max(other.lanes for other in values)) for value in values]

    def binary(self, instruction: str, left: Value, right: Value | float) -> Value:
        """An arithmetic instruction, or a comparison such as "icmp slt"."""
        left, right = self.aligned(left, right if isinstance(right, Value) else literal(right, left.element))
        element = "i1" if instruction.startswith(("icmp", "fcmp")) else left.element
        return self.emit(f"{instruction} {left}, {right.text}", element, left.lanes)

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        condition, chosen, otherwise = self.aligned(condition, chosen, otherwise)
        return self.emit(f"select {condition}, {chosen}, {otherwise}", chosen.element, chosen.lanes)

    def convert(self, instruction: str, value: Value, element: str) -> Value:
        return self.emit(f"{instruction} {value} to {vector_type(element, value.lanes)}", element, value.lanes)

    def call(self, name: str, result: Value | None, *arguments: Value) -> Value:
        """Call a function that returns the type of `result`, or nothing."""
        returns = result.type if result else "void"
        self.declarations[f"declare {returns} @{name}({', '.join(argument.type for argument in arguments)})"] = None
        text = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if result is None:
            self.line(text)
            return Value("", "void")
        return self.emit(text, result.element, result.lanes)

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        aligned = self.aligned(*arguments)
        return self.call(f"llvm.{name}.{aligned[0].suffix}", aligned[0], *aligned)

    def pick(self, value: Value, lanes: range) -> Value:
        """Some lanes of a vector."""
        if value.lanes == 1:
            return value
        if len(lanes) == 1:
            return self.emit(f"extractelement {value}, i32 {lanes[0]}", value.element)
        mask = sequence(lanes, "i32")
        return self.emit(f"shufflevector {value}, {value.type} poison, {mask}", value.element, len(lanes))

    def lane(self, value: Value, number: int) -> Value:
        return self.pick(value, range(number, number + 1))

    def join(self, lanes: Sequence[Value]) -> Value:
        """A vector of these scalars."""
        vector = Value("poison", lanes[0].element, len(lanes))
        for number, lane in enumerate(lanes if len(lanes) > 1 else ()):
            vector = self.emit(f"insertelement {vector}, {lane}, i32 {number}", vector.element, vector.lanes)
        return vector if len(lanes) > 1 else lanes[0]

    def _label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    @contextmanager
    def loop(self, start: Value, stop: Value) -> Iterator[Value]:
        number, counter = next(self._numbers), self.slot(start.element)
        self.line(f"store {start}, ptr {counter}")
        self.line(f"br label %test{number}")
        self._label(f"test{number}")
        index = self.read(counter, start.element)
        with self.when(self.binary("icmp slt", index, stop), then=f"test{number}"):
            yield index
            self.line(f"store {self.binary('add nsw', index, 1)}, ptr {counter}")

    @contextmanager
    def when(self, condition: Value, then: str | None = None) -> Iterator[None]:
        """Run the block if `condition` holds, and go on after it or at the label `then`."""
        number = next(self._numbers)
        self.line(f"br {condition}, label %body{number}, label %after{number}")
        self._label(f"body{number}")
        yield
        self.line(f"br label %{then or f'after{number}'}")
        self._label(f"after{number}")
