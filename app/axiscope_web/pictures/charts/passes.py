"""The passes of a training step. A profile lists the steps of one microbatch, and the passes repeat those."""

from collections import defaultdict
from typing import NamedTuple

from axiscope.documents.plans import Pass, Profile


class Segment(NamedTuple):
    """What one stage does in one go, and each time that it does so."""

    steps: list[int]  # numbers among the profile's steps
    passes: list[Pass]

    def delay(self, done: Pass) -> float:
        """How much later than the profile says its steps come in that pass."""
        return done["start"] - self.passes[0]["start"]


def segments_of(profile: Profile) -> list[Segment]:
    alike: dict[tuple[int, str, int, int], list[Pass]] = defaultdict(list)
    for done in sorted(profile["passes"], key=lambda done: done["microbatch"]):
        alike[done["stage"], done["kind"], done["steps"][0], done["steps"][1]].append(done)
    return [
        Segment([number for number in range(start, stop) if profile["steps"][number]["stage"] == stage], passes)
        for (stage, _, start, stop), passes in alike.items()
    ]


def repeats_of(profile: Profile) -> list[int]:
    """For each of the profile's steps, how often it is done."""
    repeats = [1] * len(profile["steps"])
    for segment in segments_of(profile):
        for number in segment.steps:
            repeats[number] = len(segment.passes)
    return repeats


def pass_name(done: Pass) -> str:
    if done["kind"] == "update":
        return "the update"
    kind = "weights' gradients" if done["kind"] == "weights" else f"{done['kind']} pass"
    return f"the {kind} of microbatch {done['microbatch']}"
