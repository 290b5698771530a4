"""Writes a plan's export, graph and values into a folder, for a driver."""

import json
from collections import Counter

import numpy as np

from axiscope.ir.graph import Graph
from axiscope.ops.reference import evaluate_graph
from axiscope.runtime.inputs import generate_input, index_limits


def values_of(plan):
    """Every tensor, from the unsharded NumPy reference."""
    graph, stored = plan.program.graph, plan.program.stored
    parameters = [*graph.with_role("input"), *graph.with_role("weight")]
    limits = index_limits(graph)
    given = {node: stored[node]() if node in stored else generate_input(graph, node, limits) for node in parameters}
    values = evaluate_graph(Graph(graph.nodes, graph.nodes), given)
    return {node.name: np.array(value) for node, value in zip(graph.nodes, values, strict=True)}


def write_case(folder, plan, format):
    """Gives the reference's values. The driver gets only the parameters, and what does not depend on them."""
    folder.mkdir()
    (folder / "exported.py").write_text(plan.export(format), encoding="utf-8")
    graph, values = plan.program.graph, values_of(plan)
    nodes, variable = [], set()
    for tensor in graph.nodes:
        node = tensor.as_written
        if node.role in ("input", "weight"):
            variable.add(node)
            nodes.append({"name": node.name, "op": "parameter"})
        elif variable.isdisjoint(node.operands):
            nodes.append({"name": node.name, "op": "constant"})
        else:
            variable.add(tensor)
            op, operands = node.attributes.get("function", node.op), [operand.name for operand in node.operands]
            nodes.append({"name": node.name, "op": op, "operands": operands, "attributes": dict(node.attributes)})
    (folder / "graph.json").write_text(json.dumps(nodes))
    np.savez(folder / "given.npz", **{node["name"]: values[node["name"]] for node in nodes if "operands" not in node})
    return values


def predicted(plan):
    return Counter(collective["kind"] for collective in plan.to_json()["collectives"])


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
