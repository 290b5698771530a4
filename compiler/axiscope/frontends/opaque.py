"""Warns of the ops of a model that are planned and drawn, but cannot be computed."""

from collections import defaultdict
from collections.abc import Callable

from axiscope.ir.graph import Diagnostic, Graph, Node


def opaque_warnings(graph: Graph, kind: str, reason: Callable[[str], str] = lambda op: "") -> list[Diagnostic]:
    """One for each op. One that has no `reason` is unknown."""
    results = defaultdict[str, list[Node]](list)
    for node in graph.nodes:
        if node.op == "call_packed":
            results[node.attributes["function"].partition("[")[0]].append(node)
    return [
        Diagnostic(
            "warning",
            "opaque",
            f"The {kind} op `{op}`, which makes `{first.name}`{_module_of(first)}"
            f"{f' and {len(others)} more' * bool(others)}, "
            f"{f'cannot be computed: {reason(op)}' if reason(op) else 'is not supported'}. "
            "It is planned with whole operands, and the model cannot run.",
            first.name,
        )
        for op, (first, *others) in results.items()
    ]


def _module_of(node: Node) -> str:
    return f" in the module `{'.'.join(node.scope)}`" if node.scope else ""
