"""The tables of a JAX or DTensor export, and the generated code that both share.

Placing a tensor never changes its values, so a model's own code stays right. Where the framework's cut is not
the plan's, a table gives the reordering that makes it so, and applying that is the user's choice.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from axiscope.export.blocks import MAX_PIECES, Blocks
from axiscope.export.subject import Subject
from axiscope.export.text import key_of, listed, printable, quoted
from axiscope.export.ways import Read, operands_read, unsaid
from axiscope.ir.cut import length
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.legalize import Step

_FEWEST_FOLDED = 3

_FIND = '''
def find(table, name, *default):
    """A tensor's entry. `*` in a key stands for the first number in a name, and the exact name wins."""
    name = ALIASES.get(name, name)
    entry = table.get(name, table.get(re.sub("[0-9]+", "*", name, count=1)))
    if entry is None and not default:
        raise KeyError(f"The plan has no entry for {name!r}.")
    return default[0] if entry is None else entry
'''
_ORDER = '''
def order(blocks, size):
    """The indices of each block in turn. `size` stands for padding, which makes the blocks equally long."""
    held = [[index for start, stop in block for index in range(start, stop)] for block in blocks]
    if max((block[-1] for block in held if block), default=-1) != size - 1:
        raise ValueError(f"The plan lists no cut for an axis of {size}.")
    longest = max(map(len, held))
    return [index for block in held for index in block + [size] * (longest - len(block))]
'''
_CUTS = {
    "pieces": "each device holds several pieces of an axis, as it does of a fused weight",
    "shared": "some devices hold the same indices, as they do when there are fewer KV heads than devices",
    "uneven": "the devices' shares of an axis are unequal",
    "order": "the mesh axes nest in another order than the mesh's",
}


class Framework(Protocol):
    name: str
    other_mesh: str  # a sentence on what `mesh` changes, and why
    unordered: str  # a sentence on what `place` does with a cut that the framework cannot say

    def mesh(self, mesh: DeviceMesh) -> DeviceMesh:
        """The nearest one that it can take."""

    def spell(self, tensor: DTensor, arrives: bool) -> str:
        """Its placement, as code. One that `arrives` is put on the devices, and is not computed there."""

    def other_cuts(self, tensor: DTensor) -> dict[int, Blocks]:
        """The plan's blocks of each axis that the framework cuts differently."""


def _kind(blocks: Blocks) -> str:
    if not blocks:
        return "fine"
    if sum(map(length, blocks)) > max(block[-1][1] for block in blocks if block):
        return "shared"
    if any(len(block) > 1 for block in blocks):
        return "pieces"
    return "uneven" if len(set(map(length, blocks))) > 1 else "order"


def _reads(op: Node, reads: Mapping[int, Read]) -> Iterator[tuple[Node, dict[int, Step]]]:
    """The ops that a model's own code has for this one, and how each holds its operands, by their positions."""
    if not op.spelling:
        yield op, {at: read.held for at, read in reads.items()}
        return
    held = {op.operands[at]: read.held for at, read in reads.items()}
    for node in (*op.spelling.inner, op):
        yield node, {at: held[operand] for at, operand in enumerate(node.as_written.operands) if operand in held}


class Tables:
    def __init__(self, subject: Subject, framework: Framework) -> None:
        self._subject, self._framework = subject, framework
        self._graph, self._tensors = subject.program.graph, subject.partition.tensors
        self._groups: dict[str, list[Node]] = {}
        for node in self._graph.nodes:
            self._groups.setdefault(key_of(node.name), []).append(node)
        self._parameters = [*self._graph.with_role("input"), *self._graph.with_role("weight")]
        ops = operands_read(subject.partition.program).items()
        self._reads = dict(pair for op, reads in ops for pair in _reads(op, reads))
        self._find_constraints()
        ends = dict.fromkeys([*self._parameters, *self._graph.outputs])
        self._reordered = {node: cuts for node in ends if (cuts := framework.other_cuts(self._tensors[node]))}

    def _find_constraints(self) -> None:
        """Pin both sides of each collective, with the annotated activations and the outputs."""
        partition = self._subject.partition
        self._finished_by: dict[Node, list[str]] = {}
        moved: set[Step] = set()
        for step in partition.program.steps:
            is_sent = step.exchange is not None and step.exchange.kind != "slice"
            if step.exchange and is_sent and step.reader is step.node:
                kind = step.exchange.kind + f" of its {step.part}" * bool(step.part)
                self._finished_by.setdefault(step.node, []).append(kind)
            elif is_sent or (step.exchange and step.operands[0] in moved):
                moved.add(step)
        self._moved_operands = {
            (key_of(node.name), position)
            for node, operands in self._reads.items()
            for position, operand in operands.items()
            if operand in moved
        }
        pinned = (*partition.annotations, *self._finished_by, *(step.node for step in moved), *self._graph.outputs)
        self._pinned = {key_of(node.name) for node in pinned}

    @property
    def has_reorderings(self) -> bool:
        return bool(self._reordered)

    def notes(self) -> list[str]:
        name, kinds = self._framework.name, dict[str, list[str]]()
        for node, cuts in self._reordered.items():
            for blocks in cuts.values():
                kinds.setdefault(_kind(blocks), []).append(node.name)
        notes = [self._subject.layout_note, *self._subject.general_notes, *unsaid(self._subject.partition, name)]
        for number, mesh in enumerate(self._subject.meshes):
            if self._framework.mesh(mesh) != mesh:
                notes.append(f"Mesh {number} is not quite the plan's. {self._framework.other_mesh}")
        if fine := kinds.pop("fine", None):
            notes.append(f"The plan's cut of {listed(fine)} is lost: it has more than {MAX_PIECES:,} pieces.")
        notes += (f"{name} cannot express the cut of {listed(names)}: {_CUTS[kind]}." for kind, names in kinds.items())
        if self._reordered:
            notes += [
                f"`place` leaves values in their order, so a model's own code stays right. {self._framework.unordered}",
                "`place_reordered` gives each device exactly the plan's share, padded with zeros to the longest. It is "
                "for code that works on one device's share, and that ignores the padding. Code that was written for "
                "the whole tensor gives wrong numbers with it.",
            ]
        constrained = (node for node in self._graph.nodes if self._activation(node))
        if recut := [node.name for node in constrained if self._framework.other_cuts(self._tensors[node])]:
            notes.append(
                f"The constraints on {listed(recut)} split the plan's axes at {name}'s own borders. "
                "That changes no number, but may change the collectives."
            )
        return notes

    def code(self) -> str:
        """The tables, and the functions that read them."""
        meshes = (
            f"({_ids(mesh)}, {mesh.shape}, ({', '.join(map(quoted, mesh.names))}{',' * (mesh.rank == 1)})),"
            for mesh in map(self._framework.mesh, self._subject.meshes)
        )
        aliases = (
            f"{quoted(alias)}: {quoted(node.name)},"
            for node in self._parameters
            for alias in node.aliases
            if alias not in self._graph.by_name
        )
        tables = [
            _table("Each mesh's device ids, shape and axis names.", "MESHES", meshes, "[]"),
            _table("The inputs and weights.", "PARAMETERS", self._folded(self._parameter, self._parameters)),
            _table("Activations to constrain, each with its op.", "ACTIVATIONS", self._folded(self._activation)),
            _table("Ops that fetch an operand, and how they hold it.", "OPERANDS", self._folded(self._operands)),
            _table("The mesh of each tensor that is not on the first.", "STAGES", self._folded(self._stage)),
            _table("Other names of the weights.", "ALIASES", aliases),
        ]
        if self._reordered:
            meaning = "The placement after reordering, and for each reordered axis the ranges in each device's block."
            tables.append(_table(meaning, "REORDERED", self._folded(self._reordering)))
        return "\n".join([*tables, _FIND, *([_ORDER] if self._reordered else [])])

    def _parameter(self, node: Node) -> str | None:
        if node.role not in ("input", "weight"):
            return None
        return f"{self._framework.spell(self._tensors[node], True)},  # {list(node.type.shape)}"

    def _activation(self, node: Node) -> str | None:
        if node.role in ("input", "weight") or key_of(node.name) not in self._pinned:
            return None
        if self._tensors[node].is_partial:  # any constraint would finish the sum
            return None
        steps = ", then ".join([node.as_written.op, *self._finished_by.get(node, ())])
        return f"{self._framework.spell(self._tensors[node], False)},  # {list(node.type.shape)} {steps}"

    def _operands(self, node: Node) -> str | None:
        operands = (pair for pair in self._reads.get(node, {}).items() if not pair[1].tensor.is_partial)
        moved = {at: step for at, step in operands if (key_of(node.name), at) in self._moved_operands}
        entries = (
            f"{at}: {self._framework.spell(step.tensor, step.tensor.mesh != self._tensors[step.node].mesh)}"
            for at, step in moved.items()
        )
        names = ", ".join(self._shown(step.node) for step in moved.values())
        return f"{{{', '.join(entries)}}},  # {names}" if moved else None

    def _shown(self, node: Node) -> str:
        pattern = key_of(node.name)
        return printable(pattern if len(self._groups[pattern]) >= _FEWEST_FOLDED else node.name)

    def _stage(self, node: Node) -> str | None:
        stage = self._subject.partition.stages[node]
        return (
            f"{stage}," if stage and (self._parameter(node) or self._activation(node) or self._operands(node)) else None
        )

    def _reordering(self, node: Node) -> str | None:
        if node not in self._reordered:
            return None
        lines = [f"({self._framework.spell(self._tensors[node], False)}, {{"]
        for axis, blocks in self._reordered[node].items():
            one_line = f"        {axis}: {list(map(list, blocks))},"
            many_lines = [f"        {axis}: [", *(f"            {list(block)}," for block in blocks), "        ],"]
            lines += [one_line] if len(one_line) <= 120 else many_lines
        return "\n".join([*lines, "    }),"])

    def _folded(self, entry_of: Callable[[Node], str | None], nodes: Sequence[Node] | None = None) -> Iterable[str]:
        """Names that differ in their first number share the commonest of their entries, and the rest stand alone."""
        for pattern in dict.fromkeys(key_of(node.name) for node in nodes or self._graph.nodes):
            entries = {node.name: entry_of(node) for node in self._groups[pattern]}
            ((usual, count),) = Counter(entries.values()).most_common(1)
            if count < _FEWEST_FOLDED or pattern in entries:
                usual = None
            if usual:
                yield f"{quoted(pattern)}: {usual}"
            is_shadowed = pattern in entries and entries[pattern] is not None  # by a name that has a `*` of its own
            for name, entry in entries.items():
                if entry != usual or is_shadowed:
                    yield f"{quoted(name)}: {entry or 'None,'}"


def _ids(mesh: DeviceMesh) -> str:
    run = range(mesh.devices[0], mesh.devices[0] + mesh.size)
    return f"list({run})" if mesh.size > 8 and mesh.devices == tuple(run) else str(list(mesh.devices))


def _table(meaning: str, name: str, rows: Iterable[str], brackets: str = "{}") -> str:
    body = "".join(f"\n    {row}" for row in rows)
    return f"# {meaning}\n{name} = {brackets[0]}{body}{chr(10) * bool(body)}{brackets[1]}\n"
