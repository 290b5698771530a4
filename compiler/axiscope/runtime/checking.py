"""Runs a sharded program and compares it with the unsharded NumPy reference."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from axiscope.ir.graph import Program
from axiscope.ir.types import FLOATS, Array
from axiscope.ops.reference import evaluate_graph
from axiscope.runtime.engine import Run
from axiscope.runtime.inputs import bind_inputs, generate_input, index_limits, parameters
from axiscope.sharding.legalize import ShardedProgram

# Of the largest expected magnitude, by the coarsest float type in the program. Integers must be equal.
TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-4, "float64": 1e-10}
PREVIEW_VALUES = 6


@dataclass(frozen=True)
class Report:
    arrays: dict[str, Array]
    _summary: dict[str, Any]

    def to_json(self) -> dict[str, Any]:
        return dict(self._summary)


def compare(got: Array, expected: Array, relative: float) -> tuple[float, float]:
    """The largest error and the largest allowed. Infinities and NaN must be in the same places."""
    if got.dtype.name not in FLOATS:
        differences = np.maximum(got, expected).astype(np.uint64) - np.minimum(got, expected).astype(np.uint64)
        return float(np.max(differences, initial=0)), 0.0
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    allowed = relative * (float(np.abs(expected[finite]).max(initial=0)) + 5e-3)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return math.inf, allowed
    return float(np.abs(got[finite] - expected[finite]).max(initial=0)), allowed


def check(
    program: Program, sharded: ShardedProgram, given: Mapping[str, Array], progress: Callable[[float, str], None]
) -> Report:
    graph, wanted = program.graph, parameters(program)
    arrays = bind_inputs(wanted, [], given)
    progress(0.0, "Compiling kernels")
    start = time.perf_counter()
    with Run(program, sharded, progress=lambda share: progress(0.6 * share, "Compiling kernels")) as run:
        compile_seconds = time.perf_counter() - start
        generated, limits = [node for node in wanted if node not in arrays], index_limits(graph)
        arrays |= {node: generate_input(graph, node, limits) for node in generated}
        progress(0.65, "Running the sharded program")
        start = time.perf_counter()
        results = run({node.name: array for node, array in arrays.items()})
        run_seconds = time.perf_counter() - start
    progress(0.75, "Running the unsharded reference")
    reference = evaluate_graph(graph, arrays | {node: read() for node, read in program.stored.items()})
    relative = max(TOLERANCES.get(node.type.dtype, 0.0) for node in graph.nodes) if graph.nodes else 0.0
    errors = [compare(got, expected, relative) for got, expected in zip(results, reference, strict=True)]
    summary = {
        "matches": all(error <= allowed for error, allowed in errors),
        "max_error": _finite(max((error for error, _ in errors), default=0.0)),
        "devices": len({device for step in sharded.placed.values() for device in step.tensor.mesh.devices}),
        "threads": run.threads,
        "kernels": run.kernel_count,
        "target": "llvm",
        "compile_seconds": compile_seconds,
        "run_seconds": run_seconds,
        "generated_inputs": [node.name for node in generated],
        "outputs": [
            {
                "name": node.name,
                "shape": list(node.type.shape),
                "dtype": node.type.dtype,
                "matches": error <= allowed,
                "max_error": _finite(error),
                "tolerance": allowed,
                "preview": [_shown(value) for value in result.flat[:PREVIEW_VALUES]],
                "all_finite": bool(np.isfinite(result).all()),
            }
            for node, result, (error, allowed) in zip(graph.outputs, results, errors, strict=True)
        ],
    }
    return Report({node.name: result for node, result in zip(graph.outputs, results, strict=True)}, summary)


def _finite(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _shown(value: Any) -> str:
    return f"{float(value):.5g}" if value.dtype.name in FLOATS else str(value)
