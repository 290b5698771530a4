"""Predicted against measured time on this CPU: python benchmarks/prediction.py [--calibrated]

It calibrates `host` in a data folder of its own, unless `--calibrated` says to use the stored profile.
"""

import argparse
import os
import sys
import tempfile

import numpy as np
from timing import race

import axiscope

TARGET = 0.2
MINILM = {"hub": "Xenova/all-MiniLM-L6-v2", "file": "onnx/model.onnx"}
SMOLLM2 = {"hub": "HuggingFaceTB/SmolLM2-135M-Instruct"}
CASES = {
    "MiniLM 1×128": {"program": MINILM, "dims": {"batch_size": 1, "sequence_length": 128}},
    "MiniLM 8×128": {"program": MINILM, "dims": {"batch_size": 8, "sequence_length": 128}},
    "SmolLM2 1×1": {"program": SMOLLM2, "dims": {"batch": 1, "seq": 1}},
    "SmolLM2 1×128": {"program": SMOLLM2, "dims": {"batch": 1, "seq": 128}},
    "SmolLM2 1×128, float32": {"program": SMOLLM2, "dims": {"batch": 1, "seq": 128}, "dtype": "float32"},
}


def is_on_target(title, request):
    plan = axiscope.plan(request | {"hardware": "host"})
    document = plan.to_json()
    tensors = {name: document["tensors"][name] for name in document["inputs"]}
    inputs = {name: np.ones(tensor["shape"], tensor["dtype"]) for name, tensor in tensors.items()}
    with plan.build() as run:
        (measured,) = race({title: lambda: run(inputs)}, 7, 0.5).values()
    predicted = document["totals"]["seconds"]
    error = predicted / measured - 1
    print(f"{title}: predicted {1000 * predicted:.1f} ms, measured {1000 * measured:.1f} ms ({error:+.0%})", flush=True)
    return abs(error) <= TARGET


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrated", action="store_true")
    with tempfile.TemporaryDirectory() as folder:
        if not parser.parse_args().calibrated:
            os.environ["AXISCOPE_DATA_DIR"] = folder
            report = axiscope.calibrate(target="llvm")
            errors = (f"{each['table']} {each['held_out'][0]:.0%}" for each in report["profiles"][0]["errors"])
            print(f"{report['measured_on']}; median held-out errors: {', '.join(errors)}")
        missed = [title for title, request in CASES.items() if not is_on_target(title, request)]
    print(f"Beyond {TARGET:.0%}: {'; '.join(missed)}" if missed else f"All are within {TARGET:.0%}.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
