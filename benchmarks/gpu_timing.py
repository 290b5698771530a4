"""The timed part of gpu_check.py: our kernels beside PyTorch's, which for a matmul are cuBLAS's.

Both run on the same random operands, in alternation, with an event between launches. The two results must agree.
"""

import contextlib
import itertools
import statistics
import time
from functools import partial

import numpy as np

from attention_cases import CAUSAL, Problem
from axiscope import AxiscopeError
from axiscope.backends.cuda.kernels import GPU
from axiscope.ir.arithmetic import const, rewrite
from axiscope.ir.expression import Load
from axiscope.ir.form import Form
from axiscope.ir.types import DTYPES, TensorType
from axiscope.kernels.attention import parts_of, useful_flops
from axiscope.kernels.gpu_strategy import GpuSchedule, Tile, tiled_by
from axiscope.runtime.tolerances import TOLERANCES, compare
from axiscope.targets.backend import Buffer, Call
from cuda.forms import BACKEND, matmul_form, op_form, schedules

# Rivals of the default tile, timed last, to show whether another should be the default.
OTHER_TILES = {
    "float16": [
        (256, 128, 64, 64, 64, 3),
        (128, 256, 32, 64, 64, 4),
        (128, 128, 64, 64, 64, 3),
        (128, 128, 32, 64, 64, 4),
    ],
    "float32": [(128, 128, 16, 8, 8), (128, 256, 8, 8, 16), (128, 128, 8, 8, 16), (64, 128, 8, 8, 8)],
}


def attention_form(dtype, queries, keys, size, is_causal):
    """32 query heads on 8 of keys. Its operands are only the queries, the keys and the values."""
    form = Problem(queries, keys, size, size, dtype, 32, 8, window=CAUSAL if is_causal else None).form()
    body = rewrite(form.body, {}, lambda old, at: Load(old.dtype, old.operand, at) if at else const(0))  # no offset
    return Form(form.operands[:3], form.shape, body)


def attend(functions, is_causal, *tensors):
    """PyTorch's quick kernels need a batch axis."""
    batched = (tensor[None] for tensor in tensors)
    return functions.scaled_dot_product_attention(*batched, is_causal=is_causal, enable_gqa=True)[0]


def problems(torch, n):
    """A title, a form, the same in PyTorch, and the target: a share of cuBLAS's speed, or of a copy's bandwidth."""
    functions, wide = torch.nn.functional, (2 * n, 2 * n)
    for dtype, target in (("float16", 0.6), ("bfloat16", 0.6), ("float32", 0.8)):
        yield f"x @ W {n}³", matmul_form(dtype, n, n, n), torch.matmul, target
        yield f"x @ W.T {n}³", matmul_form(dtype, n, n, n, (1,)), functions.linear, target
    for dtype, size in (("bfloat16", 128), ("float16", 64), ("float32", 64)):
        for title, queries, is_causal in (("attention", n, False), ("causal", n, True), ("decoding", 1, False)):
            theirs = partial(attend, functions, is_causal)
            yield f"{title}, {n} keys of {size}", attention_form(dtype, queries, n, size, is_causal), theirs, None
    for dtype in ("float32", "float16"):
        norm = op_form("nn.layer_norm", dtype, (4 * n, n), (n,), (n,), axes=(1,), epsilon=1e-5)
        yield "add", op_form("add", dtype, wide, wide), torch.add, 0.8
        yield "gelu", op_form("nn.gelu", dtype, wide), functions.gelu, 0.8
        yield "softmax", op_form("nn.softmax", dtype, (4 * n, n), axis=1), lambda x: x.softmax(1), 0.8
        yield "layer norm", norm, lambda x, scale, shift: functions.layer_norm(x, (n,), scale, shift), 0.8
        yield "transpose", op_form("permute_dims", dtype, wide, axes=(1, 0)), lambda x: x.t().contiguous(), 0.8
        for axis in (1, 0):
            yield (
                f"sum of axis {axis}",
                op_form("sum", dtype, wide, axis=(axis,), keepdims=False),
                lambda x, axis=axis: x.sum(axis),
                0.8,
            )
        yield "one row @ W", matmul_form(dtype, 1, *wide), torch.matmul, 0.8
    for dtype in ("float16", "float32"):
        for sizes in (
            (n // 32, n * 3 // 4, n * 3 // 16),
            (n // 4, n // 4, n // 4),
            (n // 2 + 1, n // 2 + 3, n // 2 + 5),
        ):
            yield f"x @ W {'×'.join(map(str, sizes))}", matmul_form(dtype, *sizes), torch.matmul, None


def prepared(device, schedule, arrays, compiled):
    """The calls of a schedule on these operands. `compiled` has the sources that the device already knows."""
    buffers, calls = (
        [Buffer(TensorType(each.shape, each.dtype.name), device.allocate(each.nbytes)) for each in arrays],
        [],
    )
    for buffer, array in zip(buffers, arrays, strict=True):
        device.write(buffer.memory, array)
    for kernel in BACKEND.kernels(schedule):
        if kernel.source not in compiled:
            compiled.add(kernel.source)
            device.compile(kernel)
        buffers.append(Buffer(kernel.form.result, device.allocate(kernel.form.result.bytes)))
        calls.append(Call(kernel, buffers[-1], tuple(buffers[:-1])))
    return calls


def result_of(device, calls):
    buffer = calls[-1].result
    result = np.empty(buffer.type.shape, DTYPES[buffer.type.dtype])
    device.read(buffer.memory, result)
    return result


def computed(schedule, arrays):
    with contextlib.closing(BACKEND.open(0, 1)) as device:
        calls = prepared(device, schedule, arrays, set())
        device.region(calls)(False)
        return result_of(device, calls)


class Bench:
    def __init__(self, torch, small):
        self.torch, self.device = torch, BACKEND.open(0, 1)
        self.rounds, self.launches = (1, 1) if small else (5, 20)
        self.random, self.compiled = np.random.default_rng(0), set()

    def theirs(self, function, *tensors):
        events = [self.torch.cuda.Event(enable_timing=True) for _ in range(self.launches + 1)]
        events[0].record()
        for event in events[1:]:
            function(*tensors)
            event.record()
        self.torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(events))

    def race(self, schedule, form, function):
        """Our seconds, PyTorch's, and whether the results agree."""
        device, dtype = self.device, form.result.dtype
        values = [self.random.standard_normal(type.shape, np.float32) for type in form.operands]
        tensors = [self.torch.from_numpy(array).cuda().to(getattr(self.torch, dtype)) for array in values]
        calls = prepared(device, schedule, [array.astype(DTYPES[dtype]) for array in values], self.compiled)
        region, ours, theirs = device.region(calls * self.launches), [], []
        for _ in range(self.rounds):
            ours.append(np.median(np.reshape(region(True), (self.launches, -1)).sum(axis=1)))
            theirs.append(self.theirs(function, *tensors))
        result = result_of(device, calls)
        error, allowed = compare(result, function(*tensors).float().cpu().numpy(), TOLERANCES[dtype])
        return statistics.median(ours), statistics.median(theirs), error <= allowed


def time_kernels(small, deadline):
    """Prints a line for each kernel until the deadline, and gives whether all results agreed."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    n, bench, is_right = 64 if small else 4096, Bench(torch, small), True
    source = torch.from_numpy(np.ones((2 * n, 4 * n), np.float32)).cuda()
    target = source.clone()
    bandwidth = 64 * n * n / min(bench.theirs(target.copy_, source) for _ in range(2))
    print(f"PyTorch {torch.__version__} copies at {bandwidth / 1e9:.0f} GB/s, read and written")
    work = [(*problem, next(iter(schedules(problem[1]).values()))) for problem in problems(torch, n)]
    for dtype, tiles in OTHER_TILES.items():
        form = matmul_form(dtype, n, n, n)
        for tile in tiles:
            with contextlib.suppress(AxiscopeError):
                schedule = tiled_by(GpuSchedule.of(form, GPU), Tile(*tile), dtype == "float16").verified()
                work.append((f"tile {tile}", form, torch.matmul, None, schedule))
    for title, form, function, goal, schedule in work[:: 9 if small else 1]:
        if time.monotonic() > deadline:
            print(f"Out of time before {title}.")
            break
        ours, theirs, agrees = bench.race(schedule, form, function)
        if schedule.stages:
            share, rate = theirs / ours, f"{form.flops / ours / 1e12:6.1f} TFLOP/s {theirs / ours:5.2f}× cuBLAS"
        elif parts_of(form):  # masked scores count too
            share, rate = (
                theirs / ours,
                f"{useful_flops(form) / ours / 1e12:6.1f} TFLOP/s {theirs / ours:5.2f}× PyTorch",
            )
        else:
            moved = sum(type.bytes for type in (form.result, *form.operands)) / ours
            share, rate = moved / bandwidth, f"{moved / 1e9:6.0f} GB/s    {moved / bandwidth:5.2f}× a copy"
        verdict = "WRONG" if not agrees else f"{'meets' if share >= goal else 'MISSES'} {goal}" if goal else ""
        print(f"{form.result.dtype:9}{title:34}{ours * 1e6:9.1f} µs  PyTorch{theirs * 1e6:9.1f} µs  {rate}  {verdict}")
        is_right &= agrees
    bench.device.close()
    return is_right
