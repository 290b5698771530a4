"""Pipeline stages: which layers each takes, and the graph with a border between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from axiscope.ir.graph import Annotation, Graph, Node, Program
from axiscope.ir.layers import layer_of
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.names import Names
from axiscope.ir.placement import Placement
from axiscope.ops import form_of

ENTRY = "input"  # ends the name of what a stage receives
NEARLY = 1.05


def balanced(layers: Sequence[float], before: float, after: float, stages: int) -> list[int]:
    """How many layers each stage takes. The first also has the time `before` them, and the last the time `after`."""
    ends = np.concatenate([[0], before + np.cumsum(layers)])
    ends[-1] += after
    # The sum of squares is least where the stages are most alike.
    costs = np.where(np.tri(len(ends), dtype=bool), np.inf, (ends - ends[:, None]) ** 2)
    best, starts = costs[0], []
    for _ in range(stages - 1):
        totals = best[:, None] + costs
        starts.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    borders = [len(layers)]
    for start in reversed(starts):
        borders.append(int(start[borders[-1]]))
    found = np.array([0, *reversed(borders)])
    # Equal counts are what every framework can run, and they spare the early stages, which hold most microbatches.
    even = np.arange(stages + 1) * (len(layers) // stages)
    is_as_good = even[-1] == len(layers) and np.diff(ends[even]).max() <= NEARLY * np.diff(ends[found]).max()
    return [int(count) for count in np.diff(even if is_as_good else found)]


def in_stages(program: Program, counts: Sequence[int], meshes: Sequence[DeviceMesh]) -> Program:
    """The runs of layers go round the meshes. Each receives activations, and copies any weight or table it shares.

    Ops change in place, so that everything that names them still finds them.
    """
    graph, anywhere = program.graph, Placement.parse(",".join("?" * meshes[0].rank))
    layers = list(dict.fromkeys(filter(None, (layer_of(node.scope) for node in graph.nodes))))
    stage_of = dict(zip(layers, np.repeat(range(len(counts)), counts).tolist(), strict=True))
    names, stored, axis_names = Names(graph.by_name), dict(program.stored), dict(program.axis_names)
    annotations = dict.fromkeys(graph.with_role("input"), Annotation(anywhere, 0))
    nodes: list[Node] = []
    tied: dict[Node, Node] = {}
    own: dict[Node, Node] = {}  # each tensor as the current stage has it
    # What follows from the position of decoding alone, such as the rotary tables, each stage works out again.
    from_inputs, stage = set(graph.with_role("input")[:1]), 0

    def fetch(node: Node, reader: Node) -> Node:
        if node in own:
            return own[node]
        if node in from_inputs or node.op == "input":
            scope, form = layer_of(reader.scope) or reader.scope, form_of("annotate_sharding", (node.type,), {})
            name = ".".join((*scope, ENTRY if layer_of(scope) else node.name))
            copy = Node(
                names.claim(name if node in from_inputs else f"{node.name}.stage{stage}"),
                node.type,
                "annotate_sharding",
                (node,),
                {},
                form,
                scope,
            )
            annotations[copy] = Annotation(anywhere, stage % len(meshes))
        else:
            operands = tuple(fetch(operand, reader) for operand in node.operands)
            name = names.claim(node.aliases[0] if node.aliases else f"{node.name}.stage{stage}")
            copy = replace(
                node, name=name, operands=operands, aliases=(), scope=reader.scope if node.aliases else node.scope
            )
            tied.update({copy: node} if node.op == "weight" else {})
            stored.update({copy: stored[node]} if node in stored else {})
            axis_names.update(
                {(copy, axis): name for (other, axis), name in program.axis_names.items() if other is node}
            )
        nodes.append(own.setdefault(node, copy))
        return copy

    for node in graph.nodes:
        if stage_of.get(layer_of(node.scope), stage) != stage:
            own, stage = {}, stage + 1
        from_inputs.update([] if from_inputs.isdisjoint(node.operands) else [node])
        node.operands = tuple([fetch(operand, node) for operand in node.operands])
        nodes.append(own.setdefault(node, node))
    staged = Graph(tuple(nodes), graph.outputs)
    return replace(program, graph=staged, annotations=annotations, stored=stored, axis_names=axis_names, tied=tied)
