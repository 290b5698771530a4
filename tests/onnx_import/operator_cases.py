"""Small models of the operators that are compositions. Each has the input `x` first, and its weights by keyword."""

import zlib
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    text: str
    opset: int
    initializers: dict
    has_slope: bool

    @property
    def id(self):
        return f"{self.text.split('=')[2].split('(')[0].split('<')[0].strip()}-{zlib.crc32(self.text.encode()) % 1000}"


CASES = []
_random = np.random.default_rng(0)


def floats(*shape, low=-1.0, high=1.0):
    return _random.uniform(low, high, shape).astype("float32")


def integers(*shape, low=0, high=1, dtype="int64"):
    return _random.integers(low, high, shape, endpoint=True).astype(dtype)


def case(shape, body, outputs="y", opset=18, has_slope=True, inputs="", **initializers):
    text = f"(float{list(shape)} x{inputs and ', '}{inputs}) => ({outputs}) {{ {body} }}"
    CASES.append(Case(text, opset, initializers, has_slope))


case((2, 5, 4, 3), 'y = Einsum<equation = "bqhd, bkhd -> bhqk">(x, w)', w=floats(2, 6, 4, 3))
case((2, 4, 3), 'y = Einsum<equation = "...ij,jk,...kl">(x, v, w)', v=floats(3, 5), w=floats(1, 5, 6))
case((4, 4, 3), 'y = Einsum<equation = "iij->ji">(x)')

for attributes, weight in [
    ("strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]", (4, 3, 3, 3)),
    ("strides = [3, 1], dilations = [2, 3], group = 2, pads = [0, 2, 4, 1]", (4, 3, 3, 2)),
    ('strides = [2, 3], auto_pad = "SAME_UPPER"', (4, 3, 3, 4)),
    ("strides = [3, 2], output_shape = [13, 9]", (4, 3, 2, 2)),
]:
    case((2, 4, 5, 5), f"y = ConvTranspose<{attributes}>(x, w)", w=floats(*weight))
case((2, 4, 6), "y = ConvTranspose<strides = [4], pads = [2, 2]>(x, w, b)", w=floats(4, 2, 8), b=floats(2))

for attributes, scales in [
    ('mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"', (2, 3)),
    ('mode = "nearest"', (0.6, 1.5)),
    ('mode = "linear"', (2, 0.7)),
    ('mode = "linear", coordinate_transformation_mode = "align_corners"', (3, 0.5)),
    ('mode = "cubic", exclude_outside = 1, cubic_coeff_a = -0.5', (1.7, 2)),
    ('mode = "cubic", antialias = 1', (0.5, 0.4)),
]:
    case((2, 2, 6, 8), f'y = Resize<{attributes}>(x, "", s)', s=np.float32([1, 1, *scales]))
case((2, 2, 6, 8), 'y = Resize<mode = "linear", axes = [3, 2]>(x, "", "", s)', s=[11, 4])

for k, attributes in [(3, "axis = 1"), (2, "axis = 0, largest = 0"), (11, "axis = 1"), (21, "axis = 1, largest = 0")]:
    case((4, 21, 2), f"y, at = TopK<{attributes}>(x, k)", "y, at", k=[k])
for k in (5, 13):
    case((4, 13), "t = Round(x)  y, at = TopK(t, k)", "y, at", has_slope=False, k=[k])

for reduction in ("none", "add", "mul", "max", "min"):
    scatter = f'<reduction = "{reduction}"'
    case((4, 6), f"y = ScatterElements{scatter}, axis = 1>(x, i, w)", i=integers(3, 7, low=-6, high=5), w=floats(3, 7))
    rows = np.array([[[3, 0], [-1, 2]], [[0, 1], [1, 2] if reduction == "none" else [3, 0]]])
    case((2, 2, 4), f"y = ScatterND{scatter}>(w, i, x)", i=rows, w=floats(4, 3, 4))
case((2, 4, 6, 3), "y = TensorScatter(x, w, at)", opset=24, w=floats(2, 4, 2, 3), at=[4, 1])
case((2, 4, 3, 3), 'y = TensorScatter<mode = "circular">(w, x, at)', opset=24, w=floats(2, 4, 5, 3), at=[4, 6])

case((4, 5), 'y = Pad<mode = "wrap">(x, p)', opset=19, p=[1, 5, 3, 2])
case((4, 5), "v = ReduceMax<keepdims = 0>(x)  y = Pad(x, p, v)", p=[1, 0, -1, 2])

for op, gates, attributes in [
    ("LSTM", 4, 'direction = "bidirectional"'),
    ("GRU", 3, 'direction = "reverse", clip = 0.7'),
    ("GRU", 3, "linear_before_reset = 1"),
    ("RNN", 1, 'direction = "bidirectional", activations = ["LeakyRelu", "Relu"], activation_alpha = [0.3, 0.0]'),
]:
    ways, outputs = 1 + ("bidirectional" in attributes), "y, h, c" if op == "LSTM" else "y, h"
    weights = {"w": floats(ways, 4 * gates, 3), "r": floats(ways, 4 * gates, 4), "b": floats(ways, 8 * gates)}
    weights |= {"n": np.int32([3, 2]), "first": floats(ways, 2, 4)}
    weights |= {"p": floats(ways, 12)} if op == "LSTM" else {}
    rest = ', "", p' if op == "LSTM" else ""
    case((3, 2, 3), f"{outputs} = {op}<hidden_size = 4, {attributes}>(x, w, r, b, n, first{rest})", outputs, **weights)

case((2, 6, 4, 2), "y = DFT<axis = 1, inverse = 1>(x)")
case((2, 5, 1), "y = DFT<axis = 1, onesided = 1>(x, n)", n=8)
case((2, 40, 1), "y = STFT(x, step, w)", step=3, w=floats(8))
case((2, 40), 'y = STFT<onesided = 0>(x, step, "", n)', step=7, n=6)

case((2, 6, 3, 2), "y = GroupNormalization<num_groups = 2>(x, g, b)", opset=21, g=floats(6), b=floats(6))
case((2, 6, 3), "y = InstanceNormalization(x, g, b)", g=floats(6), b=floats(6))
case((2, 6, 3, 2), "y = LRN<size = 3, alpha = 0.5>(x)")
case((2, 6), "y = LpNormalization(x)")
case((2, 2, 7, 6), "y = LpPool<kernel_shape = [3, 2], strides = [2, 2], p = 3>(x)")
case((2, 2, 7, 6), "y, at = MaxPool<kernel_shape = [3, 2], strides = [2, 1], pads = [1, 1, 1, 0]>(x)", "y, at")
case((4, 6), "y = ReduceLogSumExp(x, axes)", axes=[1])
case((4, 6), "a = Selu(x)  b = Celu<alpha = 0.5>(a)  y = Softsign(b)")
