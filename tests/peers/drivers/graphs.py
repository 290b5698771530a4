"""Runs a graph as a user's model would: with whole-tensor code, calling the export wherever it has a constraint."""

import json
import runpy
from types import SimpleNamespace

import numpy as np


def load(folder):
    export = SimpleNamespace(**runpy.run_path(str(folder / "exported.py")))
    return export, json.loads((folder / "graph.json").read_text()), dict(np.load(folder / "given.npz"))


def run(nodes, values, export, ops, constrain=None):
    """The last node's value."""
    values, constrain = dict(values), constrain or export.constrain
    for node in nodes:
        if "operands" in node:
            name, operands = node["name"], [values[operand] for operand in node["operands"]]
            for position in export.find(export.OPERANDS, name, {}):
                operands[position] = constrain(name, operands[position], position)
            values[name] = ops[node["op"]](*operands, **node["attributes"])
            if export.find(export.ACTIVATIONS, name, None) is not None:
                values[name] = constrain(name, values[name])
    return values[nodes[-1]["name"]]


def operations(xp, constant, **own):
    """For jax.numpy or torch. `constant(array, like)` makes an array that every device has."""

    def strided_slice(x, axes, begin, end, strides):
        cuts = dict(zip(axes, map(slice, begin, end, strides), strict=True))
        return x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))]

    def norm(x, gain, shift=None, *, axes, epsilon):
        x = x if shift is None else x - x.mean(-1)[..., None]
        scaled = x / xp.sqrt((x * x).mean(-1)[..., None] + epsilon) * gain
        return scaled if shift is None else scaled + shift

    def rotary(x, cos, sin, function):
        low, high, cos, sin = x[..., : cos.shape[1]], x[..., cos.shape[1] :], cos[:, None], sin[:, None]
        return xp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    def repeated(x, heads):
        batch, seq, groups, size = x.shape
        return xp.broadcast_to(x[:, :, :, None], (batch, seq, groups, heads // groups, size)).reshape(
            batch, seq, -1, size
        )

    def scores(query, key, function):
        key = repeated(key, query.shape[2])
        return (query[:, :, None] * key[:, None]).sum(-1).swapaxes(1, 3).swapaxes(2, 3) * query.shape[3] ** -0.5

    def mask(x, function):
        return x + constant(np.triu(np.full(x.shape[2:], -np.inf, "float32"), 1), x)

    def context(weights, value, function):
        value = repeated(value, weights.shape[1]).swapaxes(1, 2)
        return (weights[..., None] * value[:, :, None]).sum(3).swapaxes(1, 2)

    return {
        "matmul": xp.matmul,
        "add": xp.add,
        "multiply": xp.multiply,
        "annotate_sharding": lambda x: x,
        "reshape": lambda x, shape: x.reshape(shape),
        "strided_slice": strided_slice,
        "nn.rms_norm": norm,
        "nn.layer_norm": norm,
        "nn.relu": lambda x: xp.clip(x, 0, None),
        "nn.silu": lambda x: x / (1 + xp.exp(-x)),
        "nn.gelu_tanh": lambda x: x / 2 * (1 + xp.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
        "rotary": rotary,
        "attention_scores": scores,
        "causal_mask": mask,
        "attention_context": context,
        "nn.softmax": own["softmax"],
        "permute_dims": own["permute"],
        "take": own["take"],
    }


def attend_locally(xp, softmax, x, w_qkv, w_out):
    """One device's term of the example `fused_qkv`, for the heads of 32 that it holds. `w_qkv` is q, k, v, padding."""
    heads = int((w_out != 0).any(1).sum()) // 32
    qkv = (x[0] @ w_qkv[:, : 3 * heads * 32]).reshape(-1, 3, heads, 32)
    query, key, value = (qkv[:, part].swapaxes(0, 1) for part in range(3))
    mixed = softmax(query @ key.swapaxes(1, 2) / 32**0.5, -1) @ value
    return (mixed.swapaxes(0, 1).reshape(-1, heads * 32) @ w_out[: heads * 32])[None]
