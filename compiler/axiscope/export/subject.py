"""What an export starts from, and what it gives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from axiscope.documents.plans import Plan
from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.partition import Partition

_WITHOUT_CACHE = "This is the forward pass over whole sequences, under the same rules. The cache is not exported."
_LEFT_OUT = {
    "train": "This is the forward pass of the whole batch. Microbatches, recomputation, adapters, ZeRO and the "
    "pipeline's schedule are not exported.",
    "prefill": _WITHOUT_CACHE,
    "decode": _WITHOUT_CACHE,
}


class Subject(NamedTuple):
    program: Program
    meshes: tuple[DeviceMesh, ...]
    partition: Partition
    has_targets: bool  # whether any op runs elsewhere than on `llvm`
    document: Callable[[], Plan]  # `Plan.to_json`
    stands_for: str = "forward"  # the workload of the plan whose forward pass this is
    degrees: Mapping[str, Any] | None = None  # as in `parallel`, if they say all of a language model's layout

    @property
    def layout_note(self) -> str:
        """Which tensors the axis numbers refer to."""
        if self.program.model is None:
            origin = "script" if self.program.source is not None else "model's file"
            return f"Axes are those of the tensors in the {origin}: none is transposed."
        return (
            "Weights have transformers' names and layouts: [out, in] for a Linear, and [in, out] for GPT-2's Conv1D. "
            "Swap the axes for a model that stores them the other way round."
        )

    @property
    def general_notes(self) -> list[str]:
        """What holds for every format that another program reads."""
        sizes = ", ".join(f"`{name}` = {size}" for name, size in self.program.dimensions.items())
        return [
            *([f"The plan was made for {sizes}."] if sizes else []),
            *(["Targets, such as `cuda` or `blas`, are not exported."] if self.has_targets else []),
            *([_LEFT_OUT[self.stands_for]] if self.stands_for in _LEFT_OUT else []),
        ]


class Export(NamedTuple):
    """`notes` are sentences on what is reordered or lost. They stand in the file too."""

    filename: str
    media_type: str
    content: str | bytes
    notes: tuple[str, ...]
