"""Expert parallelism: the devices that `ep` takes from the other degrees, and the rules that place the experts."""

import math
import re
from typing import NamedTuple

from axiscope.documents.parallel import Parallel
from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface.architecture import Architecture
from axiscope.frontends.huggingface.modules import modules_of
from axiscope.ir.cut import ceil_divide
from axiscope.ir.graph import Program

DEGREES = ("dp", "fsdp", "cp", "tp")
INSIDE = ".experts."  # in the name of every tensor of a layer's routed experts
RECEIVED, TRAVELLING = f"*{INSIDE}received", (f"*{INSIDE}dispatched", f"*{INSIDE}returned")
Column = dict[str, str]  # the rules for one mesh axis


class MeshAxis(NamedTuple):
    name: str
    size: int
    degree: str
    splits_experts: bool = False
    inner: int = 1  # the size of the next axis, if the two make one degree


def mesh_axes(parallel: Parallel) -> list[MeshAxis]:
    """A degree that gives `ep` only some of its devices becomes two axes, such as `dp` and `dp_ep`."""
    axes, wanted = list[MeshAxis](), parallel.ep
    for degree in reversed(DEGREES):
        size = getattr(parallel, degree)
        taken = math.gcd(size, wanted)
        wanted //= taken
        if taken in (1, size):
            axes += [MeshAxis(degree, size, degree, taken > 1)] * (size > 1)
            continue
        # The devices that talk most are neighbours: those that share an expert's width, and then those of a group.
        parts = [MeshAxis(f"{degree}_ep", taken, degree, True), MeshAxis(degree, size // taken, degree)]
        inner, outer = reversed(parts) if degree == "tp" else parts
        axes += inner, outer._replace(inner=inner.size)
    if wanted > 1:
        devices = parallel.devices // parallel.pp
        raise AxiscopeError(
            f"`ep` adds no devices, so it must divide `dp` × `fsdp` × `cp` × `tp`, which is {devices:,}. "
            f"For `ep` = {parallel.ep:,}, set `dp` to {parallel.dp * wanted:,}."
        )
    return axes[::-1]


def on_axes(columns: list[Column], axes: list[MeshAxis], program: Program, architecture: Architecture) -> list[Column]:
    """The rules of each mesh axis, from those of its degree."""
    columns = [_widened(column, axis.inner) for column, axis in zip(columns, axes, strict=True)]
    if not (architecture.experts and any(axis.splits_experts for axis in axes)):
        return columns
    weights = (node.name.partition(INSIDE)[2] for node in program.graph.with_role("weight") if INSIDE in node.name)
    held = dict.fromkeys([*(f"*{INSIDE}{name}" for name in weights), "*.matrices", RECEIVED, f"*{INSIDE}gated"], "S[0]")
    groups, inner = [], math.prod(axis.size for axis in axes if axis.splits_experts)
    each = ceil_divide(architecture.experts.count, inner)
    for column, axis in zip(columns, axes, strict=True):
        tokens = column.get("*.residual", column.get("input_ids", "R"))
        rows = re.sub(r"(?<=\[)\d+", lambda at: str(int(at[0]) + 1), tokens)  # behind the axis of the experts
        if axis.splits_experts:
            inner //= axis.size
            # Where every device has every token, each takes those of its own experts, and no token travels.
            own = rows if rows != "R" else "S[0]" if axis == _outermost(axes) else f"S[0]/{each * inner}"
            column = column | held | dict.fromkeys(TRAVELLING, own)
            column |= _left_split(column, tokens, architecture) if axis.degree == "tp" and rows != "R" else {}
        elif axis.degree != "tp":
            column = column | dict.fromkeys((*TRAVELLING, RECEIVED), rows)
        groups.append(column)
    return groups


def _outermost(axes: list[MeshAxis]) -> MeshAxis:
    return next(axis for axis in axes if axis.splits_experts)


def _widened(column: Column, inner: int) -> Column:
    """A stripe of the outer axis of a degree holds one of each device of its inner axis."""
    return {
        pattern: re.sub(r"(?<=/)\d+", lambda width: str(int(width[0]) * inner), entry)
        for pattern, entry in column.items()
    }


def _left_split(column: Column, tokens: str, architecture: Architecture) -> Column:
    """Under `sequence`, experts take the tokens as they lie. Only an MLP beside them needs them gathered."""
    rules = dict.fromkeys(["*.routes", "*.route_weights"], tokens)
    if architecture.experts and not architecture.experts.shared_width and "*.activated" not in column:
        rules[f"*.{modules_of(architecture).norms[1]}.output"] = tokens
    return rules


def set_imbalance(program: Program, imbalance: float) -> None:
    for node in program.graph.nodes:
        node.fill = node.fill and node.fill._replace(imbalance=imbalance)
