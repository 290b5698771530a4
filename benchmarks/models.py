"""Whole models against ONNX Runtime, with the same threads: python benchmarks/models.py [--gpt2 FILE.onnx]

FILE.onnx is GPT-2 with a `[1, 128]` input, which `benchmarks/export_gpt2.py` writes. Both sides run that file.
"""

import argparse

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from timing import race

import axiscope
from axiscope.system.machine import available_cores

TOKENS = 128
MINILM_RULES = {"*.query.weight": "S[1]", "*.intermediate.dense.weight": "S[1]"}
GPT2_RULES = {"*.c_attn.weight": "S[1]", "*.c_fc.weight": "S[1]", "lm_head.weight": "S[0]"}


def compare(title, path, dims, inputs, rules, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    request = {"program": {"path": path}, "dims": dims}
    meshed = request | {"mesh": {"tp": 2}, "shard": rules}
    with (
        axiscope.plan(request).build(threads) as one,
        axiscope.plan(meshed).build(threads) as local,
        axiscope.plan(meshed | {"engine": "mpi"}).build(max(threads // 2, 1)) as ranks,
    ):
        rivals = {"ONNX Runtime": lambda: session.run(None, inputs), "one device": lambda: one(inputs)}
        rivals |= {"two in turn": lambda: local(inputs), "two ranks": lambda: ranks(inputs)}
        expected = session.run(None, inputs)[0]
        for function in rivals.values():
            np.testing.assert_allclose(function()[0], expected, atol=1e-4 * np.abs(expected).max())
        peer, alone, *meshes = race(rivals, 7, 0.6).values()
    times = f"ONNX Runtime {1000 * peer:.1f} ms, Axiscope {1000 * alone:.1f} ms ({peer / alone:.2f}× the speed)"
    print(
        f"{title}: {times}; two devices take {meshes[0] / alone:.2f}× that in turn, {meshes[1] / alone:.2f}× as ranks"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpt2")
    parser.add_argument("--threads", type=int, default=available_cores())
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    print(f"{arguments.threads} threads; ONNX Runtime {onnxruntime.__version__}")
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for batch in (1, 8):
        ids = random.integers(0, 30522, (batch, TOKENS))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        dims = {"batch_size": batch, "sequence_length": TOKENS}
        compare(f"MiniLM {batch}×{TOKENS}", path, dims, inputs, MINILM_RULES, arguments.threads)
    if arguments.gpt2:
        inputs = {"input_ids": random.integers(0, 50257, (1, TOKENS))}
        compare(f"GPT-2 1×{TOKENS}", arguments.gpt2, {}, inputs, GPT2_RULES, arguments.threads)


if __name__ == "__main__":
    main()
