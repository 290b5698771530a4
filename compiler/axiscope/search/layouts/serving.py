"""Estimates a step that only goes forward, and chooses its batch. Only the search's order rests on these figures."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from axiscope.search.layouts.cluster import Cluster
from axiscope.search.layouts.degrees import Degrees, all_degrees
from axiscope.search.layouts.options import Candidate, Option, parallel_of, variants
from axiscope.search.layouts.samples import CACHED, DENSE, EXPERTS, FORWARD, PASSING, Sampler, Setting

MOST_SEQUENCES = 1 << 16  # on each copy of the model
PROMPT_TOKENS = 1 << 13  # in one step of `prefill`. More only make the first token later
GUESSES = 8


class Goal(NamedTuple):
    batch: int | None = None  # None if it is to be chosen
    step_seconds: float = math.inf
    prompt_seconds: float = math.inf  # in decoding
    is_latency: bool = False  # the shortest step is wanted, and not the most tokens a second


def _figures(cluster: Cluster, sampler: Sampler, degrees: Degrees, setting: Setting) -> tuple[float, int]:
    """The seconds of a step, and the most sequences that a copy has room for."""
    sample, counts = sampler(setting), cluster.stages(degrees.pp)
    sharers = 1 if cluster.is_decoding else degrees.cp * (degrees.tp if setting.sequence else 1)
    hops = (degrees.pp - 1) * cluster.sending(
        setting.batch * cluster.sequence_bytes / sharers, math.prod(degrees[1:4]), degrees.pp
    )
    held = counts @ sample
    growing = held[:, CACHED] + ((counts > 0) * sample[:, PASSING]).max(axis=1)
    spare = cluster.room - held[:, DENSE.start] - held[:, EXPERTS.start]
    return float(held[:, FORWARD].sum() + hops), int(min((spare / growing).min() * setting.batch, MOST_SEQUENCES))


class Serving:
    """In decoding, `prompts` is the same model in `prefill`."""

    def __init__(
        self, cluster: Cluster, prompts: Cluster | None, goal: Goal, allows: Callable[[Candidate], bool]
    ) -> None:
        self._cluster, self._prompts, self._goal, self._allows = cluster, prompts, goal, allows

    def degrees(self, devices: int) -> list[Degrees]:
        length = (self._prompts or self._cluster).tokens
        return list(all_degrees(self._cluster.model, devices, length, self._goal.batch))

    def options(self, devices: int) -> Iterator[Option]:
        """Their cost is the seconds for each sequence, or else those of a step."""
        cluster = self._cluster
        for degrees in self.degrees(devices):
            for variant in variants(degrees, cluster.model.heads)[: 1 if cluster.is_decoding else None]:
                for batch in self._batches(degrees):
                    setting = Setting(degrees.group, batch, *variant)
                    if not self._allows(self._candidate(degrees, setting)) or self._is_late(degrees, is_bound=True):
                        continue
                    if found := self._best(cluster.bound, degrees, setting):
                        yield Option(found[0], partial(self._measured, degrees, found[1]))

    def _batches(self, degrees: Degrees) -> list[int]:
        """Of one copy. Decoding begins at 1, and then takes all that it can."""
        if self._goal.batch:
            return [self._goal.batch // degrees.copies]
        most = 1 if self._goal.is_latency or self._cluster.is_decoding else PROMPT_TOKENS // self._cluster.tokens
        return [1 << power for power in range(max(most, 1).bit_length())]

    def _is_late(self, degrees: Degrees, is_bound: bool) -> bool:
        if not self._prompts or self._goal.prompt_seconds == math.inf:
            return False
        sampler = self._prompts.bound if is_bound else self._prompts.measure
        return _figures(self._prompts, sampler, degrees, Setting(degrees.group, 1))[0] > self._goal.prompt_seconds

    def _measured(self, degrees: Degrees, setting: Setting) -> Iterator[Option]:
        cluster, tile = self._cluster, self._cluster.hardware.tile_size
        if self._is_late(degrees, is_bound=False) or not (found := self._best(cluster.measure, degrees, setting)):
            return
        cost, setting = found
        yield Option(cost, candidate=self._candidate(degrees, setting))
        if (
            cluster.is_decoding and setting.batch > tile and setting.batch % tile
        ):  # a last tile may cost more than it gives
            setting = setting._replace(batch=setting.batch // tile * tile)
            seconds = _figures(cluster, cluster.measure, degrees, setting)[0]
            yield Option(self._cost(degrees, setting, seconds), candidate=self._candidate(degrees, setting))

    def _best(self, sampler: Sampler, degrees: Degrees, setting: Setting) -> tuple[float, Setting] | None:
        """The largest batch within the memory and the time, by guesses along the line between those that were tried."""
        limit, is_free = self._goal.step_seconds, self._cluster.is_decoding and not self._goal.is_latency
        good, bad, times, batch = 0, MOST_SEQUENCES + 1, {0: 0.0}, setting.batch
        for _ in range(GUESSES if is_free else 1):
            times[batch], most = _figures(self._cluster, sampler, degrees, setting._replace(batch=batch))
            good, bad = (batch, bad) if batch <= most and times[batch] <= limit else (good, min(bad, batch))
            if good + 1 >= (bad := min(bad, most + 1)):
                break
            batch = bad
            if max(times.values()) > limit:
                near, far = sorted(times, key=lambda each: (not each, abs(times[each] - limit)))[:2]
                slope = (times[far] - times[near]) / (far - near)
                ahead = (limit - times[near]) / slope if slope > 0 else (good + bad) / 2 - near
                batch = int(near + ahead * (1 if good else len(times) / 2))  # until one is fast enough, ever bolder
            if batch - good < good // 100 or bad - good < good // 100:
                break
            batch = min(max(batch, good + 1), bad - 1)
        setting = setting._replace(batch=good)
        return (self._cost(degrees, setting, times[good]), setting) if good else None

    def _cost(self, degrees: Degrees, setting: Setting, seconds: float) -> float:
        return seconds if self._goal.is_latency else seconds / (setting.batch * degrees.copies)

    def _candidate(self, degrees: Degrees, setting: Setting) -> Candidate:
        return Candidate(parallel_of(degrees, setting), {}, setting.batch * degrees.copies)
