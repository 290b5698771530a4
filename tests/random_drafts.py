"""A program under construction for `random_programs`, which keeps itself well conditioned."""

import math
import random
from functools import partial

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.types import FLOATS, TensorType
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_form, evaluate_op

MAX_OPS, MAX_OUTPUTS, MAX_ELEMENTS, MAX_RANK = 12, 3, 2000, 5
SIZES = (1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 8, 9, 10, 11, 12, 12, 13)

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
# These jump, so a last bit of difference in an operand can change the result altogether.
DISCONTINUOUS = (
    *(*COMPARISONS, "floor", "ceil", "round", "sign", "floor_divide", "floor_mod", "mod"),
    *("logical_not", "logical_and", "logical_or", "logical_xor", "top_k_mask"),
)
# These never round, so exact operands give an exact result.
EXACT = (
    *(*DISCONTINUOUS, "negative", "abs", "nn.relu", "maximum", "minimum", "max", "min", "nn.max_pool", "where"),
    *("reshape", "permute_dims", "broadcast_to", "strided_slice", "concat", "repeat", "tile", "tril", "triu"),
    *("take", "gather_elements", "gather_nd", "astype", "annotate_sharding", "full", "arange"),
)


class Rejected(Exception):
    """The step does not suit the tensor that it was given."""


def require(condition):
    if not condition:
        raise Rejected


class Draft:
    """A program under construction, with the value of each tensor."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.builder = GraphBuilder()
        self.values = {}
        self.disturbed = {}  # for each tensor that is not exact, its value under exaggerated rounding errors

    def chance(self, probability):
        return self.random.random() < probability

    def size(self, most=13):
        return self.random.choice([size for size in SIZES if size <= most])

    def axis(self, x, extra=0):
        require(x.type.rank + extra)
        return self.random.randrange(-x.type.rank - extra, x.type.rank + extra)

    def axes(self, x):
        require(x.type.rank)
        count = min(self.random.choice((1, 1, 1, 2, 2, 3)), x.type.rank)
        return tuple(axis - x.type.rank * self.chance(0.3) for axis in self.random.sample(range(x.type.rank), count))

    def leaf(self, shape, dtype="float32", low=-2, high=2, role=None):
        """A new input, weight or constant. Floats lie on a binary grid, so that comparing them is safe."""
        require(math.prod(shape) <= MAX_ELEMENTS)
        steps = self.random.choice((4, 1024, 1024)) if dtype in FLOATS else 1
        low, high = (0, 1) if dtype == "bool" else (math.ceil(low * steps), high * steps)
        value = np.asarray(self.numbers.integers(low, high, shape, endpoint=True) / steps).astype(dtype)
        role = role or self.random.choice(("weight", "weight", "weight", "input", "input", "constant"))
        if role == "constant":
            node = self.builder.constant("c", value)
        else:
            node = self.builder.parameter(role[0], TensorType(tuple(shape), dtype), role)
        self.values[node] = value
        return node

    def tensor(self, fits, shape, dtype, low=None, high=None, exact=False):
        """Often an earlier tensor whose shape `fits` and whose values are in range, or else a new one of `shape`."""
        earlier = [
            node
            for node in self.builder.nodes
            if node.type.dtype == dtype and fits(node.type.shape) and not (exact and node in self.disturbed)
            if low is None or low <= self.values[node].min() <= self.values[node].max() <= high
        ]
        if earlier and self.chance(0.6):
            return self.random.choice(earlier)
        return self.leaf(shape, dtype) if low is None else self.leaf(shape, dtype, low, high)

    def shaped(self, shape, dtype, **limits):
        return self.tensor(tuple(shape).__eq__, shape, dtype, **limits)

    def partner(self, shape, dtype, **limits):
        """A tensor that broadcasts with `shape`."""
        new = [1 if self.chance(0.2) else size for size in shape]
        new = new[self.random.randint(0, len(new)) :] if self.chance(0.4) else new
        return self.tensor(partial(broadcasts, shape), new, dtype, **limits)

    def apply(self, op, *operands, **attributes):
        require(op not in DISCONTINUOUS or self.disturbed.keys().isdisjoint(operands))
        try:
            form_of(op, tuple(operand.type for operand in operands), attributes)
        except AxiscopeError:
            raise Rejected from None
        node = self.builder.apply(op, operands, op.removeprefix("nn."), **attributes)
        return self._evaluate(node, lambda arrays: evaluate_op(op, arrays, attributes))

    def loop_nest(self, form, operands):
        node = self.builder.loop_nest(form, operands, "nest", f"nest_{len(self.builder.nodes)}")
        return self._evaluate(node, partial(evaluate_form, form))

    def _evaluate(self, node, evaluate):
        require(0 < node.type.size <= MAX_ELEMENTS and node.type.rank <= MAX_RANK and len(self.ops()) <= MAX_OPS)
        value = self.values[node] = evaluate([self.values[operand] for operand in node.operands])
        largest = np.abs(value.astype("float64")).max()
        require(0 < largest <= 50)  # a tensor of zeros would hide every fault before it
        if node.type.dtype in FLOATS and not (node.op in EXACT and self.disturbed.keys().isdisjoint(node.operands)):
            results = [evaluate([self._disturb(operand, run) for operand in node.operands]) for run in range(2)]
            self.disturbed[node] = [self._noisy(result, largest) for result in results]
            require(largest >= 0.05 and np.abs(np.array(self.disturbed[node]) - value).max() <= 1.5e-5 * largest)
        return node

    def _disturb(self, node, run):
        value = self.disturbed[node][run] if node in self.disturbed else self.values[node]
        return self._noisy(value, value) if node.type.dtype in FLOATS else value

    def _noisy(self, value, scale):
        signs = np.sign(self.numbers.normal(size=value.shape))
        return np.asarray(value + 4e-7 * scale * signs, value.dtype)

    def ops(self):
        return [node for node in self.builder.nodes if node.role == "activation"]

    def unread(self):
        read = {operand for node in self.builder.nodes for operand in node.operands}
        return [node for node in self.builder.nodes if node not in read]

    def attempt(self, step):
        """Add `step` on some tensor, or leave the program as it was. Tells which."""
        count, unread = len(self.builder.nodes), self.unread()
        branches = len(unread) < MAX_OUTPUTS and self.chance(0.3)
        x = self.random.choice([self.builder.nodes[0], *self.ops()] if branches else unread)
        try:
            if x.type.dtype != "float32" and self.chance(0.5):
                x = self.apply("astype", x, dtype="float32")
            result = step(self, x)
            require(result.type.size >= min(x.type.size, 12) or self.chance(0.25))  # tiny tensors have little to split
            require(len(self.unread()) <= MAX_OUTPUTS and all(node.role == "activation" for node in self.unread()))
        except Rejected:
            del self.builder.nodes[count:]
            return False
        return True


def broadcasts(first, second):
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))
