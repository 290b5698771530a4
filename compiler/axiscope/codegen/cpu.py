"""Turns a loop nest into a CPU module with one entry point: `void kernel(ptr arguments, i64 begin, i64 end)`.

`arguments` holds the addresses of a fault flag, the result and the operands. The call runs tasks `begin` to `end`.
"""

from axiscope.codegen import scalars
from axiscope.codegen.builder import Value, literal, vector_type
from axiscope.codegen.emitter import ENTRY, Emitter
from axiscope.ir.arithmetic import affine
from axiscope.ir.expression import Affine, Expr
from axiscope.kernels.loop_ir import Block, LoopNest, Prefetch, Shared, SharedLoad, SharedStore, Statement, can_change


def emit_module(nest: LoopNest) -> str:
    emitter = CpuEmitter(nest)
    emitter.block(nest.body)
    names = ["fault", "out", *(f"in{number}" for number in range(len(nest.operands)))]
    parameters = ", ".join(f"ptr noalias %{name}" for name in names)
    unpack = (
        f"  %{name}.at = getelementptr ptr, ptr %arguments, i64 {place}\n  %{name} = load ptr, ptr %{name}.at"
        for place, name in enumerate(names)
    )
    return "\n".join(
        [
            "@zero = private constant i64 0",
            *emitter.builder.declarations,
            f"define private void @tasks({parameters}, i64 %begin, i64 %end) nounwind {{",
            emitter.builder.body(),
            "  ret void\n}",
            f"define void @{ENTRY}(ptr %arguments, i64 %begin, i64 %end) nounwind {{",
            *unpack,
            f"  call void @tasks({parameters}, i64 %begin, i64 %end)",
            "  ret void\n}\n",
        ]
    )


class CpuEmitter(Emitter):
    def __init__(self, nest: LoopNest) -> None:
        super().__init__(nest)
        self._buffers: dict[Shared, str] = {}
        self._lasting: dict[Expr, Value] = {}

    def block(self, block: Block) -> None:
        """Statements in a row share the values that none of them changes, which halves the text of an unrolled tile."""
        self._lasting.clear()
        super().block(block)
        self._lasting.clear()

    def value(self, expression: Expr) -> Value:
        if can_change(expression):
            return super().value(expression)
        if expression not in self._lasting:
            self._lasting[expression] = self.compute(expression)
        return self._lasting[expression]

    def statement(self, statement: Statement) -> None:
        match statement:
            case SharedStore(buffer, index, value):
                pointer, lanes = self._on_stack(buffer, index)
                self.builder.line(f"store {self.builder.widen(self.value(value), lanes)}, {pointer}, align 4")
            case Prefetch(operand, position):
                element = scalars.memory_type(self.nest.operands[operand].dtype)
                pointer = self.builder.emit(f"getelementptr {element}, ptr %in{operand}, {self.value(position)}", "ptr")
                for_reading_in_level_2 = (literal(number, "i32") for number in (0, 2, 1))
                self.builder.call("llvm.prefetch.p0", None, pointer, *for_reading_in_level_2)
            case _:
                super().statement(statement)

    def compute(self, expression: Expr) -> Value:
        if isinstance(expression, Affine) and expression.offset:  # unrolled accesses differ only in their offsets
            return self.builder.binary("add", self.value(affine(expression.terms)), expression.offset)
        if not isinstance(expression, SharedLoad):
            return super().compute(expression)
        pointer, lanes = self._on_stack(expression.buffer, expression.index)
        element = scalars.register_type(expression.dtype)
        return self.builder.emit(f"load {vector_type(element, lanes)}, {pointer}, align 4", element, lanes)

    def _on_stack(self, buffer: Shared, index: Expr) -> tuple[Value, int]:
        if buffer not in self._buffers:
            array = f"[{buffer.type.size} x {scalars.memory_type(buffer.type.dtype)}], align 64"
            self._buffers[buffer] = self.builder.slot(array)
        return self.address(self._buffers[buffer], buffer.type, (index,))
