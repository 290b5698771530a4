"""Times the CPU's attention kernel on one core: PYTHONPATH=tests python benchmarks/attention.py"""

from dataclasses import replace

import numpy as np

from attention_cases import CAUSAL, Problem
from axiscope.backends.llvm import LlvmBackend
from axiscope.ir.types import DTYPES
from axiscope.targets.backend import Buffer, Call, Workload

PREFILL = Problem(2048, 2048, 64, 64, heads=4, groups=4)
DECODING = Problem(1, 4096, 128, 128, heads=32, groups=8)
PROBLEMS = {
    "4 heads of 64, 2,048 queries and keys": PREFILL,
    "causal": replace(PREFILL, window=CAUSAL),
    "a window of 128": replace(PREFILL, window=128),
    "32 heads of 128 in 8 groups, 1 query, 4,096 keys": DECODING,
    "bfloat16": replace(DECODING, dtype="bfloat16"),
}
ROUNDS = 20


def main():
    backend = LlvmBackend()
    device = backend.open(0, 1)
    for title, problem in PROBLEMS.items():
        form = problem.form()
        (kernel,) = backend.kernels(backend.implementations["online"](Workload(form)))
        device.compile(kernel)
        result = Buffer(form.result, np.empty(form.shape, DTYPES[form.result.dtype]))
        operands = tuple(map(Buffer, form.operands, problem.operands(problem.tensors())))
        region = device.region([Call(kernel, result, operands)])
        print(f"{title:50}{min(region(True)[0] for _ in range(ROUNDS)) * 1e3:7.2f} ms")


if __name__ == "__main__":
    main()
