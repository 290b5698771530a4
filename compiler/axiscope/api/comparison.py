"""What changed between two plans of one program."""

from collections import Counter
from typing import Any

from axiscope import AxiscopeError
from axiscope.documents.plans import Comparison, Move, Plan, Tensor


def compare_plans(before: Plan, after: Plan) -> Comparison:
    """Tensors pair up by name and op. Plans that share fewer than half of them are of different programs."""
    old, new = before["tensors"], after["tensors"]
    shared = [name for name in after["order"] if name in old and old[name]["op"] == new[name]["op"]]
    # What follows the forward pass depends on the workload, and says nothing of the program.
    had, has, common = (
        sum(tensors[name]["phase"] == "forward" for name in names)
        for tensors, names in ((old, old), (new, new), (new, shared))
    )
    if 2 * common < min(had, has):
        raise AxiscopeError(
            f"These are plans of different programs: of their {had:,} and {has:,} tensors, they share "
            f"{common:,}. Compare two plans of one program."
        )
    notes = []
    if not len(old) == len(shared) == len(new) or any(old[name]["operands"] != new[name]["operands"] for name in new):
        what = "programs" if before["workload"] == after["workload"] else "workloads"
        notes.append(
            f"The {what} differ. Placements are compared for the {len(shared):,} tensors that they share, "
            f"of {len(old):,} before and {len(new):,} after."
        )
    if resized := sum(any(old[name][key] != new[name][key] for key in ("shape", "dtype")) for name in shared):
        notes.append(f"The shape or type differs for {resized:,} of the tensors.")
    if before["hardware"] != after["hardware"]:
        notes.append("The times are predicted for different hardware.")
    return {
        # Not by the placement's text, which changes for every tensor when the mesh gains an axis.
        "placements": [
            {"tensor": name, "before": old[name]["placement"], "after": new[name]["placement"]}
            for name in shared
            if _splits(old[name]) != _splits(new[name])
        ],
        "gained": _only_in(after, before),
        "lost": _only_in(before, after),
        "totals": {"before": before["totals"], "after": after["totals"]},
        "notes": notes,
    }


def _splits(tensor: Tensor) -> tuple[set[tuple[int, str]], bool]:
    splits = {(axis, name) for axis, names in enumerate(tensor["split_on"]) for name in names}
    return splits, "P" in tensor["placement"]


def _only_in(plan: Plan, other: Plan) -> list[Move]:
    """The collectives and transfers that have no partner in `other`. One that only changes size keeps its partner."""
    unpaired = Counter(map(_identity, other["collectives"] + other["transfers"]))
    alone = []
    for move in plan["collectives"] + plan["transfers"]:
        unpaired[_identity(move)] -= 1
        if unpaired[_identity(move)] < 0:
            alone.append(move)
    return alone


def _identity(move: Move) -> tuple[Any, ...]:
    ends = [move.get(key) for key in ("from_mesh", "to_mesh", "from_device", "to_device")]
    return move["kind"], move["tensor"], "part" in move and move["part"]["name"], frozenset(move["mesh_axes"]), *ends
