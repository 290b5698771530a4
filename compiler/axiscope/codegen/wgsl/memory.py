"""Tensors as storage buffers. They lie as in NumPy, so elements of under four bytes share a u32."""

from typing import NamedTuple

from axiscope.codegen.wgsl import scalars
from axiscope.ir.types import TensorType

WINDOW_BYTES = 2**27  # the most that every device lets one binding see


def padded(size: int) -> int:
    """Buffers are bound and copied in whole words, and are never empty."""
    return max(size + -size % 4, 4)


class Storage(NamedTuple):
    """The result if `operand` is None. A large tensor is bound as several windows, each with a name of its own."""

    operand: int | None
    type: TensorType

    @property
    def name(self) -> str:
        return "out" if self.operand is None else f"in{self.operand}"

    @property
    def windows(self) -> list[tuple[int, int]]:
        """The offset and the size of each binding."""
        size = padded(self.type.bytes)
        return [(offset, min(WINDOW_BYTES, size - offset)) for offset in range(0, size, WINDOW_BYTES)]

    @property
    def per_word(self) -> int:
        return max(4 // self.type.itemsize, 1)

    def declarations(self, first_binding: int) -> list[str]:
        word = "u32" if self.per_word > 1 else scalars.register_type(self.type.dtype)
        access, element = "read", word
        if self.operand is None:
            access, element = "read_write", "atomic<u32>" if self.per_word > 1 else word
        names = [self.name] if len(self.windows) == 1 else [f"{self.name}_{n}" for n in range(len(self.windows))]
        lines = [
            f"@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"
            for binding, name in enumerate(names, first_binding)
        ]
        if len(names) > 1 and self.operand is not None:
            choice = self._each_window("at", "return {};")
            lines.append(f"fn read_{self.name}(at: i32) -> {word} {{ {choice} }}")
        return lines

    def _each_window(self, at: str, statement: str) -> str:
        """`statement` with the word at `at` in place of `{}`."""
        if len(self.windows) == 1:
            return statement.format(f"{self.name}[{at}]")
        words = WINDOW_BYTES // max(self.type.itemsize, 4)
        *early, last = (statement.format(f"{self.name}_{n}[{at} % {words}]") for n in range(len(self.windows)))
        branches = "".join(f"if {at} < {(n + 1) * words} {{ {text} }} else " for n, text in enumerate(early))
        return f"{branches}{{ {last} }}"

    def _place(self, index: str) -> tuple[str, str]:
        """The word that holds a narrow element, and its first bit there."""
        shift = self.per_word // 2
        return f"({index} >> {shift}u)", f"u32({index} & {self.per_word - 1}) * {8 * self.type.itemsize}u"

    def load(self, index: str) -> str:
        at, bit = self._place(index) if self.per_word > 1 else (index, "")
        word = f"{self.name}[{at}]" if len(self.windows) == 1 else f"read_{self.name}({at})"
        if self.per_word == 1:
            return word
        return scalars.from_memory(f"extractBits({word}, {bit}, {8 * self.type.itemsize}u)", self.type.dtype)

    def store(self, index: str, values: list[str]) -> str:
        """One element, or all those of the word that starts at `index`."""
        if self.per_word == 1:
            return self._each_window(index, f"{{}} = {values[0]};")
        (at, bit), width = self._place(index), 8 * self.type.itemsize
        parts = [scalars.to_memory(value, self.type.dtype) for value in values]
        if len(parts) > 1:
            word = " | ".join(f"({part} << {number * width}u)" for number, part in enumerate(parts))
            return self._each_window(at, f"atomicStore(&{{}}, {word});")
        # Other threads write the rest of the word.
        clear, mark = f"~({2**width - 1:#x}u << ({bit}))", f"{parts[0]} << ({bit})"
        return self._each_window(at, f"atomicAnd(&{{0}}, {clear}); atomicOr(&{{0}}, {mark});")
