"""A stand-in for `pycuda.driver`, which runs kernels in the harness. It is no GPU, and its times mean nothing.

What the real driver would refuse, or pycuda would leak or abort on, is a `Misuse`. Nothing may catch that.
"""

import re
import sys
import threading
import time
import types

import numpy as np

from axiscope.codegen import ptx as ptx_compiler
from cuda.harness import KernelFault, address_of, guarded, guards_are_intact, launch


class Misuse(BaseException):
    pass


def install(patch, **description):
    """Put a new stand-in where pycuda would be, with `patch` a `pytest.MonkeyPatch`."""
    driver, compile_to_ptx = StandIn(**description), ptx_compiler.compile_to_ptx

    def remembering(text):
        optimized, ptx = compile_to_ptx(text)
        driver.sources[ptx] = optimized
        return optimized, ptx

    patch.setattr(ptx_compiler, "compile_to_ptx", remembering)
    patch.setitem(sys.modules, "pycuda", types.SimpleNamespace(driver=driver, __spec__=None))
    patch.setitem(sys.modules, "pycuda.driver", driver)
    return driver


class StandIn:
    __spec__ = None
    device_attribute = types.SimpleNamespace(MULTIPROCESSOR_COUNT=16, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN=97)
    function_attribute = types.SimpleNamespace(MAX_DYNAMIC_SHARED_SIZE_BYTES=8)

    class Error(Exception):
        pass

    class MemoryError(Error):
        pass

    def __init__(self, count=1, capability=(9, 0), shared_bytes=227 * 1024, memory_bytes=1 << 30):
        self.capability, self.shared_bytes, self.memory_bytes = capability, shared_bytes, memory_bytes
        self.contexts = [_Context(self, number) for number in range(count)]
        self.sources, self.stacks, self.is_ready = {}, {}, False
        self.misuses = []  # also those in finalizers, where an exception is lost
        self.log = []  # ("write" | "read" | "launch", the GPU's number, bytes or dynamic shared bytes)
        self.Context = types.SimpleNamespace(pop=self._pop, synchronize=lambda: self.current.synchronize())

        def device(number):
            self.expect(self.is_ready and 0 <= number < count, "no such device")
            return self.contexts[number]

        self.Device = device
        device.count = lambda: count

    def expect(self, condition, problem):
        if not condition:
            self.misuses.append(problem)
            raise Misuse(problem)

    @property
    def stack(self):
        return self.stacks.setdefault(threading.get_ident(), [])

    @property
    def current(self):
        self.expect(self.stack, "no context is current on this thread")
        if self.stack[-1].is_broken:
            raise self.Error("an illegal memory access was encountered")
        return self.stack[-1]

    def _pop(self):
        self.expect(self.stack, "cannot pop non-current context")
        self.stack.pop()

    def assert_clean(self):
        """Nothing was misused, no context is still pushed, and all memory and code has been freed."""
        assert not self.misuses and not any(self.stacks.values())
        assert not any(context.memories or context.objects for context in self.contexts if not context.is_broken)

    def init(self):
        if not self.contexts:
            raise self.Error("cuInit failed: no CUDA-capable device is detected")
        self.is_ready = True

    def mem_alloc(self, size):
        self.expect(type(size) is int and size > 0, "cuMemAlloc failed: invalid argument")
        if size + sum(memory.size for memory in self.current.memories.values()) > self.memory_bytes:
            raise self.MemoryError("cuMemAlloc failed: out of memory")
        return _Allocation(self.current, size)

    def memcpy_htod(self, address, source):
        self._copied("write", address, source)[:] = np.frombuffer(memoryview(source), np.uint8)

    def memcpy_dtoh(self, target, address):
        np.frombuffer(memoryview(target), np.uint8)[:] = self._copied("read", address, target)

    def _copied(self, kind, address, array):
        self.current.synchronize()
        view, memory = memoryview(array), self.current.memory_from(address)
        self.expect(view.contiguous and view.nbytes <= memory.size, "a copy passes the end of its allocation")
        self.log.append((kind, self.current.number, view.nbytes))
        return memory[: view.nbytes]

    def module_from_buffer(self, ptx):
        self.expect(type(ptx) is bytes, "PTX must be bytes")
        if int(re.search(rb"\.target sm_(\d+)", ptx)[1]) > 10 * self.capability[0] + self.capability[1]:
            raise self.Error("cuModuleLoadDataEx failed: a PTX JIT compilation failed")
        return _Module(self.current, ptx.decode())

    def Event(self):
        return _Event(self.current)


class _Context:
    """A device and its primary context."""

    def __init__(self, driver, number):
        self.driver, self.number = driver, number
        self.memories, self.objects, self.waits = {}, 0, 0
        self.fault, self.is_broken = None, False

    def name(self):
        return "a stand-in on the CPU, not a GPU"

    def compute_capability(self):
        return self.driver.capability

    def total_memory(self):
        return self.driver.memory_bytes

    def get_attribute(self, attribute):
        return {16: 4, 97: self.driver.shared_bytes}[attribute]

    def retain_primary_context(self):
        return self

    def push(self):
        self.driver.stack.append(self)

    def synchronize(self):
        """As on a GPU, a kernel's fault shows only now, and then ruins the context."""
        self.waits += 1
        if self.fault:
            self.is_broken = True
            raise self.driver.Error(f"cuCtxSynchronize failed: {self.fault}")

    def memory_from(self, address):
        self.driver.expect(type(address) is int, "an address must be an int")
        found = [memory[address - at :] for at, memory in self.memories.items() if at <= address < at + memory.size]
        self.driver.expect(found, "an address is not in an allocation of the current context")
        return found[0]


class _Owned:
    """pycuda can only use or free an object while its context is current."""

    def __init__(self, context):
        self.context, self.driver, self.is_live = context, context.driver, True
        context.objects += 1

    def use(self):
        self.driver.expect(self.is_live and self.driver.current is self.context, "invalid resource handle")

    def __del__(self):
        if self.is_live and not self.context.is_broken:
            self.context.objects -= 1
            if self.driver.stack[-1:] != [self.context]:
                self.driver.misuses.append(f"{type(self).__name__} was dropped while its context was not current")


class _Allocation(_Owned):
    def __init__(self, context, size):
        super().__init__(context)
        memory = guarded(size)
        self.address = address_of(memory)
        context.memories[self.address] = memory

    def __int__(self):
        return self.address

    def free(self):
        self.use()
        self.is_live, self.context.objects = False, self.context.objects - 1
        self.driver.expect(guards_are_intact(self.context.memories.pop(self.address)), "a guard was overwritten")


class _Event(_Owned):
    def record(self):
        self.use()
        self.time, self.waits = time.perf_counter(), self.context.waits

    def time_since(self, start):
        self.use()
        self.driver.expect(self.waits < self.context.waits, "cuEventElapsedTime failed: device not ready")
        return 1000 * (self.time - start.time)


class _Module(_Owned):
    """It also stands for its one function. What a launch must give is read from the PTX."""

    def __init__(self, context, ptx):
        super().__init__(context)
        self.ptx, self.allowed_bytes, self.format = ptx, 48 * 1024, None

    def get_function(self, name):
        self.driver.expect(f".entry {name}(" in self.ptx, "named symbol not found")
        return self

    def prepare(self, format):
        self.driver.expect(format == "P" * len(re.findall(r"\.param \.u64", self.ptx)), "the parameters differ")
        self.format = format

    def set_attribute(self, attribute, value):
        self.use()
        if attribute != 8 or value > self.driver.shared_bytes:
            raise self.driver.Error("cuFuncSetAttribute failed: invalid argument")
        self.allowed_bytes = value

    def prepared_call(self, grid, block, *addresses, shared_size=0):
        self.use()
        expect, context = self.driver.expect, self.context
        expect(self.format and len(addresses) == len(self.format), "the arguments differ from the parameters")
        expect(type(grid) is tuple and grid[1:] in ((1,), (1, 1)) and 0 < grid[0] < 2**31, "the grid is invalid")
        expect(block == (int(re.search(r"\.reqntid (\d+)", self.ptx)[1]), 1, 1), "the block is not the required one")
        expect(shared_size <= self.allowed_bytes, "more shared memory than the function was allowed")
        expect(addresses[0] % 4 == 0 and not any(at % 16 for at in addresses[1:]), "an argument is misaligned")
        expect(addresses[1] not in addresses[2:], "the result is also an operand")
        buffers = [(at, context.memory_from(at).size if at else 0) for at in addresses]
        self.driver.log.append(("launch", context.number, shared_size))
        try:
            launch(self.driver.sources[self.ptx], range(grid[0]), block[0], shared_size, buffers)
        except KernelFault as fault:
            context.fault = fault
