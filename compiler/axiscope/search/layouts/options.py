"""The search's queue. An option stands for some layouts, and is refined into closer ones until it is a candidate."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from axiscope.documents.parts import Json
from axiscope.search.layouts.degrees import Degrees
from axiscope.search.layouts.samples import Setting
from axiscope.system.wording import mesh_name

DEGREES = ("pp", "dp", "fsdp", "cp", "tp", "ep")


class Candidate(NamedTuple):
    """The fields that it sets in the request."""

    parallel: Json
    workload: Json
    batch: int

    @property
    def name(self) -> str:
        return mesh_name((name, self.parallel[name]) for name in DEGREES if name in self.parallel)

    @property
    def kin(self) -> tuple[int | bool, ...]:
        """Equal for layouts that an engineer would call the same but for their settings."""
        return (*(self.parallel.get(name, 1) for name in ("pp", "cp", "tp", "ep")), self.parallel.get("fsdp", 1) > 1)


@dataclass(order=True)
class Option:
    cost: float  # the least that any of its layouts is expected to have
    refine: Callable[[], Iterable["Option"]] | None = field(default=None, compare=False)
    candidate: Candidate | None = field(default=None, compare=False)
    is_doubtful: bool = field(default=False, compare=False)  # it fits only if its memory is overestimated


def parallel_of(degrees: Degrees, setting: Setting, fsdp: int = 1) -> Json:
    """With only what differs from the defaults."""
    sizes = {"pp": degrees.pp, "dp": degrees.copies // fsdp, "fsdp": fsdp, "cp": degrees.cp, "tp": degrees.tp}
    found: Json = {name: size for name, size in (sizes | {"ep": degrees.ep}).items() if size > 1}
    return (
        found
        | ({"sequence": True} if setting.sequence else {})
        | ({"context": setting.context} if setting.context != "gather" else {})
    )


def variants(degrees: Degrees, heads: int) -> list[tuple[bool, str]]:
    """The values of `sequence` and `context` that have an effect."""
    contexts = ("gather", "all_to_all")[: 1 + (degrees.cp > 1 and not heads % (degrees.cp * degrees.tp))]
    return [(sequence, context) for sequence in (False, True)[: 1 + (degrees.tp > 1)] for context in contexts]
