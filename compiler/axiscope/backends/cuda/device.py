"""Runs kernels on an NVIDIA GPU through pycuda."""

import ctypes
import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from axiscope.backends.cuda.kernels import CudaKernel
from axiscope.codegen.emitter import ENTRY
from axiscope.errors import AxiscopeError
from axiscope.ir.expression import checks_in
from axiscope.ir.types import Array
from axiscope.system.parent import process_is_spent
from axiscope.targets.backend import Accelerator, Call, IndexFault, Kernel, Region

_OLDEST = (8, 0)
_WITHOUT = "Reading its kernels and their PTX needs no GPU."


def _driver() -> Any:
    try:
        import pycuda.driver as driver
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "pycuda":
            problem = "pycuda, which is not installed. With the CUDA toolkit in place, run `pip install pycuda`"
        else:
            problem = f"NVIDIA's driver, which pycuda could not load ({error}). Install it, and check with `nvidia-smi`"
        raise AxiscopeError(f"Running on `cuda` needs {problem}. {_WITHOUT}") from None
    return driver


def attached() -> list[dict[str, Any]]:
    driver, reason = _driver(), "the driver found none"
    try:
        driver.init()
        if gpus := [driver.Device(number) for number in range(driver.Device.count())]:
            return [
                {
                    "name": gpu.name(),
                    "architecture": "sm_{}{}".format(*gpu.compute_capability()),
                    "cores": gpu.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT),
                    "memory_bytes": gpu.total_memory(),
                }
                for gpu in gpus
            ]
    except driver.Error as error:
        reason = str(error)
    advice = "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    raise AxiscopeError(f"Running on `cuda` needs an NVIDIA GPU: {reason}. {advice}. {_WITHOUT}")


@cache
def _primary_context(driver: Any, number: int) -> Any:
    """Shared with every other user of the GPU in this process, such as PyTorch, and so kept until the process ends."""
    context = driver.Device(number).retain_primary_context()
    # Or else Python drops it on the way out, and pycuda then calls cuCtxDetach, which is not for primary contexts.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
    return context


class _Memory:
    def __init__(self, address: int) -> None:
        self.address = address


class CudaDevice(Accelerator):
    """pycuda frees an object only while its context is current, so this class holds them all, and drops them then."""

    def __init__(self, number: int) -> None:
        gpus = attached()
        if number >= len(gpus):
            raise AxiscopeError(f"There is no `cuda:{number}`: the GPUs here are numbered 0 to {len(gpus) - 1}.")
        self._driver, self._name = _driver(), f"`cuda:{number}` ({gpus[number]['name']})"
        with self._translated():
            gpu = self._driver.Device(number)
            if gpu.compute_capability() < _OLDEST:
                raise AxiscopeError(f"{self._name} is {gpus[number]['architecture']}, and kernels need sm_80 or later.")
            self._shared_bytes = gpu.get_attribute(self._driver.device_attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
            self._context = _primary_context(self._driver, number)
        self._functions: dict[str, tuple[Any, Any, int]] = {}  # by source: module, function, dynamic shared bytes
        self._allocations: dict[int, Any] = {}
        self._events: list[Any] = []

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._driver.MemoryError:
            raise AxiscopeError(f"{self._name} has run out of memory. Shard the model, or make it smaller.") from None
        except self._driver.Error as error:
            raise AxiscopeError(f"{self._name} failed: {error}") from None

    @contextmanager
    def _pushed(self) -> Iterator[None]:
        """A thread that ends with a context still pushed aborts the process."""
        self._context.push()
        try:
            yield
        finally:
            self._driver.Context.pop()

    @contextmanager
    def _current(self) -> Iterator[None]:
        with self._translated():
            try:
                with self._pushed():
                    yield
            except self._driver.Error as error:
                if self._still_works():
                    raise
                process_is_spent.set()
                lasting = "The driver now refuses all work from this process, and only a new one can use the GPU."
                raise AxiscopeError(f"{self._name} failed: {str(error).rstrip('. ')}. {lasting}") from None

    def _still_works(self) -> bool:
        """After an illegal address, a time-out and a dozen other errors, every later call fails too.

        pycuda does not give an error's code, and each CUDA release adds some, so the driver is asked.
        """
        try:
            with self._pushed():
                self._driver.Context.synchronize()
        except self._driver.Error:
            return False
        return True

    def allocate(self, size: int) -> _Memory:
        with self._current():
            allocation = self._driver.mem_alloc(max(size, 1))
        memory = _Memory(int(allocation))
        self._allocations[id(memory)] = allocation
        weakref.finalize(memory, self._free, id(memory))
        return memory

    def _free(self, key: int) -> None:
        # After a kernel has failed the driver refuses everything, and that failure has been reported.
        if allocation := self._allocations.pop(key, None):
            with suppress(AxiscopeError), self._current():
                allocation.free()

    def write(self, memory: _Memory, array: Array) -> None:
        if array.size:
            with self._current():
                self._driver.memcpy_htod(memory.address, _bytes_of(array))

    def read(self, memory: _Memory, array: Array) -> None:
        if array.size:
            with self._current():
                self._driver.memcpy_dtoh(_bytes_of(array), memory.address)

    def compile(self, kernel: Kernel) -> None:
        from axiscope.codegen.ptx import compile_to_ptx

        assert isinstance(kernel, CudaKernel)
        fitted = kernel.within(self._shared_bytes)
        _, ptx = compile_to_ptx(fitted.source)
        with self._current():
            module = self._driver.module_from_buffer(ptx.encode())
            function = module.get_function(ENTRY)
            self._functions[kernel.source] = module, function, fitted.dynamic_bytes
            function.prepare("P" * (2 + len(kernel.reads)))
            if fitted.dynamic_bytes:
                function.set_attribute(
                    self._driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, fitted.dynamic_bytes
                )

    def region(self, calls: Sequence[Call]) -> Region:
        # Each call that checks an index has a flag of its own, and the flags are read once, at the end.
        clear = np.zeros(len(calls) if any(checks_in(call.kernel.form.body) for call in calls) else 0, np.int32)
        flags, launches = self.allocate(clear.nbytes) if clear.size else _Memory(0), []
        self.write(flags, clear)
        for position, (kernel, result, operands) in enumerate(calls):
            assert isinstance(kernel, CudaKernel)
            buffers = [result, *(operands[number] for number in sorted(kernel.reads))]
            memories = [buffer.memory for buffer in buffers if buffer]
            addresses = flags.address + 4 * position * bool(clear.size), *(memory.address for memory in memories)
            launches.append(
                (kernel.source, ((kernel.nest.tasks, 1), (kernel.nest.threads, 1, 1), *addresses), memories)
            )

        def run(timed: bool) -> list[float] | None:
            with self._current():
                seconds = self._launch(launches, timed)
            raised = np.empty_like(clear)
            self.read(flags, raised)
            if raised.any():
                self.write(flags, clear)
                raise IndexFault(int(raised.argmax()))
            return seconds

        return run

    def _launch(self, launches: Sequence[tuple[str, tuple[Any, ...], object]], timed: bool) -> list[float] | None:
        events = self._events
        while timed and len(events) <= len(launches):
            events.append(self._driver.Event())
        for position, (source, arguments, _) in enumerate(launches):
            _, function, shared_bytes = self._functions[source]
            if timed:
                events[position].record()
            function.prepared_call(*arguments, shared_size=shared_bytes)
        if timed:
            events[len(launches)].record()
        self._driver.Context.synchronize()
        if timed:
            return [end.time_since(start) / 1000 for start, end in itertools.pairwise(events[: len(launches) + 1])]
        return None

    def close(self) -> None:
        for key in list(self._allocations):
            self._free(key)
        with suppress(AxiscopeError), self._current():
            self._functions.clear()
            self._events.clear()


def _bytes_of(array: Array) -> Array:
    """NumPy cannot export bfloat16 as a buffer."""
    assert array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8)
