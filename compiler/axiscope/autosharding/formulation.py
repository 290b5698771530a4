"""A program's time and memory as an integer program, after Alpa (Zheng et al., OSDI 2022).

Each family picks one placement, and its op one choice of loops. A variable for each pair of neighbouring picks
carries the redistribute between them:

    loops of the op ── finish ── placement ── fetch ── loops of a reader

A reader pays for no fetch if an earlier one's copy has all that it needs.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from axiscope.autosharding.folding import Folding
from axiscope.autosharding.integer_program import IntegerProgram, Terms, each
from axiscope.autosharding.options import Options, loops_taken
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.placement import Placement
from axiscope.ir.types import Array
from axiscope.sharding.cost import ALIASING, exchange_seconds, op_cost
from axiscope.sharding.hardware import Hardware
from axiscope.sharding.loops import Choice
from axiscope.sharding.partition import Partition
from axiscope.sharding.redistribute import exchanges, has_all
from axiscope.sharding.volume import fullest

Option = TypeVar("Option")
Reading = tuple[Node, int]  # a family of ops, and the number of an operand
MOST_SHARERS = 8  # keeps a mask that feeds every layer from making the program quadratic


class Move(NamedTuple):
    """Between two layouts of a tensor."""

    seconds: float
    most_bytes: int  # of all its copies, at the worst moment


class Fetch(NamedTuple):
    """In bytes: what is read, how much of that is a new copy, and what is held beside the tensor on the way."""

    read: Terms
    added: Terms
    passing: Terms


def _move(hardware: Hardware, source: DTensor, target: DTensor) -> Move:
    steps = exchanges(source, target)
    sizes = (fullest(step.before)[0] + fullest(step.after)[0] for step in steps)
    return Move(sum(exchange_seconds(step, hardware) for step in steps), max(sizes, default=0))


class Formulation:
    """`seconds` has the time of each variable, and `peak` is the variable for memory, in units of `memory_unit`."""

    def __init__(self, folding: Folding, options: Options, hardware: Hardware, memory_unit: float) -> None:
        self.program, self.memory_unit = IntegerProgram(), memory_unit
        self._folding, self._hardware = folding, hardware
        self._costs: Terms = []
        self._move, self._has_all = cache(partial(_move, hardware)), cache(has_all)
        self.peak = self.program.variable()
        self._rules = {family: options.placements(family) for family in folding.members}
        self._placed = {family: self._pick(rules) for family, rules in self._rules.items()}
        self._held = {family: self._sum(self._bytes(placed.items())) for family, placed in self._placed.items()}
        ops = (family for family in folding.members if family.role == "activation")
        self._loops = {family: self._pick(options.choices(family)) for family in ops}
        self._finishes = {family: self._compute(family) for family in self._loops}
        self._fetches: dict[tuple[Node, tuple[Reading, ...]], tuple[Terms, Fetch]] = {}
        self._limit_memory({pair: fetch for node in folding.family for pair, fetch in self._read(node).items()})
        variables, costs = zip((self.peak, 0.0), *self._costs, strict=True)
        self.seconds: Array = np.bincount(variables, costs, len(self.program))

    def _pick(self, options: Iterable[Option]) -> dict[Option, int]:
        variables = {option: self.program.variable(is_whole=True) for option in options}
        self.program.require(each(variables.values()), 1, 1)
        return variables

    def _bytes(self, layouts: Iterable[tuple[DTensor, int]]) -> Terms:
        return [(variable, fullest(tensor)[0] / self.memory_unit) for tensor, variable in layouts]

    def _sum(self, terms: Terms) -> int:
        total = self.program.variable()
        self.program.require([*terms, (total, -1)], low=0)
        return total

    def _compute(self, family: Node) -> Terms:
        """Prices an op and the redistribute of its result, and gives the bytes that the latter holds."""
        count, placed, passing = len(self._folding.members[family]), self._placed[family], []
        results: dict[DTensor, list[int]] = {}
        for choice, variable in self._loops[family].items():
            results.setdefault(choice.result, []).append(variable)
            if family.form and family.op not in ALIASING:
                self._costs.append((variable, count * op_cost(family.form, choice, self._hardware).seconds))
        pairs = {(result, tensor): self.program.variable() for result in results for tensor in placed}
        for (result, tensor), variable in pairs.items():
            move = self._move(result, tensor)
            self._costs.append((variable, count * move.seconds))
            passing.append((variable, move.most_bytes / self.memory_unit))
        for result, variables in results.items():
            self.program.equate((pairs[result, tensor] for tensor in placed), variables)
        for tensor, variable in placed.items():
            self.program.equate((pairs[result, tensor] for result in results), [variable])
        return passing

    def _read(self, node: Node) -> dict[tuple[Node, int], Fetch]:
        """Prices what the readers of a tensor fetch, by reader and operand."""
        family, found = self._folding.family, {}
        readings: dict[Reading, Fetch] = {}
        for reader in self._folding.program.graph.consumers[node]:
            for operand in (number for number, same in enumerate(reader.operands) if same is node):
                if (reading := (family[reader], operand)) not in readings:
                    key = family[node], (*list(readings)[-MOST_SHARERS:], reading)
                    if key not in self._fetches:
                        self._fetches[key] = self._fetch(*key)
                    costs, readings[reading] = self._fetches[key]
                    self._costs += [(variable, self._folding.count[node] * cost) for variable, cost in costs]
                found[reader, operand] = readings[reading]
        return found

    def _needs(self, reading: Reading) -> dict[tuple[DTensor, Choice | None], list[int]]:
        """A reshape is free unless it reads part of a larger copy, so each of its choices is priced apart."""
        needs: dict[tuple[DTensor, Choice | None], list[int]] = {}
        for choice, variable in self._loops[reading[0]].items():
            key = choice.needed[reading[1]], choice if reading[0].op in ALIASING else None
            needs.setdefault(key, []).append(variable)
        return needs

    def _fetch(self, family: Node, readings: tuple[Reading, ...]) -> tuple[Terms, Fetch]:
        costs: Terms = []
        fetch, form, unit = Fetch([], [], []), readings[-1][0].form, self.memory_unit
        earlier = [pair for reading in readings[:-1] for pair in self._needs(reading).items()]
        uses: dict[DTensor, list[int]] = {tensor: [] for tensor in self._placed[family]}
        for (needed, reshape), choices in self._needs(readings[-1]).items():
            ways = []
            for tensor in uses:
                ways.append(variable := self.program.variable())
                uses[tensor].append(variable)
                copy = tensor if self._has_all(tensor, needed) else needed
                move = self._move(tensor, copy)
                is_copied = reshape and fullest(reshape.result)[0] != fullest(copy)[0]
                copying = op_cost(form, reshape, self._hardware).seconds if is_copied and form and reshape else 0
                costs.append((variable, move.seconds + copying))
                fetch.read.append((variable, (fullest(copy)[0] + (fullest(needed)[0] if copying else 0)) / unit))
                if copy is not tensor:
                    fetch.added.append((variable, fullest(copy)[0] / unit))
                    fetch.passing.append((variable, max(move.most_bytes - fullest(tensor)[0], fullest(copy)[0]) / unit))
            if sources := [each for (other, _), theirs in earlier if self._has_all(other, needed) for each in theirs]:
                ways.append(shared := self.program.variable())
                self.program.require([(shared, 1), *each(sources, -1)])
                fetch.read.append((shared, fullest(needed)[0] / unit))
            self.program.equate(ways, choices)
        for tensor, variable in self._placed[family].items():
            self.program.require([*each(uses[tensor]), (variable, -1)], low=-math.inf if earlier else 0)
        return costs, fetch

    def _limit_memory(self, fetches: Mapping[tuple[Node, int], Fetch]) -> None:
        """The peak is at least what is live as each op fetches, as it computes, and as its result is redistributed."""
        graph, family, count = self._folding.program.graph, self._folding.family, self._folding.count
        held = {node: self._held[family[node]] for node in graph.nodes}
        kept = {node for node in graph.nodes if node.role in ("weight", "constant")}
        always = self._sum([(held[node], count[node]) for node in graph.nodes if node in kept])
        live, outputs = dict.fromkeys(graph.with_role("input")), set(graph.outputs)
        rows: dict[Hashable, Terms] = {None: each(held[node] for node in live)}
        for node in graph.with_role("activation"):
            before = each(held[other] for other in live)
            dying = [other for other in live if other not in outputs and graph.consumers[other][-1:] in ([node], [])]
            live = {other: None for other in live if other not in dying}
            after, during = each(held[other] for other in live), []
            for number, operand in enumerate(node.operands):
                if operand not in node.operands[:number]:
                    rows[family[node], number, tuple(before)] = before + fetches[node, number].passing
                    during += fetches[node, number].read if operand in dying else fetches[node, number].added
            if node.op not in ALIASING:
                during += self._bytes((choice.result, pick) for choice, pick in self._loops[family[node]].items())
            rows[family[node], "op", tuple(before), tuple(after)] = after + during
            # Such a result usually takes no memory of its own.
            if node.op not in ALIASING or node.operands[0] in dying:
                rows[family[node], "result", tuple(after)] = after + self._finishes[family[node]]
                live[node] = None
        for row in rows.values():
            self.program.require([*row, (always, 1), (self.peak, -1)])

    def placements(self, values: Array) -> dict[Node, Placement]:
        return {family: rules[_picked(self._placed[family], values)] for family, rules in self._rules.items()}

    def learn(self, values: Array, planned: Partition) -> None:
        """Rule out a solution that has been planned. Rules only name placements, and the planner chose the loops."""
        family = self._folding.family
        picks = {each: placed[_picked(placed, values)] for each, placed in self._placed.items()}
        self.program.require(each(picks.values()), high=len(picks) - 1)
        for node, splits in loops_taken(planned).items():
            loops = self._loops[family[node]]
            if node is family[node] and _picked(loops, values).splits != splits:
                around = {picks[family[other]] for other in (node, *node.operands)}
                taken = (variable for choice, variable in loops.items() if choice.splits == splits)
                self.program.require(each(around) + each(taken, -1), high=len(around) - 1)


def _picked(options: Mapping[Option, int], values: Array) -> Option:
    return max(options, key=lambda option: values[options[option]])
