"""The `partial` step: one long reduction as two kernels, so that many blocks can share it."""

from axiscope.ir.arithmetic import affine, cast, reduce, rewrite, variable, with_children
from axiscope.ir.expression import Expr, Load, Var, walk
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import working_dtype


def in_parts(form: Form, parts: int) -> tuple[Form, Form]:
    """The form of the parts, and one that gives the same result as `form` from them, as one more operand."""
    (reduction,) = form.reductions
    first, *rest = reduction.loops
    shape, shorter = (parts, *form.shape), variable(first.name, first.extent // parts)
    number, *loops = spatial_loops(shape)
    moved: dict[Var, Expr] = dict(zip(form.loops, loops, strict=True))
    term = rewrite(reduction.body, moved | {first: affine([(number, shorter.extent), (shorter, 1)])})
    partial = Form(form.operands, shape, _widened(reduce(reduction.combiner, [shorter, *rest], term)))

    each = variable("part", parts)
    indices = tuple(affine([(loop, 1)]) for loop in (each, *form.loops))
    # The tail is written again in float32, since a cast back to 16 bits would round the total, or overflow.
    done: dict[Expr, Expr] = {}
    for part in walk(form.body):
        children = tuple(_widened(done[child]) for child in part.children)
        if part is reduction:
            done[part] = reduce(reduction.combiner, [each], Load(partial.body.dtype, len(form.operands), indices))
        else:
            done[part] = with_children(part, children)
    return partial, Form((*form.operands, partial.result), form.shape, cast(done[form.body], form.body.dtype))


def _widened(value: Expr) -> Expr:
    return cast(value, working_dtype(value.dtype))
