"""A sharded program as instructions over the buffers of its devices. Nothing is compiled or allocated yet."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from axiscope.codegen.emitter import emit_module
from axiscope.errors import AxiscopeError
from axiscope.ir.form import Form
from axiscope.ir.graph import Program
from axiscope.ir.types import Array, TensorType
from axiscope.kernels.fusion import Group, fuse, fused_form
from axiscope.kernels.loop_ir import LoopNest
from axiscope.kernels.lowering import lower
from axiscope.kernels.packing import extract_packs
from axiscope.kernels.schedule import Schedule
from axiscope.kernels.strategy import Cpu, default_schedule
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.redistribute import Exchange


@dataclass(frozen=True, eq=False)
class Kernel:
    schedule: Schedule
    nest: LoopNest
    module: str  # LLVM IR
    reads: frozenset[int]  # the operands that it touches


@dataclass(eq=False, slots=True)
class Buffer:
    type: TensorType
    is_stored: bool  # the same in every run, so made once when the weights are loaded


class Launch(NamedTuple):
    name: str
    kernel: Kernel
    result: Buffer
    operands: tuple[Buffer | None, ...]  # None for one that is read only through its packed copy
    group: Group


class Communicate(NamedTuple):
    exchange: Exchange
    sources: list[Buffer]
    targets: list[Buffer]


Instruction = Launch | Communicate


@dataclass
class Executable:
    """Lists of buffers have one for each device, in the order of the tensor's mesh."""

    buffers: dict[Step, list[Buffer]] = field(default_factory=dict)
    given: list[Step] = field(default_factory=list)  # what the caller passes to each run
    stored: dict[Step, Callable[[], Array]] = field(default_factory=dict)
    tables: dict[Buffer, Array] = field(default_factory=dict)
    preparation: list[Launch] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)

    @property
    def launches(self) -> list[Launch]:
        return [*self.preparation, *(item for item in self.instructions if isinstance(item, Launch))]


def kernels_of(schedule: Schedule, cpu: Cpu) -> tuple[Kernel, ...]:
    """The schedule's packing kernels, and then its own, whose last operands are their results."""
    packs, main = extract_packs(schedule)
    kernels = []
    for each in (*(default_schedule(pack, cpu) for pack in packs), main):
        nest = lower(each, cpu)
        kernels.append(Kernel(each, nest, emit_module(nest), frozenset(load.operand for load in each.form.loads)))
    return tuple(kernels)


@lru_cache(maxsize=1 << 10)
def _default_kernels(form: Form, cpu: Cpu, stored: frozenset[int]) -> tuple[Kernel, ...]:
    return kernels_of(default_schedule(form, cpu, stored), cpu)


def make_executable(program: Program, sharded: ShardedProgram, cpu: Cpu) -> Executable:
    for node in program.graph.nodes:
        if node.op == "call_packed":
            problem = f"`{node.name}` calls `{node.attributes['function']}`, which Axiscope can plan but not run."
            raise AxiscopeError(problem, *(node.span or ()))
    executable = Executable()
    for work in fuse(sharded):
        if isinstance(work, Group):
            devices = work.root.tensor.mesh.coordinates()
            executable.buffers[work.root] = [_launch(executable, work, *device, cpu) for device in enumerate(devices)]
        else:
            _receive(executable, program, work)
    return executable


def _receive(executable: Executable, program: Program, step: Step) -> None:
    """A tensor that no kernel makes: it is exchanged, stored with the program, or given."""
    node, tensor = step.node, step.tensor
    is_stored = step.exchange is None and (node.op == "constant" or node in program.stored)
    buffers = executable.buffers[step] = [Buffer(tensor.local_type(at), is_stored) for at in tensor.mesh.coordinates()]
    if step.exchange:
        executable.instructions.append(Communicate(step.exchange, executable.buffers[step.operands[0]], buffers))
    elif is_stored:
        executable.stored[step] = program.stored.get(node, lambda: node.attributes["value"])
    else:
        executable.given.append(step)


def _launch(executable: Executable, group: Group, device: int, coordinates: tuple[int, ...], cpu: Cpu) -> Buffer:
    form, sources = fused_form(group, coordinates)
    if form.result.size == 0:
        return Buffer(form.result, is_stored=False)
    operands = []
    for source, type in zip(sources, form.operands, strict=True):
        operands.append(executable.buffers[source][device] if isinstance(source, Step) else Buffer(type, True))
        if not isinstance(source, Step):
            executable.tables[operands[-1]] = source
    stored = frozenset(number for number, operand in enumerate(operands) if operand.is_stored)
    kernels = _default_kernels(form, cpu, stored)
    for kernel in kernels:
        read = tuple(operands[n] if n in kernel.reads else None for n in range(len(kernel.nest.operands)))
        result = Buffer(kernel.nest.result, all(operand.is_stored for operand in read if operand))
        name = group.root.node.name + ("" if kernel is kernels[-1] else " (pack)")
        launch = Launch(name, kernel, result, read, group)
        if result.is_stored:
            executable.preparation.append(launch)
        else:
            executable.instructions.append(launch)
        operands.append(result)
    return operands[-1]
