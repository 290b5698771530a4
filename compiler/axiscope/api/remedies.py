"""Looks for the cheapest changes that make a training step fit on the same devices. Each figure is from a real plan."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from axiscope.documents.parts import Json
from axiscope.documents.plans import Remedies, Remedy
from axiscope.documents.workloads import MAX_MICROBATCHES
from axiscope.errors import AxiscopeError
from axiscope.prediction.memory import ACTIVATIONS
from axiscope.system.wording import format_bytes, format_seconds, format_share, listing

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

MOST_CHANGES = 4  # in one remedy
MOST_PLANNED_TENSORS = 250_000  # in all the plans that are tried
MOST_REMEDIES = 3


class _Change(NamedTuple):
    words: str
    workload: Json
    parallel: Json


class _Trial(NamedTuple):
    words: tuple[str, ...]
    plan: "Plan"

    @property
    def excess(self) -> float:
        return self.plan.prediction.peak_bytes - self.plan.prediction.room


def find_remedies(given: "Plan", plan: Callable[[Json], "Plan"]) -> Remedies:
    """If no one change is enough, the one that saves most is kept, and the others are tried on top of it."""
    base = _Trial((), given)
    if base.excess <= 0:
        return {"remedies": [], "message": "The plan fits as it is."}
    if not given.program.training:
        advice = (
            "`serving` gives the largest batch that fits"
            if given.sharded.is_served
            else "For a forward pass, search for a plan"
        )
        return {"remedies": [], "message": f"Remedies are for training. {advice}."}
    budget = MOST_PLANNED_TENSORS // len(given.program.graph.nodes)
    for _ in range(MOST_CHANGES):
        trials = []
        for change in list(_changes(base))[: max(budget, 0)]:
            request: Json = base.plan.request.model_dump() | {"dims": dict(given.program.dimensions)}
            request["workload"] |= change.workload
            request["parallel"] = request["parallel"] and request["parallel"] | change.parallel
            with suppress(AxiscopeError):  # such as a rule of the user's that was written for other mesh axes
                trials.append(_Trial((*base.words, change.words), plan(request)))
            budget -= 1
        if fitting := sorted(
            (each for each in trials if each.excess <= 0), key=lambda each: each.plan.prediction.seconds
        ):
            remedies = [_remedy(trial, given) for trial in fitting[:MOST_REMEDIES]]
            return {"remedies": remedies, "message": remedies[0]["message"]}
        if (best := min([base, *trials], key=lambda trial: trial.excess)) is base:
            break
        base = best
    tried = f" With {listing(base.words)}, it still needs" if base.words else " It needs"
    message = (
        f"No change that was tried makes it fit on these devices.{tried} {format_bytes(base.excess)} more on each."
    )
    return {"remedies": [], "message": message}


def _remedy(trial: _Trial, given: "Plan") -> Remedy:
    request, prediction = trial.plan.request, trial.plan.prediction
    later = prediction.seconds - given.prediction.seconds
    share = format_share(abs(later) / given.prediction.seconds)
    cost = f"{format_seconds(abs(later))} {'more' if later > 0 else 'less'} ({share})"
    return {
        "message": (
            f"It fits with {listing(trial.words)}. The peak is then {format_bytes(prediction.peak_bytes)}, and a step "
            f"takes {cost if abs(later) > 1e-9 else 'as long'}."
        ),
        "workload": request.workload.model_dump(exclude_defaults=True),
        "parallel": request.parallel.model_dump(exclude_defaults=True) if request.parallel else None,
        "peak_bytes": prediction.peak_bytes,
        "seconds": prediction.seconds,
    }


def _changes(trial: _Trial) -> Iterator[_Change]:
    """Those of the activations alone are left out where even none at all would not be enough."""
    plan, held = trial.plan, trial.plan.prediction.memory.fullest_at.held
    workload, parallel = plan.request.workload, plan.request.parallel
    if parallel:
        if parallel.dp * parallel.cp > 1:
            yield from (_Change(f"`zero` = {zero}", {}, {"zero": zero}) for zero in range(parallel.zero + 1, 3))
        if parallel.dp > 1:
            yield _Change("`fsdp` in place of `dp`", {}, {"dp": 1, "fsdp": parallel.dp * parallel.fsdp})
        outer = "dp" if parallel.dp % 2 == 0 else "fsdp"
        if (degree := getattr(parallel, outer)) % 2 == 0 and 2 * parallel.tp <= plan.hardware.devices_per_node:
            degrees = {outer: degree // 2, "tp": 2 * parallel.tp, "sequence": True}
            yield _Change(f"`tp` = {2 * parallel.tp} with `sequence`, for half of `{outer}`", {}, degrees)
    if trial.excess >= held[ACTIVATIONS]:
        return
    if parallel and parallel.tp > 1 and not parallel.sequence:
        yield _Change("`sequence`", {}, {"sequence": True})
    if parallel and parallel.pp > 1 and parallel.schedule != "1f1b":
        yield _Change("the schedule `1f1b`", {}, {"schedule": "1f1b", "chunks": None})
    if (batch := plan.program.batch_dimension) is not None:
        each = plan.program.dimensions[batch] // (parallel.dp * parallel.fsdp if parallel else 1)
        counts = [
            count for count in range(workload.microbatches + 1, min(each, MAX_MICROBATCHES) + 1) if each % count == 0
        ]
        needed = workload.microbatches / (1 - trial.excess / held[ACTIVATIONS])
        for count in [count for count in counts if count >= needed][:2] or counts[-1:]:
            yield _Change(f"{count:,} microbatches", {"microbatches": count}, {})
    levels = ("none", "selective", "full")
    for level in levels[levels.index(workload.recompute) + 1 :]:
        yield _Change(f"`{level}` recomputation", {"recompute": level}, {})
