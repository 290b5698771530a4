"""Local forms of attention, with operands and with results from NumPy alone, for the kernels of every target."""

import math
from dataclasses import dataclass, fields

import numpy as np

from axiscope.ir.arithmetic import add, affine, call, cast, const, floor_divide, floor_mod, multiply, select, variable
from axiscope.ir.conditions import FALSE, TRUE, both
from axiscope.ir.expression import Load, Reduce
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import DTYPES, TensorType, working_dtype
from axiscope.ops.attention import softmax_of, with_log_sum_exp

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
STRIPE, PERIOD, CAP = 24, 72, 1.5


@dataclass(frozen=True)
class Problem:
    queries: int
    keys: int
    depth: int = 16
    width: int = 16  # of a value
    dtype: str = "float32"
    heads: int = 2
    groups: int = 2
    window: int | None = None  # a query sees this many positions, up to its own
    offset: int = 0  # of the first query's position
    positions: str = "plain"  # or "striped" or "table"
    layout: str = "heads"  # or "merged", or "transposed" for keys and values
    bias: bool = False
    cap: bool = False
    sink: float | None = None  # that of the first head
    scales_factors: bool = False
    zeroes_empty_rows: bool = False
    log_sum_exp: bool = False

    def __str__(self):
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return "-".join(f"{name}={getattr(self, name)}" for name in changed)

    def _positions(self):
        rows, keys = np.arange(self.queries), np.arange(self.keys)
        if self.positions == "striped":
            rows, keys = (PERIOD * (each // STRIPE) + each % STRIPE for each in (rows, keys))
        if self.positions == "table":  # out of order within each run of 8, and more than the ends would suggest
            rows, keys = (each + 20 * (each % 8 == 3) for each in (rows, keys))
        return rows, keys

    def seen(self):
        rows, keys = self._positions()
        distance = rows[:, None] + self.offset - keys
        return (distance >= 0) & (distance < (self.window or 0)) | (self.window is None)

    def tensors(self):
        """Queries, keys and values are [head, position, depth] here."""
        random = np.random.default_rng(0)
        shapes = {
            "query": (self.heads, self.queries, self.depth),
            "key": (self.groups, self.keys, self.depth),
            "value": (self.groups, self.keys, self.width),
            "bias": (self.queries, self.keys) if self.bias else (1, 1),
        }
        found = {name: random.standard_normal(shape).astype(DTYPES[self.dtype]) for name, shape in shapes.items()}
        return found | {"sink": ((self.sink or 0) + np.arange(self.heads)).astype(DTYPES[self.dtype])}

    def operands(self, tensors):
        query, key, value, *others = tensors.values()
        if self.layout == "merged":
            query, key, value = (each.transpose(1, 0, 2).reshape(each.shape[1], -1) for each in (query, key, value))
        if self.layout == "transposed":
            key, value = key.mT, value.mT
        return [np.array(each, order="C") for each in (query, key, value, *others, self.offset, *self._positions())]

    def form(self):
        types = tuple(TensorType(array.shape, array.dtype.name) for array in self.operands(self.tensors()))
        wide, keys = working_dtype(self.dtype), tuple(variable(f"k{n}", self.keys) for n in range(3))
        key, depth = keys[0], variable("k3", self.depth)
        if self.layout == "merged":
            row, last = spatial_loops(shape := (self.queries, self.heads * self.width))
            head, column = floor_divide(last, self.width), floor_mod(last, self.width)
        else:
            head, row, column = spatial_loops(shape := (self.heads, self.queries, self.width))
        # As in a local form, a loop of one turn appears in no index.
        row, column, position, inner = (affine([(axis, 1)]) for axis in (row, column, key, depth))
        group = floor_divide(head, self.heads // self.groups)

        def load(number, *indices):
            return cast(Load(self.dtype, number, indices), wide)

        def factor(number, head, position, inner, size):
            indices = (head, inner, position) if self.layout == "transposed" and number else (head, position, inner)
            value = load(
                number, *((position, affine([(head, size), (inner, 1)])) if self.layout == "merged" else indices)
            )
            return multiply(value, 0.75) if self.scales_factors else value

        product = multiply(factor(0, head, row, inner, self.depth), factor(1, group, position, inner, self.depth))
        score = multiply(Reduce(wide, "add", (depth,), product), self.depth**-0.5)
        score = multiply(call("tanh", score), CAP) if self.cap else score
        score = add(score, load(3, row, position)) if self.bias else score
        score = select(self._mask(row, position), score, const(-math.inf, wide))
        sink = None if self.sink is None else const(self.sink, wide) if self.sink == -math.inf else load(4, head)
        softmax = softmax_of(score, keys, sink)
        body = Reduce(wide, "add", (key,), multiply(softmax.share, factor(2, group, position, column, self.width)))
        body = select(call("less", 0, softmax.weights), body, const(0, wide)) if self.zeroes_empty_rows else body
        form = Form(types, shape, cast(body, self.dtype))
        return with_log_sum_exp(form) if self.log_sum_exp else form

    def _mask(self, row, key):
        def table(number, *indices):
            return call("minimum", call("maximum", Load("int64", number, indices), -(2**20)), 2**20)

        if not self.window:
            return TRUE if self.window is None else FALSE
        if self.positions == "striped":
            row, key = (affine([(floor_divide(at, STRIPE), PERIOD), (floor_mod(at, STRIPE), 1)]) for at in (row, key))
        if self.positions == "table":
            row, key = table(6, row), table(7, key)
        row = add(row, table(5))
        return both(call("less_equal", key, row), call("less", row, add(key, self.window)))

    @np.errstate(all="ignore")
    def expected(self, tensors):
        query, key, value, bias, sink = (each.astype(np.float64) for each in tensors.values())
        key, value = (np.repeat(each, self.heads // self.groups, axis=0) for each in (key, value))
        query, key, value = (each * (0.75 if self.scales_factors else 1) for each in (query, key, value))
        scores = query @ key.mT / math.sqrt(self.depth)
        scores = (CAP * np.tanh(scores) if self.cap else scores) + (bias if self.bias else 0)
        scores = np.where(self.seen(), scores, -np.inf)
        sinks = np.full_like(sink, -np.inf) if self.sink is None else sink
        largest = np.maximum(scores.max(axis=2, keepdims=True), sinks[:, None, None])
        weights = np.exp(scores - largest)
        total = weights.sum(axis=2, keepdims=True) + np.exp(sinks[:, None, None] - largest)
        result = weights / total @ value
        result = np.where(total > 0, result, 0) if self.zeroes_empty_rows else result
        if self.log_sum_exp:
            return np.concatenate([result, largest, np.where(largest == -np.inf, 0, np.log(total))], axis=2)
        return result.transpose(1, 0, 2).reshape(self.queries, -1) if self.layout == "merged" else result

    def check(self, run, tensors=None, poisoned=()):
        """`run` takes the operands. The values of the `poisoned` keys are NaN, so it must never read them."""
        tensors = tensors or self.tensors()
        expected, tolerance = self.expected(tensors), TOLERANCES[self.dtype]
        tensors["value"][:, poisoned] = np.nan
        np.testing.assert_allclose(run(self.operands(tensors)).astype(np.float64), expected, tolerance, tolerance)

    def distant_keys(self, block=64):
        """Those of the blocks that lie wholly before or after all that any query sees."""
        blocks, seen = np.arange(self.keys) // block, np.flatnonzero(self.seen().any(axis=0)) // block
        return np.flatnonzero((blocks < seen.min(initial=self.keys)) | (blocks > seen.max(initial=-1)))


def extremes(dtype, queries):
    """A problem, and tensors whose first rows have masked blocks, huge scores, no keys at all, NaN and infinity."""
    problem = Problem(queries, 150, dtype=dtype, heads=1, groups=1, bias=True, log_sum_exp=True)
    tensors = problem.tensors()
    bias = tensors["bias"]
    bias[0, :140], bias[1, 5:], bias[2, 149], bias[3], bias[4, 70] = -np.inf, -np.inf, 500, -np.inf, np.nan
    bias[5, 3], bias[6, 1:], bias[6, 0] = np.inf, -np.inf, np.nan
    return problem, tensors


CAUSAL = 1 << 19
# Each is checked with NaN in its `distant_keys`.
PROBLEMS = [
    Problem(70, 75, 24, 10, window=CAUSAL, layout="merged", heads=4),
    Problem(1, 300, 32, 32, heads=6, window=70, offset=200, sink=1.0, log_sum_exp=True),
    Problem(37, 290, 16, 24, window=30, offset=100, cap=True, bias=True, scales_factors=True, groups=1),
    Problem(3, 200, 7, 5, layout="transposed", window=90, offset=230, positions="striped"),
    Problem(40, 260, window=20, offset=130, positions="table", zeroes_empty_rows=True),
    Problem(33, 130, window=CAUSAL, offset=-9, log_sum_exp=True, sink=-math.inf),
    Problem(50, 250, 64, 64, window=60, offset=250, positions="striped", log_sum_exp=True, heads=1, groups=1),
    Problem(20, 70, window=CAUSAL, offset=-30, zeroes_empty_rows=True),
    Problem(20, 70, window=CAUSAL, offset=-10, sink=-1.0, layout="transposed"),
    Problem(1, 40, 20, 3, heads=1, groups=1, bias=True),
    Problem(2, 33, 80, 48, heads=8, layout="merged", sink=3.0),
    Problem(17, 20, 530, 520, heads=1, groups=1, log_sum_exp=True),
    Problem(130, 2, 2, 2, heads=3, groups=3),
]
# What is left of attention on a device that has one column, one key or none in sight. Generic kernels take most.
DEGENERATE = [
    Problem(5, 40, 8, 1, window=9, offset=20),
    Problem(5, 1, 8, 4, window=CAUSAL, offset=-2, zeroes_empty_rows=True),
    Problem(5, 1, 8, 4, sink=0.5),
    Problem(3, 40, 1, 4),
    Problem(3, 40, window=0, zeroes_empty_rows=True),
    Problem(3, 40, window=0, sink=0.5),
]
