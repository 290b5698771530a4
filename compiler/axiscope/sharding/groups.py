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


def axis_groups(structure: Structure, names: AxisGroupGraph[TensorAxis, str]) -> list[AxisGroup]:
    def joins(edge: Edge[TensorAxis]) -> bool:
        _, first, second = edge.label
        return structure.links(edge) and not first.is_minor and not (second and second.is_minor)

    axes = [axis for axis in structure.tensor_axes() if not structure.is_constant(axis[0])]
    numbers = structure.axis_graph.groups(axes, joins)
    groups = [AxisGroup() for _ in set(numbers.values())]
    for axis in axes:
        group = groups[numbers[axis]]
        group.members.append(axis)
        group.name = group.name or names.query(axis)
    return groups
