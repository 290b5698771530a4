"""all-MiniLM-L6-v2 at 8 × 128 tokens against ONNX Runtime, same threads: python benchmarks/minilm.py [THREADS]"""

import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from timing import race

import axiscope
from axiscope.sharding.hardware import available_cores

BATCH, TOKENS = 8, 128

threads = int(sys.argv[1]) if len(sys.argv) > 1 else available_cores()
path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
ids = np.random.default_rng(0).integers(0, 30522, (BATCH, TOKENS))
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
request = {"program": {"path": path}, "dims": {"batch_size": BATCH, "sequence_length": TOKENS}}
with axiscope.plan(request).build(threads) as run:
    np.testing.assert_allclose(run(inputs)[0], session.run(None, inputs)[0], atol=1e-4)
    seconds = race({"ONNX Runtime": lambda: session.run(None, inputs), "Axiscope": lambda: run(inputs)}, 9, 1.0)
print(f"{threads} threads; ONNX Runtime {onnxruntime.__version__}")
for name, time in seconds.items():
    print(f"{name}: {1000 * time:.0f} ms ({seconds['ONNX Runtime'] / time:.2f}×)")
