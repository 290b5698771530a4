"""What an op reads and makes once its loops are split: what follows a split loop is needed in shards."""

from typing import NamedTuple

from axiscope.ir.cut import Cut, everybody, nobody
from axiscope.ir.dtensor import DTensor, Partial, Shard
from axiscope.ir.expression import Var
from axiscope.ops.attention import BY_LOG_SUM_EXP, with_log_sum_exp
from axiscope.sharding.links import OpAxes
from axiscope.sharding.volume import covers


class LoopSplit(NamedTuple):
    loop: Var
    cut: Cut
    in_parts: bool = False  # the op's reductions along this axis are taken in parts, so that its operand stays split


Splits = tuple[LoopSplit | None, ...]  # one per mesh axis
Demands = tuple[tuple[int, LoopSplit | None], ...]  # for some mesh axes, the split that an op must take


class Choice(NamedTuple):
    splits: Splits
    needed: tuple[DTensor, ...]  # what the op reads of each operand
    result: DTensor  # as computed, before it is brought to its own placement
    price: float = 0  # the bytes to send, with a shared operand's divided among its readers
    was_contested: bool = False

    @property
    def filled(self) -> DTensor | None:
        """An operand or the result that has experts' rows. The op works only on those that hold tokens."""
        return next((tensor for tensor in (*self.needed, self.result) if tensor.fill), None)


def shard_of(tensor: DTensor, result: DTensor, position: int) -> Shard | None:
    entry = tensor.layout[position] if tensor.mesh == result.mesh else None
    return entry if isinstance(entry, Shard) else None


def needed_of(axes: OpAxes, operand: int, held: Shard | None, split: LoopSplit | None, devices: int) -> Shard | None:
    """What devices read of an operand. A loop may run along two of its axes, and either will do."""
    if operand in axes.unread:
        return held
    every = axes.links + axes.passages if split and split.in_parts else axes.links
    links = [link for link in every if split and link.loop is split.loop and link.operand == operand]
    shards = [Shard(link.axis, cut) for link in links if split and (cut := link.operand_cut(split.cut))]
    shards.sort(key=lambda shard: (not covers(held, shard, devices), not shard.cut.is_partition))
    if shards:
        return shards[0]
    # Every device needs the same indices, but they may be few: the last token, say.
    if held and 0 < len(reach := axes.reach(operand, held.axis)) < held.cut.size:
        parts = (nobody(reach.start), everybody(len(reach), devices), nobody(held.cut.size - reach.stop))
        return Shard(held.axis, Cut.of(parts))
    return None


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
                needed_of(axes, operand, shard_of(tensor, result, position), split, mesh.shape[position])
                for position, split in enumerate(splits)
            ),
            tensor.fill,
            tensor.packing,
        )
        for operand, tensor in enumerate(operands)
    )
    computed = result._replace(layout=tuple(split and _result_entry(axes, split) for split in splits))
    for position in range(mesh.rank):  # an operand's terms are passed on as they are
        if any(terms := [tensor.mesh == mesh and isinstance(tensor.layout[position], Partial) for tensor in operands]):
            needed = tuple(
                each.with_entry(position, Partial("add")) if is_terms else each
                for each, is_terms in zip(needed, terms, strict=True)
            )
            computed = computed.with_entry(position, Partial("add"))
    return Choice(splits, needed, computed)


def _result_entry(axes: OpAxes, split: LoopSplit) -> Shard | Partial:
    if split.loop in axes.combiners:
        return Partial(axes.combiners[split.loop])
    return Shard(axes.form.loops.index(split.loop), split.cut)
