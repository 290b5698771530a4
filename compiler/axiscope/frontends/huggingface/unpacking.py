"""Reads one tensor of a checkpoint. One in FP8 or MXFP4 is widened to float32 and multiplied by its scales."""

from collections.abc import Callable, Collection
from functools import partial

import ml_dtypes
import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.places import WIDE, Entry, Place
from axiscope.ir.cut import ceil_divide
from axiscope.ir.types import Array, Shape

Reader = Callable[[], Array]
_FP8 = ("F8_E4M3", "F8_E5M2")
_EXPONENTS = ("U8", "F8_E8M0")
_SCALE_ENDINGS = ("_scale_inv", "_scale", "_weight_scale")
_MX_BLOCK = 32
_FLOAT4S = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def is_stored(name: str, entries: Collection[str]) -> bool:
    return any(name + ending in entries for ending in ("", "_blocks", "_packed"))


def reader_of(name: str, title: str, shape: Shape, entries: dict[str, Entry], blocks: Collection[Shape]) -> Reader:
    """Takes the tensor and its scales out of `entries`. `blocks` are the config's, and messages call it `title`."""

    def scale_named(*endings: str) -> tuple[Entry, str]:
        if (ending := next((ending for ending in endings if name + ending in entries), None)) is None:
            raise AxiscopeError(f"`{title}` is quantised, and the checkpoint has no `{title}{endings[0]}`.")
        return entries.pop(name + ending), title + ending

    if name not in entries:
        # gpt-oss packs its stacked experts along their inputs, which is not their last axis.
        is_turned = f"{name}_blocks" in entries
        *outer, depth = (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape
        if depth % _MX_BLOCK:
            raise AxiscopeError(f"`{title}` is packed, and its {depth} inputs are no whole blocks of {_MX_BLOCK}.")
        groups, ending = (*outer, depth // _MX_BLOCK), "_blocks" if is_turned else "_packed"
        shapes = [(*groups, _MX_BLOCK // 2), (*outer, depth // 2)]
        pairs = entries.pop(name + ending).place(title + ending, shapes, ["U8"])
        scale, scale_title = scale_named("_scales", "_scale")
        return partial(_from_mxfp4, pairs, scale.place(scale_title, [groups], _EXPONENTS), is_turned)
    if (entry := entries.pop(name)).get("dtype") not in _FP8:
        return entry.place(title, [shape]).mapped
    values, (scale, scale_title) = entry.place(title, [shape], _FP8), scale_named(*_SCALE_ENDINGS)
    grids = _grids(shape, blocks)
    scales = scale.place(scale_title, grids, (*WIDE, *_EXPONENTS))
    return partial(_from_fp8, values, scales, grids[scales.type.shape])


def _grids(shape: Shape, blocks: Collection[Shape]) -> dict[Shape, Shape]:
    """The shapes that the scales may have, each with the block of one scale."""
    stack, matrix = shape[:-2], shape[-2:]
    wholes = [tuple(width or size for width, size in zip(block, matrix, strict=False)) for block in blocks]
    grids: dict[Shape, Shape] = {}
    for block in (*wholes, matrix, (1, matrix[-1]), (matrix[0], 1)) if len(matrix) == 2 else ():
        grids.setdefault((*stack, *map(ceil_divide, matrix, block)), (*(1 for _ in stack), *block))
    one_by_one = {stack: (1, *matrix)} if stack else {shape[:1]: (1, *matrix[1:])}
    return grids | one_by_one | {(): shape, (1,): shape}


def _factors(scales: Place) -> Array:
    """A byte is a power of two."""
    stored = scales.mapped()
    return np.asarray(stored.view(ml_dtypes.float8_e8m0fnu) if stored.dtype == np.uint8 else stored, np.float32)


def _from_fp8(values: Place, scales: Place, block: Shape) -> Array:
    shape = values.type.shape
    factors = _factors(scales).reshape(tuple(map(ceil_divide, shape, block)))
    for axis, (size, width) in enumerate(zip(shape, block, strict=True)):
        factors = factors.take(np.arange(size) // width, axis) if 1 < width < size else factors
    wide = np.array(values.mapped(), np.float32)
    wide *= factors
    return wide


def _from_mxfp4(pairs: Place, scales: Place, is_turned: bool) -> Array:
    """The low half of a byte comes first."""
    both, factors = pairs.mapped(), _factors(scales)
    wide: Array = _FLOAT4S[np.stack([both & 15, both >> 4], -1).reshape(*factors.shape, _MX_BLOCK)]
    wide *= factors[..., None]
    wide = wide.reshape(*factors.shape[:-1], -1)
    return wide.swapaxes(-1, -2) if is_turned else wide
