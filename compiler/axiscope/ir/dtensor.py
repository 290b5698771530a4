"""The type of a tensor that is spread over a mesh."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from axiscope.ir.cut import Cut, Ranges, intersect, length
from axiscope.ir.fill import Fill
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.packing import Packing
from axiscope.ir.types import TensorType


class Shard(NamedTuple):
    axis: int
    cut: Cut


class Partial(NamedTuple):
    """Each device holds one term of a reduction. Only a redistribute or a linear op may read such a tensor."""

    combiner: str


# What one mesh axis does to a tensor. None is a full copy.
Layout: TypeAlias = tuple[Shard | Partial | None, ...]


class DTensor(NamedTuple):
    """A device holds the indices that all its coordinates hold, in their global order."""

    type: TensorType
    mesh: DeviceMesh
    layout: Layout
    fill: Fill | None = None
    packing: Packing | None = None

    @property
    def placement(self) -> str:
        return ", ".join(
            f"S[{entry.axis}]" if isinstance(entry, Shard) else "R" if entry is None else "P" for entry in self.layout
        )

    @property
    def itemsize(self) -> float:
        """The mean bytes of an element, with its share of any scales."""
        return int(self.packing.bytes(self.type.shape)) / self.type.size if self.packing else self.type.itemsize

    @property
    def is_partial(self) -> bool:
        return any(isinstance(entry, Partial) for entry in self.layout)

    @property
    def has_halo(self) -> bool:
        return any(part.halo for _, shard in self.shards for part in shard.cut.parts)

    @property
    def shards(self) -> list[tuple[int, Shard]]:
        """The mesh axes that split the tensor, with how they do."""
        return [(position, entry) for position, entry in enumerate(self.layout) if isinstance(entry, Shard)]

    def with_entry(self, position: int, entry: Shard | Partial | None) -> "DTensor":
        return self._replace(layout=(*self.layout[:position], entry, *self.layout[position + 1 :]))

    def over(self, nominal: "DTensor") -> "DTensor":
        """With the entries of `nominal` on mesh axes of one device, where they split nothing and only show."""
        entries = zip(self.layout, nominal.layout, self.mesh.shape, strict=True)
        return self._replace(layout=tuple(new if devices > 1 else old for new, old, devices in entries))

    def ranges(self, coordinates: tuple[int, ...]) -> tuple[Ranges, ...]:
        """For each tensor axis, what the device at `coordinates` holds."""
        shards = self.shards
        return tuple(
            held_ranges(size, ((shard.cut, coordinates[position]) for position, shard in shards if shard.axis == axis))
            for axis, size in enumerate(self.type.shape)
        )

    def local_type(self, coordinates: tuple[int, ...]) -> TensorType:
        return TensorType(tuple(map(length, self.ranges(coordinates))), self.type.dtype)


def held_ranges(size: int, cuts: Iterable[tuple[Cut, int]]) -> Ranges:
    """What is left of an axis after taking one coordinate's share of each cut."""
    held: Ranges = ((0, size),) if size else ()
    for cut, coordinate in cuts:
        held = intersect(held, cut.ranges(coordinate))
    return held
