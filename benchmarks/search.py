"""Search against the presets, for Llama 3 8B and 70B on eight H100s: python benchmarks/search.py

Each search is the first of a new process, and its time has the import of SciPy. Times of plans are predicted.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import axiscope

LIMITS = {"llama_8b": (80e9, 16e9, 6e9), "llama_70b": (80e9, 40e9, 24e9)}
BATCHES = (1, 8, 32)


def totals(request):
    return axiscope.plan(request).to_json()["totals"]


def timed_search(request, limit):
    start = time.perf_counter()
    try:
        found = axiscope.search(request, limit, devices=8)
    except axiscope.AxiscopeError:
        found = None
    return found, time.perf_counter() - start


def compare(example, batch, pool):
    request = {"program": {"example": example}, "dims": {"batch": batch, "seq": 2048}, "hardware": "h100"}
    presets = axiscope.plan(request).to_json()["model"]["presets"]
    presets = {each["name"]: totals(request | {"mesh": each["mesh"], "shard": each["shard"]}) for each in presets}
    for limit in LIMITS[example]:
        fitting = [(each["seconds"], name) for name, each in presets.items() if each["peak_bytes"] <= limit]
        rival, name = min(fitting, default=(float("inf"), "none fits"))
        found, seconds = pool.submit(timed_search, request, limit).result()
        line = f"{example}, batch {batch}, {limit / 1e9:.0f} GB: {seconds:.1f} s; preset {name}"
        if found is None:
            print(f"{line}; nothing fits", flush=True)
            yield not fitting
            continue
        ours = totals(found)
        speed = f", {rival / ours['seconds']:.3f}× its speed" if fitting else ""
        print(
            f"{line}; {found['mesh']}, {len(found['shard'])} rules, {1e3 * ours['seconds']:.1f} ms{speed}", flush=True
        )
        yield ours["seconds"] <= rival * (1 + 1e-9) and ours["peak_bytes"] <= limit


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        verdicts = [verdict for example in LIMITS for batch in BATCHES for verdict in compare(example, batch, pool)]
    print(f"{sum(verdicts)} of {len(verdicts)} fit, and are no slower than the best preset that does")
    sys.exit(not all(verdicts))
