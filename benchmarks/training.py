"""A training step of SmolLM2-135M in float32, against PyTorch: python benchmarks/training.py --torch PYTHON

PYTHON is an interpreter that has torch and transformers. It takes eager steps with the fused AdamW, on as many threads.
Both sides start from the same checkpoint and see the same tokens, so their first losses must agree.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

import numpy as np
from timing import PAUSE_SECONDS

import axiscope
from axiscope.system.machine import available_cores

MODEL, VOCABULARY, BATCH, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 49152, 4, 128
LEARNING_RATE, CHECKED_STEPS, LEAST_RATIO = 1e-4, 3, 1.2
# It takes a step for each line of tokens, and times itself.
PYTORCH = """
import json, sys, time
import torch, transformers
name, threads, rate = sys.argv[1:]
torch.set_num_threads(int(threads))
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).train()
optimizer = torch.optim.AdamW(model.parameters(), float(rate), fused=True)
print(torch.__version__, flush=True)
for line in sys.stdin:
    ids, start = torch.tensor(json.loads(line)), time.perf_counter()
    loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(loss.item(), time.perf_counter() - start, flush=True)
"""


def answer(peer):
    return peer.stdout.readline().split() or sys.exit("PyTorch's process has ended.")


def steps(run, peer, count, random):
    """For each batch, the loss and the seconds of Axiscope and then of PyTorch."""
    for ids in random.integers(0, VOCABULARY, (count, BATCH, TOKENS)):
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        (loss,) = run({"input_ids": ids})
        ours = float(loss), time.perf_counter() - start
        time.sleep(PAUSE_SECONDS)
        print(json.dumps(ids.tolist()), file=peer.stdin, flush=True)
        yield ours, tuple(map(float, answer(peer)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", metavar="PYTHON", required=True)
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--rounds", type=int, default=11)
    options, random = parser.parse_args(), np.random.default_rng(0)
    request = {"program": {"hub": MODEL}, "dims": {"batch": BATCH, "seq": TOKENS}, "dtype": "float32"}
    plan = axiscope.plan(request | {"workload": {"kind": "train", "learning_rate": LEARNING_RATE}})
    command = [options.torch, "-c", PYTORCH, MODEL, str(options.threads), str(LEARNING_RATE)]
    with (
        plan.build(options.threads) as run,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        print(f"{options.threads} threads; PyTorch {answer(peer)[0]}")
        for (ours, _), (theirs, _) in steps(run, peer, CHECKED_STEPS, random):
            print(f"Loss {ours:.5f}, and {theirs:.5f} in PyTorch", flush=True)
            np.testing.assert_allclose(ours, theirs, rtol=1e-4)
        times = [(ours[1], theirs[1]) for ours, theirs in steps(run, peer, options.rounds, random)]
    for title, summary in (("Best", min), ("Median", statistics.median)):
        ours, theirs = map(summary, zip(*times, strict=True))
        print(f"{title} step: PyTorch {theirs:.2f} s, Axiscope {ours:.2f} s ({theirs / ours:.2f}× the speed)")
    if theirs / ours < LEAST_RATIO:
        sys.exit(f"Missed: {LEAST_RATIO}× the speed.")


if __name__ == "__main__":
    main()
