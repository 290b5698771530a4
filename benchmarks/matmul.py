"""float32 matmul by a stored weight, against the faster of OpenBLAS and ONNX Runtime: python matmul.py [THREADS]"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from threadpoolctl import threadpool_info, threadpool_limits
from timing import race

import axiscope
from axiscope.system.machine import available_cores

SHAPES = {
    "MiniLM query": (128, 384, 384),
    "MiniLM up, batch of 8": (1024, 384, 1536),
    "MiniLM down, 13 tokens": (13, 1536, 384),
    "GPT-2 QKV": (128, 768, 2304),
    "GPT-2 down": (128, 3072, 768),
    "GPT-2 head, 37 tokens": (37, 768, 50257),
    "GPT-2 up, one token": (1, 768, 3072),
    "SmolLM2 down, one token": (1, 1536, 576),
    "Llama-8B query, one token": (1, 4096, 4096),
    "Llama-8B key": (512, 4096, 1024),
    "ViT up": (197, 768, 3072),
    "ResNet-50 classifier": (7, 2048, 1000),
}


def write_model(path, rows, weight):
    x, y = (
        [onnx.helper.make_tensor_value_info(name, 1, [rows, size])]
        for name, size in zip("xy", weight.shape, strict=True)
    )
    nodes, weights = [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])], [onnx.numpy_helper.from_array(weight, "w")]
    graph, opsets = onnx.helper.make_graph(nodes, "matmul", x, y, weights), [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def measure(title, rows, depth, columns, threads, path):
    random = np.random.default_rng(0)
    x, weight = (random.standard_normal(shape, np.float32) for shape in ((rows, depth), (depth, columns)))
    write_model(path, rows, weight)
    options, inputs = onnxruntime.SessionOptions(), {"x": x}
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    with axiscope.plan({"program": {"path": str(path)}}).build(threads) as run:
        rivals = {
            "OpenBLAS": lambda: x @ weight,
            "ONNX Runtime": lambda: session.run(None, inputs)[0],
            "Axiscope": lambda: run(inputs)[0],
        }
        for function in rivals.values():
            np.testing.assert_allclose(function(), x.astype("float64") @ weight, atol=2e-3)
        seconds = race(rivals, 5, 0.1)
    ratio = min(seconds["OpenBLAS"], seconds["ONNX Runtime"]) / seconds["Axiscope"]
    speeds = ", ".join(f"{name} {2e-9 * rows * depth * columns / time:.0f}" for name, time in seconds.items())
    print(f"{title}, {rows}×{depth}×{columns}: {speeds} GFLOP/s; {ratio:.2f}×", flush=True)
    return ratio


if __name__ == "__main__":
    threads = int(sys.argv[1]) if len(sys.argv) > 1 else available_cores()
    with threadpool_limits(threads), tempfile.TemporaryDirectory() as folder:
        blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
        print(f"{threads} threads; OpenBLAS {blas['version']}; ONNX Runtime {onnxruntime.__version__}")
        ratios = [measure(title, *shape, threads, Path(folder, "matmul.onnx")) for title, shape in SHAPES.items()]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")
