"""A program's time and memory as an integer program, after Alpa (Zheng et al., OSDI 2022).

Each family picks one placement, and its op one choice of loops. A variable for each pair of neighbouring picks
carries the redistribute between them:

    loops of the op ── finish ── placement ── fetch ── loops of a reader

A reader pays for no fetch if an earlier one's copy has all that it needs.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.placement import Placement
from axiscope.ir.types import Array
from axiscope.passes.running_order import ALIASING
from axiscope.prediction.work import exchange_seconds, op_seconds
from axiscope.search.integer_program import IntegerProgram, Terms, each
from axiscope.search.memory import Fetch, Holding, Holdings, bound_peak
from axiscope.search.options import Options, loops_taken
from axiscope.search.shortening import Folding
from axiscope.sharding.loops import Choice
from axiscope.sharding.partition import Partition
from axiscope.sharding.redistribute import exchanges, has_all
from axiscope.sharding.volume import fullest

Option = TypeVar("Option")
Reading = tuple[Node, int]  # a family of ops, and the number of an operand
MOST_SHARERS = 8  # keeps a mask that feeds every layer from making the program quadratic
FEW_FAMILIES = 8


class Move(NamedTuple):
    """Between two layouts of a tensor."""

    seconds: float
    first: tuple[DTensor, ...]  # the first copy that it makes, if any
    fullest: tuple[DTensor, ...]  # its copies at the worst moment


def _move(hardware: Hardware, source: DTensor, target: DTensor) -> Move:
    steps = exchanges(source, target)
    pairs: list[tuple[DTensor, ...]] = [(step.before, step.after) for step in steps]
    worst = max(pairs, key=lambda pair: sum(fullest(tensor)[0] for tensor in pair), default=())
    seconds = sum(exchange_seconds(step, hardware) for step in steps)
    return Move(seconds, tuple(step.after for step in steps[:1]), worst)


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
        ops = (family for family in folding.members if family.role == "activation")
        self._loops = {family: self._pick(options.choices(family)) for family in ops}
        self._fetches: dict[tuple[Node, tuple[Reading, ...]], tuple[Terms, Fetch]] = {}
        holdings = Holdings(
            {family: [(pick, tensor) for tensor, pick in picks.items()] for family, picks in self._placed.items()},
            {family: [(pick, way.result) for way, pick in picks.items()] for family, picks in self._loops.items()},
            {family: self._compute(family) for family in self._loops},
            {pair: fetch for node in folding.family for pair, fetch in self._read(node).items()},
        )
        bound_peak(self.program, self.peak, memory_unit, folding, holdings)
        variables, costs = zip((self.peak, 0.0), *self._costs, strict=True)
        self.seconds: Array = np.bincount(variables, costs, len(self.program))

    def _pick(self, options: Iterable[Option]) -> dict[Option, int]:
        variables = {option: self.program.variable(is_whole=True) for option in options}
        self.program.require(each(variables.values()), 1, 1)
        return variables

    def _compute(self, family: Node) -> Holding:
        """Prices an op and the redistribute of its result, and gives what the latter holds."""
        count, placed, passing = len(self._folding.members[family]), self._placed[family], Holding()
        results: dict[DTensor, list[int]] = {}
        for choice, variable in self._loops[family].items():
            results.setdefault(choice.result, []).append(variable)
            if family.form and family.op not in ALIASING:
                self._costs.append((variable, count * op_seconds(family, choice, self._hardware)))
        pairs = {(result, tensor): self.program.variable() for result in results for tensor in placed}
        for (result, tensor), variable in pairs.items():
            move = self._move(result, tensor)
            self._costs.append((variable, count * move.seconds))
            passing += [(variable, copy) for copy in move.fullest]
        for result, variables in results.items():
            self.program.equate((pairs[result, tensor] for tensor in placed), variables)
        for tensor, variable in placed.items():
            self.program.equate((pairs[result, tensor] for result in results), [variable])
        return passing

    def _read(self, node: Node) -> dict[tuple[Node, int], Fetch]:
        """Prices what the readers of a tensor fetch, by reader and operand."""
        family, found = self._folding.family, {}
        readings: dict[Reading, Fetch] = {}
        for reader in self._folding.program.graph.without_inner.consumers[node]:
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
        fetch, form = Fetch([], [], []), readings[-1][0].form
        earlier = [(copy, picks) for reading in readings[:-1] for (copy, _), picks in self._needs(reading).items()]
        # A result can be read as it was computed. That matters where no placement has its cut.
        # Elsewhere it gains little and makes a decoder ten times slower to solve, so only a few ops get it.
        ignored = self._placed[family] if len(self._folding.members) > FEW_FAMILIES else ()
        computed = ((way.result, [pick]) for way, pick in self._loops.get(family, {}).items())
        earlier += [pair for pair in computed if pair[0] not in ignored and not pair[0].is_partial]
        uses: dict[DTensor, list[int]] = {tensor: [] for tensor in self._placed[family]}
        for (needed, reshape), choices in self._needs(readings[-1]).items():
            ways = []
            for tensor in uses:
                ways.append(variable := self.program.variable())
                uses[tensor].append(variable)
                copy = tensor if self._has_all(tensor, needed) else needed
                move = self._move(tensor, copy)
                is_copied = reshape and fullest(reshape.result)[0] != fullest(copy)[0]
                copying = op_seconds(readings[-1][0], reshape, self._hardware) if is_copied and form and reshape else 0
                costs.append((variable, move.seconds + copying))
                fetch.passing.extend((variable, passing) for passing in move.first)
                fetch.read.extend((variable, read) for read in ((copy, needed) if copying else (copy,)))
                fetch.added.extend([] if copy is tensor else [(variable, copy)])
            if sources := [each for other, theirs in earlier if self._has_all(other, needed) for each in theirs]:
                ways.append(shared := self.program.variable())
                self.program.require([(shared, 1), *each(sources, -1)])
                fetch.read.append((shared, needed))
            self.program.equate(ways, choices)
        for tensor, variable in self._placed[family].items():
            self.program.require([*each(uses[tensor]), (variable, -1)], low=-math.inf if earlier else 0)
        return costs, fetch

    def placements(self, values: Array) -> dict[Node, Placement]:
        return {family: rules[_picked(self._placed[family], values)] for family, rules in self._rules.items()}

    def has_loops_of(self, planned: Partition) -> bool:
        taken = loops_taken(planned)
        return all(any(way.splits == taken[family] for way in loops) for family, loops in self._loops.items())

    def learn(self, values: Array, planned: Partition) -> None:
        """Rule out a solution that has been planned. Rules only name placements, and the planner chose the loops."""
        family, graph, splits = self._folding.family, self._folding.program.graph.without_inner, loops_taken(planned)
        picks = {each: placed[_picked(placed, values)] for each, placed in self._placed.items()}
        self.program.require(each(picks.values()), high=len(picks) - 1)
        taken = {
            op: next(pick for way, pick in loops.items() if way.splits == splits[op])
            for op, loops in self._loops.items()
        }
        for op in (op for op, pick in taken.items() if values[pick] < 0.5):
            # It goes by the placements around the op, and by the copies of its operands that there are by then.
            earlier = (graph.consumers[operand][: graph.consumers[operand].index(op)] for operand in op.operands)
            copying = {family[other] for other in itertools.chain(op.operands, *earlier)} - {op}
            around = {picks[family[other]] for other in (op, *op.operands)}
            around |= {taken[other] for other in copying if other in taken}
            self.program.require([*each(around), (taken[op], -1)], high=len(around) - 1)


def _picked(options: Mapping[Option, int], values: Array) -> Option:
    return max(options, key=lambda option: values[options[option]])
