"""The search of one design space: sample, mutate the fastest, rank by the cost model, and propose the best few."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from axiscope.ir.types import Array
from axiscope.targets.space import DesignSpace, Trace
from axiscope.tuning.funnel import Funnel
from axiscope.tuning.model import hopes

Genes = tuple[int, ...]  # for each knob, the number of its option
SAMPLE = "Sample"
POPULATION = 96
PARENTS = 6
GENERATIONS = 3
RANDOM_SHARE = 4  # one proposal in this many ignores the model
MOST_TRIES = 64  # for each proposal, before the space counts as used up


class Evolution:
    def __init__(self, space: DesignSpace, funnel: Funnel, seed: int) -> None:
        self._space, self._funnel, self._random = space, funnel, random.Random(seed)
        self._sizes = [len(options) for options in space.knobs.values()]
        self._tried: set[Genes] = set()
        self._traces: set[Trace] = set()
        self._times: dict[Genes, float] = {}

    def sample(self) -> Genes:
        return tuple(self._random.randrange(size) for size in self._sizes)

    def candidate(self, genes: Genes) -> Any:
        """The schedule of some decisions, or None if it was seen before or any stage refuses it."""
        if genes in self._tried:
            return None
        self._tried.add(genes)
        decisions = {
            name: options[gene] for (name, options), gene in zip(self._space.knobs.items(), genes, strict=True)
        }
        schedule = self._funnel.attempt(SAMPLE, partial(self._space.schedule, decisions))
        if schedule is None or schedule.trace in self._traces:
            return None
        self._traces.add(schedule.trace)
        passed = (self._funnel.attempt(name, partial(run, schedule)) for name, run in self._space.postprocessors)
        return schedule if all(result is not None for result in passed) else None

    def propose(self, count: int) -> list[tuple[Genes, Trace]]:
        """Fewer than `count` once the space is used up."""
        found: list[tuple[Genes, Trace]] = []

        def take(pool: Sequence[Genes], most: int) -> None:
            for genes in pool:
                if len(found) < most and (schedule := self.candidate(genes)):
                    found.append((genes, schedule.trace))

        if self._times:
            take(self._evolved(), count - count // RANDOM_SHARE)
        take([self.sample() for _ in range(MOST_TRIES * count)], count)
        return found

    def learn(self, genes: Genes, time: float) -> None:
        self._times[genes] = time

    def _evolved(self) -> list[Genes]:
        """Untried candidates, the most promising first."""
        parents, ranked = sorted(self._times, key=self._times.__getitem__)[:PARENTS], []
        known, times = self._places(list(self._times)), np.array(list(self._times.values()))
        pool = dict.fromkeys(self.sample() for _ in range(POPULATION // 2))
        for _ in range(GENERATIONS):
            pool |= dict.fromkeys(self._mutated(self._random.choice(parents)) for _ in range(POPULATION))
            if fresh := [genes for genes in pool if genes not in self._tried]:
                ranked = [fresh[number] for number in np.argsort(hopes(known, times, self._places(fresh)))]
                parents = [*parents[:PARENTS], *ranked[:PARENTS]]
        return ranked

    def _mutated(self, genes: Genes) -> Genes:
        """One or two decisions move to a neighbouring option, or to any."""
        changed = list(genes)
        for knob in self._random.choices(range(len(genes)), k=2):
            near = min(max(changed[knob] + self._random.choice((-1, 1)), 0), self._sizes[knob] - 1)
            changed[knob] = self._random.choice((near, self._random.randrange(self._sizes[knob]), genes[knob]))
        return tuple(changed)

    def _places(self, population: Sequence[Genes]) -> Array:
        return np.asarray(np.array(population) / np.maximum(np.array(self._sizes) - 1, 1))
