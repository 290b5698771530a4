"""Device placement: gives every op a target, and copies each value once to every other target that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.graph import Diagnostic, Graph, Node, Program
from axiscope.sharding.annotations import glob_matches
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.redistribute import Exchange
from axiscope.sharding.volume import fullest
from axiscope.targets.following import Value, follow
from axiscope.targets.registry import HOST
from axiscope.targets.strategies import op_kind
from axiscope.targets.target import Target

Wishes = Mapping[Node, Target]


def selected(graph: Graph, pattern: str, target: str) -> list[Node]:
    """What a `devices` rule covers. One for the host may be any text, since stored links have such rules."""
    try:
        return _covered(graph, pattern)
    except AxiscopeError:
        if target == HOST:
            return []
        raise


def _covered(graph: Graph, pattern: str) -> list[Node]:
    """A kind of op need not occur, so that one rule serves many programs."""
    if pattern.startswith("op:"):
        kind = op_kind(pattern.removeprefix("op:").strip())
        return [node for node in graph.nodes if kind in (node.op, node.as_written.op)]

    @cache
    def covers(scope: tuple[str, ...]) -> bool:
        return any(glob_matches(pattern, ".".join(scope[: depth + 1])) for depth in range(len(scope)))

    found = [
        node
        for node in graph.nodes
        if covers(node.scope) or any(glob_matches(pattern, name) for name in (node.name, *node.aliases))
    ]
    if not found:
        known = dict.fromkeys(
            name for node in graph.nodes for name in (node.name, ".".join(node.scope), f"op:{node.op}")
        )
        raise AxiscopeError(f"The `devices` rule `{pattern}` matches no tensor or scope.{did_you_mean(pattern, known)}")
    return found


def resolve_wishes(program: Program, rules: Sequence[tuple[str, str]]) -> dict[Node, Target]:
    """The script's own targets, and then the rules. The last match wins, and an inner tensor takes its op along."""
    wishes, inside = {}, program.graph.inside
    for node, name in program.targets.items():
        try:
            wishes[inside.get(node, node)] = Target(name)
        except AxiscopeError as error:
            raise AxiscopeError(error.message, *(node.span or ())) from None
    for pattern, name in rules:
        wishes |= {inside.get(node, node): Target(name) for node in selected(program.graph, pattern, name)}
    return wishes


def memory_of(target: Target) -> Target:
    return target if target.backend.has_own_memory else Target(HOST)


@dataclass(frozen=True, eq=False)
class Assignment:
    graph: Graph
    wishes: Wishes
    targets: Mapping[Node, str]  # only those that are not the host
    diagnostics: tuple[Diagnostic, ...] = ()

    def target(self, node: Node) -> str:
        return self.targets.get(self.graph.inside.get(node, node), HOST)

    @cached_property
    def regions(self) -> dict[Node, int]:
        """Ops share a region if they have one target and as many changes of target before them.

        So no region waits for another that waits for it. A weight is in the region of its first reader.
        """
        if not self.targets:
            return dict.fromkeys(self.graph.nodes, 0)
        changes: dict[Node, int] = {}
        numbers: dict[tuple[str, int], int] = {}
        regions = {}
        graph = self.graph.without_inner
        for node in graph.nodes:
            if not _is_loaded(node):
                own, read = self.target(node), (operand for operand in node.operands if operand in changes)
                changes[node] = max((changes[other] + (self.target(other) != own) for other in read), default=0)
                regions[node] = numbers.setdefault((own, changes[node]), len(numbers))
        first = {node: regions[readers[0]] if readers else 0 for node, readers in graph.consumers.items()}
        return first | regions | {inner: regions[op] for inner, op in self.graph.inside.items()}


def _is_loaded(node: Node) -> bool:
    return node.op in ("weight", "constant")


def assign(whole: Graph, wishes: Wishes) -> Assignment:
    if all(target.kind == HOST for target in wishes.values()):
        return Assignment(whole, wishes, {})
    host, graph = Target(HOST), whole.without_inner

    @cache
    def refusal(node: Node, target: Target) -> str | None:
        if node.role != "activation" or target == host:
            return None
        return target.backend.refusal(node.op, node.form) if node.form else "it cannot call an opaque function"

    pinned = dict.fromkeys(graph.with_role("input"), host)
    refused: dict[tuple[Target, str], list[Node]] = {}
    for node, target in wishes.items():
        pinned[node] = target
        if reason := refusal(node, target):
            refused.setdefault((target, reason), []).append(node)
            pinned[node] = host
    for node, target in wishes.items():  # a weight is loaded where it is read, so its readers go to it
        readers = graph.consumers[node] if node.op == "weight" else ()
        pinned |= {reader: target for reader in readers if reader not in pinned and not refusal(reader, target)}
    outputs = set(graph.outputs)
    values = [
        Value(node.type.bytes, (node, *graph.consumers[node], *([None] if node in outputs else [])))
        for node in graph.nodes
        if node in pinned or not _is_loaded(node)
    ]
    memories = {target: memory_of(target) for target in (host, *wishes.values())}
    start: dict[Node | None, Target] = {node: memories[pinned.get(node, host)] for node in graph.nodes}
    followed = follow(
        values, start | {None: host}, lambda node, memory: node not in pinned and not refusal(node, memory)
    )
    chosen = {node: pinned.get(node, followed[node]) for node in graph.nodes}
    chosen |= {node: chosen[readers[0]] for node, readers in graph.consumers.items() if readers and _is_loaded(node)}
    spelling = {target: str(target) for target in wishes.values()}  # `cuda` and `cuda:0` get one name
    targets = {node: spelling[target] for node, target in chosen.items() if target != host}
    return Assignment(whole, wishes, targets, tuple(_fallback(*key, nodes) for key, nodes in refused.items()))


def _fallback(target: Target, reason: str, nodes: Sequence[Node]) -> Diagnostic:
    first = nodes[0]
    subject = f"`{first.name}` runs" if len(nodes) == 1 else f"`{first.name}` and {len(nodes) - 1} more run"
    message = f"{subject} on {HOST} and not on {target}, because {reason}."
    return Diagnostic("warning", "fallback", message, first.name, first.span.line if first.span else None)


def insert_copies(program: ShardedProgram, assignment: Assignment) -> ShardedProgram:
    """An exchange happens on the target of its operand. A weight is loaded again and not copied."""
    if not assignment.targets:
        return program
    steps: list[Step] = []
    own: dict[Step, Step] = {}
    elsewhere: dict[tuple[Step, str], Step] = {}

    def fetch(step: Step, target: str, reader: Node) -> Step:
        if step.target == target:
            return step
        if (step, target) not in elsewhere:
            if _is_loaded(step.node) and not step.exchange:
                steps.append(replace(step, target=target))
            else:
                crosses = memory_of(Target(step.target)) != memory_of(Target(target))
                copy = Exchange("copy", step.tensor, step.tensor, (), fullest(step.tensor)[0] if crosses else 0)
                steps.append(Step(step.node, step.tensor, (step,), None, copy, reader, target))
            elsewhere[step, target] = steps[-1]
        return elsewhere[step, target]

    for step in program.steps:
        target = own[step.operands[0]].target if step.exchange else assignment.target(step.node)
        operands = tuple([fetch(own[operand], target, step.node) for operand in step.operands])
        own[step] = replace(step, operands=operands, target=target)
        steps.append(own[step])
    placed = {node: own[step] for node, step in program.placed.items()}
    return ShardedProgram(tuple(steps), placed, tuple(own[step] for step in program.outputs), program.training)
