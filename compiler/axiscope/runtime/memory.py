"""Plans the memory of a run's intermediate buffers, reusing it as soon as its last reader is done."""

import bisect
import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from axiscope.ir.cut import ceil_divide
from axiscope.ir.liveness import Lifetime, lifetimes
from axiscope.ir.types import DTYPES, Array, TensorType
from axiscope.runtime.executable import Instruction, reads, writes
from axiscope.targets.backend import Buffer

ALIGNMENT = 64
WORTH_ALIGNING = 1 << 14  # elements


def allocate(type: TensorType) -> Array:
    """Uninitialised memory. It starts on a cache line, unless finding one would take longer than it saves."""
    if type.size < WORTH_ALIGNING:
        return np.empty(type.shape, DTYPES[type.dtype])
    raw = np.empty(type.bytes + ALIGNMENT, np.uint8)
    return view(raw, -raw.ctypes.data % ALIGNMENT, type)


def allocate_together(buffers: Sequence[Buffer]) -> None:
    """In one block, which NumPy backs with huge pages. Those are quicker to fill, and to stream through."""
    offsets = list(itertools.accumulate((padded_bytes(buffer.type) for buffer in buffers), initial=0))
    block = allocate(TensorType((offsets[-1],), "uint8"))
    for buffer, offset in zip(buffers, offsets, strict=False):
        buffer.memory = view(block, offset, buffer.type)


def padded_bytes(type: TensorType) -> int:
    return ceil_divide(type.bytes, ALIGNMENT) * ALIGNMENT


def view(memory: Array, offset: int, type: TensorType) -> Array:
    return memory[offset : offset + type.bytes].view(DTYPES[type.dtype]).reshape(type.shape)


def buffer_lifetimes(instructions: Sequence[Instruction]) -> dict[Buffer, Lifetime]:
    return lifetimes([(*writes(item), *reads(item)) for item in instructions])


def plan_arena(instructions: Sequence[Instruction], outside: Collection[Buffer]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that the instructions write, but for those kept `outside`, and the arena's size."""
    lives = buffer_lifetimes(instructions)
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int]] = []
    size = 0

    def stretch(buffer: Buffer, start: int) -> tuple[int, int]:
        return start, start + padded_bytes(buffer.type)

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
            if lives[buffer].last == time and buffer in offsets:
                taken.remove(stretch(buffer, offsets[buffer]))
    return offsets, size


def plan_blocks(instructions: Sequence[Instruction], homes: Mapping[Buffer, Hashable]) -> list[list[Buffer]]:
    """Sets of accelerator buffers that take turns in one allocation. WebGPU cannot read and write one at once."""
    lives = buffer_lifetimes(instructions)
    blocks: list[list[Buffer]] = []
    for time, instruction in enumerate(instructions):
        for buffer in writes(instruction):
            if buffer in homes:
                free = (b for b in blocks if homes[b[0]] == homes[buffer] and lives[b[-1]].last < time)
                if block := min(free, key=lambda b: abs(b[-1].type.bytes - buffer.type.bytes), default=None):
                    block.append(buffer)
                else:
                    blocks.append([buffer])
    return blocks
