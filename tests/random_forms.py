"""Random loop nests for `random_programs`, like those that users write by hand. Every load is in range or guarded."""

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    cast,
    checked,
    const,
    floor_divide,
    floor_mod,
    multiply,
    reduce,
    rewrite,
    select,
    subtract,
    variable,
    within,
)
from axiscope.ir.expression import INDEX
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import Tensor

ACCESSES = {
    "plain": 10,
    "reduced": 4,
    **dict.fromkeys(("shifted", "padded", "strided", "reversed", "divided", "rolled", "merged", "window"), 1),
    **dict.fromkeys(("fixed", "indirect"), 1),
    "shared": 2,
}


class Nest:
    def __init__(self, draft):
        self.draft, self.random = draft, draft.random
        self.operands, self.spatial, self.reduced = [], [], []

    def loop(self, extent, reduced=False):
        loops = self.reduced if reduced else self.spatial
        loops.append(variable(f"{'k' if reduced else 's'}{len(loops)}", extent))
        return loops[-1]

    def load(self, node, indices):
        if node not in self.operands:
            self.operands.append(node)
        element = Tensor(self.operands.index(node), *node.type)(*indices)
        return select(within(indices, node.type.shape), element, const(0, node.type.dtype))

    def index(self, size):
        """An index into an axis of this size, over new loops or earlier ones."""
        shift, either = self.random.randrange(size), self.draft.chance(0.25)
        earlier = self.spatial + self.reduced
        match self.random.choices(list(ACCESSES), list(ACCESSES.values()))[0]:
            case "reduced":
                return self.loop(size, reduced=True)
            case "shifted":
                return add(self.loop(size - shift, either), shift)
            case "padded":
                return add(self.loop(size + self.random.randint(0, 2), either), self.random.choice((-2, -1, 1)))
            case "strided":
                stride = self.random.randint(2, 3)
                return affine([(self.loop(len(range(shift % stride, size, stride)), either), stride)], shift % stride)
            case "reversed":
                return subtract(size - 1, self.loop(size, either))
            case "divided":
                return floor_divide(self.loop(2 * size - self.random.randint(0, 1), either), 2)
            case "rolled":
                return floor_mod(add(self.loop(size * self.random.randint(1, 2), either), shift * either), size)
            case "merged":
                inner = self.random.choice([factor for factor in range(2, size) if size % factor == 0] or [1])
                return affine(
                    [(self.loop(size // inner, either), inner), (self.loop(inner, self.draft.chance(0.4)), 1)]
                )
            case "window":
                taps = min(size, self.random.randint(2, 3))
                return add(self.loop(size - taps + 1), self.loop(taps, reduced=True))
            case "fixed":
                return const(shift)
            case "indirect":
                loop = (
                    self.random.choice(earlier) if earlier and self.draft.chance(0.4) else self.loop(self.draft.size(7))
                )
                table = self.draft.shaped((loop.extent,), self.random.choice(("int32", INDEX)), low=0, high=size - 1)
                return checked(cast(self.load(table, [loop]), INDEX), size)
            case "shared" if earlier:  # a diagonal, or two axes of one flattened loop
                loop = self.random.choice(earlier)
                return floor_mod(floor_divide(loop, self.random.choice((1, 1, 2, 3))), size)
        return self.loop(size)

    def other(self, loops, dtype):
        """An element of another tensor, at some of these loops."""
        chosen = self.random.sample(loops, min(len(loops), self.random.randint(1, 3)))
        return self.load(self.draft.shaped([loop.extent for loop in chosen], dtype), chosen)


def random_form(draft, x):
    """A form that reads `x`, and its operands."""
    nest, dtype, choice = Nest(draft), x.type.dtype, draft.random.choice
    indices = [nest.index(size) for size in x.type.shape]
    body = nest.load(x, indices)
    if draft.chance(0.25):  # a stencil, or the tensor against its own transpose
        moved = [add(index, choice((0, 0, 1, -1))) for index in indices] if draft.chance(0.6) else indices[::-1]
        body = call(choice(("add", "subtract", "multiply")), body, nest.load(x, moved))
    if draft.chance(0.25):  # a loop that `x` does not follow
        nest.loop(draft.size(6), reduced=draft.chance(0.2))
    loops = nest.spatial + nest.reduced
    if draft.chance(0.6):
        body = call(choice(("multiply", "multiply", "add", "maximum")), body, nest.other(loops, dtype))
    if loops and draft.chance(0.25):
        body = add(body, multiply(cast(choice(loops), dtype), 0.25 if dtype in FLOATS else 1))
    if loops and draft.chance(0.25):
        limit = choice([*loops, const(draft.random.randint(0, 4))])
        guard = call(choice(("less_equal", "less_equal", "not_equal")), choice(loops), limit)
        body = select(guard, body, choice((const(0, dtype), const(1, dtype), call("negative", body))))
    element, body = body, reduce(choice(("add", "add", "add", "maximum", "minimum")), nest.reduced, body)
    if nest.reduced and draft.chance(0.4):  # work after the reduction, which a partial result must not reach
        second = reduce("maximum", nest.reduced, call("abs", element))
        body = choice(
            (body, body, multiply(body, 2), call("maximum", body, 0), add(body, second), subtract(body, second))
        )
        body = add(body, nest.other(nest.spatial, dtype)) if draft.chance(0.5) else body
    if draft.chance(0.4):
        draft.random.shuffle(nest.spatial)
    shape = tuple(loop.extent for loop in nest.spatial)
    body = rewrite(body, dict(zip(nest.spatial, spatial_loops(shape), strict=True)))
    return Form(tuple(operand.type for operand in nest.operands), shape, body), nest.operands
