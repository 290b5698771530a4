"""Programs and checks that the tests of the service and the command line share."""

import io
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

BERT = Path(__file__).parent.parent / "models" / "bert.onnx"
BERT_RULES = {"*.query.weight": "S[1]", "*.intermediate.dense.weight": "S[1]"}

MLP = """\
@R.function
def main(x: R.Tensor((8, 16), "float32"), up: R.Tensor((16, 24), "float32"), down: R.Tensor((24, 16), "float32")):
    wide = R.matmul(x, up)
    hidden = R.nn.relu(wide)
    y = R.matmul(hidden, down)
    return y
"""
MLP_REQUEST = {"program": {"source": MLP}, "mesh": {"tp": 2}, "shard": {"up": "S[1]"}}

# Neither the mesh nor the rules are in alphabetical order, and sorting either changes the plan.
ORDERED_REQUEST = {"program": {"source": MLP}, "mesh": {"tp": 4, "dp": 2}, "shard": {"up": "R, R", "u*": "S[1], R"}}

# `missing` is at line 3, column 24.
BROKEN = MLP.replace("R.matmul(x, up)", "R.matmul(x, missing)")

TINY_LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 64,
    "torch_dtype": "float32",
}
LLAMA_REQUEST = {
    "program": {"config": TINY_LLAMA},
    "dims": {"batch": 2, "seq": 8},
    "mesh": {"tp": 2},
    "shard": {"*.q_proj.weight": "S[0]", "*.up_proj.weight": "S[0]"},
}

# Everything that SVG, Plotly or a template might read as more than text.
MARKUP = '<a href="/x">b</a><br>&amp; %{meta.title} $x$'


def marked_up_request(store):
    """A model in which a tensor, its scope and the mesh's axis have markup for names. `store` uploads bytes."""
    nodes = [helper.make_node("MatMul", ["x", "w"], [MARKUP], name=f"/{MARKUP.replace('/', '')}.0/MatMul")]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4, 4]) for name in ("x", MARKUP))
    graph = helper.make_graph(nodes, "graph", [x], [y], [numpy_helper.from_array(np.eye(4, dtype=np.float32), "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    return {"program": {"upload": store(model)}, "mesh": {"<i>tp": 2}, "shard": {"x": "S[1]"}}


def chain_request(length):
    """A long program with no scopes."""
    steps = "".join(f"    x{step + 1} = R.nn.relu(x{step})\n" for step in range(length))
    source = f'@R.function\ndef main(x0: R.Tensor((8, 8), "float32")):\n{steps}    return x{length}\n'
    return {"program": {"source": source}, "mesh": {"tp": 2}, "shard": {"x0": "S[0]"}}


def mlp_inputs():
    random = np.random.default_rng(0)
    shapes = {"x": (8, 16), "up": (16, 24), "down": (24, 16)}
    return {name: random.standard_normal(shape, dtype=np.float32) for name, shape in shapes.items()}


def mlp_output(x, up, down):
    return np.maximum(x.astype(np.float64) @ up, 0) @ down


def npz_bytes(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def upload(client, content, name="file"):
    response = client.post("/api/v1/uploads", data={"file": (io.BytesIO(content), name)})
    assert response.status_code == 201, response.json
    return response.json["id"]


def problem(response, status):
    """Check that a response is an RFC 9457 problem with this status, and return its detail."""
    assert (response.status_code, response.mimetype) == (status, "application/problem+json"), response.text
    assert response.json["status"] == status
    assert response.json["title"]
    return response.json["detail"]


def training_request(parallel, **workload):
    """A step of a Llama with four small layers, and a sequence for each microbatch and replica."""
    config = {
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 8,
        "num_hidden_layers": 4,
        "vocab_size": 200,
    }
    batch = workload.get("microbatches", 1) * parallel.get("dp", 1) * parallel.get("fsdp", 1)
    dims = {"batch": batch, "seq": 256}
    return {
        "program": {"config": config},
        "dims": dims,
        "parallel": parallel,
        "workload": {"kind": "train", **workload},
    }
