"""Chooses the results that a CPU keeps with their channels last, and the kernels of whatever makes or reads them."""

from collections import defaultdict
from functools import lru_cache

from axiscope.ir.form import Form
from axiscope.kernels.images.channels import reading_channels_last, writing_channels_last
from axiscope.kernels.images.convolution import convolution_of, convolution_stages
from axiscope.kernels.images.stages import Stage
from axiscope.passes.fusion import Group, Item, fused_form
from axiscope.passes.running_order import FusedProgram
from axiscope.sharding.legalize import Step
from axiscope.targets.registry import HOST

_CONVOLUTION, _POOLS = "nn.conv", ("nn.max_pool", "nn.avg_pool")


class Images:
    def __init__(self, fused: FusedProgram) -> None:
        self._fused, self.turned = fused, set[Step]()
        groups = [item for item in fused.items if isinstance(item, Group)]
        self._convolutions = {group for group in groups if group.op == _CONVOLUTION and self._is_plain(group)}
        if not self._convolutions or fused.sharded.training:  # the backward pass reads them as they are
            return
        readers = defaultdict[Step, list[Item]](list)
        for item in fused.items:
            for operand in item.operands:
                readers[operand].append(item)
        welcome: set[Step] = set()
        for group in reversed(groups):
            is_private = (
                group.root not in fused.sharded.roots and group.root.tensor.type.rank > 2 and self._is_plain(group)
            )
            if is_private and all(self._gains(reader, group.root, welcome) for reader in readers[group.root]):
                welcome.add(group.root)
        for group in (group for group in groups if group.root in welcome):
            if self._is_matmul(group) or (
                group not in self._convolutions and not self.turned.isdisjoint(group.operands)
            ):
                self.turned.add(group.root)

    def _is_plain(self, group: Group) -> bool:
        """Whether it runs on the CPU in each run, into a buffer of its own."""
        root, fused = group.root, self._fused
        return root.target == HOST and not (root in fused.prepared or root in fused.aliases or root.node.replaces)

    def _is_matmul(self, group: Group) -> bool:
        first = (0,) * group.root.tensor.mesh.rank
        return group in self._convolutions and bool(convolution_of(fused_form(group, first)[0]))

    def _gains(self, reader: Item, image: Step, welcome: set[Step]) -> bool:
        if not isinstance(reader, Group) or not self._is_plain(reader):
            return False
        if reader in self._convolutions:
            return self._is_matmul(reader)
        own, read = reader.root.tensor.type, image.tensor.type
        is_global = (
            reader.op in ("mean", "max")
            and own.shape[:2] == read.shape[:2]
            and own.size == read.shape[0] * read.shape[1]
        )
        is_local = reader.op in _POOLS or not any(step.form and step.form.reductions for step in reader.steps)
        return is_global or (is_local and reader.root in welcome and own.rank == read.rank)

    def stages(self, group: Group, form: Form, stored: frozenset[int], turned: frozenset[int]) -> tuple[Stage, ...]:
        """`turned` numbers the operands of the group's form that have their channels last."""
        is_turned = group.root in self.turned
        if turned or is_turned or group in self._convolutions:
            return _stages(form, stored, turned, is_turned, group in self._convolutions)
        return (Stage(form, tuple(range(len(form.operands))), form.result),)


@lru_cache(maxsize=1 << 10)
def _stages(
    form: Form, stored: frozenset[int], turned: frozenset[int], is_turned: bool, convolves: bool
) -> tuple[Stage, ...]:
    form = reading_channels_last(form, turned)
    if convolves and convolution_of(form):
        return convolution_stages(form, stored, turned, is_turned)
    form = writing_channels_last(form) if is_turned else form
    return (Stage(form, tuple(range(len(form.operands))), form.result),)
