"""Programs and checks that the tests of the service and the command line share."""

import io
from pathlib import Path

import numpy as np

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
