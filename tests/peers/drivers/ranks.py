"""Starts ranks that talk by gloo over loopback. They are forked, so that PyTorch is imported once."""

import datetime
import os
import sys
import tempfile
from collections import Counter

import torch

KINDS = {"allreduce": "all_reduce", "all_reduce": "all_reduce", "all_gather": "all_gather", "allgather": "all_gather"}
KINDS |= {"reduce_scatter": "reduce_scatter", "alltoall": "all_to_all", "all_to_all": "all_to_all"}


def counted(calls):
    """Counts of PyTorch's collectives, by our names."""
    counts = Counter()
    for op, count in calls.items():
        counts[next((kind for word, kind in KINDS.items() if word in str(op)), str(op))] += count
    return counts


def _rank(rank, size, store, main):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    patience = datetime.timedelta(minutes=5)
    torch.distributed.init_process_group("gloo", f"file://{store}", patience, size, rank)
    with torch.no_grad():
        main(rank)
    torch.distributed.barrier()


def launch(size, main):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(_rank, (size, f"{folder}/store", main), size, start_method="fork")
