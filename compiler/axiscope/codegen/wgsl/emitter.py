"""Turns a GPU's loop nest into a WGSL module with one entry point."""

from dataclasses import dataclass

from axiscope.codegen.wgsl import scalars
from axiscope.codegen.wgsl.memory import Storage
from axiscope.codegen.wgsl.unrolling import within_limit
from axiscope.codegen.wgsl.values import Writer, lane_name, lanes_of
from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import call, const, flatten
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Const, Expr
from axiscope.kernels.accesses import is_whole_vector
from axiscope.kernels.gpu_schedule import GpuSchedule
from axiscope.kernels.loop_ir import (
    Assign,
    Barrier,
    Block,
    Fold,
    For,
    GpuNest,
    If,
    Part,
    Register,
    SharedStore,
    Statement,
    Store,
    Tiles,
)
from axiscope.targets.backend import Kernel

MAX_GROUPS = 65_535  # along one dimension of a grid
MAX_BINDINGS = 31
MAX_TENSOR_BYTES = 2**31 - 4  # so an address is an i32


@dataclass(frozen=True, eq=False)
class Shader(Kernel):
    """Its source is WGSL. The windows of `storages` are bound in order, and then a u32 flag if it `can_fault`."""

    schedule: GpuSchedule
    nest: GpuNest
    storages: tuple[Storage, ...]
    can_fault: bool
    grid: tuple[int, int]


def emit_shader(schedule: GpuSchedule, nest: GpuNest) -> Shader:
    """The nest uses neither shuffles nor tensor cores."""
    body = within_limit(nest.body)
    if body is None:
        raise AxiscopeError(f"The loops that make {nest.result} are so long that a driver may end them early.")
    emitter = _Emitter(nest)
    emitter.block(body)
    storages = (emitter.result, *(Storage(number, nest.operands[number]) for number in sorted(emitter.read)))
    declarations, bindings = [], 0
    for storage in storages:
        declarations += storage.declarations(bindings)
        bindings += len(storage.windows)
    if emitter.can_fault:
        declarations.append(f"@group(0) @binding({bindings}) var<storage, read_write> fault: atomic<u32>;")
    if bindings + emitter.can_fault > MAX_BINDINGS or any(each.type.bytes > MAX_TENSOR_BYTES for each in storages):
        raise AxiscopeError(
            f"The kernel that makes {nest.result} passes Vulkan's limit of {MAX_BINDINGS} bindings of 128 MiB, or of "
            "2 GiB in a tensor. Put one of its ops on another target."
        )
    for buffer in nest.shared:
        element = scalars.register_type(buffer.type.dtype)
        declarations.append(f"var<workgroup> {buffer.name}: array<{element}, {buffer.type.size}>;")
    rows = ceil_divide(nest.tasks, MAX_GROUPS)
    signature = f"// ({', '.join(map(str, nest.operands))}) -> {nest.result}, on {nest.tasks} workgroups"
    code = "\n".join([signature, *declarations, "var<private> opaque: u32;", "", *emitter.entry_point(), ""])
    source = "\n".join([code, *scalars.library(code), ""])
    return Shader(
        schedule.form, source, schedule, nest, storages, emitter.can_fault, (ceil_divide(nest.tasks, rows), rows)
    )


class _Emitter(Writer):
    def __init__(self, nest: GpuNest) -> None:
        super().__init__(nest.operands, nest.overwritten)
        self.nest, self.result = nest, Storage(None, nest.result)
        self.registers: dict[str, str] = {}
        self.known |= {(nest.block, 0): "block", (nest.thread, 0): "thread"}

    def entry_point(self) -> list[str]:
        registers = [f"var {name}: {type};" for name, type in self.registers.items()]
        return [
            f"@compute @workgroup_size({self.nest.threads})",
            "fn main(",
            "  @builtin(num_workgroups) grid: vec3u,",
            "  @builtin(workgroup_id) group: vec3u,",
            "  @builtin(local_invocation_index) member: u32,",
            ") {",
            "  opaque = grid.z - 1u;",
            "  let block = i32(group.y * grid.x + group.x);",
            "  let thread = i32(member);",
            *[f"  if block >= {self.nest.tasks} {{ return; }}"] * (self.nest.tasks > MAX_GROUPS),
            *("  " + " ".join(registers[first : first + 6]) for first in range(0, len(registers), 6)),
            *self.lines,
            "}",
        ]

    def block(self, block: Block) -> None:
        for statement in block:
            self.recent.clear()
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Assign(register, value):
                self.assign(register, value)
            case Fold(register, combiner, vector):
                for lane in range(vector.lanes):
                    self.block((Assign(register, call(combiner, register, Part(vector.dtype, vector, lane, 1))),))
            case Store(indices, value, lanes):
                self.store(indices, value, lanes)
            case SharedStore(buffer, index, value):
                for lane in range(max(lanes_of(index), lanes_of(value))):
                    self.line(f"{buffer.name}[{self.index(index, lane)}] = {self.held(value, lane)};")
            case Barrier():
                self.line("workgroupBarrier();")
            case For(variable, body, between=between):
                counter, ends = self.name("n"), between or (const(0), const(variable.extent))
                start, stop = (self.value(end, type=scalars.type_of(variable)) for end in ends)
                with self.scope(f"for (var {counter} = {start}; {counter} < {stop}; {counter}++)"):
                    self.known[variable, 0] = counter
                    self.block(body)
            case Tiles(variable, index, body):
                with self.scope(""):
                    self.known[variable, 0] = self.let(self.index(index, 0, scalars.type_of(variable)))
                    self.block(body)
            case If(condition, body):
                assert lanes_of(condition) == 1
                with self.scope(f"if {self.value(condition)}"):
                    self.block(body)
            case _:
                raise AssertionError(f"WGSL has no {type(statement).__name__}")

    def held(self, value: Expr, lane: int) -> str:
        """As registers and memory hold it, where an int64 has all its bits."""
        return self.value(value, lane, scalars.register_type(value.dtype))

    def assign(self, register: Register, value: Expr) -> None:
        for lane, text in enumerate([self.held(value, lane) for lane in range(register.lanes)]):
            self.registers[lane_name(register, lane)] = scalars.register_type(register.dtype)
            self.line(f"{lane_name(register, lane)} = {text};")

    def store(self, indices: tuple[Expr, ...], value: Expr, lanes: int) -> None:
        shape, per_word = self.nest.result.shape, self.result.per_word
        width = per_word if lanes % per_word == 0 and is_whole_vector(indices, shape) else 1
        for first in range(0, lanes, width):
            texts = [self.held(value, lane) for lane in range(first, first + width)]
            # WGSL refuses to convert a negative constant to u32.
            texts = [self.let(text) for text in texts] if isinstance(value, Const) else texts
            address = self.index(flatten(indices, shape), first)
            self.line(self.result.store(address if address.isidentifier() else self.let(address), texts))
