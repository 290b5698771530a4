"""The layouts of a training step, from its degrees down to each one's microbatches, ZeRO stage and schedule."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from axiscope.documents.workloads import MAX_MICROBATCHES, MAX_PASSES
from axiscope.ir.types import Array
from axiscope.search.layouts.cluster import Cluster
from axiscope.search.layouts.degrees import Degrees, all_degrees, divisors
from axiscope.search.layouts.options import Candidate, Option, parallel_of, variants
from axiscope.search.layouts.samples import (
    BACKWARD,
    DENSE,
    EXPERTS,
    FORWARD,
    RECOMPUTE,
    SAVED,
    Setting,
)
from axiscope.search.layouts.sharing import Sharings, sharings_of
from axiscope.search.layouts.steps import Pipeline, Step

CHUNKS = (2, 3, 4, 5, 6, 8)
SPARE = 1.01  # an estimate of memory may be too high by about this much


class Training:
    """`allows` says whether a candidate may be offered."""

    def __init__(self, cluster: Cluster, batch: int, allows: Callable[[Candidate], bool]) -> None:
        self._cluster, self._batch, self._allows = cluster, batch, allows
        self._sharings: dict[tuple[Degrees, bytes], Sharings] = {}

    def degrees(self, devices: int) -> list[Degrees]:
        return list(all_degrees(self._cluster.model, devices, self._cluster.tokens, self._batch))

    def options(self, devices: int) -> Iterator[Option]:
        """Their cost is the seconds for each sequence."""
        heads = self._cluster.model.heads
        for degrees in self.degrees(devices):
            each = self._batch // degrees.copies
            settings = [Setting(degrees.group, each, *variant) for variant in variants(degrees, heads)]
            if self._least_bytes(degrees, settings[-1]._replace(batch=1, recompute="full")) <= self._cluster.room:
                seconds = min(self._least_seconds(degrees, setting, each) for setting in settings)
                yield Option(seconds, partial(self._settings, degrees, settings))

    def _least_seconds(self, degrees: Degrees, setting: Setting, microbatches: int) -> float:
        """If all of a copy's sequences were as efficient as this batch, and there were so many microbatches."""
        sample, stages = self._cluster.bound(setting), degrees.pp
        work = float(self._cluster.stages(1)[0] @ (sample[:, FORWARD] + sample[:, BACKWARD]))
        work /= degrees.copies * setting.batch * stages
        return work * (1 + (stages - 1) / microbatches / CHUNKS[-1])

    def _least_bytes(self, degrees: Degrees, setting: Setting) -> float:
        sample = self._cluster.bound(setting)
        totals, (from_copies, from_cp, _) = self._cluster.stages(1)[0] @ sample, degrees.expert_shares
        state = totals[DENSE][:3].sum() + totals[EXPERTS][:3].sum() * from_copies * from_cp
        in_flight = min(degrees.pp, self._batch // degrees.copies // setting.batch)
        return float((state / degrees.copies / degrees.cp + totals[SAVED] * in_flight) / degrees.pp)

    def _settings(self, degrees: Degrees, settings: list[Setting]) -> Iterator[Option]:
        each = self._batch // degrees.copies
        for count in divisors(each):
            if count <= min(MAX_MICROBATCHES, MAX_PASSES // degrees.pp):
                for setting in (
                    one._replace(batch=each // count, recompute=how) for one in settings for how in RECOMPUTE
                ):
                    if self._least_bytes(degrees, setting) <= self._cluster.room:
                        seconds = self._least_seconds(degrees, setting, count)
                        yield Option(seconds, partial(self._bounded, degrees, setting))

    def _bounded(self, degrees: Degrees, setting: Setting, last: Array | None = None) -> Iterator[Option]:
        """A setting is planned only once it leads with the closest bound that there is."""
        cluster = self._cluster
        if cluster.closest(setting) is last:
            cluster.measure(cluster.base(setting))
        if (bound := cluster.closest(setting)) is last:
            yield from self._candidates(degrees, setting, cluster.measure(setting))
        elif best := next(self._candidates(degrees, setting, bound), None):
            yield Option(best.cost, partial(self._bounded, degrees, setting, bound))

    def _candidates(self, degrees: Degrees, setting: Setting, sample: Array) -> Iterator[Option]:
        """Those that may fit, the fastest first."""
        if (key := (degrees, sample[:, DENSE.start :: 4].tobytes())) not in self._sharings:
            self._sharings[key] = sharings_of(self._cluster, degrees, sample)
        shared, found = self._sharings[key], list[tuple[float, bool, int, Pipeline]]()
        step = Step(self._cluster, degrees, setting, sample, shared)
        for pipeline in self._pipelines(degrees.pp, self._batch // degrees.copies // setting.batch):
            counts = self._cluster.stages(degrees.pp, pipeline.chunks)
            excess = step.peaks(pipeline, counts) - SPARE * self._cluster.room
            if len(fitting := np.flatnonzero(excess <= step.doubt)):
                seconds = step.least_seconds(pipeline, counts)
                found += ((float(seconds[way]), bool(excess[way] > 0), int(way), pipeline) for way in fitting)
        for least, is_doubtful, way, pipeline in sorted(found):
            (fsdp, zero), (schedule, chunks, count) = shared.ways[way], pipeline
            parallel = parallel_of(degrees, setting, fsdp) | ({"zero": zero} if zero else {})
            parallel |= {"schedule": schedule} if schedule != "1f1b" else {}
            parallel |= {"chunks": chunks} if chunks > 1 else {}
            candidate = Candidate(parallel, {"microbatches": count, "recompute": setting.recompute}, self._batch)
            if self._allows(candidate):
                closer = partial(self._played, step, way, pipeline, candidate) if degrees.pp > 1 else None
                yield Option(least / self._batch, closer, candidate, is_doubtful)

    def _played(self, step: Step, way: int, pipeline: Pipeline, candidate: Candidate) -> Iterator[Option]:
        seconds, peak = step.played(way, pipeline)
        if (excess := peak - SPARE * self._cluster.room) <= step.doubt[way]:
            yield Option(seconds / self._batch, None, candidate, excess > 0)

    def _pipelines(self, stages: int, count: int) -> Iterator[Pipeline]:
        yield Pipeline("1f1b", 1, count)
        if stages > 1:
            yield from (Pipeline("zero_bubble", 1, count), Pipeline("gpipe", 1, count))
            most = min(self._cluster.model.layers, MAX_PASSES // count) // stages
            yield from (Pipeline("interleaved", each, count) for each in CHUNKS if each <= most and not count % stages)
