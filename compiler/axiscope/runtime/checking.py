"""Runs a sharded program and compares it with the unsharded NumPy reference."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from axiscope.documents.parts import Json
from axiscope.documents.runs import Difference, Losses, Output, RunReport
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.types import DTYPES, FLOATS, Array
from axiscope.ops.reference import evaluate_graph
from axiscope.passes.fusion import is_view
from axiscope.passes.running_order import stored_steps
from axiscope.runtime.engine import Outcome, Progress, Run, silent, stretched
from axiscope.runtime.expert_loads import ExpertLoads
from axiscope.runtime.inputs import bind_inputs, generate_input, index_limits
from axiscope.runtime.rounding import follow
from axiscope.runtime.timeline import chrome_trace
from axiscope.runtime.tolerances import Distance, compare, compare_rows, tolerance_of
from axiscope.sharding.legalize import ShardedProgram
from axiscope.system.machine import available_cores

PREVIEW_VALUES = 6
REPEATED_SECONDS = 1.0  # a shorter run is timed again, once its memory has been touched
_DRIFTED = (
    "Every step is within its tolerance, but the outputs have drifted further than that from a reference that rounds "
    "every tensor. 16-bit rounding grows through this program, or overflows. To compare end to end, use float32."
)
_FLIPPED = (
    "Every step is within its tolerance, but the outputs have drifted further than that. The program rounds to whole "
    "numbers, as a quantised model does, and a value near a half goes either way with the order of a sum."
)


@dataclass(frozen=True)
class Report:
    arrays: dict[str, Array]
    _summary: RunReport

    def to_json(self) -> RunReport:
        return self._summary.copy()

    def chrome_trace(self) -> Json:
        """The timeline, for Perfetto or chrome://tracing."""
        return chrome_trace(self._summary["timeline"])


def _rounded(sharded: ShardedProgram) -> list[Node]:
    """What is rounded to whole numbers, as an activation is when it is quantised. Its last bit can move it by one."""
    return [x for node in sharded.placed if node.op == "round" for x in node.operands if x.form and x in sharded.placed]


def watching(sharded: ShardedProgram) -> ShardedProgram:
    """The same kernels, with every tensor that they or the loader leave in memory as an output.

    What is about to be rounded is stored too. Of a training step, just the loss and the gradients.
    A 16-bit program is watched in every check, so there the weights and their views are not copied out again.
    """
    if sharded.training:
        return replace(
            sharded, outputs=(sharded.outputs[0], *map(sharded.placed.__getitem__, sharded.training.gradients.values()))
        )
    held = {*stored_steps(sharded), *map(sharded.placed.__getitem__, _rounded(sharded))}
    left_out = {node for node in sharded.placed if node.op in ("input", "constant", "state") or node.replaces}
    if sharded.has_halves:
        views: set[Node] = set()
        for node in sharded.placed:
            if node.op == "weight" or (node.form and is_view(node.form) and {*node.operands} <= views):
                views.add(node)
        left_out |= views
    steps = (
        step
        for node, step in sharded.placed.items()
        if step in held and node not in left_out and not step.tensor.is_partial
    )
    whole = (step for step in steps if all(part.block for _, shard in step.tensor.shards for part in shard.cut.parts))
    return replace(sharded, outputs=tuple(dict.fromkeys((*whole, *sharded.outputs))))


class Parameters(dict[Node, Array]):
    """Reads a stored weight only when the reference gets to it."""

    def __init__(self, program: Program, given: Mapping[Node, Array]) -> None:
        super().__init__(given)
        self._stored = program.stored

    def get(self, node: Node, default: Any = None) -> Any:
        read = self._stored.get(node)
        return np.asarray(read(), DTYPES[node.type.dtype]) if read else super().get(node, default)


class Verdict(NamedTuple):
    matches: bool
    outputs: Sequence[Node]
    errors: Sequence[Distance]  # of each output
    drifts: Sequence[Distance]
    suspects: Mapping[Node, Distance]  # in the order in which a fault spreads
    is_by_steps: bool = False
    losses: Losses | None = None


def timed(run: Run, arrays: Mapping[Node, Array]) -> tuple[Outcome, float]:
    start = time.perf_counter()
    return run.execute({node.name: array for node, array in arrays.items()}, timed=True), time.perf_counter() - start


class Check:
    """`start(watch, progress)` builds the program, or with `watch` its `watching` form."""

    def __init__(self, program: Program, sharded: ShardedProgram, start: Callable[[bool, Progress], Run]) -> None:
        self._program, self._sharded, self._start = program, sharded, start
        self._relative = tolerance_of(program.graph)
        self._loads = ExpertLoads(sharded)

    def run(self, given: Mapping[str, Array], prompt: str | None, engine: str, progress: Progress) -> Report:
        graph, model = self._program.graph, self._program.model
        encoded, last = self._encode(prompt, given)
        arrays = bind_inputs(self._program, [], {**given, **encoded} if encoded else given)
        progress(0.0, "Compiling kernels")
        start = time.perf_counter()
        with self._start(self._program.training is not None, stretched(progress, 0, 0.65)) as run:
            compile_seconds = time.perf_counter() - start
            generated, limits = [node for node in self._program.parameters if node not in arrays], index_limits(graph)
            arrays |= {node: self._generated(node, limits) for node in generated}
            progress(0.65, "Running the sharded program")
            (results, events), run_seconds = self._execute(run, arrays, progress)
        progress(0.75, "Running the unsharded reference")
        notes = ["The weights are seeded random numbers."] if self._program.has_random_weights else []
        verdict = self._judge(results, arrays, notes, progress)
        targets = list(dict.fromkeys(step.target for step in self._sharded.steps if step.choice)) or ["llvm"]
        is_asked = model and encoded and not self._program.training
        summary: RunReport = {
            "matches": verdict.matches,
            "comparison": "steps" if verdict.is_by_steps else "outputs",
            "max_error": finite(max((error for error, _ in verdict.errors), default=0.0)),
            "first_difference": _first_difference(verdict.suspects),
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
            "outputs": [
                _output(*each, is_sound=verdict.matches or not verdict.is_by_steps)
                for each in zip(verdict.outputs, results, verdict.errors, verdict.drifts, strict=True)
            ],
            "next_tokens": model.next_tokens(results[0][0, min(last, results[0].shape[1] - 1)])
            if model and is_asked
            else None,
            "notes": notes,
            "timeline": {"label": self._label(run, targets), "events": events},
        }
        summary.update({"losses": verdict.losses} if verdict.losses else {})
        summary.update({"expert_loads": loads} if (loads := self._loads.described()) else {})
        return Report({node.name: result for node, result in zip(verdict.outputs, results, strict=True)}, summary)

    def _generated(self, node: Node, limits: Mapping[Node, int]) -> Array:
        type = self._program.given_type(node)
        whole = node if type == node.type else replace(node, type=type)
        return generate_input(self._program.graph, whole, {whole: limits[node]} if node in limits else {})

    def _execute(self, run: Run, arrays: Mapping[Node, Array], progress: Progress) -> tuple[Outcome, float]:
        outcome, seconds = timed(run, arrays)
        return (outcome, seconds) if seconds > REPEATED_SECONDS else timed(run, arrays)

    def _judge(
        self, results: Sequence[Array], arrays: Mapping[Node, Array], notes: list[str], progress: Progress
    ) -> Verdict:
        outputs = self._program.graph.outputs
        drifts = self._distances(outputs, results, arrays, self._loads.count)
        is_by_steps = self._sharded.has_halves or (_rounded(self._sharded) and not all(each.matches for each in drifts))
        steps = self._steps(results, arrays, notes, progress) if is_by_steps else None
        matches = all(each.matches for each in (steps.values() if steps else drifts))
        errors = [steps[node] for node in outputs] if steps and matches else drifts
        if matches and not all(drift.matches for drift in drifts):
            notes.append(_DRIFTED if self._sharded.has_halves else _FLIPPED)
        suspects = steps or ({} if matches or is_by_steps else self._watched(arrays, notes, progress))
        return Verdict(matches, outputs, errors, drifts, suspects, bool(steps))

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
        count = self._program.training.microbatches if self._program.training else 1
        return {name: np.tile(ids, (count, 1)) for name, ids in encoded.items()}, last

    def _distances(
        self,
        nodes: Sequence[Node],
        results: Sequence[Array],
        given: Mapping[Node, Array],
        watch: Callable[[Node, Array], Array] | None = None,
    ) -> list[Distance]:
        """From a reference that has computed everything by itself."""
        graph = Graph(self._program.graph.nodes, tuple(nodes))
        reference = evaluate_graph(graph, Parameters(self._program, given), watch)
        return [compare(got, expected, self._relative) for got, expected in zip(results, reference, strict=True)]

    def _stored(self, arrays: Mapping[Node, Array], notes: list[str], failure: str) -> dict[Node, Array]:
        """What the kernels leave in memory, from a second run. If that is refused, nothing, and `failure` is noted."""
        try:
            with self._start(True, silent) as run:
                results = run({node.name: array for node, array in arrays.items()})
        except AxiscopeError as error:
            notes.append(f"{failure} {error.message}")
            return {}
        return dict(zip((step.node for step in watching(self._sharded).outputs), results, strict=True))

    def _steps(
        self, results: Sequence[Array], arrays: Mapping[Node, Array], notes: list[str], progress: Progress
    ) -> dict[Node, Distance]:
        """Each stored tensor's distance from what the reference makes of those before it, in program order."""
        progress(0.85, "Comparing each step")
        stored = self._stored(arrays, notes, "Only the outputs were compared, and rounding alone can move them.")
        if not stored:
            return {}
        graph, distances = self._program.graph, {}
        first_run = dict(zip(graph.outputs, results, strict=True))

        def judge(node: Node, expected: Array) -> None:
            distances[node] = compare_rows(first_run.get(node, stored[node]), expected, self._relative)

        follow(graph, Parameters(self._program, arrays), stored, judge)
        return distances

    def _watched(self, arrays: Mapping[Node, Array], notes: list[str], progress: Progress) -> dict[Node, Distance]:
        progress(0.9, "Looking for the first tensor that differs")
        stored = self._stored(arrays, notes, "The first tensor that differs could not be found.")
        if not stored:
            return {}
        distances = self._distances(list(stored), list(stored.values()), arrays)
        if all(each.matches for each in distances):
            notes.append("No tensor differed in a second run, in which no memory was reused.")
        return dict(zip(stored, distances, strict=True))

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


def _first_difference(distances: Mapping[Node, Distance]) -> Difference | None:
    for node, distance in distances.items():
        if not distance.matches:
            line, error = node.span.line if node.span else None, finite(distance.error)
            return {"tensor": node.name, "op": node.op, "line": line, "max_error": error, "tolerance": distance.allowed}
    return None


def _output(node: Node, result: Array, distance: Distance, drift: Distance, is_sound: bool) -> Output:
    """After a wrong step no output counts as matching, however close it has come."""
    return {
        "name": node.name,
        "shape": list(node.type.shape),
        "dtype": node.type.dtype,
        "matches": is_sound and distance.matches,
        "max_error": finite(distance.error),
        "tolerance": distance.allowed,
        "drift": finite(drift.error),
        "preview": [_shown(value) for value in result.flat[:PREVIEW_VALUES]],
        "all_finite": bool(np.isfinite(result).all()),
    }


def finite(error: float) -> float | None:
    return error if math.isfinite(error) else None


def _shown(value: Any) -> str:
    return f"{float(value):.5g}" if value.dtype.name in FLOATS else str(value)
