"""Each rank's memory for GPT-2's weights on four MPI ranks, against its own share of them. Linux only.

A rank's figure is its peak resident memory over building and one run, less that of a GPT-2 with as many layers and
next to no weights. So it counts mapped pages of the checkpoint, packed copies and whatever the allocator keeps.
"""

import re
import tempfile
from pathlib import Path

import numpy as np

import axiscope

REQUEST = {
    "program": {"hub": "openai-community/gpt2"},
    "dims": {"batch": 1, "seq": 12},
    "mesh": {"tp": 4},
    "shard": {"*.c_attn.weight": "S[1]", "*.c_fc.weight": "S[1]", "*wte.weight": "S[0]"},
    "engine": "mpi",
}
EMPTY = {"model_type": "gpt2", "n_embd": 12, "n_layer": 12, "n_head": 12, "vocab_size": 16, "n_positions": 16}


def peaks(request):
    with axiscope.plan(request).build() as run:
        run({"input_ids": np.arange(12)[np.newaxis]})
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in run.processes]
    return np.array([int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 for status in statuses])


def main():
    planned = axiscope.plan(REQUEST)
    shares = np.array([device["weight_bytes"] for device in planned.to_json()["per_device"]])
    empty = peaks(REQUEST | {"program": {"config": EMPTY}})
    print(f"A rank's share is {shares.max() / 1e6:.0f} MB. With no weights it takes {empty.max() / 1e6:.0f} MB.")
    with tempfile.TemporaryDirectory() as folder:
        planned.write_shards(folder)
        for name, change in {
            "load_sharded_params, from the checkpoint": {},
            "load_sharded_params, from per-worker files": {"program": REQUEST["program"] | {"shards": folder}},
            "load_param_on_worker0": {"loader": "load_param_on_worker0"},
        }.items():
            ratios = (peaks(REQUEST | change) - empty) / shares
            print(f"{name}: {', '.join(f'{ratio:.2f}×' for ratio in ratios)}")


if __name__ == "__main__":
    main()
