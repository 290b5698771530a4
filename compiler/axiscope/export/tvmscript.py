"""The program as a TVMScript module, in the form that TVM's PropagateSharding takes.

Its tensors are plain, and each annotation is a call of `R.dist.annotate_sharding`. TVM has no `?` and no rules,
so the calls carry the placements that were found. A call is a tensor of its own, so it can change the plan around it.
The script is therefore read back, and the notes list each placement, cut and collective that differs.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.export.blocks import blocks_of, counts_of, even_chunks, splitting
from axiscope.export.subject import Export, Subject
from axiscope.export.text import comments, listed
from axiscope.export.ways import unsaid
from axiscope.frontends.script import read_script
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.graph import Annotation, Graph, Node, Program
from axiscope.ir.layers import family_of
from axiscope.ir.names import Names
from axiscope.ir.placement import Placement
from axiscope.ir.printer import ScriptPrinter
from axiscope.ops import form_of
from axiscope.passes.attention import recognise_attention
from axiscope.sharding.legalize import physical
from axiscope.sharding.partition import Partition, Partitioner

_MAX_CONSTANT_ELEMENTS = 4096
_ROUNDS = 3


def write_tvmscript(subject: Subject) -> Export:
    program, originals = _with_calls(subject, _choose_calls(subject))
    printer = ScriptPrinter(program, _MAX_CONSTANT_ELEMENTS)
    parameters = (node for node in program.graph.nodes if node.role in ("input", "weight"))
    text = printer.script({node: node.name for node in parameters if printer.names[node] != node.name})
    try:
        read = read_script(text, {})
    except AxiscopeError as error:  # its line is not one of the user's
        raise AxiscopeError(f"The program cannot be written as a script. {error.message}") from None
    named = {read.graph.by_name.get(printer.names[node]): original for node, original in originals.items()}
    partition = subject.partition
    notes = [subject.layout_note, *subject.general_notes, *unsaid(partition, "TVM")]
    if subject.program.stored:
        notes.append("The weights are parameters, and their values are not in the script.")
    if left_out := [printer.names[node] for node in printer.left_out]:
        notes.append(f"Large or empty constants are parameters too, without their values: {listed(left_out)}.")
    if '"checked_index"' in text:
        notes.append("To compile the script in TVM, supply `checked_index(index, size)`, which gives the index back.")
    notes += _Differences(partition, read, {node: old for node, old in named.items() if node}).notes()
    if recut := [node.name for node, tensor in partition.tensors.items() if not _is_even(tensor)]:
        notes.append(
            f"A script says which axis is split, but not where. The plan's cut of {listed(recut)} is not into equal, "
            "contiguous blocks, and that is lost: TVM has no other cut, and Axiscope chooses its own again."
        )
    title = "A sharded program, from Axiscope. TVM 0.27 reads it with `tvm.script.from_source`, which takes no imports."
    return Export("plan.relax", "text/plain", f"{comments(title, notes)}\n{text}", tuple(notes))


def _choose_calls(subject: Subject) -> set[Node]:
    """The tensors that the plan annotates, and those that would otherwise be placed differently."""
    annotated = set(subject.partition.annotations)
    for _ in range(_ROUNDS):
        astray = _Differences(subject.partition, *_with_calls(subject, annotated)).astray
        astray = [node for node in astray if not subject.partition.tensors[node].is_partial]  # a call would finish it
        if annotated.issuperset(astray):
            break
        annotated.update(astray)
    return annotated


class _Move(NamedTuple):
    tensor: str
    kind: str
    over: tuple[int, ...]
    before: str
    after: str
    sent_bytes: int


class _Differences:
    """Between a plan and that of a script. `originals` says which of the plan's tensors each of the script's is."""

    def __init__(self, plan: Partition, script: Program, originals: Mapping[Node, Node]) -> None:
        self._plan, read = plan, Partitioner(recognise_attention(script), script.meshes).partition([])
        self._read = {old: read.tensors[node] for node, old in originals.items()}  # a call comes after its argument
        stages = {old: read.stages[node] for node, old in originals.items()}
        self.astray = [
            node
            for node, tensor in self._read.items()
            if (tensor.placement, stages[node]) != (plan.tensors[node].placement, plan.stages[node])
        ]
        ours, theirs = _moves(plan, {}), _moves(read, originals)
        self._lost, self._gained = ours - theirs, theirs - ours

    def notes(self) -> list[str]:
        plan, astray = self._plan, set(self.astray)
        places = (
            f"places `{node.name}` as {self._read[node].placement}, and the plan as {plan.tensors[node].placement}"
            + f" on mesh[{plan.stages[node]}]" * (self._read[node].mesh.devices != plan.tensors[node].mesh.devices)
            for node in self.astray
        )
        recut: dict[str, list[str]] = {}  # equal layers share a note, since stripes differ in nearly every tensor
        for node, tensor in self._read.items():
            if node not in astray and physical(tensor).layout != physical(plan.tensors[node]).layout:
                recut.setdefault(family_of(node.name), []).append(node.name)
        cuts = (f"cuts {listed(names)} at other places than the plan does" for names in recut.values())
        lost = (f"lacks the plan's {text}" for text in _described(self._lost))
        gained = (f"adds {'an' if text[0] == 'a' else 'a'} {text}" for text in _described(self._gained))
        return [f"Read back, the script {clause}." for clause in (*places, *cuts, *lost, *gained)]


def _moves(partition: Partition, originals: Mapping[Node, Node]) -> Counter[_Move]:
    return Counter(
        _Move(originals.get(step.node, step.node).name, kind, over, before.placement, after.placement, sent)
        for step, (kind, before, after, over, sent) in partition.program.communication
    )


def _described(moves: Counter[_Move]) -> Iterator[str]:
    """Equal layers share a description."""
    alike: dict[_Move, list[str]] = {}
    for move in moves.elements():
        alike.setdefault(move._replace(tensor=family_of(move.tensor)), []).append(move.tensor)
    for move, names in alike.items():
        tensors = ", ".join(f"`{name}`" for name in dict.fromkeys(names))
        times = f", {len(names)} in all" if names[1:] else ""
        kind = move.kind.replace("_", "-")
        yield f"{kind} of {tensors} from {move.before} to {move.after}, which sends {move.sent_bytes:,} bytes{times}"


def _with_calls(subject: Subject, annotated: Collection[Node]) -> tuple[Program, dict[Node, Node]]:
    """The program to print, and for each of its tensors the old one that it stands for."""
    graph, partition = subject.program.graph, subject.partition
    names, annotations = Names(graph.by_name), dict[Node, Annotation]()
    originals: dict[Node, Node] = {}
    read_as: dict[Node, Node] = {}
    for node in graph.nodes:
        copy = read_as[node] = replace(
            node.as_written, operands=tuple(read_as[old] for old in node.as_written.operands)
        )
        originals[copy] = node
        if node.op == "annotate_sharding":
            copy.attributes = {}  # whether it was a redistribute or a copy to a target
        elif _is_beyond_tvm(copy):
            copy.op, copy.attributes = "call_tir", {"function": copy.op}
        if node not in annotated:
            continue
        is_parameter, annotation = node.role in ("input", "weight"), _annotation(partition, node)
        calls = [reader for reader in graph.consumers[node] if reader.op == "annotate_sharding" and reader in annotated]
        if is_parameter and calls and _annotation(partition, calls[0]) == annotation:
            continue  # a parameter arrives as its first call says
        if node.op != "annotate_sharding":
            form = form_of("annotate_sharding", (node.type,), {})
            read_as[node] = call = Node(node.name, node.type, "annotate_sharding", (copy,), form=form)
            originals[call] = node
            if is_parameter:
                call.name = names.claim(f"{node.name}_placed")
            else:
                copy.name = names.claim(f"{node.name}_computed")
        annotations[read_as[node]] = annotation
    outputs = tuple(read_as[node] for node in graph.outputs)
    return Program(Graph(tuple(originals), outputs), subject.meshes, annotations), originals


def _is_beyond_tvm(node: Node) -> bool:
    """Whether TVM's op of this name refuses this use, or gives it another type. A loop nest says it instead."""
    dtypes = [operand.type.dtype for operand in node.operands]
    match node.op:
        case "logical_not" | "logical_and" | "logical_or" | "logical_xor" | "where":
            return dtypes[0] != "bool"
        case "gather_nd":
            return dtypes[1] != "int64"
        case "arange":
            return bool(node.attributes["step"] < 0)
        case "strided_slice":
            return any(abs(stride) >= 2**31 for stride in node.attributes["strides"])
        case "reshape":
            return node.type.size == 0
    return node.op == "full"


def _annotation(partition: Partition, node: Node) -> Annotation:
    layout = partition.tensors[node].layout
    placement = Placement(tuple(entry.axis if isinstance(entry, Shard) else "R" for entry in layout))
    return Annotation(placement, partition.stages[node])


def _is_even(tensor: DTensor) -> bool:
    return all(
        blocks_of(tensor, positions) == even_chunks(tensor.type.shape[axis], counts_of(tensor, positions))
        for axis, positions in splitting(tensor).items()
    )
