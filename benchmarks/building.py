"""Planning and building MiniLM against ONNX Runtime's loading of it, each in a new process with its imports done."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from huggingface_hub import hf_hub_download

REPEATS = 5


def measure(side, path):
    if side == "peer":
        import onnxruntime

        start = time.perf_counter()
        onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    else:
        import axiscope.api.building
        import axiscope.backends.llvm.device
        import axiscope.frontends.onnx

        start = time.perf_counter()
        axiscope.plan({"program": {"path": path}, "dims": {"batch_size": 8, "sequence_length": 128}}).build()
    print(time.perf_counter() - start)


def main():
    path, times = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), {"peer": [], "cold": [], "cached": []}
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as data:
            for side, seconds in times.items():
                command, environment = [sys.executable, __file__, side, path], os.environ | {"AXISCOPE_DATA_DIR": data}
                seconds.append(float(subprocess.check_output(command, env=environment)))
    peer, cold, cached = map(statistics.median, times.values())
    print(f"peer {peer:.3f} s; cold {cold:.3f} s ({cold / peer:.1f}×); cached {cached:.3f} s ({cached / peer:.1f}×)")


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
