"""Low-rank adapters beside some matmuls, with PEFT's names and layouts, and a scale of 1."""

import zlib
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from axiscope.documents.workloads import Lora
from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.layers import family_of
from axiscope.ir.names import Names
from axiscope.ir.types import DTYPES, Array, TensorType
from axiscope.ops import form_of
from axiscope.sharding.annotations import glob_matches

_VIEWS = ("permute_dims", "annotate_sharding")


def weights_matching(graph: Graph, patterns: list[str], field: str) -> list[Node]:
    """A pattern is a glob, or the end of the name of a module."""
    weights, found = [node for node in graph.with_role("weight") if node.can_learn], set[Node]()
    for pattern in patterns:
        globs = (pattern, f"{pattern}.weight", f"*.{pattern}.weight")
        own = [w for w in weights if any(glob_matches(glob, name) for glob in globs for name in (w.name, *w.aliases))]
        if not own:
            offer = did_you_mean(pattern, dict.fromkeys(family_of(node.name) for node in weights))
            raise AxiscopeError(f"`{pattern}` in `{field}` matches no weight of floats.{offer}")
        found.update(own)
    return [node for node in weights if node in found]


def with_adapters(program: Program, lora: Lora) -> tuple[Program, list[Node]]:
    """And the adapters' weights. Each matmul becomes the sum in place, so that its name and its readers stay."""
    graph, stored = program.graph, dict(program.stored)
    targets, names = set(weights_matching(graph, lora.targets, "lora.targets")), Names(graph.by_name)
    nodes: list[Node] = []

    def append(name: str, op: str, *operands: Node, **attributes: Any) -> Node:
        form = form_of(op, tuple(each.type for each in operands), attributes)
        nodes.append(Node(names.claim(name), form.result, op, operands, attributes, form, node.scope, node.span))
        return nodes[-1]

    def linear(name: str, x: Node, width: int, is_zero: bool) -> Node:
        type = TensorType((width, x.type.shape[-1]), x.type.dtype)
        nodes.append(weight := Node(names.claim(f"{name}.weight"), type, "weight", scope=node.scope, span=node.span))
        stored[weight] = partial(_initial, weight, is_zero)
        return append(f"{name}.output", "matmul", x, append(f"{name}.transposed", "permute_dims", weight, axes=(1, 0)))

    for node in graph.nodes:
        source = node.operands[1] if node.op == "matmul" and node not in graph.inside else None
        while source and source.op in _VIEWS:
            source = source.operands[0]
        if source and source in targets and source.type.rank == 2:
            module = (*source.aliases, source.name)[0].removesuffix(".weight")
            base = append(f"{module}.base", "matmul", *node.operands)
            narrow = linear(f"{module}.lora_A", node.operands[0], lora.rank, is_zero=False)
            node.op, node.operands = (
                "add",
                (base, linear(f"{module}.lora_B", narrow, node.type.shape[-1], is_zero=True)),
            )
            node.form = form_of("add", (node.type, node.type), {})
        nodes.append(node)
    if not (adapters := [node for node in stored if node not in program.stored]):
        raise AxiscopeError("`lora.targets` matches no weight that is the matrix on the right of a matmul.")
    return replace(program, graph=Graph(tuple(nodes), graph.outputs), stored=stored), adapters


def _initial(weight: Node, is_zero: bool) -> Array:
    """B starts at zero, so that the adapted model starts as the model itself."""
    bound = 0 if is_zero else max(weight.type.shape[1], 1) ** -0.5
    random = np.random.default_rng(zlib.crc32(weight.name.encode(errors="replace")))
    return random.uniform(-bound, bound, weight.type.shape).astype(DTYPES[weight.type.dtype])
