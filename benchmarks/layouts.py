"""Times the search over layouts against planning one of them, and sets its best beside layouts of experts.

    python benchmarks/layouts.py

Each search is a new process. The time of one layout is that of `axiscope.plan` and `to_json` for the best that was
found, in a new process too.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import axiscope

MOST_IN_ALL, MOST_TO_FIRST = 20, 3
SIZES_405B = {"hidden_size": 16384, "intermediate_size": 53248, "num_hidden_layers": 126, "num_attention_heads": 128}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
}
DEEPSEEK = {"model_type": "deepseek_v3"}  # transformers' defaults are DeepSeek-V3's sizes
# Each has a config, devices, a batch and a length, and then degrees that experts have used or would try.
CASES = {
    "Llama 3 70B on 64": (
        (LLAMA, 64, 256, 8192),
        [
            {"fsdp": 64},
            {"fsdp": 8, "tp": 8},
            {"fsdp": 16, "tp": 4},
            {"pp": 4, "dp": 2, "tp": 8},
            {"pp": 4, "dp": 4, "tp": 4},
        ],
    ),
    "DeepSeek-V3 on 2,048": (
        (DEEPSEEK, 2048, 15360, 4096),
        [{"pp": 16, "dp": 128, "ep": 64}, {"pp": 16, "dp": 64, "tp": 2, "ep": 64}],
    ),
    # The first of these is in Meta's paper "The Llama 3 Herd of Models".
    "Llama 3 405B on 8,192": ((LLAMA | SIZES_405B, 8192, 2048, 8192), [{"pp": 16, "dp": 64, "tp": 8}]),
}


def searched(request, devices):
    start, arrivals = time.perf_counter(), []

    def note(report):
        arrivals.extend([time.perf_counter() - start] * bool(report["layouts"]))

    rows = axiscope.layouts(request, devices, progress=note)
    return rows[0], arrivals[0], time.perf_counter() - start


def planning_seconds(request):
    start = time.perf_counter()
    axiscope.plan(request).to_json()
    return time.perf_counter() - start


def by_hand(request, degrees):
    """The seconds of a step of single sequences, with the least recomputation that fits, or else None."""
    each = request["dims"]["batch"] // degrees.get("dp", 1) // degrees.get("fsdp", 1)
    parallel = degrees | {"sequence": "tp" in degrees, "zero": 1}
    parallel |= {"schedule": "interleaved"} if "pp" in degrees and not each % degrees["pp"] else {}
    for recompute in ("none", "selective", "full"):
        workload = {"kind": "train", "microbatches": each, "recompute": recompute}
        prediction = axiscope.plan(request | {"parallel": parallel, "workload": workload}).prediction
        if prediction.peak_bytes <= prediction.room:
            return prediction.seconds
    return None


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    for name, ((config, devices, batch, seq), layouts) in CASES.items():
        request = {"program": {"config": config}, "dtype": "bfloat16", "workload": "train"}
        request["dims"] = {"batch": batch, "seq": seq}
        best, first, whole = apart(searched, request, devices)
        one, step = apart(planning_seconds, best["request"]), best["totals"]["seconds"]
        print(f"{name}: {best['request']['parallel']}, {best['request']['workload']}, {step:.2f} s a step")
        print(f"  One plan takes {one:.1f} s, and the search {whole:.1f} s: {whole / one:.1f}× (target {MOST_IN_ALL}×)")
        print(f"  The first row comes after {first:.1f} s: {first / one:.1f}× (target {MOST_TO_FIRST}×)")
        for degrees in layouts:
            seconds = by_hand(request, degrees)
            print(f"  {degrees}: {f'{seconds / step:.2f}× as long' if seconds else 'does not fit'}", flush=True)


if __name__ == "__main__":
    main()
