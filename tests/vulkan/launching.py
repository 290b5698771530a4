"""Runs forms on the Vulkan device through the back end's own interface."""

from contextlib import closing

import numpy as np

from axiscope.backends.vulkan import VulkanBackend
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.types import DTYPES, TensorType
from axiscope.targets.backend import Buffer, Call, Workload

BACKEND = VulkanBackend()
GUARD = 0xA5


def form_of(op, *operands, **attributes):
    """An operand is an array or a type."""
    builder = GraphBuilder()
    types = (x if isinstance(x, TensorType) else TensorType(x.shape, x.dtype.name) for x in operands)
    parameters = [builder.parameter(f"x{number}", type, "input") for number, type in enumerate(types)]
    return builder.apply(op, parameters, "y", **attributes).form


def offered(form):
    """The schedule of each implementation that suits, best first."""
    schedules = {name: implementation(Workload(form)) for name, implementation in BACKEND.implementations.items()}
    return {name: schedule for name, schedule in schedules.items() if schedule}


def uploaded(device, array):
    buffer = Buffer(TensorType(array.shape, array.dtype.name), device.allocate(array.nbytes))
    device.write(buffer.memory, np.ascontiguousarray(array))
    return buffer


def launch(schedule, *arrays):
    """Results go into memory that is dirty and too large, and must leave the rest of it alone."""
    with closing(BACKEND.open(0, 1)) as device:
        buffers, calls = [uploaded(device, array) for array in arrays], []
        for kernel in BACKEND.kernels(schedule):
            type = kernel.form.result
            raw = np.full(type.bytes + 64, GUARD, np.uint8)
            device.compile(kernel)
            calls.append(Call(kernel, Buffer(type, uploaded(device, raw).memory), tuple(buffers)))
            buffers.append(calls[-1].result)
        device.region(calls)(False)
        device.read(buffers[-1].memory, raw)
    assert (raw[type.bytes :] == GUARD).all()
    return raw[: type.bytes].view(DTYPES[type.dtype]).reshape(type.shape)


def compute(op, *arrays, **attributes):
    """With the best implementation."""
    return launch(next(iter(offered(form_of(op, *arrays, **attributes)).values())), *arrays)
