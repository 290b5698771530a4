"""Whether a form is linear in some operands, so that it can be applied to each term of their sums."""

from collections.abc import Set

from axiscope.ir.arithmetic import call, const, reduce, select, with_children
from axiscope.ir.expression import Apply, Expr, Load, Reduce, walk
from axiscope.ir.form import Form
from axiscope.ir.types import FLOATS, working_dtype


def narrows(form: Form) -> bool:
    """Whether its last act is to round to 16 bits. A partial result is rounded only once it is complete."""
    body = form.body
    return isinstance(body, Apply) and body.function == "cast" and working_dtype(body.dtype) != body.dtype


def is_linear(form: Form, operands: Set[int]) -> bool:
    """Adding something that does not depend on them is allowed, since one device can do that for all."""
    body = form.body.children[0] if narrows(form) else form.body
    return form.body.dtype in FLOATS and linear_part(body, operands) is not None


def linear_part(body: Expr, operands: Set[int]) -> Expr | None:
    """The terms that depend on these operands, or None unless each is proportional to one of their elements."""
    parts: dict[Expr, Expr] = {}  # of just the subexpressions that depend on them
    for part in walk(body):
        found = [parts.get(child) for child in part.children]
        if any(found):
            if part.dtype not in FLOATS or (linear := _combined(part, found)) is None:
                return None
            parts[part] = linear
        elif isinstance(part, Load) and part.operand in operands:
            parts[part] = part
    return parts.get(body, const(0, body.dtype))


def _combined(part: Expr, found: list[Expr | None]) -> Expr | None:
    zero = const(0, part.dtype)
    match part, found:
        case Reduce(combiner="add"), [Expr() as inner]:
            return reduce("add", part.loops, inner)
        case Apply(function="add" | "subtract"), [left, None]:
            return left
        case Apply(function="add"), [None, right]:
            return right
        case Apply(function="subtract"), [None, Expr() as right]:
            return call("negative", right)
        case Apply(function="select"), [None, chosen, otherwise]:
            return select(part.arguments[0], chosen or zero, otherwise or zero)
        case (
            (Apply(function="add" | "subtract" | "negative"), _)
            | (Apply(function="multiply" | "divide"), [_, None])
            | (Apply(function="multiply"), [None, _])
        ):
            return with_children(part, [new or old for new, old in zip(found, part.children, strict=True)])
        case Apply(function="cast"), [Expr() as inner] if working_dtype(part.dtype) == part.dtype:
            return with_children(part, [inner])
    return None
