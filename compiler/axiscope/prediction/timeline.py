"""When each kernel and each exchange of a fused program happens.

A stage is a set of devices that step together. It has a compute stream, the links within its nodes, and the network.
A gather of weights, a reduction of gradients and a send to another stage go on beside the kernels, as they do in
frameworks. Any other collective stops the compute stream, and takes its link from whatever is under way there.

    compute   ███ layer 0 ███░░███ layer 1 ███░░
    links     ▒▒ weights 1 ▒▒██▒▒ weights 2 ▒▒██      ██ an all-reduce, which the compute stream waits for

In training, each segment is timed once, and then laid down for each microbatch in the order of the schedule.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from axiscope.documents.hardware import Hardware
from axiscope.ir.mesh import DeviceMesh
from axiscope.passes.fusion import Group, Item, result_of
from axiscope.passes.running_order import FusedProgram
from axiscope.passes.segments import Pass
from axiscope.prediction.engines import Merger
from axiscope.prediction.kernels import Attention, Matmul, Work, kernel_seconds
from axiscope.prediction.work import exchange_seconds, kernel_work, traffic_of
from axiscope.sharding.legalize import Step
from axiscope.sharding.redistribute import Exchange
from axiscope.sharding.volume import fullest

Lane = Literal["compute", "links", "network"]
Category = Literal["matmul", "attention", "other", "communication"]


@dataclass(eq=False, slots=True)
class Event:
    item: Item
    moment: int  # its place in the fused program
    stage: int
    lane: Lane
    start: float
    seconds: float
    end: float  # later than `start + seconds` where another exchange took its link meanwhile
    work: Work | None = None
    exposed: float = 0.0  # how long a compute stream only waits for it
    repeats: int = 1  # in a step. The times are those of the first microbatch

    @property
    def category(self) -> Category:
        if self.work is None:
            return "communication"
        return (
            "matmul" if isinstance(self.work, Matmul) else "attention" if isinstance(self.work, Attention) else "other"
        )


@dataclass(eq=False)
class Stage:
    meshes: list[DeviceMesh]
    clock: float = 0.0
    computing: float = 0.0
    exposed: float = 0.0
    under_way: dict[Lane, deque[Event]] = field(default_factory=lambda: defaultdict(deque))


def _stages(meshes: Iterable[DeviceMesh]) -> list[Stage]:
    """Meshes that share a device take turns on it."""
    found: list[tuple[set[int], list[DeviceMesh]]] = []
    for mesh in meshes:
        devices, members = set(mesh.devices), [mesh]
        for other in [other for other in found if not devices.isdisjoint(other[0])]:
            found.remove(other)
            devices, members = devices | other[0], other[1] + members
        found.append((devices, members))
    return [Stage(members) for _, members in sorted(found, key=lambda pair: min(pair[0]))]


class TimedPass(NamedTuple):
    segment: int
    microbatch: int
    stage: int
    start: float
    end: float


class Timeline:
    """Each event takes as long as it does on the busiest device of its stage."""

    def __init__(self, program: FusedProgram, hardware: Hardware) -> None:
        if program.sharded.training:  # the passes over the keys fill a cache, which training has none of
            sustained = {"flops": hardware.flops * hardware.sustained_speed, "prefill_key_passes": 0.0}
            hardware = hardware.model_copy(update=sustained)
        self._program, self._hardware = program, hardware
        self._seconds_of = cache(lambda work: kernel_seconds(work, hardware))
        self.stages = _stages(dict.fromkeys(step.tensor.mesh for step in program.sharded.live_steps))
        self._numbers = {mesh: number for number, stage in enumerate(self.stages) for mesh in stage.meshes}
        self.events, self.passes = list[Event](), list[TimedPass]()
        complete = self._microbatches(program.passes[:-1]) if program.passes[1:] else {}
        starts, last = [stage.clock for stage in self.stages], self._stream(self.stages)
        last.run(program.moments[-1], complete)
        for root in program.sharded.roots:
            last.wait(self.stages[self._numbers[root.tensor.mesh]], [root])
        self.events += last.events
        for number, (start, stage) in enumerate(zip(starts, self.stages, strict=True)):
            self.passes.append(TimedPass(*program.passes[-1], number, start, stage.clock))
        self.seconds = max((stage.clock for stage in self.stages), default=0.0)

    def _stream(self, stages: list[Stage]) -> "_Streams":
        return _Streams(self._program, self._hardware, self._seconds_of, stages, self._numbers)

    def _microbatches(self, passes: Sequence[Pass]) -> dict[Step, float]:
        """Gives the time at which each sum over them is complete."""
        program, timed, sends = self._program, list[_Timed](), dict[Step, tuple[int, Event]]()
        for number, segment in enumerate(program.segments[:-1]):
            assert segment.mesh is not None
            streams = self._stream([Stage(stage.meshes) for stage in self.stages])
            streams.run(program.moments[number], {})
            read = dict.fromkeys(operand for item in segment.items for operand in item.operands if operand in sends)
            place = self._numbers[segment.mesh]
            timed.append(_Timed(place, streams.stages[place], streams.events, [sends[step] for step in read]))
            sends |= {result_of(event.item): (number, event) for event in streams.events if _is_send(event.item)}
        starts: dict[tuple[int, int], float] = {}
        waits: dict[Event, float] = defaultdict(float)
        for number, microbatch in passes:
            own, stage = timed[number], self.stages[timed[number].stage]
            for source, send in own.arrivals:
                begin, end = (starts[source, microbatch] + time for time in (send.start, send.end))
                waited = max(end - max(stage.clock, begin), 0)
                waits[send] += waited
                stage.exposed, stage.clock = stage.exposed + waited, max(stage.clock, end)
            starts[number, microbatch] = stage.clock
            self.passes.append(TimedPass(number, microbatch, own.stage, stage.clock, stage.clock + own.alone.clock))
            stage.clock += own.alone.clock
            stage.computing, stage.exposed = stage.computing + own.alone.computing, stage.exposed + own.alone.exposed
        count, complete = program.passes[-1].microbatch + 1, {}
        for number, own in enumerate(timed):
            for event in own.events:
                complete[result_of(event.item)] = starts[number, count - 1] + event.end
                event.start, event.end = starts[number, 0] + event.start, starts[number, 0] + event.end
                event.repeats, event.exposed = count, event.exposed + waits.get(event, 0) / count
            self.events += own.events
        return complete

    @property
    def busiest(self) -> int:
        return max(range(len(self.stages)), key=lambda number: self.stages[number].computing)

    @property
    def bubble(self) -> float:
        if len(self.stages) < 2 or not self.seconds:
            return 0.0
        return max(
            1 - sum(each.computing + each.exposed for each in self.stages) / len(self.stages) / self.seconds, 0.0
        )


class _Timed(NamedTuple):
    """A segment, from a start at zero."""

    stage: int
    alone: Stage
    events: list[Event]
    arrivals: list[tuple[int, Event]]  # the sends that it waits for, each with its segment


def _is_send(item: Item) -> bool:
    return isinstance(item, Step) and item.exchange is not None and item.exchange.kind == "transfer"


class _Streams:
    """Issues the items of one segment to the stages' streams and links."""

    def __init__(
        self,
        program: FusedProgram,
        hardware: Hardware,
        seconds_of: Callable[[Work], float],
        stages: list[Stage],
        numbers: Mapping[DeviceMesh, int],
    ) -> None:
        self._program, self._hardware, self._seconds_of = program, hardware, seconds_of
        self.stages, self._numbers, self.events = stages, numbers, list[Event]()
        self._arrivals: dict[Step, Event] = {}  # of what comes beside the compute stream
        merges = hardware.merges_kernels and program.sharded.is_served
        self._merger = Merger(seconds_of) if merges else None

    def run(self, moments: range, complete: Mapping[Step, float]) -> None:
        """A gradient's reduction starts once its sum is `complete`, which is while the backward pass still goes on."""
        program = self._program
        for moment in moments if complete else ():
            item = program.items[moment]
            if isinstance(item, Step) and item.exchange and item in program.beside:
                source = item.operands[0]
                while source not in complete and len(source.operands) == 1:  # it only has a new name, or is sliced
                    source = source.operands[0]
                if source in complete:
                    self._exchange(item, item.exchange, moment, complete[source])
        for moment in moments:
            item = program.items[moment]
            if isinstance(item, Group):
                is_free = item.root in program.prepared or item.root in program.aliases
                if not is_free and fullest(item.root.tensor)[0]:
                    self._compute(item, moment, kernel_work(item))
                    continue
            elif item.exchange and item.exchange.kind != "slice":
                if item not in self._arrivals:
                    self._exchange(item, item.exchange, moment)
                continue
            if arriving := [self._arrivals[operand] for operand in item.operands if operand in self._arrivals]:
                self._arrivals[result_of(item)] = max(arriving, key=lambda each: each.end)
        self.events.sort(key=lambda event: event.moment)

    def wait(self, stage: Stage, operands: Iterable[Step]) -> None:
        """Until another stage starts to send, the wait is for that stage and not for communication."""
        for event in filter(None, map(self._arrivals.get, operands)):
            if event.end > stage.clock:
                waited = event.end - (
                    stage.clock if self.stages[event.stage] is stage else max(stage.clock, event.start)
                )
                event.exposed, stage.exposed, stage.clock = event.exposed + waited, stage.exposed + waited, event.end

    def _compute(self, group: Group, moment: int, work: Work) -> None:
        previous = result_of(self.events[-1].item) if self._merger and self.events else None
        seconds = self._merger.seconds(group, work, previous) if self._merger else self._seconds_of(work)
        stage = self.stages[number := self._numbers[group.root.tensor.mesh]]
        self.wait(stage, group.operands)
        self.events.append(Event(group, moment, number, "compute", stage.clock, seconds, stage.clock + seconds, work))
        stage.clock, stage.computing = stage.clock + seconds, stage.computing + seconds

    def _exchange(self, step: Step, exchange: Exchange, moment: int, ready: float | None = None) -> None:
        stage = self.stages[number := self._numbers[exchange.before.mesh]]
        is_far = exchange.kind != "copy" and traffic_of(exchange, self._hardware.devices_per_node).nodes > 1
        lane: Lane = "network" if is_far else "links"
        seconds = exchange_seconds(exchange, self._hardware, self._program.sharded.is_served)
        now, queue = stage.clock if ready is None else ready, stage.under_way[lane]
        while queue and queue[0].end <= now:
            queue.popleft()
        if exchange.kind == "transfer" or step in self._program.beside:
            before = (*([queue[-1]] if queue else ()), *filter(None, map(self._arrivals.get, step.operands)))
            start = max([now, *(event.end for event in before)])
            event = self._arrivals[step] = Event(step, moment, number, lane, start, seconds, start + seconds)
            queue.append(event)
        else:
            self.wait(stage, step.operands)
            event = Event(step, moment, number, lane, stage.clock, seconds, stage.clock + seconds, exposed=seconds)
            for other in (other for other in queue if other.end > stage.clock):
                other.start, other.end = other.start + seconds * (other.start >= stage.clock), other.end + seconds
            stage.clock, stage.exposed = event.end, stage.exposed + seconds
        self.events.append(event)
