"""LegalizeRedistribute: puts an exchange wherever a tensor is not laid out as its reader needs it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.form import Form
from axiscope.ir.graph import Node, Phase, Training
from axiscope.ir.liveness import live
from axiscope.ir.types import working_dtype
from axiscope.ir.verifier import require
from axiscope.sharding.choices import Choice, Demands
from axiscope.sharding.expansion import expansion_of, flattened_if_less
from axiscope.sharding.linearity import is_linear
from axiscope.sharding.links import OpAxes, axes_of
from axiscope.sharding.loops import choose_loops
from axiscope.sharding.pieces import through_views
from axiscope.sharding.redistribute import Exchange, exchanges, has_all
from axiscope.sharding.structure import Structure


@dataclass(eq=False, slots=True)
class Step:
    """One layout of the tensor `node`: as it arrives, as its op computes it, or after an exchange."""

    node: Node
    tensor: DTensor
    operands: tuple["Step", ...] = ()
    choice: Choice | None = None  # for an op
    exchange: Exchange | None = None
    reader: Node | None = None  # the op that first needed the exchange; `node` itself if it finishes the result
    target: str = "llvm"
    form: Form | None = None  # for an op: its own, or that of one of its pieces
    part: str = ""  # what the tensor is, such as a row's maximum, if it is only on the way to that of `node`
    op_choice: Choice | None = None  # for the step that ends an op with another form: the choice for the op's own

    @property
    def phase(self) -> Phase:
        return (self.reader or self.node).phase


@dataclass(frozen=True, eq=False)
class ShardedProgram:
    """The global view: every device runs every step of its mesh, on its own share."""

    steps: tuple[Step, ...]
    placed: Mapping[Node, Step]  # each tensor in its own placement, but for the inner tensors of ops
    outputs: tuple[Step, ...]
    training: Training | None = None

    @cached_property
    def replaced(self) -> dict[Step, Step]:
        """The values that outlast a run, each with the weight or the state whose memory takes it."""
        return {self.placed[node]: self.placed[node.replaces] for node in self.placed if node.replaces}

    @cached_property
    def is_served(self) -> bool:
        """Whether it is a prefill or a step of decoding, whose state is a cache."""
        return bool(self.replaced) and not self.training

    @cached_property
    def roots(self) -> tuple[Step, ...]:
        """What a run must leave in memory."""
        return (*self.outputs, *self.replaced, *self.replaced.values())

    def repeats(self, step: Step) -> int:
        """How often a run does it."""
        return self.training.repeats(step.phase) if self.training else 1

    @cached_property
    def devices(self) -> list[int]:
        """The ids of the devices of all its meshes, in order. Worker n is the nth of them."""
        return sorted({device for mesh in {step.tensor.mesh for step in self.steps} for device in mesh.devices})

    @cached_property
    def has_halves(self) -> bool:
        """Whether any tensor is a 16-bit float."""
        return any(node.type.dtype != working_dtype(node.type.dtype) for node in self.placed)

    @cached_property
    def live_steps(self) -> list[Step]:
        """Those that some output needs. A run does no other."""
        return live(self.steps, self.roots)

    @cached_property
    def communication(self) -> list[tuple[Step, Exchange]]:
        return [(step, step.exchange) for step in self.live_steps if step.exchange and step.exchange.kind != "slice"]

    @cached_property
    def sent_bytes(self) -> int:
        return sum(self.repeats(step) * exchange.sent_bytes for step, exchange in self.communication)


def legalize(structure: Structure, tensors: Mapping[Node, DTensor], demands: Mapping[Node, Demands]) -> ShardedProgram:
    legalizer = Legalizer(structure, tensors, demands)
    for node in structure.graph.without_inner.nodes:
        legalizer.add(node)
    placed = legalizer.placed
    return ShardedProgram(tuple(legalizer.steps), placed, tuple(placed[node] for node in structure.graph.outputs))


class Legalizer:
    """Takes nodes in program order. One that is left out counts as given, in its own placement."""

    def __init__(self, structure: Structure, tensors: Mapping[Node, DTensor], demands: Mapping[Node, Demands]) -> None:
        self._structure, self._tensors, self._demands = structure, tensors, demands
        self.steps: list[Step] = []
        self.placed: dict[Node, Step] = {}
        self._copies: dict[Node, list[Step]] = {}
        self._spent = Counter[Node]()  # the bytes that are sent for each op

    def add(self, node: Node, is_given: bool = False) -> None:
        tensor = physical(self._tensors[node])
        if is_given or node.role != "activation":
            self.steps.append(step := Step(node, tensor))
        else:
            for operand in node.operands:
                if operand not in self.placed:
                    self.add(operand, is_given=True)
            step = self._compute(node, tensor)
        placed = self.placed[node] = step if step.tensor == tensor else self._redistribute(step, tensor, node)
        self._copies[node] = [placed] if step is placed or step.tensor.is_partial else [placed, step]

    def _redistribute(self, step: Step, target: DTensor, reader: Node) -> Step:
        for exchange in exchanges(step.tensor, target):
            step = Step(step.node, exchange.after, (step,), None, exchange, reader, part=step.part)
            self.steps.append(step)
            self._spent[reader] += exchange.sent_bytes
        return step

    def _fetch(self, copies: list[Step], needed: DTensor, reader: Node) -> Step:
        for copy in copies:
            if copy.tensor == needed or has_all(copy.tensor, needed):
                return copy
        copies.append(self._redistribute(copies[0], needed, reader))
        return copies[-1]

    def _held(self, operand: Node, reader: Node) -> list[Step]:
        return self._copies[operand]

    def _compute(self, node: Node, result: DTensor) -> Step:
        copies, axes = [self._held(operand, node) for operand in node.operands], self._structure.axes.get(node)
        if axes is None:
            whole = (None,) * result.mesh.rank
            needed = tuple(DTensor(operand.type, result.mesh, whole) for operand in node.operands)
            return self._step(node, None, Choice(whole, needed, result._replace(layout=whole)), copies)
        choice = self._choose(axes, node, copies, result)
        spent = choice.price + sum([self._spent.get(operand, 0) for operand in node.operands])
        if spent and not node.origin and (form := through_views(self._structure.graph, node)):
            source = self._copies.get(node.operands[0].operands[0])
            if source and not source[0].tensor.is_partial:
                direct = choose_loops(axes_of(form), (source[0].tensor,), result, self._demands.get(node, ()))
                if direct.price < spent:
                    step = self._step(node, form, direct, [source])
                    step.op_choice = choice
                    return step
        expansion = expansion_of(axes, choice) if axes.passages else ()
        if choice.price and len(copies) == 1:
            expansion = expansion or flattened_if_less(axes.form, copies[0][0].tensor, result, choice.price)
        if not expansion:
            return self._step(node, axes.form, choice, copies)
        made: list[list[Step]] = []
        for piece, own in expansion:
            read = [copies[number] if number >= 0 else made[~number] for number in piece.operands]
            made.append([self._step(node, piece.form, own, read, piece.part)])
        made[-1][0].op_choice = choice
        return made[-1][0]

    def _step(self, node: Node, form: Form | None, choice: Choice, copies: list[list[Step]], part: str = "") -> Step:
        operands = tuple([self._fetch(held, needed, node) for held, needed in zip(copies, choice.needed, strict=True)])
        self.steps.append(step := Step(node, choice.result, operands, choice, form=form, part=part))
        return step

    def _choose(self, axes: OpAxes, node: Node, copies: list[list[Step]], result: DTensor) -> Choice:
        placed, demands = tuple([held[0].tensor for held in copies]), self._demands.get(node, ())
        choice = choose_loops(axes, placed, result, demands)
        if not choice.was_contested:
            return choice
        # One gather serves the query, key and value alike, and what an earlier op has fetched is free.
        sharers = tuple(self._structure.like_readers(operand, node) for operand in node.operands)
        fetched = tuple(held[-1].tensor for held in copies)
        choices = (choose_loops(axes, held, result, demands, sharers) for held in (placed, fetched))
        return min(choices, key=lambda each: each.price)


@lru_cache(maxsize=1 << 12)
def physical(tensor: DTensor) -> DTensor:
    """A mesh axis of one device splits nothing."""
    pairs = zip(tensor.layout, tensor.mesh.shape, strict=True)
    return tensor._replace(layout=tuple(entry if devices > 1 else None for entry, devices in pairs))


def verify_sharded(program: ShardedProgram) -> None:
    defined: set[Step] = set()
    for step in program.steps:
        require(defined.issuperset(step.operands), step.node, "it reads a step that is not defined yet")
        shape, splits = step.tensor.mesh.shape, enumerate(step.choice.splits if step.choice else ())
        cuts = [(position, entry.cut) for position, entry in (*step.tensor.shards, *splits) if entry]
        require(all(cut.is_complete(shape[position]) for position, cut in cuts), step.node, "no device has part of it")
        for position in range(len(shape)) if step.choice else ():
            terms = {
                at for at, operand in enumerate(step.operands) if isinstance(operand.tensor.layout[position], Partial)
            }
            is_passed_on = (
                terms and step.form and is_linear(step.form, terms) and step.tensor.layout[position] == Partial("add")
            )
            require(not terms or is_passed_on, step.node, "it reads a partial result")
        if step.exchange:
            sides = (step.operands[0].tensor, step.tensor)
            require(sides == (step.exchange.before, step.exchange.after), step.node, "its exchange has other layouts")
        if step.choice:
            held = (operand.tensor for operand in step.operands)
            require(all(map(has_all, held, step.choice.needed)), step.node, "a device lacks part of an operand")
        defined.add(step)
    for new, old in program.replaced.items():
        require(new.tensor == old.tensor, new.node, "it is not laid out as what it replaces")
    for step in program.outputs:
        require(not step.tensor.is_partial, step.node, "it is left partial")
