"""Turns a loop nest into a CPU module with one entry point: `void kernel(ptr arguments, i64 begin, i64 end)`.

`arguments` holds the addresses of a fault flag, the result and the operands. The call runs tasks `begin` to `end`.
"""

import itertools

from axiscope.codegen import scalars
from axiscope.codegen.builder import Value, literal, vector_type
from axiscope.codegen.emitter import ENTRY, Emitter
from axiscope.ir.arithmetic import affine, const, flatten, terms_of, variable
from axiscope.ir.expression import Affine, Expr
from axiscope.kernels.loop_ir import (
    LANE,
    Block,
    LoopNest,
    Prefetch,
    Shared,
    SharedLoad,
    SharedStore,
    Statement,
    Store,
    can_change,
    substituted,
)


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
        for are_scattered, statements in itertools.groupby(block, self._is_scattered):
            if are_scattered:
                self._store_transposed([each for each in statements if isinstance(each, Store)])
            else:
                super().block(tuple(statements))
        self._lasting.clear()

    def _position(self, store: Store) -> tuple[tuple[tuple[Expr, int], ...], int]:
        return terms_of(flatten(store.indices, self.nest.result.shape))

    def _is_scattered(self, statement: Statement) -> bool:
        if not isinstance(statement, Store) or statement.lanes == 1:
            return False
        return any(atom is variable(LANE, statement.lanes) and step > 1 for atom, step in self._position(statement)[0])

    def _store_transposed(self, stores: list[Store]) -> None:
        """Each lane's neighbouring results go out together, so that no cache line is fetched again for each vector."""
        self.known.clear()
        builder, dtype = self.builder, self.nest.result.dtype
        rows: dict[tuple[object, int], list[Store]] = {}  # by the position that would come next
        for store in stores:
            terms, offset = self._position(store)
            rows[terms, offset + 1] = [*rows.pop((terms, offset), []), store]
        for first, *others in rows.values():
            values = [builder.widen(self.value(store.value), first.lanes) for store in (first, *others)]
            if not others:
                self.store(first.indices, values[0])
            for lane in range(first.lanes) if others else ():
                at = tuple(substituted(index, {variable(LANE, first.lanes): const(lane)}) for index in first.indices)
                row = scalars.to_memory(builder, builder.join([builder.lane(value, lane) for value in values]), dtype)
                pointer, _ = self.address("%out", self.nest.result, at)
                builder.line(f"store {row}, {pointer}, align {self.nest.result.itemsize}")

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
