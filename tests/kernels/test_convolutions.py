"""Convolutions on the CPU, with their channels last and by Winograd's products, against ONNX Runtime."""

import random

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import axiscope
from axiscope.runtime.executable import HELPER


class Network:
    def __init__(self, seed, shape):
        self.random, self.shape, self.nodes, self.weights = np.random.default_rng(seed), shape, [], []

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def weight(self, *shape):
        values = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("float32")
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def conv(self, x, channels, filters, size, group=1, **attributes):
        taps = self.weight(filters, channels // group, *(size,) * (len(self.shape) - 2))
        return self.node("Conv", x, taps, self.weight(filters), group=group, **attributes)

    def compare(self, path, outputs, x=None, **request):
        """Gives the launches of a run."""
        given = [helper.make_tensor_value_info("x", 1, self.shape)]
        graph = helper.make_graph(
            self.nodes, "network", given, list(map(helper.make_empty_tensor_value_info, outputs)), self.weights
        )
        onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)]), path)
        inputs = {"x": self.random.standard_normal(self.shape, "float32") if x is None else x}
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with axiscope.plan({"program": {"path": str(path)}, **request}).build(1) as run:
            for got, want in zip(
                run(inputs), onnxruntime.InferenceSession(path, options).run(None, inputs), strict=True
            ):
                np.testing.assert_allclose(got, want, 1e-5, 1e-5 * np.nanmax(np.abs(want)))
            return run._executable.instructions


def test_a_chain_turns_its_image_once_and_needs_fewer_products(tmp_path):
    network = Network(0, (1, 32, 7, 9))
    inner = network.node("Relu", network.conv("x", 32, 32, 3, pads=[1, 1, 1, 1]))
    pooled = network.node("GlobalAveragePool", network.node("Add", network.conv(inner, 32, 32, 1), inner))
    launches = network.compare(tmp_path / "model.onnx", [pooled])
    shapes = [launch.call.result.type.shape for launch in launches]
    assert shapes == [(1, 7, 9, 32), (4, 4, 20, 32), (4, 4, 20, 32), (1, 7, 9, 32), (63, 32), (1, 32, 1, 1)]
    assert [launch.name.endswith(HELPER) for launch in launches] == [True, True, False, True, False, False]


@pytest.mark.long
def test_a_nan_reaches_only_the_windows_that_hold_it(tmp_path):
    network, x = Network(0, (1, 32, 8, 8)), np.ones((1, 32, 8, 8), "float32")
    x[0, 5, 1, 2] = x[0, 0, 6, 5] = np.nan
    network.compare(tmp_path / "model.onnx", [network.conv("x", 32, 32, 3, pads=[1, 1, 1, 1])], x)


@pytest.mark.sampled(40)
@pytest.mark.parametrize("seed", range(80))
def test_random_networks(seed, tmp_path):
    chooser = random.Random(seed)
    rank = chooser.choice([1, 2, 2, 2, 2, 3])
    channels, sides = chooser.choice([1, 3, 32]), [chooser.randint(9, 12) for _ in range(rank)]
    network, x, outputs = Network(seed, (chooser.randint(1, 2), channels, *sides)), "x", []
    shrinking = chooser.randrange(4)
    for layer in range(4):
        filters, size, gap = (
            chooser.choice([4, 12, 32, 32, 40]),
            chooser.choice([1, 2, 3, 3, 3]),
            chooser.choice([1, 1, 1, 2]),
        )
        group, filters = chooser.choice([(1, filters)] * 4 + [(channels, channels), (2 - channels % 2, filters)])
        starts = [chooser.randint(0, gap * (size - 1)) for _ in range(rank)]
        pads = starts + [gap * (size - 1) - start for start in starts]
        shrinks = {"strides": [chooser.randint(1, 2) for _ in range(rank)]} if layer == shrinking else {"pads": pads}
        made = network.conv(x, channels, filters, size, group, dilations=[gap] * rank, **shrinks)
        match chooser.choice(["Relu", "Add", "Concat", "MaxPool", "AveragePool", "Softmax", "Gate"]):
            case "Add" if filters == channels and layer != shrinking:
                made = network.node("Add", made, x)
            case "Concat" if layer != shrinking:
                made, filters = network.node("Concat", made, x, axis=1), filters + channels
            case "MaxPool" | "AveragePool" as pool:
                made = network.node(pool, made, kernel_shape=[3] * rank, pads=[1] * 2 * rank)
            case "Softmax":
                made = network.node("Softmax", made, axis=1)
            case "Gate":
                made = network.node(
                    "Mul", made, network.conv(network.node("GlobalAveragePool", made), filters, filters, 1)
                )
            case _:
                made = network.node("Relu", made)
        x, channels = made, filters
        outputs += [x] * (layer == 3 or chooser.random() < 0.15)
    split = chooser.choice([{"x": f"S[{chooser.randrange(rank + 2)}]"}, {"w0": "S[0]"}, None])
    network.compare(tmp_path / "model.onnx", outputs, **{"mesh": {"d": 2}, "shard": split} if split else {})
