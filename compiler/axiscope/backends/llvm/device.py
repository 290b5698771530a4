"""Runs compiled kernels on the thread pool."""

import ctypes
import time
from collections.abc import Callable, Sequence

import numpy as np

from axiscope.backends.llvm import LlvmKernel
from axiscope.backends.llvm.pool import thread_pool
from axiscope.codegen.emitter import ENTRY
from axiscope.codegen.host import Library, cached_object, fingerprint
from axiscope.ir.expression import checks_in
from axiscope.ir.types import Array
from axiscope.targets.backend import Buffer, Call, Device, IndexFault, Kernel, Region

CHUNKS_PER_THREAD = 32
LEAST_CHUNK_WORK = 20_000  # elements and operations; less than this is quicker than waking a thread


def address_of(array: Array) -> int:
    """`array.ctypes.data` in a fifth of the time. NumPy's ABI puts the address right after the object's header."""
    return ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


class HostDevice(Device):
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._symbols: dict[str, str] = {}
        self._unlinked: dict[str, bytes] = {}
        self._libraries: dict[str, Library] = {}

    def compile(self, kernel: Kernel) -> None:
        assert isinstance(kernel, LlvmKernel)
        symbol = self._symbols[kernel.source] = f"{ENTRY}_{fingerprint(kernel.source)}"
        self._unlinked[symbol] = cached_object(
            kernel.source, lambda: kernel.module.replace(f"@{ENTRY}(", f"@{symbol}("), kernel.is_laid_out
        )

    def region(self, calls: Sequence[Call]) -> Region:
        if self._unlinked:  # one link for all of them is much quicker than one each
            self._libraries |= dict.fromkeys(self._unlinked, Library(self._unlinked.values(), self._unlinked))
            self._unlinked = {}
        return _Region(calls, self._address, self._threads)

    def _address(self, kernel: Kernel) -> int:
        symbol = self._symbols[kernel.source]
        return self._libraries[symbol].address(symbol)

    def close(self) -> None:
        self._libraries = {}


class _Region:
    """Calls that run in one native call."""

    def __init__(self, calls: Sequence[Call], address: Callable[[Kernel], int], threads: int) -> None:
        self._threads = threads
        self._faults = np.zeros(len(calls), np.int64)
        self._arguments = np.zeros(sum(2 + len(call.operands) for call in calls), np.int64)
        self._table = np.zeros((len(calls), 4), np.int64)
        self._table_address = self._table.ctypes.data
        self._can_fault = any(checks_in(form.body) for form in {call.kernel.form for call in calls})
        self._moving: list[tuple[int, Buffer]] = []
        slot = 0
        for row, (kernel, result, operands) in enumerate(calls):
            assert isinstance(kernel, LlvmKernel)
            work = kernel.form.flops + result.type.size
            chunks = (
                min(kernel.schedule.tasks, threads * CHUNKS_PER_THREAD, work // LEAST_CHUNK_WORK) if threads > 1 else 1
            )
            self._table[row] = (
                address(kernel),
                self._arguments[slot:].ctypes.data,
                kernel.schedule.tasks,
                max(chunks, 1),
            )
            self._arguments[slot] = self._faults[row:].ctypes.data
            for place, buffer in enumerate((result, *operands), slot + 1):
                if buffer and buffer.moves:
                    self._moving.append((place, buffer))
                elif buffer:
                    self._arguments[place] = buffer.memory.ctypes.data
            slot += 2 + len(operands)

    def __call__(self, timed: bool) -> list[float] | None:
        for place, buffer in self._moving:
            self._arguments[place] = address_of(buffer.memory)
        pool, seconds = thread_pool(self._threads), []
        if timed:
            for row in range(len(self._table)):
                start = time.perf_counter()
                pool.run(self._table_address + row * self._table.strides[0], 1)
                seconds.append(time.perf_counter() - start)
        else:
            pool.run(self._table_address, len(self._table))
        if self._can_fault and self._faults.any():
            position = int(self._faults.argmax())
            self._faults[:] = 0
            raise IndexFault(position)
        return seconds if timed else None
