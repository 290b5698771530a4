"""The gradient of attention. The general rule would store its scores, and this one computes them where it needs them.

With p the softmax of a row, its score gets p * (dy · value - dy · y). From there the chain rule goes on as usual, so a
mask, a bias or a soft cap needs no case. Keys and values get a gradient for each query head, which a group then sums.
"""

import math
from collections.abc import Set
from functools import reduce as fold

from axiscope.ir.arithmetic import add, call, cast, const, divide, multiply, reduce, rewrite, select, subtract, variable
from axiscope.ir.conditions import TRUE, both, negation
from axiscope.ir.expression import Apply, Const, Expr, Load, Var, reductions_in
from axiscope.ir.form import Form
from axiscope.ir.types import working_dtype
from axiscope.ops.attention import Attention, attention_of
from axiscope.ops.attention_gradient import KEYS, QUERIES, STATISTICS, VALUES
from axiscope.passes.gradient.adjoints import Piece, Tape, guarded, widened


def attention_pieces(form: Form, wanted: Set[int]) -> tuple[Piece | None, ...] | None:
    """None unless the form is attention and nothing more."""
    parts = attention_of(form)
    if not parts or parts.place != form.loops or parts.column is not form.loops[-1]:
        return None
    if (counted := _counted_rows(parts)) is None:
        return None
    tape, wide, rows = Tape(form, wanted), working_dtype(form.body.dtype), form.loops[:-1]
    # The dot product gets a loop of its own, since the gradients of its factors run along `depth` themselves.
    depth, feature = variable("depth", parts.depth.extent), variable("feature", parts.column.extent)
    score = widened(rewrite(parts.score, {parts.depth: depth}))
    tape.inline.update(reductions_in(score))
    gradient = guarded(tape.value(counted), tape.gradient)
    weighted = multiply(cast(gradient, wide), cast(tape.result, wide))
    mean = tape.helper([*rows, None], reduce("add", [parts.column], weighted), "mean_grad")
    largest, scale = _statistics(tape, parts)

    def share_of(logit: Expr) -> Expr:
        return multiply(call("exp", subtract(tape.value(logit), largest)), scale)

    value = cast(tape.value(parts.value), gradient.dtype)
    along_value = widened(rewrite(reduce("add", [parts.column], multiply(gradient, value)), {parts.column: feature}))
    start = multiply(share_of(score), subtract(along_value, mean))
    reached = tape.carry(score, {(TRUE, (*rows, parts.key)): start})
    keys = [*(parts.key if loop is parts.row else loop for loop in rows), *[parts.key] * (parts.row not in rows)]

    def send(factor: Expr, axes: list[Var], along: Var, weight: Expr, other: Expr, label: str) -> None:
        if tape.varying(factor):
            total = reduce("add", [along], multiply(cast(weight, other.dtype), other))
            tape.carry(factor, {(TRUE, tuple(axes)): cast(tape.helper(axes, total, label), factor.dtype)})

    if reached:
        weight = fold(add, (guarded(guard, adjoint) for (guard, _), adjoint in reached.items()))
        send(parts.query, [*rows, parts.depth], parts.key, weight, tape.value(parts.keyed), QUERIES)
        send(parts.keyed, [*keys, parts.depth], parts.row, weight, tape.value(parts.query), KEYS)
    send(
        parts.value,
        [*keys, parts.column],
        parts.row,
        guarded(tape.value(_seen(score)), share_of(score)),
        gradient,
        VALUES,
    )
    if sink := parts.sink and widened(parts.sink):
        tape.carry(sink, {(TRUE, rows): call("negative", multiply(share_of(sink), mean))})
    return tape.pieces


def _counted_rows(parts: Attention) -> Expr | None:
    """Where the result is the weighted sum and not zero. A row with no key is told by its statistics instead."""
    body, counted = parts.body, both()
    while body is not parts.total:
        match body:
            case Apply(function="select", arguments=(is_empty, Const(value=0), rest)):
                body, counted = rest, counted if reductions_in(is_empty) else both(counted, negation(is_empty))
            case _:
                return None
    return counted


def _seen(score: Expr) -> Expr:
    match score:
        case Apply(function="select", arguments=(seen, _, Const(value=hidden))) if hidden == -math.inf:
            return seen
    return TRUE


def _statistics(tape: Tape, parts: Attention) -> tuple[Expr, Expr]:
    """Each row's largest score, and what its exponentials are scaled by. Both are zero in a row that sees no key."""
    largest, weights = map(widened, parts.softmax[:2])
    column, is_seen = variable("column", 2), call("not_equal", largest, -math.inf)
    both_of = guarded(is_seen, select(call("less", column, 1), largest, divide(1, weights)))
    element = tape.helper([*tape.form.loops[:-1], column], both_of, STATISTICS)
    assert isinstance(element, Load)
    return rewrite(element, {column: const(0)}), rewrite(element, {column: const(1)})
