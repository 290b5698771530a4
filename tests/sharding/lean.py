"""Runs a small script on a mesh, to set it beside NumPy."""

import numpy as np

from programs import plan, script


def arrays_of(dtype="float32", **shapes):
    numbers = np.random.default_rng(0)
    return {name: numbers.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}


def run(body, arrays, mesh, shard, **fields):
    """The plan's document, and its first output. All the arrays have one type."""
    source = script(body, **{name: array.shape for name, array in arrays.items()})
    (dtype,) = {array.dtype.name for array in arrays.values()}
    head, _, rest = source.partition("):\n")
    planned = plan(f"{head.replace('float32', dtype)}):\n{rest}", mesh, shard, **fields)
    with planned.build() as running:
        return planned.to_json(), running(arrays)[0]


def sent(shown):
    """Each collective's kind, what it carries, and its bytes."""
    moves = shown["collectives"]
    return [
        (move["kind"], move["part"]["name"] if "part" in move else move["tensor"], move["sent_bytes"]) for move in moves
    ]
