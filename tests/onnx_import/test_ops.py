"""What the conformance cases leave out: older opsets and odd corners against ONNX Runtime, and refusals."""

import numpy as np
import onnx
import pytest

import axiscope
from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx

FIRST, LAST = -(2**63), 2**63 - 1


def floats(*shape):
    return np.random.default_rng(1).uniform(0.5, 1.5, shape).astype("float32")


def graph(body):
    return f"(float[2, 3, 4, 5] x) => (y) {{ {body} }}"


@pytest.mark.parametrize(
    ("opset", "body", "initializers"),
    [
        (11, "y = Softmax(x)", {}),
        (12, "y = LogSoftmax<axis = -2>(x)", {}),
        (13, "y = Softmax<axis = 1>(x)", {}),
        (11, "t = Unsqueeze<axes = [-1, 0]>(x)  y = Squeeze<axes = [0]>(t)", {}),
        (11, "t = ReduceSum<axes = [1]>(x)  y = Squeeze(t)", {}),
        (13, "y = ReduceMean<axes = [-1, 1], keepdims = 0>(x)", {}),
        (11, "y = ReduceL2(x)", {}),
        (11, "a, y = Split<axis = -1, split = [2, 3]>(x)", {}),
        (11, "a, y = Split<axis = 2>(x)", {}),
        (18, "a, b, y = Split<axis = 3, num_outputs = 3>(x)", {}),
        (11, "y, mask = Dropout<ratio = 0.5>(x)", {}),
        (11, "y, where = MaxPool<kernel_shape = [2, 2]>(x)", {}),
        (11, "y = Reshape(x, s)", {"s": [0, -1, 0]}),
        (11, "y = Expand(x, s)", {"s": [2, 1, 1, 4, 1]}),
        (11, "y = Slice(x, a, b, k, s)", {"a": [-99, LAST], "b": [FIRST, FIRST], "k": [1, -1], "s": [-1, -2]}),
        (11, "y = Slice(x, a, b, k, s)", {"a": [3], "b": [-1], "k": [2], "s": [-1]}),
        (11, "y = Slice(x, a, b)", {"a": [1, 2], "b": [LAST, FIRST]}),
        (11, "y = Gather<axis = -2>(x, i)", {"i": -1}),
        (11, "y = Pad(x, p)", {"p": [0, 1, -1, 2, 0, -1, 2, 0]}),
        (11, 'y = Pad<mode = "reflect">(x, p)', {"p": [0, 0, 3, 1, 0, 0, 3, 4]}),
        (11, 'y = Pad<mode = "edge">(x, p)', {"p": [0, 0, -1, 7, 0, 0, 3, -2]}),
        (12, "y = Pow(x, e)", {"e": np.float32(3)}),
        (12, "y = Pow(x, e)", {"e": np.full((1, 1, 1, 1, 1), 2, "float32")}),
        (12, "y = Pow(x, e)", {"e": 4}),
        (11, "y = Range(a, b, c)", {"a": np.float32(0), "b": np.float32(0.3), "c": np.float32(0.1)}),
        (11, "y = Range(a, b, c)", {"a": 5, "b": -6, "c": -3}),
        (11, "y = CumSum<reverse = 1, exclusive = 1>(x, k)", {"k": -2}),
        (11, "y = Conv<group = 3, dilations = [1, 2]>(x, w, b)", {"w": floats(6, 1, 2, 2), "b": floats(6)}),
        (11, 'y = Conv<auto_pad = "SAME_LOWER", strides = [1, 2]>(x, w)', {"w": floats(2, 3, 2, 4)}),
        (11, 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3]>(x, w)', {"w": floats(2, 3, 1, 1)}),
        (
            19,
            "y = AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 1, 0], ceil_mode = 1,"
            " count_include_pad = 1>(x)",
            {},
        ),
        (11, "y = BatchNormalization<momentum = 0.8>(x, v, v, v, v)", {"v": floats(3)}),
        (14, "y = LayerNormalization(x, g, g)", {"g": floats(5)}),
        (14, "y = SimplifiedLayerNormalization<axis = -1, epsilon = 0.1, stash_type = 1>(x, g)", {"g": floats(5)}),
        (17, "y = LayerNormalization<axis = 2>(x, g)", {"g": floats(4, 5)}),
        (17, "y = LayerNormalization(x, g, b)", {"g": floats(2, 1, 1, 5), "b": floats(5)}),
    ],
)
def test_it_agrees_with_onnx_runtime(opset, body, initializers, save, agrees):
    agrees(save(graph(body), opset, **initializers))


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (18, "[first] y = Add(x, w)", r"node `first` \(Add\): `add` of float32\[2, 3, 4, 5\], float32\[7\]"),
        (18, "y = Relu(z)", r"node that makes `y` \(Relu\): nothing before it makes the tensor `z`"),
        (18, "z = Relu(x)", "An output of the model: nothing before it makes the tensor `y`"),
        (18, "y = Relu(x)  y = Neg(x)", "`y` is defined twice"),
        (18, "y = Add(x)", "not valid in opset 18"),
        (18, "y = Relu<alpha = 1.0>(x)", "alpha"),
        (18, 'y = Softmax<axis = "last">(x)', "axis"),
        (18, "y = Gelu(x)", "not valid in opset 18"),
        (20, 'y = Gelu<approximate = "fast">(x)', "`approximate` = 'fast' is not supported"),
        (17, "y = LayerNormalization<stash_type = 16>(x, w)", "`stash_type` = 16 is not supported"),
        (18, 'y = Constant<value_string = "a">()', "`value_string` is not supported"),
        (18, "y = Cast<to = 8>(x)", "the element type string is not supported"),
        (18, "s = Cast<to = 7>(w)  y = Reshape(x, s)", "its `shape` must follow from shapes and constants"),
        (18, "y = Gather(x, i)", "the index 2 is out of range for axis 0"),
        (11, "y, a, b, c, d = BatchNormalization(x, w, w, w, w)", "training mode"),
        (13, "a, y = Split<axis = 1>(x)", "size 3 does not split into 2 parts"),
        (6, "y = Relu(x)", "opset 6, and only opsets 7 to"),
        (99, "y = Relu(x)", "opset 99, and only opsets 7 to"),
    ],
)
def test_refusals(opset, body, message, save):
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(save(graph(body), opset, w=floats(7), i=2), {})


def test_an_attribute_that_a_later_onnx_adds_is_not_ignored(save, monkeypatch):
    monkeypatch.setattr(onnx.checker, "check_node", lambda *arguments: None)
    with pytest.raises(AxiscopeError, match="the attribute `leak` is not supported"):
        read_onnx(save(graph("y = Relu<leak = 0.5>(x)")), {})


@pytest.mark.parametrize("outputs", ["y", "y, inverse"])
@pytest.mark.parametrize(("data", "scale"), [("float", "float32"), ("float16", "float32"), ("float", "float16")])
def test_onnx_runtimes_own_norm_takes_mixed_types_and_gives_its_statistic(save, data, scale, outputs):
    text = f"({data}[2, 3, 5] x) => ({outputs}) {{ {outputs} = SimplifiedLayerNormalization<epsilon = 0.1>(x, g) }}"
    g, x = np.linspace(0.5, 2, 5).astype(scale), np.linspace(-300, 300, 30).reshape(2, 3, 5)
    x = x.astype("float32" if data == "float" else data)
    with axiscope.plan({"program": {"path": str(save(text, 14, g=g))}}).build() as run:
        y, *statistics = run({"x": x})
    inverse = (np.mean(x.astype("float64") ** 2, -1, keepdims=True) + 0.1) ** -0.5
    np.testing.assert_allclose(y, (x * inverse * g).astype(scale), 1e-3 if scale == "float16" else 1e-5, strict=True)
    assert len(statistics) == outputs.count(",")
    for statistic in statistics:
        np.testing.assert_allclose(statistic, inverse.astype("float32"), 1e-5, strict=True)
