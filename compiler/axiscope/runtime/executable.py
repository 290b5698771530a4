"""A sharded program as instructions over the buffers of its devices. Nothing is compiled or allocated yet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from axiscope.ir.types import TensorType
from axiscope.passes.fusion import Group
from axiscope.sharding.legalize import Step
from axiscope.sharding.redistribute import Exchange
from axiscope.targets.backend import Buffer, Call, Workload
from axiscope.targets.target import Target

# By position in a tensor's mesh, for the devices that this process holds.
Shards = dict[int, Buffer]
HELPER = " (pack)"  # ends the name of a kernel that prepares another's operand


class Site(NamedTuple):
    """A target of one mesh device."""

    target: Target
    device: int


class Launch(NamedTuple):
    name: str
    site: Site
    call: Call
    group: Group
    workload: Workload
    implementation: str = ""
    offered: Sequence[str] = ()  # none for a kernel that prepares another's operand


class Copy(NamedTuple):
    """Between the host's memory and that of `site`."""

    name: str
    site: Site
    source: Buffer
    result: Buffer
    is_upload: bool


class Communicate(NamedTuple):
    """Its buffers are on the host."""

    step: Step
    exchange: Exchange
    sources: Shards
    results: Shards


class Load(NamedTuple):
    """Brings a weight or a constant into the host's memory."""

    step: Step
    results: Shards


Instruction = Launch | Copy | Communicate | Load


@dataclass
class Executable:
    # What the caller passes to each run, by its step and, for an input that they divide, its microbatch.
    given: dict[tuple[Step, int | None], Shards] = field(default_factory=dict)
    state: dict[Step, Shards] = field(default_factory=dict)  # what runs change and keep, with the weights that learn
    outputs: list[tuple[Step, Shards]] = field(default_factory=list)
    kept: list[Buffer] = field(default_factory=list)  # other buffers that are read after a run
    homes: dict[Buffer, Site] = field(default_factory=dict)  # any other buffer is on the host
    preparation: list[Instruction] = field(default_factory=list)  # run once, to make the stored buffers
    instructions: list[Instruction] = field(default_factory=list)
    # The last of the `instructions` may be a step of their own, which puts several tokens of a prompt in the cache.
    filling: int = 0  # how many
    given_to_fill: dict[tuple[Step, int | None], Shards] = field(default_factory=dict)
    aliases: list[Buffer] = field(default_factory=list)
    _copies: dict[Buffer, dict[Site | None, Buffer]] = field(default_factory=dict)

    @property
    def launches(self) -> list[Launch]:
        return [item for item in (*self.preparation, *self.instructions) if isinstance(item, Launch)]

    def add(self, instruction: Launch | Copy) -> None:
        (self.preparation if writes(instruction)[0].is_stored else self.instructions).append(instruction)

    def new_buffer(self, type: TensorType, site: Site | None, is_stored: bool = False) -> Buffer:
        buffer = Buffer(type, is_stored=is_stored)
        if site and site.target.backend.has_own_memory:
            self.homes[buffer] = site
        return buffer

    def reshaped(self, buffer: Buffer, type: TensorType) -> Buffer:
        """The same memory under another shape."""
        if not type.size:
            return Buffer(type)
        self.aliases.append(alias := Buffer(type, base=buffer.base or buffer))
        if buffer in self.homes:
            self.homes[alias] = self.homes[buffer]
        return alias

    def forget(self, buffer: Buffer) -> None:
        """Its contents have changed, so its copies are stale."""
        self._copies.pop(buffer, None)

    def bring(self, buffer: Buffer, site: Site | None, name: str) -> Buffer:
        """The buffer's contents where a site can read them, or on the host. Each such copy is made once."""
        wanted = site if site and site.target.backend.has_own_memory else None
        home = self.homes.get(buffer)
        if home == wanted:
            return buffer
        if wanted not in (copies := self._copies.setdefault(buffer, {})):
            source = self.bring(buffer, None, name) if wanted else buffer
            result = copies[wanted] = self.new_buffer(buffer.type, wanted, buffer.is_stored)
            if buffer.type.size and (accelerator := wanted or home):
                self.add(Copy(name, accelerator, source, result, is_upload=bool(wanted)))
        return copies[wanted]


def reads(instruction: Instruction) -> list[Buffer]:
    """For an alias, the buffer whose memory it is."""
    match instruction:
        case Launch():
            named = list(filter(None, instruction.call.operands))
        case Copy():
            named = [instruction.source]
        case Communicate():
            named = list(instruction.sources.values())
        case Load():
            named = []
    return [buffer.base or buffer for buffer in named]


def writes(instruction: Instruction) -> list[Buffer]:
    match instruction:
        case Launch():
            return [instruction.call.result]
        case Copy():
            return [instruction.result]
    return list(instruction.results.values())
