"""Small models of the operators that are compositions. Each has the input `x` first, and its weights by keyword."""

import re
from typing import NamedTuple

import numpy as np
from ml_dtypes import int4, uint4


class Case(NamedTuple):
    id: str
    text: str
    opset: int
    initializers: dict
    has_slope: bool


CASES = []
_random = np.random.default_rng(0)


def floats(*shape, low=-1.0, high=1.0):
    return _random.uniform(low, high, shape).astype("float32")


def integers(*shape, low=0, high=1, dtype="int64"):
    return _random.integers(low, high, shape, endpoint=True).astype(dtype)


def case(shape, body, outputs="y", opset=18, has_slope=True, **initializers):
    text = f"(float{list(shape)} x) => ({outputs}) {{ {body} }}"
    op = "-".join(re.findall(r"[ .]([A-Z]\w+)", body))
    CASES.append(Case(f"{len(CASES)}-{op}", text, opset, initializers, has_slope))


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
    weights |= {"n": np.int32([3, 2 * (op != "RNN")]), "first": floats(ways, 2, 4)}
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

for mode, outside, corners in [("linear", "zeros", 0), ("nearest", "border", 1), ("cubic", "reflection", 0)]:
    attributes = f'mode = "{mode}", padding_mode = "{outside}", align_corners = {corners}'
    case((2, 2, 4, 5), f"y = GridSample<{attributes}>(x, w)", "y", 20, mode != "nearest", w=floats(2, 3, 2, 2) * 1.6)
case((2, 8, 2, 3), 't = DepthToSpace<blocksize = 2, mode = "CRD">(x)  y = SpaceToDepth<blocksize = 2>(t)')
case((4, 2, 3), "y = ReverseSequence(x, n)", n=[3, 1])
case((2, 7), "y = CumProd<exclusive = 1, reverse = 1>(x, k)", opset=26, k=1)
case((4, 3), "y = MeanVarianceNormalization<axes = [0]>(x)", has_slope=False)  # its definition is only for float32
case((4, 6), "y = SoftmaxCrossEntropyLoss(x, labels)", labels=[5, 0, 2, 2])

# Older opsets, sequences and loops

case((2, 2, 3, 4), 'y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)', opset=7)
case((2, 2, 3, 4), "y = Resize(x, s)", opset=10, s=np.float32([1, 1, 2.5, 2]))
case((4, 6), "t = Pad<pads = [1, 0, 0, 2], value = 0.5>(x)  y = Clip<min = -0.5, max = 0.7>(t)", opset=8)
case((4, 6), "t = Slice<starts = [1], ends = [5], axes = [1]>(x)  y, at = TopK<k = 2>(t)", "y, at", opset=9)
case((4, 6), "s = SplitToSequence<axis = 1>(x, n)  a = SequenceAt(s, i)  y = Neg(a)", n=4, i=-1)
case(
    (4, 2),
    "e = SequenceEmpty()  t, s = Loop(n, c, x, e) <body = turn (int64 i, bool go, float[4, 2] h, seq(float) old)"
    " => (bool on, float[4, 2] g, seq(float) new)"
    " { on = Less(i, one)  g = MatMul(h, w)  new = SequenceInsert(old, g) }>"
    "  y = ConcatFromSequence<axis = 1>(s)",
    w=floats(2, 2),
    n=5,
    c=True,
    one=1,
)
case(
    (2, 3),
    "h, y = Scan(w, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], body = turn"
    " (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Mul(a, b)  d = Tanh(c) }>",
    "y, h",
    w=floats(2),
)

# Quantisation


def codes(*shape, dtype="int8"):
    return integers(*shape, low=-100 * (dtype == "int8"), high=100 if dtype == "int8" else 255, dtype=dtype)


def scales(*shape):
    return floats(*shape, low=0.005, high=0.02)


MS = "com.microsoft."
CODED = {"s": np.float32(1 / 32), "z": np.uint8(120), "t": np.float32(0.0713), "u": np.uint8(99)}
for weight, axis in [
    ({"ws": scales(12), "wz": codes(12)}, ""),
    ({"ws": scales(3, 12), "wz": codes(3, 12)}, "<axis = 0, block_size = 3>"),
]:
    case((4, 8), f"v = DequantizeLinear{axis}(w, ws, wz)  y = MatMul(x, v)", opset=21, w=codes(8, 12), **weight)
case(
    (4, 8),
    "v = DequantizeLinear<axis = 0, block_size = 4>(w, ws, wz)  y = MatMul(x, v)",
    opset=21,
    w=integers(8, 11, low=-8, high=7, dtype=int4),
    ws=scales(2, 11),
    wz=integers(2, 11, low=-8, high=7, dtype=int4),
)
case(
    (4, 8),
    "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)",
    opset=21,
    has_slope=False,
    s=np.float32(0.125),
    z=np.array(3, uint4),
)
for body, shape, more in [
    (
        "r = QLinearMatMul(q, s, z, w, ws, wz, t, u)",
        (2, 4, 8),
        {"w": codes(8, 12), "ws": scales(12), "wz": codes(12) // 9},
    ),
    (
        "r = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, wz, t, u, b)",
        (2, 4, 5, 5),
        {"w": codes(4, 4, 3, 3), "ws": scales(4), "wz": np.zeros(4, "int8"), "b": integers(4, high=999, dtype="int32")},
    ),
    (
        f"r = {MS}QGemm<transB = 1>(q, s, z, w, ws, wz, b, t, u)",
        (4, 8),
        {"w": codes(12, 8), "ws": scales(12), "wz": np.zeros(12, "int8"), "b": integers(12, high=999, dtype="int32")},
    ),
    (f"r = {MS}QLinearAdd(q, s, z, w, t, z, t, u)", (4, 8), {"w": codes(8, dtype="uint8")}),
    (f"r = {MS}QLinearMul(q, s, z, w, s, z, t, u)", (4, 8), {"w": codes(8, dtype="uint8")}),
    (f"a = {MS}QLinearSigmoid(q, s, z, s, z)  r = {MS}QLinearLeakyRelu<alpha = 0.3>(a, t, z, t, u)", (4, 8), {}),
    (f"r = {MS}QLinearGlobalAveragePool<channels_last = 1>(q, s, z, t, u)", (2, 3, 3, 4), {}),
    (f"r = {MS}QLinearAveragePool<kernel_shape = [3, 3]>(q, s, z, t, u)", (2, 2, 4, 4), {}),
    (f"r = {MS}QLinearConcat<axis = 1>(t, u, q, s, z, q, t, z)", (2, 4), {}),
]:
    case(shape, f"q = QuantizeLinear(x, s, z)  {body}  y = DequantizeLinear(r, t, u)", has_slope=False, **CODED, **more)
for body, shape, more in [
    ("r = MatMulInteger(q, w, z, wz)  y = Cast<to = 1>(r)", (4, 8), {"w": codes(8, 12), "wz": codes(12)}),
    (
        "y = ConvInteger<strides = [2], pads = [1, 1]>(q, w, z, wz)",
        (2, 4, 7),
        {"w": codes(6, 4, 3, dtype="uint8"), "wz": np.uint8(7)},
    ),
    (
        f"y = {MS}MatMulIntegerToFloat(q, w, s, ws, z, wz, b)",
        (4, 8),
        {"w": codes(8, 12), "ws": scales(12), "wz": codes(12), "b": floats(12)},
    ),
    (
        f"y = {MS}DynamicQuantizeMatMul(x, w, ws, wz, b)",
        (4, 8),
        {"w": codes(8, 12), "ws": scales(12), "wz": codes(12), "b": floats(12)},
    ),
    (
        f"y = {MS}QAttention<num_heads = 2>(q, w, b, s, ws, m, z, wz)",
        (2, 3, 8),
        {"w": codes(8, 24), "ws": scales(1), "wz": codes(1) // 9, "b": floats(24), "m": np.int32([3, 2])},
    ),
]:
    # As unsigned codes, since ONNX Runtime's products of signed ones saturate on some processors.
    more = {k: (v.astype(int) + 128).astype("uint8") if np.asarray(v).dtype == "int8" else v for k, v in more.items()}
    case(shape, f"q, s, z = DynamicQuantizeLinear(x)  {body}", has_slope=False, **more)
for bits, zeros in [(4, ""), (4, codes(6, 2, dtype="uint8")), (8, codes(6, 3, dtype="uint8")), (4, floats(6, 3))]:
    zero = "wz" if len(zeros) else '""'
    case(
        (2, 3, 40),
        f'y = {MS}MatMulNBits<K = 40, N = 6, bits = {bits}, block_size = 16>(x, w, ws, {zero}, "", b)',
        w=codes(6, 3, 2 * bits, dtype="uint8"),
        ws=scales(6, 3),
        b=floats(6),
        **({"wz": zeros} if len(zeros) else {}),
    )
for table, zeros in [
    (codes(9, 16, dtype="uint8"), codes(9, 1, dtype="uint8")),
    (integers(9, 32, low=-8, high=7, dtype=int4), integers(9, 2, high=7, dtype=int4)),
]:
    body = f"t = {MS}GatherBlockQuantized<block_size = 16>(w, i, ws, wz)  y = Mul(t, x)"
    case((2, 1 + (table.dtype == int4), 32), body, w=table, ws=scales(9, 2), wz=zeros, i=[[8, 0], [3, -1]])

case(
    (3, 1, 4),
    f'y, h, c = {MS}DynamicQuantizeLSTM<hidden_size = 2>(x, w, r, b, "", "", "", "", ws, wz, rs, wz)',
    "y, h, c",
    has_slope=False,
    w=codes(1, 4, 8, dtype="uint8"),
    r=codes(1, 2, 8, dtype="uint8"),
    b=floats(1, 16),
    ws=scales(1),
    rs=scales(1),
    wz=np.uint8([128]),
)

case(
    (2, 3, 8),
    f't, n = {MS}QEmbedLayerNormalization(i, "", w, places, "", g, b, "", s, s, "", s, s, z, u, "", z, u)'
    "  y = Add(t, x)",
    has_slope=False,
    i=np.int32([[5, 0, 1], [2, 2, 4]]),
    w=codes(6, 8, dtype="uint8"),
    places=codes(5, 8, dtype="uint8"),
    **{"g": codes(8, dtype="uint8"), "b": codes(8, dtype="uint8"), **{name: CODED[name] for name in "szu"}},
)

# ONNX Runtime's fused layers

for op in ("BiasGelu", "FastGelu"):
    case((2, 3, 8), f"t = {MS}{op}(x, b)  u = {MS}Gelu(t)  y = {MS}QuickGelu<alpha = 1.5>(u)", b=floats(8))
NORM = {"k": floats(2, 3, 8), "g": floats(8), "b": floats(8)}
case((2, 3, 8), f'y, "", "", t = {MS}SkipLayerNormalization(x, k, g, b, g)', "y, t", **NORM)
case((2, 3, 8), f'y, "", "", t = {MS}SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, k, g, b)', "y, t", **NORM)
case(
    (6, 8),
    f"y, n = {MS}EmbedLayerNormalization(i, kinds, x, places, w, g, b, m)",
    "y, n",
    i=np.int32([[5, 0, 1], [2, 2, 4]]),
    kinds=np.int32([[0, 0, 1], [0, 1, 1]]),
    m=np.int32([[1, 1, 0], [1, 1, 1]]),
    places=floats(5, 8),
    w=floats(2, 8),
    g=floats(8),
    b=floats(8),
)
case(
    (4, 2, 3),
    f"y = {MS}FusedMatMul<transBatchA = 1, transB = 1, transBatchB = 1, alpha = 0.5>(x, w)",
    w=floats(5, 2, 3),
)
case(
    (2, 4, 5),
    f'y = {MS}FusedConv<activation = "Clip", activation_params = [0.0, 0.5]>(x, w, b, k)',
    w=floats(2, 4, 3),
    b=floats(2),
    k=floats(2, 2, 3),
)
case(
    (4, 5), f'y = {MS}FusedGemm<activation = "LeakyRelu", activation_alpha = 0.2>(x, w, b)', w=floats(5, 2), b=floats(2)
)

for attributes, rest, more in [
    ("", "m", {"m": np.int32([3, 2])}),
    ("", "m", {"m": np.int32([3, 2, 1, 0])}),
    (", unidirectional = 1", "m, p", {"m": np.int32([[0, 1, 1, 1, 1], [1] * 5]), "p": floats(2, 2, 2, 2, 4)}),
    (", qkv_hidden_sizes = [6, 6, 12], scale = 0.7", '"", "", a', {"a": floats(1, 2, 3, 3)}),
]:
    outputs = "y, present" if "p" in more else "y"
    body = f"{outputs} = {MS}Attention<num_heads = 2{attributes}>(x, w, b, {rest})"
    case((2, 3, 8), body, outputs, w=floats(8, 24), b=floats(24), **more)
CROSS = {"k": floats(2, 3, 8), "v": floats(2, 3, 8), "b": floats(24), "a": floats(2, 1, 3, 5)}
PAST = {"pk": floats(2, 2, 2, 4), "pv": floats(2, 2, 2, 4), "m": np.int32([[0, 1, 1, 1, 1], [1] * 5])}
body = f"y, nk, nv = {MS}MultiHeadAttention<num_heads = 2, unidirectional = 1>(x, k, v, b, m, a, pk, pv)"
case((2, 3, 8), body, "y, nk, nv", **CROSS, **PAST)
case(
    (2, 3, 8),
    f"y = {MS}MultiHeadAttention<num_heads = 2>(x, k, v, b)",
    k=floats(2, 2, 5, 4),
    v=floats(2, 2, 5, 4),
    b=floats(24),
)

TABLES = {"cos": floats(9, 8), "sin": floats(9, 8)}
case((2, 3, 32), f"y = {MS}RotaryEmbedding(x, at, cos, sin)", at=[4], **TABLES)
body = f"y = {MS}RotaryEmbedding<interleaved = 1, num_heads = 2, rotary_embedding_dim = 16>(x, at, cos, sin)"
case((2, 2, 3, 24), body, at=[[4, 0, 8], [1, 2, 3]], **TABLES)
for count, past, last, attributes, rest in [
    (1, 4, [4, 2], ", do_rotary = 1", ", cos, sin"),
    (3, 0, [2, 2], ", do_rotary = 1, rotary_interleaved = 1, softcap = 2.0", ", cos, sin"),
    (3, 4, [6], ", local_window_size = 3, smooth_softmax = 1", ""),
    (1, 4, [4, 4], ", scale = 0.3", ', "", "", "", "", sinks'),
]:
    batch = len(last)
    case(
        (batch, count, 128),
        f"y, nk, nv = {MS}GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attributes}>"
        f'(x, "", "", pk, pv, last, n{rest})',
        "y, nk, nv" if len({*last}) == 1 else "y",
        pk=floats(batch, 2, past, 16),
        pv=floats(batch, 2, past, 16),
        sinks=floats(4),
        **{"last": np.int32(last), "n": np.int32(past + count), **TABLES},
    )
