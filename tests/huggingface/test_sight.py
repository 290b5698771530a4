"""Each kind of attention that a layer can have, against NumPy."""

import numpy as np
import pytest

from axiscope.api.planning import Plan
from axiscope.api.request import parse_request
from axiscope.frontends.huggingface import read_architecture
from axiscope.frontends.huggingface.context import Context, Sight
from axiscope.frontends.huggingface.modules import ModuleBuilder
from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.types import TensorType
from axiscope.passes.attention import recognise_attention

SEQ, HEADS, SIZE = 11, 2, 4


@pytest.mark.parametrize("split", ["S[2]", "S[3]"])
def test_chunks_a_cap_and_sinks_stay_one_op_whose_masked_scores_cost_nothing(split):
    make = ModuleBuilder(read_architecture({"model_type": "llama"}), "float32")
    shapes = dict.fromkeys("qkv", (1, SEQ, HEADS, SIZE)) | {"sinks": (HEADS,)}
    *tensors, sinks = (make.builder.parameter(n, TensorType(shape, "float32"), "input") for n, shape in shapes.items())
    result = Context(make, SEQ).attend(*tensors, Sight(0.5, chunk=4, cap=1.5, sinks=sinks))
    program = recognise_attention(Program(make.builder.finish([result])))
    request = parse_request({"program": {"source": ""}})
    plan = Plan(program, (DeviceMesh.create((2,)),), [("scores", Placement.parse(split))], request)
    random = np.random.default_rng(0)
    given = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    with plan.build() as run:
        (got,) = run(given)

    rows, keys = np.indices((SEQ, SEQ))
    seen = (keys <= rows) & (keys // 4 == rows // 4)
    scores = 1.5 * np.tanh(0.5 * np.einsum("bqhd,bkhd->bhqk", given["q"], given["k"]) / 1.5)
    weights = np.exp(scores) * seen
    weights /= weights.sum(3, keepdims=True) + np.exp(given["sinks"])[:, None, None]
    np.testing.assert_allclose(got, np.einsum("bhqk,bkhd->bqhd", weights, given["v"]), atol=1e-5)
    assert result.op == "nn.attention"
    busiest = max(half.sum() for half in np.array_split(seen, 2, axis=int(split == "S[3]")))
    assert plan.to_json()["totals"]["flops"] == busiest * HEADS * 4 * SIZE
