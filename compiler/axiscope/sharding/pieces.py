"""Other ways to compute an op, in which less has to travel.

Most read its index form and give the forms of several pieces, the last of which makes the op's result.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    const,
    flatten,
    floor_divide,
    floor_mod,
    reduce,
    rewrite,
    select,
    variable,
    with_children,
    within,
)
from axiscope.ir.composition import compose
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Apply, Const, Expr, Load, Reduce, Var, loads_in, walk
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Graph, Node
from axiscope.ir.types import Shape, TensorType
from axiscope.ops import form_of

RADIX = 16  # of a running sum's blocks
SHORT_SCAN = 64  # up to this length, each result adds up its own terms
_STATISTICS = {"add": "sum", "multiply": "product", "maximum": "maximum", "minimum": "minimum"}


class Piece(NamedTuple):
    form: Form
    operands: tuple[int, ...]  # the number of one of the op's operands, or the complement of an earlier piece's place
    part: str = ""  # what it makes, if that is not the op's result


def _piece(shape: Shape, body: Expr, types: dict[int, TensorType], part: str = "", first: int = 0) -> Piece:
    """`body` numbers its operands as `Piece.operands` does. The `first` of the op's keep their places."""
    used = tuple(dict.fromkeys([*range(first), *(load.operand for load in loads_in(body))]))
    body = rewrite(body, {}, lambda old, indices: Load(old.dtype, used.index(old.operand), indices))
    return Piece(Form(tuple(types[number] for number in used), shape, body), used, part)


@lru_cache(maxsize=1 << 10)
def by_statistics(form: Form) -> tuple[Piece, ...]:
    """Each reduction inside a softmax or a norm as a tensor of its own, and then the elementwise rest."""
    if not all(each.variables <= set(form.loops) and each.combiner in _STATISTICS for each in form.reductions):
        return ()
    pieces, types, done = list[Piece](), dict(enumerate(form.operands)), dict[Expr, Expr]()
    for part in walk(form.body):
        children = [done[child] for child in part.children]
        if not isinstance(part, Reduce):
            done[part] = with_children(part, children)
            continue
        shape = tuple(loop.extent if loop in part.variables else 1 for loop in form.loops)
        place = tuple(affine([(loop, 1)]) if loop in part.variables else const(0) for loop in form.loops)
        done[part], types[~len(pieces)] = Load(part.dtype, ~len(pieces), place), TensorType(shape, part.dtype)
        pieces.append(_piece(shape, reduce(part.combiner, part.loops, *children), types, _STATISTICS[part.combiner]))
    return *pieces, _piece(form.shape, done[form.body], types, first=len(form.operands))


class Scan(NamedTuple):
    """A running sum of one operand along an axis."""

    axis: int
    comparison: str  # of a term's position with the result's


@lru_cache(maxsize=1 << 12)
def scan_of(form: Form) -> Scan | None:
    match form.body:
        case Reduce(
            combiner="add",
            loops=(term,),
            body=Apply(
                function="select",
                arguments=(
                    Apply(function="less" | "less_equal" as comparison, arguments=(left, own)),
                    Load() as load,
                    Const(value=0),
                ),
            ),
        ) if (
            left is term
            and own in form.loops
            and form.operands == (form.result,)
            and term.extent == form.shape[form.loops.index(own)]
        ):
            place = tuple(term if loop is own else affine([(loop, 1)]) for loop in form.loops)
            return Scan(form.loops.index(own), comparison) if load.indices == place else None
    return None


@lru_cache(maxsize=1 << 10)
def by_blocks(form: Form, stretch: int) -> tuple[Piece, ...]:
    """A running sum in linear time. Along the axis, each piece has an equal share for each `stretch` of the operand.

    Going up, a level sums the one below in blocks, until a stretch has one total. Going down, a level adds the terms
    before it in its own block to what came before that block. Only the totals are read across stretches.
    """
    scan, dtype = scan_of(form), form.body.dtype
    assert scan is not None
    axis, stretches = scan.axis, ceil_divide(form.shape[scan.axis], stretch)
    pieces, types, zero = list[Piece](), dict(enumerate(form.operands)), const(0, dtype)

    def at(number: int, index: Expr) -> Expr:
        loops = (index if own == axis else affine([(loop, 1)]) for own, loop in enumerate(form.loops))
        return Load(dtype, number, tuple(loops))

    def loop_over(size: int) -> Var:
        return spatial_loops((*form.shape[:axis], size))[axis]

    def append(loop: Var, body: Expr, part: str) -> int:
        shape = (*form.shape[:axis], loop.extent, *form.shape[axis + 1 :])
        pieces.append(_piece(shape, body, types, part))
        types[~(len(pieces) - 1)] = TensorType(shape, dtype)
        return ~(len(pieces) - 1)

    levels = [(0, stretch)]  # each one's tensor, and its share of a stretch
    while (share := levels[-1][1]) > (1 if stretches > 1 else RADIX):
        blocks, term = ceil_divide(share, RADIX), variable("k", min(share, RADIX))
        loop = loop_over(stretches * blocks)
        inside = affine([(floor_mod(loop, blocks), RADIX), (term, 1)])
        value = at(levels[-1][0], affine([(floor_divide(loop, blocks), share), (inside, 1)]))
        levels.append(
            (append(loop, reduce("add", [term], select(call("less", inside, share), value, zero)), "totals"), blocks)
        )
    earlier = None
    for depth, (number, share) in reversed(list(enumerate(levels))):
        loop = loop_over(stretches * share if depth else form.shape[axis])
        is_across = earlier is None and stretches > 1
        term = variable("k", stretches if is_across else min(share, RADIX))
        own = affine([(loop, 1)]) if is_across else floor_mod(floor_mod(loop, share), RADIX)
        counted = call("less" if depth else scan.comparison, term, own)
        body = reduce("add", [term], select(counted, at(number, affine([(loop, 1), (own, -1), (term, 1)])), zero))
        if earlier is not None:
            block = [
                (floor_divide(loop, share), levels[depth + 1][1]),
                (floor_divide(floor_mod(loop, share), RADIX), 1),
            ]
            body = add(at(earlier, affine(block)), body)
        earlier = append(loop, body, "totals" if depth else "")
    return tuple(pieces)


class Flattening(NamedTuple):
    pieces: tuple[Piece, Piece]
    first: int  # the axis that stands for those which the reshape changes
    kept: int  # how many axes after them stay as they are


@lru_cache(maxsize=1 << 10)
def by_flattening(form: Form) -> Flattening | None:
    """A reshape as two, with its changing axes merged in between. There, both its sides' cuts are cuts of one axis."""
    if not isinstance(load := form.body, Load) or len(form.operands) != 1 or form.operands[0].size != form.size:
        return None
    (source,), shape = form.operands, form.shape
    if not form.size or flatten(load.indices, source.shape) is not flatten(form.loops, shape):
        return None

    def alike(left: Shape, right: Shape) -> int:
        return next(
            (at for at, pair in enumerate(zip(left, right, strict=False)) if len({*pair}) > 1),
            min(len(left), len(right)),
        )

    first = alike(source.shape, shape)
    kept = alike(source.shape[first:][::-1], shape[first:][::-1])
    flat = (*shape[:first], math.prod(shape[first : len(shape) - kept]), *shape[len(shape) - kept :])
    there = form_of("reshape", (source,), {"shape": flat})
    back = form_of("reshape", (there.result,), {"shape": shape})
    return Flattening((Piece(there, (0,), "elements"), Piece(back, (~0,))), first, kept)


def through_views(graph: Graph, node: Node) -> Form | None:
    """The op as one that reads a tensor directly, if its operands are just views of that, as a roll's are."""
    views = list(dict.fromkeys(node.operands))
    if not (views[1:] and len(views[0].operands) == 1 and node.form and not node.form.reductions):
        return None
    for view in views:
        is_private = graph.consumers[view] == [node] and view not in graph.outputs and view.op != "annotate_sharding"
        if not (is_private and view.operands == views[0].operands and view.form and isinstance(view.form.body, Load)):
            return None
    forms = (*(_with_every_loop(view.form) for view in views if view.form), node.form)
    form, _ = compose(forms, (*[(0,)] * len(views), tuple(~views.index(operand) for operand in node.operands)))
    return form if len(form.operands) == 1 else None


def _with_every_loop(view: Form) -> Form:
    """A slice of one row has lost its loop, and so would seem to be needed everywhere. It gets an empty second row."""
    load, (source,) = view.body, view.operands
    assert isinstance(load, Load)
    if source.rank != len(view.shape):
        return view
    rows = [
        axis
        for axis, index in enumerate(load.indices)
        if isinstance(index, Const) and view.shape[axis] == 1 < source.shape[axis]
    ]
    loops = spatial_loops(shape := tuple(2 if axis in rows else size for axis, size in enumerate(view.shape)))
    indices = tuple(add(index, loops[axis]) if axis in rows else index for axis, index in enumerate(load.indices))
    is_first = within([loops[axis] for axis in rows], (1,) * len(rows))
    return Form(view.operands, shape, select(is_first, Load(load.dtype, 0, indices), const(0, load.dtype)))
