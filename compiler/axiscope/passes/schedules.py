"""Pipeline schedules: the order in which each stage takes the forward and backward passes of the microbatches.

gpipe        F0 F1 F2 F3 B0 B1 B2 B3      all microbatches are in memory at once
1f1b         F0 F1 B0 F2 B1 F3 B2 B3      only as many as there are stages from here on
interleaved  as 1f1b, with several chunks of layers on each stage, which shortens the waits
zero_bubble  as 1f1b, but the weights' gradients (W) are put off, to fill the waits. This is ZB-H1 of Qi et al.
"""

from collections import deque
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from axiscope.documents.parallel import Schedule

Kind = Literal["forward", "backward", "weights", "update"]


class Turn(NamedTuple):
    kind: Kind
    chunk: int  # counted along the model. Chunk c is on stage c % stages
    microbatch: int


def turns_of(schedule: Schedule, stage: int, stages: int, chunks: int, microbatches: int) -> Iterator[Turn]:
    each = chunks // stages
    count = each * microbatches

    def turn(kind: Kind, number: int) -> Turn:
        """Microbatches go through the stage's chunks in rounds of one for each stage."""
        round_, place = divmod(number, stages * each)
        own = place // stages if kind == "forward" else each - 1 - place // stages
        return Turn(kind, own * stages + stage, round_ * stages + place % stages)

    later = stages - stage - 1
    ahead = count if schedule == "gpipe" else min(2 * later + (each - 1) * stages if each > 1 else later, count)
    yield from (turn("forward", number) for number in range(ahead))
    for number in range(count + stage):
        if number + ahead < count:
            yield turn("forward", number + ahead)
        if number < count:
            yield turn("backward", number)
        if schedule == "zero_bubble" and number >= stage:
            yield turn("weights", number - stage)


def in_one_order(
    schedule: Schedule, stages: int, chunks: int, microbatches: int, present: Collection[tuple[Kind, int]]
) -> list[Turn]:
    """Every stage's turns, each after what it needs. A chunk in which nothing learns may have no backward pass."""
    queues = [
        deque(turn for turn in turns_of(schedule, stage, stages, chunks, microbatches) if turn[:2] in present)
        for stage in range(stages)
    ]
    done: dict[Turn, None] = {}

    def is_ready(turn: Turn) -> bool:
        before = turn._replace(chunk=turn.chunk + (-1 if turn.kind == "forward" else 1))
        return turn.kind == "weights" or before[:2] not in present or before in done

    while any(queues):
        ready = [queue.popleft() for queue in queues if queue and is_ready(queue[0])]
        assert ready, "the stages wait for each other"
        done |= dict.fromkeys(ready)
    return list(done)
