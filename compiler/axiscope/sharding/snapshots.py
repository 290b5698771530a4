"""The program after each pass, as a script that reads back."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.form import Form
from axiscope.ir.graph import Annotation, Graph, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Entry, Placement
from axiscope.ir.printer import print_program
from axiscope.ir.types import TensorType
from axiscope.ops import OPS, form_of
from axiscope.sharding.legalize import Step
from axiscope.sharding.loads import Loader, weight_load
from axiscope.sharding.local_view import indices_of, local_form
from axiscope.sharding.partition import Partition
from axiscope.sharding.redistribute import Exchange
from axiscope.system.wording import byte_size

_CALLS = {
    "all_reduce": "ccl.allreduce",
    "all_gather": "ccl.allgather",
    "reduce_scatter": "ccl.reduce_scatter",
    "all_to_all": "ccl.all_to_all",
    "permute": "ccl.permute",
    "transfer": "ccl.send_receive",
    "slice": "dist.local_slice",
}


def snapshots(
    program: Program, meshes: Sequence[DeviceMesh], partition: Partition, on_targets: Partition, loader: Loader
) -> Iterator[tuple[str, str]]:
    """The last two are there only for a plan with other targets, and for a program that stores its weights."""
    given = {node: replace(note, mesh=partition.stages[node]) for node, note in partition.annotations.items()}
    program = replace(program, meshes=tuple(meshes), annotations=given)
    yield "Input", print_program(program)
    placed = {node: _annotation(tensor, meshes) for node, tensor in partition.tensors.items()}
    yield "PropagateSharding", print_program(replace(program, annotations=placed))
    yield "LegalizeRedistribute", _global_view(partition, tuple(meshes))
    yield "LowerGlobalViewToLocalView", _local_view(partition, lowered=False)
    yield "LowerDistIR", _local_view(partition, lowered=True)
    if on_targets.program is not partition.program:
        yield "RealizeVDevice", _local_view(on_targets, lowered=True)
    if program.stored:
        first = partition.program.devices[0]
        steps = (step for step in on_targets.program.steps if step.node in program.stored and not step.exchange)
        loads = {step: weight_load(program, step, loader, first).calls for step in steps}
        yield "InsertShardLoader", _local_view(on_targets, lowered=True, loads=loads)


def _annotation(tensor: DTensor, meshes: Sequence[DeviceMesh]) -> Annotation:
    """A script cannot ask for a partial result, so that is left to propagation."""
    entries: list[Entry] = [
        "R" if entry is None else "?" if isinstance(entry, Partial) else entry.axis for entry in tensor.layout
    ]
    return Annotation(Placement(tuple(entries)), meshes.index(tensor.mesh))


def _name(step: Step, partition: Partition) -> str:
    """A tensor keeps its name for its own placement, or as a parameter."""
    if partition.program.placed[step.node] is step:
        return step.node.name
    if step.exchange.kind == "copy" if step.exchange else not step.choice:
        return f"{step.node.name}_on_{step.target}"
    stage = step.part or ("partial" if step.tensor.is_partial else step.exchange.kind if step.exchange else "computed")
    return f"{step.node.name}_{stage}"


def _mesh_axes(exchange: Exchange) -> list[str]:
    return [exchange.before.mesh.names[position] for position in exchange.mesh_axes]


def _comment(exchange: Exchange) -> str:
    if exchange.kind == "copy":
        return f"{byte_size(exchange.sent_bytes)} copied" if exchange.sent_bytes else "the same memory"
    over = f" over {', '.join(_mesh_axes(exchange))}" if exchange.mesh_axes else ""
    cost = "free" if exchange.kind == "slice" else f"{byte_size(exchange.sent_bytes)} sent"
    return f"{exchange.kind}{over}: {exchange.before.placement} to {exchange.after.placement}, {cost}"


def _global_view(partition: Partition, meshes: tuple[DeviceMesh, ...]) -> str:
    nodes: dict[Step, Node] = {}
    for step in partition.program.steps:
        operands = tuple(nodes[read] for read in step.operands)
        node = replace(step.node, name=_name(step, partition), operands=operands, spelling=None)
        if step.part and step.exchange:
            node = replace(node, type=operands[0].type)
        elif step.form and step.form != step.node.form:
            node = replace(
                node,
                type=step.form.result,
                op="call_tir",
                attributes={"function": step.part or node.op},
                form=step.form,
            )
        if step.exchange:
            identity = form_of("annotate_sharding", (node.type,), {})
            node = replace(node, op="annotate_sharding", attributes={"function": "redistribute"}, form=identity)
        nodes[step] = node
    graph = Graph(tuple(nodes.values()), tuple(nodes[step] for step in partition.program.outputs))
    annotations = {node: _annotation(step.tensor, meshes) for step, node in nodes.items()}
    comments = {node: _comment(step.exchange) for step, node in nodes.items() if step.exchange}
    return print_program(Program(graph, meshes, annotations), comments)


def _local_view(partition: Partition, lowered: bool, loads: Mapping[Step, Sequence[str]] | None = None) -> str:
    """What the first device of each mesh runs. The others differ only in their sizes and offsets."""
    nodes: list[Node] = []
    made: dict[Step, Node] = {}
    comments: dict[Node, str] = {}
    for step in partition.program.steps:
        first = (0,) * step.tensor.mesh.rank
        operands = tuple(made[operand] for operand in step.operands)
        node = replace(
            step.node, name=_name(step, partition), type=step.tensor.local_type(first), operands=operands, spelling=None
        )
        if step.exchange and step.exchange.kind == "copy":
            node = replace(node, op="annotate_sharding", attributes={"function": "to_vdevice"}, form=None)
        elif loads and step in loads:
            *before, node = _loading(step, node, loads[step])
            nodes += before
        elif step.exchange:
            node = replace(node, op="call_packed", attributes=_exchange_call(step.exchange, lowered), form=None)
        elif step.choice and step.form:
            form, tables = local_form(step, first)
            constants = tuple(
                Node(
                    f"{node.name}_indices", TensorType(table.shape, table.dtype.name), "constant", (), {"value": table}
                )
                for table in tables
            )
            node = _local_op(step, node, form, constants)
            nodes += node.operands[len(operands) :]
        elif node.op == "constant":
            value = node.attributes["value"]
            for axis, ranges in enumerate(step.tensor.ranges(first)):
                value = value.take(indices_of(ranges), axis)
            node = replace(node, attributes={"value": value})
        if step.exchange:
            comments[node] = _comment(step.exchange)
        elif any(step.tensor.layout) and not lowered:
            comments[node] = f"{step.tensor.placement} of {step.node.type}"
        nodes.append(node)
        made[step] = node
    graph = Graph(tuple(nodes), tuple(made[step] for step in partition.program.outputs))
    targets = {node: step.target for step, node in made.items()}
    targets = targets if set(targets.values()) - {"llvm"} else {}
    return "# The first device of each mesh.\n" + print_program(Program(graph, targets=targets), comments)


def _loading(step: Step, local: Node, calls: Sequence[str]) -> list[Node]:
    """The calls that take a stored weight's place. The last one makes `local`."""
    read, *spread = calls
    call = {"function": f"runtime.{read}", "arguments": (step.node.name,)}
    if not spread:
        return [replace(local, op="call_packed", attributes=call)]
    whole = Node(f"{local.name}_whole", step.node.type, "call_packed", (), call)
    call = {"function": f"ccl.{spread[0]}", "arguments": (step.tensor.placement,) if step.tensor.shards else ()}
    return [whole, replace(local, op="call_packed", operands=(whole,), attributes=call)]


def _exchange_call(exchange: Exchange, lowered: bool) -> dict[str, Any]:
    if not lowered:
        return {"function": "dist.redistribute", "arguments": (exchange.before.placement, exchange.after.placement)}
    entries = (exchange.before.layout[position] for position in exchange.mesh_axes)
    combiners = dict.fromkeys(entry.combiner for entry in entries if isinstance(entry, Partial))
    return {"function": _CALLS[exchange.kind], "arguments": (*combiners, *_mesh_axes(exchange))}


def _local_op(step: Step, node: Node, form: Form, constants: tuple[Node, ...]) -> Node:
    """The same op on smaller tensors if that is what the device runs, and otherwise its loop nest."""
    is_own = step.form == step.node.form
    attributes = {name: form.shape if name == "shape" else value for name, value in node.attributes.items()}
    plain = Form(form.operands[: len(node.operands)], form.shape, form.body)
    if all(load.operand < len(node.operands) for load in form.loads):
        form, constants = plain, ()
        with contextlib.suppress(AxiscopeError):
            if is_own and node.op in OPS and form_of(node.op, plain.operands, attributes) == plain:
                return replace(node, attributes=attributes, form=plain)
    function = {"function": step.part or node.attributes.get("function", node.op)}
    return replace(node, op="call_tir", operands=(*node.operands, *constants), attributes=function, form=form)
