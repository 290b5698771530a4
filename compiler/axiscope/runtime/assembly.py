"""Makes the executable of the mesh devices that one process holds."""

import contextlib
from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import const
from axiscope.ir.dtensor import DTensor
from axiscope.ir.form import Form
from axiscope.ir.graph import Node, Program
from axiscope.kernels.accesses import reads_only_its_own
from axiscope.ops import form_of
from axiscope.passes.fusion import Group, Item, fused_form, is_view, result_of
from axiscope.passes.running_order import FusedProgram
from axiscope.runtime.executable import HELPER, Communicate, Executable, Launch, Load, Shards, Site
from axiscope.runtime.images import Images
from axiscope.sharding.legalize import Step
from axiscope.targets.backend import Backend, Buffer, Call, Kernel, Workload
from axiscope.targets.records import TUNED, find_record
from axiscope.targets.registry import HOST
from axiscope.targets.space import Trace
from axiscope.targets.strategies import choose
from axiscope.targets.target import Target

# The implementation of the kernel that makes a tensor on a device. Any that is missing is left to its strategy.
Choices = Mapping[tuple[str, int], str]
FILLING = " (prompt)"  # ends the names of a filler's launches


@lru_cache(maxsize=1 << 10)
def schedules(backend: Backend, workload: Workload) -> dict[str, Any]:
    made = {name: implement(workload) for name, implement in backend.implementations.items()}
    return {name: schedule for name, schedule in made.items() if schedule is not None}


def implementations(target: Target, workload: Workload) -> dict[str, Any]:
    """The schedules that suit a workload, best first. That is the tuner's, if it has found one."""
    built_in, trace = schedules(target.backend, workload), None if workload.panel else find_record(target, workload)
    tuned = _replayed(target.backend, workload, trace) if trace else None
    return {TUNED: tuned, **built_in} if tuned else built_in


@lru_cache(maxsize=1 << 10)
def _replayed(backend: Backend, workload: Workload, trace: Trace) -> Any:
    with contextlib.suppress(AxiscopeError):
        return backend.replay(workload, trace)
    return None


class _Same(NamedTuple):
    """A schedule as a cache key. Schedules are cached themselves, so equal ones are mostly one object."""

    schedule: Any

    def __hash__(self) -> int:
        return id(self.schedule)

    def __eq__(self, other: Any) -> bool:
        return bool(self.schedule is other.schedule)


@lru_cache(maxsize=1 << 10)
def _kernels(backend: Backend, same: _Same) -> Sequence[Kernel]:
    return backend.kernels(same.schedule)


@lru_cache(maxsize=1 << 10)
def _overwriting(backend: Backend, kernel: Kernel, operand: int) -> Kernel | None:
    return backend.overwriting(kernel, operand) if reads_only_its_own(kernel.form, operand) else None


def _into(state: Buffer, call: Call, backend: Backend) -> Call:
    """The call with the state as its result, unless it might then read an element that has been replaced."""
    match [number for number, operand in enumerate(call.operands) if operand and state in (operand, operand.base)]:
        case []:
            return call._replace(result=state)
        case [number] if kernel := _overwriting(backend, call.kernel, number):
            return Call(kernel, state, (*call.operands[:number], None, *call.operands[number + 1 :]))
    return call


def launches(
    executable: Executable,
    name: str,
    group: Group,
    site: Site,
    workload: Workload,
    kernels: Sequence[Kernel],
    given: Sequence[Buffer],
    is_prepared: bool,
) -> list[Launch]:
    """The kernels of one workload. The last makes its result, once if it `is_prepared` and otherwise in each run."""
    operands, made = list(given), []
    for kernel in kernels:
        used = kernel.reads
        read = tuple(operands[number] if number in used else None for number in range(len(kernel.form.operands)))
        is_stored = is_prepared if kernel is kernels[-1] else all(operand.is_stored for operand in read if operand)
        operands.append(executable.new_buffer(kernel.form.result, site, is_stored))
        label = name if kernel is kernels[-1] else name + HELPER
        made.append(Launch(label, site, Call(kernel, operands[-1], read), group, workload))
    return made


def make_executable(
    program: Program,
    fused: FusedProgram,
    devices: Collection[int] | None = None,
    choices: Choices | None = None,
    filler: FusedProgram | None = None,
) -> Executable:
    """Every process gets every load and exchange, in the same order, even if it has no part in them.

    A `filler` is another step, whose weights and state have the same names and lie the same way.
    """
    for node in program.graph.nodes:
        if node.op == "call_packed":
            problem = f"`{node.name}` calls `{node.attributes['function']}`, which Axiscope can plan but not run."
            raise AxiscopeError(problem, *(node.span or ()))
    assembler = _Assembler(program, set(fused.sharded.devices if devices is None else devices), choices or {})
    executable = assembler.run(fused)
    if filler:
        assembler.add_filler(filler)
    return executable


class _Assembler:
    def __init__(self, program: Program, devices: set[int], choices: Choices) -> None:
        self._program, self._devices, self._choices = program, devices, choices
        self._executable = Executable()
        self._lasting: dict[Step, Shards] = {}  # what all microbatches share
        self._shards: MutableMapping[Step, Shards] = self._lasting
        self._microbatch = 0
        self._loaded: dict[Node, Shards] = {}
        self._prepared: dict[object, Buffer] = {}
        self._panels: dict[Buffer, int] = {}  # the width in which each weight is packed
        self._stored: Collection[Node] = program.stored
        self._suffix = ""  # of the names of the filler's launches
        self._implementations = cache(implementations)
        self._kept_plain: set[Step] = set()
        self._replaced: Mapping[Step, Step] = {}

    def run(self, fused: FusedProgram) -> Executable:
        self._replaced = fused.sharded.replaced
        for new, old in self._replaced.items():
            self._keep(old, new)
        self._add_passes(fused)
        self._executable.outputs = [(step, self._on_host(step)) for step in fused.sharded.outputs]
        return self._executable

    def add_filler(self, fused: FusedProgram) -> None:
        executable, placed = self._executable, fused.sharded.placed
        loaded = {node.name: shards for node, shards in self._loaded.items() if node.op in ("weight", "state")}
        self._loaded = {node: loaded[node.name] for node in placed if node.name in loaded}
        self._stored, self._suffix = {node for node in placed if node.op == "weight"}, FILLING
        for old in fused.sharded.replaced.values():
            self._lasting[old] = loaded[old.node.name]
        given, executable.given, first = executable.given, executable.given_to_fill, len(executable.instructions)
        self._add_passes(fused)
        executable.given, executable.filling = given, len(executable.instructions) - first

    def _add_passes(self, fused: FusedProgram) -> None:
        lookups = (item for item in fused.items if isinstance(item, Group) and item.op == "take")
        self._kept_plain = {operand for group in lookups for operand in group.operands}
        self._replaced, self._images = fused.sharded.replaced, Images(fused)
        own: dict[int, dict[Step, Shards]] = defaultdict(dict)
        for segment, self._microbatch in fused.passes:
            self._shards = ChainMap(own[self._microbatch], self._lasting)
            for item in fused.segments[segment].items:
                if (step := result_of(item)) not in self._lasting and not self._is_stored(step):
                    shards = self._make(item, fused)
                    shards = self._commit(step, shards) if step in self._replaced else shards
                    (self._lasting if step in fused.prepared else self._shards)[step] = shards

    def _make(self, item: Item, fused: FusedProgram) -> Shards:
        if not isinstance(item, Group):
            return self._receive(item)
        if item.root in fused.aliases:
            return self._reshaped(self._shards[item.operands[0]], item.root.tensor)
        for operand in item.operands:
            self._fetch(operand)
        return self._each(item.root.tensor, self._launcher(item, item.root in fused.prepared))

    def _site(self, step: Step, position: int) -> Site:
        return Site(Target(step.target), step.tensor.mesh.devices[position])

    def _keep(self, state: Step, new: Step) -> None:
        """State lives where its new value is made. A sum over several microbatches starts each run at zero."""
        executable = self._executable
        shards = self._each(
            state.tensor,
            lambda position, at: executable.new_buffer(state.tensor.local_type(at), self._site(new, position)),
        )
        self._lasting[state] = self._loaded[state.node] = executable.state[state] = shards
        for position, buffer in shards.items() if new.phase == "backward" and state.node in new.node.operands else ():
            self._write(new, position, Form((), buffer.type.shape, const(0, buffer.type.dtype)), ())

    def _commit(self, new: Step, shards: Shards) -> Shards:
        """A new value that no kernel could write in place is copied over the old one."""
        state = self._lasting[self._replaced[new]]
        for position, buffer in shards.items():
            if buffer is not state[position]:
                source = self._executable.bring(buffer, self._site(new, position), new.node.name)
                self._write(new, position, form_of("annotate_sharding", (buffer.type,), {}), (source,))
            self._executable.forget(state[position])
        return state

    def _write(self, new: Step, position: int, form: Form, operands: tuple[Buffer, ...]) -> None:
        if form.size:
            site, workload = self._site(new, position), Workload(form)
            site = site if site.target.backend.has_own_memory else site._replace(target=Target(HOST))
            name, schedule = next(iter(self._implementations(site.target, workload).items()))
            (kernel,) = _kernels(site.target.backend, _Same(schedule))
            call = Call(kernel, self._lasting[self._replaced[new]][position], operands)
            self._executable.add(Launch(new.node.name + HELPER, site, call, Group([new]), workload, name))

    def _each(self, tensor: DTensor, make: Callable[[int, tuple[int, ...]], Buffer]) -> Shards:
        places = enumerate(zip(tensor.mesh.devices, tensor.mesh.coordinates(), strict=True))
        return {position: make(position, at) for position, (device, at) in places if device in self._devices}

    def _reshaped(self, shards: Shards, tensor: DTensor) -> Shards:
        return self._each(
            tensor, lambda position, at: self._executable.reshaped(shards[position], tensor.local_type(at))
        )

    def _is_stored(self, step: Step) -> bool:
        return step.exchange is None and (step.node.op == "constant" or step.node in self._stored)

    def _fetch(self, step: Step) -> Shards:
        """A weight is loaded just before its first reader, so that few are held unpacked at a time."""
        if not self._is_stored(step):
            return self._shards[step]
        if step.node not in self._loaded:
            tensor, equal = step.tensor, dict[object, Buffer]()  # devices that hold the same elements share them
            self._loaded[step.node] = self._each(
                tensor, lambda _, at: equal.setdefault(tensor.ranges(at), Buffer(tensor.local_type(at), is_stored=True))
            )
            self._executable.preparation.append(Load(step, self._loaded[step.node]))
        return self._loaded[step.node]

    def _on_host(self, step: Step) -> Shards:
        shards = self._fetch(step).items()
        return {position: self._executable.bring(buffer, None, step.node.name) for position, buffer in shards}

    def _receive(self, step: Step) -> Shards:
        """A tensor that is exchanged or given. It moves to a target when a kernel there reads it."""
        if step.exchange and step.exchange.kind == "copy":
            return self._fetch(step.operands[0])
        if not step.exchange and step.node in self._loaded:  # a weight that two targets read
            return self._loaded[step.node]
        shards = self._each(step.tensor, lambda _, at: Buffer(step.tensor.local_type(at), moves=not step.exchange))
        if step.exchange:
            sources = self._on_host(step.operands[0])
            self._executable.instructions.append(Communicate(step, step.exchange, sources, shards))
        elif self._program.training and step.node in self._program.training.batch_axes:
            self._executable.given[step, self._microbatch] = shards
        else:
            self._executable.given[step, None] = self._loaded[step.node] = shards
        return shards

    def _launcher(self, group: Group, is_prepared: bool) -> Callable[[int, tuple[int, ...]], Buffer]:
        target, executable, name = Target(group.root.target), self._executable, group.root.node.name + self._suffix

        def launch(position: int, coordinates: tuple[int, ...]) -> Buffer:
            form, sources = fused_form(group, coordinates)
            if form.result.size == 0:
                return Buffer(form.result)
            site = Site(target, group.root.tensor.mesh.devices[position])
            operands = [
                executable.bring(self._fetch(source)[position], site, source.node.name)
                if isinstance(source, Step)
                else executable.bring(Buffer(type, source, is_stored=True), site, name)
                for source, type in zip(sources, form.operands, strict=True)
            ]
            stored = frozenset(number for number, operand in enumerate(operands) if operand.is_stored)
            steps = {number: source for number, source in enumerate(sources) if isinstance(source, Step)}
            plain = {operands[number] for number, step in steps.items() if step in self._kept_plain}
            turned = frozenset(number for number, step in steps.items() if step in self._images.turned)
            stages = self._images.stages(group, form, stored, turned)
            main = next((stage for stage in stages if stage.form.reductions), stages[-1])
            for stage in stages:
                read = [operands[number] for number in stage.operands]
                made = self._launch(group, stage.form, read, plain, site, position, is_prepared, stage is main)
                operands.append(made if stage.type == made.type else executable.reshaped(made, stage.type))
            return operands[-1]

        return launch

    def _launch(
        self,
        group: Group,
        form: Form,
        operands: Sequence[Buffer],
        plain: Collection[Buffer],
        site: Site,
        position: int,
        is_prepared: bool,
        is_main: bool,
    ) -> Buffer:
        """One stage of a group. Only the main one bears its name, and can be given another implementation."""
        target, name = site.target, group.root.node.name + self._suffix
        stored = frozenset(number for number, operand in enumerate(operands) if operand.is_stored)
        panels = (self._panels.get(operands[number], 0) for number in stored if self._suffix)
        workload = Workload(form, stored, frozenset(n for n in stored if operands[n] in plain), max(panels, default=0))
        offered = self._implementations(target, workload)
        if not offered:
            raise AxiscopeError(f"{target} has no implementation for `{name}`. Put it on another target.")
        chosen = self._choices.get((name, site.device), "") if is_main else next(iter(offered))
        chosen = chosen if chosen in offered else choose(group.op, target, form, tuple(offered))
        kernels = _kernels(target.backend, _Same(offered[chosen]))
        is_prepared = is_prepared if is_main else len(stored) == len(operands)
        *helpers, last = launches(self._executable, name, group, site, workload, kernels, operands, is_prepared)
        if old := self._replaced.get(group.root):
            last = last._replace(call=_into(self._lasting[old][position], last.call, target.backend))
        last = last._replace(offered=tuple(offered)) if is_main else last._replace(name=name + HELPER)
        return self._add([launch._replace(implementation=chosen) for launch in (*helpers, last)])

    def _add(self, launched: Sequence[Launch]) -> Buffer:
        """Devices in one process that prepare the same weight in the same way share the result."""
        same: dict[Buffer | None, Buffer] = {}
        for launch in launched:
            kernel, result, read = launch.call
            read = tuple(same.get(operand, operand) for operand in read)
            if result.is_stored and is_view(kernel.form):
                # Two kernels' copies of a weight may differ in the operands that neither of them reads.
                key: object = kernel.form.result, kernel.form.body, tuple(pair for pair in enumerate(read) if pair[1])
                if launch is not launched[-1]:
                    self._panels.update(dict.fromkeys(filter(None, read), result.type.shape[-1]))
            else:
                key = kernel, read
            home = self._executable.homes.get(result)
            same[result] = self._prepared.setdefault((key, home), result) if result.is_stored else result
            if same[result] is result:
                self._executable.add(launch._replace(call=Call(kernel, result, read)))
        return same[result]
