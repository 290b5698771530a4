"""Which results a CPU stores with their channels last, and the forms that then read and write them.

The graph has `[batch, channel, *space]`. With the channels last, a convolution is a matmul by its weights, and a pool
works on whole vectors. Only a buffer that passes between kernels is laid out so, and nothing else ever sees it.
"""

from collections.abc import Sequence, Set
from typing import TypeVar

from axiscope.ir.arithmetic import rewrite
from axiscope.ir.expression import Expr, Load
from axiscope.ir.form import Form, spatial_loops

_Item = TypeVar("_Item")


def channels_last(items: Sequence[_Item]) -> tuple[_Item, ...]:
    return (items[0], *items[2:], items[1])


def channels_second(items: Sequence[_Item]) -> tuple[_Item, ...]:
    return (items[0], items[-1], *items[1:-1])


def reading_channels_last(form: Form, operands: Set[int]) -> Form:
    def load(old: Load, indices: tuple[Expr, ...]) -> Expr:
        return Load(old.dtype, old.operand, channels_last(indices) if old.operand in operands else indices)

    types = (
        type._replace(shape=channels_last(type.shape)) if n in operands else type
        for n, type in enumerate(form.operands)
    )
    return Form(tuple(types), form.shape, rewrite(form.body, {}, load))


def writing_channels_last(form: Form) -> Form:
    shape = channels_last(form.shape)
    return Form(
        form.operands,
        shape,
        rewrite(form.body, dict(zip(channels_last(form.loops), spatial_loops(shape), strict=True))),
    )
