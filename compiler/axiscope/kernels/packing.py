"""The `pack` step: a kernel of its own lays an operand out in panels, and the reduction then reads it in order.

For `B[k, j]` and a register tile 16 wide, the copy is `packed[j // 16, k, j % 16]`.
The copy of a stored weight is made once, when it is loaded.
"""

from dataclasses import replace

from axiscope.ir.arithmetic import affine, floor_divide, floor_mod, rewrite
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import Expr, Load, Var
from axiscope.ir.form import Form, spatial_loops
from axiscope.kernels.schedule import Schedule


def extract_packs(schedule: Schedule) -> tuple[list[Form], Schedule]:
    """The copying kernels, over the original operands, and a schedule that has their results as further operands."""
    form = schedule.form
    packs: list[Form] = []
    replacements: dict[Load, Load] = {}
    for operand in schedule.packed:
        load = schedule.packable_load(operand)
        assert load is not None
        pack, indices = _panels(schedule, load)
        replacements[load] = Load(load.dtype, len(form.operands) + len(packs), indices)
        packs.append(pack)
    if not packs:
        return [], schedule
    body = rewrite(form.body, {}, lambda old, indices: replacements.get(old) or Load(old.dtype, old.operand, indices))
    form = Form((*form.operands, *(pack.result for pack in packs)), form.shape, body)
    moved = {old.operand: new.operand for old, new in replacements.items()}
    ahead = schedule.prefetched and (moved.get(schedule.prefetched[0], schedule.prefetched[0]), schedule.prefetched[1])
    return packs, replace(schedule, form=form, accumulated=form.reductions[0], packed=(), prefetched=ahead)


def _panels(schedule: Schedule, load: Load) -> tuple[Form, tuple[Expr, ...]]:
    assert schedule.accumulated is not None
    widths: dict[Var, int] = {}
    for loop in schedule.tile:  # of several unrolled loops along an axis, the outer ones go from panel to panel
        if loop.kind == "unrolled" or loop.axis not in widths:
            widths[loop.axis] = loop.span
    # Each axis of the copy: the loop axis that it follows, its stride along that, and its size.
    layout = [
        *((axis, widths.get(axis, 1), ceil_divide(axis.extent, widths.get(axis, 1))) for axis in schedule.form.loops),
        *((axis, 1, axis.extent) for axis in schedule.accumulated.loops),
        *((axis, 1, width) for axis, width in widths.items()),
    ]
    layout = [entry for entry in layout if entry[0] in load.variables]
    shape = tuple(size for _, _, size in layout)
    loops = spatial_loops(shape)
    sources = {
        axis: affine((loop, stride) for loop, (same, stride, _) in zip(loops, layout, strict=True) if same is axis)
        for axis, _, _ in layout
    }
    indices = tuple(floor_mod(floor_divide(axis, stride), size) for axis, stride, size in layout)
    return Form(schedule.form.operands, shape, rewrite(load, sources)), indices
