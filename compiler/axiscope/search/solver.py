"""Searches one mesh. The integer program proposes, and the planner has the last word on time and memory."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.passes.fusion import result_of
from axiscope.prediction.cost import Prediction
from axiscope.search.formulation import Formulation
from axiscope.search.integer_program import Goal
from axiscope.search.kernels import Kernels
from axiscope.search.options import Options, Turn
from axiscope.search.rules import Groups, Wording
from axiscope.search.shortening import Folding
from axiscope.sharding.annotations import Rules, glob_matches
from axiscope.sharding.partition import Partition, Partitioner
from axiscope.sharding.volume import fullest

MOST_PAIRS = 150_000  # with more, mesh axes are solved one at a time
SMALL = 3000  # variables; with fewer, a small program gets more rounds
EXACT, CLOSE = 1e-7, 1e-2  # the gaps at which a small and a large program stop
TIE_BREAK = 1e-6
MOST_PATIENCE = 200  # rounds of ruling out one plan at a time, which only a tiny program gets
ROUNDS = 20  # after those


class Trial(NamedTuple):
    """Rules to follow the user's, as planned on the short program."""

    rules: Groups
    partition: Partition
    seconds: float
    peak_bytes: int


class Found(NamedTuple):
    trial: Trial
    bound: float  # no plan is better
    stopped_on_time: bool


class Solver:
    def __init__(
        self,
        folding: Folding,
        wording: Wording,
        meshes: tuple[DeviceMesh, ...],
        usual: Rules,
        rules: Rules,
        hardware: Hardware,
    ) -> None:
        """The `usual` rules are those of a request's `parallel`, and come before the user's."""
        self._usual = [rule for rule in usual if _applies(folding.program, rule[0])]
        self._folding, self._wording, self._rules, self._hardware = folding, wording, rules, hardware
        self.meshes, self._partitioner = meshes, Partitioner(folding.program, meshes, folding.count, self._usual)
        self._given = self._try([])
        self._known, self._kernels = [self._given], Kernels(self._given.partition.program, folding.program.stored)
        self._whole: Formulation | None = None
        nodes, rank = folding.members, sum(size > 1 for size in meshes[0].shape)
        pairs = sum((1 + len(node.operands)) * (1 + node.type.rank) ** (2 * rank) for node in nodes)
        self._is_solved_whole = rank < 2 or pairs <= MOST_PAIRS
        self._turns = list(range(meshes[0].rank))[::-1] * (2 - self._is_solved_whole) if rank > 1 else []

    def rules(self, groups: Groups) -> Rules:
        """The user's, and then these. Of rules with one pattern only the last counts."""
        last_first: dict[str, Placement] = {}
        for pattern, placement in reversed([*self._rules, *(rule for group in groups for rule in group)]):
            last_first.setdefault(pattern, placement)
        return list(reversed(last_first.items()))

    def _try(self, groups: Groups) -> Trial:
        count, rules = self._folding.count, self.rules(groups)
        own = (rule for rule in rules if _applies(self._folding.program, rule[0]))
        partition = self._partitioner.partition([*self._usual, *own])
        program = partition.program
        prediction = Prediction(program, self._folding.program.stored, self._hardware)
        seconds = prediction.seconds + sum(
            (count[result_of(event.item).node] - 1) * (event.seconds if event.work else event.exposed)
            for event in prediction.timeline.events
        )
        graph = self._folding.program.graph
        weights, constants, inputs, outputs = (
            sum((count[node] - 1) * fullest(program.placed[node].tensor)[0] for node in nodes)
            for nodes in (
                graph.with_role("weight"),
                graph.with_role("constant"),
                graph.with_role("input"),
                graph.outputs,
            )
        )
        dropped = weights + constants + inputs + outputs
        return Trial(groups, partition, seconds, prediction.peak_bytes + dropped)

    def _try_if_allowed(self, groups: Groups) -> Trial | None:
        """None if the rules do not plan, or would undo one of the user's."""
        try:
            trial = self._try(groups)
        except AxiscopeError:
            return None
        for node, annotation in self._given.partition.annotations.items():
            pairs = zip(annotation.placement.entries, trial.partition.annotations[node].placement.entries, strict=True)
            if any(asked not in ("?", entry) for asked, entry in pairs):
                return None
        return trial

    def consider(self, starts: Iterable[Rules]) -> None:
        """Known plans. No answer is worse than they are, and they narrow the search."""
        self._known += filter(None, (self._try_if_allowed([[rule] for rule in rules]) for rules in starts))

    def fastest(self, limit: float, deadline: float, to_beat: float = math.inf) -> Found:
        """If nothing fits, it gives the plan that needs the least memory."""
        found = self._search(limit, deadline, to_beat)
        found = found._replace(bound=max(found.bound, self.ideal_seconds()))
        if found.trial.peak_bytes > limit and to_beat == math.inf:
            lean = self.leanest(deadline)
            is_fit = lean.trial.peak_bytes <= limit
            return Found(lean.trial, found.bound, lean.stopped_on_time or (is_fit and found.stopped_on_time))
        return found

    def ideal_seconds(self) -> float:
        """If every op were shared evenly, and nothing sent."""
        prediction = Prediction(self._given.partition.program, self._folding.program.stored, self._hardware)
        kernels = ((result_of(event.item), event.seconds) for event in prediction.timeline.events if event.work)
        return sum(self._folding.count[step.node] * seconds / step.tensor.mesh.size for step, seconds in kernels)

    def leanest(self, deadline: float) -> Found:
        return self._search(None, deadline, math.inf)

    def _best(self, limit: float | None) -> Trial:
        return min(self._known, key=lambda trial: (max(trial.peak_bytes, limit or 0), trial.seconds))

    def _search(self, limit: float | None, deadline: float, to_beat: float) -> Found:
        """The least time within `limit`, or with none the least memory. What a solution of the whole leaves open is
        improved one mesh axis at a time.
        """
        bound = 0.0
        if self._is_solved_whole and time.monotonic() < deadline:
            found = self._solve(None, limit, deadline, to_beat)
            best, bound = found.trial, found.bound
            reached = min(best.seconds if best.peak_bytes <= limit else math.inf, to_beat) if limit else best.peak_bytes
            if found.stopped_on_time or bound >= reached * (1 - 2 * CLOSE):
                return found
        for position in self._turns:
            if time.monotonic() < deadline:
                only = position, self._best(limit).partition
                if self._solve(only, limit, deadline, math.inf).trial.peak_bytes > (limit or math.inf):
                    self._solve(only, None, deadline, math.inf)
        return Found(self._best(limit), bound, time.monotonic() >= deadline)

    def _formulate(self, only: Turn) -> Formulation:
        options = Options(self._partitioner, [trial.partition for trial in self._known], only)
        model = Formulation(self._folding, self._kernels, options, self._hardware, max(self._best(None).peak_bytes, 1))
        self._whole = self._whole if only else model
        return model

    def _solve(self, only: Turn, limit: float | None, deadline: float, to_beat: float) -> Found:
        model, seconds = (None if only else self._whole) or self._formulate(only), self._best(limit).seconds or 1
        size, unit = len(model.program), model.memory_unit
        gap, patience = (EXACT, min(2 * (SMALL // size) ** 2 + 1, MOST_PATIENCE)) if model.is_small else (CLOSE, 1)
        # Most choices do not move the peak. Time settles those, or the planner would disagree with nearly all.
        per_byte, per_second = (0, 1) if limit else (1, TIE_BREAK * unit / seconds)

        def price(trial: Trial) -> float:
            fits = limit is None or trial.peak_bytes <= limit
            return per_second * trial.seconds + per_byte * trial.peak_bytes if fits else math.inf

        bound, allowed = 0.0, limit or math.inf
        for turn in range(patience + ROUNDS):
            is_peak = np.arange(len(model.program)) == model.peak
            costs = per_second * model.seconds + per_byte * model.memory_unit * is_peak
            most = np.where(is_peak, allowed / model.memory_unit * (1 + 1e-9), math.inf)
            goal = Goal(seconds if limit else unit, min(price(self._best(limit)), to_beat), gap, deadline)
            solution = model.program.solve(costs, most, goal)
            if allowed == (limit or math.inf):
                bound = max(bound, solution.bound)
            if solution.values is None:
                break
            trial = self._try(self._wording.rules(model.placements(solution.values)))
            self._known.append(trial)
            if not solution.is_in_time or price(trial) <= costs @ solution.values * (1 + gap):
                break
            if model.has_loops_of(trial.partition):
                model.learn(solution.values, trial.partition)
            else:
                model = self._formulate(only)
            # The program counts a little less memory than the planner. In the end, make room for that.
            if limit and trial.peak_bytes > limit and turn >= patience:
                allowed -= trial.peak_bytes - limit
        return Found(self._best(limit), float(min(bound, price(self._best(limit)))), not solution.is_in_time)

    def shortened(self, trial: Trial, limit: float, deadline: float) -> Rules:
        """Fewer rules for a plan that is as fast, and still within `limit`."""

        def is_as_good(groups: Groups) -> bool:
            other = self._try_if_allowed(groups) if time.monotonic() < deadline else None
            if other is None or other.seconds > trial.seconds * (1 + 1e-12) or other.peak_bytes > limit:
                return False
            # Where the kept layers come out unlike each other, they say nothing of those that were dropped.
            tensors = other.partition.tensors
            return all(tensors[node] == tensors[family] for node, family in self._folding.family.items())

        return self.rules(self._wording.shortened(trial.rules, is_as_good))


def _applies(program: Program, pattern: str) -> bool:
    """A rule may name only tensors of a layer that was dropped."""
    names = (name for node in program.graph.nodes for name in (node.name, *node.aliases))
    return pattern in program.graph.by_name or any(glob_matches(pattern, name) for name in names)
