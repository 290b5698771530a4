"""LegalizeRedistribute: puts an exchange wherever a tensor is not laid out as its reader needs it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.liveness import live
from axiscope.ir.types import working_dtype
from axiscope.ir.verifier import require
from axiscope.sharding.loops import Choice, Demands, choose_loops
from axiscope.sharding.redistribute import REDUCING, Exchange, exchanges, has_all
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


@dataclass(frozen=True, eq=False)
class ShardedProgram:
    """The global view: every device runs every step of its mesh, on its own share."""

    steps: tuple[Step, ...]
    placed: Mapping[Node, Step]  # each tensor in its own placement, but for the inner tensors of ops
    outputs: tuple[Step, ...]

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
        return live(self.steps, self.outputs)

    @cached_property
    def communication(self) -> list[tuple[Step, Exchange]]:
        return [(step, step.exchange) for step in self.live_steps if step.exchange and step.exchange.kind != "slice"]

    @cached_property
    def sent_bytes(self) -> int:
        return sum(exchange.sent_bytes for _, exchange in self.communication)


def legalize(structure: Structure, tensors: Mapping[Node, DTensor], demands: Mapping[Node, Demands]) -> ShardedProgram:
    steps: list[Step] = []
    placed: dict[Node, Step] = {}
    copies: dict[Node, list[Step]] = {}

    def redistribute(step: Step, target: DTensor, reader: Node) -> Step:
        for exchange in exchanges(step.tensor, target):
            step = Step(step.node, exchange.after, (step,), None, exchange, reader)
            steps.append(step)
        return step

    def fetch(operand: Node, needed: DTensor, reader: Node) -> Step:
        for copy in copies[operand]:
            if copy.tensor == needed or has_all(copy.tensor, needed):
                return copy
        copies[operand].append(redistribute(placed[operand], needed, reader))
        return copies[operand][-1]

    for node in structure.graph.without_inner.nodes:
        tensor = physical(tensors[node])
        if node.role != "activation":
            step = Step(node, tensor)
        else:
            choice = _choose(structure, node, copies, tensor, demands.get(node, ()))
            operands = tuple([fetch(*pair, node) for pair in zip(node.operands, choice.needed, strict=True)])
            step = Step(node, choice.result, operands, choice)
        steps.append(step)
        placed[node] = step if step.tensor == tensor else redistribute(step, tensor, node)
        copies[node] = [placed[node]]
        if step is not placed[node] and not step.tensor.is_partial:
            copies[node].append(step)
    return ShardedProgram(tuple(steps), placed, tuple(placed[node] for node in structure.graph.outputs))


def _choose(
    structure: Structure, node: Node, copies: Mapping[Node, list[Step]], result: DTensor, demands: Demands
) -> Choice:
    axes = structure.axes.get(node)
    if axes is None:
        whole = (None,) * result.mesh.rank
        needed = tuple(DTensor(operand.type, result.mesh, whole) for operand in node.operands)
        return Choice(whole, needed, result._replace(layout=whole))
    placed = tuple([copies[operand][0].tensor for operand in node.operands])
    choice = choose_loops(axes, placed, result, demands)
    if not choice.was_contested:
        return choice
    # One gather serves the query, key and value alike, and what an earlier op has fetched is free.
    sharers = tuple(structure.like_readers(operand, node) for operand in node.operands)
    fetched = tuple(copies[operand][-1].tensor for operand in node.operands)
    return min(
        (choose_loops(axes, held, result, demands, sharers) for held in (placed, fetched)), key=lambda each: each.price
    )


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
        for operand in step.operands:
            finishes = step.exchange and step.exchange.kind in (*REDUCING, "slice")
            require(finishes or not operand.tensor.is_partial, step.node, "it reads a partial result")
        if step.exchange:
            sides = (step.operands[0].tensor, step.tensor)
            require(sides == (step.exchange.before, step.exchange.after), step.node, "its exchange has other layouts")
        if step.choice:
            held = (operand.tensor for operand in step.operands)
            require(all(map(has_all, held, step.choice.needed)), step.node, "a device lacks part of an operand")
        defined.add(step)
    for step in program.placed.values():
        require(not step.tensor.is_partial, step.node, "it is left partial")
