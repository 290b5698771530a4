"""Chooses, for one op, which loop each mesh axis splits.

Operands that follow a split loop are needed in shards, and the others whole. Any choice gives the right numbers,
so where the tensors around the op disagree, the choice that moves the fewest bytes wins.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from axiscope.ir.cut import Cut, chunk, everybody, nobody
from axiscope.ir.dtensor import DTensor, Partial, Shard
from axiscope.ir.expression import Var
from axiscope.ops.attention import BY_LOG_SUM_EXP, with_log_sum_exp
from axiscope.sharding.links import Link, OpAxes
from axiscope.sharding.propagation import following_cut
from axiscope.sharding.redistribute import sent_bytes
from axiscope.sharding.volume import covers

MAX_COMBINATIONS = 128
MOST_OFFERS = 8  # for one loop. The operands of a long concat all offer the same cut, and each looks at all the others


class LoopSplit(NamedTuple):
    loop: Var
    cut: Cut


Splits = tuple[LoopSplit | None, ...]  # one per mesh axis
Demands = tuple[tuple[int, LoopSplit | None], ...]  # what annotations on inner tensors ask of some mesh axes


class Choice(NamedTuple):
    splits: Splits
    needed: tuple[DTensor, ...]  # what the op reads of each operand
    result: DTensor  # as computed, before it is brought to its own placement
    price: float = 0  # the bytes to send, with a shared operand's divided among its readers
    was_contested: bool = False


@lru_cache(maxsize=1 << 14)
def choose_loops(
    axes: OpAxes, operands: tuple[DTensor, ...], result: DTensor, demands: Demands = (), sharers: tuple[int, ...] = ()
) -> Choice:
    """`sharers` says for each operand how many ops like this one would use the same redistribute of it."""
    options = [_options(axes, operands, result, position) for position in range(result.mesh.rank)]
    for position, split in demands:
        # Splitting the values' features leaves the scores whole.
        whole = [each for each in options[position] if each and each.loop is axes.form.loops[-1]]
        options[position] = [split] if split else [*whole, None]
    while math.prod(map(len, options)) > MAX_COMBINATIONS:
        max(options, key=len).pop(-2)
    combinations = list(itertools.product(*options))
    combinations = list(filter(nests, combinations)) or combinations
    choices = [_price(axes, operands, result, splits, sharers or (1,) * len(operands)) for splits in combinations]
    return min(choices, key=lambda choice: choice.price)._replace(was_contested=len(choices) > 1)


def _shard(tensor: DTensor, result: DTensor, position: int) -> Shard | None:
    entry = tensor.layout[position] if tensor.mesh == result.mesh else None
    return entry if isinstance(entry, Shard) else None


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
    held = [_shard(operand, result, position) for operand in operands]
    wanted = _shard(result, result, position)

    def cut_of(link: Link) -> Cut | None:
        shard = held[link.operand]
        return shard.cut if shard and shard.axis == link.axis else None

    offered, offers = list[LoopSplit](), Counter[Var]()
    for link in axes.links:
        if (cut := cut_of(link)) and offers[link.loop] < MOST_OFFERS:
            offers[link.loop] += 1
            offered += filter(None, [split_along(axes, link, cut, devices, cut_of)])
    own = LoopSplit(axes.form.loops[wanted.axis], wanted.cut) if wanted else None
    # A scan's result is as large as its operand, so reducing it is no bargain and has to be priced.
    form = axes.form
    shrinks = form.is_contraction or axes.lookups or any(form.result.size < operand.size for operand in form.operands)
    for split in (own, *(split for split in offered if shrinks and split.loop in axes.combiners)):
        needed = (_needed(axes, operand, shard, split, devices) for operand, shard in enumerate(held))
        if all(covers(shard, need, devices) for shard, need in zip(held, needed, strict=True)):
            return [split]
    return list(dict.fromkeys([*([own] if own else []), *offered, None]))


def _needed(axes: OpAxes, operand: int, held: Shard | None, split: LoopSplit | None, devices: int) -> Shard | None:
    """What devices read of an operand. A loop may run along two of its axes, and either will do."""
    if operand in axes.unread:
        return held
    links = [link for link in axes.links if split and link.loop is split.loop and link.operand == operand]
    shards = [Shard(link.axis, cut) for link in links if split and (cut := link.operand_cut(split.cut))]
    shards.sort(key=lambda shard: (not covers(held, shard, devices), not shard.cut.is_partition))
    if shards:
        return shards[0]
    # Every device needs the same indices, but they may be few: the last token, say.
    if held and 0 < len(reach := axes.reach(operand, held.axis)) < held.cut.size:
        parts = (nobody(reach.start), everybody(len(reach), devices), nobody(held.cut.size - reach.stop))
        return Shard(held.axis, Cut.of(parts))
    return None


def nests(splits: Splits) -> bool:
    pairs = itertools.combinations(filter(None, splits), 2)
    return all(first.loop is not second.loop or first.cut.nests_with(second.cut) for first, second in pairs)


def _price(
    axes: OpAxes, operands: tuple[DTensor, ...], result: DTensor, splits: Splits, sharers: tuple[int, ...]
) -> Choice:
    choice = choice_of(axes, operands, result, splits)
    fetching = sum(sent_bytes(*pair) / count for *pair, count in zip(operands, choice.needed, sharers, strict=True))
    return choice._replace(price=fetching + sent_bytes(choice.result, result))


def choice_of(axes: OpAxes, operands: tuple[DTensor, ...], result: DTensor, splits: Splits) -> Choice:
    """What an op reads and makes when its loops are split in this way."""
    mesh = result.mesh
    if any(split and axes.combiners.get(split.loop) == BY_LOG_SUM_EXP for split in splits):
        # The log-sum-exp travels as further features of each row, so a row stays in one piece.
        splits = tuple(None if split and split.loop is axes.form.loops[-1] else split for split in splits)
        result = result._replace(type=with_log_sum_exp(axes.form).result)
    needed = tuple(
        DTensor(
            tensor.type,
            mesh,
            tuple(
                _needed(axes, operand, _shard(tensor, result, position), split, mesh.shape[position])
                for position, split in enumerate(splits)
            ),
        )
        for operand, tensor in enumerate(operands)
    )
    computed = result._replace(layout=tuple(split and _result_entry(axes, split) for split in splits))
    return Choice(splits, needed, computed)


def _result_entry(axes: OpAxes, split: LoopSplit) -> Shard | Partial:
    if split.loop in axes.combiners:
        return Partial(axes.combiners[split.loop])
    return Shard(axes.form.loops.index(split.loop), split.cut)
