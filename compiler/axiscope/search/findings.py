"""The plans that a search has found so far, and its report."""

import copy
import time
from collections.abc import Mapping
from typing import Any, Literal

from axiscope.documents.parts import Json
from axiscope.documents.searches import FoundPlan, SearchReport
from axiscope.sharding.reasons import lower_bound
from axiscope.system.wording import byte_size

SAME_TIME = 1e-6


def gap(bound: float, seconds: float) -> float:
    """The share of `seconds` that a better plan might still save."""
    return round(max(1 - bound / seconds, 0.0), 6) if seconds else 0.0


class Findings:
    def __init__(self, request: Mapping[str, Any], limit: float, chooses_mesh: bool) -> None:
        self._request, self._limit, self._chooses_mesh = copy.deepcopy(dict(request)), limit, chooses_mesh
        self._start = time.monotonic()
        self.points: list[FoundPlan] = []
        self.bounds: list[float] = []  # for each mesh, a time that no plan within the limit beats
        self.stopped_on_time = False
        self.unpriced: list[str] = []
        self.remarks: list[str] = []

    def add(self, point: FoundPlan) -> None:
        if not any((point["mesh"], point["shard"]) == (other["mesh"], other["shard"]) for other in self.points):
            self.points.append(point)

    def best(self) -> FoundPlan | None:
        """Of equally fast plans, the first: it has the simpler mesh."""
        fitting = [point for point in self.points if point["fits"]]
        least = min((point["seconds"] for point in fitting), default=0)
        return next((point for point in fitting if point["seconds"] <= least * (1 + SAME_TIME)), None)

    def report(self, share: float, stage: str) -> SearchReport:
        best, is_finished = self.best(), share == 1
        least = min(point["peak_bytes"] for point in self.points) if is_finished and not best else None
        return {
            "finished": is_finished,
            "progress": share,
            "stage": stage,
            "seconds": time.monotonic() - self._start,
            "memory_limit": self._limit,
            "request": self._filled_in(best) if best else None,
            "best": self.points.index(best) if best else None,
            "refusal": None if least is None else self._refusal(least),
            "least_memory_bytes": least,
            "stopped_on_time": self.stopped_on_time,
            "unpriced": list(self.unpriced),
            "points": copy.deepcopy(self.points),
            "notes": self._notes(best) if is_finished and best else [],
        }

    def _filled_in(self, point: FoundPlan) -> Json:
        """Rules that were given as a list of pairs stay one."""

        def like_given(field: Literal["mesh", "shard"]) -> Any:
            is_list = isinstance(self._request.get(field), list | tuple)
            return copy.deepcopy(point[field]) if is_list else dict(point[field])

        mesh = {"mesh": like_given("mesh")} if self._chooses_mesh else {}
        kept = {field: value for field, value in self._request.items() if not (mesh and field == "parallel")}
        return copy.deepcopy(kept) | mesh | {"shard": like_given("shard")}

    def _refusal(self, least: int) -> str:
        kept = " with your rules" if self._request.get("shard") and not self._chooses_mesh else ""
        found = (
            "that was found in the time"
            if self.stopped_on_time
            else "that was found"
            if self.remarks
            else "that would do"
        )
        return (
            f"No plan{kept} fits in {byte_size(int(self._limit))} a device. "
            f"The least memory {found} is {byte_size(least)} ({least:,} bytes)."
        )

    def _notes(self, best: FoundPlan) -> list[str]:
        notes = [*self.remarks, *([lower_bound(self.unpriced)] if self.unpriced else [])]
        if self._chooses_mesh and self._request.get("shard"):
            notes.append("Your rules were set aside, since they are for one mesh.")
        if self.stopped_on_time:
            left = gap(min(self.bounds), best["seconds"])
            notes.append(
                f"The search stopped on time, with an optimality gap of {left:.1%}: "
                "with a longer time limit it might save that share of the plan's time."
            )
        return notes
