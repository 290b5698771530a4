"""Takes the most promising option again and again, until no other can beat the layouts that have been planned."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator

from axiscope.search.layouts.options import Candidate, Option

KINDS = 8  # of layout that a search looks for
DOUBT = 0.015  # an estimate may be too slow by about this share
NEAR_ENOUGH = 1.15  # a runner-up that is at hand is taken, unless one might be this much faster
MOST_MISSES = 2  # plans that did not fit, and that others may make up for
FIRST_SAMPLES = 10  # after which the best so far is planned, so that there is something to show


def rank(
    options: Iterable[Option],
    plan: Callable[[Candidate], float | None],
    samples: Callable[[], int],
    most_plans: int,
) -> Iterator[float]:
    """`plan` gives a candidate's true cost, or None if it fails a limit. After each, this yields the share done."""
    groups, candidates, doubts = list[Option](), list[Option](), list[Option]()
    best, plans, rivals, misses, is_early = math.inf, 0, 0, 0, True
    kinds: dict[tuple[int | bool, ...], float] = {}

    def push(more: Iterable[Option]) -> None:
        for each in more:
            heapq.heappush(candidates if each.candidate else groups, each)

    def takes_group() -> bool:
        if not (groups and candidates):
            return bool(groups)
        if samples() >= FIRST_SAMPLES and not plans:
            return False
        return groups[0].cost * (1 if groups[0].cost * (1 - DOUBT) < best else NEAR_ENOUGH) < candidates[0].cost

    push(options)
    while (groups or candidates or doubts) and plans < most_plans * (1 if kinds else 2) + min(misses, MOST_MISSES):
        is_early = is_early and not plans and bool(groups or candidates)
        while doubts and not is_early:
            push([doubts.pop()])
        option = heapq.heappop(groups if takes_group() else candidates)
        if option.is_doubtful and is_early:  # the first row should not have to wait
            doubts.append(option)
            continue
        may_win = option.cost * (1 - DOUBT) < best
        if not may_win and sum(cost < NEAR_ENOUGH * option.cost for cost in kinds.values()) >= KINDS:
            return
        is_rival = option.candidate and kinds.get(option.candidate.kin, math.inf) < NEAR_ENOUGH * option.cost
        # Near ties must leave some of the plans for other kinds, but a clear gain is always taken.
        if is_rival and (not may_win or (rivals >= most_plans - KINDS and option.cost * (1 + DOUBT) > best)):
            continue
        if option.is_doubtful and (not may_win or misses >= most_plans - KINDS):
            continue
        if option.refine:
            push(option.refine())
        elif candidate := option.candidate:
            plans, rivals = plans + 1, rivals + bool(is_rival)
            if (cost := plan(candidate)) is None:
                misses += 1
            else:
                kinds[candidate.kin], best = min(kinds.get(candidate.kin, math.inf), cost), min(best, cost)
            yield max(plans / most_plans, len(kinds) / (KINDS + 1))
