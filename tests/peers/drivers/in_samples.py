"""PyTorch's own samples of its ops, exported, read, and evaluated by the reference. Writes what became of each op."""

import json
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import axiscope
from axiscope.ops.reference import evaluate_graph

SAMPLES = 8
# Their results are random, or whatever was in memory.
UNSETTLED = ("empty", "dropout", "rrelu", "resize")
TIES_UNSETTLED = ("topk", "kthvalue", "sort", "argsort")


class Sample(torch.nn.Module):
    def __init__(self, op, sample):
        super().__init__()
        self.op, (self.leaves, self.tree) = op, tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = tuple(leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        first, others, keywords = tree_unflatten(leaves, self.tree)
        return self.op(first, *others, **keywords)


def as_array(tensor):
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).detach().numpy()


def outcome(op, sample, path):
    module = Sample(op, sample)
    inputs = tuple(tensor.clone() for tensor in module.tensors)
    try:
        wanted = [as_array(each) for each in tree_leaves(module(*(x.clone() for x in inputs))) if torch.is_tensor(each)]
        source = axiscope.from_torch(module, inputs, path=path)
    except Exception:
        return "not exported", ""
    try:
        plan = axiscope.plan({"program": source})
    except axiscope.AxiscopeError as error:
        return "refused", error.message
    if warned := [note.message for note in plan.program.diagnostics if note.severity == "warning"]:
        return "unknown", warned[0]
    graph = plan.program.graph
    arrays = dict(zip(graph.with_role("input"), map(as_array, inputs), strict=True))
    results = evaluate_graph(graph, arrays | {node: read() for node, read in plan.program.stored.items()})
    for got, want in zip(results, wanted, strict=True):
        scale = np.abs(np.nan_to_num(want.astype("float64"), posinf=0, neginf=0)).max(initial=1)
        if (got.shape, got.dtype) != (want.shape, want.dtype) or not np.allclose(got, want, 1e-4, 2e-5 * scale, True):
            return "wrong", f"{sample.summary()}"[:400]
    return "right", ""


def main(folder, *only):
    warnings.simplefilter("ignore")
    found = {}
    for op in op_db:
        if (only and op.full_name not in only) or any(word in op.name for word in UNSETTLED):
            continue
        counts, details = Counter(), {}
        dtypes = (torch.float32, torch.int64)[: 1 if op.name in TIES_UNSETTLED else 2]
        for dtype in (each for each in dtypes if op.supports_dtype(each, "cpu")):
            torch.manual_seed(0)
            samples = list(op.sample_inputs("cpu", dtype))
            for sample in random.Random(0).sample(
                samples, min(len(samples), SAMPLES if dtype.is_floating_point else 2)
            ):
                if not counts["right"] and (counts["unknown"] or counts["not exported"] > 1):
                    break
                try:
                    kind, detail = outcome(op, sample, Path(folder, "sample.pt2"))
                except Exception as error:
                    kind, detail = "crashed", f"{error!r} {sample.summary()}"[:400]
                counts[kind] += 1
                details.setdefault(kind, detail)
        found[op.full_name] = {"counts": counts, "details": details}
        Path(folder, "outcomes.json").write_text(json.dumps(found))


main(*sys.argv[1:])
