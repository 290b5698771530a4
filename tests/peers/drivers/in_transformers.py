"""Loads each checkpoint of a folder on four ranks under its exported `TP_PLAN`, and saves what it holds and gives."""

import json
import sys
from pathlib import Path

import graphs
import numpy as np
import ranks
import torch
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig


def main(rank):
    for folder in sorted(Path(sys.argv[1]).iterdir()):
        export, _, given = graphs.load(folder)
        config = DistributedConfig(tp_size=4, tp_plan=export.TP_PLAN)
        model = AutoModelForCausalLM.from_pretrained(folder, distributed_config=config, dtype=torch.float32)
        with torch.profiler.profile() as profile:  # CommDebugMode loses track of these modules
            saved = {"result": model(torch.tensor(given["input_ids"])).logits.numpy()}
        for name, weight in model.named_parameters():
            saved[f"place {name} {rank}"] = (weight.to_local() if isinstance(weight, DTensor) else weight).detach()
        np.savez(folder / f"saved{rank}.npz", **saved)
        calls = {event.key: event.count for event in profile.key_averages() if event.key.startswith("gloo:")}
        if rank == 0:
            (folder / "collectives.json").write_text(json.dumps(ranks.counted(calls)))


if __name__ == "__main__":
    ranks.launch(4, main)
