"""Chooses, for one op, which loop each mesh axis splits.

Operands that follow a split loop are needed in shards, and the others whole. Any choice gives the right numbers,
so where the tensors around the op disagree, the choice that moves the fewest bytes wins.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache

from axiscope.ir.cut import Cut, chunk
from axiscope.ir.dtensor import DTensor
from axiscope.ir.expression import Var
from axiscope.ops.attention import attention_of
from axiscope.sharding.choices import Choice, Demands, LoopSplit, Splits, choice_of, needed_of, shard_of
from axiscope.sharding.expansion import expansion_of, inner_exchanges
from axiscope.sharding.links import Link, OpAxes
from axiscope.sharding.pieces import by_statistics, scan_of
from axiscope.sharding.propagation import following_cut
from axiscope.sharding.redistribute import sent_bytes
from axiscope.sharding.volume import covers

MAX_COMBINATIONS = 128
MOST_OFFERS = 8  # for one loop. The operands of a long concat all offer the same cut, and each looks at all the others


@lru_cache(maxsize=1 << 14)
def choose_loops(
    axes: OpAxes, operands: tuple[DTensor, ...], result: DTensor, demands: Demands = (), sharers: tuple[int, ...] = ()
) -> Choice:
    """`sharers` says for each operand how many ops like this one would use the same redistribute of it."""
    if (mesh := result.mesh) != mesh.from_zero and all(operand.mesh == mesh for operand in operands):
        # The stages of a pipeline differ only in their devices, and so can share this work.
        alike, *others = (tensor._replace(mesh=mesh.from_zero) for tensor in (result, *operands))
        choice = choose_loops(axes, tuple(others), alike, demands, sharers)
        computed, *needed = (tensor._replace(mesh=mesh) for tensor in (choice.result, *choice.needed))
        return choice._replace(needed=tuple(needed), result=computed)
    options = [_options(axes, operands, result, position) for position in range(result.mesh.rank)]
    for position, split in demands:
        # Splitting the values' features leaves the scores whole.
        whole = [
            each for each in options[position] if each and attention_of(axes.form) and each.loop is axes.form.loops[-1]
        ]
        options[position] = [split] if split else [*whole, None]
    while math.prod(map(len, options)) > MAX_COMBINATIONS:
        max(options, key=len).pop(-2)
    combinations = list(itertools.product(*options))
    combinations = [splits for splits in combinations if is_possible(axes, splits)]
    combinations = list(filter(nests, combinations)) or combinations
    choices = [_price(axes, operands, result, splits, sharers or (1,) * len(operands)) for splits in combinations]
    return min(choices, key=lambda choice: choice.price)._replace(was_contested=len(choices) > 1)


def split_along(
    axes: OpAxes, link: Link, cut: Cut, devices: int, cut_of: Callable[[Link], Cut | None]
) -> LoopSplit | None:
    """The split of a link's loop that best suits a cut of its axis."""
    follows = following_cut(axes, link, cut, devices, cut_of)
    if follows and (follows.is_partition or link.loop not in axes.combiners):
        return LoopSplit(link.loop, follows)
    return None if link.is_minor else LoopSplit(link.loop, Cut.of([chunk(link.loop.extent, devices)]))


def _options(axes: OpAxes, operands: tuple[DTensor, ...], result: DTensor, position: int) -> list[LoopSplit | None]:
    """The splits worth pricing on one mesh axis. If the tensors agree on one, that is the only one."""
    devices = result.mesh.shape[position]
    held = [shard_of(operand, result, position) for operand in operands]
    wanted = shard_of(result, result, position)

    def cut_of(link: Link) -> Cut | None:
        shard = held[link.operand]
        return shard.cut if shard and shard.axis == link.axis else None

    offered, offers = list[LoopSplit](), Counter[Var]()
    for link in axes.links:
        if (cut := cut_of(link)) and offers[link.loop] < MOST_OFFERS:
            offers[link.loop] += 1
            offered += filter(None, [split_along(axes, link, cut, devices, cut_of)])
    own = LoopSplit(axes.form.loops[wanted.axis], wanted.cut) if wanted else None
    offered += [
        LoopSplit(link.loop, cut, True) for link in axes.passages if (cut := cut_of(link)) and can_part(axes, cut)
    ]
    form = axes.form
    shrinks = form.is_contraction or axes.lookups or any(form.result.size < operand.size for operand in form.operands)
    for split in (own, *(split for split in offered if shrinks and split.loop in axes.combiners)):
        needed = (needed_of(axes, operand, shard, split, devices) for operand, shard in enumerate(held))
        if all(covers(shard, need, devices) for shard, need in zip(held, needed, strict=True)):
            return [split]
    return list(dict.fromkeys([*([own] if own else []), *offered, None]))


def can_part(axes: OpAxes, cut: Cut) -> bool:
    """Whether the op's reductions along an axis can be taken in these parts."""
    if scan_of(axes.form):
        return cut.is_contiguous
    return cut.is_partition and not attention_of(axes.form) and bool(by_statistics(axes.form))


def is_possible(axes: OpAxes, splits: Splits) -> bool:
    """A loop is taken in parts on all its mesh axes or on none, and a running sum on one at most."""
    parted = [split.loop for split in splits if split and split.in_parts]
    if not parted:
        return True
    others = [split.loop for split in splits if split and not split.in_parts]
    is_summed = any(loop in axes.combiners for loop in others)
    return not is_summed and {*parted}.isdisjoint(others) and (len(parted) == 1 or not scan_of(axes.form))


def nests(splits: Splits) -> bool:
    pairs = itertools.combinations(filter(None, splits), 2)
    return all(first.loop is not second.loop or first.cut.nests_with(second.cut) for first, second in pairs)


def _price(
    axes: OpAxes, operands: tuple[DTensor, ...], result: DTensor, splits: Splits, sharers: tuple[int, ...]
) -> Choice:
    choice = choice_of(axes, operands, result, splits)
    fetching = sum(sent_bytes(*pair) / count for *pair, count in zip(operands, choice.needed, sharers, strict=True))
    fetching += sum(exchange.sent_bytes for exchange in inner_exchanges(expansion_of(axes, choice)))
    return choice._replace(price=fetching + sent_bytes(choice.result, result))
