"""Device meshes."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.ir.types import Shape

MAX_DEVICES = 65_536
MAX_MESH_RANK = 8


@dataclass(frozen=True, eq=False)
class DeviceMesh:
    """Devices on a grid with named axes, outermost first. `devices` lists their ids in row-major order."""

    names: tuple[str, ...]
    shape: Shape
    devices: tuple[int, ...]

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        """Meshes are compared in every cached step of planning, which must not take longer for more devices."""
        run = range(self.devices[0], self.devices[0] + len(self.devices))
        return self.names, self.shape, run if self.devices == tuple(run) else self.devices

    @cached_property
    def _hash(self) -> int:
        return hash((self.shape, self.devices[0]))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceMesh) and self._key == other._key

    @staticmethod
    def create(
        shape: Shape, names: tuple[str, ...] | None = None, devices: range | tuple[int, ...] | None = None
    ) -> "DeviceMesh":
        """A checked mesh. Axes are called `m0`, `m1`, … and devices count from 0 unless told otherwise."""
        if not 1 <= len(shape) <= MAX_MESH_RANK:
            raise AxiscopeError(f"A mesh has 1 to {MAX_MESH_RANK} axes, and this one has {len(shape)}.")
        if min(shape) < 1:
            raise AxiscopeError("Every mesh axis needs at least one device.")
        size = math.prod(shape)
        if size > MAX_DEVICES:
            raise AxiscopeError(f"A mesh has at most {MAX_DEVICES:,} devices, and this one has {size:,}.")
        listed = tuple(range(size) if devices is None else devices[: size + 1])
        if len(listed) != size or len(set(listed)) != size or min(listed) < 0:
            raise AxiscopeError(f"A mesh of shape {list(shape)} needs {size} different device ids, none negative.")
        return DeviceMesh(names or tuple(f"m{axis}" for axis in range(len(shape))), shape, listed)

    @cached_property
    def from_zero(self) -> "DeviceMesh":
        """The same grid on the first devices."""
        return DeviceMesh(self.names, self.shape, tuple(range(self.size)))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.devices)

    def coordinates(self, most: int | None = None) -> list[tuple[int, ...]]:
        """The position of each device on the grid, in the order of `devices`."""
        return list(itertools.islice(itertools.product(*map(range, self.shape)), most))

    def __str__(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self.names, self.shape, strict=True))
