"""Takes a training step of each checkpoint of a folder under its exported `parallelize`, and saves what that gave."""

import contextlib
import importlib.util
import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import ranks
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import loss_parallel
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

RANKS = 4


class Collectives(TorchDispatchMode):
    """DTensor's collectives are functional ones, and those of `fully_shard` are not."""

    def __init__(self):
        super().__init__()
        self.calls = {"_c10d_functional": Counter(), "c10d": Counter()}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if function.namespace in self.calls and any(word in str(function) for word in ranks.KINDS):
            self.calls[function.namespace][function] += 1
        return function(*args, **(kwargs or {}))


def whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach()


def step(folder, rank, gather_logits):
    spec = importlib.util.spec_from_file_location("exported", folder / "exported.py")
    spec.loader.exec_module(export := importlib.util.module_from_spec(spec))
    _, shape, names = export.MESHES[0]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    mesh = init_device_mesh("cpu", tuple(shape), mesh_dim_names=tuple(names)) if gather_logits else None
    export.parallelize(model, mesh, gather_logits=gather_logits)
    foreach = "foreach=False" not in (folder / "exported.py").read_text()  # the default on a GPU
    optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)
    tp = dict(zip(names, shape, strict=True)).get("tp", 1)
    tokens = torch.tensor(np.load(folder / "tokens.npy")).chunk(RANKS // tp)[rank // tp]

    def loss():
        own = model(tokens, labels=tokens, use_cache=False).loss
        own.backward()
        return own

    def mean(own):
        torch.distributed.all_reduce(total := whole(own).clone())
        return total / RANKS

    with contextlib.nullcontext() if gather_logits else loss_parallel():
        with Collectives() as counted:
            first = loss()
            for weight in model.parameters():  # the optimizer finishes these sums, so they count
                if isinstance(weight, DTensor):
                    weight.grad.redistribute(placements=weight.placements)
        saved = {f"{name}.grad": whole(weight.grad).clone() for name, weight in model.named_parameters()}
        optimizer.step()
        saved |= {"loss": mean(first), "second loss": mean(loss())}
    if rank == 0:
        np.savez(folder / f"saved_{gather_logits}.npz", **saved)
        counts = [ranks.counted(calls) for calls in counted.calls.values()]
        (folder / f"collectives_{gather_logits}.json").write_text(json.dumps(counts))


@torch.enable_grad()
def main(rank):
    for folder in sorted(Path(sys.argv[1]).iterdir()):
        for gather_logits in (True, False):
            step(folder, rank, gather_logits)


if __name__ == "__main__":
    ranks.launch(RANKS, main)
