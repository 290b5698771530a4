"""The `blas` target: matmul through the BLAS that NumPy was built with."""

import time
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from axiscope.backends.llvm import host_description
from axiscope.ir import expression
from axiscope.ir.arithmetic import rewrite
from axiscope.ir.expression import Expr, Load, Var
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import FLOATS, Array, working_dtype
from axiscope.ops.reference.forms import evaluate_form
from axiscope.targets.backend import Backend, Call, Device, Kernel, Region, Workload


class BlasBackend(Backend):
    keys = ("blas",)
    implementations: Mapping[str, Callable[[Workload], Form]] = MappingProxyType({"gemm": lambda work: work.form})
    fuses = False

    def refusal(self, op: str, form: Form) -> str | None:
        return None if op == "matmul" and form.result.dtype in FLOATS else "it takes only matmuls of floats"

    def kernels(self, schedule: Form) -> list[Kernel]:
        operands = ", ".join(f"in{number}: {operand}" for number, operand in enumerate(schedule.operands))
        return [Kernel(schedule, f"gemm({operands}) -> out: {schedule.result}")]

    def listing(self, kernel: Kernel) -> dict[str, str]:
        return {"loops": kernel.source}

    def attached(self) -> list[dict[str, Any]]:
        library = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
        return [host_description() | {"name": f"NumPy's BLAS ({library})"}]

    def open(self, number: int, threads: int) -> Device:
        return _BlasDevice()


class _BlasDevice(Device):
    """The library chooses its own number of threads."""

    def compile(self, kernel: Kernel) -> None:
        """There is no code to make."""

    def region(self, calls: Sequence[Call]) -> Region:
        def run(timed: bool) -> list[float]:
            seconds = []
            for kernel, result, operands in calls:
                start = time.perf_counter()
                with np.errstate(all="ignore"):
                    result.memory[...] = _product(kernel.form, [operand.memory for operand in operands if operand])
                seconds.append(time.perf_counter() - start)
            return seconds

        return run


def _product(form: Form, arrays: Sequence[Array]) -> Array:
    if not form.is_contraction:  # this device's share of the sum has one term or none
        return evaluate_form(form, arrays)
    (total,) = form.reductions
    loops = [*form.loops, *total.loops]
    arguments: list[Any] = []
    for factor in total.body.children:
        array, axes = _factor(form, factor, loops, arrays)
        arguments += [array.astype(working_dtype(array.dtype.name), copy=False), list(map(loops.index, axes))]
    kept = [loops.index(loop) for loop in form.loops if loop in total.variables]
    product: Array = np.einsum(*arguments, kept, optimize=True)
    return product.reshape([loop.extent if loop in total.variables else 1 for loop in form.loops])


def _factor(form: Form, factor: Expr, loops: list[Var], arrays: Sequence[Array]) -> tuple[Array, list[Var]]:
    """One side of the product, and the loops along its axes. It is copied only if the device reads part of it."""
    match factor:
        case expression.Apply(function="cast", arguments=(Load() as load,)) | (Load() as load):
            axes = [index for index in load.indices if isinstance(index, Var) and index.extent > 1]
            array = arrays[load.operand].squeeze()
            if array.shape == tuple(axis.extent for axis in axes) and set(axes) == load.variables:
                return array, axes
    axes = [loop for loop in loops if loop in factor.variables]
    shape = tuple(axis.extent for axis in axes)
    part = Form(form.operands, shape, rewrite(factor, dict(zip(axes, spatial_loops(shape), strict=True))))
    return evaluate_form(part, arrays), axes
