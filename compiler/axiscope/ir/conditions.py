"""Cheap reasoning about conditions on loop variables, shared by the printer and the script reader."""

from axiscope.ir.arithmetic import affine, bounds, call, const
from axiscope.ir.expression import INDEX, Apply, Const, Expr

TRUE, FALSE = const(True, "bool"), const(False, "bool")


def both(*conditions: Expr) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = call("and", result, condition)
    return result


def negation(condition: Expr) -> Expr:
    match condition:
        case Const():
            return const(not condition.value, "bool")
        case Apply(function="not", arguments=(inner,)):
            return inner
        case Apply(function="or", arguments=arguments):
            return both(*map(negation, arguments))
        case Apply(function="less" | "less_equal", arguments=(left, right)) if left.dtype == INDEX:
            return call("less_equal" if condition.function == "less" else "less", right, left)
    return call("not", condition)


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that together say what `condition` says, each once."""
    seen, pending = dict[Expr, None](), [condition]
    while pending:
        if (part := pending.pop()) not in seen:
            seen[part] = None
            pending += reversed(part.children) if _is_and(part) else ()
    return [part for part in seen if part is not TRUE and not _is_and(part)]


def _is_and(part: Expr) -> bool:
    return isinstance(part, Apply) and part.function == "and"


def margin(condition: Expr) -> Expr | None:
    """For a comparison of indices, an index that is negative exactly where the comparison fails."""
    match condition:
        case Apply(function="less" | "less_equal", arguments=(left, right)) if left.dtype == INDEX:
            # Nearer the limits of int64 a difference could wrap around.
            if max(map(abs, bounds(left) + bounds(right))) < 2**60:
                return affine([(right, 1), (left, -1)], -(condition.function == "less"))
    return None


def evidently_implies(guard: Expr, goal: Expr) -> bool:
    """Whether each part of `goal` is a part of `guard`, or follows from one by the ranges of the loops."""
    facts = conjuncts(guard)
    margins = [const(0), *(known for fact in facts if (known := margin(fact)))]

    def follows(part: Expr) -> bool:
        room = margin(part)
        return room is not None and any(bounds(affine([(room, 1), (known, -1)]))[0] >= 0 for known in margins)

    return FALSE in facts or all(part in facts or follows(part) for part in conjuncts(goal))


def is_checked(index: Expr, size: int) -> bool:
    """Whether a run-time check keeps `index` in `range(size)`."""
    return isinstance(index, Apply) and index.function == "checked" and bounds(index.arguments[1])[0] <= size
