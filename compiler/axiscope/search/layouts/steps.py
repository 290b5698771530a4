"""Estimates a training step from the costs of its parts. Only the search's order rests on these figures."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from axiscope.documents.parallel import Schedule
from axiscope.ir.types import Array
from axiscope.passes.schedules import Kind, in_one_order
from axiscope.search.layouts.cluster import Cluster
from axiscope.search.layouts.degrees import Degrees
from axiscope.search.layouts.samples import BACKWARD, FORWARD, LATE, PASSING, SAVED, SAVED_LATE, SCRATCH, Setting
from axiscope.search.layouts.sharing import Sharings

_KINDS: tuple[Kind, ...] = ("forward", "backward", "weights")
ROUNDS = 3  # of microbatches, one for each stage, after which a pipeline is in its stride


class Pipeline(NamedTuple):
    schedule: Schedule
    chunks: int  # on each stage
    microbatches: int


class Step:
    """`counts` says how many of each part of the model every stage has. Results have an entry for each way to share."""

    def __init__(self, cluster: Cluster, degrees: Degrees, setting: Setting, sample: Array, shared: Sharings) -> None:
        self._cluster, self._stages, self._sample, self._shared = cluster, degrees.pp, sample, shared
        size = setting.batch * cluster.sequence_bytes / degrees.cp / (degrees.tp if setting.sequence else 1)
        self._hop = cluster.sending(size, math.prod(degrees[1:4]), degrees.pp)
        self._moving = np.stack([shared.gathering, shared.gathering + shared.scattering])
        # Weights move beside other parts' work, so only the last reduction of a run of layers is sure to be left over.
        self._left = np.minimum(shared.scattering, sample[:, BACKWARD])[:, 1:-1].min(axis=1)
        self.doubt = shared.gathered.max(axis=1)  # the bytes by which a peak may be too high
        self._chunks: dict[int, Array] = {}

    def _passes(self, counts: Array, chunks: int = 1) -> Array:
        """The seconds of a microbatch's forward and backward pass, by way and by row of `counts`."""
        computing = np.repeat((counts @ self._sample[:, [FORWARD, BACKWARD]]).T[:, None], len(self._left), axis=1)
        computing[1] += chunks * self._left[:, None]
        return np.asarray(np.maximum(computing, self._moving @ counts.T))

    def peaks(self, pipeline: Pipeline, counts: Array) -> Array:
        (schedule, chunks, count), stages, sample = pipeline, self._stages, self._sample
        later = np.arange(stages)[::-1]
        ahead = (2 * later + (chunks - 1) * stages + 1) / chunks if chunks > 1 else later + 1
        flying = np.full(stages, count) if schedule == "gpipe" else np.minimum(ahead, count)
        saved = counts @ sample[:, SAVED] * flying
        saved[-1] -= (
            sample[-1, SAVED] * (flying[-1] - 1) * (chunks > 1)
        )  # the last chunk's backward pass follows at once
        if schedule == "zero_bubble":
            late = counts @ sample[:, SAVED_LATE]
            saved += late * np.minimum(later[::-1], count - flying) + np.maximum(late - counts @ sample[:, SAVED], 0)
        passing = ((counts > 0) * (sample[:, PASSING] + self._shared.gathered)[:, None]).max(axis=2)
        passing += ((self._shared.gathered == 0) * sample[:, SCRATCH]) @ (counts > 0).T
        return np.asarray((self._shared.held @ counts.T + saved + passing).max(axis=1))

    def least_seconds(self, pipeline: Pipeline, counts: Array) -> Array:
        """If no stage ever waited once the pipeline is full."""
        schedule, chunks, count = pipeline
        both = self._passes(counts, chunks).sum(axis=0)
        slowest = both.max(axis=1)
        filling = (both.sum(axis=1) - slowest) / chunks + 2 * (self._stages - 1) * self._hop
        if schedule == "zero_bubble":
            filling -= (self._stages - 1) * (counts @ self._sample[:, LATE]).mean() * 2
        return np.asarray(count * slowest + np.maximum(filling, 0) + self._closing(counts, chunks))

    def _closing(self, counts: Array, chunks: int) -> Array:
        """The first stage ends last. Its gradients are reduced beside its last backward pass, as far as that goes."""
        first, shared = counts[0], self._shared
        reducing = shared.reducing @ first
        unhidden = np.maximum(reducing - self._sample[:, BACKWARD] @ first / chunks, shared.reducing[:, 0])
        return np.asarray(unhidden + shared.closing @ first)

    def played(self, way: int, pipeline: Pipeline) -> tuple[float, float]:
        """The seconds and the peak, with the stages that a plan would have, and with every wait of the schedule."""
        (schedule, chunks, count), stages = pipeline, self._stages
        if chunks not in self._chunks:
            self._chunks[chunks] = self._cluster.chunks(self._sample, stages * chunks)
        runs = self._chunks[chunks]
        forward, backward = self._passes(runs)[:, way]
        late = runs @ self._sample[:, LATE] * (schedule == "zero_bubble")
        times = np.concatenate([forward, backward - late, late]).tolist()

        def seconds(microbatches: int) -> float:
            clocks, ends = [0.0] * stages, list[float]()
            for stage, time, before in _turns(schedule, stages, chunks, microbatches):
                start = max(clocks[stage], ends[before] + self._hop) if before >= 0 else clocks[stage]
                clocks[stage] = start + times[time]
                ends.append(clocks[stage])
            return max(clocks)

        whole = seconds(few := min(count, ROUNDS * stages))
        whole += (whole - seconds(few - stages)) * (count - few) / stages if count > few else 0
        counts = runs.reshape(chunks, stages, -1).sum(axis=0)
        return whole + float(self._closing(counts, chunks)[way]), float(self.peaks(pipeline, counts)[way])


@lru_cache(maxsize=64)
def _turns(schedule: Schedule, stages: int, chunks: int, microbatches: int) -> list[tuple[int, int, int]]:
    """Each with its stage, its place among the times, and the turn of another stage that it waits for or else -1."""
    runs = stages * chunks
    turns = in_one_order(schedule, stages, runs, microbatches, {(kind, at) for kind in _KINDS for at in range(runs)})
    numbers, steps = {tuple(turn): number for number, turn in enumerate(turns)}, {"forward": -1, "backward": 1}
    return [
        (
            chunk % stages,
            _KINDS.index(kind) * runs + chunk,
            numbers.get((kind, chunk + steps.get(kind, runs), each), -1),
        )
        for kind, chunk, each in turns
    ]
