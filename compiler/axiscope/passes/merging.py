"""Merges fused groups further: attention with the views that join its heads, and norms that were written out op by op.

A merge is proposed from the graph's shape, and kept only if the merged form passes its test.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from axiscope.ir.composition import compose
from axiscope.ir.expression import Apply, walk
from axiscope.ir.form import Form
from axiscope.ir.types import FLOATS
from axiscope.ops.attention import ATTENTION, attention_of
from axiscope.passes.fusion import Group, fuse, is_view
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.volume import holds_as_many
from axiscope.targets.registry import HOST
from axiscope.targets.target import Target

MOST_ROW_PASSES = 3
MOST_ROW_OPS = 16
_CHEAP = ("add", "subtract", "multiply", "negative", "cast")


def merged(program: ShardedProgram) -> list[Step | Group]:
    """As `fuse`, with the merges that each target takes."""
    return _Merger(program).run()


def _forms(group: Group) -> list[Form]:
    return [step.form for step in group.steps if step.form]


def _contracts(group: Group) -> bool:
    """A sum of squares is a statistic and not a contraction, even if it reads its operand under two numbers."""
    return any(step.form and step.form.is_contraction and len(set(step.operands)) > 1 for step in group.steps)


def _reduces(group: Group) -> bool:
    return any(form.reductions for form in _forms(group))


def _is_row_wise(form: Form) -> bool:
    """Whether each reduction is found once for each row, so that the row is read from the cache."""
    rows = {axis for axis in form.loops[:-1] if axis.extent > 1}
    return len(form.reductions) <= MOST_ROW_PASSES and all(each.variables == rows for each in form.reductions)


class _Merger:
    def __init__(self, program: ShardedProgram) -> None:
        self.work, self.outputs = fuse(program), set(program.roots)
        self.order = {step: number for number, step in enumerate(program.steps)}
        self.makers = {item.root: item for item in self.work if isinstance(item, Group)}
        self.readers: dict[Step, list[Step | Group]] = defaultdict(list)
        for item in self.work:
            for operand in item.operands:
                self.readers[operand].append(item)

    def run(self) -> list[Step | Group]:
        work: list[Step | Group] = []
        absorbed: set[Step | Group] = set()
        for item in reversed(self.work):
            if item in absorbed:
                continue
            parts = (
                (self._attention(item) or self._norm(item)) if isinstance(item, Group) and not _reduces(item) else ()
            )
            absorbed.update(parts)
            work.append(self._joined(parts) if parts else item)
        return work[::-1]

    def _joined(self, parts: Sequence[Group]) -> Group:
        group = Group()
        for step in sorted({step for part in parts for step in part.steps}, key=self.order.__getitem__, reverse=True):
            group.add(step)
        return group

    def _form(self, parts: Sequence[Group]) -> Form:
        group = self._joined(parts)
        return compose(tuple(_forms(group)), group.wiring)[0]

    def _private(self, parts: Sequence[Group]) -> Iterator[Group]:
        """The groups whose results only `parts` read."""
        for operand in dict.fromkeys(operand for part in parts for operand in part.operands):
            maker = self.makers.get(operand)
            if maker and maker not in parts and operand not in self.outputs and {*self.readers[operand]} <= {*parts}:
                yield maker

    def _attention(self, views: Group) -> list[Group]:
        if len(views.operands) != 1 or not all(map(is_view, _forms(views))):
            return []
        if not (maker := next(self._private([views]), None)) or maker.op != ATTENTION:
            return []
        (op,) = (step.tensor for step in maker.steps if step.node.op == ATTENTION)
        has_whole_heads = all(shard.axis < op.type.rank - 1 for _, shard in op.shards)
        is_same = has_whole_heads and all(holds_as_many(op, step.tensor) for step in views.steps)
        return [views, maker] if is_same and attention_of(self._form([views, maker])) else []

    def _norm(self, last: Group) -> list[Group]:
        shape, parts = last.root.tensor.type.shape, [last]

        def is_statistic(group: Group) -> bool:
            return group.root.tensor.type.shape == (*shape[:-1], 1) and not _contracts(group)

        def is_cheap(group: Group) -> bool:
            calls = (part for form in _forms(group) for part in walk(form.body) if isinstance(part, Apply))
            is_simple = all(call.function in _CHEAP for call in calls if call.dtype in FLOATS)
            return (
                group.root.tensor.type.shape == shape and is_simple and not _reduces(group) and len(group.operands) < 3
            )

        if len(shape) < 2 or shape[-1] < 2 or all(each.tensor.type.shape[-1:] != (1,) for each in last.operands):
            return []
        if not any(map(is_statistic, self._private(parts))):
            return []
        if last.root.target != HOST and not Target(last.root.target).backend.fuses_reductions:
            return []
        while found := [group for group in self._private(parts) if is_statistic(group) or is_cheap(group)]:
            if sum(len(group.steps) for group in (*parts, *found)) > MOST_ROW_OPS:
                break
            parts += found
        return parts if any(map(_reduces, parts)) and _is_row_wise(self._form(parts)) else []
