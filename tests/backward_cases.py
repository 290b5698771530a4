"""Local forms of attention's gradient and of scatters, with results from NumPy alone, for every target's kernels."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from attention_cases import CAP, CAUSAL, TOLERANCES, Problem
from axiscope.ir.arithmetic import add, affine, call, cast, const, floor_divide, floor_mod, multiply, select, variable
from axiscope.ir.conditions import both
from axiscope.ir.expression import Load, Reduce
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import DTYPES, TensorType
from axiscope.ops.attention import attention_of
from axiscope.ops.attention_gradient import KEYS, PASSES, QUERIES, STATISTICS, VALUES
from axiscope.passes.gradient.attention import attention_pieces


@dataclass(frozen=True)
class Gradient:
    """One op of a problem's backward pass. Keys and values have a gradient for each query head."""

    problem: Problem
    label: str

    def __str__(self):
        return f"{self.label}-{self.problem}"

    def of_type(self, dtype):
        return replace(self, problem=replace(self.problem, dtype=dtype))

    @cached_property
    def _pieces(self):
        form = self.problem.form()
        total = attention_of(form).total
        factors = (cast(factor, self.problem.dtype) for factor in total.body.arguments)
        body = Reduce(self.problem.dtype, "add", total.loops, multiply(*factors))
        return attention_pieces(replace(form, body=body), {0, 1, 2})

    @property
    def _piece(self):
        return next(piece for piece in self._pieces if piece and piece.label == self.label)

    def form(self):
        return self._piece.form

    @np.errstate(all="ignore")
    def _expected(self, tensors, upstream):
        problem = self.problem
        query, key, value, bias, sink = (each.astype(np.float64) for each in tensors.values())
        key, value = (np.repeat(each, problem.heads // problem.groups, axis=0) for each in (key, value))
        query, key, value = (each * (0.75 if problem.scales_factors else 1) for each in (query, key, value))
        dots = query @ key.mT / math.sqrt(problem.depth)
        scores = (CAP * np.tanh(dots) if problem.cap else dots) + (bias if problem.bias else 0)
        scores = np.where(problem.seen(), scores, -np.inf)
        sinks = (np.full_like(sink, -np.inf) if problem.sink is None else sink)[:, None, None]
        largest = np.maximum(scores.max(axis=2, keepdims=True), sinks)
        total = np.exp(scores - largest).sum(axis=2, keepdims=True) + np.exp(sinks - largest)
        shares = np.nan_to_num(np.exp(scores - largest) / total)
        along = upstream @ value.mT
        mean = (shares * along).sum(axis=2, keepdims=True)
        slopes = shares * (along - mean) * (CAP / np.cosh(dots) ** 2 if problem.cap else 1) / math.sqrt(problem.depth)
        statistics = np.where(largest == -np.inf, 0, np.concatenate([largest, 1 / total], axis=2))
        gradients = {QUERIES: slopes @ key, KEYS: slopes.mT @ query, VALUES: shares.mT @ upstream}
        return {"mean_grad": mean, STATISTICS: statistics, **gradients}

    def check(self, run, block=64):
        """`run` takes the operands. What it sums is NaN in the blocks that no row sees, so it must skip those."""
        problem, tensors, form = self.problem, self.problem.tensors(), self.form()
        shape = problem.heads, problem.queries, problem.width
        upstream = np.random.default_rng(1).standard_normal(shape).astype(DTYPES[problem.dtype])
        expected = self._expected(tensors, upstream.astype(np.float64))
        if self.label in (KEYS, VALUES):
            blocks, seen = np.arange(problem.queries) // block, np.flatnonzero(problem.seen().any(axis=1)) // block
            distant = (blocks < seen.min()) | (blocks > seen.max())
            tensors["query"][:, distant] = upstream[:, distant] = np.nan
        else:
            tensors["key"][:, problem.distant_keys(block)] = np.nan
        given = [
            *problem.operands(tensors),
            upstream,
            None,
            *(expected.get(each and each.label) for each in self._pieces),
        ]
        types = zip(self._piece.operands, form.operands, strict=True)
        result = run([given[number].astype(DTYPES[type.dtype]).reshape(type.shape) for number, type in types])
        wanted, tolerance = expected[self.label].reshape(form.shape), TOLERANCES[problem.dtype]
        np.testing.assert_allclose(result.astype(np.float64), wanted, tolerance, tolerance * np.abs(wanted).max())


GRADIENTS = [
    Gradient(problem, label)
    for problem in (
        Problem(70, 75, 24, 10, window=CAUSAL, heads=4),
        Problem(37, 290, 16, 24, window=30, offset=100, cap=True, bias=True, scales_factors=True, groups=1),
        Problem(200, 50, 7, 5, layout="transposed", window=90, offset=-230, positions="striped", sink=1.0),
        Problem(40, 260, window=20, offset=130, positions="table", sink=0.0),
        Problem(150, 33, window=CAUSAL, offset=-70),
        Problem(3, 100, 32, 32, heads=6, bias=True),
        Problem(100, 3, 80, 16, heads=1, groups=1),
        Problem(17, 20, 530, 140, heads=1, groups=1),
    )
    for label in PASSES
]


@dataclass(frozen=True)
class Scatter:
    """`terms[sequence, token, column]` go to the rows that their ids name. Some name none that the device holds."""

    rows: int
    sequences: int
    tokens: int
    columns: int
    held: str = "all"  # or "shifted", "striped" or "table"
    ids: str = "shared"  # or "pairs", whose second names the column, or "by_column"
    has_tail: bool = False
    dtype: str = "float32"

    def _names(self):
        rows = np.arange(self.rows)
        return {"all": rows, "shifted": rows + 7, "striped": rows // 2 * 6 + rows % 2, "table": rows[::-1] * 2}[
            self.held
        ]

    def operands(self):
        """Whole numbers, whose sums are exact. The first row has many terms."""
        random, tokens, names = np.random.default_rng(0), (self.sequences, self.tokens), self._names()
        ids = random.integers(-2, names.max() + 3, (*tokens, self.columns))
        ids[random.random(ids.shape) < min(0.2, 20 / math.prod(tokens))] = names[0]
        ids[..., -1] %= self.columns
        terms, before = (
            random.integers(-2, 3, (*shape, self.columns)).astype(DTYPES[self.dtype]) for shape in (tokens, [self.rows])
        )
        return [ids, terms, before, names]

    def form(self):
        row, column = (affine([(loop, 1)]) for loop in spatial_loops((self.rows, self.columns)))
        loops = variable("k0", self.sequences), variable("k1", self.tokens)
        token = tuple(affine([(loop, 1)]) for loop in loops)
        stripes = affine([(floor_divide(row, 2), 6), (floor_mod(row, 2), 1)])
        name = {"all": row, "shifted": add(row, 7), "striped": stripes, "table": Load("int64", 3, (row,))}[self.held]
        named = call("equal", Load("int64", 0, (*token, column if self.ids == "by_column" else const(0))), name)
        if self.ids == "pairs":
            named = both(named, call("equal", Load("int64", 0, (*token, const(self.columns - 1))), column))
        term = Load(self.dtype, 1, (*token, const(0) if self.ids == "pairs" else column))
        body = Reduce(self.dtype, "add", loops, select(named, term, const(0, self.dtype)))
        body = add(Load(self.dtype, 2, (row, column)), multiply(body, 2)) if self.has_tail else body
        types = tuple(TensorType(array.shape, array.dtype.name) for array in self.operands())
        return Form(types, (self.rows, self.columns), body)

    def check(self, run):
        ids, terms, before, names = operands = self.operands()
        whole, columns = np.zeros((names.max() + 5, self.columns)), np.arange(self.columns)
        places = ids if self.ids == "by_column" else ids[..., :1], ids[..., -1:] if self.ids == "pairs" else columns
        np.add.at(whole, places, (terms[..., :1] if self.ids == "pairs" else terms).astype(np.float64))
        expected = before.astype(np.float64) + 2 * whole[names] if self.has_tail else whole[names]
        np.testing.assert_array_equal(run(operands).astype(np.float64), expected)


# Each is large enough to be worth sorting.
SCATTERS = [
    Scatter(1500, 3, 7, 140, "striped", has_tail=True),
    Scatter(900, 4, 32, 40, dtype="bfloat16"),
    Scatter(300, 1, 1025, 19, "shifted", dtype="float16", has_tail=True),
    Scatter(6000, 2, 1, 400, "table"),
    Scatter(400, 5, 301, 9, "shifted", "pairs"),
    Scatter(600, 7, 43, 24, ids="by_column"),
]
