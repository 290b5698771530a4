"""The steps of an op that is computed in pieces, each with its own choice of loops."""

import math
from functools import lru_cache

from axiscope.ir.cut import Cut, Part, ceil_divide
from axiscope.ir.dtensor import DTensor, Shard
from axiscope.ir.form import Form
from axiscope.ir.types import TensorType, strides_of
from axiscope.sharding.choices import Choice, LoopSplit, Splits, choice_of
from axiscope.sharding.links import OpAxes, axes_of
from axiscope.sharding.pieces import SHORT_SCAN, Piece, by_blocks, by_flattening, by_statistics, scan_of
from axiscope.sharding.redistribute import Exchange, exchanges

Expansion = tuple[tuple[Piece, Choice], ...]
MAX_STRIPES = 1 << 18  # of a flattened tensor


@lru_cache(maxsize=1 << 12)
def expansion_of(axes: OpAxes, choice: Choice) -> Expansion:
    """Empty for an op that is one step."""
    in_parts = [split for split in choice.splits if split and split.in_parts]
    if (scan := scan_of(axes.form)) and (in_parts or axes.form.shape[scan.axis] > SHORT_SCAN):
        return _of_scan(axes.form, scan.axis, choice, int(in_parts[0].cut.parts[0].block) if in_parts else None)
    return _of_statistics(axes, choice) if in_parts else ()


def inner_exchanges(expansion: Expansion) -> list[Exchange]:
    moves = dict.fromkeys(
        (number, needed)
        for piece, choice in expansion
        for number, needed in zip(piece.operands, choice.needed, strict=True)
        if number < 0
    )
    return [exchange for number, needed in moves for exchange in exchanges(expansion[~number][1].result, needed)]


def _of_statistics(axes: OpAxes, choice: Choice) -> Expansion:
    mesh, found = choice.result.mesh, []
    for piece in by_statistics(axes.form):
        own = axes_of(piece.form)

        def split_of(split: LoopSplit | None, piece: Piece = piece, own: OpAxes = own) -> LoopSplit | None:
            if split is None or split.loop in piece.form.loops:
                return split and LoopSplit(split.loop, split.cut)
            read = {(link.operand, link.axis) for link in axes.passages if link.loop is split.loop and split.in_parts}
            along = (link.loop for link in own.links if (piece.operands[link.operand], link.axis) in read)
            return next((LoopSplit(loop, split.cut) for loop in along if loop in own.combiners), None)

        result, *operands = (
            DTensor(type, mesh, (None,) * mesh.rank) for type in (piece.form.result, *piece.form.operands)
        )
        found.append((piece, choice_of(own, tuple(operands), result, tuple(map(split_of, choice.splits)))))
    return tuple(found)


def _of_scan(form: Form, axis: int, choice: Choice, stretch: int | None) -> Expansion:
    pieces, mesh = by_blocks(form, stretch or form.shape[axis]), choice.result.mesh
    stretches = ceil_divide(form.shape[axis], stretch or form.shape[axis])

    def laid_out(type: TensorType, is_whole: bool = False) -> DTensor:
        size = type.shape[axis]
        share = None if is_whole else Shard(axis, Cut.of([Part(size, size, size // stretches)]))
        layout = (
            entry if not split or split.loop is not form.loops[axis] else share if split.in_parts else None
            for split, entry in zip(choice.splits, choice.result.layout, strict=True)
        )
        return DTensor(type, mesh, tuple(layout))

    found = []
    for piece in pieces:
        result = laid_out(piece.form.result) if piece.part else choice.result
        # The first piece on the way down reads every stretch's total.
        is_across = piece.form.shape[axis] == stretches == piece.form.operands[0].shape[axis]
        needed = tuple(
            laid_out(type, is_across) if number < 0 or is_across else choice.needed[0]
            for number, type in zip(piece.operands, piece.form.operands, strict=True)
        )
        found.append((piece, Choice(_splits_of(piece.form, result), needed, result)))
    return tuple(found)


def _splits_of(form: Form, result: DTensor) -> Splits:
    shards = dict(result.shards)
    return tuple(
        LoopSplit(form.loops[shards[at].axis], shards[at].cut) if at in shards else None
        for at in range(result.mesh.rank)
    )


def flattened_if_less(form: Form, held: DTensor, result: DTensor, sent_bytes: float) -> Expansion:
    flat = flattened(form, held, result)
    return flat if sum(exchange.sent_bytes for exchange in inner_exchanges(flat)) < sent_bytes else ()


@lru_cache(maxsize=1 << 12)
def flattened(form: Form, held: DTensor, result: DTensor) -> Expansion:
    """A reshape with one exchange that takes each element straight to its place, if there is such a way."""
    flattening = by_flattening(form)
    if flattening is None or held.fill or held.mesh != result.mesh or held.is_partial or result.is_partial:
        return ()
    (there, back), first, kept = flattening

    def flat(tensor: DTensor) -> DTensor | None:
        merged = tensor.type.shape[first : tensor.type.rank - kept]
        layout = list(tensor.layout)
        for position, (axis, cut) in tensor.shards:
            if first <= axis < first + len(merged):
                is_few = math.prod(merged[: axis - first]) * len(cut.parts) * tensor.mesh.shape[position] <= MAX_STRIPES
                whole = cut.scaled(strides_of(merged)[axis - first]).repeated(math.prod(merged)) if is_few else None
                if whole is None:
                    return None
                layout[position] = Shard(first, whole)
            elif axis >= first:
                layout[position] = Shard(axis - len(merged) + 1, cut)
        return DTensor(there.form.result, tensor.mesh, tuple(layout))

    before, after = flat(held), flat(result)
    if before is None or after is None:
        return ()
    return (
        (there, Choice(_splits_of(there.form, before), (held,), before)),
        (back, Choice(_splits_of(back.form, result), (after,), result)),
    )
