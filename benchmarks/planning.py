"""Planning time against TVM, and how it grows: python benchmarks/planning.py [--tvm PYTHON]

PYTHON is an interpreter that has apache-tvm 0.27 and apache-tvm-ffi 0.1.14.post0.
Every figure is taken in a new process, so nothing is cached. Imports are not timed.
"""

import argparse
import statistics
import subprocess
import sys

from decoder import decoder

AXISCOPE = """
import sys, time, axiscope
source = sys.stdin.read()
start = time.perf_counter()
plan = axiscope.plan({"program": {"source": source}}).to_json()
print(time.perf_counter() - start, len(plan["collectives"]))
"""
TVM = """
import sys, time, tvm
from tvm import relax
source, passes = sys.stdin.read(), relax.distributed.transform
start = time.perf_counter()
module = tvm.script.from_source(source)
for step in (relax.transform.LegalizeOps, passes.PropagateSharding, passes.LowerGlobalViewToLocalView,
             passes.LegalizeRedistribute, passes.LowerDistIR):
    module = step()(module)
print(time.perf_counter() - start, module.script().count("R.ccl.allreduce"))
"""


def measure(python, code, source, rounds):
    runs = [
        subprocess.run([python, "-c", code], input=source, stdout=subprocess.PIPE, text=True, check=True).stdout.split()
        for _ in range(rounds)
    ]
    return statistics.median(float(seconds) for seconds, _ in runs), int(runs[0][1])


def show(label, source, rounds=5):
    seconds, collectives = measure(sys.executable, AXISCOPE, source, rounds)
    print(f"{label}: {seconds:.2f} s, {collectives} all-reduces", flush=True)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tvm", metavar="PYTHON")
    options = parser.parse_args()
    source = decoder(80)
    ours = show("Axiscope", source)
    if options.tvm:
        theirs, collectives = measure(options.tvm, TVM, source, 1)
        print(f"TVM: {theirs:.2f} s, {collectives} all-reduces ({theirs / ours:.0f}× as long)", flush=True)
    for depth in (200, 400, 800):
        show(f"{depth} layers", decoder(depth), 3)
    for devices in (4, 64, 1024):
        show(f"80 layers of 1,024 heads on {devices} devices", decoder(80, devices, 1024), 3)
