"""The CUDA kernels of real models assemble for an A100 and an H100, and keep everything in registers."""

import re

import huggingface_hub
import pytest

import axiscope
from axiscope.codegen.ptx import find_ptxas
from axiscope.examples import example_request

pytestmark = pytest.mark.skipif(not find_ptxas(), reason="ptxas is not installed")


def two_layers(example):
    """Further layers only launch the same kernels again."""
    request = example_request(example)
    config = request["program"]["config"]
    layers = "n_layer" if "n_layer" in config else "num_hidden_layers"
    return request | {"program": {"config": config | {layers: 2}}}


def minilm():
    cached = huggingface_hub.try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if not isinstance(cached, str):
        pytest.skip("MiniLM is not in the Hugging Face cache")
    return {"program": {"path": cached}, "dims": {"batch_size": 8, "sequence_length": 128}}


@pytest.mark.parametrize(
    ("request_of", "matmul"),
    [
        (lambda: two_layers("gpt2"), "tiled"),
        (minilm, "tiled"),
        (lambda: two_layers("llama_70b") | {"dtype": "bfloat16"}, "tensor_cores"),
    ],
    ids=["gpt2", "minilm", "llama_70b"],
)
@pytest.mark.long
def test_every_kernel_assembles_without_spills(request_of, matmul):
    kernels = axiscope.plan(request_of() | {"devices": {"*": "cuda"}}).kernels()
    assert len(kernels) > 10 and {kernel["key"] for kernel in kernels} == {"cuda"}
    for kernel in kernels:
        clean = r"(sm_\d+): 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n\1: Used \d+ registers"
        assert re.findall(clean, kernel["code"]["report"]) == ["sm_80", "sm_90"], kernel["name"]
        if kernel["op"] == "matmul":
            assert kernel["implementation"] == matmul, kernel["name"]
        if kernel["op"] == "nn.attention":
            assert kernel["implementation"] == ("online" if matmul == "tiled" else "online_tensor_cores"), kernel[
                "name"
            ]
        if kernel["op"].endswith(("norm", "softmax")):
            assert "shfl.sync" in kernel["code"]["asm"] and re.search(
                r"ld.global.nc.v(4.b32|2.b64)", kernel["code"]["asm"]
            )
