"""ResNet-50 against ONNX Runtime, with the same threads: python benchmarks/resnet.py [FILE.onnx]

Without a file, it writes torchvision's network with random weights, and with its batch norms folded as PyTorch's
exporter folds them. Both sides run that file.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from timing import race

import axiscope
from axiscope.system.machine import available_cores

STAGES = ((64, 3), (128, 4), (256, 6), (512, 3))  # the width of a block's inside, and the number of blocks


def write_resnet(path):
    random, nodes, weights = np.random.default_rng(0), [], []

    def weight(*shape, scale):
        weights.append(numpy_helper.from_array(random.normal(0, scale, shape).astype("float32"), f"w{len(weights)}"))
        return weights[-1].name

    def node(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"{op.lower()}{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, channels, filters, size, stride=1):
        taps, bias = (
            weight(filters, channels, size, size, scale=(channels * size**2) ** -0.5),
            weight(filters, scale=0.1),
        )
        return node("Conv", x, taps, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    x = node("MaxPool", node("Relu", conv("x", 3, 64, 7, 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    channels = 64
    for width, blocks in STAGES:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            inner = node("Relu", conv(node("Relu", conv(x, channels, width, 1)), width, width, 3, stride))
            wide = conv(inner, width, 4 * width, 1)
            x = node("Relu", node("Add", wide, x if block else conv(x, channels, 4 * width, 1, stride)))
            channels = 4 * width
    pooled = node("Flatten", node("GlobalAveragePool", x))
    logits = node("Gemm", pooled, weight(1000, channels, scale=0.02), weight(1000, scale=0.1), transB=1)
    ends = [
        [helper.make_tensor_value_info(name, 1, ["batch", *shape])]
        for name, shape in (("x", (3, 224, 224)), (logits, [1000]))
    ]
    graph = helper.make_graph(nodes, "resnet50", *ends, weights)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), path)


def compare(path, batch, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    sizes = list(zip(given.shape, (batch, 3, 224, 224), strict=True))
    if any(isinstance(axis, int) and axis != size for axis, size in sizes):
        return
    inputs = {given.name: np.random.default_rng(0).standard_normal((batch, 3, 224, 224), "float32")}
    request = {"program": {"path": path}, "dims": {axis: size for axis, size in sizes if isinstance(axis, str)}}
    with axiscope.plan(request).build(threads) as run:
        expected = session.run(None, inputs)[0]
        np.testing.assert_allclose(run(inputs)[0], expected, atol=1e-4 * np.abs(expected).max())
        peer, own = race({"peer": lambda: session.run(None, inputs), "own": lambda: run(inputs)}, 9, 0.5).values()
    print(
        f"Batch {batch}: ONNX Runtime {1000 * peer:.1f} ms, Axiscope {1000 * own:.1f} ms ({peer / own:.2f}× the speed)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    parser.add_argument("--threads", type=int, default=available_cores())
    arguments = parser.parse_args()
    print(f"{arguments.threads} threads; ONNX Runtime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        if not (path := arguments.file):
            write_resnet(path := str(Path(folder, "resnet50.onnx")))
        for batch in (1, 8):
            compare(path, batch, arguments.threads)


if __name__ == "__main__":
    main()
