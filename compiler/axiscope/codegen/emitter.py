"""Writes the loop IR as LLVM instructions. `cpu` and `nvptx` add what differs, and make whole modules."""

from functools import partial, reduce

from axiscope.codegen import scalars
from axiscope.codegen.approximations import APPROXIMATIONS
from axiscope.codegen.builder import Builder, Value, literal, sequence, vector_type
from axiscope.ir.arithmetic import affine, bounds, cast, flatten, terms_of, within
from axiscope.ir.expression import INDEX, Affine, Apply, Const, Expr, Load, Var
from axiscope.ir.types import FLOATS, TensorType
from axiscope.kernels.loop_ir import LANE, Assign, Block, Fold, For, If, LoopNest, Register, Statement, Store, Tiles

ENTRY = "kernel"
_TRUE = literal(1, "i1")


class Emitter:
    def __init__(self, nest: LoopNest) -> None:
        self.nest, self.builder = nest, Builder()
        self.counters: dict[Var, Value] = {}
        self.slots: dict[Register, str] = {}
        self.known: dict[Expr, Value] = {}  # within one statement; LLVM finds what statements share

    def block(self, block: Block) -> None:
        for statement in block:
            self.known.clear()
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        builder = self.builder
        match statement:
            case Assign(register, value):
                self.assign(register, self.value(value))
            case Fold(register, combiner, vector):
                folded = self.fold(combiner, vector.dtype, self.value(vector))
                self.assign(register, self.apply(combiner, vector.dtype, self.value(register), folded))
            case Store(indices, value, lanes):
                self.store(indices, builder.widen(self.value(value), lanes))
            case For(variable, body, is_parallel, between):
                ends = ("%begin", "%end") if is_parallel else ("0", str(variable.extent))
                start, stop = (Value(end, self.counter_type(variable)) for end in ends)
                if between:
                    dtype = "int32" if stop.element == "i32" else INDEX
                    start, stop = (self.value(cast(end, dtype)) for end in between)
                with builder.loop(start, stop) as counter:
                    self.counters[variable] = counter
                    self.block(body)
            case If(condition, body):
                with builder.when(self.value(condition)):
                    self.block(body)
            case Tiles(variable, index, body, last):
                position = self.counters[variable] = self.value(index)
                for comparison, branch in (("icmp ult", body), ("icmp uge", last)):
                    with builder.when(builder.binary(comparison, position, variable.extent) if last else _TRUE):
                        self.block(branch)
            case _:
                raise AssertionError(f"no instructions for {statement}")

    def counter_type(self, variable: Var) -> str:
        return "i64"

    def apply(self, function: str, dtype: str, *arguments: Value) -> Value:
        return scalars.apply(self.builder, function, dtype, *arguments)

    def from_memory(self, value: Value, dtype: str) -> Value:
        return scalars.from_memory(self.builder, value, dtype)

    def fault(self, condition: Value) -> None:
        with self.builder.when(condition):
            self.builder.line("store atomic i64 1, ptr %fault monotonic, align 8")

    def assign(self, register: Register, value: Value) -> None:
        if register not in self.slots:
            self.slots[register] = self.builder.slot(value.element, register.lanes)
        self.builder.line(f"store {self.builder.widen(value, register.lanes)}, ptr {self.slots[register]}")

    def fold(self, combiner: str, dtype: str, vector: Value) -> Value:
        if vector.lanes == 1:
            return vector
        if (
            dtype not in FLOATS and vector.lanes & vector.lanes - 1
        ):  # LLVM aborts on halving a widened mask of such a length
            lanes = (self.builder.lane(vector, number) for number in range(vector.lanes))
            return reduce(partial(self.apply, combiner, dtype), lanes)
        half = vector.lanes // 2
        low, high = self.builder.pick(vector, range(half)), self.builder.pick(vector, range(half, 2 * half))
        total = self.fold(combiner, dtype, self.apply(combiner, dtype, low, high))
        if vector.lanes % 2 == 0:
            return total
        return self.apply(combiner, dtype, total, self.builder.pick(vector, range(2 * half, vector.lanes)))

    def value(self, expression: Expr) -> Value:
        if expression not in self.known:
            self.known[expression] = self.compute(expression)
        return self.known[expression]

    def compute(self, expression: Expr) -> Value:
        builder, element = self.builder, scalars.register_type(expression.dtype)
        match expression:
            case Const():
                return literal(expression.value, element)
            case Var():
                is_lane = expression.name == LANE
                return sequence(range(expression.extent), element) if is_lane else self.counters[expression]
            case Register():
                return builder.read(self.slots[expression], element, expression.lanes)
            case Affine():
                total = literal(expression.offset, element)
                for atom, factor in expression.terms:
                    total = builder.binary("add", total, builder.binary("mul", self.value(atom), factor))
                return total
            case Load():
                return self.from_memory(self.load(expression), expression.dtype)
        assert isinstance(expression, Apply)
        return self.call(expression)

    def call(self, call: Apply) -> Value:
        builder, function, first = self.builder, call.function, call.arguments[0]
        if function in APPROXIMATIONS and call.dtype != "float64":
            return self.value(APPROXIMATIONS[function](first))
        arguments = [self.value(argument) for argument in call.arguments]
        match function:
            case "select":
                return builder.select(*arguments)
            case "cast":
                return scalars.cast(builder, arguments[0], first.dtype, call.dtype)
            case "checked":
                self.fault(self.fold("or", "bool", builder.binary("icmp uge", *arguments)))
                return arguments[0]
            case "floor_divide" | "floor_mod" if first.dtype == "int64" and isinstance(call.arguments[1], Const):
                if bounds(first)[0] >= 0 and call.arguments[1].value > 0:
                    return builder.binary("udiv" if function == "floor_divide" else "urem", *arguments)
        return self.apply(function, first.dtype, *arguments)

    def buffer(self, operand: int) -> str:
        return "%out" if operand == self.nest.overwritten else f"%in{operand}"

    def address(self, buffer: str, type: TensorType, indices: tuple[Expr, ...]) -> tuple[Value, int]:
        """One pointer and a number of neighbouring elements, or else a vector of pointers."""
        terms, offset = terms_of(flatten(indices, type.shape))
        wide = [(atom, factor) for atom, factor in terms if self.value(atom).lanes > 1]
        pointer, lanes = Value(buffer, "ptr"), 1
        offsets = [affine((term for term in terms if term not in wide), offset)]
        match wide:
            case [(Var(extent=lanes), 1)]:
                pass
            case [_, *_]:
                offsets.append(affine(wide))
        for part in map(self.value, offsets):
            step = f"getelementptr {scalars.memory_type(type.dtype)}, {pointer}, {part}"
            pointer = self.builder.emit(step, "ptr", part.lanes)
        return pointer, max(lanes, pointer.lanes)

    def load(self, load: Load) -> Value:
        builder, type = self.builder, self.nest.operands[load.operand]
        pointer, lanes = self.address(self.buffer(load.operand), type, load.indices)
        element, inside = scalars.memory_type(type.dtype), self.value(within(load.indices, type.shape))
        if lanes == inside.lanes == 1 and inside != _TRUE:
            pointer, inside = builder.select(inside, pointer, Value("@zero", "ptr")), _TRUE
        if pointer.lanes == 1 and inside == _TRUE:
            return builder.emit(f"load {vector_type(element, lanes)}, {pointer}, align {type.itemsize}", element, lanes)
        if lanes == 1:
            pointer, lanes = builder.widen(pointer, inside.lanes), inside.lanes
        zeros = Value("zeroinitializer", element, lanes)
        name = f"llvm.masked.{'load' if pointer.lanes == 1 else 'gather'}.{zeros.suffix}.{pointer.suffix}"
        return builder.call(name, zeros, pointer, literal(type.itemsize, "i32"), builder.widen(inside, lanes), zeros)

    def store(self, indices: tuple[Expr, ...], value: Value) -> None:
        builder, type = self.builder, self.nest.result
        pointer, _ = self.address("%out", type, indices)
        value = scalars.to_memory(builder, value, type.dtype)
        if pointer.lanes == 1:
            builder.line(f"store {value}, {pointer}, align {type.itemsize}")
        else:
            name, mask = f"llvm.masked.scatter.{value.suffix}.{pointer.suffix}", builder.widen(_TRUE, value.lanes)
            builder.call(name, None, value, pointer, literal(type.itemsize, "i32"), mask)
