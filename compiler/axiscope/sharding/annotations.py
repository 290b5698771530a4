"""Joins a script's annotations with the request's rules, and checks them against the tensors and the meshes."""

from collections.abc import Sequence
from dataclasses import replace

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.graph import Annotation, Graph, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement

Rules = Sequence[tuple[str, Placement]]


def glob_matches(pattern: str, name: str) -> bool:
    """Only `*` is special. The leftmost match of each piece will do, so no pattern takes long."""
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    if not (name.startswith(first) and name.endswith(last)):
        return False
    position = len(first)
    for piece in middle:
        position = name.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return position <= len(name) - len(last)


def matching(graph: Graph, pattern: str) -> list[Node]:
    """A rule reaches the backward pass and the update only if it matches nothing in the forward pass."""
    if "*" not in pattern and pattern in graph.by_name:
        return [graph.by_name[pattern]]
    if (found := graph.matches.get(pattern)) is None:
        ending = pattern.rpartition("*")[2]
        likely = graph.by_last_word.get(ending.rpartition(".")[2], ()) if "." in ending else graph.named
        every = dict.fromkeys([node for name, node in likely if name.endswith(ending) and glob_matches(pattern, name)])
        found = graph.matches[pattern] = [node for node in every if not node.origin] or list(every)
    if not found:
        # Compare with as many trailing components as the pattern has, or the long prefixes decide.
        depth = pattern.lstrip("*.").count(".") + 1
        names = [node.name for node in graph.nodes]
        tails = ["*." + ".".join(name.split(".")[-depth:]) for name in names if name.count(".") >= depth]
        offers = did_you_mean(pattern, dict.fromkeys(tails if pattern.startswith("*") and tails else names))
        offers = offers or f" Some names: {', '.join(f'`{name}`' for name in names[:5])}."
        raise AxiscopeError(f"The rule `{pattern}` matches no tensor.{offers}")
    return list(found)


def annotated_by(program: Program, pattern: str) -> list[Node]:
    """What a rule annotates. It reaches the calls that annotate a tensor only if that has no annotation of its own."""
    nodes = matching(program.graph, pattern)
    nodes += [program.graph.caches[node] for node in nodes if node in program.graph.caches]
    return nodes + [call for node in nodes if node not in program.annotations for call in calls_on(program, node)]


def calls_on(program: Program, node: Node) -> list[Node]:
    """The script's calls of `annotate_sharding` whose argument is `node`."""
    readers = program.graph.consumers[node]
    return [reader for reader in readers if reader.op == "annotate_sharding" and reader in program.annotations]


def resolve_annotations(program: Program, meshes: Sequence[DeviceMesh], rules: Rules) -> dict[Node, Annotation]:
    """The annotation of each annotated tensor, in program order, with axes counted from the front."""
    graph = program.graph
    calls = {node: node.operands[0] for node in program.annotations if node.op == "annotate_sharding"}
    annotations = dict(program.annotations)
    for pattern, placement in rules:
        for node in annotated_by(program, pattern):
            old = annotations.get(node)
            annotations[node] = Annotation(placement, old.mesh if old else -1, None, pattern)
    for call, argument in calls.items():
        # An annotated parameter arrives that way. Nothing could be gained by starting it anywhere else.
        if argument.role in ("input", "weight"):
            annotations.setdefault(argument, annotations[call])
    return {node: _checked(node, annotations[node], meshes) for node in graph.nodes if node in annotations}


def describe(node: Node, annotation: Annotation) -> str:
    """How a sentence refers to an annotation."""
    if annotation.rule is not None:
        return f"the rule `{annotation.rule}` = {annotation.placement}"
    line = f" (line {annotation.span.line})" if annotation.span else ""
    return f"the annotation {annotation.placement} on `{node.name}`{line}"


def refusal(node: Node, annotation: Annotation, problem: str) -> AxiscopeError:
    subject = describe(node, replace(annotation, span=None))
    return AxiscopeError(f"T{subject[1:]} {problem}.", *(annotation.span or ()))


def _checked(node: Node, annotation: Annotation, meshes: Sequence[DeviceMesh]) -> Annotation:
    if annotation.mesh >= len(meshes):
        raise refusal(node, annotation, f"is on mesh[{annotation.mesh}], and the last mesh is mesh[{len(meshes) - 1}]")
    rank = node.type.rank
    for entry in annotation.placement.entries:
        if isinstance(entry, int) and not -rank <= entry < rank:
            raise refusal(node, annotation, f"splits axis {entry}, and `{node.name}` is only {node.type}")
    entries = tuple(entry % rank if isinstance(entry, int) else entry for entry in annotation.placement.entries)
    is_same = entries == annotation.placement.entries
    return annotation if is_same else replace(annotation, placement=replace(annotation.placement, entries=entries))


def assign_meshes(graph: Graph, meshes: Sequence[DeviceMesh], annotations: dict[Node, Annotation]) -> dict[Node, int]:
    """An op runs in the latest stage that it reads from, and what is left goes where it is first read.

    A rule names no mesh (its `mesh` is -1), and applies to the one that its tensor ends up on.
    """
    stage: dict[Node, int] = {}
    for node in graph.nodes:
        if node in annotations and annotations[node].mesh >= 0:
            stage[node] = annotations[node].mesh
        elif known := [stage[operand] for operand in node.as_written.operands if operand in stage]:
            stage[node] = max(known)
    for node in reversed(graph.nodes):
        if node in graph.inside:
            stage[node] = stage[graph.inside[node]]
        elif node not in stage:
            stage[node] = min((stage[reader] for reader in graph.consumers[node]), default=0)
    for node, annotation in annotations.items():
        check_rank(node, annotation, meshes[stage[node]])
    return stage


def check_rank(node: Node, annotation: Annotation, mesh: DeviceMesh) -> None:
    if (count := len(annotation.placement.entries)) != mesh.rank:
        entries = f"{count} {'entry' if count == 1 else 'entries'}"
        raise refusal(node, annotation, f"has {entries}, and the mesh ({mesh}) needs one per axis: {mesh.rank}")
