"""Runs each case of a folder on eight ranks. Each saves its shards, and one the result and the collectives."""

import json
import sys
from pathlib import Path

import graphs
import numpy as np
import ranks
import torch
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.debug import CommDebugMode


def everywhere(array, mesh):
    return DTensor.from_local(torch.as_tensor(array), mesh, [Replicate()] * mesh.ndim, run_check=False)


OPS = graphs.operations(
    torch,
    lambda array, like: everywhere(array, like.device_mesh),
    softmax=lambda x, axis: torch.softmax(x, axis),
    permute=lambda x, axes: x.permute(axes),
    take=lambda table, ids, axis: torch.nn.functional.embedding(ids, table),
)


def run_case(folder, rank):
    export, nodes, given = graphs.load(folder)
    names = [node["name"] for node in nodes if node["op"] == "parameter"]
    saved, placed = {}, {}
    for function in ("place", "place_reordered"):
        placing = getattr(export, function, export.place)
        placed[function] = {name: placing(name, torch.tensor(given[name])) for name in names}
        for name, tensor in placed[function].items():
            if tensor.device_mesh.get_coordinate() is not None:
                saved[f"{function} {name} {rank}"] = tensor.to_local().numpy()
    mesh, *later = export.meshes()
    if not later and mesh.get_coordinate() is not None:
        values = {name: everywhere(array, mesh) for name, array in given.items()} | placed["place"]
        try:
            with CommDebugMode() as mode:
                result = graphs.run(nodes, values, export, OPS)
            saved["result"], outcome = result.full_tensor().numpy(), ranks.counted(mode.get_comm_counts())
        except RuntimeError as error:
            outcome = {"refusal": str(error)}
        if rank == 0:
            (folder / "collectives.json").write_text(json.dumps(outcome))
        if folder.name == "nine_heads":
            shares = (tensor.to_local() for tensor in placed["place_reordered"].values())
            saved["local result"] = total = graphs.attend_locally(torch, torch.softmax, *shares)
            torch.distributed.all_reduce(total, group=mesh.get_group())
    np.savez(folder / f"saved{rank}.npz", **saved)


def main(rank):
    for case in sorted(Path(sys.argv[1]).iterdir()):
        run_case(case, rank)


if __name__ == "__main__":
    ranks.launch(8, main)
