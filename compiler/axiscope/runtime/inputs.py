"""Checks the arrays that a caller passes to a run, and makes up those that are left out."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.ir.expression import Apply, Const, loads_in, walk
from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.types import DTYPES, FLOATS, Array

_LARGEST_MADE_UP_INTEGER = 8


def bind_inputs(program: Program, needed: Sequence[Node], given: Mapping[str, Any]) -> dict[Node, Array]:
    """The given arrays in their declared types. Parameters that are not `needed` may be left out."""
    if not isinstance(given, Mapping):
        raise AxiscopeError("Give the inputs as a mapping from names to arrays.")
    by_name = {node.name: node for node in program.parameters}
    for name in given:
        if name not in by_name:
            offer = did_you_mean(str(name), by_name) or f" It takes {', '.join(f'`{n}`' for n in list(by_name)[:10])}."
            raise AxiscopeError(f"The program takes no input `{name}`.{offer}")
    if missing := [f"`{node.name}` ({program.given_type(node)})" for node in needed if node.name not in given]:
        raise AxiscopeError(f"The run needs {', '.join(missing[:10])}{' and more' if len(missing) > 10 else ''}.")
    return {by_name[name]: _converted(program, by_name[name], array) for name, array in given.items()}


def _converted(program: Program, node: Node, given: Any) -> Array:
    shape, dtype = program.given_type(node)
    try:
        array = np.asarray(given)
    except ValueError:
        raise AxiscopeError(f"`{node.name}` must have the shape {list(shape)}, and its rows differ.") from None
    if array.shape != shape:
        raise AxiscopeError(f"`{node.name}` must have the shape {list(shape)}, and it has {list(array.shape)}.")
    if array.dtype == DTYPES[dtype]:
        return array
    if array.dtype.name in DTYPES:
        with np.errstate(all="ignore"):
            converted = array.astype(DTYPES[dtype])
        # Floats may be rounded. Nothing else may change.
        is_kept = np.isfinite(converted) == np.isfinite(array) if dtype in FLOATS else converted == array
        if is_kept.all():
            return converted
    raise AxiscopeError(f"`{node.name}` must be {dtype}, and its {array.dtype} values do not all fit that type.")


def index_limits(graph: Graph) -> dict[Node, int]:
    """For each integer tensor that ends up as an index, the size of the smallest axis that it indexes."""
    limits: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        found = [(operand, limits[node]) for operand in node.operands] if node in limits else []
        for part in walk(node.form.body) if node.form else ():
            match part:
                case Apply(function="checked", arguments=(index, Const(value=int(size)))):
                    found += [(node.operands[load.operand], size) for load in loads_in(index)]
        for operand, size in found:
            if operand.type.dtype not in FLOATS:
                limits[operand] = min(size, limits.get(operand, size))
    return limits


def _summed_size(graph: Graph, weight: Node) -> int:
    """How many products a contraction sums for each result that this weight feeds, or 1."""
    node = weight
    while readers := graph.consumers[node]:
        node = readers[0]
        if node.form and node.form.is_contraction:
            return max(int(np.prod([loop.extent for loop in node.form.reductions[0].loops])), 1)
        if len(node.operands) > 1:
            break
    return 1


def generate_input(graph: Graph, node: Node, limits: Mapping[Node, int]) -> Array:
    """Seeded by the name. Weights keep activations near unit scale, indices are in range, and masks pad the end."""
    random = np.random.default_rng(zlib.crc32(node.name.encode(errors="replace")))
    shape, dtype = node.type
    array: Array
    # Positions and lengths are often counted from an attention mask, which does not make it an index.
    is_mask = node.name.endswith("attention_mask") or ("mask" in node.name.lower() and node not in limits)
    if is_mask and shape and (dtype not in FLOATS or node.op == "input"):
        array = np.arange(shape[-1]) < random.integers(shape[-1] // 2, max(shape[-1], 1), (*shape[:-1], 1)) + 1
    elif dtype in FLOATS:
        scale = _summed_size(graph, node) ** -0.5 if node.op == "weight" else 1
        array = random.standard_normal(shape, np.float32) * np.float32(scale)
    else:
        most = 2 if dtype == "bool" else min(limits.get(node, _LARGEST_MADE_UP_INTEGER), int(np.iinfo(dtype).max))
        array = random.integers(0, max(most, 1), shape)
    return np.asarray(array).astype(DTYPES[dtype])
