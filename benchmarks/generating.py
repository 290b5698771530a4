"""Generating with SmolLM2-135M in float32: python benchmarks/generating.py --torch PYTHON

It is timed against transformers' `generate` on as many threads, and against the limit that memory sets: a token
cannot be made before all the weights have been read. PYTHON is an interpreter that has torch and transformers.
The three take turns, and the two sides must make the same tokens.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits
from timing import PAUSE_SECONDS

import axiscope
from axiscope.system.machine import available_cores

MODEL, VOCABULARY = "HuggingFaceTB/SmolLM2-135M-Instruct", 49152
LEAST_RATIO, LEAST_SHARE = 2, 0.8
SWEEPS = 16  # over the memory, in one round
# It continues each line of tokens, and times itself.
TRANSFORMERS = """
import json, sys, time
import torch, transformers
name, threads, count = sys.argv[1], *map(int, sys.argv[2:])
torch.set_num_threads(threads)
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
model.generation_config.eos_token_id = None
print(json.dumps([transformers.__version__, torch.__version__]), flush=True)
for line in sys.stdin:
    ids, start = torch.tensor(json.loads(line)), time.perf_counter()
    made = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    print(json.dumps([made[:, ids.shape[1] :].tolist(), time.perf_counter() - start]), flush=True)
"""


def answer(peer):
    return json.loads(peer.stdout.readline() or sys.exit("The process of transformers has ended."))


def timed(function):
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def sweep_seconds(parts, pool):
    """One read of all the parts, a thread for each, by the faster of NumPy's maximum and OpenBLAS's dot product."""
    with threadpool_limits(1):
        readers = (np.max, lambda part: np.dot(part, part))
        sweeps = (
            lambda read=read: list(pool.map(lambda p: [read(p) for _ in range(SWEEPS)], parts)) for read in readers
        )
        return min(timed(sweep)[1] for sweep in sweeps) / SWEEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", metavar="PYTHON", required=True)
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--prompt", type=int, default=16, help="its tokens")
    parser.add_argument("--tokens", type=int, default=64, help="the new ones")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    threads, count = options.threads, options.tokens
    dims = {"batch": 1, "context": options.prompt + count}
    plan = axiscope.plan({"program": {"hub": MODEL}, "dims": dims, "dtype": "float32", "workload": "decode"})
    size = plan.to_json()["totals"]["weight_bytes"]
    parts = np.array_split(np.ones(size // 4, np.float32), threads)
    prompt = np.random.default_rng(0).integers(0, VOCABULARY, (1, options.prompt))
    command, rounds = [options.torch, "-c", TRANSFORMERS, MODEL, str(threads), str(count)], []
    with (
        plan.build(threads) as run,
        ThreadPoolExecutor(threads) as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        print("{} threads; transformers {} on PyTorch {}".format(threads, *answer(peer)), flush=True)
        for _ in range(1 + options.rounds):
            made, ours = timed(lambda: run.generate(prompt, count))
            sweep = sweep_seconds(parts, pool)
            print(json.dumps(prompt.tolist()), file=peer.stdin, flush=True)
            expected, theirs = answer(peer)
            np.testing.assert_array_equal(made, expected)
            rounds.append((ours / count, theirs / count, sweep))
    for title, summary in (("Best", min), ("Median", statistics.median)):
        ours, theirs, limit = map(summary, zip(*rounds[1:], strict=True))
        print(
            f"{title} round, for each new token with its share of the prompt: transformers {1000 * theirs:.1f} ms, "
            f"Axiscope {1000 * ours:.1f} ms ({theirs / ours:.2f}× the speed). Reading {size / 1e6:.0f} MB at "
            f"{size / limit / 1e9:.1f} GB/s takes {1000 * limit:.1f} ms ({limit / ours:.0%} of the limit)."
        )
    if theirs / ours < LEAST_RATIO or limit / ours < LEAST_SHARE:
        sys.exit(f"Missed: {LEAST_RATIO}× the speed, and {LEAST_SHARE:.0%} of the limit.")


if __name__ == "__main__":
    main()
