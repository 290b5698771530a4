"""The ops of a mixture of experts. Between `dispatch` and `combine`, a tensor is `[expert, *tokens, feature]`.

Every expert has a row for every token, so no routing can drop one, and both axes split as any other does.
Only the rows of the tokens that chose the expert are filled, and cost counts only those.
"""

from axiscope.ir.arithmetic import call, cast, const, multiply, reduce, select, variable
from axiscope.ir.form import spatial_loops
from axiscope.ops.registry import Result, Tensor, define, expect, expect_floats

MATMULS = ("matmul", "grouped_matmul")


@define("top_k_mask")
def top_k_mask(scores: Tensor, *, k: int) -> Result:
    """True at the `k` largest along the last axis. Of equal scores, the earlier wins."""
    expect_floats(scores)
    expect(scores.rank and 0 < k <= scores.shape[-1], "`k` is out of range")
    *outer, own = spatial_loops(scores.shape)
    other = variable("k", scores.shape[-1])
    mine, theirs = scores(*outer, own), scores(*outer, other)
    is_ahead = select(call("less", other, own), call("less_equal", mine, theirs), call("less", mine, theirs))
    return scores.shape, call("less", reduce("add", [other], cast(is_ahead, "int32")), k)


@define("dispatch")
def dispatch(x: Tensor, routes: Tensor, *, chosen: int) -> Result:
    """`routes` is `[*tokens, expert]`, and has `chosen` entries for each token that are not zero. Each scales a row."""
    expect_floats(x)
    expect(x.rank and x.shape[:-1] == routes.shape[:-1], "the tokens differ")
    expect(routes.dtype in ("bool", x.dtype), "the element types differ")
    expect(routes.rank and 0 < chosen <= routes.shape[-1], "`chosen` is out of range")
    shape = (routes.shape[-1], *x.shape)
    expert, *token, feature = spatial_loops(shape)
    route, value = routes(*token, expert), x(*token, feature)
    return shape, select(route, value, const(0, x.dtype)) if routes.dtype == "bool" else multiply(route, value)


@define("grouped_matmul")
def grouped_matmul(rows: Tensor, matrices: Tensor) -> Result:
    """Each expert's rows by its own matrix."""
    expect_floats(rows, matrices)
    expect(rows.rank > 1 and matrices.rank == 3, "it needs rows and a matrix for each expert")
    expect((rows.shape[0], rows.shape[-1]) == matrices.shape[:2], "the experts or the summed axes differ")
    shape = (*rows.shape[:-1], matrices.shape[2])
    (expert, *token, column), inner = spatial_loops(shape), variable("k", rows.shape[-1])
    return shape, reduce("add", [inner], multiply(rows(expert, *token, inner), matrices(expert, inner, column)))


@define("combine")
def combine(rows: Tensor, weights: Tensor) -> Result:
    """Each token's sum over its experts. `weights` is `[*tokens, expert]`, and zero for the others."""
    expect_floats(rows, weights)
    expect(rows.rank > 1 and weights.shape == (*rows.shape[1:-1], rows.shape[0]), "the tokens or the experts differ")
    (*token, feature), expert = spatial_loops(rows.shape[1:]), variable("k", rows.shape[0])
    return rows.shape[1:], reduce("add", [expert], multiply(weights(*token, expert), rows(expert, *token, feature)))
