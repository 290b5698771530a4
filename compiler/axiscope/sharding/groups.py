"""The axis groups that colour the picture, named after dimensions where a name is known."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from axiscope.sharding.axis_graph import AxisGroupGraph
from axiscope.sharding.structure import Structure, TensorAxis


@dataclass
class AxisGroup:
    name: str | None = None
    members: list[TensorAxis] = field(default_factory=list)

    @property
    def size(self) -> int:
        """The commonest size: a group also holds the major factors and the fused parts of its axes."""
        return Counter(node.type.shape[axis] for node, axis in self.members).most_common(1)[0][0]


def _joined_classes(structure: Structure) -> AxisGroupGraph[int, None]:
    """Joins a class with its major factors and its parts.

    It also joins the classes of an axis before it is merged under another, and after it is split out again.
    """
    graph: AxisGroupGraph[int, None] = AxisGroupGraph()
    classes, first = structure.classes, dict[tuple[int, int], int]()
    for node, axes in structure.axes.items():
        for link, other in axes.joins:
            if link.is_identity and (isinstance(other, int) or other.is_identity):
                continue
            start = node.operands[link.operand], link.axis
            end = (node, other) if isinstance(other, int) else (node.operands[other.operand], other.axis)
            if structure.is_constant(start[0]) or structure.is_constant(end[0]):
                continue
            if link.is_minor and isinstance(other, int):
                factor, whole = sorted((start, end), key=lambda each: each[0].type.shape[each[1]])
                key = (classes[whole], factor[0].type.shape[factor[1]])
                graph.join(first.setdefault(key, classes[factor]), classes[factor])
            elif not link.is_minor and (isinstance(other, int) or not other.is_minor):
                graph.join(classes[start], classes[end])
    return graph


def axis_groups(structure: Structure, names: Mapping[TensorAxis, str]) -> list[AxisGroup]:
    """A name holds for every axis that runs index for index with the named one."""
    varying = structure.from_inputs | structure.from_weights
    classes = {axis: number for axis, number in structure.classes.items() if axis[0] in varying}
    named = {classes[axis]: name for axis, name in reversed(list(names.items())) if axis in classes}
    merged = _joined_classes(structure).groups(dict.fromkeys(classes.values()))
    groups = [AxisGroup() for _ in set(merged.values())]
    for axis in structure.tensor_axes():
        if axis in classes:
            group = groups[merged[classes[axis]]]
            group.members.append(axis)
            group.name = group.name or named.get(classes[axis])
    return groups
