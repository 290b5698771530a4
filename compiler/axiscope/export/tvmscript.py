"""The program as a TVMScript module, in the form that TVM's PropagateSharding takes.

Its tensors are plain, and each annotation is a call of `R.dist.annotate_sharding`. TVM has no `?` and no rules,
so the calls carry the placements that were found. The script is read back, to see that it gives the same plan.
"""

from collections.abc import Collection
from dataclasses import replace

from axiscope.errors import AxiscopeError
from axiscope.export.blocks import blocks_of, counts_of, even_chunks, splitting
from axiscope.export.subject import Export, Subject
from axiscope.export.text import comments, listed
from axiscope.frontends.script import read_script
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.graph import Annotation, Graph, Node, Program
from axiscope.ir.names import Names
from axiscope.ir.placement import Placement
from axiscope.ir.printer import ScriptPrinter
from axiscope.ops import form_of
from axiscope.sharding.partition import Partition, Partitioner

_MAX_CONSTANT_ELEMENTS = 4096
_ATTEMPTS = 3


def write_tvmscript(subject: Subject) -> Export:
    partition, annotated = subject.partition, set(subject.partition.annotations)
    for _ in range(_ATTEMPTS):
        script = _Script(subject, annotated)
        if annotated.issuperset(script.astray):
            break
        annotated.update(script.astray)
    notes = [subject.layout_note, *subject.general_notes]
    if subject.program.stored:
        notes.append("The weights are parameters, and their values are not in the script.")
    if script.left_out:
        notes.append(f"Large or empty constants are parameters too, without their values: {listed(script.left_out)}.")
    if '"checked_index"' in script.text:
        notes.append("To compile the script in TVM, supply `checked_index(index, size)`, which gives the index back.")
    if script.astray:
        notes.append(f"Read back, the script places {listed(node.name for node in script.astray)} differently.")
    elif _collectives(script.partition) != _collectives(partition):
        notes.append("Read back, the script has the plan's placements, but not quite its collectives.")
    if recut := [node.name for node, tensor in partition.tensors.items() if not _is_even(tensor)]:
        notes.append(
            f"A script says which axis is split, but not where. The plan's cut of {listed(recut)} is not into equal, "
            "contiguous blocks, and that is lost: TVM has no other cut, and Axiscope chooses its own again."
        )
    title = "A sharded program, from Axiscope. TVM 0.27 reads it with `tvm.script.from_source`, which takes no imports."
    return Export("plan.relax", "text/plain", f"{comments(title, notes)}\n{script.text}", tuple(notes))


class _Script:
    """The text with calls for the `annotated` tensors, and what becomes of it when it is read back."""

    def __init__(self, subject: Subject, annotated: Collection[Node]) -> None:
        program, copies = _with_calls(subject, annotated)
        printer = ScriptPrinter(program, _MAX_CONSTANT_ELEMENTS)
        parameters = (node for node in program.graph.nodes if node.role in ("input", "weight"))
        self.text = printer.script({node: node.name for node in parameters if printer.names[node] != node.name})
        self.left_out = [printer.names[node] for node in printer.left_out]
        try:
            read = read_script(self.text, {})
        except AxiscopeError as error:  # its line is not one of the user's
            raise AxiscopeError(f"The program cannot be written as a script. {error.message}") from None
        self.partition = Partitioner(read, read.meshes).partition([])
        self.astray = [
            node
            for node, copy in copies.items()
            if _annotation(subject.partition, node)
            != _annotation(self.partition, read.graph.by_name[printer.names[copy]])
        ]


def _with_calls(subject: Subject, annotated: Collection[Node]) -> tuple[Program, dict[Node, Node]]:
    """The program to print, and in it the tensor that has each old one's name."""
    graph, partition = subject.program.graph, subject.partition
    names, nodes, annotations = Names(graph.by_name), list[Node](), dict[Node, Annotation]()
    copies: dict[Node, Node] = {}
    read_as: dict[Node, Node] = {}
    for node in graph.nodes:
        copy = copies[node] = read_as[node] = replace(node, operands=tuple(read_as[old] for old in node.operands))
        nodes.append(copy)
        if node.op == "annotate_sharding":
            copy.attributes = {}  # whether it was a redistribute or a copy to a target
        elif _is_beyond_tvm(node):
            copy.op, copy.attributes = "call_tir", {"function": node.op}
        if node not in annotated:
            continue
        is_parameter, annotation = node.role in ("input", "weight"), _annotation(partition, node)
        calls = [reader for reader in graph.consumers[node] if reader.op == "annotate_sharding" and reader in annotated]
        if is_parameter and calls and _annotation(partition, calls[0]) == annotation:
            continue  # a parameter arrives as its first call says
        if node.op != "annotate_sharding":
            form = form_of("annotate_sharding", (node.type,), {})
            read_as[node] = call = Node(node.name, node.type, "annotate_sharding", (copy,), form=form)
            nodes.append(call)
            if is_parameter:
                call.name = names.claim(f"{node.name}_placed")
            else:
                copy.name, copies[node] = names.claim(f"{node.name}_computed"), call
        annotations[read_as[node]] = annotation
    outputs = tuple(read_as[node] for node in graph.outputs)
    return Program(Graph(tuple(nodes), outputs), subject.meshes, annotations), copies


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


def _collectives(partition: Partition) -> list[tuple[str, int]]:
    return sorted((exchange.kind, exchange.sent_bytes) for _, exchange in partition.program.communication)


def _is_even(tensor: DTensor) -> bool:
    return all(
        blocks_of(tensor, positions) == even_chunks(tensor.type.shape[axis], counts_of(tensor, positions))
        for axis, positions in splitting(tensor).items()
    )
