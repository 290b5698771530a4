"""The one interface of all back ends: a `Backend` makes kernels with no hardware, and its `Device` runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.form import Form
from axiscope.ir.types import Array, TensorType
from axiscope.targets.space import DesignSpace, Trace


class Workload(NamedTuple):
    """What one kernel must compute on one mesh device. The result is never empty, but an operand may be."""

    form: Form
    stored: frozenset[int] = frozenset()  # operands that are the same in every run, and so free to rearrange
    shared: frozenset[int] = frozenset()  # stored operands that stay in memory as they are, for another kernel
    panel: int = 0  # the width in which another kernel has packed its weight. With the same, they share that copy


@dataclass(frozen=True, eq=False)
class Kernel:
    """Back ends add the fields that they need."""

    form: Form
    source: str  # kernels of one back end with the same source are compiled and listed once

    @property
    def reads(self) -> frozenset[int]:
        return frozenset(load.operand for load in self.form.loads)


@dataclass(eq=False, slots=True)
class Buffer:
    """A row-major tensor on one device. `memory` is a NumPy array, or what the device's `allocate` gave."""

    type: TensorType
    memory: Any = None
    is_stored: bool = False  # filled once, when the weights are loaded
    moves: bool = False  # `memory` is another array in each run; only ever so in host memory
    base: "Buffer | None" = None  # whose memory it is, if it is another buffer under a new shape


class Call(NamedTuple):
    """The result never shares memory with an operand, but one buffer may be several operands."""

    kernel: Kernel
    result: Buffer
    operands: tuple[Buffer | None, ...]  # None for one that the kernel does not read


class IndexFault(Exception):
    """A call met a `checked` index that is out of range."""

    def __init__(self, position: int) -> None:
        self.position = position


# Runs some calls in order and waits for them. Given True, it returns the seconds that each took.
Region = Callable[[bool], Sequence[float] | None]


class Device(ABC):
    """A processor that has been opened. One thread uses it at a time, though not always the same thread."""

    @abstractmethod
    def compile(self, kernel: Kernel) -> None:
        """Called once for each source, before any region that has it."""

    @abstractmethod
    def region(self, calls: Sequence[Call]) -> Region:
        """Prepare calls whose buffers have their memory. The region raises `IndexFault`, and can then run again."""

    def close(self) -> None:  # noqa: B027
        """Free all code and memory."""


class Accelerator(Device):
    """A device with memory of its own. That memory may be larger than the tensor in it, and hold anything."""

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """At least `size` bytes, which may be 0. They are freed when the result is dropped, or by `close`."""

    @abstractmethod
    def write(self, memory: Any, array: Array) -> None:
        """Copy a contiguous array to the start of `memory`."""

    @abstractmethod
    def read(self, memory: Any, array: Array) -> None:
        """Fill a contiguous array from the start of `memory`."""


class Backend(ABC):
    """A kind of target. The entry point group `axiscope.targets` maps its name to its class."""

    # What generic functions dispatch on, most specific first. The first is the target's name.
    keys: tuple[str, ...]
    # By name, best first. Each gives a schedule for `kernels`, or None if it does not suit the workload.
    implementations: Mapping[str, Callable[[Workload], Any]]
    has_own_memory = False  # if so, `open` gives an `Accelerator`
    fuses = True  # whether one workload may hold several ops
    fuses_reductions = False  # and the several reductions of a norm that was written out

    def limits(self) -> Mapping[str, int]:
        return {}

    def refusal(self, op: str, form: Form) -> str | None:
        """Why it cannot take an op, as a clause such as "it has no float64". Planning asks this of every op."""
        return None

    @abstractmethod
    def kernels(self, schedule: Any) -> Sequence[Kernel]:
        """The kernels to run in order. Each result becomes one more operand, and the last is the workload's."""

    def overwriting(self, kernel: Kernel, operand: int) -> Kernel | None:
        """The kernel that finds this operand in its result's memory, or None if the result must be copied there.

        Each element of the result reads only the same element of that operand, and not within a reduction.
        """
        return None

    def replay(self, workload: Workload, trace: Trace) -> Any:
        """The schedule that a trace describes. An illegal step is refused with its reason."""
        raise AxiscopeError(f"`{self.keys[0]}` has no schedules to edit.")

    def design_space(self, workload: Workload) -> DesignSpace | None:
        """What the tuner may try, if anything. `replay` must take the traces of its schedules."""
        return None

    @abstractmethod
    def listing(self, kernel: Kernel) -> dict[str, str]:
        """Texts for people to read: any of "loops", "schedule", "llvm", "asm" and "report"."""

    @abstractmethod
    def attached(self) -> list[dict[str, Any]]:
        """Each processor's `name`, `architecture`, `cores` and `memory_bytes`, the last two 0 if unknown.

        With none, it raises an `AxiscopeError` that says what is missing and how to install it.
        """

    @abstractmethod
    def open(self, number: int, threads: int) -> Device:
        """One of `attached`. `threads` is how many of the host's cores its kernels may use."""
