"""Relax's signatures and sugar, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from script.scripts import assert_close, floats, function, run

a, b, v, u, t = floats(4, 6), floats(6, 4).T.copy(), floats(6), floats(4), floats(2, 3, 4)
i = (a * 5).astype("int32")
image, kernel = floats(2, 4, 6, 6), floats(3, 4, 3, 3)
q, k = floats(2, 3, 4, 5), floats(2, 6, 2, 5)
ARRAYS = {"a": a, "b": b, "v": v, "u": u, "t": t, "i": i, "image": image, "kernel": kernel, "q": q, "k": k}


def windows(x, size, step=1, pad=0, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::step, ::step]


def attention(scale=5**-0.5, bias=0, visible=None):
    shared = np.repeat(k, 2, axis=2)
    scores = np.einsum("bqhd,bkhd->bhqk", q, shared) * scale + bias
    weights = np.exp(scores) * (1 if visible is None else np.tri(3, 6, visible, "float32"))
    return np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), shared)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


channel = u[:, None, None]
convolved = np.einsum("nchwij,ocij->nohw", windows(image, 3, 2, 1), kernel)
CASES = {
    "-a * b + 2 / (1 + a * a) - v": -a * b + 2 / (1 + a * a) - v,
    "i % 4": np.fmod(i, 4),
    "i // 4": i // 4,
    "a @ v": a @ v,
    "R.where(a < b, a, 0)": np.where(a < b, a, 0),
    "R.masked_fill(a, a >= b, 7)": np.where(a >= b, 7, a),
    "R.subtract(x2=a, x1=R.const([1, 2, 3, 4, 5, 6], 'float32'))": np.arange(1, 7, dtype="float32") - a,
    "a.astype('float16')": a.astype("float16"),
    "R.clip(a, -0.5, max=0.25)": a.clip(-0.5, 0.25),
    "R.ewise_fma(a, b, a)": a * b + a,
    "R.tan(a / 4)": np.tan(a / 4),
    "R.isinf(a / R.floor(b))": np.floor(b) == 0,
    "R.isfinite(R.log(a))": a > 0,
    "R.linear(a, b, u)": a @ b.T + u,
    "R.outer(u, v)": np.outer(u, v),
    "R.matmul(R.astype(i * 9, 'int8'), R.ones((6,), 'int8'), out_dtype='int32')": (i * 9)
    .astype("int8")
    .sum(1, "int32"),
    "R.sum(t)": t.sum(),
    "R.max(t, 1, True)": t.max(1, keepdims=True),
    "R.variance(t, axis=[0, -1])": t.var((0, 2)),
    "R.std(t, keepdims=True)": t.std(keepdims=True),
    "R.argmax(i, axis=1)": i.argmax(1),
    "R.argmin(R.sqrt(a), axis=0)": (a < 0).argmax(0) * (a < 0).any(0) + a.argmin(0) * (a >= 0).all(0),
    "R.argmin(t, keepdims=True)": t.argmin(keepdims=True),
    "R.cumsum(i, dtype='float32')": i.cumsum(dtype="float32"),
    "R.reshape(t, (0, -1))": t.reshape(2, 12),
    "R.reshape(R.zeros((2, 0), 'int8'), R.shape([0, 7]))": np.zeros((0, 7), "int8"),
    "R.reshape(b, R.shape_of(R.permute_dims(a)))": b.reshape(6, 4),
    "R.flatten(t)": t.ravel(),
    "R.expand_dims(a, [0, -1])": a[None, :, :, None],
    "R.squeeze(R.expand_dims(a, [0, 2]), 2)": a[None],
    "R.broadcast_to(v, (3, 6))": np.tile(v, (3, 1)),
    "R.strided_slice(a, [1], [-1], [-10], [-2])": a[:, ::-2],
    "R.flip(t, 1)": t[:, ::-1],
    "R.split(a, 4, axis=1)[2]": a[:, 4:],
    "R.split(a, [1, 3], -1)[1]": a[:, 1:3],
    "R.concat([a, v], axis=None)": np.concatenate([a, v], axis=None),
    "R.stack((a, b), axis=-1)": np.stack([a, b], -1),
    "R.repeat(a, 2)": a.repeat(2),
    "R.tile(a, [2, 1, 3])": np.tile(a, (2, 1, 3)),
    "R.take(v, i, mode='clip')": v.take(i, mode="clip"),
    "R.take(a, i, axis=1, mode='wrap')": a.take(i, 1, mode="wrap"),
    "R.triu(a, -1)": np.triu(a, -1),
    "R.full((2,), R.const(3, 'int8'))": np.full(2, 3, "int8"),
    "R.full_like(u, R.max(i))": np.full_like(u, i.max()),
    "R.ones_like(i)": np.ones_like(i),
    "R.arange(10, 1, -4)": np.arange(10, 1, -4),
    "R.arange(0.5, 2.0, 0.25)": np.arange(0.5, 2, 0.25, "float32"),
    "R.nn.leakyrelu(a, 0.2)": np.where(a > 0, a, 0.2 * a),
    "R.nn.relu6(a * 9)": (a * 9).clip(0, 6),
    "R.nn.softplus(a, beta=2.0, threshold=1.0)": np.where(2 * a > 1, a, np.log1p(np.exp(2 * a)) / 2),
    "R.nn.batch_flatten(t)": t.reshape(2, 12),
    "R.nn.pad(a, [1, 2, 0, 3], pad_value=1.5)": np.pad(a, [(1, 2), (0, 3)], constant_values=1.5),
    "R.nn.layer_norm(a, v, v, -1)": standardized(a, 1) * v + v,
    "R.nn.batch_norm(image, u, u, u, u * u, 1, training=False)[0]": (
        (image - channel) / np.sqrt(channel**2 + 1e-5) * channel + channel
    ),
    "R.nn.group_norm(image, u, u, 2, 1, [2, 3])": (
        standardized(image.reshape(2, 2, -1), 2).reshape(image.shape) * channel + channel
    ),
    "R.nn.conv2d(image, kernel, strides=2, padding=(1, 1))": convolved,
    "R.nn.conv2d(R.permute_dims(image, [0, 2, 3, 1]), R.permute_dims(kernel, [2, 3, 1, 0]), 2, 1, "
    "data_layout='NHWC', kernel_layout='HWIO')": convolved.transpose(0, 2, 3, 1),
    "R.nn.max_pool2d(image, 3, 2, 1)": windows(image, 3, 2, 1, -np.inf).max((4, 5)),
    "R.nn.avg_pool2d(image, 3, 2, 1)": np.nanmean(windows(image, 3, 2, 1, np.nan), (4, 5)),
    "R.nn.adaptive_avg_pool2d(image, 2)": windows(image, 3, 3).mean((4, 5)),
    "relax.op.nn.relu(tvm.relax.op.add(a, b))": np.maximum(a + b, 0),
    "R.einsum((t, a), 'abi,ij->bja')": np.einsum("abi,ij->bja", t, a),
    "R.topk(a, 2, largest=False)[1]": np.argsort(a)[:, :2].astype("int32"),
    "R.topk(image, 0, 2, 'values')": -np.sort(-image, 2),
    "R.sort(R.flatten(t))": np.sort(t, None),
    "R.argsort(R.flatten(i), descending=True, dtype='int64')": np.argsort(-i.ravel(), kind="stable"),
    "R.scatter_elements(R.zeros_like(a), R.argsort(b), a, 1, 'add')": np.take_along_axis(a, b.argsort().argsort(), 1),
    "R.scatter_nd(a, R.const([[2], [0], [1], [2]]), b)": np.stack([b[1], b[2], b[3], a[3]]),
    "R.slice_scatter(a, R.strided_slice(b, [1], [0], [2]), 1, 6, 3, 1)": np.c_[
        a[:, 0], b[:, 0], a[:, 2:4], b[:, 1], a[:, 5]
    ],
    "R.slice_scatter(a, R.strided_slice(b, [0], [0], [2]), 1, 3, 1)": np.r_[a[:1], b[:2], a[3:]],
    "R.one_hot(R.argmax(a, 1), 2.0, -1.0, 6)": np.eye(6, dtype="float32")[a.argmax(1)] * 3 - 1,
    "R.cumprod(a, 1)": a.cumprod(1),
    "R.right_shift(R.left_shift(i, 3), 5)": i << 3 >> 5,
    "R.trunc(a * 3) + R.log_add_exp(a, b) + R.eye(4, 6, 1)": np.trunc(a * 3)
    + np.logaddexp(a, b)
    + np.eye(4, 6, 1, "float32"),
    "R.dequantize(R.quantize(a, v * v, R.const(3, 'int8')), v * v, R.const(3, 'int8'))": (
        np.rint(a / (v * v)).clip(-131, 124) * (v * v)
    ),
    "R.nn.pad(a, [5, 2, 0, 3], 'reflect')": np.pad(a, [(5, 2), (0, 3)], "reflect"),
    "R.nn.pad(a, [1, 2, 7, 3], 'circular')": np.pad(a, [(1, 2), (7, 3)], "wrap"),
    "R.nn.instance_norm(image, u, u, 1, [2, 3])": standardized(image, (2, 3)) * channel + channel,
    "R.nn.batch_norm(image, u, u, u, u * u, 1)[0]": standardized(image, (0, 2, 3)) * channel + channel,
    "R.nn.batch_norm(image, u, u, u, u * u, 1)[2]": 0.9 * u * u + 0.1 * image.var((0, 2, 3)),
    "R.nn.pixel_shuffle(image, 2)": image.reshape(2, 2, 2, 6, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 12, 12),
    "R.nn.adaptive_avg_pool2d(image, [4, 6])": np.stack([image[:, :, at : at + 2].mean(2) for at in (0, 1, 3, 4)], 2),
    "R.nn.conv2d_transpose(image, R.permute_dims(kernel, [1, 0, 2, 3]), 3)": (
        np.einsum("nchw,ocij->nohiwj", image, kernel).reshape(2, 3, 18, 18)
    ),
    "R.image.resize2d(image, (12, 4), None, 'NCHW', 'nearest_neighbor', 'asymmetric')": (
        image[:, :, [0, 0, 1, 2, 2, 2, 3, 4, 4, 4, 5, 5]][..., [0, 2, 3, 4]]  # halves go to even, as in TVM 0.27
    ),
    "R.image.resize2d(image, (3, 2))": image.reshape(2, 4, 3, 2, 6).mean(3)[..., 1::3],
    "R.nn.attention(q, k, k)": attention(),
    "R.nn.attention(q, k, k, v, T.float32(0.3))": attention(0.3, v),
    "R.nn.attention(q, k, k, causal_mask='TopLeft')": attention(visible=0),
    "R.nn.attention(q, k, k, causal_mask='BottomRight')": attention(visible=3),
}


@pytest.mark.parametrize("call", CASES)
def test_operator(call):
    (result,) = run(function(f"return {call}", **ARRAYS), list(ARRAYS.values()))
    assert_close(result, CASES[call])
