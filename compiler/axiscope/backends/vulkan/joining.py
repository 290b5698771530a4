"""A kernel has few bindings, so where it reads many tensors, kernels before it join the smallest end to end."""

import itertools

from axiscope.codegen.wgsl.emitter import MAX_BINDINGS
from axiscope.codegen.wgsl.memory import WINDOW_BYTES, Storage
from axiscope.ir.arithmetic import add, call, const, flatten, rewrite, select, subtract, unflatten, within
from axiscope.ir.expression import Expr, Load
from axiscope.ir.form import Form, spatial_loops

_MOST_JOINED = 16


def _read(form: Form) -> list[int]:
    return [number for number in dict.fromkeys(load.operand for load in form.loads) if form.operands[number].size]


def has_room(form: Form) -> bool:
    """Two bindings stay free, for the fault flag and for the parts of a long reduction."""
    types = [form.result, *(form.operands[number] for number in _read(form))]
    return sum(len(Storage(None, type).windows) for type in types) + 2 <= MAX_BINDINGS


def joined(form: Form) -> list[Form]:
    """Forms whose results are each one more operand, and whose last gives the result of `form`."""
    if has_room(form):
        return [form]
    small = [number for number in _read(form) if form.operands[number].bytes <= WINDOW_BYTES // 2]
    small.sort(key=lambda number: (form.operands[number].dtype, form.operands[number].size))
    alike = (list(group) for _, group in itertools.groupby(small, lambda number: form.operands[number].dtype))
    chosen = max(alike, key=len, default=[])[:_MOST_JOINED]
    if len(chosen) < 2:
        return [form]
    *offsets, size = itertools.accumulate((form.operands[number].size for number in chosen), initial=0)
    starts, (position,) = dict(zip(chosen, offsets, strict=True)), spatial_loops((size,))
    zero = const(0, form.operands[chosen[0]].dtype)
    element: Expr = zero
    for number, start in starts.items():
        own = Load(zero.dtype, number, unflatten(subtract(position, start), form.operands[number].shape))
        element = select(call("less_equal", start, position), own, element)
    whole = Form(form.operands, (size,), element)

    def load(old: Load, indices: tuple[Expr, ...]) -> Expr:
        if old.operand not in starts:
            return Load(old.dtype, old.operand, indices)
        shape = form.operands[old.operand].shape
        moved = Load(old.dtype, len(form.operands), (add(flatten(indices, shape), starts[old.operand]),))
        return select(within(indices, shape), moved, zero)

    return [whole, *joined(Form((*form.operands, whole.result), form.shape, rewrite(form.body, {}, load)))]
