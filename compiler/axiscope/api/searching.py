"""Searches for a request's best plan, on its mesh or on any mesh of some devices, and reports."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from axiscope.api.planning import Plan, plan
from axiscope.api.request import parse_request
from axiscope.documents.parts import Json
from axiscope.documents.searches import FoundPlan, SearchReport
from axiscope.errors import AxiscopeError
from axiscope.examples import inline_example
from axiscope.ir.mesh import MAX_DEVICES, DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.prediction.cost import unpriced_ops
from axiscope.search.findings import SAME_TIME, Findings, gap
from axiscope.search.meshes import axis_names, mesh_shapes
from axiscope.search.rules import Wording
from axiscope.search.shortening import fold
from axiscope.search.solver import Found, Solver
from axiscope.sharding.annotations import Rules
from axiscope.system.collector import paused_collector
from axiscope.workloads.parallel import SPLIT_CACHE

MAX_SEARCH_SECONDS = 86_400
SOLVING_SHARE = 0.8  # of the time for one plan; the rest is for shortening its rules
TRADING_SECONDS = 4
TRAINING_TRIES = 4  # limits on the forward pass's memory
CORRECTIONS = 3
_BY_FORWARD = (
    "The rules were chosen on the forward pass, from its fastest to its leanest, and each was then planned as a whole "
    "training step. Another plan may train faster."
)


def search(
    request: Mapping[str, Any],
    memory_limit: float | None = None,
    *,
    devices: int | None = None,
    time_limit: float = 60,
    progress: Callable[[SearchReport], None] | None = None,
) -> Json:
    """The request with `shard` filled in, for the least predicted time within `memory_limit` bytes a device.

    Its own rules hold. With `devices`, it chooses the mesh too, and starts with no rules. `progress` is given the
    report so far. A search that stops on time warns, with its optimality gap.
    """
    report = _Search(request, memory_limit, devices, time_limit, progress).run(with_trade_offs=False)
    if report["refusal"]:
        raise AxiscopeError(report["refusal"])
    if report["stopped_on_time"]:
        warnings.warn(report["notes"][-1], stacklevel=2)
    assert report["request"] is not None
    return report["request"]


def find_plans(
    request: Mapping[str, Any],
    memory_limit: float | None = None,
    devices: int | None = None,
    time_limit: float = 60,
    progress: Callable[[SearchReport], None] | None = None,
) -> SearchReport:
    """The report of `search`. With `devices` it also has leaner and slower plans of each mesh, to plot."""
    return _Search(request, memory_limit, devices, time_limit, progress).run(with_trade_offs=devices is not None)


def require(name: str, value: Any, kind: type, most: float, meaning: str) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not 0 < value <= most:  # type: ignore[operator]
        raise AxiscopeError(f"`{name}` is {meaning}.")


class _Search:
    def __init__(
        self,
        request: Mapping[str, Any],
        memory_limit: float | None,
        devices: int | None,
        time_limit: float,
        progress: Callable[[SearchReport], None] | None,
    ) -> None:
        hardware = parse_request(request).profile
        limit = hardware.memory_bytes - hardware.reserve_bytes if memory_limit is None else memory_limit
        require("memory_limit", limit, Real, 1e30, "a positive number of bytes")
        self._limit = float(limit)
        require(
            "time_limit", time_limit, Real, MAX_SEARCH_SECONDS, f"positive, and at most {MAX_SEARCH_SECONDS:,} seconds"
        )
        self._deadline, self._progress = time.monotonic() + float(time_limit), progress
        self._findings = Findings(request, self._limit, chooses_mesh=devices is not None)
        given = inline_example(request) | {"shard": request.get("shard") or {}}  # an example's rules are not the user's
        if devices is not None:
            require("devices", devices, Integral, MAX_DEVICES, f"a whole number from 1 to {MAX_DEVICES}")
            given |= {"mesh": None, "parallel": None, "shard": {}}
        self._given = asked_for = plan(given)
        if training := asked_for.program.training:
            dims, batch = dict(asked_for.program.dimensions), asked_for.program.batch_dimension
            self._given = asked_for.under(
                "forward", dims | ({batch: dims[batch] // training.microbatches} if batch else {})
            )
            self._findings.remarks.append(_BY_FORWARD)
        self._step, self._step_rules = (
            asked_for if training else None,
            asked_for.rules[len(asked_for.partition.usual) :],
        )
        self._findings.unpriced = unpriced_ops(self._given.program.graph)
        self._shapes = mesh_shapes(int(devices), hardware.devices_per_node) if devices else []
        if devices and len(self._given.meshes) > 1:
            raise AxiscopeError("This program has several meshes. Search it on those, without `devices`.")
        partition = self._given.partition
        asked = {} if devices else {node: annotation.placement for node, annotation in partition.annotations.items()}
        self._folding = fold(
            self._given.program, {node: (asked.get(node), at) for node, at in partition.stages.items()}
        )
        self._wording = Wording(self._given.program.graph, self._folding)

    def _meshes(self) -> Iterator[tuple[tuple[DeviceMesh, ...], Rules]]:
        if not self._shapes:
            yield self._given.meshes, self._given.rules[len(self._given.partition.usual) :]
        for shape in self._shapes:
            released = [("*", Placement.parse(",".join("?" * len(shape))))] if self._given.program.annotations else []
            yield (DeviceMesh.create(shape),), released

    @paused_collector()
    def run(self, with_trade_offs: bool) -> SearchReport:
        findings, candidates, searched = self._findings, list(self._meshes()), list[tuple[Solver, Found]]()
        steps = len(candidates) * (3 if with_trade_offs else 1)
        for number, (meshes, rules) in enumerate(candidates):
            if findings.points and time.monotonic() > self._deadline:
                findings.stopped_on_time = True
                findings.bounds.append(searched[0][0].ideal_seconds() if searched else 0.0)
                break
            self._tell(number / steps, f"Searching the mesh {' × '.join(map(str, meshes[0].shape))}")
            solver = Solver(
                self._folding, self._wording, meshes, self._given.partition.usual, rules, self._given.hardware
            )
            solver.consider(self._starts(meshes[0]))
            if self._step:
                self._train(solver, len(candidates) - number)
                continue
            best = findings.best()
            to_beat = best["seconds"] * (1 - SAME_TIME) if best and not with_trade_offs else math.inf
            found = self._add(solver, self._limit, partial(self._share, len(candidates) - number), to_beat)
            findings.stopped_on_time |= found.stopped_on_time
            findings.bounds.append(found.bound)
            searched.append((solver, found))
        for number, (solver, found) in enumerate(searched if with_trade_offs else ()):
            self._tell((len(searched) + 2 * number) / steps, "Trading time for memory")
            self._trade(solver, found, len(searched) - number)
        return self._tell(1, "Done")

    def _tell(self, share: float, stage: str) -> SearchReport:
        report = self._findings.report(share, stage)
        if self._progress:
            self._progress(report)
        return report

    def _share(self, searches_left: int) -> float:
        """A deadline. Early searches are the likelier ones, and get more than an equal share."""
        now = time.monotonic()
        return now + SOLVING_SHARE * (self._deadline - now) / math.sqrt(searches_left)

    def _starts(self, mesh: DeviceMesh) -> Iterator[Rules]:
        """A model's presets, a cache split by its tokens, and on two mesh axes the best plan on one."""
        model = self._given.program.model
        for preset in model.describe(mesh.size, 1, self._given.hardware.devices_per_node)["presets"] if model else ():
            if tuple(size for _, size in preset["mesh"]) == mesh.shape:
                yield [(pattern, Placement.parse(text)) for pattern, text in preset["shard"]]
        if self._given.program.decodes and mesh.rank == 1:
            yield [(pattern, Placement.parse(text)) for pattern, text in SPLIT_CACHE.items()]
        for point in self._findings.points[:1]:
            yield [(pattern, Placement.parse(f"{text}, {text}")) for pattern, text in point["shard"]]

    def _trade(self, solver: Solver, fastest: Found, meshes_left: int) -> None:
        """Points for the plot. They are not the answer, so none is given long."""

        def deadline() -> float:
            return min(self._share(3 * meshes_left), time.monotonic() + TRADING_SECONDS)

        least, most = solver.leanest(deadline()).trial.peak_bytes, fastest.trial.peak_bytes
        # The last few bytes cost much time, and make a poor plan.
        for limit in (1.02 * least, math.sqrt(least * most)):
            if 1.01 * least < limit < 0.95 * most and time.monotonic() < self._deadline:
                self._add(solver, limit, deadline)

    def _train(self, solver: Solver, meshes_left: int) -> None:
        """A gradient lies as its tensor does, so the rules of a forward pass decide a whole step."""

        def deadline() -> float:
            return min(self._share(TRAINING_TRIES * meshes_left), time.monotonic() + TRADING_SECONDS)

        fastest, leanest = solver.fastest(1e30, deadline(), math.inf).trial, solver.leanest(deadline()).trial
        limits = np.geomspace(1.02 * leanest.peak_bytes + 1, fastest.peak_bytes + 1, TRAINING_TRIES)[:-1]
        trials = [solver.fastest(limit, deadline(), math.inf).trial for limit in limits if limit < fastest.peak_bytes]
        tried = [solver.shortened(trial, trial.peak_bytes, self._deadline) for trial in (fastest, *trials, leanest)]
        starts = self._starts(solver.meshes[0]) if self._shapes or not self._step_rules else ()
        for rules in dict.fromkeys(map(tuple, (*tried, *starts))):
            self._findings.add(self._measure(solver, rules))

    def _add(self, solver: Solver, limit: float, deadline: Callable[[], float], to_beat: float = math.inf) -> Found:
        """Search, and measure the answer on the whole program, which may need more memory than the short one."""
        allowed = limit
        for _ in range(CORRECTIONS):
            found = solver.fastest(allowed, deadline(), to_beat)
            trial = found.trial
            if to_beat < math.inf and (trial.peak_bytes > allowed or trial.seconds >= to_beat):
                return found
            point = self._measure(solver, solver.shortened(trial, max(allowed, trial.peak_bytes), self._deadline))
            if point["seconds"] > trial.seconds * (1 + SAME_TIME) or point["peak_bytes"] > max(limit, trial.peak_bytes):
                spelt_out = self._measure(solver, solver.rules(trial.rules))
                point = min(point, spelt_out, key=lambda each: (max(each["peak_bytes"], limit), each["seconds"]))
            if point["peak_bytes"] <= limit or trial.peak_bytes > allowed:
                break
            allowed = trial.peak_bytes - (point["peak_bytes"] - limit)
        left = gap(found.bound, trial.seconds) if point["peak_bytes"] <= limit else 0.0
        self._findings.add({**point, "gap": left, "stopped_on_time": found.stopped_on_time})
        return found

    def _measure(self, solver: Solver, rules: Rules) -> FoundPlan:
        given, mesh = self._step or self._given, solver.meshes[0]
        if self._step:  # the user's rules on gradients and state, which the forward pass knows nothing of
            rules = [*rules, *(rule for rule in self._step_rules if rule not in self._given.rules)]
        planned = Plan(given.program, solver.meshes, [*given.partition.usual, *rules], given.request, given.expansion)
        names, prediction = axis_names(planned.partition, mesh) if self._shapes else mesh.names, planned.prediction
        return {
            "mesh": [list(pair) for pair in zip(names, mesh.shape, strict=True)],
            "shard": [[pattern, str(placement)] for pattern, placement in rules],
            "seconds": prediction.seconds,
            "peak_bytes": prediction.peak_bytes,
            "sent_bytes": int(prediction.sent_bytes.max()),
            "fits": prediction.peak_bytes <= self._limit,
            "gap": 0.0,
            "stopped_on_time": False,
        }
