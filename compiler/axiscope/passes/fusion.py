"""Fusion: which ops share a kernel, and that kernel's form on one device.

A kernel is at most one reduction with its elementwise tail. Views and elementwise ops fold into the accesses
of their readers. Nothing fuses across an exchange, and so never across targets.
Any grouping is correct; this one avoids repeated work.
"""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from axiscope.ir.arithmetic import (
    affine,
    cast,
    flatten,
    reduce,
    with_children,
)
from axiscope.ir.composition import Wiring, compose
from axiscope.ir.expression import Apply, Expr, Load, Reduce, walk
from axiscope.ir.form import Form
from axiscope.ir.types import Array, TensorType, working_dtype
from axiscope.ops.attention import ATTENTION
from axiscope.ops.cache import keeps_slots
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.linearity import narrows
from axiscope.sharding.local_view import local_form
from axiscope.sharding.volume import fullest
from axiscope.targets.registry import HOST
from axiscope.targets.target import Target

MAX_FUSED = 24


@dataclass(eq=False, slots=True)
class Group:
    """The ops of one kernel, in program order. Only the last one's result is stored."""

    steps: list[Step] = field(default_factory=list)
    operands: list[Step] = field(default_factory=list)  # what they read from memory

    @property
    def root(self) -> Step:
        return self.steps[-1]

    @property
    def op(self) -> str:
        """The kind of op whose strategy chooses the kernel: its reduction, or else its last."""
        return next((step.node.op for step in self.steps if _form(step).reductions), self.root.node.op)

    @property
    def wiring(self) -> Wiring:
        numbers = {step: ~place for place, step in enumerate(self.steps)}
        numbers |= {operand: number for number, operand in enumerate(self.operands)}
        return tuple(tuple([numbers[operand] for operand in step.operands]) for step in self.steps)

    def add(self, step: Step) -> None:
        """Before the others."""
        self.steps.insert(0, step)
        self.operands = list(dict.fromkeys([*step.operands, *[other for other in self.operands if other is not step]]))


Item = Step | Group  # a parameter, a constant or an exchange; or a kernel


def result_of(item: Item) -> Step:
    return item.root if isinstance(item, Group) else item


def is_view(form: Form) -> bool:
    return isinstance(form.body, Load)


@lru_cache(maxsize=1 << 12)
def _uses(form: Form, *functions: str) -> bool:
    return any(isinstance(part, Apply) and part.function in functions for part in walk(form.body))


@lru_cache(maxsize=1 << 12)
def _reads_in_place(form: Form, operand: int) -> bool:
    """Whether each element of the result reads just the same element of this operand, in rows as long."""
    position, read = tuple(affine([(loop, 1)]) for loop in form.loops), form.operands[operand]
    loads = [load for load in form.loads if load.operand == operand]
    if read.shape == form.shape:
        return all(load.indices == position for load in loads)
    if read.shape[-1:] != form.shape[-1:] or read.size != form.result.size or _uses(form, "floor_divide", "floor_mod"):
        return False
    return [form.body] == loads and flatten(loads[0].indices, read.shape) == flatten(position, form.shape)


def _is_op(step: Step) -> bool:
    return step.form is not None


def _form(step: Step) -> Form:
    assert step.form is not None
    return step.form


def _is_rescaling(step: Step) -> bool:
    sizes = (operand.tensor.type.size for operand in step.operands)
    return step.node.op == "astype" or (step.node.op == "multiply" and 1 in sizes)


def _in_place(reader: Step, step: Step) -> bool:
    positions = (position for position, operand in enumerate(reader.operands) if operand is step)
    is_reshaped = reader.tensor.type.shape != step.tensor.type.shape
    same_layout = (
        fullest(reader.tensor)[0] == fullest(step.tensor)[0]
        if is_reshaped
        else reader.tensor.layout == step.tensor.layout
    )
    return same_layout and all(_reads_in_place(_form(reader), position) for position in positions)


class _Fuser:
    def __init__(self, program: ShardedProgram) -> None:
        self.outputs = set(program.roots)
        self.live = program.live_steps
        # The host's back end is not asked, since importing it would take a tenth of the time of planning.
        self.fuses = {name: name == HOST or Target(name).backend.fuses for name in {step.target for step in self.live}}
        self.readers: dict[Step, list[Step]] = {step: [] for step in self.live}
        for step in reversed(self.live):
            for operand in dict.fromkeys(step.operands):
                self.readers[operand].append(step)
        self.tails: set[Step] = set()
        for step in self.live:
            if _is_op(step):
                fed = (_in_place(step, operand) for operand in step.operands if operand in self.tails)
                if _form(step).reductions or any(fed):
                    self.tails.add(step)
        self.homes: dict[Step, list[Group]] = {}  # the kernels that compute each op
        self.aligned: set[Step] = set()  # ops computed once for each element of their kernel's result
        self.repeated: set[Step] = set()  # views that a reduction or a broadcast reads many times
        self.attending: set[Step] = set()  # ops that are folded into the loads of attention
        self.copies: dict[Step, int] = {}

    def run(self) -> list[Step | Group]:
        work: list[Step | Group] = []
        for step in reversed(self.live):
            if not _is_op(step):
                work.append(step)
                continue
            if not self._fold(step):
                self.homes[step], self.copies[step] = [Group()], 1
                self.aligned.add(step)
                work.append(self.homes[step][0])
            for group in self.homes[step]:
                group.add(step)
        return work[::-1]

    def _fold(self, step: Step) -> bool:
        form, readers = _form(step), self.readers[step]
        if step in self.outputs or form.has_checks or not self.fuses[step.target] or not all(map(_is_op, readers)):
            return False
        if narrows(form) and step.tensor.is_partial:  # its terms are float32, which its readers' forms do not expect
            return False
        homes: dict[Group, None] = {}
        aligned, repeated, copies = True, False, 0
        # Attention reads grouped heads in place, and widens or scales its operands as it loads them.
        feeds_attention = True
        for reader in readers:
            reading = _form(reader)
            homes.update(dict.fromkeys(self.homes[reader]))
            aligned = aligned and reader in self.aligned and not reading.reductions and _in_place(reader, step)
            spreads = reading.size > form.size and not (reader.node.replaces and keeps_slots(reading))
            repeated = repeated or reader in self.repeated or bool(reading.reductions) or spreads
            feeds_attention = feeds_attention and (reader.node.op == ATTENTION or reader in self.attending)
            copies += self.copies[reader] * sum([reader.operands[load.operand] is step for load in reading.loads])
        groups, copies = list(homes), 1 if aligned else copies
        if copies * len(form.loads) > MAX_FUSED or max([len(group.steps) for group in groups]) >= MAX_FUSED:
            return False
        if is_view(form):
            # Division in any other reduction's addresses costs more than one copy does.
            fits = feeds_attention or not (repeated and _uses(form, "floor_divide", "floor_mod"))
        elif step in self.tails and not (feeds_attention and step.node.op == "astype"):
            is_free = not form.reductions or not any(_form(other).reductions for other in groups[0].steps)
            fits = aligned and len(groups) == 1 and is_free
        else:
            fits = (not repeated or (feeds_attention and _is_rescaling(step))) and len(groups) == 1
        if fits:
            self.homes[step], self.copies[step] = groups, copies
            self.aligned.update([step] if aligned else [])
            self.repeated.update([step] if repeated else [])
            self.attending.update([step] if feeds_attention else [])
        return fits


def fuse(program: ShardedProgram) -> list[Step | Group]:
    """The live work in order: a group for each kernel, and a step for each parameter, exchange and opaque call."""
    return _Fuser(program).run()


def fused_form(group: Group, coordinates: tuple[int, ...]) -> tuple[Form, list[Step | Array]]:
    """The kernel of one device, and what its operands are: other steps, and the device's own index tables."""
    forms: list[Form] = []
    wiring: list[tuple[int, ...]] = []
    operands: list[Step | Array] = []
    # An operand's number, or for a folded op the complement of its place in the group.
    numbers: dict[Step, int] = {}
    for step in group.steps:
        form, tables = local_form(step, coordinates)
        for operand in step.operands:
            if operand not in numbers:
                numbers[operand] = len(operands)
                operands.append(operand)
        first_table = len(operands)
        operands.extend(tables)
        wiring.append((*(numbers[operand] for operand in step.operands), *range(first_table, len(operands))))
        numbers[step] = ~len(forms)
        forms.append(form)
    form, used = compose(tuple(forms), tuple(wiring))
    read = [operands[number] for number in used]
    dtypes = tuple(each.tensor.type.dtype if isinstance(each, Step) else each.dtype.name for each in read)
    return _as_stored(form, dtypes, group.root.tensor.type.dtype), read


@lru_cache(maxsize=1 << 12)
def _as_stored(form: Form, operands: tuple[str, ...], result: str) -> Form:
    """Over buffers of these types, which are float32 in place of 16 bits where a program was widened."""
    types = tuple(TensorType(type.shape, dtype) for type, dtype in zip(form.operands, operands, strict=True))
    if types == form.operands:
        return form if result == form.body.dtype else replace(form, body=cast(form.body, result))
    done: dict[Expr, Expr] = {}
    for part in walk(form.body):
        children = [done[child] for child in part.children]
        if any(new.dtype != old.dtype for new, old in zip(children, part.children, strict=True)):
            children = [cast(child, working_dtype(child.dtype)) for child in children]
        if isinstance(part, Load):
            done[part] = Load(operands[part.operand], part.operand, tuple(children))
        elif isinstance(part, Reduce):
            done[part] = reduce(part.combiner, part.loops, *children)
        else:
            done[part] = with_children(part, children)
    return Form(types, form.shape, cast(done[form.body], result))
