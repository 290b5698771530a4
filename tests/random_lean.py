"""Random programs and placements that lead to statistics, partial sums, halos, rolls and long running sums."""

import random
from functools import partial

import random_programs as steps
from axiscope.ir.graph import Annotation
from axiscope.ir.placement import Placement
from random_drafts import Draft, require

LONG_SIZES = (8, 12, 17, 24, 30, 48, 65, 96, 130, 270)


def branches(draft, x):
    """Two sums over the same axis, which then meet."""
    require(x.type.rank)
    width, dtype = draft.size(), x.type.dtype
    products = [draft.apply("matmul", x, draft.leaf((x.type.shape[-1], width), dtype, -1, 1)) for _ in range(2)]
    if draft.chance(0.5):
        products[0] = steps.arithmetic(draft, products[0])
    return draft.apply(draft.random.choice(("add", "add", "subtract", "multiply", "maximum")), *products)


def shrinking(draft, x):
    """A sum, some linear work, and then something smaller."""
    x = draft.random.choice((steps.matmul, partial(steps.reduction, "sum")))(draft, x)
    x = draft.random.choice(_LINEAR)(draft, x)
    return draft.random.choice((steps.strided_slice, steps.take, steps.matmul, partial(steps.reduction, "mean")))(
        draft, x
    )


def roll(draft, x):
    """Or a shift, which brings in other values."""
    axis = draft.random.choice((-1, draft.axis(x)))
    size = x.type.shape[axis]
    require(size > 2)
    by = draft.random.choice((1, 2, size - 1, draft.random.randrange(1, size)))

    def stretch(begin, end):
        return draft.apply("strided_slice", x, axes=(axis,), begin=(begin,), end=(end,), strides=(1,))

    rest = stretch(0, by) if draft.chance(0.7) else draft.leaf(steps.with_size(x.type.shape, axis, by), x.type.dtype)
    return draft.apply("concat", *draft.random.sample([stretch(by, size), rest], 2), axis=axis)


_LINEAR = [
    *(steps.arithmetic, steps.arithmetic, steps.where, steps.reshape, steps.permute_dims, steps.concat, steps.repeat),
    *(partial(steps.elementwise, op) for op in ("negative", "divide")),
    *(steps.astype, partial(steps.triangle, "tril"), partial(steps.windowed, "nn.avg_pool")),
]
# By what they are likely to send in place of a tensor, with `P` for a partial sum. Seeds take them in turn.
KINDS = {
    "P": [branches, shrinking],
    "maximum": [partial(steps.softmax, op) for op in ("nn.softmax", "nn.log_softmax")],
    "sum": [partial(steps.norm, op) for op in ("nn.layer_norm", "nn.rms_norm")],
    "totals": [steps.cumsum],
    "borders": [partial(steps.windowed, op) for op in ("nn.conv", "nn.max_pool", "nn.avg_pool")],
    "elements": [steps.reshape, roll],
}
_ALL = [*_LINEAR, *(step for kind in KINDS.values() for step in kind), branches, shrinking]


def kind_of(seed):
    return list(KINDS)[seed % len(KINDS)]


def lean_program(seed):
    """As `random_program`. Its first input has a long last axis."""
    for restart in range(1000):
        draft = Draft(f"lean {seed}/{restart}")
        shape = [draft.size(most) for most in draft.random.choice([(7,), (2, 3)])]
        draft.leaf([*shape, draft.random.choice(LONG_SIZES)], low=-1, high=1, role="input")
        if any(draft.attempt(draft.random.choice(KINDS[kind_of(seed)])) for _ in range(10)):
            for _ in range(draft.random.randint(0, 5)):
                draft.attempt(draft.random.choice(_ALL))
            graph = draft.builder.finish(draft.unread())
            return graph, {node: draft.values[node] for node in graph.nodes if node.role in ("input", "weight")}
    raise AssertionError(f"seed {seed} gives no program")


def lean_annotations(graph, mesh, choose: random.Random):
    """That long axis is split. Few other tensors are bound, so that the partitioner has room."""
    annotations = {}
    for node in graph.nodes:
        options = ["R", "?", *range(node.type.rank)]
        entries = [choose.choice(options) for _ in mesh.shape]
        if node is graph.nodes[0]:
            entries[mesh.shape.index(max(mesh.shape))] = node.type.rank - 1
        if node is graph.nodes[0] or choose.random() < (0.4 if node in graph.outputs else 0.08):
            annotations[node] = Annotation(Placement(tuple(entries)), 0)
    return annotations
