"""Checks a training step: its loss and every gradient, and then the loss that its update leads to."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from axiscope.documents.runs import Losses
from axiscope.documents.workloads import DEFAULT_STEPS, MAX_STEPS
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Node, Program
from axiscope.ir.types import Array, working_dtype
from axiscope.ops.reference.steps import Steps
from axiscope.runtime.checking import Check, Verdict, finite, timed
from axiscope.runtime.checking_generation import GenerationCheck
from axiscope.runtime.engine import Outcome, Progress, Run
from axiscope.runtime.tolerances import Distance, compare
from axiscope.sharding.legalize import ShardedProgram

LEAST_SHARE = 0.01  # a gradient whose terms cancel is measured by this much of the largest one
NOISE_MARGIN = 4
LEAST_LOSS_TOLERANCE = 2e-3  # AdamW turns the rounding error of a gradient near zero into a whole step

Start = Callable[[bool, Progress], Run]


def check_of(program: Program, sharded: ShardedProgram, start: Start, steps: int | None) -> Check:
    """In training, `steps` are all on the same batch. In decoding, each makes a token."""
    learns = program.training is not None and any(node.op == "adamw" for node in program.graph.nodes)
    if steps is not None and (type(steps) is not int or not 1 <= steps <= MAX_STEPS):
        raise AxiscopeError(f"`steps` is a whole number from 1 to {MAX_STEPS:,}.")
    if program.decodes:
        return GenerationCheck(program, sharded, start, steps)
    if (steps or 1) > 1 and not learns:
        raise AxiscopeError("Several `steps` go with the workload `train` and an optimizer, or with `decode`.")
    if program.training is None:
        return Check(program, sharded, start)
    return _TrainingCheck(program, sharded, start, steps or (DEFAULT_STEPS if learns else 1))


class _TrainingCheck(Check):
    def __init__(self, program: Program, sharded: ShardedProgram, start: Start, steps: int) -> None:
        super().__init__(program, sharded, start)
        self._count, self._losses = steps, list[float]()

    def _execute(self, run: Run, arrays: Mapping[Node, Array], progress: Progress) -> tuple[Outcome, float]:
        """The results of the first step, and the times of the last."""
        first = last = timed(run, arrays)
        self._losses = [float(first[0].outputs[0])]
        for step in range(1, self._count):
            progress(0.65 + 0.1 * step / self._count, f"Step {step + 1} of {self._count}")
            last = timed(run, arrays)
            self._losses.append(float(last[0].outputs[0]))
        return Outcome(first[0].outputs, last[0].events), last[1]

    def _judge(
        self, results: Sequence[Array], arrays: Mapping[Node, Array], notes: list[str], progress: Progress
    ) -> Verdict:
        assert self._program.training is not None
        outputs = loss, *gradients = [self._program.graph.outputs[0], *self._program.training.gradients.values()]
        reference = Steps(self._program, arrays)
        expected = reference.gradients(self._loads.count)
        shaken = reference.gradients(_shaking()) if self._sharded.has_halves else expected
        floor = LEAST_SHARE * max(_magnitude(expected[node]) for node in gradients)
        distances: dict[Node, Distance] = {}
        for node, result in zip(outputs, results, strict=True):
            error, usual = compare(result, expected[node], self._relative)
            allowed = usual if node is loss else self._relative * (_magnitude(expected[node]) + floor)
            distances[node] = Distance(error, max(allowed, NOISE_MARGIN * _magnitude(shaken[node] - expected[node])))
        errors, losses = list(distances.values()), [float(expected[loss])]
        suspects = {node: distances[node] for node in self._program.graph.nodes if node in distances}
        if self._count > 1:
            progress(0.9, "Checking the update")
            reference.learn(expected)
            losses.append(reference.loss())
            after = compare(np.array(self._losses[1]), np.array(losses[1]), max(self._relative, LEAST_LOSS_TOLERANCE))
            if not after.matches and all(each.matches for each in errors):
                suspects[loss] = after
                notes.append("The first step's gradients match, but the loss after its update does not.")
        curve: Losses = {"measured": list(map(finite, self._losses)), "reference": list(map(finite, losses))}
        matches = all(each.matches for each in suspects.values())
        return Verdict(matches, outputs, errors, errors, suspects, losses=curve)


def _magnitude(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _shaking() -> Callable[[Node, Array], Array]:
    """Rounds some 16-bit values the other way, which shows how far rounding alone can move each gradient."""
    random = np.random.default_rng(0)

    def shake(node: Node, value: Array) -> Array:
        if not node.form or node.type.dtype == working_dtype(node.type.dtype):
            return value
        spacing = 2.0 ** (-7 if node.type.dtype == "bfloat16" else -10)
        with np.errstate(all="ignore"):
            return np.asarray(value * (1 + spacing * random.uniform(-0.75, 0.75, value.shape))).astype(value.dtype)

    return shake
