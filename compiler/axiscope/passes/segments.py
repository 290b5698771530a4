"""Cuts the work of a training step into segments, which a schedule repeats for each microbatch."""

from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from axiscope.ir.graph import Training
from axiscope.ir.mesh import DeviceMesh
from axiscope.passes.fusion import Item, result_of
from axiscope.passes.schedules import Kind, in_one_order
from axiscope.sharding.legalize import Step


class Segment(NamedTuple):
    """What one mesh does in one go. The update, or all of a program that is not trained, is one for all meshes."""

    kind: Kind
    mesh: DeviceMesh | None
    chunk: int
    items: list[Item]


class Pass(NamedTuple):
    segment: int
    microbatch: int


def segments_of(work: Sequence[Item], training: Training, prepared: Set[Step]) -> tuple[list[Segment], list[Pass]]:
    *segments, update = _runs(work, prepared)
    forward, backward = ([each.mesh for each in segments if each.kind == kind] for kind in ("forward", "backward"))
    stages, chunks, count = len(set(forward)), len(forward), training.microbatches
    is_interleaved = training.schedule == "interleaved" and stages > 1 and not chunks % stages and not count % stages
    is_pipeline = (
        stages > 1 and (chunks == stages or is_interleaved) and forward == forward[:stages] * (chunks // stages)
    )
    if is_pipeline and backward == forward[::-1][: len(backward)]:
        if training.schedule == "zero_bubble":
            segments = [part for each in segments for part in without_weights(each) if part.items]
        numbers = {(each.kind, each.chunk): number for number, each in enumerate(segments)}
        turns = in_one_order(training.schedule, stages, chunks, count, numbers)
        passes = [Pass(numbers[kind, chunk], microbatch) for kind, chunk, microbatch in turns]
    else:
        passes = [Pass(number, microbatch) for microbatch in range(count) for number in range(len(segments))]
    return [*segments, update], [*passes, Pass(len(segments), count - 1)]


def _runs(work: Sequence[Item], prepared: Set[Step]) -> list[Segment]:
    """A send goes with the segment that makes its tensor. What is there before the step goes with the first."""
    given, update = list[Item](), Segment("update", None, 0, [])
    runs: list[Segment] = []
    homes: dict[Step, Segment] = {}
    for item in work:
        step = result_of(item)
        if step in prepared or not (step.choice or step.exchange):
            given.append(item)
        elif step.phase == "update":
            update.items.append(item)
        else:
            key, home = (step.phase, step.exchange.before.mesh if step.exchange else step.tensor.mesh), None
            if step.exchange and step.exchange.kind == "transfer":
                made = homes.get(step.operands[0])
                home = next((run for run in ([made] if made else runs) if run[:2] == key), None)
            if home is None and not (runs and runs[-1][:2] == key):
                is_turning = bool(runs) and runs[-1].kind != step.phase
                chunk = runs[-1].chunk + (0 if is_turning else 1 if step.phase == "forward" else -1) if runs else 0
                runs.append(Segment(*key, chunk, []))
            homes[step] = home or runs[-1]
            homes[step].items.append(item)
    runs[0].items[:0] = given
    return [*runs, update]


def without_weights(segment: Segment) -> tuple[Segment, Segment]:
    """The part that the stage before waits for, and the part that only the weights' gradients need."""
    readers: dict[Step, list[Item]] = defaultdict(list)
    late: set[Item] = set()
    for item in reversed(segment.items if segment.kind == "backward" else ()):
        step = result_of(item)
        is_passed_back = step.choice and step.node.origin and step.node.origin.kind == "gradient"
        if step.node.is_weight_gradient or (not is_passed_back and readers[step] and late.issuperset(readers[step])):
            late.add(item)
        for operand in item.operands:
            readers[operand].append(item)
    early, rest = ([item for item in segment.items if (item in late) == is_late] for is_late in (False, True))
    return segment._replace(items=early), segment._replace(kind="weights", items=rest)
