"""Chooses the cut of an axis from what its axis group needs: whole heads and scale blocks, and a piece of each part.

Needs flow between classes of axes until nothing changes. For a fused QKV weight of 3 × 4 heads × 16:

    heads axis   (0, 4, unit 1)
    q, k, v      (0, 64, unit 16)                                      each is reshaped into heads
    fused axis   (0, 64, unit 16) (64, 128, unit 16) (128, 192, unit 16)    each is a slice of it
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from typing import NamedTuple

from axiscope.ir.cut import MAX_PARTS, Cut, Part, ceil_divide, chunk
from axiscope.ir.dtensor import Shard
from axiscope.ir.expression import Const
from axiscope.ir.graph import Node
from axiscope.ir.placement import Placement
from axiscope.ir.types import Shape
from axiscope.sharding.links import Divide, Embed, Link, OpAxes
from axiscope.sharding.structure import Structure, TensorAxis


class Need(NamedTuple):
    """`range(start, stop)` is cut on its own, in whole units. Each unit is later repeated `copies` times."""

    start: int
    stop: int
    unit: int = 1
    copies: int = 1
    is_ragged: bool = False  # its last unit may be short


Needs = frozenset[Need]


class Flow(NamedTuple):
    source: int
    target: int
    carry: Callable[[Needs, int], Iterator[Need]]  # the source's needs and the number of devices


def _widen(size: int, stride: int, starts: Sequence[int], needs: Needs, devices: int) -> Iterator[Need]:
    """To an axis in which the source's indices lie `stride` apart, from each of `starts`."""
    if size * max((need.copies for need in needs), default=1) >= devices:
        for offset, (start, stop, unit, copies, is_ragged) in itertools.product(starts, needs | {Need(0, size)}):
            yield Need(offset + start * stride, offset + stop * stride, unit * stride, copies, is_ragged)


def _ragged(size: int, group: int, _needs: Needs, devices: int) -> Iterator[Need]:
    """To an axis that is read in groups, of which the last is short."""
    if ceil_divide(size, group) >= devices:
        yield Need(0, size, group, is_ragged=True)


def _narrow(stride: int, needs: Needs, _devices: int) -> Iterator[Need]:
    """To the major factor of the source axis."""
    for start, stop, unit, copies, is_ragged in needs:
        if start % stride == 0 == stop % stride and (copies == 1 or unit % stride == 0):
            yield Need(start // stride, stop // stride, math.lcm(unit, stride) // stride, copies, is_ragged)


def _spread(size: int, copies: int, needs: Needs, devices: int) -> Iterator[Need]:
    """To the axis that repeats each index. There, devices that shared an index take different copies of it."""
    return _widen(size, copies, [0], frozenset(need for need in needs if need.copies == 1), devices)


def _share(size: int, copies: int, _needs: Needs, devices: int) -> Iterator[Need]:
    """To an axis whose every index is repeated, as KV heads are."""
    if size < devices <= size * copies:
        yield Need(0, size, 1, copies)


class Grain:
    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self._flows: list[Flow] = []
        self._solved: dict[int, dict[int, Needs]] = {}
        self._find_flows()
        # A router may choose experts by groups, but each expert works alone, and no device should repeat another's.
        experts = {structure.classes.get((node, 0)) for node in structure.graph.nodes if node.op == "dispatch"}
        self._flows = [flow for flow in self._flows if flow.target not in experts]

    def cuts(self, node: Node, axis: int, sizes: tuple[int, ...]) -> tuple[Cut, ...]:
        """The cuts of an axis by mesh axes of these sizes, each dividing the blocks of the one before."""
        return _cuts(node.type.shape[axis], self._needs(node, axis, math.prod(sizes)), sizes)

    def units(self, node: Node, axis: int) -> int:
        """How many equal things an axis has that a cut keeps whole, such as heads. Its divisors split it evenly."""
        needs = self._needs(node, axis, 2)
        size = node.type.shape[axis]
        finest = min((need.unit for need in needs if need.unit > 1), default=1)
        stretches = (need.stop - need.start for need in needs if need.unit == finest)
        return math.gcd(*(ceil_divide(stretch, finest) for stretch in stretches)) or size

    def shards(self, node: Node, placement: Placement, mesh_shape: Shape) -> tuple[Shard | None, ...]:
        """The layout that a placement means. Stripes are as asked, whatever else cuts their axis."""
        widths = dict(placement.stripes)

        def shard(position: int, axis: int) -> Shard:
            if width := widths.get(position):
                return Shard(axis, Cut.of([Part(node.type.shape[axis], width * mesh_shape[position], width)]))
            sharing = [at for at, same in enumerate(placement.entries) if same == axis and at not in widths]
            cuts = self.cuts(node, axis, tuple(mesh_shape[other] for other in sharing))
            return Shard(axis, cuts[sharing.index(position)])

        return tuple(shard(at, axis) if isinstance(axis, int) else None for at, axis in enumerate(placement.entries))

    def _needs(self, node: Node, axis: int, devices: int) -> Needs:
        if devices not in self._solved:
            self._solved[devices] = self._solve(devices)
        return self._solved[devices].get(self._structure.classes.get((node, axis), -1), frozenset())

    def _solve(self, devices: int) -> dict[int, Needs]:
        needs: dict[int, Needs] = {}
        leaving: dict[int, list[Flow]] = {}
        for flow in self._flows:
            leaving.setdefault(flow.source, []).append(flow)
        waiting = list(self._flows)
        while waiting:
            source, target, carry = waiting.pop()
            known = needs.get(target, frozenset())
            grown = known.union(carry(needs.get(source, frozenset()), devices))
            if len(known) < len(grown) <= MAX_PARTS:
                needs[target] = grown
                waiting.extend(leaving.get(target, ()))
        return needs

    def _find_flows(self) -> None:
        structure, classes = self._structure, self._structure.classes
        stretches: dict[TensorAxis, list[tuple[int, int, int | None]]] = {}
        minor = []
        for node, axes in structure.axes.items():
            for axis, width in enumerate(node.packing.block if node.packing else ()):
                if width > 1 and (node, axis) in classes:  # whole blocks of scales
                    own = classes[node, axis]
                    self._flows.append(Flow(own, own, partial(_ragged, node.type.shape[axis], width)))
            for operand, axis, index in _fixed_indices(axes) + _known_lookup(node):
                stretches.setdefault((node.operands[operand], axis), []).append((index, index + 1, None))
            for link, result_axis in axes.joins:
                if link.is_identity or not isinstance(result_axis, int):
                    continue
                read = (node.operands[link.operand], link.axis)
                inner, outer = classes[read], classes[node, result_axis]
                for path in link.paths:
                    match path:
                        case (Embed(repeats=True) as step,):
                            minor.append((node, link, step))
                        case (Embed(offset=0) as step,) if step.size * step.stride == step.total:
                            self._add_factor(outer, step.size, inner, step.stride)
                        case (Embed(stride=1) as step,) if 0 <= step.offset <= step.total - step.size:
                            stretches.setdefault(read, []).append((step.offset, step.offset + step.size, outer))
                        case (Divide() as step,) if step.size % step.divisor:
                            self._flows.append(Flow(inner, outer, partial(_ragged, step.size, step.divisor)))
                            self._flows.append(Flow(outer, inner, partial(_narrow, step.divisor)))
                        case (Divide() as step,):
                            size = step.size // step.divisor
                            self._add_factor(inner, size, outer, step.divisor, self._repeats(node, link))
        unpacked = self._add_fused_parts(stretches)
        for node, link, step in minor:
            # In [3, heads, size], the 3 is only ever indexed to get q, k and v, so the heads decide the cut.
            stretch = step.size * step.stride
            for major in structure.axes[node].along(link.operand, link.axis):
                if major.loop.extent * stretch == step.total and self._class_of_loop(node, major) in unpacked:
                    source, target = self._class_of_loop(node, link), classes[node.operands[link.operand], link.axis]
                    carry = partial(_widen, step.size, step.stride, range(0, step.total, stretch))
                    self._flows.append(Flow(source, target, carry))
        self._flows = [flow for flow in self._flows if flow.source not in unpacked]

    def _class_of_loop(self, node: Node, link: Link) -> int:
        loops = self._structure.axes[node].form.loops
        return self._structure.classes[node, loops.index(link.loop)] if link.loop in loops else -1

    def _add_factor(self, major: int, size: int, merged: int, stride: int, repeats: bool = False) -> None:
        if repeats:
            self._flows.append(Flow(major, merged, partial(_spread, size, stride)))
            self._flows.append(Flow(merged, major, partial(_share, size, stride)))
        else:
            self._flows.append(Flow(major, merged, partial(_widen, size, stride, [0])))
        self._flows.append(Flow(merged, major, partial(_narrow, stride)))

    def _add_fused_parts(self, stretches: dict[TensorAxis, list[tuple[int, int, int | None]]]) -> set[int]:
        """Slices that tile an axis are its fused parts. Gives the classes that are taken apart index by index."""
        unpacked = set()
        for (node, axis), slices in stretches.items():
            starts, stops = zip(*sorted({(start, stop) for start, stop, _ in slices}), strict=True)
            if (*starts, node.type.shape[axis]) != (0, *stops) or len(starts) > MAX_PARTS:
                continue
            whole = self._structure.classes[node, axis]
            if all(part is None for _, _, part in slices):
                unpacked.add(whole)
            for start, stop, part in slices:
                if part is not None:
                    self._flows.append(Flow(part, whole, partial(_widen, stop - start, 1, [start])))
        return unpacked

    def _repeats(self, node: Node, link: Link) -> bool:
        """Whether the loop's minor factor only counts copies: nothing follows it, or a broadcast axis does."""
        source = self._structure.axes.get(node.operands[link.operand])
        others = [other for other in self._structure.axes[node].links if other.loop is link.loop and other.is_minor]
        return all(
            source is not None and all(inner.loop is not source.form.loops[other.axis] for inner in source.links)
            for other in others
            if other.operand == link.operand
        )


@lru_cache(maxsize=1 << 14)
def _fixed_indices(axes: OpAxes) -> list[tuple[int, int, int]]:
    return [
        (load.operand, axis, int(index.value))
        for load in axes.form.loads
        for axis, index in enumerate(load.indices)
        if isinstance(index, Const) and axes.form.operands[load.operand].shape[axis] > 1
    ]


def _known_lookup(node: Node) -> list[tuple[int, int, int]]:
    """`take` with one constant index reads a fixed index too."""
    if node.op != "take" or node.operands[1].op != "constant" or node.operands[1].type.size != 1:
        return []
    table, index = node.operands
    axis = node.attributes["axis"] % table.type.rank
    size = table.type.shape[axis]
    return [(0, axis, index.attributes["value"].item() % size)] if size > 1 else []


@lru_cache(maxsize=1 << 12)
def _cuts(size: int, needs: Needs, sizes: tuple[int, ...]) -> tuple[Cut, ...]:
    borders = sorted({0, size, *(border for need in needs for border in need[:2])})
    # A stretch that nobody asked for is the rest of a shift or a crop, not a fused part.
    if not all(any(need[:2] == pair for need in needs) for pair in itertools.pairwise(borders)):
        borders = [0, size]
    levels: list[list[Part]] = [[] for _ in sizes]
    for start, stop in itertools.pairwise(borders):
        unit, copies = 1, 1
        for need in sorted(needs, key=lambda need: (need.unit, need.copies)):
            wider = math.lcm(unit, need.unit)
            fits = need.start <= start and stop <= need.stop and (start - need.start) % wider == 0
            fits = fits and (need.is_ragged or (stop - start) % wider == 0)
            if fits and ceil_divide(stop - start, wider) * need.copies >= math.prod(sizes):
                unit, copies = wider, need.copies
        # Only the innermost mesh axis shares units, within the whole ones that the outer axes leave it.
        stretch, rest = divmod(stop - start, math.prod(sizes[:-1]))
        if copies > 1 and not rest and stretch % unit == 0:
            _nest(stop - start, 1, unit, sizes[:-1], levels)
            atom = Fraction(unit, copies)
            levels[-1].append(Part(stop - start, stretch, ceil_divide(stretch, atom * sizes[-1]) * atom, unit))
        else:
            _nest(stop - start, 1, unit, sizes, levels)
    return tuple(map(Cut.of, levels))


def _nest(size: int, count: int, unit: int, sizes: tuple[int, ...], levels: list[list[Part]]) -> None:
    """Chunk `count` stretches of `size` by the first mesh axis, and each chunk by the rest, as DTensor does."""
    if not sizes or not size:
        return
    part = chunk(size, sizes[0], unit)
    levels[0].append(part._replace(size=size * count))
    whole, rest = divmod(size, int(part.block))
    for _ in range(count if rest else 1):
        _nest(int(part.block), whole if rest else whole * count, unit, sizes[1:], levels[1:])
        _nest(rest, 1, unit, sizes[1:], levels[1:])
