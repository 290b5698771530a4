"""Winograd's F(2×2, 3×3): a tile of four results from 16 products for each channel, where the plain sum has 36.

Along one axis, with the pixels d and the taps g, the four products and the two results are:

    m0 = (d0 - d2) g0    m1 = (d1 + d2) (g0 + g1 + g2) / 2    m2 = (d2 - d1) (g0 - g1 + g2) / 2    m3 = (d1 - d3) g2
    y0 = m0 + m1 + m2    y1 = m1 - m2 - m3

Its constants are exact, so it rounds about as the plain sum does, and a NaN reaches the same results.
"""

import itertools
import math
from collections.abc import Sequence
from functools import reduce as fold

from axiscope.ir.arithmetic import (
    add,
    affine,
    call,
    const,
    flatten,
    floor_divide,
    floor_mod,
    multiply,
    reduce,
    rewrite,
    select,
    terms_of,
    unflatten,
    variable,
)
from axiscope.ir.cut import ceil_divide
from axiscope.ir.expression import INDEX, Expr, Load, Reduce
from axiscope.ir.form import Form, spatial_loops
from axiscope.kernels.images.stages import Stages

LEAST_CHANNELS, LEAST_TILES = 32, 16  # with fewer, the transforms or the larger weights cost more than it saves
_DTYPE = "float32"
_PIXELS, _SECOND_SIGNS = ((0, 1, 2, 1), (2, 2, 1, 3)), (-1, 1, -1, -1)  # of each product
_TAP_SHARES = ((1, 0.5, 0.5, 0), (0, 0.5, -0.5, 0), (0, 0.5, 0.5, 1))  # for each tap, in each product
_TERM_SIGNS = ((1, 1), (1, -1), (1, -1))  # for each term, in each result


def _tiles(form: Form) -> tuple[int, int, int]:
    return form.shape[0], ceil_divide(form.shape[2], 2), ceil_divide(form.shape[3], 2)


def suits(form: Form, total: Reduce, image: Load) -> bool:
    if [loop.extent for loop in total.loops[1:]] != [3, 3] or len(form.shape) != 4 or total.dtype != _DTYPE:
        return False
    windows = [{loop: 1, tap: 1} for loop, tap in zip(form.loops[2:], total.loops[1:], strict=True)]
    moving = [
        dict(terms_of(index)[0]) for index in image.indices if not index.variables <= {form.loops[0], total.loops[0]}
    ]
    is_large = min(total.loops[0].extent, form.shape[1]) >= LEAST_CHANNELS and math.prod(_tiles(form)) >= LEAST_TILES
    return is_large and moving in (windows, windows[::-1]) and set(map(type, total.body.children)) == {Load}


def _chosen(values: Sequence[float], index: Expr, dtype: str = _DTYPE) -> Expr:
    *others, result = list[Expr](const(value, dtype) for value in values)
    for place, value in enumerate(others):
        result = select(call("equal", index, place), value, result)
    return result


def total(stages: Stages, form: Form, plain: Reduce, image: Load, weight: Load) -> Expr:
    """Adds the stages up to the products, and gives the sum `plain` from those, over the form's own loops."""
    (batch, filters, *space), (channel, *taps), tiles = form.loops, plain.loops, _tiles(form)
    count = math.prod(tiles)

    *kinds, row, column = spatial_loops(shape := (4, 4, channel.extent, filters.extent))
    terms = []
    for pair in itertools.product(range(3), repeat=2):
        share = fold(multiply, (_chosen(_TAP_SHARES[tap], kind) for tap, kind in zip(pair, kinds, strict=True)))
        terms.append(
            multiply(
                rewrite(weight, {channel: row, filters: column, **dict(zip(taps, map(const, pair), strict=True))}),
                share,
            )
        )
    weights = stages.add(shape, fold(add, terms))

    *kinds, tile, column = spatial_loops(shape := (4, 4, count, channel.extent))
    own, *corner = unflatten(tile, tiles)
    at = {batch: own, channel: column} | {loop: affine([(half, 2)]) for loop, half in zip(space, corner, strict=True)}
    terms = []
    for pair in itertools.product(range(2), repeat=2):
        sides = list(zip(pair, kinds, taps, strict=True))
        pixel = rewrite(image, at | {tap: _chosen(_PIXELS[side], kind, INDEX) for side, kind, tap in sides})
        terms.append(fold(multiply, (_chosen(_SECOND_SIGNS, kind) for side, kind, _ in sides if side), pixel))
    pixels = stages.add(shape, fold(add, terms))

    *kinds, tile, column = spatial_loops(shape := (4, 4, count, filters.extent))
    inner = variable("k", channel.extent)
    products = stages.add(
        shape, reduce("add", [inner], multiply(pixels(*kinds, tile, inner), weights(*kinds, inner, column)))
    )

    place, halves = (
        flatten((batch, *(floor_divide(loop, 2) for loop in space)), tiles),
        [floor_mod(loop, 2) for loop in space],
    )
    terms = []
    for pair in itertools.product(range(3), repeat=2):
        product = products(*(add(half, term) for half, term in zip(halves, pair, strict=True)), place, filters)
        terms.append(
            fold(
                multiply,
                (_chosen(_TERM_SIGNS[term], half) for half, term in zip(halves, pair, strict=True) if term),
                product,
            )
        )
    return fold(add, terms)
