"""What an export starts from, and what it gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.partition import Partition


class Subject(NamedTuple):
    program: Program
    meshes: tuple[DeviceMesh, ...]
    partition: Partition
    document: Callable[[], dict[str, Any]]  # `Plan.to_json`


class Export(NamedTuple):
    """`notes` are sentences on what is reordered or lost. They stand in the file too."""

    filename: str
    media_type: str
    content: str | bytes
    notes: tuple[str, ...]
