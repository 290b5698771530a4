"""The axis groups that colour the picture, named after dimensions where a name is known."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from axiscope.sharding.axis_graph import AxisGroupGraph, Edge
from axiscope.sharding.structure import Structure, TensorAxis


@dataclass
class AxisGroup:
    name: str | None = None
    members: list[TensorAxis] = field(default_factory=list)

    @property
    def size(self) -> int:
        """The commonest size: a group also holds the major factors and the fused parts of its axes."""
        return Counter(node.type.shape[axis] for node, axis in self.members).most_common(1)[0][0]


def dimension_names(structure: Structure, given: Mapping[TensorAxis, str]) -> AxisGroupGraph[TensorAxis, str]:
    """Names spread to every axis that runs index for index with a named one."""
    names: AxisGroupGraph[TensorAxis, str] = structure.axis_graph.without_facts()
    for axis, name in given.items():
        names.add_source(axis, name)
    names.propagate(lambda edge, name: name if edge.label.is_identity else None)
    return names


def _same_minor_factors(structure: Structure, numbers: Mapping[TensorAxis, int]) -> AxisGroupGraph[int, None]:
    """Joins the groups of an axis before it is merged under another, and after it is split out again."""
    graph: AxisGroupGraph[int, None] = AxisGroupGraph()
    first: dict[tuple[int, int], int] = {}
    for node, axes in structure.axes.items():
        for link, axis in axes.joins:
            if link.is_minor and isinstance(axis, int) and not structure.is_constant(node.operands[link.operand]):
                ends = ((node.operands[link.operand], link.axis), (node, axis))
                factor, whole = sorted(ends, key=lambda end: end[0].type.shape[end[1]])
                key = (structure.classes[whole], factor[0].type.shape[factor[1]])
                graph.join(first.setdefault(key, numbers[factor]), numbers[factor])
    return graph


def axis_groups(structure: Structure, names: AxisGroupGraph[TensorAxis, str]) -> list[AxisGroup]:
    def joins(edge: Edge[TensorAxis]) -> bool:
        _, first, second = edge.label
        return structure.links(edge) and not first.is_minor and not (second and second.is_minor)

    axes = [axis for axis in structure.tensor_axes() if not structure.is_constant(axis[0])]
    numbers = structure.axis_graph.groups(axes, joins)
    merged = _same_minor_factors(structure, numbers).groups(dict.fromkeys(numbers.values()))
    groups = [AxisGroup() for _ in set(merged.values())]
    for axis in axes:
        group = groups[merged[numbers[axis]]]
        group.members.append(axis)
        group.name = group.name or names.query(axis)
    return groups
