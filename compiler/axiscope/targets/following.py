"""Chooses a memory for each op that was given none, so that few bytes cross between memories.

A value costs its bytes once for each further memory that reads it. With the host and one accelerator the cheapest
choice is a minimum cut, and is exact. With more, each memory in turn takes whatever lowers the cost.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axiscope.ir.graph import Node
from axiscope.targets.target import Target

ROUNDS = 2
_STAYS, _MOVES = 0, 1  # the source and the sink


class Value(NamedTuple):
    bytes: int
    holders: tuple[Node | None, ...]  # its op and its readers; None is the caller, on the host


def follow(
    values: Sequence[Value], start: Mapping[Node | None, Target], may_move: Callable[[Node, Target], bool]
) -> dict[Node | None, Target]:
    memories, chosen = list(dict.fromkeys(start.values())), dict(start)
    for memory in memories * ROUNDS:
        free = [node for node, at in chosen.items() if node and at != memory and may_move(node, memory)]
        chosen |= dict.fromkeys(_movers(values, chosen, memory, free) if free else (), memory)
    return chosen


def _movers(values: Sequence[Value], at: Mapping[Node | None, Target], memory: Target, free: list[Node]) -> list[Node]:
    """The fewest of `free` whose move to `memory` saves the most."""
    from scipy.sparse import csgraph, csr_array  # slow to import, and most plans have one memory

    vertex: dict[Node | None, int] = {node: number for number, node in enumerate(free, 2)}
    count, edges = len(free) + 2, [(_STAYS, _MOVES, 0)]
    scale = sum(value.bytes * len(value.holders) for value in values) // 2**29 + 1  # capacities are int32
    for value in values:
        price = -(-value.bytes // scale)
        for other in dict.fromkeys((memory, *(at[holder] for holder in value.holders))):
            there = [holder for holder in value.holders if at[holder] == other]
            if other == memory and not there:  # it is paid if any holder moves
                edges += [
                    (_STAYS, count, price),
                    *((count, vertex[h], price + 1) for h in value.holders if h in vertex),
                ]
            elif other != memory and all(holder in vertex for holder in there):  # it is paid if any of these stays
                edges += [(count, _MOVES, price), *((vertex[holder], count, price + 1) for holder in there)]
            count += 1
    tails, heads, prices = np.array(edges, np.int32).T
    capacity = csr_array((prices, (tails, heads)), shape=(count, count))
    slack = capacity - csgraph.maximum_flow(capacity, _STAYS, _MOVES).flow
    moving = set(csgraph.breadth_first_order((slack > 0).T, _MOVES, return_predecessors=False).tolist())
    return [node for node in free if vertex[node] in moving]
