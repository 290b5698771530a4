"""Plans one arena for a run's intermediate buffers, reusing memory as soon as its last reader is done."""

import bisect
from collections.abc import Collection, Sequence

import numpy as np

from axiscope.ir.cut import ceil_divide
from axiscope.ir.types import DTYPES, Array, TensorType
from axiscope.runtime.executable import Buffer, Instruction, Launch

ALIGNMENT = 64


def allocate(type: TensorType) -> Array:
    """Uninitialised memory that starts on a cache line."""
    raw = np.empty(type.bytes + ALIGNMENT, np.uint8)
    return view(raw, -raw.ctypes.data % ALIGNMENT, type)


def view(memory: Array, offset: int, type: TensorType) -> Array:
    return memory[offset : offset + type.bytes].view(DTYPES[type.dtype]).reshape(type.shape)


def reads(instruction: Instruction) -> list[Buffer]:
    return list(filter(None, instruction.operands)) if isinstance(instruction, Launch) else instruction.sources


def writes(instruction: Instruction) -> list[Buffer]:
    return [instruction.result] if isinstance(instruction, Launch) else instruction.targets


def plan_arena(instructions: Sequence[Instruction], outside: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that the instructions write, but for those kept `outside`, and the arena's size."""
    last_use = {buffer: time for time, item in enumerate(instructions) for buffer in (*writes(item), *reads(item))}
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int]] = []
    size = 0

    def stretch(buffer: Buffer, start: int) -> tuple[int, int]:
        return start, start + ceil_divide(buffer.type.bytes, ALIGNMENT) * ALIGNMENT

    for time, instruction in enumerate(instructions):
        for buffer in writes(instruction):
            if buffer in outside:
                continue
            start = 0
            for low, high in taken:
                if stretch(buffer, start)[1] <= low:
                    break
                start = max(start, high)
            offsets[buffer] = start
            bisect.insort(taken, stretch(buffer, start))
            size = max(size, stretch(buffer, start)[1])
        for buffer in dict.fromkeys((*writes(instruction), *reads(instruction))):
            if last_use[buffer] == time and buffer in offsets:
                taken.remove(stretch(buffer, offsets[buffer]))
    return offsets, size
