"""Says where a layout's time goes, and why it is slower than another."""

from collections import defaultdict
from typing import NamedTuple

from axiscope.passes.fusion import result_of
from axiscope.prediction.cost import Prediction
from axiscope.search.layouts.options import Candidate
from axiscope.system.wording import count, format_share, listing

COMPUTING, AGAIN, BUBBLE = "computing", "again", "bubble"
LEAST_CAUSE = 0.25  # of the largest


class Spending(NamedTuple):
    """The seconds that an average device spends on each thing, for each sequence of the batch."""

    seconds: dict[str, float]
    candidate: Candidate

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


def spending_of(prediction: Prediction, candidate: Candidate) -> Spending:
    timeline, found = prediction.timeline, defaultdict[str, float](float)
    for event in timeline.events:
        step = result_of(event.item)
        if not step.exchange:
            is_again = step.node.origin and step.node.origin.kind == "recomputed"
            found[AGAIN if is_again else COMPUTING] += event.repeats * event.seconds
        elif step.node.fill:
            found["the experts' all-to-alls"] += event.repeats * event.exposed
        elif axes := [step.tensor.mesh.names[at].removesuffix("_ep") for at in step.exchange.mesh_axes]:
            found[f"collectives over {listing(f'`{name}`' for name in axes)}"] += event.repeats * event.exposed
        else:
            found["sends between stages"] += event.repeats * event.exposed
    found[BUBBLE] = timeline.bubble * timeline.seconds * len(timeline.stages)
    scale = timeline.seconds / sum(found.values()) / candidate.batch
    return Spending({cause: seconds * scale for cause, seconds in found.items()}, candidate)


def why_first(own: Spending) -> str:
    names = {COMPUTING: "computing", AGAIN: "recomputing", BUBBLE: "waiting for other stages"}
    largest = sorted(own.seconds.items(), key=lambda pair: -pair[1])[:3]
    shares = (
        f"{format_share(seconds / own.total)} {names.get(cause, f'waiting for {cause}')}"
        for cause, seconds in largest
        if seconds > 0.005 * own.total
    )
    return f"It is the fastest, and spends {listing(shares)}."


def why_slower(own: Spending, best: Spending) -> str:
    if (slower := 1 - best.total / own.total) < 0.001:
        return "It is as fast as the first, within 0.1%."
    more = {cause: seconds - best.seconds.get(cause, 0) for cause, seconds in own.seconds.items()}
    causes = sorted(more, key=lambda cause: -more[cause])[:2]
    reasons = (_reason(cause, own, best) for cause in causes if more[cause] >= LEAST_CAUSE * more[causes[0]])
    return f"It gives {format_share(slower)} fewer tokens a second, because {', and '.join(reasons)}."


def _reason(cause: str, own: Spending, best: Spending) -> str:
    share = format_share(own.seconds[cause] / own.total)
    if cause == AGAIN:
        return f"recomputing takes {share} of its time"
    if cause == BUBBLE:
        return f"its stages wait for each other {share} of the time"
    if cause != COMPUTING:
        return f"it waits for {cause} {share} of the time"
    if own.candidate.batch < best.candidate.batch:
        return f"it takes {count(own.candidate.batch, 'sequence')} at once and not {best.candidate.batch:,}"
    return "its kernels are smaller or repeat each other's work"
