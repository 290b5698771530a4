"""Merges fused groups into kernels of several reductions: attention, and norms that were written out op by op.

A merge is proposed from the graph's shape, and kept only if the merged form passes its test on every device.
"""

from collections.abc import Callable, Iterator, Sequence

from axiscope.ir.expression import Apply, walk
from axiscope.ir.form import Form
from axiscope.ir.types import FLOATS
from axiscope.ops.attention import attention_of
from axiscope.passes.fusion import Group, fuse, fused_form
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.targets.target import Target

LEAST_QUERIES = 4  # fewer would leave most of each vector empty
MOST_ROW_PASSES = 3
MOST_ROW_OPS = 16
_CHEAP = ("add", "subtract", "multiply", "negative", "cast")


def kernel_groups(program: ShardedProgram) -> list[Step | Group]:
    """As `fuse`, with the merges that each target takes."""
    return _Merger(program).run()


def stored_steps(program: ShardedProgram) -> set[Step]:
    """Those that a run leaves in memory. Any other is dead, or lives only inside a kernel."""
    return {item.root if isinstance(item, Group) else item for item in kernel_groups(program)}


def _forms(group: Group) -> list[Form]:
    return [step.node.form for step in group.steps if step.node.form]


def _contracts(group: Group) -> bool:
    """A sum of squares is a statistic and not a contraction, even if it reads its operand under two numbers."""
    return any(step.node.form and step.node.form.is_contraction and len(set(step.operands)) > 1 for step in group.steps)


def _reduces(group: Group) -> bool:
    return any(form.reductions for form in _forms(group))


def _is_attention(form: Form) -> bool:
    attention = attention_of(form)
    return not form.result.size or bool(attention and attention.row.extent >= LEAST_QUERIES)


def _is_row_wise(form: Form) -> bool:
    """Whether each reduction is found once for each row, so that the row is read from the cache."""
    rows = {axis for axis in form.loops[:-1] if axis.extent > 1}
    return len(form.reductions) <= MOST_ROW_PASSES and all(each.variables == rows for each in form.reductions)


class _Merger:
    def __init__(self, program: ShardedProgram) -> None:
        self.work, self.outputs = fuse(program), set(program.outputs)
        self.order = {step: number for number, step in enumerate(program.steps)}
        self.makers = {item.root: item for item in self.work if isinstance(item, Group)}
        self.readers: dict[Step, set[Step | Group]] = {}
        for item in self.work:
            for operand in item.operands:
                self.readers.setdefault(operand, set()).add(item)

    def run(self) -> list[Step | Group]:
        merged: list[Step | Group] = []
        absorbed: set[Step | Group] = set()
        for item in reversed(self.work):
            if item in absorbed:
                continue
            parts: Sequence[Group] = ()
            if isinstance(item, Group) and Target(item.root.target).backend.fuses_reductions:
                proposals = ((self._attention(item), _is_attention), (self._norm(item), _is_row_wise))
                parts = next((parts for parts, test in proposals if len(parts) > 1 and self._passes(parts, test)), ())
            absorbed.update(parts)
            merged.append(self._joined(parts) if parts else item)
        return merged[::-1]

    def _joined(self, parts: Sequence[Group]) -> Group:
        return Group(sorted({step for part in parts for step in part.steps}, key=self.order.__getitem__))

    def _passes(self, parts: Sequence[Group], test: Callable[[Form], bool]) -> bool:
        group = self._joined(parts)
        return all(test(fused_form(group, at)[0]) for at in group.root.tensor.mesh.coordinates())

    def _private(self, parts: Sequence[Group]) -> Iterator[Group]:
        """The groups whose results only `parts` read."""
        for operand in dict.fromkeys(operand for part in parts for operand in part.operands):
            maker = self.makers.get(operand)
            if maker and maker not in parts and operand not in self.outputs and self.readers[operand] <= {*parts}:
                yield maker

    def _attention(self, last: Group) -> list[Group]:
        """Backwards from the weighted sum, or from the view of it that merges the heads."""
        parts = [last]
        if not _reduces(last):
            parts += [group for group in self._private(parts) if _contracts(group) and len(last.operands) == 1]
        if not _contracts(parts[-1]):
            return []
        for softmax in self._private(parts[-1:]):
            if any(step.node.op == "nn.softmax" for step in softmax.steps):
                return [*parts, softmax, *filter(_contracts, self._private([softmax]))]
        return []

    def _norm(self, last: Group) -> list[Group]:
        shape, parts = last.root.node.type.shape, [last]

        def is_statistic(group: Group) -> bool:
            return group.root.node.type.shape == (*shape[:-1], 1) and not _contracts(group)

        def is_cheap(group: Group) -> bool:
            calls = (part for form in _forms(group) for part in walk(form.body) if isinstance(part, Apply))
            is_simple = all(call.function in _CHEAP for call in calls if call.dtype in FLOATS)
            return group.root.node.type.shape == shape and is_simple and not _reduces(group) and len(group.operands) < 3

        if _reduces(last) or len(shape) < 2 or shape[-1] < 2 or not any(map(is_statistic, self._private(parts))):
            return []
        while found := [group for group in self._private(parts) if is_statistic(group) or is_cheap(group)]:
            if sum(len(group.steps) for group in (*parts, *found)) > MOST_ROW_OPS:
                break
            parts += found
        return parts if any(map(_reduces, parts)) else []
