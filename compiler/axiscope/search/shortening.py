"""Finds a program's repeated layers, so that they are solved once and tried on a short program.

    program    embed  L0  L1  L2  L3  L4  head
    short      embed  L0  L1          L4  head
    count          1   1   3           1     1

Tensors that play the same part in each layer are a family, and get one placement.
"""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from axiscope.ir.graph import Graph, Node, Program
from axiscope.ir.types import Array
from axiscope.sharding.links import axes_of

LEAST_OPS = 64  # a shorter program is solved as it is
LEAST_PERIOD = 12  # a chain of equal matmuls is best split by columns and rows in turn
MOST_PERIOD = 2000
KEPT = 3  # the first and the last layer have other neighbours than the rest


@dataclass(frozen=True, eq=False)
class Folding:
    program: Program  # the short one, whose tensors keep their names
    family: Mapping[Node, Node]  # of each of its tensors, named by the first member
    count: Mapping[Node, int]  # how many tensors of the whole program each stands for
    members: Mapping[Node, list[Node]]  # of each family, in the whole program


class _Run(NamedTuple):
    start: int
    stop: int
    period: int

    @property
    def dropped(self) -> range:
        layers = (self.stop - self.start) // self.period
        return range(self.start + (KEPT - 1) * self.period, self.start + max(layers - 1, KEPT - 1) * self.period)


def fold(program: Program, marks: Mapping[Node, Hashable]) -> Folding:
    """Tensors with different `marks` are never of one family."""
    graph = program.graph.without_inner
    ops = graph.with_role("activation")
    numbers: dict[Hashable, int] = {}
    sequence = np.array([numbers.setdefault(_signature(op, marks), len(numbers)) for op in ops])
    places = {op: place for place, op in enumerate(ops)}

    def counterparts(places_in_run: range, run: _Run, layer: int) -> Iterator[tuple[Node, Node]]:
        """Each op and each parameter that one layer alone reads, with its like in the layer of that number."""
        for place in places_in_run:
            op, like = ops[place], ops[run.start + layer * run.period + (place - run.start) % run.period]
            yield op, like
            for operand, other in zip(op.operands, like.operands, strict=True):
                readers = graph.consumers[operand]
                if operand.role != "activation" and places[readers[-1]] - places[readers[0]] < run.period:
                    yield operand, other

    first: dict[Node, Node] = {}
    stand_in: dict[Node, Node] = {}
    for run in (_trimmed(run, ops) for run in _runs(sequence)):
        first.update(counterparts(range(run.start, run.stop), run, 0))
        dropped, likes = {ops[place] for place in run.dropped}, dict(counterparts(run.dropped, run, 1))
        read = {operand for op in dropped for operand in op.operands if operand.role != "activation"}
        unread = {operand for operand in read if dropped.issuperset(graph.consumers[operand])}
        # A weight that a few layers share has no like. With no reader left, it would be placed blindly.
        if unread <= likes.keys():
            stand_in.update((node, likes[node]) for node in dropped | unread)
    return _shortened(program, first, stand_in)


def _signature(op: Node, marks: Mapping[Node, Hashable]) -> Hashable:
    """What decides an op's choices and costs. Its constants do not."""
    links = [(link.loop.name, link.operand, link.axis) for link in axes_of(op.form).links] if op.form else []
    operands = [(each.type, each.role != "activation" and (each.role, marks[each])) for each in op.operands]
    return op.op, op.type, marks[op], *operands, *links


def _runs(sequence: Array) -> Iterator[_Run]:
    """The stretch that repeats the most, and then those on either side of it."""
    waiting = [(0, len(sequence))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start < LEAST_OPS:
            continue
        part, best = sequence[start:stop], (0, 0, 0)
        for period in range(LEAST_PERIOD, min(len(part) // 2, MOST_PERIOD) + 1):
            if len(part) - period <= best[0]:
                break
            breaks = np.concatenate([[-1], np.flatnonzero(part[period:] != part[:-period]), [len(part) - period]])
            longest = int(np.diff(breaks).argmax())
            length = int(breaks[longest + 1] - breaks[longest] - 1)
            if length >= period and length > best[0]:
                best = length, start + int(breaks[longest]) + 1, period
        if best[0]:
            run = _Run(best[1], best[1] + best[0] + best[2], best[2])
            yield run
            waiting += [(start, run.start), (run.stop, stop)]


def _trimmed(run: _Run, ops: Sequence[Node]) -> _Run:
    """A model's last norm looks like the start of one more layer. Its name says that it is not."""
    start, stop, period = run

    def differ(first: int, second: int) -> bool:
        return len({re.sub(r"_?[0-9]+", "", ops[position].name) for position in (first, second)}) > 1

    while (stop - start) % period and differ(stop - 1, stop - 1 - period):
        stop -= 1
    while (stop - start) % period and differ(start, start + period):
        start += 1
    return _Run(start, stop, period)


def _shortened(program: Program, first: Mapping[Node, Node], stand_in: Mapping[Node, Node]) -> Folding:
    copies: dict[Node, Node] = {}

    def copied(nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(copies[stand_in.get(node, node)] for node in nodes)

    graph = program.graph
    for node in graph.nodes:
        if graph.inside.get(node, node) not in stand_in:
            copy = copies[node] = replace(node, operands=copied(node.operands))
            copy.replaces = node.replaces and copied([node.replaces])[0]
            if spelling := node.spelling:
                last = replace(spelling.last, operands=copied(spelling.last.operands))
                copy.spelling = spelling._replace(last=last, inner=copied(spelling.inner))
    family = {copy: copies[first.get(node, node)] for node, copy in copies.items() if node not in graph.inside}
    count = dict.fromkeys(family, 0)
    members: dict[Node, list[Node]] = {}
    for node, copy in zip(graph.without_inner.nodes, copied(graph.without_inner.nodes), strict=True):
        count[copy] += 1
        members.setdefault(family[copy], []).append(node)
    short = Graph(tuple(copies.values()), tuple(dict.fromkeys(copied(graph.outputs))))
    annotations = {copies[node]: annotation for node, annotation in program.annotations.items() if node in copies}
    stored = {copies[node]: read for node, read in program.stored.items() if node in copies}
    return Folding(Program(short, program.meshes, annotations, stored), family, count, members)
