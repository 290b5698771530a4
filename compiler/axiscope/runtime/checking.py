"""Runs a sharded program and compares it with the unsharded NumPy reference."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.types import DTYPES, FLOATS, Array
from axiscope.kernels.fusion import Group
from axiscope.kernels.merging import kernel_groups
from axiscope.ops.reference import evaluate_graph
from axiscope.runtime.engine import Progress, Run, silent, stretched
from axiscope.runtime.inputs import bind_inputs, generate_input, index_limits, parameters
from axiscope.runtime.rounding import unrounded
from axiscope.runtime.timeline import chrome_trace
from axiscope.sharding.hardware import available_cores
from axiscope.sharding.legalize import ShardedProgram

# Of the largest expected magnitude, by the coarsest float type in the program. Integers must be equal.
TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-4, "float64": 1e-10}
# Through a deep model, 16-bit rounding can grow past that. An error may then be a few times the reference's own,
# up to a limit beyond which a fault could hide.
TIMES_THE_ROUNDING, MOST_TOLERANCES = 3, 4
PREVIEW_VALUES = 6
REPEATED_SECONDS = 1.0  # a shorter run is timed again, once its memory has been touched
Json = dict[str, Any]


@dataclass(frozen=True)
class Report:
    arrays: dict[str, Array]
    _summary: Json

    def to_json(self) -> Json:
        return dict(self._summary)

    def chrome_trace(self) -> Json:
        """The timeline, for Perfetto or chrome://tracing."""
        return chrome_trace(self._summary["timeline"])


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


def watching(sharded: ShardedProgram) -> ShardedProgram:
    """The same kernels, with every tensor that they or the loader leave in memory as an output."""
    held = {item.root if isinstance(item, Group) else item for item in kernel_groups(sharded)}
    steps = (step for step in sharded.placed.values() if step in held and step.node.op not in ("input", "constant"))
    whole = (step for step in steps if all(part.block for _, shard in step.tensor.shards for part in shard.cut.parts))
    return replace(sharded, outputs=tuple(dict.fromkeys((*whole, *sharded.outputs))))


class _Parameters(dict[Node, Array]):
    """Reads a stored weight only when the reference gets to it."""

    def __init__(self, program: Program, given: Mapping[Node, Array]) -> None:
        super().__init__(given)
        self._stored = program.stored

    def get(self, node: Node, default: Any = None) -> Any:
        read = self._stored.get(node)
        return np.asarray(read(), DTYPES[node.type.dtype]) if read else super().get(node, default)


class Check:
    """`start(watch, progress)` builds the program, or with `watch` its `watching` form."""

    def __init__(self, program: Program, sharded: ShardedProgram, start: Callable[[bool, Progress], Run]) -> None:
        self._program, self._sharded, self._start = program, sharded, start
        self._relative = max((TOLERANCES.get(node.type.dtype, 0.0) for node in program.graph.nodes), default=0.0)
        self._has_halves = self._relative > TOLERANCES["float32"]

    def run(self, given: Mapping[str, Array], prompt: str | None, engine: str, progress: Progress) -> Report:
        graph, model, wanted = self._program.graph, self._program.model, parameters(self._program)
        encoded, last = self._encode(prompt, given)
        arrays = bind_inputs(wanted, [], {**given, **encoded} if encoded else given)
        progress(0.0, "Compiling kernels")
        start = time.perf_counter()
        with self._start(False, stretched(progress, 0, 0.65)) as run:
            compile_seconds = time.perf_counter() - start
            generated, limits = [node for node in wanted if node not in arrays], index_limits(graph)
            arrays |= {node: generate_input(graph, node, limits) for node in generated}
            progress(0.65, "Running the sharded program")
            for _ in range(2):
                start = time.perf_counter()
                results, events = run.execute({node.name: array for node, array in arrays.items()}, timed=True)
                if (run_seconds := time.perf_counter() - start) > REPEATED_SECONDS:
                    break
        progress(0.75, "Running the unsharded reference")
        errors = self._errors(graph.outputs, results, arrays)
        matches = all(error <= allowed for error, allowed in errors)
        notes = ["The weights are seeded random numbers."] if model and not model.has_weights else []
        if model and not matches and self._has_halves:
            notes.append("16-bit rounding alone can exceed the tolerance. To rule that out, set `dtype` to float32.")
        targets = list(dict.fromkeys(step.target for step in self._sharded.steps if step.choice)) or ["llvm"]
        summary = {
            "matches": matches,
            "max_error": _finite(max((error for error, _ in errors), default=0.0)),
            "first_difference": None if matches else self._first_difference(arrays, notes, progress),
            "devices": len(self._sharded.devices),
            "engine": engine,
            "processes": len(run.processes),
            "threads": run.threads,
            "kernels": run.kernel_count,
            "target": ", ".join(targets),
            "targets": targets,
            "compile_seconds": compile_seconds,
            "run_seconds": run_seconds,
            "generated_inputs": [node.name for node in generated],
            "outputs": [_output(*each) for each in zip(graph.outputs, results, errors, strict=True)],
            "next_tokens": model.next_tokens(results[0][0, last]) if model and encoded else None,
            "notes": notes,
            "timeline": {"label": self._label(run, targets), "events": [event._asdict() for event in events]},
        }
        return Report({node.name: result for node, result in zip(graph.outputs, results, strict=True)}, summary)

    def _encode(self, prompt: str | None, given: Mapping[str, Array]) -> tuple[dict[str, Array], int]:
        if prompt is None:
            return {}, 0
        if self._program.model is None:
            raise AxiscopeError("Only a Hugging Face checkpoint with a tokenizer takes a prompt.")
        if given:
            raise AxiscopeError("Give a prompt or inputs, and not both.")
        graph, (encoded, last) = self._program.graph, self._program.model.encode(prompt)
        # The positions after the prompt are checked too. Along a run of one token, a real model's rounding errors
        # grow until they are as large as its logits, so they get tokens that vary.
        for name, ids in encoded.items():
            ids[:, last + 1 :] = generate_input(graph, graph.by_name[name], index_limits(graph))[:, last + 1 :]
        return encoded, last

    def _errors(
        self, nodes: Sequence[Node], results: Sequence[Array], given: Mapping[Node, Array]
    ) -> list[tuple[float, float]]:
        """The largest error of each, and the largest allowed."""
        graph, arrays = Graph(self._program.graph.nodes, tuple(nodes)), _Parameters(self._program, given)
        reference = evaluate_graph(graph, arrays)
        errors = [compare(got, expected, self._relative) for got, expected in zip(results, reference, strict=True)]
        if not self._has_halves or all(error <= allowed for error, allowed in errors):
            return errors
        pairs = zip(reference, evaluate_graph(unrounded(graph), arrays), strict=True)
        roundings = (_finite(compare(rounded, exact, 0)[0]) or 0 for rounded, exact in pairs)
        return [
            (error, min(max(allowed, TIMES_THE_ROUNDING * rounding), MOST_TOLERANCES * allowed))
            for (error, allowed), rounding in zip(errors, roundings, strict=True)
        ]

    def _first_difference(self, arrays: Mapping[Node, Array], notes: list[str], progress: Progress) -> Json | None:
        progress(0.9, "Looking for the first tensor that differs")
        nodes = [step.node for step in watching(self._sharded).outputs]
        try:
            with self._start(True, silent) as run:
                results = run({node.name: array for node, array in arrays.items()})
        except AxiscopeError as error:
            notes.append(f"The first tensor that differs could not be found. {error.message}")
            return None
        for node, (worst, allowed) in zip(nodes, self._errors(nodes, results, arrays), strict=True):
            if worst > allowed:
                place = {"tensor": node.name, "op": node.op, "line": node.span.line if node.span else None}
                return place | {"max_error": _finite(worst), "tolerance": allowed}
        notes.append("No tensor differed in a second run, in which no memory was reused.")
        return None

    def _label(self, run: Run, targets: Sequence[str]) -> str:
        count, where = len(self._sharded.devices), " and ".join(targets)
        if count == 1:
            return f"One device, on {where}."
        if len(run.processes) == 1:
            return f"The {count} mesh devices share this machine ({where}) and take turns, so their times add up."
        if run.machines > 1:
            return f"{count} MPI ranks on {run.machines} machines ({where}). Ranks on one machine share its CPU."
        return (
            f"{count} MPI ranks share one machine's {available_cores()} cores ({where}). Collectives include waiting."
        )


def _output(node: Node, result: Array, errors: tuple[float, float]) -> Json:
    return {
        "name": node.name,
        "shape": list(node.type.shape),
        "dtype": node.type.dtype,
        "matches": errors[0] <= errors[1],
        "max_error": _finite(errors[0]),
        "tolerance": errors[1],
        "preview": [_shown(value) for value in result.flat[:PREVIEW_VALUES]],
        "all_finite": bool(np.isfinite(result).all()),
    }


def _finite(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _shown(value: Any) -> str:
    return f"{float(value):.5g}" if value.dtype.name in FLOATS else str(value)
