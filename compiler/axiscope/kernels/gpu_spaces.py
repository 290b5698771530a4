"""The design spaces of GPU kernels, and their postprocessors.

`VerifyGPUCode` is arithmetic on the trace: threads, shared memory, vector width, the grid and estimated registers.
`RewriteTensorize` builds the loop IR with its tensor-core statements, which takes a hundred times as long. It cannot
make an invalid candidate valid, so it comes second.
"""

from collections.abc import Mapping
from typing import Any

from axiscope.kernels.gpu_schedule import Gpu, GpuSchedule
from axiscope.kernels.gpu_strategy import (
    IMPLEMENTATIONS,
    Tile,
    online,
    online_tensor_cores,
    sorted_scatter,
    tensor_cores,
    tiled,
    tiled_by,
)
from axiscope.kernels.loop_ir import GpuNest
from axiscope.kernels.online.gpu_schedule import GpuOnlineSchedule
from axiscope.kernels.schedule import require
from axiscope.kernels.staging import TensorLowering
from axiscope.ops.attention import attention_of
from axiscope.targets.backend import Workload
from axiscope.targets.space import DesignSpace, Postprocessor


def verify_gpu_code(schedule: GpuSchedule) -> GpuSchedule:
    return schedule.verified()


def rewrite_tensorize(schedule: GpuSchedule) -> GpuNest:
    return TensorLowering(schedule).run()


VERIFY = Postprocessor("VerifyGPUCode", verify_gpu_code)
TENSORIZE = Postprocessor("RewriteTensorize", rewrite_tensorize)


def gpu_space(workload: Workload, gpu: Gpu) -> DesignSpace:
    if online(workload, gpu):
        return _attention(workload, gpu, tensorized=bool(online_tensor_cores(workload, gpu)))
    if tensor_cores(workload, gpu):
        return _tiles(workload, gpu, own=(16, 32, 64, 128), depths=(32, 64, 128), tensorized=True)
    if tiled(workload, gpu):
        return _tiles(workload, gpu, own=(2, 4, 8, 16), depths=(8, 16, 32), tensorized=False)
    return _rows(workload, gpu)


def _attention(workload: Workload, gpu: Gpu, tensorized: bool) -> DesignSpace:
    """A block is several warps, or teams of threads, and each has queries of its own."""

    def schedule(decisions: Mapping[str, Any]) -> GpuSchedule:
        workers, own, keys, parts = decisions.values()
        start = GpuOnlineSchedule(workload.form, (), gpu=gpu)
        found = (start.partial(parts) if parts > 1 else start).online(workers * own, keys, own)
        return found.tensorize() if tensorized else found

    workers, own = ((1, 2, 4, 8), (16, 32)) if tensorized else ((2, 4, 8, 16), (1, 2, 4, 8))
    parts = (1, 4, 16, 64) if attention_of(workload.form) else (1,)  # the backward pass has rows enough
    knobs = {"workers": workers, "own": own, "keys": (16, 32, 64, 128), "parts": parts}
    return DesignSpace(knobs, schedule, [VERIFY])


def _tiles(
    workload: Workload, gpu: Gpu, own: tuple[int, ...], depths: tuple[int, ...], tensorized: bool
) -> DesignSpace:
    """A block is a grid of threads, or of warps, and each holds a tile of its own."""
    start, grid = GpuSchedule.of(workload.form, gpu), (1, 2, 4, 8) if tensorized else (4, 8, 16, 32)
    parts = [count for count in (1, 2, 4, 8) if workload.form.reductions[0].loops[0].extent % count == 0]
    starts = {count: start.partial(count) if count > 1 else start for count in parts}

    def schedule(decisions: Mapping[str, Any]) -> GpuSchedule:
        down, across, rows, columns, depth, stages, count = decisions.values()
        return tiled_by(starts[count], Tile(down * rows, across * columns, depth, rows, columns, stages), tensorized)

    knobs = {"down": grid, "across": grid, "rows": own, "columns": own, "depth": depths, "stages": (2, 3, 4, 5)}
    return DesignSpace(knobs | {"parts": parts}, schedule, [VERIFY, TENSORIZE] if tensorized else [VERIFY])


def _rows(workload: Workload, gpu: Gpu) -> DesignSpace:
    """What the untuned implementations would do on smaller and larger GPUs."""

    def schedule(decisions: Mapping[str, Any]) -> GpuSchedule:
        name, threads, vector_bytes, processors = decisions.values()
        other = gpu._replace(max_threads=threads, vector_bytes=vector_bytes, processors=processors)
        found = IMPLEMENTATIONS[name](workload, other)
        require(found, f"`{name}` does not suit it")
        return GpuSchedule.of(workload.form, gpu).replay(found.trace if found else ())

    usual = ("coalesced", "team") if workload.form.reductions else ("coalesced",)
    knobs: dict[str, Any] = {
        "implementation": ("sorted_scatter",) if sorted_scatter(workload, gpu) else usual,
        "threads": [threads for threads in (64, 128, 256, 512, 1024) if threads <= gpu.max_threads],
        "vector_bytes": [size for size in (0, 8, 16) if size <= gpu.vector_bytes],
        "processors": [max(gpu.processors * times // 16, 1) for times in (1, 4, 16, 64)],
    }
    return DesignSpace(knobs, schedule, [VERIFY])
