"""What a fused kernel or an exchange asks of the hardware, read off index forms and splits."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from axiscope.documents.hardware import Hardware
from axiscope.ir.composition import Wiring
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.expression import INDEX, Apply, Const, Expr, Var, loads_in, walk
from axiscope.ir.form import Form
from axiscope.ir.graph import Node
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.packing import BITS
from axiscope.ir.types import Array, TensorType
from axiscope.ops import attention as op
from axiscope.ops.attention_gradient import ATTENTION_BACKWARD
from axiscope.ops.cache import keeps_slots
from axiscope.ops.scatter import scatter_of
from axiscope.passes.fusion import Group, is_view
from axiscope.prediction.kernels import Attention, Matmul, Routing, Stream, Work, routing_of
from axiscope.prediction.network import Traffic, served_seconds, traffic_seconds
from axiscope.sharding.choices import Choice, Splits, choice_of
from axiscope.sharding.legalize import Step
from axiscope.sharding.links import axes_of
from axiscope.sharding.redistribute import Exchange
from axiscope.sharding.volume import Factor, filled_share, fullest, local_sizes, runs_of, totals_over


def _extents(loop: Var, splits: Splits, mesh: DeviceMesh) -> Array:
    layout = tuple(Shard(0, split.cut) if split and split.loop is loop else None for split in splits)
    return local_sizes(DTensor(TensorType((loop.extent,), INDEX), mesh, layout))[0].astype(float)


def _iterations(loops: Iterable[Var], splits: Splits, mesh: DeviceMesh) -> Array:
    return np.asarray(math.prod(_extents(loop, splits, mesh) for loop in loops), float)


def _pairs_within(rows: Array, keys: Array, ahead: int) -> Array:
    """Of the first `rows` queries and `keys` keys, the pairs whose key is at most `ahead` of its query."""

    def triangle(side: Array) -> Array:
        return np.asarray(np.maximum(side, 0) * (side + 1) / 2)

    return np.asarray(
        triangle(rows + ahead) - triangle(rows + ahead - keys) - triangle(keys * 0 + ahead) + triangle(ahead - keys)
    )


@lru_cache(maxsize=1 << 10)
def _seen_pairs(form: Form, splits: Splits, mesh: DeviceMesh) -> Array:
    """Per device, the pairs of a query and a key in one head that the mask leaves."""
    parts = op.attention_of(form)
    assert parts is not None
    (low, high), loops = parts.band, (parts.row, parts.key)
    if low <= -parts.row.extent and high >= parts.key.extent:
        return _iterations(loops, splits, mesh)
    factors: list[list[Factor]] = [
        [(at, Shard(0, split.cut), "holds") for at, split in enumerate(splits) if split and split.loop is loop]
        for loop in loops
    ]
    rows, keys = (
        runs_of(loop.extent, [(shard.cut, mesh.shape[at]) for at, shard, _ in own])
        for loop, own in zip(loops, factors, strict=True)
    )
    corners = rows[:, None].astype(float), keys.astype(float)

    def banded(rows: Array, keys: Array) -> Array:
        return np.asarray(_pairs_within(rows, keys, high) - _pairs_within(rows, keys, min(low - 1, high)))

    within = banded(*corners)
    if (size := parts.chunk) and high <= 0:
        whole, side = np.minimum(*corners) // size, np.asarray(float(size))
        within = whole * banded(side, side) + banded(*(np.minimum(end - whole * size, size) for end in corners))
    by_rows = totals_over(rows, np.diff(np.diff(within, axis=0), axis=1), mesh.shape, factors[0])
    both = totals_over(keys, np.moveaxis(by_rows, -1, 0), mesh.shape, factors[1])
    # No mesh axis splits both loops, so each has its extent on one side and 1 on the other.
    paired = both.transpose([axis for at in range(mesh.rank) for axis in (at, mesh.rank + at)])
    return paired.reshape(np.multiply(both.shape[: mesh.rank], both.shape[mesh.rank :]))


def operations_of(form: Form) -> list[frozenset[Var]]:
    """Those that count as FLOPs. A product of integers takes a matmul's time, so its own count too."""
    if not form.size:
        return []
    if scatter := scatter_of(form):
        return [loops.difference(scatter.rows) for loops in form.operations]
    if form.is_contraction and not form.operations:
        return [total.variables | set(total.loops) for total in form.reductions] * 2
    return form.operations


@lru_cache(maxsize=1 << 12)
def local_flops(form: Form, splits: Splits, mesh: DeviceMesh) -> Array:
    """Per device, as an array that broadcasts to the mesh's shape. Of attention, its two products count."""
    if parts := op.attention_of(form):
        features = parts.depth.extent + _extents(parts.column, splits, mesh)
        return np.asarray(2 * _iterations(parts.batch, splits, mesh) * _seen_pairs(form, splits, mesh) * features)
    return np.asarray(sum(_iterations(loops, splits, mesh) for loops in operations_of(form)), float)


_ONE_DEVICE = DeviceMesh.create((1,))


@lru_cache(maxsize=1 << 12)
def whole_flops(form: Form) -> int:
    return int(local_flops(form, (None,), _ONE_DEVICE).max())


def _sharers(factor: Expr, loop: Var) -> int:
    """How many neighbouring turns of a loop read the same element, as a group's heads or filters do."""
    if loop not in factor.variables:
        return loop.extent
    parents = [part for part in walk(factor) if loop in part.children]
    match parents:
        case [Apply(function="floor_divide", arguments=(_, Const(value=int(count))))]:
            return count
    return 1


@lru_cache(maxsize=1 << 12)
def _multiplied(form: Form) -> list[int]:
    """The operands of a product. Of attention, its keys stand for all."""
    parts = op.attention_of(form)
    loads = loads_in(parts.keyed)[:1] if parts else [load for each in form.reductions for load in loads_in(each)]
    return [load.operand for load in loads]


def _narrowest_itemsize(source: Node) -> int:
    sizes = [source.type.itemsize]
    while source.form and (source.op == "astype" or is_view(source.form)):
        source = source.operands[0]
        sizes.append(source.type.itemsize)
    return max(min(sizes), min(sizes[0], 2))


def product_itemsize(node: Node) -> float:
    """Of its wider operand, before any widening: a tensor core takes operands as they are stored."""
    if (packing := node.operands[-1].packing) and packing.product_bits < 16:
        return max(packing.product_bits, BITS[packing.element]) / 8
    return max(_narrowest_itemsize(node.operands[number]) for number in _multiplied(node.form))


def as_forward(step: Step) -> tuple[Node, Choice]:
    """The attention that a backward op differentiates, with its loops split as that op's are."""
    origin, choice = step.node.origin, step.choice
    if not (origin and origin.op and origin.op.form and choice):
        raise ValueError(f"{step.node!r} differentiates no op")
    return origin.op, _forward_choice(origin.op.form, origin.follows, choice.splits, step.tensor.mesh)


@lru_cache(maxsize=1 << 10)
def _forward_choice(form: Form, follows: tuple[tuple[Var, Var], ...], splits: Splits, mesh: DeviceMesh) -> Choice:
    axes = axes_of(form)
    loops = {own: loop for loop, own in follows if loop in form.loops or loop in axes.combiners}
    splits = tuple(
        split._replace(loop=loops[split.loop]) if split and split.loop in loops else None for split in splits
    )
    result, *operands = (DTensor(type, mesh, (None,) * mesh.rank) for type in (form.result, *form.operands))
    return choice_of(axes, tuple(operands), result, splits)


def kernel_work(group: Group) -> Work:
    """For its busiest device."""
    for step in group.steps if group.root.node.origin else ():
        if step.node.op == ATTENTION_BACKWARD and isinstance(work := op_work(*as_forward(step)), Attention):
            return work._replace(backward_passes=step.node.attributes["passes"])
    if group.root.node.replaces and group.root.form and keeps_slots(group.root.form):
        new = fullest(group.root.operands[1].tensor)
        return Stream(0, new[0] + math.prod(new[1]) * group.root.tensor.type.itemsize)
    steps = tuple([(step.form, step.choice) for step in group.steps])
    products = (step.node for step in group.steps if step.form and step.form.is_contraction)
    return work_of(steps, group.wiring, next(map(product_itemsize, products), 0))


@lru_cache(maxsize=1 << 12)
def work_of(steps: tuple[tuple[Form, Choice], ...], wiring: Wiring, itemsize: float) -> Work:
    # Backwards from the result, how many elements of each tensor are touched. A lookup or a slice reads only some.
    result, mesh = fullest(steps[-1][1].result), steps[-1][1].result.mesh
    touched, sizes, through = {~(len(steps) - 1): _elements(steps[-1][1].result)}, dict[int, int](), dict[int, float]()
    for place, (form, choice) in reversed(list(enumerate(steps))):
        routing = _routing(choice)
        for position, (number, needed) in enumerate(zip(wiring[place], choice.needed, strict=True)):
            held = _elements(needed)
            if routing and not needed.fill and _has_experts(form, position, choice):
                held = held * routing.touched // routing.experts
            loads = sum(load.operand == position for load in form.loads)
            read = held if form.reductions and loads else touched[~place] * loads
            sizes[number] = max(sizes.get(number, 0), held)
            touched[number] = min(touched.get(number, 0) + read, sizes[number])
            through[number] = needed.itemsize
    moved = result[0] + round(sum(count * through[number] for number, count in touched.items() if number >= 0))

    def source_elements(number: int) -> int:
        """The fewest on the way from memory, since a repeat of grouped heads is never stored."""
        return min([touched[number], *([max(map(source_elements, wiring[~number]), default=0)] if number < 0 else [])])

    for place, (form, choice) in enumerate(steps):

        def most(*loops: Var, splits: Splits = choice.splits) -> int:
            return int(_iterations(loops, splits, mesh).max())

        if parts := op.attention_of(form):
            heads, keys, depth = most(*parts.batch), most(parts.key), parts.depth.extent
            stored = source_elements(wiring[place][_multiplied(form)[0]]) // max(keys * depth, 1)
            pairs = int(_seen_pairs(form, choice.splits, mesh).max())
            shape = most(parts.row), keys, depth, most(parts.column)
            return Attention(heads, max(min(stored, heads), 1), *shape, pairs, itemsize, moved)
        if form.is_contraction and len(form.reductions) == 1:
            (total,) = form.reductions
            left, right = total.body.children
            loops = [loop for loop in form.loops if loop in total.variables]
            if routing := _routing(choice):
                if grouped := _grouped(form, choice, routing, itemsize, moved):
                    return grouped
                continue
            m, n = (math.prod(min(_sharers(other, loop), most(loop)) for loop in loops) for other in (right, left))
            # Where neither operand is used again, as in a depthwise convolution, there is no tile to fill.
            if max(m, n) > 1 and (min(m, n) > 1 or len(total.loops) == 1):
                return Matmul(max(most(*loops) // max(m * n, 1), 1), m, n, most(*total.loops), itemsize, moved)
    flops = (local_flops(form, choice.splits, mesh).max() * filled_share(choice.filled) for form, choice in steps)
    return Stream(int(sum(flops)), moved)


def _elements(tensor: DTensor) -> int:
    return math.ceil(math.prod(fullest(tensor)[1]) * filled_share(tensor))


def _routing(choice: Choice) -> Routing | None:
    if not ((filled := choice.filled) and filled.fill and filled.type.size):
        return None
    experts, *tokens = fullest(filled)[1][: len(filled.fill.rows)]
    return routing_of(experts, math.prod(tokens), filled_share(filled))


def _row_loops(form: Form, choice: Choice) -> list[frozenset[Var]]:
    """Those along the experts, and then those along each axis of the tokens."""
    for load in form.loads:
        if fill := choice.needed[load.operand].fill:
            return [index.variables for index in load.indices[: len(fill.rows)]]
    return [frozenset([loop]) for loop in form.loops[: len(choice.result.fill.rows)]] if choice.result.fill else []


def _has_experts(form: Form, operand: int, choice: Choice) -> bool:
    """Whether an operand has a part for each expert, whatever the token, as a weight does."""
    experts, *tokens = _row_loops(form, choice)
    read = frozenset[Var]().union(*(load.variables for load in form.loads if load.operand == operand))
    return bool(experts & read) and all(map(read.isdisjoint, tokens))


def _grouped(form: Form, choice: Choice, routing: Routing, itemsize: float, moved: int) -> Matmul | None:
    """None for a product that only weighs or sums rows, and so has no tile to fill."""
    (total,), rows = form.reductions, frozenset[Var]().union(*_row_loops(form, choice))
    features = sorted((total.variables | set(total.loops)) - rows, key=lambda loop: (loop in total.loops, loop.name))
    if len(features) < 2:
        return None
    mesh, summed = choice.result.mesh, [loop for loop in features if loop in total.loops]
    if summed:
        n, k = (int(_iterations(loops, choice.splits, mesh).max()) for loops in ({*features} - {*summed}, summed))
        return Matmul(routing.touched, routing.rows, n, k, itemsize, moved, is_grouped=True)
    m, n = (int(_iterations(loops, choice.splits, mesh).max()) for loops in (features[:1], features[1:]))
    return Matmul(routing.touched, m, n, routing.rows, itemsize, moved, is_grouped=True)  # a weight's gradient


@lru_cache(maxsize=1 << 10)
def _nodes_spanned(mesh: DeviceMesh, positions: tuple[int, ...], devices_per_node: int) -> int:
    """By the group along these mesh axes that spans the most."""
    nodes = np.reshape(mesh.devices, mesh.shape) // devices_per_node
    members = math.prod(mesh.shape[position] for position in positions)
    groups = np.sort(np.moveaxis(nodes, positions, range(len(positions))).reshape(members, -1), axis=0)
    return 1 + int((np.diff(groups, axis=0) > 0).sum(axis=0).max())


@lru_cache(maxsize=1 << 12)
def traffic_of(exchange: Exchange, devices_per_node: int) -> Traffic:
    source, target = exchange.before.mesh, exchange.after.mesh
    if exchange.kind != "transfer":
        nodes = _nodes_spanned(source, exchange.mesh_axes, devices_per_node)
        return Traffic(exchange.kind, exchange.sent_bytes, -(-exchange.group_size // nodes), nodes)
    here, there = (np.array(mesh.devices) // devices_per_node for mesh in (source, target))
    is_pairwise = source.shape == target.shape and exchange.before.layout == exchange.after.layout
    crosses = (here != there).any() if is_pairwise else np.ptp(np.concatenate([here, there])) > 0
    return Traffic(exchange.kind, exchange.sent_bytes, *((1, 2) if crosses else (2, 1)))


@lru_cache(maxsize=1 << 12)
def exchange_seconds(exchange: Exchange, hardware: Hardware, is_served: bool = False) -> float:
    if exchange.kind == "slice":
        return 0.0
    if exchange.kind == "copy":
        return exchange.sent_bytes / hardware.host_bandwidth + (hardware.latency_seconds if exchange.sent_bytes else 0)
    traffic = traffic_of(exchange, hardware.devices_per_node)
    return (served_seconds if is_served else traffic_seconds)(traffic, hardware)


def op_work(node: Node, choice: Choice) -> Work:
    """As a kernel of its own."""
    assert node.form is not None
    itemsize = product_itemsize(node) if node.form.is_contraction else 0
    return work_of(((node.form, choice),), (tuple(range(len(node.operands))),), itemsize)
