"""Device meshes."""

import itertools
import math
from dataclasses import dataclass, field

from axiscope.errors import AxiscopeError
from axiscope.ir.types import Shape

MAX_DEVICES = 4096
MAX_MESH_RANK = 8


@dataclass(frozen=True)
class DeviceMesh:
    """Devices on a grid with named axes, outermost first. `devices` lists their ids in row-major order."""

    names: tuple[str, ...]
    shape: Shape
    devices: tuple[int, ...] = field(hash=False)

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
            raise AxiscopeError(f"A mesh has at most {MAX_DEVICES} devices, and this one has {size}.")
        listed = tuple(range(size) if devices is None else devices[: size + 1])
        if len(listed) != size or len(set(listed)) != size or min(listed) < 0:
            raise AxiscopeError(f"A mesh of shape {list(shape)} needs {size} different device ids, none negative.")
        return DeviceMesh(names or tuple(f"m{axis}" for axis in range(len(shape))), shape, listed)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.devices)

    def coordinates(self) -> list[tuple[int, ...]]:
        """The position of each device on the grid, in the order of `devices`."""
        return list(itertools.product(*map(range, self.shape)))

    def __str__(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self.names, self.shape, strict=True))
