"""The tuner against TVM's MetaSchedule: python benchmarks/tuning.py [--tvm PYTHON]

PYTHON is an interpreter with apache-tvm, xgboost, cloudpickle, psutil and tornado. It runs `tuning_peer.py`.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import race

import axiscope
from axiscope.targets.space import DesignSpace
from axiscope.tuning.evolution import SAMPLE, Evolution
from axiscope.tuning.funnel import Funnel

SAMPLES, TRIALS = 200, 64


def matmul(size, dtype):
    tensor = f'R.Tensor(({size}, {size}), "{dtype}")'
    return {"program": {"source": f"@R.function\ndef main(x: {tensor}, w: {tensor}):\n    return R.matmul(x, w)"}}


def candidate_seconds():
    """For each stage, its time for one sampled tensor-core candidate, and the share of them that it refuses."""
    launch = axiscope.plan(matmul(1024, "float16") | {"devices": {"*": "cuda"}}).builder().executable().launches[-1]
    knobs, schedule, checks = launch.site.target.backend.design_space(launch.workload)
    funnel = Funnel([SAMPLE, *(check.name for check in checks)])
    search = Evolution(DesignSpace(knobs, schedule, checks), funnel, seed=0)
    while funnel.stages[SAMPLE].candidates < SAMPLES:
        search.candidate(search.sample())
    return {stage["name"]: (stage["seconds"] / SAMPLES, stage["refused"] / SAMPLES) for stage in funnel.to_json()}


def search():
    """The seconds of a whole search, and the GFLOP/s of a call before and after it."""
    request, inputs = matmul(512, "float32"), dict.fromkeys("xw", np.ones((512, 512), "float32"))
    start = time.perf_counter()
    axiscope.tune(request, TRIALS)
    seconds = time.perf_counter() - start
    untuned, tuned = (
        axiscope.plan(request | {"strategies": {"matmul": {"llvm": name}}}).build() for name in ("tiled", "tuned")
    )
    return seconds, *(
        2e-9 * 512**3 / each for each in race({1: lambda: untuned(inputs), 2: lambda: tuned(inputs)}).values()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tvm", metavar="PYTHON")
    peer = parser.parse_args().tvm
    with tempfile.TemporaryDirectory() as os.environ["AXISCOPE_DATA_DIR"]:
        stages, (seconds, before, after) = candidate_seconds(), search()
    for name, (each, refused) in stages.items():
        print(f"{name}: {1000 * each:.2f} ms a candidate, {refused:.0%} refused")
    print(f"{TRIALS} trials: {seconds:.1f} s, from {before:.0f} to {after:.0f} GFLOP/s", flush=True)
    if peer:
        command = [peer, str(Path(__file__).with_name("tuning_peer.py")), str(SAMPLES), str(TRIALS)]
        figures = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1])
        ours = stages[SAMPLE][0] + stages["VerifyGPUCode"][0]
        print(f"TVM: {1000 * figures['candidate']:.1f} ms a candidate ({figures['candidate'] / ours:.0f}× ours)")
        print(
            f"TVM: {figures['search']:.1f} s ({figures['search'] / seconds:.1f}× ours), {figures['gflops']:.0f} GFLOP/s"
        )


if __name__ == "__main__":
    main()
