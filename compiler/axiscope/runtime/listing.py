"""The kernels of a program, for reading."""

from typing import Any

from axiscope.codegen.host import host_cpu, listing
from axiscope.ir.graph import Program
from axiscope.runtime.executable import make_executable
from axiscope.sharding.legalize import ShardedProgram


def list_kernels(program: Program, sharded: ShardedProgram) -> list[dict[str, Any]]:
    """Each distinct kernel, named after the first tensor that it makes."""
    kernels: dict[str, dict[str, Any]] = {}
    for name, kernel, _, _, group in make_executable(program, sharded, host_cpu()).launches:
        if kernel.module not in kernels:
            optimized, assembly = listing(kernel.module)
            kernels[kernel.module] = {
                "name": name,
                "target": "llvm",
                "ops": [step.node.name for step in group.steps],
                "code": {
                    "loops": str(kernel.nest),
                    "schedule": str(kernel.schedule),
                    "llvm": optimized,
                    "asm": assembly,
                },
            }
    return list(kernels.values())
