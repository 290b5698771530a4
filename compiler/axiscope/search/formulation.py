"""A program's time and memory as an integer program, after Alpa (Zheng et al., OSDI 2022).

Each family picks one placement, and its op one choice of loops. A variable for each pair of neighbouring picks
carries the redistribute between them:

    loops of the op ── finish ── placement ── fetch ── loops of a reader

A reader pays for no fetch if an earlier one's copy has all that it needs. One op of each fused kernel pays for that
kernel, and a redistribute inside it pays for one more. A gather of weights costs what the layer before cannot hide.
A tensor may stay a partial sum only if its op makes one and its readers take its terms.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Graph, Node
from axiscope.ir.placement import Placement
from axiscope.ir.types import Array
from axiscope.passes.running_order import ALIASING
from axiscope.prediction.kernels import Stream, kernel_seconds
from axiscope.prediction.work import exchange_seconds, op_work, work_of
from axiscope.search.integer_program import IntegerProgram, Terms, each
from axiscope.search.kernels import Kernels
from axiscope.search.memory import Fetch, Holding, Holdings, bound_peak
from axiscope.search.options import Options
from axiscope.search.shortening import Folding
from axiscope.search.ways import Computation, Way, partial_axes, ways_taken
from axiscope.sharding.choices import Choice
from axiscope.sharding.expansion import Expansion, inner_exchanges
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


def _may_fuse(node: Node, computations: Iterable[Computation], graph: Graph) -> bool:
    """Once its statistics are taken apart, the rest of an op is elementwise."""
    return node not in graph.outputs and any(computation.pieces for computation in computations)


class Formulation:
    """`seconds` has the time of each variable, and `peak` is the variable for memory, in units of `memory_unit`."""

    def __init__(
        self, folding: Folding, kernels: Kernels, options: Options, hardware: Hardware, memory_unit: float
    ) -> None:
        self.program, self.memory_unit = IntegerProgram(), memory_unit
        self._folding, self._kernels, self._hardware = folding, kernels, hardware
        # A small program is solved exactly, so it is priced as if it fused in the luckiest way, and then planned often.
        self.is_small = len(folding.members) <= FEW_FAMILIES
        self._costs: Terms = []
        self._computing: dict[Node, Terms] = defaultdict(list)  # by family, for one of its members
        self._finishing: dict[Node, Terms] = defaultdict(list)
        self._finished: dict[Node, Holding] = defaultdict(list)
        self._gathers: dict[int, Terms] = defaultdict(list)  # by layer
        self._move, self._has_all = cache(partial(_move, hardware)), cache(has_all)
        self.peak = self.program.variable()
        self._rules = {family: options.placements(family) for family in folding.members}
        self._placed = {family: self._pick(rules) for family, rules in self._rules.items()}
        ops = (family for family in folding.members if family.role == "activation")
        ways = {family: options.ways(family, self.is_small) for family in ops}
        self._ways = {family: self._pick(offered) for family, offered in ways.items()}
        self._loops = {
            family: [(ways[family][way].choice, pick) for way, pick in picks.items()]
            for family, picks in self._ways.items()
        }
        self._fetches: dict[tuple[Node, tuple[Reading, ...]], tuple[Terms, Fetch]] = {}
        holdings = Holdings(
            {family: [(pick, tensor) for tensor, pick in picks.items()] for family, picks in self._placed.items()},
            {family: [(pick, way.result) for way, pick in picks] for family, picks in self._loops.items()},
            {family: self._compute(family, ways[family]) for family in ways},
            self._finished,
            {pair: fetch for node in folding.family for pair, fetch in self._read(node).items()},
            {node for node in ways if self.is_small and _may_fuse(node, ways[node].values(), folding.program.graph)},
        )
        bound_peak(self.program, self.peak, memory_unit, folding, kernels, holdings)
        self._price_layers()
        variables, costs = zip((self.peak, 0.0), *self._costs, strict=True)
        self.seconds: Array = np.bincount(variables, costs, len(self.program))

    def _pick(self, options: Iterable[Option]) -> dict[Option, int]:
        variables = {option: self.program.variable(is_whole=True) for option in options}
        self.program.require(each(variables.values()), 1, 1)
        return variables

    def _compute(self, family: Node, ways: Mapping[Way, Computation]) -> Holding:
        """Prices an op and the redistribute of its result, and gives what the latter holds."""
        placed, passing = self._placed[family], Holding()
        results: dict[DTensor, list[int]] = {}
        for way, (choice, pieces) in ways.items():
            results.setdefault(choice.result, []).append(variable := self._ways[family][way])
            if pieces:
                self._price_pieces(family, variable, pieces)
            elif family.form:
                self._computing[family].append((variable, self._kernel_seconds(family, choice)))
        pairs = {
            (result, tensor): self.program.variable()
            for result, tensor in itertools.product(results, placed)
            if partial_axes(tensor) <= partial_axes(result)
        }
        for (result, tensor), variable in pairs.items():
            move = self._move(result, tensor)
            self._finishing[family].append((variable, move.seconds + self._parting(family, move)))
            passing += [(variable, copy) for copy in move.fullest]
            self._finished[family] += [(variable, tensor)] if move.seconds else []
        for result, variables in results.items():
            self.program.equate((pairs[result, tensor] for tensor in placed if (result, tensor) in pairs), variables)
        for tensor, variable in placed.items():
            self.program.equate((pairs[result, tensor] for result in results if (result, tensor) in pairs), [variable])
        return passing

    def _price_pieces(self, family: Node, variable: int, expansion: Expansion) -> None:
        """Only the last piece can fuse as the whole op would."""
        works = [work_of(((piece.form, own),), (tuple(range(len(own.needed))),), 0) for piece, own in expansion]
        *earlier, last = (kernel_seconds(work, self._hardware) for work in works)
        earlier = [] if family.op in ALIASING else earlier
        sending = sum(exchange_seconds(exchange, self._hardware) for exchange in inner_exchanges(expansion))
        self._finishing[family].append((variable, sum(earlier) + sending))
        self._computing[family].append((variable, 0.0 if self.is_small else last))

    def _kernel_seconds(self, node: Node, choice: Choice) -> float:
        work = op_work(node, choice)
        if self.is_small and node.op in ALIASING:
            return 0.0
        if self.is_small and not self._kernels.in_memory.issuperset(node.operands):
            work = work._replace(bytes=fullest(choice.result)[0])
        return kernel_seconds(work, self._hardware)

    def _parting(self, node: Node, move: Move) -> float:
        """The kernel more that it takes to put a tensor in memory for an exchange."""
        is_inside = node.role == "activation" and not (
            node in self._kernels.stored or node in self._kernels.from_weights
        )
        if self.is_small or not (move.fullest and is_inside):
            return 0.0
        return kernel_seconds(Stream(0, 2 * min(fullest(tensor)[0] for tensor in move.fullest)), self._hardware)

    def _charge(self, node: Node, reader: Node, terms: Terms) -> None:
        """For a redistribute of `node` in each layer that it stands for."""
        if node in self._kernels.from_weights and reader in self._kernels.live:
            self._gathers[self._kernels.layers[reader]] += terms
        elif reader in self._kernels.live:
            self._costs += [(variable, self._folding.count[node] * cost) for variable, cost in terms]

    def _price_layers(self) -> None:
        family, count, layers = self._folding.family, self._folding.count, self._kernels.layers
        kernels: dict[int, Terms] = defaultdict(list)
        repeats: dict[int, list[int]] = defaultdict(list)
        for node in filter(layers.__contains__, family):
            self._charge(node, node, self._finishing[family[node]])
            if node in self._kernels.leading:
                kernels[layers[node]] += self._computing[family[node]]
                self._costs += [(variable, count[node] * cost) for variable, cost in self._computing[family[node]]]
                repeats[layers[node]].append(count[node])
        for layer, gathers in self._gathers.items():
            if unit := max((cost for _, cost in gathers), default=0):
                exposed, hidden = self.program.variable(), [(pick, -cost) for pick, cost in kernels[layer - 1]]
                self.program.require([*((pick, cost / unit) for pick, cost in gathers + hidden), (exposed, -1)])
                self._costs.append((exposed, unit * statistics.fmean(repeats[layer] or [1])))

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
                    self._charge(node, reader, costs)
                found[reader, operand] = readings[reading]
        return found

    def _needs(self, reading: Reading) -> dict[DTensor, list[int]]:
        needs: dict[DTensor, list[int]] = {}
        for choice, variable in self._loops[reading[0]]:
            needs.setdefault(choice.needed[reading[1]], []).append(variable)
        return needs

    def _fetch(self, family: Node, readings: tuple[Reading, ...]) -> tuple[Terms, Fetch]:
        costs: Terms = []
        fetch = Fetch([], [], [])
        earlier = [(copy, picks) for reading in readings[:-1] for copy, picks in self._needs(reading).items()]
        # A result can be read as it was computed. That matters where no placement has its cut.
        # Elsewhere it gains little and makes a decoder ten times slower to solve, so only a few ops get it.
        ignored = self._placed[family] if not self.is_small else ()
        computed = ((way.result, [pick]) for way, pick in self._loops.get(family, ()))
        earlier += [pair for pair in computed if pair[0] not in ignored and not pair[0].is_partial]
        uses: dict[DTensor, list[int]] = {tensor: [] for tensor in self._placed[family]}
        for needed, choices in self._needs(readings[-1]).items():
            ways = []
            for tensor in (tensor for tensor in uses if partial_axes(tensor) == partial_axes(needed)):
                ways.append(variable := self.program.variable())
                uses[tensor].append(variable)
                copy = tensor if self._has_all(tensor, needed) else needed
                move = self._move(tensor, copy)
                costs.append((variable, move.seconds + self._parting(family, move)))
                fetch.passing.extend((variable, passing) for passing in move.first)
                fetch.read.append((variable, copy))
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
        taken = ways_taken(planned)
        return all(taken[family] in ways for family, ways in self._ways.items())

    def learn(self, values: Array, planned: Partition) -> None:
        """Rule out a solution that has been planned. Rules only name placements, and the planner chose the loops."""
        family, graph, ways = self._folding.family, self._folding.program.graph.without_inner, ways_taken(planned)
        picks = {each: placed[_picked(placed, values)] for each, placed in self._placed.items()}
        self.program.require(each(picks.values()), high=len(picks) - 1)
        taken = {op: offered[ways[op]] for op, offered in self._ways.items()}
        for op in (op for op, pick in taken.items() if values[pick] < 0.5):
            # It goes by the placements around the op, and by the copies of its operands that there are by then.
            earlier = (graph.consumers[operand][: graph.consumers[operand].index(op)] for operand in op.operands)
            copying = {family[other] for other in itertools.chain(op.operands, *earlier)} - {op}
            around = {picks[family[other]] for other in (op, *op.operands)}
            around |= {taken[other] for other in copying if other in taken}
            self.program.require([*each(around), (taken[op], -1)], high=len(around) - 1)


def _picked(options: Mapping[Option, int], values: Array) -> Option:
    return max(options, key=lambda option: values[options[option]])
