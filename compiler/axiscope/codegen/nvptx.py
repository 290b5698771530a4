"""The emitter's hooks for NVIDIA GPUs. A module's entry point is `kernel(fault, result, operands that it reads…)`.

Every buffer must be aligned to 16 bytes. A failed `checked` index sets the int32 at `fault` to 1.
"""

from collections.abc import Sequence
from functools import partial, reduce

from axiscope.codegen import scalars
from axiscope.codegen.builder import Value, literal, vector_type
from axiscope.codegen.elementary import ELEMENTARY
from axiscope.codegen.emitter import ENTRY, Emitter
from axiscope.ir.arithmetic import affine, bounds, cast, flatten, is_within, terms_of, within
from axiscope.ir.conditions import TRUE, both
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import INDEX, Affine, Apply, Const, Expr, Load, Var
from axiscope.ir.types import FLOATS, TensorType, working_dtype
from axiscope.kernels import loop_ir
from axiscope.kernels.accesses import pieces
from axiscope.kernels.loop_ir import LANE, GpuNest, Part, Register, Shared, SharedLoad, Statement

MAX_STATIC_BYTES = 48 * 1024  # more shared memory than this must be asked for at each launch
_GLOBAL, _SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
_NARROWED = {"less": "icmp slt", "less_equal": "icmp sle"}


def dynamic_bytes(nest: GpuNest) -> int:
    """The shared memory that a launch must ask for."""
    total = _shared_offsets(nest)[-1]
    return total if total > MAX_STATIC_BYTES else 0


def _shared_offsets(nest: GpuNest) -> list[int]:
    """Where each buffer starts, and then where the last ends."""
    offsets = [0]
    for buffer in nest.shared:
        offsets.append(offsets[-1] + buffer.type.bytes + -buffer.type.bytes % 16)
    return offsets


def emit_gpu_module(nest: GpuNest, reads: Sequence[int], resident: int = 0) -> str:
    """`resident` is how many blocks should fit a processor at once, which limits registers, or 0 to leave that open."""
    emitter = _NvptxEmitter(nest)
    emitter.run()
    names = ["fault", "out", *(f"in{number}" for number in reads)]
    parameters = ", ".join(f"{_GLOBAL} noalias %{name}" for name in names)
    size = _shared_offsets(nest)[-1]
    linkage, initial = ("external", "[0 x i8]") if dynamic_bytes(nest) else ("internal", f"[{size} x i8] undef")
    limits = f'"nvvm.reqntid"="{nest.threads}"' + f' "nvvm.minctasm"="{resident}"' * bool(resident)
    return "\n".join(
        [
            f"; {nest.tasks} blocks make {nest.result} from {', '.join(str(nest.operands[n]) for n in reads)}",
            f"@shared = {linkage} addrspace(3) global {initial}, align 128",
            # Not a constant, or LLVM would turn each load that may come here into a branch.
            "@zeros = addrspace(1) global [64 x i8] zeroinitializer, align 16",
            *emitter.builder.declarations,
            f"define ptx_kernel void @{ENTRY}({parameters}) nounwind {limits} {{",
            emitter.builder.body(),
            "  ret void\n}\n!0 = !{}\n",
        ]
    )


def _fits(*indices: Expr, least: int = -(2**31)) -> bool:
    return all(index.dtype == INDEX and least <= bounds(index)[0] and bounds(index)[1] < 2**31 for index in indices)


def _is_narrow(index: Expr) -> bool:
    """Whether 32-bit arithmetic gives its value. A GPU takes several instructions for one in 64 bits."""
    match index:
        case Var() | Affine():
            return _fits(index)
        case Apply(function="floor_divide" | "floor_mod", arguments=(dividend, Const() as divisor)):
            return _fits(dividend, least=0) and _fits(divisor, least=1)
        case Apply(function="minimum" | "less" | "less_equal"):
            return _fits(*index.arguments)
    return False


def _is_approximate(value: Expr) -> bool:
    """Whether it is a polynomial, or the 1 + e^x of a sigmoid, so that nobody can count on its last bit."""
    match value:
        case Apply(function="multiply_add") | Apply(function="add", arguments=(Const(), Apply(function="exp"))):
            return True
    return False


def _memory_type(dtype: str) -> str:
    return "bfloat" if dtype == "bfloat16" else scalars.memory_type(dtype)


def _alignment(type: TensorType, lanes: int) -> str:
    return f"align {min(lanes * type.itemsize, 16)}"


class _NvptxEmitter(Emitter):
    nest: GpuNest

    def run(self) -> None:
        builder, nest = self.builder, self.nest
        self.narrowed: dict[Expr, Value] = {}
        self.offsets = dict(zip(nest.shared, _shared_offsets(nest), strict=False))
        self.faulted = Register("bool", "faulted", 1)
        for variable, register in ((nest.block, "ctaid"), (nest.thread, "tid")):
            function = f"i32 @llvm.nvvm.read.ptx.sreg.{register}.x()"
            builder.declarations[f"declare {function}"] = None
            self.counters[variable] = builder.emit(f"call range(i32 0, {variable.extent}) {function}", "i32")
        self.assign(self.faulted, literal(0, "i1"))
        self.block(nest.body)
        with builder.when(self.compute(self.faulted)):
            builder.line(f"store i32 1, {_GLOBAL} %fault, align 4")

    def fault(self, condition: Value) -> None:
        """Noted in a register, since a branch here would stand between loads that could be in flight together."""
        self.assign(self.faulted, self.builder.binary("or", self.compute(self.faulted), condition))

    def counter_type(self, variable: Var) -> str:
        return "i32" if variable.extent < 2**31 else "i64"

    def statement(self, statement: Statement) -> None:
        self.narrowed.clear()
        match statement:
            case loop_ir.For(body=body) if loop_ir.Barrier() in body:
                # Or else LLVM moves the fragments that are read ahead, before the loop and at its end, to its start.
                self.builder.line('call void asm sideeffect "", "~{memory}"()')
                super().statement(statement)
            case loop_ir.SharedStore(buffer, index, value):
                self._write(buffer, buffer.type, (index,), self.value(value))
            case loop_ir.Barrier():
                self._nvvm("barrier.cta.sync.aligned.all", 0)
            case loop_ir.Combine(register, combiner, mask):
                total = self.value(register)
                for bit in (bit for bit in (16, 8, 4, 2, 1) if mask & bit):
                    others = [self._shuffle(self.builder.lane(total, lane), bit) for lane in range(total.lanes)]
                    total = self.apply(combiner, register.dtype, total, self.builder.join(others))
                self.assign(register, total)
            case loop_ir.Copy(buffer, index, source, condition):
                type = self.nest.operands[source.operand]
                inside = both(condition, within(source.indices, type.shape))
                ends = (
                    self._pointer(buffer, buffer.type, (index,)),
                    self._pointer(f"%in{source.operand}", type, source.indices),
                )
                if inside is TRUE:
                    self._nvvm("cp.async.cg.shared.global.16", *ends)
                else:
                    size = self.builder.select(self.value(inside), literal(16, "i32"), literal(0, "i32"))
                    self._nvvm("cp.async.cg.shared.global.16.s", *ends, size)
            case loop_ir.Commit():
                self._nvvm("cp.async.commit.group")
            case loop_ir.Await(pending):
                self._nvvm("cp.async.wait.group", pending)
            case loop_ir.LoadMatrices(register, buffer, index, transposed):
                name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.b16.p3"
                self.assign(register, self._four(name, "i32", self._pointer(buffer, buffer.type, (index,))))
            case loop_ir.RoundMatrices(register, elements, dtype):
                values = list(map(self.value, elements))
                rounded = (self._to_memory(self.builder.join(values[n : n + 2]), dtype) for n in range(0, 8, 2))
                words = [self.builder.emit(f"bitcast {pair} to i32", "i32") for pair in rounded]
                self.assign(register, self.builder.join(words))
            case loop_ir.MultiplyMatrices(total, left, right, dtype):
                pairs = [*self._lanes(left), *self._lanes(right)]
                if dtype == "float16":
                    pairs = [self.builder.emit(f"bitcast {pair} to <2 x half>", "half", 2) for pair in pairs]
                name = f"mma.m16n8k16.row.col.{'f32.f32' if dtype == 'float16' else 'bf16'}"
                self.assign(total, self._four(name, "float", *pairs, *self._lanes(total)))
            case _:
                super().statement(statement)

    def _nvvm(self, name: str, *arguments: Value | int, returns: str | None = None) -> Value:
        values = (literal(argument, "i32") if isinstance(argument, int) else argument for argument in arguments)
        return self.builder.call(f"llvm.nvvm.{name}", Value("", returns) if returns else None, *values)

    def _four(self, name: str, element: str, *arguments: Value) -> Value:
        """The four results of an intrinsic, as a vector."""
        results = self._nvvm(name, *arguments, returns=f"{{{', '.join([element] * 4)}}}")
        return self.builder.join([self.builder.emit(f"extractvalue {results}, {n}", element) for n in range(4)])

    def _lanes(self, vector: Expr) -> list[Value]:
        value = self.value(vector)
        return [self.builder.lane(value, lane) for lane in range(value.lanes)]

    def _shuffle(self, value: Value, bit: int) -> Value:
        """The value in the thread whose number differs by `bit`. It travels 32 bits at a time."""
        builder = self.builder
        if value.element in ("i64", "double"):
            words = builder.emit(f"bitcast {value} to <2 x i32>", "i32", 2)
            moved = builder.join([self._shuffle(builder.lane(words, half), bit) for half in range(2)])
            return builder.emit(f"bitcast {moved} to {value.element}", value.element)
        there, back = ("bitcast", "bitcast") if value.element in ("i32", "float") else ("zext", "trunc")
        moved = self._nvvm("shfl.sync.bfly.i32", -1, builder.convert(there, value, "i32"), bit, 31, returns="i32")
        return builder.convert(back, moved, value.element)

    def compute(self, expression: Expr) -> Value:
        match expression:
            case Part(register=register, first=first, lanes=lanes):
                return self.builder.pick(self.value(register), range(first, first + lanes))
            case SharedLoad(buffer=buffer, index=index):
                return self.from_memory(self._read(buffer, buffer.type, (index,)), buffer.type.dtype)
        if not _is_narrow(expression):
            return super().compute(expression)
        narrow = self._narrow(expression)
        return narrow if expression.dtype == "bool" else self.builder.convert("sext", narrow, "i64")

    def _narrow(self, index: Expr) -> Value:
        """The low 32 bits of an index, or a comparison of such."""
        if index not in self.narrowed:
            self.narrowed[index] = self._compute_narrow(index)
        return self.narrowed[index]

    def _compute_narrow(self, index: Expr) -> Value:
        builder = self.builder
        match index:
            case Const():
                return literal(index.value, "i32")
            case Var(name=name, extent=extent) if name == LANE:
                return builder.join([literal(lane, "i32") for lane in range(extent)])
            case Var() if self.counters[index].element == "i32":
                return self.counters[index]
            case Var():
                return builder.convert("trunc", self.counters[index], "i32")
            case Affine():
                terms = [builder.binary("mul", self._narrow(atom), factor) for atom, factor in index.terms]
                return reduce(partial(builder.binary, "add"), [*terms, literal(index.offset, "i32")])
            case Apply(function="floor_divide" | "floor_mod", arguments=(dividend, divisor)) if _is_narrow(index):
                left, number = self._narrow(dividend), bounds(divisor)[0]
                quotient = self._quotient(left, bounds(dividend)[1], number)
                if index.function == "floor_divide":
                    return quotient
                return builder.binary("sub", left, builder.binary("mul", quotient, number))
            case Apply(function=function, arguments=arguments) if function == "xor" or _is_narrow(index):
                left, right = map(self._narrow, arguments)
                if function == "minimum":
                    return builder.intrinsic("smin", left, right)
                return builder.binary(_NARROWED.get(function, function), left, right)
        return builder.convert("trunc", self.value(index), "i32")

    def _quotient(self, dividend: Value, most: int, divisor: int) -> Value:
        """LLVM would divide a small number in 8 or 16 bits, which a GPU only imitates. A product is quicker."""
        shift = (most * divisor).bit_length()
        factor = ceil_divide(1 << shift, divisor)
        if divisor & (divisor - 1) and most * factor < 2**32 and shift < 32:
            return self.builder.binary("lshr", self.builder.binary("mul", dividend, factor), shift)
        return self.builder.binary("udiv", dividend, divisor)

    def call(self, call: Apply) -> Value:
        first = call.arguments[0]
        if function := ELEMENTARY.get(working_dtype(first.dtype), {}).get(call.function):
            return self.value(function(*(cast(argument, working_dtype(first.dtype)) for argument in call.arguments)))
        if call.function == "divide" and working_dtype(call.dtype) == "float32" and _is_approximate(call.arguments[1]):
            # Within two units in the last place, where the exact quotient would branch for every element.
            left, right = self.builder.aligned(*map(self.value, call.arguments))
            pairs = ([self.builder.lane(side, lane) for side in (left, right)] for lane in range(left.lanes))
            return self.builder.join([self._nvvm("div.full", *pair, returns="float") for pair in pairs])
        if call.function == "approximate_exp2":
            return self._nvvm("ex2.approx.ftz.f32", self.value(first), returns="float")
        if call.function == "reinterpret":
            return self.builder.convert("bitcast", self.value(first), scalars.register_type(call.dtype))
        if call.function == "cast" and working_dtype(first.dtype) == "float32" == working_dtype(call.dtype):
            return self.from_memory(self._to_memory(self.value(first), call.dtype), call.dtype)
        return super().call(call)

    def apply(self, function: str, dtype: str, *arguments: Value) -> Value:
        if function in ("maximum", "minimum") and dtype in FLOATS and dtype != "float64":
            return self.builder.intrinsic(function, *arguments)  # one instruction, which keeps NaN
        return super().apply(function, dtype, *arguments)

    def from_memory(self, value: Value, dtype: str) -> Value:
        return super().from_memory(value, "float16" if dtype == "bfloat16" else dtype)

    def _to_memory(self, value: Value, dtype: str) -> Value:
        if dtype == "bfloat16":
            return self.builder.convert("fptrunc", value, "bfloat")
        return scalars.to_memory(self.builder, value, dtype)

    def load(self, load: Load) -> Value:
        return self._read(self.buffer(load.operand), self.nest.operands[load.operand], load.indices)

    def store(self, indices: tuple[Expr, ...], value: Value) -> None:
        self._write("%out", self.nest.result, indices, value)

    def _pointer(self, buffer: str | Shared, type: TensorType, indices: Sequence[Expr]) -> Value:
        """What loops change comes after what they do not, and a constant last, so that accesses share registers."""
        terms, offset = terms_of(flatten(indices, type.shape))
        steady = [term for term in terms if term[0].variables <= {self.nest.block, self.nest.thread}]
        parts = [affine(part) for part in (steady, [term for term in terms if term not in steady]) if part]
        if isinstance(buffer, Shared):
            pointer, steps = Value("@shared", _SHARED), list(map(self._narrow, parts))
            offset += self.offsets[buffer] // type.itemsize
        else:
            pointer, steps = Value(buffer, _GLOBAL), list(map(self.value, parts))
        for step in (*steps, literal(offset, "i64")):
            pointer = self.builder.emit(f"getelementptr {_memory_type(type.dtype)}, {pointer}, {step}", pointer.element)
        return pointer

    def _read(self, buffer: str | Shared, type: TensorType, indices: Sequence[Expr]) -> Value:
        builder, element, values = self.builder, _memory_type(type.dtype), []
        for place, lanes in pieces(indices, type.shape):
            pointer, suffix = self._pointer(buffer, type, place), _alignment(type, lanes)
            if not isinstance(buffer, Shared):
                suffix += ", !invariant.load !0" * (buffer != "%out")
                if not all(map(is_within, place, type.shape)):
                    pointer = builder.select(self.value(within(place, type.shape)), pointer, Value("@zeros", _GLOBAL))
            values.append(builder.emit(f"load {vector_type(element, lanes)}, {pointer}, {suffix}", element, lanes))
        return builder.join(values)

    def _write(self, buffer: str | Shared, type: TensorType, indices: Sequence[Expr], value: Value) -> None:
        value = self._to_memory(value, type.dtype)
        for number, (place, lanes) in enumerate(pieces(indices, type.shape)):
            part = self.builder.widen(value, lanes) if lanes > 1 else self.builder.lane(value, number)
            self.builder.line(f"store {part}, {self._pointer(buffer, type, place)}, {_alignment(type, lanes)}")
