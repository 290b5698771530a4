"""Runs a CPU's schedule with no runtime around it."""

import ctypes

import numpy as np

from axiscope.backends.llvm import kernels_of
from axiscope.codegen.emitter import ENTRY
from axiscope.codegen.host import Library, compile_module
from axiscope.ir.types import DTYPES

GUARD, POISON = 256, 0xFF


def execute(schedule, arrays, cpu):
    """Each result lies between guards. They are NaN, or -1, so reading them spoils the numbers too."""
    arrays = list(arrays)
    for kernel in kernels_of(schedule, cpu):
        shape, dtype = kernel.nest.result
        memory = np.empty(kernel.nest.result.size + 2 * GUARD, DTYPES[dtype])
        memory.view(np.uint8)[:] = POISON
        result, fault = memory[GUARD:-GUARD].reshape(shape), np.zeros(1, np.int64)
        addresses = np.array([array.ctypes.data for array in (fault, result, *arrays)])
        library = Library([compile_module(kernel.module)], [ENTRY])
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(library.address(ENTRY))
        for task in reversed(range(kernel.nest.tasks)):
            function(addresses.ctypes.data, task, task + 1)
        assert all((guard.view(np.uint8) == POISON).all() for guard in (memory[:GUARD], memory[-GUARD:]))
        arrays.append(result)
    return arrays[-1]
