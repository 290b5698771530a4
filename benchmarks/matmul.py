"""float32 matmul against NumPy's OpenBLAS, with the same threads: python benchmarks/matmul.py [THREADS]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from threadpoolctl import threadpool_info, threadpool_limits
from timing import race

import axiscope
from axiscope.sharding.hardware import available_cores

SHAPES = [(512, 512, 512), (1024, 1024, 1024), (128, 768, 3072)]


def stored_weight_plan(rows, weight, folder):
    x, y = (
        [onnx.helper.make_tensor_value_info(name, 1, [rows, size])]
        for name, size in zip("xy", weight.shape, strict=True)
    )
    nodes, weights = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], [onnx.numpy_helper.from_array(weight, "w")]
    path = Path(folder, f"{rows}.onnx")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "matmul", x, y, weights)), path)
    return axiscope.plan({"program": {"path": str(path)}})


def given_weight_plan(x, weight):
    parameters = f'x: R.Tensor({x.shape}, "float32"), w: R.Tensor({weight.shape}, "float32")'
    return axiscope.plan({"program": {"source": f"@R.function\ndef main({parameters}):\n    return R.matmul(x, w)"}})


def measure(rows, depth, columns, threads, folder):
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
    stored, given = stored_weight_plan(rows, weight, folder).build(threads), given_weight_plan(x, weight).build(threads)
    rivals = {
        "OpenBLAS": lambda: x @ weight,
        "stored weight": lambda: stored({"x": x})[0],
        "packed in each call": lambda: given({"x": x, "w": weight})[0],
    }
    for function in rivals.values():
        np.testing.assert_allclose(function(), x.astype("float64") @ weight, atol=1e-3)
    seconds = race(rivals)
    figures = (
        f"{name} {2e-9 * rows * depth * columns / time:.0f} GFLOP/s ({seconds['OpenBLAS'] / time:.2f}×)"
        for name, time in seconds.items()
    )
    print(f"{rows}×{depth}×{columns}:", ", ".join(figures))


if __name__ == "__main__":
    threads = int(sys.argv[1]) if len(sys.argv) > 1 else available_cores()
    with threadpool_limits(threads), tempfile.TemporaryDirectory() as folder:
        (blas,) = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
        print(f"{threads} threads; {blas['internal_api']} {blas['version']} with {blas['architecture']} kernels")
        for shape in SHAPES:
            measure(*shape, threads, folder)
