"""When each kernel and each exchange of a fused program happens.

A stage is a set of devices that step together. It has a compute stream, the links within its nodes, and the network.
A gather of weights and a send to another stage go on beside the kernels, as they do in frameworks. Any other
collective stops the compute stream, and takes its link from whatever is under way there.

    compute   ███ layer 0 ███░░███ layer 1 ███░░
    links     ▒▒ weights 1 ▒▒██▒▒ weights 2 ▒▒██      ██ an all-reduce, which the compute stream waits for
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from axiscope.documents.hardware import Hardware
from axiscope.ir.mesh import DeviceMesh
from axiscope.passes.fusion import Group
from axiscope.passes.running_order import FusedProgram, Item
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
    under_way: dict[Lane, list[Event]] = field(default_factory=lambda: {"links": [], "network": []})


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


class Timeline:
    """Each event takes as long as it does on the busiest device of its stage."""

    def __init__(self, program: FusedProgram, hardware: Hardware) -> None:
        self._hardware, self.events = hardware, list[Event]()
        self.stages = _stages(dict.fromkeys(step.tensor.mesh for step in program.sharded.live_steps))
        self._numbers = {mesh: number for number, stage in enumerate(self.stages) for mesh in stage.meshes}
        self._arrivals: dict[Step, Event] = {}  # of what comes beside the compute stream
        seconds_of = cache(lambda work: kernel_seconds(work, hardware))
        for moment, item in enumerate(program.items):
            if isinstance(item, Group):
                is_free = item.root in program.prepared or item.root in program.aliases
                if not is_free and fullest(item.root.tensor)[0]:
                    self._compute(item, moment, work := kernel_work(item), seconds_of(work))
                    continue
            elif item.exchange and item.exchange.kind != "slice":
                self._exchange(item, item.exchange, moment, item in program.from_weights)
                continue
            if arriving := [self._arrivals[operand] for operand in item.operands if operand in self._arrivals]:
                self._arrivals[item.root if isinstance(item, Group) else item] = max(
                    arriving, key=lambda each: each.end
                )
        for output in program.sharded.outputs:
            self._wait(self.stages[self._numbers[output.tensor.mesh]], [output])
        self.seconds = max((stage.clock for stage in self.stages), default=0.0)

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

    def _wait(self, stage: Stage, operands: Iterable[Step]) -> None:
        """Until another stage starts to send, the wait is for that stage and not for communication."""
        for event in filter(None, map(self._arrivals.get, operands)):
            if event.end > stage.clock:
                waited = event.end - (
                    stage.clock if self.stages[event.stage] is stage else max(stage.clock, event.start)
                )
                event.exposed, stage.exposed, stage.clock = event.exposed + waited, stage.exposed + waited, event.end

    def _compute(self, group: Group, moment: int, work: Work, seconds: float) -> None:
        stage = self.stages[number := self._numbers[group.root.tensor.mesh]]
        self._wait(stage, group.operands)
        self.events.append(Event(group, moment, number, "compute", stage.clock, seconds, stage.clock + seconds, work))
        stage.clock, stage.computing = stage.clock + seconds, stage.computing + seconds

    def _exchange(self, step: Step, exchange: Exchange, moment: int, is_of_weights: bool) -> None:
        stage = self.stages[number := self._numbers[exchange.before.mesh]]
        is_far = exchange.kind != "copy" and traffic_of(exchange, self._hardware.devices_per_node).nodes > 1
        lane: Lane = "network" if is_far else "links"
        seconds = exchange_seconds(exchange, self._hardware)
        queue = stage.under_way[lane] = [event for event in stage.under_way[lane] if event.end > stage.clock]
        if exchange.kind == "transfer" or (is_of_weights and exchange.kind != "copy"):
            before = (*queue[-1:], *filter(None, map(self._arrivals.get, step.operands)))
            start = max([stage.clock, *(event.end for event in before)])
            event = self._arrivals[step] = Event(step, moment, number, lane, start, seconds, start + seconds)
            queue.append(event)
        else:
            self._wait(stage, step.operands)
            event = Event(step, moment, number, lane, stage.clock, seconds, stage.clock + seconds, exposed=seconds)
            for other in (other for other in queue if other.end > stage.clock):
                other.start, other.end = other.start + seconds * (other.start >= stage.clock), other.end + seconds
            stage.clock, stage.exposed = event.end, stage.exposed + seconds
        self.events.append(event)
