"""Predicted against measured time on this CPU: python benchmarks/prediction.py [--calibrated]

It calibrates `host` in a data folder of its own, unless `--calibrated` says to use the stored profile.
A calibration keeps each probe's best round, since other programs only add time. So the target is on the best burst.
"""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial

import numpy as np
from timing import race

import axiscope

TARGET, ROUNDS = 0.2, 11
MINILM = {"hub": "Xenova/all-MiniLM-L6-v2", "file": "onnx/model.onnx"}
SMOLLM2 = {"hub": "HuggingFaceTB/SmolLM2-135M-Instruct"}
CASES = {
    "MiniLM 1×128": {"program": MINILM, "dims": {"batch_size": 1, "sequence_length": 128}},
    "MiniLM 8×128": {"program": MINILM, "dims": {"batch_size": 8, "sequence_length": 128}},
    "SmolLM2 1×1": {"program": SMOLLM2, "dims": {"batch": 1, "seq": 1}},
    "SmolLM2 1×128": {"program": SMOLLM2, "dims": {"batch": 1, "seq": 128}},
    "SmolLM2 1×128, float32": {"program": SMOLLM2, "dims": {"batch": 1, "seq": 128}, "dtype": "float32"},
}


def prepared(request, stack):
    """The predicted time, and a function that runs the plan."""
    plan = axiscope.plan(request | {"hardware": "host"})
    document = plan.to_json()
    tensors = {name: document["tensors"][name] for name in document["inputs"]}
    inputs = {name: np.ones(tensor["shape"], tensor["dtype"]) for name, tensor in tensors.items()}
    return document["totals"]["seconds"], partial(stack.enter_context(plan.build()), inputs)


def missed_cases():
    with ExitStack() as stack:
        cases = {title: prepared(request, stack) for title, request in CASES.items()}
        rounds = [race({title: run for title, (_, run) in cases.items()}, 1, 0.5) for _ in range(ROUNDS)]
    for title, (predicted, _) in cases.items():
        best, usual = np.percentile([each[title] for each in rounds], (0, 50))
        print(
            f"{title}: predicted {1000 * predicted:.1f} ms; best burst {1000 * best:.1f} ms "
            f"({predicted / best - 1:+.0%}), median {1000 * usual:.1f} ms ({predicted / usual - 1:+.0%})"
        )
        if abs(predicted / best - 1) > TARGET:
            yield title


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrated", action="store_true")
    with tempfile.TemporaryDirectory() as folder:
        if not parser.parse_args().calibrated:
            os.environ["AXISCOPE_DATA_DIR"] = folder
            report = axiscope.calibrate(target="llvm")
            errors = (f"{each['table']} {each['held_out'][0]:.0%}" for each in report["profiles"][0]["errors"])
            print(f"{report['measured_on']}; median held-out errors: {', '.join(errors)}")
        missed = list(missed_cases())
    print(f"Beyond {TARGET:.0%}: {'; '.join(missed)}" if missed else f"All are within {TARGET:.0%}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
