"""What a framework's settings are written from, and what is found in them when they are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from axiscope.documents.workloads import Workload
from axiscope.export.launch.layout import Layout
from axiscope.frontends.huggingface.architecture import Architecture

# With these rules, the devices of `tp` split a cache by its slots and not by its heads.
SLOT_RULES = ("*_cache", "S[1]"), ("*.scores", "S[3]")


class Job(NamedTuple):
    model: Architecture
    config: Mapping[str, Any]
    layout: Layout
    workload: Workload
    layers: list[int]  # of each stage, or of each chunk
    dtype: str
    quantization: str | None  # as the request asks, over the checkpoint's own
    checkpoint: str | None  # a hub id or a folder
    revision: str | None
    devices_per_node: int
    rules: list[tuple[str, str]]  # the request's own, which no framework is told

    def nodes(self, devices: int) -> int:
        """The fewest that take equally many."""
        return next(count for count in range(-(-devices // self.devices_per_node), devices + 1) if devices % count == 0)


class Script(NamedTuple):
    text: str
    notes: list[str]


@dataclass
class Found:
    """A size is None, and a field is missing, where the command does not say."""

    parallel: dict[str, Any]
    workload: dict[str, Any]
    batch: int | None = None
    length: int | None = None
    program: dict[str, Any] | None = None
    fields: dict[str, Any] = field(default_factory=dict)  # the request's others
    notes: list[str] = field(default_factory=list)
    model_notes: list[str] = field(default_factory=list)  # which hold only if its own model is planned


def slot_rules(layout: Layout) -> list[tuple[str, str]]:
    """`SLOT_RULES` for a mesh whose last axis is `tp`."""
    others = "?, " * (layout.dp > 1)
    return [(pattern, others + entry) for pattern, entry in SLOT_RULES]
