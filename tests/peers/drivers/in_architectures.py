"""Each architecture goes through `from_torch`, and runs forward and backward on two devices. Writes the errors."""

import json
import random
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from architectures import ARCHITECTURES, build
from torch.utils._pytree import tree_leaves

import axiscope


def layouts(module, inputs):
    """The batch in halves, and a third of the matrices along a random axis."""
    chooser = random.Random(0)
    matrices = [name for name, weight in module.named_parameters() if weight.grad is not None and weight.ndim > 1]
    return {
        "batch": {next(iter(inputs)): "S[0]"},
        "weights": {name: f"S[{chooser.randrange(2)}]" for name in chooser.sample(matrices, -(-len(matrices) // 3))},
    }


def errors(program, rules, module, inputs, outputs):
    request = {"program": program, "mesh": {"d": 2}, "shard": rules}
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    with axiscope.plan(request).build() as run:
        pairs = zip(run(arrays), outputs, strict=True)
        forward = max(np.abs(got - want).max() / np.abs(want).max() for got, want in pairs)
    plan = axiscope.plan(request | {"workload": {"kind": "train", "optimizer": "none"}})
    with plan.build() as run:
        got = dict(zip(plan.to_json()["outputs"], run(arrays), strict=True))
    wanted = {
        f"{name}.grad": weight.grad.numpy() for name, weight in module.named_parameters() if weight.grad is not None
    }
    assert got.keys() == {"loss", *wanted}, got.keys() ^ wanted.keys()
    # Some gradients are zero but for rounding, such as that of the keys' bias.
    floor = 1e-3 * max(np.abs(want).max() for want in wanted.values())
    backward = max(np.abs(got[name] - want).max() / max(np.abs(want).max(), floor) for name, want in wanted.items())
    return {"forward": float(forward), "backward": float(backward)}


def main(folder, *only):
    warnings.simplefilter("ignore")
    found = {}
    for name in only or ARCHITECTURES:
        module, inputs = build(name)
        outputs = [leaf for leaf in tree_leaves(module(**inputs)) if torch.is_tensor(leaf)]
        outputs[0].square().mean().backward()
        outputs = [output.detach().numpy() for output in outputs]
        rules = layouts(module, inputs)
        cases = {"exported": (axiscope.from_torch(module, inputs), rules["weights"])}
        if name != "gpt2":  # PyTorch cannot decompose it
            decomposed = Path(folder, f"{name}.pt2")
            torch.export.save(torch.export.export(module, (), inputs).run_decompositions(), decomposed)
            cases["decomposed"] = {"path": str(decomposed)}, rules["batch"]
        for form, case in cases.items():
            try:
                found[f"{name} {form}"] = errors(*case, module, inputs, outputs)
            except Exception as error:
                found[f"{name} {form}"] = {"failure": repr(error)[:1000]}
            Path(folder, "errors.json").write_text(json.dumps(found))


main(*sys.argv[1:])
